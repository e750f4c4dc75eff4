"""Writes a kernel's expressions as Python. What has no short form, and what fails, is left to its plain step."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ptoasm.analysis.dependence import Flow
from ptoasm.analysis.ranges import Ranges, is_integer
from ptoasm.engine.code import Step
from ptoasm.engine.core import Core
from ptoasm.engine.generated.source import NOTHING, Atom, Life, Source, life_of, listed
from ptoasm.engine.lowering import MAKERS
from ptoasm.engine.steps.scalars import Job
from ptoasm.engine.values import View
from ptoasm.isa.scalars import as_type, exact_function
from ptoasm.machine.dtypes import BOOL, DType
from ptoasm.machine.extents import Extent, extent
from ptoasm.program.expressions import (
    AddPointer,
    Apply,
    Choose,
    Computed,
    Const,
    Element,
    Expr,
    Identity,
    MakeView,
    Partition,
    Reshape,
    Subview,
    ValidSize,
    Var,
    scalar_type,
)
from ptoasm.program.statements import Stmt
from ptoasm.program.traversal import effects
from ptoasm.program.types import PointerType, ViewType

# The functions of the scalar table that Python has a sign for.
_SIGNS: dict[Callable[..., Any], str] = {
    getattr(operator, name): sign
    for name, sign in zip(
        ("add", "sub", "mul", "and_", "or_", "xor", "eq", "ne", "lt", "le", "gt", "ge", "floordiv", "mod"),
        ("+", "-", "*", "&", "|", "^", "==", "!=", "<", "<=", ">", ">=", "//", "%"),
    )
}
# Those that it has a sign for where the first operand is not negative, and the second is in the table's domain.
_SIGNS_WITHOUT_NEGATIVES = {"div": "//", "rem": "%", "shl": "<<", "shr": ">>"}
# The comparison by which an extreme is its first operand.
_PICKS = {"min": "<=", "minu": "<=", "max": ">=", "maxu": ">="}


class Unsure(Exception):
    """Generated code has met something that only the plain steps can judge, so the walk must be made again."""


class Parts(NamedTuple):
    """A pointer or a view, as the fields of a `View`."""

    buffer: Atom
    offset: Atom
    shape: Atom


Value = Atom | Parts


def is_global(expression: Expr) -> bool:
    return isinstance(expression.type, PointerType | ViewType)


def standing_alone(step: Step) -> Callable[..., Any]:
    """A step as a function of a core and the contents of its first registers. It returns that of the next register."""

    def function(core: Core, *values: Any) -> Any:
        step(core, registers := [*values, None])
        return registers[-1]

    return function


def _packed(buffer: Any, offset: int, shape: Extent | None) -> View | None:
    return buffer and View(buffer, offset, shape)


def _unpacked(view: View | None, watched: bool) -> tuple[Any, Any, Any]:
    if view and view.outside and watched:
        raise Unsure
    return (view.buffer, view.offset, view.shape) if view else (None, None, None)


def _part(whole: Extent, *sizes: int) -> Extent:
    return extent(whole.dtype, sizes, whole.strides, whole.layout)


class Facts:
    """What the generated loops of one program share."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow

    @cached_property
    def ranges(self) -> Ranges:
        return Ranges(self.flow, wide_wraps=True)

    @cached_property
    def restless(self) -> set[Var]:
        """The tiles and arrays that some statement changes in place."""
        changed = (effect.changed for effect in effects(self.flow.statements))
        return set().union(*(self.flow.roots(value) for value in changed if value is not None))


