"""Sending rows down a growing tree on the GPU.

As on the CPU, a node's rows are a range of `order[depth % 2]`, and a split copies that range to the other line, left
rows from the front and right rows from the back. Their order within a child is left to chance, as sums do not care.

The host describes each step in a *plan*, with a line for each job. The GPU counts the rows that go left into the plan,
which is how the histogram kernels, and later the host, learn the children's ranges.
"""

import numpy as np
from numba import uint32

from distboost.cuda.bins import Bins, row_number
from distboost.cuda.routes import code_of, goes_left, write_route
from distboost.data.binned import BYTE, Bundling, Cuts
from distboost.device.gpu import Array
from distboost.device.language import SLOTS, cuda, gpu_kernel
from distboost.jit import formula, signed
from distboost.tree.fixed_point import Factors, counted_hessian, fixed_gradient, fixed_hessian
from distboost.tree.frontier import Frontier
from distboost.tree.sampling import RowSample, is_sampled

START, STOP = 0, 1  # the range of the parent of the job's node
LINE = 2  # the line of `order` that the node's rows are put in
IS_RIGHT = 3
DIVIDER = 4  # the job that divides the parent's rows: this one, or its sibling's
LEFTS, RIGHTS = 5, 6
ROUTE = 7
# The plan's sizes. Launches are made once and repeated, so their arguments cannot say these.
JOBS, BINS = 0, 1

_THREADS = 256
_BATCH = 8  # the rows that a thread has in flight
_COUNTERS = 4


def plan_root(plan: np.ndarray, rows: int, divided: bool) -> None:
    """The root is the left child of a split on whether a row is chosen."""
    plan[0] = 0
    plan[0, STOP], plan[0, LEFTS] = rows, 0 if divided else rows
    plan[0, ROUTE], plan[0, ROUTE + 1] = BYTE, 0b10


@formula
def plan_step(
    plan: np.ndarray,
    last_jobs: int,
    ranges: np.ndarray,
    tables: np.ndarray,
    frontier: Frontier,
    cuts: Cuts,
    bundling: Bundling,
) -> None:
    """Note in `ranges[node]` how the last plan came out, and replace it with one for the frontier's jobs."""
    for job in range(last_jobs):
        if plan[job, DIVIDER] == job:
            left, middle = plan[job, ROUTE] >> 32, plan[job, START] + plan[job, LEFTS]
            ranges[left, 0], ranges[left, 1] = plan[job, START], middle
            ranges[left + 1, 0], ranges[left + 1, 1] = middle, plan[job, STOP]
    info = frontier.nodes.info
    for job in range(frontier.state[0]["jobs"]):
        node, line = frontier.jobs[job, 0], plan[job]
        parent = signed(info[node]["parent"])
        line[START], line[STOP], line[LEFTS], line[RIGHTS] = ranges[parent, 0], ranges[parent, 1], 0, 0
        line[LINE], line[IS_RIGHT] = info[node]["depth"] & 1, node - info[parent]["left"]
        line[DIVIDER] = job - (job > 0 and info[frontier.jobs[job - 1, 0]]["parent"] == parent)
        write_route(line[ROUTE:], tables, frontier.nodes, parent, cuts, bundling)


def range_of(plan: Array, job: int) -> tuple[int, int]:
    """On the GPU, after `divide`: where the rows of a job's node are."""
    middle = plan[job, START] + plan[plan[job, DIVIDER], LEFTS]
    return (middle, plan[job, STOP]) if plan[job, IS_RIGHT] else (plan[job, START], middle)


@gpu_kernel()
def choose_rows(key: np.uint64, rate: float, numbering: Array, eligible: Array, chosen: Array) -> None:
    """`eligible` is a mask, or empty to allow all."""
    for row in range(cuda.grid(1), len(chosen), cuda.gridsize(1)):
        allowed = len(eligible) == 0 or eligible[row]
        chosen[row] = allowed and is_sampled(RowSample(key, rate), row_number(numbering, row))


