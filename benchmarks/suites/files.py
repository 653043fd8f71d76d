"""From a folder of files to a saved model."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

import distboost
from benchmarks.datasets import Data, Rows
from benchmarks.generators import continuous, few_valued
from benchmarks.libraries import OURS, PEERS, held_out_loss, make_library
from benchmarks.measure import Case, Meter
from benchmarks.workloads import WARM_UP_ROUNDS, WARM_UP_ROWS, Workload
from distboost.data import read_buffers
from distboost.data.dataset import describe
from distboost.data.sources.chunk_cache import open_chunk_cache
from examples.flights import LABEL, load_flights, split_flights


class _Flights(Data):
    """The real flights, with their three columns of text, in one file as pandas writes it."""

    def load(self, part):
        frame = split_flights(self.generator())[part == "test"].to_pandas()
        frame = frame.iloc[np.arange(self.rows) * len(frame) // self.rows] if part == "train" else frame
        return Rows(frame.drop(columns=LABEL), frame[LABEL].to_numpy(), np.zeros(self.features, bool))

    def _write_files(self, folder, form):
        rows = self.load("train")
        rows.x.assign(y=rows.y).to_csv(folder / "flights.csv", index=False)


class _OneFile(Data):
    """All rows in one file, as pandas writes it by default: a Parquet row group has up to a million rows."""

    def _write_files(self, folder, form):
        import pandas

        x, y = map(np.concatenate, zip(*self._pieces("train"), strict=True))
        frame = pandas.DataFrame(x).add_prefix("x").assign(y=y)
        write = frame.to_parquet if form == "whole.parquet" else partial(frame.to_csv, float_format="%.7g")
        write(folder / form, index=False)


_FILES = {
    "parquet-1m": ("parquet", Workload("Parquet 1M x 50", Data(continuous, 1_000_000, 50), 20)),
    "parquet-10m": ("parquet", Workload("Parquet 10M x 50", Data(continuous, 10_000_000, 50), 20)),
    "csv-1m": ("csv", Workload("CSV 1M x 50", Data(continuous, 1_000_000, 50), 20)),
    "csv-flights": ("csv", Workload("CSV of flights, 250k x 10", _Flights(load_flights, 250_000, 10), 20)),
}
_READ = {
    "read-50": ("whole.parquet", "Parquet 1M x 50", _OneFile(continuous, 1_000_000, 50)),
    "read-300": ("whole.parquet", "Parquet 300k x 300", _OneFile(continuous, 300_000, 300)),
    "read-2000": ("whole.parquet", "Parquet 50k x 2,000", _OneFile(continuous, 50_000, 2000)),
    "read-csv": ("whole.csv", "CSV of few-valued 300k x 100", _OneFile(few_valued, 300_000, 100)),
}
_READER_LIMITS = {"unbounded": 2**40, "default": read_buffers.MOST_READER_BYTES, "small-limit": 32_000_000}


def files(scale, threads):
    """distboost reads on one worker process a core. The peers read Parquet with pandas, and CSV with polars."""
    for name, (form, workload) in _FILES.items():
        workload = workload.scaled(scale)
        trials = {OURS: partial(_ours, "processes", workload, form, threads)}
        read = _PolarsReader if form == "csv" else _PandasReader
        trials |= {peer: partial(_peer, peer, read, workload, form, threads) for peer in PEERS}
        if form == "csv":
            trials |= {f"{OURS}-{kind}": partial(_ours, kind, workload, form, threads) for kind in ("threads", "ray")}
            trials["quantized-pandas"] = partial(_peer, "lightgbm-quantized", _PandasReader, workload, form, threads)
        yield Case(name, workload.caption, trials, partial(workload.data.files, form))
    for name, (form, title, data) in _READ.items():
        data = data.scaled(scale)
        trials = {key: partial(_reading, data, form, threads, limit) for key, limit in _READER_LIMITS.items()}
        yield Case(name, f"Reading {title}", trials, partial(data.files, form))


def measure_files(fit, workload, form, library, encode=lambda rows: rows):
    """`fit(folder, rounds, path)` trains on the folder's files and saves the model, which `library` can load."""
    data = workload.data
    with tempfile.TemporaryDirectory() as scratch:
        fit(replace(data, rows=WARM_UP_ROWS).files(form), WARM_UP_ROUNDS, f"{scratch}/warm-up.ubj")
        folder, path = data.files(form), f"{scratch}/model.ubj"
        with Meter() as meter:
            fit(folder, workload.rounds, path)
        model = library.module.Booster(model_file=path)
    test = encode(data.load("test"))
    measures = meter.measures(library.first_round)
    return measures | {
        "bytes_per_cell": measures["memory_mb"] * 1e6 / (data.rows * data.features),
        "loss": held_out_loss(data.task, test.y, library.predict(model, test)),
    }


