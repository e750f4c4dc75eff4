"""What the entries share: reading masks, moving lanes, and the rules about types that most operations have."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ptoasm.isa.entry import Fault
from ptoasm.isa.micro.entry import Rule, Signature
from ptoasm.machine.dtypes import BF16, F16, F32, I8, I16, I32, I64, UI8, UI16, UI32, UI64, Array, DType, widen
from ptoasm.machine.registers import MaskType, RegisterType, mask_of
from ptoasm.source.diagnostics import Severity

FLOATS = (F16, BF16, F32)
WIDE_INTEGERS = (I16, I32, I64, UI16, UI32, UI64)
INTEGERS = (I8, UI8, *WIDE_INTEGERS)
NUMBERS = (*INTEGERS, *FLOATS)
WORDS = (I32, UI32)


def active(mask: Array, lanes: int) -> Array:
    """Which of so many lanes a mask has on."""
    return mask[:, :: mask.shape[1] // lanes]


def all_on(on: Array) -> bool:
    # One mask for all executions comes as a row that is broadcast.
    return bool((on if on.strides[0] else on[:1]).all())


def masked(values: Array, mask: Array | None, otherwise: Array | None = None) -> Array:
    """The values, with zeros or `otherwise` in the lanes that are off."""
    if mask is None or all_on(on := active(mask, values.shape[1])):
        return values
    return np.where(on, values, np.zeros((), values.dtype) if otherwise is None else otherwise)


def as_mask(on: Array, kind: MaskType) -> Array:
    """A truth value for each lane, as the bits of a mask."""
    return spaced(on, kind.bits // on.shape[1])


def spaced(values: Array, every: int, first: int = 0) -> Array:
    """The values in every n-th lane, with zeros between."""
    if every == 1:
        return values
    result = np.zeros((len(values), values.shape[1] * every), values.dtype)
    result[:, first::every] = values
    return result


def in_low_lanes(values: Array, lanes: int, first: int = 0) -> Array:
    """The values from lane `first` on, with zeros around."""
    result = np.zeros((len(values), lanes), values.dtype)
    result[:, first : first + values.shape[1]] = values
    return result


def interleaved(*parts: Array) -> Array:
    return np.stack(parts, -1).reshape(len(parts[0]), -1)


def halves(values: Array) -> tuple[Array, Array]:
    middle = values.shape[1] // 2
    return values[:, :middle], values[:, middle:]


def retyped(values: Array, dtype: Any) -> Array:
    """The same bytes as other elements."""
    result: Array = (values if values.strides[-1] == values.itemsize else values.copy()).view(dtype)
    return result


def as_unsigned(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def as_signed(values: Array) -> Array:
    return values.view(f"i{values.itemsize}")


def as_elements(numbers: Array, dtype: DType) -> Array:
    """A column of scalars as elements: integers wrap, and floats go through the scalar unit's f32."""
    return (numbers.astype(np.float32) if dtype.kind == "f" else numbers).astype(dtype.numpy)


def computable(values: Array, dtype: DType) -> Array:
    return widen(values) if dtype.is_narrow_float else values


def first_lanes(counts: Array, lanes: int) -> Array:
    on: Array = np.arange(lanes) < counts
    return on


def same_type(*names: str) -> Rule:
    """The rule that these operands have one type."""

    def rule(s: Signature) -> Iterator[Fault]:
        first, *others = (name for name in names if isinstance(s.types.get(name), RegisterType | MaskType))
        for name in others:
            if s.types[name] != s.types[first]:
                message = f"`{{{first}}}` is {s.types[first]}, but `{{{name}}}` is {s.types[name]}"
                yield Fault("dtype", message, name, f"`{s.op.name}` takes them of one type")

    return rule


def mask_fits(register: str | None, mask: str = "mask") -> Rule:
    """The rule that the mask is made for the lanes of this operand, or with None of the result."""

    def rule(s: Signature) -> Iterator[Fault]:
        governed = s.types[register] if register else s.result
        if mask in s.types and s.types[mask] != (wanted := mask_of(governed)):
            message = f"`{{{mask}}}` is {s.types[mask]}, but {governed} needs {wanted}"
            # A real mask has a bit for each byte, so the chip takes one of any width.
            severity: Severity = "error" if wanted.virtual else "warning"
            yield Fault("dtype", message, mask, "make the mask for lanes of that width", severity)

    return rule


def keeps_type(operand: str) -> Rule:
    """The rule that the first result has this operand's type."""

    def rule(s: Signature) -> Iterator[Fault]:
        if s.result != s.types[operand]:
            yield Fault("dtype", f"`{s.op.name}` gives {s.types[operand]} here, not {s.result}", operand)

    return rule
