"""Making and combining masks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ptoasm.isa.entry import Attr
from ptoasm.isa.micro.arithmetic import PMODE
from ptoasm.isa.micro.entry import STATED, Signature, always, choice, define, like, operation
from ptoasm.isa.micro.lanes import as_mask, first_lanes, halves, in_low_lanes, interleaved, retyped, same_type, spaced
from ptoasm.machine.dtypes import I32, Array
from ptoasm.machine.registers import REGISTER_BYTES, MaskType

_NAMED = ("PAT_ALL", "PAT_ALLF", "PAT_H", "PAT_Q", "PAT_M3", "PAT_M4")
PATTERN = choice("pattern", (*_NAMED, *(f"PAT_VL{n}" for n in range(1, REGISTER_BYTES + 1))), required=True)
HALF = choice("part", ("LOWER", "HIGHER"), required=True)
GROUP = Attr("group", 0)
_PATTERNS = "PAT_ALL, PAT_ALLF (none), PAT_VLn (the first n), PAT_H and PAT_Q (the low half or quarter), or PAT_M3 and PAT_M4 (every third or fourth)"


def _pattern(s: Signature) -> Array:
    lanes = s.result.lanes // (s.attrs.get("group") or 1)
    name, lane = s["pattern"].removeprefix("PAT_"), np.arange(s.result.lanes)[None] % lanes
    if name[0] == "M":
        return as_mask(lane % int(name[1]) == 0, s.result)
    counts = {"ALL": lanes, "ALLF": 0, "H": lanes // 2, "Q": lanes // 4}
    return as_mask(lane < (counts[name] if name in counts else int(name[2:])), s.result)


def _tail(s: Signature, count: Array) -> Array:
    # A real mask is made from an unsigned count.
    return as_mask(first_lanes(count if s.result.virtual else count & 0xFFFFFFFF, s.result.lanes), s.result)


def _remaining(s: Signature, count: int) -> tuple[int]:
    return (I32.wrap(max((count if s.result.virtual else count & 0xFFFFFFFF) - s.result.lanes, 0)),)


def _tail_of_trip(s: Signature, trip: Array, bound: Array) -> Array:
    return as_mask(first_lanes(bound - (trip & 0xFFFF) * s.result.lanes, s.result.lanes), s.result)


def _for_width(size: int) -> None:
    """Defines the operations whose names end in the width of a lane."""
    suffix, kind = f"_b{8 * size}", always(MaskType(REGISTER_BYTES // size))

    def interleave(s: Signature, a: Array, b: Array) -> tuple[Array, Array]:
        return halves(interleaved(retyped(a, f"u{size}"), retyped(b, f"u{size}")).view(bool))

    def deinterleave(s: Signature, a: Array, b: Array) -> tuple[Array, ...]:
        both = retyped(np.concatenate((a, b), 1), f"u{size}")
        return tuple(retyped(both[:, first::2], bool) for first in (0, 1))

    for name in ("pset", "pge"):
        define(name + suffix, '"pattern"', f"the mask {_PATTERNS}", kind, body=_pattern, attrs=(PATTERN,))
    summary = "a mask of the first `count` lanes, and the count that is left for the next register"
    define(f"plt{suffix}", "count:i32", summary, kind, always(I32), body=_tail, scalars=_remaining)
    summary = "a mask of the lanes of register number `trip` that lie below element `bound`"
    define(f"pltm{suffix}", "trip:i16, bound:i32", summary, kind, body=_tail_of_trip)
    summary = "the lanes of a and b in turn, as two masks"
    define(f"pintlv{suffix}", "a:mask, b:mask", summary, kind, kind, body=interleave)
    summary = "the even lanes of a and then of b, and their odd lanes"
    define(f"pdintlv{suffix}", "a:mask, b:mask", summary, kind, kind, body=deinterleave)


for _size in (1, 2, 4):
    _for_width(_size)


def _logic(word: str, combine: Callable[[Array, Array], Array], summary: str) -> None:
    def body(s: Signature, a: Array, b: Array, mask: Array | None) -> Array:
        return combine(a, b) if mask is None else combine(a, b) & mask

    facts: dict[str, Any] = {"body": body, "rules": (lambda s: same_type("a", "b")(s) if s.op.is_virtual else (),)}
    define(f"p{word}", "a:mask, b:mask, mask:mask", f"{summary}, where the mask is on", like("a"), **facts)
    define(f"vmi.v{word}", "a:mask, b:mask", summary, like("a"), attrs=(PMODE,), **facts)
    define(f"vmi.mask_{word}", "a:mask, b:mask", summary, like("a"), **facts)


_logic("and", np.logical_and, "a and b")
_logic("or", np.logical_or, "a or b")
_logic("xor", np.logical_xor, "a or b, but not both")


@operation("a:mask", like("a"), name="vmi.mask_not")
@operation("a:mask", like("a"), name="vmi.vnot", attrs=(PMODE,))
@operation("a:mask, mask:mask", like("a"))
def pnot(s: Signature, a: Array, mask: Array | None) -> Array:
    """not a, where any mask is on"""
    return ~a if mask is None else ~a & mask


@operation("a:mask, b:mask, mask:mask", like("a"))
def psel(s: Signature, a: Array, b: Array, mask: Array) -> Array:
    """a where the mask is on, else b"""
    return np.where(mask, a, b)


@operation('a:mask, "part"', lambda s: MaskType(min(s.types["a"].lanes * 2, REGISTER_BYTES)), attrs=(HALF,))
def ppack(s: Signature, a: Array) -> Array:
    """every second bit of a, in one half of the result"""
    return in_low_lanes(a[:, ::2], REGISTER_BYTES, REGISTER_BYTES // 2 if s["part"] == "HIGHER" else 0)


@operation('a:mask, "part"', lambda s: MaskType(max(s.types["a"].lanes // 2, 64)), attrs=(HALF,))
def punpack(s: Signature, a: Array) -> Array:
    """one half of a, in every second bit of the result"""
    return spaced(halves(a)[s["part"] == "HIGHER"], 2)


@operation("a:mask", STATED, cycles=0, latency=0)
def pbitcast(s: Signature, a: Array) -> Array:
    """the same bits, as a mask for lanes of another width"""
    return a


for _name in ("vmi.pset", "vmi.pge"):
    define(_name, '"pattern"', f"in each group, {_PATTERNS}", STATED, body=_pattern, attrs=(PATTERN, GROUP))
define("vmi.create_mask", "count:index", "a mask of the first `count` lanes", STATED, body=_tail)
define(
    "vmi.plt",
    "count:i32",
    "a mask of the first `count` lanes, and the count that is left",
    STATED,
    always(I32),
    body=_tail,
    scalars=_remaining,
)


@operation(
    "count:index",
    lambda s: MaskType(s["num_groups"] * s["group_size"], virtual=True),
    name="vmi.create_group_mask",
    attrs=(Attr("num_groups", 0, required=True), Attr("group_size", 0, required=True)),
)
def _group_mask(s: Signature, count: Array) -> Array:
    """a mask of the first `count` lanes of each group"""
    on: Array = np.arange(s.result.lanes) % s["group_size"] < count
    return on


@operation("", STATED, name="vmi.constant_mask", attrs=(Attr("value", (), required=True),))
def _constant_mask(s: Signature) -> Array:
    """the mask that `value` lists"""
    return np.broadcast_to(np.array(s["value"], bool), (1, s.result.lanes))
