"""Transposing a tile, and joining two."""

from __future__ import annotations

import numpy as np

from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    AS_OTHER_BITS,
    Demands,
    other_types,
)
from ptoasm.isa.entry import Form, Inference, instruction
from ptoasm.isa.facts import Area, Asserts, Field, Flags, MayShare, Needs, Scratch, chips, through_scalar_unit
from ptoasm.isa.operands import (
    ANY,
    LOW_PRECISION,
    WIDE_SET,
    In,
    Out,
    Tmp,
    everywhere,
    own,
)
from ptoasm.isa.rules import ROW_MAJOR, pitch
from ptoasm.isa.tiles.moves.routes import rest_of_block
from ptoasm.isa.tiles.storage import same_size
from ptoasm.machine.dtypes import Array
from ptoasm.machine.targets import Pipe, Space
from ptoasm.machine.tiles import Tile, TileType, Window, align_up, usual_tile

INDEX_LIMIT = 1 << 16


def _strip_rows(call: Call) -> int:
    """How many rows of the source a3 transposes in one step."""
    return 32 if call.dtype.size == 1 else 16


def _through_scratch(call: Call) -> bool:
    return pitch(call.tile("dst")) % _strip_rows(call) == 0


def _by_element(call: Call) -> bool:
    return not _through_scratch(call)


def _scratch_tile(call: Call) -> TileType:
    kind = call.tile("src").type
    return usual_tile(Space.VEC, kind.dtype, kind.cols, align_up(kind.rows, _strip_rows(call)), call.target)


def _scratch_area(call: Call) -> Area:
    src = call.tile("src")
    return Area(align_up(src.cols, src.type.block_elements) * align_up(src.rows, _strip_rows(call)) * call.dtype.size)


def _indexed_tile(call: Call) -> str:
    """The operand whose elements a5 reaches by index: it scatters a wide source, and gathers a tall one."""
    kind = call.tile("src").type
    return "dst" if kind.rows < kind.cols else "src"


def _indices_fit(call: Call) -> bool:
    kind = call.tile(_indexed_tile(call)).type
    return call.dtype.size == 4 or kind.rows * kind.cols <= INDEX_LIMIT


_BY_ELEMENT = "where a row of {dst} is no multiple of 16 elements, or of 32 bytes"


@instruction(
    In("src", own, form=Form.RAW, transposed=True),
    Tmp(supply=_scratch_tile),
    Out(window=lambda call, tile: tile.window(call.tile("src").cols, call.tile("src").rows), own_type=True),
    dtypes=ANY,
    rules=(*ROW_MAJOR, same_size),
    ptoas=chips(
        other_types(*LOW_PRECISION, help=AS_OTHER_BITS),
        Demands(
            "{src} and {dst} of one element type",
            lambda call: call.tile("dst").dtype is call.dtype,
            "dst",
            "`bitcast` the result",
            code="dtype",
        ),
    ),
    chips=chips(
        a3=[
            Scratch(
                "the valid region of {src}, rounded up to whole 32-byte blocks by 16 rows, or 32 rows of bytes",
                _scratch_area,
                when=_through_scratch,
            ),
            MayShare("dst", "src", when=_through_scratch, where="where it goes through scratch"),
            rest_of_block("the rest of the last 32-byte block of each row of {dst}", _through_scratch),
            through_scalar_unit(f"{_BY_ELEMENT}: S then moves one element at a time, without scratch", _by_element),
        ],
        a5=[
            Asserts(
                f"tiles of at most {INDEX_LIMIT:,} elements of 8 or 16 bits",
                _indices_fit,
                "src",
                "transpose it in parts",
            )
        ],
    ),
    result=Inference(("src", 1), ("src", 0)),
)
def ttrans(src: Array, *, call: Call) -> Array:
    """dst[j, i] = src[i, j]"""
    return src.T.copy().view(call.tile("dst").dtype.numpy)


def _rows_of_dst(call: Call, tile: Tile) -> Window:
    return tile.window(call.tile("dst").rows, tile.cols)


def _joins_on_a_block(call: Call) -> bool:
    return call.tile("a").cols % call.tile("a").type.block_elements == 0


def _appends_in_place(call: Call) -> bool:
    a, dst = call.tile("a"), call.tile("dst")
    return (a.address, a.grid) == (dst.address, dst.grid)


def _last_index(call: Call) -> int:
    window = call.window("dst")
    return window.tile.grid.offset(window.rows - 1, window.cols - 1)


def _same_rows(call: Call) -> bool:
    return call.tile("a").rows == call.tile("b").rows == call.tile("dst").rows


@instruction(
    In("a", _rows_of_dst, form=Form.RAW),
    In("b", _rows_of_dst, form=Form.RAW),
    Out(window=lambda call, tile: tile.window(tile.rows, call.tile("a").cols + call.tile("b").cols)),
    dtypes=everywhere(WIDE_SET),
    rules=ROW_MAJOR,
    chips=chips(
        Needs(
            "as many valid rows in {a} and {b} as in {dst}",
            _same_rows,
            "dst",
            "a debug build of the chip's library stops at this",
            severity="warning",
        ),
        MayShare("dst", "a", when=_appends_in_place, where="if they start together and have one pitch"),
        a3=[
            rest_of_block("the rest of the last 32-byte block of each row of {dst}", _joins_on_a_block),
            Flags(
                before=[(Pipe.V, Pipe.S), (Pipe.MTE2, Pipe.S)],
                where="where {a} ends inside a 32-byte block: S then copies {b}",
                when=lambda call: not _joins_on_a_block(call),
            ),
        ],
        a5=[
            Field(
                "the index of the last element of a {dst} of 16-bit elements",
                16,
                _last_index,
                "dst",
                "join fewer rows at a time",
                when=lambda call: call.dtype.size == 2,
            )
        ],
    ),
)
def tconcat(a: Array, b: Array) -> Array:
    """dst = the valid columns of a, then those of b"""
    return np.concatenate((a, b), axis=1)
