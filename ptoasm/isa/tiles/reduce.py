"""Reductions along rows and along columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Attr, Fault, Operand, Result, define
from ptoasm.isa.operands import (
    ARITHMETIC,
    FLOATS,
    INT64S,
    NUMBERS,
    WIDE_SET,
    In,
    Out,
    Tmp,
    everywhere,
    on,
    one_row,
    over,
    own,
    per_repeat,
    shaped_like,
    sized,
)
from ptoasm.isa.rules import ref, row_major, scratch_holds
from ptoasm.machine.dtypes import I8, I32, UI8, UI16, UI32, Array
from ptoasm.machine.targets import A3, CPU, REPEAT_BYTES
from ptoasm.machine.tiles import Layout, align_up, ceil_div

ROWS, COLUMNS = 1, 0  # The axis that is folded.
INDICES = (I32, UI32)


def _long_rows(call: Call) -> bool:
    return call.tile("src").cols > per_repeat(call.dtype)


def _one_result_each(call: Call) -> Iterator[Fault]:
    src, dst = call.tile("src"), call.tile("dst")
    by_row = call.op.operands[0].folds == ROWS
    have, want = (dst.rows, src.rows) if by_row else (dst.cols, src.cols)
    if have > want:
        lines = "rows" if by_row else "columns"
        yield Fault(
            "shape",
            f"{ref('dst')} has {have} valid {lines}, but {ref('src')} gives results for only {want}",
            "dst",
            severity="warning",
        )


def _row_result_layout(call: Call) -> Iterator[Fault]:
    kind = call.tile("dst").type
    if call.target is not CPU and kind.layout is not Layout.ND and (kind.layout, kind.cols) != (Layout.DN, 1):
        yield Fault(
            "shape",
            f"`{call.op.name}` writes one column, but {ref('dst')} is {kind.layout} and {kind.cols} wide",
            "dst",
        )


def _reduction(
    name: str, body: Callable[..., Any], what: str, axis: int, *tmp: Operand, index: bool = False, **facts: Any
) -> None:
    by_row = axis == ROWS
    target = Out(window=over("src", cols=1) if by_row else over("src", rows=1), own_type=INDICES if index else False)
    result = Result(("src", 0), None) if by_row else Result(None, ("src", 1))
    define(
        name,
        body,
        f"dst[i, 0] = {what} of row i" if by_row else f"dst[0, j] = {what} of column j",
        (In("src", own, folds=axis), *tmp, target),
        rules=(row_major("src"), _row_result_layout) if by_row else (row_major(),),
        result=result._replace(dtype=lambda types: I32) if index else result,
        **{**facts, "checks": (_one_result_each, *facts.get("checks", ()))},
    )


def _fold(combine: np.ufunc, axis: int) -> Callable[[Array], Array]:
    def body(src: Array) -> Array:
        return combine.reduce(src, axis, src.dtype, keepdims=True)  # type: ignore[no-any-return]

    return body


def _row_scratch(call: Call) -> int:
    return call.tile("src").rows * 32 if _long_rows(call) else 32


def _row(name: str, combine: np.ufunc, what: str, dtypes: Any, **facts: Any) -> None:
    def used(call: Call) -> bool:
        return call.target is A3 and (_long_rows(call) or call.dtype.is_integer or combine is np.multiply)

    _reduction(
        name,
        _fold(combine, ROWS),
        what,
        ROWS,
        Tmp(used, shaped_like("src")),
        dtypes=dtypes,
        checks=(scratch_holds(_row_scratch),),
        **facts,
    )


_row("trowsum", np.add, "the sum", on(NUMBERS, (*NUMBERS, *INT64S)), cost=cost.FOLD_ROWS)
_row("trowmax", np.maximum, "the largest", on(NUMBERS, (*NUMBERS, *INT64S, I8, UI8)), cost=cost.FOLD_ROWS)
_row("trowmin", np.minimum, "the smallest", on(NUMBERS, (*NUMBERS, *INT64S, I8, UI8)), cost=cost.FOLD_ROWS)
_row("trowprod", np.multiply, "the product", everywhere(NUMBERS))

_reduction(
    "tcolsum",
    _fold(np.add, COLUMNS),
    "the sum",
    COLUMNS,
    Tmp(lambda call: call.attrs["isBinary"], shaped_like("src")),
    dtypes=ARITHMETIC,
    attrs=(Attr("isBinary", False, inside_ins=True, about="adds rows in pairs, in the scratch"),),
    checks=(scratch_holds(lambda call: ceil_div(call.tile("src").rows, 2) * call.tile("src").cols * call.dtype.size),),
    cost=cost.FOLD_COLUMNS,
)
_reduction("tcolmax", _fold(np.maximum, COLUMNS), "the largest", COLUMNS, dtypes=ARITHMETIC, cost=cost.FOLD_COLUMNS)
_reduction("tcolmin", _fold(np.minimum, COLUMNS), "the smallest", COLUMNS, dtypes=ARITHMETIC, cost=cost.FOLD_COLUMNS)
_reduction(
    "tcolprod",
    _fold(np.multiply, COLUMNS),
    "the product",
    COLUMNS,
    dtypes=on(NUMBERS, sized(WIDE_SET, 2, 4)),
    cost=cost.FOLD_COLUMNS,
)


def _argument_scratch(call: Call) -> int:
    src = call.tile("src")
    repeats, block = ceil_div(src.cols, per_repeat(src.dtype)), src.type.block_elements
    return src.rows * (align_up(2 * repeats, block) + align_up(repeats, block)) * src.dtype.size


def _column_argument_scratch(call: Call) -> int:
    """A row counter of at most one repeat. Two-byte types keep the best values and their rows there too."""
    src = call.tile("src")
    run = min(align_up(src.cols, src.type.block_elements), per_repeat(src.dtype)) * src.dtype.size
    return run * (1 if src.dtype.size == 4 else 2 if "index" in call.args else 3)


def _arguments(extreme: str, find: Callable[..., Array], what: str) -> None:
    def body(axis: int) -> Callable[[Array], Array]:
        return lambda src: find(src, axis, keepdims=True)

    row_tmp = Tmp(lambda call: call.target is A3 and _long_rows(call), shaped_like("src"))
    row_facts: dict[str, Any] = {
        "dtypes": everywhere((*NUMBERS, UI16, UI32)),
        "checks": (scratch_holds(_argument_scratch),),
    }
    _reduction(
        f"trowarg{extreme}", body(ROWS), f"the first column with the {what}", ROWS, row_tmp, index=True, **row_facts
    )
    column_tmp = Tmp(supply=one_row(lambda call: 3 * REPEAT_BYTES))
    _reduction(
        f"tcolarg{extreme}",
        body(COLUMNS),
        f"the first row with the {what}",
        COLUMNS,
        column_tmp,
        index=True,
        dtypes=on((*FLOATS, UI16, UI32), WIDE_SET),
        checks=(scratch_holds(_column_argument_scratch),),
    )


_arguments("max", np.argmax, "largest")
_arguments("min", np.argmin, "smallest")
