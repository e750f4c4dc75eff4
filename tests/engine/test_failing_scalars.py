"""Scalar operations that can fail are judged on the values of the run, never on stand-ins."""

import numpy as np
import pytest
from support.kernels import codes, kernel

from ptoasm import PtoError

FROM_TILE = """
.arg x : in i32[1, 8]
.arg y : out i32[1, 8]
t = tload x
let v = t[0, 0]
{use}
tstore u, y
"""
USES = ["let q = {}\nu = tadds t, q", "u = tadds t, {}"]
# Each fails for v = 1, which is also the stand-in. The value is that for v = 4.
EXPRESSIONS = {
    "8 / (v - 1)": 2,
    "8 % (v - 1)": 2,
    "ceil_div(8, v - 1)": 3,
    "floor_div(-8, v - 1)": -3,
    "divu(8, v - 1)": 2,
    "remu(8, v - 1)": 2,
    "ceil_divu(8, v - 1)": 3,
    "8 << (v - 2)": 32,
    "8 >> (v - 2)": 2,
    "shru(8, v - 2)": 2,
    "i32(9.0 / f32(v - 1))": 3,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("expression", "value"), EXPRESSIONS.items())
def test_an_operand_from_a_tile(expression, value, use):
    made = kernel(FROM_TILE.format(use=use.format(expression)))
    assert made.check().ok
    np.testing.assert_array_equal(made.run(x=np.full((1, 8), 4))["y"], 4 + value)
    with pytest.raises(PtoError, match=r"error\[value\]"):
        made.run(x="ones")


@pytest.mark.parametrize("expression", ["8 << (2 - block_idx)", "i32(1.0 / f32(3 - block_idx))"])
def test_a_failure_in_one_late_block_is_found(expression):
    text = FROM_TILE.format(use=f"u = tadds t, {expression}").replace("tstore u, y", "")
    assert codes(text, cores=3) == []
    assert codes(text, cores=4) == ["value"]
