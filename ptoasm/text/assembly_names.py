"""What names stand for in assembly, and where each is visible."""

from __future__ import annotations

from typing import Any, NamedTuple

from lark import Token

from ptoasm.program.nodes import Const, Expr, Var
from ptoasm.source.diagnostics import Diagnostic, Label, PtoError
from ptoasm.source.text import Source, Span
from ptoasm.text.assembly_syntax import Node, plain_name


class Tensor(NamedTuple):
    """An argument or a `.view`. A size is None where only the run knows it."""

    view: Var
    pointer: Expr
    sizes: tuple[int | None, ...]
    argument: str


class TileArray(NamedTuple):
    var: Var
    tiles: list[Var]


class Macro(NamedTuple):
    parameters: list[str]
    body: list[Node]
    source: Source


class Passed(NamedTuple):
    """A macro's parameter: the caller's text, which means what it means there."""

    node: Any
    frame: Frame


class Failed:
    """A name whose declaration was reported."""


class Skipped(Exception):
    """The statement uses a name whose declaration was reported."""


Entity = Const | Var | Tensor | TileArray | Macro | Passed | Failed


class Frame:
    """The names of the kernel or of one macro expansion. A macro sees the kernel's names, but not its caller's own."""

    def __init__(self, source: Source, caller: Span | None = None, kernel: Frame | None = None) -> None:
        self.source = source
        self.caller = caller
        self.kernel = kernel
        self.names: dict[str, Entity] = {}
        self.places: dict[str, Span] = {}

    def included(self, source: Source) -> Frame:
        """The same names, for the text of another file."""
        frame = Frame(source, self.caller, self.kernel)
        frame.names, frame.places = self.names, self.places
        return frame

    def span(self, node: Node | Token) -> Span:
        place = node if isinstance(node, Token) else node.meta
        return Span(self.source, getattr(place, "start_pos", 0), getattr(place, "end_pos", 0), self.caller)

    def find(self, name: str) -> Entity | None:
        found = self.names.get(name)
        return self.kernel.names.get(name) if found is None and self.kernel else found

    def visible(self) -> list[str]:
        return [*self.names, *(self.kernel.names if self.kernel else ())]

    def declare(self, name: str, entity: Entity, span: Span) -> None:
        if name in self.names and name in self.places and not isinstance(self.names[name], Failed):
            earlier = [Label(self.places[name], "first declared here")]
            raise PtoError(Diagnostic("name", f"`{name}` is declared twice", span, related=earlier))
        self.names[name] = entity
        self.places[name] = span


def unwrap(node: Any, frame: Frame) -> tuple[Any, Frame]:
    """Follows a bare parameter name to the text that was passed for it."""
    while getattr(node, "data", None) == "name" and isinstance(
        passed := frame.names.get(plain_name(node.children[0])), Passed
    ):
        node, frame = passed
    return node, frame
