"""Element-wise arithmetic: tile with tile, tile with scalar, and one tile."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Fault, Operand, Result, define, instruction
from ptoasm.isa.operands import (
    ARITHMETIC,
    FLOATS,
    INT64S,
    INTEGERS,
    NUMBERS,
    WIDE_SET,
    In,
    InOut,
    Out,
    Scalar,
    Tmp,
    everywhere,
    on,
    precision,
    shaped_like,
    sized,
)
from ptoasm.isa.rules import ROW_MAJOR, ref, scratch_holds
from ptoasm.machine.dtypes import F16, F32, I8, I16, I32, UI8, Array
from ptoasm.machine.rounding import convert
from ptoasm.machine.targets import A3, A5, CPU, Space
from ptoasm.machine.tiles import TileType, align_up, ceil_div, usual_tile

PRODUCTS = on(NUMBERS, sized((*WIDE_SET, *INT64S), 2, 4, 8))
A5_QUOTIENTS = (*FLOATS, *sized((*INTEGERS, *INT64S), 2, 4, 8))
SHIFTS = on(INTEGERS, (*INTEGERS, *INT64S))


def divide(a: Array, b: Array) -> Array:
    """Integers truncate toward zero."""
    if a.dtype.kind not in "iu":
        return np.true_divide(a, b)
    quotient: Array = (a - np.fmod(a, b)) // b
    return quotient


def power(a: Array, b: Array) -> Array:
    if a.dtype.kind != "i":
        return np.power(a, b)
    # NumPy refuses negative integer powers; they truncate to 0 unless the base is 1 or -1.
    return np.where((b < 0) & (np.abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def remainder(a: Array, b: Array, *, call: Call) -> Array:
    if call.target is A5 and call.dtype in INT64S:
        return np.fmod(a, b)
    if call.target is A3 and call.dtype is I32:
        return _remainder_through_f32(a, b, whole_divisor=call.args["b"] is None)
    return np.remainder(a, b)


def _remainder_through_f32(a: Array, b: Array, whole_divisor: bool) -> Array:
    """The steps of a3's routine for i32, which is exact up to 2^24. Only a scalar divisor keeps all its bits."""
    dividend, divisor = a.astype(np.float32), np.asarray(b, np.float32)
    quotient = convert(np.nan_to_num(dividend / divisor), F32, I32, "FLOOR")
    rest = convert(dividend, F32, I32) - quotient * (b if whole_divisor else convert(divisor, F32, I32))
    rest = rest.astype(np.float32)
    return convert(np.where(rest * divisor < 0, rest + divisor, rest), F32, I32)


def _shift(move: np.ufunc) -> Callable[..., Array]:
    def body(a: Array, b: Array, *, call: Call) -> Array:
        shifted: Array = move(a, b & 63 if call.target is A5 and call.dtype in INT64S else b)
        return shifted

    return body


def leaky_relu(a: Array, slope: Array) -> Array:
    return np.where(a > 0, a, a * slope)


def relu(a: Array) -> Array:
    return np.maximum(a, 0)


def _entry(name: str, body: Callable[..., Array], formula: str, sources: tuple[Operand, ...], **facts: Any) -> None:
    first = next(operand.name for operand in sources if operand.is_memory)
    target = () if any(operand.is_destination for operand in sources) else (Out(),)
    define(
        name,
        body,
        f"dst = {formula}",
        (*sources, *target),
        **{"rules": ROW_MAJOR, "result": Result.like(first), **facts},
    )


def _pair(name: str, body: Callable[..., Array], formula: str, *tmp: Operand, scalar: Any = None, **facts: Any) -> None:
    """The tile form, and the form whose second source is a scalar; `scalar` holds the types where they differ."""
    _entry(name, body, formula, (In("a"), In("b"), *tmp), **facts)
    _entry(f"{name}s", body, formula, (In("a"), Scalar("b"), *tmp), **{**facts, "dtypes": scalar or facts["dtypes"]})


def _like_dst(call: Call) -> int:
    return call.tile("dst").rows * call.tile("dst").cols * call.dtype.size


def _remainder_row(call: Call) -> int:
    """One row of quotients, and for a tile of divisors the mask that follows it."""
    dst = call.tile("dst")
    elements = dst.type.cols + 2 * ceil_div(dst.type.cols, 64) if call.args["b"] else dst.cols
    return elements * call.dtype.size


