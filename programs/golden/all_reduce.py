"""The reference for all_reduce.pto. Arrays have a leading rank axis."""

import numpy as np


def golden(x, **_):
    return {"y": np.broadcast_to(x.sum(axis=0), x.shape)}
