"""Finds where each tile is live: where its bytes hold something that may still be read.

The analysis runs backwards and keeps, for each tile, the parts of it that later instructions may read. A write ends a
life only if it surely covers all of those, so a write of a smaller valid region, of a subview, or of one of several
possible tiles does not. A reduction or product is taken to have something to fold.

Positions are indices into `Flow.statements`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from ptoasm.analysis.dependence import Flow
from ptoasm.analysis.tile_accesses import WHOLE, TilePart, tile_accesses
from ptoasm.isa.effects.bindings import SET_ELEMENT
from ptoasm.isa.effects.queues import SET_QUANT
from ptoasm.machine.targets import CoreKind, Space
from ptoasm.program.expressions import Address, Expr, Var, tile_type
from ptoasm.program.statements import Alloc, Effect, For, If, Instr, Let, Micro, Scope, Stmt, While
from ptoasm.program.traversal import subexpressions, walk

# The first position and the last.
Stretch = tuple[int, int]


# For each live tile, the parts that may be read, by their keys. The inner dictionaries are never changed.
_Needs = dict[Var, dict[Hashable, TilePart]]
# A tile with more parts than this is taken to be needed whole, which keeps the analysis linear.
_MOST_PARTS = 8


class Liveness:
    """Where the tiles of a program are live.

    `stretches` has, for each tile, the positions at which it is live or touched, in order. `always` has the tiles whose
    bytes can be reached outside program order, or without their name.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._positions = {statement: position for position, statement in enumerate(flow.statements)}
        self._tiles = {statement.var for statement in flow.statements if type(statement) is Alloc}
        self._accesses = tile_accesses(flow)
        self.always = set(self._reached_otherwise(flow.program.body, None))
        # Bytes that no write reaches hold nothing to keep, even if they are read.
        self._ever_written: _Needs = {}
        for accesses in self._accesses.values():
            for tile, part in accesses.possible_writes:
                _add(self._ever_written, tile, {(wide := part.on_any_trip(0)).key: wide})
        self._handed_on = self._find_handed_on()
        self._unwritten_before = self._find_first_uses()
        self._needed_by_loop: dict[Stmt, _Needs] = {}
        self._found: dict[Var, list[Stretch]] = defaultdict(list)
        # The last position of the stretch that each live tile is in.
        self._open: dict[Var, int] = {}
        self._back_through(flow.program.body, {}, record=True)
        self._restart({}, 0)
        self.stretches = {tile: _joined(found) for tile, found in self._found.items()}

    def _roots(self, value: Expr) -> set[Var]:
        return self._flow.roots(value) & self._tiles

    def _reached_otherwise(self, body: list[Stmt], core: CoreKind | None) -> Iterator[Var]:
        """Tiles that another core touches, whose address is taken, or that a queue keeps for its later pushes."""
        for statement in body:
            for node in subexpressions(statement.inputs()):
                if type(node) is Address:
                    yield from self._roots(node.tile)
            if type(statement) is Micro:
                for value in statement.inputs():
                    yield from self._roots(value)
            elif isinstance(statement, Instr | Effect):
                is_kept = type(statement) is Effect and statement.op is SET_QUANT
                for root in self._accesses[statement].touched:
                    if is_kept or (core and (tile_type(root).space is Space.VEC) == (core is CoreKind.CUBE)):
                        yield root
            for inner in statement.bodies():
                yield from self._reached_otherwise(inner, statement.core or core if type(statement) is Scope else core)

    def _find_handed_on(self) -> set[Var]:
        """The tiles that a variable may still hold when their `Alloc` runs again, on a later trip of a loop."""
        assignments = Counter(statement.var for statement in self._flow.statements)
        assigned: set[Var | None] = set()
        found: set[Var] = set()
        for statement in self._flow.statements:
            if type(statement) is Let and assignments[statement.var] > 1:
                found |= self._roots(statement.var)
            elif type(statement) is Effect and statement.op is SET_ELEMENT:
                found |= self._roots(statement.operands["value"])
            if statement in self._accesses:
                found |= self._accesses[statement].touched - assigned
            assigned.add(statement.var)
        return found

    def _find_first_uses(self) -> dict[Stmt, list[Var]]:
        """The tiles that nothing can have written before a statement: their first use, or the outermost loop around it."""
        first: dict[Var, Stmt] = {}

        def visit(body: list[Stmt]) -> None:
            for statement in body:
                is_loop = isinstance(statement, For | While)
                for inner in walk([statement]) if is_loop else [statement]:
                    for tile in self._accesses[inner].touched if inner in self._accesses else ():
                        first.setdefault(tile, statement)
                for part in () if is_loop else statement.bodies():
                    visit(part)

        visit(self._flow.program.body)
        tiles = defaultdict(list)
        for tile, statement in first.items():
            tiles[statement].append(tile)
        return tiles

    def _back_through(self, body: list[Stmt], needs: _Needs, *, record: bool) -> None:
        """Turns what is needed after a body into what is needed before it."""
        for statement in reversed(body):
            position = self._positions[statement]
            changed: set[Var] = set()
            if statement in self._accesses:
                changed, reads, sure_writes, _ = self._accesses[statement]
                for tile, written in sure_writes:
                    replaces_all = all(map(written.covers, self._ever_written[tile].values()))
                    _drop_covered(needs, tile, WHOLE if replaces_all else written)
                for tile, part in reads:
                    _add(needs, tile, {part.key: part})
            elif type(statement) is Alloc and statement.var in needs and statement.var not in self._handed_on:
                del needs[statement.var]
                changed = {statement.var}
            elif type(statement) is If:
                self._back_through_branch(statement, needs, record=record)
            elif isinstance(statement, For | While):
                self._back_through_loop(statement, needs, record=record)
            elif type(statement) is Scope:
                self._back_through(statement.body, needs, record=record)
            if record:
                unwritten = self._unwritten_before.get(statement, ())
                for tile in unwritten:
                    needs.pop(tile, None)
                for tile in changed.union(self._open.keys() & unwritten if unwritten else ()):
                    self._open.setdefault(tile, position)
                    if tile not in needs:
                        self._found[tile].append((position, self._open.pop(tile)))

    def _back_through_branch(self, branch: If, needs: _Needs, *, record: bool) -> None:
        otherwise = dict(needs)
        self._back_through(branch.otherwise, otherwise, record=record)
        if record and branch.otherwise:
            self._restart(needs, self._positions[branch.otherwise[0]])
        self._back_through(branch.then, needs, record=record)
        _merge(needs, otherwise)
        if record:
            self._restart(needs, self._positions[branch] + 1)

    def _back_through_loop(self, loop: For | While, needs: _Needs, *, record: bool) -> None:
        """Steps back over a loop. Any number of trips may follow one, so what a trip needs is needed after each."""
        start, bodies = self._positions[loop], [statement for body in loop.bodies() for statement in body]
        if loop not in self._needed_by_loop:
            self._back_through(bodies, first := {}, record=False)  # type: ignore[var-annotated]
            self._needed_by_loop[loop] = {
                tile: {(wide := part.on_any_trip(start)).key: wide for part in parts.values()}
                for tile, parts in first.items()
            }
        after = dict(needs)
        _merge(needs, self._needed_by_loop[loop])
        if record:
            self._restart(needs, start + sum(1 for _ in walk([loop])))
            inside = dict(needs)
            for body in reversed(loop.bodies()):
                self._back_through(body, inside, record=True)
                if type(loop) is While and body is loop.body and loop.head:  # The loop can end after its head.
                    _merge(inside, after)
                    self._restart(inside, start + 1 + sum(1 for _ in walk(loop.head)))
            self._restart(needs, start + 1)

    def _restart(self, needs: _Needs, position: int) -> None:
        """Makes `needs` the tiles that are live just before a position, where control does not simply fall through."""
        for tile in self._open.keys() - needs.keys():
            if (last := self._open.pop(tile)) >= position:
                self._found[tile].append((position, last))
        for tile in needs:
            self._open.setdefault(tile, position - 1)


def _add(needs: _Needs, tile: Var, parts: dict[Hashable, TilePart]) -> None:
    both = {**needs.get(tile, {}), **parts}
    needs[tile] = both if len(both) <= _MOST_PARTS else {WHOLE.key: WHOLE}


def _merge(needs: _Needs, more: _Needs) -> None:
    for tile, parts in more.items():
        if needs.get(tile) is not parts:
            _add(needs, tile, parts)


def _drop_covered(needs: _Needs, tile: Var, written: TilePart) -> None:
    parts = needs.pop(tile, {})
    if written is not WHOLE and (left := {key: part for key, part in parts.items() if not written.covers(part)}):
        needs[tile] = left


def _joined(stretches: list[Stretch]) -> list[Stretch]:
    joined: list[Stretch] = []
    for first, last in sorted(stretches):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return joined
