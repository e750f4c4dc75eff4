"""Element-wise arithmetic on sources whose valid regions differ."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Fault, Operand, Result, define
from ptoasm.isa.operands import (
    ARITHMETIC,
    FLOATS,
    INTEGERS,
    NUMBERS,
    WIDE_SET,
    In,
    Out,
    everywhere,
    on,
    over_dst,
    sized,
)
from ptoasm.isa.rules import ROW_MAJOR, ref
from ptoasm.machine.dtypes import Array
from ptoasm.machine.targets import CPU
from ptoasm.machine.tiles import Tile, Window


def _valid_part(call: Call, tile: Tile) -> Window:
    dst = call.tile("dst")
    return tile.window(min(tile.rows, dst.rows), min(tile.cols, dst.cols))


SOURCES = tuple(In(name, _valid_part, aligned=True) for name in "ab")


def _one_covers(call: Call) -> Iterator[Fault]:
    dst = call.tile("dst")
    if not any(call.tile(name).rows >= dst.rows and call.tile(name).cols >= dst.cols for name in "ab"):
        yield Fault(
            "shape", f"`{call.op.name}` needs {ref('a')} or {ref('b')} to be valid on all of {ref('dst')}", "dst"
        )


def _overlay(call: Call, a: Array, b: Array, combine: Callable[[Array, Array], Array]) -> Array:
    result = np.zeros((call.tile("dst").rows, call.tile("dst").cols), a.dtype)
    for part in (a, b):
        result[: part.shape[0], : part.shape[1]] = part
    both = np.s_[: min(a.shape[0], b.shape[0]), : min(a.shape[1], b.shape[1])]
    result[both] = combine(a[both], b[both])
    return result


def _partial(name: str, combine: Callable[[Array, Array], Array], formula: str, dtypes: Any) -> None:
    def body(a: Array, b: Array, *, call: Call) -> Array:
        return _overlay(call, a, b, combine)

    define(
        name,
        body,
        f"dst = {formula} where both are valid, a copy where one is",
        (*SOURCES, Out()),
        dtypes=dtypes,
        rules=ROW_MAJOR,
        checks=(_one_covers,),
        result=Result.like("a")._replace(covering="b"),
        cost=cost.ADD,
    )


_partial("tpartadd", np.add, "a + b", ARITHMETIC)
_partial("tpartmul", np.multiply, "a * b", on(NUMBERS, WIDE_SET))
_partial("tpartmax", np.maximum, "max(a, b)", ARITHMETIC)
_partial("tpartmin", np.minimum, "min(a, b)", ARITHMETIC)


def _one_index_type(call: Call) -> Iterator[Fault]:
    wanted = call.tile("dst_index").dtype
    for name in ("a_index", "b_index"):
        if (has := call.tile(name).dtype) is not wanted:
            yield Fault(
                "dtype", f"indices are copied, but {ref(name)} is {has} and {ref('dst_index')} is {wanted}", name
            )


def _partial_with_index(name: str, beats: Callable[[Array, Array], Array]) -> None:
    def body(a: Array, b: Array, a_index: Array, b_index: Array, *, call: Call) -> tuple[Array, Array]:
        both = np.s_[: min(a.shape[0], b.shape[0]), : min(a.shape[1], b.shape[1])]
        wins = beats(a[both], b[both]) if call.target is CPU else ~beats(b[both], a[both])

        def pick(first: Array, second: Array) -> Array:
            return np.where(wins, first, second)

        return _overlay(call, a, b, pick), _overlay(call, a_index, b_index, pick)

    def beside(source: str) -> Operand:
        return In(
            f"{source}_index",
            lambda call, tile: _valid_part(call, call.tile(source))._replace(tile=tile),
            own_type=indices,
            aligned=True,
        )

    indices = sized(INTEGERS, 2, 4)
    operands = (*SOURCES, beside("a"), beside("b"), Out(), Out("dst_index", over_dst, own_type=indices))
    summary = f"as `tpart{name[-3:]}`, carrying the winner's index; a tie goes to a on the chips and to b on cpu"
    define(
        name,
        body,
        summary,
        operands,
        dtypes=everywhere(FLOATS),
        rules=(*ROW_MAJOR, _one_index_type),
        checks=(_one_covers,),
    )


_partial_with_index("tpartargmax", np.greater)
_partial_with_index("tpartargmin", np.less)
