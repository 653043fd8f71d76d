"""Sixteen float32 numbers that kernels treat as one.

Without `fastmath` the compiler will not vectorise a sum of floats, and it handles short loops badly. Here the lanes and
the order of the additions are spelt out, so LLVM gives the same bits whatever the width of the CPU's registers.
`+ - * /`, `abs` and `if_above` take lanes and plain numbers alike, so one formula serves both.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from distboost.machine import broadcast, intrinsic

WIDTH = 16
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


def _is_float32_row(array: Any) -> bool:
    return (array.dtype, array.ndim, array.layout) == (types.float32, 1, "C")


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    """`array[start:start + WIDTH]`, which must exist."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4, typ=_VECTOR)

    return (_LANES(array, start), emit) if _is_float32_row(array) else None


@intrinsic
def store(typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=4)
        return context.get_dummy_value()

    return (types.none(array, start, _LANES), emit) if _is_float32_row(array) else None


def _widen(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _LANES:
        return value
    return broadcast(builder, context.cast(builder, value, kind, types.float32), WIDTH)


def _emitter(build: Callable[..., Any]) -> Callable[..., Any]:
    """The code of an operation whose operands are first brought to the type of its result."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = zip(args, signature.args, strict=True)
        if signature.return_type == _LANES:
            return build(builder, *(_widen(context, builder, *operand) for operand in operands))
        return build(builder, *(context.cast(builder, *operand, signature.return_type) for operand in operands))

    return emit


@intrinsic
def repeated(typing: Any, number: Any) -> Any:
    """The same number in each lane."""
    return _LANES(number), _emitter(lambda builder, lanes: lanes)


@intrinsic
def if_above(typing: Any, value: Any, bound: Any, then: Any, otherwise: Any) -> Any:
    """`then if value > bound else otherwise`, in each lane."""

    def build(builder: Any, value: Any, bound: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", value, bound), then, otherwise)

    kinds = value, bound, then, otherwise
    return (_LANES if _LANES in kinds else types.float64)(*kinds), _emitter(build)


@intrinsic
def total(typing: Any, lanes: Any) -> Any:
    """The sum of the lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (value,), half = args, WIDTH
        while half := half // 2:
            picks = ir.VectorType(cgutils.int32_t, half)
            low, high = (builder.shuffle_vector(value, value, picks([*range(s, s + half)])) for s in (0, half))
            value = builder.fadd(low, high)
        return builder.extract_element(value, cgutils.int32_t(0))

    return types.float32(_LANES), emit


def _magnitude(builder: Any, value: Any) -> Any:
    return builder.bitcast(builder.and_(builder.bitcast(value, _INTEGERS), _INTEGERS([2**31 - 1] * WIDTH)), _VECTOR)


def _define(operation: Callable[..., Any], build: Callable[..., Any], *signatures: tuple[Any, ...]) -> None:
    """Straight to an instruction: an `overload` would compile a function for each mix of types."""

    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            return _LANES(*args) if _LANES in args else None

    for kinds in signatures:
        lower_builtin(operation, *kinds)(_emitter(build))


_MIXES = (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)
_define(operator.add, ir.IRBuilder.fadd, *_MIXES)
_define(operator.sub, ir.IRBuilder.fsub, *_MIXES)
_define(operator.mul, ir.IRBuilder.fmul, *_MIXES)
_define(operator.truediv, ir.IRBuilder.fdiv, *_MIXES)
_define(abs, _magnitude, (_LanesType,))
