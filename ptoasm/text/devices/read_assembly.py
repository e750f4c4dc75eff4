"""Reads assembly's statements between devices, and `peer(..)`."""

from __future__ import annotations

from typing import Any

from lark import Token, Tree

from ptoasm.isa.effects import devices
from ptoasm.isa.effects.entry import EffectEntry, Kind, Part, Written
from ptoasm.machine.targets import BLOCK_BYTES, KIB, Space
from ptoasm.machine.tiles import align_up, usual_tile
from ptoasm.machine.windows import STAND_IN_RANKS
from ptoasm.program.expressions import Const, Expr, Partition, Peer, Var, apply, index
from ptoasm.program.statements import Alloc, Binding, Effect, Let
from ptoasm.program.types import OpaqueType
from ptoasm.source.diagnostics import Diagnostic, error
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.effects import Handler, part_nodes, read_part
from ptoasm.text.assembly.read.instructions import Line
from ptoasm.text.assembly.read.reader import Reader
from ptoasm.text.assembly.read.scopes import Frame, Tensor, unwrap
from ptoasm.text.assembly.read.slices import read_slice, size_along
from ptoasm.text.assembly.read.variables import assign, variable_for
from ptoasm.text.assembly.syntax import is_slice
from ptoasm.text.devices import forms

# By mnemonic, in which `_` and `.` are one character. The names of PTO IR are taken too.
ENTRIES = {name.replace(".", "_"): entry for entry in devices.ENTRIES for name in (entry.name, entry.ir[0].name)}
# The largest staging tile that is supplied.
STAGING_BYTES = 16 * KIB


def peer_of(reader: Reader, tensor: Tensor, rank: Expr, span: Span) -> Tensor:
    """A shared tensor, or a part of one, on another rank."""
    if not any(argument.name == tensor.argument and argument.shared for argument in reader.declared.arguments):
        message = f"`{tensor.argument}` is not shared, so no peer has it at a known address"
        raise error("space", message, span, "write `shared` after its type")
    view = Var(tensor.view.name, tensor.view.type)
    reader.emit(made := Let(span, view, Peer(tensor.view, rank)))
    reader.out.optional.add(made)
    return tensor._replace(view=view, pointer=tensor.pointer and Peer(tensor.pointer, rank))


class _Place:
    """An operand in global memory. With a `corner`, as in `G[i, j]`, the other operand gives its sizes."""

    def __init__(self, reader: Reader, tensor: Tensor, subscripts: list[Any], frame: Frame, span: Span) -> None:
        self.reader, self.tensor, self.span = reader, tensor, span
        self.corner: list[Expr] | None = None
        if subscripts:
            reader.expect_rank(tensor.view.name, len(subscripts), len(tensor.sizes), span)
        if is_slice(Tree("element", subscripts)):
            self.tensor, made = read_slice(tensor, subscripts, lambda part: reader.integer(part, frame), span)
            reader.emit(made)
        elif subscripts:
            self.corner = [reader.integer(part, frame) for part in subscripts]

    def sized(self, like: Tensor | None = None) -> Tensor:
        if self.corner is None:
            return self.tensor
        sizes = [size_along(like, axis) for axis in range(len(like.sizes))] if like else []
        sizes = [*[index(1)] * len(self.corner), *sizes][-len(self.corner) :]
        view = Var(self.tensor.view.name, self.tensor.view.type)
        self.reader.emit(Let(self.span, view, Partition(self.tensor.view, self.corner, sizes)))
        return Tensor(view, None, tuple(s.value if type(s) is Const else None for s in sizes), self.tensor.argument)


def _split(node: Any, frame: Frame) -> tuple[Any, list[Any], Frame]:
    """An operand without its subscripts, and those."""
    node, frame = unwrap(node, frame)
    if getattr(node, "data", None) != "element":
        return node, [], frame
    head, *subscripts = node.children
    return Tree("name", [head], node.meta) if isinstance(head, Token) else head, subscripts, frame


def _place(reader: Reader, node: Any, frame: Frame) -> _Place:
    head, subscripts, inner = _split(node, frame)
    return _Place(reader, reader.tensor(head, inner), subscripts, inner, frame.span(node))


def _members(reader: Reader, node: Any, frame: Frame) -> list[_Place]:
    """Reads `peers(TENSOR)`, which is that tensor on every rank, or `group(A, B, ..)`."""
    span, (head, subscripts, frame) = frame.span(node), _split(node, frame)
    word, *nodes = head.children if getattr(head, "data", None) == "function" else [""]
    if word == "group" and nodes and not subscripts:
        return [_place(reader, member, frame) for member in nodes]
    if word != "peers" or len(nodes) != 1:
        raise error("syntax", "a group is needed here", span, "write `peers(TENSOR)`, or `group(A, B, ..)`")
    if reader.ranks is None and not reader.assumes_ranks:
        message = f"nothing says how many ranks there are, so this group has {STAND_IN_RANKS} members"
        help = "put `.ranks N` above this line, or give `--ranks N`"
        reader.out.diagnostics.append(Diagnostic("value", message, span, severity="warning", help=help))
        reader.assumes_ranks = True
    tensor = reader.tensor(nodes[0], frame)
    copies = (peer_of(reader, tensor, index(rank), span) for rank in range(reader.ranks or STAND_IN_RANKS))
    return [_Place(reader, copy, subscripts, frame, span) for copy in copies]


