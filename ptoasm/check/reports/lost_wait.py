"""Recognises a race that comes from a `wait_flag` which is missing for its `set_flag`, and puts that wait back."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ptoasm.analysis.dependence import Flow
from ptoasm.check.clocks import Touch
from ptoasm.check.judge import Judge
from ptoasm.check.reports.fixes import suggest_fix
from ptoasm.engine.core import Core
from ptoasm.engine.values import Loops
from ptoasm.isa.effects.flags import SET_FLAG, WAIT_FLAG
from ptoasm.program.expressions import Apply, Const, Expr, Var, apply, scalar_type
from ptoasm.program.statements import Effect, For, Scope, Stmt, While
from ptoasm.program.traversal import effects, variables
from ptoasm.source.diagnostics import Diagnostic, Insertion


def offer_lost_wait(judge: Judge, core: Core, found: Diagnostic, earlier: Touch, later: Touch) -> None:
    """If a set that would order the two is waiting now and still is when the walk ends, makes its wait the race's fix."""
    for (source, target, number), channel in core.flags.items():
        covers = any(token and token[earlier.lane] >= earlier.tick for token in channel.tokens)
        if (source, target) != (earlier.pipe, later.pipe) or not covers or not channel.unanswered:
            continue
        setter = channel.unanswered[0]
        if type(setter) is Effect and (fix := _wait_for(judge.flow, core, setter, number, later)):

            def mend(
                fix: Insertion = fix, key: object = (source, target, number), line: int = setter.span.line
            ) -> None:
                if core.flags[key].tokens:
                    found.help, found.fix = f"nothing waits for the `set_flag` on line {line}: add its wait", fix

            judge.at_end.append(mend)


def _ancestors(body: list[Stmt], statement: Stmt) -> list[tuple[list[Stmt], Stmt]]:
    """The statements around one and then itself, each with the body that holds it."""
    for own in body:
        if own is statement:
            return [(body, own)]
        for inner in own.bodies():
            if found := _ancestors(inner, statement):
                return [(body, own), *found]
    return []


def _wait_for(flow: Flow, core: Core, setter: Effect, number: int, later: Touch) -> Insertion | None:
    """The wait, in the innermost body that holds both the set and the later access, so that it runs as often as the set."""
    program = flow.program
    to_set, to_access = (_ancestors(program.body, statement) for statement in (setter, later.site.origin))
    depth = sum(mine[0] is theirs[0] for mine, theirs in zip(to_set, to_access))
    if not depth:
        return None
    (body, before), beside = to_access[depth - 1], to_set[depth - 1][1]
    if type(before) is Scope and before.core:
        return None
    source, target = setter.attrs["source"], setter.attrs["target"]
    flags = [
        f
        for f in effects(flow.effects, SET_FLAG, WAIT_FLAG)
        if (f.attrs["source"], f.attrs["target"]) == (source, target)
    ]
    fix = suggest_fix(program.language, source, target, number, before.span)[1]
    assert fix
    line: str | None = fix.lines[-1]
    if type(setter.operands["id"]) is not Const:
        spelled = _with_id(flow, core, [setter, *flags], number, before, [own for own, _ in to_access[:depth]])
        line = next(spelled, None) if program.language != "cpp" else None
    loops = [own for _, own in to_access[: depth - 1] if isinstance(own, For | While)]
    if line and loops and body.index(beside) >= body.index(before):
        # The set is that of an earlier trip. Unless a set ahead of the loop stands in, the first trips must not wait.
        position = flow.statements.index
        if not any(flag.op is SET_FLAG and position(flag) < position(loops[-1]) for flag in flags):
            counter = _counter(later.loops, loops[-1])
            rising = type(loops[-1]) is For and type(loops[-1].step) is Const and loops[-1].step.value > 0
            if not (rising and loops[-1].var and program.language == "assembly"):
                return None
            line = f"if {loops[-1].var.name} >= {counter} {{ {line} }}"
    return Insertion(before.span, (line,)) if line else None


def _counter(loops: Loops, loop: Stmt) -> int:
    while loops and loops[0] is not loop:
        loops = loops[2]
    return loops[1] if loops else 0


def _with_id(
    flow: Flow, core: Core, flags: list[Effect], number: int, before: Stmt, bodies: list[list[Stmt]]
) -> Iterator[str]:
    """Waits whose computed ids are copied from other flags, where those can be computed at `before` and give the number."""
    position = flow.statements.index
    visible = {argument.var for argument in flow.program.arguments}
    visible |= {s.var for body in bodies for s in body if s.var and position(s) < position(before)}
    for flag in flags:
        own = flag.operands["id"]
        if type(own) is Const or flag.span.caller != before.span.caller or not visible.issuperset(variables([own])):
            continue
        if type(value := _now(core, own)) is Const and value.value == number:
            yield re.sub(r"\bset_flag", "wait_flag", flag.span.text, count=1)


def _now(core: Core, expression: Expr) -> Expr:
    """The expression, folded with the values that its variables have now."""
    if type(expression) is Var and isinstance(value := core.registers[core.code.slots[expression]], int):
        return Const(value, scalar_type(expression))
    if type(expression) is Apply:
        return apply(expression.op.name, *(_now(core, arg) for arg in expression.args), to=expression.type)
    return expression
