"""Writes loops and branches, through which each variable that they assign is carried as values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ptoasm.machine.dtypes import INDEX
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Var
from ptoasm.program.statements import For, If, Stmt, While
from ptoasm.text.ir.write.builder import Carried, Op, Value
from ptoasm.text.ir.write.memory import Tile, Unlike, combine, lost
from ptoasm.text.ir.write.variables import Variables

Body = Callable[[list[Stmt]], None]


def _is_known(meaning: Any) -> bool:
    return meaning is not None and not callable(meaning)


def _enter(out: Variables, meanings: dict[Var, Any]) -> None:
    """Goes on at the start or after the end of a region."""
    out.recent = {}
    for var, meaning in meanings.items():
        out.meanings[var] = out.named(var, meaning)


def _unlike(out: Variables, var: Var, meaning: Any) -> Any:
    return lost(meaning, out.refusal(f"PTO IR cannot carry `{var.name}` through this: it is made in ways that differ"))


def _keeping_name(var: Var, before: Any, after: Any, assigned: dict[Var, bool]) -> Any:
    """A popped tile is resized under its one name."""
    is_popped = type(before) is Tile and before.address is None and not assigned[var]
    return after._replace(handle=before.handle) if is_popped else after


class _Carrier:
    """The variables that one loop carries from trip to trip."""

    def __init__(self, out: Variables, loop: Op, assigned: dict[Var, bool]) -> None:
        self.out, self.loop, self.assigned = out, loop, assigned
        self.before = {var: out.meanings.get(var) for var in assigned}
        self.heads: dict[Var, Any] = {}
        self.by_inside: dict[Value, Carried] = {}

    def at_head(self) -> dict[Var, Any]:
        """A variable with no value yet is carried only from when it shows how it is made."""
        return {
            var: self._head(var, before) if _is_known(before) else partial(self._head, var)
            for var, before in self.before.items()
        }

    def _head(self, var: Var, like: Any) -> Any:
        if var not in self.heads:
            start, carry = self.out.shaped(self.before[var], like), partial(self._carry, var)
            if type(start) is Tile and not self.assigned[var]:
                head = start._replace(rows=carry(start.rows), cols=carry(start.cols), handle=None)
            else:
                head = combine(carry, start)
            if type(start) is Tile and var in self.out.census.same_sized:
                head = head._replace(rows=start.rows, cols=start.cols)
            self.heads[var] = _keeping_name(var, start, head, self.assigned)
        return self.heads[var]

    def _carry(self, var: Var, first: Value) -> Value:
        self.loop.carried.append(carried := Carried(self.loop, first.type, _part_name(var), first))
        self.by_inside[carried.inside] = carried
        return carried.inside

    def _hand_on(self, inside: Value, value: Value) -> Value:
        if (carried := self.by_inside.get(inside)) is None:
            return inside
        carried.hand_on(value)
        return carried.first if carried.first and inside.same_as else carried.result

    def at_end(self) -> dict[Var, Any]:
        """Ends a trip, and gives what the variables mean after a `for`."""
        after = dict(self.before)
        for var in self.assigned:
            if _is_known(end := self.out.meanings.get(var)) or var in self.heads:
                head = self._head(var, end)
                end = end if _is_known(end) else head
                try:
                    combine(lambda inside, _: inside, head, end)
                except Unlike:
                    end = _unlike(self.out, var, head)
                after[var] = result = combine(self._hand_on, head, end)
                if type(result) is Tile:
                    after[var] = _keeping_name(var, head, result._replace(handle=None), self.assigned)
        return after


def _part_name(var: Var) -> str:
    return f"{var.name.rstrip(']')}_size" if isinstance(var.type, TileType) else var.name


def write_for(out: Variables, loop: For, body: Body) -> None:
    start, stop, step = out.indices(loop.inputs())
    # `scf.for` only counts up, so a loop that may count down counts its trips.
    least_step = out.census.ranges.of(loop.step)[0] if step.constant is None else step.constant
    counts_up = least_step >= 0 or (step.constant is None and out.census.flow.program.language == "ir")
    bounds = start, stop, step
    if not counts_up:
        bounds = out.constant(0), out.compute("ceil_div", out.compute("sub", stop, start), step), out.constant(1)
    counter = Value(INDEX, loop.var.name if counts_up else "trip")
    op = out.add("scf.for ", counter, " = ", bounds[0], " to ", bounds[1], " step ", bounds[2])
    carrier = _Carrier(out, op, out.census.assigned(loop))
    with out.region(op):
        _enter(out, carrier.at_head())
        value = counter if counts_up else out.compute("add", start, out.compute("mul", counter, step))
        value.name = value.name or loop.var.name
        out.meanings[loop.var] = out.cast(value, loop.var.type)  # type: ignore[arg-type]
        body(loop.body)
        out.span = loop.span
        after = carrier.at_end()
    _enter(out, after)


def write_while(out: Variables, loop: While, body: Body) -> None:
    op, assigned = out.effect("scf.while"), out.census.assigned(loop)
    carrier = _Carrier(out, op, assigned)
    passed: dict[Value, Carried] = {}

    def pass_on(var: Var, value: Value) -> Value:
        if value.is_outermost:
            return value
        op.passed.append(carried := Carried(op, value.type, _part_name(var)))
        carried.hand_on(value)
        passed[carried.inside] = carried
        return carried.inside

    def past_test(var: Var, meaning: Any, leaf: Callable[[Value], Value]) -> Any:
        if not _is_known(meaning):
            return lambda like: combine(leaf, meaning(like))
        return _keeping_name(var, meaning, combine(leaf, meaning), assigned)

    with out.region(op):
        _enter(out, carrier.at_head())
        body(loop.head)
        op.condition = out.scalar(loop.condition)
        op.needs.append(op.condition)
    inside = {var: past_test(var, out.meanings[var], partial(pass_on, var)) for var in assigned}
    with out.region(op):
        _enter(out, inside)
        body(loop.body)
        out.span = loop.span
        ends = {var: out.meanings[var] for var in assigned}
        # What the body assigns first has to pass the test too, to be there after the loop.
        inside = {var: out.shaped(inside[var], end) if _is_known(end) else inside[var] for var, end in ends.items()}
        carrier.at_end()
    outside = {
        var: past_test(var, meaning, lambda value: passed[value].result if value in passed else value)
        if _is_known(meaning)
        else carrier.before[var]
        for var, meaning in inside.items()
    }
    _enter(out, outside)


def write_if(out: Variables, branch: If, body: Body) -> None:
    condition = out.scalar(branch.condition)
    if condition.constant is not None:
        body(branch.then if condition.constant else branch.otherwise)
        return
    op = out.add("scf.if ", condition)
    before = {var: out.meanings.get(var) for var in out.census.assigned(branch)}
    ends = []
    for side in branch.bodies():
        with out.region(op):
            out.recent = {}
            body(side)
        ends.append({var: out.meanings.get(var) for var in before})
        out.meanings.update(before)

    def merge(var: Var, first: Value, second: Value) -> Value:
        if first is second:
            return first
        op.carried.append(carried := Carried(op, first.type, _part_name(var)))
        carried.hand_on(first, second)
        return carried.result

    after = {}
    for var in before:
        if like := next((end[var] for end in ends if _is_known(end[var])), None):
            try:
                after[var] = combine(partial(merge, var), *(out.shaped(end[var], like) for end in ends))
            except Unlike:
                after[var] = _unlike(out, var, like)
    _enter(out, after)
