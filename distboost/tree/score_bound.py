"""An upper bound on the score of a feature's splits, which takes one short pass over its bins.

Only features whose bound reaches the best score so far are searched in full, so the bound changes the work and never
the split. It is the score without the L1 penalty, clipping or constraints, which can only lower it. With `left` and
`right` the sides' hessians plus lambda, S their sum and G the node's gradient, that score is

    G * G / S + S * D * D / (left * right),   where D = the left side's gradient - left * G / S

and only the last fraction depends on the split. It is computed on the fixed-point sums, eight splits at a time. The
three margins cover all rounding, here and in the full search.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from distboost.jit import cgutils, formula, signed
from distboost.numerics.conversions import emit_reals
from distboost.numerics.llvm import INT32, INT64, broadcast, call_vector, intrinsic, shuffle
from distboost.numerics.simd import SUM_LANES, SUMS, running_sums, split_pairs
from distboost.tree.gain import Penalty
from distboost.tree.occupancy import BIN_BYTES

_SCORE_MARGIN, _HESSIAN_MARGIN, _GRADIENT_MARGIN = 1 + 1e-11, 1 - 1e-14, 2e-18
_INFINITY_BITS = np.uint64(0x7FF << 52)
_REALS = ir.VectorType(ir.DoubleType(), SUM_LANES)


class NodeTerms(NamedTuple):
    """What the bounds of all features share in one node, in fixed-point units."""

    least: int  # hessian that a side may have
    room: int  # how much more than that it may have
    shift: float  # `least` plus lambda
    mean: float  # G / S
    total: float  # S, less the margin
    slack: float  # added to D * D
    constant: float  # the score is `constant + factor * fraction`
    factor: float


@formula
def node_terms(g: int, h: int, g_unit: float, h_unit: float, penalty: Penalty) -> NodeTerms:
    least = max(1, signed(penalty.min_child_weight / h_unit * _HESSIAN_MARGIN))
    reg_lambda, scale = penalty.reg_lambda / h_unit, g_unit * g_unit / h_unit * _SCORE_MARGIN
    total, square = h + 2 * reg_lambda, float(g) * g
    margins = total * _HESSIAN_MARGIN, square * _GRADIENT_MARGIN
    room = max(h - 2 * least, 0)
    return NodeTerms(
        least, room, least + reg_lambda, g / total, margins[0], margins[1], scale * square / total, scale * total
    )


@formula
def score_bound(fraction_bits: np.uint64, terms: NodeTerms) -> float:
    """A fraction that rounding has made negative, infinite or NaN has the largest bits, and bounds nothing."""
    if fraction_bits >= _INFINITY_BITS:
        return np.inf
    return terms.constant + terms.factor * np.uint64(fraction_bits).view(np.float64)


def _for_blocks(builder: Any, at: Any, count: Any, body: Callable[[Any, Any], None]) -> None:
    """`body(first four pairs, next four)` for `count` int64 pairs. The last block ends in at least one zero."""
    source, blocks = builder.inttoptr(at, SUMS.as_pointer()), builder.lshr(count, INT64(3))

    def load(block: Any, half: int) -> Any:
        return builder.load(builder.gep(source, [builder.add(builder.shl(block, INT64(1)), INT64(half))]), align=8)

    with cgutils.for_range(builder, blocks) as block:
        body(load(block.index, 0), load(block.index, 1))
    left = broadcast(builder, builder.and_(count, INT64(SUM_LANES - 1)), SUM_LANES)
    wanted = [builder.icmp_signed("<", SUMS([4 * half + lane // 2 for lane in range(8)]), left) for half in range(2)]
    body(*(builder.select(wanted[half], load(blocks, half), SUMS(None)) for half in range(2)))


class _Fractions:
    """Emits the code that keeps the largest fraction of the sides that it is shown."""

    def __init__(self, builder: Any, terms: Any) -> None:
        self._builder, self._largest = builder, cgutils.alloca_once_value(builder, _REALS(None))
        self.terms = NodeTerms(*(broadcast(builder, term, SUM_LANES) for term in cgutils.unpack_tuple(builder, terms)))

    def add(self, g: Any, excess: Any) -> None:
        """`excess` is the side's hessian minus the least one."""
        builder, terms = self._builder, self.terms
        left = builder.fadd(emit_reals(builder, excess), terms.shift)
        gap = call_vector(builder, "fmuladd", _REALS, builder.fneg(left), terms.mean, emit_reals(builder, g))
        square = call_vector(builder, "fmuladd", _REALS, gap, gap, terms.slack)
        # Where the margin leaves no right side, the fraction is infinite. If it is NaN, the gap is zero.
        sides = _larger(builder, builder.fmul(left, builder.fsub(terms.total, left)), _REALS(None))
        is_allowed = builder.icmp_unsigned("<=", excess, terms.room)
        fraction = builder.select(is_allowed, builder.fdiv(square, sides), _REALS(None))
        builder.store(_larger(builder, fraction, builder.load(self._largest)), self._largest)

    def largest(self) -> Any:
        builder, half = self._builder, SUM_LANES
        value = builder.load(self._largest)
        while half := half // 2:
            value = _larger(builder, *(shuffle(builder, value, value, range(i, i + half)) for i in (0, half)))
        return builder.bitcast(builder.extract_element(value, INT32(0)), INT64)


