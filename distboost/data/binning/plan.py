"""The driver's part of binning: gather statistics from the blocks, and choose the cuts and the bundling."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from distboost.data.batch import Block
from distboost.data.binned import BYTE_CODES, MAX_BINS, Bundling, Cuts
from distboost.data.binning.bundling import make_bundling, training_bundling
from distboost.data.binning.commonest import commonest_sample_rows, find_commonest
from distboost.data.binning.cuts import find_cuts, sentinels_above
from distboost.data.binning.distinct import OVER_LIMIT
from distboost.data.binning.sample import sample_block
from distboost.data.binning.statistics import BinningStatistics, Survey, block_statistics, merge_statistics
from distboost.data.binning.zero_weights import with_spare_bins
from distboost.data.schema import Schema
from distboost.errors import DataError
from distboost.params import Params

if TYPE_CHECKING:
    from distboost.data.dataset import Dataset

MapBlocks = Callable[..., list[Any]]

# Changing these sizes changes models. The sample aims at this many cells, within the limits for each bin below.
_SAMPLE_CELLS = 1 << 23
_MOST_PER_BIN, _LEAST_PER_BIN = 256, 8
# A feature is sampled again if it is missing too often to get this many cells a bin, or half the usual number.
_ENOUGH_PER_BIN = 16
# `approx` bins at least this finely, and merges the bins anew for each tree. Only the missing bin is sure to stay
# apart, so no other can be a default.
LEAST_FINE_BINS = 4096


def plan_binning(
    dataset: "Dataset", max_bin: int, map_blocks: MapBlocks, threads: int = 1, *, for_gpu: bool = False
) -> tuple[Cuts, Bundling]:
    """`map_blocks(function, *args)` returns `function(block, *args)` for each of the data set's blocks.

    It is called once, and once more if weights differ or a feature with many values is mostly missing. `threads` are
    those of this process, which sort the sample. A GPU sums dense bins far faster than sparse ones, so `for_gpu`
    dense input stays dense.
    """
    if max_bin == 0:  # for methods that read raw values
        categorical = _categorical(dataset.schema)
        cuts = Cuts(np.zeros(0, np.float32), np.zeros(len(categorical) + 1, np.int64), categorical)
        return cuts, make_bundling(np.ones(len(categorical)), np.zeros(len(categorical), bool), 0, bundle=False)
    cuts, statistics = _find_cuts(dataset, max_bin, map_blocks, threads)
    above = statistics.zero_weight_largest >= sentinels_above(statistics.largest)
    beyond = above & (statistics.present > 0) & ~cuts.categorical
    cuts = with_spare_bins(cuts, beyond, sentinels_above(statistics.zero_weight_largest))
    present = statistics.present + statistics.zero_weight_present
    commonest = find_commonest(statistics.small_sample if max_bin < LEAST_FINE_BINS else [], len(present))
    return cuts, training_bundling(cuts, present, None if for_gpu else commonest, dataset.rows, dataset.sparse)


def _find_cuts(dataset: "Dataset", max_bin: int, map_blocks: MapBlocks, threads: int) -> tuple[Cuts, BinningStatistics]:
    """The cuts that trees can use."""
    schema, categorical = dataset.schema, _categorical(dataset.schema)
    limits = np.where(categorical, MAX_BINS, max_bin)
    limits[list(schema.categories)] = OVER_LIMIT

    resolution, sample_rows = max(max_bin, BYTE_CODES), _sample_rows(len(limits), max_bin)
    # With so few rows, listing the distinct values would take as long as sorting the sample, which has them all.
    unlisted = dataset.rows <= _LEAST_PER_BIN * resolution and not dataset.weighted
    limits[~categorical & unlisted] = OVER_LIMIT
    rate, small_rate = (
        min(1.0, rows / max(dataset.rows, 1)) for rows in (sample_rows, commonest_sample_rows(len(limits)))
    )
    survey = Survey(limits, ~categorical, rate, small_rate)
    statistics = merge_statistics(map_blocks(block_statistics, survey), limits, threads)

    quantile = statistics.many_valued & ~categorical
    bins = np.where(statistics.present > 0, max_bin, 0)
    # A feature that is cut at quantiles makes room in its byte for the missing bin.
    makes_room = quantile & (statistics.present < statistics.rows) & (max_bin == BYTE_CODES)
    fewer_from = np.where(makes_room, max_bin + 1 if unlisted else 0, np.inf)
    bins[categorical] = _category_counts(schema, statistics, categorical)

    enough = min(_ENOUGH_PER_BIN * resolution, sample_rows // 2)
    mean_weight = statistics.mean_weight()
    # Without the rows of weight zero, the others may be few enough for exact quantiles.
    resampled = mean_weight or (rate < 1 and statistics.rows <= sample_rows)
    again = quantile if resampled else quantile & (statistics.present * rate < np.minimum(statistics.present, enough))
    sampled = quantile & ~again
    parts = [
        statistics.distinct.only(~categorical),
        *(part.only(sampled) for part in statistics.sample if sampled.any()),
    ]
    statistics.sample = []
    if again.any():
        parts += map_blocks(sample_block, _rates(statistics.present, again, enough, resolution), mean_weight)
    return find_cuts(parts, bins, fewer_from, statistics.largest, categorical, threads), statistics


def _sample_rows(features: int, max_bin: int) -> int:
    resolution = max(max_bin, BYTE_CODES)
    return min(max(_SAMPLE_CELLS // max(features, 1), _LEAST_PER_BIN * resolution), _MOST_PER_BIN * resolution)


def sample_bytes(dataset: "Dataset", max_bin: int) -> int:
    """About what the quantile sample takes, while it is joined and sorted."""
    share = min(_sample_rows(dataset.schema.feature_count, max_bin) / max(dataset.rows, 1), 1.0)
    return int(share * dataset.entries * (40 if dataset.weighted else 12)) if max_bin else 0


def list_cuts(dataset: "Dataset", block: Block, max_bin: int | None) -> tuple[np.ndarray, np.ndarray]:
    """For `get_quantile_cut`: each feature's start, and its values, which are -inf and the edges, or else the codes."""
    cuts, _ = _find_cuts(dataset, max_bin or Params().max_bin, lambda function, *args: [function(block, *args)], 1)
    numeric = ~cuts.categorical
    edges = cuts.edges - np.repeat(cuts.categorical, np.diff(cuts.starts))
    starts = cuts.starts + np.append(0, numeric.cumsum())
    return starts.astype(np.uint64), np.insert(edges, cuts.starts[:-1][numeric], -np.inf)


