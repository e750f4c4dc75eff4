"""Folding the lanes of a register."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ptoasm.isa.entry import Attr
from ptoasm.isa.micro.arithmetic import PMODE, operand_values
from ptoasm.isa.micro.entry import Signature, define, like, mask_for, operation
from ptoasm.isa.micro.lanes import NUMBERS, active, as_mask, as_unsigned, in_low_lanes, mask_fits, masked
from ptoasm.isa.micro.masks import GROUP
from ptoasm.machine.dtypes import DTYPES, F16, F32, I16, UI16, Array
from ptoasm.machine.registers import REGISTER_BYTES, register_of
from ptoasm.machine.targets import BLOCK_BYTES

_FOLDS: dict[str, tuple[np.ufunc, str]] = {
    "add": (np.add, "sum"),
    "max": (np.maximum, "largest"),
    "min": (np.minimum, "smallest"),
}
_FOLD: dict[str, Any] = {"dtypes": NUMBERS, "rules": (mask_fits("a"),), "spreads": "fold"}
_REASSOC = Attr("reassoc", False)


def _participants(s: Signature, a: Array, mask: Array, combine: np.ufunc) -> Array:
    """The lanes, with a value that changes nothing in those that are off."""
    (values,) = operand_values(s, ["a"], (a,), by_sign=True)
    low, high = (
        (-np.inf, np.inf) if values.dtype.kind == "f" else (np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
    )
    return masked(
        values, mask, np.array(low if combine is np.maximum else high if combine is np.minimum else 0, values.dtype)
    )


def _folded(s: Signature, a: Array, mask: Array, combine: np.ufunc, groups: int) -> Array:
    values = _participants(s, a, mask, combine).reshape(len(a), groups, -1)
    return in_low_lanes(combine.reduce(values, 2).astype(s.result.dtype.numpy), s.result.lanes)


def _sum_type(s: Signature) -> Any:
    kind = s.types["a"]
    if kind.dtype.is_integer and kind.dtype.bits < 32:
        return register_of(DTYPES[kind.dtype.name.replace(str(kind.dtype.bits), str(2 * kind.dtype.bits))], kind.signed)
    return kind


@operation("a:reg, mask:mask", _sum_type, **_FOLD)
def vcadd(s: Signature, a: Array, mask: Array) -> Array:
    """the sum of the lanes that are on, in lane 0. Integers of 8 and 16 bits are summed at twice the width"""
    return _folded(s, a, mask, np.add, 1)


@operation("a:reg, mask:mask", like("a"), dtypes=(F16, F32), rules=(mask_fits("a"),))
def vcpadd(s: Signature, a: Array, mask: Array) -> Array:
    """the sum of each pair of neighbouring lanes, in the low half"""
    return _folded(s, a, mask, np.add, a.shape[1] // 2)


def _extremes(word: str) -> None:
    combine, what = _FOLDS[word]

    def with_position(s: Signature, a: Array, mask: Array) -> Array:
        values = _participants(s, a, mask, combine)
        position = (values.argmax if word == "max" else values.argmin)(1)
        result = np.zeros(a.shape, a.dtype)
        result[:, 0] = values[np.arange(len(a)), position]
        as_unsigned(result)[:, 1] = position
        return result

    def with_mask(s: Signature, a: Array, mask: Array) -> tuple[Array, Array]:
        result = _folded(s, a, mask, combine, 1)
        return result, as_mask((a == result[:, :1]) & active(mask, a.shape[1]), s.results[1])

    summary = f"the {what} of the lanes that are on, in lane 0"
    operands = "a:reg, mask:mask"
    define(
        f"vc{word}", operands, f"{summary}, and its first position in lane 1", like("a"), body=with_position, **_FOLD
    )
    summary += ", and a mask of the lanes that hold it"
    define(f"vcb{word}", operands, summary, like("a"), mask_for("a"), body=with_mask, **_FOLD)


def _groups(word: str) -> None:
    combine, what = _FOLDS[word]

    def by_block(s: Signature, a: Array, mask: Array) -> Array:
        blocks = REGISTER_BYTES // BLOCK_BYTES
        if word == "add" and s.result.dtype in (I16, UI16):
            sums = _participants(s, a, mask, combine).reshape(len(a), blocks, -1).sum(2)
            return in_low_lanes(sums.astype(np.int32), s.result.lanes // 2)
        return _folded(s, a, mask, combine, blocks)

    def by_group(s: Signature, a: Array, mask: Array) -> Array:
        return _folded(s, a, mask, combine, count(s))

    def count(s: Signature) -> int:
        return s.attrs.get("group") or s.attrs.get("num_groups") or 1

    def compact(s: Signature) -> Any:
        return replace(s.types["a"], lanes=count(s))

    operands = "a:reg, mask:mask"
    summary = f"the {what} of the lanes that are on in each 32-byte block, in lanes 0 to 7"
    summary += ". Sums of 16-bit integers have 32 bits, and take two lanes each" * (word == "add")
    define(
        f"vcg{word}",
        operands,
        summary,
        like("a"),
        body=by_block,
        groups=lambda s: REGISTER_BYTES // BLOCK_BYTES,
        **_FOLD,
    )
    summary = f"the {what} of the lanes that are on, for each of `group` equal groups"
    define(
        f"vmi.vc{word}",
        operands,
        summary,
        compact,
        body=by_group,
        groups=count,
        attrs=(GROUP, _REASSOC, PMODE),
        **_FOLD,
    )
    for name in (f"vmi.{stem}reduce_{word}{kind}" for stem in ("", "group_") for kind in "fi"):
        attrs = (Attr("num_groups", 0), _REASSOC)
        define(
            name,
            operands,
            f"an older name of `vmi.vc{word}`",
            compact,
            body=by_group,
            groups=count,
            attrs=attrs,
            **_FOLD,
        )


for _word in _FOLDS:
    _groups(_word)
_extremes("max")
_extremes("min")


def _histogram(letter: str, what: str) -> None:
    def body(s: Signature, acc: Array, a: Array, mask: Array, half: Array | None) -> Array:
        bins = as_unsigned(a) + 256 * np.arange(len(a))[:, None]
        counts = np.bincount(bins[active(mask, a.shape[1])], minlength=256 * len(a)).reshape(-1, 256)
        wanted = np.arange(acc.shape[1])[None] + (0 if half is None else (half & 1) * 128)
        result: Array = acc + np.take_along_axis(counts.cumsum(1) if letter == "c" else counts, wanted, 1).astype(
            acc.dtype
        )
        return result

    summary = f"acc + for each bin, how many bytes of a are on and {what}"
    facts: dict[str, Any] = {"body": body, "dtypes": (I16, UI16), "rules": (mask_fits("a"),)}
    operands = "acc:reg, a:reg, mask:mask"
    define(
        f"{letter}histv2", f"{operands}, half:i32", f"{summary}; `half` 1 means bins 128 to 255", like("acc"), **facts
    )
    define(f"vmi.v{letter}hist", operands, summary, like("acc"), **facts)


_histogram("c", "at most its number")
_histogram("d", "equal its number")
