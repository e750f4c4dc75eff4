"""Destinations that assembly declares by itself."""

import numpy as np
import pytest
from support.kernels import codes, kernel

X = np.random.default_rng(0).standard_normal((8, 32)).astype(np.float32)


def result(lines, shape, arch="a3", rows=8, cols=32):
    """What the lines leave in `r`, when `t` holds the top left of X."""
    text = f"""
        .arch {arch}
        .arg x : in f32[8, 32]
        .arg rows : i32
        .arg cols : i32
        .arg y : out f32[{shape[0]}, {shape[1]}]
        .tile t : vec f32[8, 32]
        set_validshape t, rows, cols
        t = tload x
        {lines}
        tstore r, y
    """
    done = kernel(text).run(x=X, rows=rows, cols=cols)
    assert [found.message for found in done.diagnostics if found.severity != "note"] == []
    return done["y"]


@pytest.mark.parametrize(("rows", "cols"), [(8, 32), (5, 19), (1, 1)])
@pytest.mark.parametrize(
    ("lines", "reference"),
    [
        ("a = tmuls t, 2; r = tadd a, t", lambda x: 3 * x),
        ("m = trowmax t; r = tabs m", lambda x: abs(x.max(1, keepdims=True))),
        ("m = trowmax t; r = trowexpandsub t, m", lambda x: x - x.max(1, keepdims=True)),
        ("m = trowmax t; r = trowexpandsub m, t", lambda x: x.max(1, keepdims=True) - x),
        ("m = tcolmin t; r = tcolexpandsub t, m", lambda x: x - x.min(0)),
        ("r = ttrans t", lambda x: x.T),
        ("k = tcmps t, 0 {mode = GT}; r = tsels k, t, -1", lambda x: np.where(x > 0, x, -1)),
        ("h = tcvt t : vec f16[8, 32]; r = tcvt h : vec f32[8, 32]", lambda x: x.astype(np.float16)),
        ("r = tabs t; r = tmax t, r", abs),
        ("r = tabs t; r = taxpy t, 1", lambda x: abs(x) + x),
    ],
)
def test_valid_regions_follow_the_sources(lines, reference, rows, cols):
    expected = reference(X[:rows, :cols])
    np.testing.assert_allclose(result(lines, expected.shape, rows=rows, cols=cols), expected, rtol=1e-6)


def test_a_computed_valid_region_is_followed():
    lines = "u = tload x : vec f32[8, 32] {valid = [rows, cols]}; r = tneg u"
    assert np.array_equal(result(lines, (5, 19), rows=5, cols=19), -X[:5, :19])


def test_both_halves_of_an_interleave_are_inferred():
    got = result("n = tneg t; first, r = tinterleave t, n", (8, 32), arch="a5")
    assert np.array_equal(got, np.stack((X, -X), -1).reshape(8, 64)[:, 32:])


def test_columns_double_when_pairs_are_unpacked():
    lines = """
        b = tcvt t : vec bf16[8, 32]
        pairs = tcvt b : vec f4e2m1x2[8, 32]
        c = tcvt pairs : vec bf16[8, 32]
        r = tcvt c : vec f32[8, 32]
    """
    # fp4 has 0, 0.5, 1, 1.5, 2 and 3 in this range.
    assert np.abs(result(lines, (8, 32), arch="a5") - X).max() <= 0.5


@pytest.mark.parametrize("line", ["r = texpands 1", "r = tcvt t", "r = taxpy t, 2"])
def test_a_type_that_the_sources_leave_open_must_be_stated(line):
    assert codes(f".arg x : in f32[8, 32]\nt = tload x\n{line}") == ["name"]


def test_a_column_is_not_taken_for_a_row_where_position_matters():
    assert codes(".arch a3\nr = ttri 0 : vec f32[8, 1]") == ["shape"]


def test_a_result_that_outgrows_its_name_is_reported():
    start = ".arg x : in f32[8, 32]\nt = tload x\nm = tcolmax t\n"
    assert codes(f"{start}r = tabs m\nr = tabs t") == ["shape"]
    assert codes(f"{start}r = tabs t\nr = tabs m") == []
