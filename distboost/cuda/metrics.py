"""Row-wise metrics on the GPU: the CPU's own formulas, and its exact sums."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from numba import float64, int64

from distboost.cuda.gradients import normaliser
from distboost.cuda.state import DeviceSet
from distboost.device.gpu import Array
from distboost.device.language import SLOTS, Kernel, cuda, gpu_kernel
from distboost.metrics.base import Metric
from distboost.metrics.classification import MulticlassError, MulticlassLogLoss
from distboost.metrics.rowwise import MeanLoss
from distboost.numerics.elementary import exp
from distboost.numerics.exact_sums import SUM_SIZE, add_and_clear
from distboost.objectives.base import Objective
from distboost.objectives.weighted_sums import term_sum

_TERMS = 32  # that a thread gathers before it adds them


def can_measure(metric: Metric) -> bool:
    if isinstance(metric, MulticlassLogLoss | MulticlassError):
        return True
    return isinstance(metric, MeanLoss) and type(metric.objective).fill_scores is Objective.fill_scores


def measure_all(part: DeviceSet, metrics: Sequence[MeanLoss]) -> list[np.ndarray]:
    # A metric that measures in its own way does so on the margins, through `term_sum`.
    return [_measure(part, each) if type(each).measure is MeanLoss.measure else each.measure(part) for each in metrics]


def _measure(part: DeviceSet, metric: MeanLoss) -> np.ndarray:
    label, gpu = metric.labels_for(part), part.rows.gpu
    score, total = part.rows.space.array("scores", (1, part.rows.count), np.float32)[0], np.zeros(SUM_SIZE, np.int64)
    outputs = 1 if metric.multiclass else len(part.margins)
    for output in range(outputs):
        if metric.multiclass:
            gpu.launch(_judge_classes, part.margins, label[0], isinstance(metric, MulticlassError), score)
        else:
            gpu.launch(_link_kernel(metric.objective.link.forward), part.margins[output], score)
        total += term_sum(part, type(metric).loss, score, (label[output % len(label)],), metric.constants(output))
    return np.stack([total, part.total_weight * outputs])


@term_sum.register
def _term_sum(
    part: DeviceSet, term: Callable[..., float], score: Array, label: tuple, constants: tuple = ()
) -> np.ndarray:
    slots, gpu = part.rows.space.zeros("digits", (SUM_SIZE, SLOTS), np.int64), part.rows.gpu
    gpu.launch(_sum_kernel(term, len(label)), score, label, part.weight, part.mask, tuple(map(float, constants)), slots)
    digits = gpu.read(slots).sum(axis=1)
    add_and_clear(digits, np.zeros(1))  # for its carries
    return digits


@functools.cache
def _link_kernel(link: Callable[[float], float]) -> Kernel:
    def apply(margin: Array, score: Array) -> None:
        for row in range(cuda.grid(1), len(score), cuda.gridsize(1)):
            score[row] = link(margin[row])

    return Kernel(apply)


@gpu_kernel()
def _judge_classes(margins: Array, label: Array, wants_class: int, score: Array) -> None:
    """The first of the likeliest classes, or the probability of the labelled one."""
    for row in range(cuda.grid(1), len(score), cuda.gridsize(1)):
        (largest, scale), best = normaliser(margins, row), np.float32(-1)
        score[row] = 0
        for code in range(len(margins)):
            probability = np.float32(exp(margins[code, row] - largest) * scale)
            if wants_class and probability > best:
                score[row], best = code, probability
            elif not wants_class and label[row] == code:
                score[row] = probability


@functools.cache
def _sum_kernel(term: Callable[..., float], columns: int) -> Kernel:
    def add(score: Array, label: tuple[Array, ...], weight: Array, mask: Array, constants: tuple, slots: Array) -> None:
        digits, terms, count = cuda.local.array(SUM_SIZE, int64), cuda.local.array(_TERMS, float64), 0
        for place in range(SUM_SIZE):
            digits[place] = 0
        for row in range(cuda.grid(1), len(score), cuda.gridsize(1)):
            values = np.float64(label[0][row]), np.float64(label[-1][row])
            factor = np.float64(weight[row]) if len(weight) else 1.0
            value = term(np.float64(score[row]), *(values[:columns] + constants))
            terms[count] = value * factor if factor > 0 and (len(mask) == 0 or mask[row]) else 0.0
            count += 1
            if count == _TERMS or row + cuda.gridsize(1) >= len(score):
                add_and_clear(digits, terms[:count])
                count = 0
        for place in range(SUM_SIZE):
            if digits[place]:
                cuda.atomic.add(slots, (place, cuda.grid(1) % SLOTS), digits[place])

    return Kernel(add)
