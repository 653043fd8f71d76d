"""The split search: finding each node's best split among one slice of the features, from its histogram alone.

A first pass over the occupied bins bounds each feature's score. The feature with the highest bound is then searched in
full, and after it only those that could still beat it.

A *candidate* is the sums of one side of a possible split. Candidates are listed in XGBoost's order, and the first of
equals wins, as it does there. A feature has `count` bins from `start` in `bins`, which is int64[outputs, bins, 2].
`split` is the node's row in `Nodes.splits`, and `sides` is int64[outputs, 2, candidates].

Indices are unsigned, which spares numba its test for negative ones. That test would stop vectorisation.
"""

from typing import NamedTuple

import numpy as np

from distboost.data.binned import BYTE_CODES, SPARSE, Bundling, Cuts
from distboost.jit import device_function, formula, signed
from distboost.numerics.conversions import to_real
from distboost.numerics.intrinsics import add_to_bin, address, aligned_zeros, load_pair
from distboost.numerics.simd import SUM_LANES, prefix_sum_pairs
from distboost.tree.categories import (
    CategoryBuffers,
    FeatureBins,
    keep_whole_groups,
    list_category_runs,
    list_single_categories,
    make_category_buffers,
)
from distboost.tree.fixed_point import GradientScale, RowCounter, has_rows
from distboost.tree.frontier import (
    CODES_GO_LEFT,
    DEFAULT_LEFT,
    FEATURE,
    GAIN,
    POSITION,
    SUMS,
    Frontier,
    Nodes,
    beats,
    can_split,
    codes_start,
    left_sums_start,
)
from distboost.tree.gain import (
    Penalty,
    TreeParams,
    child_weights,
    leaf_score,
    leaf_weight,
    meets_min_child_weight,
    unclipped_scores,
    with_more_lambda,
)
from distboost.tree.layout import ALL_STORED, MISSING_DEFAULT, SINGLE_BINS, UNBOUNDED, HistogramLayout
from distboost.tree.occupancy import (
    BIN_BYTES,
    LINE_BINS,
    WORD_BINS,
    add_line,
    expand,
    list_lines,
    load_line,
    place_of_bin,
    set_bin,
    sum_and_subtract,
)
from distboost.tree.sampling import FeatureBuffers, make_feature_buffers, sample_node_features
from distboost.tree.score_bound import (
    NodeTerms,
    feature_fraction,
    node_terms,
    score_bound,
    single_bin_fraction,
    subset_fraction,
    sum_bins,
)

# A gain is a difference of scores, and below this share of them it is rounding error.
_RELATIVE_NOISE = 1e-14


class TreeContext(NamedTuple):
    """All that stays the same while one tree grows."""

    layout: HistogramLayout
    cuts: Cuts
    bundling: Bundling
    params: TreeParams
    scale: GradientScale
    column_key: np.uint64


class SplitSearcher(NamedTuple):
    """The memory of the thread that searches one slice."""

    position: int  # among all searchers
    kept: np.ndarray  # int64[slots, outputs, bins of the slice, 2]: compact histograms, kept for subtraction
    kept_index: np.ndarray  # int64[slots, words of the slice, 2]: of those
    scratch: np.ndarray  # int64[2, outputs, bins, 2]: all of one column's bins, and of one feature that was in a bundle
    lines: np.ndarray  # uint32[2, lines]: a feature's marked lines, and 0, 1, 2...
    sides: np.ndarray  # int64[outputs, 2, candidates]
    work: np.ndarray  # float64[3, candidates]
    bounded: np.ndarray  # _BOUNDED[features]
    features: FeatureBuffers
    categories: CategoryBuffers


_BOUNDED = np.dtype([("score", np.float64), ("entry", np.int64)])  # a bound, and the entry of the layout that it is for


def make_searcher(position: int, cuts: Cuts, slots: int, outputs: int, slice_bins: int) -> SplitSearcher:
    counts, features = np.diff(cuts.starts), len(cuts.categorical)
    most_bins = int(counts.max(initial=0))
    # Not a multiple of 4 kB, at which loads from one row would wait for stores to another.
    size = 2 * most_bins // 8 * 8 + 72
    words, lines = slice_bins // WORD_BINS + 2, max(most_bins, BYTE_CODES) // LINE_BINS + 5
    return SplitSearcher(
        position,
        kept=aligned_zeros((slots, outputs, words * WORD_BINS + 3 * LINE_BINS, 2), np.int64),
        kept_index=np.zeros((slots, words + 1, 2), np.int64),
        scratch=aligned_zeros((2, outputs, lines * LINE_BINS, 2), np.int64),
        lines=np.tile(np.arange(lines, dtype=np.uint32), (2, 1)),
        sides=aligned_zeros((outputs, 2, size), np.int64),
        work=aligned_zeros((3, size), np.float64),
        bounded=np.zeros(features + 1, _BOUNDED),
        features=make_feature_buffers(features),
        categories=make_category_buffers(int(counts[cuts.categorical].max(initial=0))),
    )


