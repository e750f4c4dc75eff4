"""The reference for gated_attn.pto. bf16 tensors arrive as float32, and the result must match bit for bit."""

import numpy as np

RTOL = ATOL = 0


def round_to_bf16(values):
    """To nearest, with ties to even: bf16 is the upper half of a float32."""
    bits = values.view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return np.where(np.isnan(values), values, rounded.view(np.float32))


def golden(cmp, sel, win, gate, **_):
    return {"out": round_to_bf16((cmp * gate[..., 0:1] + sel * gate[..., 1:2]) + win * gate[..., 2:3])}
