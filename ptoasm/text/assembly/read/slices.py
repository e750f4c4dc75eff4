"""Reads `G[i, a:b, c +: n]`, a part of a tensor whose sizes are spelled out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ptoasm.program.expressions import Apply, Const, Expr, Partition, Var, ViewSide, apply, index
from ptoasm.program.statements import Let
from ptoasm.source.diagnostics import error
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.scopes import Tensor

# Reads an expression that must be an integer.
IntegerReader = Callable[[Any], Expr]


def size_along(tensor: Tensor, axis: int) -> Expr:
    known = tensor.sizes[axis]
    return ViewSide("dim", tensor.view, index(axis)) if known is None else index(known)


def _start_and_size(tensor: Tensor, axis: int, node: Any, integer: IntegerReader) -> tuple[Expr, Expr]:
    if node.data not in ("range", "stretch"):
        return integer(node), index(1)
    first, second = (part and integer(part) for part in node.children)
    if node.data == "stretch":
        return first, second
    stop = second or size_along(tensor, axis)
    if first is None:
        return index(0), stop
    # `r : r + 16` has a constant size, which the checker can then rely on.
    if type(stop) is Apply and stop.op.name == "add" and stop.args[0] is first:
        return first, stop.args[1]
    return first, apply("sub", stop, first)


def read_slice(tensor: Tensor, nodes: Any, integer: IntegerReader, span: Span) -> tuple[Tensor, Let]:
    """The slice, and the statement that makes its view."""
    offsets, sizes = zip(*(_start_and_size(tensor, axis, node, integer) for axis, node in enumerate(nodes)))
    known = tuple(size.value if type(size) is Const else None for size in sizes)
    if any(size is not None and size < 0 for size in known):
        raise error("shape", "this slice ends before it starts", span)
    part = Var(tensor.view.name, tensor.view.type)
    return Tensor(part, None, known, tensor.argument), Let(span, part, Partition(tensor.view, offsets, sizes))
