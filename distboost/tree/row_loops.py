"""The innermost loops of training: adding each row's amount to its bin in every column of a store.

They are written as LLVM instructions, to fix their shape. A row's updates are unrolled, with a test for the end after
each, which costs next to nothing beside a store. Loops that the compiler unrolls take twice as long for few columns.

All arguments but counts are addresses. An amount and a bin are one packed int64, or else a pair of int64.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from distboost.jit import cgutils
from distboost.numerics.llvm import INT8, INT32, INT64, broadcast, call_vector, emit_prefetch, intrinsic, shuffle
from distboost.numerics.simd import SUM_LANES, SUMS
from distboost.tree.layout import BYTE_STRIDE

PACKED_STRIDE = BYTE_STRIDE + 4  # a cache line more than the codes, as in a histogram of pairs
_UNROLLED = 16
AHEAD = 24  # rows between a prefetch and its use
_PAIR = ir.VectorType(INT64, 2)


class Run(NamedTuple):
    """Some consecutive rows of a node."""

    rows: int  # uint32[size + AHEAD]; the last are the next run's, or any that exist
    size: int
    amounts: int  # [size]
    is_packed: bool
    later_rows: int  # uint32[size]: those whose gradients are gathered next, and so are prefetched
    pairs: int  # float32[all rows, 2]


def _element(builder: Any, array: Any, kind: Any, index: Any) -> Any:
    return builder.zext(builder.load(builder.gep(builder.inttoptr(array, kind.as_pointer()), [index])), INT64)


class _Loop:
    """Emits a loop over a run's rows."""

    def __init__(self, builder: Any, run: Any) -> None:
        self.builder, self._run = builder, Run(*cgutils.unpack_tuple(builder, run))

    def row(self, ahead: int = 0) -> Any:
        """The number of the current row, or of a later one."""
        return _element(self.builder, self._run.rows, INT32, self.builder.add(self._index, INT64(ahead)))

    def each_row(self, body: Callable[[], None]) -> None:
        builder, run = self.builder, self._run
        with builder.if_else(run.is_packed) as branches:
            for branch, self._kind in zip(branches, (INT64, _PAIR), strict=True):
                with branch, cgutils.for_range(builder, run.size) as loop:
                    self._index, amounts = loop.index, builder.inttoptr(run.amounts, self._kind.as_pointer())
                    self._amount = builder.load(builder.gep(amounts, [loop.index]), align=8)
                    later = _element(builder, run.later_rows, INT32, loop.index)
                    emit_prefetch(builder, builder.add(run.pairs, builder.shl(later, INT64(3))), far=True)
                    body()

    def each_column(
        self, count: Any, target: Any, bin_of: Callable[[Any], Any], *, spaced: bool = False, meant: Any = None
    ) -> None:
        """Add the amount to `target[bin_of(column)]`, or with `spaced` to that bin of the column's own byte codes.

        Columns from `meant` on get zero.
        """
        builder, end = self.builder, self.builder.append_basic_block()
        bins, stride = (
            builder.inttoptr(target, self._kind.as_pointer()),
            PACKED_STRIDE if self._kind is INT64 else BYTE_STRIDE,
        )
        with cgutils.for_range_slice(builder, INT64(0), count, INT64(_UNROLLED)) as (done, _):
            first, left = builder.gep(bins, [builder.mul(done, INT64(stride * spaced))]), builder.sub(count, done)
            for step in range(_UNROLLED):
                cell = builder.gep(first, [bin_of(builder.add(done, INT64(step)))])
                cell = builder.gep(cell, [INT64(step * stride * spaced)])
                amount = self._amount
                if meant is not None:
                    is_meant = builder.icmp_signed(">", builder.sub(meant, done), INT64(step))
                    amount = builder.select(is_meant, amount, self._kind(None))
                builder.store(builder.add(builder.load(cell, align=8), amount), cell, align=8)
                following = builder.append_basic_block()
                builder.cbranch(builder.icmp_signed(">", left, INT64(step + 1)), following, end)
                builder.position_at_end(following)
        builder.branch(end)
        builder.position_at_end(end)

    def dense_row(self, codes: Any, width: Any, first: Any, last: Any) -> Any:
        """The current row's address. Bytes `first` and `last` of a later one are prefetched."""
        builder = self.builder
        coming = builder.add(codes, builder.mul(self.row(AHEAD), width))
        for byte in (first, last):
            emit_prefetch(builder, builder.add(coming, byte))
        return builder.add(codes, builder.mul(self.row(), width))


