"""Reads assembly's loops, branches and sections."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from lark import Token

from ptoasm.machine.dtypes import INDEX
from ptoasm.program.expressions import Const, Var, index
from ptoasm.program.statements import For, If, Scope, While
from ptoasm.source.diagnostics import error
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.arithmetic import truth
from ptoasm.text.assembly.read.directives import core_kind
from ptoasm.text.assembly.read.scopes import Frame
from ptoasm.text.assembly.syntax import Node, name_or_string, plain_name

if TYPE_CHECKING:
    from ptoasm.text.assembly.read.reader import Reader


def _loop(
    reader: Reader, span: Span, frame: Frame, token: Token, first: Node, last: Node, stride: Node | None, body: Node
) -> None:
    start, stop, step = (
        reader.integer(first, frame),
        reader.integer(last, frame),
        index(1) if stride is None else reader.integer(stride, frame),
    )
    if type(step) is Const and step.value == 0:
        raise error("value", "a loop's step cannot be 0", frame.span(stride or token))
    name = plain_name(token)
    counter = Var(name, INDEX)
    with frame.temporary(name, counter, frame.span(token), hides=reader.variables):
        reader.body.append(For(span, counter, start, stop, step, reader.block(body.children, frame, span)))


def _while_loop(reader: Reader, span: Span, frame: Frame, node: Node, body: Node) -> None:
    _do_loop(reader, span, frame, None, node, body)


def _do_loop(reader: Reader, span: Span, frame: Frame, first: Node | None, node: Node, body: Node | None) -> None:
    head = reader.block(first.children if first else [], frame, span)
    outer, reader.body = reader.body, head
    try:
        condition = truth(reader.scalar(node, frame))
    finally:
        reader.body = outer
    reader.body.append(While(span, head, condition, reader.block(body.children if body else [], frame, span)))


def _branch(reader: Reader, span: Span, frame: Frame, node: Node, then: Node, otherwise: Node | None) -> None:
    condition = truth(reader.scalar(node, frame))
    other = otherwise.children[0] if otherwise else None
    sides = (then.children, [] if other is None else other.children if other.data == "block" else [other])
    # An `else if` is a part of the statement that the first `if` starts.
    wholes = (None, reader.statement if other is not None and other.data != "block" else None)
    # A constant condition chooses text: the other side may well make no sense with these constants.
    if type(condition) is Const:
        reader.body += reader.block(sides[not condition.value], frame, span, wholes[not condition.value])
    else:
        bodies = [reader.block(side, frame, span, whole) for side, whole in zip(sides, wholes)]
        reader.body.append(If(span, condition, *bodies))


def _else_branch(reader: Reader, span: Span, frame: Frame, inner: Node) -> None:
    raise error("syntax", "this `else` follows no `if`", span)


def _section(reader: Reader, span: Span, frame: Frame, kind: Token, name: Token | None, body: Node) -> None:
    with frame.section(core := core_kind(kind, frame)):
        statements = reader.block(body.children, frame, span)
    reader.body.append(Scope(span, name_or_string(name or kind), statements, core))


def with_else_attached(nodes: list[Node]) -> list[Node]:
    """Joins an `else` on a line of its own to the `if` before it."""
    joined: list[Node] = []
    for node in nodes:
        open_end = joined[-1] if node.data == "else_branch" and joined else None
        while (
            open_end
            and open_end.data == "branch"
            and open_end.children[2] is not None
            and open_end.children[2] is not node
        ):
            open_end = open_end.children[2].children[0]
        if open_end and open_end.data == "branch":
            open_end.children[2] = node
        else:
            joined.append(node)
    return joined


# By the grammar's rule.
CONTROL: dict[str, Callable[..., None]] = {
    read.__name__[1:]: read for read in (_loop, _while_loop, _do_loop, _branch, _else_branch, _section)
}
