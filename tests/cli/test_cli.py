"""`run`, `check` and `examples` as a user calls them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.kernels import PROGRAMS, ROOT, cli, cli_json

from ptoasm import Kernel, __version__
from ptoasm.source.rendering import cells

SAMPLES = ROOT / "tests/samples"
SCALE = (SAMPLES / "scale.pto").read_text()
RACY = SCALE.replace("    pass(MTE2, V)\n", "").replace("    barrier V\n", "")
X = np.linspace(-4, 4, 40 * 64, dtype=np.float32).reshape(40, 64)
Y = np.maximum(X / 2, 0)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scale.pto").write_text(SCALE)
    Path("racy.pto").write_text(RACY)
    Path("golden.py").write_text("def golden(x, alpha, ROWS):\n    print('noise')\n    return (x * alpha).clip(0)\n")
    np.save("x.npy", X)
    np.save("y.npy", Y)


def process(*words, **how):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **how.pop("env", {})}
    return subprocess.Popen([sys.executable, "-m", "ptoasm", *words], env=environment, stderr=subprocess.PIPE, **how)


def test_version():
    assert cli("--version").stdout == f"ptoasm {__version__}\n"


def test_run_shows_memory_tiles_and_outputs_in_80_plain_columns():
    shown = cli("run", PROGRAMS / "flash_attn.pto").stdout
    assert all(word in shown for word in ("UB", "L0C", "192 KiB", "probs", "NaN", "output", "random (seed 0)"))
    assert max(cells(line) for line in shown.splitlines() if "flash_attn.pto" not in line) <= 80
    assert "\x1b" not in shown and len(shown.splitlines()) < 50


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("check scale.pto", 0),
        ("check racy.pto", 1),
        ("check racy.pto --sync auto", 0),
        ("check racy.pto scale.pto", 1),
        ("check absent.pto racy.pto", 2),
        ("run racy.pto", 1),
        ("run racy.pto --keep-going", 1),
        ("run scale.pto -D COLS=3", 1),
        ("run scale.pto --in x=x.npy --expect y=y.npy", 0),
        ("run scale.pto --in x=x.npy --expect y=x.npy", 1),
        ("run scale.pto --in x=x.npy --expect y=x.npy --atol 4", 0),
        ("run scale.pto --golden golden.py --arg alpha=-3 -D ROWS=17 --cores 3", 0),
        ("run scale.pto --no-such-option", 2),
    ],
)
def test_exit_status(words, status):
    assert cli(*words.split()).exit_code == status


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("-D ROW=8", "did you mean `ROWS`?"),
        ("-D ROWS", "NAME=VALUE"),
        ("-D ROWS=many", "needs a number"),
        ("-D ROWS=8 -D ROWS=16", "twice"),
        ("--arch a4", "`a5`"),
        ("--entry other", "its kernel is `scale`"),
        ("--cores 0", "at least 1"),
        ("--max-steps inf", "whole number"),
        ("--show t", "`t[0]`"),
        ("--show yy", "did you mean `y`?"),
        ("--show y[40]", "selects nothing"),
        ("--show y[0,0,0]", "has 2 dimensions"),
        ("--show y[a]", "not a slice"),
        ("--out yy=o.npy", "did you mean `y`?"),
        ("--out y=o.txt", "`.npy` or `.bin`"),
        ("--out y=absent/o.npy", "no folder"),
        ("--out y=" + "o" * 300 + ".npy", "cannot write"),
        ("--out y=o.npy --out x=./o.npy", "twice"),
        ("--out y=./x.npy --in x=x.npy", "is an input"),
        ("--out y=y.npy --expect y=y.npy", "is an input"),
        ("--expect yy=y.npy", "did you mean `y`?"),
        ("--expect y=absent.npy", "cannot read"),
        ("--expect y=y.npy -D ROWS=8", "has [40, 64]"),
        ("--golden absent.py", "cannot read"),
        ("--golden racy.pto", "SyntaxError"),
    ],
)
def test_a_wrong_option_is_refused_before_the_run(option, words, monkeypatch):
    monkeypatch.setattr(Kernel, "run", lambda *_, **__: pytest.fail("the run has started"))
    done = cli("run", "scale.pto", *option.split())
    assert (done.exit_code, done.stdout) == (2, "")
    assert words in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--arg alpah=1", "did you mean `alpha`?"),
        ("--arg ROWS=1", "-D ROWS"),
        ("--arg x=1", "--in x="),
        ("--arg alpha=1e39", "does not fit f32"),
        ("--in alpha=x.npy", "--arg alpha="),
        ("--in xx=x.npy", "did you mean `x`?"),
        ("--in x=zero", "did you mean `zeros`?"),
        ("--in x.npy", "NAME=SOURCE"),
    ],
)
def test_a_wrong_argument_says_what_would_work(option, words):
    done = cli("run", "scale.pto", *option.split())
    assert done.exit_code == 2 and words in done.stderr


def test_a_reference_that_asks_for_an_unknown_name():
    Path("other.py").write_text("def golden(xx): return xx")
    assert "did you mean `x`?" in cli("run", "scale.pto", "--golden", "other.py").stderr


def test_a_reference_that_fails_is_blamed_at_its_line():
    Path("other.py").write_text("def golden(x):\n    return x @ x")
    assert "`other.py:2`: ValueError" in cli("run", "scale.pto", "--golden", "other.py").stderr


def test_json_is_one_object_for_each_file_and_nothing_else():
    lines = cli("check", "racy.pto", "absent.pto", "scale.pto", "--json").stdout.splitlines()
    racy, absent, clean = map(json.loads, lines)
    assert [(r["file"], r["ok"]) for r in (racy, absent, clean)] == [
        ("racy.pto", False),
        ("absent.pto", False),
        ("scale.pto", True),
    ]
    race = racy["diagnostics"][0]
    line = RACY.splitlines().index("    t[slot] = tmuls t[slot], alpha") + 1
    assert (race["severity"], race["code"], race["line"], race["column"]) == ("error", "race", line, 21)
    assert race["related"][0]["line"] == line - 1 and "set_flag MTE2, V" in race["help"]
    assert cli_json("run", "scale.pto", "--golden", "golden.py")["compared"] == {"y": {"count": 2560, "wrong": 0}}


def test_json_spells_nan_as_a_string():
    np.save("nan.npy", np.full_like(X, np.nan))
    assert cli_json("run", "scale.pto", "--in", "x=nan.npy", "--show", "x[0, 0]")["shown"] == {"x[0, 0]": [["nan"]]}


def test_check_takes_every_kernel_of_a_file_and_run_asks_for_one():
    Path("two.pto").write_text("func.func @first() { return }\nfunc.func @second() { return }")
    assert [kernel["kernel"] for kernel in cli_json("check", "two.pto")["kernels"]] == ["first", "second"]
    assert "--entry first" in cli("run", "two.pto").stderr
    assert cli_json("run", "two.pto", "--entry", "second")["kernel"] == "second"


def test_long_names_are_cut_to_fit_unless_all_is_asked_for():
    name = "a_tile_with_a_name_as_long_as_compilers_make_them"
    Path("k.pto").write_text(f"{name} = texpands 1 : vec f32[8, 8]")
    assert max(map(len, cli("run", "k.pto").stdout.splitlines())) <= 80
    assert cli("run", "k.pto", "--all").stdout.count(name) == 2


def test_several_files_end_with_a_count():
    assert cli("check", "racy.pto", "scale.pto").stdout.endswith("1 of 2 files failed\n")


@pytest.mark.parametrize(
    ("source", "x"), [("zeros", 0 * X), ("ones", 0 * X + 1), ("iota", np.arange(X.size).reshape(X.shape))]
)
def test_recipes(source, x):
    assert cli_json("run", "scale.pto", "--in", f"x={source}", "--show", "x")["shown"]["x"] == x.tolist()


def test_an_archive_binds_each_name_and_a_single_name_wins():
    np.savez("all.npz", x=X, alpha=2.0)
    assert cli_json("run", "scale.pto", "--in", "all.npz", "--show", "y")["shown"]["y"] == (4 * Y).tolist()
    assert cli_json("run", "scale.pto", "--in", "all.npz", "--arg", "alpha=0.5", "--expect", "y=y.npy")["ok"]


def test_the_seed_decides_made_up_data_and_jobs_do_not():
    first, again, other = (
        cli_json("run", "scale.pto", "--show", "y", *more.split()) for more in ("--jobs 1", "--jobs 2", "--seed 1")
    )
    assert first == again and first["shown"] != other["shown"]


@pytest.mark.parametrize("size", ["1KiB", "1k", "1 KB", "0x400", "1024", "1.024e3"])
def test_sizes(size):
    assert "limit of 1 KiB" in cli("run", "scale.pto", "--max-memory", size).stdout


def test_a_mismatch_says_how_many_the_worst_and_where():
    wrong = Y.copy()
    wrong[3, 5], wrong[7, 9] = 1, 5
    np.save("wrong.npy", wrong)
    shown = cli("run", "scale.pto", "--in", "x=x.npy", "--expect", "y=wrong.npy").stdout
    assert "2 of the 2,560 elements" in shown and "worst is `y[7, 9]`: 0, where 5" in shown and "`y[3, 5]`" in shown


@pytest.mark.parametrize("words", ["racy.pto", "scale.pto --expect y=x.npy"])
def test_a_failed_run_writes_nothing_unless_it_keeps_going(words):
    before = sorted(os.listdir())
    command = ["run", *words.split(), "--in", "x=x.npy", "--out", "y=o.npy"]
    assert cli(*command).exit_code == 1 and sorted(os.listdir()) == before
    assert cli(*command, "--keep-going").exit_code == 1
    np.testing.assert_array_equal(np.load("o.npy"), Y)


def test_out_takes_a_tile_and_keeps_the_mode_of_the_file_it_replaces():
    Path("t.bin").touch(mode=0o600)
    assert cli("run", "scale.pto", "--in", "x=x.npy", "--out", "t[0]=t.bin").exit_code == 0
    assert Path("t.bin").read_bytes() == Y[32:].tobytes() and Path("t.bin").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "text",
    [
        RACY,
        "\ufeff" + RACY.replace("\n", "\r\n").rstrip(),
        "".join(line for line in (SAMPLES / "rows.pto").read_text().splitlines(True) if "PIPE_V" not in line),
    ],
    ids=["assembly", "windows", "ir"],
)
@pytest.mark.skipif(not shutil.which("patch"), reason="needs patch")
def test_diff_gives_a_patch_after_which_the_file_is_clean(text):
    path = Path("my kernels/k.pto")
    path.parent.mkdir()
    path.write_bytes(text.encode())
    done = cli("check", path, "--diff")
    assert done.exit_code == 1 and "error[race]" in done.stderr and path.read_bytes() == text.encode()
    subprocess.run(["patch", "-p0", "--binary"], input=done.stdout_bytes, check=True, capture_output=True)
    assert cli_json("check", path)["diagnostics"] == []
    assert cli("check", path, "--diff").stdout == ""


def test_a_kernels_text_is_neither_markup_nor_control():
    Path("k.pto").write_text('.assert 0, "[bold]x[/red] \x1b[2J :smile: \u202e"')
    shown = cli("check", "k.pto").stdout
    assert "[bold]x[/red] \\x1b[2J :smile: \\u202e" in shown and "\x1b" not in shown


def test_examples_copies_and_never_overwrites():
    assert "gemm.pto" in cli("examples").stdout
    Path("work").mkdir()
    Path("work/gemm.pto").write_text("mine")
    assert "left 1" in cli("examples", "work").stdout and Path("work/gemm.pto").read_text() == "mine"
    assert cli("run", "work/flash_attn.pto", "--golden", "work/golden/flash_attn.py").exit_code == 0
    assert cli("examples", "x.npy").exit_code == 2


@pytest.mark.parametrize(
    ("path", "words"), [("flash_attn.pto", "ptoasm examples work"), ("scal.pto", "`scale.pto`"), (".", "only `check`")]
)
def test_a_missing_file_says_what_would_work(path, words):
    done = cli("run", path)
    assert done.exit_code == 2 and words in done.stderr


def test_our_own_bug_is_an_internal_error(monkeypatch):
    monkeypatch.delenv("PTOASM_TRACEBACK")
    monkeypatch.setattr(Kernel, "check", lambda *_, **__: 1 / 0)
    assert [found["code"] for found in cli_json("check", "scale.pto")["diagnostics"]] == ["internal"]


def test_a_closed_pipe_ends_quietly():
    with process("run", "scale.pto", stdout=subprocess.PIPE) as child:
        child.stdout.close()
        assert child.stderr.read() == b""


def test_an_interrupt_ends_quietly_and_writes_nothing():
    Path("slow.py").write_text("import signal\ndef golden(): signal.raise_signal(signal.SIGINT)")
    with process("run", "scale.pto", "--golden", "slow.py", "--out", "y=o.npy") as child:
        assert child.stderr.read().strip() == b"" and child.wait() == 130
    assert not Path("o.npy").exists()


def test_a_failed_line_is_not_hidden_by_the_option_that_names_its_result(tmp_path):
    (tmp_path / "k.pto").write_text(".arg x : in f32[8, 8]\nt = tload x[0] : vec f32[8, 8]")
    done = cli("run", tmp_path / "k.pto", "--show", "t")
    assert (done.exit_code, "error[shape]" in done.output) == (1, True)