def _remainder_scratch(call: Call) -> TileType:
    return usual_tile(Space.VEC, call.dtype, 2, align_up(call.tile("dst").type.cols, 64) + 64, CPU)


_pair("tadd", np.add, "a + b", dtypes=ARITHMETIC, cost=cost.ADD)
_pair("tsub", np.subtract, "a - b", dtypes=ARITHMETIC, cost=cost.ADD)
_pair("tmul", np.multiply, "a * b", dtypes=PRODUCTS, cost=cost.MUL)
_pair("tmax", np.maximum, "max(a, b)", dtypes=ARITHMETIC, cost=cost.MAX)
_pair("tmin", np.minimum, "min(a, b)", dtypes=ARITHMETIC, cost=cost.MIN)
_pair("tand", np.bitwise_and, "a & b", dtypes=everywhere(INTEGERS), cost=cost.BITWISE)
_pair("tor", np.bitwise_or, "a | b", dtypes=everywhere(INTEGERS), cost=cost.BITWISE)
_pair(
    "txor",
    np.bitwise_xor,
    "a ^ b",
    Tmp(supply=shaped_like("dst")),
    dtypes=everywhere(INTEGERS),
    checks=(scratch_holds(_like_dst),),
)
_pair(
    "tshl",
    _shift(np.left_shift),
    "a << b; for 64-bit integers a5 takes b modulo 64",
    dtypes=SHIFTS,
    scalar={**SHIFTS, A3: sized(INTEGERS, 2, 4)},
)
_pair(
    "tshr",
    _shift(np.right_shift),
    "a >> b, arithmetic for signed types; for 64-bit integers a5 takes b modulo 64",
    dtypes=SHIFTS,
    scalar={**SHIFTS, A3: sized(INTEGERS, 2, 4)},
)
_pair(
    "trem",
    remainder,
    "a - floor(a / b) * b, with the sign of b. On a5 an i64 remainder has the sign of a; a3 rounds i32 sources to f32",
    Tmp(supply=_remainder_scratch),
    dtypes=on((F32, I32), A5_QUOTIENTS),
    attrs=(precision("rem"),),
    checks=(scratch_holds(_remainder_row),),
)
_pair(
    "tfmod",
    np.fmod,
    "a - trunc(a / b) * b, with the sign of a",
    dtypes=on((F32,), (*FLOATS, *sized(INTEGERS, 2, 4))),
    attrs=(precision("fmod"),),
)
_pair(
    "tpow",
    power,
    "a to the power b",
    Tmp(lambda call: call.target is A3 and call.dtype.is_float, shaped_like("dst")),
    dtypes=on((F32, *INTEGERS), WIDE_SET),
    attrs=(precision("pow"),),
    checks=(scratch_holds(_like_dst),),
    generic=("a", "b", "dst", "tmp"),
)

DIVISION: dict[str, Any] = {"attrs": (precision("div"),), "cost": cost.DIV}
_entry("tdiv", divide, "a / b; integers truncate", (In("a"), In("b")), dtypes=on(FLOATS, A5_QUOTIENTS), **DIVISION)


def _divide_with_scalar(a: Array, b: Array, *, call: Call) -> Array:
    in_place = call.args["b"] is None and call.tile("a").address == call.tile("dst").address
    if call.target is A3 and call.dtype.is_float and in_place:
        return a * call.dtype.element(1 / b).astype(np.float32)  # type: ignore[arg-type, no-any-return]
    return divide(a, b)


for _sources in ((In("a"), Scalar("b")), (Scalar("a"), In("b"))):
    _entry(
        "tdivs",
        _divide_with_scalar,
        "a / b; integers truncate. In place, a3 multiplies floats by 1 / b",
        _sources,
        dtypes=on(NUMBERS, A5_QUOTIENTS),
        **DIVISION,
    )


def _mask_bytes(call: Call) -> int:
    dst = call.tile("dst")
    return (dst.rows + 1) * align_up(ceil_div(dst.cols, 8), 32)


def _mask_rows(call: Call) -> TileType:
    kind = call.tile("dst").type
    return usual_tile(Space.VEC, UI8, kind.rows + 1, align_up(ceil_div(kind.cols, 8), 32), CPU)