def _ours(backend, workload, form, threads):
    sizes = {"threads": threads} if backend == "threads" else {"count": threads, "threads": 1}
    with distboost.Workers(backend, **sizes) as workers:
        library = make_library(OURS, workload, threads, workers=workers)

        def fit(folder, rounds, path):
            library.train(distboost.DMatrix(folder, label="y"), rounds).save_model(path)

        return measure_files(fit, workload, form, library)


def _peer(name, make_reader, workload, form, threads):
    library, reader = make_library(name, workload, threads), make_reader()

    def fit(folder, rounds, path):
        library.train(library.matrix(reader.read(folder, form)), rounds).save_model(path)

    return measure_files(fit, workload, form, library, reader.encode)


class _Reader:
    """Reads as float32 where it can, which is quickest, and gives the peers codes in place of text."""

    levels: dict  # of each column of text in the latest files

    def encode(self, rows):
        codes = {name: rows.x[name].map({v: i for i, v in enumerate(each)}) for name, each in self.levels.items()}
        return replace(rows, x=rows.x.assign(**codes)) if codes else rows


class _PandasReader(_Reader):
    def read(self, folder, form):
        import pandas

        if form == "parquet":
            frame = pandas.read_parquet(folder)
        else:
            files = sorted(folder.iterdir())
            head = pandas.read_csv(files[0], nrows=100)
            types = dict.fromkeys(head, "category") | dict.fromkeys(head.select_dtypes("number"), np.float32)
            frame = pandas.concat(pandas.read_csv(file, engine="pyarrow", dtype=types) for file in files)
        labels = frame.pop("y")
        self.levels = {name: frame[name].cat.categories for name in frame.select_dtypes("category")}
        frame = frame.assign(**{name: frame[name].cat.codes for name in self.levels})
        return Rows(frame, labels, frame.columns.isin(self.levels))


class _PolarsReader(_Reader):
    def read(self, folder, form):
        import polars

        found = polars.scan_csv(min(folder.iterdir())).collect_schema()
        types = {name: polars.Float32 if kind.is_numeric() else kind for name, kind in found.items()}
        frame = polars.read_csv(folder / "*", schema=types)
        labels = frame.drop_in_place("y").to_numpy()
        self.levels = {name: frame[name].unique().sort() for name in frame.columns if not types[name].is_numeric()}
        codes = (frame[name].cast(polars.Enum(each)).to_physical() for name, each in self.levels.items())
        table = frame.with_columns(codes).cast(polars.Float32).to_arrow()
        return Rows(table, labels, np.isin(frame.columns, list(self.levels)))


def _reading(data, form, threads, limit):
    """What loading reads, without the bins: the scan and two passes, with `limit` bytes for each thread's reader."""
    read_buffers.MOST_READER_BYTES = limit

    def load(folder):
        _cache = open_chunk_cache()
        with ThreadPoolExecutor(threads) as pool:
            dataset = describe(distboost.DMatrix(folder, label="y"), lambda task, items: list(pool.map(task, items)))
            for _ in range(2):
                list(pool.map(lambda block: sum(1 for _ in block.decoded()), dataset.blocks(threads)))

    load(replace(data, rows=WARM_UP_ROWS).files(form))
    with Meter() as meter:
        load(data.files(form))
    return meter.measures() | ({"limit_mb": threads * limit / 1e6} if limit < 2**40 else {})
