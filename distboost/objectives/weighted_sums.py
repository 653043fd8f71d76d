"""Weighted sums and means over the rows of all shards. They are exact, and so the same for any sharding."""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np

from distboost.data.distributed_rows import ScoredRows, cached_per_shard
from distboost.jit import interleaved, kernel, kernel_factory
from distboost.numerics.exact_sums import CHUNK, SUM_SIZE, add_and_clear, add_sums, exact_sum, to_float
from distboost.objectives.base import LabelColumns, label_at


@functools.singledispatch
@cached_per_shard
def weight_sum(part: ScoredRows) -> np.ndarray:
    """A shard's total weight, as an exact sum."""
    return exact_sum(np.array(part.targets.rows) if part.targets.weight is None else part.targets.weight)


def weight_scale(weight_sums: Iterable[np.ndarray]) -> float:
    """From each shard's `weight_sum`: the power of two that turns weights into integers whose total fits int64."""
    return math.ldexp(1.0, 61 - math.frexp(to_float(add_sums(weight_sums)))[1])


@functools.singledispatch
def term_sum(
    part: ScoredRows,
    term: Callable[..., float],
    score: np.ndarray,
    label: LabelColumns,
    constants: tuple[float, ...] = (),
    first: int = 0,
) -> np.ndarray:
    """The exact weighted sum of `term(score, *label, *constants)`. The scores begin at row `first`."""
    digits = np.empty(SUM_SIZE, np.int64)
    add_terms(part, term, score, label, constants, first, digits, clear=True)
    return digits


def add_terms(
    part: ScoredRows,
    term: Callable[..., float],
    score: np.ndarray,
    label: LabelColumns,
    constants: tuple[float, ...],
    first: int,
    digits: np.ndarray,
    clear: bool,
) -> None:
    """Add `term_sum` to `digits`, which are first cleared if `clear`."""
    _sum_kernel(term)(score, first, label, part.targets.weight, constants, _term_buffer(part), digits, clear)


@cached_per_shard
def _term_buffer(part: ScoredRows) -> np.ndarray:
    return np.empty(CHUNK)


def ratios(sums: Iterable[np.ndarray]) -> list[float]:
    """Add up the shards' int64[count + 1, SUM_SIZE], and divide each total by the last. If that is 0, give NaN."""
    *numerators, denominator = map(to_float, add_sums(sums))
    return [numerator / denominator if denominator else math.nan for numerator in numerators]


@kernel_factory
def _sum_kernel(term: Callable[..., float]) -> Callable[..., None]:
    """The kernel that adds the weighted `term(score, *label, *constants)` of each row to an exact sum."""

    def add(
        score: np.ndarray,
        first: int,
        label: LabelColumns,
        weight: np.ndarray | None,
        constants: tuple[float, ...],
        terms: np.ndarray,
        digits: np.ndarray,
        clear: bool,
    ) -> None:
        for place in range(SUM_SIZE if clear else 0):
            digits[place] = 0
        for start in range(0, len(score), CHUNK):
            count = min(CHUNK, len(score) - start)
            for i in range(count):
                row = np.uint64(first + start + i)
                value = term(np.float64(score[np.uint64(start + i)]), *(label_at(label, row) + constants))
                if weight is not None:
                    # A row of weight zero is ignored, even if its term is not finite.
                    value = value * weight[row] if weight[row] > 0 else 0.0
                terms[i] = value
            add_and_clear(digits, terms[:count])

    return kernel(interleaved(add))
