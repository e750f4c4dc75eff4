"""The faults that the text alone shows, on every line whether or not it runs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from ptoasm.isa.call import nominal, type_faults
from ptoasm.isa.entry import Fault
from ptoasm.machine.targets import A5, CORE_PIPES, CPU, EVENT_IDS, CoreKind, Pipe
from ptoasm.program import addresses
from ptoasm.program.nodes import (
    Act,
    Alloc,
    Apply,
    Binding,
    Const,
    Effect,
    Expr,
    Instr,
    Program,
    Scope,
    Stmt,
    Var,
    tile_type,
)
from ptoasm.source.diagnostics import Diagnostic
from ptoasm.source.text import Span


def name_of(expression: Expr) -> str:
    """What the user calls an operand."""
    while type(expression) is Apply and expression.args:
        expression = expression.args[0]
    return expression.name if type(expression) is Var else "the scalar"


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
        and program.target is not CPU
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


def id_fault(effect: Effect, what: str, number: int, count: int) -> Diagnostic:
    return Diagnostic("flag", f"there is no {what} {number}", effect.span, help=f"they go from 0 to {count - 1}")


def _effect(effect: Effect, program: Program, core: CoreKind) -> Iterator[Diagnostic]:
    if effect.act is Act.TASSIGN and type(address := effect.args[1]) is Const:
        tile = effect.args[0]
        yield from addresses.address_faults(name_of(tile), tile_type(tile), address.value, program.target, effect.span)
    elif effect.act in (Act.SET_FLAG, Act.WAIT_FLAG):
        pipes = (effect.attrs["source"], effect.attrs["target"])
        lacking = [pipe for pipe in pipes if pipe not in CORE_PIPES[core]]
        if type(number := effect.args[0]) is Const and not 0 <= number.value < EVENT_IDS:
            yield id_fault(effect, "event id", number.value, EVENT_IDS)
        elif Pipe.ALL in pipes:
            yield Diagnostic(
                "flag",
                "a flag joins two pipes, and ALL is not a pipe",
                effect.span,
                help="name one pipe, or use a barrier",
            )
        elif pipes[0] is pipes[1]:
            yield Diagnostic(
                "flag",
                f"this flag goes from {pipes[0].name} to itself",
                effect.span,
                severity="warning",
                help=f"a barrier on {pipes[0].name} orders one pipe",
            )
        elif lacking:
            yield Diagnostic("flag", f"a {core} core has no pipe {lacking[0].name}", effect.span, severity="warning")
    elif effect.act is Act.BARRIER and effect.attrs["pipe"] is Pipe.V and program.target is A5:
        yield Diagnostic(
            "flag",
            "a5 orders vector instructions itself, and its backend may refuse a barrier on V",
            effect.span,
            severity="warning",
            help="delete the barrier",
        )
    elif effect.act in (Act.GET_BUF, Act.RLS_BUF) and program.target not in (A5, CPU):
        yield Diagnostic("flag", "buffer ids exist only on a5", effect.span, help="use `set_flag` and `wait_flag`")
