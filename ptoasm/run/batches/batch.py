"""The operations of one period, bound to a stack so that many turns run at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from math import gcd
from typing import Any

import numpy as np

from ptoasm.check.global_memory.byte_classes import Footprints, lie_apart
from ptoasm.engine.generated.taping import Operation
from ptoasm.isa.call import Call
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.dtypes import Array
from ptoasm.machine.extents import Extent
from ptoasm.machine.memory import Memory
from ptoasm.machine.regions import Pattern
from ptoasm.run.batches.passes import Schedule, is_move, schedule, use_of, windows_of
from ptoasm.run.batches.stack import Stack, StackPath, bytes_under

FEWEST_TURNS = 3
# How many places are tried as the start of a period.
MOST_LEADS = 8

# For each operation and each number that it takes from the tape, the values in all turns.
Columns = list[list[list[Any]]]


def best_batch(operations: list[Operation]) -> Batch | None:
    """The batch that needs the least work, of those that start a period at its start or at a load; if any pays."""
    uses = [use for operation in operations if (use := use_of(operation.call))]
    if len(uses) < len(operations) or 2 * sum(map(_stacks, operations)) < len(operations):
        return None
    loads = [at for at, use in enumerate(uses) if not use.reads and uses[at - 1].reads]
    best: tuple[Schedule, int] | None = None
    for lead in dict.fromkeys([0, *loads[: MOST_LEADS // 2], *loads[-MOST_LEADS // 2 :]]):
        found = schedule(uses[lead:] + uses[:lead])
        if found and not (best and best[0].cost <= found.cost):
            best = found, lead
            if len(found.passes) == 1:
                break
    if best is None:
        return None
    batch = Batch(operations[best[1] :] + operations[: best[1]], *best)
    return batch if batch.stack.turns >= FEWEST_TURNS else None


def _stacks(operation: Operation) -> bool:
    call = operation.call
    return call.idle or is_move(call) or (call.op.stacks and not call.transfers)


class Batch:
    """A period that starts `lead` entries into a stretch of the tape."""

    def __init__(self, operations: list[Operation], plan: Schedule, lead: int) -> None:
        self.operations, self.lead = operations, lead
        self.stack = stack = Stack(window for each in operations for _, window in windows_of(each.call))
        self._constant = list(stack.pieces(plan.constant))
        self._passes = [(each.positions, list(stack.pieces(each.handed))) for each in plan.passes]
        self._bound: dict[tuple[Call, int | range], Callable[[Sequence[Any]], Any]] = {}

    def columns(self, numbers: list[Any]) -> Columns:
        starts = [0, *accumulate(len(operation.taped) for operation in self.operations)]
        return [[numbers[n :: starts[-1]] for n in range(first, end)] for first, end in pairwise(starts)]

    def is_independent(self, columns: Columns) -> bool:
        """Whether no turn touches global bytes that another stores to."""
        touched: dict[Buffer, list[tuple[Pattern, list[int]]]] = defaultdict(list)
        stored = set()
        for operation, own in zip(self.operations, columns):
            for transfer in operation.call.transfers:
                buffer = operation.values[transfer.slot].buffer
                place = transfer.extent.pattern, own[operation.taped.index(transfer.slot)]
                if gcd(*place[1]) % transfer.extent.dtype.size:
                    return False  # A view cannot step by a part of an element.
                # In a single pass, a turn's accesses to the very same bytes keep their order.
                if len(self._passes) > 1 or not any(_same(place, other) for other in touched[buffer]):
                    touched[buffer].append(place)
                stored.update([buffer] * transfer.writes)
        for buffer in stored:
            patterns, offsets = zip(*touched[buffer])
            kinds = np.repeat(np.arange(len(patterns)), len(offsets[0]))
            if not lie_apart(Footprints(patterns, kinds, np.array(offsets, np.int64).ravel())):
                return False
        return True

    def run(self, memory: Memory, columns: Columns, turns: int) -> None:
        """Carries out the turns. Of what they write to UB, `memory` gets only what the next turn reads."""
        for piece in self._constant:
            piece[0][:turns, piece[2]] = bytes_under(piece, memory)[piece[2]]
        runs = [self._runner(operation, own) for operation, own in zip(self.operations, columns)]
        for first in range(0, turns, self.stack.turns):
            some = range(first, min(first + self.stack.turns, turns))
            received: list[tuple[Array, Any, Array]] = []
            for positions, handed in self._passes:
                for island, where, values in received:
                    island[: len(some), where] = values
                for position in positions:
                    runs[position](some)
                for piece in handed:
                    (island, _, where), live = piece, bytes_under(piece, memory)
                    received.append(
                        (island, where, np.concatenate((live[None, where], island[: len(some) - 1, where])))
                    )
                    live[where] = island[len(some) - 1, where]

    def _bind(self, call: Call, copies: int | range) -> Callable[[Sequence[Any]], Any]:
        if (call, copies) not in self._bound:
            path = StackPath(self.stack, copies if isinstance(copies, int) else slice(len(copies)))
            self._bound[call, copies] = path.bind_unshown(call)
        return self._bound[call, copies]

    def _runner(self, operation: Operation, columns: list[list[Any]]) -> Callable[[range], None]:
        """A function that carries out an operation for some turns."""
        call, values = operation.call, operation.values
        if call.idle:
            return lambda some: None
        if is_move(call):
            return self._mover(operation, columns)
        if _stacks(operation) and all(map(_is_uniform, columns)):
            given = list(values)
            for slot, column in zip(operation.taped, columns):
                given[slot] = column[0]
            return lambda some: self._bind(call, range(len(some)))(given)

        def one_by_one(some: range) -> None:
            numbers = (column[turn] for turn in some for column in columns)
            for copy in range(len(some)):
                operation.fed(self._bind(call, copy), numbers.__next__)()

        return one_by_one

    def _mover(self, operation: Operation, columns: list[list[Any]]) -> Callable[[range], None]:
        call, view = operation.call, self.stack.view
        if not call.transfers:
            source, target = (view(window) for _, window in windows_of(call))
            return lambda some: np.copyto(target[: len(some)], source[: len(some)].reshape(-1, *target.shape[1:]))
        (transfer,), ((_, window),) = call.transfers, windows_of(call)
        buffer, tiles, extent = operation.values[transfer.slot].buffer, view(window), transfer.extent
        offsets = np.array(columns[operation.taped.index(transfer.slot)], np.int64)

        def move(some: range) -> None:
            own, part = offsets[some.start : some.stop], tiles[: len(some)]
            start, every, chosen = _spread(own, extent)
            if not transfer.writes:
                part[...] = buffer.view(start, every)[chosen].reshape(part.shape)
            elif isinstance(chosen, slice):
                buffer.store_view(start, every)[...] = part.reshape(every.sizes)
            else:
                buffer.scatter(start, every, lambda cells: cells.__setitem__(chosen, part.reshape(-1, *extent.sizes)))

        return move


def _spread(offsets: Array, extent: Extent) -> tuple[int, Extent, slice | Array]:
    """One view with a leading axis that passes through all the offsets: its start, its extent, and where they lie."""
    gaps, size = np.diff(offsets), extent.dtype.size
    chosen: slice | Array
    if (gaps == gaps[:1]).all():
        start, count, gap, chosen = int(offsets[0]), offsets.size, int(gaps[:1].sum()), slice(None)
    else:
        start, gap = int(offsets.min()), int(np.gcd.reduce(gaps))
        chosen = (offsets - start) // gap
        count = int(chosen.max()) + 1
    return start, Extent(extent.dtype, (count, *extent.sizes), (gap // size, *extent.strides), None), chosen


def _same(one: tuple[Pattern, list[int]], other: tuple[Pattern, list[int]]) -> bool:
    a, b = one[0], other[0]
    return (a.low, a.run, a.steps) == (b.low, b.run, b.steps) and one[1] == other[1]


def _is_uniform(column: list[Any]) -> bool:
    """Whether all are one number. Equal floats may differ in their sign."""
    return len(set(column if type(column[0]) is int else map(id, column))) == 1
