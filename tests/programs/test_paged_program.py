"""The bundled paged attention, on both chips."""

import runpy

import numpy as np
import pytest
from support.assembling import assembled, running_compiler
from support.kernels import PROGRAMS, cli, codes, kernel

PATH, GOLDEN = PROGRAMS / "paged_attn.pto", PROGRAMS / "golden" / "paged_attn.py"
TEXT = PATH.read_text()
SMALL = {"B": 5, "KV_HEADS": 1, "D": 32, "PAGE": 16, "MAX_PAGES": 6}

ptoas = pytest.fixture(scope="module")(running_compiler)


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_it_matches_its_reference_with_the_golden_files_inputs(arch):
    done = cli("run", PATH, "--arch", arch, "-DB=2", "-DMAX_PAGES=2", "--golden", GOLDEN)
    assert (done.exit_code, "match:" in done.stdout, "warning" in done.stdout) == (0, True, False), done.output


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_the_assembled_kernel_compiles_and_handles_every_kind_of_length(arch, ptoas):
    text = assembled(TEXT, arch=arch, defines=SMALL, cores=2)
    assert "TPUSH" in ptoas(text)
    rng = np.random.default_rng(0)
    given = {name: rng.normal(size=(30, 1, 16, 32)).astype(np.float16) for name in ("k_cache", "v_cache")}
    given["q"] = rng.normal(size=(5, 1, 16, 32)).astype(np.float16)
    given |= {"table": rng.permutation(30).reshape(5, 6), "lengths": np.array([96, 0, 1, 16, 81])}
    result = kernel(text).run(**given)
    assert [found for found in result.diagnostics if found.severity != "note"] == []
    want = runpy.run_path(str(GOLDEN))["golden"](**given, **SMALL)["out"]
    np.testing.assert_allclose(result["out"], want, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    ("arch", "right", "wrong", "code"),
    [
        ("a3", "f32[block_num, SLOTS * GROUP, D]", "f32[block_num, 1, 1]", "bounds"),
        ("a5", "tpush boxes", "tpush narrow", "shape"),
    ],
)
def test_first_drafts_are_refused(arch, right, wrong, code):
    assert code in codes(TEXT.replace(right, wrong), arch=arch, defines=SMALL)
