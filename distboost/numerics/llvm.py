"""Helpers for writing numba intrinsics. They emit only LLVM's generic instructions, which compile for any CPU."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import extending

INT8, INT32, INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)

# numba's own annotation counts the typing context as an argument.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """A pointer to the first element of a numba array."""
    return context.make_array(array_type)(context, builder, array).data


def vector_pointer(builder: Any, data: Any, index: Any, vector_type: Any) -> Any:
    """A pointer to the vector that starts at `data[index]`."""
    return builder.bitcast(builder.gep(data, [index]), vector_type.as_pointer())


def shuffle(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """A vector of the given lanes. Those of `second` are numbered after those of `first`."""
    mask = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(mask))(mask))


def broadcast(builder: Any, number: Any, width: int) -> Any:
    """A vector with the same number in each lane."""
    first = builder.insert_element(ir.VectorType(number.type, width)(ir.Undefined), number, INT32(0))
    return shuffle(builder, first, first, [0] * width)


def emit_prefetch(builder: Any, at: Any, *, far: bool = False) -> None:
    """From an integer address. What is not needed until `far` ahead stays out of the first-level cache."""
    pointer = INT8.as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [pointer, INT32, INT32, INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
    builder.call(function, [builder.inttoptr(at, pointer), INT32(0), INT32(2 if far else 3), INT32(1)])


def call_vector(builder: Any, name: str, result: Any, *vectors: Any) -> Any:
    """Call the variant of one of LLVM's intrinsic functions that is named after the first vector."""
    kind = vectors[0].type
    signature, full_name = (
        ir.FunctionType(result, [vector.type for vector in vectors]),
        f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}",
    )
    module = builder.module
    return builder.call(module.globals.get(full_name) or ir.Function(module, signature, full_name), vectors)
