"""Matrix products on the cube unit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Fault, Form, Result, define
from ptoasm.isa.operands import In, Out, on, own, phase
from ptoasm.isa.rules import ref
from ptoasm.machine.dtypes import BF16, F4E1M2, F4E2M1, F8E4M3, F8E5M2, F16, F32, HIF8, I8, I32, DType
from ptoasm.machine.float_tables import decode
from ptoasm.machine.panels import Panel, Product
from ptoasm.machine.targets import CPU, Pipe, Space
from ptoasm.machine.tiles import Layout, Tile, Window

LARGEST_SIDE = 4095
# The only factors that may differ in type.
MIXED_FACTORS = ({F8E4M3, F8E5M2}, {F4E2M1, F4E1M2})
ACC_PHASE = phase("accPhase", "acc")


def accumulator_type(source: DType) -> DType:
    return I32 if source.is_integer else F32


def _depth_by_width(call: Call, tile: Tile) -> Window:
    return tile.window(call.tile("a").cols, tile.cols)


def _product(call: Call, tile: Tile) -> Window:
    return tile.window(call.tile("a").rows, call.tile("b").cols)


def _product_types(call: Call) -> Iterator[Fault]:
    a, b, dst = (call.tile(name).dtype for name in ("a", "b", "dst"))
    if a is not b and {a, b} not in MIXED_FACTORS:
        yield Fault(
            "dtype",
            f"`{call.op.name}` cannot multiply {a} {ref('a')} by {b} {ref('b')}",
            "b",
            "convert one of them first",
        )
    for name in ("dst", "acc", "bias"):
        if name in call.args and (has := call.tile(name).dtype) is not (
            dst if call.target is CPU else accumulator_type(a)
        ):
            yield Fault("dtype", f"products of {a} are summed in {accumulator_type(a)}, but {ref(name)} is {has}", name)
            return


def _no_pairs(call: Call) -> Iterator[Fault]:
    if call.dtype.lanes > 1:
        message = f"`{call.op.name}` cannot multiply pairs of 4-bit values, and {ref('a')} is {call.dtype}"
        yield Fault("dtype", message, "a", "use `tmatmul.mx` for fp4, or convert with `tcvt`")


def _cube_layouts(call: Call) -> Iterator[Fault]:
    for name, layout in (("b", Layout.ZN), ("dst", Layout.NZ)):
        if call.target is not CPU and (tile := call.tile(name)).layout is not layout:
            yield Fault("shape", f"a `{tile.space}` tile has layout {layout}, but {ref(name)} is {tile.layout}", name)


def _sides_agree(call: Call) -> Iterator[Fault]:
    a, b, dst = (call.tile(name) for name in ("a", "b", "dst"))
    shapes = f"{ref('a')} is {a.rows} x {a.cols} and {ref('b')} is {b.rows} x {b.cols}"
    if a.cols != b.rows:
        yield Fault(
            "shape",
            f"the inner sizes of `{call.op.name}` differ: {shapes}",
            "b",
            "make the valid columns of the left tile the valid rows of the right one",
        )
    elif max(a.rows, a.cols, b.cols) > LARGEST_SIDE:
        yield Fault("shape", f"no side of a product can pass {LARGEST_SIDE}: {shapes}", "a")
    elif call.op.name.startswith("tgemv") and a.rows != 1:
        yield Fault("shape", f"`{call.op.name}` takes one row on the left: {shapes}", "a", "use `tmatmul`")
    if "acc" in call.args and call.tile("acc").address != dst.address:
        message = f"the cube adds into {ref('dst')} and ignores {ref('acc')}, which lies elsewhere"
        # The simulator reads it, and the manual's examples rely on that.
        yield Fault("shape", message, "acc", "pass the same tile as both", "warning" if call.target is CPU else "error")


def _junk_counts_as_written(call: Call) -> None:
    """The destination may be valid beyond the product, and kernels then store all of it."""
    target = call.writes[0]
    tile, window = target.window.tile, target.window
    if tile.rows > window.rows or tile.cols > window.cols:
        target.region = tile.window(max(tile.rows, window.rows), max(tile.cols, window.cols)).region


def _summed(call: Call, a: Panel, b: Panel, start: Panel | None) -> Panel:
    source, target = call.dtype, call.args["dst"].dtype
    if source is HIF8:
        a, b = (Panel(decode(side.raw(), HIF8)) for side in (a, b))
    if target is accumulator_type(source) and (source.is_float or source.size == 1):
        return Product(a, b, call.args["a"].cols, start)
    # Only `cpu` has other types.
    exact = np.int64 if source.is_integer else np.float32
    total = a.raw().astype(exact) @ b.raw().astype(exact)
    return Panel((total if start is None else total + start.raw().astype(exact)).astype(target.numpy))


def _multiply(a: Panel, b: Panel, *, call: Call) -> Panel:
    return _summed(call, a, b, None)


def _accumulate(acc: Panel, a: Panel, b: Panel, *, call: Call) -> Panel:
    return _summed(call, a, b, acc)


def _add_bias(a: Panel, b: Panel, bias: Panel, *, call: Call) -> Panel:
    return _summed(call, a, b, bias)


LEFT = In("a", own, (Space.LEFT,), form=Form.PANEL, folds=1)
RIGHT = In("b", _depth_by_width, (Space.RIGHT,), form=Form.PANEL, folds=0, own_type=True)
ACC = In("acc", _product, (Space.ACC,), form=Form.PANEL, own_type=True, aligned=True)
BIAS = In("bias", lambda call, tile: tile.window(1, call.tile("b").cols), (Space.BIAS,), form=Form.PANEL, own_type=True)
SUM = Out(window=_product, spaces=(Space.ACC,), own_type=True)

PRODUCT_RULES = (_product_types, _cube_layouts)
PRODUCT: dict[str, Any] = {
    "pipe": Pipe.M,
    "dtypes": on((F16, BF16, F32, I8), (F16, BF16, F32, I8, F8E4M3, F8E5M2, HIF8)),
    "attrs": (ACC_PHASE,),
    "rules": (*PRODUCT_RULES, _no_pairs),
    "checks": (_sides_agree,),
    "result": Result(("a", 0), ("b", 1), lambda types: accumulator_type(types["a"].dtype), Space.ACC),
    "adjust": _junk_counts_as_written,
    "cost": cost.matmul,
}

_OPERANDS = """
.arg a : !pto.tile<left, {rows}x32xf16>
.arg b : !pto.tile<right, 32x16xf16>
"""

for _stem, _note, _rows in (("tmatmul", "", 16), ("tgemv", "; a is one row", 1)):
    _start = _OPERANDS.format(rows=_rows)
    _first = f"{_start}dst = {_stem} a, b"
    define(_stem, _multiply, f"dst = a @ b{_note}", (LEFT, RIGHT, SUM), example=_first, **PRODUCT)
    define(
        f"{_stem}.acc",
        _accumulate,
        f"dst = acc + a @ b, where acc is dst{_note}",
        (ACC, LEFT, RIGHT, SUM),
        example=f"{_first}\ndst = {_stem}.acc dst, a, b",
        **PRODUCT,
    )
    define(
        f"{_stem}.bias",
        _add_bias,
        f"dst = a @ b + bias[0, j]{_note}",
        (LEFT, RIGHT, BIAS, SUM),
        example=f"{_start}.arg bias : !pto.tile<bias, 1x16xf32>\ndst = {_stem}.bias a, b, bias",
        **PRODUCT,
    )
