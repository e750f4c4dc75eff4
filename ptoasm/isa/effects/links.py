"""What the effects between devices do on each pipe. The engine issues these as instructions of their own.

A transfer moves all its data at once, in a list called its *cargo*. Its tiles get what the last pieces leave there.
"""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.cost import Cost
from ptoasm.isa.entry import Attr, Form, Instruction, Operand, Role
from ptoasm.isa.operands import GM, VEC, In, InOut, Out, Scalar, whole
from ptoasm.machine.dtypes import Array, widen
from ptoasm.machine.extents import Extent
from ptoasm.machine.targets import REPEAT_BYTES, Pipe, Space
from ptoasm.machine.tiles import Tile, Window, ceil_div

# Bytes per second between two a2 or a3 devices, as pto-isa's `tget_bandwidth` example measures them for large reads.
STAGED_LINK_SPEED, ASYNC_LINK_SPEED = 4e9, 10.5e9
MEASURED_CHIP = "a3"
_FOLDS: dict[str, Any] = {"sum": np.add, "max": np.maximum, "min": np.minimum}
_ATTRS = (Attr("remote", False), Attr("atomic", False), Attr("is_measured", False), Attr("op", None))
_CARGO = Scalar("cargo", own_type=True)


def matrix_of(view: Extent) -> tuple[int, int, int]:
    """How many matrices a view holds, and their rows and columns."""
    *outer, rows, cols = view.at_full_rank[0]
    return prod(outer), rows, cols


def is_one_piece(view: Extent, tile: Tile) -> bool:
    count, rows, cols = matrix_of(view)
    return count * rows <= tile.rows and cols <= tile.cols


def _all(call: Call, view: Extent) -> Extent:
    return view


def _piece(call: Call, tile: Tile) -> Window:
    view = call.args["view"]
    if view.dtype is not tile.dtype:
        return tile.whole
    count, rows, cols = matrix_of(view)
    return tile.window(count * rows if is_one_piece(view, tile) else min(rows, tile.rows), min(cols, tile.cols))


def _last_piece(data: Array, window: Window, back: int = 0) -> Array:
    """What a tile holds after the last piece, or after one that came `back` pieces before it."""
    held = np.zeros((window.rows, window.cols), window.tile.dtype.numpy)
    if held.dtype == data.dtype:
        matrix = data.reshape(-1, data.shape[-1])
        across = ceil_div(matrix.shape[1], window.cols)
        row, col = divmod(max(ceil_div(len(matrix), window.rows) * across - 1 - back, 0), across)
        piece = matrix[row * window.rows :, col * window.cols :][: window.rows, : window.cols]
        held[: piece.shape[0], : piece.shape[1]] = piece
    return held


def _fetch(view: Array, cargo: list[Array], *, call: Call) -> Any:
    cargo.append(view.copy())
    if "second" not in call.args:
        return _last_piece(view, call.window("tile"))
    window, (count, rows, cols) = call.window("tile"), matrix_of(call.args["view"])
    pieces = count * ceil_div(rows, window.rows) * ceil_div(cols, window.cols)
    return _last_piece(view, window, 1 - pieces % 2), _last_piece(view, call.window("second"), pieces % 2)


def _fold(tile: Array, acc: Array, cargo: list[Array], view: None, *, op: str, call: Call) -> Array:
    if len(cargo) > 1:
        later, total = cargo.pop(), cargo.pop()
        wide = map(widen, (total, later)) if call.dtype.is_narrow_float else (total, later)
        cargo.append(_FOLDS[op](*wide).astype(total.dtype))
    return _last_piece(cargo[0], call.window("acc")) if cargo else acc


def _link_cost(call: Call, view: Extent, route: tuple[Space, Space], speed: float) -> Cost:
    nbytes, speeds = view.count * view.dtype.size, call.target.speeds
    if not call.attrs["remote"]:
        return cost.transfer_cost(speeds, nbytes, *route)
    # With no route, since the link takes none of the bandwidth that a chip's cores share.
    return Cost(nbytes / speed * speeds.clock_hz, sourced=call.attrs["is_measured"])


def _copy_cost(call: Call) -> Cost:
    whole_copy = _link_cost(call, call.args["src"], (Space.GM, Space.GM), ASYNC_LINK_SPEED)
    return whole_copy._replace(cycles=1, tail=whole_copy.cycles + whole_copy.tail, route=None)


def _fold_cost(call: Call) -> Cost:
    view = call.args["view"]
    return Cost(2 * ceil_div(view.count * view.dtype.size, REPEAT_BYTES), 10, 14)


def _mark_atomic(call: Call) -> None:
    call.transfers[0].atomic = call.attrs["atomic"]


def _part(pipe: Pipe, body: Any, *operands: Operand, cost: Any = cost.scalar, **facts: Any) -> Instruction:
    return Instruction("", body, "", operands, pipe, attrs=_ATTRS, cost=cost, **facts)


FETCH = _part(
    Pipe.MTE2,
    _fetch,
    In("view", _all, GM, form=Form.RAW),
    _CARGO,
    Out("tile", _piece, own_type=True),
    Out("second", _piece, own_type=True, optional=True),
    cost=lambda call: _link_cost(call, call.args["view"], (Space.GM, Space.VEC), STAGED_LINK_SPEED),
)
DELIVER = _part(
    Pipe.MTE3,
    lambda tile, second, cargo: cargo[0] if cargo else 0,
    Out("view", _all, GM),
    In("tile", _piece, form=Form.RAW, own_type=True),
    In("second", _piece, form=Form.RAW, own_type=True, optional=True),
    _CARGO,
    adjust=_mark_atomic,
    cost=lambda call: _link_cost(call, call.args["view"], (Space.VEC, Space.GM), STAGED_LINK_SPEED),
)
FOLD = _part(
    Pipe.V,
    _fold,
    In("tile", _piece, form=Form.RAW),
    InOut("acc", _piece, form=Form.RAW, aligned=False),
    _CARGO,
    # It only gives the sizes.
    Operand("view", Role.INDEX),
    cost=_fold_cost,
)
CHANGE = _part(Pipe.S, lambda value: value, Out("cells", _all, GM), Scalar("value"), adjust=_mark_atomic)
# A wait that ends, or a test that is true. Its `op` is the comparison.
LOOK = _part(Pipe.S, lambda *operands: None, In("cells", _all, GM), Scalar("value"), Scalar("how", own_type=True))
# An asynchronous copy. Its ticket names it by its session and its number there.
COPY = _part(
    Pipe.S,
    lambda src, ticket: src.copy(),
    In("src", _all, GM, form=Form.RAW),
    Out("dst", _all, GM),
    Scalar("ticket", own_type=True),
    cost=_copy_cost,
)
WARM = _part(Pipe.S, lambda src: None, In("src", _all, GM, form=Form.RAW))
# A session passes its commands through its scratch tile.
COMMAND = _part(Pipe.MTE2, lambda: None, Operand("tile", Role.TMP, VEC, whole))

# A wait that covers a session's copies up to a ticket. It touches nothing.
ENDED = _part(Pipe.S, lambda ticket: None, Operand("tile", Role.TMP, VEC), Scalar("ticket", own_type=True))
