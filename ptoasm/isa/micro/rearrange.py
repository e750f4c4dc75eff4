"""Filling registers, and moving lanes within them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ptoasm.isa.entry import Attr
from ptoasm.isa.micro.arithmetic import PMODE
from ptoasm.isa.micro.entry import STATED, Inference, Signature, choice, define, like, operation, taking
from ptoasm.isa.micro.lanes import (
    INTEGERS,
    active,
    as_elements,
    as_signed,
    as_unsigned,
    halves,
    in_low_lanes,
    interleaved,
    keeps_type,
    mask_fits,
    masked,
    same_type,
)
from ptoasm.isa.micro.masks import GROUP, HALF
from ptoasm.machine.dtypes import DTYPES, F32, F64, I32, INDEX, Array
from ptoasm.machine.registers import register_of

_ORDER = choice("order", ("ASC", "DESC"))


def _holding(operand: str) -> Inference:
    """A register of the scalar's type. A bare number is an i32 or an f32."""
    return lambda s: register_of({INDEX: I32, F64: F32}.get(s.types[operand], s.types[operand]))


def _resized(factor: float, kind: str | None = None) -> Inference:
    def infer(s: Signature) -> Any:
        dtype = s.types["a"].dtype
        return register_of(DTYPES[f"{'ui' if (kind or dtype.kind) == 'u' else 'i'}{int(dtype.bits * factor)}"])

    return infer


@operation("value:num", STATED, name="vmi.broadcast")
@operation("value:num", STATED, name="vmi.vbrc")
@operation("value:num, mask:mask", _holding("value"), name="vdup", attrs=(choice("position", ("LOWEST",)),))
@operation("value:num", _holding("value"))
def vbr(s: Signature, value: Array, mask: Array | None) -> Array:
    """the scalar in every lane"""
    dtype = s.result.dtype
    # An integer that fills a register of floats of its own width gives their bits.
    as_bits = dtype.is_float and s.types["value"].is_integer and s.types["value"].bits == dtype.bits
    elements = value.astype(f"u{dtype.size}").view(dtype.numpy) if as_bits else as_elements(value, dtype)
    return masked(elements.repeat(s.result.lanes, 1), mask)


@operation(
    "a:reg, mask:mask",
    like("a"),
    attrs=(choice("position", ("LOWEST", "HIGHEST")),),
    rules=(keeps_type("a"), mask_fits("a")),
)
def vdup(s: Signature, a: Array, mask: Array) -> Array:
    """the lowest or the highest lane of a, in every lane"""
    return masked((a[:, -1:] if s["position"] == "HIGHEST" else a[:, :1]).repeat(a.shape[1], 1), mask)


