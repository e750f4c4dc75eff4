"""Convolution: unfolding a feature map into the left factor of a product."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Attr, Fault, Form, Instruction, define
from ptoasm.isa.facts import Note, chips
from ptoasm.isa.operands import ANY, FLOATS, GM, WIDE_SET, In, Index, Out, Scalar, on
from ptoasm.isa.pitch import Pitch, pack
from ptoasm.isa.rules import ref
from ptoasm.machine.convolution import VIEW_LAYOUT_OF, Geometry, is_feature_map
from ptoasm.machine.dtypes import BF16, I8, Array
from ptoasm.machine.extents import Extent, extent
from ptoasm.machine.targets import Pipe, Space
from ptoasm.machine.tiles import BOX_ROWS, Tile, Window, align_up, ceil_div, left_layout

MAT, LEFT = (Space.MAT,), (Space.LEFT,)
# The largest value of each attribute, and of a position, that the chip's fields hold.
_MOST = {"filter": 511, "stride": 255, "dilation": 255, "pad": 255, "size": 0xFFFF}
_LAST_POSITION = 0xFFFF

SHARED_PADDING = Note("one padding value for the registers `a` and `b`")
_STRIDED_RESULT = Note("with `dst_stride`, each column of boxes of {dst} has that many boxes")


class Unfolding(NamedTuple):
    """The matrix that a feature map unfolds to: a row for each output pixel, a column for each channel and tap."""

    geometry: Geometry
    filter: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    # The channels in one plane of the map, and the planes.
    block: int
    planes: int

    @property
    def output(self) -> tuple[int, int]:
        """The height and width of the convolution's result."""
        g = self.geometry
        sides = g.top + g.height + g.bottom, g.left + g.width + g.right
        high, wide = (
            max((side - dilation * (taps - 1) - 1) // stride + 1, 0)
            for side, taps, stride, dilation in zip(sides, self.filter, self.stride, self.dilation)
        )
        return high, wide

    @property
    def plane_columns(self) -> int:
        return self.filter[0] * self.filter[1] * self.block


def own_geometry(statement_attrs: Any, shape: tuple[int, ...]) -> Geometry:
    """What a `timg2col` that loads its own registers puts there, for a map of this shape."""
    height, width = statement_attrs["size"] if any(statement_attrs["size"]) else shape[2:4]
    return Geometry(width, height, *statement_attrs["pad"])


def _unfolding(call: Call) -> Unfolding:
    kind, attrs = call.tile("src").type, call.attrs
    geometry = Geometry.of(call.args["geometry"]) if "geometry" in call.args else own_geometry(attrs, kind.conv)
    planes = ceil_div(attrs["channels"] or kind.cols, kind.block_elements)
    return Unfolding(geometry, attrs["filter"], attrs["stride"], attrs["dilation"], kind.block_elements, planes)


def _planes_read(call: Call, src: Tile) -> Window:
    """All pixels of the planes that the columns come from."""
    step, block = (
        max(call.attrs["filter"][0] * call.attrs["filter"][1], 1) * src.type.block_elements,
        src.type.block_elements,
    )
    last = min(ceil_div(call.args["col"] + call.tile("dst").cols, step), src.type.cols // block)
    first = max(min(call.args["col"] // step, last - 1), 0)
    return src.window(src.rows, max(last - first, 1) * block, 0, first * block)


def _filled(call: Call, dst: Tile) -> Window:
    return dst.window(dst.rows, min(align_up(dst.cols, dst.type.block_elements), dst.type.cols))


def _as_written(call: Call, window: Window) -> Tile:
    boxes = call.attrs["dst_stride"] if call.has(_STRIDED_RESULT) else 0
    return pack(window.tile, boxes * BOX_ROWS or window.rows, window.cols, left_layout(call.target))


def _takes_a_map(call: Call) -> Iterator[Fault]:
    kind = call.tile("src").type
    if not is_feature_map(kind):
        help = f"declare it as `mat {kind.dtype}[1, C1, H, W, {kind.block_elements}]`"
        yield Fault("shape", f"`timg2col` takes a feature map, but {ref('src')} is {kind}", "src", help)
    elif kind.conv[0] > 1:
        help = "load one image at a time"
        yield Fault("unsupported", "ptoasm does not run `timg2col` on a batch of several images", "src", help)
    for name, most in _MOST.items():
        least = name not in ("pad", "size")
        if not all(least <= number <= most for number in call.attrs[name]):
            yield Fault("value", f"`{name}` takes numbers from {least:d} to {most:,}, not {list(call.attrs[name])}")
    if not 0 <= call.attrs["channels"] <= kind.cols:
        message = f"`timg2col` is told of {call.attrs['channels']} channels, but {ref('src')} has {kind.cols}"
        yield Fault("shape", message, "src")
    if not 0 <= call.attrs["dst_stride"] <= _LAST_POSITION:
        yield Fault("value", f"`dst_stride` is from 0 to {_LAST_POSITION:,}")


def _geometry_fault(call: Call, unfolding: Unfolding) -> Fault | None:
    src, (width, height, *_) = call.tile("src"), unfolding.geometry
    if not width or not height:
        help = "set it with `set_fmatrix` on every path to here, for the registers that this line names"
        return Fault("uninit", "`timg2col` takes the size of its map from a register that is not set", None, help)
    if width * height > src.rows or (width * height < src.rows and src.type.cols > unfolding.block):
        message = (
            f"`timg2col` takes its map to be {height} x {width}, but each plane of {ref('src')} has {src.rows} pixels"
        )
        return Fault("shape", message, "src", "run `set_fmatrix` for this map, or give the size that was loaded")
    if not all(unfolding.output):
        message = f"a filter of {unfolding.filter[0]} x {unfolding.filter[1]} does not fit the map of {height} x {width} and its margins"
        return Fault("shape", message, "src")
    return None


def _inside_the_matrix(call: Call) -> Iterator[Fault]:
    if any(_takes_a_map(call)):
        return
    unfolding, dst, row, col = _unfolding(call), call.tile("dst"), call.args["row"], call.args["col"]
    if fault := _geometry_fault(call, unfolding):
        yield fault
        return
    rows, cols = unfolding.output[0] * unfolding.output[1], unfolding.planes * unfolding.plane_columns
    what = f"`timg2col` covers {dst.rows} x {dst.cols} elements at [{row}, {col}]"
    message = f"{what}, but {ref('src')} unfolds to {rows} x {cols}"
    if not (0 <= row < rows and 0 <= col <= cols - dst.cols):
        yield Fault("bounds", message, "src", "the columns are the channels times the filter's taps")
    elif max(row, col) > _LAST_POSITION:
        yield Fault("bounds", f"{what}, but a position has 16 bits", "src", "load fewer rows of the map at a time")
    elif dst.rows > align_up(rows - row, BOX_ROWS):
        yield Fault("bounds", message, "src", "cut the last block short with a smaller valid region", "warning")
    if col % unfolding.block:
        message = f"`timg2col` starts at column {col}, which is not a multiple of {unfolding.block}"
        yield Fault("misaligned", message, "src")


@lru_cache(maxsize=1 << 10)
def _sources(unfolding: Unfolding, row: int, col: int, rows: int, cols: int, pixels: int) -> tuple[Array, Array]:
    """For each row and each block of columns, the pixel and the plane that it comes from. Pixel `pixels` is a margin."""
    g, (high, wide) = unfolding.geometry, unfolding.output
    out_row, out_col = np.divmod(np.arange(row, row + rows)[:, None], wide)
    plane, tap = np.divmod(np.arange(col, col + cols, unfolding.block), unfolding.plane_columns)
    tap_row, tap_col = np.divmod(tap // unfolding.block, unfolding.filter[1])
    y = out_row * unfolding.stride[0] + tap_row * unfolding.dilation[0] - g.top
    x = out_col * unfolding.stride[1] + tap_col * unfolding.dilation[1] - g.left
    inside = (y >= 0) & (y < g.height) & (x >= 0) & (x < g.width) & (out_row < high)
    return np.where(inside, y * g.width + x, pixels), plane - plane[0]


def _unfold(src: Array, row: int, col: int, geometry: int | None = None, padding: Any = None, *, call: Call) -> Array:
    window = call.window("dst")
    if any(fault.severity == "error" for fault in call.faults) or any(_takes_a_map(call)):
        return np.zeros((window.rows, window.cols), src.dtype)
    unfolding = _unfolding(call)
    margin = call.dtype.element(call.attrs["pad_value"]) if padding is None else padding
    planes = np.concatenate([src, np.full((1, src.shape[1]), margin, src.dtype)]).reshape(
        len(src) + 1, -1, unfolding.block
    )
    return planes[_sources(unfolding, row, col, window.rows, window.cols, len(src))].reshape(window.rows, -1)


_FILTER = (
    Attr("filter", (1, 1), about="its height and width"),
    Attr("stride", (1, 1)),
    Attr("dilation", (1, 1)),
    Attr("channels", 0, about="0 for all that `src` has"),
    Attr("dst_stride", 0, about="as STRIDE of `set_img2col_rpt`"),
)
_OWN_REGISTERS = (
    Attr("pad", (0, 0, 0, 0), about="the margins: left, right, top and bottom"),
    Attr("pad_value", 0.0),
    Attr("size", (0, 0), about="the height and width of the map, where they are not those of `src`"),
    Attr(
        "registers",
        "load_a",
        ("a", "b", "load_a", "load_b"),
        about="`a` and `b` take margins, size, padding value and `dst_stride` from those registers; the others load them",
    ),
)
_UNFOLDING: dict[str, Any] = {
    "pipe": Pipe.MTE1,
    "dtypes": on((*FLOATS, BF16, I8), WIDE_SET),
    "attrs": (*_FILTER, *_OWN_REGISTERS),
    "rules": (_takes_a_map,),
    "checks": (_inside_the_matrix,),
    "chips": chips(
        Pitch("the boxes of {dst} are packed for its valid region", _as_written, "dst"),
        a3=[SHARED_PADDING],
        a5=[_STRIDED_RESULT],
    ),
    "cost": cost.copy,
}
_MAP = (In("src", _planes_read, MAT), Index("row"), Index("col"))
_RESULT = Out("dst", _filled, LEFT)
_EXAMPLE = """\
.arg image : in f16[1, 1, 4, 4, 16]
.tile map : mat f16[1, 1, 4, 4, 16]
.tile patches : left f16[16, 144]
map = tload image
patches = timg2col map[0, 0]{}
"""

TIMG2COL = define(
    "timg2col",
    _unfold,
    "dst[i, j] = what tap and channel `col + j` of a filter sees at output pixel `row + i`. The columns run over "
    "planes, filter rows, filter columns, and last the channels of a plane",
    (*_MAP, _RESULT),
    example=_EXAMPLE.format(" {filter = [3, 3], pad = [1, 1, 1, 1]}"),
    **_UNFOLDING,
)
WITH_REGISTERS = define(
    "timg2col",
    _unfold,
    "the same, with the values of the registers as operands; `disasm` writes this where they are not constants. From its "
    "lowest bit on, `geometry` has width and height in 16 bits each, and the four margins in 8 bits each",
    (*_MAP, Index("geometry"), Scalar("padding"), _RESULT),
    example=_EXAMPLE.format(", 0x0101010100040004, 0 {filter = [3, 3]}"),
    **_UNFOLDING,
)


def _view_sizes(call: Call) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The sizes of the view, and those that it must have. A map that is not all valid may have fewer pixels."""
    has, dst = call.args["src"].at_full_rank[0], call.tile("dst")
    wanted = (1, *dst.type.conv)[-5:]
    if is_feature_map(dst.type) and dst.rows != dst.type.rows:
        wanted = (*wanted[:2], dst.rows // wanted[3], *wanted[3:])
    return has, wanted


def _in_matrix_order(call: Call, view: Extent) -> Extent:
    has, wanted = _view_sizes(call)
    kind = call.tile("dst").type
    if has != wanted:
        return view
    if is_feature_map(kind):
        return view.in_tile_order(VIEW_LAYOUT_OF[kind.layout])[0]
    order = (0, 1, 4, 2, 3) if len(kind.conv) == 4 else (0, 1, 2, 4, 3)
    sizes, strides = (tuple(side[axis] for axis in order) for side in view.at_full_rank)
    return extent(view.dtype, sizes, strides, VIEW_LAYOUT_OF[kind.layout])


def _fits_the_tile(call: Call) -> Iterator[Fault]:
    (has, wanted), view, kind = _view_sizes(call), call.args["src"], call.tile("dst").type
    strides = view.at_full_rank[1]
    if has != wanted:
        message = (
            f"{ref('dst')} takes a view of {list(wanted[-len(kind.conv) :])}, but {ref('src')} has {list(view.sizes)}"
        )
        yield Fault("shape", message, "src")
    elif view.layout not in (None, VIEW_LAYOUT_OF[kind.layout]):
        message = f"{ref('dst')} has layout {VIEW_LAYOUT_OF[kind.layout]}, but {ref('src')} has {view.layout}"
        yield Fault("shape", message, "src")
    elif call.target.is_chip and (strides[4] != 1 or (has[3] > 1 and strides[3] != has[4])):
        message = (
            f"the chip copies the last two axes of {ref('src')} as one burst, but their strides are {list(strides[3:])}"
        )
        yield Fault("shape", message, "src")


def _load(src: Array, *, call: Call) -> Array:
    """Only a faulty load comes here; the others are plain copies."""
    dst = call.tile("dst")
    return np.resize(src, (dst.rows, dst.cols))


# `tload` into a feature map or into weights. `passes/convolution.py` puts it in the place of the usual form.
LOAD = Instruction(
    "tload",
    _load,
    "dst = a view of the same shape",
    (
        In("src", _in_matrix_order, GM, form=Form.RAW),
        Out("dst", spaces=MAT),
    ),
    pipe=Pipe.MTE2,
    dtypes=ANY,
    checks=(_fits_the_tile,),
    cost=cost.copy,
    copies=lambda call: not any(_fits_the_tile(call)),
)
