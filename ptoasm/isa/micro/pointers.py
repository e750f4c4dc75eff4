"""On-chip pointers, single elements, and the special registers of the scalar unit."""

from __future__ import annotations

from typing import Any

import numpy as np

from ptoasm.isa.micro.entry import BOTH_CHIPS, STATED, Area, Signature, Work, always, define, like, operation
from ptoasm.machine.dtypes import DTYPES, I64, Array
from ptoasm.machine.registers import ChipPointerType
from ptoasm.machine.targets import Pipe

SCALAR_UNIT: dict[str, Any] = {"pipe": Pipe.S, "targets": BOTH_CHIPS, "latency": 0}


@operation("source:ptr", always(I64), name="castptr", does="scalars", **SCALAR_UNIT)
@operation("source:ptr", STATED, name="castptr", does="scalars", **SCALAR_UNIT)
@operation("source:i64", STATED, does="scalars", **SCALAR_UNIT)
def castptr(s: Signature, source: int) -> tuple[int]:
    """the same byte address, as a pointer of the stated type or as an integer"""
    return (source,)


@operation(
    "tile:tile", lambda s: ChipPointerType(s.types["tile"].dtype, s.types["tile"].space), does="scalars", **SCALAR_UNIT
)
def tile_buf_addr(s: Signature, tile: Any) -> tuple[int]:
    """a pointer to the start of a tile"""
    return (tile.shape.address,)


@operation("pointer:ptr, count:index", like("pointer"), does="scalars", **SCALAR_UNIT)
def addptr(s: Signature, pointer: int, count: int) -> tuple[int]:
    """the pointer, `count` elements on"""
    return (pointer + count * s.size("pointer"),)


def _element(s: Signature, pointer: str, offset: int | None) -> Area:
    size = s.size(pointer)
    return Area(pointer, size, offset=(offset or 0) * size, alignment=size)


def _load(s: Signature, offset: int | None) -> Work:
    return Work([_element(s, "src", offset)], lambda raw: (raw.view(s.result.numpy).item(),))


def _store(s: Signature, offset: int | None) -> Work:
    dtype = s.types["dst"].dtype

    def run(raw: Array, *, value: Any) -> None:
        raw.view(dtype.numpy)[0] = dtype.element(value)

    return Work([_element(s, "dst", offset).written()], run)


def _stored_types(s: Signature) -> str:
    return "{dst}, {offset}, {value}" if "offset" in s.types else "{dst}, {value}"


def _loaded_type(s: Signature) -> Any:
    return s.types["src"].dtype


for _name, _kind, _where in (
    ("load", "ub", "UB"),
    ("load_scalar", "ub", "UB"),
    ("ld_dev", "gm", "global memory, past the cache"),
):
    define(_name, f"src:{_kind}[offset:index?]", f"one element of {_where}", _loaded_type, work=_load, **SCALAR_UNIT)
for _name, _kind, _where in (
    ("store", "ub", "UB"),
    ("store_scalar", "ub", "UB"),
    ("st_dev", "gm", "global memory, past the cache"),
):
    _syntax = f"value:num, dst:{_kind}[offset:index?]"
    define(_name, _syntax, f"stores one element in {_where}", work=_store, types_text=_stored_types, **SCALAR_UNIT)

for _bit in (0, 1):
    define(
        f"sbitset{_bit}",
        "word, bit",
        f"the word, with that bit set to {_bit}",
        always(I64),
        scalars=lambda s, word, bit: (I64.wrap(word & ~(1 << bit % 64) | int(s.op.name[-1]) << bit % 64),),
        **SCALAR_UNIT,
    )


def bits(word: int, first: int, count: int) -> int:
    """A field of a packed word."""
    return word >> first & (1 << count) - 1


def setter(name: str, syntax: str, summary: str, **sets: Any) -> None:
    """Defines an operation that only sets special registers."""
    define(name, syntax, summary, sets=sets, **SCALAR_UNIT)


define("get_ctrl", "", "the control register", always(I64), scalars=lambda s, ctrl: (ctrl,), **SCALAR_UNIT)
setter(
    "set_ctrl",
    "word",
    "sets the control register: atomic stores, saturation and the cube's modes",
    ctrl=lambda s, word: word,
)

# As bits 6 to 8 of the control register number them, from 1; and bits 9 and 10, from 0.
ATOMIC_TYPES = ("f32", "f16", "s16", "s32", "s8", "bf16")
ATOMIC_OPERATIONS = ("add", "max", "min")


def with_field(word: int, first: int, count: int, value: int) -> int:
    return word & ~((1 << count) - 1 << first) | value << first


def _atomic_setter(word: str, summary: str, *field: int) -> None:
    setter(f"set_atomic_{word}", "", summary, ctrl=lambda s, ctrl: with_field(ctrl, *field))


_atomic_setter("none", "makes stores to global memory plain again", 6, 3, 0)
for _number, _word in enumerate(ATOMIC_TYPES, 1):
    _atomic_setter(_word, f"makes stores to global memory atomic, on {_word}", 6, 3, _number)
for _number, _word in enumerate(ATOMIC_OPERATIONS):
    _atomic_setter(_word, f"makes atomic stores take the {_word}", 9, 2, _number)


def is_atomic(ctrl: int) -> bool:
    return 0 < bits(ctrl, 6, 3) <= len(ATOMIC_TYPES)


def store_globally(target: Array, raw: Array, ctrl: int) -> None:
    """Writes bytes to global memory, or combines them with what is there if the control register says so."""
    if not is_atomic(ctrl):
        target[...] = raw
        return
    dtype = DTYPES[ATOMIC_TYPES[bits(ctrl, 6, 3) - 1].replace("s", "i")].numpy
    combine = (np.add, np.maximum, np.minimum, np.add)[bits(ctrl, 9, 2)]
    whole = target.shape[-1] // dtype.itemsize * dtype.itemsize
    # One run at a time, since runs may lie on each other.
    for run in np.ndindex(target.shape[:-1]):
        old = target[run][:whole].view(dtype)
        combine(old, raw[run][:whole].view(dtype), out=old)
