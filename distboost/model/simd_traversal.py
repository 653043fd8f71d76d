"""Traversal of a tree's first levels for many rows at once, with SIMD instructions.

Near the root there are so few splits that deciding them all is faster than following each row's path. The nodes below
those levels are the *exits*. As in QuickScorer (Lucchese et al., 2015), a row's *word* has a bit for each exit, from
the left, and a split that would send the row right sets the bits of the exits under its left child. The row leaves by
the first exit whose bit is clear. A *test* reads one column of keys and sets bits: a comparison those of the numeric
splits with one threshold, and a look-up in a table those of all the categorical splits on one feature.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from distboost.compiler.machine_code import HOST
from distboost.jit import cgutils
from distboost.numerics.llvm import INT32, INT64, array_data, broadcast, intrinsic, vector_pointer
from distboost.numerics.simd import LANES

SMALL_TABLE = 32  # so many entries fit in registers
_VECTORS = 5  # that share the loads of a test
SIMD_ROWS = LANES * _VECTORS
_WORDS = ir.VectorType(INT32, LANES)


class SimdUse(NamedTuple):
    """What suits a CPU. It goes into the packed forest and not into the kernels, which other CPUs may load."""

    levels: int  # each takes twice the tests of the one before, so wider registers pay for more of them
    permutes: bool  # LLVM takes a permutation that is wider than a register apart, which is slower than plain loads


_FEATURES = HOST.features.split(",")
SIMD_USE = SimdUse(levels=5 if "+avx2" in _FEATURES else 4, permutes="+avx512f" in _FEATURES)


@intrinsic
def traverse_simd(_: Any, tests: Any, bounds: Any, tables: Any, keys: Any, words: Any, rows: Any) -> Any:
    """Add the tests' bits to each row's word, and replace it with its exit's number. `rows` is rounded up.

    `bounds` has the first comparison, the first look-up in a small table, the end of those, and where in `tables` the
    exits' nodes are. Unless that is negative, the word is replaced with the node instead.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        tests, tables, keys, words = (array_data(context, builder, signature.args[i], args[i]) for i in (0, 2, 3, 4))
        first, middle, last, exits = (builder.extract_value(args[1], i) for i in range(4))
        found = [cgutils.alloca_once(builder, _WORDS) for _ in range(_VECTORS)]

        def add_tests(start: Any, stop: Any, row: Any, decide: Any) -> None:
            with cgutils.for_range_slice(builder, start, stop, INT64(1)) as (test, _):
                fields = builder.gep(tests, [builder.mul(test, INT64(3))])
                key_start, limit, result = (builder.load(builder.gep(fields, [INT64(i)])) for i in range(3))
                column = _vectors(builder, builder.gep(keys, [builder.zext(key_start, INT64)]), row)
                for word, vector in zip(found, column, strict=True):
                    bits = decide(builder.load(vector, align=4), broadcast(builder, limit, LANES), result)
                    builder.store(builder.or_(builder.load(word), bits), word)

        def compare(row_keys: Any, limit: Any, bits: Any) -> Any:
            above = builder.icmp_signed(">", row_keys, limit)
            return builder.select(above, broadcast(builder, bits, LANES), _WORDS(None))

        def look_up(row_keys: Any, limit: Any, table: Any) -> Any:
            entries = builder.select(builder.icmp_unsigned(">", row_keys, limit), limit, row_keys)
            return _permute(builder, builder.gep(tables, [builder.zext(table, INT64)]), entries)

        with cgutils.for_range_slice(builder, INT64(0), args[5], INT64(SIMD_ROWS)) as (row, _):
            stored = _vectors(builder, words, row)
            for word, vector in zip(found, stored, strict=True):
                builder.store(builder.load(vector, align=4), word)
            add_tests(first, middle, row, compare)
            add_tests(middle, last, row, look_up)
            taken = [_first_clear_bit(builder, builder.load(word)) for word in found]
            with builder.if_else(builder.icmp_signed("<", exits, INT64(0))) as branches:
                for branch, as_node in zip(branches, (False, True), strict=True):
                    with branch:
                        for number, vector in zip(taken, stored, strict=True):
                            result = _permute(builder, builder.gep(tables, [exits]), number) if as_node else number
                            builder.store(result, vector, align=4)

    return types.void(tests, types.UniTuple(types.int64, 4), tables, keys, words, types.int64), generate


def _vectors(builder: Any, data: Any, row: Any) -> list[Any]:
    return [vector_pointer(builder, data, builder.add(row, INT64(LANES * i)), _WORDS) for i in range(_VECTORS)]


def _first_clear_bit(builder: Any, word: Any) -> Any:
    """The exponent of that bit as a float. Few CPUs can count the zeros in each lane."""
    one, mantissa, mask = (_WORDS([number] * LANES) for number in (1, 23, SMALL_TABLE - 1))
    bit = builder.and_(builder.not_(word), builder.add(word, one))
    as_float = builder.bitcast(builder.sitofp(bit, ir.VectorType(ir.FloatType(), LANES)), _WORDS)
    return builder.and_(builder.add(builder.lshr(as_float, mantissa), one), mask)  # the bias is -1 modulo 32


def _permute(builder: Any, table: Any, entries: Any) -> Any:
    """`table[entries % SMALL_TABLE]`. LLVM makes one permutation of a register out of each half of the table."""
    places, halves = builder.and_(entries, _WORDS([LANES - 1] * LANES)), []
    for start in (0, LANES):
        part, taken = builder.load(vector_pointer(builder, table, INT64(start), _WORDS), align=4), _WORDS(ir.Undefined)
        for lane in map(INT32, range(LANES)):
            entry = builder.extract_element(part, builder.extract_element(places, lane))
            taken = builder.insert_element(taken, entry, lane)
        halves.append(taken)
    in_first = builder.icmp_unsigned("==", builder.and_(entries, _WORDS([LANES] * LANES)), _WORDS(None))
    return builder.select(in_first, *halves)
