"""From Parquet files to a model, with far less memory than the bins take."""

import contextlib
import logging
import os
import shutil
import tempfile
import threading
import zlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pyarrow as pa
from pyarrow import parquet

import distboost
from benchmarks.datasets import Data
from benchmarks.generators import continuous
from benchmarks.libraries import OURS, held_out_loss, make_library
from benchmarks.measure import Case, Meter
from benchmarks.workloads import WARM_UP_ROUNDS, WARM_UP_ROWS, Workload

_BEYOND = Workload("4M x 200 in a quarter of its bins", Data(continuous, 4_000_000, 200), 20)
_LARGE = Workload("200M x 20", Data(continuous, 200_000_000, 20), 10)
_LARGE_ROW_BYTES = 36  # of the limit: 28 for the row's state, and not nearly enough for its 20 bins
_XGBOOST_BATCH_FILES = 8  # 270 MB of values. Smaller batches save it memory, and cost it time
_DROP_SECONDS = 0.02


def memory(scale, threads):
    """The limit is a quarter of one copy of the bins, at a byte for each cell."""
    workload = _BEYOND.scaled(scale)
    limit = workload.data.rows * workload.data.features // 4
    trials = {
        OURS: partial(_ours, workload, threads, limit),
        "distboost-uncached": partial(_ours, workload, threads, limit, _dropping_cache),
        "distboost-in-memory": partial(_ours, workload, threads, None),
        "xgboost": partial(_xgboost, workload, threads),
    }
    yield Case("beyond", workload.caption, trials, partial(workload.data.files, "parquet"))


def large(scale, threads):
    workload = _LARGE.scaled(scale)
    yield Case("200m", workload.caption, {OURS: partial(_once, workload, threads)})


def _once(workload, threads):
    """The files are too large to keep."""
    folder = workload.data.files("parquet")
    try:
        return _ours(workload, threads, _LARGE_ROW_BYTES * workload.data.rows) | {"load_average": os.getloadavg()[1]}
    finally:
        shutil.rmtree(folder)


def _ours(workload, threads, limit, during=contextlib.nullcontext):
    library = make_library(OURS, workload, threads)

    def fit(folder, rounds, limit):
        with distboost.Workers(threads=threads, max_memory=limit) as workers:
            library.train_options = {"workers": workers}
            return library.train(distboost.DMatrix(folder, label="y"), rounds)

    def warm_up(folder, rounds):
        """From disk, so that those kernels are loaded too. The warning that the limit is too low is no news."""
        logging.disable(logging.WARNING)
        fit(folder, rounds, 1)
        logging.disable(logging.NOTSET)

    measures, model = _measure(partial(fit, limit=limit), warm_up, workload, library, during)
    return measures | {"model_crc": zlib.crc32(model.save_raw())} | ({"limit_mb": limit / 1e6} if limit else {})


def _xgboost(workload, threads):
    import xgboost

    library = make_library("xgboost", workload, threads)

    class Batches(xgboost.DataIter):
        def __init__(self, files, cache):
            super().__init__(cache_prefix=f"{cache}/pages")
            self.files, self.done = files, 0

        def next(self, input_data):
            files, self.done = self.files[self.done :][:_XGBOOST_BATCH_FILES], self.done + _XGBOOST_BATCH_FILES
            if files:
                table = pa.concat_tables(map(parquet.read_table, files))
                input_data(data=table.drop_columns("y"), label=table["y"].to_numpy())
            return bool(files)

        def reset(self):
            self.done = 0

    def fit(folder, rounds):
        with tempfile.TemporaryDirectory() as cache:
            batches = Batches(sorted(folder.iterdir()), cache)
            return library.train(xgboost.ExtMemQuantileDMatrix(batches, nthread=threads), rounds)

    return _measure(fit, fit, workload, library, contextlib.nullcontext)[0]


def _measure(fit, warm_up, workload, library, during):
    data, process = workload.data, psutil.Process()
    warm_up(replace(data, rows=WARM_UP_ROWS).files("parquet"), WARM_UP_ROUNDS)
    folder, read = data.files("parquet"), process.io_counters().read_bytes
    with during(), Meter() as meter:
        model = fit(folder, workload.rounds)
    measures = meter.measures(library.first_round) | {"read_gb": (process.io_counters().read_bytes - read) / 1e9}
    test = data.load("test")
    return measures | {"loss": held_out_loss(data.task, test.y, library.predict(model, test))}, model


@contextlib.contextmanager
def _dropping_cache():
    """Keep this process's nameless files out of the page cache, so that every pass over them reads the disk."""
    stop = threading.Event()

    def drop():
        while not stop.wait(_DROP_SECONDS):
            for link in Path("/proc/self/fd").iterdir():
                with contextlib.suppress(OSError):  # it was closed meanwhile
                    if link.is_file() and link.stat().st_nlink == 0:
                        os.posix_fadvise(int(link.name), 0, 0, os.POSIX_FADV_DONTNEED)

    thread = threading.Thread(target=drop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
