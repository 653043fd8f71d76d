"""The innermost loops of training: adding each row's amount to its bin in every column of a store.

They are written as LLVM instructions, to fix their shape. A row's updates are unrolled, with a test for the end after
each unless their number is fixed. Loops that the compiler unrolls take twice as long for few columns.

All arguments but counts are addresses. An amount and a bin are one packed int64, or else a pair of int64.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from distboost.jit import cgutils
from distboost.numerics.llvm import INT8, INT32, INT64, emit_prefetch, intrinsic, shuffle
from distboost.tree.layout import BYTE_STRIDE

PACKED_STRIDE = BYTE_STRIDE + 4  # a cache line more than the codes, as in a histogram of pairs
_UNROLLED, _PADDED_ENTRIES = 32, 16  # of a sparse row, and of a short one that is padded
AHEAD = 24  # rows between a prefetch and its use
COPIED_ROWS = 8
# The forms of a pass, and the most columns of each. Codes fill consecutive words or their halves, or are found by row.
BYTE_WORDS, WIDE_WORDS, BYTE_HALVES, ADJACENT_BYTES, ANY_BYTES, ANY_WIDE = range(6)
PASS_COLUMNS = 8, 4, 4, 16, 8, 4
_UINT16, _PAIR = ir.IntType(16), ir.VectorType(INT64, 2)


class Run(NamedTuple):
    """Some consecutive rows of a node."""

    rows: int  # uint32[size + AHEAD]; the last are the next run's, or any that exist
    size: int
    amounts: int  # [size]
    is_packed: bool
    later_rows: int  # uint32[later_size]: those of the next run, for prefetching. They follow these in the node
    later_size: int
    pairs: int  # float32[all rows, 2]


class PassColumns(NamedTuple):
    """The dense columns that one pass over some rows adds to. Their bins fit the first-level cache."""

    codes: int  # int64[8]: the address of each one's code for row 0. If they are adjacent, only the first is read
    bins: int  # int64[4]: and of its first bin. Of byte columns, only the first is read
    size: int
    step: int  # bytes from one row's code to the next's
    form: int


def _element(builder: Any, array: Any, kind: Any, index: Any) -> Any:
    return builder.zext(builder.load(builder.gep(builder.inttoptr(array, kind.as_pointer()), [index])), INT64)


def _each_kind(builder: Any, is_packed: Any) -> Iterator[Any]:
    """Emit the caller's loop body for packed amounts and for pairs."""
    with builder.if_else(is_packed) as branches:
        for branch, kind in zip(branches, (INT64, _PAIR), strict=True):
            with branch:
                yield kind


def _cell(builder: Any, array: Any, kind: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(array, kind.as_pointer()), [index])


def _add(builder: Any, cell: Any, amount: Any) -> None:
    builder.store(builder.add(builder.load(cell, align=8), amount), cell, align=8)


def _go_on_if(builder: Any, condition: Any, otherwise: Any) -> None:
    following = builder.append_basic_block()
    builder.cbranch(condition, following, otherwise)
    builder.position_at_end(following)


