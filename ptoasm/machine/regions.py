"""Exact sets of bytes: equal runs repeated at fixed strides."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from ptoasm.machine.dtypes import Array, Shared

Steps = tuple[tuple[int, int], ...]


class Pattern(Shared):
    """A strided set of bytes, relative to some offset.

    It is a run of `run` bytes at `low`, repeated `count` times at `stride` for each of `steps`, smallest stride first.
    """

    __slots__ = ("high", "low", "run", "steps")

    def __init__(self, run: int, dimensions: Iterable[tuple[int, int]]) -> None:
        low = 0
        steps: list[tuple[int, int]] = []
        for count, stride in sorted(dimensions, key=lambda dimension: abs(dimension[1])):
            if count <= 0:
                low, run, steps = 0, 0, []
                break
            low += min(0, stride) * (count - 1)
            stride = abs(stride)
            if count == 1 or stride == 0:
                continue
            if not steps and stride <= run:
                run += stride * (count - 1)
            elif steps and stride == steps[-1][0] * steps[-1][1]:
                steps[-1] = (steps[-1][0] * count, steps[-1][1])
            else:
                steps.append((count, stride))
        self.low = low
        self.run = run
        self.steps: Steps = tuple(steps)
        self.high = low + run + sum(stride * (count - 1) for count, stride in steps)

    def run_starts(self) -> Array:
        starts = np.array([self.low], np.int64)
        for count, stride in self.steps:
            starts = (np.arange(count, dtype=np.int64)[:, None] * stride + starts).ravel()
        return starts


class Region(Shared):
    """A set of on-chip bytes, in which bit n of `mask` stands for byte `start + n`.

    Equal regions are normally one object.
    """

    __slots__ = ("end", "mask", "solid", "start", "stride", "width")

    def __init__(self, start: int, run: int, steps: Steps) -> None:
        self.start = start
        self.mask = _mask(run, steps)
        self.end = start + self.mask.bit_length()
        self.solid = not steps
        # The widest stride, and how much of each such stretch is spanned.
        self.stride = steps[-1][1] if steps else 0
        self.width = self.end - start - (steps[-1][0] - 1) * self.stride if steps else run

    def mask_at(self, origin: int) -> int:
        """The mask with bit 0 standing for byte `origin`; bytes below it are left out."""
        return shifted(self.mask, self.start - origin)

    def interleaves(self, other: Region) -> bool:
        """Whether each region lies in the other's gaps, as two rows of an NZ tile do.

        This is much cheaper than comparing their masks.
        """
        stride = self.stride
        return 0 < stride == other.stride and self.width <= (other.start - self.start) % stride <= stride - other.width

    def meets(self, other: Region) -> bool:
        if self.start >= other.end or other.start >= self.end or self.interleaves(other):
            return False
        return (self.solid and other.solid) or bool(self.mask & other.mask_at(self.start))


def shifted(mask: int, by: int) -> int:
    return mask << by if by >= 0 else mask >> -by


def byte_range(origin: int, mask: int) -> str:
    """The addresses from the first to just past the last byte of a mask, as text."""
    return f"{origin + (mask & -mask).bit_length() - 1:#06x}..{origin + mask.bit_length():#06x}"


@lru_cache(maxsize=1024)
def _mask(run: int, steps: Steps) -> int:
    mask = (1 << run) - 1
    for count, stride in steps:
        done = 1
        while done < count:
            more = min(done, count - done)
            mask |= mask << more * stride
            done += more
    return mask


_region = lru_cache(maxsize=1 << 16)(Region)


def region(address: int, pattern: Pattern) -> Region:
    return _region(address + pattern.low, pattern.run, pattern.steps)


def region_of_mask(origin: int, mask: int) -> Region:
    """The bytes that a mask names, with its bit 0 standing for byte `origin`. They need follow no pattern."""
    skipped = (mask & -mask).bit_length() - 1
    mask >>= skipped
    if not mask & mask + 1:
        return _region(origin + skipped, mask.bit_length(), ())
    scattered = Region(origin + skipped, mask.bit_length(), ())
    scattered.mask, scattered.solid = mask, False
    return scattered
