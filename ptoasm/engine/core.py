"""The state of a core and of a block. It is a plain value: `copy.deepcopy` gives a state that runs on by itself."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

from ptoasm.engine.datapath import Datapath
from ptoasm.engine.launch import Launch
from ptoasm.engine.observer import Observer
from ptoasm.engine.values import Loops, View
from ptoasm.machine.dtypes import Array
from ptoasm.machine.targets import Pipe, Space
from ptoasm.program.statements import Stmt
from ptoasm.source.diagnostics import Diagnostic

if TYPE_CHECKING:
    from ptoasm.engine.code import Code
    from ptoasm.engine.pipes import Channel, Wait

# What a step returns when it does not name the next one.
STALLED = -1
ENDED = -2
MOST_PRINTS = 10_000


class Halt(Exception):
    """The block cannot go on; the reason has been reported."""


class Core:
    def __init__(self, block: Block, index: int, code: Code) -> None:
        launch = block.launch
        self.launch = launch
        self.block = block
        self.index = index
        self.kind = code.kind
        self.code = code
        self.subblock = launch.topology.subblock_idx(index)
        self.pc = 0
        self.loops: Loops = None
        self.issued = 0
        self.ended = False
        self.registers: list[Any] = list(code.registers)
        # The numbers by which a kernel tells where it runs, by their names in the language.
        self.identity = {
            "block_idx": block.index,
            "block_num": launch.blocks,
            "subblock_idx": self.subblock,
            "subblock_num": launch.topology.subblock_num(index),
        }
        for argument in launch.program.arguments:
            if (register := code.slots.get(argument.var)) is not None:
                buffer = launch.buffers.get(argument.var)
                self.registers[register] = (
                    View(buffer, 0, None)
                    if buffer
                    else launch.scalars.get(argument.var, self.identity.get(argument.launcher or ""))
                )
        # The queue of each pipe that is held up; the wait that holds it is first.
        self.backlog: dict[Pipe, deque[Any]] = {}
        # The wait that S is stalled on, if any.
        self.waiting: Wait | None = None
        # Set by the scheduler when no other core can move: a pipe's wait for another core then stops holding up S.
        self.impatient = False
        self.flags: dict[Any, Channel] = {}
        self.buffer_ids: dict[int, Any] = {}
        self.rings: dict[int, Any] = {}
        self.meetings: dict[str, int] = {}
        self.decisions: list[Any] = []
        self.data = Datapath(self) if launch.computes else None

    @property
    def label(self) -> str:
        return self.launch.core_label(self.block.index, self.index)

    @property
    def peers(self) -> list[Core]:
        """The other half of the block."""
        return [self.block.cores[other] for other in self.launch.topology.peers(self.index)]

    @property
    def statement(self) -> Stmt:
        return self.code.statements[self.pc]

    def print(self, statement: Stmt, content: Array | str) -> None:
        printed = self.block.printed
        if len(printed) < MOST_PRINTS:
            printed.append((statement, self.label, content))
        elif self.launch.is_news("prints"):
            message = f"only the first {MOST_PRINTS:,} prints of a core are kept"
            self.launch.fault(self, statement, Diagnostic("limit", message, statement.span, severity="warning"))

    def owner_of(self, space: Space, vector_core: int = 0) -> Core:
        """The core whose memory a space means to this one: the cube reaches into UB, and a vector core into L1."""
        return self.block.cores[self.launch.topology.owner(self.index, space, vector_core)]

    def run(self, budget: int) -> int:
        """Takes steps until the core stalls, ends or has used the budget. Returns how many."""
        steps, registers, pc = self.code.steps, self.registers, self.pc
        try:
            for taken in range(budget):
                following = steps[pc](self, registers)
                if following < 0:
                    self.ended = following == ENDED
                    return taken + self.ended
                pc = following
            return budget
        finally:
            self.pc = pc


class Block:
    """What `block_idx` counts: one core, or a cube with its vector cores."""

    def __init__(self, launch: Launch, index: int, codes: list[Code], meetings: dict[Any, Any]) -> None:
        self.launch = launch
        self.index = index
        self.observer: Observer | None = None
        self.channels: dict[Any, Channel] = {}
        self.parcels: dict[Any, deque[Any]] = {}
        # The tokens of each `syncall`, shared by all blocks.
        self.meetings = meetings
        self.woken: list[tuple[Core, Pipe]] = []
        self.waking = False
        self.steps = 0
        # Whether some pipe ran its instructions later than program order.
        self.reordered = False
        # Whether a deadlock was broken by force, after which the order of things means little.
        self.broken = False
        self.halted = False
        # What `tprint` and `print` gave: the statement, the core's label, and a tile's values or a text.
        self.printed: list[tuple[Stmt, str, Array | str]] = []
        self.cores: list[Core] = []
        self.cores += [Core(self, position, code) for position, code in enumerate(codes)]
