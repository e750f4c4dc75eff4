"""Global memory: one buffer for each tensor argument."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from typing import Any

import numpy as np

from ptoasm.machine.dtypes import Array, DType, Shared
from ptoasm.machine.extents import Extent
from ptoasm.machine.panels import Panel

# How many elements of panels all processes keep together, and the bounds for each.
PANEL_CACHE_ELEMENTS = 32 << 20
PANEL_CACHE_LEAST, PANEL_CACHE_MOST = 8 << 20, 24 << 20
# What each byte of `Buffer.marks` holds until it is stored to.
UNWRITTEN = 1


def zeroed_bytes(count: int, *, shared: bool) -> Array:
    """Bytes that cost nothing until they are touched. Forked workers see each other's writes to `shared` ones."""
    return np.frombuffer(mmap.mmap(-1, max(count, 1)), np.uint8)[:count] if shared else np.zeros(count, np.uint8)


class Buffer(Shared):
    """A tensor's bytes. A check has none, or only those of the inputs that it was given.

    `size` is None while only the kernel's accesses tell the length. `reach` is how far they went.
    `prepare(start, end)`, where set, makes up the data of a range before it is used.
    """

    def __init__(self, name: str, dtype: DType, size: int | None, *, writable: bool) -> None:
        self.name = name
        self.dtype = dtype
        self.size = size
        self.writable = writable
        self.reach = 0
        # With several devices: whose copy this is, and all the copies by rank.
        self.rank = 0
        self.copies: dict[int, Buffer] = {}
        # Where set, that rank does not exist: the words for what an access would touch, and where the rank was chosen.
        self.absence: tuple[str, Any] | None = None
        # A pointer has no shape but that of the views made from it.
        self.first_view: Extent | None = None
        self.data: Array | None = None
        # Where set, gives a walk without data the scalar of some type that lies at a byte offset when the kernel starts.
        self.known: Callable[[int, DType], int | float] | None = None
        # Where set, a twin of `data` that tells which elements were stored to.
        self.marks: Array | None = None
        self.prepare: Callable[[int, int], None] | None = None
        # Where set, gets each range before it is stored to, so that the debugger can undo the store.
        self.before_store: Callable[[Array], None] | None = None
        # Where set, atomic adds are collected here until `commit`, so that blocks can run side by side.
        self.postponed: list[tuple[int, Extent, Array]] | None = None

    def on_rank(self, rank: int) -> Buffer:
        return self.copies.get(rank, self)

    def add(self, offset: int, extent: Extent, values: Array) -> None:
        """An atomic add of values that have the extent's type."""
        if self.postponed is None:
            view = self.store_view(offset, extent)
            view += values
        else:
            self.postponed.append((offset, extent, values.copy()))

    def commit(self) -> None:
        with np.errstate(all="ignore"):
            for offset, extent, values in self.postponed or ():
                view = self.store_view(offset, extent)
                view += values
        self.postponed = []

    def view(self, offset: int, extent: Extent) -> Array:
        if self.prepare:
            self.prepare(offset + extent.pattern.low, offset + extent.pattern.high)
        return np.ndarray(extent.sizes, extent.dtype.numpy, self.data, offset, extent.byte_strides)

    def store_view(self, offset: int, extent: Extent) -> Array:
        """A view that the caller is about to store to, whole."""
        if self.marks is not None:
            self._marks_view(offset, extent).view(f"u{extent.dtype.size}")[...] = 0
        return self._announced(self.view(offset, extent))

    def scatter(self, offset: int, extent: Extent, store: Callable[[Array], None]) -> None:
        """Lets `store` change the elements of a view that it picks."""
        if self.marks is not None:
            store(self._marks_view(offset, extent))
        store(self._announced(self.view(offset, extent)))

    def _marks_view(self, offset: int, extent: Extent) -> Array:
        return self._announced(np.ndarray(extent.sizes, extent.dtype.numpy, self.marks, offset, extent.byte_strides))

    def _announced(self, view: Array) -> Array:
        if self.before_store:
            self.before_store(view)
        return view

    def unwritten(self) -> Array | None:
        """Whether each element is as it started, in both `data` and `marks`. No scattered value equals both."""
        if self.marks is None or self.data is None:
            return None
        bits = f"u{self.dtype.size}"
        untouched = np.full(self.dtype.size, UNWRITTEN, np.uint8).view(bits)
        return np.asarray((self.marks.view(bits) == untouched) & (self.data.view(bits) == 0))


class PanelCache(Shared):
    """Panels of read-only buffers, so that one which is loaded again is not decoded again."""

    def __init__(self) -> None:
        self._panels: dict[tuple[Buffer, int, Extent], Panel] = {}
        self._elements = 0
        self._budget = PANEL_CACHE_MOST

    def clear(self) -> None:
        self._panels.clear()
        self._elements = 0

    def share_among(self, processes: int) -> None:
        self._budget = min(max(PANEL_CACHE_ELEMENTS // processes, PANEL_CACHE_LEAST), PANEL_CACHE_MOST)

    def load(self, buffer: Buffer, offset: int, extent: Extent, shape: tuple[int, int]) -> Panel:
        if buffer.writable:
            return Panel(buffer.view(offset, extent).reshape(shape).copy(order="K"))
        key = (buffer, offset, extent)
        panel = self._panels.pop(key, None)
        if panel is None:
            panel = Panel(buffer.view(offset, extent).reshape(shape))
            self._elements += max(extent.count, 1024)
            while self._elements > self._budget and self._panels:
                oldest = next(iter(self._panels))
                self._elements -= max(oldest[2].count, 1024)
                del self._panels[oldest]
        self._panels[key] = panel
        return panel
