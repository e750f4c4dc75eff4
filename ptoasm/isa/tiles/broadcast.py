"""Broadcasts of one value for each row or each column."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Fault, Form, Result, define
from ptoasm.isa.facts import Hidden, chips
from ptoasm.isa.operands import (
    ANY_AND_64,
    FLOATS,
    NUMBERS,
    WIDE_SET,
    In,
    Out,
    Tmp,
    everywhere,
    on,
    over,
    over_dst,
    per_row,
    precision,
)
from ptoasm.isa.rules import ROW_MAJOR, ref, row_major, scratch_holds
from ptoasm.isa.tiles.elementwise import divide
from ptoasm.machine.dtypes import Array
from ptoasm.machine.targets import A3, CPU
from ptoasm.machine.tiles import Layout, Tile, ceil_div

first_row = over("dst", rows=1)
EXPANDED = {**ANY_AND_64, A3: WIDE_SET}

define(
    "trowexpand",
    np.copy,
    "dst[i, j] = src[i, 0]",
    (In("src", per_row, form=Form.RAW), Out()),
    dtypes=EXPANDED,
    rules=(row_major("dst"),),
    cost=cost.SPREAD_ROWS,
)
define(
    "tcolexpand",
    np.copy,
    "dst[i, j] = src[0, j]",
    (In("src", first_row, form=Form.RAW), Out()),
    dtypes=EXPANDED,
    rules=ROW_MAJOR,
    cost=cost.SPREAD,
)


def _vector_name(call: Call) -> str:
    """Either source may hold the values for the rows: the other is shaped like the destination."""
    a, b, dst = (call.tile(name) for name in ("a", "b", "dst"))
    if Layout.DN in (a.layout, b.layout):
        return "b" if b.layout is Layout.DN else "a"
    block_beside_narrower = a.cols == a.type.block_elements and a.cols > b.cols == dst.cols
    return "a" if a.cols < dst.cols <= b.cols or block_beside_narrower else "b"


def _full_or_per_row(name: str) -> Callable[[Call, Tile], Any]:
    def window(call: Call, tile: Tile) -> Any:
        if name != _vector_name(call):
            return over_dst(call, tile)
        dst, block = call.tile("dst"), tile.type.block_elements
        repeats_block = tile.layout is Layout.ND and tile.cols >= block
        return tile.window(dst.rows, min(block, dst.cols) if repeats_block else 1)

    return window


def _mark_full_source(call: Call) -> None:
    """Only the full source is read position by position."""
    for access in call.reads:
        if access.operand.name != _vector_name(call):
            access.operand = In(access.operand.name)


def _per_row_shape(call: Call) -> Iterator[Fault]:
    name = _vector_name(call)
    tile = call.tile(name)
    wanted = 1 if tile.layout is Layout.DN else tile.type.block_elements
    if tile.cols not in (1, wanted) or (call.target is not CPU and tile.cols != wanted):
        message = f"`{call.op.name}` takes its values for the rows as one column (dn) or one 32-byte block (nd), but {ref(name)} is {tile.layout} with {tile.cols} valid"
        yield Fault("shape", message, name, needs_constants=True)


def _spreads_column(call: Call) -> bool:
    return call.target is A3 and call.tile(_vector_name(call)).layout is Layout.DN


def _spread_bytes(call: Call) -> int:
    rows = call.tile("dst").rows
    return 7680 if rows >= 256 else 256 * ceil_div(rows, 8)


_HIDDEN = Hidden(
    "256 bytes for each 8 rows, where a column is spread without {tmp}",
    _spread_bytes,
    when=lambda call: _spreads_column(call) and "tmp" not in call.args,
)


def _expanding(suffix: str, combine: Callable[[Array, Array], Array], formula: str, **facts: Any) -> None:
    def by_row(a: Array, b: Array) -> Array:
        if 1 < (narrow := min(a.shape[1], b.shape[1])) < (wide := max(a.shape[1], b.shape[1])):
            a, b = (np.tile(x, ceil_div(wide, narrow))[:, :wide] if x.shape[1] == narrow else x for x in (a, b))
        return combine(a, b)

    define(
        f"trowexpand{suffix}",
        by_row,
        f"dst = {formula}, where one of them has a single value for each row: one column, or 32 bytes that repeat",
        (In("a", _full_or_per_row("a")), In("b", _full_or_per_row("b")), Tmp(_spreads_column), Out()),
        rules=(row_major("dst"),),
        checks=(_per_row_shape, scratch_holds(_spread_bytes)),
        result=Result.like("a")._replace(unless_wider="b"),
        chips=chips(a3=[_HIDDEN]),
        adjust=_mark_full_source,
        **facts,
    )
    summary = f"dst = {formula}, where b has a single value for each column"
    define(
        f"tcolexpand{suffix}",
        combine,
        summary,
        (In("a"), In("b", first_row), Out()),
        rules=ROW_MAJOR,
        result=Result.like("a"),
        **facts,
    )


ARITHMETIC = on(NUMBERS, WIDE_SET)
_expanding("add", np.add, "a + b", dtypes=ARITHMETIC, cost=cost.ADD)
_expanding("sub", np.subtract, "a - b", dtypes=ARITHMETIC, cost=cost.ADD)
_expanding("mul", np.multiply, "a * b", dtypes=ARITHMETIC, cost=cost.MUL)
_expanding("max", np.maximum, "max(a, b)", dtypes=ARITHMETIC, cost=cost.ADD)
_expanding("min", np.minimum, "min(a, b)", dtypes=ARITHMETIC, cost=cost.ADD)
_expanding("div", divide, "a / b", dtypes=on(FLOATS, WIDE_SET), attrs=(precision("div"),), cost=cost.DIV)
_expanding("expdif", lambda a, b: np.exp(a - b), "exp(a - b)", dtypes=everywhere(FLOATS))
