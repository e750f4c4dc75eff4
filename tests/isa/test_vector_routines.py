"""What the chips' routines for vector arithmetic need, and what they do where they lack it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.instructions import Tile, blank, run, verdicts
from support.kernels import kernel

SHAPE, OVERLAP, DTYPE = ["error shape"], ["error overlap"], ["error dtype"]


def program(*lines, **tiles):
    """Declares each tile, such as `a="f32[8, 64] @ 0"`, and fills all but `d` and `tmp`."""
    head = []
    for name, kind in tiles.items():
        kind, _, valid = kind.partition(" valid ")
        head.append(f".tile {name} : vec {kind}")
        if name not in ("d", "tmp"):
            head.append(f"{name} = texpands 1")
        if valid:
            head.append(f"set_validshape {name}, {valid}")
    return "\n".join([*head, *lines])


def on_both(*lines, **tiles):
    return [sorted(set(verdicts(program(*lines, **tiles), arch))) for arch in ("a3", "a5")]


@pytest.mark.parametrize(
    ("line", "dtype", "a3", "a5"),
    [
        ("a = tfmod a, b", "f32", OVERLAP, []),
        ("b = tfmod a, b", "f32", OVERLAP, []),
        ("a = tfmods a, 3", "f32", OVERLAP, []),
        ("a = trem a, b", "f32", OVERLAP, []),
        ("a = trems a, 3", "i32", OVERLAP, []),
        ("a = trems a, 3", "ui64", DTYPE, OVERLAP),
        ("a = trems a, 3", "i64", DTYPE, []),
        ("a = tdivs 2, a", "f16", OVERLAP, []),
        ("a = tdivs 2, a", "i32", [], []),
        ("a = tdivs a, 2", "f32", [], []),
        ("a = trecip a", "f32", OVERLAP, []),
        ("a = tands a, 1", "i16", OVERLAP, []),
        ("a = tors a, 1", "i32", OVERLAP, []),
        ("a = txors a, 1", "i16", OVERLAP, []),
        ("a = tand a, b", "i16", [], []),
        ("a = txor a, b", "i16", ["warning overlap"], []),
        ("a = tprelu a, b", "f32", OVERLAP, []),
        ("b = tprelu a, b", "f32", [], []),
        ("b = tpow a, b", "f32", OVERLAP, []),
        ("a = tpows a, 3", "f32", OVERLAP, []),
        ("a = tpows a, 3", "i32", [], []),
        ("a = trsqrt a", "f32", [], []),
        ("a = tcolexpand a", "f32", [], []),
    ],
)
def test_in_place(line, dtype, a3, a5):
    text = f".arg a : !pto.tile<8x32x{dtype}>\n.arg b : !pto.tile<8x32x{dtype}>\n{line}"
    assert [verdicts(text, arch) for arch in ("a3", "a5")] == [a3, a5]


@pytest.mark.parametrize(
    ("line", "dtype", "cols", "enough", "too_small"),
    [
        ("trowmax a, tmp", "f32", 96, "f32[16, 64]", ["f32[16, 56]", "f32[8, 64]", "f32[1, 4096]", "ui8[16, 256]"]),
        ("trowmin a, tmp", "f16", 512, "f16[16, 128]", ["f16[16, 112]"]),
        ("trowsum a, tmp", "f32", 384, "f32[16, 192]", ["f32[16, 184]", "f32[15, 192]"]),
        ("trowsum a, tmp", "f32", 512, "f32[1, 1024]", ["f32[1, 1016]"]),
        ("trowsum a, tmp", "f32", 64, "f32[1, 8]", []),
        ("trowsum a, tmp", "i32", 256, "i32[1, 8]", []),
        ("trowargmax a, tmp", "f32", 128, "f32[16, 16]", ["f32[16, 8]", "f32[1, 256]"]),
        ("tcolargmax a, tmp", "f32", 128, "f32[1, 128]", ["f32[1, 120]"]),
        ("tcolargmin a, tmp", "f16", 80, "f16[1, 240]", ["f16[1, 224]"]),
        ("tcolsum a, tmp {isBinary = true}", "f32", 128, "f32[8, 128]", ["f32[7, 128]", "f32[16, 64]"]),
        ("trowexpandadd a, v, tmp", "f32", 64, "f32[1, 128]", ["f32[1, 120]"]),
        ("tprelu a, a, tmp", "f32", 264, "ui8[17, 64]", ["ui8[16, 64]", "ui8[64, 32]"]),
        ("txor a, a, tmp", "i16", 32, "i16[16, 32]", ["i16[32, 16]", "i16[1, 512]"]),
        ("tpow a, a, tmp", "f32", 32, "f32[16, 32]", ["f32[32, 16]"]),
        ("trem a, a, tmp", "f32", 64, "f32[1, 72]", ["f32[1, 64]"]),
        ("trems a, 2, tmp", "f32", 64, "f32[1, 64]", ["f32[1, 56]"]),
    ],
)
def test_scratch_on_a3(line, dtype, cols, enough, too_small):
    tiles = {"a": f"{dtype}[16, {cols}]", "v": f"{dtype}[16, 1]"}
    assert on_both(f"r = {line}", tmp=enough, **tiles) == [[], []]
    for tmp in too_small:
        assert set(verdicts(program(f"r = {line}", tmp=tmp, **tiles), "a3")) == set(SHAPE), tmp


WIDE = "s = subview a[0, 0] : vec f32[8, 128]"
NARROW = "s = subview a[0, 32] : vec f32[8, 32]"
BLOCKS = "f32[8, 8]"


@pytest.mark.parametrize(
    ("lines", "tiles", "a3", "a5"),
    [
        # Routines that return early where the valid regions differ, and those that do not look.
        (["d = tadds a, 1"], {"a": "f32[8, 64]", "d": "f32[8, 64] valid 4, 64"}, SHAPE, []),
        (["d = trecip a"], {"a": "f32[8, 64]", "d": "f32[8, 64] valid 8, 32"}, SHAPE, []),
        (["d = tmuls a, 2"], {"a": "f32[8, 64]", "d": "f32[8, 64] valid 4, 64"}, [], []),
        (["d = tpartadd a, b"], {"a": "f32[8, 64]", "b": "f32[4, 64]", "d": "f32[4, 64]"}, SHAPE, []),
        (["d = tpartadd a, a"], {"a": "f32[8, 64]", "d": "f32[4, 64]"}, SHAPE, SHAPE),
        # A part of a very wide tile.
        ([WIDE, "r = tmuls s, 2"], {"a": "f32[8, 2048]"}, SHAPE, []),
        ([WIDE, "r = texp s"], {"a": "f32[8, 2048]"}, SHAPE, []),
        ([WIDE, "r = texp s"], {"a": "f32[8, 2040]"}, [], []),
        ([WIDE, "r = tadd s, s"], {"a": "f32[8, 2048]"}, [], []),
        # Broadcasts.
        (["d = tcolexpandmul a, b"], {"a": "f32[256, 8]", "b": "f32[1, 8]", "d": "f32[256, 8]"}, SHAPE, []),
        (["d = tcolexpandmul a, b"], {"a": "f32[255, 8]", "b": "f32[1, 8]", "d": "f32[255, 8]"}, [], []),
        (["a = tcolexpandmul a, b"], {"a": "f32[4, 2048]", "b": "f32[1, 2048]"}, SHAPE, []),
        (["a = tcolexpandmul a, b"], {"a": "f32[4, 2048] {valid = [?, ?]}", "b": "f32[1, 2048]"}, [], []),
        (["d = tcolexpandmul a, b"], {"a": "f32[8, 64]", "b": "f32[1, 64]", "d": "f32[4, 64]"}, SHAPE, SHAPE),
        (["d = trowexpandmul a, b"], {"a": "f32[8, 64]", "b": "f32[8, 1]", "d": "f32[8, 32]"}, SHAPE, SHAPE),
        ([NARROW, "d = trowexpandsub s, b"], {"a": "f32[8, 64]", "b": "f32[8, 1]", "d": "f32[8, 32]"}, [], SHAPE),
        (["r = trowexpandmul a, b"], {"a": "f32[8, 64]", "b": BLOCKS}, [], []),
        (["r = trowexpandmul a, b"], {"a": "f32[8, 64]", "b": "f32[8, 16] valid 8, 8"}, SHAPE, SHAPE),
        (["r = trowexpandmul a, b, tmp"], {"a": "f32[8, 64]", "b": BLOCKS, "tmp": "f32[8, 64]"}, SHAPE, []),
        (["d = trowexpand a"], {"a": BLOCKS, "d": "f32[8, 64]"}, [], SHAPE),
        (["d = trowexpand a"], {"a": "f32[1, 8]", "d": BLOCKS}, [], SHAPE),
        # In place with another row length.
        (["d = tcvt a"], {"a": "f32[4, 96] @ 0", "d": "f16[4, 96] @ 0"}, OVERLAP, []),
        (["d = tcvt a"], {"a": "f32[4, 128] @ 0", "d": "f16[4, 128] @ 0"}, [], []),
        (["d = tabs a"], {"a": "f32[8, 192] @ 0 valid 8, 128", "d": "f32[8, 128] @ 0"}, OVERLAP, []),
        (
            ["d = tpartadd a, b"],
            {"a": "f32[8, 64]", "b": "f32[8, 64] @ 0 valid 8, 8", "d": "f32[8, 64] @ 0"},
            OVERLAP,
            [],
        ),
        (["d = tpartadd a, b"], {"a": "f32[8, 64]", "b": "f32[8, 64] @ 0 valid 4, 64", "d": "f32[8, 64] @ 0"}, [], []),
        # What is left behind.
        (["r = trem a, b", "q = tadd r, b"], {"a": "i32[8, 64]", "b": "i32[8, 64]"}, OVERLAP, []),
        (["r = trem a, b", "q = tadd r, a"], {"a": "i32[8, 64]", "b": "i32[8, 64]"}, [], []),
        (
            ["z = tcolmax a", "set_validshape z, 1, 64", "r = texp z"],
            {"a": "f32[8, 64] valid 8, 5", "z": "f32[1, 64] valid 1, 5"},
            OVERLAP,
            [],
        ),
        # Types.
        (["r = tpows a, 2"], {"a": "bf16[8, 64]"}, DTYPE, DTYPE),
        (["r = tpows a, 2 {precisionType = high_precision}"], {"a": "bf16[8, 64]"}, DTYPE, []),
        (["r = tprelu a, a, tmp"], {"a": "f32[8, 64]", "tmp": "f32[9, 64]"}, DTYPE, []),
        (["r = tcolargmax a"], {"a": "f16[2050, 16]"}, SHAPE, []),
    ],
)
def test_needs(lines, tiles, a3, a5):
    assert on_both(*lines, **tiles) == [a3, a5]


@pytest.mark.parametrize("line", ["tadds a, 1", "tdiv a, a", "trowsum a", "tcolmax a", "tpartmax a, a"])
def test_a5_reaches_64_columns_of_64_bit_integers(line):
    assert [verdicts(program(f"r = {line}", a=f"i64[4, {cols}]"), "a5") for cols in (64, 68)] == [[], SHAPE]


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_inferred_broadcast_results_avoid_the_limits(arch):
    x = np.arange(256 * 64, dtype=np.float32).reshape(256, 64)
    text = """.arg x : in f32[256, 64]
        t = tload x
        top = tcolmax t
        tall = tcolexpandsub t, top
        part = subview t[0, 32] : vec f32[8, 32]
        most = trowmax part
        narrow = trowexpandsub part, most"""
    result = kernel(text, arch=arch).run(x=x)
    np.testing.assert_array_equal(result["tall"], x - x[-1])
    np.testing.assert_array_equal(result["narrow"], x[:8, 32:] - x[:8, -1:])


@pytest.mark.parametrize(("name", "types", "a3"), [("tmuls", "f32", []), ("tcvt", "f16", SHAPE)])
def test_a_whole_column_is_one_run(name, types, a3):
    source, target = (f"!pto.tile_buf<vec, 16x1x{dtype}, blayout=col_major>" for dtype in ("f32", types))
    ins = f"%a, %s : {source}, f32" if name == "tmuls" else f"%a : {source}"
    text = f"""func.func @k(%x: !pto.partition_tensor_view<16x1xf32>, %s: f32) {{
        %a = pto.alloc_tile : {source}
        %d = pto.alloc_tile : {target}
        pto.tload ins(%x : !pto.partition_tensor_view<16x1xf32>) outs(%a : {source})
        pto.{name} ins({ins}) outs(%d : {target})
        return }}"""
    assert [verdicts(text, arch) for arch in ("a3", "a5")] == [a3, []]


def test_the_values_for_the_columns_may_come_first():
    row, full = np.arange(8, dtype=np.float32)[None], np.full((4, 8), 10, np.float32)
    got = run("a3", "tcolexpandsub", "ab", a=Tile(row, None), b=Tile(full, None), dst=blank("f32", (4, 8), None))
    np.testing.assert_array_equal(got, row - full)


def test_a3_subtracts_an_i32_scalar_as_a_float():
    tiles = {"a": Tile(np.zeros((1, 8), np.int32), None), "dst": blank("i32", (1, 8), None)}
    got = [run(arch, "tsubs", ("a", 2**24 + 1), **tiles)[0, 0] for arch in ("a3", "a5")]
    assert got == [-(2**24), -(2**24) - 1]


def test_a3_refuses_unsigned_values_that_it_would_compare_as_negative():
    text = ".arg x : in ui16[2, 16]\nt = tload x\nr = tcolargmax t"
    x = np.array([[1] * 16, [0x7C00] * 16], np.uint16)
    assert kernel(text, arch="a3").run(x=x)["r"].tolist() == [[1] * 16]
    with pytest.raises(Exception, match="as floats"):
        kernel(text, arch="a3").run(x=x * 2)


def column_sum(arch, in_pairs, values):
    """The order of each routine, one f16 at a time."""
    while in_pairs and len(values) > 1:
        sums = [a + b for a, b in zip(values[::2], values[1::2])]
        if len(values) % 2:
            sums[0 if arch == "a3" else -1] += values[-1]
        values = sums
    total, step = values[0], 1 if arch == "a3" else 2
    for start in range(1, len(values), step):
        total += sum(values[start + 1 : start + step], values[start])
    return total


@given(
    st.sampled_from(["a3", "a5"]), st.booleans(), st.lists(st.floats(-2048, 2048, width=16), min_size=1, max_size=12)
)
def test_column_sums_of_f16_round_at_each_step(arch, in_pairs, numbers):
    values = np.float16(numbers)
    text = f".arg x : in f16[{len(values)}, 16]\nt = tload x\nr = tcolsum t {{isBinary = {str(in_pairs).lower()}}}"
    got = kernel(text, arch=arch).run(x=np.repeat(values[:, None], 16, 1))["r"]
    assert got[0, 0] == column_sum(arch, in_pairs, list(values))


@pytest.mark.parametrize(
    ("next_tile", "want"), [(0x8000, ["warning shape"]), (0x100, ["error overlap", "warning shape"])]
)
def test_scratch_at_a_given_address_may_run_into_free_bytes(next_tile, want):
    tiles = {"a": "f32[4, 64] @ 0x1000", "tmp": "f32[1, 64] @ 0", "b": f"f32[1, 64] @ {next_tile}"}
    assert on_both(
        "r = tcolargmax a, tmp : vec i32[1, 64] @ 0x2000", "q = texp b : vec f32[1, 64] @ 0x3000", **tiles
    ) == [want, []]


@pytest.mark.parametrize(("name", "a3"), [("tabs", SHAPE), ("tadd", [])])
def test_full_rows_of_two_lengths_are_walked_as_one_run(name, a3):
    source, target = (f"!pto.tile_buf<vec, 8x{cols}xf32>" for cols in (128, 64))
    ins = f"%a : {source}" if name == "tabs" else f"%a, %a : {source}, {source}"
    text = f"""func.func @k(%s: f32) {{
        %a = pto.alloc_tile : {source}
        %d = pto.alloc_tile : {target}
        pto.texpands ins(%s : f32) outs(%a : {source})
        pto.{name} ins({ins}) outs(%d : {target})
        return }}"""
    assert [verdicts(text, arch) for arch in ("a3", "a5")] == [a3, SHAPE]
    assert on_both("d = tabs a", a="f32[8, 128]", d="f32[8, 64]") == [[], []]


@pytest.mark.parametrize(("address", "want"), [(0x4000, ["warning shape"]), (0xFC0, SHAPE), (192 * 1024 - 64, SHAPE)])
def test_scratch_must_not_run_into_an_operand_or_out_of_the_buffer(address, want):
    tiles = {"a": "f32[16, 8] @ 0x1000", "v": "f32[16, 1] @ 0", "tmp": f"f32[1, 16] @ {address}"}
    assert on_both("a = trowexpandadd a, v, tmp", **tiles) == [want, []]


@pytest.mark.parametrize(("arch", "dtype"), [("a3", "f16"), ("a5", "f32")])
def test_tand_takes_the_bits_of_floats(arch, dtype):
    a, all_but_sign, dst = (blank(dtype, (1, 16), None) for _ in range(3))
    a.values[:] = np.arange(-8, 8) / 3
    bits = all_but_sign.values.view(f"u{a.values.itemsize}")
    bits[:] = np.iinfo(bits.dtype).max >> 1
    np.testing.assert_array_equal(run(arch, "tand", "ab", a=a, b=all_but_sign, dst=dst), abs(a.values))
