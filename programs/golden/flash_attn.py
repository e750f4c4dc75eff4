"""The reference for flash_attn.pto."""

import numpy as np


def golden(q, k, v, DIM, **_):
    scores = q.astype(np.float64) @ k.T / np.sqrt(DIM)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return {"out": weights / weights.sum(axis=1, keepdims=True) @ v}
