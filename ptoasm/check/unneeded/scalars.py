"""What is known about a kernel's integers on one path, in a form that has finitely many states.

A value is a sum of unknowns. A path keeps bounds on such sums and remainders of unknowns, but only as exactly as the
kernel's own comparisons can tell them apart. Where that does not answer a question, the path splits.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Set
from math import gcd, inf, isfinite

from ptoasm.analysis.linear_terms import ZERO, Term, Unknown
from ptoasm.analysis.ranges import Ranges, is_integer
from ptoasm.isa.intervals import Range
from ptoasm.program.expressions import Apply, Const, Expr, Identity, Var, apply, scalar_type

Sum = frozenset[tuple[Unknown, int]]
# A counter is followed exactly between two of its limits that lie at most this many steps apart.
_MOST_EXACT_STEPS = 8
# Larger values that are assigned are kept only as far as comparisons tell them apart.
_LARGEST_EXACT = 1 << 20
_LARGEST_MODULUS = 16
_UNBOUNDED = (-inf, inf)


class Split(Exception):
    """The answer depends on what the path does not know. Each of the `cases` knows more, and together they cover it."""

    def __init__(self, cases: Iterable[Scalars]) -> None:
        self.cases = list(cases)


class Unknowns:
    """What all paths share: the unknowns, and the questions that have been asked about them."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        # The numbers that each sum is compared with, and those that each unknown is divided by.
        self.limits: dict[Sum, set[int]] = defaultdict(set)
        self.moduli: dict[Unknown, set[int]] = defaultdict(set)
        # For a quotient, its dividend and its divisor.
        self.quotients: dict[Unknown, tuple[Term, int]] = {}
        self._made: dict[Hashable, Unknown] = {}
        self._variables: dict[Unknown, frozenset[Var]] = {}

    @property
    def questions(self) -> int:
        return sum(map(len, (*self.limits.values(), *self.moduli.values())))

    def of(self, node: Var | Apply | Identity, args: Iterable[Term] = ()) -> Unknown:
        """The unknown for a variable's own value, or for an operation on these values."""
        key = node if type(node) is Var else (node.signature, *(args := list(args)))
        if key not in self._made:
            # Other places may apply the operation to the same values, so the range of this one's operands is no guide.
            values = self.ranges.of(node) if type(node) is not Apply else _UNBOUNDED
            made = self._made[key] = Unknown(node, values, since=len(self._made))
            own = [node] if type(node) is Var else []
            self._variables[made] = frozenset(own).union(*(self.variables(arg.parts) for arg in args))
        return self._made[key]

    def variables(self, parts: Sum) -> frozenset[Var]:
        return frozenset().union(*(self._variables[unknown] for unknown, _ in parts))

    def widened(self, key: Sum, values: Range, step: int) -> Range:
        """The bounds, moved out to the nearest numbers that the sum is compared with."""

        def between(value: float) -> Range:
            below = max((limit for limit in self.limits[key] if limit <= value), default=-inf)
            above = min((limit for limit in self.limits[key] if limit > value), default=inf)
            return (value, value) if above - below <= _MOST_EXACT_STEPS * step else (below, above - 1)

        return between(values[0])[0], between(values[1])[1]


def alone(unknown: Unknown) -> Sum:
    return Term.of(unknown).parts


