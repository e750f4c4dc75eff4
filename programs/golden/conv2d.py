"""The reference for conv2d.pto: a sum over the filter's taps, with no unfolded matrix."""

import numpy as np


def golden(x, w, TAPS, STRIDE, MARGIN, **_):
    images, planes, height, width, _ = x.shape
    pixels = x.astype(np.float32).transpose(0, 2, 3, 1, 4).reshape(images, height, width, -1)
    pixels = np.pad(pixels, ((0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN), (0, 0)))
    # [filter row, filter column, input channel, output channel]
    taps = w.astype(np.float32).reshape(planes, TAPS, TAPS, -1, 16).transpose(1, 2, 0, 4, 3)
    taps = taps.reshape(TAPS, TAPS, planes * 16, -1)
    high, wide = (side - TAPS + 1 for side in pixels.shape[1:3])
    y = sum(pixels[:, i : i + high : STRIDE, j : j + wide : STRIDE] @ taps[i, j] for i, j in np.ndindex(TAPS, TAPS))
    return {"y": y.reshape(images, -1, y.shape[-1])}
