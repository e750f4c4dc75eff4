"""What an instruction costs on its pipe, by the cost model that pto-isa publishes for a2 and a3."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from ptoasm.machine.dtypes import F32
from ptoasm.machine.targets import CLOCK_HZ, REPEAT_BYTES, Space
from ptoasm.machine.tiles import Window, ceil_div

if TYPE_CHECKING:
    from ptoasm.isa.call import Call


class Cost(NamedTuple):
    """Cycles on the pipe, with `head` more if the pipe was idle and `tail` more before the result is there."""

    cycles: float
    head: float = 0
    tail: float = 0
    moved_bytes: int = 0
    flops: int = 0
    sourced: bool = True


def vector(head: int, slope: int, tail: int, *, sourced: bool = True) -> Callable[[Call], Cost]:
    def cost(call: Call) -> Cost:
        windows = [window for window in call.windows.values() if isinstance(window, Window)]
        nbytes = max((window.rows * window.cols * window.tile.dtype.size for window in windows), default=0)
        return Cost(slope * ceil_div(nbytes, REPEAT_BYTES), head, tail, sourced=sourced)

    return cost


ADD = vector(10, 2, 14)
MUL = vector(10, 2, 15)
DIV = vector(11, 4, 19)
EXP = vector(13, 2, 18)
SUM = vector(14, 7, 32)
UNSOURCED = vector(10, 2, 14, sourced=False)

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
UNSOURCED_GIB_PER_SECOND = 128


def copy(call: Call) -> Cost:
    source, target = (call.args[name].space if name in call.args else Space.GM for name in ("src", "dst"))
    windows = [window for name in ("src", "dst") if isinstance(window := call.windows.get(name), Window)]
    nbytes = min((window.rows * window.cols * window.tile.dtype.size for window in windows), default=0)
    speed = GIB_PER_SECOND.get((source, target))
    cycles = nbytes / 2**30 / (speed or UNSOURCED_GIB_PER_SECOND) * CLOCK_HZ
    return Cost(cycles, moved_bytes=nbytes, sourced=speed is not None)


def matmul(call: Call) -> Cost:
    a, b = call.tile("a"), call.tile("b")
    boxes = ceil_div(a.rows, 16) * ceil_div(b.cols, 16) * ceil_div(a.cols * a.dtype.size, 32)
    return Cost(6 + (2 if a.dtype is F32 else 1) * boxes, flops=2 * a.rows * a.cols * b.cols)


def scalar(call: Call) -> Cost:
    return Cost(1, sourced=False)
