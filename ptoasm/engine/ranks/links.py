"""What passes between the blocks and ranks of a run, and what happens when no core can move."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from ptoasm.engine import pipes
from ptoasm.engine.channels import CoreKey
from ptoasm.engine.code import Code
from ptoasm.engine.core import Core
from ptoasm.engine.deadlock import break_deadlock
from ptoasm.engine.steps.instructions import Performer, issue
from ptoasm.isa.call import ABSENT, Attrs, plan
from ptoasm.isa.entry import Instruction
from ptoasm.machine.targets import Pipe
from ptoasm.program.expressions import Var
from ptoasm.program.statements import Effect, Instr
from ptoasm.program.types import OpaqueType
from ptoasm.source.diagnostics import Diagnostic, Label

MOST_SHOWN = 4


class Hold(ABC):
    """A wait for other blocks or ranks that has not ended."""

    effect: Effect

    def gives_way(self, core: Core) -> bool:
        """Lets the core go on without a fault, if that is possible now that no core can move."""
        return False

    @abstractmethod
    def describe(self, core: Core) -> Diagnostic:
        """The deadlock."""

    @abstractmethod
    def force(self, core: Core) -> None:
        """Ends the wait after its deadlock has been reported."""


class Links:
    """The state of the waits between blocks and ranks. It belongs to the `Exchange`."""

    def __init__(self) -> None:
        self.holds: dict[tuple[CoreKey, object], Hold] = {}
        # What the modules beside this one keep, each under keys of its own.
        self.cells: dict[Any, Any] = {}
        self.polls: dict[Any, Any] = {}
        self.rounds: dict[Any, Any] = {}
        self.sessions: dict[CoreKey, list[Any]] = {}
        # Counts the changes to signals, and the events that observers log.
        self.changes = 0
        self.events = 0
        # How many events came before the first of these waits was ended by force.
        self.sound_events: int | None = None

    def unstick(self, cores: list[Core]) -> bool:
        """Acts when no core can move. Returns False if no wait of this kind is the cause."""
        held = [(cores[0].exchange.cores[key], hold) for (key, _), hold in self.holds.items()]
        if not held:
            return False
        if sum(hold.gives_way(core) for core, hold in held):
            return True
        waiting = {core.block for core, _ in held}
        if break_deadlock([core for core in cores if core.block not in waiting]):
            return True
        (core, hold), *others = held
        if not core.block.broken or not any(core.state.reported & {("hang", each.effect)} for _, each in held):
            core.state.is_news("hang", hold.effect)
            found = hold.describe(core)
            places = {each.effect.span: other for other, each in reversed(others) if each.effect is not hold.effect}
            waits = [Label(span, f"{other.label} waits here") for span, other in places.items()]
            found.related = [*found.related, *waits[:MOST_SHOWN]]
            core.report(hold.effect, found, of_sync=True)
        if not any(other.block.broken for other in core.exchange.cores.values()):
            self.sound_events = self.events
        for other in core.exchange.cores.values():
            other.block.broken = True
        for core, hold in held:
            core.state.is_news("hang", hold.effect)
            hold.force(core)
        return True


def links_of(core: Core) -> Links:
    core.exchange.links = links = core.exchange.links or Links()
    return links


def hear(core: Core, pipe: Pipe, tokens: dict[CoreKey, Any], effect: Effect) -> None:
    """Tells the observers that a wait on a pipe has ended, with the tokens of the cores that it waited for."""
    if observer := core.block.observer:
        observer.hear(core, pipe, tokens, effect)
        if pipe is Pipe.S:
            pipes.pass_on(core, observer.post(core, Pipe.S, effect), effect)


class PartSite(Performer):
    """The site of what an effect does on one pipe. `named` maps the part's operands to those of the effect."""

    __slots__ = ("kind",)

    def __init__(self, code: Code, effect: Effect, kind: Instruction, **named: str) -> None:
        operands = {own: effect.operands[name] for own, name in named.items() if name in effect.operands}
        # A tile that the effect does not name is its session's scratch.
        operands.setdefault("tile", Var("scratch", OpaqueType("scratch")))
        self.kind = kind
        super().__init__(Instr(effect.span, _named(kind, effect.op.name), operands), code.target, effect)

    def name(self, slot: int, value: Any) -> str:
        return str(value.buffer.name if hasattr(value, "buffer") else value.var.name)

    def issue(self, core: Core, *values: Any, attrs: Attrs = ()) -> None:
        """Issues it on one value for each operand; None for one that is left out."""
        if not self.unbound(core, values):
            shapes = (
                getattr(value, "shape", ABSENT) if operand.is_memory or operand.name == "view" else None
                for operand, value in zip(self.kind.operands, values)
            )
            issue(core, self, plan(self.statement.op, self.target, attrs, tuple(shapes)), values)


_NAMED: dict[tuple[Instruction, str], Instruction] = {}


def _named(kind: Instruction, name: str) -> Instruction:
    """A part under the name of its effect, which reports and profiles show."""
    return _NAMED.get((kind, name)) or _NAMED.setdefault((kind, name), replace(kind, name=name))
