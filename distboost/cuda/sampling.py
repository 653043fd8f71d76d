"""`sampling_method=gradient_based` on the GPU. See `shard.sampling`, whose formulas these are."""

import numpy as np
from numba import uint32

from distboost.cuda.gpu import Array
from distboost.cuda.gradients import gradients_of, measure
from distboost.cuda.language import cuda, gpu_kernel
from distboost.cuda.resident import Resident
from distboost.cuda.rows import row_number
from distboost.jit import signed
from distboost.shard.partition import RowSample, is_sampled
from distboost.shard.sampling import CLASS_SHIFT, CLASSES, size_of


def tally_sizes(resident: Resident, outputs: slice) -> np.ndarray:
    rows = resident.sets[0].rows
    sizes, tally = (
        rows.space.array("sizes", (rows.count,), np.float32),
        rows.space.zeros("tally", (CLASSES, 2), np.int64),
    )
    rows.gpu.launch(_tally, gradients_of(resident.sets[0])[outputs], sizes, tally)
    return rows.gpu.read(tally)


def draw_by_size(resident: Resident, outputs: slice, key: np.uint64, certain: float) -> np.ndarray:
    part, rows = resident.sets[0], resident.sets[0].rows
    gradients, sizes = gradients_of(part), rows.space.array("sizes", (rows.count,), np.float32)
    scaled, drawn = (
        rows.space.array("scaled", gradients.shape, np.float32),
        rows.space.array("drawn", sizes.shape, bool),
    )
    rows.gpu.launch(_draw, key, rows.numbering, certain, sizes, drawn, gradients[outputs], scaled[outputs])
    resident.to_fit = scaled, drawn
    return measure(part, scaled[outputs])


@gpu_kernel(shared_bytes=12 * CLASSES)
def _tally(gradients: Array, sizes: Array, tally: Array) -> None:
    # For each class, a block keeps the count and the two halves of the sum.
    cells = cuda.shared.array(0, uint32)
    for cell in range(cuda.threadIdx.x, 3 * CLASSES, cuda.blockDim.x):
        cells[cell] = 0
    cuda.syncthreads()
    for row in range(cuda.grid(1), len(sizes), cuda.gridsize(1)):
        size = np.float32(0)
        for output in range(len(gradients)):
            g, h = np.float64(gradients[output, 2 * row]), np.float64(gradients[output, 2 * row + 1])
            size = np.float32(size_of(g, h, np.float64(size)))
        sizes[row], bits = size, np.float32(size).view(np.uint32)
        if bits:
            cell = 3 * (signed(bits) >> CLASS_SHIFT)
            cuda.atomic.add(cells, cell, 1)
            if np.uint32(cuda.atomic.add(cells, cell + 1, bits) + bits) < bits:
                cuda.atomic.add(cells, cell + 2, 1)
    cuda.syncthreads()
    for kind in range(cuda.threadIdx.x, CLASSES, cuda.blockDim.x):
        if cells[3 * kind]:
            cuda.atomic.add(tally, (kind, 0), signed(cells[3 * kind]))
            cuda.atomic.add(tally, (kind, 1), signed(cells[3 * kind + 2]) << 32 | signed(cells[3 * kind + 1]))


@gpu_kernel()
def _draw(
    key: np.uint64, numbering: Array, certain: float, sizes: Array, drawn: Array, gradients: Array, scaled: Array
) -> None:
    for row in range(cuda.grid(1), len(sizes), cuda.gridsize(1)):
        size = np.float64(sizes[row])
        drawn[row] = is_sampled(RowSample(key, size / certain), row_number(numbering, row))
        factor = max(certain / size, 1.0) if drawn[row] else 0.0
        for output in range(len(gradients)):
            for at in range(2 * row, 2 * row + 2):
                scaled[output, at] = np.float64(gradients[output, at]) * factor
