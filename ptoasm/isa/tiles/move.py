"""Loads, stores, and moves between and within the on-chip spaces."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Attr, Fault, Form, Result, define, instruction
from ptoasm.isa.operands import (
    ANY,
    ANY_AND_64,
    GM,
    NUMBERS,
    WIDE_SET,
    In,
    Index,
    Out,
    Tmp,
    everywhere,
    own,
    phase,
)
from ptoasm.isa.rules import ROW_MAJOR, either, ref, scratch_holds
from ptoasm.isa.tiles.fixpipe import (
    QUANTISATION,
    RELU,
    TO_VECTOR,
    arriving,
    is_plain,
    legal_conversion,
    legal_vector_mode,
    reach_vector_cores,
    split_axis,
)
from ptoasm.isa.tiles.routes import legal_corner, legal_layouts, legal_route, move_pipe, route_of
from ptoasm.isa.tiles.storage import same_size
from ptoasm.isa.tiles.transfer import LAYOUT, lined_up, moved_part, view_fits_tile
from ptoasm.machine.dtypes import BF16, I8, Array
from ptoasm.machine.targets import A3, CPU, TILE_SPACES, Space
from ptoasm.machine.tiles import Layout, Pad, Tile, TileType, Window, align_up, usual_tile

MOVE: dict[str, Any] = {
    "pipe": move_pipe,
    "dtypes": ANY_AND_64,
    "cost": cost.copy,
    "rules": (legal_route, legal_conversion),
}


def _loaded(call: Call, tile: Tile) -> Window:
    """A padded tile gets its pad value up to the next 32-byte boundary of each row."""
    rows, cols = moved_part(call, tile)
    kind = tile.type
    if kind.pad is not Pad.NONE and kind.layout is Layout.ND:
        cols = min(align_up(cols, kind.block_elements), kind.cols)
    elif kind.pad is not Pad.NONE and kind.layout is Layout.DN:
        rows = min(align_up(rows, kind.block_elements), kind.rows)
    return tile.window(rows, cols)


def _unpadded(call: Call) -> bool:
    window = call.window("dst")
    return (window.rows, window.cols) == moved_part(call, window.tile) and is_plain(call)


def _load(src: Array, *, call: Call) -> Array:
    window = call.window("dst")
    rows, cols = moved_part(call, window.tile)
    padded = np.zeros((window.rows, window.cols), window.tile.dtype.numpy)
    if window.tile.type.pad_value:
        padded[...] = window.tile.type.pad_value
    padded[:rows, :cols] = src.reshape(rows, cols).view(padded.dtype)
    return padded


_LOAD_EXAMPLE = """
.arg x : in f32[100, 64]
.tile dst : vec f32[4, 8]
dst = {} x[16, 32]"""
_UNUSED = "the compiler ignores it, and so does ptoasm"
_LOAD_ATTRS = (
    LAYOUT,
    Attr("init_out_buffer", False, about=_UNUSED),
    Attr("pad_mode", "PadNull", ("PadNull", "PadFirstElem", "PadValue"), "#pto.padmode<{}>", about=_UNUSED),
)

for _name, _summary, _attrs in (
    (
        "tload",
        "dst = the view, over the valid region of dst; a tile with a pad gets it up to the next 32 bytes",
        _LOAD_ATTRS,
    ),
    ("tprefetch", "as `tload`", (LAYOUT,)),
):
    define(
        _name,
        _load,
        _summary,
        (In("src", lined_up, GM, form=Form.RAW), Out("dst", _loaded, TILE_SPACES, own_type=True)),
        attrs=_attrs,
        checks=(view_fits_tile,),
        copies=_unpadded,
        example=_LOAD_EXAMPLE.format(_name),
        **MOVE,
    )

ATOMIC = Attr("atomicType", "atomic_none", ("atomic_none", "atomic_add"), "#pto<atomic_type {}>", aliases=("atomic",))


def _adds(call: Call) -> bool:
    return bool(call.attrs["atomicType"] == "atomic_add")


def _addable(call: Call) -> Iterator[Fault]:
    addable = (*NUMBERS, BF16, I8)
    if _adds(call) and call.target is not CPU and call.args["dst"].dtype not in addable:
        yield Fault("dtype", f"an atomic add takes {either(addable)}, not {call.args['dst'].dtype}", "dst")


def _mark_atomic(call: Call) -> None:
    call.transfers[0].atomic = _adds(call)


@instruction(
    In("src", lambda call, tile: tile.window(*moved_part(call, tile)), TILE_SPACES, aligned=True),
    *QUANTISATION,
    Out("dst", lined_up, GM, own_type=True),
    attrs=(LAYOUT, ATOMIC, RELU, phase("stPhase", "st")),
    checks=(view_fits_tile,),
    copies=is_plain,
    adjust=_mark_atomic,
    generic=("src", "dst", "fp", "pre_quant"),
    example="""
