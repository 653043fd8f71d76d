"""Blocks over arrays, split and stored in any way, and slow, obvious readings of bins."""

from dataclasses import dataclass
from itertools import pairwise
from types import SimpleNamespace

import numpy as np

from distboost.data.batch import Batch, SparseRows, Targets
from distboost.data.binned import BYTE, SPARSE
from distboost.data.binning import plan_binning
from distboost.data.schema import Schema
from distboost.distributed.binned_shard import bin_shard
from distboost.distributed.memory import MemoryBudget


@dataclass
class ArrayBlock:
    first_row: int
    values: np.ndarray
    targets: Targets
    batch_rows: int
    sparse: bool
    order: str = "C"

    @property
    def rows(self):
        return self.targets.rows

    def decoded(self):
        for start in range(0, max(len(self.values), 1), self.batch_rows):
            values = np.asarray(self.values[start : start + self.batch_rows], order=self.order)
            targets = self.targets.take(np.arange(start, start + len(values)))
            yield Batch(self.first_row + start, compress(values) if self.sparse else values, targets)


def compress(values):
    rows, features = np.nonzero(~np.isnan(values))
    return SparseRows(
        np.searchsorted(rows, np.arange(len(values) + 1)), features.astype(np.int32), values[rows, features]
    )


def split(x, bounds=(), batch_rows=50_000, sparse=False, order="C", **targets):
    x, whole = np.ascontiguousarray(x, np.float32), Targets(len(x), **targets)
    return [
        ArrayBlock(first, x[first:last], whole.take(np.arange(first, last)), batch_rows, sparse, order)
        for first, last in pairwise([0, *bounds, len(x)])
    ]


def plan(x, max_bin=256, schema=None, passes=None, **layout):
    blocks = split(x, **layout)
    dataset = SimpleNamespace(schema=schema or Schema(x.shape[1]), rows=len(x), sparse=layout.get("sparse", False))
    dataset.weighted = layout.get("weight") is not None

    def map_blocks(function, *args):
        results = [function(block, *args) for block in blocks]
        if passes is not None:
            passes.append(results)
        return results

    return plan_binning(dataset, max_bin, map_blocks, len(blocks))


def bin_block(block, cuts, bundling, histograms, limit=None):
    return bin_shard(block, cuts, bundling, histograms, MemoryBudget(limit, 1), checksums=True)


def edges_of(cuts, feature):
    return cuts.edges[cuts.starts[feature] : cuts.starts[feature + 1]]


def expected_bins(x, cuts):
    bins = np.zeros(x.shape, np.int64)
    for feature, values in enumerate(x.T):
        edges = edges_of(cuts, feature)
        if len(edges):
            found = np.searchsorted(edges, values, side="right")
            found[(found == len(edges)) | (cuts.categorical[feature] & (values < 0))] = len(edges) + 1
            bins[:, feature] = np.where(np.isnan(values), len(edges), found)
    return bins


def stored_bins(rows, cuts, bundling):
    bins = np.tile(bundling.default, (rows.byte_columns.shape[1], 1))
    for feature, (store, column, stride, radix, _) in enumerate(zip(*bundling[:5], strict=True)):
        if store == SPARSE:
            entries = slice(*rows.column_starts[column : column + 2])
            bins[rows.column_rows[entries], feature] = rows.column_bins[entries]
        else:
            codes = rows.byte_columns if store == BYTE else rows.wide_columns
            bins[:, feature] = codes[column].astype(np.int64) // stride % radix
    return bins
