"""What an instruction costs on its pipe, by the cost model that pto-isa publishes for a2 and a3."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ptoasm.machine.dtypes import F32, DType
from ptoasm.machine.targets import BLOCK_BYTES, CLOCK_HZ, REPEAT_BYTES, Space
from ptoasm.machine.tiles import BOX_ROWS, Layout, Window, ceil_div

if TYPE_CHECKING:
    from ptoasm.isa.call import Call


class Cost(NamedTuple):
    """Cycles on the pipe, with `head` more if the pipe was idle and `tail` more before the result is there."""

    cycles: float
    head: float = 0
    tail: float = 0
    moved_bytes: int = 0
    route: tuple[Space, Space] | None = None
    flops: int = 0
    # What the cube would take for those operations at its peak.
    peak_cycles: float = 0
    sourced: bool = True


Model = Callable[["Call"], Cost]

SYNC_CYCLES = 1
# A vector instruction takes this much longer when its last repeat is not full.
RAGGED_CYCLES = 16
CUBE_START_CYCLES = 6


def _windows(call: Call) -> list[Window]:
    return [window for name, window in call.windows.items() if isinstance(window, Window) and name != "tmp"]


def _runs(window: Window) -> tuple[int, int]:
    """How many runs of how many bytes the vector unit goes through. Rows without a gap between them make one run."""
    count, length = (window.cols, window.rows) if window.tile.layout is Layout.DN else (window.rows, window.cols)
    length *= window.tile.dtype.size
    return (1, count * length) if window.is_empty or window.region.solid else (count, length)


def _repeats(count: int, length: int) -> int:
    return count * ceil_div(length, REPEAT_BYTES)


def vector(head: int, slope: float, tail: int, *, sourced: bool = True) -> Model:
    """`slope` cycles for each 256-byte repeat of the largest operand."""

    def cost(call: Call) -> Cost:
        count, length = max(map(_runs, _windows(call)), key=lambda runs: _repeats(*runs), default=(0, 0))
        ragged = RAGGED_CYCLES if length % REPEAT_BYTES else 0
        return Cost(slope * _repeats(count, length) + ragged, head, tail, sourced=sourced)

    return cost


def _by_form(two_tiles: Model, tile_and_scalar: Model) -> Model:
    return lambda call: (two_tiles if len(_windows(call)) > 2 else tile_and_scalar)(call)


_ADD_TILES = vector(10, 2, 14)
ADD = _by_form(_ADD_TILES, vector(13, 1, 18))
MUL = _by_form(vector(10, 2, 15), vector(11, 1, 15))
RELU = vector(10, 1, 13)
MAX = _by_form(_ADD_TILES, RELU)
MIN = _by_form(_ADD_TILES, vector(14, 1, 16))
DIV = _by_form(vector(11, 4, 19), vector(11, 5, 34))
BITWISE = vector(8, 2, 12)
LEAKY_RELU = vector(11, 1, 15)
ABS = vector(13, 1, 16)
EXP = vector(13, 2, 18)
LOG = vector(13, 2, 20)
SQRT = vector(14, 2, 25)
RSQRT = vector(10, 1, 14)
COMPARE = vector(14, 2, 22)
SELECT = vector(13, 2, 14)
CONVERT = vector(14, 2, 18)
SPREAD = vector(11, 1, 13)
# 78 cycles for four runs of 256 bytes.
MERGE = vector(20, 78 / 4, 0)
UNSOURCED = vector(10, 2, 14, sourced=False)


def _by_row(name: str, head: int, per_row: int, per_repeat: int, tail: int) -> Model:
    """`per_row` cycles for a row of one repeat, and `per_repeat` for each further repeat in it."""

    def cost(call: Call) -> Cost:
        window = call.window(name)
        more = ceil_div(window.cols * window.tile.dtype.size, REPEAT_BYTES) - 1
        return Cost(window.rows * (per_row + per_repeat * more), head, tail)

    return cost


# These follow the model's fitted table, which has them as whole routines.
FOLD_ROWS = _by_row("src", 14, 7, 2, 32)
FOLD_COLUMNS = _by_row("src", 0, 19, 2, 14)
SPREAD_ROWS = _by_row("dst", 19, 14, 1, 18)

GIB_PER_SECOND = {
    (Space.GM, Space.VEC): 100.9,
    (Space.GM, Space.MAT): 135,
    (Space.VEC, Space.GM): 188.46,
    (Space.MAT, Space.GM): 32,
    (Space.ACC, Space.GM): 70,
    (Space.ACC, Space.MAT): 128,
    (Space.MAT, Space.SCALING): 32,
    (Space.MAT, Space.LEFT): 441,
    (Space.MAT, Space.RIGHT): 220.5,
    (Space.MAT, Space.BIAS): 32,
    (Space.VEC, Space.VEC): 1024,
}
FILL_GIB_PER_SECOND = 32
UNSOURCED_GIB_PER_SECOND = 128


def _nbytes(call: Call, name: str) -> int | None:
    window = call.windows.get(name)
    if isinstance(window, Window):
        return window.rows * window.cols * window.tile.dtype.size
    return window.count * window.dtype.size if window else None


def _cycles_for(nbytes: int, gib_per_second: float) -> float:
    return nbytes / 2**30 / gib_per_second * CLOCK_HZ


def copy(call: Call) -> Cost:
    """A push lacks `dst` and a pop `src`: that end is the queue's ring, in global memory or in the consumer's."""
    source, target = (call.args[name].space if name in call.args else Space.GM for name in ("src", "dst"))
    if not call.target.queue_through_global and "src" not in call.args:
        return Cost(0)
    if not call.target.queue_through_global and "dst" not in call.args:
        target = Space.VEC if source is Space.ACC else Space.MAT
    nbytes = min(size for name in ("src", "dst") if (size := _nbytes(call, name)) is not None)
    cost = transfer_cost(nbytes, source, target)
    # The model has no figure for a copy that goes by a tile of indices.
    return cost._replace(sourced=False) if "indices" in call.args else cost


def transfer_cost(nbytes: int, source: Space, target: Space) -> Cost:
    speed = GIB_PER_SECOND.get((source, target))
    cycles = _cycles_for(nbytes, speed or UNSOURCED_GIB_PER_SECOND)
    return Cost(cycles, moved_bytes=nbytes, route=(source, target), sourced=speed is not None)


def fill(call: Call) -> Cost:
    if call.tile("dst").space is Space.VEC:
        return SPREAD(call)
    return Cost(_cycles_for(sum(access.region.mask.bit_count() for access in call.writes), FILL_GIB_PER_SECOND))


def matmul(call: Call) -> Cost:
    a, b = call.tile("a"), call.tile("b")
    return product_cost(a.rows, a.cols * a.dtype.lanes, b.cols, a.dtype)


def product_cost(m: int, k: int, n: int, dtype: DType) -> Cost:
    """A cycle multiplies a box of 16 rows by 32 bytes with one of 16 columns; f32 takes two."""
    per_box, depth = 2 if dtype is F32 else 1, k * dtype.size // dtype.lanes
    boxes = ceil_div(m, BOX_ROWS) * ceil_div(n, BOX_ROWS) * ceil_div(depth, BLOCK_BYTES)
    full_boxes = m * n * depth / (BOX_ROWS * BOX_ROWS * BLOCK_BYTES)
    flops = 2 * m * k * n
    return Cost(CUBE_START_CYCLES + per_box * boxes, flops=flops, peak_cycles=per_box * full_boxes)


def scalar(call: Call) -> Cost:
    return Cost(1, sourced=False)