.arg y : out f32[8, 8]
.arg src : !pto.tile<4x8xf32>
tstore src, y[0, 0]
tstore src, y[4, 0]""",
    **{**MOVE, "rules": (*MOVE["rules"], _addable)},
)
def tstore(src: Array, fp: Array | None, pre_quant: float | None, *, call: Call) -> Array:
    """the view = the valid region of src, or the view + that with `atomicType = atomic_add`"""
    return arriving(call, src, fp, pre_quant)


def _moved_shape(call: Call) -> tuple[int, int]:
    """How much of the source is read."""
    src, dst = call.tile("src"), call.tile("dst")
    if call.op.name == "textract":
        splits = split_axis(call) is not None
        return (src.rows - call.args["row"], src.cols - call.args["col"]) if splits else (dst.rows, dst.cols)
    if call.op.name == "tinsert" or (src.space is Space.ACC and call.target is not CPU) or split_axis(call) is not None:
        return src.rows, src.cols
    if route_of(call) == (Space.VEC, Space.VEC):
        return min(src.rows, dst.rows), min(src.cols, dst.cols)
    return dst.rows, dst.cols


def _corner(call: Call, of: str) -> tuple[int, int]:
    return (call.args["row"], call.args["col"]) if call.op.name == of else (0, 0)


def _taken(call: Call, tile: Tile) -> Window:
    return tile.window(*_moved_shape(call), *_corner(call, "textract"))


def _placed(call: Call, tile: Tile) -> Window:
    rows, cols = (size // 2 if axis == split_axis(call) else size for axis, size in enumerate(_moved_shape(call)))
    return tile.window(rows, cols, *_corner(call, "tinsert"))


def _halves_evenly(call: Call) -> Iterator[Fault]:
    if (axis := split_axis(call)) is not None and (size := _moved_shape(call)[axis]) % 2:
        message = (
            f"the two vector cores cannot share the {size} valid {('rows', 'columns')[axis]} of {ref('src')} evenly"
        )
        yield Fault("shape", message, "src")


def _equal_sides(call: Call) -> Iterator[Fault]:
    src, dst = call.tile("src").type, call.tile("dst").type
    if (
        src.space is Space.MAT
        and dst.space in (Space.LEFT, Space.RIGHT)
        and (src.rows, src.cols) != (dst.rows, dst.cols)
    ):
        message = f"`tmov` needs equal shapes, but {ref('src')} is {src.rows} x {src.cols} and {ref('dst')} is {dst.rows} x {dst.cols}"
        yield Fault("shape", message, "dst", "`textract` takes a window")


def _arrive(src: Array, *operands: Any, call: Call) -> Any:
    values = arriving(call, src, *operands[-2:])
    axis = split_axis(call)
    return values if axis is None else tuple(np.split(values, 2, axis))


ON_CHIP: dict[str, Any] = {
    **MOVE,
    "copies": is_plain,
    "adjust": reach_vector_cores,
    "attrs": (RELU, TO_VECTOR),
    "rules": (*MOVE["rules"], legal_layouts, legal_vector_mode),
}
SOURCE = In("src", _taken, TILE_SPACES, aligned=True)
TARGET = Out("dst", _placed, TILE_SPACES, own_type=True)

define(
    "tmov",
    _arrive,
    "dst = src, in the layout of dst",
    (SOURCE, *QUANTISATION, TARGET),
    result=Result.like("src"),
    checks=(_halves_evenly,),
    generic=("src", "dst", "fp", "pre_quant"),
    example="""
