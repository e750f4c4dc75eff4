"""The debugger when a script or a pipe drives it."""

import numpy as np
import pytest
from support.kernels import cli


@pytest.fixture(autouse=True)
def _kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.pto").write_text(".arg x : in f32[8, 64]\n.arg y : out f32[8, 64]\nt = tload x\ntstore t, y\n")


def test_a_wrong_command_ends_a_script_and_fails_it(tmp_path):
    (tmp_path / "script").write_text("print 1 + 1\nprint nowhere\nprint 2 + 2\n")
    done = cli("debug", "k.pto", "-x", "script")
    assert done.exit_code == 2 and "= 2" in done.stdout and "= 4" not in done.stdout


def test_a_wrong_command_in_a_pipe_fails_at_the_end():
    done = cli("debug", "k.pto", stdin="nonsense\nprint 2 + 2\n")
    assert done.exit_code == 2 and "= 4" in done.stdout


def test_the_expected_values_can_be_printed_after_a_mismatch():
    np.save("y.npy", np.full((8, 64), 3, np.float32))
    commands = "continue\ncause\nprint expected.y[1, 2]\nprint max(abs(t - expected.y))\n"
    done = cli("debug", "k.pto", "--in", "x=ones", "--expect", "y=y.npy", stdin=commands)
    assert "expected.y[1, 2] = 3\n" in done.stdout and "expected.y)) = 2\n" in done.stdout
    assert done.exit_code == 1
    refused = cli("debug", "k.pto", "--expect", "y=y.npy", stdin="continue\nset expected.y[0, 0] = 1\nwho expected.y\n")
    assert refused.exit_code == 2
