"""The spellings that PTODSL prints, and the places that a compiler notes in its IR."""

import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import ROOT, cli, cli_json, codes, kernel
from support.pages import blocks


def computing(lines, kind="i32", result=None):
    """A kernel that stores the value `%r`, which the lines compute from `%a` and `%b`."""
    result = result or kind
    return f"""module attributes {{pto.target_arch = "a5"}} {{
      func.func @k(%y: !pto.ptr<{result}, gm>, %a: {kind}, %b: {kind}) {{
        %c0 = pto.constant 0 : index
        {lines}
        pto.store %r, %y[%c0] : !pto.ptr<{result}, gm>, index, {result}
        return
      }} }}"""


def value(lines, a, b, kind="i32", result=None):
    return kernel(computing(lines, kind, result)).run(a=a, b=b)["y"].item(0)


AS_INTEGER = "%r = pto.exti %t unsigned : i1 -> i32"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("%r = pto.addi %a, %b overflow<nsw> : i32", -5),
        ("%r = pto.divi %a, %b signed : i32", -3),
        ("%r = pto.divi %a, %b unsigned : i32", 2**31 - 4),
        ("%r = pto.floordiv %a, %b signed : i32", -4),
        ("%r = pto.ceildiv %a, %b signed : i32", -3),
        ("%r = pto.remi %a, %b signed : i32", -1),
        ("%r = pto.shr %a, %b signed : i32", -2),
        ("%r = pto.shr %a, %b unsigned : i32", 2**30 - 2),
        ("%r = pto.maxi %a, %b unsigned : i32", -7),
        ("%r = pto.absi %a signed : i32", 7),
        ("%r = pto.negi %b : i32", -2),
        (f"%t = pto.cmpi lt %a, %b signed : i32\n{AS_INTEGER}", 1),
        (f"%t = pto.cmpi lt %a, %b unsigned : i32\n{AS_INTEGER}", 0),
        (f"%s, %t = pto.addui_extended %a, %a : i32, i1\n{AS_INTEGER}", 1),
        ("%f = pto.itof %a signed : i32 -> f32\n%r = pto.bitcast %f : f32 -> i32", np.float32(-7).view(np.int32)),
        (
            "%s = pto.declare_struct -> !pto.struct<!pto.struct<f32, i32>, i32>\n"
            "pto.struct_set %s[0, 1], %a : !pto.struct<!pto.struct<f32, i32>, i32>, i32\n"
            "pto.struct_set %s[1], %b : !pto.struct<!pto.struct<f32, i32>, i32>, i32\n"
            "%r = pto.struct_get %s[0, 1] : !pto.struct<!pto.struct<f32, i32>, i32> -> i32",
            -7,
        ),
    ],
)
def test_integer_operations_on_minus_seven_and_two(lines, expected):
    assert value(lines, -7, 2) == expected


def test_nan_in_floats():
    assert value("%r = pto.maxf %a, %b : f32", np.nan, 2.0, "f32") == 2
    assert np.isnan(value("%r = pto.maximum %a, %b : f32", np.nan, 2.0, "f32"))
    assert value(f"%t = pto.cmpf ne %a, %b : f32\n{AS_INTEGER}", np.nan, 2.0, "f32", "i32") == 0


@given(st.sampled_from([32, 64]), st.booleans(), st.data())
def test_the_upper_half_of_a_product(bits, is_signed, data):
    a, b = (data.draw(st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)) for _ in range(2))
    line = f"%low, %r = pto.mul_extended %a, %b {'signed' if is_signed else 'unsigned'} : i{bits}"
    product = a * b if is_signed else (a % 2**bits) * (b % 2**bits)
    assert value(line, a, b, f"i{bits}") % 2**bits == (product >> bits) % 2**bits


def test_another_rounding_mode_is_not_ignored():
    assert codes(computing("%r = pto.ftof %a round(z) : f32 -> f16", "f32", "f16")) == ["unsupported"]


def test_the_example_of_the_manual(tmp_path):
    (example,) = [block for block in blocks(ROOT / "docs/ptodsl.md") if block.language == "python"]
    (path := tmp_path / example.marks["file"]).write_text(example.text)
    runpy.run_path(str(path))["test_double"]()


@pytest.mark.parametrize("place", ['loc("model.py":2:5)', 'loc("scale"("model.py":2:5))', "loc(#loc7)"])
def test_a_diagnostic_shows_the_authors_line(place, tmp_path):
    text = computing(f"%z = pto.constant 0 : i32\n%r = pto.divi %a, %z signed : i32 {place}")
    (path := tmp_path / "k.pto").write_text(f'{text}\n#loc7 = loc(#loc6)\n#loc6 = loc("model.py":2:5)\n')
    words = ("check", path, "--arg", "a=1")
    assert "made from model.py:2:5" in cli(*words).output
    assert cli_json(*words)["diagnostics"][0]["origin"] == {"file": "model.py", "line": 2, "column": 5}
    (tmp_path / "model.py").write_text("def scale(a):\n    return a // 0\n")
    assert "return a // 0" in cli(*words).output


def test_the_debugger_and_the_profiler_show_the_authors_line(tmp_path):
    text = computing('%r = pto.load %y[%c0] : !pto.ptr<i32, gm>, index -> i32 loc("model.py":1:1)')
    (path := tmp_path / "k.pto").write_text(text)
    (tmp_path / "model.py").write_text("r = y[0]\n")
    assert "model.py:1: r = y[0]" in cli("debug", path, stdin="step\nquit\n").output
    assert "model.py:1: r = y[0]" in cli("profile", path).output


def test_a_kernel_cannot_have_other_files_shown(tmp_path):
    (tmp_path / "key").write_text("secret\n")
    (tmp_path / "key.py").symlink_to("key")
    for name in ("key", "key.py"):
        text = computing(f'%z = pto.constant 0 : i32\n%r = pto.divi %a, %z signed : i32 loc("{name}":1:1)')
        (path := tmp_path / "k.pto").write_text(text)
        shown = cli("check", path, "--arg", "a=1").output
        assert f"made from {name}:1:1" in shown and "secret" not in shown