@operation("a:reg", STATED, name="vmi.group_broadcast", attrs=(Attr("num_groups", 0),))
@operation("a:reg", STATED, name="vmi.broadcast")
@operation("a:reg", STATED, name="vmi.vbrc", attrs=(GROUP,))
def _spread(s: Signature, a: Array) -> Array:
    """lane g of a, in every lane of group g"""
    groups = s.attrs.get("group") or s.attrs.get("num_groups") or 1
    return a[:, :groups].repeat(s.result.lanes // groups, 1)


@operation("start:num", STATED, name="vmi.group_iota", attrs=(_ORDER, GROUP))
@operation("start:num", STATED, name="vmi.iota", attrs=(_ORDER,))
@operation("start:num", STATED, name="vmi.vci", attrs=(_ORDER, GROUP))
@operation("start:num", _holding("start"), attrs=(_ORDER,))
def vci(s: Signature, start: Array) -> Array:
    """`start` plus the lane's number, or with DESC minus it"""
    lanes = s.result.lanes
    steps = np.arange(lanes) % (lanes // (s.attrs.get("group") or 1))
    return as_elements(start - steps if s["order"] == "DESC" else start + steps, s.result.dtype)


@operation("", STATED, name="vmi.constant", attrs=(Attr("value", (), required=True),))
def _constant(s: Signature) -> Array:
    """the lanes that `value` lists"""
    return np.broadcast_to(as_elements(np.array(s["value"]), s.result.dtype), (1, s.result.lanes))


_PAIR: dict[str, Any] = {"rules": (same_type("a", "b"), keeps_type("a")), "spreads": "moves"}


@operation("a:reg, b:reg, mask:mask", like("a"), like("a"), name="vmi.vintlv", attrs=(PMODE,), **_PAIR)
@operation("a:reg, b:reg", like("a"), like("a"), **_PAIR)
def vintlv(s: Signature, a: Array, b: Array, mask: Array | None) -> tuple[Array, Array]:
    """the lanes of a and b in turn, as two registers"""
    low, high = halves(interleaved(a, b))
    return masked(low, mask), masked(high, mask)


@operation("a:reg, b:reg, mask:mask", like("a"), like("a"), name="vmi.vdintlv", attrs=(PMODE,), **_PAIR)
@operation("a:reg, b:reg", like("a"), like("a"), **_PAIR)
def vdintlv(s: Signature, a: Array, b: Array, mask: Array | None) -> tuple[Array, Array]:
    """the even lanes of a and then of b, and their odd lanes"""
    both = np.concatenate((a, b), 1)
    return masked(both[:, ::2], mask), masked(both[:, 1::2], mask)


def _one_half(whole: Any) -> None:
    def body(s: Signature, a: Array, b: Array) -> Any:
        return whole(s, a, b, None)[s["part"] == "HIGHER"]

    summary = f"one of the two results of `{whole.__name__}`"
    define(f"{whole.__name__}v2", 'a:reg, b:reg, "part"', summary, like("a"), body=body, attrs=(HALF,), **_PAIR)


_one_half(vintlv)
_one_half(vdintlv)


def _channels(count: int) -> None:
    names = "abcd"[:count]
    define(
        "vmi.channel_split",
        "a:reg",
        f"the lanes of a, dealt out in turn to {count} registers",
        *[lambda s: replace(s.types["a"], lanes=s.types["a"].lanes // count)] * count,
        body=lambda s, a: tuple(a[:, first::count] for first in range(count)),
        spreads="moves",
    )
    define(
        "vmi.channel_merge",
        ", ".join(f"{name}:reg" for name in names),
        f"the lanes of {count} registers in turn",
        lambda s: replace(s.types["a"], lanes=s.types["a"].lanes * count),
        body=taking(names, lambda s, *parts: interleaved(*parts)),
        rules=(same_type(*names),),
        spreads="moves",
    )


_channels(2)
_channels(4)


@operation(
    "a:reg",
    lambda s: replace(s.types["a"], lanes=len(s["indices"])),
    name="vmi.shuffle",
    attrs=(Attr("indices", (), required=True),),
    spreads="moves",
)
def _shuffle(s: Signature, a: Array) -> Array:
    """the lanes of a that `indices` lists"""
    return a[:, list(s["indices"])]


@operation("a:reg, lanes:reg", like("a"), name="vmi.vselr")
@operation("a:reg, lanes:reg", like("a"))
def vselr(s: Signature, a: Array, lanes: Array) -> Array:
    """in each lane, the lane of a that `lanes` names there"""
    return np.take_along_axis(a, as_unsigned(lanes).astype(np.intp) % a.shape[1], 1)


def squeezed(a: Array, mask: Array) -> Array:
    order = np.argsort(~active(mask, a.shape[1]), 1, kind="stable")
    return np.take_along_axis(masked(a, mask), order, 1)


def _kept_bytes(s: Signature, mask: Array) -> Array:
    count: Array = active(mask, s.result.lanes).sum(1, keepdims=True) * s.size("a")
    return count


@operation("a:reg, mask:mask", like("a"), name="vmi.compress", rules=(mask_fits("a"),))
@operation("a:reg, mask:mask", like("a"), rules=(mask_fits("a"),), sets={"squeezed_bytes": _kept_bytes})
def vsqz(s: Signature, a: Array, mask: Array) -> Array:
    """the lanes that are on, moved together to the front"""
    return squeezed(a, mask)


@operation("mask:mask", STATED, name="vmi.active_prefix_index")
@operation("a:reg, mask:mask", like("a"), dtypes=INTEGERS)
def vusqz(s: Signature, mask: Array) -> Array:
    """in each lane, how many lanes below it are on"""
    on = active(mask, s.result.lanes)
    counts: Array = (on.cumsum(1) - on).astype(s.result.dtype.numpy)
    return counts


@operation('a:reg, "part"', _resized(0.5, "u"), attrs=(HALF,), dtypes=INTEGERS)
def vpack(s: Signature, a: Array) -> Array:
    """the low half of each lane's bits, in one half of the result"""
    return in_low_lanes(a.astype(s.result.dtype.numpy), 2 * a.shape[1], a.shape[1] if s["part"] == "HIGHER" else 0)


def _unpack(name: str, read: Any, how: str) -> None:
    def body(s: Signature, a: Array, part: Array) -> Array:
        low, high = halves(read(a))
        return np.where(part != 0, high, low).astype(s.result.dtype.numpy)

    summary = f"half 0 or 1 of a, {how} to twice the width"
    define(name, "a:reg, ~part:index", summary, _resized(2), body=body, dtypes=INTEGERS)


_unpack("vsunpack", as_signed, "sign-extended")
_unpack("vzunpack", as_unsigned, "zero-extended")
