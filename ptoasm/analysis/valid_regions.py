"""Follows the valid region of every tile through a program, as numbers or as unknowns for sizes that are computed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from math import prod
from typing import Any, NamedTuple, NoReturn

from ptoasm.analysis.dependence import Flow
from ptoasm.isa.scalars import OPERATIONS
from ptoasm.machine.dtypes import DType
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import (
    Apply,
    Const,
    Expr,
    Identity,
    MakeView,
    Partition,
    Reshape,
    Subview,
    ValidSize,
    Var,
    scalar_type,
    tile_type,
)
from ptoasm.program.statements import Alloc, Effect, For, If, Instr, Let, Stmt, While
from ptoasm.program.traversal import walk
from ptoasm.program.types import ViewType

# The operations by which one tile's valid sizes follow from another's. They are folded when their operands are known.
_FOLDED = ("min", "mul", "ceil_div")


class UnknownSize:
    """A value that is known only at run time. Values that are certainly equal are one object.

    `since` is the position of the last statement on which it depends, so it is the same on every trip of a loop that
    starts after that. The window rules of instructions can be applied to unknowns: scaling one by a number works, and
    anything whose outcome would depend on its value raises `TypeError`.
    """

    __slots__ = ("args", "op", "since")

    def __init__(self, since: int, op: str = "", args: tuple[Size, ...] = ()) -> None:
        self.since, self.op, self.args = since, op, args

    def __bool__(self) -> NoReturn:
        raise TypeError("the value is not known")

    def __eq__(self, other: object) -> bool:
        return self is other or bool(self)

    def __lt__(self, other: object) -> bool:
        return not self == other

    def __neg__(self) -> Size:
        return self.args[0] if self.op == "negated" else UnknownSize(self.since, "negated", (self,))

    def __mul__(self, factor: int) -> UnknownSize:
        return self if factor == 1 else UnknownSize(self.since)

    __floordiv__ = __rmul__ = __mul__
    __gt__ = __lt__
    __hash__ = object.__hash__


Size = int | UnknownSize


def size_key(size: Size) -> Hashable:
    """A key that is equal for sizes that are certainly equal."""
    return (id(size),) if type(size) is UnknownSize else size


def are_equal(first: Iterable[Size], second: Iterable[Size]) -> bool:
    """Whether two lists of sizes are certainly equal."""
    return list(map(size_key, first)) == list(map(size_key, second))


class Handle:
    """A tile or a view of one, as far as the text tells. Every name for it has the same valid region.

    It starts at element `corner` of the bytes of `root`, seen as a tile of type `frame`. `root` is None where that is
    not known. `is_choice` says that it may be another handle under a second name.
    """

    __slots__ = ("corner", "frame", "is_choice", "root")

    def __init__(
        self, root: Var | None, frame: TileType, corner: tuple[int, int] | None = (0, 0), *, is_choice: bool = False
    ) -> None:
        self.root, self.frame, self.corner, self.is_choice = root, frame, corner, is_choice


class TileOperand(NamedTuple):
    """A tile with the valid region that it has at one instruction."""

    handle: Handle
    rows: Size
    cols: Size


class ViewOperand(NamedTuple):
    """A view of global memory, with the sizes that it has at one instruction."""

    sizes: tuple[Size, ...]

    def matches(self, tile: TileOperand) -> bool:
        """Whether it surely has as many elements as the tile's valid region."""
        return _element_count(self.sizes) == _element_count((tile.rows, tile.cols))


def _element_count(sizes: tuple[Size, ...]) -> Hashable:
    return prod(size for size in sizes if type(size) is int), *(id(size) for size in sizes if type(size) is UnknownSize)


Operands = dict[str, TileOperand | ViewOperand | Size]


