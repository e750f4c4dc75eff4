"""Decides which values of a program keep a line and a name, and which are written where they are used."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ptoasm.analysis.dependence import Flow
from ptoasm.analysis.needed import unused
from ptoasm.analysis.ranges import Ranges
from ptoasm.machine.dtypes import DType
from ptoasm.machine.targets import CoreKind
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import (
    AddPointer,
    Address,
    Apply,
    Computed,
    Const,
    Element,
    Expr,
    MakeArray,
    MakeView,
    Partition,
    ValidSize,
    Var,
    apply,
)
from ptoasm.program.statements import Effect, For, If, Instr, Let, Scope, Stmt, While
from ptoasm.program.traversal import variables
from ptoasm.program.types import ArrayType, PointerType
from ptoasm.text.assembly.write.simplifying import simplified, without_casts

# A value with more characters than about this keeps its own line.
LONGEST_INLINED = 48
# The operations whose value an effect can change.
_READING_STATE = (Element, ValidSize, Address)
# Something that can change: a variable, or None for all the tiles and arrays that effects change in place.
Changing = Var | None


class _Position(NamedTuple):
    """Where a statement stands: its number in program order, and the innermost loop around it."""

    position: int
    loop: Stmt | None


def flattened(body: Iterable[Stmt], core: CoreKind | None = None) -> Iterator[Stmt]:
    """The statements of a body, with calls, macros and constant conditions laid out flat. `core` is the one that runs it."""
    for statement in body:
        if type(statement) is Scope and statement.core in (None, core) and not statement.is_vector_scope:
            yield from flattened(statement.body, core)
        elif type(statement) is If and type(statement.condition) is Const:
            yield from flattened(statement.then if statement.condition.value else statement.otherwise, core)
        else:
            yield statement


def is_numbered(var: Var) -> bool:
    """Whether the variable's name is only a number, as a compiler gives them."""
    return not var.name.lstrip("%_")[:1].isalpha()


