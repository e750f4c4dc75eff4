"""Writes integers as sums of unknowns, so that two of them can be shown to be equal, or to differ."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple

from ptoasm.analysis.ranges import Ranges, is_wide
from ptoasm.isa.intervals import Range
from ptoasm.machine.dtypes import INDEX
from ptoasm.program.expressions import Apply, Const, Expr, Identity, Var, index
from ptoasm.program.traversal import variables


@dataclass(eq=False)
class Unknown:
    """The value that an expression had at one place.

    If it is `congruent` to a term and a number, it equals that term modulo that number.
    """

    expression: Expr
    range: Range
    congruent: tuple[Term, int] | None = None
    # The time at which the visit first met it. It keeps its value throughout a loop that starts later.
    since: int = 0


class Term(NamedTuple):
    """A constant plus multiples of unknowns."""

    constant: int
    parts: frozenset[tuple[Unknown, int]] = frozenset()

    @staticmethod
    def of(unknown: Unknown) -> Term:
        return Term(0, frozenset([(unknown, 1)]))

    def plus(self, other: Term, times: int = 1) -> Term:
        factors = dict(self.parts)
        for unknown, factor in other.parts:
            factors[unknown] = factors.get(unknown, 0) + factor * times
        return Term(self.constant + other.constant * times, frozenset(part for part in factors.items() if part[1]))

    @property
    def range(self) -> Range:
        ends = [sorted(end * factor for end in unknown.range) for unknown, factor in self.parts]
        return self.constant + sum(low for low, _ in ends), self.constant + sum(high for _, high in ends)

    def modulo(self, modulus: int, depth: int = 4) -> Term:
        """A term that leaves the same remainder, with the unknowns that are remainders themselves written out."""
        total = Term(self.constant)
        for unknown, factor in self.parts:
            same = unknown.congruent
            known = same[0].modulo(modulus, depth - 1) if depth and same and same[1] % modulus == 0 else None
            total = total.plus(known or Term.of(unknown), factor)
        return total


ZERO = Term(0)
# A longer sum becomes one unknown, which keeps long chains of additions linear.
_MOST_PARTS = 8


def differ(first: Term, second: Term) -> bool:
    """Whether the two can never be equal."""
    gap = first.plus(second, -1)
    for modulus in {0, *(unknown.congruent[1] for unknown, _ in gap.parts if unknown.congruent)}:
        rest = gap.modulo(modulus) if modulus else gap
        step = gcd(modulus, *(factor for _, factor in rest.parts))
        if rest.constant % step if step else rest.constant:
            return True
    return False


class Held(NamedTuple):
    """The term that a variable holds from the time `since` on."""

    since: int
    term: Term
    # Whether the variable has a value on every path to here.
    is_sure: bool


class Terms:
    """The term that each scalar variable holds, at each `time` of one visit of a program in order."""

    def __init__(self, ranges: Ranges, arguments: Iterable[Var]) -> None:
        self.ranges = ranges
        self.time = 0
        self._history: dict[Var, list[Held]] = defaultdict(list)
        self._results: dict[tuple[object, ...], Term] = {}
        for var in arguments:
            self.assign(var)

    def tick(self) -> int:
        self.time += 1
        return self.time

    def assign(self, var: Var, term: Term | None = None, is_sure: bool = True) -> None:
        """Gives a variable a term, or without one a new unknown."""
        self._history[var].append(Held(self.time, term or self._unknown(var), is_sure))

    def held(self, var: Var, time: int | None = None) -> Held:
        history = self._history[var]
        count = len(history) if time is None else bisect_right(history, time, key=lambda value: value.since)
        return history[count - 1] if count else Held(0, self._unknown(var), False)

    def evaluates_to(self, expression: Expr, term: Term, time: int) -> bool:
        """Whether the expression could be evaluated at that time, and would give the term."""
        return (
            all(self.held(var, time).is_sure for var in variables([expression])) and self.term(expression, time) == term
        )

    def _unknown(self, expression: Expr, congruent: tuple[Term, int] | None = None) -> Term:
        return Term.of(Unknown(expression, self.ranges.of(expression), congruent, self.time))

    def term(self, expression: Expr, time: int | None = None) -> Term:
        node = self.ranges.fixed_address(expression)
        if type(node) is Var:
            return self.held(node, time).term
        if type(node) is Const and node.type.is_integer:
            return Term(int(node.value))
        if type(node) is Identity:
            return self._result(node, [])
        if type(node) is not Apply:
            return self._unknown(node)
        args = [self.term(arg, time) for arg in node.args]
        if node.op.can_fail and (args[1].parts or args[1].constant <= 0):
            return self._unknown(node)
        linear = self._linear(node, args) if is_wide(node.type) else None
        return linear if linear and len(linear.parts) <= _MOST_PARTS else self._result(node, args)

    def _linear(self, node: Apply, args: list[Term]) -> Term | None:
        """The operation's result as a sum of its operands' terms, if it is one."""
        match node.op.name, args:
            case "add" | "sub", [a, b]:
                return a.plus(b, 1 if node.op.name == "add" else -1)
            case "mul", [a, b] if not (a.parts and b.parts):
                return ZERO.plus(a, b.constant) if a.parts else ZERO.plus(b, a.constant)
            case "shl", [a, b] if b.constant < 32:
                return ZERO.plus(a, 1 << b.constant)
            case "cast" | "castu", [a] if is_wide(node.args[0].type) and (node.op.name == "cast" or a.range[0] >= 0):
                return a
            case "max", [a, b] if a.range[0] >= b.range[1]:
                return a
            case "select", [condition, a, b] if not (a.parts or b.parts):
                bit = Apply(node.op, (node.args[0], index(1), index(0)), INDEX)
                return b.plus(self._result(bit, [condition, Term(1), ZERO]), a.constant - b.constant)
        return None

    def _result(self, node: Apply | Identity, args: list[Term]) -> Term:
        """One unknown for all the places that apply this operation to these values."""
        key = (node.signature, *args)
        if key not in self._results:
            self._results[key] = self._unknown(node, _congruence(node.word, args) if is_wide(node.type) else None)
        return self._results[key]


def _congruence(op: str, args: list[Term]) -> tuple[Term, int] | None:
    """The term and the modulus for which the operation's result leaves the same remainder as that term, if any."""
    if len(args) != 2 or args[1].parts or (number := args[1].constant) <= 0:
        return None
    if op == "rem" or (op == "remu" and (args[0].range[0] >= 0 or number.bit_count() == 1)):
        return args[0], number
    if op == "and" and (number + 1).bit_count() == 1:
        return args[0], number + 1
    return (args[0].plus(args[1]), 2) if op == "xor" else None
