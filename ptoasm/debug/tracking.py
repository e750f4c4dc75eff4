"""Remembers which instruction last wrote each byte of a block's memories."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self

from ptoasm.check.judge import Judge
from ptoasm.check.on_chip.observer import OnChipChecker
from ptoasm.engine.core import Block, Core
from ptoasm.engine.launch import Launch
from ptoasm.engine.observer import Observer
from ptoasm.engine.site import Site
from ptoasm.engine.values import Loops
from ptoasm.isa.call import Access, Call
from ptoasm.isa.entry import Role
from ptoasm.machine.regions import Region
from ptoasm.machine.targets import Pipe, Space
from ptoasm.machine.tiles import Tile
from ptoasm.program.expressions import Var
from ptoasm.source.text import Span


class Act(NamedTuple):
    """An instruction that ran during step `position`; or, without a span, the user's `set`."""

    order: int
    position: int
    op: str
    span: Span | None = None
    pipe: Pipe = Pipe.S
    loops: Loops = None
    core: str = ""


class Write(NamedTuple):
    act: Act
    name: str
    origin: Var | None
    tile: Tile | None
    region: Region
    is_scratch: bool = False


class Executed(NamedTuple):
    """It is kept as a bare tuple of these fields, because one is made for each instruction."""

    order: int
    position: int
    block: int
    core: int
    site: Site
    call: Call
    values: Sequence[Any]
    loops: Loops
    issued: int

    def act(self, launch: Launch) -> Act:
        label = launch.core_label(self.block, self.core)
        span = self.site.origin.span
        return Act(self.order, self.position, self.call.op.name, span, self.call.pipe, self.loops, label)

    def name(self, slot: int) -> str:
        value = self.values[slot]
        return str(value.buffer.name) if hasattr(value, "buffer") else self.site.name(slot, value)


class _Unchanging:
    """A collection whose items never change, so that a checkpoint need not copy them."""

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)


class _Table(_Unchanging, dict[Any, Any]):
    pass


class _Log(_Unchanging, list[Any]):
    pass


class Listener(Protocol):
    """What a tracker needs of the timeline, to which it reports each instruction."""

    order: int
    running: Any
    attentive: bool
    clock: Any

    def attend(self, core: Core, executed: Executed) -> None: ...


class Tracker(Observer):
    """Records who wrote what in a block. Equal calls write equal bytes, so it keeps only the last run of each call."""

    def __init__(self, block: Block, timeline: Listener) -> None:
        self.block = block
        self.timeline = timeline
        self.latest: list[dict[Call, Any]] = [_Table() for _ in block.cores]
        self.edits: list[tuple[int, Space, Write]] = _Log()

    def instruction(self, core: Core, site: Site, call: Call, values: Sequence[Any], loops: Loops, issued: int) -> None:
        timeline = self.timeline
        timeline.order = order = timeline.order + 1
        executed = (order, timeline.clock.now, self.block.index, core.index, site, call, values, loops, issued)
        timeline.running = self.latest[core.index][call] = executed
        if timeline.attentive:
            timeline.attend(core, Executed(*executed))

    def executed(self, core: Core) -> Iterator[Executed]:
        return (Executed(*fields) for fields in self.latest[core.index].values())

    def writes(self, owner: Core, space: Space) -> list[Write]:
        """Those to one memory, newest first."""
        found = [write for index, where, write in self.edits if (index, where) == (owner.index, space)]
        for core in self.block.cores:
            for done in self.executed(core):
                accesses = [
                    a
                    for a in reversed(done.call.writes)
                    if a.space is space and core.owner_of(space, a.vector_core) is owner
                ]
                found += [_write(done, access, core.launch) for access in accesses]
                if done.call.hidden and core is owner and space is Space.VEC:
                    found.append(Write(done.act(core.launch), "", None, None, done.call.hidden, True))
        return sorted(found, key=lambda write: -write.act.order)


def _write(done: Executed, access: Access, launch: Launch) -> Write:
    origin, is_scratch = done.values[access.slot].origin, access.operand.role is Role.TMP
    return Write(done.act(launch), done.name(access.slot), origin, access.window.tile, access.region, is_scratch)


def rewindable_checker(block: Block, judge: Judge, *, racing: bool) -> OnChipChecker:
    """The checker for a run that the rehearsal cannot vouch for. Checkpoints share the entries of its log."""
    if block.launch.flow.ranks.is_linked:
        from ptoasm.check.ranks.observer import LinkedChecker

        return LinkedChecker(block, judge)
    checker = OnChipChecker(block, judge, racing=racing)
    checker.global_accesses = _Log()
    return checker


def is_checked(block: Block) -> bool:
    return any(isinstance(observer, OnChipChecker) for observer in block.observers)


def tracker_of(core: Core) -> Tracker:
    return core.block.observer_of(Tracker)


def holds(region: Region, address: int) -> bool:
    return address >= region.start and bool(region.mask >> address - region.start & 1)
