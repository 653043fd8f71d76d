"""Data sets for the benchmarks, made once and kept in the temporary folder."""

import getpass
import hashlib
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet
from scipy import sparse

from benchmarks import generators
from examples.flights import LABEL, load_flights, split_flights

CACHE = Path(tempfile.gettempdir()) / f"distboost-benchmarks-{getpass.getuser()}"
QUERY_ROWS = 50
_FEWEST_ROWS = 1000
_TEST_ROWS = 100_000
_PIECE_CELLS = 1 << 23


@dataclass(frozen=True)
class Rows:
    x: np.ndarray | sparse.csr_matrix | pd.DataFrame
    y: np.ndarray
    categorical: np.ndarray  # bool[features]: the columns of codes. A frame's category columns need no mark

    def head(self, rows):
        return replace(self, x=self.x[:rows], y=self.y[:rows])


@dataclass(frozen=True)
class Data:
    """A recipe. With no generator, it is the real flights."""

    generator: Callable | None
    rows: int
    features: int
    task: str = "binary"
    classes: int = 10
    options: dict = field(default_factory=dict)  # the generator's own
    seed: int = 0
    test_rows: int | None = None

    def scaled(self, scale):
        rows = max(round(self.rows * scale / QUERY_ROWS) * QUERY_ROWS, min(self.rows, _FEWEST_ROWS))
        return replace(self, rows=rows)

    def load(self, part):
        """The "train" or the "test" rows."""
        if self.generator is None:
            return self._flights(part)
        folder = self.cached(part, lambda target: self._write_arrays(target, part))
        (path,) = folder.glob("x.*")
        x = {".npy": np.load, ".npz": sparse.load_npz, ".feather": pd.read_feather}[path.suffix](path)
        return Rows(x, np.load(folder / "y.npy"), np.zeros(self.features, bool))

    def prepare(self):
        for part in ("train", "test"):
            self.load(part)

    def files(self, form):
        """A folder of "parquet" or "csv" files with the training rows, whose label column is `y`."""
        return self.cached(form, lambda target: self._write_files(target, form))

    def _pieces(self, part):
        rows = self.rows if part == "train" else self.test_rows or min(_TEST_ROWS, max(self.rows, 20_000))
        step = _PIECE_CELLS // min(self.features, 1000)
        for start in range(0, rows, step):
            rng = np.random.default_rng([part == "train", start, self.seed])
            x, score = self.generator(rng, min(step, rows - start), self.features, self.outputs, **self.options)
            yield x, generators.labels(rng, score, self.task).astype(np.float32)

    @property
    def outputs(self):
        return self.classes if self.task == "multiclass" else 1

    def _write_arrays(self, folder, part):
        xs, ys = zip(*self._pieces(part), strict=True)
        np.save(folder / "y.npy", np.concatenate(ys))
        if sparse.issparse(xs[0]):
            sparse.save_npz(folder / "x.npz", sparse.vstack(xs, "csr"), compressed=False)
        elif isinstance(xs[0], pd.DataFrame):
            pd.concat(xs, ignore_index=True).to_feather(folder / "x.feather")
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

    def cached(self, kind, write):
        """A folder for something made from these rows, which `write` fills if it is not there yet."""
        name = self.generator.__name__ if self.generator else "flights"
        code = Path(generators.__file__).read_bytes() + Path(__file__).read_bytes()
        recipe = hashlib.sha256(code + repr(replace(self, generator=None)).encode()).hexdigest()[:8]
        folder = CACHE / f"{name}-{self.rows}x{self.features}-{self.task}-{kind}-{recipe}"
        if not folder.exists():
            CACHE.mkdir(exist_ok=True)
            unfinished = Path(tempfile.mkdtemp(prefix="unfinished-", dir=CACHE))
            try:
                write(unfinished)
                if not folder.exists():  # another run may have been quicker
                    unfinished.rename(folder)
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)
        return folder
