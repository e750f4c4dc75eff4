"""Steps that compute scalars and pick from arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ptoasm.engine.code import Registers, Step
from ptoasm.engine.core import Core
from ptoasm.program.nodes import Apply, Stmt, Var
from ptoasm.program.scalars import OPERATIONS, as_type, exact_function, meaningless, scalar_type
from ptoasm.program.validate import name_of
from ptoasm.source.diagnostics import Diagnostic


class Job(NamedTuple):
    """An operation to make a step of: its arguments' registers, its result's, and the step to go on with."""

    node: Apply
    args: list[int]
    out: int
    then: int
    statement: Stmt
    # The variable that is to hold the result, if any.
    var: Var | None


def arithmetic(job: Job) -> Step:
    node, args, out, then, statement, _ = job
    kind = scalar_type(node)
    function = exact_function(node.op, scalar_type(node.args[-1]), kind)
    low, high, wrap = kind.low, kind.high, kind.wrap

    def fail(core: Core, failure: ArithmeticError) -> int:
        if core.launch.is_news("value", statement):
            core.launch.fault(core, statement, Diagnostic("value", meaningless(failure), statement.span))
        return 0

    def general(core: Core, r: Registers) -> int:
        try:
            r[out] = as_type(function(*[r[arg] for arg in args]), kind)
        except ArithmeticError as failure:
            r[out] = fail(core, failure)
        return then

    a, b = args[0], args[-1]

    def integers(core: Core, r: Registers) -> int:
        try:
            value = function(r[a], r[b])
        except ArithmeticError as failure:
            value = fail(core, failure)
        r[out] = value if low <= value <= high else wrap(value)
        return then

    def integer_cast(core: Core, r: Registers) -> int:
        value = r[a] + 0
        r[out] = value if low <= value <= high else wrap(value)
        return then

    if not kind.is_integer or not scalar_type(node.args[-1]).is_integer:
        return general
    return integers if len(args) == 2 else integer_cast if node.op == "cast" else general


def computed(function: Callable[..., Any]) -> Callable[[Job], Step]:
    """The step for an operation that is `function(core, *arguments)` and cannot fail."""

    def make(job: Job) -> Step:
        _, args, out, then, *_ = job

        def step(core: Core, r: Registers) -> int:
            r[out] = function(core, *[r[arg] for arg in args])
            return then

        return step

    return make


def checked_index(core: Core, statement: Stmt, name: str, items: Any, position: int) -> int:
    """The position, or 0 after reporting that it is outside."""
    if 0 <= position < len(items):
        return position
    if core.launch.is_news("index", statement):
        message = f"index {position} is outside `{name}`, which has {len(items)} elements"
        core.launch.fault(core, statement, Diagnostic("bounds", message, statement.span.focus(name)))
    return 0


def _element(job: Job) -> Step:
    node, (array, position), out, then, statement, _ = job

    def step(core: Core, r: Registers) -> int:
        items, at = r[array], r[position]
        r[out] = items[at if 0 <= at < len(items) else checked_index(core, statement, name_of(node), items, at)]
        return then

    return step


def _select(job: Job) -> Step:
    _, (condition, first, second), out, then, *_ = job

    def step(core: Core, r: Registers) -> int:
        r[out] = r[first if r[condition] else second]
        return then

    return step


def copy(source: int, out: int, then: int) -> Step:
    def step(core: Core, r: Registers) -> int:
        r[out] = r[source]
        return then

    return step


MAKERS: dict[str, Callable[[Job], Step]] = {
    **dict.fromkeys(OPERATIONS, arithmetic),
    "select": _select,
    "element": _element,
    "array": computed(lambda core, *items: list(items)),
    "block_idx": computed(lambda core: core.block.index),
    "block_num": computed(lambda core: core.launch.blocks),
    "subblock_idx": computed(lambda core: core.subblock),
    "subblock_num": computed(lambda core: max(1, len(core.block.cores) - 1) if core.index else 1),
}
