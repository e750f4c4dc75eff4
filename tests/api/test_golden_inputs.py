"""A golden file's `inputs`, and the warning for a comparison on made-up steering integers."""

from pathlib import Path

import pytest
from support.kernels import cli, cli_json

PAGED = """\
.arch a3
.const PAGES = 6
.arg x     : in  f32[PAGES, 8, 16]
.arg table : in  i32[2]
.arg scale : f32
.arg y     : out f32[2, 8, 16]
for i in 0 .. 2 {
    t = tload x[table[i], 0, 0] : vec f32[8, 16]
    t = tmuls t, scale
    tstore t, y[i, 0, 0]
}
"""
GOLDEN = "def golden(x, table, scale): return x[table] * scale\n"
INPUTS = "def inputs(rng, PAGES): return {'table': rng.permutation(PAGES)[:2], 'scale': 0.5}\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("right.pto").write_text(PAGED)
    Path("wrong.pto").write_text(PAGED.replace("table[i]", "table[0]"))
    Path("g.py").write_text(GOLDEN + INPUTS)


def outcome(*words):
    return [(found["severity"], found["code"]) for found in cli_json("run", *words, "--golden", "g.py")["diagnostics"]]


def test_inputs_tell_a_wrong_page_from_the_right_one():
    assert outcome("right.pto", "-DPAGES=3") == [] and outcome("wrong.pto") == [("error", "mismatch")]


def test_a_match_on_made_up_integers_warns():
    Path("g.py").write_text(GOLDEN)
    assert outcome("wrong.pto") == [("warning", "input")]
    assert outcome("right.pto", "--in", "table=iota") == []


def test_the_command_line_wins_and_the_seed_counts():
    def shown(*words):
        return cli_json("run", "right.pto", "--golden", "g.py", "--show", "table", *words)["shown"]["table"]

    assert shown("--in", "table=iota") == [0, 1] and shown() == shown() != shown("--seed", 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def inputs(rng, PAGE): return {}", "did you mean `PAGES`?"),
        ("def inputs(rng): return {'tabel': 1}", "did you mean `table`?"),
        ("def inputs(rng): return [1]", "must return a dict"),
        ("def inputs(generator): return 1 / 0", "`g.py:2`: ZeroDivisionError"),
    ],
)
def test_bad_inputs_are_a_wrong_call(text, words):
    Path("g.py").write_text(GOLDEN + text)
    done = cli("run", "right.pto", "--golden", "g.py")
    assert done.exit_code == 2 and words in " ".join(done.stderr.split())
