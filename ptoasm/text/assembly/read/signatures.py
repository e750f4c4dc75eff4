"""The types at the end of an instruction's line, and the ISA manual's names for a `tmov` between two spaces."""

from __future__ import annotations

from typing import Any

from lark import Token

from ptoasm.machine.targets import Space
from ptoasm.program.expressions import Expr, tile_type
from ptoasm.source.diagnostics import error
from ptoasm.text.assembly.read.reader import Reader
from ptoasm.text.assembly.read.scopes import Frame
from ptoasm.text.assembly.syntax import Node

# The space that each moves to.
NAMED_MOVES = {
    "tmov_m2l": Space.LEFT,
    "tmov_m2r": Space.RIGHT,
    "tmov_m2b": Space.BIAS,
    "tmov_m2s": Space.SCALING,
    "tmov_a2v": Space.VEC,
    "tmov_v2v": Space.VEC,
}


def stated_types(signature: Node | None, sources: int, has_results: bool) -> tuple[list[Any], list[Any]]:
    """The types of the sources and of the results. With no arrow, a bare list gives both, and else only the results."""
    if signature is None:
        return [], []
    first, *rest = (_listed(side) for side in signature.children if side is not None)
    if rest or not has_results:
        return first, rest[0] if rest else []
    bare = getattr(signature.children[0], "data", None) == "bare_types"
    return (first[:sources], first[sources:]) if bare else ([], first)


def result_types(signature: Node | None) -> list[Any]:
    """The types after the arrow, or without one all of them."""
    return _listed([side for side in signature.children if side is not None][-1]) if signature else []


def last_type(signature: Node, frame: Frame) -> Any:
    """The type of the result, on a line that has one."""
    types = result_types(signature)
    if not types:
        raise error("syntax", "the type of the result is missing here", frame.span(signature))
    return types[-1]


def _listed(side: Any) -> list[Any]:
    return side.children if getattr(side, "data", None) in ("type_list", "bare_types") else [side]


def is_spaceless(stated: Any) -> bool:
    """Whether it is the manual's `!pto.tile<16x16xf32>`."""
    return isinstance(stated, Token) and "," not in stated


def expect_type(reader: Reader, stated: Any, value: Expr, frame: Frame) -> None:
    want, have = reader.tile_type(stated, frame), tile_type(value)
    agreements = {
        "dtype": want.dtype is have.dtype,
        "space": is_spaceless(stated) or want.space is have.space,
        "shape": (want.rows, want.cols) == (have.rows, have.cols),
    }
    for code, agrees in agreements.items():
        if not agrees:
            raise error(code, f"the signature says {want}, but the operand is {have}", frame.span(stated))
