"""The monotonic clock, for kernels."""

import time
from typing import Any

from llvmlite import ir
from numba import types

from distboost.jit import cgutils
from distboost.numerics.llvm import INT32, INT64, intrinsic

_TIMESPEC = ir.LiteralStructType([INT64, INT64])


@intrinsic
def monotonic_nanoseconds(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(INT32, [INT32, _TIMESPEC.as_pointer()])
        function = cgutils.get_or_insert_function(builder.module, kind, "clock_gettime")
        place = cgutils.alloca_once(builder, _TIMESPEC)
        builder.call(function, [INT32(time.CLOCK_MONOTONIC), place])
        seconds, nanoseconds = (builder.extract_value(builder.load(place), field) for field in range(2))
        return builder.add(builder.mul(seconds, INT64(10**9)), nanoseconds)

    return types.int64(), generate
