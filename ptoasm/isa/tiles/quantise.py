"""Quantisation to 8-bit integers and back, with a scale and an offset for each row."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    Wants,
    one_shape,
)
from ptoasm.isa.entry import Attr, Fact, Fault, Inference, instruction
from ptoasm.isa.facts import (
    Area,
    Checked,
    Clobbers,
    Scratch,
    chips,
    past_end,
    same_type,
    same_valid,
    through_scalar_unit,
)
from ptoasm.isa.operands import (
    In,
    Out,
    Tmp,
    everywhere,
    own,
    per_repeat,
    per_row,
    shaped_like,
)
from ptoasm.isa.rules import ref, row_major
from ptoasm.machine.dtypes import F32, I8, I16, I32, UI8, Array
from ptoasm.machine.rounding import convert
from ptoasm.machine.targets import REPEAT_BYTES
from ptoasm.machine.tiles import Layout, TileType, align_up, ceil_div

QUANTISED = {"INT8_SYM": I8, "INT8_ASYM": UI8}


def _mode_agrees(call: Call) -> Iterator[Fault]:
    mode, dtype = call.attrs["quant_type"], call.tile("dst").dtype
    if dtype is not QUANTISED[mode]:
        yield Fault("dtype", f"{mode} gives {QUANTISED[mode]}, but {ref('dst')} is {dtype}", "dst")
    elif mode == "INT8_ASYM" and "offset" not in call.args:
        yield Fault("syntax", "INT8_ASYM needs an offset after the scale", "scale")
    elif mode == "INT8_SYM" and "offset" in call.args:
        yield Fault("syntax", "INT8_SYM takes no offset", "offset", "scratch is written after the destination")


def _is_column(name: str) -> Fact:
    """The fact that an operand must be one column: a3 spreads it with `trowexpandmul`, and a5 reads it as one run."""

    def rule(call: Call) -> Iterator[Fault]:
        if name in call.args and (layout := call.tile(name).layout) is not Layout.DN:
            message = (
                f"on {call.target} `tquant` takes its {name} as one column-major column, but {ref(name)} is {layout}"
            )
            yield Fault("shape", message, name)

    return Checked(f"{{{name}}} as one column-major column", rule, static=True)


def _whole_numbers(call: Call) -> Area:
    """The scratch for the rounded values. It also holds the spread scales: 256 bytes for each 8 rows."""
    src = call.tile("src")
    rounded = Area(src.cols * I32.size, src.rows, src.type.cols * I32.size)
    return Area(max(rounded.nbytes, min(ceil_div(src.rows, 8), 30) * REPEAT_BYTES))


def _is_like_source(call: Call) -> bool:
    return call.tile("tmp").type[2:4] == call.tile("src").type[2:4]


def _rounding_scratch(call: Call) -> TileType:
    kind = shaped_like("src")(call)
    rows = max(kind.rows, ceil_div(_whole_numbers(call).nbytes, kind.cols * F32.size))
    return kind._replace(rows=rows, valid_rows=rows)


@instruction(
    In("src"),
    In("scale", per_row),
    In("offset", per_row, optional=True),
    Tmp(supply=_rounding_scratch, in_outs=True),
    Out(own_type=True),
    dtypes=everywhere((F32,)),
    attrs=(Attr("quant_type", None, tuple(QUANTISED), "#pto<quant_type {}>", required=True),),
    rules=(row_major("src", "dst"), _mode_agrees),
    ptoas=chips(a3=[Wants(shaped_like("src"), _is_like_source), one_shape("src", "tmp")]),
    chips=chips(
        _is_column("scale"),
        same_type("scale", "offset"),
        same_valid("dst", "src"),
        a3=[
            Scratch(
                "an i32 for each element of {src}, at its pitch, and at least 256 bytes for each 8 rows", _whole_numbers
            ),
            Clobbers("{src}, which it scales in place", "src", own),
        ],
    ),
    result=Inference(("src", 0), ("src", 1), lambda types: UI8 if "offset" in types else I8),
    example="""\
.arg %x : !pto.tile<8x32xf32>
.arg %scale : !pto.tile<8x1xf32>
%bytes = tquant %x, %scale {quant_type = INT8_SYM}
""",
)
def tquant(src: Array, scale: Array, offset: Array | None, *, call: Call) -> Array:
    """dst = src * scale[i] + offset[i], rounded and clamped: INT8_SYM gives i8 and INT8_ASYM ui8"""
    scaled = src * scale
    return convert(scaled if offset is None else scaled + offset, F32, call.tile("dst").dtype)


@instruction(
    In("src"),
    In("scale", per_row, own_type=(F32,)),
    In("offset", per_row, own_type=(F32,)),
    Out(own_type=(F32,)),
    dtypes=everywhere((I8, I16)),
    rules=(row_major("src", "dst"),),
    chips=chips(
        same_type("scale", "offset"),
        same_valid("dst", "src"),
        a3=[through_scalar_unit()],
        a5=[
            Clobbers(
                "each row of {dst} up to the next 256 bytes, if it is longer than that",
                "dst",
                lambda call, dst: past_end(dst, dst.rows, align_up(dst.cols, per_repeat(F32))),
                "make the rows of {dst} whole 256 bytes",
                when=lambda call: call.tile("dst").cols > per_repeat(F32),
            )
        ],
    ),
    result=Inference(("src", 0), ("src", 1), lambda types: F32),
    example="""\
.arg %bytes : !pto.tile<8x32xi8>
.arg %scale : !pto.tile<8x1xf32>
.arg %offset : !pto.tile<8x1xf32>
%x = tdequant %bytes, %scale, %offset
""",
)
def tdequant(src: Array, scale: Array, offset: Array) -> Array:
    """dst = (src - offset[i]) * scale[i]"""
    values: Array = (src.astype(np.float32) - offset) * scale
    return values
