"""Filling and padding."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Access, Call
from ptoasm.isa.compiler import (
    NO_INT64,
    CountsOnV,
    Demands,
    OpenIfPartial,
    Spelled,
    Wants,
    as_type,
    in_rows,
    other_types,
    without,
)
from ptoasm.isa.entry import Attr, Fault, Form, instruction
from ptoasm.isa.facts import (
    Area,
    Asserts,
    Flags,
    LeavesMask,
    Needs,
    Note,
    ScalarNeeds,
    Scratch,
    WrittenBy,
    chips,
    past_end,
)
from ptoasm.isa.operands import (
    ANY,
    INT64S,
    INTEGERS,
    NUMBERS,
    WIDE_SET,
    In,
    Out,
    Scalar,
    Tmp,
    on,
    over,
    own,
    per_repeat,
    sized,
)
from ptoasm.isa.rules import ROW_MAJOR, pitch, ref
from ptoasm.isa.tiles.storage import unstrided
from ptoasm.machine.dtypes import BF16, F16, F32, I8, I16, I32, UI8, UI16, UI32, Array
from ptoasm.machine.targets import BLOCK_BYTES, Pipe, Space
from ptoasm.machine.tiles import Layout, Pad, Tile, TileType, Window, align_up, usual_tile

A5_ALL = (*WIDE_SET, *INT64S)
VEC_OR_MAT = (Space.VEC, Space.MAT)


def _fill_pipe(call: Call) -> Pipe:
    return Pipe.MTE2 if _in_mat(call) else Pipe.V


def _in_mat(call: Call) -> bool:
    return call.tile("dst").space is Space.MAT


def _in_vec(call: Call) -> bool:
    return call.tile("dst").space is Space.VEC


def _fills_its_rows(call: Call) -> bool:
    """a3 takes a valid width that is part of the type for the tile's whole width."""
    dst, kind = call.tile("dst"), call.tile("dst").type
    if kind.layout is Layout.DN:
        return dst.cols == 1 or kind.valid_rows in (None, dst.grid.cell_across)
    return kind.is_boxed or dst.rows == 1 or kind.valid_cols in (None, pitch(dst))


_FILLS_WHOLE_MAT = Note("a `mat` tile is filled whole, whatever its valid region", _in_mat, "overwrites")


@instruction(
    Scalar(),
    Out(window=lambda call, tile: tile.whole if call.has(_FILLS_WHOLE_MAT) else tile.valid, spaces=VEC_OR_MAT),
    dtypes=on(WIDE_SET, A5_ALL),
    pipe=_fill_pipe,
    cost=cost.fill,
    ptoas=chips(NO_INT64, a3=[other_types(I8, UI8), in_rows("dst", when=_in_vec), OpenIfPartial(_in_vec)]),
    chips=chips(
        _FILLS_WHOLE_MAT,
        a3=[
            Needs(
                "a valid width that is less than the pitch of {dst} to be given at run time, not in its type",
                _fills_its_rows,
                "dst",
                "the chip fills as many elements in one run, so the last rows keep their old values",
                "write the valid sizes as `?` in the type, or fill whole rows",
                when=_in_vec,
                needs_static_valid=True,
            )
        ],
        a5=[
            Asserts(
                "64-bit elements in a row-major {dst}",
                lambda call: call.tile("dst").layout is Layout.ND,
                "dst",
                when=lambda call: call.dtype.size == 8 and _in_vec(call),
            )
        ],
    ),
)
def texpands(scalar: Array) -> Array:
    """dst = scalar, everywhere"""
    return scalar


# The floats of scratch that `tci` takes on a3, by the size of its elements.
TCI_SCRATCH = {2: 448, 4: 192}


def _has_scratch(call: Call) -> bool:
    return "tmp" in call.args


def _counting_scratch(call: Call) -> TileType:
    return usual_tile(Space.VEC, F32, 1, TCI_SCRATCH[call.dtype.size], call.target)


def _ends_inside_a_repeat(call: Call) -> bool:
    return _has_scratch(call) and bool(call.tile("dst").cols % per_repeat(call.dtype))


