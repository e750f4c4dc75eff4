"""`--expect` and `--golden` accept rounding errors, and nothing else."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import cli, kernel

from ptoasm.run.compare import compare

FLOW = kernel(".arg x : in f32[1, 8]\nt = tload x").flow


def wrong(got, expected, **tolerances):
    return compare(FLOW, "y", got, expected, **tolerances).wrong


@given(
    huge=st.sampled_from([-1e4, -1e9, 1e30, float(np.finfo(np.float32).min)]),
    ordinary=st.sampled_from([2, 40, 2048, 4095]),
    size=st.sampled_from([1e-6, 1, 10]),
    rtol=st.sampled_from([None, 1e-6]),
)
def test_huge_values_do_not_loosen_the_test_of_the_others(huge, ordinary, size, rtol):
    rng = np.random.default_rng(0)
    expected = np.full((64, 64), huge, np.float32)
    chosen = rng.permutation(expected.size)[:ordinary]
    expected.flat[chosen] = rng.uniform(1, 2, ordinary) * size
    got = expected.copy()
    got.flat[chosen] *= 1.001
    assert wrong(got, expected, rtol=rtol) == ordinary


def test_zeros_beside_a_mask_must_be_zeros():
    expected = np.triu(np.full((16, 16), -1e9, np.float32), 1)
    assert wrong(expected + np.float32(0.01), expected) == 136


def test_magnitudes_without_a_gap():
    expected = np.random.default_rng(0).permutation(np.geomspace(1, 1e12, 4096, dtype=np.float32)).reshape(64, 64)
    assert wrong(np.where(expected < 10, -expected, expected), expected) == (expected < 10).sum()


@given(
    seed=st.integers(0, 99),
    size=st.sampled_from([1e-4, 1, 1e3, 1e8]),
    rows=st.sampled_from([1, 1e2, 1e6]),
    then=st.sampled_from([lambda c: c, lambda c: np.maximum(c, 0), lambda c: c - c.mean(0), np.transpose]),
)
def test_sums_that_cancel_still_match(seed, size, rows, then):
    a, b = np.random.default_rng(seed).standard_normal((2, 64, 64), np.float32)
    a *= np.geomspace(size, size * rows, 64, dtype=np.float32)[:, None]
    assert not wrong(then(a @ b), then(a.astype(np.float64) @ b))


def test_the_tail_of_a_gelu_matches():
    def gelu(x):
        return x / 2 * (1 + np.tanh(0.8 * (x + 0.045 * x**3)))

    x = 16 * np.random.default_rng(0).standard_normal((64, 64), np.float32)
    assert not wrong(gelu(x), gelu(x.astype(np.float64)))


STORES = {
    "tstore t, y[0, 0]": 24,
    "for i in 0 .. 4 {\ntstore t, y[i, 0]\n}": 0,
    "for i in 0 .. 3 + t[0, 0] {\ntstore t, y[i, 0]\n}": 8,
    ".tile at : vec i32[1, 8]\nat = tci 3\nmscatter t, at, y {coalesce = elem}": 24,
}


@pytest.fixture
def zeros(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("zeros.npy", np.zeros((4, 8), np.int32))

    def command(store):
        (tmp_path / "k.pto").write_text(f".arg x : in i32[1, 8]\n.arg y : out i32[4, 8]\nt = tload x\n{store}\n")
        return ["k.pto", "--in", "x=zeros", "--expect", "y=zeros.npy"]

    return command


@pytest.mark.parametrize(("store", "unwritten"), STORES.items())
def test_an_element_that_nothing_wrote_never_matches(zeros, store, unwritten):
    done = cli("run", *zeros(store), "--json")
    assert json.loads(done.stdout)["compared"]["y"]["wrong"] == unwritten
    assert done.exit_code == bool(unwritten)


def test_given_contents_count_as_written(zeros):
    assert cli("run", *zeros("tstore t, y[0, 0]"), "--in", "y=zeros").exit_code == 0


def test_the_debugger_knows_what_nothing_wrote(zeros):
    done = cli("debug", *zeros("tstore t, y[0, 0]"), stdin="continue\n")
    assert "nothing wrote 24 of them" in done.output
    assert "nothing stored to `y[1, 0]`" in done.output
