"""Data sets for the benchmarks, made once and kept in the temporary folder."""

import getpass
import hashlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from scipy import sparse

from benchmarks import generators
from examples.flights import LABEL, load_flights, split_flights

CLASSES = 10
QUERY_ROWS = 50
_TEST_ROWS = 100_000
_PIECE_CELLS = 1 << 23


@dataclass(frozen=True)
class Rows:
    x: np.ndarray | sparse.csr_matrix
    y: np.ndarray
    categorical: np.ndarray  # bool[features]

    def head(self, rows):
        return replace(self, x=self.x[:rows], y=self.y[:rows])


@dataclass(frozen=True)
class Data:
    """A recipe. With no generator, it is the real flights."""

    generator: Callable | None
    rows: int
    features: int
    task: str = "binary"

    def scaled(self, scale):
        return replace(self, rows=max(round(self.rows * scale / QUERY_ROWS), 20) * QUERY_ROWS)

    def load(self, part):
        """The "train" or the "test" rows."""
        if self.generator is None:
            return self._flights(part)
        folder = self._cached(part, lambda target: self._write_arrays(target, part))
        x = np.load(folder / "x.npy") if (folder / "x.npy").exists() else sparse.load_npz(folder / "x.npz")
        return Rows(x, np.load(folder / "y.npy"), np.zeros(self.features, bool))

    def prepare(self):
        for part in ("train", "test"):
            self.load(part)

    def files(self, form):
        """A folder of "parquet" or "csv" files with the training rows, whose label column is `y`."""
        return self._cached(form, lambda target: self._write_files(target, form))

    def _pieces(self, part):
        rows = self.rows if part == "train" else min(_TEST_ROWS, max(self.rows, 20_000))
        step = _PIECE_CELLS // min(self.features, 1000)
        for start in range(0, rows, step):
            rng = np.random.default_rng([part == "train", start])
            x, score = self.generator(rng, min(step, rows - start), self.features, self.outputs)
            yield x, generators.labels(rng, score, self.task).astype(np.float32)

    @property
    def outputs(self):
        return CLASSES if self.task == "multiclass" else 1

    def _write_arrays(self, folder, part):
        xs, ys = zip(*self._pieces(part), strict=True)
        np.save(folder / "y.npy", np.concatenate(ys))
        if sparse.issparse(xs[0]):
            sparse.save_npz(folder / "x.npz", sparse.vstack(xs, "csr"), compressed=False)
        else:
            np.save(folder / "x.npy", np.concatenate(xs))

    def _write_files(self, folder, form):
        write = parquet.write_table if form == "parquet" else csv.write_csv
        names = [*(f"x{feature}" for feature in range(self.features)), "y"]
        for index, (x, y) in enumerate(self._pieces("train")):
            write(pa.table([*x.T, y], names), folder / f"part-{index:03}.{form}")

    def _flights(self, part):
        table = load_flights()
        text = [field.name for field in table.schema if pa.types.is_string(field.type)]
        for name in text:
            codes = table[name].combine_chunks().dictionary_encode().indices
            table = table.set_column(table.column_names.index(name), name, codes)
        table = split_flights(table)[part == "test"]
        if part == "train" and self.rows < len(table):
            table = table.take(np.linspace(0, len(table) - 1, self.rows, dtype=int))
        features = table.drop_columns(LABEL)
        x = np.column_stack([column.to_numpy() for column in features.columns]).astype(np.float32)
        return Rows(x, table[LABEL].to_numpy().astype(np.float32), np.isin(features.column_names, text))

    def _cached(self, kind, write):
        recipe = hashlib.sha256(Path(generators.__file__).read_bytes() + Path(__file__).read_bytes()).hexdigest()[:8]
        root = Path(tempfile.gettempdir()) / f"distboost-benchmarks-{getpass.getuser()}"
        folder = root / f"{self.generator.__name__}-{self.rows}x{self.features}-{self.task}-{kind}-{recipe}"
        if not folder.exists():
            unfinished = root / f"unfinished-{os.getpid()}"
            unfinished.mkdir(parents=True)
            write(unfinished)
            unfinished.rename(folder)
        return folder