@instruction(
    Scalar("start"),
    Tmp(),
    Out(window=over("dst", rows=1)),
    dtypes=on(sized(WIDE_SET, 2, 4), sized(INTEGERS, 2, 4)),
    attrs=(Attr("descending", False),),
    ptoas=chips(
        a3=[other_types(F32, F16, BF16), Wants(_counting_scratch, when=lambda call: call.dtype.is_integer), CountsOnV()]
    ),
    pipe=lambda call: Pipe.V if _has_scratch(call) else Pipe.S,
    chips=chips(
        Asserts(
            "{dst} of one row",
            lambda call: call.tile("dst").type.rows == 1,
            "dst",
            "fill one row, and spread it with `tcolexpand`",
        ),
        a3=[
            Asserts("{tmp} of f32", lambda call: call.tile("tmp").dtype is F32, "tmp", when=_has_scratch, code="dtype"),
            Asserts(
                "i16 or i32 where it is given {tmp}",
                lambda call: call.dtype in (I16, I32),
                "dst",
                "leave the scratch out, or count in a signed tile and `bitcast` it",
                when=_has_scratch,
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
                when=lambda call: _has_scratch(call) and call.attrs["descending"],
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


PAD_VALUE = Attr(
    "padValue",
    None,
    ("null", "zero", "max", "min"),
    "#pto.pad_value<{}>",
    aliases=("pad",),
    about="stands in for the pad of dst",
)


def _pad_of(call: Call) -> Pad:
    chosen = call.attrs["padValue"]
    return Pad(chosen) if chosen not in (None, "null") else call.tile("dst").type.pad


def _can_pad(call: Call) -> Iterator[Fault]:
    on_mat = call.tile("dst").space is Space.MAT
    if (space := call.tile("src").space) is not call.tile("dst").space:
        yield Fault("space", f"`tfillpad` stays within one space, but only {ref('src')} is in {space}", "dst")
    elif _pad_of(call) is Pad.NONE and not on_mat:
        yield Fault(
            "shape",
            f"`tfillpad` fills with the pad value of {ref('dst')}, which has none",
            "dst",
            "declare it with a pad of zero, max or min",
        )
    elif on_mat and call.target.is_chip and _pad_of(call) in (Pad.MAX, Pad.MIN):
        yield Fault("shape", "a `mat` tile can only be padded with zero", "dst")


def _only_padding(call: Call) -> None:
    """Padding a `mat` tile in place leaves its valid region alone, so that needs no ordering."""
    source, target = call.tile("src"), call.writes[0]
    if source.space is target.space is Space.MAT and source.address == target.window.tile.address:
        kind = target.window.tile.type
        below = target.window._replace(row=source.rows, rows=kind.rows - source.rows)
        right = target.window._replace(rows=source.rows, col=source.cols, cols=kind.cols - source.cols)
        call.reads = []
        call.writes = [Access(target.operand, target.slot, part) for part in (below, right) if not part.is_empty]


def _holds_source(call: Call) -> bool:
    src, dst = call.tile("src").type, call.tile("dst").type
    return dst.rows >= src.rows and dst.cols >= src.cols


def _has_padding(call: Call) -> bool:
    src, dst = call.tile("src"), call.tile("dst")
    return _in_vec(call) and (src.rows, src.cols) != (dst.type.rows, dst.type.cols)


def _block_tail(call: Call, src: Tile) -> Window:
    """From the valid columns to the next 32-byte boundary of each row."""
    return src.window(src.rows, -src.cols % src.type.block_elements, 0, src.cols)


def _trusts_block_tail(call: Call) -> bool:
    src = call.tile("src")
    is_alike = src.type.pad is _pad_of(call) is not Pad.NONE and src.layout is Layout.ND
    return _in_vec(call) and is_alike and not _block_tail(call, src).is_empty


def _padded_block_tail(call: Call, writer: Call) -> bool:
    """The value of a `texpands` is not known here, so it counts as padding."""
    if writer.op.name not in ("tload", "tfillpad"):
        return writer.op.name == "texpands"
    data = writer.tile("dst" if writer.op.name == "tload" else "src")
    return data.cols <= call.tile("src").cols and writer.tile("dst").type.pad is _pad_of(call)


def _pads_inside_ub(call: Call) -> bool:
    """The routine addresses the padding of the first row even where there is none."""
    src, dst = call.tile("src"), call.tile("dst")
    return dst.address + align_up(src.cols * call.dtype.size, BLOCK_BYTES) < call.target.capacity[Space.VEC]


def _is_in_place(call: Call) -> bool:
    src, dst = call.tile("src"), call.tile("dst")
    return (src.address, src.rows, src.cols) == (dst.address, dst.rows, dst.cols)


_STOPS_AT_VALID_ROWS = Note("a `vec` tile is padded only down to the valid rows of {dst}", _in_vec, "leaves")
_PADDING_ROUTINES = chips(
    _STOPS_AT_VALID_ROWS,
    unstrided("dst", "the chip pads each row to the width of that tile", when=_in_vec),
    Asserts("{dst} at least as large as {src}", _holds_source, "dst", "cut the source down with `textract` first"),
    Asserts("a `mat` tile to be nz", lambda call: call.tile("dst").layout is Layout.NZ, "dst", when=_in_mat),
    Needs(
        "`vec` tiles to be row-major",
        lambda call: call.tile("src").layout is call.tile("dst").layout is Layout.ND,
        "dst",
        "the chip pads them as if they were, so the wrong elements get the pad value",
        "`treshape` a column to one row: they are the same bytes",
        when=_has_padding,
    ),
    Needs(
        "a `mat` tile to be padded in place",
        _is_in_place,
        None,
        "the chip copies nothing, and only writes zeros outside the valid region of {dst}",
        "write `{src} = tfillpad {src}`",
        when=_in_mat,
    ),
    a3=[
        WrittenBy(
            "the rows of {src} padded up to the next 32 bytes, if it has the pad of {dst}",
            "src",
            _block_tail,
            _padded_block_tail,
            "the routine leaves those elements to the `tload`, so they keep whatever they hold now",
            "declare {src} without a pad, and {dst} as another tile with one",
            when=_trusts_block_tail,
        ),
        Needs(
            "at most 510 valid rows that end inside a 32-byte block",
            lambda call: call.tile("src").rows <= 510,
            "src",
            "their count is kept in 8 bits, so the later rows are not padded",
            "pad fewer rows at a time",
            when=lambda call: (
                _in_vec(call) and call.dtype.size > 1 and not _block_tail(call, call.tile("src")).is_empty
            ),
        ),
        Needs(
            "a full row of {dst} not to end at the top of UB",
            _pads_inside_ub,
            "dst",
            "the chip faults on the address of the empty padding, which lies past the end of UB",
            "place the tile lower",
            when=_in_vec,
            code="bounds",
        ),
        Flags(
            before=[(Pipe.V, Pipe.S)],
            where="for 8-bit elements",
            when=lambda call: _in_vec(call) and call.dtype.size == 1 and call.tile("src").type.pad is not _pad_of(call),
        ),
    ],
    a5=[
        Needs(
            "{dst} to have at least the valid rows of {src}",
            lambda call: call.tile("dst").rows >= call.tile("src").rows,
            "dst",
            "the count of rows to pad wraps around, and the chip overwrites all that follows in UB",
            "give {dst} the valid region that is to be padded",
            when=_in_vec,
        )
    ],
)


def _padded(call: Call, dst: Tile) -> Window:
    if call.has(_STOPS_AT_VALID_ROWS):
        return dst.window(min(max(dst.rows, call.tile("src").rows), dst.type.rows), dst.type.cols)
    return dst.whole


@instruction(
    In("src", own, VEC_OR_MAT, aligned=True, form=Form.RAW),
    Out(window=_padded, spaces=VEC_OR_MAT),
    dtypes=ANY,
    attrs=(PAD_VALUE,),
    pipe=_fill_pipe,
    rules=(_can_pad,),
    chips=_PADDING_ROUTINES,
    ptoas=chips(
        Demands(
            "{dst} with a pad",
            lambda call: call.tile("dst").type.pad is not Pad.NONE,
            "dst",
            "declare it with `pad = zero`",
        ),
        without("padValue", unless=_in_mat, where="for `vec` tiles"),
        Demands(
            "{dst} at least as large as the tile that {src} is a part of",
            _holds_source,
            "dst",
            "copy the part into a tile of its own first",
        ),
    ),
    adjust=_only_padding,
    example="""
.arg src : !pto.tile_buf<vec, 4x8xf32, valid=3x5>
.tile dst : vec f32[4, 8] {pad = min}
dst = tfillpad src""",
)
def tfillpad(src: Array, *, call: Call) -> Array:
    """dst = src inside the valid region of src, and the pad value of dst in all the rest of dst"""
    kind = call.tile("dst").type._replace(pad=_pad_of(call))
    padded = np.zeros((kind.rows, kind.cols), kind.dtype.numpy)
    if kind.pad_value:
        padded[...] = kind.pad_value
    padded[: src.shape[0], : src.shape[1]] = src[: kind.rows, : kind.cols]
    return padded[: call.window("dst").rows]
