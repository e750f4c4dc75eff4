"""Lines as the ISA manual writes them, and the habits that authors bring from other languages."""

import numpy as np
import pytest
from support.kernels import cli, codes, findings, kernel

import ptoasm

X, Y = np.random.default_rng(0).integers(1, 9, (2, 16, 16)).astype(np.float32)
T = "!pto.tile<16x16xf32>"
HEAD = f".arg %a : {T}\n.arg %b : {T}\n.const %s = 2.0 : f32\n"


def clean_run(text, **inputs):
    done = kernel(text).run(**inputs)
    assert [found.message for found in done.diagnostics if found.severity != "note"] == []
    return done


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"tadds %a, %s : {T}, f32", X + 2),
        (f"tdivs %s, %a : f32, {T}", 2 / X),
        (f"taddsc %a, %s, %b : {T}, f32, {T}", X + 2 + Y),
        (f"texpands %s : f32, {T}", np.full_like(X, 2)),
        (f"tcolexpandadd %a, %b : {T}, {T} -> {T}", X + Y[0]),
        (f"tadd %a, %b\n  : ({T}, {T})\n  -> {T}", X + Y),
        (f"tmov.v2v %a : {T} -> {T}", X),
        (f"treshape %a : ({T}) -> (!pto.tile<8x32xf32>)", X.reshape(8, 32)),
    ],
)
def test_signatures(line, expected):
    assert np.array_equal(clean_run(f"{HEAD}%d = {line}", a=X, b=Y)["d"], expected)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("%d = tadds %a, %s : !pto.tile<16x16xf16>, f32", "dtype"),
        ("%d = tadds %a, %s : !pto.tile<8x16xf32>, f32", "shape"),
        (f"%d = treshape %a : {T} -> ()", "syntax"),
        ("%b = tmov.m2l %a", "space"),
        ("pto.tassign %never, @tile(0)", "name"),
        ("tassign late, 0\n.tile late : vec f32[8, 8]", "name"),
    ],
)
def test_lines_that_do_not_fit(line, code):
    assert codes(HEAD + line) == [code]


def test_a_result_is_bound_ahead_of_its_line():
    done = clean_run(f"{HEAD}pto.tassign %d, @tile(0x4000)\n%d = tadd %a, %b", a=X, b=Y)
    assert np.array_equal(done["d"], X + Y)
    assert [tile.address for tile in done.memory if tile.name == "d"] == [0x4000]


def test_a_block_may_open_on_the_next_line():
    assert np.array_equal(clean_run(HEAD + "for i in 0 .. 3\n{\n a = tadd a, b\n}", a=X, b=Y)["a"], X + 3 * Y)


def test_an_event_name_is_its_number_in_any_expression():
    lines = ".const FIRST = EVENT_ID2; let second = event_id3 + 1; %d = tadds %a, 10 * FIRST + second"
    assert np.array_equal(clean_run(HEAD + lines, a=X, b=Y)["d"], X + 24)


def test_the_fault_of_an_argument_is_not_hidden_by_its_value():
    with pytest.raises(ptoasm.PtoError) as failure:
        kernel(".arg x : in f32[?, 16]").run(x=X)
    assert [found.code for found in failure.value.diagnostics] == ["shape"]


def products(arch, lines):
    return f"""
        .arch {arch}
        .arg x : in f32[16, 16]
        .arg y : out f32[16, 16]
        %m = tload x : mat f32[16, 16]
        %l = tmov.m2l %m
        %r = tmov.m2r %m : {T} -> {T}
        %acc0 = tmatmul %l, %r
        {lines}
    """


CHAIN = "%acc1 = tmatmul.acc %acc0, %l, %r; %acc2 = tmatmul.acc %acc1, %l, %r; tstore %acc2, y"


@pytest.mark.parametrize("arch", ["cpu", "a3", "a5"])
def test_a_chain_of_accumulators_is_one_tile(arch):
    assert np.array_equal(clean_run(products(arch, CHAIN), x=X)["y"], 3 * X @ X)


def test_a_chain_of_accumulators_assembles(tmp_path):
    (tmp_path / "chain.pto").write_text(products("a3", CHAIN))
    assert cli("asm", tmp_path / "chain.pto", "-o", tmp_path / "ir.pto").exit_code == 0
    assert np.array_equal(ptoasm.load(tmp_path / "ir.pto").run(x=X)["y"], 3 * X @ X)


@pytest.mark.parametrize(
    ("lines", "times"),
    [
        ("%acc1 = tmatmul.acc %acc0, %l, %r; tstore %acc0, y", 1),
        ("for i in 0 .. 3 { %acc1 = tmatmul.acc %acc0, %l, %r }; tstore %acc1, y", 2),
    ],
)
def test_an_accumulator_that_is_still_needed_keeps_its_value(lines, times):
    assert np.array_equal(kernel(products("cpu", lines)).run(x=X)["y"], times * X @ X)
    assert codes(products("a3", lines)) == ["shape"]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("if 1 && 2 { }", "`and`"),
        ("if 1 < 2 < 3 { }", "do not chain"),
        ("let n = 0\nn += 1", "let n = n + 1"),
        ("for i in range(4) { }", "0 .. N"),
        ("if 0 { } elif 1 { }", "else if"),
        (f"pto.tneg ins(%a : {T}) outs(%b : {T})", "PTO IR"),
        ("let v = tgetval a, 0", "without `let`"),
        (".kernel my-kernel", "in quotes"),
        (".arg n : in i32", "a scalar no direction"),
        ("pto.set_flag[<PIPE_V>, <PIPE_S>, <EVENT_ID0>]", "set_flag MTE2, V, 0"),
        (".macro twice(n) { let n = 2 * n }\ntwice(3)", "text that was passed"),
        (".const A = B\n.const B = 1", "line 5 must stand above"),
        ("b = a", "`tmov`"),
        ("late(a)\n.macro late(t) { }", "above its first use"),
    ],
)
def test_habits_from_elsewhere_get_advice(line, advice):
    (found,) = findings(HEAD + line)
    assert advice in found.help
