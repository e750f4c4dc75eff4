"""Sorting and counting. A sort record is 8 bytes: a value, padded to 4 bytes, and then a ui32 index."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    Demands,
    Wants,
    wants_no_scratch,
)
from ptoasm.isa.entry import Attr, Fact, Fault, Form, instruction
from ptoasm.isa.facts import (
    Asserts,
    Clobbers,
    Needs,
    chips,
    past_end,
)
from ptoasm.isa.operands import (
    FLOATS,
    In,
    Out,
    Tmp,
    everywhere,
    on,
    one_row,
    over,
    own,
)
from ptoasm.isa.rules import ROW_MAJOR, row_major
from ptoasm.isa.tiles.storage import listed_types
from ptoasm.isa.vector_unit import running_scratch
from ptoasm.machine.dtypes import I32, UI8, UI16, UI32, Array
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import Layout, Tile, TileType, Window, align_up, usual_tile

RECORD_BYTES = 8
RUN = 32
LONGEST_STAGED_ROW = 8160
BINS = 256


def record_columns(call: Call) -> int:
    return RECORD_BYTES // call.dtype.size


def fits_a_record(call: Call) -> Iterator[Fault]:
    if call.dtype.size not in (2, 4):
        yield Fault("dtype", f"a sort record holds a value of 2 or 4 bytes, not {call.dtype}", "dst")


def _sort_indices(call: Call, tile: Tile) -> Window:
    """The window of the indices: a row for each row of the source, or one row for all."""
    src = call.tile("src")
    return tile.window(1 if tile.rows == 1 else src.rows, src.cols)


def _has_short_run(call: Call) -> bool:
    return call.tile("src").cols % RUN > 0


def _staging(longest: str, size_of: Callable[[Call], int]) -> tuple[Fact, ...]:
    """The facts of the scratch in which a short last run is padded: with its whole row, unless that is too long."""

    def nbytes(call: Call) -> int:
        cols = call.tile("src").cols
        return (align_up(cols, RUN) if cols * size_of(call) <= LONGEST_STAGED_ROW else RUN) * call.dtype.size

    text = (
        f"one row in whole runs if the last is short, or that run alone of a row over {LONGEST_STAGED_ROW:,} {longest}"
    )
    return running_scratch(text, nbytes, _has_short_run)


_STAGED_ROW = one_row(lambda call: align_up(call.tile("src").type.cols, RUN) * call.dtype.size)


def _is_whole_runs(call: Call) -> bool:
    """Whether all valid sizes will stand in the types, and show rows of whole runs."""
    src, indices, dst = (call.tile(name).type for name in ("src", "indices", "dst"))
    is_whole = all(kind[2:4] == kind[4:6] for kind in (src, indices, dst))
    fits = (
        indices.cols == src.cols
        and indices.rows in (1, src.rows)
        and dst[2:4] == (src.rows, src.cols * record_columns(call))
    )
    return is_whole and fits and not _has_short_run(call)


def _staged_tile(call: Call) -> TileType:
    kind = call.tile("src").type
    return usual_tile(Space.VEC, kind.dtype, kind.rows, align_up(kind.cols, RUN), call.target)


def _holds_source(call: Call) -> bool:
    return call.tile("tmp").type.nbytes >= call.tile("src").type.nbytes


def _past_last_record(call: Call, dst: Tile) -> Window:
    src = call.tile("src")
    return past_end(dst, src.rows, align_up(src.cols, RUN) * record_columns(call))


@instruction(
    In("src", own, form=Form.RAW),
    In("indices", _sort_indices, own_type=(UI32, I32)),
    Tmp(supply=_STAGED_ROW),
    Out(window=lambda call, tile: tile.window(call.tile("src").rows, call.tile("src").cols * record_columns(call))),
    dtypes=everywhere(FLOATS),
    rules=(*ROW_MAJOR, fits_a_record),
    ptoas=chips(wants_no_scratch(_is_whole_runs), Wants(_staged_tile, _holds_source)),
    chips=chips(
        Asserts(
            "{indices} of ui32",
            lambda call: call.tile("indices").dtype is UI32,
            "indices",
            "`bitcast` them to ui32",
            code="dtype",
        ),
        Needs(
            "{dst} with the valid rows of {src}",
            lambda call: call.tile("dst").rows >= call.tile("src").rows,
            "dst",
            "the chip sorts only as many rows as {dst} has valid",
            "give the two the same valid rows",
        ),
        Needs(
            "scratch if the last run is short",
            lambda call: "tmp" in call.args,
            "src",
            "without it the chip leaves that run out",
            f"give it a scratch tile, or pad the rows to a multiple of {RUN}",
            when=_has_short_run,
        ),
        Clobbers(
            f"a whole run of {RUN} records where the last is short",
            "dst",
            _past_last_record,
            "make {dst} wide enough for whole runs",
            when=_has_short_run,
        ),
        a3=_staging("elements", lambda call: 1),
        a5=_staging("bytes", lambda call: call.dtype.size),
    ),
    cost=cost.SORT,
    example="""\
