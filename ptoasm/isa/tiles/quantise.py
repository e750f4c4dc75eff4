"""Quantisation to 8-bit integers and back, with a scale and an offset for each row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ptoasm.isa.call import Access, Call
from ptoasm.isa.entry import Attr, Fault, Result, Role, instruction
from ptoasm.isa.operands import In, Out, Tmp, everywhere, per_row, shaped_like
from ptoasm.isa.rules import ref, row_major, scratch_holds
from ptoasm.machine.dtypes import F32, I8, I16, UI8, Array
from ptoasm.machine.rounding import convert
from ptoasm.machine.targets import A3
from ptoasm.machine.tiles import Layout

QUANTISED = {"INT8_SYM": I8, "INT8_ASYM": UI8}


def _mode_agrees(call: Call) -> Iterator[Fault]:
    mode, dtype = call.attrs["quant_type"], call.tile("dst").dtype
    if dtype is not QUANTISED[mode]:
        yield Fault("dtype", f"{mode} gives {QUANTISED[mode]}, but {ref('dst')} is {dtype}", "dst")
    elif mode == "INT8_ASYM" and "offset" not in call.args:
        yield Fault("syntax", "INT8_ASYM needs an offset after the scale", "scale")
    elif mode == "INT8_SYM" and "offset" in call.args:
        yield Fault("syntax", "INT8_SYM takes no offset", "offset", "scratch is written after the destination")


def _scales_in_place_on_a3(call: Call) -> None:
    """That leaves junk in the source, unless the result goes there."""
    source = call.reads[0]
    if call.target is A3 and not any(source.region.meets(target.region) for target in call.writes):
        call.writes.append(Access(replace(source.operand, role=Role.TMP), source.slot, source.window))


def _columns_on_a3(call: Call) -> Iterator[Fault]:
    for name in ("scale", "offset"):
        if call.target is A3 and name in call.args and call.tile(name).layout is not Layout.DN:
            message = f"on a3 `tquant` takes its {name} as one column-major column, but {ref(name)} is {call.tile(name).layout}"
            yield Fault("shape", message, name)


@instruction(
    In("src"),
    In("scale", per_row),
    In("offset", per_row, optional=True),
    Tmp(supply=shaped_like("src"), in_outs=True),
    Out(own_type=True),
    dtypes=everywhere((F32,)),
    attrs=(Attr("quant_type", None, tuple(QUANTISED), "#pto<quant_type {}>", required=True),),
    rules=(row_major("src", "dst"), _mode_agrees, _columns_on_a3),
    checks=(scratch_holds(lambda call: call.tile("dst").rows * call.tile("dst").cols * F32.size),),
    adjust=_scales_in_place_on_a3,
    result=Result(("src", 0), ("src", 1), lambda types: UI8 if "offset" in types else I8),
    example="""\
.arg %x : !pto.tile<8x32xf32>
.arg %scale : !pto.tile<8x1xf32>
%bytes = tquant %x, %scale {quant_type = INT8_SYM}
""",
)
def tquant(src: Array, scale: Array, offset: Array | None, *, call: Call) -> Array:
    """dst = src * scale[i] + offset[i], rounded and clamped: INT8_SYM gives i8 and INT8_ASYM ui8. a3 destroys src"""
    scaled = src * scale
    return convert(scaled if offset is None else scaled + offset, F32, call.tile("dst").dtype)


@instruction(
    In("src"),
    In("scale", per_row, own_type=(F32,)),
    In("offset", per_row, own_type=(F32,)),
    Out(own_type=(F32,)),
    dtypes=everywhere((I8, I16)),
    rules=(row_major("src", "dst"),),
    result=Result(("src", 0), ("src", 1), lambda types: F32),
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
