"""Our lexer of PTO IR against Lark's own, on the same grammar."""

from hypothesis import given, settings
from hypothesis import strategies as st
from lark import Lark, UnexpectedInput

from ptoasm.resources import data_dir
from ptoasm.text.ir.syntax import Nest, Operation, _parser

LARK = Lark((data_dir("grammar") / "ir.lark").read_text(), parser="lalr", lexer="basic")
PIECES = [
    *("%a = arith.addi", "pto.tadd", "return", "!t", "^bb0", "%a, %b", "ins(%a : !t)", "addr = %a", "1 = %a", ": i32"),
    *("-> f32", "1.5", "index", "#pto.x<y>", '"s"', "@f", "to", "=", "loc(#l)", "// c\n", ",", "\n", "?", "\ud800"),
    *("(", ")", "sizes(", "[", "]", "{", "{a = 1", "{a.b = 1", "}"),
]
TEXTS = st.recursive(
    st.sampled_from(PIECES),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{}", "({})", "[{}]", "{{ a.b {} }}", "{{ k = {} }}"]),
        st.lists(inner).map(" ".join),
    ),
    max_leaves=8,
)


def tokens(items):
    """The tokens in what was parsed, but for closing brackets."""
    for item in items:
        if type(item) in (Operation, Nest):
            yield from tokens([item.written if type(item) is Operation else item.opener, *item.items])
        else:
            yield item


def outcome(read, text):
    try:
        return [(token.type, token.value, token.start_pos) for token in read(text) if "CLOSE" not in token.type]
    except UnexpectedInput as failure:
        at_end = getattr(getattr(failure, "token", None), "type", None) == "$END"
        return type(failure), at_end or failure.pos_in_stream


@settings(max_examples=150)
@given(TEXTS)
def test_the_same_tokens_or_the_same_error(body):
    text = f"module {body}"
    expected = outcome(lambda text: LARK.parse(text).scan_values(bool), text)
    assert outcome(lambda text: tokens(_parser().parse(text)), text) == expected
