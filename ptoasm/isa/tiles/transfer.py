"""How a tile lines up with a view of global memory."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from ptoasm.isa.call import Call
from ptoasm.isa.entry import Attr, Fault
from ptoasm.isa.rules import ref
from ptoasm.machine.extents import Extent, extent
from ptoasm.machine.targets import A3, A5, CPU, Space
from ptoasm.machine.tiles import Layout, Tile

VIEW_LAYOUTS = ("nd", "dn", "nz", "mx_a_zz", "mx_b_nn")
LAYOUT = Attr("layout", None, VIEW_LAYOUTS, "#pto.layout<{}>", about="for a view that states none")
A3_ROW_LIMIT = 4095


def _sides(call: Call) -> tuple[str, Extent, str, Tile]:
    view, tile = ("src", "dst") if isinstance(call.args["src"], Extent) else ("dst", "src")
    return view, call.args[view], tile, call.args[tile]


def view_layout(call: Call) -> str:
    _, view, _, tile = _sides(call)
    if (stated := view.layout or call.attrs["layout"]) == "nz" or len(view.sizes) == 1:
        return stated or "nd"
    if 1 in view.sizes[-2:] and tile.space is Space.VEC and not tile.type.is_boxed:
        return str(tile.layout) if len(view.sizes) == 2 or not stated else stated
    return stated or ("dn" if view.strides[-1] != 1 and view.strides[-2] == 1 else "nd")


def lined_up(call: Call, view: Extent) -> Extent:
    """The view's elements in the order of the tile's valid region."""
    tile = _sides(call)[3]
    ordered, rows, cols = view.in_tile_order(view_layout(call))
    if _same_shape(tile, rows, cols):
        return ordered
    # The shapes disagree, which is a fault. The tile decides how much is moved, as in the CPU simulator.
    down, across = ((0,) * 2 + view.strides)[-2:]
    return extent(view.dtype, (min(tile.rows, rows), min(tile.cols, cols)), (down, across), ordered.layout)


def moved_part(call: Call, tile: Tile) -> tuple[int, int]:
    _, rows, cols = _sides(call)[1].in_tile_order(view_layout(call))
    return (tile.rows, tile.cols) if _same_shape(tile, rows, cols) else (min(tile.rows, rows), min(tile.cols, cols))


def _same_shape(tile: Tile, rows: int, cols: int) -> bool:
    return (rows, cols) == (tile.rows, tile.cols) or (rows == 1 and (cols, 1) == (tile.rows, tile.cols))


def view_fits_tile(call: Call) -> Iterator[Fault]:
    view_name, view, tile_name, tile = _sides(call)
    layout = view_layout(call)
    ordered, rows, cols = view.in_tile_order(layout)
    if not _same_shape(tile, rows, cols):
        message = f"`{call.op.name}` moves the {tile.rows} x {tile.cols} valid elements of {ref(tile_name)}, but {ref(view_name)} has {rows} x {cols}"
        yield Fault("shape", message, view_name, "make the view's sizes the tile's valid region", needs_constants=True)
    if call.target is CPU or tile.type.fractal == 32:
        return
    inner = 0 if layout == "dn" else -1
    if ordered.sizes[inner] > 1 and ordered.strides[inner] != 1:
        message = f"the chip copies bursts and ignores the innermost stride of {ref(view_name)}, which is {ordered.strides[inner]}, not 1"
        yield Fault("shape", message, view_name, "use a tile whose layout runs along the view's contiguous dimension")
    elif not _layouts_pair(call, layout, tile):
        message = f"{call.target} cannot move between the {layout} view {ref(view_name)} and the {tile.layout} `{tile.space}` tile {ref(tile_name)}"
        boxed = {"nd": " or, in `mat`, nz", "dn": " or, in `mat`, zn"} if view_name == "src" else {}
        fitting = layout + boxed.get(layout, "")
        help = (
            "`acc` is stored to nd and nz views" if tile.space is Space.ACC else f"that view goes with layout {fitting}"
        )
        yield Fault("shape", message, tile_name, help)
    elif tile.space is Space.MAT and tile.type.is_boxed and layout in ("nd", "dn") and prod(view.sizes[:-2]) > 1:
        message = f"a load into {tile.layout} boxes takes one matrix, but {ref(view_name)} is {view}"
        yield Fault("shape", message, view_name, "load each matrix into a `subview` of the tile")
    elif call.target is A3 and tile.space is Space.VEC and layout == "nd" and tile.rows > A3_ROW_LIMIT:
        yield Fault(
            "shape",
            f"on a3 one transfer has at most {A3_ROW_LIMIT} rows, but {ref(tile_name)} has {tile.rows}",
            tile_name,
        )


def _layouts_pair(call: Call, layout: str, tile: Tile) -> bool:
    if tile.space is Space.ACC:
        return layout in ("nd", "nz")
    if layout == tile.layout or 1 in (tile.type.rows, tile.type.cols):
        return True
    converting = {("nd", Layout.NZ), ("dn", Layout.ZN), *([("dn", Layout.NZ)] if call.target is A5 else [])}
    return tile.space is Space.MAT and call.op.name != "tstore" and (layout, tile.layout) in converting
