"""What micro operations cost. The latencies are those of the simulator for a5; the rates are estimates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod

from ptoasm.isa.cost import Cost, product_cost, transfer_cost
from ptoasm.isa.micro.entry import Signature, Work
from ptoasm.machine.registers import REGISTER_BYTES, RegisterType
from ptoasm.machine.speeds import Speeds
from ptoasm.machine.targets import Pipe, Space
from ptoasm.machine.tiles import ceil_div

# The cycles that it takes to start a vector scope.
LAUNCH_CYCLES = 10


def _registers(signature: Signature) -> int:
    """How many real registers an operation takes in turn."""
    kinds = (*signature.types.values(), *signature.results)
    return max((ceil_div(kind.nbytes, REGISTER_BYTES) for kind in kinds if isinstance(kind, RegisterType)), default=1)


def vector_function(counts: Mapping[Signature, int], *, launches: bool) -> Cost:
    """The cost of so many executions of each operation. Loads and stores overlap the arithmetic."""
    memory, arithmetic = (
        sum(count * s.op.cycles * _registers(s) for s, count in counts.items() if bool(s.op.reach) is accesses)
        for accesses in (True, False)
    )
    latency = max((s.op.latency for s in counts), default=0)
    return Cost(max(memory, arithmetic), LAUNCH_CYCLES * launches, latency, sourced=False)


def work_cost(speeds: Speeds, signature: Signature, work: Work, spaces: Sequence[Space]) -> Cost:
    if work.product:
        return product_cost(speeds, *work.product, signature.types["lhs"].dtype)
    if signature.op.pipe is Pipe.S:
        return Cost(1, sourced=False)
    sizes = [area.run * prod(count for count, _ in area.repeats) for area in work.areas]
    source, target = (next((n for n, a in enumerate(work.areas) if a.writes is writes), 0) for writes in (False, True))
    return transfer_cost(speeds, min(sizes[source], sizes[target]), spaces[source], spaces[target])
