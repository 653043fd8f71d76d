"""The part of a round that more cores cannot shorten: `python -m benchmarks.serial_time`.

It is the processor time that all threads together spend outside compiled kernels, which is Python under the GIL and
the waking of threads. The time inside kernels is measured and taken off, so waiting at a barrier does not count, and
the figure can be had for more threads than the machine has cores. numba's unboxing of arguments holds the GIL too, but
counts here as kernel time. Reading the clocks adds to the figures, and so do the cold caches of threads that share a
core, so they are for comparing versions on one machine.
"""

import argparse
import threading
import time

import numpy as np

import distboost
from distboost import jit

_ROWS_PER_THREAD, _FEATURES = 500, 28
_BINARY = {"objective": "binary:logistic"}
CASES = {
    "binary": (_BINARY, False),
    "binary, log loss": (_BINARY, True),
    "binary, AUC": (_BINARY | {"eval_metric": "auc"}, True),
    "row sampling": (_BINARY | {"subsample": 0.8}, False),
    "column sampling": (_BINARY | {"colsample_bytree": 0.8}, False),
    "10 classes": ({"objective": "multi:softprob", "num_class": 10}, False),
}


class OutsideKernels(distboost.callback.TrainingCallback):
    """Notes before each round the time that the process has spent outside kernels."""

    def __init__(self):
        self.readings, self._clocks = [], {}

    def __enter__(self):
        self._call = call = jit._Kernel.__call__

        def timed(kernel, *args):
            # For each thread: the time that it has spent outside kernels, and when it last left one.
            if (own := self._clocks.get(thread := threading.get_ident())) is None:
                own = self._clocks[thread] = [0.0, time.thread_time()]
            own[0] += time.thread_time() - own[1]
            try:
                return call(kernel, *args)
            finally:
                own[1] = time.thread_time()

        jit._Kernel.__call__ = timed
        return self

    def __exit__(self, *exception):
        jit._Kernel.__call__ = self._call

    def before_iteration(self, model, epoch, evals_log):
        self.readings.append(sum(outside for outside, _ in list(self._clocks.values())))
        return False


def serial_microseconds(params, evaluates, threads, rounds):
    """The median over the rounds."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(threads * _ROWS_PER_THREAD, _FEATURES)).astype(np.float32)
    ranks = np.argsort(np.argsort(x[:, 0] + x[:, 1] * x[:, 2]))
    matrix = distboost.DMatrix(x, ranks * params.get("num_class", 2) // len(x))
    evals = [(matrix, "train")] * evaluates
    with distboost.Workers("threads", threads=threads) as workers, OutsideKernels() as clock:
        distboost.train(params, matrix, rounds, evals, verbose_eval=False, workers=workers, callbacks=[clock])
    return float(np.median(np.diff(clock.readings))) * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 16])
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    print("| Microseconds a round |", " | ".join(f"{count} threads" for count in options.threads), "|")
    print("|---|" + "---:|" * len(options.threads))
    for name, (params, evaluates) in CASES.items():
        times = [serial_microseconds(params, evaluates, count, options.rounds) for count in options.threads]
        print(f"| {name} |", " | ".join(f"{each:,.0f}" for each in times), "|", flush=True)


if __name__ == "__main__":
    main()
