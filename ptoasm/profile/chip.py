"""What blocks do to each other on a chip: they take turns on its cores, and share the way to global memory."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from operator import add
from typing import NamedTuple

from ptoasm.analysis.occupancy import blocks_at_once
from ptoasm.isa.cost import Cost
from ptoasm.machine.speeds import Speeds
from ptoasm.machine.targets import CoreKind, Space
from ptoasm.program.kernel import Program


class Sharing(NamedTuple):
    """How the blocks of a launch share a chip's cores and the bandwidth of its global memory."""

    speeds: Speeds
    # How many blocks run at once, and the cores of each.
    at_once: int
    kinds: tuple[CoreKind, ...]
    # How much longer the copies take because the memory behind the cache cannot keep up.
    slowdown: float = 1

    @classmethod
    def of(cls, program: Program, blocks: int) -> Sharing:
        return cls(program.target.speeds, min(blocks, blocks_at_once(program)), program.core_kinds)

    def slowed(self, cost: Cost, kind: CoreKind) -> Cost:
        """An instruction's cost on a core of this launch, given its cost on a core that runs alone."""
        if not is_global(cost):
            return cost
        share = self.speeds.cache_gib_per_second / (self.at_once * self.kinds.count(kind))
        return cost._replace(cycles=max(cost.cycles, self.speeds.cycles_for(cost.moved_bytes, share)) * self.slowdown)

    def starts(self, times: Sequence[float]) -> list[float]:
        """When each block starts, if each in its turn takes the core that falls free first."""
        free = [0.0] * self.at_once
        return [heapq.heapreplace(free, free[0] + time) for time in times]

    def in_waves(self, times: Sequence[float]) -> float:
        """When the last block ends."""
        return max(map(add, self.starts(times), times), default=0.0)


def is_global(cost: Cost) -> bool:
    return cost.route is not None and Space.GM in cost.route
