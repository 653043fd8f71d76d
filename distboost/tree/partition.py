"""Partitioning rows among the nodes of a tree.

A node's rows are a range of `order[depth % 2]`. A split copies that range to the other line of `order`, with the left
child's rows from the front and the right child's from the back:

    order[0]  | 0 1 2 3 4 5 6 7 |
    order[1]  | 0 3 4 | 7 6 5 2 1 |

That needs no branch and no second pass. A node's rows then ascend or descend, which makes no difference to their sums.
Each page of a shard partitions its own rows, which it numbers from 0.
"""

from typing import NamedTuple

import numpy as np

from distboost.data.binned import BYTE, BYTE_CODES, SPARSE, WIDE, BinnedRows, Bundling, Cuts
from distboost.distributed.binned_shard import BinnedShard
from distboost.jit import device_function, formula, kernel, signed
from distboost.numerics.intrinsics import address, load_byte, load_uint16, prefetch
from distboost.numerics.simd import least_excess, partition_vectors
from distboost.tree.frontier import CODES_GO_LEFT, DEFAULT_LEFT, FEATURE, POSITION, Nodes, codes_start, is_split
from distboost.tree.sampling import RowSample, is_sampled

_UNREACHED = -1
_AHEAD = np.uint64(32)  # rows between a prefetch and its use
_SEARCH_COST = 6  # of finding a column among one row's entries, in entries that could be unpacked and cleared instead
_CLEARED_TOGETHER = 16  # consecutive rows, in the time of one scattered one
_BLOCK_ROWS, _NODE_ROWS = 2**15, 256  # in a block of margins, and at least so many for each node
_BY_BIN, _BY_CODE = 0, 1


class Partition(NamedTuple):
    order: np.ndarray  # uint32[2, rows]
    ranges: np.ndarray  # int64[nodes, 2]; a node that its rows have not reached starts at _UNREACHED
    tables: np.ndarray  # bool[2, codes]: whether each bin goes left, and each code of its column
    unpacked: np.ndarray  # uint16[rows]: one sparse column, as each bin XOR the default one; otherwise all zero


def make_partition(rows: int, nodes: int) -> Partition:
    order, ranges = np.zeros((2, rows), np.uint32), np.zeros((nodes, 2), np.int64)
    return Partition(order, ranges, np.zeros((2, 2**16), np.bool_), np.zeros(rows, np.uint16))


class Partitions(NamedTuple):
    """Of all the pages of a shard."""

    stops: list[int]  # of the pages' rows
    of_pages: list[Partition]


class _PartitionCopies(dict[int, Partitions]):
    """Those that are kept with a shard's bins."""


def partitions_of(binned: BinnedShard, nodes: int, copy: int = 0) -> Partitions:
    """Large enough for a tree of this many nodes. Trees that grow at the same time each need another `copy`."""
    pages, copies = binned.pages.pages, binned.cached(_PartitionCopies, _PartitionCopies)
    stops, kept = [page.stop for page in pages], copies.get(copy)
    if kept is None or kept.stops != stops or len(kept.of_pages[0].ranges) < nodes:
        shared = make_partition(max(page.stop - page.start for page in pages), 0)
        order = binned.budget.zeros(binned.order.shape, np.uint32) if copy else binned.order
        orders = [order[2 * page.start : 2 * page.stop].reshape(2, -1) for page in pages]
        of_pages = [shared._replace(order=own, ranges=np.zeros((nodes, 2), np.int64)) for own in orders]
        kept = copies[copy] = Partitions(stops, of_pages)
    return kept


@kernel
def init_root_rows(partition: Partition, rows: int, first_row: int, sample: RowSample, eligible: np.ndarray) -> None:
    """Give the root the sampled rows, and put the others behind them. `eligible` is a mask, or empty to allow all."""
    if sample.rate >= 1.0 and len(eligible) == 0:
        set_root_rows(partition, rows)
        return
    order, chosen = partition.order[0], partition.order[1]
    for row in range(np.uint64(rows)):
        chosen[row] = is_sampled(sample, first_row + signed(row))
    for row in range(np.uint64(len(eligible))):
        chosen[row] &= eligible[row]
    count = 0
    for row in range(np.uint64(rows)):
        count = _place(order, np.uint32(row), chosen[row], count, rows - 1 - signed(row))
    _set_root_range(partition, 0, count)


