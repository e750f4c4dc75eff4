"""Finds the transfers that move exactly their tile's valid region, which assembly writes as a plain corner."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ptoasm.analysis.dependence import Flow
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Computed, Const, Expr, MakeView, Partition, TileView, ValidSize, Var, tile_type
from ptoasm.program.statements import Alloc, Effect, For, Instr, Let, Stmt, While
from ptoasm.program.traversal import walk
from ptoasm.text.assembly.read.allocation import valid_sizes
from ptoasm.text.assembly.write.inlining import Folding


class Regions:
    """Follows the valid regions through the text. `corners` has the instructions whose view is as large as one."""

    def __init__(self, folding: Folding, flow: Flow) -> None:
        self.corners: set[Instr] = set()
        self._folding, self._flow = folding, flow
        self._valid: dict[Expr, tuple[int, ...]] = {}
        # The tiles that are no other name for one that exists.
        self._own: set[Expr] = set()
        # Values that are certainly equal have one number.
        self._numbers: dict[Hashable, int] = {}
        self._numbered: dict[Var, int] = {}
        self._views: dict[Expr, MakeView] = {}
        self._follow(flow.program.body)

    def _number(self, expression: Expr) -> int:
        node = self._folding.ranges.bare(expression)
        key: Hashable = object()
        if type(node) is Var and node in self._numbered:
            return self._numbered[node]
        if type(node) is Const:
            key = node.value
        elif not self._folding.changing(node):
            key = (node.signature, *map(self._number, node.args)) if isinstance(node, Computed) else node
        return self._numbers.setdefault(key, len(self._numbers))

    def _set(self, tile: Expr, sizes: Iterable[Expr]) -> None:
        self._valid[tile] = tuple(self._number(self._folding.resolve(size)) for size in sizes)

    def _follow(self, body: list[Stmt]) -> None:
        for statement in body:
            if type(statement) is Alloc:
                self._own.add(statement.var)
                self._set(statement.var, valid_sizes(tile_type(statement.var), statement.rows, statement.cols))
            elif type(statement) is Let and self._folding.is_fixed(statement.var):
                self._define(statement.var, self._folding.resolve(statement.value))
            elif type(statement) is Instr and self._moves_valid_region(statement):
                self.corners.add(statement)
            elif type(statement) is Effect:
                self._resize(statement)
            if isinstance(statement, For | While):
                self._forget_resized(statement)
            for inner in statement.bodies():
                self._follow(inner)
                self._forget_resized(statement)

    def _define(self, var: Var, value: Expr) -> None:
        if not isinstance(var.type, TileType):
            self._numbered[var] = self._number(value)
            if type(value) is MakeView:
                self._views[var] = value
        elif isinstance(value, TileView):
            self._own.add(var)
            if value.valid:
                self._set(var, value.valid)
            elif None not in (var.type.valid_rows, var.type.valid_cols) and var.type != value.tile.type:
                self._set(var, valid_sizes(var.type))

    def _resize(self, effect: Effect) -> None:
        self._forget_resized(effect)
        if effect.op.resizes and effect.changed and (tile := self._folding.resolve(effect.changed)) in self._own:
            self._set(tile, effect.inputs()[1:] or valid_sizes(tile_type(tile)))

    def _forget_resized(self, statement: Stmt) -> None:
        for inner in walk([statement]):
            if type(inner) is Effect and inner.op.resizes and inner.changed:
                tile = self._folding.resolve(inner.changed)
                roots = self._flow.roots(tile)
                stale = [tile] if tile in self._own else [t for t in self._valid if self._flow.roots(t) & roots]
                for known in stale:
                    self._valid.pop(known, None)

    def _moves_valid_region(self, statement: Instr) -> bool:
        sides = [
            self._folding.resolve(statement.operands[name]) for name in ("src", "dst") if name in statement.operands
        ]
        if len(sides) != 2 or not statement.op.copies:
            return False
        tile, view = sides if isinstance(sides[0].type, TileType) else sides[::-1]
        view = self._views.get(view, view)
        if not isinstance(view, MakeView | Partition) or not isinstance(tile.type, TileType):
            return False
        sizes, kind = view.sizes, tile.type
        if len(sizes) == 1:
            axes = [0] if kind.cols == 1 else [1] if 1 in (kind.rows, kind.valid_rows) else []
        else:
            axes = [0, 1] if all(type(size) is Const and size.value == 1 for size in sizes[:-2]) else []
        return bool(axes) and all(self._is_valid_size(size, tile, axis) for size, axis in zip(sizes[-2:], axes))

    def _is_valid_size(self, size: Expr, tile: Expr, axis: int) -> bool:
        asked = ValidSize(tile, axis)
        return _is_same(size, asked) or (tile in self._valid and self._valid[tile][axis] == self._number(size))


def _is_same(a: Expr, b: Expr) -> bool:
    if isinstance(a, Computed) and isinstance(b, Computed):
        return a.signature == b.signature and all(map(_is_same, a.args, b.args))
    return a.value == b.value if type(a) is Const and type(b) is Const else a is b
