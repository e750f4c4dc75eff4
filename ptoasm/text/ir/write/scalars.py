"""Writes scalar arithmetic as `arith` operations, folding only what keeps every bit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ptoasm.isa.scalars import OPERATIONS, as_type
from ptoasm.machine.dtypes import BOOL, DTYPES, F32, I32, I64, INDEX, DType
from ptoasm.program.expressions import Const, apply
from ptoasm.source.diagnostics import error
from ptoasm.text.ir.write.builder import Builder, Inexpressible, Value


def number_text(value: int | float, kind: DType) -> str:
    """A finite number with its type, which MLIR reads back as exactly this value."""
    if kind is BOOL:
        return "true" if value else "false"
    if kind.is_integer:
        return f"{value} : {kind.ir}"
    with np.errstate(over="ignore"):
        short = str(np.float32(value))
    digits, mark, exponent = (short if as_type(float(short), kind) == value else repr(float(value))).partition("e")
    return f"{digits}{'' if '.' in digits else '.0'}{mark}{exponent} : {kind.ir}"


def signless(kind: DType) -> DType:
    """The signed type of the same width, since `arith` has no unsigned types."""
    return DTYPES[f"i{kind.bits}"] if kind.kind == "u" else kind


class ScalarBuilder(Builder):
    """Adds constants, arithmetic and conversions."""

    def constant(self, number: int | float, kind: DType = INDEX) -> Value:
        number = as_type(number, kind)
        value = self.at_top(f"{number} {kind}", lambda: self._new_constant(number, kind))
        value.constant = number
        return value

    def _new_constant(self, number: int | float, kind: DType) -> Value:
        name = "cst" if kind.is_float else f"c{number}".replace("-", "_") + ("" if kind is INDEX else f"_{kind}")
        if signless(kind) is not kind:
            source, conversion = self.constant(number, signless(kind)), "builtin.unrealized_conversion_cast"
        elif math.isfinite(number):
            return self.value(self.add(f"arith.constant {number_text(number, kind)}"), kind, name)
        elif kind is F32:
            source, conversion = self._unfoldable(np.float32(number).view(np.int32).item()), "arith.bitcast"
        else:
            source, conversion = self.constant(number, F32), f"arith.{_conversion_name(F32, kind, False)}"
        return self.value(self.add(f"{conversion} ", source, f" : {source.type_text} to {kind.ir}"), kind, name)

    def _unfoldable(self, bits: int) -> Value:
        """An i32 constant that `ptoas` cannot fold, because it has been through an array.

        `ptoas` 0.80 writes an infinite constant as `Inf.0f`, which is not C++.
        """
        text, first = "!pto.local_array<1xi32>", self.constant(0)
        array = self.value(self.add(f"pto.declare_local_array -> {text}"), text, "cell")
        store = self.add("pto.local_array_set ", array, "[", first, "], ", self.constant(bits, I32), f" : {text}, i32")
        load = self.add("pto.local_array_get ", array, "[", first, f"] : {text} -> i32")
        load.needs.append(store)
        return self.value(load, I32, "bits")

    def _folded(self, op: str, args: Sequence[Value], to: DType | None) -> Value | None:
        if any(arg.constant is None for arg in args):
            return None
        folded = apply(op, *(Const(arg.constant, arg.dtype) for arg in args), to=to)
        return self.constant(folded.value, folded.type) if type(folded) is Const else None

    def compute(self, op: str, *args: Value, to: DType | None = None) -> Value:
        """The result of the scalar operation of that name."""
        if op == "select":
            return self.select(*args)
        if folded := self._folded(op, args, to):
            return folded
        if to and op in ("cast", "castu"):
            return self.cast(args[0], to, unsigned=op == "castu")
        if to and op == "bitcast":
            bits = self._conversion("arith.bitcast", self.cast(args[0], signless(args[0].dtype)), signless(to))
            return self.cast(bits, to)
        return self._simpler(op, *args) or self._operation(op, args)

    def _simpler(self, op: str, a: Value, b: Value | None = None) -> Value | None:
        """The result by other operations: fewer, or ones that the official compiler can lower."""
        kind = a.dtype
        if op == "abs" or (op == "neg" and kind.is_integer):
            opposite = self.compute("sub", zero := self.constant(0, kind), a)
            return opposite if op == "neg" else self.select(self.compute("le", a, zero), opposite, a)
        if b is None or not kind.is_integer:
            return None
        if op in ("add", "mul") and a.constant is not None:
            a, b = b, a
        if op == "mul" and b.constant == 0:
            return b
        return a if b.constant is not None and b.constant == OPERATIONS[op].neutral else None

    def _operation(self, op: str, args: Sequence[Value]) -> Value:
        kind, known = args[0].dtype, OPERATIONS[op]
        name = str(known.real if kind.is_float else known.integer)
        if name.startswith("math."):
            message = f"the official compiler has no `{op}` of a scalar that is known only at run time"
            help = f"make the value a constant, pass the result as an argument, or use `t{op}` on a tile"
            return Inexpressible(kind, error("unsupported", message, self.span, help))
        if known.compares:
            name = f"arith.cmp{'f' if kind.is_float else 'i'} {name},"
        value = self.pure(BOOL if known.compares else kind, f"{name} ", args, f" : {kind.ir}")
        value.made = (op, *args)
        return value

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        if condition.constant is not None or chosen is otherwise:
            return chosen if condition.constant else otherwise
        value = self.pure(chosen.type, "arith.select ", (condition, chosen, otherwise), f" : {chosen.type_text}")
        value.made = ("select", condition, chosen, otherwise)
        return value

    def is_option(self, selector: Value, number: int) -> Value:
        """The condition that a selector picks the option of that number."""
        if selector.type is BOOL:
            return selector if number else self.compute("xor", selector, self.constant(1, BOOL))
        return self.compute("eq", selector, self.constant(number, selector.dtype))

    def choose(self, selector: Value, options: Sequence[Value]) -> Value:
        """The value of `options[selector]`."""
        tests = [self.is_option(selector, number) for number in range(len(options))]
        # An option that was changed under this very selector is known to have its new value.
        options = [each.made[2] if each.made[:2] == ("select", test) else each for test, each in zip(tests, options)]
        numbers = [option.constant for option in options]
        evenly_spaced = None not in numbers and len({b - a for a, b in pairwise(numbers)}) == 1
        if evenly_spaced and selector.type is options[0].type is INDEX:
            return self.compute(
                "add", options[0], self.compute("mul", selector, self.constant(numbers[1] - numbers[0]))
            )
        chosen = options[0]
        for test, option in zip(tests[1:], options[1:]):
            chosen = self.select(test, option, chosen)
        return chosen

    def _conversion(self, name: str, value: Value, to: DType) -> Value:
        result = self.pure(to, f"{name} ", value, f" : {value.type_text} to {to.ir}")
        if value.dtype.is_integer and to.is_integer and value.dtype.bits == to.bits:
            result.made = ("retype", value)
        return result

    def cast(self, value: Value, to: DType, *, unsigned: bool = False) -> Value:
        source = value.dtype
        if source is to:
            return value
        if folded := self._folded("castu" if unsigned else "cast", [value], to):
            return folded
        if value.made[:1] == ("retype",) and value.made[1].type is to:
            return value.made[1]  # type: ignore[no-any-return]
        if signless(source) is not source:
            value = self._conversion("builtin.unrealized_conversion_cast", value, signless(source))
            return self.cast(value, to, unsigned=True)
        if signless(to) is not to:
            value = self.cast(value, signless(to), unsigned=unsigned)
            return self._conversion("builtin.unrealized_conversion_cast", value, to)
        unsigned |= source is BOOL
        if step := _intermediate_type(source, to):
            return self.cast(self.cast(value, step, unsigned=unsigned), to, unsigned=unsigned)
        return self._conversion(f"arith.{_conversion_name(source, to, unsigned)}", value, to)


def _intermediate_type(source: DType, to: DType) -> DType | None:
    """The type through which a conversion goes, where `arith` has no direct one that rounds as ours does."""
    if (source is INDEX and (to.is_float or to is BOOL)) or (source.is_float and to.is_integer and to is not I64):
        return I64
    return F32 if to.is_narrow_float and source is not F32 else None


def _conversion_name(source: DType, to: DType, unsigned: bool) -> str:
    if source.is_float:
        return "fptosi" if to.is_integer else "extf" if to.bits > source.bits else "truncf"
    if to.is_float:
        return "uitofp" if unsigned else "sitofp"
    if INDEX in (source, to):
        return "index_castui" if unsigned else "index_cast"
    return "trunci" if to.bits < source.bits else "extui" if unsigned else "extsi"
