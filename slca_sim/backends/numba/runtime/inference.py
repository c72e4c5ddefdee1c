"""From a Python function to typed Numba IR, by those of Numba's passes that kernels need."""

from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from numba.core import compiler, ir, typed_passes, types, untyped_passes
from numba.core.compiler_machinery import AnalysisPass, PassManager, register_pass
from numba.core.registry import cpu_target
from numba.core.typing import Signature

Dynamic: TypeAlias = Any  # an object of Numba's whose annotations lack its fields
Arguments: TypeAlias = tuple[types.Type, ...]

_READING = (untyped_passes.TranslateByteCode, untyped_passes.FixupArgs, untyped_passes.IRProcessing)
_INNER_FUNCTIONS = (untyped_passes.InlineClosureLikes, untyped_passes.MakeFunctionToJitFunction)
_TYPING = (
    untyped_passes.RewriteSemanticConstants,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.InlineOverloads,
)


class Typed(NamedTuple):
    """A function, for one set of arguments."""

    body: ir.FunctionIR  # each variable is assigned once, except where branches join
    arguments: Arguments
    result: types.Type
    variables: dict[str, types.Type]
    calls: dict[object, Signature]
    target: Dynamic  # Numba's context for lowering it


class _RememberingContext:
    """Numba's typing context, which alone would try every template of `+` anew for each sum, and several times."""

    def __init__(self) -> None:
        self._calls: dict[object, Signature] = {}
        self._attributes: dict[object, types.Type] = {}

    def __getattr__(self, name: str) -> Dynamic:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(self, function: object, positional: Arguments, named: Dynamic) -> Signature:
        key = (function, tuple(positional), tuple(dict(named).items()))
        if self._calls.get(key) is None:
            self._calls[key] = cpu_target.typing_context.resolve_function_type(function, positional, named)
        return self._calls[key]

    def resolve_getattr(self, owner: types.Type, name: str) -> types.Type:
        key = (owner, name)
        if self._attributes.get(key) is None:
            self._attributes[key] = cpu_target.typing_context.resolve_getattr(owner, name)
        return self._attributes[key]


TYPING = _RememberingContext()


def options() -> compiler.Flags:
    """No fastmath, which would drop NaN checks. No reference counting, since Python allocates all the memory."""
    flags: Dynamic = compiler.Flags()
    flags.error_model = "numpy"
    flags.nrt = False
    return flags


@register_pass(mutates_CFG=False, analysis_only=True)
class _Finish(AnalysisPass):
    _name = "slca_sim_finish"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Dynamic) -> bool:
        state.cr = Typed(
            body=state.func_ir,
            arguments=state.args,
            result=state.return_type,
            variables=state.typemap,
            calls=state.calltypes,
            target=state.targetctx.subtarget(enable_nrt=False, allow_dynamic_globals=False),
        )
        return False


class _Inference(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        has_inner_functions = any(isinstance(value, CodeType) for value in self.state.func_id.code.co_consts)
        # Or else Numba refuses to return an array that was not an argument, for fear that nobody owns it.
        self.state.targetctx = self.state.targetctx.subtarget(enable_nrt=True)
        manager = PassManager("slca_sim")
        for step in (*_READING, *(_INNER_FUNCTIONS if has_inner_functions else ()), *_TYPING, _Finish):
            manager.add_pass(step)
        manager.finalize()
        return [manager]


def infer(function: Callable[..., object], arguments: Arguments) -> Typed:
    target = cpu_target.target_context
    return compiler.compile_extra(TYPING, target, function, arguments, None, options(), {}, pipeline_class=_Inference)
