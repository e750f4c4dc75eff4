"""How the templates load, store and pad."""

from __future__ import annotations

import numpy as np

from ptoasm.isa.call import Call
from ptoasm.isa.facts import Needs
from ptoasm.isa.tiles.moves.global_memory import FINITE_PADS, pad_value
from ptoasm.isa.tiles.moves.transfer import BOXES_OF_ANY_HEIGHT, LARGER_VIEWS
from ptoasm.isa.tiles.padding import pad_of
from ptoasm.isa.vpto.difference import adding, difference, having, operand
from ptoasm.machine.dtypes import Array
from ptoasm.machine.targets import REPEAT_BYTES
from ptoasm.machine.tiles import Tile, Window


def _padded_part(call: Call, dst: Tile) -> Window:
    src = call.tile("src")
    return dst.window(max(src.rows, dst.rows), max(src.cols, dst.cols))


def _fill_valid_region(src: Array, *, call: Call) -> Array:
    window, kind = call.window("dst"), call.tile("dst").type._replace(pad=pad_of(call))
    padded = np.full((window.rows, window.cols), pad_value(call, kind), kind.dtype.numpy)
    padded[: src.shape[0], : src.shape[1]] = src
    return padded


_ONE_REGISTER = Needs(
    f"valid rows of at most {REPEAT_BYTES} bytes to pad columns under the back end `vpto`",
    lambda call: call.tile("dst").cols * call.dtype.size <= REPEAT_BYTES,
    "dst",
    "`ptoas` 0.80 uses the mask of a row's first register for the others too, so it pads the wrong columns there",
    "pad the last columns through a `subview`, or fill `{dst}` with `texpands` first",
    when=lambda call: call.tile("src").cols < call.tile("dst").cols,
    severity="warning",
)
TRANSFERS = [
    difference("tload", "the view has the sizes of the tile's valid region", LARGER_VIEWS.text, adding(LARGER_VIEWS)),
    difference(
        "tload tstore",
        "an nz view says so, and has boxes of 16 rows",
        BOXES_OF_ANY_HEIGHT.text,
        adding(BOXES_OF_ANY_HEIGHT),
    ),
    difference(
        "tload tfillpad", "the pads `max` and `min` of floats are infinite", FINITE_PADS.text, adding(FINITE_PADS)
    ),
    difference(
        "tfillpad",
        "pads each row to the width of `dst`",
        "pads only the valid region of `dst`; its columns go wrong in rows of more than 256 bytes, so ptoasm warns",
        adding(_ONE_REGISTER),
        having(body=_fill_valid_region),
        operand("dst", window=_padded_part),
    ),
]
