"""Where a program binds, sizes, uses and writes each tile. It is indexed once, so a report takes no pass over the text."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property, lru_cache

import numpy as np

from ptoasm.analysis.dependence import Flow
from ptoasm.isa.effects.bindings import SET_VALIDSHAPE
from ptoasm.isa.effects.queues import POP
from ptoasm.machine.dtypes import Array
from ptoasm.machine.regions import Region
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Const, Expr, MakeArray, Var
from ptoasm.program.statements import Alloc, Effect, Instr, Let, Stmt
from ptoasm.program.traversal import is_effect

# For each set of origins that decides whether and where some statements write, one or two of those statements. With
# two, one is left whichever is set aside.
Writers = dict[int, list[Stmt]]
_ANYWHERE = (-1 << 62, 1 << 62)


def _add(writers: Writers, origins: int, statement: Stmt) -> None:
    if len(known := writers.setdefault(origins, [])) < 2 and statement not in known:
        known.append(statement)


class TileUses:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self._placed: dict[Space, tuple[list[Var], Array]] = {}
        self._near: dict[tuple[Space, int, int], Writers] = {}

    @cached_property
    def addresses(self) -> dict[Expr, set[int | None]]:
        """Each address that a tile is given; None for one that is computed."""
        found: dict[Expr, set[int | None]] = defaultdict(set)
        for statement in self.flow.statements:
            if type(statement) is Alloc and statement.address is not None:
                tiles, address = {statement.var}, statement.address
            elif type(statement) is Effect and statement.changed is not None and statement.op.binds:
                tiles = self.flow.roots(statement.changed)
                address = statement.operands.get("address", statement.changed)
            else:
                continue
            for tile in tiles:
                found[tile].add(address.value if type(address) is Const else None)
        return dict(found)

    @cached_property
    def emptied(self) -> tuple[set[Var], set[Expr | None]]:
        """The tiles that are made with a constant size of 0, and those that are later given one."""

        def has_zero(*sizes: Expr | None) -> bool:
            return any(type(size) is Const and size.value == 0 for size in sizes)

        statements = self.flow.statements
        resizes = (s for s in statements if is_effect(s, SET_VALIDSHAPE))
        return (
            {s.var for s in statements if type(s) is Alloc and has_zero(s.rows, s.cols)},
            {s.changed for s in resizes if has_zero(s.operands["rows"], s.operands["cols"])},
        )

    @cached_property
    def array_in_use(self) -> dict[Expr | None, tuple[int, int]]:
        """For a tile in an array, the positions of the first and the last instruction that uses the array."""
        flow, uses = self.flow, defaultdict[Expr, list[int]](list)
        for position, statement in enumerate(flow.statements):
            for value in statement.operands.values() if type(statement) is Instr else ():
                for root in flow.roots(value):
                    uses[root].append(position)
        found: dict[Expr | None, tuple[int, int]] = {}
        for array in (s.value for s in flow.statements if type(s) is Let and type(s.value) is MakeArray):
            if ends := [uses[slot][end] for slot in array.args if slot in uses for end in (0, -1)]:
                span = min(ends), max(ends)
                for slot in array.args:
                    first, last = found.get(slot, span)
                    found[slot] = min(first, span[0]), max(last, span[1])
        return found

    @cached_property
    def _writers(self) -> dict[Var, Writers]:
        flow, found = self.flow, defaultdict[Var, Writers](dict)
        for statement in flow.statements:
            targets: list[Expr] = []
            if type(statement) is Instr:
                targets = [value for name, value in statement.operands.items() if statement.op.operand(name).writes]
            elif is_effect(statement, POP) and statement.changed:
                targets = [statement.changed]
            origins = flow.control(statement) | flow.on_chip(statement) if targets else 0
            for root in set[Var]().union(*map(flow.roots, targets)):
                _add(found[root], origins, statement)
        return found

    def writers(self, space: Space, region: Region | None = None) -> Writers:
        """The statements that may write in a space, or in that region of it."""
        if space not in self._placed:
            placed = [
                (tile, _ANYWHERE if address is None else (address, address + tile.type.nbytes))
                for tile, addresses in self.addresses.items()
                if type(tile) is Var and isinstance(tile.type, TileType) and tile.type.memory is space
                for address in addresses
            ]
            self._placed[space] = (
                [tile for tile, _ in placed],
                np.array([span for _, span in placed], float).reshape(-1, 2),
            )
        start, end = (region.start, region.end) if region else _ANYWHERE
        if (near := self._near.get((space, start, end))) is None:
            near = self._near[space, start, end] = {}
            tiles, spans = self._placed[space]
            for number in np.flatnonzero((spans[:, 0] < end) & (start < spans[:, 1])).tolist():
                for origins, statements in self._writers[tiles[number]].items():
                    for statement in statements:
                        _add(near, origins, statement)
        return near


uses_in = lru_cache(maxsize=2)(TileUses)
