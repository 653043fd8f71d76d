"""The SHAP summary: the features by their mean absolute SHAP value, each with a dot for each sampled row."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from distboost.model.model import Model
from distboost.report.charts import Axis
from distboost.report.sample import Sample, explained_features

SHOWN_FEATURES = 15
WIDTH, HEIGHT = 600, 34  # of a feature's dots, in the units of the SVG
SHADES = 5  # from the lowest values of a feature to its highest
_DOTS, _DOTS_OF_SEVERAL_OUTPUTS = 600, 300
_DOT = 4  # dots that are closer than this are piled up
_LAYER = 100  # dots of one shade are drawn together, but only so many rows', or the last shade would hide the others
_LEAST_ROWS_OF_A_CATEGORY = 5


class FeatureDots(NamedTuple):
    name: str
    mean_size: float
    remark: str
    dots: list[tuple[int | None, list[str]]]  # a shade, or None for no order, and its points as "x,y"


class ShapSummary(NamedTuple):
    axis: Axis
    features: list[FeatureDots]
    hidden: int
    width: int = WIDTH
    height: int = HEIGHT


def mean_sizes(sample: Sample) -> np.ndarray:
    """float64[outputs, features]."""
    total = np.zeros(sample.contributions.shape[1:])
    for weight, contributions in zip(sample.weights, sample.contributions, strict=True):
        total += weight * np.abs(contributions)
    return total / sample.weights.sum()


def shap_summaries(model: Model, sample: Sample, outputs: list[int]) -> dict[int, ShapSummary]:
    """By output. Empty if there is nothing to explain."""
    if not sample.contributions.size:
        return {}
    features, sizes = explained_features(model).tolist(), mean_sizes(sample)
    count = min(_DOTS if len(outputs) == 1 else _DOTS_OF_SEVERAL_OUTPUTS, len(sample.weights))
    rows = np.random.default_rng(0).permutation(len(sample.weights))[:count]
    summaries = {}
    for output in outputs:
        top = np.argsort(-sizes[output], kind="stable")[:SHOWN_FEATURES].tolist()
        contributions = np.nan_to_num(sample.contributions[:, output][:, top], posinf=0, neginf=0)
        axis, shown = Axis.around(np.append(contributions[rows], 0), 10, WIDTH - 10), []
        for place, own in zip(top, contributions.T, strict=True):
            feature, values = features[place], sample.values[:, place]
            is_category = model.schema.is_categorical(feature)
            remark = _extreme_categories(model, feature, values, own) if is_category else ""
            dots = _dots(axis, own[rows], [None] * count if is_category else _shades(values[rows]))
            shown.append(FeatureDots(model.feature_name(feature), sizes[output, place], remark, dots))
        summaries[output] = ShapSummary(axis, shown, len(features) - len(top))
    return summaries


def _shades(values: np.ndarray) -> list[int | None]:
    """By rank, so that outliers do not leave all other values with one shade."""
    present = np.sort(values[~np.isnan(values)])
    if not len(present):
        return [None] * len(values)
    ranks = present.searchsorted(values, "left") + present.searchsorted(values, "right")
    known = ranks[~np.isnan(values)]
    shades = (ranks - known.min()) * SHADES // (np.ptp(known) + 1)
    return [None if np.isnan(value) else int(shade) for value, shade in zip(values, shades, strict=True)]


def _dots(axis: Axis, contributions: np.ndarray, shades: list[int | None]) -> list[tuple[int | None, list[str]]]:
    """Dots in one place go above and below the middle in turn, so the height shows how many there are."""
    xs = [axis.position(value) for value in contributions.tolist()]
    piles: dict[float, int] = defaultdict(int)
    heights = []
    for x in xs:
        piles[x // _DOT] += 1
        heights.append(piles[x // _DOT] // 2 * (-1) ** piles[x // _DOT])
    step = min((HEIGHT / 2 - _DOT) / (max(heights) or 1), _DOT / 2)
    layers: dict[tuple[int, int | None], list[str]] = defaultdict(list)
    for row, (x, height, shade) in enumerate(zip(xs, heights, shades, strict=True)):
        layers[row // _LAYER, shade].append(f"{x},{HEIGHT / 2 + step * height:.1f}")
    return [(shade, points) for (_, shade), points in layers.items()]


def _extreme_categories(model: Model, feature: int, codes: np.ndarray, contributions: np.ndarray) -> str:
    """Categories have no order that a shade could show, so the two with the extreme mean values are named."""
    names, present = model.schema.categories.get(feature, ()), ~np.isnan(codes)
    found, places, rows = np.unique(codes[present], return_inverse=True, return_counts=True)
    common = rows >= _LEAST_ROWS_OF_A_CATEGORY
    if common.sum() < 2:
        return ""
    means = (np.bincount(places, contributions[present]) / rows)[common]
    ends = found[common][[means.argmin(), means.argmax()]]
    low, high = (names[int(code)] if 0 <= code < len(names) else f"{code:g}" for code in ends)
    return f"lowest for {low}, highest for {high}" if np.ptp(means) else ""
