"""Reads the `pto.` spellings of scalar arithmetic, which PTODSL prints. Most stand for an operation of `arith`."""

from __future__ import annotations

from functools import partial
from typing import Any

from ptoasm.isa.effects.bindings import ASSERT
from ptoasm.isa.scalars import OPERATIONS
from ptoasm.machine.dtypes import I64
from ptoasm.program.expressions import Const, Expr, apply, scalar_type
from ptoasm.program.statements import Effect
from ptoasm.source.diagnostics import error
from ptoasm.text.ir.read import scalars
from ptoasm.text.ir.read.reader import Handler, Op

# What each operation stands for. Where there are two, the second is meant if the operation says `unsigned`.
_MEANINGS = {
    **{
        name: f"arith.{name}"
        for name in [
            "constant",
            "select",
            "addi",
            "subi",
            "muli",
            "trunci",
            "addf",
            "subf",
            "mulf",
            "divf",
            "remf",
            "negf",
        ]
    },
    **{name: f"math.{name}" for name in ("absi", "absf", "sqrt", "exp", "log")},
    **{name: f"arith.{name}i" for name in ("and", "or", "xor", "shl")},
    **{f"{name}i": f"arith.{name}si arith.{name}ui" for name in ("div", "rem", "min", "max", "ext")},
    "shr": "arith.shrsi arith.shrui",
    "ceildiv": "arith.ceildivsi arith.ceildivui",
    "floordiv": "arith.floordivsi arith.divui",
    "index_cast": "arith.index_cast arith.index_castui",
    "itof": "arith.sitofp arith.uitofp",
    "ftoi": "arith.fptosi arith.fptoui",
    "ftof": "arith.truncf",
    "minf": "arith.minnumf",
    "maxf": "arith.maxnumf",
    "minimum": "arith.minimumf",
    "maximum": "arith.maximumf",
}
_PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge")
_HALF_BITS = 32


def _is_unsigned(op: Op) -> bool:
    return "unsigned" in op.parts.keywords or op.parts.attrs.get("signedness") == "unsigned"


def _as_arith(meanings: list[str], op: Op) -> Any:
    # A cast to an integer cuts towards zero, and any other rounds to the nearest.
    is_usual = ("z" if op.name == "pto.ftoi" else "r") in op.parts.keywords
    if ("round" in op.parts.keywords and not is_usual) or op.parts.attrs.get("roundingmode"):
        raise error("unsupported", f"ptoasm does not run `{op.name}` with another rounding mode", op.span)
    if op.name == "pto.absi" and _is_unsigned(op):
        return op.operands(int)[0]
    return scalars.HANDLERS[meanings[-1 if _is_unsigned(op) else 0]](op)


def _compare(op: Op) -> Expr:
    word, is_real = scalars.predicate_of(op, _PREDICATES), op.name == "pto.cmpf"
    if word not in _PREDICATES:
        return scalars.compare(word, is_real, op)
    if is_real:
        return scalars.compare(f"o{word}", is_real, op)
    return scalars.compare(
        str(OPERATIONS.get(f"{word}u" if _is_unsigned(op) else word, OPERATIONS[word]).integer), False, op
    )


def _negate(op: Op) -> Expr:
    (value,) = op.operands(int)
    return apply("sub", Const(0, scalar_type(value)), value)


def _long_product(op: Op) -> Expr:
    """The whole product of two integers of at most 32 bits."""
    a, b = (apply("castu" if _is_unsigned(op) else "cast", value, to=I64) for value in op.operands(int, int))
    return apply("mul", a, b)


def _high_product(op: Op) -> Expr:
    """The upper half of a product."""
    a, b = op.operands(int, int)
    kind = scalar_type(a)
    if kind.bits <= _HALF_BITS:
        return apply("cast", apply("shr", _long_product(op), Const(kind.bits, I64)), to=kind)
    shift, mask = Const(_HALF_BITS, kind), Const((1 << _HALF_BITS) - 1, kind)
    down = "shru" if _is_unsigned(op) else "shr"
    (a_low, a_high), (b_low, b_high) = ((apply("and", x, mask), apply(down, x, shift)) for x in (a, b))
    first = apply("add", apply("mul", a_high, b_low), apply("shru", apply("mul", a_low, b_low), shift))
    second = apply("add", apply("mul", a_low, b_high), apply("and", first, mask))
    return apply("add", apply("mul", a_high, b_high), apply("add", *(apply(down, x, shift) for x in (first, second))))


def _sum_and_carry(op: Op) -> list[Expr]:
    a, b = op.operands(int, int)
    return [total := apply("add", a, b), apply("ltu", total, a)]


def _assert(op: Op) -> None:
    message = op.parts.attrs.get("message") or next(iter(op.parts.literals), "the assertion does not hold")
    op.emit(Effect(op.span, ASSERT, condition=op.operands(int)[0], message=str(message)))


HANDLERS: dict[str, Handler] = {
    **{f"pto.{name}": partial(_as_arith, meanings.split()) for name, meanings in _MEANINGS.items()},
    "pto.cmpi": _compare,
    "pto.cmpf": _compare,
    "pto.negi": _negate,
    "pto.mulhi": _high_product,
    "pto.mul_i32toi64": _long_product,
    "pto.mul_extended": lambda op: [apply("mul", *op.operands(int, int)), _high_product(op)],
    "pto.addui_extended": _sum_and_carry,
    "pto.assert": _assert,
}
