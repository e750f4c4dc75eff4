"""The faults that the types of a micro operation alone show."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from ptoasm.isa.entry import Fault
from ptoasm.isa.micro.entry import VECTOR_STATE, MicroOp, Signature, parameters
from ptoasm.isa.rules import either
from ptoasm.machine.dtypes import Array
from ptoasm.machine.registers import ChipPointerType, MaskType, RegisterType
from ptoasm.machine.targets import Target


def signature_faults(s: Signature, target: Target) -> Iterator[Fault]:
    """Only the first error is sure to make sense, since each rule takes those before it for granted."""
    op = s.op
    if target.is_chip and target not in op.targets:
        yield Fault("unsupported", f"{target} has no `{op.name}`", help=f"it exists on {either(op.targets)}")
    virtual = op.is_virtual
    for name, kind in (*s.types.items(), *((None, result) for result in s.results)):
        if isinstance(kind, RegisterType | MaskType) and kind.virtual != virtual:
            yield Fault(
                "dtype", f"`{op.name}` works on {'virtual' if virtual else 'real'} registers, not on {kind}", name
            )
    typed = next((name for name, kind in s.types.items() if isinstance(kind, RegisterType | ChipPointerType)), None)
    if op.dtypes and typed and (dtype := s.types[typed].dtype) not in op.dtypes:
        yield Fault("dtype", f"`{op.name}` does not take {dtype}", typed, f"it takes {either(op.dtypes)}")
    gives_registers = any(isinstance(kind, RegisterType | MaskType) for kind in s.results[:1])
    if (
        s.results
        and op.results[:1] == (None,)
        and not (gives_registers if op.body else isinstance(s.result, ChipPointerType))
    ):
        yield Fault("dtype", f"`{op.name}` cannot give {s.result}")
    for rule in op.rules:
        try:
            yield from rule(s)
        except AttributeError:  # A rule takes for granted that a result is a register and no mask, or the reverse.
            yield Fault("dtype", f"`{op.name}` cannot give {s.result}")
    if op.body and not _makes_sense(op, tuple(s.types.items()), tuple(s.attrs.items()), s.results):
        given = ", ".join(
            str(kind) for kind in s.types.values() if isinstance(kind, RegisterType | MaskType | ChipPointerType)
        )
        wanted = ", ".join(map(str, s.results)) or "a store"
        yield Fault("dtype", f"`{op.name}` cannot make {wanted} from {given or 'these operands'} in this way")


def _sample(kind: Any) -> Array | None:
    if isinstance(kind, MaskType):
        return np.ones((1, kind.bits), bool)
    if isinstance(kind, RegisterType):
        return np.zeros((1, kind.lanes), kind.dtype.numpy)
    return None if kind is None else np.zeros((1, 1), np.float64 if kind.kind == "f" else np.int64)


@lru_cache(maxsize=4096)
def _makes_sense(op: MicroOp, types: Any, attrs: Any, results: tuple[Any, ...]) -> bool:
    """Whether the maths turns operands of these types into results of those sizes. It is tried on zeros."""
    s = Signature(op, dict(types), dict(attrs), results)

    def call(function: Any, raw: Array | None = None) -> Any:
        own = {"raw": raw, **dict.fromkeys(VECTOR_STATE, np.zeros((1, 1), np.int64))}
        return function(s, *[own[name] if name in own else _sample(s.types.get(name)) for name in parameters(function)])

    try:
        with np.errstate(all="ignore"):
            pieces = op.reach and call(op.reach.pieces)
            nbytes = pieces.starts.shape[1] * pieces.width if pieces else 0
            made = call(op.body, np.zeros((1, nbytes), np.uint8))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return False
    wanted = [
        k.bits if isinstance(k, MaskType) else k.nbytes for k in results if isinstance(k, RegisterType | MaskType)
    ]
    arrays = made if isinstance(made, tuple) else (made,)
    fitting = not pieces or pieces.active is None or pieces.active.shape == pieces.starts.shape
    is_mask = [isinstance(k, MaskType) for k in results if isinstance(k, RegisterType | MaskType)]
    kinds_agree = op.store or is_mask == [array.dtype == bool for array in arrays]
    return bool(fitting and kinds_agree) and [array.nbytes for array in arrays] == ([nbytes] if op.store else wanted)
