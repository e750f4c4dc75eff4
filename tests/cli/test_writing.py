"""A write that fails or is interrupted is a failure, and leaves no part of a file behind."""

import os
import resource
import signal
import subprocess
import sys

import pytest
from support.kernels import PROGRAMS, ROOT, cli

from ptoasm.source import writing


def limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


@pytest.mark.parametrize("words", [("disasm", ROOT / "tests/samples/scale.pto"), ("examples",)])
def test_output_that_is_cut_short_fails_the_command(words, tmp_path):
    with (tmp_path / "out").open("wb") as out:
        command = [sys.executable, "-B", "-u", "-m", "ptoasm", *words]
        done = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True, preexec_fn=limit_files, cwd=ROOT)
    assert done.returncode == 2
    assert done.stderr.count("File too large") == 1 and "Traceback" not in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_the_old_file_and_no_other(ending, tmp_path):
    (tmp_path / "a").write_text("old")
    script = f"""if True:
        import pathlib, signal, sys
        from ptoasm.source.writing import write_whole
        signal.signal({ending:d}, signal.SIG_DFL)
        folder = pathlib.Path(sys.argv[1])
        write_whole({{folder / "a": b"new", folder / "b": lambda file: signal.raise_signal({ending:d})}})"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT).returncode == -ending
    assert os.listdir(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "old"


def test_an_interrupted_write_leaves_nothing(tmp_path):
    def interrupted(file):
        file.write(b"half")
        raise KeyboardInterrupt

    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        writing.write_whole({tmp_path / "a": b"whole", tmp_path / "b": interrupted})
    assert not os.listdir(tmp_path) and signal.getsignal(signal.SIGTERM) is before


def test_examples_that_could_not_be_copied_are_whole_after_a_retry(tmp_path):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, usual[1]))
    try:
        failed = cli("examples", tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert failed.exit_code == 2 and cli("examples", tmp_path).exit_code == 0
    for path in PROGRAMS.rglob("*.pto"):
        assert (tmp_path / path.relative_to(PROGRAMS)).read_bytes() == path.read_bytes()