.arch a3
.arg x : in f16[16, 32]
.tile src : mat f16[16, 32]
.tile dst : left f16[16, 32]
src = tload x
dst = tmov src""",
    **{**ON_CHIP, "rules": (*ON_CHIP["rules"], _equal_sides)},
)

WINDOWED: dict[str, Any] = {
    **ON_CHIP,
    "operands": (SOURCE, Index("row"), Index("col"), *QUANTISATION, TARGET),
    "checks": (legal_corner, _halves_evenly),
    "generic": ("src", "row", "col", "dst", "fp", "pre_quant"),
}
INSERT_MODE = Attr(
    "tinsertMode",
    None,
    ("split2", "split4"),
    "#pto.tinsert_mode<{}>",
    about="cuts the transfer into parts; the result is the same",
)

define(
    "textract",
    _arrive,
    "dst[i, j] = src[row + i, col + j]",
    example="""
.arg src : !pto.tile<8x16xf32>
.tile dst : vec f32[4, 8]
dst = textract src[2, 8]""",
    **WINDOWED,
)
define(
    "tinsert",
    _arrive,
    "dst[row + i, col + j] = src[i, j]; the rest of dst stays",
    keeps_rest=True,
    example="""
.arg src : !pto.tile<4x8xf32>
.arg dst : !pto.tile<8x16xf32>
dst[2, 8] = tinsert src""",
    **{**WINDOWED, "attrs": (RELU, TO_VECTOR, INSERT_MODE)},
)


def _transpose_unit(call: Call) -> int:
    return 32 if call.dtype.size == 1 else 16


def _transpose_scratch(call: Call) -> TileType:
    kind = call.tile("src").type
    return usual_tile(Space.VEC, kind.dtype, kind.cols, align_up(kind.rows, _transpose_unit(call)), CPU)


@instruction(
    In("src", own, form=Form.RAW, transposed=True),
    Tmp(lambda call: call.target is A3 and call.tile("dst").type.cols % _transpose_unit(call) == 0, _transpose_scratch),
    Out(window=lambda call, tile: tile.window(call.tile("src").cols, call.tile("src").rows), own_type=True),
    dtypes=ANY,
    rules=(*ROW_MAJOR, same_size),
    checks=(
        scratch_holds(
            lambda call: (
                call.tile("src").cols * align_up(call.tile("src").rows, _transpose_unit(call)) * call.dtype.size
            )
        ),
    ),
    result=Result(("src", 1), ("src", 0)),
)
def ttrans(src: Array, *, call: Call) -> Array:
    """dst[j, i] = src[i, j]"""
    return src.T.copy().view(call.tile("dst").dtype.numpy)


def _rows_of_dst(call: Call, tile: Tile) -> Window:
    return tile.window(call.tile("dst").rows, tile.cols)


@instruction(
    In("a", _rows_of_dst, form=Form.RAW),
    In("b", _rows_of_dst, form=Form.RAW),
    Out(window=lambda call, tile: tile.window(tile.rows, call.tile("a").cols + call.tile("b").cols)),
    dtypes=everywhere(WIDE_SET),
    rules=ROW_MAJOR,
)
def tconcat(a: Array, b: Array) -> Array:
    """dst = the valid columns of a, then those of b"""
    return np.concatenate((a, b), axis=1)
