import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pygments.token import Comment, Error, Keyword, Name, Number, String

from ptoasm.editor.highlighting import PtoLexer, textmate_grammar
from ptoasm.isa.match import MNEMONICS


def token_of(line, word):
    return next(token for token, text in PtoLexer().get_tokens(line) if text == word)


@pytest.mark.parametrize(
    ("line", "word", "token"),
    [
        (".arch a3", ".arch", Keyword.Declaration),
        (".tile t : vec f32[8, 64]", "f32", Keyword.Type),
        ("for i in 0..4 {", "for", Keyword),
        ("for i in 0..4 {", "0", Number),
        ("set_flag MTE2, V, 0", "V", Name.Constant),
        (".const V = 4", "V", Name),
        ("a = tadd b, c  # tsub", "# tsub", Comment.Single),
        ('.include "a#b.pto"', '"a#b.pto"', String),
        ("pto.tadd ins(%a, %b)", "pto.tadd", Name.Builtin),
        ("pto.tadd ins(%a, %b)", "%a", Name.Variable),
        ("{mode = #pto<cmp lt>}", "#pto<cmp", Name.Attribute),
        ("tadded = 1", "tadded", Name),
    ],
)
def test_a_word_gets_the_token_of_its_role(line, word, token):
    assert token_of(line, word) is token


def test_every_mnemonic_is_an_instruction():
    assert {token_of(f"{name} a, b", name) for name in MNEMONICS.values()} == {Name.Builtin}


@given(st.text(st.sampled_from('tadd#/"%!.<>01x \né'), max_size=30))
def test_any_text_is_kept_whole(text):
    pieces = list(PtoLexer().get_tokens_unprocessed(text))
    assert "".join(piece for _, _, piece in pieces) == text
    assert all(token is not Error for _, token, _ in pieces)


def test_the_textmate_grammar_scopes_a_mnemonic():
    scopes = [rule["name"] for rule in textmate_grammar()["patterns"] if re.fullmatch(rule["match"], "tmatmul")]
    assert scopes[0] == "support.function.pto"
