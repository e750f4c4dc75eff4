"""Element and scalar types."""

from __future__ import annotations

from functools import cache, cached_property
from typing import Any, Self

import numpy as np

Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]


class Shared:
    """An object that `copy.deepcopy` does not copy, so that all checkpoints of a run share it."""

    __slots__ = ()

    def __deepcopy__(self, memo: object) -> Self:
        return self


class DType(Shared):
    """An element or scalar type.

    `kind` is f, i or u; or x for a format that NumPy cannot compute in, whose bytes are held as they are. An element of
    an `x2` type is a byte with two `lanes`, and shapes count such elements.
    """

    def __init__(self, name: str, kind: str, bits: int, storage: str, ir: str | None = None) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.size = max(1, bits // 8)
        self.ir = ir or name
        self.lanes = 2 if name.endswith("x2") else 1
        self.is_float = kind in "fx" and not name.startswith("i")
        self.is_integer = kind in "iu"
        self.is_narrow_float = kind == "f" and bits < 32
        self.low = -(1 << bits - 1) if kind == "i" else 0
        self.high = self.low + (1 << bits) - 1
        self._storage = storage

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.is_native:
            return np.dtype(self._storage)
        import ml_dtypes

        storage: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self._storage))
        return storage

    @property
    def is_native(self) -> bool:
        """Whether NumPy itself, and so a `.npy` file, knows the type."""
        return hasattr(np, self._storage)

    def wrap(self, value: int) -> int:
        """The integer that the low bits of `value` stand for in this type."""
        return (value - self.low) % (1 << self.bits) + self.low

    def element(self, value: float) -> Any:
        """A scalar as an element of this type: integers wrap, floats go through the scalar unit's f32."""
        if self.is_integer:
            return self.numpy.type(self.wrap(int(value) if value - value == 0 else 0))
        return self.numpy.type(value if self.bits == 64 else np.float32(value))


F64 = DType("f64", "f", 64, "float64")
F32 = DType("f32", "f", 32, "float32")
F16 = DType("f16", "f", 16, "float16")
BF16 = DType("bf16", "f", 16, "bfloat16")
F8E4M3 = DType("f8E4M3FN", "f", 8, "float8_e4m3fn")
F8E5M2 = DType("f8E5M2", "f", 8, "float8_e5m2")
F8E8M0 = DType("f8E8M0", "f", 8, "float8_e8m0fnu", "!pto.f8E8M0")
HIF8 = DType("hif8", "x", 8, "uint8", "!pto.hif8")
F4E2M1 = DType("f4E2M1x2", "x", 8, "uint8", "!pto.f4E2M1x2")
F4E1M2 = DType("f4E1M2x2", "x", 8, "uint8", "!pto.f4E1M2x2")
I4X2 = DType("i4x2", "x", 8, "uint8")
I8, I16, I32, I64 = (DType(f"i{bits}", "i", bits, f"int{bits}") for bits in (8, 16, 32, 64))
UI8, UI16, UI32, UI64 = (DType(f"ui{bits}", "u", bits, f"uint{bits}") for bits in (8, 16, 32, 64))
INDEX = DType("index", "i", 64, "int64")
BOOL = DType("i1", "u", 1, "uint8")

ELEMENT_TYPES = (
    *(F32, F16, BF16, F8E4M3, F8E5M2, F8E8M0, HIF8, F4E2M1, F4E1M2),
    *(I8, I16, I32, I64, UI8, UI16, UI32, UI64),
)

# Every spelling, in lower case.
DTYPES = {
    **{
        spelling.lower(): dtype
        for dtype in (*ELEMENT_TYPES, I4X2, F64, INDEX, BOOL)
        for spelling in (dtype.name, dtype.ir)
    },
    **{f"si{dtype.bits}": dtype for dtype in (I8, I16, I32, I64)},
    **{f"u{dtype.bits}": dtype for dtype in (UI8, UI16, UI32, UI64)},
}

_TABLE_PAYS_FROM = 1 << 12


@cache
def _f16_table() -> Array:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def widen(values: Array) -> Array:
    """The values as f32, which holds every narrower float exactly."""
    if values.dtype.char != "e" or values.size < _TABLE_PAYS_FROM:
        return values.astype(np.float32, copy=False)
    if values.ndim == 2 and values.strides[0] < values.strides[1]:
        return widen(values.T).T
    # NumPy converts f16 in software; looking its own answers up is twice as fast.
    return _f16_table().take(values.view(np.uint16), mode="wrap")
