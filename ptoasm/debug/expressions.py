"""Evaluates the user's expressions: assembly's own, on whole tiles and slices too, with functions for statistics."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from ptoasm.debug.names import EXPECTED, Names, Stored
from ptoasm.debug.stepping import SteppedCore
from ptoasm.debug.stops import bare
from ptoasm.isa.scalars import OPERATIONS, as_type, exact_function, meaningless
from ptoasm.machine.dtypes import DTYPES, F64, INDEX, widen
from ptoasm.machine.registers import ChipPointerType
from ptoasm.program.expressions import Var
from ptoasm.source import limits
from ptoasm.source.diagnostics import UsageError, nearest, plural, usage_error
from ptoasm.source.text import Source, Span
from ptoasm.text.assembly.read.arithmetic import ARITIES, operation_for
from ptoasm.text.assembly.syntax import Node, number_value, parse_expression

_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.fmod},
    **{"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor, "<<": np.left_shift, ">>": np.right_shift},
    **{"==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal},
}
_UNARY: dict[str, Callable[..., Any]] = {"-": np.negative, "+": np.positive, "~": np.invert, "not": np.logical_not}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": np.min,
    "max": np.max,
    "sum": lambda values: np.sum(values, dtype=np.float64 if np.asarray(values).dtype.kind == "f" else None),
    "mean": lambda values: np.mean(values, dtype=np.float64),
    "std": lambda values: np.std(values, dtype=np.float64),
    "count": np.count_nonzero,
    "any": np.any,
    "all": np.all,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "isnan": np.isnan,
    "isinf": np.isinf,
    "isfinite": np.isfinite,
    "int": int,
    "float": float,
}
_OF_TILES: dict[str, Callable[[Any], int]] = {
    "valid_rows": lambda tile: tile.rows,
    "valid_cols": lambda tile: tile.cols,
    "sizeof": lambda tile: tile.type.nbytes,
    "address": lambda tile: tile.address,
}
# The functions that `help` lists. The element types convert a scalar, as they do in assembly.
FUNCTION_NAMES = tuple(dict.fromkeys([*FUNCTIONS, *_OF_TILES, *ARITIES, "align_up", "len", "dim"]))


def plain(value: Any) -> Any:
    """A value as a Python number or a NumPy array."""
    if isinstance(value, Stored):
        values = widen(value.values) if value.dtype.is_narrow_float else value.values
        return values.item() if value.is_element else values
    if isinstance(value, list):
        raise usage_error("dtype", "this is an array of variables", "choose one with an index")
    return value.item() if isinstance(value, np.generic) else value


def subscript(base: Any, cut: tuple[int | slice, ...], names: Names, name: str) -> Any:
    if isinstance(base, list):
        if not isinstance(cut[0], int) or not 0 <= cut[0] < len(base):
            raise usage_error("bounds", f"`{name}` takes an index from 0 to {len(base) - 1}")
        core, content = base[cut[0]]
        base, cut = names.content(core, f"{name}[{cut[0]}]", content), cut[1:]
    if cut and not isinstance(base, Stored):
        raise usage_error("dtype", f"`{name}` is a scalar, which has no elements")
    return base.part(cut) if cut else base


class Expression:
    """A parsed expression that the user typed."""

    def __init__(self, text: str) -> None:
        self.text = text = text.strip()
        # `t[1][0, 0]` is another way to write `t[1, 0, 0]`.
        self._source = Source("", re.sub(r"\]\s*\[", ",", text))
        self.tree = parse_expression(self._source)
        if sum(1 for _ in self.tree.iter_subtrees()) > limits.EXPRESSION_DEPTH * 2:
            raise usage_error("limit", "this expression is too long")

    @property
    def name(self) -> str | None:
        """The name that the expression consists of, perhaps with indices; None if it is anything else."""
        return str(self.tree.children[0]) if self.tree.data in ("name", "element") else None

    def check_names(self, names: Names) -> None:
        """Refuses unknown names and functions now, in an expression that is to be evaluated later."""
        known = names.known()
        for node in self.tree.iter_subtrees():
            if node.data in ("name", "element") and bare(node.children[0].removeprefix(EXPECTED)) not in known:
                raise names.unknown(node.children[0])
            if node.data == "function" and node.children[0] not in (*FUNCTION_NAMES, *DTYPES):
                raise _no_function(node.children[0])

    def value(self, names: Names) -> Any:
        """The expression's value: a number, an array, a `Stored`, or a list."""
        with self._evaluating():
            return self._value(self.tree, names)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except ArithmeticError as failure:
            raise usage_error("value", meaningless(failure)) from None
        except (TypeError, ValueError):
            raise usage_error("dtype", f"the shapes or types in `{self.text}` do not fit together") from None

    def variable(self, names: Names) -> tuple[SteppedCore, Var, tuple[int | slice, ...]] | None:
        """The variable that the expression names, though it may have no value yet, and the indices that follow it."""
        if self.name is None:
            return None
        with self._evaluating():
            cut = tuple(self._index(node, names) for node in self.tree.children[1:])
        if parameter := names.passed_for(self.name):
            outer = Expression(parameter[0]).variable(parameter[1])
            return outer and (outer[0], outer[1], outer[2] + cut)
        found = names.variable(self.name)
        return found and (*found, cut)

    def holds(self, names: Names) -> bool:
        """Whether the expression is true. An array is true if any of its elements is."""
        return bool(np.any(plain(self.value(names))))

    def integer(self, names: Names) -> int:
        return _integer(plain(self.value(names)))

    def _index(self, node: Node, names: Names) -> int | slice:
        if node.data == "range":
            return slice(*(part and _integer(self._plain(part, names)) for part in node.children))
        return _integer(self._plain(node, names))

    def _plain(self, node: Node, names: Names) -> Any:
        return plain(self._value(node, names))

    def _value(self, node: Node, names: Names) -> Any:
        match getattr(node, "data", None), getattr(node, "children", ()):
            case "number", [token]:
                return number_value(token, Span(self._source, 0, 0))
            case "name", [token]:
                return _look_up(token, names)
            case "element", [token, *indices]:
                return subscript(_look_up(token, names), tuple(self._index(i, names) for i in indices), names, token)
            case "unary", [sign, operand]:
                return plain(_UNARY[sign](self._plain(operand, names)))
            case "binary", [left, symbol, right]:
                a, b = self._plain(left, names), self._plain(right, names)
                on_integers = isinstance(a, int) and isinstance(b, int)
                return _on_scalars(symbol, a, b) if on_integers else plain(_ON_ARRAYS[symbol](a, b))
            case "logical", [left, word, right]:
                first = self._plain(left, names)
                if not np.ndim(first) and bool(first) == (word == "or"):
                    return bool(first)
                return plain((np.logical_or if word == "or" else np.logical_and)(first, self._plain(right, names)))
            case "function", [token, *operands]:
                return plain(_call(token, [self._value(operand, names) for operand in operands]))
        raise usage_error("syntax", f"`{self.text}` has no value")


