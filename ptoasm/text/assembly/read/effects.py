"""Reads the assembly statements that are not in the instruction table: binding, synchronisation and tile views."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from lark import Token

from ptoasm.machine.dtypes import BOOL, F32, F64
from ptoasm.machine.targets import Pipe
from ptoasm.machine.tiles import TileType
from ptoasm.program.nodes import Act, Apply, Const, Effect, Expr, tile_type
from ptoasm.program.scalars import apply, index
from ptoasm.source.diagnostics import error, nearest
from ptoasm.text.assembly.read.allocation import TILE_OPTIONS, valid_sizes, with_options
from ptoasm.text.assembly.read.instructions import Line, attribute_values, corner_of_tile
from ptoasm.text.assembly.read.scopes import Passed, unwrap
from ptoasm.text.assembly.read.signatures import last_type
from ptoasm.text.assembly.syntax import plain_name, string_value
from ptoasm.text.mlir_types import pipe_named

if TYPE_CHECKING:
    from ptoasm.text.assembly.read.reader import Reader

Handler = Callable[["Reader", Line], None]
MEETING_CORES = {"mix": "mix", "cube": "aic_only", "vector": "aiv_only"}
TRAP_MESSAGE = "the kernel traps"
_VIEW_OPTIONS = tuple(option for option in TILE_OPTIONS if option != "alias")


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


def _pipe(reader: Reader, node: Any, line: Line) -> Pipe:
    span = line.frame.span(node)
    return pipe_named(reader.word(node, line.frame) or span.text, span)


def _tassign(reader: Reader, line: Line) -> None:
    tile, address = expect(line, "TILE, ADDRESS")
    node, frame = unwrap(tile, line.frame)
    is_ahead = getattr(node, "data", None) == "name" and frame.find(plain_name(node.children[0])) is None
    tiles = () if is_ahead else (reader.tile(node, frame),)
    reader.body.append(effect := Effect(line.span, Act.TASSIGN, (*tiles, reader.integer(address, line.frame))))
    if is_ahead:
        reader.early_bindings[effect] = Passed(node, frame)


def _set_validshape(reader: Reader, line: Line) -> None:
    tile, *sizes = expect(line, "TILE, ROWS, COLS")
    args = (reader.tile(tile, line.frame), *(reader.integer(size, line.frame) for size in sizes))
    reader.body.append(Effect(line.span, Act.SET_VALIDSHAPE, args))


def _scale_address(reader: Reader, line: Line) -> None:
    nodes = (*expect(line, "TILE", targets=1), *line.targets)
    reader.body.append(Effect(line.span, Act.TGET_SCALE_ADDR, [reader.tile(node, line.frame) for node in nodes]))


def _flag(act: Act, reader: Reader, line: Line) -> None:
    source, target, event = expect(line, "FROM, TO, ID")
    pipes = {"source": _pipe(reader, source, line), "target": _pipe(reader, target, line)}
    reader.body.append(Effect(line.span, act, (reader.integer(event, line.frame),), **pipes))  # type: ignore[arg-type]


def _barrier(reader: Reader, line: Line) -> None:
    reader.body.append(Effect(line.span, Act.BARRIER, pipe=_pipe(reader, expect(line, "PIPE")[0], line)))


def _buffer_id(act: Act, reader: Reader, line: Line) -> None:
    pipe, number = expect(line, "PIPE, ID", attributes=("mode",))
    mode = int(bool(attribute_values(reader, line).get("mode")))
    reader.body.append(
        Effect(line.span, act, (reader.integer(number, line.frame),), pipe=_pipe(reader, pipe, line), mode=mode)
    )


def _signal(act: Act, intra: bool, reader: Reader, line: Line) -> None:
    written, number = expect(line, "PIPE, ID")
    if (pipe := _pipe(reader, written, line)) is Pipe.ALL:
        raise error("flag", "a signal belongs to one pipe, and ALL is not a pipe", line.span)
    reader.body.append(Effect(line.span, act, (reader.integer(number, line.frame),), pipe=pipe, intra=intra))


def _syncall(reader: Reader, line: Line) -> None:
    (node,) = expect(line, "CORES?")
    word = "mix" if node is None else (reader.word(node, line.frame) or "").lower()
    if word not in MEETING_CORES:
        raise error("name", "`syncall` takes the cores that meet", line.frame.span(node), nearest(word, MEETING_CORES))
    reader.body.append(Effect(line.span, Act.SYNCALL, cores=MEETING_CORES[word]))


def _plain(act: Act, reader: Reader, line: Line) -> None:
    expect(line, "")
    reader.body.append(Effect(line.span, act))


def _text(node: Any, line: Line) -> str:
    if not isinstance(node, Token):
        raise error("syntax", "a string in double quotes is needed here", line.frame.span(node))
    return string_value(node)


def _trap(reader: Reader, line: Line) -> None:
    expect(line, "")
    reader.body.append(Effect(line.span, Act.ASSERT, (Const(0, BOOL),), message=TRAP_MESSAGE))


def _print(reader: Reader, line: Line) -> None:
    text, node = expect(line, '"format", VALUE')
    value = reader.scalar(node, line.frame)
    reader.body.append(
        Effect(
            line.span,
            Act.PRINT,
            (apply("cast", value, to=F32) if value.type is F64 else value,),
            format=_text(text, line),
        )
    )


def _view_type(reader: Reader, line: Line, parent: Expr) -> TileType:
    if line.signature is None:
        raise error(
            "syntax",
            f"`{line.mnemonic}` needs the new type at the end of the line, as in `: vec f32[1, 64]`",
            line.span,
        )
    stated = last_type(line.signature, line.frame)
    kind, source = reader.tile_type(stated, line.frame), tile_type(parent)
    if kind.space is not source.space:
        raise error("space", f"a view stays in {source.space}, where its tile is", line.frame.span(stated))
    return kind


def _reshape(reader: Reader, line: Line) -> None:
    tile = reader.tile(expect(line, "TILE", targets=1, attributes=_VIEW_OPTIONS)[0], line.frame)
    stated = tile_type(tile) if line.signature is None else _view_type(reader, line, tile)
    declared = with_options(reader, stated, line.attributes, line.frame)
    if declared.kind.nbytes > tile_type(tile).nbytes:
        message = f"`{line.mnemonic}` gives the same bytes another type, so {tile.type} cannot become {declared.kind}"
        raise error("shape", message, line.span)
    sizes = valid_sizes(*declared[:3]) if declared.rows or declared.cols else ()
    reader.name_tile_view(line.targets[0], Apply("reshape", (tile, *sizes), declared.kind), line.span, line.frame)


def _subview(reader: Reader, line: Line) -> None:
    (node,) = expect(line, "TILE[..]", targets=1, attributes=_VIEW_OPTIONS)
    parent, row, col = corner_of_tile(reader, node, line.frame) or (reader.tile(node, line.frame), index(0), index(0))
    stated, source = _view_type(reader, line, parent), tile_type(parent)
    if stated.dtype is not source.dtype:
        raise error(
            "dtype", f"a subview keeps its tile's element type, {source.dtype}", line.span, "`bitcast` changes it"
        )
    kind = source._replace(rows=stated.rows, cols=stated.cols, valid_rows=stated.rows, valid_cols=stated.cols)
    declared = with_options(reader, kind, line.attributes, line.frame)
    view = Apply("subview", (parent, row, col, *valid_sizes(*declared[:3])), declared.kind)
    reader.name_tile_view(line.targets[0], view, line.span, line.frame)


# By mnemonic, in which `_` and `.` are one character.
HANDLERS: dict[str, Handler] = {
    "tassign": _tassign,
    "set_validshape": _set_validshape,
    "tget_scale_addr": _scale_address,
    "set_flag": partial(_flag, Act.SET_FLAG),
    "wait_flag": partial(_flag, Act.WAIT_FLAG),
    "barrier": _barrier,
    "pipe_barrier": _barrier,
    "fence": partial(_plain, Act.FENCE),
    "cacheinvalid": partial(_plain, Act.CACHE_INVALID),
    "get_buf": partial(_buffer_id, Act.GET_BUF),
    "rls_buf": partial(_buffer_id, Act.RLS_BUF),
    **dict.fromkeys(("set_signal", "sync_set"), partial(_signal, Act.SET_SIGNAL, False)),
    **dict.fromkeys(("wait_signal", "sync_wait"), partial(_signal, Act.WAIT_SIGNAL, False)),
    "set_intra_block": partial(_signal, Act.SET_SIGNAL, True),
    "wait_intra_block": partial(_signal, Act.WAIT_SIGNAL, True),
    "syncall": _syncall,
    "trap": _trap,
    "print": _print,
    "treshape": _reshape,
    "bitcast": _reshape,
    "subview": _subview,
}
