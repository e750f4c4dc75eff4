import re

import numpy as np
import pytest
from support.kernels import PROGRAMS, cli, codes

import ptoasm

SMALL_GEMM = {"M": 256, "N": 512, "K": 512, "CORE_M": 128, "CORE_N": 256}
GEMM = (PROGRAMS / "gemm.pto").read_text()


def defines(values):
    return [word for name, value in values.items() for word in ("-D", f"{name}={value}")]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("flash_attn", {}),
        ("flash_attn", {"SEQ": 80, "DIM": 16}),
        ("flash_attn", {"SEQ": 16, "DIM": 128}),
        ("gemm", SMALL_GEMM),
        (
            "gemm",
            {
                "M": 96,
                "N": 64,
                "K": 2400,
                "CORE_M": 48,
                "CORE_N": 64,
                "BASE_M": 16,
                "BASE_N": 32,
                "BASE_K": 32,
                "STEPS": 3,
            },
        ),
        ("gemm", {**SMALL_GEMM, "STEPS": 1}),
    ],
)
def test_program_matches_its_reference(name, sizes):
    done = cli("run", PROGRAMS / f"{name}.pto", *defines(sizes), "--golden", PROGRAMS / "golden" / f"{name}.py")
    assert (done.exit_code, "match:" in done.stdout, "warning" in done.stdout) == (0, True, False), done.output


def test_gemm_is_exact_on_integers():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape) for shape in ((256, 512), (512, 512)))
    result = ptoasm.load(PROGRAMS / "gemm.pto", SMALL_GEMM).run(a=a, b=b)
    assert np.array_equal(result["c"], a @ b.T)


def test_full_gemm_checks_clean():
    assert codes(GEMM) == []


@pytest.mark.parametrize(
    ("tile", "address"),
    [
        ("a_l1[0]", 0x8000),
        ("a_l1[1]", 0x0),
        ("a_l1[1]", 0x8000),
        ("a_l1[1]", 0x20000),
        ("b_l1[0]", 0x8000),
        ("b_l1[0]", 0x10000),
        ("b_l1[0]", 0x40000),
        ("b_l1[1]", 0x20000),
        ("b_l0[1]", 0x0),
    ],
)
def test_gemm_tile_moved_onto_its_neighbour_overlaps(tile, address):
    moved = re.sub(rf"tassign {re.escape(tile)},.*", f"tassign {tile}, {address}", GEMM)
    assert "overlap" in codes(moved, defines={**SMALL_GEMM, "K": 1024})


def test_arrays_that_share_bytes_in_turn_lack_only_a_flag():
    source = """
    .kernel k
    .arg x : in f32[16, 64]
    .arg y : out f32[16, 64]
    .tile a[2] : vec f32[16, 64] @ 0x0
    .tile b[2] : vec f32[16, 64] @ 0x0
    a[0] = tload x[0, 0]
    set_flag MTE2, MTE3, 0
    wait_flag MTE2, MTE3, 0
    tstore a[0], y[0, 0]
    b[0] = tload x[0, 0]
    """
    assert codes(source) == ["race"]


def test_attention_past_the_l0_slot():
    assert "l0-slot" in codes((PROGRAMS / "flash_attn.pto").read_text(), defines={"SEQ": 96})


@pytest.mark.parametrize("number", [n for n, line in enumerate(GEMM.splitlines()) if "_flag " in line])
def test_gemm_needs_each_flag_line(number):
    lines = GEMM.splitlines()
    del lines[number]
    assert {"race", "deadlock", "flag"} & set(codes("\n".join(lines), defines={**SMALL_GEMM, "K": 1024, "CORE_M": 256}))
