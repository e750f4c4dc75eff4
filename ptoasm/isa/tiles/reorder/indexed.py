"""Loads and stores by index: rows or single elements of a table in global memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    Demands,
    other_types,
    without,
)
from ptoasm.isa.entry import Attr, Fact, Fault, Form, Operand, Role, define, instruction
from ptoasm.isa.facts import (
    Asserts,
    Flags,
    Needs,
    Note,
    RunsOn,
    ScalarOperands,
    chips,
    through_scalar_unit,
)
from ptoasm.isa.operands import (
    ANY,
    FLOATS,
    GM,
    NUMBERS,
    VEC,
    In,
    Out,
    on,
    own,
)
from ptoasm.isa.rules import either, ref
from ptoasm.isa.tiles.reorder.patterns import WORDS
from ptoasm.isa.tiles.storage import Report, runs_fit, stray_indices
from ptoasm.machine.dtypes import (
    BF16,
    F4E1M2,
    F4E2M1,
    F8E8M0,
    F32,
    I8,
    I16,
    Array,
)
from ptoasm.machine.extents import Extent, extent
from ptoasm.machine.targets import Pipe, Space, Target
from ptoasm.machine.tiles import BOX_ROWS, Layout, Tile, Window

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
    """Whether an index picks a row. Without `coalesce`, it does unless there is an index for each element."""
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
    if call.target.is_chip and tile.layout not in allowed:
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


def _elements_line_up(call: Call) -> None:
    """Lets the result take the place of the indices where there is one index for each element."""
    for access in call.reads:
        access.operand = replace(access.operand, aligned=not by_row(call))


def _staging(call: Call, view: Extent) -> Extent | None:
    kind = call.tile("dst").type
    return None if by_row(call) else _run(view, kind.rows * kind.cols)


def _by_element(call: Call) -> bool:
    return not by_row(call)


def _index_shape_agrees(call: Call) -> bool:
    """Whether the indices match the data, as far as the valid sizes in their types tell."""
    data, indices = _data(call).type, call.tile("indices").type
    has = (indices.valid_rows, indices.valid_cols)
    if call.attrs["coalesce"] != "row":
        return all(None in pair or pair[0] == pair[1] for pair in zip(has, (data.valid_rows, data.valid_cols)))
    return None in (*has, data.valid_rows) or has in ((1, data.valid_rows), (data.valid_rows, 1))


def _table_layout_agrees(call: Call) -> bool:
    wanted = ("nz",) if _data(call).layout is Layout.NZ and _data(call).space is Space.VEC else ("nd",)
    return call.args[_roles(call)[1]].layout in (*wanted, None)


def _rows_are_packed(call: Call) -> bool:
    table, rows, cols = _in_rows(call)
    return rows == 1 or (cols == _data(call).cols and not table.pattern.steps and _rows_are_even(call))


def _rows_are_even(call: Call) -> bool:
    """Whether the table's elements are contiguous in each row, and its rows one stride apart."""
    table = _in_rows(call)[0]
    outer = zip(table.strides[:-2], table.sizes[1:-1], table.strides[1:-1])
    return (table.sizes[-1] == 1 or table.strides[-1] == 1) and all(
        stride == size * inner for stride, size, inner in outer
    )


def _is_plain_rows(call: Call) -> bool:
    return by_row(call) and call.args[_roles(call)[1]].layout != "nz"


def _table_needs(table: str) -> list[Fact]:
    """What the routines that fetch by DMA or with the scalar unit take for granted."""
    return [
        Needs(
            f"{{{table}}} to be nz for an nz `vec` tile, and else nd",
            _table_layout_agrees,
            table,
            "the chip's library asserts this, so the C++ would not compile",
        ),
        Needs(
            f"the rows of {{{table}}} contiguous and one stride apart",
            _rows_are_even,
            table,
            "the chip goes by the stride of the rows alone, and reaches other elements",
            "make a view of two dimensions whose last stride is 1",
            when=_is_plain_rows,
        ),
    ]


def _tile_routines(data: str, table: str, a3: list[Fact]) -> dict[Target, tuple[Fact, ...]]:
    """The routines of the forms whose indices are a tile. `a3` adds their pipes and flags there."""
    return chips(
        Needs(
            f"{{indices}} with one valid element for each row of {{{data}}}, or for each of its elements",
            _index_shape_agrees,
            "indices",
            "the chip's library asserts this of valid sizes in the types, so the C++ would not compile",
            when=lambda call: call.attrs["coalesce"] is not None,
        ),
        a3=[
            Asserts(
                "row-major {indices}",
                lambda call: call.tile("indices").layout is Layout.ND,
                "indices",
                "`treshape` the column to one row",
            ),
            *_table_needs(table),
            *a3,
        ],
        a5=[
            Needs(
                f"the rows of {{{table}}} without gaps, and exactly as wide as the valid columns of {{{data}}}",
                _rows_are_packed,
                table,
                "the chip takes that width for the stride of the rows, and so reaches the wrong ones",
                "move whole rows of a contiguous table",
                when=_is_plain_rows,
            ),
            through_scalar_unit(
                "for a single element", lambda call: _by_element(call) and _data(call).type[4:6] == (1, 1)
            ),
        ],
    )


