"""One launch of a kernel: its arguments, its global memory, and where its faults go."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ptoasm.analysis.dependence import BLOCK_COUNT, TILE_DATA, Flow, is_early
from ptoasm.engine.values import Loops, loop_text
from ptoasm.machine.buffers import Buffer, PanelCache
from ptoasm.machine.dtypes import Shared
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Var
from ptoasm.program.statements import Instr, Stmt
from ptoasm.source import limits
from ptoasm.source.diagnostics import Diagnostic, Findings, Label, Moment

if TYPE_CHECKING:
    from ptoasm.engine.core import Core

# Faults that say nothing but that a line was reached.
_BY_BEING_REACHED = ("assert", "limit", "value")
_OF_GEOMETRY = ("bounds", "misaligned", "shape")
_MOST_RIVALS = 4


@dataclass(eq=False)
class Launch(Shared):
    flow: Flow
    blocks: int
    scalars: Mapping[Var, int | float]
    buffers: Mapping[Var, Buffer]
    # Whether instructions do their maths.
    computes: bool = False
    # The origins whose values were made up; and what a load gives where there is no data to read.
    made_up: int = 0
    loaded: int = 1
    # Whether a fault that rests on a made-up value goes to `doubts` and not to `findings`.
    doubting: bool = False
    step_limit: int = limits.STEPS
    findings: Findings = field(default_factory=Findings)
    doubts: Findings = field(default_factory=Findings)
    # Each address that each tile was seen at.
    addresses: dict[tuple[Var, int], TileType] = field(default_factory=dict)
    # Tiles, by type and address, that are known to keep their last value to the end, so that no copy of it is needed.
    undisturbed: set[tuple[TileType, int]] = field(default_factory=set)
    panels: PanelCache = field(default_factory=PanelCache)

    def __post_init__(self) -> None:
        self.program = self.flow.program
        self.topology = self.program.topology
        self.reported: set[Any] = set()
        self._races: dict[Any, Diagnostic] = {}

    def core_label(self, block: int, core: int) -> str:
        return self.topology.label(core, block, self.blocks)

    def guesses_behind(self, statements: Iterable[Stmt]) -> int:
        """The made-up origins on which it depends what these statements touch."""
        mask = 0
        for statement in statements if self.made_up else ():
            mask |= self.flow.steering(statement)
        return mask & self.made_up

    def report(self, found: Diagnostic, guesses: int = 0, *, despite_guesses: bool = False) -> None:
        if guesses:
            found.notes = [*found.notes, self._explain(guesses)]
        (self.doubts if guesses and self.doubting and not despite_guesses else self.findings).add(found)

    def report_race(self, found: Diagnostic, guesses: int) -> None:
        """An instruction that races with several others gets one report, which shows them all."""
        assert found.span
        first = self._races.setdefault((found.span.source.path, found.span.line, found.severity), found)
        if first is found:
            self.report(found, guesses, despite_guesses=True)
        elif len(first.related) < _MOST_RIVALS:
            shown = {label.span for label in first.related}
            first.related = [*first.related, *(label for label in found.related if label.span not in shown)]

    def early_flow(self, loops: Iterable[Loops], trips: int) -> Flow:
        """The flow by which to judge what happened in these loops: the first trips are the same for any count."""
        for inner in loops if self.made_up else ():
            while inner:
                loop, value, inner = inner
                if self.flow.steering(loop) & self.made_up and not is_early(loop, value, trips):
                    return self.flow
        return self.flow.without_counts if self.made_up else self.flow

    def fault(
        self,
        core: Core,
        statement: Stmt,
        found: Diagnostic,
        when: tuple[Loops, int] | None = None,
        *,
        despite_guesses: bool = False,
        from_data: bool = False,
    ) -> None:
        """Reports a fault of the statement that a core is at; or with `when`, of one that it issued earlier."""
        loops, issued = when or (core.loops, core.issued)
        if place := ", ".join(filter(None, (core.label, loop_text(loops)))):
            found.notes = [*found.notes, f"at {place}"]
        if found.code in _OF_GEOMETRY and not found.related:
            found.related = self._maker(statement, found)
        found.moment = Moment(core.block.index, core.index, issued)
        guesses = self.guesses_behind([statement])
        if guesses and not despite_guesses:
            guesses &= self.early_flow((loops,), 1).steering(statement)
        if from_data:
            guesses |= self.made_up & sum(
                self.flow.bits[var] for var, buffer in self.buffers.items() if buffer.dtype.is_integer
            )
        if self.made_up and (despite_guesses or found.code in _BY_BEING_REACHED):
            guesses |= self.made_up & (self.flow.branching if despite_guesses else self.flow.control(statement))
        self.report(found, guesses, despite_guesses=despite_guesses)

    def _maker(self, statement: Stmt, found: Diagnostic) -> list[Label]:
        """In PTO IR an operand gets its sizes and offsets on an earlier line, which is the one to change."""
        if self.program.language != "ir" or type(statement) is not Instr or not found.span:
            return []
        named = [value for value in statement.operands.values() if type(value) is Var and value.name == found.span.text]
        maker = self.flow.makers.get(named[0]) if named else None
        return [Label(maker.span.focus(named[0].name), "made here")] if maker else []

    def is_news(self, *key: Any) -> bool:
        """True once for each key, so that a loop does not build the same diagnostic on every trip."""
        return key not in self.reported and not self.reported.add(key)  # type: ignore[func-returns-value]

    def _explain(self, guesses: int) -> str:
        parts = []
        for argument in self.flow.arguments_in(guesses):
            if not argument.is_buffer:
                parts.append(
                    f"{argument.name} = {self.scalars[argument.var]} (give it with `--arg {argument.name}=VALUE`)"
                )
            elif self.buffers[argument.var].data is None:
                parts.append(f"{self.loaded} loaded from {argument.name} (give it with `--in {argument.name}=FILE`)")
            else:
                parts.append(f"the contents of {argument.name} (give them with `--in {argument.name}=FILE`)")
        if guesses & TILE_DATA:
            parts.append("values read from tiles" if self.computes else f"{self.loaded} read from a tile")
        if guesses & BLOCK_COUNT:
            parts.append("one core (give more with `--cores N`)")
        return "this shows with made-up values: " + "; ".join(parts)
