"""Reads one kernel of a PTO IR file into a program."""

from __future__ import annotations

from collections.abc import Mapping

from ptoasm.machine.targets import DEFAULT_CHIP, CoreKind, Target
from ptoasm.program.kernel import Program
from ptoasm.source.diagnostics import Diagnostic, usage_error
from ptoasm.text.ir.module import IrFile, entry_name
from ptoasm.text.ir.read import effects, memory, scalars
from ptoasm.text.ir.read.instructions import read_instruction
from ptoasm.text.ir.read.reader import IrReader
from ptoasm.text.recovery import reporting_only

_HANDLERS = {**scalars.HANDLERS, **memory.HANDLERS, **effects.HANDLERS}


def read_ir(
    file: IrFile, entry: str | None, target: Target | None, defines: Mapping[str, int | float], sync: str | None
) -> Program:

    if defines:
        raise usage_error(
            "name",
            f"`-D {next(iter(defines))}` names no constant: PTO IR has none",
            "give a scalar argument with `--arg`",
        )
    with reporting_only(file.syntax_errors):
        name, module, functions = file.choose(entry)
        reader = IrReader(module, target or module.target or DEFAULT_CHIP, _HANDLERS, read_instruction)
        program = reader.read(functions)
    # A syntax error outside the operations that were read, as in an alias or a brace, may be the cause of any other.
    if len(reader.broken) < len(file.syntax_errors):
        program.diagnostics.clear()
    program.diagnostics[:0] = file.syntax_errors
    program.name += name.removeprefix(entry_name(functions))
    if not (target or module.target or file.syntax_errors):
        program.diagnostics.append(
            Diagnostic(
                "space",
                f"the file names no target, so {DEFAULT_CHIP} is assumed",
                severity="note",
                help="choose another with `--arch`",
            )
        )
    if sync:
        program.manual = frozenset(CoreKind if sync == "manual" else ())
    return program
