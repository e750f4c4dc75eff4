"""Targets, their memory spaces and their pipes."""

from __future__ import annotations

from enum import IntEnum, StrEnum

from ptoasm.machine.dtypes import Shared

KIB = 1024
BLOCK_BYTES = 32
REPEAT_BYTES = 256
CACHE_LINE_BYTES = 64
CLOCK_HZ = 1.85e9
L0_SLOT_BYTES = 32 * KIB
EVENT_IDS = 8
BUFFER_IDS = 32
SIGNAL_IDS = 16
# An MX scale tile lies at its data tile's address divided by this.
MX_ADDRESS_RATIO = 16

# Some a3 library routines use the top of UB without being told to.
HIDDEN_SCRATCH_START = 184 * KIB


class Space(StrEnum):
    GM = "gm"
    VEC = "vec"
    MAT = "mat"
    LEFT = "left"
    RIGHT = "right"
    ACC = "acc"
    BIAS = "bias"
    SCALING = "scaling"
    # MX scale tiles are written `scaling`, but lie in memories of their own.
    LEFT_SCALE = "left scale"
    RIGHT_SCALE = "right scale"

    @property
    def buffer(self) -> str:
        """The name of the hardware buffer."""
        return _BUFFER_NAMES[self]


_BUFFER_NAMES = dict(zip(Space, ("GM", "UB", "L1", "L0A", "L0B", "L0C", "BT", "FB", "L0A-MX", "L0B-MX")))
TILE_SPACES = (Space.VEC, Space.MAT, Space.LEFT, Space.RIGHT, Space.ACC, Space.BIAS, Space.SCALING)


def planned_alignment(space: Space) -> int:
    """What the official compiler demands of an address; the hardware headers ask for 32 bytes everywhere."""
    return 512 if space in (Space.LEFT, Space.RIGHT, Space.ACC) else BLOCK_BYTES


class Pipe(IntEnum):
    S = 0
    V = 1
    M = 2
    MTE1 = 3
    MTE2 = 4
    MTE3 = 5
    FIX = 6
    ALL = 7


PIPES = tuple(Pipe)[:-1]


class CoreKind(StrEnum):
    CUBE = "cube"
    VECTOR = "vector"
    UNIFIED = "unified"


CORE_PIPES = {
    CoreKind.CUBE: tuple(pipe for pipe in PIPES if pipe is not Pipe.V),
    CoreKind.VECTOR: (Pipe.S, Pipe.V, Pipe.MTE2, Pipe.MTE3),
    CoreKind.UNIFIED: PIPES,
}


class Target(Shared):
    def __init__(self, name: str, kib: dict[Space, int], planned_vec_kib: int) -> None:
        self.name = name
        self.capacity = {space: size * KIB for space, size in kib.items()}
        # What automatic placement may use: the official planner leaves the top of UB alone, too.
        self.plannable = {**self.capacity, Space.VEC: planned_vec_kib * KIB}

    def __repr__(self) -> str:
        return self.name


_A3_KIB = dict(zip(TILE_SPACES, (192, 512, 64, 64, 128, 1, 2)))
_MX_KIB = {Space.LEFT_SCALE: 4, Space.RIGHT_SCALE: 4}

A3 = Target("a3", _A3_KIB, HIDDEN_SCRATCH_START // KIB)
A5 = Target("a5", {**dict(zip(TILE_SPACES, (256, 512, 64, 64, 256, 4, 4))), **_MX_KIB}, 248)
CPU = Target("cpu", {**_A3_KIB, **_MX_KIB}, 192)

TARGETS = {"a2": A3, "a3": A3, "a2a3": A3, "a5": A5, "cpu": CPU}
