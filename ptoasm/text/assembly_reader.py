"""Turns assembly into a program: statements, scopes and macros."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lark import Token

from ptoasm.isa import TABLE
from ptoasm.isa.match import out_of_scope
from ptoasm.machine.dtypes import INDEX
from ptoasm.machine.targets import CPU, L0_SLOT_BYTES, CoreKind, Target
from ptoasm.machine.tiles import TileType
from ptoasm.program.nodes import (
    FLAG_ACTS,
    Act,
    Alloc,
    Apply,
    Argument,
    Binding,
    Const,
    Effect,
    Expr,
    For,
    If,
    Let,
    Program,
    Scope,
    Stmt,
    Var,
    While,
    walk,
)
from ptoasm.program.scalars import index
from ptoasm.source import limits
from ptoasm.source.diagnostics import Diagnostic, PtoError, UsageError, error, nearest, plural
from ptoasm.source.text import Source, Span
from ptoasm.text import assembly_effects, assembly_queues
from ptoasm.text.assembly_allocation import declare_destination
from ptoasm.text.assembly_directives import DIRECTIVES, core_kind, unknown_define
from ptoasm.text.assembly_entries import chosen_kernel
from ptoasm.text.assembly_expressions import Expressions, truth
from ptoasm.text.assembly_instructions import Line, read_instruction
from ptoasm.text.assembly_names import Failed, Frame, Macro, Passed, Skipped, Tensor, unwrap
from ptoasm.text.assembly_syntax import Node, name_or_string, plain_name, string_value
from ptoasm.text.assembly_tiles import settle
from ptoasm.text.assembly_variables import assign, drop_unused

_DECLARING = ("const", "buffer", "scalar", "typed_argument", "view", "tile", "array", "let", "assignment")
HANDLERS = {**assembly_effects.HANDLERS, **assembly_queues.HANDLERS}
_MNEMONICS = {name.replace(".", "_"): name for name in TABLE}


class _StartOver(Exception):
    """What was read so far rests on a guess that turned out wrong: the target, or that a variable is an integer."""


def read_assembly(
    source: Source,
    target: Target | None,
    defines: Mapping[str, int | float],
    sync: str | None,
    entry: str | None = None,
    cores: int | None = None,
) -> Program:
    nodes = chosen_kernel(source, entry)
    floats: set[tuple[Any, ...]] = set()
    guess = target or CPU
    while True:
        reader = Reader(guess, defines, floats, target_is_fixed=target is not None)
        reader.cores = cores
        try:
            return reader.read(source, nodes, sync)
        except _StartOver:
            guess = target or reader.settings.get("arch", guess)


class Reader(Expressions):
    def __init__(
        self, target: Target, defines: Mapping[str, int | float], floats: set[tuple[Any, ...]], target_is_fixed: bool
    ) -> None:
        super().__init__(target)
        self.defines = defines
        self.settings: dict[str, Any] = {}
        self.constants: dict[str, int | float] = {}
        self.arguments: list[Argument] = []
        self.diagnostics: list[Diagnostic] = []
        # Tiles and argument views exist from the start, wherever they are declared.
        self.prologue: list[Stmt] = []
        # Statements to leave out if nothing uses their values.
        self.spare: set[Let] = set()
        # The slots in global memory of each queue that has such.
        self.rings: dict[int, Tensor] = {}
        self.inferred: set[Var] = set()
        self.filled: dict[Var, Expr] = {}
        self.including: list[Path] = []
        self.included: dict[tuple[Path, int], Frame] = {}
        self._target_is_fixed = target_is_fixed
        # The variables that `let` made, each with the place that made it; and the places that must make floats.
        self.variables: dict[Var, tuple[Any, ...]] = {}
        self.floats = floats
        self._parents: dict[Expr, Expr] = {}
        self._nesting = 0

    def read(self, source: Source, nodes: list[Node], sync: str | None) -> Program:
        self.including.append(Path(source.path).resolve())
        self.edited = source.edited
        known_floats = len(self.floats)
        frame = Frame(source)
        try:
            body = self.block(nodes, frame, Span(source, 0, 0))
        except UsageError:
            raise
        except PtoError as failure:
            raise PtoError(*self.diagnostics, *failure.diagnostics) from None
        if len(self.floats) > known_floats:
            raise _StartOver
        for name in self.defines:
            if name not in self.constants and not isinstance(frame.names.get(name), Failed):
                raise unknown_define(name, self)
        has_flags = any(type(statement) is Effect and statement.act in FLAG_ACTS for statement in walk(body))
        manual = frozenset(CoreKind if (sync == "manual" if sync else has_flags) else ())
        name, core = self.settings.get("kernel", (Path(source.path).stem, None))
        body = self.prologue + ([Scope(Span(source, 0, 0), name, body, core)] if core else body)
        drop_unused(body, self.spare)
        program = Program(
            name,
            source,
            "assembly",
            self.target,
            self.arguments,
            body,
            cores=self.settings.get("cores", 1),
            constants=self.constants,
            manual=manual if sync else self.settings.get("sync", manual),
            l0_slot=self.settings.get("l0_slot", L0_SLOT_BYTES),
            includes=[path for path, _ in self.included],
            diagnostics=self.diagnostics,
        )
        settle(program, self.filled)
        return program

    def block(self, nodes: list[Node], frame: Frame, span: Span) -> list[Stmt]:
        if self._nesting >= limits.NESTING:
            raise error("limit", f"blocks, macros and includes nest more than {limits.NESTING} deep", span)
        outer, self.body = self.body, []
        self._nesting += 1
        try:
            for node in _with_else_attached(nodes):
                self._statement(node, frame)
            return self.body
        finally:
            self._nesting -= 1
            self.body = outer

    def _statement(self, node: Node, frame: Frame) -> None:
        span = _head_span(node, frame)
        self.count_work(10, span)
        try:
            if node.data in DIRECTIVES:
                DIRECTIVES[node.data](self, span, frame, *node.children)
                if node.data == "arch" and not self._target_is_fixed and self.settings["arch"] is not self.target:
                    raise _StartOver
            else:
                getattr(self, f"_read_{node.data}")(span, frame, *node.children)
        except Skipped:
            self._give_up_on_names(node, frame)
        except PtoError as failure:
            # After a failed `.assert` the constants make no sense, so nothing that follows from them is worth saying.
            if isinstance(failure, UsageError) or failure.diagnostics[-1].code in ("limit", "assert"):
                raise
            self.diagnostics += failure.diagnostics
            self._give_up_on_names(node, frame)

    @staticmethod
    def _give_up_on_names(node: Node, frame: Frame) -> None:
        if node.data not in _DECLARING:
            return
        first = node.children[0]
        for target in [first] if node.data != "assignment" else first.children:
            target, owner = unwrap(target, frame)
            token = target if isinstance(target, Token) else target.children[0] if target.data == "name" else None
            if token and owner.find(plain_name(token)) is None:
                owner.names[plain_name(token)] = Failed()

    # Tiles

    @property
    def supplies_scratch(self) -> bool:
        return self.settings.get("scratch") != "manual"

    def new_tile(self, name: str, kind: TileType, span: Span, frame: Frame | None = None) -> Var:
        tile = Var(name, kind)
        if frame:
            frame.declare(name, tile, span.focus(name))
        self.prologue.append(Alloc(span, tile, Binding.AUTOMATIC))
        return tile

    def is_destination(self, name: str, frame: Frame) -> bool:
        """Whether assigning to the name means something that exists. A macro's inferred tiles are its own."""
        found = frame.find(name)
        return found is not None and (
            name in frame.names or not (type(found) is Var and (found in self.inferred or found in self.variables))
        )

    def name_tile_view(self, target: Node, value: Apply, span: Span, frame: Frame) -> None:
        target, frame = unwrap(target, frame)
        if getattr(target, "data", None) != "name":
            raise error("syntax", "a view of a tile needs a name of its own", span)
        name = plain_name(target.children[0])
        var = frame.names.get(name)
        if frame.is_free(name) or not (type(var) is Var and var in self._parents and var.type == value.type):
            frame.declare(name, var := Var(name, value.type), frame.span(target))
        self._parents[var] = value.args[0] if value.op == "subview" else var
        self.body.append(Let(span, var, value))

    def pitch_of(self, tile: Expr) -> tuple[int, int]:
        parent = self._parents.get(tile, tile)
        return super().pitch_of(tile) if parent is tile else self.pitch_of(parent)

    def note_store(self, tensor: Tensor, span: Span) -> None:
        if any(argument.name == tensor.argument and argument.direction == "in" for argument in self.arguments):
            message = f"`{tensor.argument}` is declared `in`, but this stores to it"
            self.diagnostics.append(
                Diagnostic(
                    "space", message, span.focus(tensor.view.name), severity="warning", help="declare it `inout`"
                )
            )

    # Scalars

    def assign(self, target: Node, value: Expr, span: Span, frame: Frame) -> None:
        assign(self, target, value, span, frame)

    def _read_let(self, span: Span, frame: Frame, target: Node, node: Node) -> None:
        name = plain_name(target.children[0])
        reads_itself = any(plain_name(used.children[0]) == name for used in node.find_data("name"))
        assign(self, target, self.value(node, frame), span, frame, reads_itself)

    def _read_assertion(self, span: Span, frame: Frame, node: Node, message: Token | None) -> None:
        text = f"`{frame.span(node).text}` does not hold" if message is None else string_value(message)
        self.body.append(Effect(span, Act.ASSERT, (truth(self.scalar(node, frame)),), message=text))

    # Control flow

    def _read_loop(
        self, span: Span, frame: Frame, token: Token, first: Node, last: Node, stride: Node | None, body: Node
    ) -> None:
        start, stop, step = (
            self.integer(first, frame),
            self.integer(last, frame),
            index(1) if stride is None else self.integer(stride, frame),
        )
        if type(step) is Const and step.value == 0:
            raise error("value", "a loop's step cannot be 0", frame.span(stride or token))
        name = plain_name(token)
        counter, hidden = Var(name, INDEX), frame.names.get(name)
        if type(hidden) is Var and hidden in self.variables:
            frame.names[name] = counter
        else:
            frame.declare(name, counter, frame.span(token))
        try:
            self.body.append(For(span, counter, start, stop, step, self.block(body.children, frame, span)))
        finally:
            del frame.names[name]
            if hidden:
                frame.names[name] = hidden

    def _read_while_loop(self, span: Span, frame: Frame, node: Node, body: Node) -> None:
        self._read_do_loop(span, frame, None, node, body)

    def _read_do_loop(self, span: Span, frame: Frame, first: Node | None, node: Node, body: Node | None) -> None:
        head = self.block(first.children if first else [], frame, span)
        outer, self.body = self.body, head
        try:
            condition = truth(self.scalar(node, frame))
        finally:
            self.body = outer
        self.body.append(While(span, head, condition, self.block(body.children if body else [], frame, span)))

    def _read_branch(self, span: Span, frame: Frame, node: Node, then: Node, otherwise: Node | None) -> None:
        condition = truth(self.scalar(node, frame))
        other = otherwise.children[0] if otherwise else None
        sides = (then.children, [] if other is None else other.children if other.data == "block" else [other])
        # A constant condition chooses text: the other side may well make no sense with these constants.
        if type(condition) is Const:
            self.body += self.block(sides[not condition.value], frame, span)
        else:
            self.body.append(If(span, condition, *(self.block(side, frame, span) for side in sides)))

    def _read_else_branch(self, span: Span, frame: Frame, inner: Node) -> None:
        raise error("syntax", "this `else` follows no `if`", span)

    def _read_section(self, span: Span, frame: Frame, kind: Token, name: Token | None, body: Node) -> None:
        with frame.section(core := core_kind(kind, frame)):
            statements = self.block(body.children, frame, span)
        self.body.append(Scope(span, name_or_string(name or kind), statements, core))

    # Instructions and macro calls

    def _read_call(self, span: Span, frame: Frame, token: Token, *operands: Any) -> None:
        self._line(span, frame, [], token, list(operands), ())

    def _read_action(self, span: Span, frame: Frame, token: Token, operands: Node, *trailers: Node) -> None:
        self._line(span, frame, [], token, operands.children, trailers)

    def _read_assignment(
        self, span: Span, frame: Frame, targets: Node, token: Token, operands: Node, *trailers: Node
    ) -> None:
        self._line(span, frame, targets.children, token, operands.children, trailers)

    def _line(
        self,
        span: Span,
        frame: Frame,
        targets: list[Any],
        token: Token,
        operands: list[Any],
        trailers: Sequence[Node],
    ) -> None:
        written = self.word_of(token, frame)
        if isinstance(macro := frame.find(written), Macro):
            if targets or trailers:
                raise error(
                    "syntax", f"the macro `{written}` takes its arguments in parentheses, and has no result", span
                )
            self._expand(written, macro, operands, span, frame)
            return
        mnemonic = written.lower().removeprefix("pto.").replace(".", "_")
        if mnemonic in _MNEMONICS or mnemonic == "tpop":
            trailers = declare_destination(self, targets, trailers, span, frame)
        elif mnemonic in HANDLERS and any(trailer.data == "binding" for trailer in trailers):
            raise error("syntax", f"`{written}` makes no tile of its own, so it takes no `@`", span)
        attributes = [
            attribute for trailer in trailers if trailer.data == "attributes" for attribute in trailer.children
        ]
        signature = next((trailer for trailer in trailers if trailer.data == "signature"), None)
        line = Line(_MNEMONICS.get(mnemonic, mnemonic), targets, operands, attributes, signature, span, frame)
        if mnemonic in HANDLERS:
            HANDLERS[mnemonic](self, line)
        elif mnemonic in _MNEMONICS:
            read_instruction(self, line)
        elif isinstance(frame.find(written), Failed):
            raise Skipped
        elif not frame.find(written) and (topic := out_of_scope(written.lower().removeprefix("pto."))):
            raise error("unsupported", f"`{token}` belongs to {topic}, which ptoasm does not run", frame.span(token))
        else:
            macros = [name for name in frame.visible() if isinstance(frame.find(name), Macro)]
            help = (
                "a scalar is set with `let`"
                if targets and frame.find(written)
                else nearest(written, [*TABLE, *HANDLERS, *macros])
            )
            raise error("name", f"there is no instruction or macro `{token}`", frame.span(token), help)

    def _expand(self, name: str, macro: Macro, operands: list[Any], span: Span, frame: Frame) -> None:
        if len(operands) != len(macro.parameters):
            message = f"`{name}({', '.join(macro.parameters)})` takes {plural(len(macro.parameters), 'argument')}, not {len(operands)}"
            raise error("syntax", message, span)
        inner = Frame(macro.source, span, frame.kernel or frame)
        inner.names.update({parameter: Passed(node, frame) for parameter, node in zip(macro.parameters, operands)})
        self.body.append(Scope(span, name, self.block(macro.body, inner, span)))


def _head_span(node: Node, frame: Frame) -> Span:
    """A statement's text up to its block."""
    span = frame.span(node)
    block = next((child for child in node.children if getattr(child, "data", None) == "block"), None)
    return (
        span
        if block is None
        else span._replace(end=span.start + len(span.text[: block.meta.start_pos - span.start].rstrip()))
    )


def _with_else_attached(nodes: list[Node]) -> list[Node]:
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
