"""Describes tiles, views and pointers by scalars, and writes the operations that make them where they are used.

A program changes a tile in place and picks tiles at run time. Here both become arithmetic on addresses and valid sizes,
which every loop and branch can carry. `alloc_tile` then gives the result a handle: the value that instructions take.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ptoasm.machine.convolution import VIEW_LAYOUT_OF
from ptoasm.machine.dtypes import I64, DType
from ptoasm.machine.tiles import Layout, Pad, TileType
from ptoasm.program.expressions import Var
from ptoasm.source.diagnostics import PtoError
from ptoasm.text.ir.write.builder import Inexpressible, Piece, Value
from ptoasm.text.ir.write.scalars import ScalarBuilder
from ptoasm.text.ir.write.tile_usage import StaticSizes
from ptoasm.text.mlir_types import LAYOUT_WORDS


class IrTile(NamedTuple):
    """The description of a tile.

    A subview has a `parent`, and its `corner` there. A popped tile has only its `handle`, and no `address`.
    """

    kind: TileType
    address: Value | None
    rows: Value
    cols: Value
    parent: IrTile | None = None
    corner: tuple[Value, ...] = ()
    handle: Value | None = None


class IrPointer(NamedTuple):
    """The description of a pointer: `offset` elements of `dtype` past `base`."""

    base: Value
    offset: Value
    dtype: DType


class IrTensor(NamedTuple):
    """The description of a whole view of global memory. A slot of a queue has a `handle` in place of a pointer."""

    pointer: IrPointer | None
    sizes: tuple[Value, ...]
    strides: tuple[Value, ...]
    layout: str | None
    dtype: DType
    handle: Value | None = None


class IrView(NamedTuple):
    """The description of a part of a tensor."""

    whole: IrTensor
    offsets: tuple[Value, ...]
    sizes: tuple[Value, ...]


class ArrayPart(NamedTuple):
    """The part of a local array from `start` on. Arrays are flat in PTO IR."""

    array: Value
    start: Value


class Choice(NamedTuple):
    """The one of several tiles that `selector` picks. Each option is a variable, a tile or a further choice."""

    selector: Value
    options: tuple[Any, ...]


class StructuresDiffer(Exception):
    """Two descriptions differ in more than their scalars."""


def combine(leaf: Callable[..., Value], *things: Any) -> Any:
    """Merges descriptions of one structure, scalar by scalar: `leaf` makes each from those that `things` have there."""
    first = things[0]
    if any(not isinstance(thing, Value if isinstance(first, Value) else type(first)) for thing in things):
        raise StructuresDiffer
    if isinstance(first, Value):
        return leaf(*things)
    if type(first) is IrTile:
        return _combine_tiles(leaf, *things)
    if type(first) in (tuple, IrPointer, IrTensor, IrView, ArrayPart, Choice):
        if any(len(thing) != len(first) for thing in things):
            raise StructuresDiffer
        parts = [combine(leaf, *column) for column in zip(*things)]
        return tuple(parts) if type(first) is tuple else first._make(parts)
    if any(thing != first for thing in things):
        raise StructuresDiffer
    return first


def unusable(thing: Any, failure: PtoError) -> Any:
    """A description of the same structure in which every scalar is an error to use."""
    return combine(lambda leaf: Inexpressible(leaf.type, failure), thing)


def _combine_tiles(leaf: Callable[..., Value], first: IrTile, *others: IrTile) -> IrTile:
    kind = first.kind
    if any(other.kind != kind for other in others):
        kind = combine(leaf, *(tile.kind._replace(valid_rows=None, valid_cols=None) for tile in (first, *others)))
    tile = IrTile(kind, *combine(leaf, *(tile[1:-1] for tile in (first, *others))))
    if others:
        keeps_name = all(other.handle is first.handle for other in others)
    else:
        keeps_name = first.handle is not None and first.handle.is_outermost and tile[:-1] == first[:-1]
    return tile._replace(handle=first.handle) if keeps_name else tile


def _dimensions(sizes: Sequence[int | None], dtype: DType) -> str:
    return "".join(f"{'?' if size is None or size < 1 else size}x" for size in sizes) + dtype.ir


def _conv_layout(layout: str | None) -> str:
    """What ends the type of a view in one of a convolution's layouts."""
    return f", #pto.conv_layout<{layout}>" if layout in VIEW_LAYOUT_OF.values() else ""


