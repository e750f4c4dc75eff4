"""Writes the operations of a convolution. Each `timg2col` gets a handle whose `config` has all its settings."""

from __future__ import annotations

import struct
from math import isfinite
from typing import Any

from ptoasm.isa.call import nominal
from ptoasm.isa.tiles.moves.convolution import own_geometry
from ptoasm.machine.convolution import VIEW_LAYOUT_OF, Geometry
from ptoasm.machine.dtypes import I64, INDEX
from ptoasm.machine.tiles import BOX_ROWS, ceil_div
from ptoasm.program.expressions import name_of, tile_type
from ptoasm.program.statements import Instr
from ptoasm.text.ir.spelling import CONV_CONFIG
from ptoasm.text.ir.write.variables import FunctionBuilder


def write_load(out: FunctionBuilder, statement: Instr) -> None:
    src, dst = statement.operands["src"], statement.operands["dst"]
    view, kind = out.evaluate(src), tile_type(dst)
    if (tile := out.evaluate(dst)).rows.constant != kind.rows or tile.cols.constant != kind.cols:
        raise out.refusal(f"PTO IR needs all of `{name_of(dst)}` to be valid", "declare a tile for each size of map")
    whole, ones = view.whole, (out.constant(1),) * (5 - len(view.sizes))
    first = (out.compute("mul", whole.sizes[0], whole.strides[0]),) * len(ones)
    whole = whole._replace(sizes=ones + whole.sizes, strides=first + whole.strides, layout=VIEW_LAYOUT_OF[kind.layout])
    view = view._make((whole, (out.constant(0),) * len(ones) + view.offsets, ones + view.sizes))
    part, handle = out.partition(view, name_of(src)), out.handle_to_write(dst)
    out.effect("pto.tload ins(", part, f" : {part.type_text}) outs(", handle, f" : {handle.type_text})")


def _number(value: float, is_float: bool) -> str:
    if not is_float:
        return f"{int(value)} : i32"
    return f"{value:.9e} : f32" if isfinite(value) else f"0x{struct.pack('>f', value).hex().upper()} : f32"


def _config(out: FunctionBuilder, statement: Instr) -> dict[str, Any]:
    operands, kind = statement.operands, tile_type(statement.operands["src"])
    attrs = nominal(statement.op, out.target, statement.attrs, statement.types()).attrs
    geometry, padding = own_geometry(attrs, kind.conv), attrs["pad_value"]
    if "geometry" in operands:
        word, padding = (out.scalar(operands[name]).constant for name in ("geometry", "padding"))
        if word is None or padding is None:
            help = "give each set of margins a `timg2col` of its own"
            raise out.refusal("PTO IR needs the size, margins and padding value of a `timg2col` as constants", help)
        geometry = Geometry.of(int(word))
    rows = out.evaluate(operands["dst"]).rows.constant
    if not (rows or attrs["dst_stride"] or out.target.left_boxes_by_row):
        raise out.refusal(f"on {out.target} `timg2col` needs constant valid rows, or `dst_stride`")
    return {
        **CONV_CONFIG,
        "fmap_h": geometry.height,
        "fmap_w": geometry.width,
        "pad_list": "x".join(map(str, geometry[2:])),
        **{
            f"{name}_{side}": size for name in ("filter", "dilation", "stride") for side, size in zip("hw", attrs[name])
        },
        "pad_value": _number(padding, kind.dtype.is_float),
        "channel_size": attrs["channels"] or kind.cols,
        "dst_stride": 0 if out.target.left_boxes_by_row else attrs["dst_stride"] or ceil_div(rows, BOX_ROWS),
        "transpose": "false",
    }


def write_timg2col(out: FunctionBuilder, statement: Instr) -> None:
    src, row, col, dst = (statement.operands[name] for name in ("src", "row", "col", "dst"))
    settings = ", ".join(f"{key}={value}" for key, value in _config(out, statement).items())
    address, text = out.cast(out.address(out.evaluate(src)), I64), out.tile_type(tile_type(src))
    tail = f' {{config = #pto.conv_tile_config<{settings}>, pto.view_semantics = "subview"}} : {text}'
    source = out.value(out.add("pto.alloc_tile addr = ", address, tail), text, name_of(src))
    target, row_at, col_at = out.handle_to_write(dst), out.scalar(row, INDEX), out.scalar(col, INDEX)
    types = f" {{fmatrixMode = #pto.fmatrix_mode<a_auto>}} : {target.type_text}, {text}"
    out.effect("pto.timg2col ", (target, source), ", pos_m = ", row_at, ", pos_k = ", col_at, types)
