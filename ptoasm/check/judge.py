"""Collects the faults of a walk, and decides which of them rest on stand-ins.

Sets of stand-ins are masks of `Flow` origins.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ptoasm.analysis.dependence import BLOCK, BLOCK_COUNT, TILE_DATA, Flow, is_early
from ptoasm.engine.faults import FaultSink, RunFault
from ptoasm.engine.loads import FILL, RISE
from ptoasm.engine.state import RunState
from ptoasm.engine.values import Loops
from ptoasm.machine.buffers import Buffer
from ptoasm.program.statements import Stmt
from ptoasm.source.diagnostics import Diagnostic, Findings

# Faults that rest on whatever led to their line, and not only on its operands.
_BY_BEING_REACHED = ("assert", "limit", "value")
_MOST_RIVALS = 4


class Judge(FaultSink):
    """The sink for the faults of both the engine and the checker.

    A fault that rests on a stand-in gets a note that names it. While `doubting`, such a fault goes to `doubts` and not
    to `findings`, because the real value may avoid it. A run on data does not doubt: its values are the real ones.

    A `patient` judge lets a `while` on stand-ins run up to the step limit. `own_limit` says that this limit is lower
    than the caller's, so that to meet it is no fault.
    """

    def __init__(
        self,
        state: RunState,
        *,
        doubting: bool = True,
        findings: Findings | None = None,
        patient: bool = False,
        own_limit: bool = False,
    ) -> None:
        self.state = state
        self.flow = state.launch.flow
        self.doubting = doubting
        self._patient, self._own_limit = patient, own_limit
        self.start_afresh(findings)

    def start_afresh(self, findings: Findings | None = None) -> None:
        """Forgets all that a walk has shown."""
        self.stand_ins = self.state.launch.stand_ins
        self.findings = Findings() if findings is None else findings
        self.doubts = Findings()
        # The stand-ins behind each finding and doubt, by its identity.
        self.behind: dict[object, int] = {}
        # The last statement that a core did not get past.
        self.stopper: Stmt | None = None
        # Whether we cut the walk short, after which nothing that it shows counts; and the ways taken until then.
        self.cut = False
        self.taken_until_cut: set[tuple[Stmt, bool]] = set()
        # What reports still have to do once the walk has ended.
        self.at_end: list[Callable[[], None]] = []
        self._races: dict[object, Diagnostic] = {}

    def receive(self, fault: RunFault) -> None:
        found, statement, flow = fault.diagnostic, fault.statement, self.flow
        behind = self.stand_ins_behind([statement])
        if behind and not fault.of_sync:
            behind &= self.early_flow((fault.loops,), 1).steering(statement)
        if fault.from_data:
            behind |= sum(flow.bits[var] for var, buffer in self.state.buffers.items() if buffer.dtype.is_integer)
        if self.stand_ins and (fault.of_sync or found.code in _BY_BEING_REACHED):
            behind |= flow.branching if fault.of_sync else flow.control(statement)
        behind &= self.stand_ins
        if found.code == "limit" and found.is_error and self.doubting and (behind or self._own_limit):
            self.report(found, behind or self.stand_ins)
            self._cut_at(fault.loops[0] if fault.loops and not statement.bodies() else statement)
        elif found.code in ("assert", "limit") and found.is_error and not self.cut:
            self.stopper = statement
        self.report(found, behind, despite_stand_ins=fault.of_sync)

    def _cut_at(self, loop: Stmt) -> None:
        if not self.cut:
            self.cut, self.stopper, self.taken_until_cut = True, loop, set(self.state.taken)

    def doubts_values_of(self, statement: Stmt) -> bool:
        if cuts := self.doubting and not self._patient and bool(self.stand_ins_behind([statement])):
            self._cut_at(statement)
        return cuts

    def note(self, found: Diagnostic) -> None:
        self.report(found)

    def contents_lost(self, buffer: Buffer) -> None:
        self.stand_ins |= sum(
            self.flow.bits[var] for var, other in self.state.buffers.items() if other is buffer.on_rank(0)
        )

    def report(self, found: Diagnostic, behind: int = 0, *, despite_stand_ins: bool = False) -> None:
        """Files a diagnostic that rests on the stand-ins in `behind`. With `despite_stand_ins` it is never doubted."""
        if self.cut:
            return
        if behind:
            found.notes = [*found.notes, self._explain(behind)]
        doubted = behind and self.doubting and not despite_stand_ins
        (self.doubts if doubted else self.findings).add(found)
        self.behind[found.identity] = behind and self.behind.get(found.identity, behind)

    def report_race(self, found: Diagnostic, behind: int) -> None:
        """Files a race. An instruction that races with several others gets one report, which shows them all."""
        assert found.span
        first = self._races.setdefault((found.span.source.path, found.span.line, found.severity), found)
        if first is found:
            self.report(found, behind, despite_stand_ins=True)
        elif len(first.related) < _MOST_RIVALS:
            shown = {label.span for label in first.related}
            first.related = [*first.related, *(label for label in found.related if label.span not in shown)]

    def stand_ins_behind(self, statements: Iterable[Stmt]) -> int:
        """The stand-ins that decide what these statements touch."""
        mask = 0
        for statement in statements if self.stand_ins else ():
            mask |= self.flow.steering(statement)
        return mask & self.stand_ins

    def early_flow(self, loops: Iterable[Loops], trips: int) -> Flow:
        """The dependences by which to judge what happened at these loop counters.

        A loop's first `trips` trips are the same for any count, so a fault in them does not rest on the count.
        """
        for inner in loops if self.stand_ins else ():
            while inner:
                loop, value, inner = inner
                if self.flow.steering(loop) & self.stand_ins and not is_early(loop, value, trips):
                    return self.flow
        return self.flow.without_counts if self.stand_ins else self.flow

    def values(self, mask: int = -1) -> dict[str, int | float]:
        """The stand-ins of a mask by name. `x[*]` stands for all elements of `x` that are not named themselves."""
        launch, mask = self.state.launch, mask & self.stand_ins
        values: dict[str, int | float] = {}
        for argument in self.flow.arguments_in(mask):
            if not argument.is_buffer:
                values[argument.name] = launch.scalars[argument.var]
            elif self.flow.bits[argument.var] & self.flow.deciding:
                values |= {f"{argument.name}[*]": launch.loaded} | self._cells(argument.name)
        if mask & TILE_DATA & self.flow.deciding:
            values |= {"values in tiles": launch.loaded} | self._cells(None)
        return values | ({"cores": launch.blocks} if mask & BLOCK_COUNT else {})

    def _cells(self, buffer: str | None) -> dict[str, int | float]:
        """The values of a buffer's cells that have their own, or for None those of the tiles' cells."""
        names = {FILL: "{}[*]", RISE: "the rise from one element of {} to the next"}
        return {
            names.get(str(cell.position), "{}[{}]").format(cell.source, cell.position): value
            for cell, value in self.state.launch.cells.items()
            if (None if cell.in_tile else cell.source) == buffer
        }

    def _explain(self, behind: int) -> str:
        launch, parts = self.state.launch, []

        def loaded(buffer: str | None) -> str:
            return ", ".join(f"{name} = {value}" for name, value in self._cells(buffer).items())

        for argument in self.flow.arguments_in(behind):
            name = argument.name
            if not argument.is_buffer:
                parts.append(f"{name} = {launch.scalars[argument.var]} (give it with `--arg {name}=VALUE`)")
            elif self.state.buffers[argument.var].known:
                parts.append(f"{launch.loaded} loaded from a part of {name} that the kernel has overwritten")
            elif self.state.buffers[argument.var].data is None:
                parts.append(
                    f"{loaded(name) or f'{launch.loaded} loaded from {name}'} (give it with `--in {name}=FILE`)"
                )
            else:
                parts.append(f"the contents of {name} (give them with `--in {name}=FILE`)")
        if behind & TILE_DATA:
            parts.append(
                "values read from tiles" if launch.computes else loaded(None) or f"{launch.loaded} read from a tile"
            )
        if behind & (BLOCK | BLOCK_COUNT):
            parts.append(
                "one core (give more with `--cores N`)"
                if launch.blocks == 1
                else f"{launch.blocks} cores (give their number with `--cores N`)"
            )
        return "this shows with made-up values: " + "; ".join(parts)
