"""Turns assembly into a program: its statements, one by one, and what they share."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lark import Token

from ptoasm.isa.effects.bindings import ASSERT
from ptoasm.machine.targets import CPU, L0_SLOT_BYTES, CoreKind, Target
from ptoasm.machine.tiles import TileType
from ptoasm.passes.inference import LeftOpen
from ptoasm.passes.pipeline import completed
from ptoasm.program.expressions import Expr, Subview, TileView, Var
from ptoasm.program.kernel import Argument, Program
from ptoasm.program.statements import Alloc, Binding, Effect, Let, Scope, Stmt
from ptoasm.program.traversal import effects, walk
from ptoasm.source import limits
from ptoasm.source.diagnostics import Diagnostic, PtoError, UsageError, error
from ptoasm.source.text import Source, Span
from ptoasm.text.assembly.entries import chosen_kernel
from ptoasm.text.assembly.read.arithmetic import truth
from ptoasm.text.assembly.read.control import CONTROL, with_else_attached
from ptoasm.text.assembly.read.directives import DIRECTIVES, unknown_define
from ptoasm.text.assembly.read.expressions import Expressions
from ptoasm.text.assembly.read.lines import LINES
from ptoasm.text.assembly.read.scopes import Failed, Frame, Passed, Skipped, Tensor, unwrap
from ptoasm.text.assembly.read.variables import assign
from ptoasm.text.assembly.syntax import Node, plain_name, string_value

_ARGUMENTS = ("buffer", "scalar", "typed_argument")
_DECLARING = (*_ARGUMENTS, "const", "view", "tile", "array", "let", "assignment")
_READERS = {**DIRECTIVES, **CONTROL, **LINES}


class _StartOver(Exception):
    """What was read so far rests on a guess that turned out wrong: the target, or the type of a variable."""


def read_assembly(
    source: Source,
    target: Target | None,
    defines: Mapping[str, int | float],
    sync: str | None,
    entry: str | None = None,
    cores: int | None = None,
) -> Program:
    nodes = chosen_kernel(source, entry)
    widened: set[tuple[Any, ...]] = set()
    guess = target or CPU
    while True:
        reader = Reader(guess, defines, widened, target_is_fixed=target is not None)
        reader.cores = cores
        try:
            return reader.read(source, nodes, sync)
        except _StartOver:
            guess = target or reader.settings.get("arch", guess)


class Reader(Expressions):
    def __init__(
        self, target: Target, defines: Mapping[str, int | float], widened: set[tuple[Any, ...]], target_is_fixed: bool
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
        # Each `tassign` of a name that a later line is to declare; until the end it holds only its address.
        self.early_bindings: dict[Effect, Passed] = {}
        self.including: list[Path] = []
        self.included: dict[tuple[Path, int], Frame] = {}
        self._target_is_fixed = target_is_fixed
        # The variables that `let` made, each with the place that made it; and the places whose first value
        # has too narrow a type: a float, or a tile with another valid region, comes later.
        self.variables: dict[Var, tuple[Any, ...]] = {}
        self.widened = widened
        self._parents: dict[Expr, Expr] = {}
        self._nesting = 0
        # There is no kernel then, as a value given for that argument would be refused in place of the real fault.
        self._lacks_argument = False

    def read(self, source: Source, nodes: list[Node], sync: str | None) -> Program:
        self.including.append(Path(source.path).resolve())
        self.edited = source.edited
        known_widened = len(self.widened)
        frame = Frame(source)
        try:
            body = self.block(nodes, frame, Span(source, 0, 0))
            self._complete_bindings()
        except UsageError:
            raise
        except PtoError as failure:
            raise PtoError(*self.diagnostics, *failure.diagnostics) from None
        if len(self.widened) > known_widened:
            raise _StartOver
        if self._lacks_argument:
            raise PtoError(*self.diagnostics)
        for name in self.defines:
            if name not in self.constants and not isinstance(frame.names.get(name), Failed):
                raise unknown_define(name, self)
        has_flags = any(effect.op.by_hand for effect in effects(walk(body)))
        manual = frozenset(CoreKind if (sync == "manual" if sync else has_flags) else ())
        name, core = self.settings.get("kernel", (Path(source.path).stem, None))
        body = self.prologue + ([Scope(Span(source, 0, 0), name, body, core)] if core else body)
        program = Program(
            name,
            source,
            "assembly",
            self.target,
            self.arguments,
            body,
            cores=self.cores or self.settings.get("cores", 1),
            constants=self.constants,
            manual=manual if sync else self.settings.get("sync", manual),
            l0_slot=self.settings.get("l0_slot", L0_SLOT_BYTES),
            includes=[path for path, _ in self.included],
            diagnostics=self.diagnostics,
        )
        unbound: dict[Stmt, list[Stmt]] = {effect: [] for effect in self.early_bindings if effect.changed is None}
        return completed(program.replacing(unbound), LeftOpen(self.spare, self.filled, self.inferred))

    def block(self, nodes: list[Node], frame: Frame, span: Span, whole: Span | None = None) -> list[Stmt]:
        """`whole` is the statement that these go on with, if they are not statements of their own."""
        if self._nesting >= limits.NESTING:
            raise error("limit", f"blocks, macros and includes nest more than {limits.NESTING} deep", span)
        outer, self.body = (self.body, self.statement), []
        self._nesting += 1
        try:
            for node in with_else_attached(nodes):
                self._statement(node, frame, whole)
            return self.body
        finally:
            self._nesting -= 1
            self.body, self.statement = outer

    def _statement(self, node: Node, frame: Frame, whole: Span | None) -> None:
        span = _head_span(node, frame)
        self.statement = whole or span
        self.count_work(10, span)
        try:
            if node.data in _READERS:
                _READERS[node.data](self, span, frame, *node.children)
                if node.data == "arch" and not self._target_is_fixed and self.settings["arch"] is not self.target:
                    raise _StartOver
            else:
                getattr(self, f"_read_{node.data}")(span, frame, *node.children)
        except Skipped:
            self._give_up_on_names(node, frame)
        except PtoError as failure:
            self._report(failure, span)
            self._give_up_on_names(node, frame)

    def _report(self, failure: PtoError, span: Span) -> None:
        # After a failed `.assert` the constants make no sense, so nothing that follows from them is worth saying.
        if isinstance(failure, UsageError) or failure.diagnostics[-1].code in ("limit", "assert"):
            raise failure
        self.diagnostics += failure.diagnostics
        if len(self.diagnostics) > limits.ERRORS:
            raise error("limit", f"more than {limits.ERRORS} errors, so the rest of the file is not read", span)

    def _give_up_on_names(self, node: Node, frame: Frame) -> None:
        self._lacks_argument |= node.data in _ARGUMENTS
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

    def _complete_bindings(self) -> None:
        """The ISA manual binds a result ahead of the line that declares it."""
        for effect, (node, frame) in self.early_bindings.items():
            try:
                if (tile := self.tile(node, frame)) not in self.inferred:
                    span = frame.span(node)
                    raise error("name", f"`{span.text}` is not declared yet", span, "move this line further down")
                effect.operands = {"tile": tile, **effect.operands}
            except Skipped:
                continue
            except PtoError as failure:
                self._report(failure, effect.span)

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

    def name_tile_view(self, target: Node, value: TileView, span: Span, frame: Frame) -> None:
        target, frame = unwrap(target, frame)
        if getattr(target, "data", None) != "name":
            raise error("syntax", "a view of a tile needs a name of its own", span)
        name = plain_name(target.children[0])
        var = frame.names.get(name)
        if frame.is_free(name) or not (type(var) is Var and var in self._parents and var.type == value.type):
            frame.declare(name, var := Var(name, value.type), frame.span(target))
        self._parents[var] = value.tile if type(value) is Subview else var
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
        self.body.append(Effect(span, ASSERT, condition=truth(self.scalar(node, frame)), message=text))


def _head_span(node: Node, frame: Frame) -> Span:
    """A statement's text up to its block."""
    span = frame.span(node)
    block = next((child for child in node.children if getattr(child, "data", None) == "block"), None)
    return (
        span
        if block is None
        else span._replace(end=span.start + len(span.text[: block.meta.start_pos - span.start].rstrip()))
    )