class ExpressionWriter:
    """Writes expressions. Unless the code is `watched`, a rehearsal has shown that all its accesses are in bounds."""

    def __init__(self, facts: Facts, *, watched: bool) -> None:
        self.facts, self.flow, self.watched = facts, facts.flow, watched
        self.source = Source()
        self.statement: Stmt

    def read(self, var: Var) -> Value:
        raise NotImplementedError

    def arrive(self) -> str:
        """A line that tells the core where it stands, so that a plain step can report a fault."""
        raise NotImplementedError

    def is_restless(self, expression: Expr) -> bool:
        return not self.facts.restless.isdisjoint(self.flow.roots(expression))

    def pack(self, value: Value) -> str:
        """An expression for the value as a register holds it."""
        return f"{self.source.constant(_packed)}({listed(*value)})" if type(value) is Parts else str(value)

    def unpack(self, text: object) -> str:
        return f"{self.source.constant(_unpacked)}({text}, {self.watched})"

    def plain(self, step: Step, values: Sequence[Value]) -> str:
        """An expression that runs a plain step."""
        return f"{self.source.constant(standing_alone(step))}({listed('core', *map(self.pack, values))})"

    def step_of(self, node: Computed, var: Var | None = None) -> Step:
        count = len(node.args)
        return MAKERS[type(node)](Job(node, [*range(count)], count, 0, self.statement, var))

    def atom(self, expression: Expr | None) -> Atom:
        value = NOTHING if expression is None else self.value(expression)
        assert type(value) is Atom
        return value

    def parts(self, expression: Expr) -> Parts:
        value = self.value(expression)
        assert type(value) is Parts
        return value

    def value(self, node: Expr, var: Var | None = None) -> Value:
        """Writes what computes an expression. `var` is the variable that is to hold it."""
        source = self.source
        if type(node) is Const:
            return source.constant(node.value)
        if type(node) is Var:
            return self.read(node)
        assert isinstance(node, Computed)
        args: list[Any] = [self.value(arg) for arg in node.args]
        step = self.step_of(node, var)
        match node:
            case Apply() | Choose() if node.word == "select" and not is_global(node):
                return source.pure("{1} if {0} else {2}".format(*args), *args)
            case Apply():
                return self._arithmetic(node, args, step)
            case Identity():
                return source.fixed(self.plain(step, args))
            case ValidSize():
                return source.varying(f"{args[0]}.shape.{'cols' if node.axis else 'rows'}")
            case Element() if not (is_global(node) or self.watched):
                return source.varying(f"{args[0]}[{args[1]}]")
            case Element() if not is_global(node):
                (array, at), inside = args, f"0 <= {args[1]} < {source.pure(f'len({args[0]})', args[0])}"
                return source.varying(f"{array}[{at}] if {inside} else {self.plain(step, args)}")
            case AddPointer():
                offset = self.total(args[0].offset, args[1:], [source.constant(node.type.dtype.size)])
                return Parts(args[0].buffer, offset, NOTHING)
            case Partition() if not self.watched:
                (buffer, offset, whole), rank = args[0], node.type.rank
                strides = [source.pure(f"{whole}.byte_strides[{axis}]", whole) for axis in range(rank)]
                sizes = (whole, *args[1 + rank :])
                shape = source.remembered(f"{source.constant(_part)}({listed(*sizes)})", *sizes)
                return Parts(buffer, self.total(offset, args[1 : 1 + rank], strides), shape)
            case MakeView() if not self.watched:
                # The rehearsal has noted the buffer's first view.
                made = source.remembered(f"{self.plain(step, args)}.shape", *args[1:])
                return Parts(args[0].buffer, args[0].offset, made)
            case Subview() | Reshape() if not (self.watched or self.is_restless(node)):
                return source.remembered(self.plain(step, args), *args)
        if not is_global(node):
            return source.varying(self.plain(step, args))
        parts = Parts(*(Atom(source.name(), Life.VARYING) for _ in Parts._fields))
        source.line(f"{listed(*parts)} = {self.unpack(self.plain(step, args))}")
        return parts

    def total(self, start: Atom, counts: Sequence[Atom], strides: Sequence[Atom]) -> Atom:
        """The start, plus each count times its stride."""
        terms = [
            (f"{count}" if stride.text == "1" else f"{count} * {stride}", count, stride)
            for count, stride in zip(counts, strides)
            if count.text != "0"
        ]
        if not terms:
            return start
        text = " + ".join([start.text] * (start.text != "0") + [term[0] for term in terms])
        return self.source.pure(text, start, *counts, *strides)

    def _arithmetic(self, node: Apply, args: list[Atom], step: Step) -> Atom:
        source, kind, ranges = self.source, node.type, self.facts.ranges
        text, is_safe = self._exact(node, args)
        if not (is_integer(node.args[-1]) and kind.is_integer):
            if not node.op.compares:
                text, is_safe = f"{source.constant(_fitter(kind))}({text})", not kind.is_integer
        elif not node.op.compares and ranges.may_wrap(node):
            text = self.wrapped(text, kind)
        if text == args[0].text:
            return args[0]
        if is_safe:
            return source.pure(text, *args)
        result = Atom(source.name(), max(life_of(*args), Life.STABLE))
        source.line(f"try: {result} = {text}")
        source.line(f"except ArithmeticError: {self.arrive()}; {result} = {self.plain(step, args)}")
        return result

    def wrapped(self, text: object, kind: DType) -> str:
        """An expression for an integer, fitted to a type."""
        name = self.source.name()
        return (
            f"{name} if {kind.low} <= ({name} := {text}) <= {kind.high} else {self.source.constant(kind.wrap)}({name})"
        )

    def _exact(self, node: Apply, args: list[Atom]) -> tuple[str, bool]:
        """An expression for an operation before its value is fitted to its type, and whether that cannot fail."""
        op, last = node.op, node.args[-1]
        function = exact_function(op, scalar_type(last), node.type)
        is_safe = op.domain is None or (type(last) is Const and op.domain(last.value))
        if op.unsigned and is_integer(last):
            mask, ranges = (1 << scalar_type(last).bits) - 1, map(self.facts.ranges.of, node.args)
            function = op.function
            args = [Atom(f"({arg} & {mask})") if low < 0 else arg for arg, (low, _) in zip(args, ranges)]
        if function in _SIGNS:
            return f"{args[0]} {_SIGNS[function]} {args[1]}", is_safe
        if op.name in _PICKS and is_integer(last):
            return f"({args[0]} if {args[0]} {_PICKS[op.name]} {args[1]} else {args[1]})", True
        if op.name in ("cast", "castu"):
            return f"{args[0]} + 0" if last.type is BOOL else f"{args[0]}", True
        general = f"{self.source.constant(function)}({listed(*args)})"
        if is_safe and op.name in _SIGNS_WITHOUT_NEGATIVES and type(last) is Const and last.value > 0:
            general = f"({args[0]} {_SIGNS_WITHOUT_NEGATIVES[op.name]} {args[1]} if {args[0]} >= 0 else {general})"
        return general, is_safe


def _fitter(kind: DType) -> Callable[[Any], Any]:
    """`as_type` for one type. Steps run with NumPy's warnings off, so floats can go without its costly guard."""
    return (lambda value: as_type(value, kind)) if kind.is_integer else lambda value: float(kind.element(value))
