"""Amounts: the gradients of some rows, gathered and rounded to fixed point, ready to be added to bins.

An amount is a pair of int64, or is *packed* as one word, `(gradient << 32) + hessian`. The rounding is that of
`fixed_gradient`, `fixed_hessian` and `counted_hessian`, a vector at a time. `scales` is `Factors`. All other
arguments but counts are addresses: `rows` of one or more uint32, and `gradients` of float32[all rows, 2]. Amounts are
written up to a multiple of eight rows.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from distboost.jit import cgutils
from distboost.numerics.conversions import emit_integers
from distboost.numerics.llvm import INT32, INT64, broadcast, call_vector, intrinsic, shuffle, vector_pointer
from distboost.numerics.simd import LANES, SUM_LANES, SUMS
from distboost.tree.fixed_point import BOTH_HALVES, KEPT_SUM

# Each has the gradient and the hessian of eight rows in turn.
_FLOATS, _REALS, _HALVES, _PAIRS = (
    ir.VectorType(kind, LANES) for kind in (ir.FloatType(), ir.DoubleType(), INT32, INT64)
)
_SWAPPED = [lane ^ 1 for lane in range(LANES)]
_LARGEST_FACTOR = 2.0**100  # a scale can exceed the range of float32, and is then applied in two steps


def _at(builder: Any, array: Any, element: Any, index: Any, kind: Any) -> Any:
    return vector_pointer(builder, builder.inttoptr(array, element.as_pointer()), index, kind)


def _for_blocks(builder: Any, rows: Any, count: Any, gradients: Any, body: Callable[[Any, Any], None]) -> None:
    """`body(first, floats)` for eight rows at a time. Rows beyond the last have zeros."""

    def gather(first: Any, is_whole: bool) -> None:
        words = SUMS(None)
        for lane in range(SUM_LANES):
            index = builder.add(first, INT64(lane))
            exists = ir.IntType(1)(1) if is_whole else builder.icmp_signed("<", index, count)
            row = builder.load(_at(builder, rows, INT32, builder.select(exists, index, first), INT32))
            word = builder.load(_at(builder, gradients, INT64, builder.zext(row, INT64), INT64), align=4)
            words = builder.insert_element(words, builder.select(exists, word, INT64(0)), INT32(lane))
        body(first, builder.bitcast(words, _FLOATS))

    final = builder.and_(builder.sub(count, INT64(1)), INT64(-SUM_LANES))
    with cgutils.for_range_slice(builder, INT64(0), final, INT64(SUM_LANES)) as (first, _):
        gather(first, True)
    gather(final, False)


def _in_turn(builder: Any, both: list[Any]) -> Any:
    return shuffle(builder, broadcast(builder, both[0], 1), broadcast(builder, both[1], 1), [0, 1] * SUM_LANES)


def _keep_hessians(builder: Any, values: Any, rounded: Any) -> Any:
    """The whole floats `rounded`, but at least 1 for a positive hessian."""
    kind = values.type
    is_positive = builder.fcmp_ordered(">", values, kind([float("inf"), 0.0] * SUM_LANES))
    is_lost = builder.and_(is_positive, builder.fcmp_ordered("==", rounded, kind(None)))
    return builder.select(is_lost, kind([1.0] * LANES), rounded)


def _borrowed(builder: Any, words: Any) -> Any:
    """What a negative hessian, in the low half of each word, takes from the high half."""
    signs = builder.and_(words, words.type([2**31] * words.type.count))
    return builder.add(signs, signs)


def _sum_pairs(context: Any, builder: Any, signature: Any, pairs: Any) -> Any:
    parts = [shuffle(builder, pairs, pairs, range(half, LANES, 2)) for half in range(2)]
    sums = [call_vector(builder, "vector.reduce.add", INT64, part) for part in parts]
    return context.make_tuple(builder, signature.return_type, sums)


@intrinsic
def gather_pairs(_: Any, rows: Any, count: Any, gradients: Any, scales: Any, pairs: Any) -> Any:
    """Write the amounts to `pairs`, and return their sums."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        *both, bits = cgutils.unpack_tuple(builder, args[3])
        factors, shifts = _in_turn(builder, both), _in_turn(builder, [INT64(0), bits])
        total, is_counted = cgutils.alloca_once_value(builder, _PAIRS(None)), builder.icmp_signed(">", bits, INT64(0))

        def body(first: Any, floats: Any) -> None:
            values = builder.fpext(floats, _REALS)
            scaled = call_vector(builder, "fmuladd", _REALS, values, factors, _REALS([0.5] * LANES))  # an exact product
            fixed = emit_integers(
                builder, _keep_hessians(builder, values, call_vector(builder, "floor", _REALS, scaled))
            )
            uncounted = builder.block
            with builder.if_then(is_counted, likely=False):
                is_row = builder.icmp_signed("!=", fixed, _PAIRS(None))
                ones = builder.select(is_row, _PAIRS([0, 1] * SUM_LANES), _PAIRS(None))
                counted = builder.add(builder.shl(fixed, shifts), ones), builder.block
            plain, fixed = (fixed, uncounted), builder.phi(_PAIRS)
            for each in (plain, counted):
                fixed.add_incoming(*each)
            builder.store(builder.add(builder.load(total), fixed), total)
            builder.store(fixed, _at(builder, args[4], INT64, builder.add(first, first), _PAIRS), align=8)

        _for_blocks(builder, args[0], args[1], args[2], body)
        return _sum_pairs(context, builder, signature, builder.load(total))

    number = types.int64
    return types.UniTuple(number, 2)(number, number, number, scales, number), generate