def _reduced(parts: Sum) -> tuple[Sum, int]:
    """The sum in lowest terms with a positive first factor, and the number that it was divided by."""
    first = min(parts, key=lambda part: part[0].since)[1]
    scale = gcd(*(factor for _, factor in parts)) * (1 if first > 0 else -1)
    return frozenset((unknown, factor // scale) for unknown, factor in parts), scale


def _scaled(values: Range, factor: int) -> Range:
    low, high = values[0] * factor, values[1] * factor
    return (low, high) if factor > 0 else (high, low)


class Scalars:
    """The knowledge of one path. A method that raises `Split` has changed nothing."""

    def __init__(self, unknowns: Unknowns) -> None:
        self.unknowns = unknowns
        self.terms: dict[Var, Term] = {}
        self.bounds: dict[Sum, Range] = {}
        self.remainders: dict[tuple[Unknown, int], int] = {}

    def copy(self) -> Scalars:
        twin = Scalars(self.unknowns)
        twin.terms, twin.bounds, twin.remainders = dict(self.terms), dict(self.bounds), dict(self.remainders)
        return twin

    def key(self) -> Hashable:
        return tuple(frozenset(known.items()) for known in (self.terms, self.bounds, self.remainders))

    def keep(self, live: Set[Var]) -> None:
        """Forgets what only other variables could tell."""
        self.terms = {var: term for var, term in self.terms.items() if var in live}
        of = self.unknowns.variables
        live = set(live).union(*(of(term.parts) for term in self.terms.values()))
        self.bounds = {key: values for key, values in self.bounds.items() if of(key) <= live}
        self.remainders = {key: rest for key, rest in self.remainders.items() if of(alone(key[0])) <= live}

    def range(self, term: Term) -> Range:
        if not term.parts:
            return term.constant, term.constant
        ends = [_scaled(self.bounds.get(alone(unknown), unknown.range), factor) for unknown, factor in term.parts]
        key, scale = _reduced(term.parts)
        low, high = _scaled(self.bounds.get(key, _UNBOUNDED), scale)
        low, high = max(low, sum(end[0] for end in ends)), min(high, sum(end[1] for end in ends))
        return low + term.constant, high + term.constant

    def is_below(self, term: Term, number: int) -> bool:
        if not term.parts:
            return term.constant < number
        key, scale = _reduced(term.parts)
        if scale < 0:
            return not self.is_below(ZERO.plus(term, -1), 1 - number)
        limit = -((term.constant - number) // scale)
        self.unknowns.limits[key].add(limit)
        low, high = self.range(Term(0, key))
        if high < limit or low >= limit:
            return high < limit
        raise Split([self._within(key, low, limit - 1), self._within(key, limit, high)])

    def _within(self, key: Sum, low: float, high: float) -> Scalars:
        """A copy that knows these bounds of a sum, and what follows from them for each of its unknowns."""
        case = self.copy()
        for unknown, factor in key if len(key) > 1 else ():
            if abs(factor) == 1 and len(key) == 2:
                rest = self.range(Term(0, key - {(unknown, factor)}))
                new, old = _scaled((low - rest[1], high - rest[0]), factor), self.range(Term.of(unknown))
                tight = max(new[0], old[0]), min(new[1], old[1])
                wide = self.unknowns.widened(alone(unknown), tight, 1)
                case.bounds[alone(unknown)] = max(wide[0], old[0]), min(wide[1], old[1])
        case.bounds[key] = low, high
        return case

    def remainder(self, term: Term, modulus: int) -> int:
        """The term modulo a number, from 0 up."""
        parts = sorted((part for part in term.parts if part[1] % modulus), key=lambda part: part[0].since)
        rests = (factor * self._remainder(unknown, modulus // gcd(factor, modulus)) for unknown, factor in parts)
        return (term.constant + sum(rests)) % modulus

    def _remainder(self, unknown: Unknown, modulus: int) -> int:
        if (quotient := self.unknowns.quotients.get(unknown)) and quotient[1] * modulus <= _LARGEST_MODULUS:
            return self.remainder(quotient[0], quotient[1] * modulus) // quotient[1]
        self.unknowns.moduli[unknown].add(modulus)
        if (known := self._known_remainder(unknown, modulus)) is not None:
            return known
        cases = [self.copy() for _ in range(modulus)]
        for rest, case in enumerate(cases):
            case.remainders[unknown, modulus] = rest
        raise Split(cases)

    def _known_remainder(self, unknown: Unknown, modulus: int) -> int | None:
        low, high = self.range(Term.of(unknown))
        return int(low) % modulus if low == high else self.remainders.get((unknown, modulus))

    def holds(self, condition: Expr) -> bool:
        return not self._is_zero(self.term(condition))

    def _is_zero(self, term: Term) -> bool:
        return self.is_below(term, 1) and not self.is_below(term, 0)

    def number(self, expression: Expr, count: int) -> int | None:
        """The expression's value, or None if that is not from 0 to `count` - 1."""
        term = self.term(expression)
        if self.is_below(term, 0) or not self.is_below(term, count):
            return None
        return next(value for value in range(count) if self.is_below(term, value + 1))

    def term(self, expression: Expr) -> Term:
        node = self.unknowns.ranges.fixed_address(expression)
        if type(node) is Const:
            return Term(int(node.value))
        if type(node) is Var:
            return self.terms.get(node) or Term.of(self.unknowns.of(node))
        if type(node) is Identity:
            return Term.of(self.unknowns.of(node))
        assert type(node) is Apply
        if node.op.name == "select":
            return self.term(node.args[1 if self.holds(node.args[0]) else 2])
        args = [self.term(arg) for arg in node.args]
        exact = self._exact(node, args)
        if exact is not None and self._fits(exact, node):
            return exact
        values = [self.range(arg) for arg in args]
        if all(low == high for low, high in values):
            constants = (Const(int(low), scalar_type(arg)) for (low, _), arg in zip(values, node.args))
            if type(folded := apply(node.op.name, *constants, to=node.type)) is Const:
                return Term(int(folded.value))
        return Term.of(self.unknowns.of(node, args))

    def _fits(self, term: Term, node: Apply) -> bool:
        """Whether the operation does not wrap. Counters are taken to stay below the top of a type of 32 bits."""
        kind = node.type
        if kind.bits >= 32:
            return kind.low < 0 or not self.is_below(term, 0)
        return not self.is_below(term, int(kind.low)) and self.is_below(term, int(kind.high) + 1)

    def _exact(self, node: Apply, args: list[Term]) -> Term | None:
        """The operation's result before it wraps, if that is a sum of unknowns."""
        name, first, last = node.op.name, args[0], args[-1]
        if node.op.unsigned:
            if any(self.is_below(arg, 0) for arg in args):
                return None
            name = name.removesuffix("u")
        match name:
            case "add" | "sub":
                return first.plus(last, 1 if name == "add" else -1)
            case "mul" if not (first.parts and last.parts):
                return ZERO.plus(first, last.constant) if first.parts else ZERO.plus(last, first.constant)
            case "cast":
                return first
            case "eq" | "ne":
                return Term(int(self._is_zero(first.plus(last, -1)) == (name == "eq")))
            case "lt" | "ge" | "le" | "gt":
                return Term(int(self.is_below(first.plus(last, -1), int(name in ("le", "gt"))) == (name[0] == "l")))
            case "min" | "max":
                return first if self.is_below(first.plus(last, -1), 0) == (name == "min") else last
            case "and" | "or" | "xor" if node.type.bits == 1:
                return Term(node.op.function(*(int(not self._is_zero(arg)) for arg in args)))
        return None if last.parts or len(args) != 2 else self._with_constant(node, name, first, last.constant)

    def _with_constant(self, node: Apply, name: str, term: Term, number: int) -> Term | None:
        if name in ("shl", "shr") and 0 <= number < 32:
            if name == "shl":
                return ZERO.plus(term, 1 << number)
            name, number = "floor_div", 1 << number
        if number <= 0:
            return None
        if name == "and" and (number + 1).bit_count() == 1 and number < _LARGEST_MODULUS:
            return Term(self.remainder(term, number + 1))
        if name == "xor" and number == 1:
            return term.plus(Term(1 - 2 * self.remainder(term, 2)))
        if name == "rem" and number // gcd(number, *(factor for _, factor in term.parts)) <= _LARGEST_MODULUS:
            rest = self.remainder(term, number)
            return Term(rest - number if rest and self.is_below(term, 0) else rest)
        if name == "floor_div" or (name == "div" and not self.is_below(term, 0)):
            if all(factor % number == 0 for _, factor in term.parts):
                return Term(term.constant // number, frozenset((u, factor // number) for u, factor in term.parts))
            quotient = self.unknowns.of(node, [term, Term(number)])
            self.unknowns.quotients[quotient] = term, number
        return None

    def assign(self, var: Var, value: Expr | None, *, as_term: bool) -> None:
        """Gives a variable a value, or an unknown one. Only one that never feeds itself may keep it `as_term`."""
        term, unknown = None if value is None else self.term(value), self.unknowns.of(var)
        if term is not None and term.parts == alone(unknown):
            self._advance(var, term.constant)
        elif term is None or (as_term and var not in self.unknowns.variables(term.parts)):
            self._forget(var)
            self.terms.update({var: term} if term else {})
        else:
            rests = {(unknown, m): self.remainder(term, m) for m in list(self.unknowns.moduli[unknown])}
            low, high = self.range(term)
            self._forget(var)
            if not term.parts:
                self.unknowns.limits[alone(unknown)].add(term.constant)
            is_exact = low == high and abs(low) <= _LARGEST_EXACT
            self.bounds[alone(unknown)] = (
                (low, high) if is_exact else self.unknowns.widened(alone(unknown), (low, high), 1)
            )
            self.remainders.update(rests)

    def _advance(self, var: Var, by: int) -> None:
        """Adds a constant to a variable, and keeps all that is linear in it."""
        unknown, of = self.unknowns.of(var), self.unknowns.variables

        def factor(parts: Sum) -> int | None:
            others = frozenset(part for part in parts if part[0] is not unknown)
            return None if var in of(others) else dict(parts).get(unknown, 0)

        rests = {m: self._known_remainder(unknown, m) for m in self.unknowns.moduli[unknown]}
        terms = {v: term.plus(Term(by), -f) for v, term in self.terms.items() if (f := factor(term.parts))}
        bounds = {
            key: self.unknowns.widened(key, (low + f * by, high + f * by), abs(f * by))
            for key, (low, high) in self.bounds.items()
            if (f := factor(key))
        }
        self.terms = {v: term for v, term in self.terms.items() if v not in terms}
        self._forget(var)
        self.terms.update(terms)
        self.bounds.update(bounds)
        self.remainders.update({(unknown, m): (rest + by) % m for m, rest in rests.items() if rest is not None})

    def _forget(self, var: Var) -> None:
        """Drops what rests on a variable's value. Variables that were computed from it keep their bounds."""
        of = self.unknowns.variables
        self.terms.pop(var, None)
        computed = {v: self.range(term) for v, term in self.terms.items() if var in of(term.parts)}
        self.bounds = {key: values for key, values in self.bounds.items() if var not in of(key)}
        self.remainders = {key: rest for key, rest in self.remainders.items() if var not in of(alone(key[0]))}
        for other, values in computed.items():
            del self.terms[other]
            if isfinite(values[0]) or isfinite(values[1]):
                self.bounds[alone(self.unknowns.of(other))] = values


def can_follow(expression: Expr, ranges: Ranges) -> bool:
    """Whether the expression is made of integers alone, as `Scalars.term` needs it."""
    node = ranges.fixed_address(expression)
    is_plain = isinstance(node, Const | Var | Identity | Apply) and is_integer(node)
    return is_plain and all(can_follow(arg, ranges) for arg in node.args)
