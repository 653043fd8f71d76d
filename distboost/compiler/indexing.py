"""Indexing a split array with integers and with slices that have no step. The meaning is numba's."""

from typing import Any

from numba.core import cgutils, types

from distboost.compiler.values import INTP, Array, cast, is_array, strides


def is_basic(array_type: Any, index_type: Any) -> bool:
    return is_array(array_type) and all(
        isinstance(each, types.Integer) or each == types.slice2_type for each in _as_tuple(index_type, index_type)
    )


def select(builder: Any, array_type: Any, array: Any, index_type: Any, index: Any, result_type: Any) -> Any:
    """`array[index]`: a view if that is the type of the result, and otherwise a pointer to the element."""
    data, shape, given_strides = array
    positions, lengths = [INTP(0)] * len(shape), dict(enumerate(shape))
    for axis, (kind, part) in enumerate(
        zip(*(_as_tuple(index_type, each) for each in (index_type, index)), strict=True)
    ):
        if isinstance(kind, types.Integer):
            position = cast(builder, part, kind, types.intp)
            positions[axis] = _from_end(builder, position, shape[axis]) if kind.signed else position
            del lengths[axis]
        else:
            start, stop = (_clip(builder, _from_end(builder, end, shape[axis]), shape[axis]) for end in part[:2])
            positions[axis], lengths[axis] = start, _at_least_zero(builder, builder.sub(stop, start))
    if array_type.layout == "C":
        offset = positions[0] if positions else INTP(0)
        for size, position in zip(shape[1:], positions[1:], strict=True):
            offset = builder.add(builder.mul(offset, size), position)
        pointer = builder.gep(data, [offset])
    else:
        pointer = cgutils.get_item_pointer2(None, builder, data, shape, given_strides, array_type.layout, positions)
    if not is_array(result_type):
        return pointer
    steps = () if result_type.layout == "C" else strides(builder, array_type, array)
    return Array(pointer, tuple(lengths.values()), steps and tuple(steps[axis] for axis in lengths))


def _as_tuple(index_type: Any, index: Any) -> tuple[Any, ...]:
    return tuple(index) if isinstance(index_type, types.BaseTuple) else (index,)


def _from_end(builder: Any, position: Any, size: Any) -> Any:
    if isinstance(known := getattr(position, "constant", None), int):
        return position if known >= 0 else builder.add(position, size)
    return builder.select(builder.icmp_signed("<", position, INTP(0)), builder.add(position, size), position)


def _clip(builder: Any, position: Any, size: Any) -> Any:
    return builder.select(builder.icmp_signed(">=", position, size), size, _at_least_zero(builder, position))


def _at_least_zero(builder: Any, number: Any) -> Any:
    return builder.select(builder.icmp_signed("<", number, INTP(0)), INTP(0), number)
