"""`check` of folders and standard input, and its `--strict`, `--quiet` and `--watch`."""

import json
from pathlib import Path

import pytest
from support.kernels import cli

from ptoasm.cli.watching import stamps

GOOD = ".arg x : in f32[8, 64]\n.arg y : out f32[8, 64]\nt = tload x\ntstore t, y\n"
RACY = ".sync manual\n" + GOOD
WARNED = "\n"


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(**files):
        for name, text in files.items():
            path = Path("build", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    return write


def verdicts(*words):
    records = map(json.loads, cli("check", *words, "--json").stdout.splitlines())
    return {record["file"].removeprefix("build/"): record["ok"] for record in records}


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_folder_is_its_kernels_without_what_they_include(tree, jobs):
    tree(**{"a.pto": '.include "lib/part.pto"\n', "lib/part.pto": GOOD, "deep/er/b.PTO": RACY, "c.pto": GOOD})
    tree(**{"d.pto": "?", ".hidden/e.pto": RACY, "main.cpp": "int main() {}", "notes.txt": ""})
    assert verdicts("build", "-j", jobs) == {"a.pto": True, "c.pto": True, "d.pto": False, "deep/er/b.PTO": False}
    done = cli("check", "build", "-j", jobs)
    assert done.exit_code == 1 and "error[race]" in done.stdout and done.stdout.endswith("2 of 4 files failed\n")


def test_files_that_only_include_each_other_are_still_checked(tree):
    tree(**{"a.pto": '.include "b.pto"\n' + RACY, "b.pto": '.include "a.pto"\n', "c.pto": GOOD})
    assert {"a.pto": False, "c.pto": True}.items() <= verdicts("build").items()


@pytest.mark.parametrize("text", ['# include "b.pto"\n', 'if 0 {\n.include "b.pto"\n}\n'])
def test_a_file_that_only_seems_to_be_included_is_checked(tree, text):
    tree(**{"a.pto": text + GOOD, "b.pto": RACY})
    assert verdicts("build") == {"a.pto": True, "b.pto": False}


def test_a_folder_without_kernels_is_not_ok(tree):
    tree(**{"notes.txt": ""})
    done = cli("check", "build")
    assert done.exit_code == 2 and "holds no `.pto` file" in done.stderr


def test_a_wrong_option_is_refused_once(tree):
    tree(**{"a.pto": GOOD, "b.pto": GOOD})
    done = cli("check", "build", "--arch", "a9")
    assert done.exit_code == 2 and done.stderr.count("error[") == 1


def test_standard_input():
    done = cli("check", "-", stdin=RACY)
    assert done.exit_code == 1 and "--> <stdin>:5:8" in done.stdout
    assert cli("run", "-", "--quiet", stdin=GOOD).stdout.startswith("ok <stdin>")


def test_strict_fails_on_a_warning(tree):
    tree(**{"a.pto": WARNED, "b.pto": GOOD})
    assert verdicts("build") == {"a.pto": True, "b.pto": True}
    assert verdicts("build", "--strict") == {"a.pto": False, "b.pto": True}
    assert cli("check", "build/a.pto", "--strict").exit_code == 1


def test_quiet_leaves_faults_and_the_verdict(tree):
    tree(**{"a.pto": GOOD, "b.pto": GOOD})
    assert cli("check", "build", "-q").stdout == "all 2 files are ok\n"
    assert len(cli("run", "build/a.pto", "-q").stdout.splitlines()) == 1
    assert "error[race]" in cli("run", "-", "-q", stdin=RACY).stdout


@pytest.mark.parametrize("words", [["check", "--nonsense", "a.pto"], ["run"], ["run", "a.pto", "--seed", "x"]])
def test_a_usage_error_is_json_under_json(words):
    done = cli(*words, "--json")
    record = json.loads(done.stdout)
    assert (done.exit_code, record["ok"], len(record["diagnostics"])) == (2, False, 1)


@pytest.mark.parametrize("changed", ["a.pto", "../lib.pto", "../missing.pto", "new.pto", "../x.npy"])
def test_watching_sees_each_file_that_matters(tree, changed):
    tree(**{"a.pto": '.include "../lib.pto"\n', "../lib.pto": '.include "missing.pto"\n'})
    before = stamps(["build"], [], [Path("x.npy")])
    tree(**{"notes.txt": "no kernel"})
    assert stamps(["build"], [], [Path("x.npy")]) == before
    tree(**{changed: "# changed\n"})
    assert stamps(["build"], [], [Path("x.npy")]) != before
