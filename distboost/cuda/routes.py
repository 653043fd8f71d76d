"""Splits in the form that the GPU follows.

A route is a line of int64: a header with the left child, the column and the store, then a bit for each code of that
column, set if it goes left. The bits come from the CPU's own table, so the GPU knows nothing of the kinds of split.
"""

import numpy as np

from distboost.cuda.bins import Bins
from distboost.data.binned import BYTE, BYTE_CODES, WIDE, Bundling, Cuts
from distboost.device.gpu import Array
from distboost.device.language import cuda, gpu_kernel
from distboost.jit import formula, kernel, signed
from distboost.tree.frontier import FEATURE, Nodes
from distboost.tree.partition import fill_table

_LEAF = -1


def make_split_tables() -> np.ndarray:
    """Memory for `fill_table`."""
    return np.zeros((2, 2**16), np.bool_)


@formula
def write_route(route: np.ndarray, tables: np.ndarray, nodes: Nodes, node: int, cuts: Cuts, bundling: Bundling) -> None:
    feature = nodes.splits[node, FEATURE]
    table, store = tables[fill_table(tables, nodes.splits[node], nodes.bounds.shape[1], cuts, bundling)], bundling.store
    route[0] = signed(nodes.info[node]["left"]) << 32 | signed(bundling.column[feature]) << 2 | store[feature]
    codes = BYTE_CODES if store[feature] == BYTE else 2 * (cuts.starts[feature + 1] - cuts.starts[feature] + 2)
    for word in range(min((codes + 63) >> 6, len(route) - 1)):
        bits, run = 0, table[64 * word :]
        for bit in range(64):
            bits |= signed(run[bit]) << bit
        route[1 + word] = bits


@kernel
def write_routes(routes: np.ndarray, tables: np.ndarray, nodes: Nodes, cuts: Cuts, bundling: Bundling) -> None:
    for node in range(len(routes)):
        routes[node, 0] = _LEAF
        if nodes.info[node]["left"] >= 0:
            write_route(routes[node], tables, nodes, node, cuts, bundling)


def code_of(header: int, bins: Bins, row: np.uint32) -> np.uint32:
    """On the GPU: a row's code in the column that a route names."""
    byte_columns, wide_columns, starts, columns, codes = bins
    store, column = header & 3, np.uint32((header & 0xFFFFFFFF) >> 2)
    if store == BYTE:
        return np.uint32(byte_columns[column, row])
    if store == WIDE:
        return np.uint32(wide_columns[column, row])
    low, stop = starts[row], starts[signed(row) + 1]
    high = stop
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if columns[middle] < column else (low, middle)
    return np.uint32(codes[low] if low < stop and columns[low] == column else 0)


def goes_left(route: Array, code: np.uint32) -> int:
    return (route[np.uint32(1 + (code >> 6))] >> signed(code & 63)) & 1


@gpu_kernel()
def add_leaves_on_device(routes: Array, values: Array, bins: Bins, margins: Array) -> None:
    """Add float32[nodes, outputs] to float64[outputs, rows]."""
    for row in range(cuda.grid(1), margins.shape[1], cuda.gridsize(1)):
        node, header = np.uint32(0), routes[0, 0]
        while header != _LEAF:
            node = np.uint32((header >> 32) + 1 - goes_left(routes[node], code_of(header, bins, np.uint32(row))))
            header = routes[node, 0]
        for output in range(len(margins)):
            margins[output, row] += np.float64(values[node, output])
