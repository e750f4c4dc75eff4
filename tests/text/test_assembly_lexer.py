"""Our lexer of assembly against Lark's own."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lark import Lark, Token, Tree, UnexpectedInput

from ptoasm.resources import data_dir
from ptoasm.text.assembly import syntax

PROGRAMS = sorted(data_dir("programs").rglob("*.pto"))
LINES = [line for path in PROGRAMS for line in path.read_text().splitlines() if line.strip() and "#" not in line]
PIECES = [
    *'()[]{}:;,=@?%!"#.+-<>|\n é0',
    "for",
    "in",
    "IN",
    "ASSERT",
    ".TILE",
    "dn",
    "not",
    "and",
    "step",
    "->",
    "+:",
    "..",
]


@cache
def larks_own():
    return Lark((data_dir("grammar") / "assembly.lark").read_text(), parser="lalr", **syntax.PARSER_OPTIONS)


def shape(node):
    if isinstance(node, Tree):
        place = getattr(node.meta, "start_pos", None), getattr(node.meta, "end_pos", None)
        return node.data, place, [shape(child) for child in node.children]
    return (node.type, str(node), node.start_pos) if isinstance(node, Token) else node


def outcome(parser, text):
    try:
        return shape(parser.parse(text))
    except UnexpectedInput as failure:
        return type(failure), failure.pos_in_stream, getattr(failure, "accepts", None)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.name)
def test_the_bundled_programs_parse_alike(path):
    assert outcome(syntax._parser(), path.read_text()) == outcome(larks_own(), path.read_text())


@settings(max_examples=300)
@given(
    st.sampled_from(LINES),
    st.lists(st.tuples(st.integers(0, 60), st.integers(0, 3), st.sampled_from(PIECES)), max_size=2),
)
def test_edited_lines_parse_or_fail_alike(line, edits):
    text = line.strip() + "}" * line.endswith("{")
    for at, cut, piece in edits:
        text = text[:at] + piece + text[at + cut :]
    assert outcome(syntax._parser(), text) == outcome(larks_own(), text)


def test_vecscope_is_a_name_unless_a_block_follows():
    statements = syntax._parser().parse("vecscope = texp x\nvecscope(x, y)\nif vecscope { }\nvecscope\n{ }").children
    assert [statement.data for statement in statements] == ["assignment", "call", "branch", "vector_scope"]
