"""Sorting, merging and counting. A sort record is 8 bytes: a value, padded to 4 bytes, and then a ui32 index."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    Demands,
    Spelled,
    Wants,
    as_type,
    one_shape,
    wants_at_least,
    wants_no_scratch,
)
from ptoasm.isa.entry import Attr, Fact, Fault, Form, Operand, define, instruction
from ptoasm.isa.facts import (
    Area,
    Asserts,
    Clobbers,
    Field,
    Flags,
    MayShare,
    Needs,
    Note,
    Scratch,
    chips,
    past_end,
)
from ptoasm.isa.operands import (
    FLOATS,
    In,
    Index,
    Out,
    Tmp,
    everywhere,
    on,
    one_row,
    over,
    own,
)
from ptoasm.isa.rules import ROW_MAJOR, ref, row_major
from ptoasm.isa.tiles.storage import listed_types
from ptoasm.isa.vector_unit import running_scratch
from ptoasm.machine.dtypes import I16, I32, UI8, UI16, UI32, Array
from ptoasm.machine.targets import Pipe, Space
from ptoasm.machine.tiles import Layout, Tile, TileType, Window, align_up, usual_tile

RECORD_BYTES = 8
RUN = 32
WAYS = 4
LENGTH_UNIT = 64
LONGEST_STAGED_ROW = 8160
BINS = 256
LISTS = ("a", "b", "c", "d")


def _record_columns(call: Call) -> int:
    return RECORD_BYTES // call.dtype.size


def _fits_a_record(call: Call) -> Iterator[Fault]:
    if call.dtype.size not in (2, 4):
        yield Fault("dtype", f"a sort record holds a value of 2 or 4 bytes, not {call.dtype}", "dst")


def _sort_indices(call: Call, tile: Tile) -> Window:
    """One row of indices serves every row."""
    src = call.tile("src")
    return tile.window(1 if tile.rows == 1 else src.rows, src.cols)


def _has_short_run(call: Call) -> bool:
    return call.tile("src").cols % RUN > 0


def _staging(longest: str, size_of: Callable[[Call], int]) -> tuple[Fact, ...]:
    """A short last run is padded in scratch. A row of more than 8,160 units goes there with that run only."""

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
        and dst[2:4] == (src.rows, src.cols * _record_columns(call))
    )
    return is_whole and fits and not _has_short_run(call)


def _staged_tile(call: Call) -> TileType:
    kind = call.tile("src").type
    return usual_tile(Space.VEC, kind.dtype, kind.rows, align_up(kind.cols, RUN), call.target)


def _holds_source(call: Call) -> bool:
    return call.tile("tmp").type.nbytes >= call.tile("src").type.nbytes


def _past_last_record(call: Call, dst: Tile) -> Window:
    src = call.tile("src")
    return past_end(dst, src.rows, align_up(src.cols, RUN) * _record_columns(call))


@instruction(
    In("src", own, form=Form.RAW),
    In("indices", _sort_indices, own_type=(UI32, I32)),
    Tmp(supply=_STAGED_ROW),
    Out(window=lambda call, tile: tile.window(call.tile("src").rows, call.tile("src").cols * _record_columns(call))),
    dtypes=everywhere(FLOATS),
    rules=(*ROW_MAJOR, _fits_a_record),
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


def _records(row: Array) -> Array:
    """The whole records of a tile's one row."""
    return row[0, : row.nbytes // RECORD_BYTES * RECORD_BYTES // row.itemsize].reshape(-1, RECORD_BYTES // row.itemsize)


def _merge_keys(values: Array) -> Array:
    """A stable sort by these takes the largest head again and again, as the chip does, even from unsorted lists."""
    return -np.minimum.accumulate(values.astype(np.float64), axis=-1)


def _one_row_each(call: Call) -> Iterator[Fault]:
    for operand, tile in call.tiles:
        if tile.type.rows != 1 and operand.name != "counts":
            message = f"`tmrgsort` works on tiles of one row, but {ref(operand.name)} has {tile.type.rows}"
            yield Fault("shape", message, operand.name, "`treshape` it to one row")
            return


def _merged_columns(call: Call, tile: Tile) -> Window:
    cols, group = call.tile("src").cols, WAYS * call.args["length"]
    return tile.window(call.tile("src").rows, cols - cols % group if 0 < group <= cols else cols)


def _runs_divide(call: Call) -> Iterator[Fault]:
    cols, length = call.tile("src").cols, call.args["length"]
    unit = LENGTH_UNIT if call.target.is_chip else _record_columns(call)
    if length <= 0 or length % unit:
        help = f"it counts columns, and a record fills {_record_columns(call)}"
        yield Fault("shape", f"the length of a run must be a positive multiple of {unit}, not {length}", "length", help)
    elif cols % (WAYS * length):
        message = f"`tmrgsort` merges {WAYS} runs of {length} columns at a time, but {ref('src')} has {cols}"
        yield Fault(
            "shape", message, "src", "merge what is left over with the form that takes lists", needs_constants=True
        )


MERGE: dict[str, Any] = {
    "dtypes": everywhere(FLOATS),
    "rules": (row_major("src", "dst", *LISTS), _one_row_each, _fits_a_record),
}


@instruction(
    In("src", _merged_columns, form=Form.RAW),
    Index("length"),
    Out(window=_merged_columns),
    checks=(_runs_divide,),
    chips=chips(
        Note(f"a {{length}} that is a multiple of {LENGTH_UNIT}", label="needs"),
        Field(
            "the number of merges",
            8,
            lambda call: call.tile("src").cols // max(WAYS * call.args["length"], 1),
            "src",
            "merge a part of the row at a time",
        ),
    ),
    cost=cost.MERGE,
    ptoas=chips(Spelled(scalars={"length": as_type(I32)}), one_shape("src", "dst")),
    example="""\
.arg %scores : !pto.tile<1x128xf32>
.tile %positions : vec ui32[1, 128]
%positions = tci 0
%runs = tsort32 %scores, %positions : vec f32[1, 256]
%sorted = tmrgsort %runs, 64 : vec f32[1, 256]
""",
    **MERGE,
)
def tmrgsort(src: Array, length: int) -> Array:
    """dst = each four sorted runs of `length` columns of records, merged; the earlier run wins a tie"""
    records = _records(src)
    runs = records[:, 0].reshape(-1, WAYS, length // records.shape[1])
    order = np.argsort(_merge_keys(runs).reshape(len(runs), -1), kind="stable")
    return np.take_along_axis(records.reshape(*order.shape, -1), order[..., None], 1).reshape(1, -1)


def _all_lists(call: Call) -> int:
    return sum(call.tile(name).cols for name in LISTS if name in call.args and call.tile(name).rows)


def _merge_lists(*rows: Array | None, exhausted: bool, call: Call) -> Array | tuple[Array, Array]:
    lists = [_records(row) for row in rows if row is not None and row.size]
    order = np.argsort(np.concatenate([_merge_keys(records[:, 0]) for records in lists]), kind="stable")
    ends = np.cumsum([0 if row is None or not row.size else len(_records(row)) for row in rows])
    if exhausted and order.size:
        order = order[: np.isin(order, ends - 1).argmax() + 1]
    merged = np.zeros((1, _all_lists(call)), call.dtype.numpy)
    taken = np.concatenate(lists)[order].ravel()
    merged[0, : taken.size] = taken
    kept = merged[:, : call.window("dst").cols]
    counts = np.bincount(np.searchsorted(ends, order, "right"), minlength=WAYS)
    return (kept, counts[None]) if "counts" in call.args else kept


def _has_scratch(call: Call) -> bool:
    return "tmp" in call.args


def _is_scratch_like_lists(call: Call) -> bool:
    return call.tile("tmp").dtype is call.dtype and call.tile("tmp").layout is Layout.ND


def _room_for_lists(call: Call) -> TileType:
    """The compiler goes by the tiles' widths, and not by their valid columns."""
    lists = sum(call.tile(name).type.cols for name in LISTS if name in call.args)
    return one_row(lambda call: max(lists, call.tile("dst").type.cols) * call.dtype.size)(call)


_LIST_ROUTINES = chips(
    Asserts("{tmp} row-major, of the lists' type", _is_scratch_like_lists, "tmp", when=_has_scratch, code="dtype"),
    Scratch(
        "room for all the lists, which are merged there; if the last operand is a list, add `no_tmp`",
        lambda call: Area(_all_lists(call) * call.dtype.size),
    ),
    MayShare("dst", *LISTS, where="since it is copied from the scratch"),
    MayShare(
        "tmp",
        "dst",
        when=lambda call: _has_scratch(call) and call.tile("tmp").address == call.tile("dst").address,
        where="if they start together",
    ),
    Flags(after=[(Pipe.V, Pipe.S)], where="with `exhausted`", when=lambda call: call.attrs["exhausted"]),
)


def _list_form(what: str, lists: int, optional: int, *tmp: Operand, marks: tuple[Attr, ...] = (), line: str) -> None:
    sources = [
        In(name, own, form=Form.RAW, aligned=True, optional=n >= lists - optional)
        for n, name in enumerate(LISTS[:lists])
    ]
    targets = (
        Out(window=lambda call, tile: tile.window(tile.rows, min(tile.cols, _all_lists(call)))),
        Out("counts", lambda call, tile: tile.window(1, WAYS), own_type=(I16, UI16), optional=True),
    )
    define(
        "tmrgsort",
        _merge_lists,
        f"dst = the first records of {what}, merged; `exhausted` stops at the end of any list; counts[0, n] = the records taken from list n",
        (*sources, *tmp, *targets),
        attrs=(Attr("exhausted", False, inside_ins=True), *marks),
        chips=_LIST_ROUTINES,
        ptoas=chips(Spelled(always_written=("exhausted",)), wants_at_least(_room_for_lists)),
        generic=(*LISTS[:lists], "dst", *(operand.name for operand in tmp)),
        example=f"""\
.arg %scores : !pto.tile<1x32xf32>
.tile %positions : vec ui32[1, 32]
%positions = tci 0
%run = tsort32 %scores, %positions : vec f32[1, 64]
{line}
""",
        **MERGE,
    )


_SCRATCH = Tmp(supply=_room_for_lists)
_list_form(
    "two to four sorted lists",
    4,
    2,
    marks=(Attr("no_tmp", False, required=True),),
    line="%merged = tmrgsort %run, %run, %run {no_tmp} : vec f32[1, 192]",
)
_list_form("two sorted lists", 2, 0, _SCRATCH, line="%top = tmrgsort %run, %run : vec f32[1, 64]")
_list_form(
    "three or four sorted lists",
    4,
    1,
    replace(_SCRATCH, optional=False),
    line=".tile %tmp : vec f32[1, 192]\n%top = tmrgsort %run, %run, %run, %tmp : vec f32[1, 64]",
)


def _higher_bytes(call: Call) -> int:
    return int(call.dtype.size - 1 - (call.attrs["byte"] if call.attrs["isMSB"] else 0))


def _filters(call: Call, tile: Tile) -> Window:
    """ui16 has one filter byte for each row; ui32 has one row for each higher byte, and all rows share them."""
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
