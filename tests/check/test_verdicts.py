"""What a verdict promises: that all code was walked, with values that pass; and the advice that comes with a fault."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import cli, cli_json, codes, findings, kernel

HEAD = """\
.arch a3
.arg x : in f32[64, 64]
.arg k : inout i32[8]
.arg n : i32
.tile a : vec f32[8, 64]
"""
DOUBLE = """\
.arch a3
.arg x : in  f32[64, 64]
.arg y : out f32[64, 64]
.tile t[2] : vec f32[8, 64]
set_flag MTE3, MTE2, 0
set_flag MTE3, MTE2, 1
for i in 0 .. 8 {
    wait_flag MTE3, MTE2, i % 2
    t[i % 2] = tload x[i * 8, 0]
    set_flag MTE2, MTE3, 0
    wait_flag MTE2, MTE3, 0
    tstore t[i % 2], y[i * 8, 0]
    set_flag MTE3, MTE2, i % 2
}
wait_flag MTE3, MTE2, 0
wait_flag MTE3, MTE2, 1
"""
IN_IR = """\
!T = !pto.tile_buf<vec, 8x32xf32>
!V = !pto.tensor_view<?x?xf32>
!P = !pto.partition_tensor_view<8x32xf32>
func.func @k(%x: !pto.ptr<f32>, %n: index) attributes {} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c32 = arith.constant 32 : index
  %view = pto.make_tensor_view %x, shape = [%c8, %c32], strides = [%c32, %c1] : !V
  %t = pto.alloc_tile : !T
  %sum = scf.for %i = %c0 to %n step %c1 iter_args(%s = %c0) -> (index) {
    %next = arith.addi %s, %i : index
    scf.yield %next : index
  }
  %large = arith.cmpi sgt, %sum, %c32 : index
  scf.if %large {
    %part = pto.partition_view %view, offsets = [%c1, %c0], sizes = [%c8, %c32] : !V -> !P
    pto.tload ins(%part : !P) outs(%t : !T)
  }
  return
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(-5000, 5000), st.integers(1, 9), st.integers(2, 17), st.sampled_from(["==", "<=", ">="]))
def test_a_condition_that_some_value_meets_is_reached_with_values_that_pass(value, factor, modulus, sign):
    condition = f"n * {factor} + 3 {sign} {value * factor + 3} and abs(n) % {modulus} == {abs(value) % modulus}"
    made = kernel(HEAD + f"if {condition} {{ a = tload x }}")
    report = made.check()
    assert not report.unreached and not report.diagnostics
    assert any(made.check(values).unreached == [] for values in report.walked_with)


def test_the_verdict_names_only_values_that_pass():
    made = kernel(HEAD + "a = tload x[n - 200, 0]")
    assert made.check().stand_ins["n"] and all(made.check(n=n).ok for n in made.check().stand_ins["n"])


def test_code_that_given_values_skip_is_counted_without_a_warning():
    Path("k.pto").write_text(
        HEAD + ".arg m : i32 = 0\nif m { a = tload x }\nif n > 2 { a = tload x }\nif 0 { a = tload x }"
    )
    record = cli_json("check", "k.pto", "--arg", "n=1")
    assert (record["unreached"], record["diagnostics"]) == ([7, 8], [])
    assert "2 instructions not reached" in cli("check", "k.pto", "--arg", "n=1").stdout
    assert cli_json("check", "k.pto", "--arg", "n=1..5", "-j1")["unreached"] == [7]


def test_a_value_carried_by_a_loop_of_pto_ir():
    assert [(found.code, found.line) for found in findings(IN_IR)] == [("bounds", 18)]


@pytest.mark.parametrize(
    ("stores", "data", "wanted"),
    [
        ("", "iota", ["bounds"]),
        ("", "ones", []),
        ("", np.full(8, 7, np.int32), ["bounds"]),
        ("let k[7] = 0\n", "iota", []),
        ("let k[7] = 7\n", "zeros", ["bounds"]),
    ],
)
def test_given_contents_steer(stores, data, wanted):
    assert codes(HEAD + stores + "a = tload x[k[7] * 9, 0]", {"k": data}) == wanted


def test_run_makes_up_values_that_pass():
    text = (
        '.arg y : out i32[1]\n.arg k : in i32[4]\n.arg n : i32\nassert n % 7 == 3 and k[2] > k[1], "no"\nlet y[0] = n'
    )
    result = kernel(text).run()
    assert result["y"][0] % 7 == 3 and result["k"][2] > result["k"][1]


@pytest.mark.parametrize("lost", ["    wait_flag MTE3, MTE2, i % 2\n", "    wait_flag MTE2, MTE3, 0\n"])
def test_the_patch_puts_a_deleted_wait_back(lost):
    Path("k.pto").write_text(DOUBLE.replace(lost, ""))
    patch = cli_json("check", "k.pto", "--diff")["diff"]
    assert [line[1:] for line in patch.splitlines(keepends=True)[2:] if line[0] == "+"] == [lost]
