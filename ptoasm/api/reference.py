"""The instruction reference: one article for each mnemonic, found by any of its spellings."""

from __future__ import annotations

from ptoasm import isa
from ptoasm.isa import statements
from ptoasm.isa.effects import devices
from ptoasm.isa.effects.table import EFFECTS, FAMILIES
from ptoasm.isa.match import MNEMONICS, out_of_scope
from ptoasm.isa.micro import reference as micro
from ptoasm.isa.micro.table import MICRO
from ptoasm.isa.reference import Description, describe
from ptoasm.isa.statements import Statement
from ptoasm.isa.table import FAMILIES as TILE_FAMILIES
from ptoasm.isa.table import family as family_module
from ptoasm.isa.vpto import reference as vpto
from ptoasm.source.diagnostics import nearest, usage_error


def _statement_families() -> dict[str, list[Statement]]:
    families = {title: list(family) for title, family in statements.FAMILIES.items()}
    for entry in EFFECTS.values():
        if entry.has_mnemonic:
            families.setdefault(entry.family.partition(".")[0], []).append(statements.of_effect(entry))
    titles = (str(module.__doc__).partition(".")[0] for module in (*FAMILIES, devices))
    return {title: families[title] for title in titles}


_FAMILIES = _statement_families()
_STATEMENTS = {statement.names.split()[0]: statement for family in _FAMILIES.values() for statement in family}
_STATEMENTS["vecscope"] = statements.VECTOR_SCOPE


def _key(written: str) -> str:
    return written.strip().lower().removeprefix("pto.").replace(".", "_")


_SPELLINGS = {
    **{_key(word): name for name, entry in _STATEMENTS.items() for word in f"{entry.names} {entry.in_ir}".split()},
    "load": "load_scalar",
    "store": "store_scalar",
    **MNEMONICS,
}


def contents() -> dict[str, list[str]]:
    """The mnemonics under the title of each family."""
    families: dict[str, list[str]] = {str(family_module(name).__doc__).partition("\n")[0]: [] for name in TILE_FAMILIES}
    for name, forms in isa.TABLE.items():
        families.setdefault(forms[0].family, []).append(name)
    return {
        **{title.partition(".")[0]: sorted(names) for title, names in families.items() if names},
        **{title: [entry.names.split()[0] for entry in family] for title, family in _FAMILIES.items()},
    }


def micro_contents() -> dict[str, list[str]]:
    families: dict[str, list[str]] = {}
    for name, forms in MICRO.items():
        families.setdefault(f"Micro level: {forms[0].family[0].lower()}{forms[0].family[1:-1]}", []).append(name)
    return {title: sorted(names) for title, names in sorted(families.items())}


def backend_tables() -> dict[str, list[vpto.Row]]:
    return vpto.tables()


def micro_article(name: str) -> list[Description]:
    return [micro.describe(form) for form in MICRO.get(name, ())]


def article(written: str) -> list[Description]:
    """Each form of a mnemonic."""
    name, plain = _SPELLINGS.get(_key(written)), written.strip().lower().removeprefix("pto.")
    if name and name in isa.TABLE:
        *forms, last = map(describe, isa.TABLE[name])
        last.facts.extend(vpto.facts_of(name))
        return [*forms, last, *micro_article(plain if plain != name else "")]
    if plain in MICRO:
        return micro_article(plain)
    if name in _STATEMENTS:
        return [_describe_statement(_STATEMENTS[name])]
    if topic := out_of_scope(plain):
        return [Description(plain, f"belongs to {topic}, which ptoasm reads but answers with `unsupported`", [])]
    close = nearest(plain, [*isa.TABLE, *_STATEMENTS]) or nearest(_key(written), [*_SPELLINGS, *MICRO])
    raise usage_error("name", f"there is no instruction `{written}`", close or "`ptoasm isa` lists them all")


def _describe_statement(statement: Statement) -> Description:
    others = statement.names.split()[1:]
    facts = [("PTO IR", ", ".join(f"`pto.{name}`" for name in statement.in_ir.split()) or "none")]
    also = [("also", ", ".join(f"`{name}`" for name in others))] if others else []
    return Description(statement.usage, statement.meaning, also + facts)
