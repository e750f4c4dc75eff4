"""`ptoasm isa`, its examples, and the page made from it."""

import pytest
from support.kernels import ROOT, cli, kernel

from ptoasm.api.reference import article, contents
from ptoasm.isa import TABLE
from ptoasm.isa.examples import example_of
from ptoasm.program.statements import Instr
from ptoasm.program.traversal import walk
from ptoasm.text.assembly.read import lines as assembly_lines
from ptoasm.text.ir.read import effects, memory, scalars
from ptoasm.view.reference import article_lines


@pytest.mark.parametrize("form", [form for forms in TABLE.values() for form in forms], ids=repr)
def test_each_example_runs_its_form_cleanly(form):
    example = kernel(example_of(form))
    assert any(type(statement) is Instr and statement.op is form for statement in walk(example.program.body))
    assert [found for found in example.run(jobs=1).diagnostics if found.severity != "note"] == []


def test_the_page_is_current():
    page = (ROOT / "docs" / "isa.md").read_text(encoding="utf-8")
    assert cli("isa", "--markdown").stdout == page, "run `ptoasm isa --markdown > docs/isa.md`"


def test_the_list_has_every_instruction():
    assert set(TABLE) <= set(cli("isa").stdout.split())


def test_every_statement_that_can_be_read_has_an_article():
    in_ir = {**memory.HANDLERS, **scalars.HANDLERS, **effects.HANDLERS}
    for name in [*assembly_lines.HANDLERS, *(name for name in in_ir if name.startswith("pto."))]:
        assert article(name)[0].facts, name


def test_articles_wrap_at_80_columns():
    for name in (name for names in contents().values() for name in names):
        lines = article_lines([form._replace(example="") for form in article(name)], 80)
        assert max(sum(len(text) for text, _ in line) for line in lines) <= 80, name


@pytest.mark.parametrize(
    ("written", "says"),
    [
        ("tadd", ["dst = tadd a, b", "dst = a + b", "pipe V", "types on a3 f16 f32 i16 i32 types on a5"]),
        ("TMATMUL_ACC", ["dst = tmatmul.acc acc, a, b", "a tile in left", "pipe M"]),
        ("pto.tmatmul.acc", ["pto.tmatmul.acc ins(%acc, %a, %b) outs(%dst)"]),
        ("TSTORE_FP", ["moves on a5 vec to gm on MTE3, acc to gm on FIX", "atomic_none by default"]),
        ("tci", ["pipe S or V"]),
        ("taddc", ["only on cpu"]),
        ("pto.set_flag_dyn", ["set_flag FROM, TO, ID"]),
        ("pto.comm.tput", ["tput SRC, DST"]),
        ("pto.comm.build_urma_session", ["between devices", "unsupported"]),
    ],
)
def test_any_spelling_gets_its_article(written, says):
    result = cli("isa", written)
    assert result.exit_code == 0
    assert [text for text in says if text not in " ".join(result.stdout.split())] == []


@pytest.mark.parametrize(
    ("words", "help"),
    [
        (["tmatmull"], "did you mean `tmatmul`?"),
        (["[red]\x1b[2J"], "`ptoasm isa` lists them all"),
        (["--example"], "needs a tile instruction"),
        (["barrier", "--example"], "needs a tile instruction"),
        (["tadd", "--markdown"], "takes nothing else"),
    ],
)
def test_wrong_calls(words, help):
    result = cli("isa", *words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert help in result.stderr
    assert "\x1b" not in result.stderr


def test_an_example_runs_from_a_file(tmp_path):
    (path := tmp_path / "example.pto").write_text(cli("isa", "trowsum", "--example").stdout)
    assert cli("run", path).exit_code == 0
