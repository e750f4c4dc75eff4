"""The MX formats of a5: quantising groups of 32, repacking their exponents, and products that apply them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    Demands,
    Spelled,
    Wants,
    agree,
    fixed_valid,
    other_types,
)
from ptoasm.isa.entry import Attr, Fault, Form, Operand, WindowRule, define, instruction
from ptoasm.isa.facts import Area, Asserts, Checked, Clobbers, MayShare, Scratch, chips
from ptoasm.isa.operands import FLOATS, In, Out, Tmp, on, one_row, own
from ptoasm.isa.pitch import Pitch, packed_window
from ptoasm.isa.rules import either, ref, row_major
from ptoasm.isa.tiles.cube import (
    ACC,
    BIAS,
    LEFT,
    PRODUCT,
    PRODUCT_RULES,
    RIGHT,
    SUM,
    in_layout,
    product_demands,
    product_facts,
)
from ptoasm.isa.tiles.moves import on_chip  # noqa: F401 - the plain `tmov` must be the first of its forms
from ptoasm.isa.tiles.storage import listed_types, runs_fit
from ptoasm.machine.dtypes import (
    BF16,
    F4E1M2,
    F4E2M1,
    F8E4M3,
    F8E5M2,
    F8E8M0,
    F32,
    HIF8,
    I8,
    UI8,
    Array,
)
from ptoasm.machine.float_tables import decode
from ptoasm.machine.microscaling import GROUP, boxed, scales, shared_exponents
from ptoasm.machine.panels import Panel
from ptoasm.machine.rounding import convert
from ptoasm.machine.targets import MX_ADDRESS_RATIO, REPEAT_BYTES, Space
from ptoasm.machine.tiles import BOX_ROWS, Layout, Tile, Window, align_up, ceil_div

# For each `quant_type`: the elements, their largest value, and the tile types that can hold them.
FORMATS = {"MXFP8": (F8E4M3, 448, (I8, UI8, F8E4M3)), "MXFP4_E2M1": (F4E2M1, 6, (F4E2M1,))}
EXPONENTS = (UI8, I8, F8E8M0, HIF8)
GROUP_AXIS = Attr("grpAxis", "axis1", ("axis0", "axis1"), "#pto<mx_group_axis {}>")
# The operand that holds the scales of each factor.
SCALES_OF = {"a": "a_scale", "b": "b_scale"}
FACTORS = (F8E4M3, F8E5M2, F4E2M1, F4E1M2)


def _along_rows(call: Call) -> bool:
    return bool(call.attrs["grpAxis"] == "axis1")


def _groups(call: Call) -> tuple[int, int]:
    src = call.tile("src")
    return (src.rows, ceil_div(src.cols, GROUP)) if _along_rows(call) else (ceil_div(src.rows, GROUP), src.cols)


def _per_group(call: Call, tile: Tile) -> Window:
    rows, cols = _groups(call)
    return tile.flat(rows * cols) if _along_rows(call) else tile.window(rows, cols)


def _exponents(call: Call, tile: Tile) -> Window:
    rows, cols = _groups(call)
    if call.attrs["interleave"]:
        return tile.window(ceil_div(rows, 2), 2 * cols)
    return _per_group(call, tile) if tile.type.rows == 1 else tile.window(rows, cols)


def _boxes(tile: Tile, rows: int, cols: int) -> Window:
    return tile.flat(align_up(rows, BOX_ROWS) * cols)


def _format_agrees(call: Call) -> Iterator[Fault]:
    name, dtype = call.attrs["quant_type"], call.tile("dst").dtype
    _, _, holders = FORMATS[name]
    if dtype not in holders:
        yield Fault("dtype", f"{name} is stored as {either(holders)}, but {ref('dst')} is {dtype}", "dst")
    elif call.attrs["interleave"] and _along_rows(call):
        yield Fault(
            "value",
            "only exponents of groups that run down the columns can be interleaved",
            "exp",
            "add `grpAxis = axis0`",
        )


def _whole_groups(call: Call) -> Iterator[Fault]:
    src = call.tile("src")
    count, lines = (src.cols, "columns") if _along_rows(call) else (src.rows, "rows")
    if count % (unit := GROUP * (2 if call.attrs["interleave"] or "boxes" in call.args else 1)):
        yield Fault("shape", f"{ref('src')} has {count} valid {lines}, which is not a multiple of {unit}", "src")


def _per_group_fits(call: Call, name: str) -> bool:
    tile, (rows, cols) = call.tile(name), _groups(call)
    is_flat = _along_rows(call) and (tile.rows, tile.cols) == (1, rows * cols)
    return is_flat or (tile.rows, tile.cols) == (rows, cols)


def _flat_scaling_bytes(call: Call) -> int:
    """The routine for exponents in one row writes whole registers of factors, and twice as many for a large f32 tile."""
    src, (rows, cols) = call.tile("src"), _groups(call)
    sizes = src.type.rows * src.type.cols, src.rows * src.type.cols
    is_unrolled = call.dtype is F32 and sizes[0] > 1024 and all(size % 256 == 0 for size in sizes)
    return align_up(rows * cols * (2 if is_unrolled else 1) * call.dtype.size, REPEAT_BYTES)


def _tiles_fit_along_rows(call: Call) -> bool:
    src, exp = call.tile("src"), call.tile("exp")
    if any(
        call.tile(name).rows > 1 and call.tile(name).cols != call.tile(name).type.cols for name in ("max", "scaling")
    ):
        return False
    if exp.type.rows > 1:
        return exp.rows > 1 and call.dtype is F32
    has_routine = call.dtype is F32 or call.attrs["quantScaleAlg"] == "ocp"
    return has_routine and src.cols == src.type.cols and call.tile("scaling").type.nbytes >= _flat_scaling_bytes(call)


def _tiles_fit_down_columns(call: Call) -> bool:
    src, exp = call.tile("src"), call.tile("exp")
    if any(call.tile(name).type.cols != src.type.cols for name in ("max", "scaling")):
        return False
    if not call.attrs["interleave"]:
        return exp.type.cols == src.type.cols
    sizes = (src.type.rows / 64, align_up(2 * src.type.cols, 32), src.rows / 64, 2 * src.cols)
    return call.dtype is not F32 and (exp.type.rows, exp.type.cols, exp.rows, exp.cols) == sizes


def _results_fit(call: Call) -> bool:
    src, dst = call.tile("src"), call.tile("dst")
    lanes, per_group = dst.dtype.lanes, ("max", "scaling", *(() if call.attrs["interleave"] else ("exp",)))
    is_like_source = (dst.rows, dst.cols * lanes, dst.type.cols * lanes) == (src.rows, src.cols, src.type.cols)
    is_padded = call.dtype is not F32 and src.cols < src.type.cols and src.rows * src.type.cols % 128
    return is_like_source and not is_padded and all(_per_group_fits(call, name) for name in per_group)


def _boxes_fit(call: Call) -> bool:
    if "boxes" not in call.args:
        return call.attrs["storeMode"] is None
    boxes, (rows, cols) = call.tile("boxes"), _groups(call)
    is_plain = _along_rows(call) and call.attrs["quant_type"] == "MXFP8" and call.attrs["quantScaleAlg"] == "ocp"
    return (
        is_plain
        and call.attrs["storeMode"] == "nz"
        and boxes.dtype.is_integer
        and boxes.rows * boxes.cols == rows * cols
    )


def _has_no_gaps(call: Call) -> bool:
    src = call.tile("src")
    return src.cols == src.type.cols or (src.rows == 1 and _along_rows(call))


def _is_not_spread(call: Call) -> bool:
    return all(tile.type.compact != 2 for _, tile in call.tiles)


_NOT_SPREAD = Demands("no tile with `compact = 2`", _is_not_spread, None)
_QUANTISING_DEMANDS = chips(
    _NOT_SPREAD,
    *fixed_valid("src", "dst", "exp", "max", "scaling", "boxes"),
    Demands(
        "{dst} with the shape of {src}, and exactly one valid element for each group in the others", _results_fit, None
    ),
    Demands(
        "{exp} in one row, with a fully valid {src} and a {scaling} of whole 256 bytes and, for over 1,024 f32, twice "
        "the size; or for f32, {exp} in rows and the others without gaps",
        _tiles_fit_along_rows,
        None,
        when=_along_rows,
    ),
    Demands(
        "all results as wide as {src} for `axis0`, and `interleave` only for 16-bit floats",
        _tiles_fit_down_columns,
        None,
        when=lambda call: not _along_rows(call),
    ),
    Demands(
        "{boxes} together with `storeMode = nz`, as one byte for each group of a plain MXFP8 call", _boxes_fit, None
    ),
    other_types(F8E8M0, HIF8, operand="exp"),
    other_types(F8E4M3, operand="dst", help="declare it as i8, and `bitcast` it afterwards"),
    Demands(
        "results without boxes",
        lambda call: not any(call.tile(name).type.is_boxed for name in ("exp", "max", "scaling")),
        None,
    ),
)


@instruction(
    In("src", own),
    Out(
        window=lambda call, tile: tile.window(call.tile("src").rows, call.tile("src").cols // tile.dtype.lanes),
        own_type=True,
    ),
    Out("exp", _exponents, own_type=EXPONENTS),
    Out("max", _per_group),
    Out("scaling", _per_group),
    Out("boxes", lambda call, tile: _boxes(tile, *_groups(call)), own_type=EXPONENTS, optional=True),
    dtypes=on(None, (*FLOATS, BF16)),
    attrs=(
        Attr("quant_type", None, tuple(FORMATS), "#pto<quant_type {}>", required=True),
        Attr("quantScaleAlg", "ocp", ("ocp", "nv"), "#pto<quant_scale_alg {}>"),
        GROUP_AXIS,
        Attr("interleave", False),
        Attr("storeMode", None, ("nd", "nz"), "#pto<vec_store_mode {}>"),
    ),
    rules=(row_major("src", "dst"), listed_types, _format_agrees),
    ptoas=_QUANTISING_DEMANDS,
    checks=(_whole_groups, runs_fit("exp", "max", "scaling", "boxes")),
    chips=chips(
        a5=[
            MayShare(
                "dst",
                "src",
                when=lambda call: call.tile("dst").address == call.tile("src").address,
                where="if they start together",
            ),
            Asserts(
                "f16 or bf16 to make MXFP4_E2M1",
                lambda call: call.dtype is not F32,
                "src",
                "convert it with `tcvt` first",
                when=lambda call: call.attrs["quant_type"] == "MXFP4_E2M1",
                code="dtype",
            ),
        ]
    ),
    example="""\
