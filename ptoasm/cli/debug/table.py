"""The debugger's command table. Help and completion are made from it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ptoasm.cli.debug.shell import Shell
from ptoasm.source.diagnostics import nearest, usage_error

Words = Callable[[Shell], list[str]]


class Command(NamedTuple):
    """A debugger command. `pattern` matches what follows its name, and the groups are the action's arguments."""

    name: str
    usage: str
    pattern: str
    action: Callable[..., None]
    aliases: tuple[str, ...]
    repeats: bool
    words: Words

    @property
    def synopsis(self) -> str:
        return f"{self.name} {self.usage}".strip()

    @property
    def summary(self) -> str:
        return " ".join((self.action.__doc__ or "").partition("\n\n")[0].split())


COMMANDS: dict[str, Command] = {}


def command(
    synopsis: str, pattern: str = "", *aliases: str, repeats: bool = False, words: Words = lambda shell: []
) -> Callable[[Callable[..., None]], None]:
    """Enters a function in the table. Its docstring is its help."""
    name, _, usage = synopsis.partition(" ")

    def register(action: Callable[..., None]) -> None:
        COMMANDS[name] = Command(name, usage, pattern, action, aliases, repeats, words)

    return register


def choose(word: str, known: list[str], what: str) -> str:
    """The known word that `word` is, or is an unambiguous start of."""
    matches = [word] if word in known else [name for name in known if name.startswith(word)]
    if len(matches) != 1:
        help = f"did you mean {' or '.join(f'`{name}`' for name in matches)}?" if matches else nearest(word, known)
        raise usage_error("name", f"there is no {what} `{word[:40]}`", help or "`help` lists them")
    return matches[0]


def find_command(word: str) -> Command:
    by_alias = next((entry for entry in COMMANDS.values() if word in entry.aliases), None)
    return by_alias or COMMANDS[choose(word, list(COMMANDS), "command")]
