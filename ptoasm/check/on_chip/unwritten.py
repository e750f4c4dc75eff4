"""Follows undefined bytes through instructions to the reductions and products that fold them in.

A byte is undefined if nothing wrote it, or if it was computed from undefined ones.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ptoasm.isa.call import Access, Call
from ptoasm.machine.dtypes import Array
from ptoasm.machine.regions import Region
from ptoasm.machine.tiles import Window


def marked_elements(window: Window, region: Region, mask: int) -> Array:
    """Which of a window's elements start at a byte of the mask."""
    count = region.end - region.start
    bits = np.unpackbits(np.frombuffer(mask.to_bytes((count + 7) // 8, "little"), np.uint8), bitorder="little")
    marked: Array = bits[window.addresses() - region.start].astype(bool)
    return marked


def spread(call: Call, undefined_reads: list[tuple[Access, int]], target: Access) -> int:
    """The mask of a destination's undefined bytes, given that of each source."""
    mask = 0
    # A select is how kernels mask undefined values off, and which side it takes is not known here.
    for source, undefined in undefined_reads if "mask" not in call.args else ():
        operand = source.operand
        folds = operand.folds if len(call.reads) == 1 else None
        if operand.spreads is not None:
            mask |= _broadcast(source.window, undefined, target.window, target.region, operand.spreads)
        elif operand.aligned or operand.transposed or folds is not None:
            mask |= _carried(source.window, undefined, target.window, target.region, folds, operand.transposed)
    return mask


@lru_cache(maxsize=256)
def _carried(source: Window, mask: int, target: Window, region: Region, folds: int | None, transposed: bool) -> int:
    """The bytes of `region` that hold the target's elements whose sources are undefined."""
    undefined = marked_elements(source, source.region, mask)
    if folds is not None:
        undefined = np.logical_and.reduce(undefined, folds, keepdims=True)
    elif transposed:
        undefined = undefined.T
    return _as_bytes(undefined, target, region) if undefined.shape == (target.rows, target.cols) else 0


@lru_cache(maxsize=256)
def _broadcast(source: Window, mask: int, target: Window, region: Region, axis: int) -> int:
    """As `_carried`, for a source whose values are repeated along an axis of the target."""
    undefined, shape = marked_elements(source, source.region, mask), (target.rows, target.cols)
    if not undefined.size or undefined.size % shape[1 - axis]:
        return 0
    undefined = undefined.reshape((-1, target.cols) if axis == 0 else (target.rows, -1))
    return _as_bytes(undefined.take(np.arange(shape[axis]), axis, mode="wrap"), target, region)


def _as_bytes(undefined: Array, target: Window, region: Region) -> int:
    """The mask of the bytes of `region` that hold the marked elements of a window."""
    starts = target.addresses()[undefined] - region.start
    bits = np.zeros(region.end - region.start, np.uint8)
    for byte in range(target.tile.dtype.size):
        bits[starts + byte] = 1
    return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")


@lru_cache(maxsize=256)
def mixed_line(window: Window, mask: int, axis: int) -> tuple[int, int, int] | None:
    """The first line along `axis` with both undefined and good elements: its number, and its undefined range."""
    undefined = marked_elements(window, window.region, mask)
    mixed = np.flatnonzero(undefined.any(axis) & ~undefined.all(axis))
    if not mixed.size:
        return None
    positions = np.flatnonzero(undefined.take(mixed[0], 1 - axis))
    return int(mixed[0]), int(positions[0]), int(positions[-1])
