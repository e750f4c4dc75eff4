"""Values in the cube's memories, decoded and multiplied as late and as seldom as possible.

Nothing here changes once it is made, and looking at a value never changes what follows from it.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from ptoasm.machine.dtypes import Array, Shared, widen

# A run of accumulating products becomes one BLAS call for each stretch of this depth. BLAS is at full speed by then,
# and a longer stretch would mostly have to be copied together from several panels.
CHAIN_DEPTH = 256
# How many products of bytes f32 sums exactly, by NumPy's kind: signed or unsigned.
_EXACT_BYTE_DEPTH = {"i": 2**24 // 128**2, "u": 2**24 // 255**2}
_WARM_UP_PAYS_FROM = 1 << 20


@cache
def _warm_up_blas() -> None:
    """OpenBLAS prefetches past the part of its buffer that a tile needs. Until a larger product has touched those
    pages, each such prefetch is a page walk, and products run at a third of their speed."""
    square = np.zeros((512, 512), np.float32)
    np.matmul(square, square)


class Panel(Shared):
    """A matrix that nothing will overwrite."""

    __slots__ = ("_raw", "_wide")

    def __init__(self, raw: Array) -> None:
        self._raw = raw
        self._wide: Array | None = None

    def raw(self) -> Array:
        return self._raw

    def wide(self) -> Array:
        if self._wide is None:
            self._wide = widen(self.raw())
        return self._wide


class Slice(Panel):
    """A rectangle of a panel, which shares the panel's decoding."""

    __slots__ = ("cut", "parent")

    def __init__(self, parent: Panel, cut: tuple[slice, slice]) -> None:
        self.parent = parent
        self.cut = cut

    def raw(self) -> Array:
        return self.parent.raw()[self.cut]

    def wide(self) -> Array:
        return self.parent.wide()[self.cut]


class Product(Panel):
    """`start + left @ right`, where `start` may be the product before it."""

    __slots__ = ("_done", "depth", "left", "right", "start")

    def __init__(self, left: Panel, right: Panel, depth: int, start: Panel | None = None) -> None:
        if type(start) is Product:
            if start.depth < CHAIN_DEPTH:
                depth += start.depth
            else:
                start = Panel(start.raw())
        self.left = left
        self.right = right
        self.depth: int = depth
        self.start: Panel | None = start
        self._done: Array | None = None
        self._wide = None

    def raw(self) -> Array:
        if self._done is None:
            terms: list[Product] = []
            start: Panel | None = self
            while type(start) is Product:
                terms.append(start)
                start = start.start
            terms.reverse()
            left = _joined([term.left for term in terms], axis=1)
            right = _joined([term.right for term in terms], axis=0)
            if left.size * right.shape[1] >= _WARM_UP_PAYS_FROM:
                _warm_up_blas()
            if self.left.raw().dtype.kind in "iu":
                exact_depth = min(_EXACT_BYTE_DEPTH[term.left.raw().dtype.kind] for term in terms)
                exact = np.float32 if self.depth <= exact_depth else np.float64
                result = np.matmul(left, right, dtype=exact).astype(np.int64).astype(np.int32)
            else:
                result = left @ right
            if start is not None:
                np.add(result, start.raw(), out=result, casting="unsafe")
            self._done = result
        return self._done


def _joined(panels: list[Panel], axis: int) -> Array:
    """The panels side by side. Neighbouring slices of one parent are taken in one piece."""
    pieces: list[Panel] = []
    for panel in panels:
        last = pieces[-1] if pieces else None
        if (
            type(panel) is Slice
            and type(last) is Slice
            and last.parent is panel.parent
            and last.cut[axis].stop == panel.cut[axis].start
            and last.cut[1 - axis] == panel.cut[1 - axis]
        ):
            both = slice(last.cut[axis].start, panel.cut[axis].stop)
            pieces[-1] = Slice(panel.parent, (panel.cut[0], both) if axis else (both, panel.cut[1]))
        else:
            pieces.append(panel)
    return pieces[0].wide() if len(pieces) == 1 else np.concatenate([piece.wide() for piece in pieces], axis)
