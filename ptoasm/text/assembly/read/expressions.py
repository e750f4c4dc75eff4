"""Reads assembly's expressions: names, elements and operators."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from lark import Token, Tree

from ptoasm.isa import TABLE
from ptoasm.isa.tiles.scalar import LOAD
from ptoasm.machine.dtypes import BOOL, F64, INDEX, DType
from ptoasm.machine.targets import TILE_SPACES, Space, Target
from ptoasm.machine.tiles import TileType, place, usual_tile
from ptoasm.program.expressions import At, Const, Element, Expr, Var, apply, index, scalar_type, tile_type
from ptoasm.program.statements import If, Instr, Let, Stmt
from ptoasm.program.types import ArrayType
from ptoasm.source import limits
from ptoasm.source.diagnostics import error, nearest, plural
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.arithmetic import literal, operation, truth, widened
from ptoasm.text.assembly.read.functions import BUILT_IN, call_function
from ptoasm.text.assembly.read.scopes import (
    Entity,
    Failed,
    Frame,
    Macro,
    Passed,
    Skipped,
    Tensor,
    TileArray,
    declared_below,
    unwrap,
)
from ptoasm.text.assembly.read.slices import read_slice
from ptoasm.text.assembly.syntax import Node, is_slice, number_value, plain_name
from ptoasm.text.mlir_types import BadType, attribute_word, element_type, read_type

Value = Expr | Tensor | TileArray
_EVENT = re.compile(r"EVENT_ID(\d{1,9})", re.I)


def describe(value: Entity | Expr) -> str:
    if isinstance(value, Expr):
        return {TileType: "a tile", ArrayType: "an array"}.get(type(value.type), "a scalar")
    return {Tensor: "a tensor", TileArray: "an array of tiles", Macro: "a macro"}.get(type(value), "a name")


class Expressions:
    """Loads inside an expression become statements, which go to `body` ahead of it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.body: list[Stmt] = []
        # A load gets the place of its whole statement, in front of which a flag can be inserted.
        self.statement: Span | None = None
        self.work = 0
        # How many blocks run the kernel, once that is known. Where a constant is needed, `block_num` is this.
        self.cores: int | None = None
        self._needs_constant = False
        self._depth = 0

    def count_work(self, amount: int, span: Span) -> None:
        self.work += amount
        if self.work > limits.STATEMENTS * 10:
            raise error(
                "limit", f"the kernel has more than {limits.STATEMENTS:,} statements once its macros are expanded", span
            )

    def value(self, node: Any, frame: Frame) -> Value:
        if isinstance(node, Token):
            raise error("syntax", "a string has no value here", frame.span(node))
        if self._depth >= limits.EXPRESSION_DEPTH:
            raise error("limit", f"this expression nests more than {limits.EXPRESSION_DEPTH} deep", frame.span(node))
        self.count_work(1, frame.span(node))
        self._depth += 1
        try:
            reader: Callable[..., Value] | None = getattr(self, f"_{node.data}", None)
            if reader is None:
                raise error("syntax", "a single value is needed here", frame.span(node))
            return reader(frame.span(node), frame, *node.children)
        finally:
            self._depth -= 1

    def _expect(self, node: Any, frame: Frame, kind: Any, wanted: str) -> Any:
        found = self.value(node, frame)
        if not isinstance(found if kind is Tensor else getattr(found, "type", None), kind):
            span = frame.span(node)
            help = f"choose one, as in `{span.text}[0]`" if isinstance(found, TileArray) and kind is TileType else None
            raise error("dtype", f"{wanted} is needed here, but `{span.text}` is {describe(found)}", span, help)
        return found

    def scalar(self, node: Any, frame: Frame) -> Expr:
        found: Expr = self._expect(node, frame, DType, "a scalar")
        return found if found.type is BOOL else widened(found)

    def tile(self, node: Any, frame: Frame) -> Expr:
        found: Expr = self._expect(node, frame, TileType, "a tile")
        return found

    def tensor(self, node: Any, frame: Frame) -> Tensor:
        found: Tensor = self._expect(node, frame, Tensor, "a tensor")
        return found

    def integer(self, node: Any, frame: Frame) -> Expr:
        found = widened(self.scalar(node, frame))
        if found.type is not INDEX:
            span = frame.span(node)
            raise error(
                "value", f"an integer is needed here, but `{span.text}` is a float", span, "`int(..)` truncates it"
            )
        return found

    def constant(self, node: Any, frame: Frame, read: Callable[[Any, Frame], Expr] | None = None) -> Const:
        outer, self._needs_constant = self._needs_constant, True
        try:
            found = (read or self.scalar)(node, frame)
        finally:
            self._needs_constant = outer
        if type(found) is not Const:
            span = frame.span(node)
            raise error("value", f"`{span.text}` must be a constant here", span)
        return found

    def size(self, node: Any, frame: Frame, code: str = "shape") -> int:
        count: int = self.constant(node, frame, self.integer).value
        if count < 1:
            span = frame.span(node)
            raise error(code, f"a size must be at least 1, but `{span.text}` is {count}", span)
        return count

    def word(self, node: Any, frame: Frame) -> str | None:
        """The text of an operand that is a bare word or an attribute value, such as a pipe."""
        node, frame = unwrap(node, frame)
        if getattr(node, "data", None) in ("name", "choice"):
            return plain_name(node.children[0]) if node.data == "name" else attribute_word(node.children[0])
        return None

    def word_of(self, token: Token, frame: Frame) -> str:
        """A name that is not a value, such as a type or a mnemonic; it may be a macro's parameter."""
        return self.word(Tree("name", [token]), frame) or str(token)

    def dtype(self, token: Token, frame: Frame) -> DType:
        try:
            return element_type(self.word_of(token, frame))
        except BadType as problem:
            raise error("name", problem.args[0], frame.span(token), problem.args[1]) from None

    def element_dtype(self, token: Token, frame: Frame) -> DType:
        if (dtype := self.dtype(token, frame)) in (BOOL, INDEX, F64):
            raise error("dtype", f"{dtype} is a type for scalars, not for elements in memory", frame.span(token))
        return dtype

    def tile_type(self, node: Any, frame: Frame) -> TileType:
        if isinstance(node, Token):
            if not isinstance(kind := read_type(node.value, self.target, frame.span(node)), TileType):
                raise error("dtype", "a tile type is needed here", frame.span(node))
            return kind
        written, (dtype, *sizes) = node.children[0], node.children[1].children
        space = self.word_of(written, frame).lower()
        if space not in TILE_SPACES:
            raise error("name", f"there is no space `{written}`", frame.span(written), nearest(space, TILE_SPACES))
        if len(sizes) != 2:
            raise error("shape", f"a tile has two dimensions, not {len(sizes)}", frame.span(node))
        rows, cols = (self.size(size, frame) for size in sizes)
        return usual_tile(Space(space), self.element_dtype(dtype, frame), rows, cols, self.target)

    def lookup(self, token: Token, frame: Frame) -> Value:
        name = plain_name(token)
        found = frame.find(name) or BUILT_IN.get(name)
        if isinstance(found, Passed):
            self.count_work(10, frame.span(token))
            return self.value(*found)
        if isinstance(found, Failed):
            raise Skipped
        if found is None:
            if event := _EVENT.fullmatch(name):
                return index(int(event[1]))
            help = declared_below(name, frame.span(token)) or nearest(name, [*frame.visible(), *BUILT_IN])
            raise error("name", f"`{name}` is not defined", frame.span(token), help)
        if isinstance(found, Macro):
            raise error("name", f"`{name}` is a macro, which has no value", frame.span(token))
        if found is BUILT_IN["block_num"] and self._needs_constant:
            if self.cores is None:
                help = "put `.cores N` above this line"
                raise error("value", "`block_num` is a constant only after `.cores`", frame.span(token), help)
            return index(self.cores)
        return found

    def indices(self, name: str, nodes: list[Any] | tuple[Any, ...], rank: int, span: Span, frame: Frame) -> list[Expr]:
        self.expect_rank(name, len(nodes), rank, span)
        return [self.integer(node, frame) for node in nodes]

    @staticmethod
    def expect_rank(name: str, given: int, rank: int, span: Span) -> None:
        if given != rank:
            indices = "1 index" if given == 1 else f"{given} indices"
            raise error("shape", f"`{name}` has {plural(rank, 'dimension')}, but is given {indices}", span)

    def element_of_tensor(self, tensor: Tensor, nodes: Any, span: Span, frame: Frame) -> Expr:
        indices = self.indices(tensor.view.name, nodes, len(tensor.sizes), span, frame)
        base = tensor.pointer if tensor.is_open and tensor.pointer else tensor.view
        return At(base, indices)

    def element_of_array(self, array: Expr, nodes: Any, span: Span, frame: Frame) -> Element:
        rank, kind = 0, array.type
        while isinstance(kind, ArrayType):
            rank, kind = rank + 1, kind.element
        for position in self.indices(span.text.partition("[")[0], nodes, rank, span, frame):
            array = Element(array, position)
        assert type(array) is Element
        return array

    def offset_in_tile(self, tile: Expr, nodes: Any, span: Span, frame: Frame) -> Expr:
        """The storage position of an element. One outside its row is given a position outside the tile."""
        kind = tile_type(tile)
        row, col = self.indices(span.text.partition("[")[0], nodes, 2, span, frame)
        if kind.is_boxed:
            raise error(
                "shape", f"single elements can be reached in nd and dn tiles, but this one is {kind.layout}", span
            )
        if (
            type(row) is Const
            and type(col) is Const
            and not (0 <= row.value < kind.rows and 0 <= col.value < kind.cols)
        ):
            raise error("bounds", f"[{row.value}, {col.value}] is outside a tile of {kind.rows} x {kind.cols}", span)
        grid = self.pitch_of(tile)
        offset = apply("add", apply("mul", row, index(grid[0])), apply("mul", col, index(grid[1])))
        minor, count = (col, kind.cols) if grid[1] == 1 else (row, kind.rows)
        return apply("select", apply("ltu", minor, index(count)), offset, index(-1))

    def pitch_of(self, tile: Expr) -> tuple[int, int]:
        grid = place(tile_type(tile), 0).grid
        return grid.cell_down, grid.cell_across

    def _name(self, span: Span, frame: Frame, token: Token) -> Value:
        return self.lookup(token, frame)

    def _number(self, span: Span, frame: Frame, token: Token) -> Expr:
        return literal(number_value(token, span), span)

    def _address(self, span: Span, frame: Frame, inner: Node) -> Expr:
        return self.integer(inner, frame)

    def _element(self, span: Span, frame: Frame, token: Token, *nodes: Any) -> Value:
        base = self.lookup(token, frame)
        if isinstance(base, Tensor) and is_slice(Tree("element", list(nodes))):
            return read_slice(self, base, nodes, span, frame)
        if isinstance(base, TileArray):
            (position,) = self.indices(token, nodes, 1, span, frame)
            if type(position) is not Const:
                return Element(base.var, position)
            if not 0 <= position.value < len(base.tiles):
                raise error(
                    "bounds",
                    f"`{base.var.name}` has {plural(len(base.tiles), 'tile')}, so there is no `{base.var.name}[{position.value}]`",
                    span,
                )
            return base.tiles[int(position.value)]
        if isinstance(base, Tensor):
            operands = {"src": self.element_of_tensor(base, nodes, span, frame)}
        elif isinstance(base.type, ArrayType):
            return self.element_of_array(base, nodes, span, frame)
        elif isinstance(base.type, TileType):
            operands = {"src": base, "offset": self.offset_in_tile(base, nodes, span, frame)}
        else:
            raise error("dtype", f"`{token}` is a scalar, which has no elements", span)
        loaded = Var("", operands["src"].type.dtype)  # type: ignore[union-attr]
        self.body.append(
            Instr(self.statement or span, LOAD if len(operands) == 1 else TABLE["tgetval"][0], operands, var=loaded)
        )
        return loaded

    def _unary(self, span: Span, frame: Frame, sign: Token, operand: Node) -> Expr:
        value = self.scalar(operand, frame)
        if sign == "not":
            return apply("xor", truth(value), Const(1, BOOL))
        if sign == "~":
            return operation("^", [value, index(-1)], span)
        if sign == "+" or not scalar_type(value).is_float:
            return value if sign == "+" else operation("-", [index(0), value], span)
        return apply("neg", value)

    def _binary(self, span: Span, frame: Frame, left: Node, symbol: Token, right: Node) -> Expr:
        return operation(symbol.value, [self.scalar(left, frame), self.scalar(right, frame)], span)

    def _logical(self, span: Span, frame: Frame, left: Node, word: Token, right: Node) -> Expr:
        """The right side is evaluated only where it matters."""
        first = truth(self.scalar(left, frame))
        if type(first) is Const:
            return first if bool(first.value) == (word == "or") else truth(self.scalar(right, frame))
        outer, self.body = self.body, []
        try:
            second, loads = truth(self.scalar(right, frame)), self.body
        finally:
            self.body = outer
        if not loads and not any(sign in frame.span(right).text for sign in "/%["):
            return apply(word.value, first, second)
        result = Var("", BOOL)
        decide: list[Stmt] = [*loads, Let(span, result, second)]
        self.body += [Let(span, result, first), If(span, result, *((decide, []) if word == "and" else ([], decide)))]
        return result

    def _function(self, span: Span, frame: Frame, token: Token, *nodes: Any) -> Expr:
        return call_function(self, token, nodes, span, frame)
