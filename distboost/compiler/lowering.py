"""From typed functions to LLVM's IR.

Variables are split values in registers. A function's parameters are only those scalars of its arguments that it uses.
The commonest operations are lowered here, and all others by numba.
"""

import functools
import itertools
import operator
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

from llvmlite import ir as llvm
from numba.core import analysis, callconv, cgutils, config, errors, ir, lowering, types, typing
from numba.cpython.builtins import do_minmax
from numba.np.arrayobj import load_item, store_item

from distboost.compiler import indexing, values
from distboost.compiler.inference import (
    INLINED,
    INTERLEAVED,
    LINKED,
    infer_types,
    is_min_or_max,
    is_view_of_number,
    own_function,
    typing_context,
)
from distboost.compiler.values import INTP

OK = callconv.RETCODE_OK

context = values.context.subtarget(error_model=callconv.create_error_model("numpy", values.context), enable_nrt=False)
_numbers = itertools.count()


class Link(NamedTuple):
    """A call of another kernel's native entry point, whose address must be given to the symbol before loading."""

    symbol: str
    module: str
    name: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class LoweredFunction:
    """It takes pointers for its result and for an exception, then the scalars that it uses, and returns a status."""

    name: str
    type: Any
    used: list[int]  # positions among the scalars of all its arguments
    result: Any
    raises: bool
    module: str
    callees: list["LoweredFunction"]
    libraries: list[Any]  # of the functions that numba compiled for it
    links: list[Link]

    def declare(self, module: Any) -> Any:
        return cgutils.get_or_insert_function(module, self.type, self.name)


@functools.cache
def lower(function: Callable[..., Any], arguments: tuple[Any, ...]) -> LoweredFunction:
    return _Lowering(function, arguments).run()


@functools.cache
def _implementation(callee: Any, signature: Any) -> Any:
    return context.get_function(callee, signature)


@functools.cache
def _operator(operation: Any, arguments: tuple[Any, ...]) -> Any:
    callee = typing_context.resolve_value_type(operation)
    return _implementation(callee, callee.get_call_type(context.typing_context, arguments, {}))


class _Parameter(llvm.Argument):
    used = False

    def _get_reference(self) -> str:
        """An instruction that is written out asks for its operands' names."""
        self.used = True
        return str(super()._get_reference())


