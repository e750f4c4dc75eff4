"""The reference for gemm.pto."""

import numpy as np


def golden(a, b, **_):
    return {"c": a.astype(np.float32) @ b.astype(np.float32).T}
