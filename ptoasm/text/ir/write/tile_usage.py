"""Surveys how a program uses its tiles, as far as writing it in single-assignment form depends on that."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from enum import IntEnum, auto
from functools import cached_property, lru_cache
from typing import Any

from ptoasm.analysis.dependence import Flow
from ptoasm.analysis.ranges import Ranges
from ptoasm.isa.call import Attrs, nominal
from ptoasm.isa.compiler import OpenIfPartial, SeparateHandles, ValidSizes
from ptoasm.isa.effects.bindings import SET_VALIDSHAPE, TGET_SCALE_ADDR
from ptoasm.isa.entry import Instruction, Role
from ptoasm.isa.tiles.scaled_products import SCALES_OF
from ptoasm.machine.targets import Space, Target
from ptoasm.machine.tiles import TileType, Window
from ptoasm.program.expressions import Const, Expr, Subview, TileView, Var, tile_type
from ptoasm.program.statements import Alloc, Binding, Effect, Instr, Let, Scope, Stmt
from ptoasm.program.traversal import effects, subexpressions, walk


class StaticSizes(IntEnum):
    """Which valid sizes of a tile go into its type.

    `ptoas` refuses static sizes that differ between operands, though the chip takes them. For a few instructions it
    takes only static ones.
    """

    WHOLE = auto()  # Those that are the whole side.
    NONE = auto()
    KNOWN = auto()  # All that are constants.


@lru_cache(maxsize=4096)
def _sizes_wanted(op: Instruction, target: Target, attrs: Attrs, types: tuple[Any, ...]) -> StaticSizes | None:
    """The valid sizes that an instruction needs in its operands' types; None if it takes them as they come."""
    call = nominal(op, target, attrs, types)
    for demand in op.demands(ValidSizes, call):
        return StaticSizes.KNOWN if demand.are_static else StaticSizes.NONE
    if any(tile.space is not Space.VEC for _, tile in call.tiles) or any(o.is_global for o in op.operands):
        return None
    for operand, tile in call.tiles:
        window = operand.window(call, tile) if operand.window and operand.role is not Role.TMP else None
        if isinstance(window, Window) and (window.rows, window.cols) != (tile.rows, tile.cols):
            return StaticSizes.NONE
    alike = {(tile.type.rows, tile.type.cols) for o, tile in call.tiles if o.aligned or o.name == "dst"}
    return StaticSizes.NONE if op.result and len(alike) > 1 else None


def form_of(kind: TileType) -> Hashable:
    """A tile's type without its valid region and its options."""
    return kind.memory, kind.rows, kind.cols, kind.dtype, kind.layout


