"""The values that vector registers hold, and the computations that a statement does on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptoasm.isa.micro.entry import VECTOR_STATE, Function, Pieces, Signature, parameters
from ptoasm.isa.micro.lanes import retyped
from ptoasm.machine.dtypes import I64, Array, DType, Shared
from ptoasm.machine.registers import MaskType, RegisterType
from ptoasm.machine.targets import BLOCK_BYTES
from ptoasm.program.statements import Micro

# How many results of constant operands, and how many footprints, one statement remembers.
_MOST_REMEMBERED = 4096
STATE_TYPE = RegisterType(I64, 1, virtual=True)


class Cell:
    """A register or mask that depends on data. `value` stays None until pipe V gets there, and in a walk without data.

    One that depends on scalars alone is held as its `bytes`, and one that is still being recorded as a number.
    """

    __slots__ = ("value",)

    def __init__(self, value: Array | None = None) -> None:
        self.value = value


def is_register(kind: Any) -> bool:
    return isinstance(kind, RegisterType | MaskType)


def storage(kind: RegisterType | MaskType) -> tuple[np.dtype[Any], int]:
    """The NumPy type and the length of a register or mask."""
    return (np.dtype(bool), kind.bits) if isinstance(kind, MaskType) else (kind.dtype.numpy, kind.lanes)


def rows_of(values: Sequence[Any], kind: Any) -> Array | None:
    """The known values of one operand in several executions, as the entry's functions take them."""
    if kind is None:
        return None
    distinct = values[:1] if all(value is values[0] for value in values) else values
    if is_register(kind):
        rows = np.frombuffer(b"".join(distinct), storage(kind)[0]).reshape(len(distinct), -1)
    elif isinstance(kind, DType) and kind.kind == "f":
        rows = np.array(distinct, np.float64)[:, None]
    else:
        rows = np.array([I64.wrap(value) for value in distinct], np.int64)[:, None]
    return np.broadcast_to(rows, (len(values), rows.shape[1]))


class Footprint(NamedTuple):
    """The bytes of one access: for each block that it touches, counted from that of its address, a bit for each byte."""

    blocks: list[tuple[int, int]]
    low: int
    high: int
    # Whether every run starts where the instruction needs it to.
    aligned: bool


class Action(Shared):
    """One computation on registers: a statement's body, or its update of a special register.

    `names` are the operands that it takes, and `kinds` their types, with None for one that is left out.
    """

    def __init__(self, statement: Micro, function: Function | None, results: Sequence[Any], *, is_body: bool) -> None:
        self.statement, self.function, self.results = statement, function, results
        self.signature: Signature = statement.signature
        op = self.signature.op
        self.reach = op.reach if is_body else None
        self.stores = is_body and op.store is not None
        self.spreads = op.spreads if is_body else None
        self.takes = parameters(function) if function else ()
        placing = parameters(self.reach.pieces) if self.reach else ()
        self.names = list(dict.fromkeys(name for name in (*self.takes, *placing) if name != "raw"))
        self.kinds = [STATE_TYPE if name in VECTOR_STATE else self.signature.types.get(name) for name in self.names]
        self.registers = [position for position, kind in enumerate(self.kinds) if is_register(kind)]
        self.placing = [self.names.index(name) for name in placing]
        self.alignment = self.reach.alignment(self.signature) if self.reach else 1
        self._has_floats = any(isinstance(kind, DType) and kind.kind == "f" for kind in self.kinds)
        self._folded: dict[Any, list[bytes]] = {}
        self._footprints: dict[Any, Footprint | None] = {}

    def compute(self, operands: Sequence[Array | None], raw: Array | None = None) -> list[Array]:
        """The results, each in its own type; for a store, the bytes."""
        assert self.function
        named = dict(zip(self.names, operands), raw=raw)
        made = self.function(self.signature, *[named[name] for name in self.takes])
        if self.stores:
            return [retyped(made, np.uint8)]
        arrays = made if isinstance(made, tuple) else (made,)
        return [_as_type(array, storage(kind)[0]) for array, kind in zip(arrays, self.results, strict=True)]

    def pieces(self, operands: Sequence[Array | None]) -> Pieces:
        assert self.reach
        pieces: Pieces = self.reach.pieces(self.signature, *[operands[position] for position in self.placing])
        return pieces

    def fold(self, args: tuple[Any, ...]) -> list[bytes]:
        """The results of operands that are all known."""

        def results() -> list[bytes]:
            return [made.tobytes() for made in self.compute([rows_of([a], k) for a, k in zip(args, self.kinds)])]

        # 0.0 and -0.0 are equal, and a NaN equals nothing.
        key = tuple(repr(arg) if type(arg) is float else arg for arg in args) if self._has_floats else args
        folded: list[bytes] = _remembered(self._folded, key, results)
        return folded

    def footprint(self, args: tuple[Any, ...], within_block: int) -> Footprint | None:
        """What an access may touch. A mask that depends on data counts as all on; for such offsets, None."""
        key: Any = (
            within_block,
            *[None if n in self.registers and type(args[n]) is not bytes else args[n] for n in self.placing],
        )
        found: Footprint | None = self._footprints.get(key) or _remembered(
            self._footprints, key, lambda: self._find(*key)
        )
        return found

    def _find(self, within_block: int, *known: Any) -> Footprint | None:
        operands: list[Array | None] = [None] * len(self.names)
        for position, value in zip(self.placing, known):
            kind: Any = self.kinds[position]
            if value is None and kind and not isinstance(kind, MaskType):
                return None
            operands[position] = rows_of([b"\1" * kind.bits if value is None and kind else value], kind)
        starts, width, active = self.pieces(operands)
        starts = starts[0] if active is None else starts[0][active[0]]
        touched = np.unique(starts[:, None] + np.arange(width) + within_block)
        if not touched.size:
            return Footprint([], 0, 0, True)
        numbers, first = np.unique(touched // BLOCK_BYTES, return_index=True)
        bits = np.add.reduceat(1 << touched % BLOCK_BYTES, first)
        aligned = width < self.alignment or not (starts % self.alignment).any()
        low, high = int(touched[0]) - within_block, int(touched[-1]) + 1 - within_block
        return Footprint(list(zip(numbers.tolist(), bits.tolist())), low, high, aligned)


def _as_type(array: Array, dtype: np.dtype[Any]) -> Array:
    return array if array.dtype == dtype else retyped(array, dtype)


def _remembered(memory: dict[Any, Any], key: Any, make: Callable[[], Any]) -> Any:
    if key not in memory:
        if len(memory) >= _MOST_REMEMBERED:
            memory.clear()
        memory[key] = make()
    return memory[key]
