"""Follows unwritten bytes through element-wise instructions to the reductions and products that fold them in."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ptoasm.machine.dtypes import Array
from ptoasm.machine.regions import Region
from ptoasm.machine.tiles import Window


def _elements(window: Window, region: Region, mask: int) -> Array:
    """Which of a window's elements start at a byte of the mask."""
    count = region.end - region.start
    bits = np.unpackbits(np.frombuffer(mask.to_bytes((count + 7) // 8, "little"), np.uint8), bitorder="little")
    marked: Array = bits[window.addresses() - region.start].astype(bool)
    return marked


@lru_cache(maxsize=256)
def carried(source: Window, mask: int, target: Window, region: Region) -> int:
    """The bytes of `region` that hold the target's elements whose sources are junk."""
    if (source.rows, source.cols) != (target.rows, target.cols):
        return 0
    starts = target.addresses()[_elements(source, source.region, mask)] - region.start
    bits = np.zeros(region.end - region.start, np.uint8)
    for byte in range(target.tile.dtype.size):
        bits[starts + byte] = 1
    return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")


@lru_cache(maxsize=256)
def mixed_line(window: Window, mask: int, axis: int) -> tuple[int, int, int] | None:
    """The first line along `axis` with both junk and good elements: its number, and the first and last of its junk."""
    junk = _elements(window, window.region, mask)
    mixed = np.flatnonzero(junk.any(axis) & ~junk.all(axis))
    if not mixed.size:
        return None
    positions = np.flatnonzero(junk.take(mixed[0], 1 - axis))
    return int(mixed[0]), int(positions[0]), int(positions[-1])
