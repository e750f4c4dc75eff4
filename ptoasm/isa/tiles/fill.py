"""Filling, comparing and selecting."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Access, Call
from ptoasm.isa.entry import Attr, Fault, Form, Result, WindowRule, define, instruction
from ptoasm.isa.operands import (
    ANY,
    FLOATS,
    INT64S,
    INTEGERS,
    NUMBERS,
    WIDE_SET,
    In,
    Out,
    Scalar,
    Tmp,
    on,
    one_row,
    over,
    own,
    sized,
    whole,
)
from ptoasm.isa.rules import ROW_MAJOR, ref, scratch_holds
from ptoasm.machine.dtypes import BF16, ELEMENT_TYPES, I8, I32, UI8, UI16, UI32, Array
from ptoasm.machine.targets import A3, CPU, Pipe, Space
from ptoasm.machine.tiles import Pad, Tile, Window, ceil_div

A5_ALL = (*WIDE_SET, *INT64S)
VEC_OR_MAT = (Space.VEC, Space.MAT)


def _fill_pipe(call: Call) -> Pipe:
    return Pipe.MTE2 if call.tile("dst").space is Space.MAT else Pipe.V


@instruction(Scalar(), Out(spaces=VEC_OR_MAT), dtypes=on(WIDE_SET, A5_ALL), pipe=_fill_pipe, cost=cost.fill)
def texpands(scalar: Array) -> Array:
    """dst = scalar, everywhere"""
    return scalar


@instruction(
    Scalar("start"),
    Tmp(),
    Out(window=over("dst", rows=1)),
    dtypes=on(sized(WIDE_SET, 2, 4), sized(INTEGERS, 2, 4)),
    attrs=(Attr("descending", False),),
    pipe=lambda call: Pipe.V if "tmp" in call.args else Pipe.S,
    checks=(scratch_holds(lambda call: 768 if call.dtype.size == 4 else 1792),),
)
def tci(start: Array, *, descending: bool, call: Call) -> Array:
    """dst[0, j] = start + j, or start - j with `descending`"""
    steps = np.arange(call.tile("dst").cols).astype(start.dtype)[None]
    row: Array = start - steps if descending else start + steps
    return row


@instruction(
    Scalar("diagonal", own_type=True),
    Out(),
    dtypes=on((*NUMBERS, UI16, UI32), A5_ALL),
    attrs=(Attr("upperOrLower", 0, spelling="{} : i32", inside_ins=True, aliases=("upper",)),),
    rules=ROW_MAJOR,
)
def ttri(diagonal: int, *, upperOrLower: int, call: Call) -> Array:
    """dst[i, j] = 1 where j <= i + diagonal, else 0; with `upperOrLower = 1`, 1 where j >= i + diagonal"""
    dst = call.tile("dst")
    distance = np.arange(dst.cols) - np.arange(dst.rows)[:, None]
    return (distance >= diagonal if upperOrLower else distance <= diagonal).astype(np.uint8)


COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
CMP_MODE = Attr("cmpMode", "eq", tuple(COMPARISONS), "#pto<cmp {}>", True, ("cmp", "mode"))
MASK_TYPES = (UI8, I8, UI16, UI32, I32)


def _mask_for(name: str) -> WindowRule:
    """One bit for each element of another operand's valid region, as bytes."""

    def window(call: Call, mask: Tile) -> Window:
        data, kind = call.tile(name), mask.type
        width = kind.dtype.size
        if width > 1:
            as_bytes = kind._replace(dtype=UI8, cols=kind.cols * width)
            mask = Tile(
                as_bytes,
                mask.address,
                mask.rows,
                mask.cols * width,
                mask.grid._replace(cell_down=mask.grid.cell_down * width),
            )
        return mask.window(data.rows, ceil_div(data.cols, 8))

    return window


def _compare(a: Array, b: Array, *, cmpMode: str, call: Call) -> Array:
    mode = "eq" if _only_equality(call) else cmpMode
    return np.packbits(COMPARISONS[mode](a, b), axis=1, bitorder="little")


def _only_equality(call: Call) -> bool:
    return call.target is A3 and call.dtype is I32 and call.attrs["cmpMode"] != "ne"


def _order_is_tested(call: Call) -> Iterator[Fault]:
    if _only_equality(call) and call.attrs["cmpMode"] != "eq":
        message = (
            f"on a3 `{call.op.name}` compares i32 for equality only, so `{call.attrs['cmpMode']}` silently tests `eq`"
        )
        yield Fault("dtype", message, "a", "convert to f32 first")


