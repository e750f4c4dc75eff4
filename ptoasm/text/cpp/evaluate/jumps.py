"""`return`, `break` and `continue`, which the program form lacks, and the blocks that they leave.

A jump out of a branch sets a flag, and what follows the branch runs only if no flag is set.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

from ptoasm.machine.dtypes import BOOL
from ptoasm.program.expressions import Const, Expr, Var
from ptoasm.program.statements import If, Let, Stmt
from ptoasm.program.symbols import Namespace
from ptoasm.source.text import Span
from ptoasm.text.cpp.clang.tree import Node
from ptoasm.text.cpp.evaluate.arithmetic import FALSE, TRUE, any_of, negation
from ptoasm.text.cpp.evaluate.builder import Fact
from ptoasm.text.cpp.evaluate.evaluator import Evaluator, Jump, Jumped
from ptoasm.text.cpp.evaluate.values import Key

Action = Callable[[], object]


def new_jump(ev: Evaluator, key: Key, name: str) -> Jump:
    jump = Jump((key, name), ev.builder.region, name)
    if ev.facts.get(Fact.VARIES, jump.key):
        jump.flag = ev.builder.variable(name, FALSE, ev.span, hidden=True, changing=True)
    return jump


def take(ev: Evaluator, jump: Jump | None) -> NoReturn:
    assert jump
    if ev.builder.region is not jump.region:
        ev.facts.learn(Fact.VARIES, jump.key)
        jump.flag = jump.flag or Var(jump.name, BOOL)
        ev.builder.emit(Let(ev.span, jump.flag, TRUE))
    raise Jumped(jump)


@contextmanager
def landing(ev: Evaluator, jump: Jump) -> Iterator[None]:
    """The code that a jump goes to the end of."""
    try:
        yield
    except Jumped as jumped:
        if jumped.jump is not jump and (jumped.jump or jump not in ev.pending):
            raise
    finally:
        if jump in ev.pending:
            ev.exit_branch = None
        ev.pending = [other for other in ev.pending if other is not jump]


def run_in(ev: Evaluator, action: Action) -> bool:
    """Fills the current region. Returns whether its end can be reached."""
    earlier, ev.pending = ev.pending, []
    try:
        action()
    except Jumped as jumped:
        ev.pending += [jumped.jump] if jumped.jump else []
        return False
    finally:
        ev.pending = list(dict.fromkeys([*earlier, *ev.pending]))
    return True


def no_jump(jumps: Sequence[Jump]) -> Expr:
    return negation(any_of([jump.flag for jump in jumps if jump.flag]))


def branch(ev: Evaluator, span: Span, condition: Expr, then: Action, otherwise: Action | None = None) -> None:
    if type(condition) is Const:
        if chosen := then if condition.value else otherwise:
            chosen()
        return
    bodies: list[list[Stmt]] = []
    goes_on, is_alone = [], not ev.pending
    for action in (then, otherwise):
        with ev.builder.nested(span) as body:
            goes_on.append(run_in(ev, action) if action else True)
        bodies.append(body)
    if any(bodies):
        ev.builder.emit(statement := If(span, condition, *bodies))
        if is_alone and not goes_on[0] and not statement.otherwise:
            ev.exit_branch = statement
    if not any(goes_on):
        raise Jumped(None)


def unless_jumped(ev: Evaluator, span: Span, action: Action) -> None:
    """Runs an action on the paths that have taken no jump."""
    if not ev.pending:
        action()
        return
    last = ev.builder.body[-1] if ev.builder.body else None
    # After `if (c) return;` the rest is simply the other branch.
    if type(last) is If and last is ev.exit_branch:
        ev.exit_branch = None
        with ev.builder.nested(span, last.otherwise):
            goes_on = run_in(ev, action)
    else:
        condition = no_jump(ev.pending)
        with ev.builder.nested(span) as body:
            goes_on = run_in(ev, action)
        if body:
            ev.builder.emit(If(span, condition, body, []))
    if not goes_on:
        raise Jumped(None)


def run_block(ev: Evaluator, statements: Sequence[Node], *, is_inner: bool = True) -> None:
    """Runs statements in order, and then ends the lives of the objects that they declare."""
    outer, ev.mortal = ev.mortal, []
    frame, names = ev.frame, ev.frame.namespace
    frame.namespace = Namespace(names) if is_inner else names
    try:
        try:
            for position, statement in enumerate(statements):
                if ev.pending:
                    unless_jumped(
                        ev, ev.span_of(statement), partial(run_block, ev, statements[position:], is_inner=False)
                    )
                    break
                ev.run(statement)
        except Jumped:
            _end_lives(ev)
            raise
        _end_lives(ev)
    finally:
        ev.mortal, frame.namespace = outer, names


def _end_lives(ev: Evaluator) -> None:
    while ev.mortal:
        ev.mortal.pop()()
