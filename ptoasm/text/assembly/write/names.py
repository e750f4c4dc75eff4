"""Gives each variable a name that assembly can spell and that nothing else has."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from ptoasm.machine.targets import CoreKind
from ptoasm.program.expressions import Var
from ptoasm.program.kernel import Program
from ptoasm.text.assembly.spelling import BINDINGS, BUILT_IN

# With a `%` in front, these are names like any other.
KEYWORDS = ("let", "for", "while", "do", "if", "else", "section", "vecscope", "assert", "not")
_WORD = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def word_or_string(text: str) -> str:
    return text if _WORD.fullmatch(text) else quoted(text)


def spelled(name: str) -> str:
    """How assembly writes exactly this name, which is given without a `%`."""
    if _WORD.fullmatch(name):
        return f"%{name}" if name.lower() in KEYWORDS else name
    return f"%{name}" if re.fullmatch(r"\d\w*", name) else f'%"{name}"'


def _cleaned(name: str) -> str:
    """A plain word that is close to the name."""
    return re.sub(r"\W", "_", name.removeprefix("%")) if name.strip("%_") else "v"


class Namer:
    """Hands out the names of a program's variables.

    Arguments and constants keep theirs, whatever they are. The two halves of a compiler's kernel may use the same name.
    """

    def __init__(self, program: Program, variables: Iterable[Var]) -> None:
        # The kind of core whose code is being printed.
        self.core: CoreKind | None = None
        self._halves_are_apart = program.language == "ir"
        self._spellings = {argument.var: spelled(argument.name) for argument in program.arguments}
        self._given = {*(argument.name for argument in program.arguments), *program.constants}
        self._wanted = {_cleaned(var.name) for var in variables}
        self._holders: dict[str, set[CoreKind | None]] = defaultdict(set)
        self._holders.update({name.removeprefix("%"): {None} for name in (*self._given, *BUILT_IN, *BINDINGS)})
        self._last_suffix: Counter[tuple[str, CoreKind | None]] = Counter()

    def __getitem__(self, var: Var) -> str:
        if var not in self._spellings:
            self._spellings[var] = self.new(_cleaned(var.name))
        return self._spellings[var]

    def __setitem__(self, var: Var, spelling: str) -> None:
        self._spellings[var] = spelling

    def new(self, wish: str) -> str:
        """A free name: the wish, with a suffix if that is taken."""
        core, name = self.core if self._halves_are_apart else None, wish
        while self._is_taken(name, core) or (name != wish and name in self._wanted):
            self._last_suffix[wish, core] += 1
            name = f"{wish}_{self._last_suffix[wish, core] + 1}"
        self._holders[name].add(core)
        return spelled(name)

    def is_given(self, name: str) -> bool:
        """Whether an argument or a constant hides a built-in meaning of the name."""
        return name in self._given

    def built_in(self, name: str) -> str:
        """How to write a built-in value. Where its name is hidden, a call still reaches it."""
        return f"{name}()" if self.is_given(name) else name

    def _is_taken(self, name: str, core: CoreKind | None) -> bool:
        holders = self._holders[name]
        return bool(holders) and (core is None or core in holders or None in holders)