S, V, MTE2, MTE3 = Pipe.S, Pipe.V, Pipe.MTE2, Pipe.MTE3
_ELEMENTS_ON_S = [
    RunsOn(S, "by element", when=_by_element),
    Flags(
        before=[(V, S), (MTE2, S), (MTE3, S)],
        after=[(S, V), (S, MTE2), (S, MTE3)],
        where="by element",
        when=_by_element,
    ),
]
_GATHER_ON_A3 = [
    RunsOn(MTE2, "by row", when=by_row),
    ScalarOperands("indices", where="by row, with no wait for a load of them", when=by_row),
    Flags(
        before=[(V, S), (MTE3, S)],
        after=[(S, MTE2), (MTE2, V), (MTE2, MTE3), (S, V), (S, MTE3)],
        where="by row",
        when=by_row,
    ),
    *_ELEMENTS_ON_S,
]
_ADDS_ON_S = Note(
    "by element an add is a plain read and write, so no two cores may share the table",
    lambda call: _by_element(call) and call.attrs["scatterAtomicOp"] == "add",
    "needs",
)
_SCATTER_ON_A3 = [
    RunsOn(MTE3, "by row", when=by_row),
    Flags(
        before=[(V, S), (MTE2, S), (S, MTE3)], after=[(MTE3, S), (MTE3, V), (MTE3, MTE2)], where="by row", when=by_row
    ),
    *_ELEMENTS_ON_S,
    _ADDS_ON_S,
]


def _in_rows_for_ptoas(name: str) -> Demands:
    return Demands(
        f"{{{name}}} row-major", lambda call: _data(call).layout is Layout.ND, name, "convert it with `tmov`"
    )


_NO_PACKED_TYPES = other_types(F8E8M0, F4E2M1, F4E1M2)
_TABLE_BY_ROWS = Demands(
    "a table in layout nd",
    lambda call: call.args[_roles(call)[1]].layout in (None, "nd"),
    None,
    "make an nd view of it",
)
_STAGED_BY_ELEMENT = Demands(
    "a global {tmp} with `coalesce = elem`, and none with `row`",
    lambda call: ("tmp" in call.args) == (call.attrs["coalesce"] == "elem"),
    None,
    code="syntax",
)
_WHOLE_BOXES = Demands(
    "{dst} in whole boxes of 512 bytes",
    lambda call: call.tile("dst").type.fractal == 512 and call.tile("dst").type.rows % BOX_ROWS == 0,
    "dst",
    f"declare a multiple of {BOX_ROWS} rows, and let fewer be valid",
)
_ADDS_WORDS_AND_HALVES = other_types(I8, I16, BF16, when=lambda call: call.attrs["scatterAtomicOp"] == "add")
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
    chips=_tile_routines("dst", "src", _GATHER_ON_A3),
    ptoas=chips(_NO_PACKED_TYPES, _TABLE_BY_ROWS, _in_rows_for_ptoas("dst")),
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
    ptoas=chips(_NO_PACKED_TYPES, _TABLE_BY_ROWS, _STAGED_BY_ELEMENT, _WHOLE_BOXES),
    chips=chips(*_table_needs("src"), Flags(after=[(S, MTE2)])),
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
    if update == "none" or not call.target.is_chip:
        return
    allowed = (ADDABLE if update == "add" else COMPARABLE).get(call.target)
    if allowed is None:
        yield Fault("dtype", f"{call.target} has no atomic {update} for any element type", help="it exists on a5")
    elif call.dtype not in allowed:
        yield Fault("dtype", f"on {call.target} an atomic {update} takes {either(allowed)}, not {call.dtype}", "src")


def _may_share_table(call: Call) -> None:
    """Lets two scatters store into one table without a race, since only the data says which elements they store."""
    for transfer in call.transfers:
        transfer.atomic = not call.has(_ADDS_ON_S)
        transfer.replaces = call.attrs["scatterAtomicOp"] == "none"


@instruction(
    In("src", own, VEC, form=Form.RAW),
    In("indices", _indices, own_type=WORDS),
    Out("dst", _table, GM),
    chips=_tile_routines("src", "dst", _SCATTER_ON_A3),
    ptoas=chips(
        _NO_PACKED_TYPES,
        _TABLE_BY_ROWS,
        _in_rows_for_ptoas("src"),
        _ADDS_WORDS_AND_HALVES,
        a3=[without("scatterConflict")],
    ),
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
