"""`timg2col`, its tiles and its registers."""

import runpy

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.assembling import assembled, assert_same_bits, running_compiler
from support.kernels import PROGRAMS, codes, kernel, source

import ptoasm
from ptoasm.api.disassemble import disassemble
from ptoasm.api.kernel import Options

compiler = pytest.fixture(running_compiler, scope="module", name="compiler")


def unfolded(image, filter, stride=(1, 1), dilation=(1, 1), pad=(0, 0, 0, 0), value=0):
    """The matrix of an image [1, C1, H, W, C0], cut out of the padded image window by window."""
    padded = np.pad(image[0], ((0, 0), pad[2:], pad[:2], (0, 0)), constant_values=value)
    reach = [(taps - 1) * step + 1 for taps, step in zip(filter, dilation)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, (1, 2))
    windows = windows[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]
    return windows.transpose(1, 2, 0, 4, 5, 3).reshape(windows.shape[1] * windows.shape[2], -1)


def shown(lines, arch="a3", rows=16, cols=32, shape="1, 2, 5, 6, 16"):
    """A kernel whose result is the tile `patches`, by way of a product with the unit matrix."""
    return f"""
.arch {arch}
.arg image : in f16[{shape}]
.arg unit : in f16[{cols}, {cols}]
.arg out : out f32[{rows}, {cols}]
.arg pick : i32 = 0
.tile map : mat f16[{shape}]
.tile ones : mat f16[{cols}, {cols}]
.tile patches : left f16[32, {cols}] {{valid = [{rows}, {cols}], compact = 1}}
.tile right : right f16[{cols}, {cols}]
map = tload image
ones = tload unit
right = tmov ones
{lines}
product = tmatmul patches, right
tstore product, out[0, 0]
"""


IMAGE = np.arange(960, dtype=np.float16).reshape(1, 2, 5, 6, 16)
GIVEN = {"image": IMAGE, "unit": np.eye(32, dtype=np.float16)}
PAIR = st.tuples(st.integers(1, 3), st.integers(1, 2))


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.sampled_from(["a3", "a5", "cpu"]), PAIR, PAIR, PAIR, st.tuples(*[st.integers(0, 2)] * 4), st.data())
def test_unfolding(arch, filter, stride, dilation, pad, data):
    matrix = unfolded(IMAGE, filter, stride, dilation, pad, -2)
    row, col = data.draw(st.integers(0, len(matrix) - 1)), 16 * data.draw(st.integers(0, matrix.shape[1] // 16 - 2))
    rows = min(32, len(matrix) - row)
    assume(rows > 1)
    options = f"filter = {list(filter)}, stride = {list(stride)}, dilation = {list(dilation)}, pad = {list(pad)}"
    text = shown(f"patches = timg2col map[{row}, {col}] {{{options}, pad_value = -2}}", arch, rows)
    assert np.array_equal(kernel(text).run(GIVEN)["out"], matrix[row : row + rows, col : col + 32])


BY_REGISTERS = """
set_fmatrix 5, 6, 1, 1, 1, 1
set_fmatrix 5, 6, 2, 0, 0, 0 {registers = b}
set_img2col_padding 3
set_img2col_padding 7 {registers = b}
if pick == 1 {
    set_fmatrix 5, 6, 0, 2, 2, 0
}
patches = timg2col map[0, 0] {filter = [3, 3], registers = %s}
"""


@pytest.mark.parametrize(
    ("arch", "bank", "pick", "pad", "value"),
    [
        ("a5", "a", 0, (1, 1, 1, 1), 3),
        ("a5", "a", 1, (0, 2, 2, 0), 3),
        ("a5", "b", 1, (2, 0, 0, 0), 7),
        ("a3", "a", 0, (1, 1, 1, 1), 7),
    ],
)
def test_registers(arch, bank, pick, pad, value):
    text, expected = shown(BY_REGISTERS % bank, arch), unfolded(IMAGE, (3, 3), pad=pad, value=value)[:16, :32]
    for form in (text, disassemble(source(text), Options()).text):
        assert np.array_equal(kernel(form).run(GIVEN, pick=pick)["out"], expected)


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ("patches = timg2col map[0, 0] {registers = a}", "uninit"),
        ("set_fmatrix 5, 6\npatches = timg2col map[0, 0] {registers = b}", "uninit"),
        ("if pick == 1 { set_fmatrix 5, 6 }\npatches = timg2col map[0, 0] {registers = a}", "uninit"),
        ("set_fmatrix 4, 6\npatches = timg2col map[0, 0] {registers = a}", "shape"),
        ("patches = timg2col map[0, 16]", "bounds"),
        ("patches = timg2col map[30, 0]", "bounds"),
        ("patches = timg2col map[0, 8] {filter = [2, 2]}", "misaligned"),
        ("patches = timg2col map[0, 0] {filter = [6, 1]}", "shape"),
        ("patches = timg2col map[0, 0] {stride = [0, 1]}", "value"),
        ("patches = timg2col map[0, 0] {filter = 3}", "value"),
        ("patches = timg2col ones[0, 0]", "shape"),
        (".tile other : mat f16[1, 2, 5, 6, 16]\npatches = timg2col other[0, 0]", "uninit"),
        (".tile other : mat f16[1, 2, 5, 6, 8]\npatches = timg2col map[0, 0]", "shape"),
        (".tile other : mat f16[2, 1, 5, 6, 16]\npatches = timg2col other[0, 0]", "unsupported"),
        (".sync manual\npatches = timg2col map[0, 0]", "race"),
    ],
)
def test_faults(lines, code):
    assert code in codes(shown(lines), {"pick": 0})


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_assembled(arch, compiler):
    text = shown(BY_REGISTERS % "b", arch)
    ir = assembled(text)
    assert "TIMG2COL" in compiler(ir)
    assert_same_bits(text, ir, [GIVEN])
    assert_same_bits(text, disassemble(source(ir), Options()).text, [GIVEN])


def test_margins_that_are_computed_have_no_form_in_ir():
    with pytest.raises(ptoasm.PtoError, match="as constants"):
        assembled(shown(BY_REGISTERS % "a"))


@pytest.mark.parametrize("sizes", [{}, {"STRIDE": 2, "MARGIN": 0}, {"TAPS": 1, "BASE_M": 32}])
def test_the_bundled_program(sizes):
    loaded = ptoasm.load(PROGRAMS / "conv2d.pto", {"IMAGES": 2, "H": 9, "W": 11, "C_IN": 32, "C_OUT": 32, **sizes})
    rng = np.random.default_rng(0)
    given = {name: rng.integers(-4, 5, loaded.arguments[name].shape).astype(np.float16) for name in "xw"}
    golden = runpy.run_path(str(PROGRAMS / "golden" / "conv2d.py"))["golden"]
    assert np.array_equal(loaded.run(given)["y"], golden(**given, **loaded.constants)["y"])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("a_auto", "b_auto", []),
        ("a_auto", "a_manual", ["uninit"]),
        ("a_auto", "c_auto", ["name"]),
        ("transpose=false", "transpose=true", ["unsupported"]),
        ("repeat_time=1", "repeat_time=2", ["unsupported"]),
        ("filter_h=", "filter_x=", ["name"]),
        ("pad_list=1x1x1x1", "pad_list=1x1", ["syntax"]),
        ("channel_size=32", "channel_size=48", ["shape"]),
    ],
)
def test_settings_in_ir(old, new, expected):
    ir = assembled(shown("patches = timg2col map[0, 0] {filter = [3, 3], pad = [1, 1, 1, 1]}"))
    assert old in ir
    assert codes(ir.replace(old, new))[:1] == expected
