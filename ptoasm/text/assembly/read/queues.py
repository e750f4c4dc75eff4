"""Reads the statements of the queues between a cube and its vector cores."""

from __future__ import annotations

from functools import partial
from typing import Any

from ptoasm.isa.effects.entry import EffectEntry
from ptoasm.isa.effects.queues import CLAIM, INIT_QUEUE, POP, WAYS, usual_slots
from ptoasm.program.expressions import Var, index
from ptoasm.program.statements import Effect
from ptoasm.source.diagnostics import error
from ptoasm.text.assembly.read.effects import Handler, global_place, part_nodes, read_parts
from ptoasm.text.assembly.read.instructions import Line
from ptoasm.text.assembly.read.reader import Reader
from ptoasm.text.assembly.read.scopes import Tensor, unwrap
from ptoasm.text.assembly.read.signatures import last_type
from ptoasm.text.assembly.syntax import plain_name


def _init(reader: Reader, line: Line) -> None:
    nodes = part_nodes(INIT_QUEUE, line)
    given = read_parts(reader, nodes, line)
    directions = sum(1 << bit for bit, way in enumerate(WAYS) if way in given)
    if not directions or "slot_size" not in given:
        help = "write `init_queue {to_vector = ADDRESS, slot_size = BYTES}`, or `to_cube`, or both"
        raise error("syntax", "a queue needs a direction and the size of a slot", line.span, help)
    slots = given.get("slots", usual_slots(directions))
    parts: dict[str, Any] = {**dict.fromkeys(WAYS, index(0)), "slots": slots, "local_slots": slots, **given}
    reader.emit(effect := Effect(line.span, INIT_QUEUE, directions=directions, **parts))
    for part, node in nodes.items():
        if part.name == "ring":
            reader.declared.rings[effect.attrs["queue"]] = global_place(reader, node, line)


def _take(op: EffectEntry, reader: Reader, line: Line) -> None:
    """Reads a pop or a `talloc`, either of which may declare what it assigns."""
    nodes = {part: node for part, node in part_nodes(op, line, targets=1).items() if part.name != "tile"}
    parts = {"queue": 0, **read_parts(reader, nodes, line)}
    target, frame = unwrap(line.targets[0], line.frame)
    name = plain_name(target.children[0]) if getattr(target, "data", None) == "name" else None
    is_new = name is not None and (frame.find(name) is None or frame.is_free(name))
    if name and is_new and line.signature and op is POP:
        stated = last_type(line.signature, line.frame)
        reader.new_tile(name, reader.tile_type(stated, line.frame), line.span, frame)
    elif name and is_new:
        ring = reader.declared.rings.get(parts["queue"])
        if ring is None:
            message = f"`{name}` is not declared, and queue {parts['queue']} has no `ring` in global memory"
            help = "end this line with the tile's type, as in `: vec f32[16, 64]`" if op is POP else None
            raise error("name", message, frame.span(target), help)
        slot = Tensor(Var(name, ring.view.type), None, (None,) * len(ring.sizes), ring.argument)
        frame.declare(name, slot, frame.span(target))
    entry = reader.value(target, frame)
    if isinstance(entry, Tensor) and entry.is_slice and not line.operands:
        reader.emit(Effect(line.span, op, entry.view, **parts))
    elif op is POP and len(line.operands) != 1:
        reader.emit(Effect(line.span, op, tile=reader.tile(target, frame), **parts))
    else:
        usage = "`TILE = tpop` or `TILE = tpop ROWS, COLS`" if op is POP else "`SLOT = talloc`, with a new name"
        raise error("syntax", f"`{line.mnemonic}` is written {usage}", line.span)


HANDLERS: dict[str, Handler] = {
    INIT_QUEUE.name: _init,
    POP.name: partial(_take, POP),
    CLAIM.name: partial(_take, CLAIM),
}
