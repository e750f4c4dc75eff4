"""Quantisation to integers and to the MX formats, and products of MX tiles."""

import math

import ml_dtypes
import numpy as np
import pytest
from support.instructions import RAGGED, Tile, assert_holds, blank, each, exact, faults, run, sample
from support.kernels import codes, kernel

ROWS, COLS = RAGGED
LANGUAGES = ("assembly", "custom", "generic")
E4M3, E5M2, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn


def column(seed):
    return Tile(sample("f32", (32, 1), -30, 30, seed), (ROWS, 1))


def pairs(values):
    nibbles = values.astype(E2M1).view(np.uint8)
    return nibbles[:, ::2] + 16 * nibbles[:, 1::2]


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_quantise_multiplies_rounds_and_clamps(language, arch):
    src, scale, offset = Tile(sample("f32")), column(1), column(2)
    how = {"language": language, "src": src, "scale": scale}
    dst = run(
        arch, "tquant", ["src", "scale"], attrs="{quant_type = #pto.quant_type<INT8_SYM>}", **how, dst=blank("i8")
    )
    assert_holds(dst, each(lambda x, s: min(max(round(x * s), -128), 127), src.live, scale.live))
    how |= {"offset": offset, "dst": blank("ui8"), "attrs": "{quant_type = #pto.quant_type<INT8_ASYM>}"}
    dst = run(arch, "tquant", ["src", "scale", "offset"], **how)
    assert_holds(dst, each(lambda x, s, o: min(max(round(x * s + o), 0), 255), src.live, scale.live, offset.live))


@pytest.mark.parametrize(("mode", "dtype", "fault"), [("INT8_SYM", "ui8", "dtype"), ("INT8_ASYM", "ui8", "syntax")])
def test_quantise_mode_must_fit_the_operands(mode, dtype, fault):
    tiles = {"src": Tile(sample("f32")), "scale": column(1), "dst": blank(dtype)}
    assert faults("a3", "tquant", ["src", "scale"], attrs=f"{{quant_type = {mode}}}", **tiles) == [f"error {fault}"]


@pytest.mark.parametrize(("arch", "found"), [("a3", ["overlap"]), ("a5", [])])
def test_a3_destroys_what_it_quantises(arch, found):
    text = """
        .arg x : !pto.tile<8x32xf32>
        .arg scale : !pto.tile<8x1xf32>
        q = tquant x, scale {quant_type = INT8_SYM}
        y = tabs x
    """
    assert codes(text, arch=arch) == found


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("dtype", ["i8", "i16"])
def test_dequantise_takes_column_zero(language, dtype):
    src, scale, offset = (
        Tile(sample(dtype, low=-128, high=127)),
        Tile(sample("f32", seed=1)),
        Tile(sample("f32", seed=2)),
    )
    tiles = {"src": src, "scale": scale, "offset": offset, "dst": blank("f32")}
    dst = run("a3", "tdequant", ["src", "scale", "offset"], language=language, **tiles)
    assert_holds(dst, (src.live - offset.live[:, :1]) * scale.live[:, :1])


def exponent(largest, limit, rule):
    if rule == "ocp":
        return math.floor(math.log2(largest)) - math.floor(math.log2(limit))
    return math.ceil(math.log2(largest / limit))


def spread_out(dtype, shape):
    values = np.random.default_rng(0).normal(size=shape) * 2.0 ** sample("i32", (shape[0], 1))
    return values.astype(sample(dtype).dtype)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("dtype", "rule"), [("f32", "ocp"), ("f32", "nv"), ("bf16", "ocp")])
def test_mx_quantise_along_rows(language, dtype, rule):
    src = Tile(spread_out(dtype, (32, 96)), (5, 64))
    flat = {name: blank(dtype, (1, 128), (1, 10)) for name in ("most", "scaling")}
    targets = {"dst": blank("ui8", valid=(5, 64)), "shared": blank("ui8", valid=(5, 2)), **flat}
    attrs = f"{{quant_type = #pto.quant_type<MXFP8>, quantScaleAlg = #pto.quant_scale_alg<{rule}>}}"
    dst, shared, most, scaling = run("a5", "tquant.mx", ["src"], targets, attrs, language, src=src, **targets)
    largest = np.array([[max(abs(row[at : at + 32])) for at in (0, 32)] for row in src.live])
    powers = each(lambda value: exponent(value, 448, rule), largest).astype(int)
    assert_holds(shared, powers + 127)
    assert_holds(most, largest.reshape(1, 10))
    assert_holds(scaling, 2.0 ** -powers.reshape(1, 10))
    assert_holds(dst, np.clip(src.live / 2.0 ** powers.repeat(32, 1), -448, 448).astype(E4M3).view(np.uint8))


