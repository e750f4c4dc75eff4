"""Lays out one core's code as a flat list of steps, with only the scalar code that steers its flags and slots."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ptoasm.analysis.dependence import Flow
from ptoasm.analysis.ranges import Ranges, is_integer
from ptoasm.check.unneeded.scalars import can_follow
from ptoasm.isa.effects.bindings import ASSERT, TRAP
from ptoasm.isa.effects.entry import Reach
from ptoasm.machine.dtypes import BOOL, INDEX
from ptoasm.machine.targets import CoreKind
from ptoasm.passes.insert_flags.accesses import MemoryUse
from ptoasm.passes.insert_flags.bodies import Item, Outline
from ptoasm.program.expressions import Const, Expr, Var, apply, index
from ptoasm.program.statements import Effect, For, If, Let, Scope, Stmt, While
from ptoasm.program.traversal import all_run_by, is_effect, variables


@dataclass(eq=False)
class Assign:
    """Gives a variable a value, or an unknown one. `is_fresh` if the value never rests on the variable's last."""

    var: Var
    value: Expr | None
    is_fresh: bool = False


@dataclass(eq=False)
class Jump:
    """Goes to the step `to` if its condition has the value `when`. Without a condition it may go either way.

    The jump back of a loop with constant bounds has the variable that counts its trips, and their number.
    """

    condition: Expr | None
    when: bool
    to: int = 0
    counted: tuple[Var, int] | None = None


@dataclass(eq=False)
class Act:
    """A statement that uses memory or synchronises. Each use comes with the expression that picks its slot, if any."""

    statement: Stmt
    uses: list[tuple[MemoryUse, Expr | None]] = field(default_factory=list)
    drains: bool = False
    event_id: Expr | None = None


# None ends a path that leads to a failed assert.
Step = Assign | Jump | Act | None
_ALWAYS = Const(1, BOOL)


def orders_pipes(statement: Stmt) -> bool:
    return type(statement) is Effect and statement.op.reach is Reach.PIPES