@formula
def find_splits(
    searcher: SplitSearcher, built: np.ndarray, frontier: Frontier, tree: TreeContext, found: np.ndarray
) -> None:
    """Sum `built[shard, job]` over the shards, subtract for the siblings, and write two rows of `found` a job."""
    nodes, layout = frontier.nodes, tree.layout
    first_word = layout.slices[searcher.position] >> 8
    words = ((layout.slices[searcher.position + 1] + WORD_BINS - 1) >> 8) - first_word
    first, last = layout.first_entries[searcher.position], layout.first_entries[searcher.position + 1]
    for job in range(frontier.state[0]["jobs"]):
        node, sibling = frontier.jobs[job, 0], frontier.jobs[job, 1]
        slot, other = signed(nodes.info[node]["slot"]), signed(nodes.info[sibling]["slot"]) if sibling >= 0 else -1
        sum_and_subtract(built, job, first_word, words, searcher.kept, searcher.kept_index, slot, other)
        for side in range(2 if sibling >= 0 else 1):
            node, split = frontier.jobs[job, side], found[2 * job + side]
            if begin_search(searcher, nodes, node, tree, split):
                own = other if side else slot
                index = address(searcher.kept_index[own]) - 16 * first_word  # so that it takes the layout's positions
                search_node(searcher, searcher.kept[own], index, first, last, nodes.bounds[node], tree, split)


@formula
def begin_search(searcher: SplitSearcher, nodes: Nodes, node: int, tree: TreeContext, split: np.ndarray) -> bool:
    """Start `split` as the node's own row, and sample its features. Returns whether it can split at all."""
    for column in range(left_sums_start(len(tree.scale.units))):
        split[column] = nodes.splits[node, column]
    if not can_split(nodes, node, tree.params, tree.scale.units):
        return False
    sample_node_features(searcher.features, tree.layout.in_tree, nodes, node, tree.params, tree.column_key)
    return True


