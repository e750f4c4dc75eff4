"""What results offer in Python: `compare`, and their HTML."""

import numpy as np
import pytest

import ptoasm

KERNEL = """.arch a3
.sync auto
.arg x : in f32[32, 64]
.arg y : out f32[32, 64]
t = tload x
print "<script>[bold] %d", 1
twice = tadd t, t
tstore twice, y
"""
X = np.arange(2048, dtype=np.float32).reshape(32, 64)


@pytest.fixture(scope="module")
def result():
    return ptoasm.loads(KERNEL).run(x=X)


def test_compare_takes_arrays_and_files(result, tmp_path):
    np.save(tmp_path / "t.npy", X)
    assert list(result.compare({"t": tmp_path / "t.npy"}, y=2 * X)) == ["t", "y"]


def test_a_mismatch_raises_unless_it_is_within_the_tolerance(result):
    wrong = 2 * X
    wrong[3, 4] += 1
    with pytest.raises(ptoasm.PtoError, match=r"1 of the 2,048 elements of `y`(?s:.*)y\[3, 4\]"):
        result.compare(y=wrong)
    assert result.compare(y=wrong, atol=1)


@pytest.mark.parametrize("given", [(), (X,), ({"z": X},), ({"y": X[0]},)])
def test_comparing_nothing_or_the_wrong_thing_is_no_match(result, given):
    with pytest.raises(ptoasm.UsageError):
        result.compare(*given)


def test_each_result_displays_itself_and_text_stays_text(result):
    kernel = ptoasm.loads(KERNEL)
    assert "&lt;script&gt;[bold]" in result._repr_html_() and "▀" in result._repr_html_()
    assert "▀" in result.tiles["twice"]._repr_html_()
    assert "UB" in kernel.check()._repr_html_()
    assert "MTE2" in kernel.profile()._repr_html_()
