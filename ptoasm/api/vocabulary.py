"""The words of assembly and PTO IR, by their role, gathered from the tables."""

from __future__ import annotations

from functools import cache

from ptoasm.api import reference
from ptoasm.isa.effects.table import EFFECTS
from ptoasm.isa.match import MNEMONICS
from ptoasm.machine.dtypes import DTYPES
from ptoasm.machine.targets import TILE_SPACES, Pipe
from ptoasm.text.assembly.read.functions import FUNCTIONS
from ptoasm.text.assembly.read.tensors import DIRECTIONS
from ptoasm.text.assembly.spelling import BINDINGS, BUILT_IN
from ptoasm.text.assembly.syntax import DIRECTIVES
from ptoasm.text.assembly.write.names import KEYWORDS

# The grammar's words that do not start a statement.
_JOINING_WORDS = ("step", "and", "or", "offset", "strides")


@cache
def words() -> dict[str, list[str]]:
    """The words of each role: directive, keyword, type, pipe, constant, instruction and function."""
    listed = (
        name
        for contents in (reference.contents(), reference.micro_contents())
        for names in contents.values()
        for name in names
    )
    spellings = (spelling.name for entry in EFFECTS.values() for spelling in entry.mnemonics)
    roles = {
        "directive": DIRECTIVES,
        "keyword": (*KEYWORDS, *_JOINING_WORDS, *DIRECTIONS, *BINDINGS),
        "type": (*DTYPES, *map(str, TILE_SPACES)),
        "pipe": [pipe.name for pipe in Pipe],
        "constant": BUILT_IN,
        "instruction": (*listed, *MNEMONICS.values(), *spellings),
        "function": FUNCTIONS,
    }
    found: dict[str, list[str]] = {}
    taken: set[str] = set()
    for role, names in roles.items():
        found[role] = sorted(set(names) - taken)
        taken.update(names)
    return found
