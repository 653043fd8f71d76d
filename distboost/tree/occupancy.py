"""Which bins of a histogram are occupied, so that a node costs what its rows hold and not what all bins hold.

A *line* is four bins, which fill a cache line. A histogram that is being built has all its bins, and after them a
*mark* for each line: one bit, 64 to a word. Lines without a mark are zero, so only marked ones are cleared, summed or
searched.

    | line 0 | line 1 | ... | line 63 | line 64 | ... | word 0 | word 1 | ... |

Once summed over the shards, a histogram is *compact*: it has only the marked lines, end to end. Its index has, for each
word, the marks and the number of marked lines before them. A child's marks must be among its parent's, so that
subtracting it leaves the parent's index valid.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from distboost.jit import device_function, formula, signed
from distboost.numerics.intrinsics import address, count_bits, load_word, store_word, trailing_zeros
from distboost.numerics.llvm import INT64, intrinsic

BIN_BYTES, LINE_BINS, WORD_BINS = 16, 4, 256
LINE_BYTES, WORD_BYTES = LINE_BINS * BIN_BYTES, WORD_BINS * BIN_BYTES
_BLOCK_WORDS = 8  # whose marks fill a line, so that every histogram of an array starts on one
_BLOCK_ROWS = _BLOCK_WORDS * WORD_BINS + LINE_BINS

_LINE_WORDS = ir.VectorType(INT64, 2 * LINE_BINS)


class _LineType(types.Type):
    def __init__(self) -> None:
        super().__init__("Line")


_LINE = _LineType()
register_model(_LineType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LINE_WORDS))


@intrinsic
def load_line(_: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], _LINE_WORDS.as_pointer()), align=8)

    return _LINE(types.int64), generate


@intrinsic
def zero_line(_: Any) -> Any:
    return _LINE(), lambda *_: _LINE_WORDS(None)


def _line_store(combine: Any) -> Any:
    def store(_: Any, at: Any, line: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            pointer = builder.inttoptr(args[0], _LINE_WORDS.as_pointer())
            value = combine(builder, builder.load(pointer, align=8), args[1]) if combine else args[1]
            builder.store(value, pointer, align=8)

        return types.void(types.int64, _LINE), generate

    return intrinsic(store)


store_line, add_line, subtract_line = map(_line_store, (None, ir.IRBuilder.add, ir.IRBuilder.sub))


@formula
def set_bin(histogram: int, position: int, g: int, h: int) -> None:
    store_word(histogram + BIN_BYTES * position, g)
    store_word(histogram + BIN_BYTES * position + 8, h)


def histogram_rows(bins: int) -> int:
    """The length of an int64[rows, 2] that holds so many bins and their marks."""
    return (bins // (_BLOCK_WORDS * WORD_BINS) + 1) * _BLOCK_ROWS


@formula
def mark_words(rows: int) -> int:
    """In a histogram of this length. The marks start at row `WORD_BINS * mark_words(rows)`."""
    return rows // _BLOCK_ROWS * _BLOCK_WORDS


def mark_all(histograms: np.ndarray) -> None:
    """For int64[..., rows, 2] that were filled by other means than `build_histogram`."""
    histograms[..., WORD_BINS * mark_words(histograms.shape[-2]) :, :] = -1


@formula
def marks_of(histogram: np.ndarray) -> int:
    """The address of the first word."""
    return address(histogram) + WORD_BYTES * mark_words(len(histogram))


@formula
def add_marks(marks: int, word: int, bits: int) -> None:
    store_word(marks + 8 * word, load_word(marks + 8 * word) | bits)


@formula
def mark_bin(marks: int, position: int) -> None:
    add_marks(marks, position >> 8, 1 << (position >> 2 & 63))


@formula
def mark_lines(marks: int, first: int, bits: int) -> None:
    """Of the 64 lines from that of the bin `first`, those that `bits` has."""
    shift = np.uint64(first >> 2 & 63)
    add_marks(marks, first >> 8, signed(np.uint64(bits) << shift))
    add_marks(marks, (first >> 8) + 1, signed(np.uint64(bits) >> np.uint64(1) >> (np.uint64(63) - shift)))


@device_function
def mark_bins(marks: int, first: int, last: int) -> None:
    for word in range(first >> 8, (last + WORD_BINS - 1) >> 8 if first < last else 0):
        add_marks(marks, word, marks_between(word, first, last))


@formula
def marks_between(word: int, first: int, last: int) -> int:
    """The marks of a word whose lines hold any of the bins `first` to `last`. There must be one."""
    low, high = max((first >> 2) - 64 * word, 0), min(((last - 1) >> 2) - 64 * word, 63)
    return (-1 << low) & ~(-2 << high)


@formula
def clear_histogram(histogram: np.ndarray) -> None:
    base, marks = address(histogram), marks_of(histogram)
    for word in range(mark_words(len(histogram))):
        bits = load_word(marks + 8 * word)
        store_word(marks + 8 * word, 0)
        while bits:
            store_line(base + WORD_BYTES * word + LINE_BYTES * trailing_zeros(bits), zero_line())
            bits &= bits - 1


@formula
def _rank(marks: int, before: int, line: int) -> int:
    """The place of one of a word's lines in a compact histogram."""
    return before + count_bits(marks & ((1 << line) - 1))