.arch a5
.arg %x : !pto.tile<32x64xf32>
.tile %fp8 : vec i8[32, 64]
.tile %exp : vec ui8[1, 64]
.tile %max : vec f32[1, 64]
.tile %scaling : vec f32[1, 128] {valid = [1, 64]}
%fp8, %exp, %max, %scaling = tquant.mx %x {quant_type = MXFP8}
""",
)
def tquant_mx(src: Array, *, quant_type: str, quantScaleAlg: str, interleave: bool, call: Call) -> list[Array]:
    """for each group of 32: max = its largest magnitude, exp = its E8M0 exponent, scaling = 2 ** (127 - exp), dst = src * scaling"""
    element, limit, _ = FORMATS[quant_type]
    (rows, cols), axis = _groups(call), int(_along_rows(call))
    largest = np.abs(src).reshape((rows, cols, GROUP) if axis else (rows, GROUP, cols)).max(axis + 1)
    exponents = shared_exponents(largest, limit, round_up=quantScaleAlg == "nv")
    scaling = (1 / scales(exponents)).astype(np.float32)
    results = {
        "dst": convert(src * scaling.repeat(GROUP, axis), F32, element).view(np.uint8),
        "exp": exponents.reshape(-1, 2, cols).swapaxes(1, 2) if interleave else exponents,
        "max": largest,
        "scaling": scaling,
    }
    if "boxes" in call.args:
        results["boxes"] = boxed(exponents)
    return [_as_stored(values, call.window(name)) for name, values in results.items()]


def _as_stored(values: Array, window: Window) -> Array:
    shaped = values.reshape(window.rows, window.cols)
    return shaped.view(window.tile.dtype.numpy) if values.itemsize == 1 else shaped


def _lines(call: Call) -> tuple[int, int]:
    """How many rows or columns of data the exponents belong to, and how many groups each has."""
    src, dst = call.tile("src"), call.tile("dst")
    return (dst.rows, dst.cols) if _along_rows(call) else (src.cols, src.rows)


def _unboxed(call: Call, tile: Tile) -> Window:
    lines, groups = _lines(call)
    return tile.flat(lines * groups)


def _whole_boxes(call: Call) -> Iterator[Fault]:
    (lines, groups), name = _lines(call), "dst" if _along_rows(call) else "src"
    if groups % 2:
        yield Fault("shape", f"exponents are boxed in pairs, but {ref(name)} has {groups} for each line of data", name)
    elif lines % BOX_ROWS and not _along_rows(call):
        yield Fault("shape", f"{ref('src')} has {lines} valid columns, which is not a multiple of {BOX_ROWS}", "src")


def _index_bytes(call: Call) -> int:
    lines, groups = _lines(call)
    return 64 + ceil_div(lines, BOX_ROWS) * groups


def _missing_rows(call: Call, tile: Tile) -> Window:
    lines, groups = _lines(call)
    return tile.flat(-lines % BOX_ROWS * groups, lines * groups)


@instruction(
    In("src", _unboxed, form=Form.RAW),
    Tmp(supply=one_row(_index_bytes)),
    Out(window=lambda call, tile: _boxes(tile, *_lines(call))),
    name="tmov",
    dtypes=on(None, (UI8, F8E8M0, HIF8)),
    attrs=(GROUP_AXIS,),
    rules=(listed_types,),
    checks=(_whole_boxes, runs_fit("src", "dst")),
    chips=chips(
        a5=[
            in_layout("src", Layout.ND),
            in_layout("dst", Layout.ZZ),
            Scratch(
                "64 bytes, and one more for each group in each 16 rows; none with `grpAxis = axis0`",
                lambda call: Area(_index_bytes(call)),
                when=_along_rows,
            ),
            Clobbers(
                "the bytes after the exponents of {src}, with zeros up to a multiple of 16 rows",
                "src",
                _missing_rows,
                "give the source room for a multiple of 16 rows",
                when=_along_rows,
            ),
        ]
    ),
    ptoas=chips(
        Spelled(joints={"tmp": ", "}),
        Wants(one_row(_index_bytes)),
        *fixed_valid("src", "dst"),
        _NOT_SPREAD,
        Demands("{src} valid in all its columns, or one row along `axis1`", _has_no_gaps, "src"),
        Demands(
            "as many valid elements in {dst} as in {src}",
            lambda call: call.tile("src").rows * call.tile("src").cols == call.tile("dst").rows * call.tile("dst").cols,
            "dst",
        ),
    ),
    generic=("src", "dst", "tmp"),
    example="""\
