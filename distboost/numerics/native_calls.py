"""Calls of kernels as plain memory, which compiled code can make with no Python and no unboxing.

A call is a run of 8-byte words: the address of the kernel's native entry point, the number of words that follow, and
the arguments, flattened as `compiler/wrapper.py` says.
"""

import struct
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from distboost.jit import KernelCall, cgutils, formula, native_function
from distboost.numerics.intrinsics import atomic_load
from distboost.numerics.llvm import INT32, INT64, intrinsic

WORD = 8
_HEADER = 2 * WORD
_RESULT_WORDS = 64
_SCALAR_FORMATS = {bool: "?7x", int: "q", float: "d", type(None): "8x"}

_targets: dict[Hashable, int] = {}  # the address of a kernel's code, by the kernel and its arguments' kinds


class _Packed(NamedTuple):
    kind: Hashable  # it differs wherever numba's types do
    words: bytes
    links: tuple[tuple[int, int], ...]  # the positions of the words that vary, here and among the variables' words


class CallPacker:
    """It keeps alive whatever the calls point to, and packs an object only once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, _Packed]] = {}

    def pack(self, calls: Sequence[KernelCall], variables: Sequence[Any]) -> tuple[bytes, list[tuple[int, int]]]:
        """The calls, for `make_calls`. Also the position of each word of `variables` there, and in `flatten`'s result.

        A variable is found by its identity, as an argument or within one.
        """
        packed_variables, start = {}, 0
        for variable in variables:
            kind, words, _ = self._pack(variable, {})
            count = len(words) // WORD
            packed_variables[id(variable)] = _Packed(kind, words, tuple((i, start + i) for i in range(count)))
            start += count
        program, links = bytearray(), []
        for kernel, args in calls:
            kind, words, own = self._pack(args, packed_variables)
            if (kernel, kind) not in _targets:
                _targets[kernel, kind] = native_function(kernel, args)
            program += struct.pack("2Q", _targets[kernel, kind], len(words) // WORD)
            links += [(len(program) // WORD + here, there) for here, there in own]
            program += words
        return bytes(program + bytes(WORD)), links

    def _pack(self, value: Any, variables: dict[int, _Packed]) -> _Packed:
        if id(value) in variables:
            return variables[id(value)]
        if known := self._known.get(id(value)):
            return known[1]
        if isinstance(value, tuple):
            parts, start = [self._pack(each, variables) for each in value], 0
            links: list[tuple[int, int]] = []
            for _, words, own in parts:
                links += [(start + here, there) for here, there in own]
                start += len(words) // WORD
            kind = type(value), *(part.kind for part in parts)
            packed = _Packed(kind, b"".join([part.words for part in parts]), tuple(links))
        elif isinstance(value, np.ndarray):
            flags = value.flags
            layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
            packed = _Packed((value.dtype, value.ndim, layout, flags.writeable, flags.aligned), flatten(value), ())
        else:
            packed = _Packed(repr(type(value)), flatten(value), ())
        if not packed.links:
            self._known[id(value)] = value, packed
        return packed


def flatten(value: Any) -> bytes:
    """The words in which numba passes a number, None, an array, or a tuple of any of those."""
    if scalar := _SCALAR_FORMATS.get(type(value)):
        return struct.pack(scalar) if value is None else struct.pack(scalar, value)
    if isinstance(value, tuple):
        return b"".join(map(flatten, value))
    if isinstance(value, np.ndarray):
        # Kernels count no references, so the first two words, which name the array's owners, stay empty.
        fields = value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
        return struct.pack(f"16x{len(fields)}q", *fields)
    if isinstance(value, np.integer | np.floating | np.bool_):
        return value.tobytes().ljust(WORD, b"\0")
    raise TypeError(f"A recorded kernel cannot take a {type(value).__name__}.")


@formula
def make_calls(at: int) -> bool:
    """Make the calls that `CallPacker.pack` has left at an address. False if one raised, which skips the others."""
    while atomic_load(at):
        if _call(atomic_load(at), at + _HEADER):
            return False
        at += _HEADER + WORD * atomic_load(at + WORD)
    return True


@intrinsic
def _call(_: Any, function: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(INT32, [INT64.as_pointer()] * 3)
        result, exception = cgutils.alloca_once(builder, INT64, _RESULT_WORDS), cgutils.alloca_once(builder, INT64)
        words = builder.inttoptr(args[1], INT64.as_pointer())
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), [result, exception, words])

    return types.int32(types.int64, types.int64), generate


@intrinsic
def compare_and_swap(_: Any, at: Any, expected: Any, new: Any) -> Any:
    """Set an int64 to `new` if it is `expected`, atomically. Returns whether it was."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], INT64.as_pointer())
        return builder.extract_value(builder.cmpxchg(pointer, args[1], args[2], "acq_rel", "acquire"), 1)

    return types.boolean(types.int64, types.int64, types.int64), generate
