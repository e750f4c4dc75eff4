"""What the reference says of each entry of the table."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from ptoasm.isa.call import ABSENT, nominal
from ptoasm.isa.entry import Attr, Instruction, Operand, Role
from ptoasm.isa.examples import example_of
from ptoasm.isa.facts import RunsOn
from ptoasm.isa.match import usage
from ptoasm.isa.rules import either
from ptoasm.isa.tiles.moves.routes import ROUTES
from ptoasm.isa.tiles.scalar import LOAD, STORE
from ptoasm.machine.dtypes import F32
from ptoasm.machine.targets import CHIPS, CPU, Pipe, Space, Target
from ptoasm.machine.tiles import usual_tile

_IR_OF = {LOAD: "%value = pto.load %pointer[%offset]", STORE: "pto.store %scalar, %pointer[%offset]"}
_VALUES_OF: dict[type, tuple[object, ...]] = {bool: (True, False), float: ("a number",), tuple: ("a list of integers",)}
_LONGEST_ROW = 240
_USES = {Role.IN: "read", Role.OUT: "written", Role.INOUT: "read and written", Role.TMP: "scratch"}


class Description(NamedTuple):
    """One form of an instruction or statement. A fact is a label and its text."""

    usage: str
    meaning: str
    facts: list[tuple[str, str]]
    example: str = ""


def describe(op: Instruction) -> Description:
    facts = [
        ("PTO IR", f"`{_in_ir(op)}`" if op.in_ir else "none: only the C++ library has it"),
        *_operands(op),
        *((f"`{attr.name}`", _attribute(attr)) for attr in op.attrs),
        *_pipes(op),
        *_by_chip("types", {chip: " ".join(map(str, op.dtypes.get(chip, ()))) or "none" for chip in CHIPS}),
        *_routines(op),
    ]
    return Description(usage(op), op.summary, facts, example_of(op))


def _routines(op: Instruction) -> Iterator[tuple[str, str]]:
    """The facts of each chip's routine, by label. Long lists get a row for each fact. What both chips share is said once."""
    texts: dict[tuple[str, str], list[Target]] = {}
    for chip in op.dtypes:
        for fact in (*op.chips.get(chip, ()), *op.ptoas.get(chip, ())):
            if fact.text and fact.pipe() is None:
                texts.setdefault((fact.label, re.sub(r"`?\{(\w+)\}`?", r"`\1`", fact.text)), []).append(chip)
    rows: dict[str, list[str]] = {}
    for (label, text), chips in sorted(texts.items(), key=lambda item: (-len(item[1]), item[1][0].name)):
        rows.setdefault(label if len(chips) > 1 else f"{chips[0]}: {label}", []).append(text)
    for label, parts in rows.items():
        joined = "; ".join(parts)
        yield from [(label, joined)] if len(joined) <= _LONGEST_ROW else ((label, part) for part in parts)


def _in_ir(op: Instruction) -> str:
    if op.name == "timg2col":
        return "pto.timg2col %dst, %src, pos_m = %row, pos_k = %col"
    if op in _IR_OF:
        return _IR_OF[op]
    ins, outs = (
        ", ".join(f"%{o.name}{'?' * o.optional}" for o in op.operands if (o.is_destination or o.in_outs) == wanted)
        for wanted in (False, True)
    )
    return f"{'%value = ' * op.returns_scalar}pto.{op.name} ins({ins})" + f" outs({outs})" * bool(outs)


def _operands(op: Instruction) -> Iterator[tuple[str, str]]:
    alike: dict[str, list[str]] = {}
    for operand in op.operands:
        alike.setdefault(_operand(op, operand), []).append(f"`{operand.name}`")
    return ((", ".join(names), text) for text, names in alike.items())


def _operand(op: Instruction, operand: Operand) -> str:
    if not operand.is_memory:
        parts = ["integer" if operand.role is Role.INDEX else "scalar"]
    elif operand.is_global:
        parts = ["view of global memory", _USES[operand.role]]
    else:
        routed = _moves(op) and operand.name in ("src", "dst")
        parts = ["tile" if routed else f"tile in {either(operand.spaces)}", _USES[operand.role]]
    if isinstance(operand.own_type, tuple):
        parts.append(either(operand.own_type))
    return ", ".join([*parts, *["optional"] * operand.optional]) + f"; {operand.about}" * bool(operand.about)


def _attribute(attr: Attr) -> str:
    def spelled(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(list(value) if type(value) is tuple else value)

    values = attr.choices or _VALUES_OF.get(type(attr.default), ("an integer",))
    default = ", required" if attr.required else "" if attr.default is None else f"; {spelled(attr.default)} by default"
    return either(map(spelled, values)) + default + f"; {attr.about}" * bool(attr.about)


def _moves(op: Instruction) -> bool:
    return op.name in ROUTES and op.copies is not None


def _pipe_for(op: Instruction, target: Target, spaces: dict[str, Space]) -> Pipe:
    """`spaces` has the operands that are given."""

    def kind(operand: Operand) -> object:
        if operand.name not in spaces:
            return ABSENT if operand.optional else None
        return F32 if operand.is_global else usual_tile(spaces[operand.name], F32, 16, 16, target)

    return nominal(op, target, (), tuple(map(kind, op.operands))).pipe


def _pipes(op: Instruction) -> Iterator[tuple[str, str]]:
    if _moves(op):
        yield from _by_chip("moves", {chip: _routes(op, chip) for chip in CHIPS})
        return
    names = [operand.name for operand in op.operands if operand.is_memory]
    choices = [(*op.operand(name).spaces, *[None] * op.operand(name).optional) for name in names]
    pipes = {
        _pipe_for(op, target, {name: space for name, space in zip(names, spaces) if space})
        for target in op.dtypes or (CPU,)
        for spaces in product(*choices)
    }
    chosen = [f"on {chip} {fact.text}" for chip in op.dtypes for fact in op.facts(RunsOn, chip)]
    usual = [op.pipe] if isinstance(op.pipe, Pipe) else sorted(pipes)
    yield "pipe", "; ".join([either(pipe.name for pipe in usual), *chosen])


def _routes(op: Instruction, chip: Target) -> str:
    order = list(Space)
    routes = sorted(ROUTES[op.name][chip], key=lambda route: list(map(order.index, route)))
    return ", ".join(f"{src} to {dst} on {_pipe_for(op, chip, {'src': src, 'dst': dst}).name}" for src, dst in routes)


def _by_chip(label: str, texts: dict[Target, str]) -> list[tuple[str, str]]:
    first, *others = dict.fromkeys(texts.values())
    if not others:
        return [(label, "only on cpu" if first == "none" else first)]
    return [(f"{label} on {chip}", text) for chip, text in texts.items()]
