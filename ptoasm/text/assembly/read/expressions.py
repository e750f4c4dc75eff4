"""Reads assembly's expressions: names, elements and operators."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from lark import Token, Tree

from ptoasm.isa import TABLE
from ptoasm.isa.tiles.scalar import LOAD
from ptoasm.machine.convolution import conv_tile
from ptoasm.machine.dtypes import BOOL, F64, INDEX, DType
from ptoasm.machine.registers import MicroType
from ptoasm.machine.targets import TILE_SPACES, Space, Target
from ptoasm.machine.tiles import TileType, place, usual_tile
from ptoasm.program.expressions import (
    At,
    Const,
    Element,
    Expr,
    Var,
    apply,
    index,
    scalar_type,
    tile_type,
)
from ptoasm.program.statements import If, Instr, Let, Stmt
from ptoasm.program.types import ArrayType
from ptoasm.source import limits
from ptoasm.source.diagnostics import error, nearest, plural
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.arithmetic import literal, operation, truth, widened
from ptoasm.text.assembly.read.context import Emitter, Limits
from ptoasm.text.assembly.read.quotients import note_operation
from ptoasm.text.assembly.read.scopes import (
    Entity,
    Failed,
    Frame,
    Macro,
    Passed,
    Tensor,
    TileArray,
    declared_below,
    unwrap,
)
from ptoasm.text.assembly.read.slices import read_slice
from ptoasm.text.assembly.spelling import BUILT_IN
from ptoasm.text.assembly.syntax import Node, is_slice, number_value, plain_name
from ptoasm.text.mlir_types import BadType, attribute_word, element_type, read_type
from ptoasm.text.recovery import Skipped

Value = Expr | Tensor | TileArray
FunctionReader = Callable[["Expressions", Token, Sequence[Any], Span, Frame], Expr]
_EVENT = re.compile(r"EVENT_ID(\d{1,9})", re.I)


def describe(value: Entity | Expr) -> str:
    if isinstance(value, Expr) and isinstance(value.type, MicroType):
        return f"a `{value.type}`"
    if isinstance(value, Expr):
        return {TileType: "a tile", ArrayType: "an array"}.get(type(value.type), "a scalar")
    return {Tensor: "a tensor", TileArray: "an array of tiles", Macro: "a macro"}.get(type(value), "a name")


class Expressions:
    """Reads expressions. A load inside one becomes a statement, which is emitted ahead of it."""

    def __init__(self, target: Target, call_function: FunctionReader, cores: int | None) -> None:
        self.target = target
        self.out = Emitter()
        self.limits = Limits()
        # How many blocks run the kernel, once that is known. Where a constant is needed, `block_num` is this.
        self.blocks = cores
        # The same for the ranks and `rank_num`, and whether a line has had to assume their number.
        self.ranks: int | None = None
        self.assumes_ranks = False
        self._call_function = call_function
        self._needs_constant = False

    def emit(self, statement: Stmt) -> None:
        self.out.body.append(statement)

    def value(self, node: Any, frame: Frame) -> Value:
        span, counted = frame.span(node), self.limits
        if isinstance(node, Token):
            raise error("syntax", "a string has no value here", span)
        if counted.expression_depth >= limits.EXPRESSION_DEPTH:
            raise error("limit", f"this expression nests more than {limits.EXPRESSION_DEPTH} deep", span)
        counted.count(1, span)
        counted.expression_depth += 1
        try:
            return self._value(span, frame, str(node.data), node.children)
        finally:
            counted.expression_depth -= 1

    def _value(self, span: Span, frame: Frame, rule: str, children: list[Any]) -> Value:
        match rule:
            case "name":
                return self.lookup(children[0], frame)
            case "number":
                return literal(number_value(children[0], span), span)
            case "binary":
                left, symbol, right = children
                operands = [self.scalar(left, frame), self.scalar(right, frame)]
                result = operation(symbol.value, operands, span)
                note_operation(self.out, symbol.value, operands, result, span)
                return result
            case "element":
                return self._element(span, frame, *children)
            case "function":
                return self._call_function(self, children[0], children[1:], span, frame)
            case "unary":
                return self._unary(span, frame, *children)
            case "logical":
                return self._logical(span, frame, *children)
            case "address":
                return self.integer(children[0], frame)
        raise error("syntax", "a single value is needed here", span)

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
        """The word that a token stands for, such as a type or a mnemonic. A macro's parameter gives what was passed."""
        name = plain_name(token)
        if type(frame.names.get(name)) is not Passed:
            return name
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
        if space == Space.MAT and len(sizes) in (4, 5):
            return conv_tile(self.element_dtype(dtype, frame), tuple(self.size(size, frame) for size in sizes))
        if len(sizes) != 2:
            raise error("shape", f"a tile has two dimensions, not {len(sizes)}", frame.span(node))
        rows, cols = (self.size(size, frame) for size in sizes)
        return usual_tile(Space(space), self.element_dtype(dtype, frame), rows, cols, self.target)

    def lookup(self, token: Token | Node, frame: Frame) -> Value:
        """What a name means, or what stands before subscripts."""
        if not isinstance(token, Token):
            return self.value(token, frame)
        name = plain_name(token)
        frame.note_use(token)
        found = frame.find(name) or BUILT_IN.get(name)
        if isinstance(found, Passed):
            self.limits.count(10, frame.span(token))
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
            if self.blocks is None:
                help = "put `.cores N` above this line"
                raise error("value", "`block_num` is a constant only after `.cores`", frame.span(token), help)
            return index(self.blocks)
        if found is BUILT_IN["rank_num"] and self._needs_constant:
            if self.ranks is None:
                help = "put `.ranks N` above this line, or give `--ranks N`"
                raise error("value", "`rank_num` is a constant only after `.ranks`", frame.span(token), help)
            return index(self.ranks)
        return found

    def indices(self, name: str, nodes: list[Any] | tuple[Any, ...], rank: int, span: Span, frame: Frame) -> list[Expr]:
        self.expect_rank(name, len(nodes), rank, span)
        return [self.integer(node, frame) for node in nodes]

    @staticmethod
    def expect_rank(name: str, given: int, rank: int, span: Span) -> None:
        if given != rank:
            name = name if isinstance(name, str) else span.text.rpartition("[")[0]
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
        """An element's position in a tile's storage. An index past the end of its row gives -1, which is a fault."""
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

    def _element(self, span: Span, frame: Frame, token: Token, *nodes: Any) -> Value:
        base = self.lookup(token, frame)
        if isinstance(base, Tensor) and is_slice(Tree("element", list(nodes))):
            self.expect_rank(base.view.name, len(nodes), len(base.sizes), span)
            part, statement = read_slice(base, nodes, lambda node: self.integer(node, frame), span)
            self.emit(statement)
            return part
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
            raise error("dtype", f"`{token}` is {describe(base)}, which has no elements", span)
        form = LOAD if len(operands) == 1 else TABLE["tgetval"][0]
        loaded = Var("", operands["src"].type.dtype)  # type: ignore[union-attr]
        self.emit(Instr(self.out.statement or span, form, operands, var=loaded, places={"src": span}.get))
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

    def _logical(self, span: Span, frame: Frame, left: Node, word: Token, right: Node) -> Expr:
        """Reads `and` or `or`. The right side is evaluated only if the left does not decide the result."""
        first = truth(self.scalar(left, frame))
        if type(first) is Const:
            return first if bool(first.value) == (word == "or") else truth(self.scalar(right, frame))
        with self.out.into([]) as loads:
            second = truth(self.scalar(right, frame))
        if not loads and not any(sign in frame.span(right).text for sign in "/%["):
            return apply(word.value, first, second)
        result = Var("", BOOL)
        decide: list[Stmt] = [*loads, Let(span, result, second)]
        self.out.body += [
            Let(span, result, first),
            If(span, result, *((decide, []) if word == "and" else ([], decide))),
        ]
        return result