@intrinsic
def gather_packed(_: Any, rows: Any, count: Any, gradients: Any, scales: Any, words: Any, pairs: Any) -> Any:
    """For a run at a packed scale. Write the amounts to `words`, and to `pairs` unless that is 0. Return their sums.

    They fit float32, in which `floor(x + 0.5)` is exact as `(floor(2 * x) + 1) >> 1`.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        doubled = builder.fmul(_in_turn(builder, cgutils.unpack_tuple(builder, args[3])[:2]), _REALS([2.0] * LANES))
        most, ones = _REALS([_LARGEST_FACTOR] * LANES), _HALVES([1] * LANES)
        limited = builder.select(builder.fcmp_ordered("<", doubled, most), doubled, most)
        factors = [builder.fptrunc(each, _FLOATS) for each in (limited, builder.fdiv(doubled, limited))]
        total = cgutils.alloca_once_value(builder, _HALVES(None))

        def body(first: Any, floats: Any) -> None:
            twice = call_vector(builder, "floor", _FLOATS, builder.fmul(builder.fmul(floats, factors[0]), factors[1]))
            fixed = builder.ashr(
                builder.add(builder.fptosi(_keep_hessians(builder, floats, twice), _HALVES), ones), ones
            )
            builder.store(builder.add(builder.load(total), fixed), total)
            halves = builder.bitcast(shuffle(builder, fixed, fixed, _SWAPPED), SUMS)
            packed = builder.sub(halves, _borrowed(builder, halves))
            builder.store(packed, _at(builder, args[4], INT64, first, SUMS), align=8)
            with builder.if_then(builder.icmp_signed("!=", args[5], INT64(0))):
                target = _at(builder, args[5], INT64, builder.add(first, first), _PAIRS)
                builder.store(builder.sext(fixed, _PAIRS), target, align=8)

        _for_blocks(builder, args[0], args[1], args[2], body)
        return _sum_pairs(context, builder, signature, builder.sext(builder.load(total), _PAIRS))

    number = types.int64
    return types.UniTuple(number, 2)(number, number, number, scales, number, number), generate


@intrinsic
def unpack(_: Any, words: Any, count: Any, pairs: Any, is_final: Any) -> Any:
    """Move `count` packed sums to as many pairs. Unless `is_final`, those that have room for another run may stay."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        whole = builder.and_(args[1], INT64(-SUM_LANES))
        for start, stop, lanes in ((INT64(0), whole, SUM_LANES), (whole, args[1], 1)):
            packed, wide = ir.VectorType(INT64, lanes), ir.VectorType(INT64, 2 * lanes)
            with cgutils.for_range_slice(builder, start, stop, INT64(lanes)) as (first, _):
                source = _at(builder, args[0], INT64, first, packed)
                target = _at(builder, args[2], INT64, builder.add(first, first), wide)
                sums = builder.load(source, align=8)
                raised = builder.add(sums, packed([KEPT_SUM * BOTH_HALVES] * lanes))
                excess = builder.and_(raised, packed([~((2 * KEPT_SUM - 1) * BOTH_HALVES)] * lanes))
                is_large = builder.icmp_signed("!=", call_vector(builder, "vector.reduce.or", INT64, excess), INT64(0))
                with builder.if_then(builder.or_(args[3], is_large)):
                    halves = builder.bitcast(
                        builder.add(sums, _borrowed(builder, sums)), ir.VectorType(INT32, 2 * lanes)
                    )
                    fixed = builder.sext(shuffle(builder, halves, halves, _SWAPPED[: 2 * lanes]), wide)
                    builder.store(builder.add(builder.load(target, align=8), fixed), target, align=8)
                    builder.store(packed(None), source, align=8)

    return types.void(types.int64, types.int64, types.int64, types.boolean), generate
