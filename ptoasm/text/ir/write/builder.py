"""Builds a function of PTO IR as values, operations and regions, and writes as text what its effects need."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from ptoasm.machine.dtypes import DType
from ptoasm.source.diagnostics import PtoError
from ptoasm.source.text import Span

Line = tuple[str, Span | None]


class Node:
    """A value or an operation. It is written only if it is live, and then all that it `needs` is live too."""

    def __init__(self, needs: Iterable[Node] = ()) -> None:
        self.needs = list(needs)
        self.is_live = False


class Value(Node):
    """A value in single-assignment form. Its type is a scalar type, or else the text of a type."""

    def __init__(self, kind: DType | str, name: str = "", maker: Node | None = None) -> None:
        super().__init__([maker] if maker else [])
        self.type = kind
        self.name = name
        self.constant: Any = None
        # The scalar operation that made it, and its operands.
        self.made: tuple[Any, ...] = ()
        # Whether it was made outside every loop and branch.
        self.is_outermost = False
        # Set where it turns out to be another value after all.
        self.same_as: Value | None = None

    @property
    def dtype(self) -> DType:
        assert isinstance(self.type, DType)
        return self.type

    @property
    def type_text(self) -> str:
        return self.type if isinstance(self.type, str) else self.type.ir

    def resolved(self) -> Value:
        """The value that stands for this one in the text."""
        return self.same_as.resolved() if self.same_as else self


class Inexpressible(Value):
    """A value that PTO IR cannot express. That is an error only if something needs it."""

    def __init__(self, kind: DType | str, failure: PtoError) -> None:
        super().__init__(kind)
        self.failure = failure


# A piece of an operation's text: literal text, or values to be named. A list stands for its items with commas between them.
Piece = str | Value | Sequence[Value]


def types_of(values: Iterable[Value]) -> str:
    return ", ".join(value.type_text for value in values)


def quoted(text: str) -> str:
    """An MLIR string. Quotes, backslashes and all that does not print are given as bytes in hexadecimal."""

    def spelled(character: str) -> str:
        if character.isprintable() and character not in '"\\':
            return character
        return "".join(f"\\{byte:02X}" for byte in character.encode(errors="replace"))

    return '"' + "".join(map(spelled, text)) + '"'


class Carried(Node):
    """A value that a loop or a branch hands from region to region.

    It starts as `first`, is `inside` within a region, and is `result` after the operation.
    """

    def __init__(self, owner: IrOp, kind: DType | str, name: str, first: Value | None = None) -> None:
        super().__init__([owner, first] if first else [owner])
        self.first = first
        self.inside, self.result = Value(kind, name, self), Value(kind, name, self)
        self.yields: list[Value] = []

    def hand_on(self, *values: Value) -> None:
        """Sets what each region yields. A value that a loop hands on unchanged is not carried at all."""
        self.yields += values
        self.needs += values
        if self.first and values[0].resolved() in (self.inside, self.first.resolved()):
            self.inside.same_as = self.result.same_as = self.first


class IrOp(Node):
    """An operation: the pieces of its text, and its regions if it has any."""

    def __init__(self, pieces: Sequence[Piece], span: Span | None, parent: IrOp | None) -> None:
        groups = ([piece] if isinstance(piece, Value) else piece for piece in pieces if not isinstance(piece, str))
        super().__init__([*(value for group in groups for value in group), *([parent] if parent else [])])
        self.pieces, self.span = pieces, span
        self.results: list[Value] = []
        self.regions: list[list[IrOp]] = []
        self.carried: list[Carried] = []
        # What a `while` hands from its first region to its second, and on to what follows it.
        self.passed: list[Carried] = []
        self.condition: Value | None = None


class Builder:
    """Collects one function's operations. One without effects is made only once wherever an equal one is in scope."""

    def __init__(self) -> None:
        self.span: Span | None = None
        self.preamble: list[IrOp] = []
        self.body: list[IrOp] = []
        self._open: list[tuple[IrOp | None, list[IrOp]]] = [(None, self.body)]
        self._known: dict[object, Value] = {}
        self._known_order: list[object] = []
        self._effects: list[IrOp] = []

    def add(self, *pieces: Piece) -> IrOp:
        """Adds an operation that is written only if something needs it."""
        parent, region = self._open[-1]
        region.append(op := IrOp(pieces, self.span, parent))
        return op

    def effect(self, *pieces: Piece) -> IrOp:
        """Adds an operation that is always written."""
        self._effects.append(op := self.add(*pieces))
        return op

    def value(self, op: IrOp, kind: DType | str, name: str = "") -> Value:
        """Gives an operation its next result."""
        op.results.append(result := Value(kind, name, op))
        owner = self._open[-1][0]
        result.is_outermost = owner is None or str(owner.pieces[0]).startswith("pto.section")
        return result

    def pure(self, kind: DType | str, *pieces: Piece, name: str = "") -> Value:
        """The result of an operation without effects, which is added unless an equal one is in scope."""
        key = tuple(piece if isinstance(piece, str | Value) else tuple(piece) for piece in pieces)
        if key not in self._known:
            self._known[key] = self.value(self.add(*pieces), kind, name)
            self._known_order.append(key)
        return self._known[key]

    def at_top(self, key: str, make: Callable[[], Value]) -> Value:
        """The constant of that key. It is made once, at the top of the function."""
        if key not in self._known:
            self._open.append((None, self.preamble))
            self._known[key] = make()
            self._open.pop()
        return self._known[key]

    @contextmanager
    def region(self, owner: IrOp) -> Iterator[None]:
        """Makes the operations that are added meanwhile the next region of `owner`."""
        owner.regions.append([])
        self._open.append((owner, owner.regions[-1]))
        mark, span = len(self._known_order), self.span
        yield
        self._open.pop()
        self.span = span
        while len(self._known_order) > mark:
            del self._known[self._known_order.pop()]

    def mark_live(self) -> None:
        """Marks all that the effects need. If that is something inexpressible, its error is raised."""
        pending: list[Node] = list(self._effects)
        while pending:
            node = pending.pop()
            if isinstance(node, Value) and isinstance(node := node.resolved(), Inexpressible):
                raise node.failure
            if not node.is_live:
                node.is_live = True
                pending += node.needs


