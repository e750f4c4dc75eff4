"""`kernel[blocks](...)`, which writes its results in place."""

import ml_dtypes
import numpy as np
import pytest

import ptoasm

SCALE = """
.arch a5
.cores ?
.arg x : in f32[?]
.arg y : out {kind}[?]
.arg rows : i32
.arg factor : f32 = 2.0
.view from : f32[rows, 16] = x
.view to : {kind}[rows, 16] = y
for row in block_idx .. rows step block_num {{
    t = tload from[row, 0] : vec f32[1, 16]
    t = tmuls t, factor
    u = {cast} t : vec {kind}[1, 16]
    tstore u, to[row, 0]
}}
"""
X = np.arange(64, dtype=np.float32).reshape(4, 16)


def scale(kind="f32"):
    return ptoasm.loads(SCALE.format(kind=kind, cast="tmov" if kind == "f32" else "tcvt"))


@pytest.mark.parametrize("blocks", [1, 3, (2, None)])
def test_results_go_into_the_array_and_the_rest_stays(blocks):
    y = np.full((4, 16), -1, np.float32)
    assert scale()[blocks](X, y, 3).ok
    np.testing.assert_array_equal(y, [*2 * X[:3], [-1] * 16])


def test_arguments_by_name_and_narrow_floats():
    y = np.zeros((4, 16), ml_dtypes.bfloat16)
    scale("bf16")[2](X, y, factor=4, rows=4)
    np.testing.assert_array_equal(y.astype(np.float32), 4 * X)


def test_a_fault_changes_no_array():
    y = np.zeros((3, 16), np.float32)
    with pytest.raises(ptoasm.PtoError, match="bounds"):
        scale()[1](X, y, 4)
    assert not y.any()


@pytest.mark.parametrize(
    ("values", "says"),
    [
        (lambda y: (X, y), "no value for `rows`"),
        (lambda y: (X, y, 1, 2.0, 3), "takes 4 arguments"),
        (lambda y: (X, y.astype(np.float64), 1), "holds float64"),
        (lambda y: (X, y.tolist(), 1), "changed in place"),
        (lambda y: (X.T, y, 1), "not contiguous"),
        (lambda y: (y, y, 1), "share memory"),
        (lambda y: (X.ctypes.data, y, 1), "takes an array"),
    ],
)
def test_wrong_launches(values, says):
    with pytest.raises(ptoasm.UsageError, match=says):
        scale()[1](*values(np.zeros_like(X)))


def test_a_wrong_number_of_blocks():
    with pytest.raises(ptoasm.UsageError, match="at least 1"):
        scale()[0]