def tile_text(kind: TileType) -> str:
    if kind.conv:
        layout = f"#pto.conv_layout<{VIEW_LAYOUT_OF[kind.layout]}>"
        return f"!pto.conv_tile_buf<mat, {_dimensions(kind.conv, kind.dtype)}, layout={layout}>"
    words = [str(kind.space), _dimensions((kind.rows, kind.cols), kind.dtype)]
    if (valid := (kind.valid_rows, kind.valid_cols)) != (kind.rows, kind.cols):
        words.append("valid=" + "x".join("?" if size is None else str(size) for size in valid))
    layouts = zip(("blayout", "slayout"), LAYOUT_WORDS[kind.layout], LAYOUT_WORDS[Layout.ND])
    numbers = ("fractal", kind.fractal, 512), ("pad", list(Pad).index(kind.pad), 0), ("compact", kind.compact, 0)
    words += [f"{key}={value}" for key, value, usual in (*layouts, *numbers) if value != usual]
    return f"!pto.tile_buf<{', '.join(words)}>"


def pointer_text(dtype: DType) -> str:
    return f"!pto.ptr<{dtype.ir}>"


class MemoryBuilder(ScalarBuilder):
    """Adds the operations that make tiles, pointers and views. `aliases` names the tile types of the whole module."""

    def __init__(self, aliases: dict[TileType, str]) -> None:
        super().__init__()
        self.aliases = aliases
        # The number of elements of each buffer whose length comes with its data.
        self.lengths: dict[Var, Value] = {}

    def tile_type(self, kind: TileType) -> str:
        """The alias of a tile type, which is made if it is new."""
        if kind not in self.aliases:
            stem = f"!{kind.space}_{kind.rows}x{kind.cols}_{kind.dtype}"
            alike = sum(name == stem or name.startswith(f"{stem}_") for name in self.aliases.values())
            self.aliases[kind] = f"{stem}_{alike}" if alike else stem
        return self.aliases[kind]

    def allocate(self, tile: IrTile, name: str, static: StaticSizes, *, is_subview: bool = False) -> Value:
        """A new handle for a tile that has an address."""
        assert tile.address
        kind = tile.kind
        pieces: list[Piece] = ["pto.alloc_tile addr = ", self.cast(tile.address, I64)]
        valid: list[int | None] = []
        for key, size, side, stated in (
            ("valid_row", tile.rows, kind.rows, kind.valid_rows),
            ("valid_col", tile.cols, kind.cols, kind.valid_cols),
        ):
            is_static = static is StaticSizes.KNOWN or (static is StaticSizes.WHOLE and size.constant == side == stated)
            valid.append(side if kind.conv else size.constant if is_static else None)
            pieces += [] if valid[-1] is not None else [f" {key} = ", size]
        text = self.tile_type(kind._replace(valid_rows=valid[0], valid_cols=valid[1]))
        tag = ' {pto.view_semantics = "subview"}' if is_subview else ""
        return self.value(self.add(*pieces, f"{tag} : {text}"), text, name)

    def resize(self, tile: IrTile, rows: Value, cols: Value) -> IrTile:
        if tile.address is None and tile.handle:
            self.effect("pto.set_validshape ", (tile.handle, rows, cols), f" : {tile.handle.type_text}")
            return tile._replace(rows=rows, cols=cols)
        return tile if (rows, cols) == (tile.rows, tile.cols) else tile._replace(rows=rows, cols=cols, handle=None)

    def reshaped(self, source: Value, tile: IrTile, name: str, *, is_static: bool) -> IrTile:
        """The tile with a handle that is a `treshape` of another. With `is_static` its valid sizes go into its type."""
        rows, cols = (tile.rows.constant, tile.cols.constant) if is_static else (None, None)
        text = self.tile_type(tile.kind._replace(valid_rows=rows, valid_cols=cols))
        view = self.value(self.add("pto.treshape ", source, f" : {source.type_text} -> {text}"), text, name)
        tile = tile._replace(handle=view)
        return tile if is_static else self.resize(tile, tile.rows, tile.cols)

    def subview(self, tile: IrTile, parent: Value, name: str) -> Value:
        kind = tile.kind._replace(valid_rows=tile.rows.constant, valid_cols=tile.cols.constant)
        is_whole = (kind.valid_rows, kind.valid_cols) == (kind.rows, kind.cols)
        valid: list[Piece] = [] if is_whole else [" valid [", (tile.rows, tile.cols), "]"]
        head: list[Piece] = ["pto.subview ", parent, "[", tile.corner, f"] sizes [{kind.rows}, {kind.cols}]"]
        text = self.tile_type(kind)
        return self.pure(text, *head, *valid, f" : {parent.type_text} -> {text}", name=name)

    def base(self, pointer: IrPointer) -> Value:
        """A pointer's base as a pointer to its own element type."""
        text, base = pointer_text(pointer.dtype), pointer.base
        return base if base.type == text else self.pure(text, "pto.castptr ", base, f" : {base.type_text} -> {text}")

    def pointer(self, pointer: IrPointer) -> Value:
        base = self.base(pointer)
        if pointer.offset.constant == 0:
            return base
        return self.pure(base.type, "pto.addptr ", (base, pointer.offset), f" : {base.type}, index -> {base.type}")

    def whole(self, tensor: IrTensor) -> IrView:
        return IrView(tensor, (self.constant(0),) * len(tensor.sizes), tensor.sizes)

    def tensor_type(self, tensor: IrTensor, *, static: bool = False) -> str:
        sizes = [size.constant if static else None for size in tensor.sizes]
        return f"!pto.tensor_view<{_dimensions(sizes, tensor.dtype)}{_conv_layout(tensor.layout)}>"

    def tensor_view(self, tensor: IrTensor, name: str, *, static: bool = False) -> Value:
        if tensor.pointer is None:
            assert tensor.handle
            return tensor.handle
        text = self.tensor_type(tensor, static=static)
        attribute = _conv_layout(tensor.layout).removeprefix(", ") or f"#pto.layout<{tensor.layout}>"
        layout = f" {{layout = {attribute}}}" if tensor.layout else ""
        sides: list[Piece] = [", shape = [", tensor.sizes, "], strides = [", tensor.strides, f"]{layout} : {text}"]
        return self.pure(text, "pto.make_tensor_view ", self.pointer(tensor.pointer), *sides, name=f"{name}_view")

    def partition(self, view: IrView, name: str) -> Value:
        # A view need only reach as far as it is used, which spares the kernel an argument for the buffer's length.
        sides = zip(view.whole.sizes, view.offsets, view.sizes)
        reach = (self.compute("add", at, size) if side in self.lengths.values() else side for side, at, size in sides)
        whole = self.tensor_view(view.whole._replace(sizes=tuple(reach)), name)
        sizes = _dimensions([size.constant for size in view.sizes], view.whole.dtype)
        text = f"!pto.partition_tensor_view<{sizes}{_conv_layout(view.whole.layout)}>"
        sides_text: list[Piece] = [", offsets = [", view.offsets, "], sizes = [", view.sizes, "]"]
        return self.pure(
            text, "pto.partition_view ", whole, *sides_text, f" : {whole.type_text} -> {text}", name=f"{name}_part"
        )

    def element(self, view: IrView, indices: Sequence[Value]) -> IrPointer:
        """The pointer to one element of a view."""
        assert view.whole.pointer
        offset = view.whole.pointer.offset
        for start, position, stride in zip(view.offsets, indices, view.whole.strides):
            offset = self.compute("add", offset, self.compute("mul", self.compute("add", start, position), stride))
        return view.whole.pointer._replace(offset=offset)