.arch a5
.arg %exp : !pto.tile<16x32xui8>
.tile %boxes : vec ui8[16, 32] {layout = zz}
%boxes = tmov %exp {grpAxis = axis1}
""",
)
def _box_exponents(src: Array, *, call: Call) -> Array:
    """the bytes of dst = the MX exponents of src in boxes of 16 x 2; with `grpAxis = axis0`, those of src transposed"""
    lines, groups = _lines(call)
    exponents = src.view(np.uint8)
    return boxed(exponents.reshape(lines, groups) if _along_rows(call) else exponents.reshape(groups, lines).T).view(
        src.dtype
    )


def _depth_groups(call: Call) -> int:
    return ceil_div(call.tile("a").cols * call.dtype.lanes, GROUP)


def _scale(name: str, window: WindowRule) -> Operand:
    return In(name, window, (Space.SCALING,), own_type=(F8E8M0, *FLOATS, BF16))


LEFT_SCALE = _scale("a_scale", lambda call, tile: tile.window(call.tile("a").rows, _depth_groups(call)))
RIGHT_SCALE = _scale("b_scale", lambda call, tile: tile.window(_depth_groups(call), call.tile("b").cols))
SCALED = (LEFT, LEFT_SCALE, RIGHT, RIGHT_SCALE)


def _factors_pair(call: Call) -> Iterator[Fault]:
    a, b = call.tile("a"), call.tile("b")
    partners = [dtype for dtype in FACTORS if dtype.lanes == a.dtype.lanes]
    if b.dtype not in partners:
        yield Fault(
            "dtype", f"`{call.op.name}` multiplies {a.dtype} by {either(partners)}, but {ref('b')} is {b.dtype}", "b"
        )
    elif a.dtype.lanes == 2 and call.tile("a_scale").type.cols == a.type.cols // GROUP:
        message = f"{ref('a_scale')} has a scale for each {GROUP} columns of {ref('a')}, but a column of {a.dtype} is a pair of values"
        help = f"ptoasm counts pairs along k in every space, so it needs a scale for each {GROUP // 2} columns"
        yield Fault("unsupported", message, "a_scale", help)


def _scales_are_exponents(call: Call) -> Iterator[Fault]:
    for name in ("a_scale", "b_scale"):
        if (dtype := call.tile(name).dtype) is not F8E8M0:
            message = f"the cube reads each byte of {ref(name)} as {F8E8M0}, although ptoas accepts {dtype}"
            yield Fault("dtype", message, name, severity="warning")
            return


def _scales_lie_with_factors(call: Call) -> Iterator[Fault]:
    for factor, name in SCALES_OF.items():
        has, wanted = call.tile(name).address, call.tile(factor).address // MX_ADDRESS_RATIO
        if has != wanted and call.tile(name).dtype is F8E8M0:
            message = f"the cube looks for the scales of {ref(factor)} at {wanted:#x}, but {ref(name)} lies at {has:#x}"
            note = f"it is not told where scales lie: it divides the address of their factor by {MX_ADDRESS_RATIO}"
            help = f"bind them with `tget_scale_addr` before they are filled, or at {wanted:#x}"
            yield Fault("misaligned", message, name, help, note=note, needs_given_address=True)


def _scaled(values: Panel, factors: Array, name: str, axis: int, call: Call) -> Array:
    """The values times their groups' scales, in f64: one may leave the range of f32 although the product does not."""
    decoded = decode(values.raw(), call.tile(name).dtype, axis)
    groups = np.arange(decoded.shape[axis]) // GROUP
    scaled: Array = decoded * factors.astype(np.float64).take(groups, axis)
    return scaled


