"""Data for the warm-up, with columns for each way of binning and storing them."""

from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from distboost.data.matrix import DMatrix

KINDS = ("dense", "table", "sparse", "numbers")


def features(kind: str, rows: int, seed: int = 0) -> Any:
    """Besides `KINDS`, there are "wide", "wide table" and "few-valued". "numbers" is a table of nothing else."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, 24)).astype(np.float32)
    values[:, 0] = _signal(rows)
    if kind == "wide":
        return np.hstack([values, random.normal(size=(rows, 300))])
    if kind == "wide table":
        return pa.table({f"x{i}": column for i, column in enumerate(features("wide", rows, seed).T)})
    if kind == "few-valued":
        return values[:, :3].round()
    if kind == "numbers":
        return pa.table({f"x{i}": values[:, i] for i in range(8)})
    values[:, 2:6] = values[:, 2:6].round()
    values[:, 8:][random.random((rows, 16)) < 0.97] = 0
    if kind == "sparse":
        return scipy.sparse.csr_array(values)
    values[::7, 1] = np.nan
    if kind == "dense":
        return values
    columns = {f"x{i}": column.astype(np.float64) for i, column in enumerate(values.T)}
    names = {f"c{n}": np.char.add("c, ", (np.arange(rows) % n).astype(str)) for n in (3, 20, 300)}
    return pa.table(columns | names | {"count": random.integers(1000, size=rows), "flag": values[:, 6] > 0})


def matrix(kind: str, rows: int, objective: str | None = None, weighted: bool = False, seed: int = 0) -> DMatrix:
    signal, family = _signal(rows), (objective or "").partition(":")[0]
    targets: dict[str, Any] = {"label": signal > 0}
    if family == "multi":
        targets = {"label": np.digitize(signal, [-0.5, 0.5])}
    elif objective == "survival:aft":
        targets = {"label_lower_bound": signal + 2, "label_upper_bound": signal + 3}
    elif objective in ("survival:cox", "reg:gamma"):
        targets = {"label": signal + 2}
    elif family == "rank":
        targets["qid"] = np.arange(rows) // 20
    if weighted:
        targets["weight"] = np.linspace(1, 2, rows // 20 if family == "rank" else rows)
    return DMatrix(features(kind, rows, seed), **targets)


def _signal(rows: int) -> np.ndarray:
    return np.sin(np.arange(rows))
