"""Follows unwritten bytes through a trace, to the reductions that fold them in and to the stores of nothing else.

It runs the trace's own batches on registers whose bytes are all ones where they are undefined, and zero elsewhere.
Where a mask depends on data, what it governs counts as defined, since a select is how kernels discard such lanes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ptoasm.engine.micro.actions import Action
from ptoasm.engine.micro.trace import Batch, Trace, blank
from ptoasm.isa.micro.lanes import active, retyped
from ptoasm.machine.dtypes import Array
from ptoasm.machine.registers import MaskType, RegisterType
from ptoasm.program.expressions import name_of
from ptoasm.source.diagnostics import Diagnostic, Label


def _lanes(marks: Array) -> Array:
    undefined: Array = retyped(marks, f"u{marks.itemsize}") != 0
    return undefined


def _marks(lanes: Array, kind: Any) -> Array:
    """A register that is undefined in these lanes."""
    marks = blank(kind, len(lanes))
    if isinstance(kind, RegisterType):
        marks.view(f"i{marks.itemsize}")[...] = -lanes.astype(np.int8)
    return marks


class Follower:
    """One pass over a trace. `memory` marks the undefined bytes of UB, and is brought up to date."""

    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self.faults: dict[Action, Diagnostic] = {}
        self._first_load: Action | None = None
        # Whether all that each store has stored so far is undefined.
        self._stores: dict[Action, bool] = {}

    def follow(self, trace: Trace, inputs: Sequence[Any]) -> None:
        arrays = [blank(kind) for kind in inputs]
        for batch in trace.schedule[0]:
            operands = [
                operand.fetch(arrays, operand.known if operand.known is None else np.zeros_like(operand.known))
                if isinstance(kind, RegisterType)
                else operand.known
                for operand, kind in zip(batch.operands, batch.action.kinds)
            ]
            kinds = zip(batch.operands, batch.action.kinds)
            sure = not any(operand.sources and isinstance(kind, MaskType) for operand, kind in kinds)
            arrays += self._results(batch, operands, sure) or [
                blank(kind, batch.count) for kind in batch.action.results
            ]
        for action in (action for action, undefined in self._stores.items() if undefined):
            self._fault(action, "value", "stores `{}`, which holds only bytes that nothing has written")

    def _results(self, batch: Batch, operands: list[Any], sure: bool) -> list[Array]:
        action, runs = batch.action, batch.runs
        moves = sure and action.spreads == "moves"
        if action.stores:
            if runs and runs.starts.size:
                count = runs.starts.shape[1] if runs.active is None else runs.active.shape[1]
                raw = action.compute(operands)[0] if moves else np.zeros((batch.count, count * runs.width), np.uint8)
                runs.write(self.memory, raw)
                self._stores[action] = self._stores.get(action, True) and bool(runs.chosen(raw).view(np.uint8).all())
            return []
        if action.reach:
            if not (runs and moves and (raw := runs.read(self.memory)).any()):
                return []
            self._first_load = self._first_load or action
            return action.compute(operands, raw)
        sources = [_lanes(marks) for marks, kind in zip(operands, action.kinds) if isinstance(kind, RegisterType)]
        if not (sure and any(lanes.any() for lanes in sources)):
            return []
        mask = operands[action.names.index("mask")] if "mask" in action.names else None
        if moves:
            return action.compute(operands)
        if action.spreads == "fold":
            undefined = self._folded(action, sources[0], mask)
        elif action.spreads == "lanes" and {lanes.shape[1] for lanes in sources} == {action.results[0].lanes}:
            undefined = np.logical_or.reduce(sources)
            undefined = undefined if mask is None else undefined & active(mask, undefined.shape[1])
        else:
            undefined = np.logical_and.reduce([lanes.all(1, keepdims=True) for lanes in sources])
        return [_marks(undefined, kind) for kind in action.results]

    def _folded(self, action: Action, undefined: Array, mask: Any) -> Array:
        groups = action.signature.op.groups(action.signature)
        on = active(mask, undefined.shape[1])
        bad, good = ((on & lanes).reshape(len(on), groups, -1).any(2) for lanes in (undefined, ~undefined))
        if (bad & good).any():
            self._fault(action, "a", "folds in lanes of `{}` that come from bytes which nothing has written")
        result = np.zeros((len(on), action.results[0].lanes), bool)
        result[:, :groups] = bad & ~good
        return result

    def _fault(self, action: Action, operand: str, what: str) -> None:
        statement, load = action.statement, self._first_load
        operand = operand if operand in statement.operands else next(iter(statement.operands))
        assert load and load.reach
        self.faults[action] = Diagnostic(
            "uninit",
            f"`{statement.op.name}` {what.format(name_of(statement.operands[operand]))}",
            statement.place_of(operand),
            related=[Label(load.statement.place_of(load.reach.pointer), "this loads unwritten bytes")],
            help="write those bytes first, or leave their lanes out of the mask",
        )
