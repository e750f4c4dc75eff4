"""`check` over ranges of constants and scalars."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import cli, cli_json

from ptoasm.api.sweep import values_text
from ptoasm.cli.ranges import values

# The wait is skipped where the last block has one to three rows.
TAIL = """\
.arch a3
.sync manual
.const T = 16
.arg x : in  f32[T, 64]
.arg y : out f32[T, 64]
.arg shift : i32 = 0
t = tload x[shift, 0] : vec f32[1, 64]
if T % 16 == 0 or T % 16 > 3 {
    set_flag MTE2, MTE3, 0
    wait_flag MTE2, MTE3, 0
}
for row in 0 .. T {
    tstore t, y[row, 0]
}
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.pto").write_text(TAIL)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [("1..4", [1, 2, 3]), ("16,48", [16, 48]), ("-2 .. 0, 1K,0.5", [-2, -1, 1024, 0.5]), ("8..0 step -4,8", [8, 4])],
)
def test_values(text, wanted):
    assert values("-D T", text) == wanted


@given(st.sets(st.integers(-20, 20), min_size=1, max_size=6))
def test_a_list_of_values_reads_back(numbers):
    assert values("-D T", values_text(numbers)) == sorted(numbers)


@pytest.mark.parametrize("text", ["4..4", "1..", "1...5", "1..=5", "0.5..3", "1..5 step 0", "1,024", "1,,2", "a..b"])
def test_a_bad_range_is_a_wrong_call(text):
    done = cli("check", "k.pto", "-D", f"T={text}")
    assert done.exit_code == 2 and "-D T" in done.stderr


@pytest.mark.parametrize("words", [["-DT=0..0x7fffffffffffffffff"], ["-DT=1..1000", "--arg=shift=0..1000"]])
def test_too_many_combinations_are_refused(words):
    assert [found["code"] for found in cli_json("check", "k.pto", *words)["diagnostics"]] == ["limit"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_fault_is_reported_once_with_its_values(jobs):
    record = cli_json("check", "k.pto", "-DT=14..21", "-j", jobs)
    (race,) = record["diagnostics"]
    assert race["values"] == [{"T": 17}, {"T": 18}, {"T": 19}] and "T = 17..20;" in race["notes"][-1]
    assert not record["ok"] and record["ranges"] == {"T": list(range(14, 21))}


def test_constants_and_scalars_combine():
    (overrun,) = cli_json("check", "k.pto", "-DT=4,5", "--arg=shift=3..6", "-j1")["diagnostics"]
    assert [tuple(each.values()) for each in overrun["values"]] == [(4, 4), (4, 5), (5, 5)]


def test_a_value_that_makes_no_kernel_does_not_stop_the_others():
    found = cli_json("check", "k.pto", "-DT=0,17", "-j1")["diagnostics"]
    assert found[0]["values"] == [{"T": 0}] and found[-1]["values"] == [{"T": 17}]


def test_the_verdict_names_the_ranges_and_the_patch_covers_them():
    assert "13 combinations of T = 4..17" in cli("check", "k.pto", "-DT=4..17", "-j1").stdout
    assert "+    wait_flag MTE2, MTE3" in cli("check", "k.pto", "-DT=16,17", "--diff", "-j1").stdout
