"""The reference for pse_attn_varlen.pto."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np

# By its path, so that this file works however it is loaded.
shared = runpy.run_path(str(Path(__file__).with_name("attention.py")))
attention, position_bias = shared["attention"], shared["position_bias"]


def inputs(rng, B, T1, T2, PSE_B):
    """Sequences of different lengths that fit the tensors. Those that share a bias have one length."""
    lens = np.resize(rng.integers(1, max(min(T1, T2) // B, 1) + 1, PSE_B), B)
    return {"q_lens": lens, "kv_lens": lens}


def golden(q, k, v, q_lens, kv_lens, pse, slopes, scale, B, G, H, PSE_B, PSE_LAYOUT, **switches):
    q_starts, kv_starts = (np.cumsum([0, *lens]) for lens in (q_lens, kv_lens))
    pse_rows = np.ones(B, int) if PSE_LAYOUT == 1 else q_lens.astype(int)
    pse_starts = np.cumsum([0, *(H * pse_rows * kv_lens)])

    def packed(b, h, i, j):
        return pse.reshape(-1)[pse_starts[b % PSE_B] + (h * pse_rows[b] + i % pse_rows[b]) * kv_lens[b] + j]

    def compressed(b, h, i, j):
        # Any window on the right diagonal would do for a true bias. Taking the kernel's makes random numbers match too.
        rows, cols = pse.shape[2:]
        down, across = i % switches["BLOCK_Q"], j % switches["BLOCK_K"]
        below = (i - down) - (j - across) - (cols - rows)
        return pse[b % PSE_B, h, np.maximum(below, 0) + down, np.minimum(np.maximum(-below, 0) + across, cols - 1)]

    stored = compressed if switches["ALIBI_ROWS"] else packed
    out = np.zeros(q.shape)
    for b, h in np.ndindex(B, H):
        queries, keys = slice(*q_starts[b : b + 2]), slice(*kv_starts[b : b + 2])
        adjust = position_bias(partial(stored, b, h), slopes[b % len(slopes), h], scale, **switches)
        out[queries, h] = attention(q[queries, h], k[keys, h // G], v[keys, h // G], adjust)
    return {"out": out}
