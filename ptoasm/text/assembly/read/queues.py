"""Reads the statements of the queues between a cube and its vector cores."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from ptoasm.machine.dtypes import F32
from ptoasm.machine.tiles import TileType
from ptoasm.program.nodes import Act, Effect, Expr, Var
from ptoasm.program.scalars import apply, index
from ptoasm.source.diagnostics import error
from ptoasm.text.assembly.read.effects import Handler, expect
from ptoasm.text.assembly.read.instructions import Line
from ptoasm.text.assembly.read.scopes import Tensor, unwrap
from ptoasm.text.assembly.read.signatures import last_type
from ptoasm.text.assembly.syntax import plain_name

if TYPE_CHECKING:
    from ptoasm.text.assembly.read.reader import Reader

# In the order of their bits in `directions`, and of their addresses among the effect's arguments.
WAYS = ("to_vector", "to_cube")
_USE = ("id", "split")


def usual_slots(directions: int) -> int:
    return 4 if directions == 3 else 8


def _given(line: Line) -> dict[str, Any]:
    """Each attribute's value as syntax. Only `relu` goes without one."""
    for key, node in (attribute.children for attribute in line.attributes):
        if (node is None) != (key == "relu"):
            raise error("syntax", f"`{key}` {'needs a' if node is None else 'takes no'} value", line.frame.span(key))
    return {str(key): node for key, node in (attribute.children for attribute in line.attributes)}


def _count(reader: Reader, line: Line, key: str, default: int, least: int = 0, most: int = (1 << 31) - 1) -> int:
    node = _given(line).get(key)
    count: int = default if node is None else reader.constant(node, line.frame, reader.integer).value
    if not least <= count <= most:
        raise error("value", f"`{key}` is from {least} to {most}, not {count}", line.frame.span(node))
    return count


def _use(reader: Reader, line: Line) -> dict[str, Any]:
    return {"queue": _count(reader, line, "id", 0), "split": _count(reader, line, "split", 0, most=2)}


def _init(reader: Reader, line: Line) -> None:
    expect(line, "", attributes=("id", *WAYS, "slot_size", "slots", "local_slots", "ring", "relu"))
    given = _given(line)
    directions = sum(1 << bit for bit, way in enumerate(WAYS) if way in given)
    if not directions or "slot_size" not in given:
        help = "write `init_queue {to_vector = ADDRESS, slot_size = BYTES}`, or `to_cube`, or both"
        raise error("syntax", "a queue needs a direction and the size of a slot", line.span, help)
    args: list[Expr] = [reader.integer(given[way], line.frame) if way in given else index(0) for way in WAYS]
    queue, slots = _count(reader, line, "id", 0), _count(reader, line, "slots", usual_slots(directions), 1)
    if "ring" in given:
        ring = reader.rings[queue] = reader.tensor(given["ring"], line.frame)
        args.append(ring.pointer if ring.is_open and ring.pointer else ring.view)
    attrs: dict[str, Any] = {
        "slot_size": _count(reader, line, "slot_size", 0, 1),
        "slots": slots,
        "local_slots": _count(reader, line, "local_slots", slots, 1),
        "relu": "relu" in given,
    }
    reader.body.append(Effect(line.span, Act.INIT_QUEUE, args, queue=queue, directions=directions, **attrs))


def _push(reader: Reader, line: Line) -> None:
    (node,) = expect(line, "TILE", attributes=_USE)
    value = reader.value(node, line.frame)
    pushed = value.view if isinstance(value, Tensor) else reader.tile(node, line.frame)
    reader.body.append(Effect(line.span, Act.PUSH, (pushed,), **_use(reader, line)))


def _take(act: Act, reader: Reader, line: Line) -> None:
    sizes = [node for node in expect(line, "ROWS?, COLS?" * (act is Act.POP), targets=1, attributes=_USE) if node]
    attrs = _use(reader, line)
    target, frame = unwrap(line.targets[0], line.frame)
    name = plain_name(target.children[0]) if getattr(target, "data", None) == "name" else None
    is_new = name is not None and (frame.find(name) is None or frame.is_free(name))
    if name and is_new and line.signature and act is Act.POP:
        stated = last_type(line.signature, line.frame)
        reader.new_tile(name, reader.tile_type(stated, line.frame), line.span, frame)
    elif name and is_new:
        ring = reader.rings.get(attrs["queue"])
        if ring is None:
            message = f"`{name}` is not declared, and queue {attrs['queue']} has no `ring` in global memory"
            help = "end this line with the tile's type, as in `: vec f32[16, 64]`" if act is Act.POP else None
            raise error("name", message, frame.span(target), help)
        slot = Tensor(Var(name, ring.view.type), None, (None,) * len(ring.sizes), ring.argument)
        frame.declare(name, slot, frame.span(target))
    entry = reader.value(target, frame)
    if isinstance(entry, Tensor) and entry.is_slice and not sizes:
        reader.body.append(Effect(line.span, act, var=entry.view, **attrs))
    elif act is Act.POP and len(sizes) != 1:
        args = (reader.tile(target, frame), *(reader.integer(size, line.frame) for size in sizes))
        reader.body.append(Effect(line.span, act, args, **attrs))
    else:
        usage = "`TILE = tpop` or `TILE = tpop ROWS, COLS`" if act is Act.POP else "`SLOT = talloc`, with a new name"
        raise error("syntax", f"`{line.mnemonic}` is written {usage}", line.span)


def _free(reader: Reader, line: Line) -> None:
    expect(line, "", attributes=_USE)
    reader.body.append(Effect(line.span, Act.FREE, **_use(reader, line)))


def _set_quant(reader: Reader, line: Line) -> None:
    (node,) = expect(line, "SCALE", attributes=("id",))
    scale: Any = reader.value(node, line.frame)
    if not isinstance(getattr(scale, "type", None), TileType):
        scale = reader.scalar(node, line.frame)
        scale = apply("cast", scale, to=F32) if scale.type.is_float else scale
    reader.body.append(Effect(line.span, Act.SET_QUANT, (scale,), queue=_count(reader, line, "id", 0)))


HANDLERS: dict[str, Handler] = {
    "init_queue": _init,
    "tpush": _push,
    "tpop": partial(_take, Act.POP),
    "talloc": partial(_take, Act.CLAIM),
    "tfree": _free,
    "set_quant": _set_quant,
}
