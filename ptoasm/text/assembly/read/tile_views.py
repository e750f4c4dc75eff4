"""Reads `subview`, `treshape` and `bitcast`, which give a tile's bytes another name."""

from __future__ import annotations

from ptoasm.machine.tiles import Pad, TileType
from ptoasm.program.expressions import Const, Expr, Reshape, Subview, ValidSize, apply, index, tile_type
from ptoasm.source.diagnostics import error
from ptoasm.text.assembly.read.allocation import TILE_OPTIONS, with_options, with_valid
from ptoasm.text.assembly.read.effects import Handler, expect
from ptoasm.text.assembly.read.instructions import Line, corner_of_tile
from ptoasm.text.assembly.read.reader import Reader
from ptoasm.text.assembly.read.signatures import last_type
from ptoasm.text.assembly.spelling import valid_sizes

_VIEW_OPTIONS = tuple(option for option in TILE_OPTIONS if option != "alias")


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
    reader.name_tile_view(line.targets[0], Reshape(tile, declared.kind, sizes), line.span, line.frame)


def _valid_part(parent: Expr, axis: int, start: Expr, size: int, varies: bool) -> Expr:
    """How many of `size` rows or columns from `start` on are valid. A part that has none is spare room, and is all valid."""
    kind = tile_type(parent)
    valid, whole = ((kind.valid_rows, kind.rows), (kind.valid_cols, kind.cols))[axis]
    if valid == whole and not varies:
        return index(size)
    left = apply("sub", ValidSize(parent, axis) if varies or valid is None else index(valid), start)
    part = apply("max", apply("min", left, index(size)), index(0))
    return index(size) if type(part) is Const and not part.value else part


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
    states_valid = any(option.children[0].lower() == "valid" for option in line.attributes)
    if parent in reader.declared.inferred and source.pad is Pad.NONE and not states_valid:
        varies = parent in reader.declared.sized_at_run_time
        sides = enumerate(((row, kind.rows), (col, kind.cols)))
        declared = with_valid(declared, [_valid_part(parent, axis, *side, varies) for axis, side in sides])
    view = Subview(parent, (row, col), valid_sizes(*declared[:3]), declared.kind)
    reader.name_tile_view(line.targets[0], view, line.span, line.frame)


HANDLERS: dict[str, Handler] = {"treshape": _reshape, "bitcast": _reshape, "subview": _subview}
