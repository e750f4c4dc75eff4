"""Highlighting for assembly and PTO IR: one list of patterns, as a Pygments lexer and as a TextMate grammar.

`python -m ptoasm.editor.highlighting` prints the grammar.
"""

from __future__ import annotations

import json
import re
from typing import Any, ClassVar, NamedTuple

from pygments.lexer import RegexLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

from ptoasm.api.vocabulary import words

_BEFORE_A_PIPE = r"(?<=flag )|(?<=barrier )|(?<=_buf )|(?<=flag \w, )|(?<=flag \w{3}, )|(?<=flag \w{4}, )"


class Rule(NamedTuple):
    """A pattern, with its Pygments token and its TextMate scope. Of two that match at one place, the earlier wins."""

    pattern: str
    token: Any
    scope: str


def _any_of(role: str) -> str:
    longest_first = sorted(words()[role], key=lambda word: (-len(word), word))
    return rf"(?<![\w.])(?:{'|'.join(map(re.escape, longest_first))})(?!\w|\.\w)"


def rules() -> list[Rule]:
    return [
        Rule(r"#(?:pto[.<][\w.]*|loc\d*\b)", Name.Attribute, "entity.other.attribute-name"),
        Rule(r"(?:#|//).*", Comment.Single, "comment.line"),
        Rule(r'"(?:[^"\\\n]|\\.)*"', String, "string.quoted.double"),
        Rule(r"%[\w$][\w$.#]*", Name.Variable, "variable.other"),
        Rule(r"![A-Za-z_][\w.]*", Keyword.Type, "storage.type"),
        Rule(_any_of("directive"), Keyword.Declaration, "keyword.other.directive"),
        Rule(r"\b(?:(?:scf|func)\.\w+|module|return)\b", Keyword, "keyword.control"),
        Rule(r"\b(?:pto|arith|math|builtin)(?:\.\w+)+", Name.Builtin, "support.function"),
        Rule(_any_of("keyword"), Keyword, "keyword.control"),
        Rule(_any_of("type"), Keyword.Type, "storage.type"),
        # A kernel may well call a size `M` or `S`, so those names count as pipes only where one is due.
        Rule(
            rf"(?:{_BEFORE_A_PIPE}){_any_of('pipe')}|\b(?:MTE\d|PIPE_\w+|EVENT_ID\d+)\b",
            Name.Constant,
            "constant.other",
        ),
        Rule(_any_of("constant"), Keyword.Constant, "constant.language"),
        Rule(_any_of("instruction"), Name.Builtin, "support.function"),
        Rule(rf"{_any_of('function')}(?=\()", Name.Function, "entity.name.function"),
        Rule(
            r"\b(?:0[xX][\da-fA-F_]+|\d[\d_]*(?:\.(?!\.)\d*)?(?:[eE][+-]?\d+)?(?: ?[KMG]iB)?)",
            Number,
            "constant.numeric",
        ),
        Rule(r"[^\W\d]\w*", Name, "meta.name"),
        Rule(r"[-+*/%<>=!&|^~@?]|\.\.", Operator, "keyword.operator"),
    ]


class PtoLexer(RegexLexer):
    """The lexer that Pygments finds under the name `pto`."""

    name = "PTO"
    aliases = ["pto", "ptoasm"]  # noqa: RUF012
    filenames = ["*.pto"]  # noqa: RUF012
    tokens: ClassVar = {
        "root": [*((rule.pattern, rule.token) for rule in rules()), (r"\s+", Text.Whitespace), (r".", Punctuation)]
    }


def textmate_grammar() -> dict[str, Any]:
    patterns = [{"match": rule.pattern, "name": f"{rule.scope}.pto"} for rule in rules()]
    return {"name": "PTO", "scopeName": "source.pto", "fileTypes": ["pto"], "patterns": patterns}


if __name__ == "__main__":
    print(json.dumps(textmate_grammar(), indent=1))