@gpu_kernel()
def fix_gradients(pairs: Array, scales: Factors, chosen: Array, amounts: Array, order: Array, sums: Array) -> None:
    """Round one output's gradients, add those of the chosen rows to `sums`, and list all rows in `order`.

    `amounts` is int64[2, rows]. For packed gradients it has one line, with the hessian in the high half of each word.
    """
    total_g = total_h = 0
    for row in range(cuda.grid(1), len(order), cuda.gridsize(1)):
        g = fixed_gradient(np.float64(pairs[2 * row]), scales[0])
        h = counted_hessian(fixed_hessian(np.float64(pairs[2 * row + 1]), scales[1]), scales[2])
        if len(amounts) == 1:
            amounts[0, row] = (h << 32) | (g & 0xFFFFFFFF)
        else:
            amounts[0, row], amounts[1, row] = g, h
        order[row] = row
        if len(chosen) == 0 or chosen[row]:
            total_g, total_h = total_g + g, total_h + h
    cuda.atomic.add(sums, (0, cuda.grid(1) % SLOTS), total_g)
    cuda.atomic.add(sums, (1, cuda.grid(1) % SLOTS), total_h)


@gpu_kernel(threads=_THREADS, shared_bytes=4 * (_COUNTERS + _THREADS * _BATCH))
def divide(sizes: Array, plan: Array, bins: Bins, order: Array) -> None:
    """Apply the plan's splits. The blocks take the tiles of all the parents' rows in turn."""
    shared, size = cuda.shared.array(0, uint32), cuda.blockDim.x * _BATCH
    if cuda.threadIdx.x == 0:
        shared[0] = shared[1] = 0
    cuda.syncthreads()
    tile = signed(cuda.blockIdx.x)
    for job in range(sizes[JOBS]):
        if plan[job, DIVIDER] == job:
            start, stop = plan[job, START], plan[job, STOP]
            while start + tile * size < stop:
                first = start + tile * size
                _divide_tile(plan[job], bins, order, first, min(size, stop - first), shared)
                tile += cuda.gridDim.x
            tile -= (stop - start + size - 1) // size


def _divide_tile(line: Array, bins: Bins, order: Array, first: int, count: int, shared: Array) -> None:
    """Divide the rows in shared memory, claim room for each side, and copy them there."""
    thread, threads, route = cuda.threadIdx.x, cuda.blockDim.x, line[ROUTE:]
    source, target, header = order[1 - line[LINE]], order[line[LINE]], route[0]
    rows, codes = cuda.local.array(_BATCH, uint32), cuda.local.array(_BATCH, uint32)
    for i in range(_BATCH):
        rows[i] = source[np.uint32(first + min(thread + i * threads, count - 1))]
    for i in range(_BATCH):
        codes[i] = code_of(header, bins, rows[i])
    for i in range(_BATCH):
        if thread + i * threads < count:
            if goes_left(route, codes[i]):
                shared[np.uint32(_COUNTERS + cuda.atomic.add(shared, 0, 1))] = rows[i]
            else:
                shared[np.uint32(_COUNTERS + count - 1 - cuda.atomic.add(shared, 1, 1))] = rows[i]
    cuda.syncthreads()
    lefts = signed(shared[0])
    if thread == 0:
        shared[2] = cuda.atomic.add(line, LEFTS, lefts)
    if thread == 1:
        shared[3] = cuda.atomic.add(line, RIGHTS, count - lefts)
    cuda.syncthreads()
    front, back = line[START] + signed(shared[2]), line[STOP] - signed(shared[3]) - 1 + lefts
    for at in range(thread, count, threads):
        target[np.uint32(front + at if at < lefts else back - at)] = shared[np.uint32(_COUNTERS + at)]
    if thread == 0:
        shared[0] = shared[1] = 0
    cuda.syncthreads()