@intrinsic
def add_codes(_: Any, run: Any, start: Any, stop: Any, columns: Any) -> Any:
    """Add the amounts of a run's rows from `start` to `stop` to the bins of some `PassColumns`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        run, columns = (
            Run(*cgutils.unpack_tuple(builder, args[0])),
            PassColumns(*cgutils.unpack_tuple(builder, args[3])),
        )

        def loop(kind: Any, form: int) -> None:
            is_word, is_wide = form < ADJACENT_BYTES, form in (WIDE_WORDS, ANY_WIDE)
            code, most = _UINT16 if is_wide else INT8, PASS_COLUMNS[form]
            stride = 0 if is_wide else PACKED_STRIDE if kind is INT64 else BYTE_STRIDE
            # Columns whose codes or bins are evenly spaced share a register.
            codes, bins = (
                [_element(builder, table, INT64, INT64(i * is_listed)) for i in range(most)]
                for table, is_listed in ((columns.codes, form in (ANY_BYTES, ANY_WIDE)), (columns.bins, is_wide))
            )
            with cgutils.for_range(builder, args[2], args[1]) as row:
                amount = builder.load(_cell(builder, run.amounts, kind, row.index), align=8)
                number = row.index if is_word else _element(builder, run.rows, INT32, row.index)
                place, end = builder.mul(number, INT64(8) if is_word else columns.step), builder.append_basic_block()
                if is_word:  # two codes at a time, and all before the first store, leave the most ports to the bins
                    at, twos = builder.add(codes[0], place), most if is_wide else most // 2
                    found = [_element(builder, at, _UINT16, INT64(i)) for i in range(twos)]
                    if not is_wide:
                        found = [builder.and_(builder.lshr(two, INT64(i)), INT64(255)) for two in found for i in (0, 8)]
                for i in range(most):
                    if i and not is_word:
                        _go_on_if(builder, builder.icmp_signed(">", columns.size, INT64(i)), end)
                    own = INT64(0 if form in (ANY_BYTES, ANY_WIDE) else i)
                    index = found[i] if is_word else _element(builder, builder.add(codes[i], place), code, own)
                    _add(builder, builder.gep(_cell(builder, bins[i], kind, index), [INT64(i * stride)]), amount)
                builder.branch(end)
                builder.position_at_end(end)

        for kind in _each_kind(builder, run.is_packed):
            end = builder.append_basic_block()
            switch = builder.switch(columns.form, end)
            for form in range(len(PASS_COLUMNS)):
                switch.add_case(INT64(form), block := builder.append_basic_block())
                builder.position_at_end(block)
                loop(kind, form)
                builder.branch(end)
            builder.position_at_end(end)

    return types.void(run, types.int64, types.int64, columns), generate


@intrinsic
def copy_words(_: Any, rows: Any, source: Any, step: Any, first: Any, count: Any, target: Any, stride: Any) -> Any:
    """For `COPIED_ROWS` rows of `step` bytes from `source`, copy `count` words from the byte `first` on.

    One that would leave its row is taken from the row's end. The rows' first words go end to end, and their next ones
    `stride` bytes further on.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, source, step, first, count, target, stride = args
        places = [builder.mul(_element(builder, rows, INT32, INT64(i)), step) for i in range(COPIED_ROWS)]

        def least(*both: Any) -> Any:
            return builder.select(builder.icmp_signed("<", *both), *both)

        def load(word: Any, kind: Any) -> list[Any]:
            offset = least(builder.add(first, builder.shl(word, INT64(3))), builder.sub(step, INT64(8)))
            start = builder.add(source, offset)
            return [
                builder.load(_cell(builder, builder.add(start, place), kind, INT64(0)), align=1) for place in places
            ]

        def store(word: Any, index: int, value: Any) -> None:
            own = builder.add(target, builder.mul(word, stride))
            builder.store(value, _cell(builder, own, value.type, INT64(index)), align=8)

        # Two words of four rows are transposed in vectors.
        paired = builder.and_(least(count, builder.lshr(builder.sub(step, first), INT64(3))), INT64(-2))
        with cgutils.for_range_slice(builder, INT64(0), paired, INT64(2)) as (word, _):
            pairs = load(word, _PAIR)
            for top in range(0, COPIED_ROWS, 4):
                even, odd = (shuffle(builder, pairs[top + i], pairs[top + i + 2], range(4)) for i in range(2))
                for i in range(2):
                    store(builder.add(word, INT64(i)), top // 4, shuffle(builder, even, odd, [i, i + 4, i + 2, i + 6]))
        with cgutils.for_range(builder, count, paired) as loop:
            for i, value in enumerate(load(loop.index, INT64)):
                store(loop.index, i, value)

    return types.void(*[types.int64] * 7), generate


@intrinsic
def add_sparse_rows(_: Any, run: Any, starts: Any, entries: Any, total: Any, least: Any, target: Any) -> Any:
    """A row's bins are `entries[starts[row]:starts[row + 1]]`, of uint32[total].

    A row of fewer than `least` goes on to the next entries and adds zero to them. For short rows, that is quicker than
    mispredicting where each one ends.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        run, (starts, entries, total, least, target) = Run(*cgutils.unpack_tuple(builder, args[0])), args[1:]

        def entry_of(row: Any, step: int) -> Any:
            return builder.add(
                entries, builder.shl(_element(builder, starts, INT64, builder.add(row, INT64(step))), INT64(2))
            )

        def add_row(index: Any, kind: Any, pads: bool) -> None:
            row, near, far = (
                _element(builder, run.rows, INT32, builder.add(index, INT64(ahead))) for ahead in (0, AHEAD // 2, AHEAD)
            )
            is_later = builder.icmp_signed("<", index, run.later_size)
            later = _element(builder, run.later_rows, INT32, builder.select(is_later, index, INT64(-1)))
            emit_prefetch(builder, builder.add(run.pairs, builder.shl(later, INT64(3))), far=True)
            emit_prefetch(builder, builder.add(starts, builder.shl(far, INT64(3))))
            coming = entry_of(near, 0)
            for line in range(1 if pads else 3):
                emit_prefetch(builder, builder.add(coming, INT64(64 * line)))
            first, last = (entry_of(row, step) for step in range(2))
            steps = count = builder.lshr(builder.sub(last, first), INT64(2))
            if pads:
                room = builder.sub(total, builder.lshr(builder.sub(first, entries), INT64(2)))
                steps = builder.select(builder.icmp_signed("<", room, least), count, least)
                steps = builder.select(builder.icmp_signed("<", steps, count), count, steps)
            amount = builder.load(_cell(builder, run.amounts, kind, index), align=8)

            def add_entry(position: Any) -> None:
                cell = _cell(builder, target, kind, _element(builder, first, INT32, position))
                is_meant = builder.icmp_signed(">", count, position)
                _add(builder, cell, builder.select(is_meant, amount, kind(None)) if pads else amount)

            # One jump, to as far before the end of the unrolled updates as the row is long.
            unrolled = _PADDED_ENTRIES if pads else _UNROLLED
            blocks = [builder.append_basic_block() for _ in range(unrolled + 2)]
            switch = builder.switch(steps, blocks[-1])
            builder.position_at_end(blocks[-1])
            with cgutils.for_range(builder, steps, INT64(unrolled)) as loop:
                add_entry(loop.index)
            for left in range(unrolled, -1, -1):
                switch.add_case(INT64(left), blocks[left])
                builder.branch(blocks[left])
                builder.position_at_end(blocks[left])
                if left:
                    add_entry(INT64(left - 1))

        for kind in _each_kind(builder, run.is_packed):
            with builder.if_else(builder.icmp_signed(">", least, INT64(0))) as branches:
                for branch, pads in zip(branches, (True, False), strict=True):
                    with branch, cgutils.for_range(builder, run.size) as loop:
                        add_row(loop.index, kind, pads)

    return types.void(run, *[types.int64] * 5), generate
