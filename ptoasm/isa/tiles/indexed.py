"""Loads and stores by index: rows or single elements of a table in global memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Attr, Fault, Form, Operand, Role, define, instruction
from ptoasm.isa.operands import ANY, FLOATS, GM, NUMBERS, VEC, In, Out, on, own
from ptoasm.isa.rules import either, ref
from ptoasm.isa.tiles.gather import WORDS
from ptoasm.isa.tiles.storage import Report, runs_fit, stray_indices
from ptoasm.machine.dtypes import BF16, F32, I8, Array
from ptoasm.machine.extents import Extent, extent
from ptoasm.machine.targets import A5, CPU, Pipe, Space
from ptoasm.machine.tiles import Layout, Tile, Window

COALESCE = Attr("coalesce", None, ("row", "elem"), "#pto<coalesce {}>")
UPDATES = {"add": np.add, "max": np.maximum, "min": np.minimum}
ADDABLE = on((*NUMBERS, BF16, I8), (*FLOATS, BF16, *WORDS))
COMPARABLE = on(None, (F32, *WORDS))


def _roles(call: Call) -> tuple[str, str]:
    """The operands that are the tile and the table."""
    return ("dst", "src") if call.op.name == "mgather" else ("src", "dst")


def _data(call: Call) -> Tile:
    return call.tile(_roles(call)[0])


def by_row(call: Call) -> bool:
    """Whether an index picks a row. Unless `coalesce` says, it does not where there is one for each element."""
    if call.attrs["coalesce"]:
        return bool(call.attrs["coalesce"] == "row")
    data, indices = _data(call), call.args["indices"]
    shape = (1, *indices.sizes)[-2:] if isinstance(indices, Extent) else (indices.rows, indices.cols)
    return shape != (data.rows, data.cols)


def _in_rows(call: Call) -> tuple[Extent, int, int]:
    view: Extent = call.args[_roles(call)[1]]
    return view.in_tile_order("nz" if view.layout == "nz" else "nd")


def _run(view: Extent, *sizes: int) -> Extent:
    """Elements that follow the view's first, whatever its strides."""
    return extent(view.dtype, sizes, (sizes[-1], 1)[-len(sizes) :], "nd")


def _table(call: Call, view: Extent) -> Extent:
    return _in_rows(call)[0] if by_row(call) or view.layout == "nz" else _run(view, view.count)


def _indices(call: Call, indices: Tile | Extent) -> Window | Extent:
    data = _data(call)
    if isinstance(indices, Extent):
        if by_row(call):
            return _run(indices, 1, data.rows)
        return extent(indices.dtype, (data.rows, data.cols), ((data.cols, *indices.strides)[-2], 1), "nd")
    if not by_row(call):
        return indices.window(data.rows, data.cols)
    return indices.window(1, data.rows) if indices.layout is Layout.ND else indices.flat(data.rows)


def _layout(call: Call) -> Iterator[Fault]:
    tile, name = _data(call), _roles(call)[0]
    allowed = (Layout.NZ,) if tile.space is Space.MAT else (Layout.ND, Layout.NZ)
    if call.target is not CPU and tile.layout not in allowed:
        yield Fault("shape", f"`{call.op.name}` takes layout {either(allowed)}, but {ref(name)} is {tile.layout}", name)


def _table_fits(call: Call) -> Iterator[Fault]:
    (name, table), (_, rows, cols) = _roles(call), _in_rows(call)
    if by_row(call) and _data(call).cols > cols > 0:
        message = f"{ref(name)} has {_data(call).cols} valid columns, but the rows of {ref(table)} have only {cols}"
        yield Fault("shape", message, table, needs_constants=True)
    if rows <= 0 or cols <= 0:
        yield Fault("bounds", f"{ref(table)} is empty, so no index is inside it", table)


def _one_line_of_indices(call: Call) -> Iterator[Fault]:
    indices = call.tile("indices")
    if by_row(call) and (indices.rows if indices.layout is Layout.ND else indices.cols) > 1:
        message = f"row indices are read as one run, but {ref('indices')} is {indices.layout} with {indices.rows} x {indices.cols} valid"
        yield Fault("shape", message, "indices", "give them as one row, or as one column-major column")


def _positions(call: Call, indices: Array, beyond: str, report: Report) -> tuple[Array, Array]:
    """For each element of the tile: its position in the table, counted row by row, and whether it has one."""
    (_, rows, cols), data = _in_rows(call), _data(call)
    count = rows if by_row(call) else rows * cols
    chosen = indices.view(np.uint32).astype(np.int64)
    if beyond == "clamp":
        chosen = np.minimum(chosen, count - 1)
    elif beyond == "wrap":
        chosen %= count
    inside = chosen < count
    if beyond == "undefined" and not inside.all():
        allowed = f"the {count} {'rows' if by_row(call) else 'elements'} of {ref(_roles(call)[1])}"
        report(stray_indices("indices", indices, ~inside, allowed))
    if not by_row(call):
        return chosen, inside
    return chosen.T * cols + np.arange(data.cols), inside.T & (np.arange(data.cols) < cols)


