"""Listing the positions of a few set flags among many, with no branch for each flag."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from distboost.jit import formula
from distboost.numerics.intrinsics import count_bits, trailing_zeros
from distboost.numerics.llvm import INT8, array_data, intrinsic, vector_pointer

WORD = 64  # flags that are read at once. Both arrays need this many cells of room after the last flag
_AT_ONCE = 8  # positions that are written whether or not there are so many

_FLAGS = ir.VectorType(INT8, WORD)


@formula
def list_set_flags(flags: np.ndarray, count: int, positions: np.ndarray) -> int:
    """Write the positions of the non-zero ones among the first `count` uint8 flags, and return how many there are."""
    found = 0
    for start in range(0, count, WORD):
        bits = _flag_bits(flags, start)
        if count - start < WORD:
            bits &= (1 << (count - start)) - 1
        end = found + count_bits(bits)
        while True:
            for i in range(_AT_ONCE):
                positions[np.uint64(found + i)] = start + trailing_zeros(bits)
                bits &= bits - 1
            found += _AT_ONCE
            if not bits:
                break
        found = end
    return found


@intrinsic
def _flag_bits(_: Any, flags: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        at = vector_pointer(builder, array_data(context, builder, flags, args[0]), args[1], _FLAGS)
        return builder.bitcast(builder.icmp_unsigned("!=", builder.load(at, align=1), _FLAGS(None)), ir.IntType(WORD))

    return types.int64(flags, types.int64), generate
