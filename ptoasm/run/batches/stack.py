"""Copies of UB, one for each turn of a batch, and the datapath that binds calls to them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ptoasm.engine.datapath import Datapath
from ptoasm.isa.call import Call
from ptoasm.machine.dtypes import Array
from ptoasm.machine.memory import Memory
from ptoasm.machine.tiles import Window

# A larger stack needs fewer NumPy calls, and a smaller one stays in the cache.
STACK_BYTES = 2 << 20
MOST_TURNS = 512
MOST_SLICES = 16

# Some bytes of all copies, and the same bytes of UB: an island, its address, and which of its columns are meant.
Piece = tuple[Array, int, slice | Array]


class Stack:
    """Holds only the bytes under some windows. Those that overlap form an *island*, which has a row for each copy."""

    def __init__(self, windows: Iterable[Window]) -> None:
        bounds: list[list[int]] = []
        for start, end in sorted((window.region.start, window.region.end) for window in windows):
            if bounds and start < bounds[-1][1]:
                bounds[-1][1] = max(bounds[-1][1], end)
            else:
                bounds.append([start, end])
        self.turns = min(MOST_TURNS, STACK_BYTES // max(1, sum(end - start for start, end in bounds)))
        self._starts = [start for start, _ in bounds]
        self._islands = [np.zeros((self.turns, end - start), np.uint8) for start, end in bounds]

    def view(self, window: Window) -> Array:
        """The elements of a window in all copies."""
        address, (rows, _, cols, _), (down, _, across, _) = window.cells()
        number = bisect_right(self._starts, address) - 1
        island, offset = self._islands[number], address - self._starts[number]
        shape, strides = (self.turns, rows, cols), (island.shape[1], down, across)
        return np.ndarray(shape, window.tile.dtype.numpy, island, offset, strides)

    def pieces(self, mask: int) -> Iterator[Piece]:
        """The bytes of a mask."""
        for start, island in zip(self._starts, self._islands):
            width = island.shape[1]
            if own := mask >> start & (1 << width) - 1:
                bits = np.unpackbits(np.frombuffer(own.to_bytes(width // 8 + 1, "little"), np.uint8), bitorder="little")
                edges = np.flatnonzero(np.diff(bits, prepend=0)).reshape(-1, 2).tolist()
                for columns in (
                    [slice(*edge) for edge in edges] if len(edges) <= MOST_SLICES else [np.flatnonzero(bits)]
                ):
                    yield island, start, columns


def bytes_under(piece: Piece, memory: Memory) -> Array:
    """The live bytes of UB that a piece's island stands for."""
    island, start, _ = piece
    return memory.raw(start, start + island.shape[1], writes=True)


class StackPath(Datapath):
    """Binds calls to one copy of a stack, or to several, which bodies then see as a leading axis."""

    def __init__(self, stack: Stack, copies: int | slice) -> None:
        self.stack, self.copies, self.faults = stack, copies, []

    def view(self, window: Window) -> Array:
        return self.stack.view(window)[self.copies]

    def _memory(self, window: Window, call: Call, vector_core: int | None = None) -> Any:
        return self
