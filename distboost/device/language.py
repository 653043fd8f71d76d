"""What kernels for the GPU are written with.

They are numba-cuda's, and may call any of our formulas. numba-cuda is slow to import, and compiled kernels do not need
it, so `cuda` here only stands for it. No kernel depends on the size of its grid or its blocks for its result.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

# Threads add their totals to this many separate cells, so that few wait for one another.
SLOTS = 128


class _Intrinsics:
    """The compiler puts `numba.cuda` in its place, and the simulator sets `simulated`."""

    simulated: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.simulated, name)


cuda = _Intrinsics()


class Kernel(NamedTuple):
    """Its arguments are contiguous arrays, 64-bit numbers, and plain tuples of those."""

    function: Callable[..., None]
    threads: int = 256  # in a block
    shared_bytes: int = 0
    blocks: int = 4  # that a multiprocessor should have registers for
    grid: int = 0  # the number of blocks, or 0 for as many as the card runs at once


def gpu_kernel(**options: int) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, **options)
