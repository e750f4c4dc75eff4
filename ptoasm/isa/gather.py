"""Gathers and scatters."""

from __future__ import annotations

import numpy as np

from ptoasm.isa.operands import INT64S, INTEGERS, WIDE_SET, In, Out, Tmp, flat, on, shaped_like, sized
from ptoasm.isa.rules import ROW_MAJOR
from ptoasm.isa.table import Form, Result, instruction
from ptoasm.machine.dtypes import Array


@instruction(
    In("src", flat, form=Form.RAW),
    In("indices", own_type=sized(INTEGERS, 2, 4)),
    Tmp(supply=shaped_like("indices")),
    Out(),
    dtypes=on(sized(WIDE_SET, 2, 4), (*WIDE_SET, *INT64S)),
    rules=ROW_MAJOR,
    result=Result.like("indices"),
)
def tgather(src: Array, indices: Array) -> Array:
    """dst[i, j] = the element of src at storage position indices[i, j]"""
    return np.take(src, indices, mode="clip")