@device_function
def set_root_rows(partition: Partition, rows: int) -> None:
    """Give the root all the rows."""
    order = partition.order[0]
    for row in range(np.uint64(rows)):
        order[row] = row
    _set_root_range(partition, 0, rows)


@formula
def _set_root_range(partition: Partition, start: int, stop: int) -> None:
    for node in range(len(partition.ranges)):
        partition.ranges[node, 0] = _UNREACHED
    partition.ranges[0, 0], partition.ranges[0, 1] = start, stop


@formula
def _place(target: np.ndarray, row: np.uint32, goes_left: bool, lefts: int, to_come: int) -> int:
    """Write the row at both free ends; the wrong one is overwritten later."""
    target[np.uint64(lefts)] = row
    target[np.uint64(lefts + to_come)] = row
    return lefts + signed(goes_left)


@formula
def has_rows(partition: Partition, node: int) -> bool:
    return partition.ranges[node, 0] != _UNREACHED


@formula
def place_of(partition: Partition, nodes: Nodes, node: int) -> tuple[int, slice]:
    """The index of a node's rows in `partition.order`."""
    return nodes.info[node]["depth"] & 1, slice(partition.ranges[node, 0], partition.ranges[node, 1])


@device_function
def fill_table(tables: np.ndarray, split: np.ndarray, outputs: int, cuts: Cuts, bundling: Bundling) -> int:
    """Note for each code in the column of the split's feature whether it goes left. Returns the table that says so."""
    feature, by_bin, by_code = split[FEATURE], tables[_BY_BIN], tables[_BY_CODE]
    count = cuts.starts[feature + 1] - cuts.starts[feature]
    stride = bundling.stride[feature]
    radix = bundling.radix[feature]
    categorical, position = cuts.categorical[feature], split[POSITION]
    leading = position if not categorical else 0 if split[CODES_GO_LEFT] else count
    for code in range(np.uint64(count)):
        by_bin[code] = signed(code) < leading
    for rank in range(position if categorical else 0):
        by_bin[split[codes_start(outputs) + rank]] = split[CODES_GO_LEFT]
    by_bin[count], by_bin[count + 1] = split[DEFAULT_LEFT], categorical
    if bundling.store[feature] == SPARSE:
        for code in range(count + 2):
            by_code[code ^ bundling.default[feature]] = by_bin[code]
        return _BY_CODE
    if bundling.store[feature] != BYTE or (stride == 1 and radix > BYTE_CODES // 2):
        return _BY_BIN
    for digit in range(radix):
        for code in range(digit * stride, digit * stride + stride):
            by_code[code] = by_bin[digit]
    for code in range(np.uint64(stride * radix), np.uint64(BYTE_CODES)):
        by_code[code] = by_code[code - np.uint64(stride * radix)]
    return _BY_CODE


@device_function
def split_rows(partition: Partition, nodes: Nodes, node: int, bins: BinnedRows, cuts: Cuts, bundling: Bundling) -> None:
    """Send a node's rows to its children."""
    feature, info = nodes.splits[node, FEATURE], nodes.info[node]
    start, stop = partition.ranges[node, 0], partition.ranges[node, 1]
    rows = partition.order[place_of(partition, nodes, node)]
    target = partition.order[1 - (info["depth"] & 1), start:stop]
    goes_left = partition.tables[
        fill_table(partition.tables, nodes.splits[node], nodes.bounds.shape[1], cuts, bundling)
    ]
    store, column = bundling.store[feature], signed(bundling.column[feature])
    default = signed(bundling.default[feature])
    has_columns, begin, end = len(bins.column_starts) > 0, 0, 0
    if store == SPARSE and has_columns:
        begin, end = bins.column_starts[column], bins.column_starts[column + 1]
    if store == SPARSE and len(bins.row_starts) and (not has_columns or _SEARCH_COST * len(rows) < end - begin):
        lefts = _partition_sparse_rows(rows, bins, column, default, partition.tables[_BY_BIN], target)
    elif store == BYTE and has_columns:
        lefts = _partition_rows(rows, bins.byte_columns[column], goes_left, target)
    elif not has_columns:
        wide = store == WIDE
        codes = address(bins.wide_rows) + 2 * column if wide else address(bins.byte_rows) + column
        width = bins.wide_rows.strides[0] if wide else bins.byte_rows.strides[0]
        lefts = _partition_dense_rows(rows, codes, width, wide, goes_left, target)
    else:
        listed, unpacked = bins.column_rows[begin:end], partition.unpacked[: partition.order.shape[1]]
        _unpack_column(listed, bins.column_bins[begin:end], default, unpacked)
        lefts = _partition_rows(rows, unpacked if store == SPARSE else bins.wide_columns[column], goes_left, target)
        _clear_column(listed, unpacked)
    partition.ranges[info["left"], 0], partition.ranges[info["left"], 1] = start, start + lefts
    partition.ranges[info["left"] + 1, 0], partition.ranges[info["left"] + 1, 1] = start + lefts, stop


@device_function
def _unpack_column(rows: np.ndarray, bins: np.ndarray, default: int, unpacked: np.ndarray) -> None:
    for entry in range(np.uint64(len(rows))):
        unpacked[rows[entry]] = bins[entry] ^ default


@device_function
def _clear_column(rows: np.ndarray, unpacked: np.ndarray) -> None:
    if _CLEARED_TOGETHER * len(rows) > len(unpacked):
        for row in range(np.uint64(len(unpacked))):
            unpacked[row] = 0
    else:
        for row in rows:
            unpacked[row] = 0


@device_function
def _partition_rows(rows: np.ndarray, codes: np.ndarray, goes_left: np.ndarray, target: np.ndarray) -> int:
    done, lefts = partition_vectors(rows, codes, goes_left, target)
    for i in range(np.uint64(done), np.uint64(len(rows))):
        lefts = _place(target, rows[i], goes_left[codes[rows[i]]], lefts, len(rows) - 1 - signed(i))
    return lefts


@formula
def _partition_dense_rows(
    rows: np.ndarray, codes: int, width: int, wide: bool, goes_left: np.ndarray, target: np.ndarray
) -> int:
    """`codes` is the address of the first row's code, and `width` the bytes of a row."""
    final, lefts = np.uint64(len(rows) - 1), 0
    for i in range(np.uint64(len(rows))):
        prefetch(codes + signed(rows[min(i + _AHEAD, final)]) * width)
        at = codes + signed(rows[i]) * width
        code = np.uint64(load_uint16(at) if wide else load_byte(at))
        lefts = _place(target, rows[i], goes_left[code], lefts, len(rows) - 1 - signed(i))
    return lefts


@formula
def _partition_sparse_rows(
    rows: np.ndarray, bins: BinnedRows, column: int, default: int, goes_left: np.ndarray, target: np.ndarray
) -> int:
    """A minimum over a row's entries fills vectors, and has no branch to mispredict as a binary search would."""
    first, starts, final, lefts = signed(bins.bin_starts[column]), bins.row_starts, np.uint64(len(rows) - 1), 0
    stored, entries = bins.bin_starts[column + 1] - first, address(bins.row_bins)
    for i in range(np.uint64(len(rows))):
        prefetch(address(starts) + 8 * signed(rows[min(i + _AHEAD, final)]))
        prefetch(entries + 4 * starts[rows[min(i + _AHEAD // np.uint64(2), final)]])
        start, stop = starts[rows[i]], starts[np.uint64(rows[i] + 1)]
        found = least_excess(entries + 4 * start, stop - start, first)
        code = found + (found >= default) if found < stored else default
        lefts = _place(target, rows[i], goes_left[np.uint64(code)], lefts, len(rows) - 1 - signed(i))
    return lefts


@formula
def add_leaf_values(
    partition: Partition,
    nodes: Nodes,
    node_count: int,
    values: np.ndarray,
    bins: BinnedRows,
    cuts: Cuts,
    bundling: Bundling,
    margins: np.ndarray,
    start: int,
    grown_here: bool,
) -> None:
    """Add `values[node number, output]` to the margins of every row of a page, which begin at `start`.

    If the tree was `grown_here`, its sampled rows are already partitioned, down to the last level that was searched.
    """
    rows, sampled = partition.order.shape[1], partition.ranges[0, 1] if grown_here else 0
    for row in range(np.uint64(0 if grown_here else rows)):
        partition.order[0, row] = row
    for fresh in range(0 if grown_here else 1, 2 if sampled < rows else 1):
        if fresh:
            _set_root_range(partition, sampled, rows)
        for node in range(node_count):
            if _holds_rows(partition, nodes, node) and not _leads_to_leaves(nodes, node, bins, bundling):
                split_rows(partition, nodes, node, bins, cuts, bundling)
        # Every leaf has rows all over the margins, so those are taken a block at a time, which stays in the cache.
        block = max(_BLOCK_ROWS, _NODE_ROWS * node_count)
        for limit in range(block, rows + block, block):
            for node in range(node_count):
                if _holds_rows(partition, nodes, node):
                    own = _take_rows_below(partition, nodes, node, limit)
                    _add_to_rows(partition.tables, nodes, node, own, values, bins, cuts, bundling, margins, start)


add_leaves = kernel(add_leaf_values)


@formula
def _holds_rows(partition: Partition, nodes: Nodes, node: int) -> bool:
    """Whether it has rows, even none, that it has not passed on."""
    left = signed(nodes.info[node]["left"])
    return has_rows(partition, node) and not (left >= 0 and has_rows(partition, left))


@formula
def _leads_to_leaves(nodes: Nodes, node: int, bins: BinnedRows, bundling: Bundling) -> bool:
    """Whether it is a leaf, or a byte column tells which of two leaves each of its rows reaches."""
    info, left = nodes.info, signed(nodes.info[node]["left"])
    if not is_split(info, node):
        return True
    by_byte = bundling.store[nodes.splits[node, FEATURE]] == BYTE and len(bins.column_starts) > 0
    return by_byte and not (is_split(info, left) or is_split(info, left + 1))


@formula
def _take_rows_below(partition: Partition, nodes: Nodes, node: int, limit: int) -> np.ndarray:
    """Remove from a node the rows whose numbers are below a limit, which are at one of its ends."""
    rows = partition.order[place_of(partition, nodes, node)]
    low, high = 0, len(rows)
    ascends = high == 0 or rows[0] <= rows[high - 1]
    if limit >= partition.order.shape[1]:
        low = high = len(rows) * ascends
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if (rows[middle] < limit) == ascends else (low, middle)
    partition.ranges[node, 1 - ascends] = partition.ranges[node, 0] + low
    return rows[:low] if ascends else rows[low:]


@formula
def _add_to_rows(
    tables: np.ndarray,
    nodes: Nodes,
    node: int,
    rows: np.ndarray,
    values: np.ndarray,
    bins: BinnedRows,
    cuts: Cuts,
    bundling: Bundling,
    margins: np.ndarray,
    start: int,
) -> None:
    info = nodes.info
    if not is_split(info, node):
        leaf = node
        while info[leaf]["number"] < 0:
            leaf = info[leaf]["parent"]
        for output in range(len(margins)):
            margin, value = margins[output][start:], np.float64(values[info[leaf]["number"], output])
            for row in rows:
                margin[row] += value
    elif len(rows):
        goes_left = tables[fill_table(tables, nodes.splits[node], nodes.bounds.shape[1], cuts, bundling)]
        codes = bins.byte_columns[bundling.column[nodes.splits[node, FEATURE]]]
        right = np.uint64(info[info[node]["left"]]["number"] + 1)
        for output in range(len(margins)):
            margin = margins[output][start:]
            for row in rows:
                margin[row] += values[right - np.uint64(goes_left[codes[row]]), output]