class ValidRegions:
    """The `operands` of each instruction, with their sizes. A position is an index into `Flow.statements`."""

    def __init__(self, flow: Flow) -> None:
        self.operands: dict[Instr, Operands] = {}
        self._flow = flow
        self._position = -1
        self._unknowns: dict[Hashable, UnknownSize] = {}
        self._handles: dict[Var, list[Handle]] = defaultdict(list)
        # The tiles that the current statement chooses at run time. The same expression chooses the same tile.
        self._choices: dict[Hashable, Handle] = {}
        # The size or handle of each variable, and the valid sizes of each handle. What is missing is not known.
        self._known: dict[Var | Handle, Any] = {argument.var: UnknownSize(-1) for argument in flow.program.arguments}
        # What the entries that the current body has changed were before it.
        self._before: dict[Var | Handle, Any] = {}
        copied = {statement.var for statement in flow.statements if type(statement) is not Alloc}
        self._allocated: dict[Expr, Handle] = {
            s.var: self._new_handle(s.var, Handle(s.var, tile_type(s.var)))
            for s in flow.statements
            if type(s) is Alloc and s.var not in copied
        }
        self._follow(flow.program.body)

    def _set(self, key: Var | Handle, value: Any) -> Any:
        self._before.setdefault(key, self._known.get(key))
        self._known[key] = value
        return value

    def _new_handle(self, tile: Expr, handle: Handle) -> Handle:
        for root in self._flow.roots(tile):
            self._handles[root].append(handle)
        return handle

    def size(self, expression: Expr) -> Size:
        """The value of a scalar expression at the current statement."""
        if type(expression) is Const:
            return int(expression.value) if expression.type.is_integer else UnknownSize(self._position)
        if type(expression) is Var:
            known = self._known.get(expression)
            return self._set(expression, UnknownSize(self._position)) if known is None else known  # type: ignore[no-any-return]
        if type(expression) is ValidSize:
            return self._valid(self._handle(expression.tile))[expression.axis]
        if not isinstance(expression, Apply | Identity):
            return UnknownSize(self._position)
        op, args = expression.word, tuple(map(self.size, expression.args))
        if type(expression) is Apply and op == "cast" and _widens(expression):
            return args[0]
        if op in _FOLDED and all(type(arg) is int and 0 < arg < 1 << 15 for arg in args):
            return int(OPERATIONS[op].function(*args))
        since = max((arg.since for arg in args if type(arg) is UnknownSize), default=-1)
        return self._unknowns.setdefault((op, expression.type, *map(size_key, args)), UnknownSize(since, op, args))

    def _valid(self, handle: Handle) -> tuple[Size, Size]:
        return self._known.get(handle) or self._set(handle, (UnknownSize(self._position), UnknownSize(self._position)))  # type: ignore[no-any-return]

    def _stated(self, kind: TileType, rows: Expr | None = None, cols: Expr | None = None) -> tuple[Size, Size]:
        """The valid region of a new tile: the sizes given, else its type's, else all of it."""
        return (
            self.size(rows) if rows else kind.rows if kind.valid_rows is None else kind.valid_rows,
            self.size(cols) if cols else kind.cols if kind.valid_cols is None else kind.valid_cols,
        )

    def _handle(self, tile: Expr) -> Handle:
        kind = tile_type(tile)
        if type(tile) is Var and (known := self._allocated.get(tile) or self._known.get(tile)):
            return known
        if type(tile) is Subview:
            return self._subview(tile)
        if type(tile) is Reshape:
            return self._reshape(tile)
        if (key := _structure(tile)) not in self._choices:
            self._choices[key] = self._new_handle(tile, Handle(None, kind, is_choice=True))
        return self._set(tile, self._choices[key]) if type(tile) is Var else self._choices[key]

    def _subview(self, tile: Subview) -> Handle:
        parent = self._handle(tile.tile)
        row, col, rows, cols = map(self.size, (*tile.corner, *tile.valid))
        corner = None
        if parent.corner and type(row) is int and type(col) is int and parent.frame.dtype is tile_type(tile).dtype:
            corner = parent.corner[0] + row, parent.corner[1] + col
        handle = self._new_handle(tile, Handle(None if parent.frame.compact else parent.root, parent.frame, corner))
        self._set(handle, (rows, cols))
        return handle

    def _reshape(self, tile: Reshape) -> Handle:
        source, valid = tile.tile, tile.valid
        parent, kind, old = self._handle(source), tile_type(tile), tile_type(source)
        handle = self._new_handle(tile, Handle(parent.root if parent.corner == (0, 0) else None, kind))
        if not valid and kind == old:
            handle.frame = parent.frame
        # The engine goes by the type that the source has at run time, which a choice does not tell.
        if valid or not parent.is_choice:
            keeps = kind == old or (kind.rows, kind.cols, None) == (old.rows, old.cols, kind.valid_rows)
            self._set(handle, self._valid(parent) if keeps and not valid else self._stated(kind, *valid))
        return handle

    def _follow(self, body: list[Stmt]) -> None:
        for statement in body:
            self._position += 1
            self._choices = {}
            if type(statement) is Instr:
                self.operands[statement] = {name: self._operand(value) for name, value in statement.operands.items()}
            if type(statement) is Alloc and statement.var in self._allocated:
                sizes = self._stated(tile_type(statement.var), statement.rows, statement.cols)
                self._set(self._allocated[statement.var], sizes)
            elif type(statement) is Let and isinstance(statement.var.type, TileType):
                self._set(statement.var, self._handle(statement.value))
            elif type(statement) is Let and isinstance(statement.var.type, DType | ViewType):
                self._set(statement.var, self._operand(statement.value))
            elif type(statement) is If:
                self._branch(statement)
            elif isinstance(statement, For | While):
                self._loop(statement)
            elif type(statement) is Effect and _resized(statement):
                self._resize(statement)
            elif statement.var:
                self._set(statement.var, None)
            else:
                for inner in statement.bodies():
                    self._follow(inner)

    def _operand(self, value: Expr) -> TileOperand | ViewOperand | Size:
        if isinstance(value.type, TileType):
            handle = self._handle(value)
            return TileOperand(handle, *self._valid(handle))
        if isinstance(value, MakeView | Partition):
            return ViewOperand(tuple(map(self.size, value.sizes)))
        return self.size(value)

    def _resize(self, effect: Effect) -> None:
        tile, *sizes = effect.inputs()
        handle, valid = self._handle(tile), self._stated(tile_type(tile), *sizes)
        self._forget(self._same_tiles(tile, handle))
        self._set(handle, valid if sizes or not handle.is_choice else None)

    def _same_tiles(self, tile: Expr, handle: Handle | None) -> list[Handle]:
        """The handles that may be the tile under another name. `handle` is its own, if that is known."""
        near = (other for root in self._flow.roots(tile) for other in self._handles[root])
        return [other for other in near if not handle or handle.is_choice or other.is_choice or other is handle]

    def _forget(self, keys: Iterable[Var | Handle]) -> None:
        for key in keys:
            self._set(key, None)

    def _changes(self, bodies: Iterable[list[Stmt]]) -> dict[Var | Handle, Any]:
        """Follows bodies that may not run, and returns what they change without keeping it."""
        outer, self._before = self._before, {}
        for body in bodies:
            self._follow(body)
        changes = {key: self._known[key] for key in self._before}
        self._known.update(self._before)
        self._before = outer
        return changes

    def _branch(self, branch: If) -> None:
        then, otherwise = self._changes([branch.then]), self._changes([branch.otherwise])
        for key in then | otherwise:
            first, second = then.get(key, self._known[key]), otherwise.get(key, self._known[key])
            both_sizes = type(first) is tuple and type(second) is tuple
            agree = first is second or (both_sizes and are_equal(first, second))
            self._set(key, first if agree else None)

    def _loop(self, loop: For | While) -> None:
        for statement in walk([loop]):
            if statement.var:
                self._forget([self._allocated.get(statement.var, statement.var)])
            if type(statement) is Effect and (tile := _resized(statement)):
                self._forget(self._same_tiles(tile, self._allocated.get(tile)))
        self._changes(loop.bodies())


def _structure(expression: Expr) -> Hashable:
    """A key that is equal for expressions that are written alike."""
    if isinstance(expression, Const | Var):
        return expression.value if type(expression) is Const else expression
    return expression.signature, *map(_structure, expression.args)


def _widens(cast: Apply) -> bool:
    source, result = scalar_type(cast.args[0]), scalar_type(cast)
    return source.is_integer and result.is_integer and result.low <= source.low and source.high <= result.high


def _resized(effect: Effect) -> Expr | None:
    """The tile whose valid region an effect sets."""
    return effect.changed if effect.op.resizes else None
