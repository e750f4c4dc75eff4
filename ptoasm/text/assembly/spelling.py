"""The words and defaults of assembly that its reader and its writer share."""

from __future__ import annotations

import math

from ptoasm.machine.dtypes import BOOL, F64
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import CORE_IDENTITY, RANK_IDENTITY, Const, Expr, Identity, index
from ptoasm.program.statements import Binding

BINDINGS = {"auto": Binding.AUTOMATIC, "pinned": Binding.PINNED, "later": Binding.LATER}

BUILT_IN: dict[str, Expr] = {
    "inf": Const(math.inf, F64),
    "nan": Const(math.nan, F64),
    "true": Const(1, BOOL),
    "false": Const(0, BOOL),
    **{name: Identity(name) for name in (*CORE_IDENTITY, *RANK_IDENTITY)},
}


def valid_sizes(kind: TileType, rows: Expr | None = None, cols: Expr | None = None) -> tuple[Expr, Expr]:
    """The valid region of a new tile: the sizes given, else its type's, else all of it."""
    return (
        rows or index(kind.rows if kind.valid_rows is None else kind.valid_rows),
        cols or index(kind.cols if kind.valid_cols is None else kind.valid_cols),
    )
