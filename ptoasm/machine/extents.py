"""The geometry of a view of global memory."""

from __future__ import annotations

from functools import lru_cache
from math import prod

from ptoasm.machine.dtypes import DType, Shared
from ptoasm.machine.regions import Pattern
from ptoasm.machine.targets import Space

MAX_RANK = 5
# For each layout, the axes of a view of rank 5 that a tile's rows run over, and those that its columns run over.
_TILE_AXES = {
    "nd": ((0, 1, 2, 3), (4,)),
    "dn": ((3,), (0, 1, 2, 4)),
    "nz": ((2, 3), (0, 1, 4)),
    "nc1hwc0": ((2, 3), (0, 1, 4)),
    "mx_a_zz": ((0, 1, 3), (2, 4)),
    "mx_b_nn": ((2, 4), (0, 1, 3)),
    # Pairs of MX scales that are not in boxes. Only C++ has these.
    "mx_a_nd": ((0, 1, 2), (3, 4)),
    "mx_a_dn": ((3,), (0, 1, 2, 4)),
    "mx_b_nd": ((0, 1, 2, 4), (3,)),
    "mx_b_dn": ((3, 4), (0, 1, 2)),
}


class Extent(Shared):
    """The sizes and strides of a view, in elements and without a position.

    A `layout` of None is left to inference.
    """

    __slots__ = ("byte_strides", "dtype", "layout", "pattern", "sizes", "strides")
    space = Space.GM

    def __init__(self, dtype: DType, sizes: tuple[int, ...], strides: tuple[int, ...], layout: str | None) -> None:
        self.dtype = dtype
        self.sizes = sizes
        self.strides = strides
        self.layout = layout
        self.byte_strides = tuple(stride * dtype.size for stride in strides)
        self.pattern = Pattern(dtype.size, zip(sizes, self.byte_strides))

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.sizes))}]"

    @property
    def count(self) -> int:
        return prod(max(size, 0) for size in self.sizes)

    @property
    def is_empty(self) -> bool:
        return not self.pattern.run

    @property
    def at_full_rank(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The sizes and strides, with leading axes of size 1 added up to the five that the chip's library takes."""
        missing = MAX_RANK - len(self.sizes)
        return (1,) * missing + self.sizes, (0,) * missing + self.strides

    @lru_cache(maxsize=1 << 14)  # noqa: B019 (extents are kept by a cache anyway)
    def in_tile_order(self, layout: str) -> tuple[Extent, int, int]:
        """The order in which a tile's rows and then its columns run over the view's axes, and that tile's shape."""
        sizes, strides = self.at_full_rank
        row_axes, col_axes = _TILE_AXES.get(layout, _TILE_AXES["nd"])
        down, across = ([axis for axis in axes if sizes[axis] != 1] or [axes[-1]] for axes in (row_axes, col_axes))
        order = (*down, *across)
        ordered = extent(self.dtype, tuple(sizes[a] for a in order), tuple(strides[a] for a in order), layout)
        return ordered, prod(sizes[axis] for axis in down), prod(sizes[axis] for axis in across)


extent = lru_cache(maxsize=1 << 14)(Extent)


def row_major(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