@pytest.mark.parametrize("interleave", [False, True])
def test_mx_quantise_down_columns_to_fp4(interleave):
    text = f"""
        .arch a5
        .arg x : !pto.tile<64x64xbf16>
        .tile fp4 : vec f4E2M1x2[64, 32]
        .tile shared : vec f8E8M0{[1, 128] if interleave else [2, 64]}
        .tile most : vec bf16[2, 64]
        .tile scaling : vec bf16[2, 64]
        fp4, shared, most, scaling = tquant.mx x {{quant_type = MXFP4_E2M1, grpAxis = axis0, interleave = {int(interleave)}}}
    """
    x = spread_out("bf16", (64, 64))
    result = kernel(text).run(x=x)
    largest = np.array([abs(exact(x[at : at + 32])).max(0) for at in (0, 32)])
    scale = 2.0 ** each(lambda value: exponent(value, 6, "ocp"), largest).astype(int)
    assert exact(result["shared"]).ravel().tolist() == (scale.T if interleave else scale).ravel().tolist()
    np.testing.assert_array_equal(result["fp4"], pairs(np.clip(exact(x) / scale.repeat(32, 0), -6, 6)))


def test_mx_quantise_of_zero_infinity_and_nan():
    src = Tile(np.float32([[0], [np.inf], [np.nan]]).repeat(32, 1), None)
    flat = {name: blank(dtype, (1, 32), (1, 3)) for name, dtype in (("shared", "ui8"), ("most", "f32"), ("by", "f32"))}
    targets = {"dst": blank("ui8", (3, 32), None), **flat}
    dst, shared, *_ = run("a5", "tquant.mx", ["src"], targets, "{quant_type = MXFP8}", src=src, **targets)
    assert_holds(shared, [[0, 247, 255]])
    np.testing.assert_array_equal(exact(dst.view(E4M3)[:, 0]), [0, 448, np.nan])


@pytest.mark.parametrize(("axis", "lines"), [("axis1", 20), ("axis0", 32)])
def test_exponents_are_boxed_for_the_cube(axis, lines):
    shape = "1x128" if axis == "axis1" else "4x32"
    text = f"""
        !plain = !pto.tile_buf<vec, {shape}xui8>
        !storage = !pto.tile_buf<vec, 1x128xui8>
        !boxes = !pto.tile_buf<vec, 32x4xui8, valid={lines}x4, slayout=row_major>
        !in = !pto.partition_tensor_view<{shape}xui8>
        !out = !pto.partition_tensor_view<1x128xui8>
        func.func @box(%x: !in, %y: !out) {{
          %plain = pto.alloc_tile : !plain
          %tmp = pto.alloc_tile : !storage
          %storage = pto.alloc_tile : !storage
          %boxes = pto.treshape %storage : !storage -> !boxes
          pto.tload ins(%x : !in) outs(%plain : !plain)
          pto.tmov ins(%plain : !plain, %tmp : !storage) outs(%boxes : !boxes) {{grpAxis = #pto<mx_group_axis {axis}>}}
          pto.tstore ins(%storage : !storage) outs(%y : !out)
          return
        }}
    """
    x = np.arange(1, 129, dtype=np.uint8)
    wanted = [
        0 if line >= lines else x[4 * line + group if axis == "axis1" else 32 * group + line]
        for block, pair, row, lane in np.ndindex(2, 2, 16, 2)
        for line, group in [(16 * block + row, 2 * pair + lane)]
    ]
    assert kernel(text, arch="a5").run(x=x.reshape(-1, 128 if axis == "axis1" else 32))["y"].ravel().tolist() == wanted


def product_kernel(rows, depth, left, right, lines, groups=4):
    """`depth` counts elements, and the tiles have room for `128 // lanes` of them."""
    room = 64 if "x2" in left else 128
    height = 1 if rows == 1 else 16
    tiles = {
        "a": ("left", left, (rows, depth), (height, 512 if rows == 1 else room), ""),
        "b": ("right", right, (depth, 29), (room, 32), ""),
        "sa": ("scaling", "f8E8M0", (rows, groups), (height, groups), ""),
        "sb": ("scaling", "f8E8M0", (groups, 29), (groups, 32), ", layout = nn"),
        "bias": ("bias", "f32", (1, 29), (1, 32), ""),
    }
    text = [".arch a5", f".arg C : out f32[{rows}, 29]"]
    for name, (space, dtype, valid, shape, options) in tiles.items():
        kind = f"{dtype}{list(shape)} {{valid = {list(valid)}{options}}}"
        stored = shape if space == "scaling" else valid
        text += [f".arg {name.upper()} : in {dtype}{list(stored)}", f".tile {name}1 : mat {kind}"]
        text += [f".tile {name} : {space} {kind}", f"{name}1 = tload {name.upper()}", f"{name} = tmov {name}1"]
    return "\n".join([*text, *lines, "tstore c, C"])


