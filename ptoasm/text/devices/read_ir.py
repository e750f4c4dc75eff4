"""Reads the operations between devices from PTO IR."""

from __future__ import annotations

from typing import Any

from ptoasm.isa.effects import devices
from ptoasm.isa.effects.entry import EffectEntry, Kind
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Expr
from ptoasm.program.statements import Effect
from ptoasm.program.types import OpaqueType, PointerType, ViewType
from ptoasm.text.devices import forms
from ptoasm.text.ir.read.effects import GivenParts
from ptoasm.text.ir.read.reader import Op

ENTRIES = {f"pto.{entry.ir[0].name}": entry for entry in devices.ENTRIES}


def read_effect(op: Op) -> list[Expr]:
    """Reads one of `ENTRIES`. Kinds tell the operands apart, in the usual form and in MLIR's generic one."""
    entry, given = ENTRIES[op.name], GivenParts(op)
    parts: dict[str, Any] = {part.name: given.read(part, part.default) for part in entry.attrs}
    names = [name for item in devices.IR_ORDER[entry] for name in ([item] if isinstance(item, str) else item[1:])]
    left = list(op.parts.values)
    for name in names:
        if name != "pong" or (left and isinstance(op.value(left[0]).type, TileType)):
            parts[name] = _operand(op, entry, name, left)
    if left:
        raise op.malformed(f"no operand after its {names[-1]}")
    if "group" in parts and not (type(parts["root"]) is int and parts["root"] >= 0):
        raise op.malformed("the index of its root, as in `{root = 0 : i32}`")
    if any(part.kind is Kind.COUNT and type(parts[part.name]) is not int for part in entry.attrs):
        raise op.malformed("integers as its attributes")
    if entry is devices.OPEN_PREFETCHER:
        op.emit(scratch := forms.prefetch_scratch(op.span, op.reader.target))
        parts["scratch"] = scratch.var
    var = op.new_var(forms.result_type(entry)) if entry.result else None
    op.emit(forms.checked(Effect(op.span, entry, var, **parts)))
    return [var] if var else []


def _operand(op: Op, entry: EffectEntry, name: str, left: list[str]) -> Expr:
    if not left:
        raise op.malformed(f"an operand for its {name}")
    match next(part.kind for part in entry.operands if part.name == name):
        case Kind.ARRAY:
            return forms.group_of([op.value(left.pop(0), ViewType) for _ in list(left)])
        case Kind.TILE:
            return op.value(left.pop(0), TileType)
        case Kind.INTEGER:
            return op.integer(left.pop(0))
        case Kind.HANDLE:
            wanted = {"event": devices.EVENT, "session": devices.SESSION, "context": devices.PREFETCHER}[name]
            if (value := op.value(left.pop(0))).type != OpaqueType(wanted):
                raise op.malformed(f"a `{wanted}` as its {name}")
            return value
    return op.value(left.pop(0), PointerType | ViewType if name == "workspace" else ViewType)
