"""Launches that the CPU's compiled code can repeat, without Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from distboost.jit import formula
from distboost.numerics.intrinsics import address
from distboost.numerics.llvm import INT32, INT64, intrinsic

ARGUMENTS = 11  # as many as cuLaunchKernel takes. A C function does not look at those beyond its own


class Program:
    """Calls of C functions, each as its address and its arguments. It keeps alive the objects that they point to."""

    def __init__(self, calls: Sequence[Sequence[int]], held: object) -> None:
        self.calls, self._held = np.zeros((len(calls), 1 + ARGUMENTS), np.int64), held
        for line, call in zip(self.calls, calls, strict=True):
            line[: len(call)] = call


@formula
def run_program(calls: np.ndarray) -> int:
    """Returns the first status that is not zero, for `Gpu.check`. All calls are made, since the last ones clean up."""
    first = 0
    for line in range(len(calls)):
        status = _call(address(calls[line]))
        first = first if first else status
    return first


@intrinsic
def _call(_: Any, line: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.inttoptr(args[0], INT64.as_pointer())
        function, *arguments = (builder.load(builder.gep(start, [INT64(i)])) for i in range(1 + ARGUMENTS))
        kind = ir.FunctionType(INT32, [INT64] * ARGUMENTS)
        return builder.sext(builder.call(builder.inttoptr(function, kind.as_pointer()), arguments), INT64)

    return types.int64(types.int64), generate