def _load(src: Array, indices: Array, *, gatherOob: str, call: Call, report: Report) -> Array:
    positions, inside = _positions(call, indices, gatherOob, report)
    loaded = np.zeros(positions.shape, src.dtype)
    loaded[inside] = src[np.unravel_index(positions[inside], src.shape)]
    return loaded


def _gather_pipe(call: Call) -> Pipe:
    """a3 fetches rows by DMA, but single elements with the scalar unit."""
    return Pipe.V if call.target is A5 else Pipe.MTE2 if by_row(call) else Pipe.S


def _elements_line_up(call: Call) -> None:
    """With one index for each element, the result may take the indices' place."""
    for access in call.reads:
        access.operand = replace(access.operand, aligned=not by_row(call))


def _staging(call: Call, view: Extent) -> Extent | None:
    kind = call.tile("dst").type
    return None if by_row(call) else _run(view, kind.rows * kind.cols)


TILE_CHECKS = (_table_fits, _one_line_of_indices, runs_fit("indices"))
TABLE_READ = In("src", _table, GM, form=Form.RAW)
BOTH: dict[str, Any] = {"dtypes": ANY, "cost": cost.copy}
LOAD: dict[str, Any] = {
    **BOTH,
    "attrs": (
        COALESCE,
        Attr("gatherOob", "undefined", ("undefined", "clamp", "wrap", "zero"), "#pto<gather_oob {}>", aliases=("oob",)),
    ),
    "rules": (_layout,),
}
_MEANING = "dst[i, j] = src[indices[i], j], or with `coalesce = elem` the element of src at position indices[i, j]"

define(
    "mgather",
    _load,
    _MEANING,
    (TABLE_READ, In("indices", _indices, own_type=WORDS), Out()),
    pipe=_gather_pipe,
    adjust=_elements_line_up,
    checks=TILE_CHECKS,
    example="""\
.arg table : in f32[100, 32]
.tile %rows : vec i32[1, 8]
%rows = tci 40
%picked = mgather table, %rows {coalesce = row} : vec f32[8, 32]
""",
    **LOAD,
)
define(
    "mgather",
    _load,
    "the same into a `mat` tile, with the indices in global memory; `elem` stages the tile in a global tmp",
    (
        TABLE_READ,
        In("indices", _indices, GM, own_type=WORDS),
        Operand("tmp", Role.TMP, GM, _staging, optional=True),
        Out(spaces=(Space.MAT,)),
    ),
    pipe=Pipe.MTE2,
    checks=(_table_fits,),
    generic=("src", "indices", "dst", "tmp"),
    example="""\
.arg table : in f16[100, 32]
.arg rows : in i32[1, 16]
%picked = mgather table, rows {coalesce = row, gatherOob = clamp} : mat f16[16, 32]
""",
    **LOAD,
)


def _updatable(call: Call) -> Iterator[Fault]:
    update = call.attrs["scatterAtomicOp"]
    if update == "none" or call.target is CPU:
        return
    allowed = (ADDABLE if update == "add" else COMPARABLE).get(call.target)
    if allowed is None:
        yield Fault("dtype", f"{call.target} has no atomic {update} for any element type", help="it exists on a5")
    elif call.dtype not in allowed:
        yield Fault("dtype", f"on {call.target} an atomic {update} takes {either(allowed)}, not {call.dtype}", "src")


def _may_share_table(call: Call) -> None:
    """Only the data says which elements are stored, so two scatters into one table are not held to race."""
    for transfer in call.transfers:
        transfer.atomic = True


@instruction(
    In("src", own, VEC, form=Form.RAW),
    In("indices", _indices, own_type=WORDS),
    Out("dst", _table, GM),
    pipe=lambda call: Pipe.V if call.target is A5 else Pipe.MTE3,
    attrs=(
        COALESCE,
        Attr("scatterAtomicOp", "none", ("none", *UPDATES), "#pto<scatter_atomic_op {}>", aliases=("atomic",)),
        Attr(
            "scatterOob", "undefined", ("undefined", "skip", "clamp", "wrap"), "#pto<scatter_oob {}>", aliases=("oob",)
        ),
        Attr("scatterConflict", "default", ("default", "last"), "#pto<scatter_conflict {}>"),
    ),
    rules=(_layout, _updatable),
    checks=TILE_CHECKS,
    adjust=_may_share_table,
    example="""\
.arg %values : !pto.tile<8x32xf32>
.arg table : inout f32[100, 32]
.tile %rows : vec i32[1, 8]
%rows = tci 40
mscatter %values, %rows, table {coalesce = row, scatterAtomicOp = add}
""",
    **BOTH,
)
def mscatter(
    src: Array, indices: Array, *, scatterAtomicOp: str, scatterOob: str, call: Call, report: Report
) -> Callable[[Array], None]:
    """dst[indices[i], j] = src[i, j], or with `coalesce = elem` the element at position indices[i, j]; the last of equal indices wins"""
    positions, inside = _positions(call, indices, scatterOob, report)

    def update(table: Array) -> None:
        where = np.unravel_index(positions[inside], table.shape)
        if scatterAtomicOp in UPDATES:
            UPDATES[scatterAtomicOp].at(table, where, src[inside])
        else:
            table[where] = src[inside]

    return update
