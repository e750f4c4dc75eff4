"""Reading goes on after a syntax error, and reports nothing that merely follows from it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import ROOT, findings, source

from ptoasm import PtoError
from ptoasm.program.statements import Instr
from ptoasm.program.traversal import walk
from ptoasm.source import limits
from ptoasm.text.reading import Reading

HEAD = ".arch a3\n.arg x : in f32[8, 8]\nt = tload x\n"
TILE = "!pto.tile_buf<vec, 8x8xf32>"


def errors(text):
    return [(found.line, found.code) for found in findings(text)]


@pytest.mark.parametrize(
    "broken",
    [
        "u = tadd t,, t",
        "u = tadds t, $",
        "u = tadds t, (1 +",
        "u = tload x[0, 0)",
        'assert 1, "u',
        "u = tcvt t {rmode = = 1}",
        ".tile u : vec f32[8 8]",
        ".const u = ",
        ".macro u(a b) { a = texp a }",
        "for i in 0 to 4 { u = texp t }",
        "if 1 < 2 < 3 { u = texp t } else { }",
        "if t[0, 0] { u = tadd t t }",
        "u = texp t }",
    ],
)
def test_the_statements_after_a_broken_one_are_read(broken):
    text = f"{HEAD}{broken}\nv = tabs u\nw = tneg t\nlet = 1\nz = tabs missing\n"
    (first, _), *rest = errors(text)
    assert first in (4, 5) and rest == [(7, "syntax"), (8, "name")]
    program = Reading(source(text)).program()
    assert "tneg" in [statement.op.name for statement in walk(program.body) if type(statement) is Instr]


def test_an_error_in_a_block_leaves_the_rest_of_the_block():
    assert errors(HEAD + "for i in 0 .. 2 {\n let = 1; let a = b\n let c = i + d\n}") == [
        (5, "syntax"),
        (5, "name"),
        (6, "name"),
    ]


def test_a_block_that_is_never_closed_is_still_read():
    assert errors(HEAD + "for i in 0 .. 2 {\nlet a = i + b") == [(4, "syntax"), (5, "name")]


def test_a_stray_brace_is_reported_once():
    for line in "let a = {0", "let a} = 0":
        assert errors(f"for i in 0 .. 2 {{\n{line}\n}}\n") == [(2, "syntax")]


def test_errors_in_text_that_is_not_expanded_are_reported():
    assert errors(".macro unused() {\nlet = 1\n}\nif 0 {\nlet = 2\n}") == [(2, "syntax"), (5, "syntax")]


@pytest.mark.parametrize("directive", [".include lib.pto", ".tiel u : vec f32[8, 8]", ".cores 2 2"])
def test_after_a_broken_setting_or_include_only_syntax_is_judged(directive):
    assert errors(f"{directive}\nfrom_library(u)\nlet = 1") == [(1, "syntax"), (3, "syntax")]


def test_a_syntax_error_comes_before_a_complaint_about_the_options():
    for options in {"defines": {"N": 1}}, {"entry": "k"}:
        assert [found.code for found in findings(".const N = = 2", **options)] == ["syntax"]


def test_the_errors_of_a_file_that_is_no_kernel_are_limited():
    assert errors("= =\n" * 5000) == [(line + 1, "syntax") for line in range(limits.SYNTAX_ERRORS)]


@pytest.mark.parametrize(
    "broken",
    [
        f"%u = pto.alloc_tile addr = ? : {TILE}",
        f"%u = pto.alloc_tile (%t : {TILE}",
        f"%u = pto.alloc_tile {{a = ?}} : {TILE}",
        f"%u = pto.alloc_tile ] : {TILE}",
    ],
)
def test_pto_ir_is_read_on_too(broken):
    text = f"""func.func @k() {{
      %t = pto.alloc_tile : {TILE}
      {broken}
      pto.tabs ins(%t : {TILE}) outs(%u : {TILE})
      pto.tabs ins(%t : {TILE})
               outs(%t ? : {TILE})
      pto.tabs ins(%missing : {TILE}) outs(%t : {TILE})
      return
    }}"""
    (first, _), *rest = errors(text)
    assert first in (3, 4) and rest == [(6, "syntax"), (7, "name")]


@settings(max_examples=60)
@given(st.sampled_from(["scale", "rows", "pair"]), st.data())
def test_a_stray_character_gives_one_error_on_its_own_line(name, data):
    lines = (ROOT / f"tests/samples/{name}.pto").read_text().splitlines()
    plain = [n for n, line in enumerate(lines) if line.strip() and not set(line) & set('#/"<{}')]
    number = data.draw(st.sampled_from(plain))
    lines[number] += " $"
    try:
        found = Reading(source("\n".join(lines))).program().diagnostics
    except PtoError as failure:
        found = failure.diagnostics
    assert [(each.line, each.code) for each in found if each.is_error] == [(number + 1, "syntax")]
