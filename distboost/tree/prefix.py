"""Running sums over a feature's bins, eight at a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from distboost.machine import intrinsic

LANES = 8
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_I64, LANES)


@intrinsic
def accumulate_blocks(_: Any, pairs: Any, side_g: Any, side_h: Any, blocks: Any) -> Any:
    """From int64 (gradient, hessian) pairs at one address, write the running sums of each half at the two others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, *targets = (builder.inttoptr(at, _VECTOR.as_pointer()) for at in args[:3])
        zero = ir.Constant(_VECTOR, None)

        def choose(first: Any, second: Any, lanes: Any) -> Any:
            return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, LANES), list(lanes)))

        carried = cgutils.alloca_once_value(builder, zero)
        with cgutils.for_range(builder, args[3]) as block:
            halves = []
            for half in range(2):
                position = builder.add(builder.shl(block.index, _I64(1)), _I64(half))
                sums = builder.load(builder.gep(source, [position]), align=8)
                for shift in (2, 4):
                    sums = builder.add(sums, choose(zero, sums, range(LANES - shift, 2 * LANES - shift)))
                # The carry grows by the local total, so that the next vector need not wait for this one.
                before = builder.load(carried)
                builder.store(builder.add(before, choose(sums, sums, [6, 7] * 4)), carried)
                halves.append(builder.add(sums, before))
            for part, target in enumerate(targets):
                sides = choose(halves[0], halves[1], range(part, 2 * LANES, 2))
                builder.store(sides, builder.gep(target, [block.index]), align=8)

    return types.void(types.int64, types.int64, types.int64, types.int64), generate
