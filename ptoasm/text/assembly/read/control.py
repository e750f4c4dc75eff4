"""Reads assembly's loops, branches, sections and assertions."""

from __future__ import annotations

from lark import Token

from ptoasm.isa.effects.bindings import ASSERT
from ptoasm.machine.dtypes import INDEX
from ptoasm.program.expressions import Const, Var, index
from ptoasm.program.statements import Effect, For, If, Scope, While
from ptoasm.source.diagnostics import error
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.arithmetic import truth
from ptoasm.text.assembly.read.directives import core_kind
from ptoasm.text.assembly.read.reader import Reader, StatementReader
from ptoasm.text.assembly.read.scopes import Frame
from ptoasm.text.assembly.syntax import Node, name_or_string, plain_name, string_value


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
    with frame.temporary(name, counter, frame.span(token), hides=reader.declared.variables):
        reader.emit(For(span, counter, start, stop, step, reader.block(body.children, frame, span)))


def _while_loop(reader: Reader, span: Span, frame: Frame, node: Node, body: Node) -> None:
    _do_loop(reader, span, frame, None, node, body)


def _do_loop(reader: Reader, span: Span, frame: Frame, first: Node | None, node: Node, body: Node | None) -> None:
    head = reader.block(first.children if first else [], frame, span)
    with reader.out.into(head):
        condition = truth(reader.scalar(node, frame))
    reader.emit(While(span, head, condition, reader.block(body.children if body else [], frame, span)))


def _branch(reader: Reader, span: Span, frame: Frame, node: Node, then: Node, otherwise: Node | None) -> None:
    condition = truth(reader.scalar(node, frame))
    other = otherwise.children[0] if otherwise else None
    sides = (then.children, [] if other is None else other.children if other.data == "block" else [other])
    # An `else if` is a part of the statement that the first `if` starts.
    wholes = (None, reader.out.statement if other is not None and other.data != "block" else None)
    # A constant condition chooses text: the other side may well make no sense with these constants.
    if type(condition) is Const:
        reader.out.body += reader.block(sides[not condition.value], frame, span, wholes[not condition.value])
    else:
        bodies = [reader.block(side, frame, span, whole) for side, whole in zip(sides, wholes)]
        reader.emit(If(span, condition, *bodies))


def _else_branch(reader: Reader, span: Span, frame: Frame, inner: Node) -> None:
    raise error("syntax", "this `else` follows no `if`", span)


def _assertion(reader: Reader, span: Span, frame: Frame, node: Node, message: Token | None) -> None:
    text = f"`{frame.span(node).text}` does not hold" if message is None else string_value(message)
    reader.emit(Effect(span, ASSERT, condition=truth(reader.scalar(node, frame)), message=text))


def _section(reader: Reader, span: Span, frame: Frame, kind: Token, name: Token | None, body: Node) -> None:
    with frame.section(core := core_kind(kind, frame)):
        statements = reader.block(body.children, frame, span)
    reader.emit(Scope(span, name_or_string(name or kind), statements, core))


def _vector_scope(reader: Reader, span: Span, frame: Frame, body: Node) -> None:
    reader.emit(scope := Scope(span, "vecscope", reader.block(body.children, frame, span)))
    scope.is_vector_scope = True


# By the grammar's rule.
CONTROL: dict[str, StatementReader] = {
    "loop": _loop,
    "while_loop": _while_loop,
    "do_loop": _do_loop,
    "branch": _branch,
    "else_branch": _else_branch,
    "section": _section,
    "vector_scope": _vector_scope,
    "assertion": _assertion,
}
