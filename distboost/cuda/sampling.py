"""`sampling_method=gradient_based` on the GPU. The formulas are those of `tree/sampling.py`."""

import numpy as np
from numba import uint32

from distboost.cuda.bins import row_number
from distboost.cuda.gradients import measure_on_device
from distboost.cuda.state import DeviceState
from distboost.device.gpu import Array
from distboost.device.language import cuda, gpu_kernel
from distboost.jit import signed
from distboost.tree.sampling import BUCKET_SHIFT, BUCKETS, RowSample, gradient_size, is_sampled
from distboost_actors import Worker


class DeviceSampler:
    """The `GradientSampler` for rows on a GPU."""

    def __init__(self, worker: Worker, states: list[DeviceState]) -> None:
        (self._state,) = states
        self._rows = self._state.sets[0].rows

    def count_sizes(self, outputs: slice) -> np.ndarray:
        counts = self._rows.space.zeros("size counts", (BUCKETS, 2), np.int64)
        self._rows.gpu.launch(_count_sizes, self._state.fetch_gradients()[outputs], self._sizes(), counts)
        return self._rows.gpu.read(counts)

    def draw(self, outputs: slice, key: np.uint64, threshold: float) -> np.ndarray:
        rows, gradients = self._rows, self._state.fetch_gradients()
        scaled = rows.space.array("scaled", gradients.shape, np.float32)
        drawn = rows.space.array("drawn", (rows.count,), bool)
        rows.gpu.launch(
            _draw, key, rows.numbering, threshold, self._sizes(), drawn, gradients[outputs], scaled[outputs]
        )
        self._state.sampled = scaled, drawn
        return measure_on_device(self._state.sets[0], scaled[outputs])

    def _sizes(self) -> Array:
        return self._rows.space.array("sizes", (self._rows.count,), np.float32)


@gpu_kernel(shared_bytes=12 * BUCKETS)
def _count_sizes(gradients: Array, sizes: Array, counts: Array) -> None:
    # For each bucket, a block keeps the count and the two halves of the sum.
    cells = cuda.shared.array(0, uint32)
    for cell in range(cuda.threadIdx.x, 3 * BUCKETS, cuda.blockDim.x):
        cells[cell] = 0
    cuda.syncthreads()
    for row in range(cuda.grid(1), len(sizes), cuda.gridsize(1)):
        size = np.float32(0)
        for output in range(len(gradients)):
            g, h = np.float64(gradients[output, 2 * row]), np.float64(gradients[output, 2 * row + 1])
            size = np.float32(gradient_size(g, h, np.float64(size)))
        sizes[row], bits = size, np.float32(size).view(np.uint32)
        if bits:
            cell = 3 * (signed(bits) >> BUCKET_SHIFT)
            cuda.atomic.add(cells, cell, 1)
            if np.uint32(cuda.atomic.add(cells, cell + 1, bits) + bits) < bits:
                cuda.atomic.add(cells, cell + 2, 1)
    cuda.syncthreads()
    for kind in range(cuda.threadIdx.x, BUCKETS, cuda.blockDim.x):
        if cells[3 * kind]:
            cuda.atomic.add(counts, (kind, 0), signed(cells[3 * kind]))
            cuda.atomic.add(counts, (kind, 1), signed(cells[3 * kind + 2]) << 32 | signed(cells[3 * kind + 1]))


@gpu_kernel()
def _draw(
    key: np.uint64, numbering: Array, threshold: float, sizes: Array, drawn: Array, gradients: Array, scaled: Array
) -> None:
    for row in range(cuda.grid(1), len(sizes), cuda.gridsize(1)):
        size = np.float64(sizes[row])
        drawn[row] = is_sampled(RowSample(key, size / threshold), row_number(numbering, row))
        factor = max(threshold / size, 1.0) if drawn[row] else 0.0
        for output in range(len(gradients)):
            for at in range(2 * row, 2 * row + 2):
                scaled[output, at] = np.float64(gradients[output, at]) * factor
