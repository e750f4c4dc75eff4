"""Plays a tape: where it repeats, many turns at a time, and elsewhere one operation after another."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ptoasm.engine.core import Core
from ptoasm.engine.generated.taping import Operations, Tape
from ptoasm.machine.dtypes import Array
from ptoasm.machine.targets import Space
from ptoasm.run.batches import products
from ptoasm.run.batches.batch import Batch, best_batch
from ptoasm.run.batches.periods import stretches_from

# A shorter tape is not searched.
SHORTEST_TAPE = 48
# How many batches keep their copies of UB.
MOST_BATCHES = 32


class Player:
    """What the tapes of a run share. `progress` is told how many operations each has played."""

    def __init__(self, progress: Callable[[int], None]) -> None:
        self.progress = progress
        self.operations = Operations()
        self._batches: dict[bytes, Batch | None] = {}
        self.role_in_products = cache(self._role_in_products)
        self.groups_of = lru_cache(maxsize=256)(self._groups_of)

    def _role_in_products(self, number: int) -> bool | None:
        """Whether an operation can be fused. None if it cannot, and needs L0 to be up to date."""
        _, call, _, taped = self.operations.table[number]
        return (not taped and products.can_fuse(call)) or (None if products.touches_l0(call) else False)

    def _groups_of(self, run: bytes) -> list[list[products.Term]] | None:
        return products.fused([self.operations.table[number].call for number in np.frombuffer(run, np.int32).tolist()])

    def tape(self, core: Core) -> Tape:
        return _BatchingTape(core, self)

    def batch_for(self, period: Array) -> Batch | None:
        key = period.tobytes()
        if key not in self._batches:
            if len(self._batches) == MOST_BATCHES:
                del self._batches[next(iter(self._batches))]
            self._batches[key] = best_batch([self.operations.table[number] for number in period.tolist()])
        return self._batches[key]


class _BatchingTape(Tape):
    def __init__(self, core: Core, player: Player) -> None:
        super().__init__(core, player.operations)
        self.player = player
        self._products: dict[bytes, list[Callable[[], None]]] = {}

    def runners(self, entries: list[int], lasts: list[int]) -> list[Callable[[], Any]]:
        """As for any tape, but with runs of products fused. L0 gets its contents from each operation's last run."""
        runs, data, player = super().runners(entries, lasts), self.core.data, self.player
        kinds = {entries[place]: player.role_in_products(entries[place]) for place in lasts}
        if len(entries) < SHORTEST_TAPE or None in kinds.values() or not any(kinds.values()):
            return runs
        assert data
        tape = np.array(entries, np.int32)
        fusable = np.isin(tape, [number for number, kind in kinds.items() if kind])
        fewer, done = [], 0
        for start, end in np.flatnonzero(np.diff(fusable, prepend=False, append=False)).reshape(-1, 2).tolist():
            if (key := tape[start:end].tobytes()) not in self._products:
                if (groups := player.groups_of(key)) is None:
                    return runs
                self._products[key] = [products.bound(group, data) for group in groups]
            if bisect_left(lasts, start) == bisect_left(lasts, end):
                fewer += runs[done:start] + self._products[key]
                done = end
        return fewer + runs[done:]

    def play(self, entries: list[int], numbers: list[Any]) -> None:
        core, done, taken = self.core, 0, 0
        assert core.data
        if len(entries) >= SHORTEST_TAPE and core.owner_of(Space.VEC) is core:
            tape = np.array(entries, np.int32)
            # For each entry, how many numbers those before it take.
            widths = np.array([len(operation.taped) for operation in self.operations.table])
            before = np.concatenate(([0], np.cumsum(widths[tape])))
            for batch, start, turns in self._batches_in(tape):
                end = start + turns * len(batch.operations)
                columns = batch.columns(numbers[before[start] : before[end]])
                if batch.is_independent(columns):
                    super().play(entries[done:start], numbers[taken : before[start]])
                    batch.run(core.data.memories[Space.VEC], columns, turns)
                    done, taken = end, before[end]
        super().play(entries[done:], numbers[taken:])
        self.player.progress(len(entries))

    def _batches_in(self, tape: Array) -> Iterator[tuple[Batch, int, int]]:
        """Each batch with its start and its number of turns. One more turn follows, which leaves UB as it must be."""
        start, leap = 0, 1
        while tape.size - start >= SHORTEST_TAPE:
            stretches = stretches_from(tape, start)
            for period, length in stretches:
                if batch := self.player.batch_for(tape[start : start + period]):
                    turns = (length - batch.lead) // period - 1
                    yield batch, start + batch.lead, turns
                    start, leap = start + batch.lead + (turns + 1) * period, 1
                    break
            else:
                start, leap = start + max(leap, stretches[-1].length if stretches else 0), 2 * leap
