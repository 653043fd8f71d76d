"""A quick parser for chunks of CSV whose rows are single lines. It gives the same bits as pyarrow.

It finds the cells, converts plain decimals, and gives equal cells of text one code. pyarrow converts all other numbers
and each distinct text, so the rules for missing values, quotes and UTF-8 are only ever pyarrow's.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types

from distboost.jit import formula, kernel, signed
from distboost.numerics.intrinsics import address, load_byte
from distboost.numerics.llvm import INT8, INT32, INT64, broadcast, intrinsic
from distboost.numerics.randomness import GOLDEN_RATIO

# Converts lines that each hold a delimiter and one cell, or gives None if a cell does not have the type.
Convert = Callable[[np.ndarray, pa.DataType], pa.Array | None]

_QUOTE, _FEED, _RETURN, _MINUS, _PLUS, _E, _ZERO = b'"\n\r-+e0'
_LOWER_CASE = 0x20
_BLOCK = 64  # bytes that are searched at once
_TILE = 64  # rows whose text stays in the cache while their columns are converted

_u64: Any = np.uint64
_LONGEST_NUMBER = 32  # bytes
_MOST_POWER = 22  # of ten that float64 holds exactly
_POWERS = np.array([float(10**power) for power in range(_MOST_POWER + 1)])
_EXACT_INTEGERS = _u64(2**53)
_SPARE_BITS = _u64(2**11 - 1)


class Cells:
    """Where the cells of a chunk are."""

    def __init__(self, data: np.ndarray, bounds: np.ndarray, delimiter: int, convert: Convert) -> None:
        self._data, self._delimiter, self._convert = data, delimiter, convert
        self._bounds = bounds  # int32[rows, columns + 1]: the byte before each cell, and the one after the last
        self.rows = len(bounds)

    @staticmethod
    def find(chunk: bytes, columns: int, delimiter: str, blanks: bytes, convert: Convert) -> "Cells | None":
        """None if a row has another number of cells, or has a line break in it. Lines of only `blanks` are skipped."""
        data = _with_margins(chunk, b"\n")
        most_rows = min(int(np.count_nonzero(data == _FEED)), len(data) // columns)
        bounds, is_blank = np.empty((most_rows + 1, columns + 1), np.int32), np.zeros(256, bool)
        is_blank[list(blanks)] = True
        rows = _find_cells(data, len(chunk) + 1, ord(delimiter), is_blank, bounds)
        return None if rows < 0 else Cells(data, bounds[:rows], ord(delimiter), convert)

    def numbers(self, columns: Sequence[int], decimal: str) -> np.ndarray | None:
        """float64[columns, rows], with NaN for missing values. None if a cell is not a number."""
        positions = np.array(columns, np.int64)
        values, left = np.empty((len(columns), self.rows)), np.empty(len(columns) * self.rows, np.int32)
        left = left[: _convert_decimals(self._data, self._bounds, positions, ord(decimal), values, left)]
        if len(left):
            column, row = np.divmod(left, self.rows)
            if (converted := self._converted(row, positions[column], pa.float64())) is None:
                return None
            values.reshape(-1)[left] = converted.to_numpy(zero_copy_only=False)
        return values

    def texts(self, columns: Sequence[int]) -> list[pa.Array] | None:
        """A dictionary array for each column. None if a cell is not UTF-8."""
        if not columns:
            return []
        codes, first_rows = np.empty((len(columns), self.rows), np.int32), np.empty(self.rows, np.int32)
        slots = np.empty(2 << self.rows.bit_length(), np.int32)
        distinct = []
        for column, own in zip(columns, codes, strict=True):
            distinct.append(first_rows[: _code_cells(self._data, self._bounds, column, slots, own, first_rows)].copy())
        sizes = list(map(len, distinct))
        if (text := self._converted(np.concatenate(distinct), np.repeat(columns, sizes), pa.string())) is None:
            return None
        # A slice would be stored with the whole of its array.
        names = (pa.concat_arrays([text[end - size : end]]) for size, end in zip(sizes, np.cumsum(sizes), strict=True))
        return [pa.DictionaryArray.from_arrays(*pair, safe=False) for pair in zip(codes, names, strict=True)]

    def _converted(self, rows: np.ndarray, columns: np.ndarray, data_type: pa.DataType) -> pa.Array | None:
        if not len(rows):
            return pa.array([], data_type)
        starts, ends = self._bounds[rows, columns] + 1, self._bounds[rows, columns + 1]
        lines = np.empty((ends - starts).sum() + 2 * len(rows), np.uint8)
        _write_lines(self._data, starts, ends, self._delimiter, lines)
        return self._convert(lines, data_type)


def scan_quotes(data: bytes, size: int, delimiter: str) -> tuple[int, bool] | None:
    """In the first `size` bytes, which end a line: where the last whole row ends, and whether a delimiter is quoted.

    None unless every quote opens a cell, closes one, or is doubled within one.
    """
    end, has_quoted_delimiter = _scan_quotes(_with_margins(memoryview(data)[:size]), size, ord(delimiter))
    return None if end < 0 else (end, has_quoted_delimiter)


def _with_margins(*text: bytes | memoryview) -> np.ndarray:
    """Vectors can be loaded around every byte of the result."""
    return np.frombuffer(b"".join([bytes(_BLOCK), *text, bytes(_BLOCK)]), np.uint8)[_BLOCK:]


@kernel
def _scan_quotes(data: np.ndarray, size: int, delimiter: int) -> tuple[int, bool]:
    """Each word has a bit for each byte of a block. A byte is quoted if an odd number of quotes lead up to it."""
    text, one, last = address(data), _u64(1), _u64(_BLOCK - 1)
    quoted, marks, closing, quoted_delimiters, end = _u64(0), one << last, _u64(0), _u64(0), 0
    for block in range(0, size, _BLOCK):
        quotes, delimiters = _equal_bytes(text + block, _QUOTE), _equal_bytes(text + block, delimiter)
        breaks = _equal_bytes(text + block, _FEED) | _equal_bytes(text + block, _RETURN)
        quoted = quotes ^ (quoted >> last)
        for shift in range(6):
            quoted ^= quoted << _u64(1 << shift)
        after_mark, after_closing = marks >> last, closing >> last
        marks, closing = quotes | delimiters | breaks, quotes & ~quoted
        if quotes & quoted & ~(marks << one | after_mark) or (closing << one | after_closing) & ~marks:
            return -1, False
        quoted_delimiters |= delimiters & quoted
        row_ends = breaks & ~quoted
        while row_ends:
            end = block + _trailing_zeros(row_ends) + 1
            row_ends &= row_ends - one
    return end, quoted_delimiters != 0


@kernel
def _find_cells(data: np.ndarray, size: int, delimiter: int, is_blank: np.ndarray, bounds: np.ndarray) -> int:
    """The number of rows, or -1. As in pyarrow, a quote opens only at the start of a cell."""
    text, columns = address(data), bounds.shape[1] - 1
    row, column, line_start, cell_start, quoted, closed_at = 0, 0, 0, 0, False, -2
    for block in range(0, size, _BLOCK):
        marks = _equal_bytes(text + block, delimiter) | _equal_bytes(text + block, _QUOTE)
        marks |= _equal_bytes(text + block, _FEED) | _equal_bytes(text + block, _RETURN)
        while marks:
            at = block + _trailing_zeros(marks)
            marks &= marks - _u64(1)
            byte = load_byte(text + at)
            if byte == delimiter:
                if not quoted:
                    column, cell_start = min(column + 1, columns), at + 1
                    bounds[_u64(row), _u64(column)] = at
            elif byte == _QUOTE:
                if quoted:
                    quoted, closed_at = False, at
                else:
                    quoted = at == cell_start or at == closed_at + 1
            elif quoted or (byte == _RETURN and load_byte(text + at + 1) != _FEED):
                return -1
            elif byte == _FEED:
                first, end = line_start, at - (load_byte(text + at - 1) == _RETURN)
                while first < end and is_blank[load_byte(text + first)]:
                    first += 1
                if first < end:
                    if column != columns - 1:
                        return -1
                    bounds[row, 0], bounds[row, columns] = line_start - 1, end
                    row += 1
                column, line_start, cell_start = 0, at + 1, at + 1
    return row


@kernel
def _convert_decimals(
    data: np.ndarray, bounds: np.ndarray, columns: np.ndarray, point: int, values: np.ndarray, left: np.ndarray
) -> int:
    """The places in `values` of the cells that it leaves unconverted go to `left`. Returns their count."""
    text, rows, count = address(data), len(bounds), 0
    for tile in range(0, rows, _TILE):
        for index in range(len(columns)):
            column = _u64(columns[index])
            for row in range(_u64(tile), _u64(min(tile + _TILE, rows))):
                start, end = text + bounds[row, column] + 1, text + bounds[row, column + _u64(1)]
                if load_byte(start) == _QUOTE and end > start + 1 and load_byte(end - 1) == _QUOTE:
                    start, end = start + 1, end - 1
                value, converted = _decimal(start, end, point)
                values[_u64(index), row] = value
                if not converted:
                    left[count] = index * rows + signed(row)
                    count += 1
    return count


@formula
def _decimal(start: int, end: int, point: int) -> tuple[float, bool]:
    """The float64 nearest to a cell such as -1.25 or 3e-05, and whether that is certain. An empty cell is NaN."""
    if start == end:
        return np.nan, True
    negative = load_byte(start) == _MINUS
    start += negative
    digits, power = _digits(start, end, point)
    if power < 0 and end - start > 4 and load_byte(end - 4) | _LOWER_CASE == _E:
        digits, power = _digits(start, end - 4, point)
        exponent, fault = _digits(end - 2, end, _FEED)
        sign = (load_byte(end - 3) == _MINUS) - (load_byte(end - 3) == _PLUS)
        power = power + sign * signed(exponent) if sign and min(power, fault) >= 0 else -1
    if _u64(power) > _u64(_MOST_POWER):
        return 0.0, False
    value, certain = _quotient(digits, _POWERS[_u64(power)])
    return value * (1 - 2 * negative), certain


@formula
def _digits(start: int, end: int, point: int) -> tuple[Any, int]:
    """The digits as a 64-bit integer, and how many follow the point. That is -1 if they cannot be read so."""
    first, second, third, fourth, places = _groups_of_digits(end, min(end - start, _LONGEST_NUMBER), point)
    fits = (end - start <= _LONGEST_NUMBER) & (first == 0) & (second < 1000)
    return _u64(second) * _u64(10**16) + _u64(third * 10**8 + fourth), places if fits else -1


@formula
def _quotient(digits: Any, scale: float) -> tuple[float, bool]:
    """Division rounds correctly if both sides are exact. For more digits, the exact remainder corrects it."""
    if digits <= _EXACT_INTEGERS:
        return signed(digits) / scale, True
    high, low = float(digits & ~_SPARE_BITS), float(digits & _SPARE_BITS)
    rough = high / scale
    correction = (_multiply_add(-rough, scale, high) + low) / scale
    # The correction is itself rounded, which matters only very near the middle between two floats.
    value = rough + correction * (1 + 2.0**-48)
    return value, value == rough + correction * (1 - 2.0**-48)


@kernel
def _code_cells(
    data: np.ndarray, bounds: np.ndarray, column: int, slots: np.ndarray, codes: np.ndarray, first_rows: np.ndarray
) -> int:
    """Number a column's distinct cells as they turn up, with `slots` as a hash table. Returns their count."""
    text, last_slot, count = address(data) + 1, len(slots) - 1, 0
    for slot in range(len(slots)):
        slots[slot] = -1
    for row in range(len(bounds)):
        start, size = text + bounds[row, column], bounds[row, column + 1] - bounds[row, column] - 1
        slot = _hash(start, size) & last_slot
        while slots[slot] >= 0:
            other = first_rows[slots[slot]]
            before, after = bounds[other, column], bounds[other, column + 1]
            if after - before - 1 == size and _are_equal(start, text + before, size):
                break
            slot = (slot + 1) & last_slot
        if slots[slot] < 0:
            slots[slot], first_rows[count] = count, row
            count += 1
        codes[row] = slots[slot]
    return count


