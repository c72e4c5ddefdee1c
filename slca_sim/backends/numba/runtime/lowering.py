"""From typed Numba IR to the text of one LLVM module, which only declares the routines that it calls."""

import inspect
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property

import numba
from llvmlite import ir as llvm
from numba.core import cgutils, funcdesc, imputils, ir, types, typing
from numba.core.errors import TypingError
from numba.core.lowering import Lower
from numba.core.targetconfig import ConfigStack
from numba.extending import models, register_model

from slca_sim.backends.numba.runtime import places
from slca_sim.backends.numba.runtime.inference import TYPING, Arguments, Dynamic, Typed, infer, options

_SERIAL_NUMBERS = itertools.count()
# So LLVM keeps a bundle's fields in registers, across stores and calls.
_UNCHANGING = ("noalias", "nocapture", "readonly")


@dataclass(frozen=True)
class Module:
    text: str
    instructions: int
    callees: list["Specialised"]
    borrowed: list[str]  # the modules of those functions that Numba itself implements in Python


class Specialised:
    """A function for one set of arguments. It is typed at once, and lowered when its module is asked for."""

    def __init__(self, function: Callable[..., object], arguments: Arguments, *, is_inlined: bool) -> None:
        self.is_inlined = is_inlined
        self.symbol = f"slca.{function.__name__.strip('<>')}.{next(_SERIAL_NUMBERS)}"
        self.typed = infer(function, arguments)
        self.descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            self.typed.body,
            self.typed.variables,
            self.typed.result,
            self.typed.calls,
            mangler=lambda *_, **__: self.symbol,
            inline=is_inlined,
            noalias=False,
            abi_tags=(),
        )
        self.descriptor.argtypes = tuple(types.voidptr if places.is_by_address(kind) else kind for kind in arguments)

    @cached_property
    def module(self) -> Module:
        target = self.typed.target
        library = _Library(target)
        with ConfigStack().enter(options()), target.push_code_library(library):
            lowering = _Lowering(target, library, self)
            lowering.lower_normal_function(self.descriptor)
        self.declare(lowering.module)
        return Module(
            text=cgutils.normalize_ir_text(str(lowering.module)),
            instructions=sum(len(block.instructions) for block in lowering.function.blocks),
            callees=list(lowering.callees),
            borrowed=list(library.borrowed),
        )

    def declare(self, module: llvm.Module) -> None:
        context = self.typed.target
        function = context.declare_function(module, self.descriptor)
        if self.is_inlined:
            return
        parameters = context.call_conv.get_arguments(function)
        position = 0
        for kind, passed in zip(self.typed.arguments, self.descriptor.argtypes, strict=True):
            if places.is_by_address(kind):
                # llvmlite's `add` knows only some of LLVM's attributes.
                parameters[position].attributes.update(_UNCHANGING)
                parameters[position].attributes.dereferenceable = places.size_of(kind)
                parameters[position].attributes.align = places.alignment_of(kind)
            position += _count_parameters(context, passed)


def _count_parameters(context: Dynamic, kind: types.Type) -> int:
    """Numba spreads a tuple over one parameter for each field."""
    return len(context.get_arg_packer([kind]).argument_types)


_watchers: list[Callable[[Specialised], None]] = []


