"""An on-chip memory: bytes, in the order in which the hardware keeps them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ptoasm.machine.dtypes import Array
from ptoasm.machine.panels import Panel, Slice
from ptoasm.machine.regions import Region
from ptoasm.machine.tiles import Window

# Larger than any real space, so that a kernel with a `capacity` fault can still be run and looked at.
ARENA_BYTES = 2 << 20


class Memory:
    """The bytes of one on-chip space.

    A tile stored with `keeper` stays a panel, and is encoded only when something needs its bytes. Arrays from `view`
    bypass the panels, so a space uses either `view` or `keeper`, never both.
    """

    def __init__(self) -> None:
        self._bytes = np.zeros(ARENA_BYTES, np.uint8)
        self._used = 0
        self._kept: dict[Window, Panel] = {}
        self._encoded: dict[Window, Panel] = {}
        # For each window that was ever kept or read, the kept windows that share bytes with it; and its region.
        self._rivals: dict[Window, list[Window]] = {}
        self._regions: list[Region] = []
        self._keepers: dict[Window, Region] = {}

    def __deepcopy__(self, memo: Any) -> Memory:
        twin = Memory()
        twin._bytes[: self._used] = self._bytes[: self._used]
        twin._used = self._used
        twin._kept, twin._encoded = dict(self._kept), dict(self._encoded)
        twin._rivals = {window: list(rivals) for window, rivals in self._rivals.items()}
        twin._keepers, twin._regions = dict(self._keepers), list(self._regions)
        return twin

    def view(self, window: Window) -> Array:
        """The live elements of a window on a tile that is not boxed."""
        return self._cells(window)[:, 0, :, 0]

    def read(self, window: Window) -> Array:
        """A copy of the elements, in logical order."""
        for rival in self._rivals_of(window):
            self._encode(rival)
        return self._decode(window)[self._inner(window)]

    def write(self, window: Window, values: Array) -> None:
        for rival in self._rivals_of(window):
            self._release(rival, window)
        self._store(window, values)

    def raw(self, start: int, end: int, *, writes: bool) -> Array:
        """The live bytes of a range. Panels in it are encoded first, and given up if the bytes are to change."""
        for window in [window for window in self._kept if window.region.start < end and start < window.region.end]:
            self._encode(window)
            if writes:
                del self._kept[window], self._encoded[window]
        self._used = max(self._used, end)
        return self._bytes[start:end]

    def dump(self, start: int, end: int) -> Array:
        for window in self._kept:
            self._encode(window)
        return self._bytes[start:end].copy()

    def keeper(self, window: Window) -> Callable[[Panel], None]:
        """A function that writes a panel to the window."""
        rivals, kept = self._rivals_of(window), self._kept
        if window not in self._keepers:
            own = self._keepers[window] = window.region
            for other, others_rivals in zip(self._regions, self._rivals.values()):
                if own.meets(other):
                    others_rivals.append(window)

        def keep(panel: Panel) -> None:
            if len(rivals) > 1 and window not in kept:
                for rival in rivals:
                    if rival in kept:
                        self._release(rival, window)
            kept[window] = panel

        return keep

    def fetcher(self, window: Window, *, only_kept: bool = False) -> Callable[[], Any]:
        """A function that reads the window as a panel, without copying where a kept one holds it.

        With `only_kept` it gives None where none does.
        """
        rivals, kept = self._rivals_of(window), self._kept
        cuts: dict[Window, tuple[slice, slice] | bool] = {}

        def fetch() -> Panel | None:
            for rival in rivals:
                panel = kept.get(rival)
                if panel is not None:
                    cut = cuts.get(rival)
                    if cut is None:
                        cut = cuts[rival] = cut_of(rival, window)
                    if cut is True:
                        return panel
                    if cut:
                        return Slice(panel, cut)
            return None if only_kept else Panel(self.read(window))

        return fetch

    def _rivals_of(self, window: Window) -> list[Window]:
        if window not in self._rivals:
            own = window.region
            self._rivals[window] = [other for other, theirs in self._keepers.items() if own.meets(theirs)]
            self._regions.append(own)
        return self._rivals[window]

    def _release(self, window: Window, successor: Window) -> None:
        """Drops a window's panel, after encoding the part of it that the next write will not cover."""
        old, new = window.region, successor.region
        if not (new.solid and new.start <= old.start and old.end <= new.end and _fills_cells(successor)):
            self._encode(window)
        self._kept.pop(window, None)
        self._encoded.pop(window, None)

    def _encode(self, window: Window) -> None:
        panel = self._kept.get(window)
        if panel is not None and self._encoded.get(window) is not panel:
            self._store(window, panel.raw())
            self._encoded[window] = panel

    def _cells(self, window: Window) -> Array:
        address, shape, strides = window.cells()
        self._used = max(self._used, window.region.end)
        return np.ndarray(shape, window.tile.dtype.numpy, self._bytes, address, strides)

    def _decode(self, window: Window) -> Array:
        cells = self._cells(window)
        return cells.copy().reshape(cells.shape[0] * cells.shape[1], -1)

    def _store(self, window: Window, values: Array) -> None:
        cells = self._cells(window)
        if not _fills_cells(window) or np.shape(values) != (window.rows, window.cols):
            around = self._decode(window)
            around[self._inner(window)] = values
            values = around
        cells[...] = values.reshape(cells.shape)

    @staticmethod
    def _inner(window: Window) -> tuple[slice, slice]:
        row, col = window.row % window.tile.grid.height, window.col % window.tile.grid.width
        return slice(row, row + window.rows), slice(col, col + window.cols)


def _fills_cells(window: Window) -> bool:
    grid = window.tile.grid
    return not any(
        (window.row % grid.height, window.rows % grid.height, window.col % grid.width, window.cols % grid.width)
    )


def cut_of(outer: Window, inner: Window) -> tuple[slice, slice] | bool:
    """Where `inner` lies in `outer`: True if they are the same elements, False if it does not lie inside."""
    a, b = outer.tile, inner.tile
    if (a.address, a.grid, a.dtype) != (b.address, b.grid, b.dtype):
        return False
    row, col = inner.row - outer.row, inner.col - outer.col
    if min(row, col, outer.rows - inner.rows - row, outer.cols - inner.cols - col) < 0:
        return False
    if (inner.rows, inner.cols) == (outer.rows, outer.cols):
        return True
    return slice(row, row + inner.rows), slice(col, col + inner.cols)