def _multiply(a: Panel, a_scale: Array, b: Panel, b_scale: Array, start: Panel | None = None, *, call: Call) -> Panel:
    product = _scaled(a, a_scale, "a", 1, call) @ _scaled(b, b_scale, "b", 0, call)
    return Panel((product if start is None else product + start.raw()).astype(call.tile("dst").dtype.numpy))


def _accumulate(acc: Panel, a: Panel, a_scale: Array, b: Panel, b_scale: Array, *, call: Call) -> Panel:
    return _multiply(a, a_scale, b, b_scale, acc, call=call)


def _product_example(stem: str, form: str, rows: int) -> str:
    depth = 64 if rows > 1 else 512
    operands = {
        "a": ("left", f"f8E4M3FN[{rows}, {depth}]", ""),
        "a_scale": ("scaling", f"f8E8M0[{rows}, {depth // GROUP}]", ""),
        "b": ("right", f"f8E4M3FN[{depth}, 32]", ""),
        "b_scale": ("scaling", f"f8E8M0[{depth // GROUP}, 32]", " {layout = nn}"),
        **({"bias": ("bias", "f32[1, 32]", "")} if form == ".bias" else {}),
    }
    lines = [".arch a5"]
    for name, (space, shape, options) in operands.items():
        lines += [
            f".arg {name.upper()} : in {shape}",
            f".tile %{name}_l1 : mat {shape}{options}",
            f".tile %{name} : {space} {shape}{options}",
            f"%{name}_l1 = tload {name.upper()}",
            f"%{name} = tmov %{name}_l1",
        ]
    listed = ", ".join(f"%{name}" for name in operands)
    last = (
        [f"%c = {stem} {listed}", f"%c = {stem}.acc %c, {listed}"]
        if form == ".acc"
        else [f"%c = {stem}{form} {listed}"]
    )
    return "\n".join([*lines, *last, ""])


