"""The faults that the text alone shows, on every line whether or not it runs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from ptoasm.isa.call import nominal, pipe_of, type_faults
from ptoasm.isa.effects.entry import Use
from ptoasm.isa.entry import Fault
from ptoasm.isa.facts import LeavesMask, ScalarNeeds
from ptoasm.machine.registers import AlignType
from ptoasm.machine.targets import CORE_PIPES, CoreKind, Pipe
from ptoasm.program import addresses
from ptoasm.program.expressions import Const, name_of, tile_type
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Alloc, Binding, Effect, Instr, Micro, Scope, Stmt
from ptoasm.program.traversal import variables, walk
from ptoasm.source.diagnostics import Diagnostic, Label, PtoError
from ptoasm.source.text import Span


def describe(fault: Fault, statement: Instr | Micro, names: Mapping[str, str] | None = None) -> Diagnostic:
    spelled = {**{role: name_of(value) for role, value in statement.operands.items()}, **(names or {})}

    def fill(text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: spelled.get(match[1], match[0]), text)

    help = fault.help and fill(fault.help)
    notes = [fill(fault.note)] if fault.note else []
    span = statement.place_of(fault.operand)
    return Diagnostic(fault.code, fill(fault.message), span, severity=fault.severity, notes=notes, help=help)


def validate(
    program: Program, body: list[Stmt] | None = None, core: CoreKind = CoreKind.UNIFIED
) -> Iterator[Diagnostic]:
    yield from _masks_left_set(program, program.body if body is None else body)
    yield from _unflushed_streams(program) if body is None else ()
    for statement in program.body if body is None else body:
        if type(statement) is Instr:
            if not statement.implicit:
                yield from _instruction(statement, program, core)
        elif type(statement) is Micro:
            yield from (describe(fault, statement) for fault in statement.signature.warnings)
            yield from _foreign_pipe(statement, statement.op.pipe, program, core)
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
    for fact in statement.op.facts(ScalarNeeds, program.target) if statement.op.chips and not faults else ():
        if type(value := statement.operands[fact.operand]) is Const:
            yield from (describe(fault, statement) for fault in fact.faults_for(nominal(*signature), value.value))
    if not faults and core is not CoreKind.UNIFIED:
        yield from _foreign_pipe(statement, pipe_of(*signature), program, core)


def _foreign_pipe(statement: Instr | Micro, pipe: Pipe, program: Program, core: CoreKind) -> Iterator[Diagnostic]:
    if program.target.is_chip and pipe not in CORE_PIPES[core]:
        other = CoreKind.CUBE if core is CoreKind.VECTOR else CoreKind.VECTOR
        message = f"`{statement.op.name}` runs on pipe {pipe.name} here, which a {core} core does not have"
        yield Diagnostic(
            "space", message, statement.span.find(statement.op.name), help=f"move it to the {other} half of the kernel"
        )


def _unflushed_streams(program: Program) -> Iterator[Diagnostic]:
    """The unaligned stores whose state no way through the kernel brings to an operation that flushes it."""
    micro = [s for s in walk(program.body) if type(s) is Micro and any(v.type == AlignType() for v in s.inputs())]
    if not micro:
        return
    links = [s for s in walk(program.body) if any(var.type == AlignType() for var in s.results)]
    flushed = {*variables(value for s in micro if s not in links for value in s.inputs())}
    while more := {*variables(v for s in links if flushed.intersection(s.results) for v in s.inputs())} - flushed:
        flushed |= more
    for store in (s for s in micro if s.op.store and s in links and s.results[0] not in flushed):
        message = f"nothing flushes the stream of this `{store.op.name}`, so its last bytes may never be written"
        help = "pass its state to `vstas`, or after `vstur` to `vstar`"
        yield Diagnostic("uninit", message, store.span.find(store.op.name), severity="warning", help=help)


def _masks_left_set(program: Program, body: list[Stmt]) -> Iterator[Diagnostic]:
    """Instructions that run under the vector mask which the one before them on V left set."""
    target = program.target
    for position, first in enumerate(body):
        if type(first) is not Instr or not (facts := first.op.facts(LeavesMask, target)):
            continue
        later = (s for s in walk(islice(body, position + 1, None)) if type(s) is Instr)
        second = next((s for s in later if pipe_of(s.op, target, s.attrs, s.types()) is Pipe.V), None)
        call = nominal(first.op, target, first.attrs, first.types())
        if second and any(second.op.name in fact.breaks and fact.when(call) for fact in facts):
            yield Diagnostic(
                "shape",
                f"on {target} this `{second.op.name}` runs under the vector mask that `{first.op.name}` left set",
                second.span.find(second.op.name),
                related=[Label(first.span.find(first.op.name), "it does not restore the mask")],
                notes=["the chip then covers other elements than the valid ones, or faults on an address outside UB"],
                help="put a `texpands` of the scratch tile between them, which restores the mask",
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
