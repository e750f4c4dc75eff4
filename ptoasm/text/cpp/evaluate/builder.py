"""Collects the statements of a kernel, and what one pass over it learns for the next.

A pass starts with the simplest assumptions: no variable changes inside a branch or a loop, every loop can be unrolled
or counted, and no copy of a tile differs from it. Where one fails, that is noted and the kernel is read again.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto

from ptoasm.isa.effects.bindings import SET_ELEMENT
from ptoasm.machine.dtypes import DType
from ptoasm.program.expressions import Address, Const, Expr, MakeArray, Var, index
from ptoasm.program.statements import Alloc, Effect, Let, Stmt
from ptoasm.source import limits
from ptoasm.source.diagnostics import error
from ptoasm.source.text import Span
from ptoasm.text.cpp.evaluate.values import Key, Region

# A library's own value that is larger than this gets a variable, so that expressions stay small.
_INLINE_NODES = 12


class Fact(Enum):
    VARIES = auto()  # A cell is written in a deeper region than its own, or a jump is taken from one.
    POINTS_INTO = auto()  # With each root that a varying pointer has.
    STEPS_BY = auto()  # With each unit that a varying pointer has.
    ROLLED = auto()  # A loop cannot be unrolled.
    UNCOUNTED = auto()  # A loop cannot be a `For`.
    COPIED = auto()  # A tile that is passed by value, or its copy, changes during the call.
    INDEXED = auto()  # An array is written at a computed position.
    DERIVES_FROM = auto()  # With each base of a class template's instance, which libclang does not list.


class Facts:
    def __init__(self) -> None:
        self._known: dict[tuple[Fact, Key], list[Hashable]] = {}
        self.have_changed = False

    def get(self, fact: Fact, key: Key) -> list[Hashable]:
        return self._known.get((fact, key), [])

    def learn(self, fact: Fact, key: Key, detail: Hashable = True) -> None:
        details = self._known.setdefault((fact, key), [])
        if detail not in details:
            details.append(detail)
            self.have_changed = True


class Builder:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        # What gives static variables their first values, and then the kernel.
        self.prologue: list[Stmt] = []
        self.body: list[Stmt] = []
        self.region = self.outermost = Region()
        # How many statements there are that do more than keep books.
        self.work = 0
        # The variables that are assigned more than once, and those that have the author's names.
        self.changing: set[Var] = set()
        self.named: set[Var] = set()
        # The value of each other variable.
        self.definitions: dict[Var, Expr] = {}
        # The variable of each `For`, by the expression that gives it its C++ type.
        self.counters: dict[Expr, Var] = {}
        self._depth = 0

    def emit(self, statement: Stmt) -> None:
        self.body.append(statement)
        keeps_books = type(statement) in (Let, Alloc) or (type(statement) is Effect and statement.op.changes == "tile")
        self.work += not keeps_books

    @contextmanager
    def into(self, body: list[Stmt], region: Region | None = None) -> Iterator[list[Stmt]]:
        """Sends statements to another list for a while."""
        outer = self.body, self.region
        self.body, self.region = body, region or self.region
        try:
            yield body
        finally:
            self.body, self.region = outer

    @contextmanager
    def nested(self, span: Span, body: list[Stmt] | None = None, *, loop: bool = False) -> Iterator[list[Stmt]]:
        """A branch, or a part of a loop."""
        if self._depth >= limits.NESTING:
            raise error("limit", f"branches and loops nest more than {limits.NESTING} deep", span)
        region = Region(self.region.loops + loop)
        self._depth += 1
        try:
            with self.into([] if body is None else body, region) as statements:
                yield statements
        finally:
            self._depth -= 1
            region.is_open = False

    def variable(self, name: str, value: Expr, span: Span, *, hidden: bool, changing: bool = False) -> Var:
        var = Var(name, value.type)
        self.emit(Let(span, var, value))
        if changing:
            self.changing.add(var)
        else:
            self.definitions[var] = value
        if not hidden:
            self.named.add(var)
        return var

    def array(self, name: str, values: Sequence[Expr], span: Span, *, hidden: bool) -> Var:
        """An array of tiles, or of numbers. The program form makes the latter full of zeros."""
        kind = values[0].type
        if not isinstance(kind, DType):
            return self.variable(name, MakeArray(values), span, hidden=hidden)
        zeros = MakeArray([Const(0 if kind.is_integer else 0.0, kind)] * len(values))
        var = self.variable(name, zeros, span, hidden=hidden, changing=True)
        for position, value in enumerate(values):
            if type(value) is not Const or str(value.value) not in ("0", "0.0"):
                self.body.append(Effect(span, SET_ELEMENT, array=var, position=index(position), value=value))
        return var

    def keep(self, name: str, value: Expr, span: Span, *, hidden: bool = True) -> Expr:
        """An expression that has from now on the value which this one has now."""
        if type(value) is Const or value in self.counters:
            return value
        if (hidden or type(value) is Var) and self._is_small_and_stable(value):
            return value
        return self.variable(name, value, span, hidden=hidden)

    def _is_small_and_stable(self, value: Expr) -> bool:
        nodes = [value]
        for node in nodes:
            if node in self.changing or type(node) is Address or len(nodes) > _INLINE_NODES:
                return False
            nodes += node.args
        return True