class _Lowering(lowering.Lower):
    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._typed = infer_types(function, arguments)
        self._signatures = self._typed.call_signatures
        name = cgutils.normalize_ir_text(f"{function.__name__}.{next(_numbers)}")
        self.context, self.module = context, context.create_module(name)
        pointers = values.llvm_type(self._typed.result).as_pointer(), callconv.excinfo_ptr_t.as_pointer()
        self.function = llvm.Function(self.module, llvm.FunctionType(OK.type, pointers), name)
        self.function.linkage = "linkonce_odr"
        self.function.args[0].add_attribute("noalias")
        self._is_interleaved = function in INTERLEAVED
        if INLINED[function]:
            self.function.attributes.add("alwaysinline")
        self.builder = llvm.IRBuilder(self.function.append_basic_block())
        self._arguments = tuple(values.make(kind, lambda each: _Parameter(self.function, each)) for kind in arguments)
        self._variables: dict[str, Any] = {}
        self._incoming: dict[str, list[tuple[Any, Any]]] = defaultdict(list)  # for each phi: a value and a block
        self._callees: list[LoweredFunction] = []
        self._libraries: list[Any] = []
        self._links: list[Link] = []
        # What numba's own methods look at.
        self.fndesc = SimpleNamespace(typemap=self._typed.variable_types, calltypes=self._signatures)
        self.func_ir = SimpleNamespace(func_id=SimpleNamespace(func_name=function.__name__))
        self.debuginfo = SimpleNamespace(mark_location=lambda *_: None)
        self._loc_notify_registry = ()
        self.call_helper = self.call_conv.init_call_helper(self.builder)

    def run(self) -> LoweredFunction:
        blocks = self._typed.blocks
        self._blocks = {label: self.function.append_basic_block() for label in sorted(blocks)}
        self._phis = {label: [each for each in block.body if _is_phi(each)] for label, block in blocks.items()}
        self.builder.branch(self._blocks[min(blocks)])
        order = analysis.compute_cfg_from_blocks(blocks).topo_order() if len(blocks) > 1 else blocks
        with context.push_code_library(self):
            for label in order:
                self._lower_block(label)
        for block in self._blocks.keys() - order:
            llvm.IRBuilder(self._blocks[block]).unreachable()
        for name, edges in self._incoming.items():
            for value, block in edges:
                for phi, scalar in zip(values.scalars(self._variables[name]), values.scalars(value), strict=True):
                    phi.add_incoming(scalar, block)
        return self._finish()

    def _finish(self) -> LoweredFunction:
        function = self.function
        function.descr_body([])  # shows which parameters are used
        parameters = {i: each for i, each in enumerate(values.scalars(self._arguments)) if each.used}
        function.args += tuple(parameters.values())
        ends = [block.terminator for block in function.blocks]
        return LoweredFunction(
            name=function.name,
            type=llvm.FunctionType(OK.type, [each.type for each in function.args]),
            used=list(parameters),
            result=self._typed.result,
            raises=any(isinstance(end, llvm.Ret) and end.return_value is not OK for end in ends),
            module=cgutils.normalize_ir_text(str(self.module)),
            callees=self._callees,
            libraries=self._libraries,
            links=self._links,
        )

    def add_linking_library(self, library: Any) -> None:
        self._libraries.append(library)

    def loadvar(self, name: str) -> Any:
        return values.join(self.builder, self.typeof(name), self._variables[name])

    def _load(self, variable: Any, kind: Any) -> Any:
        return values.cast(self.builder, self._variables[variable.name], self.typeof(variable.name), kind)

    def _lower_block(self, label: int) -> None:
        self.builder.position_at_end(self._blocks[label])
        for phi in self._phis[label]:
            self._variables[phi.target.name] = values.make(self.typeof(phi.target.name), self.builder.phi)
        try:
            for statement in self._typed.blocks[label].body:
                self.loc = statement.loc
                if isinstance(statement, ir.Jump | ir.Branch):
                    self._jump(label, statement)
                elif not _is_phi(statement):
                    self._lower_statement(statement)
        except errors.LoweringError:
            raise
        except Exception as error:
            raise errors.LoweringError(f"{error!r} in {statement}", loc=statement.loc) from error

    def _jump(self, label: int, statement: Any) -> None:
        targets = list(dict.fromkeys(statement.get_targets()))
        condition = self._load(statement.cond, types.boolean) if len(targets) > 1 else None
        passed = {}
        for phi in (phi for target in targets for phi in self._phis[target]):
            source = dict(zip(phi.value.incoming_blocks, phi.value.incoming_values, strict=True)).get(label)
            kind = self.typeof(phi.target.name)
            defined = isinstance(source, ir.Var)
            passed[phi.target.name] = self._load(source, kind) if defined else values.make(kind, _zero)
        for name, value in passed.items():
            self._incoming[name].append((value, self.builder.block))
        if condition is None:
            jump = self.builder.branch(self._blocks[targets[0]])
        else:
            jump = self.builder.cbranch(condition, *(self._blocks[target] for target in targets))
        if any(self._blocks[target].is_terminated for target in targets):  # back to the head of a loop
            jump.set_metadata("llvm.loop", self._loop_options)

    @functools.cached_property
    def _loop_options(self) -> Any:
        """Unrolling loops of unknown length would be a quarter of LLVM's work, and makes no benchmark faster."""
        wanted: list[list[Any]] = [["llvm.loop.unroll.runtime.disable"]]
        if self._is_interleaved:
            wanted.append(["llvm.loop.interleave.count", llvm.IntType(32)(4)])
        nodes = list(map(self.module.add_metadata, wanted))
        options = llvm.MDValue(self.module, [], name=str(len(self.module.metadata)))
        options.operands = options, *nodes  # LLVM wants it to begin with itself
        return options

    def _lower_statement(self, statement: Any) -> None:
        if isinstance(statement, ir.Assign):
            kind = self.typeof(statement.target.name)
            if (found := self._evaluate(statement.value, kind)) is None:
                value = values.split(self.builder, kind, self.lower_assign(kind, statement))
            else:
                value = values.cast(self.builder, *found, kind)
            self._variables[statement.target.name] = value
        elif isinstance(statement, ir.Return):
            result = self._typed.result
            self.builder.store(
                values.join(self.builder, result, self._load(statement.value, result)), self.function.args[0]
            )
            self.builder.ret(OK)
        elif not (isinstance(statement, ir.SetItem | ir.StaticSetItem) and self._set_element(statement)):
            self.lower_inst(statement)

    def _set_element(self, statement: Any) -> bool:
        index = statement.index if isinstance(statement, ir.SetItem) else statement.index_var
        array_type = self.typeof(statement.target.name)
        if not self._is_basic(array_type, index):
            return False
        index_type = self.typeof(index.name)
        parts = tuple(index_type) if isinstance(index_type, types.BaseTuple) else (index_type,)
        if len(parts) != array_type.ndim or not all(isinstance(part, types.Integer) for part in parts):
            return False
        array, kind = self._variables[statement.target.name], self._signatures[statement].args[2]
        pointer = indexing.select(self.builder, array_type, array, index_type, self._variables[index.name], None)
        element = values.cast(self.builder, self._load(statement.value, kind), kind, array_type.dtype)
        store_item(context, self.builder, array_type, element, pointer)
        return True

    def _is_basic(self, array_type: Any, index: Any) -> bool:
        return not config.BOUNDSCHECK and index is not None and indexing.is_basic(array_type, self.typeof(index.name))

    # Each of the following gives a split value and its type, or None to leave the operation to numba.

    def _evaluate(self, value: Any, kind: Any) -> tuple[Any, Any] | None:
        if isinstance(value, ir.Var):
            return self._variable(value)
        if isinstance(value, ir.Arg):
            given = self.typeof(f"arg.{value.name}")
            return None if isinstance(given, types.Omitted) else (self._arguments[value.index], given)
        if not isinstance(value, ir.Expr):
            return (context.get_dummy_value(), kind) if own_function(kind) else None
        method = getattr(self, f"_evaluate_{value.op}", None)
        return method and method(value, kind)

    def _variable(self, variable: Any) -> tuple[Any, Any]:
        return self._variables[variable.name], self.typeof(variable.name)

    def _evaluate_cast(self, expression: Any, kind: Any) -> Any:
        return self._variable(expression.value)

    def _evaluate_build_tuple(self, expression: Any, kind: Any) -> Any:
        return tuple(map(self._load, expression.items, kind)), kind

    def _evaluate_exhaust_iter(self, expression: Any, kind: Any) -> Any:
        value, source = self._variable(expression.value)
        return (value, source) if isinstance(source, types.BaseTuple) else None

    def _evaluate_pair_first(self, expression: Any, kind: Any) -> Any:
        pair, source = self._variable(expression.value)
        return pair[0], source.first_type

    def _evaluate_pair_second(self, expression: Any, kind: Any) -> Any:
        pair, source = self._variable(expression.value)
        return pair[1], source.second_type

    def _evaluate_getattr(self, expression: Any, kind: Any) -> Any:
        value, source = self._variable(expression.value)
        if isinstance(source, types.BaseNamedTuple) and expression.attr in source.fields:
            position = source.fields.index(expression.attr)
            return value[position], source[position]
        if values.is_array(source) and expression.attr == "shape":
            return value[1], types.UniTuple(types.intp, source.ndim)
        return (context.get_dummy_value(), kind) if own_function(kind) else None

    def _evaluate_static_getitem(self, expression: Any, kind: Any) -> Any:
        value, source = self._variable(expression.value)
        if isinstance(source, types.BaseTuple) and isinstance(expression.index, int):
            return value[expression.index], tuple(source)[expression.index]
        return self._get_item(expression, expression.index_var)

    def _evaluate_getitem(self, expression: Any, kind: Any) -> Any:
        return self._get_item(expression, expression.index)

    def _get_item(self, expression: Any, index: Any) -> Any:
        array, array_type = self._variable(expression.value)
        if not self._is_basic(array_type, index):
            return None
        result, (position, index_type) = self._signatures[expression].return_type, self._variable(index)
        selected = indexing.select(self.builder, array_type, array, index_type, position, result)
        return selected if values.is_array(result) else load_item(context, self.builder, array_type, selected), result

    def _evaluate_binop(self, expression: Any, kind: Any) -> Any:
        operation = expression.fn if expression.op == "binop" else expression.immutable_fn
        signature = self._signatures[expression]
        if operation is operator.pow or any(each.mutable or values.members(each) for each in signature.args):
            return None
        operands = tuple(map(self._load, (expression.lhs, expression.rhs), signature.args))
        result = _operator(operation, signature.args)(self.builder, operands)
        return values.split(self.builder, signature.return_type, result), signature.return_type

    _evaluate_inplace_binop = _evaluate_binop

    def _evaluate_getiter(self, expression: Any, kind: Any) -> Any:
        """numba's iterator over a range has pointers to the next number and to how many are left."""
        value, source = self._variable(expression.value)
        if not (isinstance(source, types.RangeType) and getattr(value[2], "constant", None) == 1):
            return None
        start, stop, step = value
        cells = [cgutils.alloca_once_value(self.builder, each) for each in (start, self.builder.sub(stop, start))]
        return (cells[0], stop, step, cells[1]), source.iterator_type

    def _evaluate_iternext(self, expression: Any, kind: Any) -> Any:
        (value, source), builder = self._variable(expression.value), self.builder
        if not isinstance(source, types.RangeIteratorType):
            return None
        number_cell, _, step, count_cell = value
        number, count = builder.load(number_cell), builder.load(count_cell)
        builder.store(builder.add(number, step, flags=["nsw"]), number_cell)
        builder.store(builder.sub(count, count.type(1), flags=["nsw"]), count_cell)
        return (number, builder.icmp_signed(">", count, count.type(0))), self._signatures[expression].return_type

    def _evaluate_call(self, expression: Any, kind: Any) -> Any:
        callee, signature = self.typeof(expression.func.name), self._signatures[expression]
        if (function := own_function(callee)) in LINKED:
            return self._call_linked(function, signature, self._fold_arguments(expression, signature))
        if function:
            return self._call(lower(function, signature.args), self._fold_arguments(expression, signature))
        if expression.kws or expression.vararg or type(callee) not in (types.Function, types.NumberClass):
            if is_view_of_number(callee, signature.args):
                number, result = self._variables[expression.func.name], signature.return_type
                return self.builder.bitcast(number, values.llvm_type(result)), result
            return None
        if signature.pysig is not None and len(signature.pysig.parameters) != len(expression.args):
            return None
        arguments, result = tuple(map(self._load, expression.args, signature.args)), signature.return_type
        name = getattr(callee, "typing_key", None)
        if name is len and values.is_array(signature.args[0]):
            return arguments[0][1][0], result
        if name is range and len(arguments) < 3:
            number = arguments[0].type
            return (*(number(0), *arguments)[-2:], number(1)), result
        if name is slice and len(arguments) == 2:
            ends = zip(arguments, signature.args, (0, 2 ** (INTP.width - 1) - 1), strict=True)
            return (*(INTP(open_end) if given == types.none else end for end, given, open_end in ends), INTP(1)), result
        if is_min_or_max(callee, signature.args):
            return do_minmax(
                context, self.builder, signature.args, arguments, operator.lt if name is min else operator.gt
            ), result
        joined = [values.join(self.builder, *each) for each in zip(signature.args, arguments, strict=True)]
        whole = _implementation(callee, signature)(self.builder, joined, self.loc)
        return values.split(self.builder, result, context.get_dummy_value() if whole is None else whole), result

    def _fold_arguments(self, expression: Any, signature: Any) -> tuple[Any, ...]:
        given = [self._variable(each) for each in expression.args]
        if expression.vararg:
            given += zip(*self._variable(expression.vararg), strict=True)
        folded = typing.fold_arguments(
            signature.pysig,
            given,
            {name: self._variable(each) for name, each in expression.kws},
            lambda index, parameter, each: values.cast(self.builder, each[0], each[1], signature.args[index]),
            lambda index, parameter, default: context.get_dummy_value(),
            lambda index, parameter, rest: tuple(
                values.cast(self.builder, value, own, kind)
                for (value, own), kind in zip(rest, signature.args[index], strict=True)
            ),
        )
        return tuple(folded)

    def _call(self, callee: LoweredFunction, arguments: tuple[Any, ...]) -> Any:
        builder, scalars = self.builder, list(values.scalars(arguments))
        self._callees.append(callee)
        result = cgutils.alloca_once(builder, callee.type.args[0].pointee)
        passed = [result, self.function.args[1], *(scalars[i] for i in callee.used)]
        status = builder.call(callee.declare(self.module), passed)
        if callee.raises:
            self._pass_on_error(status)
        return values.split(builder, callee.result, builder.load(result)), callee.result

    def _call_linked(self, function: Callable[..., Any], signature: Any, arguments: tuple[Any, ...]) -> Any:
        builder, kind = self.builder, signature.return_type
        self._links.append(Link(f"linked_{uuid.uuid4().hex}", function.__module__, function.__name__, signature.args))
        result = cgutils.alloca_once(builder, values.llvm_type(kind))
        words = cgutils.alloca_once(builder, INTP, sum(map(values.count_words, signature.args)))
        values.store_words(builder, signature.args, arguments, words)
        passed = [result, self.function.args[1], words]
        native = llvm.Function(
            self.module, llvm.FunctionType(OK.type, [each.type for each in passed]), self._links[-1].symbol
        )
        self._pass_on_error(builder.call(native, passed))
        return builder.load(result), kind

    def _pass_on_error(self, status: Any) -> None:
        with cgutils.if_unlikely(self.builder, self.builder.icmp_signed("!=", status, OK)):
            self.builder.ret(status)


def _is_phi(statement: Any) -> bool:
    return isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr) and statement.value.op == "phi"


def _zero(llvm_type: Any) -> Any:
    return llvm.Constant(llvm_type, None)
