"""The log of a run for programs: a line of JSON for its start, each round and its end."""

import time
import warnings
from contextlib import AbstractContextManager
from typing import IO, Any, Self

import orjson

from distboost import files
from distboost.callback.base import EvalsLog
from distboost.callback.watching import Watcher, latest_scores
from distboost.engine.run import Run

_SECONDS_BETWEEN_UPLOADS = 30.0


class EventLog(AbstractContextManager):
    """JSON lines, added to what the file holds. Object stores cannot append, so there the file is put anew."""

    def __init__(self, path: files.AnyPath) -> None:
        self._path = path
        self._stream: IO[bytes] | None = None
        self._content = bytearray()
        self._upload_due = 0.0

    def __enter__(self) -> Self:
        if local := files.local_path(self._path):
            local.parent.mkdir(parents=True, exist_ok=True)
            self._stream = local.open("ab", buffering=0)
        else:
            files.check_writable(self._path)
            self._content += files.read_bytes(self._path) if files.exists(self._path) else b""
        return self

    def write(self, event: str, fields: dict[str, Any]) -> None:
        options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
        line = orjson.dumps({"event": event, "time": round(time.time(), 3), **fields}, option=options)
        if self._stream:
            self._guarded(self._stream.write, line)
            return
        self._content += line
        if event == "end" or time.monotonic() >= self._upload_due:
            self._guarded(files.write_atomically, self._path, self._content)
            self._upload_due = time.monotonic() + _SECONDS_BETWEEN_UPLOADS

    def __exit__(self, *exception: object) -> None:
        if self._stream:
            self._stream.close()

    def _guarded(self, write: Any, *arguments: Any) -> None:
        """A long run is worth more than its log."""
        try:
            write(*arguments)
        except OSError as error:
            warnings.warn(f"Cannot write to the log {files.shown(self._path)}: {error}", stacklevel=1)


class RoundEvents(Watcher):
    def __init__(self, run: Run, log: EventLog) -> None:
        super().__init__(run, 0.0)
        self._log = log
        self._seconds = dict(run.seconds)

    def _report(self, rounds: int, epoch: int, evals_log: EvalsLog) -> None:
        before, self._seconds = self._seconds, dict(self._run.seconds)
        spent = {phase: round(total - before.get(phase, 0.0), 6) for phase, total in self._seconds.items()}
        fields = {"round": rounds, "metrics": latest_scores(evals_log), "seconds": spent}
        self._log.write("round", fields | {"restarts": self._run.restarts})
