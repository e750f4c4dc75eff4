"""`tcvt` and the rounding under it, against exact fractions."""

import math
from bisect import bisect_right
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.instructions import Tile, assert_holds, blank, each, faults, run, sample
from support.kernels import codes, kernel

from ptoasm.machine.dtypes import BF16, DTYPES, F4E1M2, F4E2M1, F16, F32, HIF8, I4X2
from ptoasm.machine.float_tables import decode
from ptoasm.machine.rounding import convert

MODES = ("RINT", "ROUND", "FLOOR", "CEIL", "TRUNC", "ODD", "NONE")
# Fraction bits, the lowest normal exponent, the largest value, and what lies beyond it.
FORMATS = {
    "f32": (23, -126, (2 - Fraction(1, 2**23)) * 2**127, math.inf),
    "bf16": (7, -126, (2 - Fraction(1, 2**7)) * 2**127, math.inf),
    "f16": (10, -14, 65504, math.inf),
    "f8e5m2": (2, -14, 57344, math.inf),
    "f8e4m3fn": (3, -6, 448, math.nan),
}
modes = st.sampled_from(MODES)
# Few significant bits make ties and near-ties common.
dyadic = st.builds(math.ldexp, st.integers(-(2**12), 2**12), st.integers(-30, 20) | st.integers(-149, 115))
singles = dyadic | st.floats(width=32, allow_nan=False, allow_infinity=False)


def whole(value, mode):
    down, up = math.floor(value), math.ceil(value)
    away = up if value > 0 else down
    return {
        "RINT": round(value),
        "ROUND": away if value - down == Fraction(1, 2) else round(value),
        "FLOOR": down,
        "CEIL": up,
        "TRUNC": math.trunc(value),
        "ODD": down if down % 2 else up,
    }[mode]


def nearest_float(value, name, mode, saturate):
    bits, lowest, largest, beyond = FORMATS[name]
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    unit = Fraction(2) ** (max(exponent, lowest) - bits)
    rounded = whole(value / unit, mode) * unit
    if abs(rounded) <= largest:
        return float(rounded)
    inwards = mode in ("TRUNC", "ODD", "FLOOR" if value > 0 else "CEIL")
    return math.copysign(largest if saturate or inwards else beyond, value)


def fitted(number, dtype, saturate):
    span = 2**dtype.bits
    low = -span // 2 if dtype.name[0] == "i" else 0
    return min(max(number, low), low + span - 1) if saturate else (number - low) % span + low


def converted(value, source, target, mode, saturate):
    values = np.array([[value, value]], source.numpy if source.is_integer else np.float32)
    with np.errstate(all="ignore"):
        return convert(values, source, target, mode, saturate)


def together_and_alone(numbers, source, target, mode, saturate):
    """One value out of range sends a whole tile down the general path, which must agree with the fast ones."""
    values = np.array(numbers, source.numpy)
    with np.errstate(all="ignore"):
        together = convert(values, source, target, mode, saturate)
        alone = [convert(one, source, target, mode, saturate) for one in values[:, None]]
    assert np.concatenate(alone).tobytes() == together.tobytes()
    return (together.astype(np.float64) if target.is_float else together).tolist()


@pytest.mark.parametrize("name", ["f16", "bf16", "f8e4m3fn", "f8e5m2"])
@given(values=st.lists(singles, min_size=1), mode=modes, saturate=st.booleans())
def test_narrowing_floats(name, values, mode, saturate):
    acts_as = "RINT" if mode == "NONE" or (mode == "ODD" and name != "f16") else mode
    got = together_and_alone(values, F32, DTYPES[name], mode, saturate)
    np.testing.assert_array_equal(got, [nearest_float(Fraction(value), name, acts_as, saturate) for value in values])


def test_every_half_and_every_tie_between_two():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    sizes = np.concatenate(
        (halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([1e-30, 1e-44]))
    )
    values = np.stack((sizes, -sizes)).T
    assert convert(values, F32, F16).tobytes() == values.astype(np.float16).tobytes()
    away = np.concatenate((halves, halves[1:], halves[:-1], halves[1:], [0, 0]))
    np.testing.assert_array_equal(convert(values, F32, F16, "ROUND"), np.stack((away, -away)).T)


@pytest.mark.parametrize("value", [0.5 - 2**-25, 0.5, 2.5, -2.5, 2**22 + 0.5, 2**23 + 1, -(2**24) + 1, 2.0**31])
def test_ties_go_away_from_zero_and_nothing_else_does(value):
    assert converted(value, F32, DTYPES["i32"], "ROUND", True)[0, 0] == min(whole(Fraction(value), "ROUND"), 2**31 - 1)


@pytest.mark.parametrize("name", ["i8", "ui8", "i16", "i32", "i64", "f32"])
@given(values=st.lists(singles, min_size=1), mode=modes, saturate=st.booleans())
def test_floats_to_whole_numbers(name, values, mode, saturate):
    target = DTYPES[name]
    acts_as = mode if mode not in ("ODD", "NONE") else "RINT" if target is F32 else "TRUNC"
    wanted = [whole(Fraction(value), acts_as) for value in values]
    got = together_and_alone(values, F32, target, mode, saturate)
    assert got == (wanted if target is F32 else [fitted(number, target, saturate) for number in wanted])


