"""Traversal of a tree's first levels for many rows at once, with SIMD instructions.

Near the root there are so few splits that deciding them all is faster than following each row's path. Number the root
1, and the children of split n 2n and 2n + 1. Bit n of a row's *word* says whether split n would send it right. A *test*
reads one column of keys and sets bits: a comparison those of the numeric splits with one threshold, and a look-up in a
table those of all the categorical splits on one feature. The way down is then a shift of the word for each level.
"""

from typing import Any

from llvmlite import ir
from numba import types

from distboost.jit import cgutils
from distboost.numerics.llvm import INT32, INT64, array_data, broadcast, intrinsic, vector_pointer

SIMD_LEVELS = 5
SMALL_TABLE = 2**SIMD_LEVELS  # so many entries fit in registers
_LANES, _VECTORS = 16, 5
SIMD_ROWS = _LANES * _VECTORS

_ROWS = ir.VectorType(INT32, _LANES)


@intrinsic
def traverse_simd(_: Any, tests: Any, bounds: Any, tables: Any, keys: Any, words: Any, rows: Any) -> Any:
    """Replace each row's word with its node after `SIMD_LEVELS` splits. `rows` is rounded up to `SIMD_ROWS`.

    `bounds` has the first comparison, the first look-up in a small table, the end of those, and where in `tables` the
    nodes of the next level are.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        tests, tables, keys, words = (array_data(context, builder, signature.args[i], args[i]) for i in (0, 2, 3, 4))
        first, middle, last, exits = (builder.extract_value(args[1], i) for i in range(4))
        found = [cgutils.alloca_once(builder, _ROWS) for _ in range(_VECTORS)]

        def add_tests(start: Any, stop: Any, row: Any, decide: Any) -> None:
            with cgutils.for_range_slice(builder, start, stop, INT64(1)) as (test, _):
                fields = builder.gep(tests, [builder.mul(test, INT64(3))])
                key_start, limit, result = (builder.load(builder.gep(fields, [INT64(i)])) for i in range(3))
                column = _vectors(builder, builder.gep(keys, [builder.zext(key_start, INT64)]), row)
                for word, vector in zip(found, column, strict=True):
                    above = builder.load(vector, align=4), broadcast(builder, limit, _LANES)
                    builder.store(decide(builder.load(word), *above, result), word)

        def compare(word: Any, row_keys: Any, limit: Any, bits: Any) -> Any:
            with_bits = builder.or_(word, broadcast(builder, bits, _LANES))
            return builder.select(builder.icmp_unsigned(">", row_keys, limit), with_bits, word)

        def look_up(word: Any, row_keys: Any, limit: Any, table: Any) -> Any:
            entries = builder.select(builder.icmp_unsigned(">", row_keys, limit), limit, row_keys)
            return builder.or_(word, _take(builder, builder.gep(tables, [builder.zext(table, INT64)]), entries))

        with cgutils.for_range_slice(builder, INT64(0), args[5], INT64(SIMD_ROWS)) as (row, _):
            stored = _vectors(builder, words, row)
            for word, vector in zip(found, stored, strict=True):
                builder.store(builder.load(vector, align=4), word)
            add_tests(first, middle, row, compare)
            add_tests(middle, last, row, look_up)
            for word, vector in zip(found, stored, strict=True):
                reached = _descend(builder, builder.load(word))
                builder.store(_take(builder, builder.gep(tables, [exits]), reached), vector, align=4)

    return types.void(tests, types.UniTuple(types.int64, 4), tables, keys, words, types.int64), generate


def _vectors(builder: Any, data: Any, row: Any) -> list[Any]:
    return [vector_pointer(builder, data, builder.add(row, INT64(_LANES * i)), _ROWS) for i in range(_VECTORS)]


def _descend(builder: Any, word: Any) -> Any:
    one = split = _ROWS([1] * _LANES)
    for _ in range(SIMD_LEVELS):
        split = builder.add(builder.add(split, split), builder.and_(builder.lshr(word, split), one))
    return split


def _take(builder: Any, table: Any, entries: Any) -> Any:
    """`table[entries % SMALL_TABLE]`. Where the CPU can permute a register, LLVM finds that in each half."""
    lanes, halves = builder.and_(entries, _ROWS([_LANES - 1] * _LANES)), []
    for start in (0, _LANES):
        half, taken = builder.load(vector_pointer(builder, table, INT64(start), _ROWS), align=4), _ROWS(ir.Undefined)
        for lane in map(INT32, range(_LANES)):
            entry = builder.extract_element(half, builder.extract_element(lanes, lane))
            taken = builder.insert_element(taken, entry, lane)
        halves.append(taken)
    in_first = builder.icmp_unsigned("==", builder.and_(entries, _ROWS([_LANES] * _LANES)), _ROWS([0] * _LANES))
    return builder.select(in_first, *halves)