class TileUsage:
    """Which tiles are changed, copied, viewed or chosen between, and which variables each statement assigns."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.assignments = Counter(var for statement in flow.statements for var in statement.results)
        self.order = {var: number for number, var in enumerate(self.assignments)}
        changes = [(s.op, s.changed) for s in flow.statements if type(s) is Effect and s.changed is not None]
        self.changed = {root for _, tile in changes for root in flow.roots(tile)}
        self.resized = {root for op, tile in changes if op is SET_VALIDSHAPE for root in flow.roots(tile)}
        self.allocs = {statement.var: statement for statement in flow.statements if type(statement) is Alloc}
        # Each MX scale tile's data tile.
        self.scaled = {
            s.operands[scales]: s.operands[factor]
            for s in flow.statements
            for factor, scales in SCALES_OF.items()
            if type(s) is Instr and scales in s.operands
        } | {s.operands["scales"]: s.operands["tile"] for s in effects(flow.statements, TGET_SCALE_ADDR)}
        # The tiles whose bytes get several handles in the IR. A handle is made anew after another has been used,
        # since the checker takes a read through an older one for an overlap.
        self.shared: set[Var] = set()
        # The variables that are given one tile after another.
        self.copies: set[Var] = set()
        # The variables that are a view of a tile or another name for it.
        self.derived: set[Var] = set()
        self._assigned: dict[Stmt, dict[Var, bool]] = {}
        # The instructions that are particular about their operands' types. Where two disagree, the tile is shared.
        self.sizes_for: dict[Stmt, StaticSizes] = {}
        # The instructions whose operands each get a handle of their own.
        self.separated: set[Stmt] = set()
        self._static: dict[Var, StaticSizes] = {}
        instructions = [statement for statement in flow.statements if type(statement) is Instr]
        self._note_sizes(instructions)
        # A staging tile with static sizes would have to divide what passes through it.
        for transfer in (effect for effect in flow.ranks.effects if effect.op.flags):
            self._want(transfer, StaticSizes.NONE)
        self._note_repeated_operands(instructions)
        for statement in flow.statements:
            for expression in subexpressions(statement.inputs()):
                self._note(expression)
            if type(statement) is Let and isinstance(statement.var.type, TileType):
                self.derived.add(statement.var)
                if self.assignments[statement.var] > 1:
                    self.shared |= flow.roots(statement.var)
                    if not isinstance(statement.value, TileView):
                        self.copies.add(statement.var)
        # Subviews whose valid sizes never change. The compiler wants such sizes in the type, so no loop may hide them.
        self.same_sized = self._find_same_sized() - {tile for _, tile in changes}
        # The copies that can be written as a number that picks one of some tiles, and so see every change to those.
        self.choices = self._find_choices()
        self.copies -= self.choices.keys()
        self.changed.update(*self.choices.values())

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.flow, wide_wraps=False)

    @cached_property
    def _successors(self) -> dict[Var, Alloc]:
        """The tiles to which the kernel gives the address and form of an earlier one."""
        first: dict[Hashable, Var] = {}
        return {
            var: alloc
            for var, alloc in self.allocs.items()
            if alloc.binding is Binding.GIVEN and type(alloc.address) is Const
            if first.setdefault((alloc.address.value, form_of(tile_type(var))), var) is not var
        }

    def successor(self, tile: Expr) -> Alloc | None:
        """The allocation that a tile refers to, if that is only one and may be the next value of an earlier tile."""
        roots = self.flow.roots(tile)
        return self._successors.get(next(iter(roots))) if len(roots) == 1 else None

    def _find_same_sized(self) -> set[Var]:
        sizes: dict[Var, set[tuple[int, ...]]] = defaultdict(set)
        for let in self.flow.statements:
            if type(let) is Let and let.var in self.derived:
                valid = let.value.valid if type(let.value) is Subview else ()
                sizes[let.var].add(tuple(size.value for size in valid if type(size) is Const))
        return {var for var, (first, *others) in sizes.items() if len(first) == 2 and not others}

    def _find_choices(self) -> dict[Var, tuple[Var, ...]]:
        flow = self.flow
        lets = (s for s in flow.statements if type(s) is Let and isinstance(s.value, TileView))
        nested = walk(s for s in flow.statements if type(s) is not Scope and s.bodies()) if self.copies else ()
        unfit = {root for let in lets for root in flow.roots(let.var)} | {s.var for s in nested if type(s) is Alloc}
        choices = {}
        for var in self.copies:
            tiles = sorted(flow.roots(var) & self.allocs.keys(), key=self.order.__getitem__)
            if self.changed.intersection(tiles) and unfit.isdisjoint(tiles) and self.order[tiles[-1]] < self.order[var]:
                choices[var] = tuple(tiles)
        return choices

    def _note(self, expression: Expr) -> None:
        if expression.args and isinstance(expression.type, TileType):
            roots = self.flow.roots(expression)
            self.shared |= roots & self.changed if type(expression) is Subview else roots

    def _note_sizes(self, instructions: list[Instr]) -> None:
        target = self.flow.program.target
        for statement in instructions:
            if wanted := _sizes_wanted(statement.op, target, statement.attrs, statement.types()):
                self._want(statement, wanted)
        for statement in instructions:
            if any(isinstance(demand, OpenIfPartial) for demand in statement.op.ptoas.get(target, ())):
                tile, call = (
                    statement.operands["dst"],
                    nominal(statement.op, target, statement.attrs, statement.types()),
                )
                roots = self.flow.roots(tile)
                may_be_partial = self.static(tile) is StaticSizes.KNOWN or (roots != {tile} and roots & self._viewed)
                if may_be_partial and statement.op.demands(OpenIfPartial, call):
                    self._want(statement, StaticSizes.NONE)

    def _note_repeated_operands(self, instructions: list[Instr]) -> None:
        target = self.flow.program.target
        for statement in instructions:
            if any(isinstance(demand, SeparateHandles) for demand in statement.op.ptoas.get(target, ())):
                tiles = (value for value in statement.operands.values() if isinstance(value.type, TileType))
                uses = Counter(root for tile in tiles for root in self.flow.roots(tile))
                if repeated := {root for root, count in uses.items() if count > 1}:
                    self.shared |= repeated
                    self.separated.add(statement)

    def _want(self, statement: Instr | Effect, wanted: StaticSizes) -> None:
        self.sizes_for[statement] = wanted
        for tile in (value for value in statement.operands.values() if isinstance(value.type, TileType)):
            roots = self.flow.roots(tile)
            for root in roots:
                if self._static.setdefault(root, wanted) is not wanted:
                    self.shared.add(root)
            if wanted is StaticSizes.NONE and roots != {tile}:
                self.shared |= roots & self._viewed

    @cached_property
    def _viewed(self) -> set[Var]:
        """The tiles of which there is a subview."""
        nodes = subexpressions([value for statement in self.flow.statements for value in statement.inputs()])
        return {root for node in nodes if type(node) is Subview for root in self.flow.roots(node)}

    def static(self, tile: Expr) -> StaticSizes:
        return max(
            (self._static.get(root, StaticSizes.WHOLE) for root in self.flow.roots(tile)), default=StaticSizes.WHOLE
        )

    def stale_after(self, changed: Expr) -> set[Var]:
        """The variables that hold a copy of a tile, which changing it in place makes out of date."""
        roots = self.flow.roots(changed)
        copies = {other for other in self.copies if self.flow.roots(other) & roots}
        return (copies | roots if changed in copies else copies) - {changed}

    def assigned(self, statement: Stmt) -> dict[Var, bool]:
        """The variables that a statement may change. Each maps to False if only its valid region can change."""
        if statement not in self._assigned:
            found = self._assigned[statement] = dict.fromkeys(statement.results, True)
            if type(statement) is Effect and (tile := statement.changed) and isinstance(tile.type, TileType):
                touched = self.flow.roots(tile) | ({tile} if type(tile) is Var else set())
                stale = self.stale_after(tile)
                for var in sorted(touched | stale, key=self.order.__getitem__):
                    if isinstance(var.type, TileType):
                        found[var] = var in stale or statement.op is not SET_VALIDSHAPE
            for inner in (inner for body in statement.bodies() for inner in body):
                for var, is_whole in self.assigned(inner).items():
                    found[var] = is_whole or found.get(var, False)
        return self._assigned[statement]
