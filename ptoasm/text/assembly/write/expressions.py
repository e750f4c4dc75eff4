"""Prints expressions. Assembly computes in 64 bits and in f32, so narrower results are cast where they could differ."""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from ptoasm.analysis.ranges import Ranges
from ptoasm.machine.dtypes import BOOL, DTYPES, F32, F64, INDEX, DType
from ptoasm.program.expressions import Apply, At, Computed, Const, Element, Expr, Identity, Partition, Var, scalar_type
from ptoasm.source.diagnostics import error
from ptoasm.text.assembly.write.names import Namer
from ptoasm.text.assembly.write.simplifying import without_casts


class Precedence(IntEnum):
    """How tightly an expression holds together, from the loosest."""

    OR = auto()
    AND = auto()
    NOT = auto()
    COMPARISON = auto()
    BIT_OR = auto()
    BIT_XOR = auto()
    BIT_AND = auto()
    SHIFT = auto()
    SUM = auto()
    PRODUCT = auto()
    SIGN = auto()
    ATOM = auto()


_INFIX = {
    "or": Precedence.OR,
    "and": Precedence.AND,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), Precedence.COMPARISON),
    "|": Precedence.BIT_OR,
    "^": Precedence.BIT_XOR,
    "&": Precedence.BIT_AND,
    **dict.fromkeys(("<<", ">>"), Precedence.SHIFT),
    **dict.fromkeys("+-", Precedence.SUM),
    **dict.fromkeys("*/%", Precedence.PRODUCT),
}


class Text(NamedTuple):
    """The text of an expression, with the precedence of its outermost operator."""

    text: str
    precedence: Precedence = Precedence.ATOM

    def within(self, least: int) -> str:
        """The text as an operand that needs at least that precedence."""
        return self.text if self.precedence >= least else f"({self.text})"


def _call(function: str, *args: Text) -> Text:
    return Text(f"{function}({', '.join(arg.text for arg in args)})")


def _infix(symbol: str, left: Text, right: Text) -> Text:
    precedence = _INFIX[symbol]
    return Text(
        f"{left.within(precedence + (precedence is Precedence.COMPARISON))} {symbol} {right.within(precedence + 1)}",
        precedence,
    )


def _unsigned(kind: DType) -> str:
    return kind.name if kind is BOOL else DTYPES[f"ui{kind.bits}"].name


class ExpressionPrinter:
    """Prints the expressions that `Inlining` has resolved."""

    def __init__(self, names: Namer, ranges: Ranges) -> None:
        self.names = names
        self.ranges = ranges

    def __call__(self, expression: Expr) -> str:
        return self._text(expression).text

    def listed(self, expressions: Iterable[Expr]) -> str:
        return ", ".join(map(self, expressions))

    def address(self, expression: Expr) -> str:
        return f"{expression.value:#x}" if type(expression) is Const else self(expression)

    def indexed(self, base: Expr, indices: Iterable[Expr]) -> str:
        """The text `base[indices]`. If the base is itself an element, its index joins the list in front."""
        if type(base) is Element:
            return self.indexed(base.array, [base.position, *indices])
        name = self(base)
        return f"{name[:-1]}, {self.listed(indices)}]" if name.endswith("]") else f"{name}[{self.listed(indices)}]"

    def number(self, value: float, kind: DType) -> str:
        if kind is BOOL:
            return self.names.built_in("true" if value else "false")
        if kind.is_integer:
            return f"{-value:#x}" if value == INDEX.low else str(int(value))
        if not math.isfinite(value):
            sign = "-" if math.copysign(1, value) < 0 else ""
            return sign + self.names.built_in("nan" if math.isnan(value) else "inf")
        shortest = float(str(np.float32(value))) if kind is not F64 else value
        return repr(shortest if kind is F64 or np.float32(shortest) == value else value)

    def _text(self, expression: Expr) -> Text:
        node = without_casts(expression, self.ranges)
        if type(node) is Const:
            text = self.number(node.value, node.type)
            return Text(text, Precedence.SIGN if text[0] == "-" else Precedence.ATOM)
        if node.type is F64:
            raise error("unsupported", "assembly computes with f32 scalars, so it cannot say this kernel's f64 ones")
        match node:
            case Var():
                return Text(self.names[node])
            case Apply():
                return self._operation(node)
            case Identity():
                return Text(self.names.built_in(node.word))
            case Element():
                return Text(self.indexed(node.array, [node.position]))
            case At():
                return Text(self.indexed(node.base, node.indices))
            case Partition():
                return self._slice(node)
        assert isinstance(node, Computed)
        return _call(node.word, *map(self._text, node.args))

    def _slice(self, node: Partition) -> Text:
        view, parts = node.view, []
        for axis, (start, size) in enumerate(zip(node.offsets, node.sizes)):
            if type(size) is Const and size.value == 1 and axis < node.type.rank - 1:
                parts.append(self(start))
            elif type(start) is Const and type(size) is Const and size.value >= 0:
                parts.append(f"{start.value}:{start.value + size.value}")
            else:
                parts.append(f"{self(start)} +: {self(size)}")
        return Text(f"{self(view)}[{', '.join(parts)}]")

    def _operation(self, node: Apply) -> Text:
        kind, source, known = scalar_type(node), scalar_type(node.args[-1]), node.op
        args = [self._text(arg) for arg in node.args]
        if known.unsigned and (source.bits < 64 or kind.is_float):
            args = [
                text if self.ranges.of(arg)[0] >= 0 else _call(_unsigned(source), text)
                for arg, text in zip(node.args, args)
            ]
        if known.name in ("cast", "castu"):
            if kind.is_float and source.kind == "u" and source.bits == 64:
                args = [_call(source.name, args[0])]
            return _call({INDEX: "int", F32: "float"}.get(kind, kind.name), args[0])
        if known.name == "bitcast":
            return _call("bitcast", _call(source.name, args[0]), Text(kind.name))
        if source is BOOL and known.name in ("and", "or"):
            return _infix(known.name, *args)
        if source is BOOL and known.name == "xor":
            flips = type(node.args[1]) is Const and node.args[1].value
            return Text(f"not {args[0].within(Precedence.SIGN)}", Precedence.NOT) if flips else _infix("!=", *args)
        if known.name == "neg":
            exact = Text(f"-{args[0].within(Precedence.ATOM)}", Precedence.SIGN)
        else:
            assert known.symbol
            exact = _infix(known.symbol, *args) if known.symbol in _INFIX else _call(known.symbol, *args)
        is_narrow = kind.is_narrow_float or (kind.is_integer and kind.bits < 64 and self.ranges.may_wrap(node))
        return _call(kind.name, exact) if is_narrow else exact
