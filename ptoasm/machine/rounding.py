"""Conversion between element types, in each of the hardware's rounding and saturation modes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ptoasm.machine.dtypes import F16, F32, Array, DType


def _half_away(values: Array) -> Array:
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def _to_odd(values: Array) -> Array:
    whole = np.trunc(values)
    return np.where((whole != values) & (whole % 2 == 0), whole + np.sign(values), whole)


TO_WHOLE: dict[str, Callable[[Array], Array]] = {
    "RINT": np.rint,
    "ROUND": _half_away,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "TRUNC": np.trunc,
    "ODD": _to_odd,
}


def float_format(dtype: DType) -> tuple[int, int, float]:
    """Fraction bits, the exponent of the smallest normal number, and the largest finite value."""
    import ml_dtypes

    info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    return int(info.nmant), int(info.minexp), float(info.max)


def convert(values: Array, source: DType, target: DType, mode: str = "RINT", saturate: bool = True) -> Array:
    """`values` as the target type. Floats narrower than f32 come in widened."""
    if mode == "CAST_RINT" or (mode == "ODD" and (source, target) != (F32, F16)):
        mode = "RINT" if mode == "CAST_RINT" else "NONE"
    if mode == "NONE":
        if source is target:
            return values
        mode = "TRUNC" if target.is_integer else "RINT"
    if target.is_integer:
        return _to_integer(TO_WHOLE[mode](values) if source.is_float else values, target, saturate)
    if source is target is F32:
        return TO_WHOLE[mode](values)
    if target is F32 and source.bits <= 16:
        return values.astype(np.float32, copy=False)
    return _to_float(values, target, mode, saturate)


def _to_integer(whole: Array, target: DType, saturate: bool) -> Array:
    if whole.dtype.kind in "iu":
        if saturate:
            own = np.iinfo(whole.dtype)
            whole = np.clip(whole, max(target.low, own.min), min(target.high, own.max))
        return whole.astype(target.numpy)
    whole = whole.astype(np.float64)
    if not saturate:
        low_bits = np.fmod(np.where(np.isfinite(whole), whole, 0), 2.0**64)
        magnitude = np.abs(low_bits).astype(np.uint64)
        return np.where(low_bits < 0, -magnitude, magnitude).astype(target.numpy)
    result: Array = np.clip(np.where(np.isnan(whole), 0, whole), target.low, target.high).astype(target.numpy)
    if target.bits == 64:  # The largest value is no float, so clipping overshoots it.
        result[whole >= target.high] = target.high
    return result


def _to_float(values: Array, target: DType, mode: str, saturate: bool) -> Array:
    fraction_bits, lowest_exponent, largest = float_format(target)
    # bf16 has the range of f32, and no source clamps on the way to it.
    clamp = saturate and largest < 1e38
    if values.dtype != np.float32 or mode != "RINT":
        exact = _without_double_rounding(values) if values.dtype.kind in "iu" else values.astype(np.float64)
        unit = np.maximum(np.frexp(exact)[1] - 1, lowest_exponent) - fraction_bits
        rounded = np.ldexp(TO_WHOLE[mode](np.ldexp(exact, -unit)), unit)
        # Rounding towards zero never makes an infinity.
        top = largest if mode in ("TRUNC", "FLOOR", "ODD") else np.inf
        bottom = -largest if mode in ("TRUNC", "CEIL", "ODD") else -np.inf
        values = np.where(np.isfinite(exact), np.clip(rounded, bottom, top), exact).astype(np.float32)
    if clamp and not (-largest <= values.min() and values.max() <= largest):
        values = np.clip(values, -largest, largest)
    return values.astype(target.numpy)


def _without_double_rounding(integers: Array) -> Array:
    """The integers as f64. Bits that f64 cannot hold are folded into one sticky bit, far below what any target keeps."""
    if integers.dtype.itemsize < 8:
        return integers.astype(np.float64)
    sticky = (integers & ~integers.dtype.type(0x7FF)) | ((integers & 0x7FF) != 0).astype(integers.dtype) << 11
    return np.where(np.abs(integers.astype(np.float64)) >= 2.0**53, sticky, integers).astype(np.float64)
