"""The formats that NumPy cannot compute in, as tables of values: HiFloat8, and the pairs of 4-bit numbers."""

from __future__ import annotations

from functools import cache

import numpy as np

from ptoasm.machine.dtypes import F4E1M2, F4E2M1, HIF8, Array, DType, widen

HIF8_NAN, HIF8_INFINITY = 0x80, 0x6F
_FP4_MAGNITUDES = {F4E2M1: (0, 0.5, 1, 1.5, 2, 3, 4, 6), F4E1M2: (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75)}


def _hif8_magnitude(code: int) -> float:
    """The value of a HiFloat8 code without its sign.

    A prefix gives the exponent's width. The exponent is a sign and a size whose leading 1 is implied.
    """
    if code < 8:
        return 2.0 ** (code - 23) if code else 0.0
    width = code // 32 + 1 if code >= 32 else code // 16
    fraction_bits = min(3, 5 - width)
    fraction, field = code % (1 << fraction_bits), code >> fraction_bits
    exponent = 0
    if width:
        top = 1 << width - 1
        exponent = (top | field % top) * (-1 if field & top else 1)
    return 2.0**exponent * (1 + fraction / (1 << fraction_bits))


@cache
def magnitudes(dtype: DType) -> Array:
    """The value of each code without a sign bit. HiFloat8's infinity has the value that its bits would stand for."""
    return np.array([_hif8_magnitude(code) for code in range(128)] if dtype is HIF8 else _FP4_MAGNITUDES[dtype])


@cache
def _values(dtype: DType) -> Array:
    if not dtype.is_float:
        return np.array([*range(8), *range(-8, 0)], np.float32)
    table = np.concatenate((magnitudes(dtype), -magnitudes(dtype))).astype(np.float32)
    if dtype is HIF8:
        table[[HIF8_NAN, HIF8_INFINITY, 0x80 | HIF8_INFINITY]] = np.nan, np.inf, -np.inf
    return table


def decode(stored: Array, dtype: DType, axis: int = -1) -> Array:
    """Elements of any narrow type as f32. A pair becomes two neighbours along `axis`, its low half first."""
    if dtype.kind != "x":
        return widen(stored)
    if dtype.lanes == 2:
        stored = np.moveaxis(stored, axis, -1)
        halves = np.stack((stored & 15, stored >> 4), -1).reshape(*stored.shape[:-1], -1)
        stored = np.moveaxis(halves, -1, axis)
    values: Array = _values(dtype)[stored]
    return values


def paired(codes: Array) -> Array:
    """Packs 4-bit codes two to a byte along the last axis. A last code without a partner is dropped."""
    nibbles = codes[..., : codes.shape[-1] // 2 * 2].astype(np.uint8) & 15
    pairs: Array = nibbles[..., ::2] | nibbles[..., 1::2] << 4
    return pairs