@intrinsic
def gather_amounts(_: Any, rows: Any, count: Any, pairs: Any, scales: Any, words: Any, amounts: Any) -> Any:
    """`fixed_gradient` and `fixed_hessian` of `count` rows, which must be one or more, a vector at a time.

    They are written packed to `words` and as pairs to `amounts`, unless that is 0. Returns their sums.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows, count, pairs, scales, words, amounts = args
        lanes, totals = range(SUM_LANES), [cgutils.alloca_once_value(builder, SUMS(None)) for _ in range(2)]
        floats, reals = (ir.VectorType(kind, SUM_LANES) for kind in (ir.FloatType(), ir.DoubleType()))

        def add_block(first: Any, is_whole: bool) -> None:
            bits = SUMS(None)
            for lane in lanes:
                index = builder.add(first, INT64(lane))
                exists = ir.IntType(1)(1) if is_whole else builder.icmp_signed("<", index, count)
                pair = _element(
                    builder, pairs, INT64, _element(builder, rows, INT32, builder.select(exists, index, first))
                )
                bits = builder.insert_element(bits, builder.select(exists, pair, INT64(0)), INT32(lane))
            fixed = []
            for half, scale in enumerate(cgutils.unpack_tuple(builder, scales)):
                own = builder.trunc(builder.lshr(bits, SUMS([32 * half] * SUM_LANES)), ir.VectorType(INT32, SUM_LANES))
                value = builder.fpext(builder.bitcast(own, floats), reals)
                scaled = builder.fadd(
                    builder.fmul(value, broadcast(builder, scale, SUM_LANES)), reals([0.5] * SUM_LANES)
                )
                fixed.append(builder.fptosi(call_vector(builder, "floor", reals, scaled), SUMS))
            lost = builder.and_(
                builder.icmp_signed("==", fixed[1], SUMS(None)), builder.fcmp_ordered(">", value, reals(None))
            )
            g, h = fixed[0], builder.select(lost, SUMS([1] * SUM_LANES), fixed[1])
            for total, part in zip(totals, (g, h), strict=True):
                builder.store(builder.add(builder.load(total), part), total)
            with builder.if_then(builder.icmp_signed("!=", words, INT64(0))):
                store(builder.add(builder.shl(g, SUMS([32] * SUM_LANES)), h), words, first)
            with builder.if_then(builder.icmp_signed("!=", amounts, INT64(0))):
                both = shuffle(builder, g, h, [lane + SUM_LANES * half for lane in lanes for half in range(2)])
                store(both, amounts, builder.shl(first, INT64(1)))

        def store(vector: Any, array: Any, word: Any) -> None:
            at = builder.add(array, builder.shl(word, INT64(3)))
            builder.store(vector, builder.inttoptr(at, vector.type.as_pointer()), align=8)

        final = builder.and_(builder.sub(count, INT64(1)), INT64(-SUM_LANES))
        with cgutils.for_range_slice(builder, INT64(0), final, INT64(SUM_LANES)) as (first, _):
            add_block(first, True)
        add_block(final, False)
        sums = [call_vector(builder, "vector.reduce.add", INT64, builder.load(total)) for total in totals]
        return context.make_tuple(builder, signature.return_type, sums)

    number = types.int64
    return types.UniTuple(number, 2)(number, number, number, scales, number, number), generate


@intrinsic
def add_byte_rows(_: Any, run: Any, codes: Any, width: Any, columns: Any, count: Any, target: Any) -> Any:
    """`codes` is uint8[all rows, width], and `columns` is uint32[count], ascending."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        loop, (codes, width, columns, count, target) = _Loop(builder, args[0]), args[1:]
        final = builder.sub(count, INT64(1))
        first, last = (_element(builder, columns, INT32, index) for index in (INT64(0), final))

        def add_neighbours() -> None:
            row = builder.add(loop.dense_row(codes, width, first, last), first)
            loop.each_column(count, target, lambda i: _element(builder, row, INT8, i), spaced=True)

        def add_chosen() -> None:
            row = loop.dense_row(codes, width, first, last)
            loop.each_column(
                count, target, lambda i: _element(builder, row, INT8, _element(builder, columns, INT32, i)), spaced=True
            )

        with builder.if_else(builder.icmp_signed("==", builder.sub(last, first), final)) as branches:
            for branch, body in zip(branches, (add_neighbours, add_chosen), strict=True):
                with branch:
                    loop.each_row(body)

    return types.void(run, *[types.int64] * 5), generate