@formula
def _hash(start: int, size: int) -> int:
    mixed = _u64(size)
    for at in range(0, size, 8):
        mixed = (mixed ^ _first_bytes(_load_word(start + at), min(size - at, 8))) * GOLDEN_RATIO
        mixed ^= mixed >> _u64(32)
    return signed(mixed * GOLDEN_RATIO >> _u64(32))


@formula
def _are_equal(one: int, other: int, size: int) -> bool:
    for at in range(0, size, 8):
        if _first_bytes(_load_word(one + at) ^ _load_word(other + at), min(size - at, 8)):
            return False
    return True


@formula
def _first_bytes(word: Any, count: int) -> Any:
    """Shift out all later bytes. It takes two steps, since a shift by all 64 bits is undefined."""
    return word << _u64(32 - 4 * count) << _u64(32 - 4 * count)


@kernel
def _write_lines(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, delimiter: int, lines: np.ndarray) -> None:
    at = 0
    for cell in range(len(starts)):
        lines[at] = delimiter  # so that an empty cell is not a blank line
        for place in range(starts[cell], ends[cell]):
            at += 1
            lines[_u64(at)] = data[_u64(place)]
        lines[at + 1] = _FEED
        at += 2


@intrinsic
def _equal_bytes(_: Any, at: Any, byte: Any) -> Any:
    """A bit for each of the 64 bytes at an address: whether it is this one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = builder.load(builder.inttoptr(args[0], ir.VectorType(INT8, _BLOCK).as_pointer()), align=1)
        found = builder.icmp_unsigned("==", block, broadcast(builder, builder.trunc(args[1], INT8), _BLOCK))
        return builder.bitcast(found, INT64)

    return types.uint64(types.int64, types.int64), generate


@intrinsic
def _groups_of_digits(_: Any, end: Any, size: Any, point: Any) -> Any:
    """The `size` bytes before `end`, less the point, as four numbers of eight digits, and the digits after the point.

    The last is -1 if there is no digit, or if there is anything else.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width, text_type = _LONGEST_NUMBER, ir.VectorType(INT8, _LONGEST_NUMBER)

        def each(number: Any) -> Any:
            return broadcast(builder, builder.trunc(number, INT8), width)

        def load(distance: int) -> Any:
            start = builder.sub(args[0], INT64(distance))
            return builder.load(builder.inttoptr(start, text_type.as_pointer()), align=1)

        def among_last(count: Any) -> Any:
            return builder.icmp_signed("<", text_type(list(reversed(range(width)))), each(count))

        text, size = load(width), builder.trunc(args[1], INT32)
        points = builder.bitcast(builder.and_(builder.icmp_signed("==", text, each(args[2])), among_last(size)), INT32)
        places, has_point = builder.ctlz(points, ir.IntType(1)(0)), builder.icmp_signed("!=", points, INT32(0))
        size = builder.sub(size, builder.zext(has_point, INT32))
        text = builder.select(among_last(places), text, load(width + 1))  # the bytes before the point move up to it
        digits = builder.select(among_last(size), builder.sub(text, each(INT32(_ZERO))), text_type(None))
        others = builder.bitcast(builder.icmp_unsigned(">", digits, each(INT32(9))), INT32)
        valid = builder.and_(builder.icmp_signed("==", others, INT32(0)), builder.icmp_signed(">", size, INT32(0)))
        for count in (1, 2, 4):  # join each two neighbours of this many digits
            pairs = ir.VectorType(ir.IntType(16 * count), width // (2 * count))
            mask, scale, bits = (pairs([number] * pairs.count) for number in (256**count - 1, 10**count, 8 * count))
            digits = builder.bitcast(digits, pairs)
            digits = builder.add(builder.mul(builder.and_(digits, mask), scale), builder.lshr(digits, bits))
        places = builder.select(valid, builder.select(has_point, builder.zext(places, INT64), INT64(0)), INT64(-1))
        groups = [builder.extract_element(digits, INT32(group)) for group in range(4)]
        return context.make_tuple(builder, signature.return_type, [*groups, places])

    return types.UniTuple(types.int64, 5)(types.int64, types.int64, types.int64), generate


@intrinsic
def _load_word(_: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], INT64.as_pointer()), align=1)

    return types.uint64(types.int64), generate


@intrinsic
def _trailing_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


@intrinsic
def _multiply_add(_: Any, one: Any, other: Any, added: Any) -> Any:
    """`one * other + added` with a single rounding, on every CPU."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fma(*args)

    return types.float64(types.float64, types.float64, types.float64), generate
