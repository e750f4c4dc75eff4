"""The reference for paged_attn.pto."""

import numpy as np

# The weights pass to the cube as f16.
RTOL, ATOL = 1e-3, 1e-3


def inputs(rng, B, PAGE, PAGES, MAX_PAGES):
    """Pages in any order, and lengths up to the longest."""
    lengths = rng.integers(1, MAX_PAGES * PAGE + 1, B)
    lengths[0] = MAX_PAGES * PAGE
    table = np.resize(rng.permutation(PAGES), (B, MAX_PAGES))
    return {"table": table.astype(np.int32), "lengths": lengths.astype(np.int32)}


def golden(q, k_cache, v_cache, table, lengths, PAGE, D, **_):
    out = np.zeros(q.shape)
    for sequence, head in np.ndindex(q.shape[:2]):
        if length := lengths[sequence]:
            pages = table[sequence, : -(-length // PAGE)]
            k, v = (cache[pages, head].reshape(-1, D)[:length].astype(float) for cache in (k_cache, v_cache))
            scores = q[sequence, head].astype(float) @ k.T / np.sqrt(D)
            weights = np.exp(scores - scores.max(axis=1, keepdims=True))
            out[sequence, head] = weights @ v / weights.sum(axis=1, keepdims=True)
    return {"out": out}
