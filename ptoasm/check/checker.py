"""Checks a program without tile data: chooses the walks, and says what they covered."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ptoasm.analysis.dependence import BLOCK_COUNT, TILE_DATA
from ptoasm.check import stand_ins
from ptoasm.check.judge import Judge
from ptoasm.check.stand_ins import StandIns
from ptoasm.check.walk import Plans, Walk
from ptoasm.engine.launch import Launch
from ptoasm.engine.state import RunState
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.dtypes import Array
from ptoasm.program.expressions import Var
from ptoasm.program.kernel import Argument
from ptoasm.source import limits
from ptoasm.source.diagnostics import Findings

# How long to look for better stand-ins.
SEARCH_STEPS = 1_000_000
STEPS_TO_START_A_WALK = 10_000


@dataclass(eq=False)
class Setup:
    """What the caller gives a walk. `data` holds the bytes of buffers."""

    plans: Plans
    scalars: Mapping[Var, int | float] = field(default_factory=dict)
    data: Mapping[Var, Array] = field(default_factory=dict)
    # The buffers that were given, if only as a recipe such as `zeros`.
    given: frozenset[Var] = frozenset()
    step_limit: int = limits.STEPS
    progress: Callable[[float], None] = lambda done: None

    @property
    def blocks(self) -> int:
        return self.plans.flow.program.cores or 1

    @property
    def unknown(self) -> list[Argument]:
        """The scalar arguments that have no value."""
        arguments = self.plans.flow.program.arguments
        return [
            a for a in arguments if not (a.is_buffer or a.var in self.scalars or a.default is not None or a.launcher)
        ]

    def start(self, choice: StandIns) -> RunState:
        """The state at the start of a walk that computes nothing, with these stand-ins for what nobody gave."""
        flow = self.plans.flow
        program = flow.program
        defaults = {a.var: a.default for a in program.arguments if a.default is not None}
        unknown = TILE_DATA | sum(flow.bits[argument.var] for argument in self.unknown)
        if not (program.cores or any(a.launcher == "block_num" and a.var in self.scalars for a in program.arguments)):
            unknown |= BLOCK_COUNT
        buffers = {argument.var: self._buffer(argument) for argument in program.arguments if argument.is_buffer}
        unknown |= sum(flow.bits[var] for var, buffer in buffers.items() if buffer.data is None)
        scalars = {**choice.scalars, **defaults, **self.scalars}
        launch = Launch(flow, self.blocks, scalars, stand_ins=unknown, loaded=choice.loaded, step_limit=self.step_limit)
        return RunState(launch, buffers)

    def _buffer(self, argument: Argument) -> Buffer:
        data = self.data.get(argument.var)
        writable = argument.var in self.plans.flow.written_buffers or argument.direction in ("out", "work")
        buffer = Buffer(
            argument.name, argument.dtype, argument.nbytes if data is None else data.size, writable=writable
        )
        buffer.data = None if writable else data
        return buffer

    def fresh(self, state: RunState) -> set[Buffer]:
        """The buffers that have no contents until the kernel writes them."""
        arguments = self.plans.flow.program.arguments
        return {state.buffers[a.var] for a in arguments if a.direction in ("out", "work") and a.var not in self.given}

    def walk(self, choice: StandIns, *, fixing: bool = False) -> Walk:
        state = self.start(choice)
        walk = Walk(self.plans, Judge(state), self.fresh(state), fixing=fixing, progress=self.progress)
        walk.run()
        return walk


@dataclass(eq=False)
class Verdict:
    """The findings of a check, and the walks that made them."""

    findings: Findings
    walks: list[Walk]


def check(setup: Setup, *, fixing: bool = False) -> Verdict:
    """Walks the kernel with harmless stand-ins, and with telling ones too if it has flags that they could affect."""
    flow = setup.plans.flow
    base = next(stand_ins.harmless(flow, setup.unknown))
    walks = [setup.walk(base, fixing=fixing)]
    launch = walks[0].launch
    if any(code.synchronised for code in setup.plans.full.codes) and launch.stand_ins & ~BLOCK_COUNT & flow.deciding:
        walks += [setup.walk(choice, fixing=fixing) for choice in stand_ins.telling(flow, setup.unknown, base)]
    return Verdict(Findings(found for walk in walks for found in walk.judge.findings), walks)


def rehearse(setup: Setup) -> Walk:
    """The walk that a run will take. The last one is reused if nothing that it can depend on has changed."""
    plans = setup.plans
    if any(plans.flow.bits[var] & plans.flow.deciding for var in setup.data):
        return _best_walk(setup)
    key = (dict(setup.scalars), {var: data.size for var, data in setup.data.items()}, setup.given, setup.step_limit)
    last = plans.rehearsed
    if last and last[0] == key:
        return last[1]
    walk = _best_walk(setup)
    for buffer in walk.state.buffers.values():
        buffer.data = None  # The caller's arrays are not kept alive.
    plans.rehearsed = (key, walk)
    return walk


def _best_walk(setup: Setup) -> Walk:
    """The walk with the best made-up values: nothing goes wrong with them, and the kernel gets to store something."""

    def merit(walk: Walk) -> tuple[bool, bool]:
        flow = setup.plans.flow
        return not walk.judge.doubts.has_errors, bool(walk.log.accesses) or not flow.written_buffers

    best, steps = None, 0
    for choice in stand_ins.harmless(setup.plans.flow, setup.unknown):
        walk = setup.walk(choice)
        best = walk if best is None or merit(walk) > merit(best) else best
        steps += walk.steps + STEPS_TO_START_A_WALK
        if all(merit(best)) or steps > SEARCH_STEPS or walk.judge.findings.has_errors:
            break
    assert best
    return best
