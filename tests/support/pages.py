"""Reads the examples in the pages of the manual."""

import re
from typing import NamedTuple

FENCE = re.compile(r"^```(\w*)(.*)\n((?s:.*?))^```$", re.MULTILINE)


class Block(NamedTuple):
    language: str
    marks: dict
    text: str


def blocks(page):
    found = FENCE.findall(page.read_text())
    return [Block(kind, dict(mark.partition("=")[::2] for mark in rest.split()), text) for kind, rest, text in found]


def apply_change(path, change):
    old, new = ("".join(line[1:] for line in change.splitlines(True) if line[0] != drop) for drop in "+-")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def run_python(text, names):
    known = set(names)
    exec(text, names)
    for name in names.keys() - known:
        if name.startswith("test_"):
            names[name]()
