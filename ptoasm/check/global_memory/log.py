"""Races in global memory, between pipes and between cores. They are found once all accesses are known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ptoasm.check.clocks import CALL, EPOCH, LANE, SITE, TICK
from ptoasm.check.global_memory import scalar_cache
from ptoasm.check.global_memory.byte_classes import byte_classes_of, first_shared_run
from ptoasm.check.global_memory.records import Record
from ptoasm.check.judge import Judge
from ptoasm.check.reports import cache, races
from ptoasm.engine.core import Block
from ptoasm.isa.effects.cache import MARKS
from ptoasm.machine.buffers import Buffer
from ptoasm.source.diagnostics import Diagnostic


class _History:
    """For bytes that are always accessed together: the last plain write, and each pipe's last read and update since."""

    __slots__ = ("reads", "updates", "write")

    def __init__(self) -> None:
        self.write: Record | None = None
        self.reads: dict[tuple[int, int], Record] = {}
        self.updates: dict[tuple[int, int], Record] = {}


class GlobalLog:
    """The accesses of all blocks to the buffers that the kernel writes.

    `fresh` holds the buffers that have no contents until the kernel writes them.
    """

    def __init__(self, judge: Judge, fresh: set[Buffer]) -> None:
        self.judge = judge
        self.fresh = fresh
        self.records: dict[Buffer, list[Record]] = defaultdict(list)
        # A block, for the flags that a suggested fix must not reuse; and the blocks whose order was broken by force.
        self.sample: Block | None = None
        self.broken: set[int] = set()
        # The buffers in which two blocks update the same bytes, so that the order of blocks decides the rounding.
        self.contended: set[Buffer] = set()

    def find_faults(self) -> None:
        """Reports races and reads of unwritten bytes, once all accesses are logged."""
        state = self.judge.state
        cached = {state.buffers[var] for var in self.judge.flow.cached_buffers}
        for buffer, records in self.records.items():
            records.sort(key=lambda record: record.clock[EPOCH])
            if buffer not in cached:
                self._replay(buffer, records)
                continue
            self._replay(buffer, [record for record in records if record.stamp[CALL].op not in MARKS])
            for hazard in scalar_cache.hazards(records) if state.launch.program.target.is_chip else ():
                if not self.broken & {hazard.scalar.block, hazard.other.block}:
                    cache.report_hazard(self.judge, buffer, hazard)

    def only_summed_into(self, buffer: Buffer) -> bool:
        """Whether the kernel does nothing to the buffer but atomic stores, whose effect it therefore never sees."""
        return all(record.transfer.atomic and record.stamp[CALL].op.copies for record in self.records[buffer])

    def _replay(self, buffer: Buffer, records: list[Record]) -> None:
        """Goes through a buffer's accesses in order."""
        if not records:
            return
        footprints = [record.footprint for record in records]
        distinct = list(dict.fromkeys(footprints))
        states: dict[int, _History] = defaultdict(_History)
        classes = {
            footprint: [states[number] for number in numbers]
            for footprint, numbers in zip(distinct, byte_classes_of(distinct))
        }
        unwritten = []
        for record, footprint in zip(records, footprints):
            key, transfer = (record.block, record.stamp[LANE]), record.transfer
            any_written = False
            for history in classes[footprint]:
                rivals: Sequence[Record] = [*history.reads.values()] if transfer.writes else ()
                if history.write or history.updates:
                    any_written = True
                    rivals = [
                        *rivals,
                        *([history.write] if history.write else ()),
                        *(() if transfer.atomic else history.updates.values()),
                    ]
                for earlier in rivals:
                    if (
                        earlier.stamp[TICK] > record.clock[earlier.stamp[LANE]]
                        if earlier.block == record.block
                        else earlier.clock[EPOCH] == record.clock[EPOCH]
                    ):
                        self._unordered(buffer, earlier, record)
                if transfer.atomic:
                    if history.updates and next(iter(history.updates))[0] != record.block:
                        self.contended.add(buffer)
                    history.updates[key] = record
                elif transfer.writes:
                    history.write, history.reads, history.updates = record, {}, {}
                else:
                    history.reads[key] = record
            if not (any_written or transfer.writes) and buffer in self.fresh:
                unwritten.append(record)
        for record in unwritten:
            self._report_unwritten(buffer, record)

    def _unordered(self, buffer: Buffer, first: Record, second: Record) -> None:
        same_core, launch = first.core == second.core, self.judge.state.launch
        if (first.stamp is second.stamp and first.block == second.block) or second.block in self.broken:
            return
        if not self.judge.state.is_news("global", first.stamp[SITE], second.stamp[SITE], same_core):
            return
        earlier, later = first.side(launch), second.side(launch)
        start, end = first_shared_run(first.footprint, second.footprint)
        shared = f"elements {start // buffer.dtype.size}..{-(-end // buffer.dtype.size)} of `{buffer.name}`"
        if not same_core:
            races.report_core_race(self.judge, earlier, later, shared)
        elif level := races.severity(earlier, later, in_global=True):
            assert self.sample
            races.report_race(self.judge, self.sample.cores[later.touch.core], earlier, later, level, shared)

    def _report_unwritten(self, buffer: Buffer, record: Record) -> None:
        judge, reader = self.judge, record.side(self.judge.state.launch)
        raced = any(found.code in ("core-race", "deadlock") for found in judge.findings)
        if judge.state.is_news("unwritten", record.stamp[SITE]) and not raced:
            message = f"`{reader.op}` reads a part of `{buffer.name}` that nothing has written"
            found = Diagnostic(
                "uninit",
                message,
                reader.span,
                f"read here{reader.when}",
                help="if it has contents at the start, declare it `inout`",
                moment=reader.moment,
            )
            judge.report(found, judge.stand_ins and judge.stand_ins & judge.flow.deciding)
