"""From LLVM's text to machine code, and from machine code to an address that can be called.

Run as a script, it serves `helper.Helper`. So it imports nothing of this package.
"""

import pickle
import sys
from collections.abc import Sequence
from typing import IO, NamedTuple

from llvmlite import binding

OPTIMISATION_LEVEL = 3
_ANSWER_MARK = b"\x01"  # no text starts so, such as a greeting that Python's start-up prints
_LENGTH_BYTES = 8


class Processor(NamedTuple):
    triple: str
    name: str
    features: str


class Unit(NamedTuple):
    """One routine or kernel, with the functions that are inlined into it. It calls all others by their symbols."""

    symbol: str
    modules: list[str]


def generate(unit: Unit, processor: Processor) -> bytes:
    """An object file that defines only the unit's symbol."""
    machine = _target_machine(processor)
    context = binding.create_context()
    with binding.parse_assembly(unit.modules[0], context) as module:
        for text in unit.modules[1:]:
            module.link_in(binding.parse_assembly(text, context))
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.name != unit.symbol:
                value.linkage = "internal"
        module.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=OPTIMISATION_LEVEL)
        tuning.loop_vectorization = True
        tuning.slp_vectorization = False
        tuning.loop_unrolling = (
            False  # it would double the time of compiling, and the hot loops are unrolled as written
        )
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return machine.emit_object(module)


class Program:
    """Object files, linked in memory. They see no other program's symbols, so names need be unique only here."""

    def __init__(self, objects: Sequence[bytes], processor: Processor) -> None:
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine(processor))
        for content in objects:
            self._engine.add_object_file(binding.ObjectFileRef.from_data(content))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return self._engine.get_function_address(symbol)


def _target_machine(processor: Processor) -> binding.TargetMachine:
    """Set up as Numba sets up its own."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    relocations = {"x86": "static", "ppc": "pic"}
    target = binding.Target.from_triple(processor.triple)
    return target.create_target_machine(
        cpu=processor.name,
        features=processor.features,
        opt=OPTIMISATION_LEVEL,
        reloc=relocations.get(target.name[:3], "default"),
        codemodel="jitdefault",
        jit=True,
    )


def read_answer(stream: IO[bytes]) -> bytes | None:
    """The next object file that `_serve` writes, or None if something else comes."""
    if stream.read(len(_ANSWER_MARK)) != _ANSWER_MARK:
        return None
    length = int.from_bytes(stream.read(_LENGTH_BYTES))
    content = stream.read(length)
    return content if len(content) == length else None


def _serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    """Until the requests end, as they do with the process that makes them."""
    while True:
        try:
            unit, processor = pickle.load(requests)
        except EOFError:
            return
        content = generate(Unit(*unit), Processor(*processor))
        answers.write(_ANSWER_MARK + len(content).to_bytes(_LENGTH_BYTES) + content)
        answers.flush()


if __name__ == "__main__":
    _serve(sys.stdin.buffer, sys.stdout.buffer)