@contextmanager
def watching_routines(watcher: Callable[[Specialised], None]) -> Iterator[None]:
    """Pass it each routine as soon as that is typed, which is long before the kernel is."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


class RoutineType(types.Callable, types.Dummy):
    """A routine, as Numba sees it. A call specialises it for the arguments' types, but never for their values."""

    def __init__(self, function: Callable[..., object], *, is_inlined: bool) -> None:
        self.function = function
        self.is_inlined = is_inlined
        self._specialised: dict[Arguments, Specialised] = {}
        super().__init__(f"routine({function.__qualname__}, {next(_SERIAL_NUMBERS)})")

    def specialised(self, arguments: Arguments) -> Specialised:
        if arguments not in self._specialised:
            self._specialised[arguments] = Specialised(self.function, arguments, is_inlined=self.is_inlined)
            for watcher in _watchers:
                watcher(self._specialised[arguments])
        return self._specialised[arguments]

    @cached_property
    def parameters(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def bind(self, positional: Sequence[object], named: Dynamic) -> list[Dynamic]:
        """A call's arguments, in the order of the parameters."""
        try:
            bound = self.parameters.bind(*positional, **dict(named))
        except TypeError as error:
            raise TypingError(f"{self.function.__qualname__}: {error}") from None
        bound.apply_defaults()
        return list(bound.arguments.values())

    def get_call_type(self, context: object, args: Arguments, kws: Dynamic) -> typing.Signature:
        kinds = [value if isinstance(value, types.Type) else numba.typeof(value) for value in self.bind(args, kws)]
        arguments = tuple(map(types.unliteral, kinds))
        return typing.signature(self.specialised(arguments).typed.result, *arguments)

    def get_call_signatures(self) -> tuple[list[typing.Signature], bool]:
        return [], True

    def get_impl_key(self, sig: typing.Signature) -> Specialised:
        return self.specialised(sig.args)


register_model(RoutineType)(models.OpaqueModel)


class _Library:
    """Stands in for Numba's, which would optimise each function, and again within each of its callers."""

    def __init__(self, target: Dynamic) -> None:
        self.create_ir_module = target.create_module
        self.borrowed: dict[str, None] = {}

    def add_linking_library(self, library: Dynamic) -> None:
        self.borrowed[_text_of(library)] = None


@cache
def _text_of(library: Dynamic) -> str:
    if library.has_dynamic_globals:  # asking also links the library
        raise TypingError(f"{library.name} holds addresses, which would mean nothing to another process")
    return library.get_llvm_str()


class _Lowering(Lower):
    """Numba's lowering, except for calls of routines and for bundles, and without its second round of typing."""

    def __init__(self, target: Dynamic, library: _Library, function: Specialised) -> None:
        super().__init__(target, library, function.descriptor, function.typed.body)
        self.callees: dict[Specialised, None] = {}
        self._typed: Typed = function.typed
        self._shared = places.shared_places(function.typed)
        self._memory: dict[str, llvm.Value] = {}

    # Variables.

    def extract_function_arguments(self) -> None:
        values = super().extract_function_arguments()
        for index, (name, kind) in enumerate(zip(self.fndesc.args, self._typed.arguments, strict=True)):
            if places.is_by_address(kind):
                self._memory[f"arg.{name}"] = values[index]

    def lower_inst(self, inst: Dynamic) -> None:
        if not (isinstance(inst, ir.Assign) and inst.target.name in self._shared):
            super().lower_inst(inst)

    def lower_assign(self, ty: types.Type, inst: ir.Assign) -> llvm.Value:
        value = inst.value
        if isinstance(ty, RoutineType):
            return self.context.get_dummy_value()
        if isinstance(value, ir.Arg) and places.argument_name(value) in self._memory:
            return self._cast_var(ir.Var(None, places.argument_name(value), inst.loc), ty)
        if places.reads_field(value, self._typed.variables):
            bundle = self.typeof(value.value.name)
            kind = places.field_type(bundle, value.attr)
            field = self._load(self._address(value.value.name, places.field_offsets(bundle)[value.attr]), kind)
            return self.context.cast(self.builder, field, kind, ty)
        return super().lower_assign(ty, inst)

    def loadvar(self, name: str) -> llvm.Value:
        kind = self.typeof(name)
        if places.is_by_address(kind):
            return self._load(self._address(name), kind)
        return super().loadvar(name)

    def storevar(self, value: llvm.Value, name: str, argidx: int | None = None) -> None:
        if places.is_by_address(self.typeof(name)):
            self.builder.store(value, self.builder.bitcast(self._address(name), value.type.as_pointer()))
        else:
            super().storevar(value, name)

    def alloca_lltype(self, name: str, lltype: llvm.Type, datamodel: object = None) -> llvm.Value:
        return cgutils.alloca_once(self.builder, lltype, name=name)

    def _address(self, name: str, offset: int = 0) -> llvm.Value:
        place = self._shared.get(name, places.Place(name, 0))
        if place.owner not in self._memory:
            with self.builder.goto_entry_block():
                memory = self.builder.alloca(self.context.get_value_type(self.typeof(place.owner)))
                self._memory[place.owner] = self.builder.bitcast(memory, cgutils.voidptr_t)
        start = self._memory[place.owner]
        offset += place.offset
        return self.builder.gep(start, [cgutils.intp_t(offset)], inbounds=True) if offset else start

    def _load(self, address: llvm.Value, kind: types.Type) -> llvm.Value:
        return self.builder.load(self.builder.bitcast(address, self.context.get_value_type(kind).as_pointer()))

    # Calls.

    def lower_call(self, resty: types.Type, expr: ir.Expr) -> llvm.Value:
        routine = self.typeof(expr.func.name)
        if not isinstance(routine, RoutineType):
            return super().lower_call(resty, expr)
        signature = self.fndesc.calltypes[expr]
        callee = routine.specialised(signature.args)
        self.callees[callee] = None
        callee.declare(self.module)
        given = routine.bind([*expr.args, *self._spread(expr.vararg)], expr.kws)
        values = [self._pass(value, kind) for value, kind in zip(given, signature.args, strict=True)]
        result = imputils.user_function(callee.descriptor, ())(self.context, self.builder, signature, values)
        return self.context.cast(self.builder, result, signature.return_type, resty)

    def _spread(self, starred: ir.Var | None) -> list["_Operand"]:
        if starred is None:
            return []
        values = cgutils.unpack_tuple(self.builder, self.loadvar(starred.name))
        return [_Operand(value, kind) for value, kind in zip(values, self.typeof(starred.name).types, strict=True)]

    def _pass(self, given: object, kind: types.Type) -> llvm.Value:
        """A variable, an item of a starred tuple, or a default value, as the parameter takes it."""
        if isinstance(given, _Operand):
            value = self.context.cast(self.builder, given.value, given.numba_type, kind)
        elif not isinstance(given, ir.Var):
            value = self.context.get_constant_generic(self.builder, kind, given)
        elif places.is_by_address(kind) and self.typeof(given.name) == kind:
            return self._address(given.name)
        else:
            value = self._cast_var(given, kind)
        if places.is_by_address(kind):
            return self.builder.bitcast(cgutils.alloca_once_value(self.builder, value), cgutils.voidptr_t)
        return value

    # Operators.

    def lower_binop(self, resty: types.Type, expr: ir.Expr, op: Callable[..., object]) -> llvm.Value:
        if expr.static_rhs is not ir.UNDEFINED:  # a constant power, which becomes products
            return super().lower_binop(resty, expr, op)
        signature = self.fndesc.calltypes[expr]
        result = self._apply(op, signature, [expr.lhs, expr.rhs])
        return self.context.cast(self.builder, result, signature.return_type, resty)

    def lower_getitem(
        self, resty: types.Type, expr: ir.Expr, value: ir.Var, index: ir.Var, signature: typing.Signature
    ) -> llvm.Value:
        result = self._apply(operator.getitem, signature, [value, index])
        return self.context.cast(self.builder, result, signature.return_type, resty)

    def lower_setitem(
        self, target_var: ir.Var, index_var: ir.Var, value_var: ir.Var, signature: typing.Signature
    ) -> llvm.Value:
        return self._apply(operator.setitem, signature, [target_var, index_var, value_var])

    def _apply(self, symbol: Callable[..., object], signature: typing.Signature, operands: list[ir.Var]) -> llvm.Value:
        function = TYPING.resolve_value_type(symbol)
        emit = self.context.get_function(function, TYPING.resolve_function_type(function, signature.args, {}))
        return emit(self.builder, [self._cast_var(*pair) for pair in zip(operands, signature.args, strict=True)])

    def lower_print(self, inst: ir.Print) -> None:
        """Numbers and constant strings, by the C library, since a kernel has no access to Python."""
        for argument in inst.args:
            kind = self.typeof(argument.name)
            if isinstance(kind, types.StringLiteral):
                cgutils.printf(self.builder, kind.literal_value.replace("%", "%%") + " ")
            else:
                cgutils.printf(self.builder, "%.17g ", self._cast_var(argument, types.float64))
        cgutils.printf(self.builder, "\n")


@dataclass(frozen=True)
class _Operand:
    value: llvm.Value
    numba_type: types.Type