_entry(
    "tprelu",
    leaky_relu,
    "a if a > 0, else a * b",
    (In("a"), In("b"), Tmp(supply=_mask_rows)),
    dtypes=everywhere(FLOATS),
    checks=(scratch_holds(_mask_bytes),),
)
_entry(
    "tlrelu",
    leaky_relu,
    "a if a > 0, else a * b",
    (In("a"), Scalar("b")),
    dtypes=everywhere(FLOATS),
    cost=cost.LEAKY_RELU,
)
_entry("taddrelu", lambda a, b: relu(a + b), "max(a + b, 0)", (In("a"), In("b")), dtypes=on((*FLOATS, I16), None))
_entry(
    "tsubrelu",
    lambda a, b: relu(a - b),
    "max(a - b, 0)",
    (In("a"), In("b")),
    dtypes=on((*FLOATS, I16), FLOATS),
    in_ir=False,
)

# Only the CPU simulator has these four.
_entry("taddc", lambda a, b, c: a + b + c, "a + b + c", (In("a"), In("b"), In("c")))
_entry("tsubc", lambda a, b, c: a - b + c, "a - b + c", (In("a"), In("b"), In("c")))
_entry("taddsc", lambda a, b, c: a + b + c, "a + b + c", (In("a"), Scalar("b"), In("c")))
_entry("tsubsc", lambda a, b, c: a - b + c, "a - b + c", (In("a"), Scalar("b"), In("c")))

FUSED: dict[str, Any] = {"dtypes": everywhere(FLOATS), "in_ir": False, "result": None}
_entry("tmuladddst", lambda a, b, dst: a * b + dst, "a * b + dst", (In("a"), In("b"), InOut()), **FUSED)
_entry("tfusedmuladd", lambda a, b, dst: a * dst + b, "a * dst + b", (In("a"), In("b"), InOut()), **FUSED)
_entry(
    "tfusedmuladdrelu", lambda a, b, dst: relu(a * dst + b), "max(a * dst + b, 0)", (In("a"), In("b"), InOut()), **FUSED
)


def _widens_at_most(call: Call) -> Iterator[Fault]:
    source, target = call.tile("a").dtype, call.tile("dst").dtype
    if source is not target and (source, target) != (F16, F32):
        yield Fault(
            "dtype",
            f"`taxpy` cannot add {source} {ref('a')} to {target} {ref('dst')}",
            "dst",
            "use one type, or f16 into f32",
        )


@instruction(
    In("a"),
    Scalar("b"),
    InOut(own_type=True),
    dtypes=everywhere(FLOATS),
    rules=(*ROW_MAJOR, _widens_at_most),
    cost=cost.MUL,
)
def taxpy(a: Array, b: Array, dst: Array) -> Array:
    """dst = dst + a * b; a may be f16 when dst is f32"""
    result: Array = dst + a * b
    return result


ONE = (In("a"),)
_entry("texp", np.exp, "e to the power a", ONE, dtypes=everywhere(FLOATS), attrs=(precision("exp"),), cost=cost.EXP)
_entry("tlog", np.log, "ln a", ONE, dtypes=everywhere(FLOATS), attrs=(precision("log"),), cost=cost.LOG)
_entry(
    "tsqrt", np.sqrt, "the square root of a", ONE, dtypes=everywhere(FLOATS), attrs=(precision("sqrt"),), cost=cost.SQRT
)
_entry("trecip", np.reciprocal, "1 / a", ONE, dtypes=everywhere(FLOATS), attrs=(precision("recip"),), cost=cost.DIV)
_entry(
    "trsqrt",
    lambda a: 1 / np.sqrt(a),
    "1 / sqrt(a), always as the precise routine gives it",
    (*ONE, Tmp()),
    dtypes=everywhere(FLOATS),
    attrs=(precision("rsqrt"),),
    generic=("a", "dst", "tmp"),
    cost=cost.RSQRT,
)
_entry("tabs", np.abs, "|a|", ONE, dtypes=on(FLOATS, (*FLOATS, I8, I16, I32)), cost=cost.ABS)
_entry("tneg", np.negative, "-a", ONE, dtypes=PRODUCTS, cost=cost.MUL)
_entry("tnot", np.invert, "~a", ONE, dtypes=everywhere(INTEGERS), cost=cost.BITWISE)
_entry("trelu", relu, "max(a, 0)", ONE, dtypes=everywhere((*FLOATS, I32)), cost=cost.RELU)
