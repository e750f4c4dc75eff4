"""Reads `G[i, a:b, c +: n]`, a part of a tensor whose sizes are spelled out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ptoasm.program.expressions import Apply, Const, Expr, Partition, Var, ViewSide, apply, index
from ptoasm.program.statements import Let
from ptoasm.source.diagnostics import error
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.scopes import Frame, Tensor

if TYPE_CHECKING:
    from ptoasm.text.assembly.read.expressions import Expressions


def size_along(tensor: Tensor, axis: int) -> Expr:
    known = tensor.sizes[axis]
    return ViewSide("dim", tensor.view, index(axis)) if known is None else index(known)


def _start_and_size(reader: Expressions, tensor: Tensor, axis: int, node: Any, frame: Frame) -> tuple[Expr, Expr]:
    if node.data not in ("range", "stretch"):
        return reader.integer(node, frame), index(1)
    first, second = (part and reader.integer(part, frame) for part in node.children)
    if node.data == "stretch":
        return first, second
    stop = second or size_along(tensor, axis)
    if first is None:
        return index(0), stop
    # `r : r + 16` has a constant size, which the checker can then rely on.
    if type(stop) is Apply and stop.op.name == "add" and stop.args[0] is first:
        return first, stop.args[1]
    return first, apply("sub", stop, first)


def read_slice(reader: Expressions, tensor: Tensor, nodes: Any, span: Span, frame: Frame) -> Tensor:
    reader.expect_rank(tensor.view.name, len(nodes), len(tensor.sizes), span)
    offsets, sizes = zip(*(_start_and_size(reader, tensor, axis, node, frame) for axis, node in enumerate(nodes)))
    known = tuple(size.value if type(size) is Const else None for size in sizes)
    if any(size is not None and size < 0 for size in known):
        raise error("shape", "this slice ends before it starts", span)
    part = Var(tensor.view.name, tensor.view.type)
    reader.body.append(Let(span, part, Partition(tensor.view, offsets, sizes)))
    return Tensor(part, None, known, tensor.argument)