for _name, _second in (("tcmp", In("b", over("a"), aligned=True)), ("tcmps", Scalar("b"))):
    define(
        _name,
        _compare,
        "bit j % 8 of byte j / 8 in row i of dst = a[i, j] compared with b",
        (In("a", own, aligned=True), _second, Out(window=_mask_for("a"), own_type=MASK_TYPES)),
        dtypes=on((*FLOATS, I32), A5_ALL),
        attrs=(CMP_MODE,),
        result=Result(("a", 0), ("a", 1), lambda types: UI8, packed=8),
        rules=(*ROW_MAJOR, _order_is_tested),
        cost=cost.COMPARE,
    )


def _select(mask: Array, a: Array, b: Array) -> Array:
    chosen = np.unpackbits(mask.view(np.uint8), axis=1, count=a.shape[1], bitorder="little")
    return np.where(chosen, a, b)


_SELECT: dict[str, Any] = {"rules": ROW_MAJOR, "result": Result.like("a")}
_MASK = In("mask", _mask_for("dst"), own_type=MASK_TYPES)
_BLOCK = Tmp(supply=one_row(lambda call: 32))
_SUMMARY = "dst = a where the mask's bit is 1, else b"
define(
    "tsel",
    _select,
    _SUMMARY,
    (_MASK, In("a"), In("b"), _BLOCK, Out()),
    dtypes=on(sized(WIDE_SET, 2, 4), ELEMENT_TYPES),
    cost=cost.SELECT,
    **_SELECT,
)
define(
    "tsels",
    _select,
    _SUMMARY,
    (_MASK, In("a"), _BLOCK, Scalar("b"), Out()),
    dtypes=on(sized(WIDE_SET, 2, 4), tuple(t for t in ELEMENT_TYPES if t is not BF16)),
    cost=cost.SELECT,
    **_SELECT,
)

PAD_VALUE = Attr(
    "padValue",
    None,
    ("null", "zero", "max", "min"),
    "#pto.pad_value<{}>",
    aliases=("pad",),
    about="stands in for the pad of dst",
)


def _pad_of(call: Call) -> Pad:
    chosen = call.attrs["padValue"]
    return Pad(chosen) if chosen not in (None, "null") else call.tile("dst").type.pad


def _can_pad(call: Call) -> Iterator[Fault]:
    on_mat = call.tile("dst").space is Space.MAT
    if (space := call.tile("src").space) is not call.tile("dst").space:
        yield Fault("space", f"`tfillpad` stays within one space, but only {ref('src')} is in {space}", "dst")
    elif _pad_of(call) is Pad.NONE and not on_mat:
        yield Fault(
            "shape",
            f"`tfillpad` fills with the pad value of {ref('dst')}, which has none",
            "dst",
            "declare it with a pad of zero, max or min",
        )
    elif on_mat and call.target is not CPU and _pad_of(call) in (Pad.MAX, Pad.MIN):
        yield Fault("shape", "a `mat` tile can only be padded with zero", "dst")


def _only_padding(call: Call) -> None:
    """Padding a `mat` tile in place leaves its valid region alone, so that needs no ordering."""
    source, target = call.tile("src"), call.writes[0]
    if source.space is target.space is Space.MAT and source.address == target.window.tile.address:
        kind = target.window.tile.type
        below = target.window._replace(row=source.rows, rows=kind.rows - source.rows)
        right = target.window._replace(rows=source.rows, col=source.cols, cols=kind.cols - source.cols)
        call.reads = []
        call.writes = [Access(target.operand, target.slot, part) for part in (below, right) if not part.is_empty]


@instruction(
    In("src", own, VEC_OR_MAT, aligned=True, form=Form.RAW),
    Out(window=whole, spaces=VEC_OR_MAT),
    dtypes=ANY,
    attrs=(PAD_VALUE,),
    pipe=_fill_pipe,
    rules=(_can_pad,),
    adjust=_only_padding,
    example="""
.arg src : !pto.tile_buf<vec, 4x8xf32, valid=3x5>
.tile dst : vec f32[4, 8] {pad = min}
dst = tfillpad src""",
)
def tfillpad(src: Array, *, call: Call) -> Array:
    """dst = src inside the valid region of src, and the pad value of dst in all the rest of dst"""
    kind = call.tile("dst").type._replace(pad=_pad_of(call))
    padded = np.zeros((kind.rows, kind.cols), kind.dtype.numpy)
    if kind.pad_value:
        padded[...] = kind.pad_value
    padded[: src.shape[0], : src.shape[1]] = src[: kind.rows, : kind.cols]
    return padded
