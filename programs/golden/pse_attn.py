"""The reference for pse_attn.pto."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np

# By its path, so that this file works however it is loaded.
shared = runpy.run_path(str(Path(__file__).with_name("attention.py")))
attention, position_bias = shared["attention"], shared["position_bias"]


def golden(q, k, v, pse, slopes, scale, G, S1, S2, ALIBI_ROWS, BLOCK_Q, **switches):
    def stored(table, i, j):
        if not ALIBI_ROWS:
            return table[i % len(table), j]
        # Any stored row would do for a true bias. Taking the kernel's makes a table of random numbers match too.
        first_stored = S1 - ALIBI_ROWS
        row = np.where(i - i % BLOCK_Q >= first_stored, i - first_stored, i % ALIBI_ROWS)
        return table[row, np.minimum(j + first_stored + row - i, S2 - 1)]

    out = np.empty(q.shape)
    for b, h in np.ndindex(q.shape[:2]):
        adjust = position_bias(partial(stored, pse[b % len(pse), h]), slopes[b % len(slopes), h], scale, **switches)
        out[b, h] = attention(q[b, h], k[b, h // G], v[b, h // G], adjust)
    return {"out": out}
