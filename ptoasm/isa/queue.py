"""What a push and a pop do to tiles. The engine issues these two itself, between its waits and signals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.fixpipe import QUANTISATION, leave
from ptoasm.isa.operands import In, Out, Scalar, own
from ptoasm.isa.table import Form, Instruction
from ptoasm.machine.dtypes import Array, DType
from ptoasm.machine.targets import A3, TILE_SPACES, Pipe, Space


class Parcel(NamedTuple):
    """A pushed tile in its whole shape, of which `rows` x `cols` were valid."""

    values: Array
    rows: int
    cols: int
    dtype: DType
    scale: Array | float | None = None
    relu: bool = False


def _pack(src: Array, fp: Array | None, pre_quant: float | None, *, call: Call) -> Parcel:
    tile = call.tile("src")
    values = np.zeros((tile.type.rows, tile.type.cols), src.dtype)
    values[: tile.rows, : tile.cols] = src
    scale = pre_quant if fp is None else np.resize(fp, (1, tile.type.cols))
    return Parcel(values, tile.rows, tile.cols, tile.dtype, scale)


def half(parcel: Parcel, axis: int, which: int) -> Parcel:
    scale = np.array_split(parcel.scale, 2, 1)[which] if axis and isinstance(parcel.scale, np.ndarray) else parcel.scale
    return parcel._replace(values=np.array_split(parcel.values, 2, axis)[which], scale=scale)


def together(parcels: list[Parcel], axis: int | None) -> Parcel:
    """What the vector cores pushed: side by side, or with no split the first one's valid region on top."""
    first, last = parcels[0], parcels[-1]
    if axis is not None:
        return first._replace(values=np.concatenate([parcel.values for parcel in parcels], axis))
    values = last.values.copy()
    values[: first.rows, : first.cols] = first.values[: first.rows, : first.cols]
    return first._replace(values=values)


def _unpack(parcel: Parcel | None, *, call: Call) -> Array:
    tile = call.tile("dst")
    filled = np.zeros((tile.rows, tile.cols), tile.dtype.numpy)
    if parcel is not None:
        values = leave(parcel.values, parcel.dtype, tile.dtype, parcel.scale, parcel.relu)[: tile.rows, : tile.cols]
        filled[: values.shape[0], : values.shape[1]] = values
    return filled


def _pop_pipe(call: Call) -> Pipe:
    return Pipe.MTE2 if call.target is A3 else Pipe.V if call.tile("dst").space is Space.VEC else Pipe.MTE1


PUSH = Instruction(
    "tpush",
    _pack,
    "sends a tile to the other half of the block",
    (In("src", own, TILE_SPACES, form=Form.WIDE, aligned=True), *QUANTISATION),
    lambda call: Pipe.FIX if call.tile("src").space is Space.ACC else Pipe.MTE3,
    cost=cost.copy,
)
POP = Instruction(
    "tpop",
    _unpack,
    "receives a tile from the other half of the block",
    (Scalar("parcel", own_type=True), Out(spaces=TILE_SPACES)),
    _pop_pipe,
    cost=cost.copy,
)