integers = st.integers(-(2**63), 2**63) | st.builds(
    lambda high, shift, low: (high << shift) + low, st.integers(-(2**25), 2**25), st.integers(0, 38), st.integers(-1, 1)
)


@pytest.mark.parametrize(
    "pair", ["i64 f32", "i32 f32", "i32 f16", "i16 f16", "i64 i32", "i32 ui8", "ui32 i16", "i16 ui32"]
)
@given(numbers=st.lists(integers, min_size=1), mode=modes, saturate=st.booleans())
def test_from_integers(pair, numbers, mode, saturate):
    source, target = (DTYPES[name] for name in pair.split())
    numbers = [fitted(number, source, saturate=False) for number in numbers]
    acts_as = "RINT" if mode in ("ODD", "NONE") else mode
    got = together_and_alone(numbers, source, target, mode, saturate)
    assert got == [
        nearest_float(Fraction(n), target.name, acts_as, saturate) if target.is_float else fitted(n, target, saturate)
        for n in numbers
    ]


@pytest.mark.parametrize(
    ("value", "name", "on", "off"),
    [
        (math.inf, "f16", 65504, math.inf),
        (-math.inf, "bf16", -float(FORMATS["bf16"][2]), -math.inf),
        (math.nan, "f16", math.nan, math.nan),
        (math.nan, "i32", 0, 0),
        (-math.inf, "i64", -(2**63), -(2**63)),
        (math.inf, "ui8", 255, 255),
        (math.inf, "hif8", 32768, math.inf),
        (math.nan, "hif8", math.nan, math.nan),
    ],
)
def test_infinities_and_nan(value, name, on, off):
    target = DTYPES[name]
    got = [converted(value, F32, target, "RINT", saturate)[0, 0] for saturate in (True, False)]
    np.testing.assert_array_equal(decode(np.array(got), target) if target is HIF8 else np.float64(got), [on, off])


def hif8_sizes():
    """The taper: 3 fraction bits up to an exponent of 3, then 2 up to 7, then 1 up to 15, and none below that."""
    normal = [
        Fraction(2) ** exponent * (1 + Fraction(step, steps))
        for exponent in range(-15, 16)
        for steps in [8 if abs(exponent) <= 3 else 4 if abs(exponent) <= 7 else 2]
        for step in range(steps)
    ]
    return [0, *(Fraction(2) ** exponent for exponent in range(-22, -15)), *normal]


def test_hif8_codes():
    values = decode(np.arange(256, dtype=np.uint8), HIF8)
    assert sorted(values[:128].tolist()) == [*hif8_sizes()[:-1], math.inf]
    assert values[[0x01, 0x08, 0x10, 0x18, 0x20, 0x40, 0x60, 0x7E]].tolist() == [2**-22, 1, 2, 0.5, 4, 16, 256, 2**-15]
    np.testing.assert_array_equal(values[128:], [math.nan, *-values[1:128]])
    assert convert(values, F32, HIF8, saturate=False).tolist() == list(range(256))


def on_grid(value, sizes, mode):
    size = min(abs(Fraction(value)), sizes[-1])
    below = min(bisect_right(sizes, size), len(sizes) - 1) - 1
    position = below + (size - sizes[below]) / (sizes[below + 1] - sizes[below])
    return math.copysign(sizes[abs(whole(position if value > 0 else -position, mode))], value)


@given(singles, modes)
def test_hif8_always_rounds_ties_away(value, mode):
    assert decode(converted(value, F32, HIF8, mode, True), HIF8)[0, 0] == on_grid(value, hif8_sizes()[:-1], "ROUND")


@pytest.mark.parametrize("mode", MODES[:5])
def test_every_sixteenth_as_4_bit_numbers(mode):
    values = np.arange(-160, 160, dtype=np.float32)[None] / 16
    grids = {F4E2M1: [Fraction(n, 2) for n in (0, 1, 2, 3, 4, 6, 8, 12)], F4E1M2: [Fraction(n, 4) for n in range(8)]}
    for target, sizes in grids.items():
        got = convert(convert(values, BF16, target, mode), target, BF16)
        assert got.astype(float).tolist() == [[on_grid(value, sizes, mode) for value in values[0].tolist()]]
    got = convert(convert(values, F16, I4X2, mode), I4X2, F16)
    assert got.tolist() == [[min(max(whole(Fraction(value), mode), -8), 7) for value in values[0].tolist()]]


