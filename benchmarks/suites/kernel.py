"""The histogram kernel on one thread. One update adds a row's gradient and hessian to one bin."""

import time
import timeit
from functools import partial

import numpy as np

import distboost
from benchmarks.datasets import Data
from benchmarks.generators import continuous
from benchmarks.measure import Case

_MULTIPLICATIONS = 10_000_000
_MULTIPLY_CYCLES = 3  # the latency on current x86 cores


def kernel(scale, threads):
    for rows, features in ((1_000_000, 28), (2_000_000, 50)):
        data = Data(continuous, rows, features).scaled(scale)
        for every in (1, 4, 32):
            title = f"{rows // 10**6}M x {features}, " + ("all rows" if every == 1 else f"one row in {every}")
            scales = {"packed": partial(_measure, data, every, True), "64-bit": partial(_measure, data, every, False)}
            yield Case(f"{features}-by-{every}", title, scales)


def _measure(data, every, packed):
    from distboost.data.binning import plan_binning
    from distboost.data.dataset import describe
    from distboost.distributed.binned_shard import bin_shard
    from distboost.distributed.memory import MemoryBudget
    from distboost.jit import kernel
    from distboost.numerics.intrinsics import aligned_zeros
    from distboost.tree.histogram import SCRATCH_WORDS, HistogramPart, RowGradients, build_histogram
    from distboost.tree.layout import make_layout
    from distboost.tree.occupancy import histogram_rows

    train = data.load("train")
    dataset = describe(distboost.DMatrix(train.x, train.y))
    (block,) = dataset.blocks(1)
    cuts, bundling = plan_binning(dataset, 256, lambda function, *args: [function(block, *args)])
    bins = bin_shard(block, cuts, bundling, True, MemoryBudget(None, 1), False).bins
    layout = make_layout(cuts, bundling, np.ones(data.features, bool), 1)

    rng = np.random.default_rng(0)
    rows = np.flatnonzero(rng.integers(every, size=data.rows) == 0).astype(np.uint32)
    pairs = rng.random(2 * data.rows, np.float32)
    gradients = RowGradients(pairs.ctypes.data, False, (2.0**19, 2.0**19, 0), packed)
    size, scratch = int(layout.slices[-1]), aligned_zeros((SCRATCH_WORDS,), np.int64)
    histogram = aligned_zeros((histogram_rows(size), 2), np.int64)
    build = partial(
        kernel(build_histogram),
        bins,
        bundling,
        layout,
        HistogramPart(0, size, 0),
        rows,
        gradients,
        scratch,
        histogram,
        True,
    )
    seconds = _best(build) / (len(rows) * len(layout.byte_columns))
    cycle = _best(partial(kernel(_multiply), 3, _MULTIPLICATIONS)) / (_MULTIPLICATIONS * _MULTIPLY_CYCLES)
    return {"ns": seconds * 1e9, "cycles": seconds / cycle}


def _multiply(number, times):
    """Each step waits for the one before, so the time gives the clock rate, boost included."""
    for _ in range(times):
        number *= number
    return number


def _best(function):
    return min(timeit.repeat(function, timer=time.thread_time, number=1, repeat=20))
