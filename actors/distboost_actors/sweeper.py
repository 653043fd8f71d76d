"""A program that ends the given processes, and their descendants, when its standard input has a line, or ends.

If the driver of an embedded Ray is killed, Ray's agents otherwise spend a minute trying to report that.
"""

import contextlib
import sys

import psutil


def main() -> None:
    processes = []
    for pid in sys.argv[1:]:
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(int(pid))
            processes += [parent, *parent.children(recursive=True)]
    sys.stdin.readline()
    for process in processes:
        with contextlib.suppress(psutil.Error):  # psutil also refuses if the id has passed to another process
            process.kill()


if __name__ == "__main__":
    main()