def _look_up(name: str, names: Names) -> Any:
    if parameter := names.passed_for(name):
        return Expression(parameter[0]).value(parameter[1])
    return names.value(name)


def _integer(value: Any) -> int:
    if not isinstance(value, int):
        raise usage_error("value", "an integer is needed here")
    return value + 0


def _no_function(name: str) -> UsageError:
    return usage_error("name", f"there is no function `{name}`", nearest(name, FUNCTION_NAMES))


def _on_scalars(symbol: str, *values: Any) -> Any:
    """A sign or function from the table of scalar operations. Integers wrap as they do in a kernel."""
    if not all(isinstance(value, int | float) for value in values):
        raise usage_error("dtype", f"`{symbol}` takes scalars")
    name, real = operation_for(symbol, any(isinstance(value, float) for value in values))
    if name is None:
        raise usage_error("value", f"`{symbol}` works on integers, not floats")
    kind = F64 if real else INDEX
    result = exact_function(OPERATIONS[name], kind, kind)(*values)
    return result if isinstance(result, bool) else as_type(result, kind)


def _call(name: str, operands: list[Any]) -> Any:
    if name not in FUNCTION_NAMES and name not in DTYPES:
        raise _no_function(name)
    if name in ("min", "max") and len(operands) > 1:
        return reduce(np.minimum if name == "min" else np.maximum, map(plain, operands))
    arity = 1 if name in FUNCTIONS else ARITIES.get(name, 2 if name in ("align_up", "dim") else 1)
    if len(operands) != arity:
        raise usage_error("syntax", f"`{name}` takes {plural(arity, 'argument')}, not {len(operands)}")
    if name == "address" and isinstance(getattr(getattr(operands[0], "var", None), "type", None), ChipPointerType):
        return operands[0].address
    if name in _OF_TILES:
        if not (isinstance(operands[0], Stored) and operands[0].ref):
            raise usage_error("dtype", f"`{name}` takes a tile")
        return _OF_TILES[name](operands[0].ref.shape)
    values = [plain(operand) for operand in operands]
    if name in FUNCTIONS:
        return FUNCTIONS[name](values[0])
    if name in DTYPES:
        return as_type(values[0], DTYPES[name])
    if name == "align_up":
        return _on_scalars("*", _on_scalars("ceil_div", *values), values[1])
    if name in ("len", "dim"):
        shape, axis = np.shape(values[0]), _integer(values[1]) if values[1:] else 0
        if not 0 <= axis < len(shape):
            raise usage_error("value", f"that has {plural(len(shape), 'dimension')}")
        return shape[axis]
    return _on_scalars(name, *values)
