"""The reference for flash_attn_online.pto."""

import numpy as np
from attention import attention


def golden(q, k, v, B, H, S, D):
    q, k, v = (x.reshape(B, S, H, D) for x in (q, k, v))
    out = np.empty(q.shape)
    for b, h in np.ndindex(B, H):
        out[b, :, h] = attention(q[b, :, h], k[b, :, h], v[b, :, h])
    return {"out": out.reshape(B * S, H * D)}
