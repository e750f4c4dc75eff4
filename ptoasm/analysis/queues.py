"""What the text of a kernel settles about its queues."""

from __future__ import annotations

from functools import cached_property

from ptoasm.analysis.dependence import SUBBLOCK, Flow
from ptoasm.isa.effects.queues import INIT_QUEUE, POP, PUSH, SET_QUANT
from ptoasm.isa.effects.slots import Epilogue
from ptoasm.machine.dtypes import Shared
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Address, Expr, Var, tile_type
from ptoasm.program.statements import Effect, Instr, Let
from ptoasm.program.traversal import effects, is_effect


def signal_count(init: Effect) -> int:
    """How many signal ids a queue takes: one for filled and one for free slots, in each direction."""
    return 4 if init.attrs["directions"] == 3 else 2


class QueueFacts(Shared):
    """The facts about one program's queues."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow

    def uses(self, queue: int) -> list[Effect]:
        """The pushes and pops of a queue."""
        return [use for use in effects(self.flow.effects, PUSH, POP) if use.attrs["queue"] == queue]

    def tile_in(self, queue: int, space: Space, *, pushed: bool) -> TileType | None:
        """The type of the first tile in a space that is pushed to the queue, or popped from it."""
        kinds = (use.operands["tile"].type for use in self.uses(queue) if use.operands and (use.op is PUSH) == pushed)
        return next((kind for kind in kinds if isinstance(kind, TileType) and kind.space is space), None)

    def epilogue(self, init: Effect) -> Epilogue | None:
        """What the fixpipe does to pushed accumulators; None if it only copies."""
        queue, stated = init.attrs["queue"], init.attrs["epilogue"]
        pushed, popped = self.tile_in(queue, Space.ACC, pushed=True), self.tile_in(queue, Space.VEC, pushed=False)
        scaled = any(effect.attrs["queue"] == queue for effect in effects(self.flow.effects, SET_QUANT))
        if not (pushed and popped) or stated == "none":
            return None
        needed = stated == "given" or scaled or init.attrs["relu"] or pushed.dtype is not popped.dtype
        return Epilogue(popped.dtype, scaled) if needed else None

    @cached_property
    def signals(self) -> dict[int, range]:
        """The signal ids of each queue. As in `ptoas`, one that states none gets the lowest that are left."""
        found: dict[int, range] = {}
        inits = {init.attrs["queue"]: init for init in effects(self.flow.effects, INIT_QUEUE)}
        for queue, init in sorted(inits.items()):
            first, count = max(init.attrs["first_signal"], 0), signal_count(init)
            while init.attrs["first_signal"] < 0 and any(
                first < ids.stop and ids.start < first + count for ids in found.values()
            ):
                first += 2
            found[queue] = range(first, first + count)
        return found

    def holder(self, address: Expr) -> Expr | None:
        """The tile whose address an expression is, if it plainly is one."""
        if type(address) is Var and type(maker := self.flow.makers.get(address)) is Let:
            address = maker.value
        return address.tile if type(address) is Address and tile_type(address.tile).nbytes else None

    @cached_property
    def differ_by_subblock(self) -> set[Var]:
        """The tiles that may hold other values on one vector core than on the other."""
        flow = self.flow
        found: set[Var] = set()
        while True:
            count = len(found)
            for statement in flow.statements:
                if is_effect(statement, POP) and statement.attrs["split"] and statement.changed:
                    found |= flow.roots(statement.changed)
                elif type(statement) is Instr:
                    inputs = statement.inputs()
                    if (flow.origins(inputs) | flow.control(statement)) & SUBBLOCK or any(
                        flow.roots(v) & found for v in inputs
                    ):
                        written = (o.name for o in statement.op.destinations if o.name in statement.operands)
                        found.update(*(flow.roots(statement.operands[name]) for name in written))
            if len(found) == count:
                return found
