"""A kernel's two entry points.

The *native* one takes pointers for the result and for an exception, and one to the arguments as 8-byte words. It
returns 0 unless the kernel raised. A number or None is one word, a tuple is its members in order, and an array is
numba's structure: two unused words, the size, the size of an item, the address, the shape and the strides.

The other is a Python function. It writes those words that the kernel uses, and calls the first without the GIL.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import callconv, cgutils, types

from distboost.compiler import values
from distboost.compiler.lowering import OK, LoweredFunction, context

_WORD = ir.IntType(64)


class _Argument(NamedTuple):
    """An argument that is not a tuple, or such a member of one."""

    kind: Any
    path: tuple[int, ...]  # its index among the arguments, and in each tuple around it
    word: int
    used: list[int]  # which of its scalars the kernel takes

    def pointer(self, builder: Any, words: Any) -> Any:
        return builder.bitcast(builder.gep(words, [_WORD(self.word)]), values.llvm_type(self.kind).as_pointer())


def native_name(name: str) -> str:
    return f"{name}_native"


def make_wrappers(name: str, kernel: LoweredFunction, kinds: tuple[Any, ...]) -> str:
    """A module of LLVM's IR, in which the Python function has this name."""
    arguments, words, scalars, used = [], 0, 0, set(kernel.used)
    for kind, path in _flatten(kinds, ()):
        count = len(list(values.scalars(values.make(kind, id))))
        if own := [i for i in range(count) if scalars + i in used]:
            arguments.append(_Argument(kind, path, words, own))
        words, scalars = words + values.count_words(kind), scalars + count
    module = context.create_module(name)
    _define_python_function(module, name, kernel, arguments, words, _define_native(module, name, kernel, arguments))
    return str(cgutils.normalize_ir_text(str(module)))


def _flatten(kinds: Any, path: tuple[int, ...]) -> Iterator[tuple[Any, tuple[int, ...]]]:
    for index, kind in enumerate(kinds):
        yield from _flatten(kind, (*path, index)) if isinstance(kind, types.BaseTuple) else [(kind, (*path, index))]


def _define_native(module: Any, name: str, kernel: LoweredFunction, arguments: list[_Argument]) -> Any:
    function = ir.Function(
        module, ir.FunctionType(OK.type, [*kernel.type.args[:2], _WORD.as_pointer()]), native_name(name)
    )
    function.attributes.add("noinline")
    (result, exception, words), builder = function.args, ir.IRBuilder(function.append_basic_block())
    passed = []
    for each in arguments:
        scalars = list(values.scalars(values.split(builder, each.kind, builder.load(each.pointer(builder, words)))))
        passed += [scalars[i] for i in each.used]
    builder.ret(builder.call(kernel.declare(module), [result, exception, *passed], attrs=["alwaysinline"]))
    return function


def _define_python_function(
    module: Any, name: str, kernel: LoweredFunction, arguments: list[_Argument], size: int, native: Any
) -> None:
    """numba's dispatcher has checked the types, and passes all the arguments as one tuple."""
    python_object = values.llvm_type(types.pyobject)
    function = ir.Function(module, ir.FunctionType(python_object, [python_object] * 3), name)
    for attribute in ("noinline", "optnone"):  # it only calls other functions
        function.attributes.add(attribute)
    builder = ir.IRBuilder(function.append_basic_block())
    api, words = context.get_python_api(builder), builder.alloca(_WORD, max(size, 1))
    result, exception = builder.alloca(kernel.type.args[0].pointee), builder.alloca(callconv.excinfo_ptr_t)

    objects: dict[tuple[int, ...], Any] = {(): function.args[1]}
    clean_ups = []
    for each in arguments:
        for path in (each.path[: depth + 1] for depth in range(len(each.path))):
            if path not in objects:
                objects[path] = api.tuple_getitem(objects[path[:-1]], path[-1])
        if values.is_array(each.kind):
            api.numba_array_adaptor(objects[each.path], builder.bitcast(each.pointer(builder, words), api.voidptr))
        else:
            unboxed = api.to_native_value(each.kind, objects[each.path])
            builder.store(unboxed.value, each.pointer(builder, words))
            clean_ups.append(unboxed.cleanup)
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, api.err_occurred())):
        builder.ret(api.get_null_object())

    thread = api.save_thread()
    status = builder.call(native, [result, exception, words])
    api.restore_thread(thread)
    for clean_up in filter(None, clean_ups):
        clean_up()
    if kernel.raises:
        with cgutils.if_unlikely(builder, builder.icmp_signed("!=", status, OK)):
            error = api.unserialize(builder.load(exception))
            with cgutils.if_likely(builder, cgutils.is_not_null(builder, error)):
                api.raise_object(error)
            builder.ret(api.get_null_object())
    builder.ret(api.from_native_value(kernel.result, builder.load(result)))
