"""Compiling a kernel to an object file, and loading one into this process."""

import gc
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba import _dynfunc
from numba.core.compiler import Flags
from numba.core.environment import Environment
from numba.core.targetconfig import ConfigStack

from distboost.compiler.lowering import LoweredFunction, context, lower
from distboost.compiler.wrapper import make_wrappers, native_name

codegen = context.codegen()


class MachineCode(NamedTuple):
    entry: str  # the symbol that Python calls
    object_file: bytes
    imports: list[str]  # the symbols that it needs
    has_addresses: bool  # of this process, so that it is of no use to another


class LoadedKernel(NamedTuple):
    entry_point: Any  # a built-in function
    native_address: int


def compile_kernel(function: Callable[..., Any], arguments: tuple[Any, ...]) -> MachineCode:
    module = optimized_module(function, arguments)
    symbols = [*module.functions, *module.global_variables]
    return MachineCode(
        entry=module.name,
        object_file=codegen._tm.emit_object(module),
        imports=[each.name for each in symbols if each.is_declaration and not each.name.startswith("llvm.")],
        has_addresses=any(each.name.startswith("numba.dynamic.globals") for each in symbols),
    )


def optimized_module(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    entry = f"kernel_{uuid.uuid4().hex}"
    with _compiling():
        kernel = lower(function, arguments)
        module = llvm.parse_assembly(make_wrappers(entry, kernel, arguments))
    module.name = entry
    # The linker takes only what is already referred to, so callers come first.
    functions = list(reversed(_callees_first(kernel, {})))
    for each in functions:
        module.link_in(llvm.parse_assembly(each.module))
    for library in dict.fromkeys(library for each in functions for library in each.libraries):
        module.link_in(library._get_module_for_linking(), preserve=True)
    module.verify()
    passes = codegen._pass_builder()
    passes.getModulePassManager().run(module, passes)
    # Other kernels, from other processes, have other functions of the same names.
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name not in (entry, native_name(entry)):
            symbol.linkage = "internal"
    return module


def load(function: Callable[..., Any], code: MachineCode) -> LoadedKernel:
    if not all(map(llvm.address_of_symbol, code.imports)):
        context.refresh()  # installs numba's runtime, which takes long and is seldom needed
    engine = codegen._engine
    engine._ee.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
    engine.finalize_object()
    address, native = map(engine.get_function_address, (code.entry, native_name(code.entry)))
    return LoadedKernel(_dynfunc.make_function(_dynfunc, function.__name__, "", address, Environment({}), None), native)


def _callees_first(function: LoweredFunction, found: dict[LoweredFunction, None]) -> dict[LoweredFunction, None]:
    if function not in found:
        for callee in function.callees:
            _callees_first(callee, found)
        found[function] = None
    return found


@contextmanager
def _compiling() -> Iterator[None]:
    """The compiler makes millions of objects that it keeps, so the garbage collector would search in vain."""
    flags = Flags()  # inherited by what numba compiles for us
    flags.nrt, flags.error_model = False, "numpy"
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        context.typing_context.refresh()
        context.refresh()
        with ConfigStack().enter(flags):
            yield
    finally:
        if was_collecting:
            gc.enable()
