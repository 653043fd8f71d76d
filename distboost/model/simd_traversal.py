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
_VECTORS = 5  # that share the loads of a test
SIMD_ROWS = 16 * _VECTORS


@intrinsic
def traverse_simd(_: Any, tests: Any, bounds: Any, tables: Any, keys: Any, words: Any, rows: Any) -> Any:
    """Replace each row's word with its node after `SIMD_LEVELS` splits. `rows` is rounded up to `SIMD_ROWS`.

    `bounds` has the first comparison, the first look-up in a small table, the end of those, and where in `tables` the
    nodes of the next level are.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        tests, tables, keys, words = (array_data(context, builder, signature.args[i], args[i]) for i in (0, 2, 3, 4))
        first, middle, last, exits = (builder.extract_value(args[1], i) for i in range(4))
        # LLVM permutes only vectors that fit one register, and takes wider ones apart lane by lane.
        features = context.codegen().magic_tuple()[2]
        lanes, take = 16 if "+avx512f" in features else 8, _permute if "+avx2" in features else _gather
        found = [cgutils.alloca_once(builder, ir.VectorType(INT32, lanes)) for _ in range(_VECTORS)]

        def add_tests(start: Any, stop: Any, row: Any, decide: Any) -> None:
            with cgutils.for_range_slice(builder, start, stop, INT64(1)) as (test, _):
                fields = builder.gep(tests, [builder.mul(test, INT64(3))])
                key_start, limit, result = (builder.load(builder.gep(fields, [INT64(i)])) for i in range(3))
                column = _vectors(builder, builder.gep(keys, [builder.zext(key_start, INT64)]), row, lanes)
                for word, vector in zip(found, column, strict=True):
                    above = builder.load(vector, align=4), broadcast(builder, limit, lanes)
                    builder.store(decide(builder.load(word), *above, result), word)

        def compare(word: Any, row_keys: Any, limit: Any, bits: Any) -> Any:
            with_bits = builder.or_(word, broadcast(builder, bits, lanes))
            return builder.select(builder.icmp_unsigned(">", row_keys, limit), with_bits, word)

        def look_up(word: Any, row_keys: Any, limit: Any, table: Any) -> Any:
            entries = builder.select(builder.icmp_unsigned(">", row_keys, limit), limit, row_keys)
            return builder.or_(word, take(builder, builder.gep(tables, [builder.zext(table, INT64)]), entries))

        with cgutils.for_range_slice(builder, INT64(0), args[5], INT64(lanes * _VECTORS)) as (row, _):
            stored = _vectors(builder, words, row, lanes)
            for word, vector in zip(found, stored, strict=True):
                builder.store(builder.load(vector, align=4), word)
            add_tests(first, middle, row, compare)
            add_tests(middle, last, row, look_up)
            for word, vector in zip(found, stored, strict=True):
                reached = _descend(builder, builder.load(word))
                builder.store(take(builder, builder.gep(tables, [exits]), reached), vector, align=4)

    return types.void(tests, types.UniTuple(types.int64, 4), tables, keys, words, types.int64), generate


def _vectors(builder: Any, data: Any, row: Any, lanes: int) -> list[Any]:
    rows = (builder.add(row, INT64(lanes * i)) for i in range(_VECTORS))
    return [vector_pointer(builder, data, first, ir.VectorType(INT32, lanes)) for first in rows]


def _descend(builder: Any, word: Any) -> Any:
    one = split = word.type([1] * word.type.count)
    for _ in range(SIMD_LEVELS):
        split = builder.add(builder.add(split, split), builder.and_(builder.lshr(word, split), one))
    return split


def _gather(builder: Any, table: Any, entries: Any) -> Any:
    """`table[entries % SMALL_TABLE]`, lane by lane."""
    taken = entries.type(ir.Undefined)
    for lane in map(INT32, range(entries.type.count)):
        entry = builder.and_(builder.extract_element(entries, lane), INT32(SMALL_TABLE - 1))
        taken = builder.insert_element(taken, builder.load(builder.gep(table, [entry])), lane)
    return taken


def _permute(builder: Any, table: Any, entries: Any, size: int = SMALL_TABLE) -> Any:
    """`table[entries % size]`. LLVM makes one permutation of a register out of each part of the table."""
    vector, lanes = entries.type, entries.type.count
    if size > lanes:
        half = size // 2
        halves = (_permute(builder, builder.gep(table, [INT64(start)]), entries, half) for start in (0, half))
        in_first = builder.icmp_unsigned("==", builder.and_(entries, vector([half] * lanes)), vector([0] * lanes))
        return builder.select(in_first, *halves)
    part, taken = builder.load(vector_pointer(builder, table, INT64(0), vector), align=4), vector(ir.Undefined)
    places = builder.and_(entries, vector([lanes - 1] * lanes))
    for lane in map(INT32, range(lanes)):
        entry = builder.extract_element(part, builder.extract_element(places, lane))
        taken = builder.insert_element(taken, entry, lane)
    return taken