def _staging(reader: Reader, name: str, like: Tensor, span: Span) -> Var:
    """A staging tile for pieces of a tensor. Its valid region is never larger than the tensor."""
    dtype, (rows, cols) = like.dtype, (1, *like.sizes)[-2:]
    width = align_up(min((cols or KIB) * dtype.size, STAGING_BYTES), BLOCK_BYTES)
    kind = usual_tile(Space.VEC, dtype, min(rows or KIB, STAGING_BYTES // width), width // dtype.size, reader.target)
    sizes = [index(1), *(size_along(like, axis) for axis in range(len(like.sizes)))][-2:]
    valid = (
        apply("max", apply("min", size, index(most)), index(1)) for size, most in zip(sizes, (kind.rows, kind.cols))
    )
    tile = Var(name, kind._replace(valid_rows=None, valid_cols=None))
    reader.emit(Alloc(span, tile, Binding.AUTOMATIC, None, *valid))
    return tile


def _implicit(reader: Reader, entry: EffectEntry, span: Span) -> Var:
    """The kernel's one session, or its one prefetch context, which is opened at its start."""
    if entry.name not in reader.declared.settings:
        var = reader.declared.settings[entry.name] = Var(entry.name, forms.result_type(entry))
        scratch = Alloc(span, Var("session_scratch", forms.scratch_type(reader.target)), Binding.PINNED)
        scratch = scratch if entry is devices.OPEN_SESSION else forms.prefetch_scratch(span, reader.target)
        reader.out.prologue += [scratch, Effect(span, entry, var, scratch=scratch.var)]
    opened: Var = reader.declared.settings[entry.name]
    return opened


def _in_our_words(reader: Reader, entry: EffectEntry, line: Line) -> Line:
    """The line with the attributes that it spells as PTO IR does, such as `atomicType = atomic_add`, respelled."""
    attributes = []
    for key, node in (attribute.children for attribute in line.attributes):
        part = next((p for p in entry.attrs if key in (p.key, p.ir_key) or (key, p.key) == ("op", "atomic")), None)
        if part and part.kind is Kind.WORD:
            meant = "atomic_add" if node is None and part.key == "atomic" else node and reader.word(node, line.frame)
            if word := next((word for word, value in part.words.items() if value == meant), None):
                node = Tree("name", [key.update(value=word)], line.attributes[0].meta)
            key = key.update(value=part.key)
        attributes.append(Tree("attribute", [key, node]))
    return line._replace(attributes=attributes)


def _views(reader: Reader, nodes: dict[Part, Any], line: Line) -> dict[str, list[Tensor]]:
    """The operands in global memory, each with its sizes settled."""
    places = {
        part.name: _members(reader, node, line.frame) if part.kind is Kind.ARRAY else [_place(reader, node, line.frame)]
        for part, node in nodes.items()
        if part.kind is Kind.ARRAY or (part.kind is Kind.GLOBAL and part.name != "workspace")
    }
    like = next((each[0].tensor for each in places.values() if each[0].corner is None), None)
    if len(places) > 1 and like is None:
        help = "give one of them as a slice, such as `x[i +: 4, :]`"
        raise error("shape", f"neither operand of `{line.mnemonic}` says how much is moved", line.span, help)
    return {name: [place.sized(like) for place in each] for name, each in places.items()}


def _supply(
    reader: Reader, entry: EffectEntry, parts: dict[str, Any], views: dict[str, list[Tensor]], span: Span
) -> None:
    """Adds the tiles and sessions that the line leaves out."""
    if entry in devices.TRANSFERS:
        like = views.get("group", views.get("src", []))[0]
        for name in ("acc", "ping") if entry is devices.REDUCE else ("ping",):
            parts[name] = parts.get(name) or _staging(reader, "staging", like, span)
    elif entry in devices.COPIES and "session" not in parts:
        parts["session"] = _implicit(reader, devices.OPEN_SESSION, span)
    elif entry is devices.PREFETCH and "context" not in parts:
        parts["context"] = _implicit(reader, devices.OPEN_PREFETCHER, span)
    elif entry is devices.OPEN_PREFETCHER:
        reader.emit(scratch := forms.prefetch_scratch(span, reader.target))
        parts["scratch"] = scratch.var


def handler_of(mnemonic: str) -> Handler | None:
    return _read_effect if mnemonic in ENTRIES else None


def _read_effect(reader: Reader, line: Line) -> None:
    entry = ENTRIES[line.mnemonic]
    line = _in_our_words(reader, entry, line._replace(mnemonic=entry.name))
    has_target = bool(entry.result and (line.targets or entry is not devices.WAIT_ASYNC))
    nodes = part_nodes(entry, line, int(has_target))
    views = _views(reader, nodes, line)
    parts: dict[str, Any] = {
        name: forms.group_of([member.view for member in each]) if name == "group" else each[0].view
        for name, each in views.items()
    }
    for part, node in nodes.items():
        if part.kind is Kind.HANDLE:
            parts[part.name] = _handle(reader, part, node, line.frame)
        elif part.name not in parts and part.written is not Written.ASSIGNED:
            parts[part.name] = read_part(reader, part, node, line)
    for use in entry.uses:
        if use.writes and use.part in views and entry is not devices.NOTIFY:
            reader.note_store(views[use.part][0], line.span)
    _supply(reader, entry, parts, views, line.span)
    var = Var("", forms.result_type(entry)) if has_target else None
    effect = forms.checked(Effect(line.span, entry, var, **parts))
    if var and isinstance(var.type, OpaqueType):
        effect.var = variable_for(reader, line.targets[0], var, line.span, line.frame, [])
    reader.emit(effect)
    if var and effect.var is var:
        assign(reader, line.targets[0], var, line.span, line.frame)


def _handle(reader: Reader, part: Part, node: Any, frame: Frame) -> Expr:
    wanted = {"event": devices.EVENT, "session": devices.SESSION, "context": devices.PREFETCHER}[part.name]
    found = reader.value(node, frame)
    if type(found) is not Var or found.type != OpaqueType(wanted):
        raise error("dtype", f"`{frame.span(node).text}` is no {part.name}", frame.span(node))
    return found