.arg %scores : !pto.tile<1x64xf32>
.tile %positions : vec ui32[1, 64]
%positions = tci 0
%records = tsort32 %scores, %positions : vec f32[1, 128]
""",
)
def tsort32(src: Array, indices: Array) -> Array:
    """dst = each run of 32 as 8-byte (value, index) records, largest first; the smaller index wins a tie"""
    indices = np.broadcast_to(indices.view(np.uint32), src.shape)
    runs = np.broadcast_to(np.arange(src.shape[1]) // RUN, src.shape)
    order = np.lexsort((indices, -src.astype(np.float64), runs))
    records = np.stack([np.take_along_axis(part, order, 1) for part in (src.view(f"u{src.itemsize}"), indices)], -1)
    return records.reshape(len(src), -1).view(src.dtype)


def _higher_bytes(call: Call) -> int:
    return int(call.dtype.size - 1 - (call.attrs["byte"] if call.attrs["isMSB"] else 0))


def _filters(call: Call, tile: Tile) -> Window:
    """The window of the filter: for ui16 one byte for each row, and for ui32 one for each higher byte."""
    higher = _higher_bytes(call)
    return tile.window(higher * call.tile("src").rows if call.dtype.size == 2 else higher, 1)


def _one_row_for_each_byte(call: Call) -> bool:
    kind = call.tile("filter").type
    return (kind.layout, kind.rows, kind.cols) == (Layout.ND, _higher_bytes(call), call.tile("src").type.cols)


def _one_height(call: Call) -> bool:
    names = ("src", "dst", "filter") if call.dtype is UI16 else ("src", "dst")
    return len({call.tile(name).type.rows for name in names}) == 1


def _byte_exists(call: Call) -> Iterator[Fault]:
    if not 0 <= call.attrs["byte"] < call.dtype.size:
        yield Fault(
            "value", f"{call.dtype} has bytes 0 to {call.dtype.size - 1}, and no byte {call.attrs['byte']}", "src"
        )


@instruction(
    In("src", own, folds=1),
    In("filter", _filters, own_type=(UI8,)),
    Out(window=over("src", cols=BINS), own_type=(UI32, I32)),
    dtypes=on(None, (UI16, UI32)),
    # `isMSB = false` is the old spelling of `byte = 0`.
    attrs=(Attr("byte", 1, spelling="{} : i32"), Attr("isMSB", True)),
    rules=(row_major("src", "dst"), listed_types, _byte_exists),
    ptoas=chips(Demands("{dst}, and {filter} for ui16, with the rows of {src}", _one_height, None)),
    chips=chips(
        Asserts("{dst} of ui32", lambda call: call.tile("dst").dtype is UI32, "dst", code="dtype"),
        Asserts(
            "{filter} as one column for ui16",
            lambda call: (call.tile("filter").layout, call.tile("filter").type.cols) == (Layout.DN, 1),
            "filter",
            when=lambda call: call.dtype is UI16,
        ),
        Asserts(
            "{filter} for ui32 as one row for each higher byte, as wide as {src}",
            _one_row_for_each_byte,
            "filter",
            when=lambda call: call.dtype is UI32 and _higher_bytes(call) > 0,
        ),
    ),
    example="""\
.arch a5
.arg %keys : !pto.tile<32x64xui16>
.tile %unused : vec ui8[32, 1]
%totals = thistogram %keys, %unused {byte = 1} : vec ui32[32, 256]
""",
)
def thistogram(src: Array, filters: Array, *, call: Call) -> Array:
    """dst[i, n] = how many elements of row i have that `byte` at most n, of those whose higher bytes equal the filter"""
    higher = _higher_bytes(call)
    shifted = src.astype(np.int64) >> 8 * (src.itemsize - 1 - higher)
    wanted = filters if higher and src.itemsize == 2 else int.from_bytes(filters.tobytes())
    bins = np.arange(len(src))[:, None] * BINS + shifted % BINS
    return np.bincount(bins[shifted // BINS == wanted], minlength=len(src) * BINS).reshape(-1, BINS).cumsum(1)
