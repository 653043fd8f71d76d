"""The gradients of row-wise objectives on the GPU, as float32[outputs, 2 * rows], from the CPU's own formulas."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from distboost.cuda.state import DeviceSet, DeviceState
from distboost.device.gpu import Array
from distboost.device.language import SLOTS, Kernel, cuda, gpu_kernel
from distboost.jit import signed
from distboost.numerics.elementary import exp
from distboost.objectives.base import Objective, labels_of
from distboost.objectives.rowwise import RowWise
from distboost.objectives.softmax import SoftProbabilities, softmax


def can_compute(objective: Objective) -> bool:
    return type(objective).fill_gradients in (RowWise.fill_gradients, SoftProbabilities.fill_gradients)


def fill_device_gradients(state: DeviceState, objective: Objective, shared: Any) -> np.ndarray:
    """Returns `measure_gradients`."""
    part = state.sets[0]
    gpu, gradients = (
        part.rows.gpu,
        part.rows.space.array("gradients", (len(part.margins), 2 * part.rows.count), np.float32),
    )
    if isinstance(objective, RowWise):
        for output in range(len(gradients)):
            label, constants = objective.label(part.targets, output), objective.constants(output, shared)
            kernel, weights = _row_kernel(type(objective).derivatives, len(label)), (part.weight, part.mask)
            arguments = part.margins[output], label, weights, objective.positive_weight, tuple(map(float, constants))
            gpu.launch(kernel, *arguments, gradients[output])
    else:
        classes = labels_of(part.targets, objective.name)[0]
        gpu.launch(_fill_softmax, part.margins, classes, (part.weight, part.mask), gradients)
    state.gradients = gradients
    return measure_on_device(part, gradients)


def measure_on_device(part: DeviceSet, gradients: Array) -> np.ndarray:
    """As `measure_gradients`."""
    slots = part.rows.space.zeros("measures", (3, len(gradients), 2, SLOTS), np.int64)
    part.rows.gpu.launch(_measure, gradients, slots)
    found = part.rows.gpu.read(slots)
    measures = found.sum(axis=3)
    measures[0] = found[0].max(axis=2)
    return measures


def normaliser(margins: Array, row: int) -> tuple[float, float]:
    """On the GPU: a class's probability is `exp(margin - first result) * second result`."""
    largest, total = -np.inf, 0.0
    for code in range(len(margins)):
        largest = max(largest, margins[code, row])
    for code in range(len(margins)):
        total += exp(margins[code, row] - largest)
    return largest, 1.0 / total


@functools.cache
def _row_kernel(derivatives: Callable[..., tuple[float, float]], columns: int) -> Kernel:
    def fill(
        margin: Array,
        label: tuple[Array, ...],
        weights: tuple[Array, Array],
        positive_weight: float,
        constants: tuple[float, ...],
        pairs: Array,
    ) -> None:
        for row in range(cuda.grid(1), len(margin), cuda.gridsize(1)):
            values = np.float64(label[0][row]), np.float64(label[-1][row])
            pair = derivatives(margin[row], *(values[:columns] + constants))
            _store(pairs, row, pair, positive_weight if values[0] == 1 else 1.0, weights)

    return Kernel(fill)


@gpu_kernel()
def _fill_softmax(margins: Array, label: Array, weights: tuple[Array, Array], gradients: Array) -> None:
    for row in range(cuda.grid(1), len(label), cuda.gridsize(1)):
        largest, scale = normaliser(margins, row)
        for code in range(len(margins)):
            pair = softmax(exp(margins[code, row] - largest) * scale, label[row] == code)
            _store(gradients[code], row, pair, 1.0, weights)


def _store(pairs: Array, row: int, pair: tuple[float, float], factor: float, weights: tuple[Array, Array]) -> None:
    weight, mask = weights
    if len(weight):
        factor *= np.float64(weight[row])
    counts = len(mask) == 0 or mask[row]
    pairs[2 * row], pairs[2 * row + 1] = (pair[0] * factor, pair[1] * factor) if counts else (0.0, 0.0)


@gpu_kernel()
def _measure(gradients: Array, slots: Array) -> None:
    # The grid has an even size, so a thread sees only gradients or only hessians.
    half, slot = cuda.grid(1) & 1, (cuda.grid(1) >> 1) % SLOTS
    for output in range(len(gradients)):
        largest = exponents = count = 0
        for at in range(cuda.grid(1), gradients.shape[1], cuda.gridsize(1)):
            bits = signed(np.float32(gradients[output, at]).view(np.int32)) & 0x7FFFFFFF
            largest, exponents, count = max(largest, bits), exponents + (bits >> 23), count + (bits != 0)
        if count:
            cuda.atomic.max(slots, (0, output, half, slot), largest)
            cuda.atomic.add(slots, (1, output, half, slot), exponents)
            cuda.atomic.add(slots, (2, output, half, slot), count)
