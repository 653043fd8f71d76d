"""`tree_method=exact`: the exact greedy algorithm, which tries every split between neighbouring values.

The only worker holds all rows, and its threads divide the features among them.

An *entry* is a cell as one uint64: its value, in bits that sort as the values do, above its row. Each feature's entries
stand in runs, one for each node of the level and sorted within it, so a level costs one pass. A row's *place* is its
node plus one, or 0 once it has reached a leaf. Siblings' places therefore differ in the last bit alone.
"""

from typing import NamedTuple

import numpy as np

from distboost.boosters.gbtree import GBTree, TreeGrower
from distboost.data.batch import starts_of
from distboost.data.binned import Cuts
from distboost.data.binning.zero_weights import zero_weight_rows
from distboost.distributed.raw_values import SparseColumns, raw_batches, read_columns
from distboost.distributed.shard import TreeInput
from distboost.jit import device_function, formula, kernel
from distboost.model.tree import Tree
from distboost.numerics.elementary import clip_to_float32
from distboost.numerics.sorting import grouped_key, key_value
from distboost.params.params import Params
from distboost.tree.builder import TreeRequest
from distboost.tree.convert import export_tree
from distboost.tree.fixed_point import GradientScale, fixed_gradient, fixed_hessian
from distboost.tree.frontier import (
    DEFAULT_LEFT,
    FEATURE,
    GAIN,
    POSITION,
    SUMS,
    Capacity,
    Frontier,
    Nodes,
    can_split,
    codes_start,
    grow_levels,
    init_root,
    left_sums_start,
    make_frontier,
)
from distboost.tree.gain import TreeParams, leaf_score, leaf_weight
from distboost.tree.sampling import (
    FeatureBuffers,
    make_feature_buffers,
    sample_node_features,
    sample_tree_features,
    sampled_rows,
)
from distboost.tree.splitting import gain_bits, gain_floor, largest_gain, score_clipped, score_unclipped
from distboost_actors import Worker

# In place of category codes, a split's row holds where its run starts, where its right side starts, where the run ends,
# and the key of its threshold.
RUN, THRESHOLD, SPLIT_CODES = codes_start(1), codes_start(1) + 3, 4
CHUNK = 520  # candidates scored together; not a multiple of 4 kB
_HALF = np.uint64(32)
_GAP = np.float32(1e-6)


class Exact(GBTree):
    """The driver's half."""

    option = "tree_method=exact"
    takes_categories = builds_histograms = False
    needs_one_worker = needs_memory = True
    extra_dense_bytes = extra_sparse_bytes = 22

    @staticmethod
    def bins_to_load(params: Params) -> int:
        return 0

    def make_grower(self) -> TreeGrower:
        # Growth ignores gamma, which the pruner applies afterwards.
        self._config = self.context.tree_params()._replace(gamma=0.0), self.context.model.params.default_direction
        return self

    def grow(self, request: TreeRequest, eta: float) -> Tree:
        return self.context.cluster.map_workers(self.inputs, _grow, *self._config, request, eta)[0]


def _grow(
    worker: Worker, inputs: list[TreeInput], params: TreeParams, direction: str, request: TreeRequest, eta: float
) -> Tree:
    builder = inputs[0].binned.cached(ExactBuilder, lambda: ExactBuilder(worker, inputs))
    return builder.grow(inputs, params, direction, request, eta)


class SortedColumns(NamedTuple):
    """The arrays of entries have a spare one at each end, which scans may read."""

    presorted: np.ndarray  # uint64[entries]
    grouped: np.ndarray  # the same for the current level
    starts: np.ndarray  # int64[features]
    present: np.ndarray  # int64[features]: the entries in `presorted`
    remaining: np.ndarray  # in `grouped`
    rising: np.ndarray  # bool[features]: whether to scan upwards, with missing values on the right
    falling: bool  # whether to scan downwards, with them on the left


class LevelState(NamedTuple):
    places: np.ndarray  # uint32[rows]
    pairs: np.ndarray  # int64[2 * rows]: gradients and hessians in fixed point
    lines: np.ndarray  # int32[places]: the line of `found` for each place that is searched, or -1
    allowed: np.ndarray  # bool[lines, or 1 if all are alike; features]
    baselines: np.ndarray  # float64[lines]: the scores without a split


