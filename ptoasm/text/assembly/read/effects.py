"""Reads the assembly statements that are entries of the table of effects, part by part as each entry lists them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, assert_never

from lark import Token

from ptoasm.isa.effects.bindings import TASSIGN
from ptoasm.isa.effects.entry import EffectEntry, Kind, Part, Reach, Spelling, Written
from ptoasm.isa.effects.table import EFFECTS
from ptoasm.isa.rules import either
from ptoasm.machine.dtypes import F32
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Expr, apply, scalar_type
from ptoasm.program.statements import Effect
from ptoasm.program.validate import accepted
from ptoasm.source.diagnostics import error, nearest
from ptoasm.text.assembly.read.instructions import Line
from ptoasm.text.assembly.read.reader import Reader
from ptoasm.text.assembly.read.scopes import Passed, Tensor, unwrap
from ptoasm.text.assembly.read.slices import read_slice
from ptoasm.text.assembly.syntax import is_slice, plain_name, string_value
from ptoasm.text.mlir_types import pipe_named

Handler = Callable[["Reader", Line], None]


def expect(line: Line, usage: str, *, targets: int = 0, attributes: tuple[str, ...] = ()) -> list[Any]:
    """The operands, if they are as many as `usage` lists; one with a `?` may be missing and is then None."""
    words = usage.replace(",", " ").split()
    if not sum("?" not in word for word in words) <= len(line.operands) <= len(words) or len(line.targets) != targets:
        raise error(
            "syntax",
            f"`{line.mnemonic}` is written `{'NAME = ' * targets}{f'{line.mnemonic} {usage}'.strip()}`",
            line.span,
        )
    for key in (attribute.children[0] for attribute in line.attributes):
        if key not in attributes:
            raise error(
                "name", f"`{line.mnemonic}` has no attribute `{key}`", line.frame.span(key), nearest(key, attributes)
            )
    return [*line.operands, *[None] * (len(words) - len(line.operands))]


def _scalar(reader: Reader, node: Any, line: Line) -> Expr:
    value = reader.scalar(node, line.frame)
    return apply("cast", value, to=F32) if scalar_type(value).is_float else value


def global_place(reader: Reader, node: Any, line: Line) -> Tensor:
    """A tensor or a slice. One element, as in `G[i, j]`, stands for its place and not for its value."""
    inner, frame = unwrap(node, line.frame)
    if getattr(inner, "data", None) == "element" and not is_slice(inner):
        (token, *indices), span = inner.children, frame.span(inner)
        if isinstance(tensor := reader.lookup(token, frame), Tensor):
            reader.expect_rank(token, len(indices), len(tensor.sizes), span)
            element, view = read_slice(tensor, indices, lambda part: reader.integer(part, frame), span)
            reader.emit(view)
            return element
    return reader.tensor(node, line.frame)


def read_part(reader: Reader, part: Part, node: Any, line: Line) -> Any:
    """The value of one operand or attribute."""
    frame = line.frame
    match part.kind:
        case Kind.TILE | Kind.ARRAY:
            return reader.tile(node, frame)
        case Kind.INTEGER | Kind.ADDRESS:
            return reader.integer(node, frame)
        case Kind.SCALAR:
            return _scalar(reader, node, line)
        case Kind.GLOBAL:
            tensor = global_place(reader, node, line)
            return tensor.pointer if tensor.is_open and tensor.pointer else tensor.view
        case Kind.TILE_OR_VIEW:
            found = reader.value(node, frame)
            return found.view if isinstance(found, Tensor) else reader.tile(node, frame)
        case Kind.TILE_OR_SCALAR:
            found = reader.value(node, frame)
            is_tile = isinstance(getattr(found, "type", None), TileType)
            return found if is_tile else _scalar(reader, node, line)
        case Kind.HANDLE:
            return reader.value(node, frame)
        case Kind.PIPE:
            return pipe_named(reader.word(node, frame) or frame.span(node).text, frame.span(node))
        case Kind.WORD:
            if (word := (reader.word(node, frame) or "").lower()) not in part.words:
                message = f"`{line.mnemonic}` takes {either(part.words)} as its {part.key}"
                raise error("name", message, frame.span(node), nearest(word, part.words))
            return part.words[word]
        case Kind.COUNT:
            count = reader.constant(node, frame, reader.integer).value
            if not part.least <= count <= part.most:
                raise error("value", f"`{part.key}` is from {part.least} to {part.most}, not {count}", frame.span(node))
            return count
        case Kind.SWITCH:
            return type(part.default)(node is None or bool(reader.constant(node, frame).value))
        case Kind.TEXT:
            if not isinstance(node, Token):
                raise error("syntax", "a string in double quotes is needed here", frame.span(node))
            return string_value(node)
    assert_never(part.kind)


def part_nodes(entry: EffectEntry, line: Line, targets: int | None = None) -> dict[Part, Any]:
    """The syntax of each part that the line gives. `targets` is their number, where the parts do not tell it."""
    assigned, options = entry.written(Written.ASSIGNED), {part.key: part for part in entry.written(Written.IN_BRACES)}
    listed = expect(line, entry.listed_usage(), targets=targets or len(assigned), attributes=tuple(options))
    pairs = (*zip(entry.written(Written.LISTED), listed), *zip(assigned, line.targets))
    nodes = {part: node for part, node in pairs if node is not None}
    for key, node in (attribute.children for attribute in line.attributes):
        if node is None and options[key].kind is not Kind.SWITCH:
            raise error("syntax", f"`{key}` needs a value", line.frame.span(key))
        nodes[options[key]] = node
    return nodes


def read_parts(reader: Reader, nodes: dict[Part, Any], line: Line) -> dict[str, Any]:
    return {part.name: read_part(reader, part, node, line) for part, node in nodes.items()}


def _read_effect(entry: EffectEntry, spelling: Spelling, reader: Reader, line: Line) -> None:
    parts = {**spelling.implies, **read_parts(reader, part_nodes(entry, line), line)}
    reader.emit(accepted(Effect(line.span, entry, **parts)))


def _tassign(reader: Reader, line: Line) -> None:
    """Reads `tassign`, which may name a tile that only a later line declares."""
    tile, address = expect(line, TASSIGN.listed_usage())
    node, frame = unwrap(tile, line.frame)
    is_ahead = getattr(node, "data", None) == "name" and frame.find(plain_name(node.children[0])) is None
    bound = None if is_ahead else reader.tile(node, frame)
    reader.emit(effect := Effect(line.span, TASSIGN, tile=bound, address=reader.integer(address, line.frame)))
    if is_ahead:
        reader.declared.early_bindings[effect] = Passed(node, frame)


_USUAL = [entry for entry in EFFECTS.values() if entry.reach is not Reach.RANKS]
# By mnemonic, in which `_` and `.` are one character. The queues' irregular statements are read in `queues`.
HANDLERS: dict[str, Handler] = {
    **{each.name: partial(_read_effect, entry, each) for entry in _USUAL for each in entry.mnemonics},
    TASSIGN.name: _tassign,
}
