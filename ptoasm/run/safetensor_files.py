"""Reads and writes `.safetensors` files, which hold named tensors and keep bf16 and fp8."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors.numpy

from ptoasm.machine.dtypes import Array
from ptoasm.source.diagnostics import usage_error

_TYPES: dict[str, Any] = {
    **{f"{kind[0].upper()}{bits}": f"<{kind[0]}{bits // 8}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    "BOOL": np.bool_,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


class TensorFile:
    """A file's tensors, mapped and not read. The library checks the file, but gives NumPy no fp8."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with safetensors.safe_open(path, "numpy") as checked:
                self.names: list[str] = checked.keys()
        except safetensors.SafetensorError as failure:
            raise usage_error("input", f"`{path}` is damaged, or no safetensors file: {failure}") from None
        content = np.asarray(np.memmap(path, np.uint8, "r"))
        header_end = 8 + int(content[:8].view("<u8")[0])
        self._header, self._data = json.loads(content[8:header_end].tobytes()), content[header_end:]

    def __getitem__(self, name: str) -> Array:
        entry = self._header[name]
        if entry["dtype"] not in _TYPES:
            message = f"`{name}` in `{self.path}` has the type {entry['dtype']}, which ptoasm does not read"
            raise usage_error("input", message, "save packed elements as uint8")
        elements: Array = self._data[slice(*entry["data_offsets"])].view(_TYPES[entry["dtype"]])
        return elements.reshape(tuple(entry["shape"]))


def content_of(arrays: Mapping[str, Array]) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
