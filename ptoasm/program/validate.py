"""The faults that the text alone shows, on every line whether or not it runs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from ptoasm.isa.call import nominal, type_faults
from ptoasm.isa.effects.entry import Use
from ptoasm.isa.entry import Fault
from ptoasm.machine.targets import CORE_PIPES, CoreKind
from ptoasm.program import addresses
from ptoasm.program.expressions import Const, name_of, tile_type
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Alloc, Binding, Effect, Instr, Scope, Stmt
from ptoasm.source.diagnostics import Diagnostic, PtoError
from ptoasm.source.text import Span


def point_at(statement: Instr, operand: str | None) -> Span:
    """Where a statement spells one of its operands."""
    if operand not in statement.operands:
        return statement.span
    name = name_of(statement.operands[operand])
    # PTO IR writes the destination last, and assembly first.
    return statement.span.focus(name, last=statement.op.operand(operand).is_destination == name.startswith("%"))


def describe(fault: Fault, statement: Instr, names: Mapping[str, str] | None = None) -> Diagnostic:
    spelled = {**{role: name_of(value) for role, value in statement.operands.items()}, **(names or {})}

    def fill(text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: spelled.get(match[1], match[0]), text)

    help = fault.help and fill(fault.help)
    return Diagnostic(
        fault.code, fill(fault.message), point_at(statement, fault.operand), severity=fault.severity, help=help
    )


def validate(
    program: Program, body: list[Stmt] | None = None, core: CoreKind = CoreKind.UNIFIED
) -> Iterator[Diagnostic]:
    for statement in program.body if body is None else body:
        if type(statement) is Instr:
            if not statement.implicit:
                yield from _instruction(statement, program, core)
        elif type(statement) is Alloc:
            yield from _allocation(statement, program)
        elif type(statement) is Effect:
            yield from _effect(statement, program, core)
        else:
            for inner in statement.bodies():
                yield from validate(program, inner, statement.core or core if type(statement) is Scope else core)


def _instruction(statement: Instr, program: Program, core: CoreKind) -> Iterator[Diagnostic]:
    signature = (statement.op, program.target, statement.attrs, statement.types())
    faults = type_faults(*signature)
    for fault in faults:
        yield describe(fault, statement)
    if (
        not faults
        and core is not CoreKind.UNIFIED
        and program.target.is_chip
        and (pipe := nominal(*signature).pipe) not in CORE_PIPES[core]
    ):
        other = CoreKind.CUBE if core is CoreKind.VECTOR else CoreKind.VECTOR
        message = f"`{statement.op.name}` runs on pipe {pipe.name} here, which a {core} core does not have"
        yield Diagnostic(
            "space", message, statement.span.focus(statement.op.name), help=f"move it to the {other} half of the kernel"
        )


def _allocation(statement: Alloc, program: Program) -> Iterator[Diagnostic]:
    name, kind = statement.var.name, tile_type(statement.var)
    if statement.binding is not Binding.SUBVIEW:
        yield from addresses.type_faults(name, kind, program, statement.span)
    if statement.binding is Binding.GIVEN and type(statement.address) is Const:
        yield from addresses.address_faults(name, kind, statement.address.value, program.target, statement.span)


def describe_effect(fault: Fault, span: Span) -> Diagnostic:
    """The diagnostic for a fault of the effect at `span`."""
    return Diagnostic(fault.code, fault.message, span, severity=fault.severity, help=fault.help)


def accepted(effect: Effect) -> Effect:
    """The effect that a reader has made. It is an error if its entry refuses the attributes."""
    if fault := effect.op.refusal(effect.attrs):
        raise PtoError(describe_effect(fault, effect.span))
    return effect


def _effect(effect: Effect, program: Program, core: CoreKind) -> Iterator[Diagnostic]:
    constants = {name: value.value for name, value in effect.operands.items() if type(value) is Const}
    for fault in effect.op.rules(Use({**effect.attrs, **constants}, program.target, core)):
        yield describe_effect(fault, effect.span)
    if (tile := effect.changed) and "address" in constants:
        yield from addresses.address_faults(
            name_of(tile), tile_type(tile), constants["address"], program.target, effect.span
        )
