"""Writes loops and branches. Each variable that they assign is carried through them as single-assignment values."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ptoasm.machine.dtypes import INDEX
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Var
from ptoasm.program.statements import For, If, Scope, Stmt, While
from ptoasm.text.ir.write.builder import Carried, IrOp, Value
from ptoasm.text.ir.write.memory import IrTile, StructuresDiffer, combine, unusable
from ptoasm.text.ir.write.variables import FunctionBuilder

Body = Callable[[list[Stmt]], None]


def _is_known(meaning: Any) -> bool:
    """Whether a variable's meaning is there, rather than missing or waiting for an example."""
    return meaning is not None and not callable(meaning)


def _enter(out: FunctionBuilder, meanings: dict[Var, Any]) -> None:
    """Sets what the variables mean at the start of a region, or after its end."""
    out.recent = {}
    for var, meaning in meanings.items():
        out.meanings[var] = out.with_handle(var, meaning)


def _uncarriable(out: FunctionBuilder, var: Var, meaning: Any) -> Any:
    """The meaning of a variable whose structure differs from one way through to another. Using it is an error."""
    return unusable(
        meaning, out.refusal(f"PTO IR cannot carry `{var.name}` through this: it is made in ways that differ")
    )


def _keep_popped_handle(var: Var, before: Any, after: Any, assigned: dict[Var, bool]) -> Any:
    """Keeps the handle of a popped tile that is only resized, since it has no address to make a new one from."""
    is_popped = type(before) is IrTile and before.address is None and not assigned[var]
    return after._replace(handle=before.handle) if is_popped else after


class _Carrier:
    """The variables that one loop carries from trip to trip."""

    def __init__(self, out: FunctionBuilder, loop: IrOp, assigned: dict[Var, bool]) -> None:
        self.out, self.loop, self.assigned = out, loop, assigned
        self.before = {var: out.meanings.get(var) for var in assigned}
        self.heads: dict[Var, Any] = {}
        self.by_inside: dict[Value, Carried] = {}

    def at_head(self) -> dict[Var, Any]:
        """What the variables mean at the start of a trip. One without a value yet is carried once its structure is known."""
        return {
            var: self._head(var, before) if _is_known(before) else partial(self._head, var)
            for var, before in self.before.items()
        }

    def _head(self, var: Var, like: Any) -> Any:
        if var not in self.heads:
            start, carry = self.out.meaning_like(self.before[var], like), partial(self._carry, var)
            if type(start) is IrTile and not self.assigned[var]:
                head = start._replace(rows=carry(start.rows), cols=carry(start.cols), handle=None)
            else:
                head = combine(carry, start)
            if type(start) is IrTile and var in self.out.usage.same_sized:
                head = head._replace(rows=start.rows, cols=start.cols)
            self.heads[var] = _keep_popped_handle(var, start, head, self.assigned)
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
        """Ends a trip, and returns what the variables mean after a `for`."""
        after = dict(self.before)
        for var in self.assigned:
            if _is_known(end := self.out.meanings.get(var)) or var in self.heads:
                head = self._head(var, end)
                end = end if _is_known(end) else head
                try:
                    combine(lambda inside, _: inside, head, end)
                except StructuresDiffer:
                    end = _uncarriable(self.out, var, head)
                after[var] = result = combine(self._hand_on, head, end)
                if type(result) is IrTile:
                    after[var] = _keep_popped_handle(var, head, result._replace(handle=None), self.assigned)
        return after


def _part_name(var: Var) -> str:
    """The name for the values that carry a variable."""
    return f"{var.name.rstrip(']')}_size" if isinstance(var.type, TileType) else var.name


def write_for(out: FunctionBuilder, loop: For, body: Body) -> None:
    start, stop, step = out.indices(loop.inputs())
    # `scf.for` only counts up, so a loop that may count down counts its trips.
    least_step = out.usage.ranges.of(loop.step)[0] if step.constant is None else step.constant
    counts_up = least_step >= 0 or (step.constant is None and out.flow.program.language == "ir")
    bounds = start, stop, step
    if not counts_up:
        bounds = out.constant(0), out.compute("ceil_div", out.compute("sub", stop, start), step), out.constant(1)
    counter = Value(INDEX, loop.var.name if counts_up else "trip")
    op = out.add("scf.for ", counter, " = ", bounds[0], " to ", bounds[1], " step ", bounds[2])
    carrier = _Carrier(out, op, out.usage.assigned(loop))
    with out.region(op):
        _enter(out, carrier.at_head())
        value = counter if counts_up else out.compute("add", start, out.compute("mul", counter, step))
        value.name = value.name or loop.var.name
        out.meanings[loop.var] = out.cast(value, loop.var.type)  # type: ignore[arg-type]
        body(loop.body)
        out.span = loop.span
        after = carrier.at_end()
    _enter(out, after)


def write_while(out: FunctionBuilder, loop: While, body: Body) -> None:
    op, assigned = out.effect("scf.while"), out.usage.assigned(loop)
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
        return _keep_popped_handle(var, meaning, combine(leaf, meaning), assigned)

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
        inside = {
            var: out.meaning_like(inside[var], end) if _is_known(end) else inside[var] for var, end in ends.items()
        }
        carrier.at_end()
    outside = {
        var: past_test(var, meaning, lambda value: passed[value].result if value in passed else value)
        if _is_known(meaning)
        else carrier.before[var]
        for var, meaning in inside.items()
    }
    _enter(out, outside)


def write_if(out: FunctionBuilder, branch: If, body: Body) -> None:
    condition = out.scalar(branch.condition)
    if condition.constant is not None:
        body(branch.then if condition.constant else branch.otherwise)
        return
    op = out.add("scf.if ", condition)
    before = {var: out.meanings.get(var) for var in out.usage.assigned(branch)}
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
                after[var] = combine(partial(merge, var), *(out.meaning_like(end[var], like) for end in ends))
            except StructuresDiffer:
                after[var] = _uncarriable(out, var, like)
    _enter(out, after)


def write_vector_scope(out: FunctionBuilder, scope: Scope, body: Body) -> None:
    """A `vecscope` has no results, so what it assigns cannot be used after it."""
    recent = dict(out.recent)
    with out.region(out.add("pto.vecscope")):
        body(scope.body)
    out.recent = {tile: entry for tile, entry in recent.items() if out.recent.get(tile) is entry}
    for var in out.usage.assigned(scope):
        if _is_known(meaning := out.meanings.get(var)):
            failure = out.refusal(f"PTO IR cannot carry `{var.name}` out of a `vecscope`", "set it again after this")
            out.meanings[var] = combine(lambda v: v if v.is_outermost else unusable(v, failure), meaning)  # noqa: B023
