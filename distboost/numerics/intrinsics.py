"""Memory operations that numba lacks: raw loads and stores, prefetching and atomics.

Addresses are plain integers: the histogram loop has no registers to spare for the shapes and strides of arrays.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from distboost.numerics.llvm import INT32, INT64, array_data, emit_prefetch, intrinsic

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


def _prefetch(far: bool) -> Any:
    def fetch(_: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            emit_prefetch(builder, args[0], far=far)

        return types.void(types.int64), generate

    return intrinsic(fetch)


prefetch, prefetch_far = map(_prefetch, (False, True))


def _unsigned_load(bits: int) -> Any:
    def load(_: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.zext(builder.load(builder.inttoptr(args[0], ir.IntType(bits).as_pointer())), INT64)

        return types.int64(types.int64), generate

    return intrinsic(load)


load_byte, load_uint16, load_uint32, load_word = map(_unsigned_load, (8, 16, 32, 64))


def _store(kind: Any) -> Any:
    def store(_: Any, at: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            builder.store(builder.trunc(args[1], kind), builder.inttoptr(args[0], kind.as_pointer()))

        return types.void(types.int64, types.int64), generate

    return intrinsic(store)


store_uint32, store_word = map(_store, (INT32, INT64))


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
    """64 for a word of zeros."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(0))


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
