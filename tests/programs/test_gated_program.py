import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from support.kernels import PROGRAMS, cli

import ptoasm

GATED = PROGRAMS / "gated_attn.pto"


def check_bits(cmp, sel, win, gate, **options):
    result = ptoasm.load(GATED, dict(zip("BSHD", cmp.shape)), **options).run(
        jobs=1, cmp=cmp, sel=sel, win=win, gate=gate
    )
    a, b, c, g = (x.astype(np.float32) for x in (cmp, sel, win, gate))
    expected = ((a * g[..., :1] + b * g[..., 1:2]) + c * g[..., 2:]).astype(bfloat16)
    assert [found.message for found in result.diagnostics if found.severity != "note"] == []
    assert np.array_equal(result["out"].astype(bfloat16).view(np.uint16), expected.view(np.uint16))


@settings(max_examples=settings().max_examples // 10)
@given(st.integers(1, 3), st.integers(1, 5), st.integers(1, 9), st.integers(1, 70))
@example(1, 1, 1, 1)
@example(1, 111, 7, 1)
@example(1, 7, 7, 257)
def test_bit_for_bit_at_random_sizes(B, S, H, blocks):
    rng = np.random.default_rng(0)
    branches = rng.standard_normal((3, B, S, H, 16 * blocks)).astype(bfloat16)
    check_bits(*branches, rng.random((B, S, H, 3)).astype(bfloat16))


def test_ties_go_to_even():
    # From 256 on bf16 has only even numbers, so each sum lies halfway between two.
    even = (256 + 2 * np.arange(16)).astype(bfloat16).reshape(1, 1, 1, 16)
    check_bits(even, np.ones_like(even), np.zeros_like(even), np.ones((1, 1, 1, 3), bfloat16))


def test_infinity_is_kept():
    ones = np.ones((1, 1, 1, 16), bfloat16)
    check_bits(np.full_like(ones, np.inf), ones, ones, np.ones((1, 1, 1, 3), bfloat16))


@pytest.mark.parametrize("cores", [1, 3, 48])
def test_any_number_of_cores(cores):
    branches = np.random.default_rng(0).standard_normal((3, 1, 2, 20, 16)).astype(bfloat16)
    check_bits(*branches, branches[0, ..., :3], cores=cores)


def test_bundled_reference_matches():
    done = cli("run", GATED, "--golden", PROGRAMS / "golden" / "gated_attn.py")
    assert (done.exit_code, "largest error 0 " in done.stdout, "warning" in done.stdout) == (0, True, False)


@pytest.mark.parametrize("define", ["D=24", "H=0", "BLOCK_D=8"])
def test_senseless_constants_are_refused(define):
    assert "error[assert]" in cli("check", GATED, "-D", define).output


LINES = GATED.read_text().splitlines()
ORDERING = [n for n, line in enumerate(LINES) if line.strip().startswith(("set_flag", "wait_flag", "sync(", "barrier"))]


@pytest.mark.parametrize("number", ORDERING)
def test_each_flag_and_barrier_is_needed(tmp_path, number):
    (tmp_path / "gated.pto").write_text("\n".join(LINES[:number] + LINES[number + 1 :]))
    output = cli("check", tmp_path / "gated.pto", "-DB=1", "-DS=1", "-DH=50", "-DD=528").output
    assert any(f"[{code}]" in output for code in ("race", "deadlock", "flag")), LINES[number]
