"""The reference for flash_attn_online.pto."""

import runpy
from pathlib import Path

import numpy as np

# By its path, so that this file works however it is loaded.
shared = runpy.run_path(str(Path(__file__).with_name("attention.py")))
attention = shared["attention"]


def golden(q, k, v, B, H, S, D, **_):
    q, k, v = (x.reshape(B, S, H, D) for x in (q, k, v))
    out = np.empty(q.shape)
    for b, h in np.ndindex(B, H):
        out[b, :, h] = attention(q[b, :, h], k[b, :, h], v[b, :, h])
    return {"out": out.reshape(B * S, H * D)}
