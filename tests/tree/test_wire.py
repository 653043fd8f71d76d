import numpy as np
import pytest

from distboost.tree.occupancy import LINE_BINS, WORD_BINS, histogram_rows, mark_words
from distboost.tree.wire import add_words, clear_histograms, most_words, pack
from tests.guards import guarded

pytestmark = pytest.mark.kernel

SOURCES, JOBS, OUTPUTS, BINS = 3, 4, 2, 1024
SHAPE = JOBS, OUTPUTS, histogram_rows(BINS), 2


def marks(histograms):
    """A view of the marks, as bytes."""
    return histograms[..., WORD_BINS * mark_words(SHAPE[2]) :, :].reshape(*histograms.shape[:-2], -1).view(np.uint8)


def marked_lines(histograms):
    return np.unpackbits(marks(histograms), axis=-1, bitorder="little")[..., : BINS // LINE_BINS].astype(bool)


def draw(bits, density):
    """Some lines are marked though they hold nothing, as when their sums cancel."""
    rng, built = np.random.default_rng(0), np.zeros((SOURCES, *SHAPE), np.int64)
    used = rng.random((SOURCES, JOBS, OUTPUTS, BINS)) < density
    lines = np.packbits(used.reshape(*used.shape[:3], -1, LINE_BINS).any(axis=-1), axis=-1, bitorder="little")
    marks(built)[..., : lines.shape[-1]] = lines
    built[..., :BINS, :] = rng.integers(-(2**bits), 2**bits, (*used.shape, 2)) * used[..., None]
    built[..., 100:110, :] = 0
    return built


def send(built, jobs, first, last):
    """The number of words. What arrives must be the sum, with the marks of all sources."""
    with guarded(most_words(jobs * OUTPUTS, last - first), np.int64) as words, guarded(SHAPE, np.int64) as total:
        used = pack(built, jobs, first, last, words)
        for _ in range(2):
            add_words(words[:used].copy(), total)
        expected, lines = np.zeros((JOBS, OUTPUTS, BINS, 2), np.int64), np.zeros_like(marked_lines(total))
        expected[:jobs, :, first:last] = 2 * built[:, :jobs, :, first:last].sum(axis=0)
        own = np.unique(np.arange(first, last) // LINE_BINS)
        lines[:jobs, :, own] = marked_lines(built).any(axis=0)[:jobs, :, own]
        np.testing.assert_array_equal(total[:, :, :BINS], expected)
        np.testing.assert_array_equal(marked_lines(total), lines)
        clear_histograms(total)
        assert not total.any()
    return used


@pytest.mark.parametrize("bits", [10, 28, 30, 59])
@pytest.mark.parametrize("density", [0, 0.01, 0.2, 0.6, 1])
def test_the_sum_over_the_sources_arrives_exactly(bits, density):
    for first, last in [(0, BINS), (7, 7), (13, 301), (255, 257), (1023, 1024)]:
        send(draw(bits, density), 3, first, last)


def test_small_sums_take_half_the_words_and_empty_bins_almost_none():
    bins = JOBS * OUTPUTS * BINS
    assert 1.9 * bins < send(draw(59, 1), JOBS, 0, BINS) < 2.1 * bins
    assert 0.9 * bins < send(draw(20, 1), JOBS, 0, BINS) < 1.1 * bins
    assert send(draw(20, 0.01), JOBS, 0, BINS) < 0.05 * bins
    assert send(draw(20, 0), JOBS, 0, BINS) == 0
