"""The public names of `ptoasm`."""

import pickle

import numpy as np
import pytest
from support.kernels import ROOT, cli

import ptoasm

SAMPLES = ROOT / "tests/samples"


@pytest.fixture(scope="module")
def scale():
    return ptoasm.load(SAMPLES / "scale.pto", {"ROWS": 20}, cores=1)


@pytest.fixture
def racy(tmp_path):
    path = tmp_path / "racy.pto"
    path.write_text((SAMPLES / "scale.pto").read_text().replace("    barrier V\n", ""))
    return path


def data(seed):
    return np.random.default_rng(seed).standard_normal((20, 64), np.float32)


def test_every_public_name_exists():
    assert all(getattr(ptoasm, name).__name__ == name for name in ptoasm.__all__)


def test_a_kernel_describes_itself(scale):
    assert (scale.name, scale.constants) == ("scale", {"ROWS": 20, "COLS": 64, "BLOCK": 8})
    described = {name: (a.direction, str(a.dtype), a.shape) for name, a in scale.arguments.items() if a.is_buffer}
    assert described == {"x": ("in", "f32", (20, 64)), "y": ("out", "f32", (20, 64))}


def test_runs_share_nothing_with_each_other_or_with_their_inputs(scale):
    x, y = data(0), np.ones((20, 64), np.float32)
    first, second = scale.run(x=x, y=y, alpha=np.float32(2)), scale.run({"x": data(1)})
    np.testing.assert_array_equal(first["y"], np.maximum(2 * data(0), 0))
    np.testing.assert_array_equal(second.outputs["y"], np.maximum(data(1) / 2, 0))
    assert (x == data(0)).all() and (y == 1).all()


def test_a_result_holds_tiles_and_says_what_was_made_up(scale):
    result = scale.run(seed=3)
    assert result.ok and result.made_up == {"x": "random"} and list(result.outputs) == ["y"]
    tile = result.tiles["t[1]"]
    assert (tile.address, tile.reused) == (0x1000, False)
    np.testing.assert_array_equal(tile.values, np.maximum(result["x"][8:16] / 2, 0))


def test_strided_and_listed_inputs(scale):
    wide = np.repeat(data(0), 2, axis=1)
    for x in (wide[:, ::2], data(0).tolist()):
        np.testing.assert_array_equal(scale.run(x=x, alpha=1)["y"], np.maximum(data(0), 0))


def test_check_reports_and_run_raises(racy):
    kernel = ptoasm.load(racy)
    report = kernel.check()
    assert not report.ok and [found.code for found in report.diagnostics] == ["race"]
    with pytest.raises(ptoasm.PtoError) as caught:
        kernel.run()
    assert not isinstance(caught.value, ptoasm.UsageError)
    assert sorted(str(caught.value).split()) == sorted(cli("run", racy).stdout.partition("\nfailed")[0].split())
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert not kernel.run(keep_going=True).ok


def test_ir_with_a_cube_and_two_vector_cores():
    a = data(0)[:16, :16]
    np.testing.assert_allclose(ptoasm.load(SAMPLES / "pair.pto").run(a=a)["c"], np.maximum(a @ a, 0), atol=1e-5)


def test_numpy_numbers_serve_as_options():
    assert ptoasm.load(SAMPLES / "scale.pto", {"ROWS": np.int64(8)}, cores=np.int32(3)).check().cores == 3


def test_a_result_behaves_like_a_collection_and_prints_briefly(scale):
    result = scale.run()
    assert "y" in result and "t[0]" in result and "z" not in result and len(repr(result)) < 80


def test_stand_ins_are_named_until_a_value_is_given():
    rows = ptoasm.load(SAMPLES / "rows.pto")
    assert {0, 8, 16, 24} <= set(rows.check().stand_ins["n"]) and rows.check(n=5).stand_ins == {}


@pytest.mark.parametrize(
    "arguments", [{"xx": 1}, {"x": None}, {"x": [[1], [1, 2]]}, {"x": 1.0}, {"alpha": "a"}, data(0)]
)
def test_a_wrong_call_is_a_usage_error(scale, arguments):
    with pytest.raises(ptoasm.UsageError):
        scale.run(arguments)
