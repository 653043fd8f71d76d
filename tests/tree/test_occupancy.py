import numpy as np
import pytest

from distboost.jit import kernel
from distboost.tree import occupancy
from distboost.tree.occupancy import LINE_BINS, WORD_BINS, histogram_rows, mark_words
from tests.guards import guarded
from tests.tree.references import marked_lines

pytestmark = pytest.mark.kernel

NAMES = "mark_bins", "sum_and_subtract", "place_of_bin", "list_lines", "expand"
mark_bins, sum_and_subtract, place_of_bin, list_lines, expand = (kernel(getattr(occupancy, name)) for name in NAMES)
BINS = 2100
ROWS = histogram_rows(BINS)
MARKS = WORD_BINS * mark_words(ROWS)


@pytest.mark.parametrize("first, last", [(0, 0), (5, 5), (0, 1), (3, 5), (255, 257), (256, 512), (7, BINS)])
def test_a_range_of_bins_marks_just_their_lines(first, last):
    with guarded((ROWS, 2), np.int64) as histogram:
        mark_bins(histogram[MARKS:].ctypes.data, first, last)
    assert np.flatnonzero(marked_lines(histogram)).tolist() == sorted({bin // LINE_BINS for bin in range(first, last)})


def draw_histograms(rng, marks):
    built = np.zeros((*marks.shape[:-1], ROWS, 2), np.int64)
    built[..., :MARKS, :] = rng.integers(-99, 99, built[..., :MARKS, :].shape) * marks.repeat(LINE_BINS, -1)[..., None]
    built[..., MARKS:, :] = np.packbits(marks, -1, "little").view(np.int64).reshape(*marks.shape[:-1], -1, 2)
    return built


@pytest.mark.parametrize("sources, outputs", [(1, 1), (3, 2)])
@pytest.mark.parametrize("share", [0.01, 0.4, 1])
@pytest.mark.parametrize("first, last", [(0, BINS), (301, 1534)])
def test_compact_histograms_hold_the_sum_and_the_difference(sources, outputs, share, first, last):
    rng = np.random.default_rng(sources)
    marks = rng.random((sources, 2, outputs, MARKS // LINE_BINS)) < share
    marks[:, 0] |= marks[:, 1]
    built, first_word = draw_histograms(rng, marks), first // WORD_BINS
    words, (parent, child) = -(-last // WORD_BINS) - first_word, built.sum(axis=0)
    with (
        guarded((2, outputs, words * WORD_BINS, 2), np.int64, 7) as kept,
        guarded((2, words + 1, 2), np.int64, 7) as index,
    ):
        sum_and_subtract(built, 0, first_word, words, kept, index, 1, -1)
        sum_and_subtract(built, 1, first_word, words, kept, index, 0, 1)
    for slot, expected in enumerate([child, parent - child]):
        at, total = index[slot].ctypes.data - 16 * first_word, -(-last // LINE_BINS) - first // LINE_BINS
        for output in range(outputs):
            with guarded(total, np.uint32) as lines, guarded((total * LINE_BINS, 2), np.int64, 7) as dense:
                start = kept[slot, output, place_of_bin(at, first) // LINE_BINS * LINE_BINS :].ctypes.data
                expand(start, lines, list_lines(at, first, last, lines), total, dense.ctypes.data)
            np.testing.assert_array_equal(dense[first % LINE_BINS :][: last - first], expected[output, first:last])
            for low, high in np.sort(rng.integers(first, last + 1, (20, 2))):
                compact = kept[slot, output, place_of_bin(at, low) : place_of_bin(at, high)]
                assert compact.sum(axis=0).tolist() == expected[output, low:high].sum(axis=0).tolist()
