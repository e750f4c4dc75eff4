import numpy as np
import pytest
from support.assembling import assembled, assert_same_bits
from support.kernels import kernel

TEXT = """.arch a3
.arg x : in f32[5, 50]
.arg y : inout f32[5, 32]
.arg n : i32 = 50
.tile whole : vec f32[5, 56] {{valid = [5, {end}]}}
whole = tload x[0, 0]
t = tabs whole
part = subview t[0, 32] : vec f32[5, 24]
sum = tadds part, 1
tstore sum, y[0, 0]
"""
X = np.arange(250, dtype=np.float32).reshape(5, 50)


@pytest.mark.parametrize(("end", "columns"), [("50", 18), ("min(n, 50)", 9)])
def test_a_subview_of_a_ragged_inferred_tile_is_as_ragged(end, columns):
    text = TEXT.format(end=end)
    expected = np.zeros((5, 32), np.float32)
    expected[:, :columns] = X[:, 32 : 32 + columns] + 1
    np.testing.assert_array_equal(kernel(text).run(x=X, y="zeros", n=41)["y"], expected)
    assert_same_bits(text, assembled(text), [{"x": X, "y": "zeros", "n": 41}])
