"""Finds the statements that could answer a wait or take a set, for diagnostics and for editors."""

from __future__ import annotations

from ptoasm.engine.core import Core
from ptoasm.isa.effects.entry import EffectEntry
from ptoasm.isa.effects.flags import GET_BUF, RLS_BUF, SET_FLAG, WAIT_FLAG
from ptoasm.isa.effects.queues import FREE, POP, PUSH
from ptoasm.isa.effects.signals import SET_SIGNAL, WAIT_SIGNAL
from ptoasm.machine.targets import Pipe
from ptoasm.program.expressions import Const
from ptoasm.program.statements import Effect
from ptoasm.program.traversal import effects
from ptoasm.source.diagnostics import Label

# Source pipe, target pipe and id. An id of None is one that the kernel computes.
Flag = tuple[Pipe, Pipe, int | None]
MOST_SHOWN = 4
_PAIRS = ((SET_FLAG, WAIT_FLAG), (SET_SIGNAL, WAIT_SIGNAL), (PUSH, POP), (GET_BUF, RLS_BUF))


def _effects(core: Core, entry: EffectEntry) -> list[Effect]:
    return effects(dict.fromkeys(core.code.statements), entry)


def _number(effect: Effect) -> int | None:
    number = effect.operands["id"]
    return number.value if type(number) is Const else None


def _flag(effect: Effect) -> Flag:
    return effect.attrs["source"], effect.attrs["target"], _number(effect)


def _differences(one: Flag, other: Flag) -> int:
    """In how many ways two flags surely differ. Swapped pipes count as one."""
    pipes = 1 if one[:2] == other[1::-1] and one[0] is not one[1] else (one[0] != other[0]) + (one[1] != other[1])
    return pipes + (one[2] != other[2] and None not in (one[2], other[2]))


def sets_of(core: Core, flag: Flag) -> list[Effect]:
    return [effect for effect in _effects(core, SET_FLAG) if not _differences(_flag(effect), flag)]


def answering(effect: Effect, others: list[Effect]) -> list[Effect]:
    """Those of `others` that may be the other half of a set, a wait, a push or a pop."""
    wanted = next((pair[1 - pair.index(effect.op)] for pair in _PAIRS if effect.op in pair), None)
    found = [other for other in others if other.op is wanted]
    if wanted in (SET_FLAG, WAIT_FLAG):
        return [other for other in found if not _differences(_flag(other), _flag(effect))]
    if wanted in (PUSH, POP):
        return [other for other in found if other.attrs["queue"] == effect.attrs["queue"]]
    return [other for other in found if len({_number(other), _number(effect)} - {None}) < 2]


def labels(shown: list[Effect], text: str) -> list[Label]:
    return [Label(effect.span, text) for effect in shown[:MOST_SHOWN]]


def for_flag(core: Core, flag: Flag) -> tuple[list[Label], str | None]:
    """Labels for a flag's sets. If it has none, labels for those that were probably meant for it, and advice."""
    if own := sets_of(core, flag):
        return labels(own, "it is set here"), None
    for other in core.block.cores:
        if foreign := sets_of(other, flag):
            help = "a flag cannot cross from one core to another; use a signal or a queue"
            return labels(foreign, f"this sets the flag of {other.label}"), help
    awaited = {_flag(effect) for effect in _effects(core, WAIT_FLAG)}
    for effect in _effects(core, SET_FLAG):
        source, target, number = near = _flag(effect)
        if _differences(near, flag) == 1 and all(_differences(near, other) for other in awaited):
            name = f"{source.name} -> {target.name}" + ("" if number is None else f", id {number}")
            help = f"a set and its wait name the same source, target and id, and the set has {name}"
            return [Label(effect.span, "nothing waits for this set")], help
    return [], None


def for_other_core(poster: Core, wait: Effect) -> list[Label]:
    """Labels for the lines where the other half signals, pushes or frees what a wait needs."""
    if wait.op is WAIT_SIGNAL:
        signals = _effects(poster, SET_SIGNAL)
        same = [effect for effect in signals if _number(effect) in (None, _number(wait))]
        return labels(same, "it is given here") or labels(signals, "this gives a signal with another id")

    def on_queue(entry: EffectEntry) -> list[Effect]:
        return [effect for effect in _effects(poster, entry) if effect.attrs["queue"] == wait.attrs.get("queue")]

    if wait.op is POP:
        return labels(on_queue(PUSH), "slots are filled here")
    return labels(on_queue(POP), "slots are taken here") + labels(on_queue(FREE), "slots are freed here")