@intrinsic
def add_wide_rows(_: Any, run: Any, codes: Any, width: Any, columns: Any, count: Any, offsets: Any, target: Any) -> Any:
    """Like `add_byte_rows`, for uint16 codes in rows of `width` bytes. Each column's bins start at its int64 offset."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        loop, (codes, width, columns, count, offsets, target) = _Loop(builder, args[0]), args[1:]
        ends = [
            builder.shl(_element(builder, columns, INT32, i), INT64(1))
            for i in (INT64(0), builder.sub(count, INT64(1)))
        ]

        def body() -> None:
            row = loop.dense_row(codes, width, *ends)

            def bin_of(i: Any) -> Any:
                code = _element(builder, row, ir.IntType(16), _element(builder, columns, INT32, i))
                return builder.add(_element(builder, offsets, INT64, i), code)

            loop.each_column(count, target, bin_of)

        loop.each_row(body)

    return types.void(run, *[types.int64] * 6), generate


@intrinsic
def add_sparse_rows(_: Any, run: Any, starts: Any, entries: Any, total: Any, least: Any, target: Any) -> Any:
    """A row's bins are `entries[starts[row]:starts[row + 1]]`, of uint32[total].

    A row of fewer than `least` goes on to the next entries and adds zero to them. For short rows, that is quicker than
    mispredicting where each one ends.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        loop, (starts, entries, total, least, target) = _Loop(builder, args[0]), args[1:]

        def entry_of(row: Any, step: int) -> Any:
            return builder.add(
                entries, builder.shl(_element(builder, starts, INT64, builder.add(row, INT64(step))), INT64(2))
            )

        def body(pads: bool) -> None:
            emit_prefetch(builder, builder.add(starts, builder.shl(loop.row(AHEAD), INT64(3))))
            coming = entry_of(loop.row(AHEAD // 2), 0)
            for line in range(1 if pads else 3):
                emit_prefetch(builder, builder.add(coming, INT64(64 * line)))
            first, last = (entry_of(loop.row(), step) for step in range(2))
            steps = count = builder.lshr(builder.sub(last, first), INT64(2))
            if pads:
                room = builder.sub(total, builder.lshr(builder.sub(first, entries), INT64(2)))
                steps = builder.select(builder.icmp_signed("<", room, least), count, least)
                steps = builder.select(builder.icmp_signed("<", steps, count), count, steps)
            loop.each_column(steps, target, lambda i: _element(builder, first, INT32, i), meant=count if pads else None)

        with builder.if_else(builder.icmp_signed(">", least, INT64(0))) as branches:
            for branch, pads in zip(branches, (True, False), strict=True):
                with branch:
                    loop.each_row(functools.partial(body, pads))

    return types.void(run, *[types.int64] * 5), generate