class ScanBuffers(NamedTuple):
    """The private memory of one thread."""

    rights: np.ndarray  # uint64[rows + 1]
    sides: np.ndarray  # int64[1, 2, CHUNK]
    ends: np.ndarray  # int64[CHUNK]: the entry after each candidate's last
    work: np.ndarray  # float64[3, CHUNK]


class ExactBuilder:
    """The worker's half: all rows, sorted by each feature, and the memory in which trees are grown from them."""

    def __init__(self, worker: Worker, inputs: list[TreeInput]) -> None:
        self._pool, self._threads = worker.pool, range(len(inputs))
        self._blocks = [each.binned.block for each in inputs]
        self._rows = sum(block.rows for block in self._blocks)
        self._places, self._pairs = np.zeros(self._rows, np.uint32), np.zeros(2 * self._rows, np.int64)
        weightless = [zero_weight_rows(each.binned.targets) for each in inputs]
        self._weighted = np.ones(self._rows, np.bool_)
        for block, rows in zip(self._blocks, weightless, strict=True):
            if rows is not None:
                self._weighted[block.first_row : block.first_row + block.rows] = ~rows
        self._weighted_rows = int(np.count_nonzero(self._weighted))
        self._columns = self._sort(self._pool.map(_read, inputs))
        self._buffers = [
            ScanBuffers(
                np.empty(self._rows + 1, np.uint64),
                np.zeros((1, 2, CHUNK), np.int64),
                np.zeros(CHUNK, np.int64),
                np.zeros((3, CHUNK)),
            )
            for _ in inputs
        ]

    def grow(
        self, inputs: list[TreeInput], params: TreeParams, direction: str, request: TreeRequest, eta: float
    ) -> Tree:
        columns, in_tree = self._columns, sample_tree_features(params, request.column_key)
        if direction != "learn":
            rising = direction == "right"
            columns = columns._replace(rising=np.full(len(in_tree), rising), falling=not rising)
        # With capacity for a whole level's jobs, the frontier goes level by level.
        leaves = min(2 ** min(params.max_depth, 32), self._rows)
        frontier = make_frontier(Capacity(2 * leaves + 1, 2, leaves + 2, 1, SPLIT_CODES, speculative=False))
        init_root(frontier)
        frontier.nodes.splits[0, SUMS : SUMS + 2] = np.sum(
            self._pool.map(lambda each: self._start_rows(each, request), inputs), axis=0
        )

        first, last = 0, 1

        def search(picked: np.ndarray | None) -> np.ndarray:
            nonlocal first, last
            if picked is not None:
                apply_splits(frontier.nodes, first, last, columns.grouped, np.zeros(last + 1, np.uint32), self._places)
                first, last = last, int(frontier.state["nodes"][0])
            return self._search(frontier, columns, in_tree, params, request)

        grow_levels(frontier, search, params, request.scale.units)
        return _export(frontier, params, request.scale, eta)

    def _start_rows(self, tree_input: TreeInput, request: TreeRequest) -> tuple[int, int]:
        block = tree_input.binned.block
        start, stop = block.first_row, block.first_row + block.rows
        chosen, gradients = (
            sampled_rows(tree_input.shard, request.row_sample),
            tree_input.gradients[request.first_output],
        )
        if self._weighted_rows < self._rows:  # a custom objective may give gradients to rows of weight zero
            chosen &= self._weighted[start:stop] | gradients.any(axis=1)
        self._places[start:stop] = chosen
        return _fix_gradients(gradients.reshape(-1), request.scale.units[0], chosen, self._pairs[2 * start : 2 * stop])

    def _search(
        self, frontier: Frontier, columns: SortedColumns, in_tree: np.ndarray, params: TreeParams, request: TreeRequest
    ) -> np.ndarray:
        lines, places = 2 * int(frontier.state["jobs"][0]), int(frontier.state["nodes"][0]) + 1
        allowed = np.zeros((lines if len(params.groups) else 1, len(in_tree)), np.bool_)
        level = LevelState(self._places, self._pairs, np.full(places, -1, np.int32), allowed, np.zeros(lines))
        found = np.zeros((len(self._threads), lines, frontier.nodes.splits.shape[1]), np.int64)
        scale, features = request.scale, make_feature_buffers(len(in_tree))
        open_level(frontier, in_tree, features, params, scale, request.column_key, level, found[0])
        found[1:] = found[0]
        shares = self._divide_features(np.flatnonzero(in_tree), columns.present)

        def search(thread: int) -> None:
            search_level(
                shares[thread], columns, level, frontier.nodes, params, scale, self._buffers[thread], found[thread]
            )

        if level.lines.max() >= 0:
            self._pool.map(search, self._threads)
        return found

    def _divide_features(self, features: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
        starts = starts_of(sizes[features])
        return np.split(
            features, starts.searchsorted([starts[-1] * thread // len(self._threads) for thread in self._threads[1:]])
        )

    def _sort(self, parts: list[np.ndarray | SparseColumns]) -> SortedColumns:
        sizes = np.sum(
            [np.diff(p.starts) if isinstance(p, SparseColumns) else np.full(len(p), p.shape[1]) for p in parts], axis=0
        )
        starts, present = starts_of(sizes) + 1, np.zeros(len(sizes), np.int64)
        entries, counting = np.zeros(starts[-1] + 1, np.uint64), np.arange(self._rows, dtype=np.uint32)
        rising = np.zeros(len(sizes), np.bool_)

        def sort(features: np.ndarray) -> None:
            for feature in features[sizes[features] > 0].tolist():
                column, count = entries[starts[feature] :], 0
                for part, block in zip(parts, self._blocks, strict=True):
                    count += make_entries(*_cells(part, feature, counting), block.first_row, column[count:])
                column[:count].sort()
                present[feature], counted = count, column[:count]
                if self._weighted_rows < self._rows:
                    counted = counted[self._weighted[counted.astype(np.uint32)]]
                rising[feature] = 0 < len(counted) < self._weighted_rows and (counted[0] ^ counted[-1]) >> 32 != 0

        self._pool.map(sort, self._divide_features(np.arange(len(sizes)), sizes))
        return SortedColumns(
            entries, np.zeros(len(entries), np.uint64), starts[:-1], present, present.copy(), rising, True
        )


def _read(tree_input: TreeInput) -> np.ndarray | SparseColumns:
    list(raw_batches(tree_input.binned))  # finished trees need them, and so the data is read only once
    return read_columns(tree_input.binned)


def _cells(part: np.ndarray | SparseColumns, feature: int, counting: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(part, np.ndarray):
        return part[feature], counting
    cells = slice(part.starts[feature], part.starts[feature + 1])
    return part.values[cells], part.rows[cells]


def _export(frontier: Frontier, params: TreeParams, scale: GradientScale, eta: float) -> Tree:
    """`export_tree` takes thresholds from cuts, so it is given cuts with an edge for each node."""
    splits, features = frontier.nodes.splits[: frontier.state["nodes"][0]], len(params.monotone)
    splits[:, POSITION] = np.arange(1, len(splits) + 1)
    cuts = Cuts(key_value(splits[:, THRESHOLD]), np.zeros(features + 1, np.int64), np.zeros(features, np.bool_))
    return export_tree(frontier, cuts, params.penalty, scale.units, eta)


@kernel
def _fix_gradients(gradients: np.ndarray, units: np.ndarray, chosen: np.ndarray, pairs: np.ndarray) -> tuple[int, int]:
    g_scale, h_scale, total_g, total_h = 1 / units[0], 1 / units[1], 0, 0
    for row in range(len(chosen)):
        g, h = fixed_gradient(gradients[2 * row], g_scale), fixed_hessian(gradients[2 * row + 1], h_scale)
        pairs[2 * row], pairs[2 * row + 1] = g, h
        total_g, total_h = total_g + g * chosen[row], total_h + h * chosen[row]
    return total_g, total_h


@kernel
def make_entries(values: np.ndarray, rows: np.ndarray, first_row: int, entries: np.ndarray) -> int:
    count = np.uint64(0)
    for i in range(len(values)):
        if values[i] == values[i]:
            entries[count] = np.uint64(grouped_key(0, values[i])) << _HALF | np.uint64(first_row + rows[i])
            count += np.uint64(1)
    return np.int64(count)  # type: ignore[return-value]


@kernel
def open_level(
    frontier: Frontier,
    in_tree: np.ndarray,
    features: FeatureBuffers,
    params: TreeParams,
    scale: GradientScale,
    column_key: np.uint64,
    level: LevelState,
    blank: np.ndarray,
) -> None:
    """Describe the nodes of the frontier's jobs in `level`, and copy their rows, still without splits, to `blank`."""
    nodes, chosen = frontier.nodes, False
    for line in range(len(blank)):
        node = frontier.jobs[line >> 1, line & 1]
        for column in range(left_sums_start(1) if node >= 0 else 0):
            blank[line, column] = nodes.splits[node, column]
        if node < 0 or not can_split(nodes, node, params, scale.units):
            continue
        g, h = blank[line, SUMS] * scale.units[0, 0], blank[line, SUMS + 1] * scale.units[0, 1]
        weight = leaf_weight(g, h, params.penalty, nodes.bounds[node, 0, 0], nodes.bounds[node, 0, 1])
        level.lines[node + 1], level.baselines[line] = line, leaf_score(g, h, weight, params.penalty)
        if len(level.allowed) > 1 or not chosen:
            sample_node_features(features, in_tree, nodes, node, params, column_key)
            for feature in range(len(in_tree)):
                level.allowed[min(line, len(level.allowed) - 1), feature] = features.allowed[feature]
            chosen = True


@kernel
def search_level(
    features: np.ndarray,
    columns: SortedColumns,
    level: LevelState,
    nodes: Nodes,
    params: TreeParams,
    scale: GradientScale,
    buffers: ScanBuffers,
    found: np.ndarray,
) -> None:
    """Divide the features' runs between the children, and improve `found` with them. The features ascend."""
    at_root = level.lines[1] >= 0
    source, counts = (columns.presorted, columns.present) if at_root else (columns.grouped, columns.remaining)
    for feature in features:
        read = start = columns.starts[feature]
        stop = read + counts[feature]
        while read < stop:
            left_place = level.places[np.uint32(source[read])] // 2 * 2
            lefts, rights = _partition_entries(
                source[read:stop], level.places, left_place, columns.grouped[start:], buffers.rights
            )
            read += lefts + rights
            for place in range(left_place, left_place + 2):
                line, count = level.lines[place], rights if place & 1 else lefts
                if line < 0 or count == 0:
                    continue
                run = columns.grouped[start:]
                for i in range(count if place & 1 else 0):
                    run[i] = buffers.rights[i]
                if level.allowed[min(line, len(level.allowed) - 1), feature]:
                    bounds, baseline = nodes.bounds[place - 1], level.baselines[line]
                    _search_run(
                        columns,
                        feature,
                        start,
                        count,
                        level.pairs,
                        bounds,
                        baseline,
                        params,
                        scale,
                        buffers,
                        found[line],
                    )
                start += count
        columns.remaining[feature] = start - columns.starts[feature]


@formula
def _partition_entries(
    entries: np.ndarray, places: np.ndarray, left_place: int, lefts: np.ndarray, rights: np.ndarray
) -> tuple[int, int]:
    """Divide the entries up to the first whose row is in neither child, and count those of each."""
    left = right = np.uint64(0)
    for i in range(np.uint64(len(entries))):
        entry = entries[i]
        side = np.uint64(places[np.uint32(entry)]) - np.uint64(left_place)
        if side > np.uint64(1):
            break
        lefts[left] = rights[right] = entry
        right += side
        left += np.uint64(1) - side
    return np.int64(left), np.int64(right)  # type: ignore[return-value]


@device_function
def _search_run(
    columns: SortedColumns,
    feature: int,
    start: int,
    count: int,
    pairs: np.ndarray,
    bounds: np.ndarray,
    baseline: float,
    params: TreeParams,
    scale: GradientScale,
    buffers: ScanBuffers,
    split: np.ndarray,
) -> None:
    floor = gain_floor(scale.least_gain, baseline)
    scores = buffers.work[0]
    for step in range(1 if columns.rising[feature] else -1, -2 if columns.falling else 0, -2):
        at, sums = start if step > 0 else start + count - 1, (0, 0)
        for done in range(0, count, CHUNK):
            taken = min(CHUNK, count - done)
            listed, sums = _list_candidates(columns.grouped, at, step, taken, pairs, sums, buffers)
            at += step * taken
            if done + taken == count and (listed == 0 or buffers.ends[listed - 1] != at):
                listed += 1  # all present values against the missing ones
            if params.clipped:
                sign = step * params.monotone[feature]
                score_clipped(buffers.sides, listed, split, scale.units, params.penalty, bounds, sign, buffers.work)
            else:
                score_unclipped(buffers.sides, listed, split, scale.units, params.penalty, scores)
            gain = largest_gain(scores, listed, baseline)
            if gain > max(floor, split[GAIN]):
                winner = 0
                while gain_bits(scores[winner], baseline) != gain:
                    winner += 1
                split[GAIN], split[FEATURE], split[DEFAULT_LEFT] = gain, feature, step < 0
                split[RUN], split[RUN + 1], split[RUN + 2] = start, buffers.ends[winner] + (step < 0), start + count
                split[THRESHOLD] = grouped_key(0, _threshold(columns.grouped, start, split[RUN + 1], start + count))
                for i in range(2):
                    side = buffers.sides[0, i, winner]
                    split[left_sums_start(1) + i] = side if step > 0 else split[SUMS + i] - side
        if sums[0] == split[SUMS] and sums[1] == split[SUMS + 1]:
            return  # nothing is missing, so the other way finds the same gains


@formula
def _list_candidates(
    entries: np.ndarray, at: int, step: int, count: int, pairs: np.ndarray, sums: tuple[int, int], buffers: ScanBuffers
) -> tuple[int, tuple[int, int]]:
    """List the running sums wherever the next value differs. The last sums are written even if it does not."""
    (g, h), side_g, side_h, listed, one = sums, buffers.sides[0, 0], buffers.sides[0, 1], np.uint64(0), np.uint64(1)
    entry = entries[np.uint64(at)]
    for _ in range(count):
        pair = np.uint64(np.uint32(entry)) << one
        g, h, at = g + pairs[pair], h + pairs[pair + one], at + step
        side_g[listed], side_h[listed], buffers.ends[listed] = g, h, at
        following = entries[np.uint64(at)]
        listed += np.uint64((entry ^ following) >> _HALF != 0)
        entry = following
    return np.int64(listed), (g, h)  # type: ignore[return-value]


@formula
def _threshold(entries: np.ndarray, start: int, middle: int, stop: int) -> np.float32:
    below, above = key_value(int(entries[middle - 1] >> _HALF)), key_value(int(entries[middle] >> _HALF))
    if middle == start:
        return np.float32(clip_to_float32(float(above - (abs(above) + _GAP))))
    if middle == stop:
        return np.float32(below + (abs(below) + _GAP))
    midpoint = np.float32((np.float64(below) + np.float64(above)) / 2)
    return midpoint if midpoint > below else above


@kernel
def apply_splits(
    nodes: Nodes, first: int, last: int, entries: np.ndarray, moves: np.ndarray, places: np.ndarray
) -> None:
    """Move the rows of a level's nodes to their children, or else finish them. `moves` is zero for each place."""
    for node in range(first, last):
        if nodes.info[node]["left"] >= 0:
            moves[node + 1] = nodes.info[node]["left"] + 2 - nodes.splits[node, DEFAULT_LEFT]
    for row in range(len(places)):
        places[row] = moves[places[row]]
    for node in range(first, last):
        if moves[node + 1]:
            split, other_way = nodes.splits[node], nodes.splits[node, DEFAULT_LEFT]
            for entry in entries[split[RUN + other_way] : split[RUN + other_way + 1]]:
                places[np.uint32(entry)] = moves[node + 1] ^ 1