class TextWriter:
    """Names the live values of one function, and writes its operations."""

    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._suffixes: dict[str, Iterator[int]] = {}

    def name(self, value: Value) -> str:
        value = value.resolved()
        if value not in self._names:
            name = stem = re.sub(r"[^\w$.]+", "_", value.name.lstrip("%").rstrip("]"), flags=re.ASCII)
            if stem[:1].isdigit() and not stem.isdigit():
                name = stem = f"_{stem}"
            while not name or name in self._taken:
                number = next(self._suffixes.setdefault(stem, count(bool(stem))))
                name = f"{stem}_{number}" if stem and not stem.isdigit() else str(number)
            self._taken.add(name)
            self._names[value] = f"%{name}"
        return self._names[value]

    def text(self, *pieces: Piece) -> str:
        return "".join(
            piece
            if isinstance(piece, str)
            else self.name(piece)
            if isinstance(piece, Value)
            else ", ".join(map(self.name, piece))
            for piece in pieces
        )

    def lines(self, ops: Iterable[IrOp], indent: str) -> Iterator[Line]:
        for op in ops:
            if op.is_live and op.regions:
                yield from self._nested(op, indent)
            elif op.is_live:
                yield indent + self._assignment(op.results, op), op.span

    def _assignment(self, results: list[Value], op: IrOp) -> str:
        return self.text(results, " = " if results else "", *op.pieces)

    def _typed(self, head: str, values: list[Value]) -> str:
        return f"{head} {self.text(values)} : {types_of(values)}" if values else head

    def _nested(self, op: IrOp, indent: str) -> Iterator[Line]:
        carried, passed = ([each for each in group if each.is_live] for group in (op.carried, op.passed))
        results = [each.result for each in (passed if op.pieces[0] == "scf.while" else carried)]
        head = self._assignment(results, op)
        starts = ", ".join(self.text(each.inside, " = ", each.first) for each in carried if each.first)
        inner = indent + "  "

        def region(number: int, *, handing_on: int | None) -> list[Line]:
            lines = list(self.lines(op.regions[number], inner))
            if handing_on is not None and (carried or op.pieces[0] == "scf.while"):
                lines.append((inner + self._typed("scf.yield", [each.yields[handing_on] for each in carried]), op.span))
            return lines

        if op.pieces[0] == "scf.while":
            signature = f"({types_of(each.inside for each in carried)}) -> ({types_of(results)})"
            yield f"{indent}{head}{f' ({starts})' if starts else ''} : {signature} {{", op.span
            assert op.condition
            yield from region(0, handing_on=None)
            test = f"scf.condition({self.name(op.condition)})"
            yield inner + self._typed(test, [each.yields[0] for each in passed]), op.span
            yield indent + "} do {", op.span
            if passed:
                arguments = ", ".join(f"{self.name(each.inside)}: {each.inside.type_text}" for each in passed)
                yield f"{indent}^bb0({arguments}):", op.span
            yield from region(1, handing_on=0)
        else:
            head += f" iter_args({starts})" if starts else ""
            head += f" -> ({types_of(results)})" if results else ""
            yield f"{indent}{head} {{", op.span
            yield from region(0, handing_on=0)
            if op.regions[1:] and (otherwise := region(1, handing_on=1)):
                yield indent + "} else {", op.span
                yield from otherwise
        yield indent + "}", op.span
