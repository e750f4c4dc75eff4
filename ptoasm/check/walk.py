"""One walk of all blocks with the checker on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from ptoasm.check.global_memory import GlobalLog, Record
from ptoasm.check.watcher import GlobalAccess, Watcher
from ptoasm.engine.core import Block, Core
from ptoasm.engine.issue import Site
from ptoasm.engine.launch import Launch
from ptoasm.engine.lowering import Lowered
from ptoasm.engine.machine import SLICE, Machine
from ptoasm.engine.observer import Observer
from ptoasm.engine.values import Loops, View
from ptoasm.isa.call import Call
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.targets import PIPES, Space
from ptoasm.program.flow import Flow, needed_by
from ptoasm.program.nodes import Act, Effect, Instr, Stmt, Var


class Plans:
    """The forms of a program's code that walks need, each lowered once."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.bits: dict[Var, int] = {}
        # The last rehearsal, and what it was given.
        self.rehearsed: tuple[object, Walk] | None = None

    @cached_property
    def full(self) -> Lowered:
        return Lowered(self.flow)

    @cached_property
    def in_program_order(self) -> Lowered:
        return Lowered(self.flow, flags=False) if self.flow.program.manual else self.full

    @cached_property
    def transfers_only(self) -> Lowered | None:
        """Code that makes only the global accesses, if all else is provably the same in every block."""
        if self.full.meets or not self.flow.blocks_differ_in_offsets_only:
            return None
        needed: set[Stmt] = needed_by(self.flow, {statement for statement, _ in self.flow.global_operands()})
        if any(type(statement) is Effect and statement.act in (Act.POP, Act.CLAIM) for statement in needed):
            return None
        return Lowered(self.flow, flags=False, only=needed)

    @cached_property
    def racing(self) -> bool:
        """Whether two on-chip accesses can be unordered at all."""
        if any(code.synchronised for code in self.full.codes):
            return True
        spaces = (
            {getattr(value.type, "space", None) for value in s.inputs()} - {None}
            for s in self.flow.statements
            if type(s) is Instr
        )
        return len(self.full.codes) > 1 and any(Space.VEC in used and len(used) > 1 for used in spaces)


class _Offsets(Observer):
    """Notes where each core's accesses to written buffers go."""

    def __init__(self, block: Block) -> None:
        self.views: list[list[View]] = [[] for _ in block.cores]

    def instruction(self, core: Core, site: Site, call: Call, values: Sequence[Any], loops: Loops, issued: int) -> None:
        for transfer in call.transfers:
            if values[transfer.slot].buffer.writable:
                self.views[core.index].append(values[transfer.slot])


class Walk:
    """`progress` hears of each slice of steps and each finished block."""

    def __init__(
        self,
        plans: Plans,
        launch: Launch,
        fresh: set[Buffer],
        *,
        mending: bool = False,
        progress: Callable[[float], None] = lambda done: None,
    ) -> None:
        self.plans = plans
        self.launch = launch
        self.log = GlobalLog(launch, fresh)
        self.mending = mending
        self.progress = progress
        self.first: Block | None = None
        self.printed: list[Any] = []
        self.steps = 0
        self.reordered = False
        self.halted = False
        # How many blocks were proved to do on chip what the first one does.
        self.shared = 0
        self._done = 0

    def watch(self, block: Block) -> Watcher:
        return Watcher(block, self.plans.bits, racing=self.plans.racing, mending=self.mending)

    def run(self) -> None:
        launch, plans = self.launch, self.plans
        alone = plans.full.meets or launch.computes
        self._drive(Machine(launch, plans.full, None if alone else [0], self.watch, self.collect))
        rest = range(1, launch.blocks)
        if rest and not alone and not any(found.code == "limit" for found in (*launch.findings, *launch.doubts)):
            assert self.first
            if not (self.reordered or self.halted or self.first.broken) and plans.transfers_only:
                self.shared = len(rest)
                self._drive(Machine(launch, plans.transfers_only, rest, _Offsets, self._collect_offsets))
            else:
                self._drive(Machine(launch, plans.full, rest, self.watch, self.collect))
        self.log.judge()

    def _drive(self, machine: Machine) -> None:
        while not machine.ended:
            machine.advance(SLICE)
            self.progress(self._done / self.launch.blocks)

    def collect(self, block: Block) -> None:
        """Takes over what a finished block leaves for the global checks."""
        assert isinstance(block.observer, Watcher)
        self.first = self.log.sample = self.first or block
        self.steps += block.steps
        self.printed += block.printed
        self.reordered |= block.reordered
        self.halted |= block.halted
        if block.broken:
            self.log.broken.add(block.index)
        self._log(block, block.observer.global_accesses)

    def _collect_offsets(self, block: Block) -> None:
        """The n-th access of each core is ordered as the first block's n-th is."""
        assert self.first and isinstance(self.first.observer, Watcher) and isinstance(block.observer, _Offsets)
        views = [iter(own) for own in block.observer.views]
        self.steps += self.first.steps
        model = self.first.observer.global_accesses
        self._log(
            block,
            [
                (next(views[stamp[0] // len(PIPES)], view), transfer, stamp, clock)
                for view, transfer, stamp, clock in model
            ],
        )

    def _log(self, block: Block, accesses: list[GlobalAccess]) -> None:
        self._done += 1
        records = self.log.records
        for view, transfer, stamp, clock in accesses:
            if abs(view.offset) + transfer.extent.pattern.high <= view.buffer.reach:
                records[view.buffer].append(Record(block.index, view.offset, transfer, stamp, clock))
