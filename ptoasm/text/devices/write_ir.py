"""Writes the operations between devices as PTO IR, and the loads by which a kernel finds its rank and its peers."""

from __future__ import annotations

from functools import reduce
from typing import Any

from ptoasm.isa.effects import devices
from ptoasm.isa.effects.entry import Kind, Part
from ptoasm.machine.dtypes import BOOL, I8, I32, I64, INDEX, DType
from ptoasm.machine.windows import FIRST_WINDOW_WORD, RANK_WORD
from ptoasm.program.expressions import Expr, Peer, Var, name_of
from ptoasm.program.statements import Effect
from ptoasm.text.ir.write.builder import Piece, Value, types_of
from ptoasm.text.ir.write.memory import IrPointer, IrTensor, IrView, pointer_text
from ptoasm.text.ir.write.tile_usage import StaticSizes
from ptoasm.text.ir.write.variables import FunctionBuilder

_WORDS = {"atomicType": "atomic_type", "notifyOp": "notify_op", "reduceOp": "reduce_op", "cmp": "wait_cmp"}
_NARROW_COUNTS = ("root", "sync_id", "queue_num")


def add_parameters(out: FunctionBuilder) -> None:
    """Gives the function a context for each shared tensor, or one if there is none, and a workspace for sessions."""
    shared = [argument.name for argument in out.flow.program.arguments if argument.shared]
    for name in (shared or ["rank"]) if out.flow.ranks.names_rank else ():
        out.launched[Value(pointer_text(I64), f"{name}_ctx")] = "context"
    out.launched[Value(pointer_text(I8), "async_workspace")] = "workspace"
    for value in out.launched:
        value.is_outermost = True


def _word(out: FunctionBuilder, context: Value, position: Value) -> Value:
    return out.pure(I64, "pto.load ", context, "[", position, f"] : {context.type_text}, index -> i64")


def identity(out: FunctionBuilder, word: str, context: Value | None = None) -> Value:
    """The `rank` or the `rank_num`."""
    both = _word(out, context or next(iter(out.launched)), out.constant(RANK_WORD))
    half = both if word == "rank" else out.compute("shr", both, out.constant(32, I64))
    return out.cast(out.cast(half, I32), INDEX)


def peer(out: FunctionBuilder, node: Peer) -> Any:
    """The description of a pointer or a view, moved to another rank's window."""
    names = [f"{root.name.removeprefix('%')}_ctx" for root in out.flow.roots(node)]
    context = next((value for value in out.launched if value.name in names), next(iter(out.launched)))
    ranks = out.scalar(node.rank, INDEX), identity(out, "rank", context)
    theirs, mine = (_word(out, context, out.compute("add", rank, out.constant(FIRST_WINDOW_WORD))) for rank in ranks)
    place = out.evaluate(node.place)
    pointer = place if type(place) is IrPointer else place.whole.pointer
    distance = out.compute("div", out.compute("sub", theirs, mine), out.constant(pointer.dtype.size, I64))
    moved = pointer._replace(offset=out.compute("add", pointer.offset, out.cast(distance, INDEX)))
    return moved if type(place) is IrPointer else place._replace(whole=place.whole._replace(pointer=moved))


def _reshaped(out: FunctionBuilder, view: IrView, sizes: tuple[Value, ...], strides: tuple[Value, ...]) -> IrView:
    start = out.element(view, [out.constant(0)] * len(view.sizes))
    return out.whole(IrTensor(start, sizes, strides, None, view.whole.dtype))


def _view(out: FunctionBuilder, effect: Effect, name: str, expression: Expr) -> Value:
    """A view in the shape that the library wants: flat for a copy, and for a root as the rows of all members."""
    view, one = out.evaluate(expression), out.constant(1)
    if effect.op in (*devices.COPIES, devices.PREFETCH) and len(view.sizes) > 1:
        view = _reshaped(out, view, (reduce(lambda a, b: out.compute("mul", a, b), view.sizes),), (one,))
    elif effect.op in (devices.SCATTER, devices.GATHER) and name != "group":
        members = effect.operands["group"].args
        member, strides = out.evaluate(members[0]), view.whole.strides
        rows = out.compute("mul", out.constant(len(members)), (one, *member.sizes)[-2])
        if len(view.sizes) != 2 and len(member.sizes) <= 2 and view.sizes != member.sizes:
            down = strides[-2] if len(strides) > 1 else out.compute("mul", member.sizes[-1], strides[-1])
            view = _reshaped(out, view, (rows, member.sizes[-1]), (down, strides[-1]))
    elif effect.op in devices.TRANSFERS:
        views = [item for value in effect.inputs() for item in value.args or [value]]
        least = min(getattr(item.type, "rank", len(view.sizes)) for item in views)
        if least < len(view.sizes) and effect.op not in (devices.SCATTER, devices.GATHER):
            view = _reshaped(out, view, view.sizes[-least:], view.whole.strides[-least:])
    return out.partition(view, name_of(expression))


