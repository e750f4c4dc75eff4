"""What a call passes for each parameter. Readers expand calls and keep no record of that, so it is read off the text."""

from __future__ import annotations

import re
from functools import lru_cache

from ptoasm.program.statements import Scope

_DEFINITION = r"(?:(?i:\.macro)\s+%?|func\.func\s+(?:\w+\s+)?@){}\s*\("


def _items(text: str, start: int) -> list[str]:
    """The items of the list whose `(` ends at `start`. In PTO IR types have brackets of their own."""
    items, depth, opening = [], 0, "([<" if text[start : start + 1] == "%" else "(["
    closing = ")]>"[: len(opening)]
    for position in range(start, len(text)):
        character = text[position]
        if not depth and character in ",)":
            items.append(text[start:position].strip())
            start = position + 1
            if character == ")":
                break
        depth += (character in opening) - (character in closing)
    return items


@lru_cache(maxsize=1024)
def passed(call: Scope) -> dict[str, str]:
    """The text of each argument, by its parameter's name."""
    callee = call.body[0].span.source
    definition = re.search(_DEFINITION.format(re.escape(call.name)), callee.text)
    if not definition:
        return {}
    names = (item.partition(":")[0].strip().removeprefix("%") for item in _items(callee.text, definition.end()))
    text = call.span.text
    opening = re.match(r"[^(\s]*\s*\(|.*?@[^(]*\(", text)
    # A macro may also be called like an instruction, with no brackets.
    arguments = _items(text, opening.end()) if opening else _items(text + ")", len(text.split()[0]))
    return dict(zip(filter(None, names), arguments))