def _larger(builder: Any, first: Any, second: Any) -> Any:
    """`second` if either is NaN, which takes one instruction."""
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


@intrinsic
def threshold_fraction(_: Any, at: Any, count: Any, start: Any, missing: Any, terms: Any) -> Any:
    """The bits of the largest fraction of `start` plus the first few of `count` bins, with and without `missing`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fractions = _Fractions(builder, args[4])
        start_g, start_h = (broadcast(builder, part, SUM_LANES) for part in cgutils.unpack_tuple(builder, args[2]))
        first = shuffle(builder, start_g, builder.sub(start_h, fractions.terms.least), [0, SUM_LANES] * 4)
        carry = cgutils.alloca_once_value(builder, first)

        missing = cgutils.unpack_tuple(builder, args[3])

        def body(has_missing: bool, low: Any, high: Any) -> None:
            sums = running_sums(builder, low, high, carry, inclusive=False)
            fractions.add(*sums)
            if has_missing:
                fractions.add(*map(builder.add, sums, (broadcast(builder, part, SUM_LANES) for part in missing)))

        with builder.if_else(builder.icmp_signed("!=", builder.or_(*missing), INT64(0))) as branches:
            for branch, has_missing in zip(branches, (True, False), strict=True):
                with branch:
                    _for_blocks(builder, args[0], args[1], partial(body, has_missing))
        return fractions.largest()

    return types.uint64(types.int64, types.int64, *[types.UniTuple(types.int64, 2)] * 2, terms), generate


@formula
def feature_fraction(
    at: int, count: int, below: int, default: tuple[int, int], missing: tuple[int, int], terms: NodeTerms
) -> np.uint64:
    """The same for all thresholds of a feature, whose `default` bin is left out after the first `below` of `count`."""
    lower = sum_bins(at, below) if below else (0, 0, 0, 0)
    fraction = np.uint64(0)
    for is_below in range(2 if below else 1):
        first, last = (0, below) if is_below else (below, count)
        start = (0, 0) if is_below else (lower[0] + default[0], lower[1] + default[1])
        fraction = max(fraction, threshold_fraction(at + BIN_BYTES * first, last - first, start, missing, terms))
    return fraction


@intrinsic
def single_bin_fraction(_: Any, at: Any, count: Any, terms: Any) -> Any:
    """The bits of the largest fraction of one bin against all other rows."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fractions = _Fractions(builder, args[2])

        def body(low: Any, high: Any) -> None:
            g, h = split_pairs(builder, low, high)
            fractions.add(g, builder.sub(h, fractions.terms.least))

        _for_blocks(builder, args[0], args[1], body)
        return fractions.largest()

    return types.uint64(types.int64, types.int64, terms), generate


@intrinsic
def sum_bins(_: Any, at: Any, count: Any) -> Any:
    """The sums of the gradients and of the hessians in `count` bins, and then of those that are positive."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        add, totals = builder.add, [cgutils.alloca_once_value(builder, SUMS(None)) for _ in range(2)]

        def body(*halves: Any) -> None:
            positive = [call_vector(builder, "smax", SUMS, half, SUMS(None)) for half in halves]
            for total, parts in zip(totals, (halves, positive), strict=True):
                builder.store(add(builder.load(total), add(*parts)), total)

        _for_blocks(builder, args[0], args[1], body)
        first, second = map(builder.load, totals)
        for half in (4, 2):  # pairs of lanes from both at once
            lanes = [
                [start + side * 2 * half + lane for side in range(2) for lane in range(half)] for start in (0, half)
            ]
            first = second = add(*(shuffle(builder, first, second, each) for each in lanes))
        parts = [builder.extract_element(first, INT32(part)) for part in range(4)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(types.int64, 4)(types.int64, types.int64), generate


@formula
def subset_fraction(sums: tuple[int, int, int, int], terms: NodeTerms) -> np.uint64:
    """The bits of a fraction that no side made of some of these bins can exceed, given their `sum_bins`."""
    g, _, positive_g, positive_h = sums
    if positive_h < terms.least:
        return np.uint64(0)
    gap = max(positive_g, positive_g - g) + abs(terms.mean) * (positive_h - terms.least + terms.shift)
    return np.float64((gap * gap + terms.slack) / (terms.shift * (terms.total - terms.shift))).view(np.uint64)
