"""What all readers share for the effects between devices: the rules of their types, and the values that they make."""

from __future__ import annotations

from ptoasm.isa.effects import devices
from ptoasm.isa.effects.entry import EffectEntry
from ptoasm.machine.dtypes import BOOL, I8, I32
from ptoasm.machine.targets import Space, Target
from ptoasm.machine.tiles import TileType, usual_tile
from ptoasm.program.expressions import Expr, MakeArray, Var, element_type, index, name_of
from ptoasm.program.statements import Alloc, Binding, Effect
from ptoasm.program.types import OpaqueType, Type, ViewType
from ptoasm.source.diagnostics import error
from ptoasm.source.text import Span


def result_type(entry: EffectEntry) -> Type:
    return BOOL if entry.result == "i1" else OpaqueType(entry.result)


def group_of(members: list[Expr]) -> MakeArray:
    group = MakeArray(members)
    group.word = "group"
    return group


def scratch_type(target: Target) -> TileType:
    return usual_tile(Space.VEC, I8, 1, devices.SCRATCH_BYTES, target)


def prefetch_scratch(span: Span, target: Target) -> Alloc:
    """The tile that a prefetch context takes without being told to."""
    return Alloc(span, Var("prefetch_scratch", scratch_type(target)), Binding.GIVEN, index(0))


def checked(effect: Effect) -> Effect:
    """The effect, if the types of its operands agree. Otherwise it raises the error."""
    name, span = effect.op.name, effect.span
    values = [item for value in effect.inputs() for item in (value.args if type(value) is MakeArray else [value])]
    for value in values:
        if isinstance(value.type, TileType) and value.type.space is not Space.VEC:
            message = f"`{name}` takes tiles in vec, but `{name_of(value)}` is in {value.type.space}"
            raise error("space", message, span.find(name_of(value)))
    if (cells := effect.operands.get("cells")) and element_type(cells) is not I32:
        message = f"a signal is i32, but `{name_of(cells)}` holds {element_type(cells)}"
        raise error("dtype", message, span.find(name_of(cells)))
    if effect.op in (*devices.TRANSFERS, *devices.COPIES):
        first, *others = (value for value in values if isinstance(value.type, ViewType | TileType))
        if odd := next((value for value in others if element_type(value) is not element_type(first)), None):
            held = f"`{name_of(first)}` holds {element_type(first)} and `{name_of(odd)}` {element_type(odd)}"
            raise error("dtype", f"`{name}` takes one element type, but {held}", span.find(name_of(odd)))
    if (group := effect.operands.get("group")) and effect.attrs["root"] >= len(group.args):
        message = f"the root is member {effect.attrs['root']}, but the group has {len(group.args)}"
        raise error("bounds", message, span.find("root"))
    for part in effect.op.attrs:
        if effect.attrs[part.name] is None:
            raise error("syntax", f"`{name}` needs `{part.key}`", span, f"choose from {', '.join(part.words)}")
    return effect