@formula
def search_node(
    searcher: SplitSearcher,
    kept: np.ndarray,
    index: int,
    first: int,
    last: int,
    bounds: np.ndarray,
    tree: TreeContext,
    split: np.ndarray,
) -> None:
    """Put in `split` any better one that the layout's entries from `first` to `last` have, in a compact histogram."""
    layout, cuts, bundling, params, scale, _ = tree
    sides, scores, units, penalty = searcher.sides, searcher.work[0], scale.units, params.penalty
    parent_score = 0.0
    for output in range(len(units)):
        g, h = split[SUMS + 2 * output] * units[output, 0], split[SUMS + 2 * output + 1] * units[output, 1]
        parent_score += leaf_score(g, h, leaf_weight(g, h, penalty, bounds[output, 0], bounds[output, 1]), penalty)
    floor = gain_floor(scale.least_gain, parent_score)
    of_runs = params.category_penalty
    entries, bounded, allowed = layout.entries, searcher.bounded, searcher.features.allowed
    terms = node_terms(split[SUMS], split[SUMS + 1], units[0, 0], units[0, 1], penalty)
    turns = _bound_features(entries, first, last, allowed, address(kept), index, split, len(units), terms, bounded)

    column, folded = -1, 0  # the bundle that is in the scratch, and how many of its codes are left
    for turn in range(turns):
        if gain_bits(bounded[turn]["score"], parent_score) < max(split[GAIN], floor):
            continue
        leader = bounded[turn]["entry"]
        for position in range(leader, min(leader + entries[leader]["group"], last)):
            entry = entries[position]
            feature, offset, end = signed(entry["feature"]), entry["offset"], entry["offset"] + entry["stored"]
            start, count = place_of_bin(index, offset), cuts.starts[feature + 1] - cuts.starts[feature]
            length = place_of_bin(index, end) - start
            if length == 0 or not allowed[feature]:
                continue
            bins, lines, lead = kept, searcher.lines[1], start & 3
            is_sparse, is_bundled = bundling.store[feature] == SPARSE, entry["stored"] > bundling.radix[feature]
            by_runs = cuts.categorical[feature] and count >= params.max_cat_to_onehot
            if by_runs and not (is_sparse or is_bundled):
                lines, lead, length = searcher.lines[0], offset & 3, place_of_bin(index, offset + count) - start
                list_lines(index, offset, end, lines)
            else:
                if (is_sparse or is_bundled or length < entry["stored"]) and column != offset:
                    _expand_column(kept, start, index, offset, end, searcher.lines[0], searcher.scratch[0])
                    column, folded = offset, signed(entry["stored"])
                if column == offset:
                    bins, start, lead = searcher.scratch[0], offset & 3, offset & 3
                if is_sparse:
                    _insert_default(bins, start, signed(entry["stored"]), signed(bundling.default[feature]), split)
                elif is_bundled:
                    stride, radix = signed(bundling.stride[feature]), signed(bundling.radix[feature])
                    _unbundle(bins, folded, stride, radix, searcher.scratch[1])
                    bins, folded = searcher.scratch[1], stride * radix
                    if len(units) == 1 and not cuts.categorical[feature]:
                        missing = load_pair(address(bins) + BIN_BYTES * count) if radix > count else (0, 0)
                        bound = score_bound(feature_fraction(address(bins), count, 0, (0, 0), missing, terms), terms)
                        if gain_bits(bound, parent_score) < max(split[GAIN], floor):
                            continue
                length = count

            sign = ascending = listed = 0
            longest = min(count, params.max_cat_threshold) - 1
            if not cuts.categorical[feature]:
                sign = params.monotone[feature]
                listed, ascending = list_thresholds(bins, start, count, split, sides), count
            elif not by_runs:
                listed = list_single_categories(bins, start, count, split, sides)
            elif longest > 0:
                own = FeatureBins(bins, start, length, lines, lead)
                smoothed = with_more_lambda(penalty, of_runs.smooth)
                listed = list_category_runs(own, count, longest, split, units, smoothed, searcher.categories, sides)
            padded = pad_candidates(sides, listed)
            own_penalty = with_more_lambda(penalty, of_runs.reg_lambda if by_runs else 0.0)
            if params.clipped or len(units) > 1:
                score_clipped(sides, padded, split, units, own_penalty, bounds, sign, searcher.work)
            else:
                score_unclipped(sides, padded, split, units, own_penalty, scores)
            if by_runs and of_runs.group_rows > 1:
                keep_whole_groups(sides[0, 1], listed // 2, split[SUMS + 1], of_runs.group_rows, scale.counter, scores)
            if params.min_child_samples > 1:
                _require_rows(sides[0, 1], listed, split[SUMS + 1], params.min_child_samples, scale.counter, scores)
            gain = largest_gain(scores, padded, parent_score)
            if gain > floor and beats(gain, feature, split):
                winner = 0
                while gain_bits(scores[winner], parent_score) != gain:
                    winner += 1
                split[GAIN], split[FEATURE] = gain, feature
                if cuts.categorical[feature]:
                    _record_categories(split, sides, winner, listed, by_runs, searcher.categories.runs[0])
                else:
                    split[DEFAULT_LEFT] = winner >= ascending
                    split[POSITION] = winner + 1 if winner < ascending else 2 * ascending - 1 - winner
                    _record_left_sums(split, sides, winner, True)


@device_function
def _bound_features(
    entries: np.ndarray,
    first: int,
    last: int,
    allowed: np.ndarray,
    kept: int,
    index: int,
    split: np.ndarray,
    outputs: int,
    terms: NodeTerms,
    bounded: np.ndarray,
) -> int:
    """List the entries from `first` to `last` that have rows, with their bounds. Returns the length of the list.

    The highest finite bound comes first. The others stay in their order, as the features of a bundle must.
    """
    g, h = split[SUMS], split[SUMS + 1]
    listed, best, position = 1, 0, first
    bounded[0]["score"] = highest = -np.inf
    while position < last:
        entry, leader = entries[np.uint64(position)], position
        position = min(position + entry["group"], last)
        final = entries[np.uint64(position - 1)]
        start, end = place_of_bin(index, entry["offset"]), place_of_bin(index, final["offset"] + final["stored"])
        if start == end or not (entry["bound"] == SINGLE_BINS or allowed[np.uint32(entry["feature"])]):
            continue
        at, score = kept + BIN_BYTES * start, np.inf
        if entry["bound"] == SINGLE_BINS and outputs == 1:
            score = score_bound(single_bin_fraction(at, end - start, terms), terms)
        elif entry["bound"] != UNBOUNDED and outputs == 1:
            present, missing = end - start, (0, 0)
            if entry["present"] < entry["stored"]:
                present = place_of_bin(index, entry["offset"] + entry["present"]) - start
                if present < end - start:
                    missing = load_pair(at + BIN_BYTES * present)
            below, default = 0, (0, 0)
            if entry["bound"] != ALL_STORED:
                sums = sum_bins(at, end - start)
                default, score = (g - sums[0], h - sums[1]), score_bound(subset_fraction(sums, terms), terms)
                if entry["bound"] == MISSING_DEFAULT:
                    default, missing = (0, 0), default
                else:
                    below = place_of_bin(index, entry["offset"] + entry["default"]) - start
            if score > highest:
                score = score_bound(feature_fraction(at, present, below, default, missing, terms), terms)
        bounded[np.uint64(listed)]["score"], bounded[np.uint64(listed)]["entry"] = score, leader
        if highest < score < np.inf:
            best, highest = listed, score
        listed += 1
    bounded[0]["score"], bounded[0]["entry"] = highest, bounded[best]["entry"]
    bounded[best]["score"] = -np.inf
    return listed


@device_function
def _expand_column(
    kept: np.ndarray, start: int, index: int, first: int, last: int, lines: np.ndarray, target: np.ndarray
) -> None:
    """Copy the lines of the bins `first` to `last`, with zeros for those that `kept` leaves out."""
    count, total = list_lines(index, first, last, lines), ((last + 3) >> 2) - (first >> 2)
    for output in range(len(kept)):
        source = address(kept) + output * kept.strides[0] + BIN_BYTES * (start & -LINE_BINS)
        expand(source, lines, count, total, address(target) + output * target.strides[0])


@device_function
def _insert_default(bins: np.ndarray, start: int, stored: int, default: int, split: np.ndarray) -> None:
    """A sparse feature's default bin holds what its other bins do not."""
    for output in range(len(bins)):
        at = address(bins) + output * bins.strides[0] + BIN_BYTES * start
        g, h = split[SUMS + 2 * output], split[SUMS + 2 * output + 1]
        for position in range(stored - 1, -1, -1):
            pair = load_pair(at + BIN_BYTES * position)
            g, h = g - pair[0], h - pair[1]
            set_bin(at, position + (position >= default), pair[0], pair[1])
        set_bin(at, default, g, h)


@device_function
def _unbundle(codes: np.ndarray, count: int, stride: int, radix: int, bins: np.ndarray) -> None:
    """Take a feature's bins out of a bundle's first `count` codes, which it folds to the first `stride * radix`.

    That removes the features of larger strides, and so leaves less to do for those of smaller ones.
    """
    for output in range(len(codes)):
        at, size = address(codes) + output * codes.strides[0], stride * radix
        for start in range(size, count, size):
            for code in range(0, size & -LINE_BINS, LINE_BINS):
                add_line(at + BIN_BYTES * code, load_line(at + BIN_BYTES * (start + code)))
            for code in range(size & -LINE_BINS, size):
                add_to_bin(at, code, load_pair(at + BIN_BYTES * (start + code)))
        for digit in range(radix):
            g, h, _, _ = sum_bins(at + BIN_BYTES * digit * stride, stride)
            set_bin(address(bins) + output * bins.strides[0], digit, g, h)


@device_function
def _record_categories(
    split: np.ndarray, sides: np.ndarray, winner: int, listed: int, by_runs: bool, runs: np.ndarray
) -> None:
    codes, longest = codes_start(len(sides)), listed // 2
    from_tail = by_runs and winner >= longest
    if by_runs:
        split[POSITION], split[DEFAULT_LEFT] = winner - from_tail * longest + 1, not from_tail
        for rank in range(split[POSITION]):
            split[codes + rank] = runs[from_tail * longest + rank]
    else:
        split[POSITION], split[DEFAULT_LEFT], split[codes] = 1, winner & 1 == 0, winner >> 1
    split[CODES_GO_LEFT] = from_tail
    _record_left_sums(split, sides, winner, from_tail)


@formula
def _record_left_sums(split: np.ndarray, sides: np.ndarray, winner: int, is_left: bool) -> None:
    for i in range(2 * len(sides)):
        side = sides[i >> 1, i & 1, winner]
        split[left_sums_start(len(sides)) + i] = side if is_left else split[SUMS + i] - side


@formula
def list_thresholds(bins: np.ndarray, start: int, count: int, split: np.ndarray, sides: np.ndarray) -> int:
    """List the left sides, and return their number.

    First come the cuts above each bin, upwards, with missing values right. Then, if any are missing, come the cuts
    below each, downwards, with missing values left.
    """
    any_missing, final = False, np.uint64(count - 1)
    for output in range(len(sides)):
        side_g, side_h = sides[output, 0], sides[output, 1]
        at = address(bins) + output * bins.strides[0] + BIN_BYTES * start
        prefix_sum_pairs(at, address(side_g), address(side_h), (count + SUM_LANES - 1) // SUM_LANES)
        any_missing |= side_g[final] != split[SUMS + 2 * output] or side_h[final] != split[SUMS + 2 * output + 1]
    for part in range(2 * len(sides) if any_missing else 0):
        side = sides[part >> 1, part & 1]
        missing = split[SUMS + part] - side[final]
        for rank in range(final):
            side[np.uint64(count) + rank] = side[final - np.uint64(1) - rank] + missing
        side[np.uint64(count) + final] = missing
    return count << any_missing


@formula
def pad_candidates(sides: np.ndarray, count: int) -> int:
    """Add empty sides, which never win, up to a whole number of vectors."""
    for output in range(len(sides)):
        side_g, side_h = sides[output, 0, count:], sides[output, 1, count:]
        for i in range(np.uint64(SUM_LANES)):
            side_g[i] = side_h[i] = 0
    return (count + SUM_LANES - 1) // SUM_LANES * SUM_LANES


@formula
def _both_sides(side: int, total: int, unit: float) -> tuple[float, float]:
    return to_real(side) * unit, to_real(total - side) * unit


@formula
def score_unclipped(
    sides: np.ndarray, count: int, split: np.ndarray, units: np.ndarray, penalty: Penalty, scores: np.ndarray
) -> None:
    """The children's scores for each candidate, or 0 if it is not allowed: one output, and no clipping."""
    total_g, total_h, g_unit, h_unit = split[SUMS], split[SUMS + 1], units[0, 0], units[0, 1]
    side_g, side_h = sides[0, 0], sides[0, 1]
    for i in range(np.uint64(count)):
        left_h, right_h = _both_sides(side_h[i], total_h, h_unit)
        left_g, right_g = _both_sides(side_g[i], total_g, g_unit)
        both = unclipped_scores(left_g, left_h, right_g, right_h, penalty)
        scores[i] = both if meets_min_child_weight(left_h, right_h, penalty) else 0.0


@device_function
def score_clipped(
    sides: np.ndarray,
    count: int,
    split: np.ndarray,
    units: np.ndarray,
    penalty: Penalty,
    bounds: np.ndarray,
    sign: int,
    work: np.ndarray,
) -> None:
    """The same into `work[0]`, for any number of outputs, with clipping and a monotone sign."""
    scores, left_hessians, right_hessians = work[0], work[1], work[2]
    outputs = len(units)
    for i in range(np.uint64(count)):
        scores[i] = left_hessians[i] = right_hessians[i] = 0.0
    for output in range(outputs):
        total_g, total_h = split[SUMS + 2 * output], split[SUMS + 2 * output + 1]
        g_unit, h_unit, lower, upper = units[output, 0], units[output, 1], bounds[output, 0], bounds[output, 1]
        side_g, side_h = sides[output, 0], sides[output, 1]
        for i in range(np.uint64(count)):
            left_g, right_g = _both_sides(side_g[i], total_g, g_unit)
            left_h, right_h = _both_sides(side_h[i], total_h, h_unit)
            left, right, broken = child_weights((left_g, left_h, right_g, right_h), penalty, lower, upper, sign)
            both = leaf_score(left_g, left_h, left, penalty) + leaf_score(right_g, right_h, right, penalty)
            scores[i] += -np.inf if broken and outputs == 1 else both
            left_hessians[i] += left_h
            right_hessians[i] += right_h
    for i in range(np.uint64(count)):
        allowed = meets_min_child_weight(left_hessians[i] / outputs, right_hessians[i] / outputs, penalty)
        scores[i] = scores[i] if allowed else -np.inf


@device_function
def _require_rows(
    hessians: np.ndarray, count: int, total: int, least: int, counter: RowCounter, scores: np.ndarray
) -> None:
    for i in range(np.uint64(count)):
        if not (has_rows(hessians[i], least, counter) and has_rows(total - hessians[i], least, counter)):
            scores[i] = -np.inf


@formula
def largest_gain(scores: np.ndarray, count: int, parent_score: float) -> int:
    """The bits of the largest gain, or 0. Integer maxima vectorise, which those of floats do only with fastmath."""
    largest = 0
    for i in range(np.uint64(count)):
        largest = max(largest, gain_bits(scores[i], parent_score))
    return largest


@formula
def gain_floor(least_gain: float, parent_score: float) -> int:
    """The bits that a gain must exceed."""
    return gain_bits(max(least_gain, _RELATIVE_NOISE * abs(parent_score)), 0.0)


@formula
def gain_bits(children_score: float, parent_score: float) -> int:
    return int(np.float64(children_score - parent_score).view(np.int64))