def _values(out: FunctionBuilder, effect: Effect, name: str) -> list[Value]:
    part = next(part for part in effect.op.operands if part.name == name)
    expression = effect.operands.get(name)
    if name == "workspace":
        given = expression and out.evaluate(expression)
        given = out.element(given, [out.constant(0)] * len(given.sizes)) if type(given) is IrView else given
        return [out.pointer(given) if given else next(reversed(out.launched))]
    if expression is None:
        return [_session_of(out, effect)] if name == "session" else []
    match part.kind:
        case Kind.ARRAY:
            return [_view(out, effect, name, member) for member in expression.args]
        case Kind.GLOBAL:
            return [_view(out, effect, name, expression)]
        case Kind.TILE:
            return [out.handle(expression, static=StaticSizes.NONE if name != "scratch" else None)]
    return [out.scalar(expression, I32 if part.kind is Kind.INTEGER else None)]


def _session_of(out: FunctionBuilder, wait: Effect) -> Value:
    """The session that gave a wait its event."""
    event = wait.operands["event"]
    makers = [effect for effect in out.flow.ranks.effects if effect.var is event] or [
        effect for effect in out.flow.ranks.effects if effect.op.result == devices.EVENT
    ]
    first, *others = {effect.operands.get("session") or effect.operands["context"] for effect in makers}
    if others:
        raise out.refusal("this event may come from several sessions", "name the session after the event")
    opened = out.scalar(first)
    if opened.type == devices.SESSION:
        return opened
    return out.pure(
        devices.SESSION, "pto.get_prefetch_async_session ", opened, f" : {opened.type} -> {devices.SESSION}"
    )


def _setting(part: Part, value: Any) -> str:
    key = part.ir_key or part.name
    if part.kind is Kind.WORD:
        return f"{key} = #pto<{_WORDS[key]} {value}>"
    return f"{key} = {value} : {'i32' if key in _NARROW_COUNTS else 'i64'}"


def _write(out: FunctionBuilder, effect: Effect, attrs: dict[str, Any]) -> None:
    entry, pieces, listed = effect.op, list[Piece](), list[Value]()
    for item in devices.IR_ORDER[entry]:
        keyword, *names = ("", item) if isinstance(item, str) else item
        values = [value for name in names for value in _values(out, effect, name)]
        pieces += [", " if listed else "", *([f"{keyword}(", values, ")"] if keyword else values)]
        listed += values
    settings = ", ".join(_setting(part, attrs[part.name]) for part in entry.attrs if attrs[part.name] != -1)
    opener, closer = (" ", "") if entry is devices.PREFETCH_SESSION else ("(", ")")
    tail = f" : {types_of(listed)}{closer}" + (f" {{{settings}}}" if settings else "")
    op = out.effect(f"pto.{entry.ir[0].name}{opener}", *pieces, tail + (f" -> {entry.result}" if entry.result else ""))
    if entry.result:
        kind: DType | str = BOOL if entry.result == "i1" else entry.result
        var = effect.var or Var("ended", BOOL)
        out.meanings[var] = out.value(op, kind, var.name)
        out.meanings[var].is_live = effect.var is None


def write_effect(out: FunctionBuilder, effect: Effect) -> None:
    """Writes an effect. A collective whose root is whoever runs it is written once for each member that may be."""
    if effect.attrs.get("root") != -1:
        _write(out, effect, effect.attrs)
        return
    members, makers = effect.operands["group"].args, out.flow.makers
    for root, member in enumerate(members):
        made: Any = member
        while type(made) is not Peer and (made.args or made in makers):
            made = made.args[0] if made.args else getattr(makers[made], "value", Var("", INDEX))
        if type(made) is not Peer:
            raise out.refusal("PTO IR must know which member is the root", "say so with `{root = N}`")
        is_root = out.compute("eq", identity(out, "rank"), out.scalar(made.rank, INDEX))
        recent = dict(out.recent)
        with out.region(out.add("scf.if ", is_root)):
            _write(out, effect, {**effect.attrs, "root": root})
        out.recent = recent
