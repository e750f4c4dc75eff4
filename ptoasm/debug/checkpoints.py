"""Saved states, each with what it takes to undo the stores to global memory that followed it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ptoasm.machine.dtypes import Array

MEMORY_BUDGET = 640 << 20
# The newest checkpoints are spared, because most steps back are short.
SPARED = 8
STORE_OVERHEAD = 600


@dataclass(slots=True)
class _Store:
    """A part of global memory that was stored to, with its old values."""

    view: Array
    # None stands for zero bytes, which is what outputs start as.
    old: Array | None
    # Who made the last store to this view.
    maker: Any

    @property
    def nbytes(self) -> int:
        return STORE_OVERHEAD + (0 if self.old is None else self.old.nbytes)


@dataclass(eq=False)
class Checkpoint:
    """A saved state of the run.

    One that follows a `set` names it in `edit`. It is never thinned out, so no replay has to repeat an edit.
    """

    position: int
    state: Any
    nbytes: int
    edit: str | None = None
    # How long the run from here to the next checkpoint took.
    seconds: float = 0
    stores: dict[tuple[Any, ...], _Store] = field(default_factory=dict)


class Checkpoints:
    """The saved states of a run, in order."""

    def __init__(self, first: Checkpoint, budget: int = MEMORY_BUDGET) -> None:
        self.kept = [first]
        self.budget = budget

    def add(self, checkpoint: Checkpoint) -> None:
        kept = self.kept
        kept.append(checkpoint)
        while sum(each.nbytes for each in kept) > self.budget:
            spare = [n for n in range(1, len(kept) - SPARED) if not kept[n].edit]
            spare = spare or [n for n in range(1, len(kept) - 1) if not kept[n].edit]
            if not spare:
                return
            self._merge(min(spare, key=lambda n: kept[n - 1].seconds + kept[n].seconds))

    def _merge(self, number: int) -> None:
        dropped, earlier = self.kept.pop(number), self.kept[number - 1]
        earlier.seconds += dropped.seconds
        for key, store in dropped.stores.items():
            if key in earlier.stores:
                earlier.stores[key].maker = store.maker
            else:
                earlier.stores[key] = store
                earlier.nbytes += store.nbytes

    def note_store(self, view: Array, maker: Any) -> None:
        """Saves a view's values before a store to it. Only the first old value since a checkpoint is needed."""
        newest, key = self.kept[-1], (view.ctypes.data, view.shape, view.strides, view.itemsize)
        if store := newest.stores.get(key):
            store.maker = maker
            return
        old = view.copy()
        store = newest.stores[key] = _Store(view, old if old.reshape(-1).view(np.uint8).any() else None, maker)
        newest.nbytes += store.nbytes

    def last_maker(self, elements: Array) -> Any:
        """What last stored to any of the elements. A maker's first item is its place in the order of instructions."""
        for checkpoint in reversed(self.kept):
            if makers := [s.maker for s in checkpoint.stores.values() if np.shares_memory(s.view, elements)]:
                return max(makers, key=lambda maker: maker[0])
        return None

    def rewind(self, to: Checkpoint) -> list[Checkpoint]:
        """Puts global memory back as it was at a checkpoint. Returns the later ones, which are forgotten."""
        number = self.kept.index(to)
        for checkpoint in reversed(self.kept[number:]):
            for store in reversed(checkpoint.stores.values()):
                if store.old is None:
                    store.view.view(f"u{store.view.itemsize}")[...] = 0
                else:
                    store.view[...] = store.old
                checkpoint.nbytes -= store.nbytes
        to.stores, to.seconds = {}, 0
        self.kept, later = self.kept[: number + 1], self.kept[number + 1 :]
        return later
