"""Cuts PTO IR into the terminals of its grammar, several times as fast as Lark's own lexer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from lark import UnexpectedCharacters
from lark.common import LexerConf
from lark.lexer import Lexer

# The terminals of the grammar's rule `_plain`, and all those after which it allows any number of them.
_PLAIN = {
    *("OPERANDS", "KEYED", "VALUES", "SIGNATURE", "RESULT_TYPE", "NUMBER"),
    *("TYPE", "ATTRIBUTE", "STRING", "SYMBOL", "WORD", "PUNCTUATION"),
}
_LEADING = {*_PLAIN, "HEAD", "ALIAS", "LABEL", "OPEN", "OPEN_LIST", "OPEN_DICTIONARY"}


class Token(str):
    """A piece of text. `followers` are the plain tokens after it, which cannot change what the parser does."""

    __slots__ = ("followers", "start_pos", "type", "value")
    type: str
    value: str
    start_pos: int
    followers: list[Token]
    # Lark asks for these at the end of the text.
    line = column = end_line = end_column = end_pos = None


class IrLexer(Lexer):
    """Counts no lines, and hands the parser only the first token of a run: the others are its `followers`."""

    def __init__(self, grammar: LexerConf) -> None:
        patterns = {
            terminal.name: terminal.pattern.to_regexp()
            for terminal in sorted(grammar.terminals, key=lambda each: (-each.priority, -len(each.pattern.value)))
        }
        space = patterns.pop("SPACE")
        choices = "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())
        self._pattern = re.compile(rf"(?:{space})?+(?:{choices}|(?P<STRAY>.)|(?P<END>\Z))")
        self._ignored = {*grammar.ignore, "END"}

    def lex(self, text: str) -> Iterator[Any]:  # type: ignore[override]
        followers: list[Token] | None = None
        for match in self._pattern.finditer(text):
            kind: Any = match.lastgroup
            token = Token(value := match[kind])
            token.type, token.value, token.start_pos = kind, value, match.start(kind)
            if followers is not None and kind in _PLAIN:
                followers.append(token)
            elif kind == "STRAY":
                raise UnexpectedCharacters(text, token.start_pos, 0, 0)  # type: ignore[no-untyped-call]
            elif kind not in self._ignored:
                token.followers = []
                followers = token.followers if kind in _LEADING else None
                yield token
