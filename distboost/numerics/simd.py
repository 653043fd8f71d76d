"""SIMD operations for kernels: arithmetic on vectors of 16 float32, a search, prefix sums and a transpose.

Without `fastmath` the compiler does not vectorise a sum of floats, and it handles short loops badly. Here the lanes and
the order of the additions are explicit, so the results have the same bits whatever the width of the CPU's registers.
No bounds are checked: every element that an operation reads or writes must exist.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from distboost.jit import AbstractTemplate, cgutils, device_function, infer_global, kernel
from distboost.numerics.llvm import (
    INT8,
    INT32,
    INT64,
    array_data,
    broadcast,
    call_vector,
    intrinsic,
    shuffle,
    vector_pointer,
)

LANES = 16
SUM_LANES = 8  # of int64
_PARTITION_LANES = 8
_TRANSPOSE_TILE = 256  # rows and columns that are transposed together, so that both sides stay in the cache

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(INT32, LANES)
SUMS = ir.VectorType(INT64, SUM_LANES)


class _VectorType(types.Type):
    """16 float32. `+ - * /`, `abs` and `select_greater` take vectors and plain numbers, so one formula serves both."""

    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR = _VectorType()
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _elements_at(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """A pointer to `array[index:index + LANES]` as one vector."""
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return vector_pointer(builder, array_data(context, builder, array_type, array), index, vector_type)


def _is_float32_row(array: Any) -> bool:
    return (array.dtype, array.ndim, array.layout) == (types.float32, 1, "C")


@intrinsic
def load_vector(_: Any, array: Any, start: Any) -> Any:
    """`array[start:start + LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_elements_at(context, builder, array, args[0], args[1]), align=4)

    return (_VECTOR(array, types.int64), generate) if _is_float32_row(array) else None


@intrinsic
def store_vector(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """`array[start:start + LANES] = vector`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _elements_at(context, builder, array, args[0], args[1]), align=4)

    return (types.void(array, types.int64, _VECTOR), generate) if _is_float32_row(array) else None


def _elementwise(build: Callable[..., Any]) -> Callable[..., Any]:
    """The code generator of an operation whose operands are first converted to the type of its result."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def convert(value: Any, kind: Any) -> Any:
            if signature.return_type == _VECTOR and kind != _VECTOR:
                return broadcast(builder, context.cast(builder, value, kind, types.float32), LANES)
            return context.cast(builder, value, kind, signature.return_type)

        return build(builder, *map(convert, args, signature.args))

    return generate


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """A vector with the same number in each lane."""
    return _VECTOR(number), _elementwise(lambda builder, vector: vector)


@intrinsic
def select_greater(_: Any, value: Any, bound: Any, then: Any, otherwise: Any) -> Any:
    """`then if value > bound else otherwise`, in each lane."""

    def build(builder: Any, value: Any, bound: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", value, bound), then, otherwise)

    kinds = value, bound, then, otherwise
    return (_VECTOR if _VECTOR in kinds else types.float64)(*kinds), _elementwise(build)


@intrinsic
def horizontal_sum(_: Any, vector: Any) -> Any:
    """The sum of the lanes. The upper half is added to the lower half until one lane is left."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (value,), half = args, LANES
        while half := half // 2:
            low, high = (shuffle(builder, value, value, range(start, start + half)) for start in (0, half))
            value = builder.fadd(low, high)
        return builder.extract_element(value, INT32(0))

    return types.float32(_VECTOR), generate


def _clear_sign(builder: Any, vector: Any) -> Any:
    bits = builder.and_(builder.bitcast(vector, _WORDS), _WORDS([2**31 - 1] * LANES))
    return builder.bitcast(bits, _FLOATS)


def _define_operator(operation: Callable[..., Any], build: Callable[..., Any], *signatures: tuple[Any, ...]) -> None:
    """Map an operator straight to an instruction. `overload` would compile a function for each combination of types."""

    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, args: Any, keywords: Any) -> Any:
            return _VECTOR(*args) if _VECTOR in args else None

    for kinds in signatures:
        lower_builtin(operation, *kinds)(_elementwise(build))


_BINARY = (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)
_define_operator(operator.add, ir.IRBuilder.fadd, *_BINARY)
_define_operator(operator.sub, ir.IRBuilder.fsub, *_BINARY)
_define_operator(operator.mul, ir.IRBuilder.fmul, *_BINARY)
_define_operator(operator.truediv, ir.IRBuilder.fdiv, *_BINARY)
_define_operator(abs, _clear_sign, (_VectorType,))


@intrinsic
def count_at_most(_: Any, table: Any, start: Any, value: Any) -> Any:
    """The position of the first float in `table[start:start + LANES]` that is not `<= value`, or `LANES` if none is."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        entries = builder.load(_elements_at(context, builder, table, args[0], args[1]), align=4)
        above = builder.fcmp_unordered(">", entries, broadcast(builder, args[2], LANES))
        return builder.zext(builder.cttz(builder.bitcast(above, ir.IntType(LANES)), ir.IntType(1)(0)), INT64)

    return types.int64(table, types.int64, types.float32), generate


def split_pairs(builder: Any, low: Any, high: Any) -> list[Any]:
    """Emit the first and the second halves of the eight int64 pairs in two vectors."""
    return [shuffle(builder, low, high, range(first, 2 * SUM_LANES, 2)) for first in range(2)]


def running_sums(builder: Any, low: Any, high: Any, carry: Any, *, inclusive: bool = True) -> list[Any]:
    """Like `split_pairs`, of the pairs' prefix sums. `carry` points to the sum so far, four times, and is updated."""
    even, odd = (shuffle(builder, low, high, [first + i // 2 * 4 + i % 2 for i in range(8)]) for first in (0, 2))
    sums = builder.add(even, odd)
    for shift in (2, 4):
        sums = builder.add(sums, shuffle(builder, SUMS(None), sums, range(SUM_LANES - shift, 2 * SUM_LANES - shift)))
    # The carry is updated apart from the result, so that the next vector need not wait for this one.
    before = builder.load(carry)
    builder.store(builder.add(before, shuffle(builder, sums, sums, [6, 7] * 4)), carry)
    after_odd = builder.add(sums, before)
    after_even = builder.sub(after_odd, odd)
    lanes = [[half + i // 2 * 2 + i % 2 * SUM_LANES for i in range(8)] for half in range(2)]
    both = (after_even, after_odd) if inclusive else (builder.sub(after_even, even), after_even)
    return [shuffle(builder, *both, each) for each in lanes]


@intrinsic
def prefix_sum_pairs(_: Any, pairs: Any, gradient_sums: Any, hessian_sums: Any, blocks: Any) -> Any:
    """Write the prefix sums of `blocks * SUM_LANES` int64 (gradient, hessian) pairs. Arrays are given by address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, *targets = (builder.inttoptr(at, SUMS.as_pointer()) for at in args[:3])
        carry = cgutils.alloca_once_value(builder, SUMS(None))
        with cgutils.for_range(builder, args[3]) as block:
            first = builder.gep(source, [builder.shl(block.index, INT64(1))])
            halves = [builder.load(builder.gep(first, [INT64(half)]), align=8) for half in range(2)]
            for sums, target in zip(running_sums(builder, halves[0], halves[1], carry), targets, strict=True):
                builder.store(sums, builder.gep(target, [block.index]), align=8)

    return types.void(types.int64, types.int64, types.int64, types.int64), generate


@intrinsic
def rank_keys(_: Any, keys: Any, count: Any, first: Any, ranks: Any) -> Any:
    """Write as int64 the stable ranks, among `count` float64 keys, of the `SUM_LANES` from `first`. By address.

    For narrower ranks, the compiler would narrow the result of each comparison.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        real, (_, count, first, _) = ir.DoubleType(), args
        source = builder.inttoptr(args[0], real.as_pointer())
        own = builder.load(vector_pointer(builder, source, first, ir.VectorType(real, SUM_LANES)), align=8)
        total, after = cgutils.alloca_once_value(builder, SUMS(None)), builder.add(first, INT64(SUM_LANES))

        def add(position: Any, test: str, lanes: Any) -> None:
            other = broadcast(builder, builder.load(builder.gep(source, [position])), SUM_LANES)
            before = builder.and_(builder.sext(builder.fcmp_ordered(test, other, own), SUMS), lanes)
            builder.store(builder.sub(builder.load(total), before), total)

        # An equal key comes before a lane if its position does, which differs by lane only for the lanes' own keys.
        for start, stop, test in ((INT64(0), first, "<="), (after, count, "<")):
            with cgutils.for_range(builder, stop, start) as loop:
                add(loop.index, test, SUMS([-1] * SUM_LANES))
        for lane in range(SUM_LANES):
            position, later = builder.add(first, INT64(lane)), SUMS([-(each > lane) for each in range(SUM_LANES)])
            with builder.if_then(builder.icmp_signed("<", position, count)):
                add(position, "<=", later)
                add(position, "<", builder.not_(later))
        target = vector_pointer(builder, builder.inttoptr(args[3], INT64.as_pointer()), INT64(0), SUMS)
        builder.store(builder.load(total), target, align=4)

    return types.void(types.int64, types.int64, types.int64, types.int64), generate


def _load_first(builder: Any, at: Any, count: Any, rest: Any) -> Any:
    """Emit a vector of up to `count` uint32 from an address, and then the lanes of `rest`. Nothing else is read."""
    source, limit = builder.inttoptr(at, _WORDS.as_pointer()), broadcast(builder, builder.trunc(count, INT32), LANES)
    wanted = builder.icmp_signed("<", _WORDS(list(range(LANES))), limit)
    kind = ir.FunctionType(_WORDS, [source.type, INT32, wanted.type, _WORDS])
    load = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.load.v{LANES}i32.p0")
    return builder.call(load, [source, INT32(4), wanted, rest])


@intrinsic
def least_excess(_: Any, at: Any, count: Any, base: Any) -> Any:
    """The least `(value - base) % 2**32` of `count` uint32 at an address, or `2**32 - 1` if there are none."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bases, most = broadcast(builder, builder.trunc(args[2], INT32), LANES), _WORDS([-1] * LANES)
        least = cgutils.alloca_once_value(builder, most)
        with cgutils.for_range_slice(builder, INT64(0), args[1], INT64(LANES)) as (done, _):
            start, left = builder.add(args[0], builder.shl(done, INT64(2))), builder.sub(args[1], done)
            excess = builder.sub(_load_first(builder, start, left, builder.add(bases, most)), bases)
            before = builder.load(least)
            builder.store(builder.select(builder.icmp_unsigned("<", excess, before), excess, before), least)
        return builder.zext(call_vector(builder, "vector.reduce.umin", INT32, builder.load(least)), INT64)

    return types.int64(types.int64, types.int64, types.int64), generate


def _partition_orders() -> np.ndarray:
    """uint8[masks, lanes]: the lanes whose bits are set, and then the others in reverse."""
    lanes = np.arange(_PARTITION_LANES)
    is_set = np.arange(2**_PARTITION_LANES)[:, None] >> lanes & 1
    return np.where(is_set, lanes, 2 * _PARTITION_LANES - lanes).argsort().astype(np.uint8)


@intrinsic
def partition_vectors(_: Any, rows: Any, codes: Any, goes_left: Any, target: Any) -> Any:
    """Copy uint32 rows to the front of `target` if `goes_left[codes[row]]`, and else in reverse to its back.

    It leaves fewer than two vectors' worth. Returns how many it did, and how many of them went left.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, count = _PARTITION_LANES, context.make_array(rows)(context, builder, args[0]).nitems
        whole = builder.and_(builder.sub(count, INT64(lanes)), INT64(-lanes))
        whole = builder.select(builder.icmp_signed(">", whole, INT64(0)), whole, INT64(0))
        source, column, table, out = map(array_data, [context] * 4, [builder] * 4, signature.args, args)
        lefts, vector = cgutils.alloca_once_value(builder, INT64(0)), ir.VectorType(INT32, lanes)
        orders = context.insert_const_bytes(builder.module, _partition_orders().tobytes(), "partition_orders")
        with cgutils.for_range_slice(builder, INT64(0), whole, INT64(lanes)) as (done, _):
            mask = INT64(0)
            for lane in range(lanes):
                value = builder.add(done, INT64(lane))
                for array in (source, column, table):
                    value = builder.zext(builder.load(builder.gep(array, [value])), INT64)
                mask = builder.add(mask, builder.shl(value, INT64(lane)))
            order = vector_pointer(builder, orders, builder.mul(mask, INT64(lanes)), ir.VectorType(INT8, lanes))
            order = builder.zext(builder.load(order, align=1), vector)
            own, sides = builder.load(vector_pointer(builder, source, done, vector), align=4), vector(None)
            for lane in map(INT32, range(lanes)):  # the compiler makes one permutation of this
                row = builder.extract_element(own, builder.extract_element(order, lane))
                sides = builder.insert_element(sides, row, lane)
            # It is written at both free ends. The other side's lanes fall in the middle, and are overwritten later.
            before = builder.load(lefts)
            for at in (before, builder.add(before, builder.sub(builder.sub(count, done), INT64(lanes)))):
                builder.store(sides, vector_pointer(builder, out, at, vector), align=4)
            builder.store(builder.add(before, builder.ctpop(mask)), lefts)
        return context.make_tuple(builder, signature.return_type, [whole, builder.load(lefts)])

    return types.UniTuple(types.int64, 2)(rows, codes, goes_left, target), generate


@intrinsic
def _transpose_square(
    _: Any, source: Any, start: Any, step: Any, target: Any, target_start: Any, target_step: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # Shuffles are cheap only within 128 bits, so parts of that size get to their places by being loaded there.
        side, element = 128 // source.dtype.bitwidth, context.get_data_type(source.dtype)
        cells, half = array_data(context, builder, source, args[0]), side // 2
        interleavings = [
            [lane // side * side + first + lane % side // 2 + lane % 2 * LANES for lane in range(LANES)]
            for first in (0, half)
        ]

        def joined(row: int, left: int, width: int) -> Any:
            if width > side:
                low, high = (joined(row + offset, left, width // 2) for offset in (0, width // 2))
                return shuffle(builder, low, high, range(width))
            at = builder.add(builder.add(args[1], builder.mul(args[2], INT64(row))), INT64(left))
            return builder.load(vector_pointer(builder, cells, at, ir.VectorType(element, side)), align=1)

        for left in range(0, LANES, side):
            rows = [joined(row, left, LANES) for row in range(side)]
            # Each interleaving rotates the bits of (row, lane) within a part by one, until row and lane are swapped.
            for _ in range(half.bit_length()):
                rows = [shuffle(builder, rows[i], rows[i + half], way) for i in range(half) for way in interleavings]
            for row, vector in enumerate(rows, left):
                at = builder.add(args[4], builder.mul(args[5], INT64(row)))
                builder.store(vector, _elements_at(context, builder, target, args[3], at), align=1)

    return types.void(source, types.int64, types.int64, target, types.int64, types.int64), generate


@device_function
def transpose_block(
    source: np.ndarray, step: int, target: np.ndarray, target_step: int, height: int, width: int
) -> None:
    """`target[j * target_step + i] = source[i * step + j]` for i below `height` and j below `width`."""
    if height < LANES or width < LANES:
        for j in range(width):
            for i in range(height):
                target[np.uint64(j * target_step + i)] = source[np.uint64(i * step + j)]
        return
    # The last square of a row or column overlaps the one before it.
    for top in range(0, height, LANES):
        i = min(top, height - LANES)
        for left in range(0, width, LANES):
            j = min(left, width - LANES)
            _transpose_square(source, i * step + j, step, target, j * target_step + i, target_step)


def transpose(source: np.ndarray, target: np.ndarray) -> None:
    """`target[:] = source.T`, for matrices whose rows are contiguous."""
    if source.size:
        _transpose_tiles(*_flat(source), *_flat(target), *source.shape)


def _flat(matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """The memory from the first cell to the last, and the step from row to row."""
    step, size = matrix.strides[0] // matrix.itemsize, matrix.itemsize
    return np.lib.stride_tricks.as_strided(matrix, [step * (len(matrix) - 1) + matrix.shape[1]], [size]), step


@kernel
def _transpose_tiles(
    source: np.ndarray, step: int, target: np.ndarray, target_step: int, height: int, width: int
) -> None:
    for top in range(0, height, _TRANSPOSE_TILE):
        for left in range(0, width, _TRANSPOSE_TILE):
            rows, columns = min(_TRANSPOSE_TILE, height - top), min(_TRANSPOSE_TILE, width - left)
            transpose_block(
                source[top * step + left :], step, target[left * target_step + top :], target_step, rows, columns
            )