_SCALED_PRODUCT: dict[str, Any] = {**PRODUCT, "dtypes": on(None, FACTORS), "rules": (*PRODUCT_RULES, _factors_pair)}


def _scales_fit(call: Call) -> bool:
    a, b, left, right = (call.tile(name).type for name in ("a", "b", "a_scale", "b_scale"))
    lanes = call.dtype.lanes
    groups = None if a.valid_cols is None else ceil_div(a.valid_cols * lanes, GROUP)
    valid = (
        (left.valid_rows, a.valid_rows),
        (left.valid_cols, groups),
        (right.valid_rows, groups),
        (right.valid_cols, b.valid_cols),
    )
    rows, depth = (
        (a.valid_rows, groups) if call.op.name.startswith("tgemv") else (a.rows, ceil_div(a.cols * lanes, GROUP))
    )
    shapes = (left.rows, rows), (left.cols, depth), (right.rows, depth), (right.cols, b.cols)
    return all(agree(*pair) for pair in (*valid, *shapes)) and left.fractal == right.fractal == 32


_SCALES_FIT = Demands(
    f"{{a_scale}} as m x k / {GROUP} and {{b_scale}} as k / {GROUP} x n, in shape and in valid region",
    _scales_fit,
    None,
)
_SCALE_FACTS = (
    Asserts(
        f"{{a}} with room for a multiple of {2 * GROUP} values in a row",
        lambda call: call.tile("a").type.cols * call.dtype.lanes % (2 * GROUP) == 0,
        "a",
        "widen it, and keep the depth as its valid region",
    ),
    in_layout("a_scale", Layout.ZZ),
    in_layout("b_scale", Layout.NN),
    Checked(f"scales of type {F8E8M0}", _scales_are_exponents),
    Checked(
        f"each tile of scales at the address of its factor divided by {MX_ADDRESS_RATIO}", _scales_lie_with_factors
    ),
    Pitch("the boxes of {b_scale} are packed for the valid k", packed_window, "b_scale"),
    Pitch(
        "the boxes of {a_scale}, if it has several rows, are packed for the valid k",
        packed_window,
        "a_scale",
        when=lambda call: call.tile("a_scale").type.rows > 1,
    ),
)
_SUM = "the sum over k of a[i, k] * a_scale[i, k / 32] * b[k, j] * b_scale[k / 32, j]"

for _stem, _rows, _note in (("tmatmul.mx", 16, ""), ("tgemv.mx", 1, "; a is one row")):
    for _form, _body, _meaning, _operands in (
        ("", _multiply, _SUM, SCALED),
        (".acc", _accumulate, f"acc + {_SUM}, where acc is dst", (ACC, *SCALED)),
        (".bias", _multiply, f"bias[0, j] + {_SUM}", (*SCALED, BIAS)),
    ):
        _example = _product_example(_stem, _form, _rows)
        define(
            _stem + _form,
            _body,
            f"dst[i, j] = {_meaning}{_note}",
            (*_operands, SUM),
            chips=product_facts(_stem + _form, *_SCALE_FACTS),
            ptoas=product_demands(_stem + _form, _SCALES_FIT),
            example=_example,
            **_SCALED_PRODUCT,
        )
