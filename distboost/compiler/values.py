"""Tuples, arrays, slices and ranges as Python tuples of LLVM's scalars.

numba keeps each in one LLVM structure, which it copies through the stack at every use. For a named tuple of many
arrays, undoing that is most of the optimiser's work. Here a value is *split* into its scalars, and is *joined* only for
an operation that numba lowers.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import types
from numba.core.registry import cpu_target

context: Any = cpu_target.target_context
INTP = context.get_value_type(types.intp)

_DATA_WORD = 4  # in numba's structure for an array
_STRUCTURES = (types.BaseTuple, types.SliceType, types.RangeType, types.RangeIteratorType, types.Pair)


class Array(NamedTuple):
    data: Any
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]  # in bytes; empty if the array is C-contiguous


def is_array(kind: Any) -> bool:
    return type(kind) is types.Array


@functools.cache
def members(kind: Any) -> tuple[Any, ...] | None:
    """The types of a split value's parts, or None for a scalar."""
    if is_array(kind):
        sizes = types.UniTuple(types.intp, kind.ndim)
        return types.CPointer(kind.dtype), sizes, types.Tuple(()) if kind.layout == "C" else sizes
    if isinstance(kind, types.BaseTuple):
        return tuple(kind)
    return tuple(context.data_model_manager[kind]._members) if isinstance(kind, _STRUCTURES) else None


llvm_type = functools.cache(context.get_value_type)
size_of = functools.cache(context.get_abi_sizeof)


@functools.cache
def item_size(dtype: Any) -> int:
    return int(size_of(context.get_data_type(dtype)))


def count_words(kind: Any) -> int:
    """That an argument takes in a call of a native entry point, which `wrapper` describes."""
    if isinstance(kind, types.BaseTuple):
        return sum(map(count_words, kind))
    return _DATA_WORD + 1 + 2 * kind.ndim if is_array(kind) else -(-size_of(llvm_type(kind)) // 8)


def store_words(builder: Any, kinds: Any, arguments: Any, words: Any, start: int = 0) -> None:
    """Write split arguments for such a call. It skips the words of an array that `split` does not read."""
    for kind, value in zip(kinds, arguments, strict=True):
        if isinstance(kind, types.BaseTuple):
            store_words(builder, kind, value, words, start)
        else:
            own = enumerate(scalars(value), _DATA_WORD) if is_array(kind) else [(0, join(builder, kind, value))]
            for word, each in own:
                builder.store(each, builder.bitcast(builder.gep(words, [INTP(start + word)]), each.type.as_pointer()))
        start += count_words(kind)


def make(kind: Any, make_scalar: Callable[[Any], Any]) -> Any:
    """A split value whose scalars are made from their LLVM types."""
    if (parts := members(kind)) is None:
        return make_scalar(llvm_type(kind))
    return tuple([make(part, make_scalar) for part in parts])


def scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for part in value:
            yield from scalars(part)
    else:
        yield value


def split(builder: Any, kind: Any, whole: Any) -> Any:
    if (parts := members(kind)) is None:
        return whole
    positions: Any = range(len(parts))
    if is_array(kind):
        positions = map(context.data_model_manager[kind].get_field_position, Array._fields)
    return tuple(
        () if members(part) == () else split(builder, part, builder.extract_value(whole, position))
        for position, part in zip(positions, parts, strict=True)
    )


def join(builder: Any, kind: Any, value: Any) -> Any:
    if (parts := members(kind)) is None:
        return value
    if is_array(kind):
        data, shape, _ = value
        count = functools.reduce(builder.mul, shape) if shape else INTP(1)
        sizes = [join(builder, parts[1], each) for each in (shape, strides(builder, kind, value))]
        fields = [None, None, count, INTP(item_size(kind.dtype)), data, *sizes]  # it has no owner
    else:
        fields = [join(builder, part, each) for part, each in zip(parts, value, strict=True)]
    whole = ir.Constant(llvm_type(kind), None)
    for position, field in enumerate(fields):
        if field is not None:
            whole = builder.insert_value(whole, field, position)
    return whole


def strides(builder: Any, kind: Any, array: Any) -> tuple[Any, ...]:
    _, shape, given = array
    if kind.layout != "C" or not shape:
        return tuple(given)
    steps = [INTP(item_size(kind.dtype))]
    for size in shape[:0:-1]:
        steps.append(builder.mul(steps[-1], size))
    return tuple(reversed(steps))


def cast(builder: Any, value: Any, source: Any, target: Any) -> Any:
    if source is target:
        return value
    if is_array(source) and is_array(target):
        return Array(value[0], value[1], () if target.layout == "C" else strides(builder, source, value))
    if isinstance(source, types.BaseTuple) and isinstance(target, types.BaseTuple):
        return tuple(cast(builder, *each) for each in zip(value, source, target, strict=True))
    return split(builder, target, context.cast(builder, join(builder, source, value), source, target))
