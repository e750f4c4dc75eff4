"""The text of a generated function.

It holds only fixed words, numbered names and integers. Whatever else it needs, a kernel's names and strings included,
it gets as an object.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from itertools import count
from typing import Any, NamedTuple


class Life(IntEnum):
    """How often a value changes during one call of the function."""

    FIXED = 0  # Never, and it can be computed at the start.
    STABLE = 1  # Never, but it may be computed only when its place is reached.
    VARYING = 2


class Atom(NamedTuple):
    """A name or a number in the text."""

    text: str
    life: Life = Life.FIXED

    def __str__(self) -> str:
        return self.text


NOTHING = Atom("None")


def life_of(*atoms: Atom) -> Life:
    return max((atom.life for atom in atoms), default=Life.FIXED)


def listed(*parts: object) -> str:
    return ", ".join(map(str, parts))


class Source:
    """A function being written. Its `opening` runs first, and may be added to at any time."""

    def __init__(self) -> None:
        self.opening: list[str] = []
        self._lines: list[str] = []
        self._objects: dict[str, Any] = {}
        self._numbers = count()
        self._depth = 0

    def name(self) -> str:
        return f"t{next(self._numbers)}"

    def constant(self, value: Any) -> Atom:
        if type(value) is int:
            return Atom(f"({value})" if value < 0 else str(value))
        self._objects[name := self.name()] = value
        return Atom(name)

    def line(self, text: str) -> None:
        self._lines.append(" " * self._depth + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head}:")
        self._depth += 1
        length = len(self._lines)
        yield
        if len(self._lines) == length:
            self.line("pass")
        self._depth -= 1

    def varying(self, text: str) -> Atom:
        """The value of an expression, computed here."""
        self.line(f"{(name := self.name())} = {text}")
        return Atom(name, Life.VARYING)

    def fixed(self, text: str) -> Atom:
        """The value of an expression, computed at the start."""
        self.opening.append(f"{(name := self.name())} = {text}")
        return Atom(name)

    def pure(self, text: str, *inputs: Atom) -> Atom:
        """The value of an expression that has no effect and cannot fail, computed as early as its inputs allow."""
        life = life_of(*inputs)
        return self.fixed(text) if life is Life.FIXED else self.varying(text)._replace(life=life)

    def remembered(self, text: str, *keys: Atom) -> Atom:
        """The value of an expression that its keys decide, computed when they are first seen. It must not be None."""
        if life_of(*keys) is not Life.VARYING:
            result = self.fixed("None")
            self.line(f"if {result} is None: {result} = {text}")
            return result._replace(life=Life.STABLE)
        table, key = self.fixed("{}"), listed(*(key for key in keys if key.life is Life.VARYING))
        result = Atom(self.name(), Life.VARYING)
        self.line(f"try: {result} = {table}[{key}]")
        self.line(f"except KeyError: {result} = {table}[{key}] = {text}")
        return result

    def function(self, *parameters: str) -> Callable[..., Any]:
        text = "\n ".join([f"def generated({listed(*parameters)}):", *self.opening, *self._lines])
        exec(compile(text, "<generated>", "exec"), self._objects)
        function: Callable[..., Any] = self._objects["generated"]
        return function