def in_boxes(scales):
    """The scales of each line, as they lie in global memory: in boxes of 16 lines by 2 scales."""
    lines, groups = scales.shape
    boxes = np.ndindex(-(-lines // 16), groups // 2, 16, 2)
    flat = [scales[min(16 * box + line, lines - 1), 2 * pair + half] for box, pair, line, half in boxes]
    return np.reshape(flat, (-1, groups))


@pytest.mark.parametrize(("stem", "rows"), [("tmatmul.mx", 11), ("tgemv.mx", 1)])
@pytest.mark.parametrize("form", ["", ".acc", ".bias"])
@pytest.mark.parametrize("bits", [8, 4])
def test_scaled_products(stem, rows, form, bits):
    a, b = (sample("f32", shape, -4, 4).astype(E2M1).astype(float) for shape in ((rows, 110), (110, 29)))
    # Each factor alone is outside the range of f32.
    sa, sb = 2.0 ** sample("i32", (rows, 4), 125, 127), 2.0 ** sample("i32", (4, 29), -127, -125)
    bias = sample("f32", (1, 29))
    lines = {
        "": [f"c = {stem} a, sa, b, sb"],
        ".acc": [f"c = {stem} a, sa, b, sb", f"c = {stem}.acc c, a, sa, b, sb"],
        ".bias": [f"c = {stem}.bias a, sa, b, sb, bias"],
    }[form]
    if bits == 8:
        text, factors = product_kernel(rows, 110, "f8E4M3FN", "f8E5M2", lines), (a.astype(E4M3), b.astype(E5M2))
    else:
        text, factors = product_kernel(rows, 55, "f4E2M1x2", "f4E2M1x2", lines), (pairs(a), pairs(b.T).T)
    stored = {"SA": sa if rows == 1 else in_boxes(sa), "SB": in_boxes(sb.T).reshape(4, 32)}
    scales = {name: values.astype(ml_dtypes.float8_e8m0fnu) for name, values in stored.items()}
    result = kernel(text).run(A=factors[0], B=factors[1], BIAS=bias, **scales)
    product = sum(np.outer(a[:, k] * sa[:, k // 32], b[k] * sb[k // 32]) for k in range(110))
    np.testing.assert_allclose(result["C"], {"": product, ".acc": 2 * product, ".bias": product + bias}[form], 1e-6)


def test_scaled_products_that_cannot_run():
    line = ["c = tmatmul.mx a, sa, b, sb"]
    assert codes(product_kernel(16, 64, "f4E2M1x2", "f8E5M2", line)) == ["dtype"]
    assert codes(product_kernel(16, 64, "f4E2M1x2", "f4E1M2x2", line, groups=2))[0] == "unsupported"
    assert codes(product_kernel(16, 128, "f8E5M2", "f8E5M2", line, groups=2))[0] == "shape"


def test_zeros_complete_the_last_group_of_16_bit_floats():
    src = Tile(spread_out("bf16", (4, 64)), (3, 41))
    flat = {name: blank("bf16", (1, 128), (1, 6)) for name in ("most", "scaling")}
    targets = {"dst": blank("ui8", (4, 64), (3, 64)), "shared": blank("ui8", (1, 32), (1, 6)), **flat}
    dst, shared, *_ = run("a5", "tquant.mx", ["src"], targets, "{quant_type = MXFP8}", src=src, **targets)
    largest = np.array([[max(abs(row[:32])), max(abs(row[32:]))] for row in src.live])
    powers = each(lambda value: exponent(value, 448, "ocp"), largest).astype(int)
    assert_holds(shared, powers.reshape(1, 6) + 127)
    scaled = np.hstack([src.live, np.zeros((3, 23))]) / 2.0 ** powers.repeat(32, 1)
    assert_holds(dst, np.clip(scaled, -448, 448).astype(E4M3).view(np.uint8))


@pytest.mark.parametrize(("dtype", "width"), [("f32", 64), ("bf16", 96)])
def test_other_partial_groups_are_refused(dtype, width):
    flat = {name: blank(dtype, (1, 128), (1, 6)) for name in ("most", "scaling")}
    targets = {"dst": blank("ui8", (4, width), (3, 41)), "shared": blank("ui8", (1, 32), (1, 6)), **flat}
    src = Tile(sample(dtype, (4, width)), (3, 41))
    assert faults("a5", "tquant.mx", ["src"], targets, "{quant_type = MXFP8}", src=src, **targets) == ["error shape"]
