"""Merging sorted runs of records."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    Spelled,
    as_type,
    one_shape,
    wants_at_least,
)
from ptoasm.isa.entry import Attr, Fault, Form, Operand, define, instruction
from ptoasm.isa.facts import (
    Area,
    Asserts,
    Field,
    Flags,
    MayShare,
    Note,
    Scratch,
    chips,
)
from ptoasm.isa.operands import (
    FLOATS,
    In,
    Index,
    Out,
    Tmp,
    everywhere,
    one_row,
    own,
)
from ptoasm.isa.rules import ref, row_major
from ptoasm.isa.tiles.reorder.sort import RECORD_BYTES, fits_a_record, record_columns
from ptoasm.isa.vector_unit import has_scratch
from ptoasm.machine.dtypes import I16, I32, UI16, Array
from ptoasm.machine.targets import Pipe
from ptoasm.machine.tiles import Layout, Tile, TileType, Window

WAYS = 4
LENGTH_UNIT = 64
LISTS = ("a", "b", "c", "d")


def _records(row: Array) -> Array:
    """The whole records of a tile's one row."""
    return row[0, : row.nbytes // RECORD_BYTES * RECORD_BYTES // row.itemsize].reshape(-1, RECORD_BYTES // row.itemsize)


def _merge_keys(values: Array) -> Array:
    """Keys for a stable sort that always takes the largest head next, as the chip does even from unsorted lists."""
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
    unit = LENGTH_UNIT if call.target.is_chip else record_columns(call)
    if length <= 0 or length % unit:
        help = f"it counts columns, and a record fills {record_columns(call)}"
        yield Fault("shape", f"the length of a run must be a positive multiple of {unit}, not {length}", "length", help)
    elif cols % (WAYS * length):
        message = f"`tmrgsort` merges {WAYS} runs of {length} columns at a time, but {ref('src')} has {cols}"
        yield Fault(
            "shape", message, "src", "merge what is left over with the form that takes lists", needs_constants=True
        )


MERGE: dict[str, Any] = {
    "dtypes": everywhere(FLOATS),
    "rules": (row_major("src", "dst", *LISTS), _one_row_each, fits_a_record),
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


def _is_scratch_like_lists(call: Call) -> bool:
    return call.tile("tmp").dtype is call.dtype and call.tile("tmp").layout is Layout.ND


def _room_for_lists(call: Call) -> TileType:
    """A scratch row for all the lists. The compiler counts their whole widths, not their valid columns."""
    lists = sum(call.tile(name).type.cols for name in LISTS if name in call.args)
    return one_row(lambda call: max(lists, call.tile("dst").type.cols) * call.dtype.size)(call)


_LIST_ROUTINES = chips(
    Asserts("{tmp} row-major, of the lists' type", _is_scratch_like_lists, "tmp", when=has_scratch, code="dtype"),
    Scratch(
        "room for all the lists, which are merged there; if the last operand is a list, add `no_tmp`",
        lambda call: Area(_all_lists(call) * call.dtype.size),
    ),
    MayShare("dst", *LISTS, where="since it is copied from the scratch"),
    MayShare(
        "tmp",
        "dst",
        when=lambda call: has_scratch(call) and call.tile("tmp").address == call.tile("dst").address,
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
        cost=cost.MERGE,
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
