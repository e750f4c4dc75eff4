"""Reads one kernel of a PTO IR file into a program."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ptoasm.machine.dtypes import DType
from ptoasm.machine.registers import ChipPointerType
from ptoasm.machine.targets import DEFAULT_CHIP, CoreKind, Target
from ptoasm.passes.pipeline import with_convolutions
from ptoasm.passes.tile_arguments import load_before_first_use
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Micro
from ptoasm.program.traversal import walk
from ptoasm.source.diagnostics import Diagnostic, usage_error
from ptoasm.text.ir.module import IrFile, entry_name
from ptoasm.text.ir.read import convolution, dsl_scalars, effects, memory, scalars, structs
from ptoasm.text.ir.read.instructions import read_instruction, read_micro
from ptoasm.text.ir.read.reader import Handler, IrReader, Op
from ptoasm.text.recovery import reporting_only


def _or_on_chip(handler: Handler) -> Handler:
    """The handler of an operation on pointers, which is a micro operation where one is to an on-chip memory."""

    def read(op: Op) -> Any:
        kinds = [op.value(name).type for name in op.parts.values]
        kinds += op.result_types() if op.name == "pto.castptr" else ()
        return read_micro(op) if any(isinstance(kind, ChipPointerType) for kind in kinds) else handler(op)

    return read


def _bitcast(op: Op) -> Any:
    """`pto.bitcast` takes a scalar or a tile."""
    is_scalar = isinstance(op.operands(object)[0].type, DType)
    return (scalars.HANDLERS["arith.bitcast"] if is_scalar else memory.HANDLERS[op.name])(op)


_ON_POINTERS = ("pto.addptr", "pto.castptr", "pto.load", "pto.load_scalar", "pto.store", "pto.store_scalar")
_HANDLERS = {**scalars.HANDLERS, **dsl_scalars.HANDLERS, **structs.HANDLERS, **memory.HANDLERS, **effects.HANDLERS}
_HANDLERS |= {name: _or_on_chip(_HANDLERS[name]) for name in _ON_POINTERS}
_HANDLERS |= convolution.HANDLERS
_HANDLERS["pto.bitcast"] = _bitcast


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
    program.backend = functions[0].backend
    if sync:
        program.manual = frozenset(CoreKind if sync == "manual" else ())
    if any(type(statement) is Micro for statement in walk(program.body)):
        from ptoasm.text.micro.products import with_micro_products

        program = with_micro_products(program)
    return load_before_first_use(with_convolutions(program), reader.tile_arguments)
