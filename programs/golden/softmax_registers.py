"""The reference for softmax_registers.pto."""

import numpy as np


def golden(x, **_):
    powers = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    return {"out": powers / powers.sum(1, keepdims=True)}
