"""Filling."""

from __future__ import annotations

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    NO_INT64,
    CountsOnV,
    OpenIfPartial,
    Spelled,
    Wants,
    as_type,
    in_rows,
    other_types,
)
from ptoasm.isa.entry import Attr, instruction
from ptoasm.isa.facts import (
    Area,
    Asserts,
    LeavesMask,
    Needs,
    Note,
    ScalarNeeds,
    Scratch,
    chips,
    past_end,
)
from ptoasm.isa.operands import (
    INT64S,
    INTEGERS,
    NUMBERS,
    WIDE_SET,
    Out,
    Scalar,
    Tmp,
    on,
    over,
    per_repeat,
    sized,
)
from ptoasm.isa.rules import ROW_MAJOR, pitch
from ptoasm.isa.vector_unit import has_scratch
from ptoasm.machine.dtypes import BF16, F16, F32, I8, I16, I32, UI8, UI16, UI32, Array
from ptoasm.machine.targets import Pipe, Space
from ptoasm.machine.tiles import Layout, TileType, align_up, usual_tile

A5_ALL = (*WIDE_SET, *INT64S)
VEC_OR_MAT = (Space.VEC, Space.MAT)


def fill_pipe(call: Call) -> Pipe:
    return Pipe.MTE2 if in_mat(call) else Pipe.V


def in_mat(call: Call) -> bool:
    return call.tile("dst").space is Space.MAT


def in_vec(call: Call) -> bool:
    return call.tile("dst").space is Space.VEC


def _fills_its_rows(call: Call) -> bool:
    """Whether a3 fills the right elements. It takes a valid width in the type for the pitch of the tile."""
    dst, kind = call.tile("dst"), call.tile("dst").type
    if kind.layout is Layout.DN:
        return dst.cols == 1 or kind.valid_rows in (None, dst.grid.cell_across)
    return kind.is_boxed or dst.rows == 1 or kind.valid_cols in (None, pitch(dst))


_FILLS_WHOLE_MAT = Note("a `mat` tile is filled whole, whatever its valid region", in_mat, "overwrites")


@instruction(
    Scalar(),
    Out(window=lambda call, tile: tile.whole if call.has(_FILLS_WHOLE_MAT) else tile.valid, spaces=VEC_OR_MAT),
    dtypes=on(WIDE_SET, A5_ALL),
    pipe=fill_pipe,
    cost=cost.fill,
    ptoas=chips(NO_INT64, a3=[other_types(I8, UI8), in_rows("dst", when=in_vec), OpenIfPartial(in_vec)]),
    chips=chips(
        _FILLS_WHOLE_MAT,
        a3=[
            Needs(
                "a valid width that is less than the pitch of {dst} to be given at run time, not in its type",
                _fills_its_rows,
                "dst",
                "the chip fills as many elements in one run, so the last rows keep their old values",
                "write the valid sizes as `?` in the type, or fill whole rows",
                when=in_vec,
                needs_static_valid=True,
            )
        ],
        a5=[
            Asserts(
                "64-bit elements in a row-major {dst}",
                lambda call: call.tile("dst").layout is Layout.ND,
                "dst",
                when=lambda call: call.dtype.size == 8 and in_vec(call),
            )
        ],
    ),
)
def texpands(scalar: Array) -> Array:
    """dst = scalar, everywhere"""
    return scalar


# The floats of scratch that `tci` takes on a3, by the size of its elements.
TCI_SCRATCH = {2: 448, 4: 192}


def _counting_scratch(call: Call) -> TileType:
    return usual_tile(Space.VEC, F32, 1, TCI_SCRATCH[call.dtype.size], call.target)


def _ends_inside_a_repeat(call: Call) -> bool:
    return has_scratch(call) and bool(call.tile("dst").cols % per_repeat(call.dtype))


@instruction(
    Scalar("start"),
    Tmp(),
    Out(window=over("dst", rows=1)),
    dtypes=on(sized(WIDE_SET, 2, 4), sized(INTEGERS, 2, 4)),
    attrs=(Attr("descending", False),),
    ptoas=chips(
        a3=[other_types(F32, F16, BF16), Wants(_counting_scratch, when=lambda call: call.dtype.is_integer), CountsOnV()]
    ),
    pipe=lambda call: Pipe.V if has_scratch(call) else Pipe.S,
    chips=chips(
        Asserts(
            "{dst} of one row",
            lambda call: call.tile("dst").type.rows == 1,
            "dst",
            "fill one row, and spread it with `tcolexpand`",
        ),
        a3=[
            Asserts("{tmp} of f32", lambda call: call.tile("tmp").dtype is F32, "tmp", when=has_scratch, code="dtype"),
            Asserts(
                "i16 or i32 where it is given {tmp}",
                lambda call: call.dtype in (I16, I32),
                "dst",
                "leave the scratch out, or count in a signed tile and `bitcast` it",
                when=has_scratch,
                code="dtype",
            ),
            Scratch(
                "768 bytes, or 1,792 for 16-bit elements",
                lambda call: Area(TCI_SCRATCH.get(call.dtype.size, 0) * F32.size),
            ),
            ScalarNeeds(
                "a {start} of 0 to count down with {tmp}",
                "start",
                lambda call, start: start == 0,
                "the chip negates the ascending row, so it gives -start - j",
                "leave the scratch out, or count up from -start and multiply by -1",
                when=lambda call: has_scratch(call) and call.attrs["descending"],
            ),
            LeavesMask(
                "tcvt", where="if it is given {tmp} and the row is not whole 256 bytes", when=_ends_inside_a_repeat
            ),
        ],
    ),
)
def tci(start: Array, *, descending: bool, call: Call) -> Array:
    """dst[0, j] = start + j, or start - j with `descending`"""
    steps = np.arange(call.tile("dst").cols).astype(start.dtype)[None]
    row: Array = start - steps if descending else start + steps
    return row


def _triangle_stays_inside(call: Call, diagonal: float) -> bool:
    dst = call.tile("dst")
    if None in (dst.type.valid_rows, dst.type.valid_cols) or call.dtype.size == 8:
        return True
    longest = dst.rows + int(diagonal) - call.attrs["upperOrLower"]
    return past_end(dst, dst.rows, min(longest, align_up(dst.cols, per_repeat(call.dtype)))).is_empty


@instruction(
    Scalar("diagonal", own_type=True),
    Out(),
    dtypes=on((*NUMBERS, UI16, UI32), A5_ALL),
    attrs=(Attr("upperOrLower", 0, spelling="{} : i32", inside_ins=True, aliases=("upper",)),),
    ptoas=chips(NO_INT64, Spelled(scalars={"diagonal": as_type(I32)})),
    rules=ROW_MAJOR,
    chips=chips(
        Asserts("`upperOrLower` to be 0 or 1", lambda call: call.attrs["upperOrLower"] in (0, 1), None, code="value"),
        a5=[
            ScalarNeeds(
                "a {diagonal} that ends the last row inside {dst}, unless its rows are whole 256 bytes",
                "diagonal",
                _triangle_stays_inside,
                "a row is written up to the diagonal even beyond its valid columns, so the last one overruns the tile",
                "make the rows of {dst} whole 256 bytes",
            )
        ],
    ),
)
def ttri(diagonal: int, *, upperOrLower: int, call: Call) -> Array:
    """dst[i, j] = 1 where j <= i + diagonal, else 0; with `upperOrLower = 1`, 1 where j >= i + diagonal"""
    dst = call.tile("dst")
    distance = np.arange(dst.cols) - np.arange(dst.rows)[:, None]
    return (distance >= diagonal if upperOrLower else distance <= diagonal).astype(np.uint8)