def _categorical(schema: Schema) -> np.ndarray:
    categorical = np.zeros(schema.feature_count, bool)
    categorical[[feature for feature, kind in enumerate(schema.feature_types or ()) if kind == "c"]] = True
    return categorical


def _rates(present: np.ndarray, wanted: np.ndarray, enough: int, resolution: int) -> np.ndarray:
    """Share the sample's cells among the wanted features in proportion to their present values."""
    counts = present[wanted]
    rates = np.zeros(len(present))
    rates[wanted] = np.clip(counts * (_SAMPLE_CELLS / counts.sum()), enough, _MOST_PER_BIN * resolution) / counts
    return np.minimum(rates, 1.0)


def _category_counts(schema: Schema, statistics: BinningStatistics, categorical: np.ndarray) -> np.ndarray:
    starts, sizes, values, _ = statistics.distinct
    codes = values[: len(values) * bool(sizes[categorical].any())]
    is_bad = (codes < 0) | (codes >= MAX_BINS) | (codes != np.floor(codes))
    for bad in np.flatnonzero(is_bad & categorical.repeat(sizes))[:1] if is_bad.any() else ():
        raise _bad_codes(schema, int(starts.searchsorted(bad, "right")) - 1, f"the value {codes[bad]!s}")
    largest = np.where(categorical & (statistics.present > 0), statistics.largest, -1)
    counts = largest.clip(-1, MAX_BINS).astype(np.int64) + 1
    too_many = categorical & statistics.many_valued
    for feature, names in schema.categories.items():
        counts[feature] = len(names) if statistics.present[feature] else 0
        too_many[feature] = counts[feature] > MAX_BINS
    for feature in np.flatnonzero(too_many)[:1].tolist():
        raise _bad_codes(schema, feature, f"more than {MAX_BINS:,} different values")
    return counts[categorical]


def _bad_codes(schema: Schema, feature: int, found: str) -> DataError:
    name = schema.mention(feature)
    return DataError(
        f"Categorical feature {name} has {found}, but category codes are whole numbers from 0 to {MAX_BINS - 1:,}. "
        "Recode it, with NaN for missing, or treat it as a number."
    )
