"""The MX formats: groups of 32 narrow floats that share one E8M0 exponent."""

from __future__ import annotations

import numpy as np

from ptoasm.machine.dtypes import Array

GROUP = 32
BIAS = 127
NAN_EXPONENT = 0xFF
_FRACTION_BITS = 23


def shared_exponents(largest: Array, limit: float, *, round_up: bool) -> Array:
    """The biased exponent for each group's largest magnitude, where an element can hold at most `limit`.

    The OCP rule lines the two exponents up, so the largest may be clipped. With `round_up` (the NV rule) it never is.
    """
    bits = (largest * np.float32(1 / limit) if round_up else largest).view(np.int32)
    exponent, fraction = bits >> _FRACTION_BITS, bits % (1 << _FRACTION_BITS)
    if round_up:
        # Half of the smallest normal f32 is what the exponent 0 stands for.
        exponent = exponent + (fraction > np.where(exponent, 0, 1 << _FRACTION_BITS - 1))
    else:
        exponent = exponent - int(np.log2(limit))
    return np.where(np.isnan(largest), NAN_EXPONENT, np.clip(exponent, 0, NAN_EXPONENT - 1)).astype(np.uint8)


def scales(exponents: Array) -> Array:
    """The factors that E8M0 bytes stand for, as f64."""
    return np.where(exponents == NAN_EXPONENT, np.nan, np.ldexp(1.0, exponents.astype(np.int32) - BIAS))


def boxed(exponents: Array) -> Array:
    """Rows of exponents as one row of 16 x 2 boxes, as the cube reads them. Missing rows are zero."""
    padded = np.pad(exponents, ((0, -len(exponents) % 16), (0, 0)))
    return padded.reshape(len(padded) // 16, 16, -1, 2).swapaxes(1, 2).reshape(1, -1)
