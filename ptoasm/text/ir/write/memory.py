"""Tiles, views and pointers as the scalars that describe them, and the operations that make them where they are used.

A program changes a tile in place and picks tiles at run time. Here that is arithmetic on addresses and valid sizes,
which every loop and branch can carry, and `alloc_tile` gives the result a name.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ptoasm.machine.dtypes import I64, DType
from ptoasm.machine.tiles import Layout, Pad, TileType
from ptoasm.program.expressions import Var
from ptoasm.source.diagnostics import PtoError
from ptoasm.text.ir.write.builder import Piece, Unspeakable, Value
from ptoasm.text.ir.write.scalars import Arithmetic
from ptoasm.text.ir.write.tile_usage import Static
from ptoasm.text.mlir_types import LAYOUT_WORDS


class Tile(NamedTuple):
    """A subview has a `parent`, and its `corner` there. A popped tile has only its `handle`, and no `address`."""

    kind: TileType
    address: Value | None
    rows: Value
    cols: Value
    parent: Tile | None = None
    corner: tuple[Value, ...] = ()
    handle: Value | None = None


class Pointer(NamedTuple):
    base: Value
    offset: Value
    dtype: DType


class Tensor(NamedTuple):
    """A slot of a queue has its `handle` in place of a pointer."""

    pointer: Pointer | None
    sizes: tuple[Value, ...]
    strides: tuple[Value, ...]
    layout: str | None
    dtype: DType
    handle: Value | None = None


class View(NamedTuple):
    whole: Tensor
    offsets: tuple[Value, ...]
    sizes: tuple[Value, ...]


class Row(NamedTuple):
    """A part of a local array, which is flat in PTO IR."""

    array: Value
    start: Value


class Pick(NamedTuple):
    """One of several tiles, each a variable or a tile or a further choice."""

    selector: Value
    options: tuple[Any, ...]


class Unlike(Exception):
    """Two descriptions differ in more than their scalars."""


def combine(leaf: Callable[..., Value], *things: Any) -> Any:
    """The description in which each scalar is `leaf` of that scalar in all of `things`."""
    first = things[0]
    if any(not isinstance(thing, Value if isinstance(first, Value) else type(first)) for thing in things):
        raise Unlike
    if isinstance(first, Value):
        return leaf(*things)
    if type(first) is Tile:
        return _combine_tiles(leaf, *things)
    if type(first) in (tuple, Pointer, Tensor, View, Row, Pick):
        if any(len(thing) != len(first) for thing in things):
            raise Unlike
        parts = [combine(leaf, *column) for column in zip(*things)]
        return tuple(parts) if type(first) is tuple else first._make(parts)
    if any(thing != first for thing in things):
        raise Unlike
    return first


def lost(thing: Any, failure: PtoError) -> Any:
    """A description of which nothing can be used."""
    return combine(lambda leaf: Unspeakable(leaf.type, failure), thing)


def _combine_tiles(leaf: Callable[..., Value], first: Tile, *others: Tile) -> Tile:
    kind = first.kind
    if any(other.kind != kind for other in others):
        kind = combine(leaf, *(tile.kind._replace(valid_rows=None, valid_cols=None) for tile in (first, *others)))
    tile = Tile(kind, *combine(leaf, *(tile[1:-1] for tile in (first, *others))))
    if others:
        keeps_name = all(other.handle is first.handle for other in others)
    else:
        keeps_name = first.handle is not None and first.handle.is_outermost and tile[:-1] == first[:-1]
    return tile._replace(handle=first.handle) if keeps_name else tile


def _dimensions(sizes: Sequence[int | None], dtype: DType) -> str:
    return "".join(f"{'?' if size is None or size < 1 else size}x" for size in sizes) + dtype.ir


def tile_text(kind: TileType) -> str:
    words = [str(kind.space), _dimensions((kind.rows, kind.cols), kind.dtype)]
    if (valid := (kind.valid_rows, kind.valid_cols)) != (kind.rows, kind.cols):
        words.append("valid=" + "x".join("?" if size is None else str(size) for size in valid))
    layouts = zip(("blayout", "slayout"), LAYOUT_WORDS[kind.layout], LAYOUT_WORDS[Layout.ND])
    numbers = ("fractal", kind.fractal, 512), ("pad", list(Pad).index(kind.pad), 0), ("compact", kind.compact, 0)
    words += [f"{key}={value}" for key, value, usual in (*layouts, *numbers) if value != usual]
    return f"!pto.tile_buf<{', '.join(words)}>"


def pointer_text(dtype: DType) -> str:
    return f"!pto.ptr<{dtype.ir}>"


class Memory(Arithmetic):
    """`aliases` names the tile types of the whole module."""

    def __init__(self, aliases: dict[TileType, str]) -> None:
        super().__init__()
        self.aliases = aliases
        # The number of elements of each buffer whose length comes with its data.
        self.lengths: dict[Var, Value] = {}

    def tile_type(self, kind: TileType) -> str:
        if kind not in self.aliases:
            stem = f"!{kind.space}_{kind.rows}x{kind.cols}_{kind.dtype}"
            alike = sum(name == stem or name.startswith(f"{stem}_") for name in self.aliases.values())
            self.aliases[kind] = f"{stem}_{alike}" if alike else stem
        return self.aliases[kind]

    def allocate(self, tile: Tile, name: str, static: Static, *, is_subview: bool = False) -> Value:
        assert tile.address
        kind = tile.kind
        pieces: list[Piece] = ["pto.alloc_tile addr = ", self.cast(tile.address, I64)]
        valid: list[int | None] = []
        for key, size, side, stated in (
            ("valid_row", tile.rows, kind.rows, kind.valid_rows),
            ("valid_col", tile.cols, kind.cols, kind.valid_cols),
        ):
            is_static = static is Static.KNOWN or (static is Static.WHOLE and size.constant == side == stated)
            valid.append(size.constant if is_static else None)
            pieces += [] if valid[-1] is not None else [f" {key} = ", size]
        text = self.tile_type(kind._replace(valid_rows=valid[0], valid_cols=valid[1]))
        tag = ' {pto.view_semantics = "subview"}' * is_subview
        return self.value(self.add(*pieces, f"{tag} : {text}"), text, name)

    def subview(self, tile: Tile, parent: Value, name: str) -> Value:
        kind = tile.kind._replace(valid_rows=tile.rows.constant, valid_cols=tile.cols.constant)
        is_whole = (kind.valid_rows, kind.valid_cols) == (kind.rows, kind.cols)
        valid: list[Piece] = [] if is_whole else [" valid [", (tile.rows, tile.cols), "]"]
        head: list[Piece] = ["pto.subview ", parent, "[", tile.corner, f"] sizes [{kind.rows}, {kind.cols}]"]
        text = self.tile_type(kind)
        return self.pure(text, *head, *valid, f" : {parent.type_text} -> {text}", name=name)

    def base(self, pointer: Pointer) -> Value:
        text, base = pointer_text(pointer.dtype), pointer.base
        return base if base.type == text else self.pure(text, "pto.castptr ", base, f" : {base.type_text} -> {text}")

    def pointer(self, pointer: Pointer) -> Value:
        base = self.base(pointer)
        if pointer.offset.constant == 0:
            return base
        return self.pure(base.type, "pto.addptr ", (base, pointer.offset), f" : {base.type}, index -> {base.type}")

    def whole(self, tensor: Tensor) -> View:
        return View(tensor, (self.constant(0),) * len(tensor.sizes), tensor.sizes)

    def tensor_type(self, tensor: Tensor, *, static: bool = False) -> str:
        return f"!pto.tensor_view<{_dimensions([size.constant if static else None for size in tensor.sizes], tensor.dtype)}>"

    def tensor_view(self, tensor: Tensor, name: str, *, static: bool = False) -> Value:
        if tensor.pointer is None:
            assert tensor.handle
            return tensor.handle
        text = self.tensor_type(tensor, static=static)
        layout = f" {{layout = #pto.layout<{tensor.layout}>}}" if tensor.layout else ""
        sides: list[Piece] = [", shape = [", tensor.sizes, "], strides = [", tensor.strides, f"]{layout} : {text}"]
        return self.pure(text, "pto.make_tensor_view ", self.pointer(tensor.pointer), *sides, name=f"{name}_view")

    def partition(self, view: View, name: str) -> Value:
        # A view need only reach as far as it is used, which spares the kernel an argument for the buffer's length.
        sides = zip(view.whole.sizes, view.offsets, view.sizes)
        reach = (self.compute("add", at, size) if side in self.lengths.values() else side for side, at, size in sides)
        whole = self.tensor_view(view.whole._replace(sizes=tuple(reach)), name)
        text = f"!pto.partition_tensor_view<{_dimensions([size.constant for size in view.sizes], view.whole.dtype)}>"
        sides_text: list[Piece] = [", offsets = [", view.offsets, "], sizes = [", view.sizes, "]"]
        return self.pure(
            text, "pto.partition_view ", whole, *sides_text, f" : {whole.type_text} -> {text}", name=f"{name}_part"
        )

    def element(self, view: View, indices: Sequence[Value]) -> Pointer:
        assert view.whole.pointer
        offset = view.whole.pointer.offset
        for start, position, stride in zip(view.offsets, indices, view.whole.strides):
            offset = self.compute("add", offset, self.compute("mul", self.compute("add", start, position), stride))
        return view.whole.pointer._replace(offset=offset)
