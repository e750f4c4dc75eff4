"""What `disasm` makes of tiles and pointers that a C++ kernel chooses at run time."""

import numpy as np
import pytest
from support import cpp

import ptoasm
from ptoasm.api.disassemble import disassemble
from ptoasm.api.kernel import Options

KERNEL = """
__global__ AICORE void pick(__gm__ float *y, __gm__ float *x, __gm__ float *z, int n) {
    using Row = Vec<float, 1, 8>;
    Row a, b, c;
    TASSIGN(a, 0), TASSIGN(b, 32), TASSIGN(c, 64);
    Row *p = &a, *q = &b, *r = &c;
    TEXPANDS(a, 1.f), TEXPANDS(b, 2.f), TEXPANDS(c, 3.f);
    for (int i = 0; i < n; ++i) {
        Matrix<float, 1, 8> to(y + 8 * i);
        pipe_barrier(PIPE_ALL);
        %s
        pipe_barrier(PIPE_ALL);
    }
}
"""
CHOICES = {
    "TSTORE(to, i % 2 ? a : b);": [2, 1, 2, 1],
    "TSTORE(to, i == 0 ? a : i == 1 ? b : c);": [1, 2, 3, 3],
    "TSTORE(to, *p); Row *old = p; p = q; q = r; r = old;": [1, 2, 3, 1],
    "Matrix<float, 1, 8> from((i % 2 ? x : z) + 8 * i); TLOAD(a, from); ORDER(MTE2, MTE3); TSTORE(to, a);": [
        9,
        6,
        11,
        8,
    ],
    "Matrix<float, 1, 8> from((__gm__ float *)((__gm__ char *)x + n * 8 * i)); TLOAD(a, from); ORDER(MTE2, MTE3); "
    "TSTORE(to, a);": [5, 6, 7, 8],
    "y[8 * i] = (i % 2 ? x + 8 : z)[8]; y[8 * i] += (i ? a : b).GetValue(0);": [12, 8, 11, 8],
}


@pytest.mark.parametrize("body", CHOICES)
def test_the_listing_chooses_as_the_kernel_does(body):
    listing = disassemble(cpp.source(KERNEL % body), Options(arch="a3")).text
    x, z = (np.repeat(np.arange(first, first + 4, dtype=np.float32), 8) for first in (5, 9))
    result = ptoasm.loads(listing).run(x=x, z=z, y=np.zeros(32, np.float32), n=4)
    assert result["y"][::8].tolist() == CHOICES[body]
