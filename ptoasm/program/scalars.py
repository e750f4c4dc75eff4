"""Scalar arithmetic, as in C: one table for folding, running, reading and printing."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ptoasm.machine.dtypes import BOOL, F64, INDEX, DType
from ptoasm.program.nodes import Apply, Const, Expr


class Operation(NamedTuple):
    """`symbol` is the spelling in assembly; `integer` and `real` are those in PTO IR, with a comparison's predicate."""

    function: Callable[..., Any]
    symbol: str | None
    integer: str | None
    real: str | None = None
    arity: int = 2
    unsigned: bool = False
    compares: bool = False
    # For an operation that can fail: whether it has a value for a given second operand.
    domain: Callable[[int], bool] | None = None


def _is_divisor(value: int) -> bool:
    return value != 0


def _is_shift(by: int) -> bool:
    return 0 <= by < 64


def _quotient(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _remainder(a: int, b: int) -> int:
    return a % b if a >= 0 < b else a - b * _quotient(a, b)


def _shift(function: Callable[[int, int], int]) -> Callable[[int, int], int]:
    def shift(value: int, by: int) -> int:
        if not _is_shift(by):
            raise ArithmeticError(f"a shift by {by} has no meaning")
        return function(value, by)

    return shift


def _ieee(function: Callable[..., Any]) -> Callable[..., float]:
    def quiet(*values: float) -> float:
        with np.errstate(all="ignore"):
            return float(function(*values))

    return quiet


OPERATIONS = {
    "add": Operation(operator.add, "+", "arith.addi", "arith.addf"),
    "sub": Operation(operator.sub, "-", "arith.subi", "arith.subf"),
    "mul": Operation(operator.mul, "*", "arith.muli", "arith.mulf"),
    "div": Operation(_quotient, "/", "arith.divsi", domain=_is_divisor),
    "rem": Operation(_remainder, "%", "arith.remsi", domain=_is_divisor),
    "divf": Operation(_ieee(np.divide), "/", None, "arith.divf"),
    "remf": Operation(_ieee(np.fmod), "%", None, "arith.remf"),
    "divu": Operation(operator.floordiv, "divu", "arith.divui", unsigned=True, domain=_is_divisor),
    "remu": Operation(operator.mod, "remu", "arith.remui", unsigned=True, domain=_is_divisor),
    "floor_div": Operation(operator.floordiv, "floor_div", "arith.floordivsi", domain=_is_divisor),
    "ceil_div": Operation(lambda a, b: -(-a // b), "ceil_div", "arith.ceildivsi", domain=_is_divisor),
    "ceil_divu": Operation(lambda a, b: -(-a // b), "ceil_divu", "arith.ceildivui", unsigned=True, domain=_is_divisor),
    "shl": Operation(_shift(operator.lshift), "<<", "arith.shli", domain=_is_shift),
    "shr": Operation(_shift(operator.rshift), ">>", "arith.shrsi", domain=_is_shift),
    "shru": Operation(_shift(operator.rshift), "shru", "arith.shrui", unsigned=True, domain=_is_shift),
    "and": Operation(operator.and_, "&", "arith.andi"),
    "or": Operation(operator.or_, "|", "arith.ori"),
    "xor": Operation(operator.xor, "^", "arith.xori"),
    "min": Operation(lambda a, b: a if a <= b or a != a else b, "min", "arith.minsi", "arith.minimumf"),
    "max": Operation(lambda a, b: a if a >= b or a != a else b, "max", "arith.maxsi", "arith.maximumf"),
    "minnum": Operation(_ieee(np.fmin), "minnum", None, "arith.minnumf"),
    "maxnum": Operation(_ieee(np.fmax), "maxnum", None, "arith.maxnumf"),
    "minu": Operation(min, "minu", "arith.minui", unsigned=True),
    "maxu": Operation(max, "maxu", "arith.maxui", unsigned=True),
    "neg": Operation(operator.neg, None, None, "arith.negf", 1),
    "abs": Operation(abs, "abs", "math.absi", "math.absf", 1),
    "sqrt": Operation(_ieee(np.sqrt), "sqrt", None, "math.sqrt", 1),
    "exp": Operation(_ieee(np.exp), "exp", None, "math.exp", 1),
    "log": Operation(_ieee(np.log), "log", None, "math.log", 1),
    "select": Operation(lambda condition, a, b: a if condition else b, "select", "arith.select", "arith.select", 3),
    "eq": Operation(operator.eq, "==", "eq", "oeq", compares=True),
    "ne": Operation(operator.ne, "!=", "ne", "une", compares=True),
    "lt": Operation(operator.lt, "<", "slt", "olt", compares=True),
    "le": Operation(operator.le, "<=", "sle", "ole", compares=True),
    "gt": Operation(operator.gt, ">", "sgt", "ogt", compares=True),
    "ge": Operation(operator.ge, ">=", "sge", "oge", compares=True),
    "ltu": Operation(operator.lt, "ltu", "ult", unsigned=True, compares=True),
    "leu": Operation(operator.le, "leu", "ule", unsigned=True, compares=True),
    "gtu": Operation(operator.gt, "gtu", "ugt", unsigned=True, compares=True),
    "geu": Operation(operator.ge, "geu", "uge", unsigned=True, compares=True),
    # The value as another type; `castu` reads an integer as unsigned first, and `bitcast` keeps the bits.
    "cast": Operation(lambda value: value, None, None, arity=1),
    "castu": Operation(lambda value: value, None, None, arity=1, unsigned=True),
    "bitcast": Operation(lambda value: value, None, None, arity=1),
}


def as_type(value: Any, dtype: DType) -> int | float:
    """The value in a scalar type: integers wrap, floats round, and a float truncates to an integer."""
    if dtype.is_integer:
        if isinstance(value, float) and not math.isfinite(value):
            raise ArithmeticError(f"{value} is no integer")
        return dtype.wrap(int(value))
    if dtype is F64:
        return float(value)
    with np.errstate(over="ignore"):
        return float(dtype.element(value))


@cache
def exact_function(op: str, source: DType, result: DType) -> Callable[..., Any]:
    """The operation on operands of type `source`, before its value is fitted to `result`."""
    function = OPERATIONS[op].function
    if op == "bitcast":
        return lambda value: np.array(value, source.numpy).view(result.numpy).item()
    if OPERATIONS[op].unsigned and source.is_integer:
        low_bits = (1 << source.bits) - 1
        return lambda *values: function(*(value & low_bits for value in values))
    return function


def scalar_type(expression: Expr) -> DType:
    assert isinstance(expression.type, DType)
    return expression.type


def apply(op: str, *args: Expr, to: DType | None = None) -> Expr:
    """The operation, folded where its operands are constants. One with no meaning is left to fail where it runs."""
    source = scalar_type(args[-1])
    result = to or (BOOL if OPERATIONS[op].compares else source)
    if op == "cast" and source is result:
        return args[0]
    if op == "select" and type(args[0]) is Const:
        return args[1 if args[0].value else 2]
    if all(type(arg) is Const for arg in args):
        try:
            return Const(as_type(exact_function(op, source, result)(*(arg.value for arg in args)), result), result)  # type: ignore[union-attr]
        except ArithmeticError:
            pass
    return Apply(op, args, result)


def risky_operands(expressions: Iterable[Expr]) -> Iterator[Expr]:
    """The computed scalars that can make the expressions fail: divisors, shifts, indices and floats cast to integers."""
    for node in expressions:
        if type(node) is Apply:
            last = node.args[-1] if node.args else None
            if last is not None and type(last) is not Const and _can_fail(node):
                yield last
            yield from risky_operands(node.args)


def _can_fail(node: Apply) -> bool:
    if node.op in ("cast", "castu"):
        return scalar_type(node).is_integer and not scalar_type(node.args[0]).is_integer
    return node.op == "element" or (node.op in OPERATIONS and OPERATIONS[node.op].domain is not None)


def index(value: int) -> Const:
    return Const(value, INDEX)


def meaningless(failure: ArithmeticError) -> str:
    return "division by zero" if isinstance(failure, ZeroDivisionError) else str(failure)