def test_e2m1_pairs_have_the_low_half_first():
    halves = np.uint8([[byte % 16, byte // 16] for byte in range(256)]).view(ml_dtypes.float4_e2m1fn)
    np.testing.assert_array_equal(decode(np.arange(256, dtype=np.uint8)[:, None], F4E2M1), halves.astype(np.float32))


@pytest.mark.parametrize("language", ["assembly", "custom", "generic"])
@pytest.mark.parametrize("mode", MODES[:5])
@pytest.mark.parametrize("saturation", ["ON", "OFF"])
def test_tcvt_on_a_ragged_tile(language, mode, saturation):
    src = Tile(sample("f16", low=-250, high=250))
    attrs = f"{{rmode = #pto.round_mode<{mode}>, satmode = #pto.saturation_mode<{saturation}>}}"
    dst = run("a3", "tcvt", ["src"], attrs=attrs, language=language, src=src, dst=blank("i8"))
    assert_holds(dst, each(lambda x: fitted(whole(Fraction(x), mode), DTYPES["i8"], saturation == "ON"), src.live))


@pytest.mark.parametrize(("arch", "ins", "wanted"), [("a3", [], 2**31 - 1), ("a3", ["tmp"], 2**20), ("a5", [], 2**20)])
def test_a3_wraps_most_pairs_only_with_scratch(arch, ins, wanted):
    tiles = {"src": Tile(np.full((32, 96), 2**32 + 2**20, np.float32)), "tmp": blank("i32"), "dst": blank("i32")}
    assert run(arch, "tcvt", ["src", *ins], attrs="{satmode = OFF}", **tiles)[0, 0] == wanted


@pytest.mark.parametrize(("source", "target", "need"), [("f16", "i8", 256), ("f32", "i16", 4 * 384 + 64)])
def test_scratch_for_wrapping(source, target, need):
    def found(size):
        tiles = {"src": blank(source), "tmp": blank("i8", (1, size), None), "dst": blank(target)}
        return faults("a3", "tcvt", ["src", "tmp"], attrs="{satmode = OFF}", **tiles)

    assert (found(need), found(need - 32)) == ([], ["error shape"])


def there_and_back(wide, narrow, lanes):
    return f"""
        .arg x : in {wide}[5, 38]
        .arg y : out {wide}[5, 38]
        .tile t : vec {wide}[8, 64] {{valid = [5, 38]}}
        .tile narrow : vec {narrow}[8, {64 // lanes}] {{valid = [5, {38 // lanes}]}}
        .tile back : vec {wide}[8, 64] {{valid = [5, 38]}}
        t = tload x
        narrow = tcvt t
        back = tcvt narrow
        tstore back, y
    """


@pytest.mark.parametrize(
    ("arch", "other", "wide", "narrow", "lanes"),
    [("a5", "a3", "f32", "hif8", 1), ("a5", "a3", "bf16", "f4E2M1x2", 2), ("a3", "a5", "f16", "i4x2", 2)],
)
def test_small_whole_numbers_survive_the_narrow_formats(arch, other, wide, narrow, lanes):
    x = sample("i8", (5, 38), -4, 4).astype(sample(wide).dtype)
    text = there_and_back(wide, narrow, lanes)
    np.testing.assert_array_equal(kernel(text, arch=arch).run(x=x)["y"], x)
    assert set(codes(text, arch=other)) == {"dtype"}


@pytest.mark.parametrize(
    ("arch", "source", "target", "rows", "scratch", "wanted"),
    [
        ("a3", "f32", "i16", 1, True, [-1, 0, 0, -25536, -1]),
        ("a3", "f32", "i16", 1, False, [32767, -32768, 0, -25536, 24064]),
        ("a3", "f16", "i8", 1, True, [-1, 0, 0, 64, -1]),
        ("a3", "f16", "ui8", 1, False, [255, 0, 0, 64, 255]),
        ("a5", "f32", "i16", 1, False, [-1, 0, 0, -25536, 24064]),
        ("a5", "f16", "i16", 1, False, [-1, 0, 0, -25536, -1]),
        ("a5", "f16", "i8", 1, False, [-1, 0, 0, 64, -1]),
        ("a5", "f32", "i16", 2, False, [32767, -32768, 0, -25536, 24064]),
    ],
)
def test_infinities_without_saturation(arch, source, target, rows, scratch, wanted):
    src, valid = blank(source, (rows, 32), (rows, 5)), (rows, 5)
    src.values[:, :5] = [math.inf, -math.inf, math.nan, 40000, 3e9 if source == "f32" else math.inf]
    tiles = {"src": src, "tmp": blank("i32"), "dst": blank(target, (rows, 32), valid)}
    got = run(arch, "tcvt", ["src", "tmp"] if scratch else ["src"], attrs="{satmode = OFF}", **tiles)
    assert got[0, :5].tolist() == wanted


@pytest.mark.parametrize("mode", ["ROUND", "FLOOR", "CEIL", "TRUNC"])
@pytest.mark.parametrize(("narrow", "values"), [("f8E4M3FN", [16.5, 17, 17.5]), ("f8E5M2", [8.5, 9, 9.5])])
def test_a5_rounds_fp8_to_nearest_whatever_the_mode(narrow, values, mode):
    text = f""".arg x : in f32[1, 32]
        .arg y : out f32[1, 32]
        t = tload x
        small = tcvt t {{rmode = {mode}}} : vec {narrow}[1, 32]
        t = tcvt small
        tstore t, y"""
    got = kernel(text, arch="a5").run({"x": np.resize(np.float32(values), (1, 32))})["y"]
    below = values[1] - 1
    assert got[0, :3].tolist() == [below, below, below + 2]
