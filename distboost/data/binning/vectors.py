"""Vector operations that LLVM would not find by itself. They are generic IR, so they compile for any CPU."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from distboost.jit import routine
from distboost.machine import broadcast, intrinsic

LANES = 16
_INDEX = ir.IntType(32)


def _lanes_at(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, LANES), lanes))


@intrinsic
def run_at_most(_typing: Any, table: Any, offset: Any, value: Any) -> Any:
    """How many of the 16 floats from `table[offset]` on are at most `value`, up to the first that is not."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        entries = builder.load(_lanes_at(context, builder, table, args[0], args[1]), align=4)
        above = builder.fcmp_unordered(">", entries, broadcast(builder, args[2], LANES))
        first = builder.cttz(builder.bitcast(above, ir.IntType(LANES)), ir.IntType(1)(0))
        return builder.zext(first, ir.IntType(64))

    return types.int64(table, types.int64, types.float32), generate


@intrinsic
def _transpose_square(_typing: Any, source: Any, at: Any, step: Any, target: Any, to: Any, target_step: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        def line(array_type: Any, array: Any, offset: Any, stride: Any, index: int) -> Any:
            position = builder.add(offset, builder.mul(stride, stride.type(index)))
            return _lanes_at(context, builder, array_type, array, position)

        half = LANES // 2
        zips = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
        lines = [builder.load(line(source, args[0], args[1], args[2], i), align=1) for i in range(LANES)]
        # Each round of interleaving rotates the bits of (line, lane) by one, so four rounds swap the two.
        for _ in range(4):
            lines = [_shuffle(builder, lines[i], lines[i + half], lanes) for i in range(half) for lanes in zips]
        for i, vector in enumerate(lines):
            builder.store(vector, line(target, args[3], args[4], args[5], i), align=1)

    return types.void(source, types.int64, types.int64, target, types.int64, types.int64), generate


@routine
def transpose(source: np.ndarray, step: int, target: np.ndarray, target_step: int, height: int, width: int) -> None:
    """`target[j * target_step + i] = source[i * step + j]` for i below `height` and j below `width`."""
    if height < LANES or width < LANES:
        for j in range(width):
            for i in range(height):
                target[np.uint64(j * target_step + i)] = source[np.uint64(i * step + j)]
        return
    # The last square of a row or column overlaps the one before it.
    for top in range(0, height, LANES):
        i = min(top, height - LANES)
        for left in range(0, width, LANES):
            j = min(left, width - LANES)
            _transpose_square(source, i * step + j, step, target, j * target_step + i, target_step)
