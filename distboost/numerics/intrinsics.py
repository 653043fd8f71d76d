"""Memory operations that numba lacks: raw loads and stores, prefetching and atomics.

Addresses are plain integers: the histogram loop has no registers to spare for the shapes and strides of arrays.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from distboost.numerics.llvm import INT8, INT32, INT64, array_data, intrinsic

_PAIR = ir.VectorType(INT64, 2)

yield_processor: Any = types.ExternalFunction("sched_yield", types.int32())
sleep_microseconds: Any = types.ExternalFunction("usleep", types.int32(types.uint32))


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line. Like numpy's, they take memory only once they are written."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@intrinsic
def address(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(array_data(context, builder, array, args[0]), INT64)

    return types.int64(array), generate


@intrinsic
def prefetch(_: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = INT8.as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, INT32, INT32, INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(args[0], pointer), INT32(0), INT32(3), INT32(1)])

    return types.void(types.int64), generate


def _unsigned_load(bits: int) -> Any:
    def load(_: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.zext(builder.load(builder.inttoptr(args[0], ir.IntType(bits).as_pointer())), INT64)

        return types.int64(types.int64), generate

    return intrinsic(load)


load_byte, load_uint16, load_uint32, load_word = map(_unsigned_load, (8, 16, 32, 64))


@intrinsic
def store_word(_: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], INT64.as_pointer()))

    return types.void(types.int64, types.int64), generate


@intrinsic
def load_pair(_: Any, at: Any) -> Any:
    """Two adjacent int64, with one load."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair = builder.load(builder.inttoptr(args[0], _PAIR.as_pointer()), align=8)
        return context.make_tuple(
            builder, signature.return_type, [builder.extract_element(pair, INT32(i)) for i in (0, 1)]
        )

    return types.UniTuple(types.int64, 2)(types.int64), generate


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """Of a word that is not zero."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def load_four_bytes(_: Any, at: Any) -> Any:
    """Read four adjacent bytes with one load, since the histogram loop is limited by its number of loads."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.load(builder.inttoptr(args[0], INT32.as_pointer()), align=1)
        parts = [builder.zext(builder.and_(builder.lshr(word, INT32(8 * i)), INT32(255)), INT64) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(types.int64, 4)(types.int64), generate


@intrinsic
def add_to_bin(_: Any, histogram: Any, position: Any, amount: Any) -> Any:
    """`histogram[position] += amount`. The amount and the bins are int64, or pairs that are added as one vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = args[2]
        if isinstance(amount, types.UniTuple):
            value = ir.Constant(_PAIR, ir.Undefined)
            for half in range(2):
                value = builder.insert_element(value, builder.extract_value(args[2], half), INT32(half))
        pointer = builder.gep(builder.inttoptr(args[0], value.type.as_pointer()), [args[1]])
        builder.store(builder.add(builder.load(pointer, align=8), value), pointer, align=8)

    return types.void(types.int64, types.int64, amount), generate


@intrinsic
def atomic_increment(_: Any, at: Any) -> Any:
    """Add one to an int64 and return the result. A thread that sees it also sees all earlier writes of this one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], INT64.as_pointer())
        return builder.add(builder.atomic_rmw("add", pointer, INT64(1), "acq_rel"), INT64(1))

    return types.int64(types.int64), generate


@intrinsic
def atomic_load(_: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], INT64.as_pointer()), "acquire", 8)

    return types.int64(types.int64), generate
