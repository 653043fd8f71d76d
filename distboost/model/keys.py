"""Turning a block of rows into the keys that `forest.py` explains."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numpy import uint64

from distboost.data.batch import SparseRows, read_only, strided_cells
from distboost.jit import device_function, formula
from distboost.model.forest import CODES, HIGHEST_KEY, LOWEST_KEY, MISSING_LEFT, MISSING_RIGHT, PackedForest, number_key
from distboost.model.tree import CATEGORY_LIMIT
from distboost.numerics.intrinsics import address, prefetch
from distboost.numerics.llvm import INT32, array_data, intrinsic, vector_pointer
from distboost.numerics.simd import LANES, transpose_block

_WORTH_A_TRANSPOSE = 4  # fewer columns among neighbouring features are quicker to copy one by one
_KEYS_FOR_AN_ENTRY = 12  # so many keys are cleared in the time that it takes to reset one sparse entry
_MISSING_KEYS = HIGHEST_KEY, LOWEST_KEY, np.int32(0)  # for each kind of column
_FLOATS, _KEYS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(INT32, LANES)


class DenseRows(NamedTuple):
    """One type for both orders of an array, so that they share a kernel."""

    cells: np.ndarray  # float32[rows * features]
    row_step: int
    feature_step: int
    tile: np.ndarray  # float32[LANES * LANES]: working space

    @staticmethod
    def of(values: np.ndarray) -> "DenseRows":
        if not (values.flags.forc and values.flags.aligned):
            values = values.copy("K")
        cells, steps = strided_cells(values)
        return DenseRows(read_only(cells), *steps, np.empty(LANES * LANES, np.float32))


@device_function
def dense_keys(forest: PackedForest, values: DenseRows, first: int, rows: int, keys: np.ndarray) -> None:
    """A square of rows and features at a time, which passes through the tile unless it is column-major."""
    cells, row_step, feature_step, tile = values
    for top in range(0, rows, LANES):
        height, corner = min(rows - top, LANES), (first + top) * row_step
        for group in range(uint64(len(forest.column_groups) - 1)):
            start, end = forest.column_groups[group], forest.column_groups[group + uint64(1)]
            low, source, at, step = _feature_at(forest, start) // LANES * LANES, tile, 0, LANES
            if height == LANES and row_step == 1:
                source, at, step = cells, corner + low * feature_step, feature_step
            elif height == LANES and row_step >= LANES and end - start >= _WORTH_A_TRANSPOSE:
                low = min(low, row_step - LANES)
                for row in range(LANES, 2 * LANES):  # the hardware cannot prefetch so many rows at once
                    prefetch(address(cells) + 4 * (corner + low + row * row_step))
                transpose_block(cells[corner + low :], row_step, tile, LANES, LANES, LANES)
            else:
                for position in range(start, end):
                    feature = _feature_at(forest, position)
                    for row in range(height):
                        cell = corner + row * row_step + feature * feature_step
                        prefetch(address(cells) + 4 * (cell + LANES * row_step))
                        tile[uint64((feature - low) * LANES + row)] = cells[uint64(cell)]
            for position in range(start, end):
                feature = _feature_at(forest, position)
                kind = forest.columns[uint64(position)] - 3 * feature
                _store_keys(source, at + (feature - low) * step, kind, keys, position * forest.block_rows + top)


@formula
def _feature_at(forest: PackedForest, position: int) -> Any:
    return np.int64(uint64(forest.columns[uint64(position)]) // uint64(3))


@intrinsic
def _store_keys(_: Any, values: Any, start: Any, kind: Any, keys: Any, at: Any) -> Any:
    """The keys of `LANES` values. The compiler does not vectorise a loop that is so short."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def lanes(number: Any, vector: Any = _KEYS) -> Any:
            return vector([number] * LANES)

        def is_kind(which: int) -> Any:
            return builder.icmp_signed("==", args[2], args[2].type(which))

        source = vector_pointer(builder, array_data(context, builder, values, args[0]), args[1], _FLOATS)
        target = vector_pointer(builder, array_data(context, builder, keys, args[3]), args[4], _KEYS)
        value, zero = builder.load(source, align=4), lanes(0.0, _FLOATS)
        missing = builder.fcmp_unordered("uno", value, value)
        with builder.if_else(is_kind(CODES)) as (codes, numbers):
            with codes:
                below_limit = builder.fcmp_ordered("<", value, lanes(float(CATEGORY_LIMIT), _FLOATS))
                is_code = builder.and_(builder.fcmp_ordered(">=", value, zero), below_limit)
                key = builder.select(
                    is_code, builder.add(builder.fptosi(value, _KEYS), lanes(1)), lanes(int(HIGHEST_KEY))
                )
                builder.store(builder.select(missing, lanes(0), key), target, align=4)
            with numbers:
                bits = builder.bitcast(builder.fadd(value, zero), _KEYS)
                key = builder.xor(bits, builder.lshr(builder.ashr(bits, lanes(31)), lanes(1)))
                missing_key = builder.select(is_kind(MISSING_RIGHT), lanes(int(HIGHEST_KEY)), lanes(int(LOWEST_KEY)))
                builder.store(builder.select(missing, missing_key, key), target, align=4)

    return types.void(values, types.int64, types.int64, keys, types.int64), generate


@device_function
def sparse_keys(forest: PackedForest, values: SparseRows, first: int, rows: int, keys: np.ndarray) -> None:
    """Set all keys to missing, or only the previous block's, and then this block's. Blocks must come in order."""
    previous_entries = values.starts[first] - values.starts[max(first - forest.block_rows, 0)]
    if first == 0 or len(forest.columns) * rows < _KEYS_FOR_AN_ENTRY * previous_entries:
        for position, column in enumerate(forest.columns):
            column_keys = keys[position * forest.block_rows :]
            missing_key = _MISSING_KEYS[column % 3]
            for key in range(uint64(rows)):
                column_keys[key] = missing_key
    else:
        for earlier in range(forest.block_rows):
            row, lane_keys = first - forest.block_rows + earlier, keys[earlier:]
            for entry in range(uint64(values.starts[row]), uint64(values.starts[row + 1])):
                _set_keys(forest, values.features[entry], _MISSING_KEYS, lane_keys)
    for lane in range(rows):
        lane_keys = keys[lane:]
        for entry in range(uint64(values.starts[first + lane]), uint64(values.starts[first + lane + 1])):
            value = values.values[entry]
            number = number_key(value)
            code = np.int32(np.int32(value) + 1) if (value >= 0) & (value < CATEGORY_LIMIT) else HIGHEST_KEY
            _set_keys(forest, values.features[entry], (number, number, code), lane_keys)


@formula
def _set_keys(forest: PackedForest, feature: int, by_kind: tuple[Any, ...], keys: np.ndarray) -> None:
    """Keys that no split reads go to a spare column, which is quicker than a branch."""
    used = uint64(forest.feature_rank[uint64(min(feature, len(forest.feature_rank) - 1))])
    keys[forest.column_starts[used, MISSING_RIGHT]] = by_kind[MISSING_RIGHT]
    keys[forest.column_starts[used, MISSING_LEFT]] = by_kind[MISSING_LEFT]
    if forest.categorical:
        keys[forest.column_starts[used, CODES]] = by_kind[CODES]
