"""From a function's bytecode to numba's IR in static single assignment form, with a type for each variable."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from numba.core import analysis, bytecode, errors, interpreter, ir_utils, ssa, transforms, types, typing, utils
from numba.core.registry import cpu_target
from numba.core.rewrites import rewrite_registry
from numba.core.typed_passes import type_inference_stage
from numba.extending import models, register_model

# The functions that kernels may call, and whether each is always inlined.
INLINED: dict[Callable[..., Any], bool] = {}
INTERLEAVED: set[Callable[..., Any]] = set()
# The kernels that others call without containing them, and the types of their results.
LINKED: dict[Callable[..., Any], Any] = {}


class TypedFunction(NamedTuple):
    blocks: dict[int, Any]
    variable_types: dict[str, Any]
    call_signatures: dict[Any, Any]
    result: Any


class _FunctionType(types.Dummy):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        super().__init__(f"{function.__module__}.{function.__qualname__}")

    @property
    def key(self) -> Any:
        return self.function


register_model(_FunctionType)(models.OpaqueModel)


def own_function(kind: Any) -> Any:
    """The function that a value of this type stands for, if this compiler is to compile it."""
    if isinstance(kind, types.Dispatcher) and kind.dispatcher.py_func in INLINED:
        return kind.dispatcher.py_func
    return kind.function if isinstance(kind, _FunctionType) else None


def is_min_or_max(kind: Any, arguments: Any) -> bool:
    """Of several numbers. numba would compile a function for each combination of types, as it would for a `view`."""
    numbers = len(arguments) > 1 and all(isinstance(each, types.Number | types.Boolean) for each in arguments)
    return numbers and isinstance(kind, types.Function) and kind.typing_key in (min, max)


def is_view_of_number(kind: Any, arguments: Any) -> bool:
    if not (isinstance(kind, types.BoundFunction) and isinstance(kind.this, types.Integer | types.Float)):
        return False
    return bool(kind.typing_key[1] == "view" and arguments[0].dtype.bitwidth == kind.this.bitwidth)


class _TypingContext:
    """numba's typing context, which here answers each question once, and knows our own functions."""

    def __init__(self) -> None:
        self._numba: Any = cpu_target.typing_context
        self._resolve_call = functools.cache(self._resolve_call)  # type: ignore[method-assign]
        for name in ("resolve_getattr", "resolve_setitem", "resolve_setattr", "unify_pairs"):
            setattr(self, name, functools.cache(getattr(self._numba, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._numba, name)

    def resolve_value_type(self, value: Any) -> Any:
        if not callable(value):
            return self._numba.resolve_value_type(value)
        return _FunctionType(value) if value in INLINED else self._numba.resolve_value_type(value)

    def resolve_function_type(self, callee: Any, arguments: Any, keywords: Any) -> Any:
        return self._resolve_call(callee, tuple(arguments), tuple(dict(keywords).items()))

    def _resolve_call(self, callee: Any, arguments: tuple[Any, ...], keywords: tuple[Any, ...]) -> Any:
        plain = tuple(map(types.unliteral, arguments))
        if function := own_function(callee):
            try:
                return _signature(function, plain, {name: types.unliteral(kind) for name, kind in keywords})
            except errors.TypingError:  # it may need the value of a constant
                return _signature(function, arguments, dict(keywords))
        if is_min_or_max(callee, plain):
            return self._numba.unify_types(*plain)(*plain)
        if is_view_of_number(callee, plain):
            return plain[0].dtype(*plain)
        return self._numba.resolve_function_type(callee, arguments, dict(keywords))


typing_context = _TypingContext()


def _signature(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    parameters = utils.pysignature(function)
    folded = typing.fold_arguments(
        parameters,
        arguments,
        keywords,
        lambda index, parameter, kind: kind,
        lambda index, parameter, default: types.Omitted(default),
        lambda index, parameter, kinds: types.StarArgTuple(kinds),
    )
    result = LINKED[function] if function in LINKED else infer_types(function, folded).result
    return typing.signature(result, *folded).replace(pysig=parameters)


@functools.cache
def infer_types(function: Callable[..., Any], arguments: tuple[Any, ...]) -> TypedFunction:
    identity = bytecode.FunctionIdentity.from_function(function)
    code = interpreter.Interpreter(identity).interpret(bytecode.ByteCode(identity))
    code.blocks = transforms.canonicalize_cfg(code.blocks)
    # A branch on a constant, or on whether an argument is None, is taken here. The other side costs nothing more.
    analysis.rewrite_semantic_constants(code, arguments)
    analysis.dead_branch_prune(code, arguments)
    _mark_constant_operands(code)
    ssa.reconstruct_ssa(code)
    code._definitions = ir_utils.build_definitions(code.blocks)
    analysis.dead_branch_prune(code, arguments)
    typed = type_inference_stage(typing_context, cpu_target.target_context, code, arguments, LINKED.get(function))
    return TypedFunction(code.blocks, typed.typemap, typed.calltypes, typed.return_type)


def _mark_constant_operands(code: Any) -> None:
    """numba's rewrites for constant indices, powers and exceptions, without the analysis of lifetimes that follows."""
    for rewrite_class in rewrite_registry.rewrites["before-inference"]:
        rewrite = rewrite_class(SimpleNamespace(func_ir=code))
        for label in reversed(code.blocks):
            while rewrite.match(code, code.blocks[label], None, None):
                code.blocks[label] = rewrite.apply()