@formula
def place_of_bin(index: int, position: int) -> int:
    """Where a bin is in a compact histogram or, if its line has no mark, where the next marked one is."""
    entry, line = index + 16 * (position >> 8), position >> 2 & 63
    marks = load_word(entry)
    return LINE_BINS * _rank(marks, load_word(entry + 8), line) + (position & 3) * (marks >> line & 1)


@device_function
def sum_and_subtract(
    built: np.ndarray, job: int, first_word: int, words: int, kept: np.ndarray, index: np.ndarray, slot: int, other: int
) -> None:
    """Sum some words of `built[:, job]` into the compact `kept[slot]`, and subtract them from `kept[other]`, if any.

    `kept` is int64[slots, outputs, bins, 2], and `index` is int64[slots, more than `words`, 2].
    """
    sources, outputs, source_step, output_step = len(built), built.shape[2], built.strides[0], built.strides[2]
    start = address(built) + job * built.strides[1]
    start, marks = start + WORD_BYTES * first_word, start + WORD_BYTES * mark_words(built.shape[3]) + 8 * first_word
    own_index, other_index = address(index) + slot * index.strides[0], address(index) + max(other, 0) * index.strides[0]
    lines = 0
    for word in range(words):
        union = 0
        for source in range(sources):
            for output in range(outputs):
                union |= load_word(marks + source * source_step + output * output_step + 8 * word)
        store_word(own_index + 16 * word, union)
        store_word(own_index + 16 * word + 8, lines)
        other_marks, other_lines = load_word(other_index + 16 * word), load_word(other_index + 16 * word + 8)
        for output in range(outputs if union else 0):
            own = address(kept) + slot * kept.strides[0] + output * kept.strides[1]
            sibling = own + (other - slot) * kept.strides[0]
            for source in range(sources):
                step = source * source_step + output * output_step
                bits = load_word(marks + step + 8 * word) if source else union
                while bits:
                    line = trailing_zeros(bits)
                    amounts = load_line(start + step + WORD_BYTES * word + LINE_BYTES * line)
                    if source:
                        add_line(own + LINE_BYTES * _rank(union, lines, line), amounts)
                    else:
                        store_line(own + LINE_BYTES * _rank(union, lines, line), amounts)
                    if other >= 0:
                        subtract_line(sibling + LINE_BYTES * _rank(other_marks, other_lines, line), amounts)
                    bits &= bits - 1
        lines += count_bits(union)
    store_word(own_index + 16 * words, 0)
    store_word(own_index + 16 * words + 8, lines)


@device_function
def list_lines(index: int, first: int, last: int, lines: np.ndarray) -> int:
    """List the marked lines that hold any of the bins `first` to `last`, counted from that of the first."""
    count = 0
    for word in range(first >> 8, (last + WORD_BINS - 1) >> 8):
        bits = load_word(index + 16 * word) & marks_between(word, first, last)
        while bits:
            lines[np.uint64(count)] = 64 * word + trailing_zeros(bits) - (first >> 2)
            count, bits = count + 1, bits & (bits - 1)
    return count


@device_function
def expand(compact: int, lines: np.ndarray, count: int, total: int, target: int) -> None:
    """Write `total` lines: zeros, but for the first `count` of `lines`, which lie end to end at `compact`."""
    for line in range(total):
        store_line(target + LINE_BYTES * line, zero_line())
    for rank in range(count):
        store_line(target + LINE_BYTES * np.int64(lines[np.uint64(rank)]), load_line(compact + LINE_BYTES * rank))
