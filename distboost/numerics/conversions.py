"""Conversions between int64 and float64 that fill vectors on any CPU.

Before AVX-512, x86 has no such instructions, and the compiler converts lane by lane, which takes several times as long
as the arithmetic around it. There we go by way of the mantissa: in a float whose last place is worth 1, or 2**32, it
holds the low or the high half of an integer. Both ways give the same bits.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from distboost.compiler.machine_code import LACKS_CONVERSIONS
from distboost.numerics.llvm import INT64, intrinsic

_REAL = ir.DoubleType()
_LOW_BASE, _HIGH_BASE = 2.0**52, 2.0**84


def _bits(number: float) -> int:
    return int(np.float64(number).view(np.int64))


def _like(value: Any, element: Any) -> Any:
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def _filled(kind: Any, number: float) -> Any:
    return kind([number] * kind.count if isinstance(kind, ir.VectorType) else number)


def _for_this_cpu(builder: Any, by_mantissa: Any, native: Any) -> Any:
    """The choice is made with the machine code, since bitcode serves every CPU."""
    if (flag := builder.module.globals.get(LACKS_CONVERSIONS)) is None:
        flag = ir.GlobalVariable(builder.module, ir.IntType(1), LACKS_CONVERSIONS)
        flag.linkage, flag.global_constant, flag.initializer = "linkonce", True, ir.IntType(1)(0)
    return builder.select(builder.load(flag), by_mantissa, native)


def emit_reals(builder: Any, integers: Any) -> Any:
    """The float64 nearest to an int64, or to each in a vector."""
    words, reals = integers.type, _like(integers, _REAL)
    low = builder.or_(builder.and_(integers, _filled(words, 2**32 - 1)), _filled(words, _bits(_LOW_BASE)))
    high = builder.xor(builder.lshr(integers, _filled(words, 32)), _filled(words, _bits(_HIGH_BASE + 2.0**63)))
    # Only the last addition rounds.
    rest = builder.fsub(builder.bitcast(high, reals), _filled(reals, _HIGH_BASE + 2.0**63 + _LOW_BASE))
    return _for_this_cpu(builder, builder.fadd(rest, builder.bitcast(low, reals)), builder.sitofp(integers, reals))


def emit_integers(builder: Any, whole: Any) -> Any:
    """The int64 that equals a float64, or each in a vector. There must be one."""
    words, reals = _like(whole, INT64), whole.type
    high = builder.fadd(whole, _filled(reals, 1.5 * _HIGH_BASE))
    low = builder.fsub(whole, builder.fsub(high, _filled(reals, 1.5 * _HIGH_BASE + 1.5 * _LOW_BASE)))
    both = builder.add(builder.shl(builder.bitcast(high, words), _filled(words, 32)), builder.bitcast(low, words))
    by_mantissa = builder.sub(both, _filled(words, _bits(1.5 * _LOW_BASE)))
    return _for_this_cpu(builder, by_mantissa, builder.fptosi(whole, words))


@intrinsic
def to_real(_: Any, integer: Any) -> Any:
    """`float(integer)`, for loops that the compiler vectorises."""
    return types.float64(types.int64), lambda context, builder, signature, args: emit_reals(builder, args[0])