class Inlining:
    """Decides which statements get no line.

    What a person wrote keeps its lines. A compiler's values are written where they are used, if they are the same
    there.
    """

    def __init__(self, flow: Flow) -> None:
        program = flow.program
        self.from_compiler = program.language == "ir"
        self.ranges = Ranges(flow, wide_wraps=True)
        # The variable that a load assigns in place of its own.
        self.loaded_into: dict[Var, Var] = {}
        self.users: dict[Var, list[Stmt]] = defaultdict(list)
        self.statements: list[Stmt] = []
        self._values: dict[Var, Expr] = {}
        self._positions: dict[Stmt, _Position] = {}
        self._changes: dict[Changing, list[int]] = defaultdict(list)
        self._survey(program.body, None)
        # The statements that get no line.
        self.dropped = self._find_unused(flow)
        kept = [statement for statement in self.statements if statement not in self.dropped]
        for statement in kept:
            for var in variables(statement.inputs()):
                self.users[var].append(statement)
        for statement in kept:
            if type(statement) is Let:
                self._consider(statement)

    def resolve(self, expression: Expr) -> Expr:
        """The expression as it is to be printed."""
        if type(expression) is Var:
            return self._values.get(expression, expression)
        if isinstance(expression, Const | Var) or (type(expression) is MakeArray and expression.word == "array"):
            return expression
        args = [self.resolve(arg) for arg in expression.args]
        if type(expression) is Apply:
            return simplified(apply(expression.op.name, *args, to=expression.type), self.ranges)
        return expression.with_args(args)

    def is_fixed(self, var: Var) -> bool:
        """Whether the variable is assigned only once."""
        return len(self._changes[var]) <= 1

    def changing(self, expression: Expr) -> set[Changing]:
        """What the expression reads that may change before it is used."""
        if not expression.args:
            return {expression} if type(expression) is Var and not self.is_fixed(expression) else set()
        reads_state = isinstance(expression, _READING_STATE) and isinstance(expression.type, DType)
        return set[Changing]([None] if reads_state else []).union(*map(self.changing, expression.args))

    def _survey(self, body: list[Stmt], loop: Stmt | None) -> None:
        for statement in flattened(body):
            if type(statement) is While:
                # Its condition is read after its head, on every trip.
                self._survey(statement.head, statement)
                self._note(statement, statement)
                self._survey(statement.body, statement)
                continue
            self._note(statement, loop)
            for inner in statement.bodies():
                self._survey(inner, statement if type(statement) is For else loop)

    def _note(self, statement: Stmt, loop: Stmt | None) -> None:
        self._positions[statement] = _Position(position := len(self.statements), loop)
        self.statements.append(statement)
        for var in statement.results:
            self._changes[var].append(position)
        if type(statement) is Effect and statement.changed is not None:
            self._changes[None].append(position)

    def _find_unused(self, flow: Flow) -> set[Stmt]:
        """A compiler's values that nothing uses. A pointer's first view stays, since it gives its buffer a shape."""
        lets = [statement for statement in self.statements if type(statement) is Let and self.from_compiler]
        first_views = {let.value.pointer: let for let in reversed(lets) if type(let.value) is MakeView}
        optional = {let for let in lets if self.is_fixed(let.var) and not isinstance(let.var.type, ArrayType)}
        return unused(flow, optional - set(first_views.values()), self.statements)

    def _consider(self, let: Let) -> None:
        """Drops the line of a value if it can be joined to a load or inlined."""
        var, value = let.var, self.resolve(let.value)
        if self._takes_load(let, without_casts(value, self.ranges)):
            self.dropped.add(let)
        elif self.is_fixed(var) and self._is_worth_inlining(let, value) and self._stays_the_same(let, value):
            self._values[var] = value
            self.dropped.add(let)

    def _takes_load(self, let: Let, value: Expr) -> bool:
        """Joins `a = G[i]` and `b = a` into one line."""
        position = self._positions[let].position
        before = self.statements[position - 1]
        if type(before) is not Instr or before.var is not value or self.users[value] != [let]:
            return False
        if not self.is_fixed(let.var) and self.from_compiler:
            return False
        if is_numbered(let.var) and not is_numbered(value):
            return False
        self.loaded_into[value] = let.var
        return True

    def _is_worth_inlining(self, let: Let, value: Expr) -> bool:
        var, users, bare = let.var, self.users[let.var], without_casts(value, self.ranges)
        is_plain = isinstance(bare, Const | Var)
        if isinstance(var.type, PointerType):
            made = users[0].value if len(users) == 1 and type(users[0]) is Let else None
            makes_one_view = type(made) is MakeView and made.pointer is var
            return is_plain or (type(bare) is AddPointer and makes_one_view)
        if type(bare) is Partition:
            return all(type(user) is Instr for user in users) and (len(users) == 1 or self.from_compiler)
        if not self.from_compiler:
            return False
        if is_plain:
            is_better_name = not is_numbered(var) and type(bare) is Var and len(var.name) < len(bare.name)
            return not (is_better_name and len(users) > 1 and isinstance(var.type, DType))
        if not isinstance(var.type, DType) and not (
            type(bare) is Element and isinstance(var.type, ArrayType | TileType)
        ):
            return False
        # What is computed outside a loop stays there.
        same_loop = len(users) == 1 and self._positions[users[0]].loop is self._positions[let].loop
        return same_loop and self._length(value) <= LONGEST_INLINED

    def _stays_the_same(self, let: Let, value: Expr) -> bool:
        """Whether the value is still the same at each use."""
        here, changing = self._positions[let], self.changing(value)
        for user in self.users[let.var] if changing else ():
            there = self._positions[user]
            if there.loop is not here.loop or there.position < here.position:
                return False
            for positions in (self._changes[what] for what in changing):
                if bisect_right(positions, here.position) != bisect_right(positions, there.position - 1):
                    return False
        return True

    def _length(self, expression: Expr) -> int:
        bare = without_casts(expression, self.ranges)
        if isinstance(bare, Computed):
            return len(bare.word) + 1 + sum(map(self._length, bare.args))
        # A compiler's long names would otherwise leave each of their sums on a line of its own.
        return min(len(bare.name), 16) if type(bare) is Var else 3
