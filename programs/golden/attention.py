"""What the references of the attention programs share."""

import numpy as np

# Queries taken at a time, so that long sequences never need all their scores at once.
BAND = 512


def attention(q, k, v, adjust=lambda scores, i, j: scores):
    """softmax(adjust(q k^T)) v for one head. `adjust` gets the rows as a column i and the keys as a row j."""
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    out = np.empty_like(q)
    for first in range(0, len(q), BAND):
        rows = np.arange(first, min(first + BAND, len(q)))
        scores = adjust(q[rows] @ k.T, rows[:, None], np.arange(len(k)))
        weights = np.exp(scores - scores.max(axis=1, keepdims=True, initial=np.finfo(float).min))
        # A row whose keys are all masked has no weights, and gives zeros.
        out[rows] = weights @ v / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return out


def position_bias(stored, slope, scale, PSE_TYPE, Q_START, KV_START, CAUSAL, **_):
    """The `adjust` of one head. `stored(i, j)` gives its bias for types 0 and 1."""

    def adjust(scores, i, j):
        if PSE_TYPE == 0:
            scores = scale * scores + stored(i, j)
        elif PSE_TYPE == 1:
            scores = scale * (scores + stored(i, j))
        elif PSE_TYPE == 9:
            scores = scale * scores
        else:
            distance = np.abs(j + KV_START - i - Q_START)
            scores = scale * scores - float(slope) * (np.sqrt(distance) if PSE_TYPE == 3 else distance)
        return np.where(j > i, -np.inf, scores) if CAUSAL else scores

    return adjust
