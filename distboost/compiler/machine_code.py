"""Compiling a kernel to an object file, and loading one into this process."""

import functools
import gc
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba import _dynfunc
from numba.core import config
from numba.core.compiler import Flags
from numba.core.environment import Environment
from numba.core.llvm_bindings import create_pass_builder
from numba.core.targetconfig import ConfigStack

from distboost.compiler.lowering import Link, LoweredFunction, context, lower
from distboost.compiler.wrapper import make_wrappers, native_name

codegen = context.codegen()


class Cpu(NamedTuple):
    name: str
    features: str  # beyond those of its name, as in "+avx2,-avx512f"


class Bitcode(NamedTuple):
    """A kernel and all that it calls, not yet optimised. It is the same for every CPU of an architecture."""

    entry: str  # the symbol that Python calls
    module: bytes
    has_addresses: bool  # of this process, so that it is of no use to another
    links: list[Link]


class MachineCode(NamedTuple):
    entry: str
    object_file: bytes
    imports: list[str]  # the symbols that it needs
    links: list[Link]


class LoadedKernel(NamedTuple):
    entry_point: Any  # a built-in function
    native_address: int


TRIPLE, *_host = codegen.magic_tuple()
HOST = Cpu(*_host)
LACKS_CONVERSIONS = "lacks_conversions"  # a constant in kernels: whether vectors of int64 and float64 have none

_AVX2 = ("cx16", "sahf", "popcnt", "sse4.2", "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# Standard instruction sets, the best first, and what a CPU needs for each.
PORTABLE_CPUS: dict[Cpu, tuple[str, ...]] = (
    {Cpu("x86-64-v4", ""): _AVX512, Cpu("x86-64-v3", ""): _AVX2}
    if TRIPLE.startswith("x86_64")
    else {Cpu("generic", ""): ()}
)
RUNNABLE_CPUS = [
    HOST,
    *(cpu for cpu, needs in PORTABLE_CPUS.items() if {f"+{each}" for each in needs} <= set(HOST.features.split(","))),
]


def make_bitcode(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Bitcode:
    entry = f"kernel_{uuid.uuid4().hex}"
    with _compiling():
        kernel = lower(function, arguments)
        module = llvm.parse_assembly(make_wrappers(entry, kernel, arguments))
    # The linker takes only what is already referred to, so callers come first.
    functions = list(reversed(_callees_first(kernel, {})))
    for each in functions:
        module.link_in(llvm.parse_assembly(each.module))
    for library in dict.fromkeys(library for each in functions for library in each.libraries):
        module.link_in(library._get_module_for_linking(), preserve=True)
    module.verify()
    has_addresses = any(each.name.startswith("numba.dynamic.globals") for each in module.global_variables)
    return Bitcode(entry, module.as_bitcode(), has_addresses, [link for each in functions for link in each.links])


def make_machine_code(bitcode: Bitcode, cpu: Cpu = HOST) -> MachineCode:
    module = optimize(bitcode, cpu)
    imports = [each.name for each in (*module.functions, *module.global_variables) if each.is_declaration]
    object_file = target_machine(cpu).emit_object(module)
    return MachineCode(
        bitcode.entry, object_file, [name for name in imports if not name.startswith("llvm.")], bitcode.links
    )


def optimize(bitcode: Bitcode, cpu: Cpu = HOST) -> Any:
    module = llvm.parse_bitcode(bitcode.module)
    lacks = TRIPLE.startswith("x86_64") and "+avx512dq" not in cpu.features and cpu.name != "x86-64-v4"
    module.link_in(llvm.parse_assembly(f"@{LACKS_CONVERSIONS} = constant i1 {int(lacks)}"))
    options = {"opt": config.OPT, "loop_vectorize": config.LOOP_VECTORIZE, "slp_vectorize": config.SLP_VECTORIZE}
    passes = create_pass_builder(target_machine(cpu), **options)
    passes.getModulePassManager().run(module, passes)
    # Other kernels, from other processes, have other functions of the same names.
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name not in (bitcode.entry, native_name(bitcode.entry)):
            symbol.linkage = "internal"
    return module


@functools.cache
def target_machine(cpu: Cpu) -> Any:
    options: dict[str, Any] = {"opt": config.OPT}
    codegen._customize_tm_options(options)
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        **options | {"cpu": cpu.name, "features": cpu.features}
    )


def load(function: Callable[..., Any], code: MachineCode, find: Callable[[Link], LoadedKernel]) -> LoadedKernel:
    for link in code.links:
        llvm.add_symbol(link.symbol, find(link).native_address)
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
        context.refresh()
        context.typing_context.refresh()
        with ConfigStack().enter(flags):
            yield
    finally:
        if was_collecting:
            gc.enable()
