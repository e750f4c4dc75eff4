"""What a push and a pop do to tiles. The engine issues these two itself, between its waits and signals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Form, Instruction, Operand, Role
from ptoasm.isa.facts import chips
from ptoasm.isa.operands import GM, In, Out, Scalar, own
from ptoasm.isa.pitch import Pitch, full
from ptoasm.isa.tiles.moves import out_of_acc, routes
from ptoasm.isa.tiles.moves.fixpipe import QUANTISATION, leave
from ptoasm.machine.dtypes import Array, DType
from ptoasm.machine.targets import TILE_SPACES, Pipe, Space


class Parcel(NamedTuple):
    """A pushed tile's valid region. A vector core that takes one `half` of it knows the axis, and which half."""

    values: Array
    dtype: DType
    scale: Array | float | None = None
    relu: bool = False
    half: tuple[int, int] | None = None


def _pack(src: Array, fp: Array | None, pre_quant: float | None, *, call: Call) -> Parcel:
    return Parcel(src.copy(), call.dtype, pre_quant if fp is None else fp)


def half(parcel: Parcel, axis: int, which: int) -> Parcel:
    return parcel._replace(half=(axis, which))


def together(parcels: list[Parcel], axis: int | None) -> Parcel:
    """What the vector cores pushed. With a split, each lies as far in as it is long; with none, the first is on top."""
    places = []
    for which, parcel in enumerate(parcels):
        rows, cols = parcel.values.shape
        top, left = which * rows * (axis == 0), which * cols * (axis == 1)
        places.append((slice(top, top + rows), slice(left, left + cols)))
    values = np.zeros([max(place[side].stop for place in places) for side in (0, 1)], parcels[0].values.dtype)
    for parcel, place in zip(reversed(parcels), reversed(places)):
        values[place] = parcel.values
    return parcels[0]._replace(values=values)


def _unpack(parcel: Parcel | None, *, call: Call) -> Array:
    tile = call.tile("dst")
    filled = np.zeros((tile.rows, tile.cols), tile.dtype.numpy)
    if parcel is None or not parcel.values.size:
        return filled
    values = leave(parcel.values, parcel.dtype, tile.dtype, parcel.scale, parcel.relu)
    axis, which = parcel.half or (None, 0)
    if axis is not None:
        # In a global ring the vector core finds its half by its own valid size; otherwise the cube halves its own.
        size = filled.shape[axis] if call.target.queue_through_global else values.shape[axis] // 2
        values = np.split(values, (size, 2 * size), axis)[which]
    filled[: values.shape[0], : values.shape[1]] = values[: tile.rows, : tile.cols]
    return filled


def _pop_pipe(call: Call) -> Pipe:
    return (
        Pipe.MTE2 if call.target.queue_through_global else Pipe.V if call.tile("dst").space is Space.VEC else Pipe.MTE1
    )


def _reads_ring(call: Call) -> None:
    for transfer in call.transfers:
        transfer.writes = False


# The tile's bytes in a global ring. The checker follows them, while the values travel as a parcel.
_RING = Operand("ring", Role.TMP, GM, lambda call, view: view, optional=True, own_type=True)

_BOXES_AT_FULL_HEIGHT = Pitch(
    "a boxed vec tile is read at its full height, even if it is `compact`",
    full,
    "src",
    when=lambda call: call.tile("src").space is Space.VEC,
)

PUSH = Instruction(
    "tpush",
    _pack,
    "sends a tile to the other half of the block",
    (In("src", own, TILE_SPACES, form=Form.WIDE, aligned=True), *QUANTISATION, _RING),
    lambda call: Pipe.FIX if call.tile("src").space is Space.ACC else Pipe.MTE3,
    chips=routes.together(out_of_acc.PUSH, chips(a5=[_BOXES_AT_FULL_HEIGHT])),
    cost=cost.copy,
)
POP = Instruction(
    "tpop",
    _unpack,
    "receives a tile from the other half of the block",
    (Scalar("parcel", own_type=True), Out(spaces=TILE_SPACES), _RING),
    _pop_pipe,
    adjust=_reads_ring,
    cost=cost.copy,
)
