"""How a program uses its variables, as far as writing it in single-assignment form depends on that."""

from __future__ import annotations

from collections import Counter

from ptoasm.machine.tiles import TileType
from ptoasm.program.flow import Flow
from ptoasm.program.nodes import Act, Alloc, Apply, Effect, Expr, Let, Stmt, Var


class Census:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.assignments = Counter(statement.var for statement in flow.statements if statement.var)
        self.order = {var: number for number, var in enumerate(self.assignments)}
        changes = [(s.act, s.changed) for s in flow.statements if type(s) is Effect and s.changed is not None]
        self.changed = {root for _, tile in changes for root in flow.roots(tile)}
        self.resized = {root for act, tile in changes if act is Act.SET_VALIDSHAPE for root in flow.roots(tile)}
        self.allocs = {statement.var: statement for statement in flow.statements if type(statement) is Alloc}
        # Each MX scale tile's data tile.
        self.scaled = {
            s.args[1]: s.args[0] for s in flow.statements if type(s) is Effect and s.act is Act.TGET_SCALE_ADDR
        }
        # Tiles whose bytes go by several names in the IR. None of those is kept while another is in use, because a
        # name that outlives a write under another reads as an overlap.
        self.shared: set[Var] = set()
        # The variables that are given one tile after another.
        self.copies: set[Var] = set()
        # The variables that are a view of a tile or another name for it.
        self.derived: set[Var] = set()
        self._assigned: dict[Stmt, dict[Var, bool]] = {}
        for statement in flow.statements:
            for expression in statement.inputs():
                self._note(expression)
            if type(statement) is Let and isinstance(statement.var.type, TileType):
                self.derived.add(statement.var)
                if self.assignments[statement.var] > 1:
                    self.shared |= flow.roots(statement.var)
                    if getattr(statement.value, "op", "") not in ("subview", "reshape"):
                        self.copies.add(statement.var)

    def _note(self, expression: Expr) -> None:
        if type(expression) is Apply:
            if isinstance(expression.type, TileType):
                roots = self.flow.roots(expression)
                self.shared |= roots & self.changed if expression.op == "subview" else roots
            for arg in expression.args:
                self._note(arg)

    def stale_after(self, changed: Expr) -> set[Var]:
        """The variables that hold a copy of a tile, which changing it in place makes out of date."""
        roots = self.flow.roots(changed)
        copies = {other for other in self.copies if self.flow.roots(other) & roots}
        return (copies | roots if changed in copies else copies) - {changed}

    def assigned(self, statement: Stmt) -> dict[Var, bool]:
        """What a statement may change, each with whether more than a tile's valid region is at stake."""
        if statement not in self._assigned:
            found = self._assigned[statement] = {statement.var: True} if statement.var else {}
            if type(statement) is Effect and (tile := statement.changed) and isinstance(tile.type, TileType):
                touched = self.flow.roots(tile) | ({tile} if type(tile) is Var else set())
                stale = self.stale_after(tile)
                for var in sorted(touched | stale, key=self.order.__getitem__):
                    if isinstance(var.type, TileType):
                        found[var] = var in stale or statement.act is not Act.SET_VALIDSHAPE
            for inner in (inner for body in statement.bodies() for inner in body):
                for var, is_whole in self.assigned(inner).items():
                    found[var] = is_whole or found.get(var, False)
        return self._assigned[statement]