class Steering:
    """The steps of one kind of core. With `every_loop`, the counts of all loops with flags in them are followed."""

    def __init__(self, flow: Flow, ranges: Ranges, core: CoreKind, outline: Outline, *, every_loop: bool) -> None:
        self._ranges, self._core, self._outline, self._every_loop = ranges, core, outline, every_loop
        self._items = {item.statement: item for body in outline.bodies for item in body.items}
        statements = list(all_run_by(core, flow.program.body))
        self._assignments = Counter(var for statement in statements for var in statement.results)
        self._assignments.update(argument.var for argument in flow.program.arguments)
        self._values = {s.var: s.value for s in statements if type(s) is Let and self._assignments[s.var] == 1}
        self._roots: dict[Var, set[Var]] = {}
        for var, value in self._values.items():
            self._roots[var] = self._roots_of([value]) if can_follow(value, ranges) else {var}
        self._followed: set[Var] = set()
        self._decided: set[Stmt] = set()
        self._choose(statements)
        self.steps: list[Step] = []
        self._lay_out(flow.program.body)
        self.live = _live_variables(self.steps)

    def _slots(self, item: Item) -> list[tuple[MemoryUse, Expr | None]]:
        def slot(use: MemoryUse) -> Expr | None:
            text, term = use.place.expression, use.place.slot
            if not (text and term and can_follow(text, self._ranges)):
                return None
            return text if self._outline.scalars.evaluates_to(text, term, item.start) else None

        return [(use, slot(use)) for use in item.uses]

    def _roots_of(self, expressions: Iterable[Expr]) -> set[Var]:
        return set().union(*(self._roots.get(var, {var}) for var in variables(expressions)))

    def _choose(self, statements: list[Stmt]) -> None:
        """Picks the variables to follow, and the loops and branches that they decide."""
        followed = self._followed
        for item in self._items.values():
            followed.update(variables(slot for _, slot in self._slots(item) if slot and not item.bodies))
        followed.update(variables(value for s in statements if orders_pipes(s) for value in s.inputs()))
        inside = {s: list(all_run_by(self._core, [s]))[1:] for s in statements if s.bodies()}
        size = -1
        while size != (size := len(followed) + len(self._decided)):
            for statement in reversed(statements):
                if statement in self._decided:
                    continue
                if type(statement) is Let:
                    is_needed = statement.var in followed
                elif statement in inside or is_effect(statement, ASSERT):
                    is_needed = self._steers(statement, inside.get(statement, []))
                else:
                    continue
                if is_needed:
                    self._decided.add(statement)
                    followed.update(variables(e for e in statement.inputs() if can_follow(e, self._ranges)))

    def _steers(self, statement: Stmt, inside: list[Stmt]) -> bool:
        roots = self._roots_of(statement.inputs())
        matters = any(orders_pipes(s) or not self._followed.isdisjoint(s.results) for s in inside)
        if type(statement) is For:
            return statement.var in self._followed or bool(roots & self._followed) or (matters and self._every_loop)
        return matters or (bool(roots) and roots <= self._followed)

    def _known(self, statement: Stmt, expression: Expr) -> Expr | None:
        return expression if statement in self._decided and can_follow(expression, self._ranges) else None

    def _jump(self, condition: Expr | None, when: bool = True) -> Jump:
        self.steps.append(jump := Jump(condition, when))
        return jump

    def _lay_out(self, body: list[Stmt]) -> None:
        steps = self.steps
        for statement in body:
            item = self._items.get(statement)
            if type(statement) is If:
                skip = self._jump(self._known(statement, statement.condition), False)
                self._lay_out(statement.then)
                leave = self._jump(_ALWAYS)
                skip.to = len(steps)
                self._lay_out(statement.otherwise)
                leave.to = len(steps)
            elif type(statement) is While:
                head = len(steps)
                self._lay_out(statement.head)
                leave = self._jump(self._known(statement, statement.condition), False)
                self._lay_out(statement.body)
                self._jump(_ALWAYS).to = head
                leave.to = len(steps)
            elif type(statement) is For:
                self._for(statement)
            elif type(statement) is Scope and not item:
                self._lay_out(statement.body if statement.core in (None, self._core) else [])
            elif is_effect(statement, TRAP):
                steps.append(None)
            elif is_effect(statement, ASSERT):
                if condition := self._known(statement, statement.inputs()[0]):
                    passes = self._jump(condition)
                    steps.append(None)
                    passes.to = len(steps)
            else:
                self._simple(statement, item)

    def _simple(self, statement: Stmt, item: Item | None) -> None:
        if item:
            self.steps.append(Act(statement, self._slots(item), item.drains))
        elif type(statement) is Effect and (orders_pipes(statement) or statement.op.touches_global):
            event_id = statement.operands.get("id") if orders_pipes(statement) else None
            if event_id and not can_follow(event_id, self._ranges):
                self.steps.append(Assign(event_id := Var("id", INDEX), None))
            self.steps.append(Act(statement, event_id=event_id))
        for inner in all_run_by(self._core, [statement]):
            for var in (var for var in inner.results if var in self._followed and is_integer(var)):
                value = self._known(inner, inner.value) if inner is statement and type(inner) is Let else None
                self.steps.append(Assign(var, value, self._assignments[var] == 1))

    def _for(self, loop: For) -> None:
        """Lays out a loop with its test at the end, and once before it."""
        steps, ends = self.steps, [self._ranges.of(part) for part in loop.inputs()]
        is_followed = all(self._known(loop, part) for part in loop.inputs()) and ends[2][0] == ends[2][1] != 0
        if not is_followed:
            is_entered = ends[2][0] > 0 and ends[0][1] < ends[1][0]
            skip, head = self._jump(_ALWAYS if is_entered else None, False), len(steps)
            steps.append(Assign(loop.var, None))
            self._lay_out(loop.body)
            self._jump(None).to = head
            skip.to = len(steps)
            return
        start, stop, trip = (Var(name, INDEX) for name in ("start", "stop", "trip"))
        step = int(ends[2][0])
        test, counter = "lt" if step > 0 else "gt", apply("add", start, apply("mul", trip, index(step)))
        steps += [Assign(start, loop.start, True), Assign(stop, loop.stop, True), Assign(trip, index(0))]
        skip, head = self._jump(apply(test, start, stop), False), len(steps)
        steps.append(Assign(loop.var, counter, True))
        self._lay_out(loop.body)
        steps.append(Assign(trip, apply("add", trip, index(1))))
        back = self._jump(apply(test, counter, stop))
        back.to, skip.to = head, len(steps)
        if all(low == high for low, high in ends):
            back.counted = trip, len(range(*(int(low) for low, _ in ends)))


def _live_variables(steps: list[Step]) -> list[frozenset[Var]]:
    """The variables that may still be read at each step."""
    live: list[frozenset[Var]] = [frozenset()] * (len(steps) + 1)
    changed = True
    while changed:
        changed = False
        for number, step in reversed(list(enumerate(steps))):
            after, read = live[number + 1], []
            if type(step) is Assign:
                after, read = after - {step.var}, [step.value]
            elif type(step) is Jump:
                after, read = after | live[step.to], [step.condition]
            elif type(step) is Act:
                read = [step.event_id, *(slot for _, slot in step.uses)]
            after = after.union(variables(expression for expression in read if expression))
            changed |= after != live[number]
            live[number] = after
    return live
