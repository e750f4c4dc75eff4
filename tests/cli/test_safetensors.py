import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import save_file
from support.kernels import cli

COPY = ".arg x : in {0}[8, 64]\n.arg y : out {0}[8, 64]\nt = tload x\ntstore t, y\n"
VALUES = np.arange(512).reshape(8, 64) % 7


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words, dtype="f32"):
    return cli("run", "-", *words, stdin=COPY.format(dtype))


@pytest.mark.parametrize(
    ("dtype", "kind", "saved"),
    [
        ("f32", np.float32, "F32"),
        ("i8", np.int8, "I8"),
        ("ui16", np.uint16, "U16"),
        ("bf16", ml_dtypes.bfloat16, "BF16"),
        ("f8E4M3FN", ml_dtypes.float8_e4m3fn, "F8_E4M3"),
        ("f8E5M2", ml_dtypes.float8_e5m2, "F8_E5M2"),
    ],
)
def test_types_and_bits_are_kept(tmp_path, dtype, kind, saved):
    save_file({"x": VALUES.astype(kind)}, "in.safetensors")
    assert (
        run("--in", "in.safetensors", "--out", "y=o.safetensors", "--out", "t=o.safetensors", dtype=dtype).exit_code
        == 0
    )
    written = dict(safetensors.deserialize((tmp_path / "o.safetensors").read_bytes()))
    assert written["y"] == written["t"] == {"dtype": saved, "shape": [8, 64], "data": VALUES.astype(kind).tobytes()}


def test_a_tensor_is_chosen_by_its_key():
    save_file({"layers.0.w": VALUES.astype("f4"), "layers.1.w": np.ones((8, 64), "f4")}, "m.safetensors")
    given = ("--in", "x=m.safetensors:layers.0.w")
    assert run(*given, "--expect", "y=m.safetensors:layers.0.w").exit_code == 0
    assert run(*given, "--expect", "y=m.safetensors:layers.1.w").exit_code == 1
    assert "`layers.0.w`, `layers.1.w`" in run("--in", "x=m.safetensors").stderr
    assert "inputs are never changed" in run(*given, "--out", "y=m.safetensors").stderr


@pytest.mark.parametrize("kept", [0, 4, 20, -1])
def test_a_file_that_is_cut_short_is_refused(tmp_path, kept):
    save_file({"x": VALUES.astype("f4")}, path := tmp_path / "in.safetensors")
    path.write_bytes(path.read_bytes()[:kept])
    done = run("--in", "x=in.safetensors")
    assert done.exit_code == 2 and "damaged" in done.stderr
