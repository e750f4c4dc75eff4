"""Checks a program without tile data: chooses the walks, and says what they covered."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ptoasm.analysis.dependence import BLOCK_COUNT, TILE_DATA
from ptoasm.check import stand_ins
from ptoasm.check.stand_ins import Guess
from ptoasm.check.walk import Plans, Walk
from ptoasm.engine.launch import Launch
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.dtypes import Array
from ptoasm.program.expressions import Var
from ptoasm.program.kernel import Argument
from ptoasm.source import limits
from ptoasm.source.diagnostics import Findings

# How long to look for better made-up values.
SEARCH_STEPS = 1_000_000
STEPS_TO_START_A_WALK = 10_000


@dataclass(eq=False)
class Setup:
    """What the caller gives a kernel. `data` holds the bytes of buffers."""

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

    def launch(self, guess: Guess) -> Launch:
        """A launch that computes nothing, and doubts what rests on the guess."""
        flow = self.plans.flow
        program = flow.program
        defaults = {a.var: a.default for a in program.arguments if a.default is not None}
        made_up = TILE_DATA | sum(flow.bits[argument.var] for argument in self.unknown)
        if not (program.cores or any(a.launcher == "block_num" and a.var in self.scalars for a in program.arguments)):
            made_up |= BLOCK_COUNT
        buffers = {argument.var: self._buffer(argument) for argument in program.arguments if argument.is_buffer}
        made_up |= sum(flow.bits[var] for var, buffer in buffers.items() if buffer.data is None)
        scalars = {**guess.scalars, **defaults, **self.scalars}
        return Launch(
            flow,
            self.blocks,
            scalars,
            buffers,
            made_up=made_up,
            loaded=guess.loaded,
            doubting=True,
            step_limit=self.step_limit,
        )

    def _buffer(self, argument: Argument) -> Buffer:
        data = self.data.get(argument.var)
        writable = argument.var in self.plans.flow.written_buffers or argument.direction in ("out", "work")
        buffer = Buffer(
            argument.name, argument.dtype, argument.nbytes if data is None else data.size, writable=writable
        )
        buffer.data = None if writable else data
        return buffer

    def fresh(self, launch: Launch) -> set[Buffer]:
        arguments = self.plans.flow.program.arguments
        return {launch.buffers[a.var] for a in arguments if a.direction in ("out", "work") and a.var not in self.given}

    def walk(self, guess: Guess, *, mending: bool = False) -> Walk:
        launch = self.launch(guess)
        walk = Walk(self.plans, launch, self.fresh(launch), mending=mending, progress=self.progress)
        walk.run()
        return walk


@dataclass(eq=False)
class Verdict:
    findings: Findings
    walks: list[Walk]


def check(setup: Setup, *, mending: bool = False) -> Verdict:
    flow = setup.plans.flow
    base = next(stand_ins.harmless(flow, setup.unknown))
    walks = [setup.walk(base, mending=mending)]
    launch = walks[0].launch
    if any(code.synchronised for code in setup.plans.full.codes) and launch.made_up & ~BLOCK_COUNT & flow.deciding:
        walks += [setup.walk(guess, mending=mending) for guess in stand_ins.telling(flow, setup.unknown, base)]
    return Verdict(Findings(found for walk in walks for found in walk.launch.findings), walks)


def rehearse(setup: Setup) -> Walk:
    """The walk that a run will take. It is made again only if something that it can depend on has changed."""
    plans = setup.plans
    if any(plans.flow.bits[var] & plans.flow.deciding for var in setup.data):
        return _best_walk(setup)
    key = (dict(setup.scalars), {var: data.size for var, data in setup.data.items()}, setup.given, setup.step_limit)
    last = plans.rehearsed
    if last and last[0] == key:
        return last[1]
    walk = _best_walk(setup)
    for buffer in walk.launch.buffers.values():
        buffer.data = None  # The caller's arrays are not kept alive.
    plans.rehearsed = (key, walk)
    return walk


def _best_walk(setup: Setup) -> Walk:
    """The walk with the best made-up values: nothing goes wrong with them, and the kernel gets to store something."""

    def merit(walk: Walk) -> tuple[bool, bool]:
        flow = setup.plans.flow
        return not walk.launch.doubts.has_errors, bool(walk.log.records) or not flow.written_buffers

    best, steps = None, 0
    for guess in stand_ins.harmless(setup.plans.flow, setup.unknown):
        walk = setup.walk(guess)
        best = walk if best is None or merit(walk) > merit(best) else best
        steps += walk.steps + STEPS_TO_START_A_WALK
        if all(merit(best)) or steps > SEARCH_STEPS or walk.launch.findings.has_errors:
            break
    assert best
    return best
