"""The instruction reference, for the terminal and as a Markdown page."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from ptoasm.isa.reference import Description
from ptoasm.source.rendering import Line
from ptoasm.view.state import wrapped

Contents = Mapping[str, Sequence[str]]
INDENT = ("  ", "")
WIDEST_LABEL = 18

PREFACE = """\
# Instruction reference

`ptoasm isa MNEMONIC` shows any entry of this page, and `ptoasm isa --markdown > docs/isa.md` generates the page from the
instruction table.

- Each form starts with its assembly spelling. `?` marks what may be left out, and `[..]` a corner of a global tensor.
- An instruction covers the valid region of its destination unless its entry says otherwise; other bytes stay.
- Tiles have one element type, one of those listed for the target, unless an entry names others. `cpu` takes them all.
- Scratch is undefined afterwards and must not overlap live data. a5 ignores most of it, and assembly supplies what is needed.
- Each example is a whole kernel. `ptoasm isa tadd --example > tadd.pto` saves one, and `ptoasm run tadd.pto` runs it on
  seeded random data.
"""


MICRO_PREFACE = """\
# Reference of the micro level

`ptoasm isa MNEMONIC` shows any entry of this page with its operands, modes and spelling in PTO IR, and
`ptoasm isa --micro --markdown > docs/micro-isa.md` generates the page. [micro.md](micro.md) explains the level. Each
form is in its assembly spelling, and `?` marks what may be left out.
"""


BACKENDS_PREFACE = """\
# Back ends

`ptoas` makes code in two ways. `emitc` writes calls of the C++ tile library, and [isa.md](isa.md) describes those. `vpto`
replaces each tile instruction by a template of [micro operations](micro.md), and some templates behave differently.

ptoasm takes the back end from `--backend emitc|vpto` or `load(backend=..)`, or else from the file: `pto.backend` in PTO IR
and `.backend` in assembly. Without either it is `emitc`, or `vpto` for a `.pto` kernel with micro operations. `asm` and
`disasm` write the choice into their output.

The tables hold for a5 and the templates of `ptoas` 0.80. On a3 ptoasm gives both back ends the library's meaning. It does
not know every layout for which a template is lacking, so `ptoas` may still refuse a kernel that `asm` writes for `vpto`.
`ptoasm isa --backends > docs/backends.md` generates this page from the instruction table.
"""


def backends_markdown(tables: Mapping[str, Sequence[Sequence[str]]]) -> str:
    lines = [BACKENDS_PREFACE.rstrip()]
    for title, rows in tables.items():
        lines += ["", f"## {title}", "", "| Instructions | `emitc` | `vpto` |", "|---|---|---|"]
        lines += (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([*lines, ""])


def contents_lines(contents: Contents, width: int) -> Iterator[Line]:
    for title, names in contents.items():
        yield from wrapped(("", ""), title, width, "title")
        yield from wrapped(INDENT, " ".join(names), width, "name")
    yield []
    yield [("`ptoasm isa MNEMONIC` describes one.", "quiet")]


def article_lines(forms: Sequence[Description], width: int) -> Iterator[Line]:
    for number, form in enumerate(forms):
        if number:
            yield []
        yield from wrapped(("", ""), form.usage, width, "title")
        yield from wrapped(INDENT, form.meaning, width)
        facts = [(label.replace("`", ""), text.replace("`", "")) for label, text in form.facts]
        room = max((len(label) for label, _ in facts if len(label) <= WIDEST_LABEL), default=0)
        if facts:
            yield []
        for label, text in facts:
            if len(label) > room:
                yield from wrapped(INDENT, label, width, "name")
            yield from wrapped((f"  {label if len(label) <= room else '':{room}}  ", "name"), text, width)
        if form.example:
            yield from ([], [("  example", "name")])
            yield from ([(f"    {line}", "")] for line in form.example.splitlines())


def markdown(contents: Contents, article: Callable[[str], Sequence[Description]]) -> str:
    lines = [PREFACE, "| Family | Mnemonics |", "|---|---|"]
    for title, names in contents.items():
        lines.append(f"| {title} | {' '.join(f'[{name}](#{_anchor(name)})' for name in names)} |")
    for title, names in contents.items():
        lines += ["", f"## {title}"]
        for name in names:
            lines += ["", f"### {name}", *(line for form in article(name) for line in markdown_form(form))]
    return "\n".join([*lines, ""])


def micro_markdown(contents: Contents, article: Callable[[str], Sequence[Description]]) -> str:
    lines = [MICRO_PREFACE.rstrip()]
    for title, names in contents.items():
        title = title.partition(": ")[2]
        lines += ["", f"## {title[0].upper()}{title[1:]}", ""]
        forms = (form for name in names for form in article(name))
        lines += dict.fromkeys(f"- `{form.usage}`: {_escaped(form.meaning)}" for form in forms)
    return "\n".join([*lines, ""])


def _anchor(name: str) -> str:
    return name.replace(".", "")


def markdown_form(form: Description) -> Iterator[str]:
    yield from ("", f"`{form.usage}`", "", _escaped(form.meaning), "")
    yield from (f"- {label}: {_escaped(text)}" for label, text in form.facts)
    if form.example:
        yield from ("", "```text", form.example.rstrip("\n"), "```")


def _escaped(text: str) -> str:
    """The text with `*` and `~` escaped, which formulas use and Markdown would take for emphasis."""
    return text.replace("*", r"\*").replace("~", r"\~")
