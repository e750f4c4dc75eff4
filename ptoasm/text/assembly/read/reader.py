"""The reader of assembly that handlers are given: it reads blocks statement by statement, and declares tiles."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from lark import Token

from ptoasm.machine.targets import Target
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Expr, Subview, TileView, Var
from ptoasm.program.statements import Alloc, Binding, Let, Stmt
from ptoasm.source import limits
from ptoasm.source.diagnostics import Diagnostic, PtoError, error
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.context import Declarations
from ptoasm.text.assembly.read.expressions import Expressions, FunctionReader
from ptoasm.text.assembly.read.scopes import Failed, Frame, Tensor, unwrap
from ptoasm.text.assembly.syntax import Node, plain_name
from ptoasm.text.recovery import Skipped

_ARGUMENTS = ("buffer", "scalar", "typed_argument")
_DECLARING = (*_ARGUMENTS, "const", "view", "tile", "array", "let", "assignment")
# The directives that affect only the name which they declare.
_LOCAL_DIRECTIVE = re.compile(r"\.(const|arg|view|tile|array|macro|assert)\b", re.IGNORECASE)
# Reads one kind of statement. It takes the reader, the statement's span and frame, and the children of its node.
StatementReader = Callable[..., None]


class Reader(Expressions):
    """Reads blocks of statements. `handlers` holds a reader for each rule of the grammar."""

    def __init__(
        self,
        target: Target,
        declared: Declarations,
        handlers: Mapping[str, StatementReader],
        call_function: FunctionReader,
        cores: int | None,
    ) -> None:
        super().__init__(target, call_function, cores)
        self.declared = declared
        self._handlers = handlers
        # Whether an argument's declaration has an error.
        self.lacks_argument = False

    def block(self, nodes: list[Node], frame: Frame, span: Span, whole: Span | None = None) -> list[Stmt]:
        """Reads the statements of a block. For an `else if`, `whole` is the statement that it continues."""
        if self.limits.block_depth >= limits.NESTING:
            raise error("limit", f"blocks, macros and includes nest more than {limits.NESTING} deep", span)
        out = self.out
        outer, out.body = (out.body, out.statement), []
        self.limits.block_depth += 1
        try:
            for node in with_else_attached(nodes):
                self._statement(node, frame, whole)
            return out.body
        finally:
            self.limits.block_depth -= 1
            out.body, out.statement = outer

    def _statement(self, node: Node, frame: Frame, whole: Span | None) -> None:
        span = _head_span(node, frame)
        self.out.statement = whole or span
        self.limits.count(10, span)
        frame.begin_statement(span)
        try:
            self._handlers[node.data](self, span, frame, *node.children)
        except Skipped:
            self._give_up_on_names(node, frame)
        except PtoError as failure:
            self.out.report(failure, span)
            self._give_up_on_names(node, frame)

    def _give_up_on_names(self, node: Node, frame: Frame) -> None:
        """Marks the names that a failed statement would have declared, so that their uses get no errors of their own."""
        self.lacks_argument |= node.data in _ARGUMENTS
        if node.data not in _DECLARING:
            return
        first = node.children[0]
        for target in [first] if node.data != "assignment" else first.children:
            target, owner = unwrap(target, frame)
            token = target if isinstance(target, Token) else target.children[0] if target.data == "name" else None
            if token and owner.find(plain_name(token)) is None:
                owner.names[plain_name(token)] = Failed()

    def skip_broken(self, span: Span, frame: Frame, mask: Token) -> None:
        """Passes over a statement that did not parse. Any of its words may be a name that it was to declare."""
        self.out.is_muted |= span.text.startswith(".") and not _LOCAL_DIRECTIVE.match(span.text)
        for word in re.findall(r"%?\w[\w.]*", span.text):
            if frame.find(plain_name(word)) is None:
                frame.names[plain_name(word)] = Failed()

    # Tiles

    @property
    def supplies_scratch(self) -> bool:
        return self.declared.settings.get("scratch") != "manual"

    def new_tile(self, name: str, kind: TileType, span: Span, frame: Frame | None = None) -> Var:
        """Makes a tile that ptoasm places. With a frame, its name is declared there."""
        tile = Var(name, kind)
        if frame:
            frame.declare(name, tile, span.find(name))
        self.out.prologue.append(Alloc(span, tile, Binding.AUTOMATIC))
        return tile

    def is_destination(self, name: str, frame: Frame) -> bool:
        """Whether assigning to the name means something that exists. A macro's inferred tiles are its own."""
        found = frame.find(name)
        return found is not None and (
            name in frame.names
            or not (type(found) is Var and (found in self.declared.inferred or found in self.declared.variables))
        )

    def name_tile_view(self, target: Node, value: TileView, span: Span, frame: Frame) -> None:
        target, frame = unwrap(target, frame)
        if getattr(target, "data", None) != "name":
            raise error("syntax", "a view of a tile needs a name of its own", span)
        name = plain_name(target.children[0])
        var = frame.names.get(name)
        if frame.is_free(name) or not (
            type(var) is Var and var in self.declared.pitch_sources and var.type == value.type
        ):
            frame.declare(name, var := Var(name, value.type), frame.span(target))
        else:
            frame.note_use(target.children[0])
        self.declared.pitch_sources[var] = value.tile if type(value) is Subview else var
        self.emit(Let(span, var, value))

    def pitch_of(self, tile: Expr) -> tuple[int, int]:
        parent = self.declared.pitch_sources.get(tile, tile)
        return super().pitch_of(tile) if parent is tile else self.pitch_of(parent)

    def note_store(self, tensor: Tensor, span: Span) -> None:
        if any(argument.name == tensor.argument and argument.direction == "in" for argument in self.declared.arguments):
            message = f"`{tensor.argument}` is declared `in`, but this stores to it"
            self.out.diagnostics.append(
                Diagnostic("space", message, span, severity="warning", help="declare it `inout`")
            )


def _head_span(node: Node, frame: Frame) -> Span:
    """A statement's text up to its block."""
    span = frame.span(node)
    block = next((child for child in node.children if getattr(child, "data", None) == "block"), None)
    return (
        span
        if block is None
        else span._replace(end=span.start + len(span.text[: block.meta.start_pos - span.start].rstrip()))
    )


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
        elif not (open_end and open_end.data == "broken"):
            joined.append(node)
    return joined
