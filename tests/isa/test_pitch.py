"""The cube's pitch: which short tiles are read where they were written, and what assembly infers for them."""

import ml_dtypes
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support.assembling import assembled
from support.instructions import exact, sample, verdicts
from support.kernels import kernel

SIDE = 64
SIDES = st.sampled_from((1, 7, 16, 17, 32, 40, 49, 64))
FEW = settings(max_examples=25)


def product(dtype, m, k, n, left="", right="", acc="", resize=""):
    """A product in tiles of 64 x 64. With `resize` the tiles in mat get their valid regions from statements."""
    sums = "i32" if dtype == "i8" else "f32"
    a, b = ("", "") if resize else (f"{{valid = [{m}, {k}]}}", f", valid = [{k}, {n}]")
    return f"""
        .arg x : in {dtype}[{m}, {k}]
        .arg w : in {dtype}[{k}, {n}] dn
        .arg y : out {sums}[{m}, {n}]
        .tile am : mat {dtype}[{SIDE}, {SIDE}] {a}
        .tile bm : mat {dtype}[{SIDE}, {SIDE}] {{layout = zn{b}}}
        {resize}
        am = tload x
        bm = tload w
        l = tmov am : left {dtype}[{SIDE}, {SIDE}] {left}
        r = tmov bm : right {dtype}[{SIDE}, {SIDE}] {right}
        c = tmatmul l, r {acc and f": acc {sums}[{SIDE}, {SIDE}] {acc}"}
        tstore c, y
    """


def assert_multiplies(loaded, dtype, m, k, n):
    x, w = sample(dtype, (m, k), -3, 3), sample(dtype, (k, n), -3, 3, seed=1)
    np.testing.assert_array_equal(loaded.run(x=x, w=w)["y"].reshape(m, n), exact(x).dot(exact(w)))


def boxes(size, side):
    return -(-size // side)


@FEW
@given(st.sampled_from(("a3", "a5")), st.sampled_from(("f16", "f32", "i8")), SIDES, SIDES, SIDES, st.integers(0, 7))
def test_a_short_tile_needs_compact_just_where_it_has_a_second_line_of_boxes(arch, dtype, m, k, n, choice):
    depth = {"f16": 16, "f32": 8, "i8": 32}[dtype]
    # For left, right and acc: the boxes in a line and in a whole tile's line, and the number of lines.
    lines = [
        (boxes(k, depth), SIDE // depth, boxes(m, 16)) if arch == "a3" else (boxes(m, 16), 4, boxes(k, depth)),
        (boxes(n, 16), 4, boxes(k, depth)),
        (boxes(m, 16), 4, boxes(n, 16)),
    ]
    compact = [choice >> bit & 1 for bit in range(3)]
    wrong = any(not packed and has < whole and count > 1 for packed, (has, whole, count) in zip(compact, lines))
    options = [f"{{valid = {valid}, compact = {c}}}" for valid, c in zip(([m, k], [k, n], [m, n]), compact)]
    text = product(dtype, m, k, n, *options)
    assert set(verdicts(text, arch)) == ({"error shape"} if wrong else set())
    if not wrong:
        assert_multiplies(kernel(text, arch=arch), dtype, m, k, n)


@FEW
@given(st.sampled_from(("a3", "a5")), st.sampled_from(("f16", "f32", "i8")), SIDES, SIDES, SIDES, st.booleans())
def test_inferred_tiles_are_right_on_the_chip_also_after_asm(arch, dtype, m, k, n, resized):
    resize = f"set_validshape am, {m}, {k}\nset_validshape bm, {k}, {n}" if resized else ""
    text = product(dtype, m, k, n, resize=resize)
    for form in (text, assembled(text, arch=arch)):
        assert verdicts(form, arch) == []
        assert_multiplies(kernel(form, arch=arch), dtype, m, k, n)


def test_a_load_into_boxes_fills_its_last_box_with_zeros():
    text = """
        .arg x : in f16[16, 16]
        .tile m : mat f16[16, 16]
        m = tload x
        set_validshape m, 16, 5
        m = tload x
        set_validshape m, 16, 16
        l = tmov m : left f16[16, 16]
    """
    x = sample("f16", (16, 16))
    np.testing.assert_array_equal(kernel(text, arch="a3").run(x=x)["l"], np.where(np.arange(16) < 5, x, 0))


def test_scales_are_loaded_from_boxes():
    text = """
        .arg s : in f8E8M0[128]
        .view a : f8E8M0[1, 2, 2, 16, 2] mx_a_zz = s
        .view b : f8E8M0[1, 2, 2, 16, 2] mx_b_nn = s
        sa = tload a[:, :, :, :, :] : mat f8E8M0[32, 4]
        sb = tload b[:, :, :, :, :] : mat f8E8M0[4, 32] {layout = nn}
    """
    result = kernel(text, arch="a5").run(s=np.arange(128, dtype=np.uint8).view(ml_dtypes.float8_e8m0fnu))
    want = [[line // 16 * 64 + group // 2 * 32 + line % 16 * 2 + group % 2 for group in range(4)] for line in range(32)]
    assert result["sa"].view(np.uint8).tolist() == result["sb"].T.view(np.uint8).tolist() == want


def test_a_window_of_rows_becomes_boxes():
    text = """
        .arg x : in f16[32, 48]
        t = tload x
        boxes = textract.nz t[3, 5] : vec f16[16, 32] {layout = nz}
    """
    x = sample("f16", (32, 48))
    for arch in ("a3", "a5"):
        np.testing.assert_array_equal(kernel(text, arch=arch).run(x=x)["boxes"], x[3:19, 5:37])
