"""The symbol table of both languages, and the places of operands."""

import pytest
from support.kernels import findings, source

from ptoasm.text.reading import Reading

ASSEMBLY = """\
.const N = 8
.arg x : in f32[N, 8]  # N
.macro twice(n) {
  let k = n + N
  let k = k * 2
}
let k = 1
for i in 0 .. N { twice(i + k) }
for i in 0 .. 2 { twice(i) }
section cube { let own = 1 }
section vector { let own = 2
  let last = own }
"""
TILE = "!pto.tile_buf<vec, 8x8xf32>"
IR = """\
!n = index
func.func private @double(%a: !n) -> index {
  %b = arith.addi %a, %a : index
  return %b : index
}
func.func @k(%a: index) {
  %c1 = arith.constant 1 : index
  scf.for %i = %c1 to %a step %c1 {
    %b = func.call @double(%i) : (index) -> index
  }
  %i = arith.addi %a, %c1 : index
  return
}
"""


def symbols_at(text, marked):
    """The table, and the symbols at the `^` in a piece of the text."""
    table = Reading(source(text)).program().symbols
    return table, table.at("kernel.pto", text.index(marked.replace("^", "")) + marked.index("^"))


@pytest.mark.parametrize(
    ("text", "marked", "kind", "places"),
    [
        (ASSEMBLY, "n + ^N", "constant", [(1, 8), (2, 17), (4, 15), (8, 15)]),
        (ASSEMBLY, ".arg ^x", "argument", [(2, 6)]),
        (ASSEMBLY, "^twice(i)", "macro", [(3, 8), (8, 19), (9, 19)]),
        (ASSEMBLY, "^n + N", "parameter", [(3, 14), (4, 11)]),
        (ASSEMBLY, "^k * 2", "variable", [(4, 7), (5, 7), (5, 11)]),
        (ASSEMBLY, "i + ^k", "variable", [(7, 5), (8, 29)]),
        (ASSEMBLY, "twice(^i)", "variable", [(9, 5), (9, 25)]),
        (ASSEMBLY, "= ^own", "variable", [(11, 22), (12, 14)]),
        (IR, "addi ^%a, %a", "parameter", [(2, 27), (3, 19), (3, 23)]),
        (IR, "to ^%a", "argument", [(6, 14), (8, 23), (11, 19)]),
        (IR, "(^%i)", "variable", [(8, 11), (9, 28)]),
        (IR, "return ^%b", "variable", [(3, 3), (4, 10)]),
        (IR, "step ^%c1", "constant", [(7, 3), (8, 16), (8, 31), (11, 23)]),
        (IR, "call ^@double", "macro", [(2, 19), (9, 20)]),
        (IR, ": ^!n", "alias", [(1, 1), (2, 31)]),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_name_leads_to_its_declaration_and_uses(text, marked, kind, places):
    table, (symbol, *_) = symbols_at(text, marked)
    assert symbol.kind == kind
    assert [(span.line, span.column) for span in table.references(symbol)] == places


def test_each_expansion_has_its_own_arguments():
    assert [symbol.argument.text for symbol in symbols_at(ASSEMBLY, "^n + N")[1]] == ["i + k", "i"]
    assert [symbol.argument.text for symbol in symbols_at(IR, "addi ^%a, %a")[1]] == ["%i"]


def test_what_a_statement_sees():
    table, (symbol, _) = symbols_at(ASSEMBLY, "^k * 2")
    assert [seen.name for seen in table.viewpoint(symbol.uses[0]).visible()] == ["N", "x", "twice", "i", "n", "k"]


def test_a_file_with_a_syntax_error_has_symbols():
    _, (symbol,) = symbols_at("let a = 1\nlet = 2\nlet b = a", "= ^a")
    assert symbol.span.line == 1


RACE = """\
.arch a3
.sync manual
.arg x : in f32[8, 8]
.tile t[3] : vec f32[8, 8]
.macro add(a, b) {{ t[2] = tadd b, a }}
t[0] = tload x
barrier ALL
t[1] = tload x
{}
"""


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ("t[2] = tadd t[1], t[0]", (9, 13, "t[1]")),
        ("t[2] = tadd t[0], t[1]", (9, 19, "t[1]")),
        ("t[1] = texp t[0]", (9, 1, "t[1]")),
        ("let n = 1; t[2] = tadd t[n - 1], t[n]", (9, 34, "t[n]")),
        ("add(t[1], t[0])", (5, 35, "a")),
    ],
)
def test_a_race_underlines_the_operand_that_has_it(line, place):
    (found,) = findings(RACE.format(line))
    assert (found.code, (found.line, found.column, found.span.text)) == ("race", place)


@pytest.mark.parametrize(
    "operation",
    [
        f"pto.tadd ins(%t, %t : {TILE}, {TILE})\n  outs(^%h : !h)",
        f'"pto.tadd"(%t, %t, ^%h) : ({TILE}, {TILE}, !h) -> ()',
    ],
)
def test_an_operand_of_pto_ir_is_underlined_wherever_it_stands(operation):
    text = f"""!h = !pto.tile_buf<vec, 8x16xf16>
func.func @k() {{
%t = pto.alloc_tile : {TILE}
%h = pto.alloc_tile : !h
{operation}
return
}}"""
    found = findings(text.replace("^", ""))[0]
    assert (found.code, found.span.start, found.span.text) == ("dtype", text.index("^"), "%h")
