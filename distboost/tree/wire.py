"""Histograms as they are sent: without their empty bins, and with small sums in half the bytes.

A message is int64 words. For each word of marks that is not empty (see `occupancy.py`), it has:

    | histogram << 36 | word << 4 | which runs are wide |    | the marks |    | run |  | run | ...

A *run* is 16 of the marked lines, or those that are left: a word with a bit for each of their bins that follows, and
then those bins. A bin of a wide run is two words. In the runs of small nodes, which are most, its two sums fit one.
"""

from typing import Any

import numpy as np

from distboost.jit import formula, kernel, signed
from distboost.numerics.exact_sums import add_packed
from distboost.numerics.intrinsics import address, load_word, trailing_zeros
from distboost.tree.occupancy import (
    BIN_BYTES,
    LINE_BINS,
    LINE_BYTES,
    WORD_BINS,
    WORD_BYTES,
    add_line,
    add_marks,
    clear_histogram,
    load_line,
    marks_between,
    marks_of,
    store_line,
)

_RUN_BINS = 64
_HEADER_WORDS = 2
_NEARLY_FULL = 56  # with this many bins of a run in use, all are sent, which is quicker at both ends
_ONE = np.uint64(1)


def most_words(histograms: int, bins: int) -> int:
    """The room that `pack` needs. The bins may begin and end within a line."""
    headers = (_HEADER_WORDS + WORD_BINS // _RUN_BINS) * (bins // WORD_BINS + 2)
    return histograms * (headers + 2 * (bins + 2 * LINE_BINS))


@kernel
def pack(built: np.ndarray, jobs: int, first: int, last: int, words: np.ndarray) -> int:
    """Bins `first` to `last` of the sum of `built[source, :jobs]` over the sources. Returns the number of words."""
    used, sources, outputs, step = 0, len(built), built.shape[2], built.strides[0]
    for number in range(jobs * outputs if first < last else 0):
        histogram = built[0, number // outputs, number % outputs]
        for word in range(first // WORD_BINS, (last - 1) // WORD_BINS + 1):
            marks = 0
            for source in range(sources):
                marks |= load_word(marks_of(histogram) + source * step + 8 * word)
            marks &= marks_between(word, first, last)
            if not marks:
                continue
            header, used, run = used, used + _HEADER_WORDS, 0
            words[header], words[header + 1] = number << 36 | word << 4, marks
            while marks:
                cells, count = words[used + 1 :], 0
                while marks and count < _RUN_BINS:
                    line, target = trailing_zeros(marks), address(cells) + BIN_BYTES * count
                    at = address(histogram) + WORD_BYTES * word + LINE_BYTES * line
                    store_line(target, load_line(at))
                    for source in range(1, sources):
                        add_line(target, load_line(at + source * step))
                    start = WORD_BINS * word + LINE_BINS * line
                    for i in range(LINE_BINS if start < first or start + LINE_BINS > last else 0):
                        if not first <= start + i < last:
                            cells[2 * (count + i)] = cells[2 * (count + i) + 1] = 0
                    marks, count = marks & (marks - 1), count + LINE_BINS
                words[used], kept, is_wide = _shorten(cells, count)
                words[header] |= is_wide << run
                used, run = used + 1 + (kept << is_wide), run + 1
    return used


@formula
def _shorten(cells: np.ndarray, count: int) -> tuple[int, int, int]:
    """Turn a run's pairs into what is sent, in place. Returns its bits, their number, and 1 if it is wide."""
    bits = kept = excess = 0
    for i in range(np.uint64(count)):
        g, h = cells[i + i], cells[i + i + _ONE]
        in_use = signed((g | h) != 0)
        bits, kept, excess = bits | in_use << signed(i), kept + in_use, excess | (g + 2**30) | (h + 2**30)
    is_wide = signed(excess >> 31 != 0)
    if kept >= _NEARLY_FULL and count == _RUN_BINS:
        for i in range(np.uint64(0 if is_wide else _RUN_BINS)):
            cells[i] = (cells[i + i] << 32) + cells[i + i + _ONE]
        return -1, _RUN_BINS, is_wide
    at = np.uint64(0)
    for i in range(np.uint64(count)):
        g, h = cells[i + i], cells[i + i + _ONE]
        if is_wide:
            cells[at + at], cells[at + at + _ONE] = g, h
        else:
            cells[at] = (g << 32) + h
        at += np.uint64((g | h) != 0)
    return bits, kept, is_wide


@kernel
def add_words(words: np.ndarray, histograms: np.ndarray) -> None:
    """Add a message to int64[jobs, outputs, rows, 2], marks and all."""
    used, outputs = 0, histograms.shape[1]
    while used < len(words):
        header, marks, used = words[used], words[used + 1], used + _HEADER_WORDS
        histogram, word = histograms[(header >> 36) // outputs, (header >> 36) % outputs], header >> 4 & 0xFFFFFFFF
        add_marks(marks_of(histogram), word, marks)
        cells = histogram[WORD_BINS * word :].flat
        while marks:
            bits, is_wide, sent = words[used], header & 1, words[used + 1 :]
            at, line = np.uint64(0), trailing_zeros(marks)
            if bits == -1 and marks >> line & 0xFFFF == 0xFFFF:  # neighbouring bins, as in most of a large node
                _add_run(histogram[WORD_BINS * word + LINE_BINS * line :].flat, sent, is_wide)
                at, marks = np.uint64(_RUN_BINS), marks & ~(0xFFFF << line)
            else:
                for _ in range(_RUN_BINS // LINE_BINS):
                    own, start = bits & 15, LINE_BINS * trailing_zeros(marks) if marks else 0
                    while own:
                        i: Any = np.uint64(start + trailing_zeros(own))
                        if is_wide:
                            cells[i + i] += sent[at + at]
                            cells[i + i + _ONE] += sent[at + at + _ONE]
                        else:
                            add_packed(cells, i, sent[at])
                        at, own = at + _ONE, own & (own - 1)
                    bits, marks = bits >> LINE_BINS, marks & (marks - 1)
            used, header = used + 1 + (signed(at) << is_wide), header >> 1


@formula
def _add_run(cells: np.flatiter, sent: np.ndarray, is_wide: int) -> None:
    for i in range(np.uint64(2 * _RUN_BINS * is_wide)):
        cells[i] += sent[i]
    for i in range(np.uint64(0 if is_wide else _RUN_BINS)):
        add_packed(cells, i, sent[i])


@kernel
def clear_histograms(histograms: np.ndarray) -> None:
    """Make int64[jobs, outputs, rows, 2] ready for `add_words`."""
    for job in range(len(histograms)):
        for output in range(histograms.shape[1]):
            clear_histogram(histograms[job, output])
