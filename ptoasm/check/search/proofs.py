"""Shows that a statement fails whatever the unknown values are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from math import inf
from typing import Any

from ptoasm.check.search.conditions import Conditions
from ptoasm.check.search.terms import Term
from ptoasm.isa.intervals import ANY, Range
from ptoasm.isa.scalars import OPERATIONS
from ptoasm.program.statements import Stmt

# For each comparison of a difference with 0: the ranges of the difference in which it is sure to fail.
_FAILS: dict[str, list[Range]] = {
    "le": [(1, inf)],
    "lt": [(0, inf)],
    "ge": [(-inf, -1)],
    "gt": [(-inf, 0)],
    "ne": [(0, 0)],
    "eq": [(1, inf), (-inf, -1)],
}


def always_fails(conditions: Conditions, statement: Stmt) -> bool:
    """Whether a statement that was seen to fail does so for all values with which it runs at all.

    That holds if a demand fails on every trip; or on the first or the last one, where no branch can skip just that.
    """
    path, demands = conditions.paths[statement], list(conditions.demands[statement])
    trips = {trip for trip, _ in path.loops}
    if not any(part in trips for guard in path.guards for part in guard.parts()):
        demands += [demand for last in (False, True) for demand in path.at_ends(demands, last=last)[1]]
    counts = {_key(count.args[0]) for _, count in path.loops if count.op == "max"}
    return any(_Bounds(trips, counts).refutes(demand) for demand in demands)


def is_false(condition: Term) -> bool:
    """Whether a comparison fails for all values."""
    return _Bounds(set(), set()).refutes(condition)


def _key(term: Term) -> Any:
    """Terms with one key are equal."""
    if term.op == "const":
        return term.detail
    if term.op in OPERATIONS:
        return term.op, term.type, *map(_key, term.args)
    return (term.detail, _key(term.args[0])) if term.op == "load" else term


class _Bounds:
    """Bounds terms by writing them as sums, in which equal parts cancel. Integers of 32 bits or more never wrap here.

    `trips` are leaves that are at least 0, and `counts` the keys of terms that are at least 1.
    """

    def __init__(self, trips: set[Term], counts: set[Hashable]) -> None:
        self.trips, self.counts = trips, counts

    def refutes(self, demand: Term) -> bool:
        if demand.op == "const":
            return not demand.detail
        if demand.op not in _FAILS or not demand.args[0].type.is_integer:
            return False
        low, high = self.of_sum([(demand.args[0], 1), (demand.args[1], -1)])
        return any(start <= low and high <= end for start, end in _FAILS[demand.op])

    def of_sum(self, pending: list[tuple[Term, int]]) -> Range:
        factors: dict[Hashable, int] = defaultdict(int)
        atoms: dict[Hashable, Term] = {}
        total: float = 0
        while pending:
            term, factor = pending.pop()
            op = term.op if term.type.bits >= 32 or term.op == "const" else ""
            args = term.args
            if op == "const":
                total += factor * term.detail
            elif op in ("add", "sub"):
                pending += [(args[0], factor), (args[1], factor if op == "add" else -factor)]
            elif op == "mul" and (constants := [arg for arg in args if arg.op == "const"]):
                pending.append((args[args[0] is constants[0]], factor * constants[0].detail))
            elif (op == "cast" and args[0].type.is_integer) or (op == "max" and self._is_count(term)):
                pending.append((args[0], factor))
            else:
                atoms[key := _key(term)] = term
                factors[key] += factor
        ends = [sorted(end * factor for end in self._of(atoms[key])) for key, factor in factors.items() if factor]
        return total + sum(low for low, _ in ends), total + sum(high for _, high in ends)

    def _is_count(self, maximum: Term) -> bool:
        return _key(maximum.args[0]) in self.counts and _key(maximum.args[1]) == 0

    def _of(self, atom: Term) -> Range:
        if atom in self.trips or _key(atom) in self.counts:
            return int(atom not in self.trips), inf
        entry = OPERATIONS.get(atom.op)
        if not entry or entry.unsigned or atom.type.bits < 32 or not all(arg.type.is_integer for arg in atom.args):
            return ANY
        return entry.range(*(self.of_sum([(arg, 1)]) for arg in atom.args))
