"""Follows what each variable of a program stands for in the IR, and writes the values of expressions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, assert_never

from ptoasm.machine.dtypes import I64, INDEX, DType
from ptoasm.machine.targets import BLOCK_BYTES
from ptoasm.machine.tiles import Layout, TileType, grid_of
from ptoasm.program.expressions import (
    RANK_IDENTITY,
    AddPointer,
    Address,
    Apply,
    At,
    Choose,
    Const,
    Element,
    Expr,
    Identity,
    Length,
    MakeArray,
    MakeView,
    Partition,
    Peer,
    Reshape,
    Subview,
    ValidSize,
    Var,
    ViewSide,
    name_of,
    tile_type,
)
from ptoasm.program.statements import Binding
from ptoasm.program.types import ArrayType
from ptoasm.source.diagnostics import PtoError, error
from ptoasm.text.ir.write.builder import Inexpressible, Value
from ptoasm.text.ir.write.memory import (
    ArrayPart,
    Choice,
    IrPointer,
    IrTensor,
    IrTile,
    IrView,
    MemoryBuilder,
    StructuresDiffer,
    combine,
    unusable,
)
from ptoasm.text.ir.write.tile_usage import StaticSizes, TileUsage, form_of


def _cells(kind: Any) -> tuple[int, DType]:
    """How many scalars a local array holds, and their type there."""
    if isinstance(kind, ArrayType):
        inner, dtype = _cells(kind.element)
        return kind.length * inner, dtype
    return 1, I64 if kind is INDEX else kind


class FunctionBuilder(MemoryBuilder):
    """Adds the operations for a program's expressions. The meaning of a variable is a value or a description."""

    def __init__(self, usage: TileUsage, aliases: dict[TileType, str]) -> None:
        super().__init__(aliases)
        self.usage, self.flow, self.target = usage, usage.flow, usage.flow.program.target
        # What each variable stands for now. Where only an earlier trip of a loop can have assigned it, its structure is
        # not known yet, and the entry is a function that `meaning_like` calls with an example.
        self.meanings: dict[Var, Any] = {}
        # The IR's latest names for shared tiles, each with the tiles that it may stand for.
        self.recent: dict[tuple[IrTile, StaticSizes], tuple[Value, set[Var]]] = {}
        # The parameters that a launcher of several devices fills, each with what it holds.
        self.launched: dict[Value, str] = {}
        # The writer of operations between devices, for a kernel that has any.
        self.devices: Any = None

    def refusal(self, message: str, help: str | None = None) -> PtoError:
        """The error for something at the current statement that PTO IR cannot express."""
        return error("unsupported", message, self.span, help)

    def meaning(self, var: Var) -> Any:
        meaning = self.meanings.get(var)
        if meaning is not None and not callable(meaning):
            return meaning
        if not isinstance(var.type, DType):
            raise error("value", f"`{var.name}` has no value here", self.span)
        return self.meaning_like(meaning, self.constant(0, var.type))

    def meaning_like(self, meaning: Any, like: Any) -> Any:
        """A meaning, or if there is none yet, a placeholder with the structure of `like`."""
        if meaning is None:
            return combine(self._placeholder, like)
        return meaning(like) if callable(meaning) else meaning

    def _placeholder(self, like: Value) -> Value:
        if like.is_outermost:
            return like
        if isinstance(like.type, DType):
            return self.constant(0, like.type)
        return Inexpressible(like.type, self.refusal("PTO IR cannot carry what is made in here to its later uses"))

    def scalar(self, expression: Expr, to: DType | None = None) -> Value:
        value: Value = self.evaluate(expression)
        return self.cast(value, to) if to else value

    def indices(self, expressions: Any) -> tuple[Value, ...]:
        return tuple(self.scalar(expression, INDEX) for expression in expressions)

    def evaluate(self, expression: Expr) -> Any:
        """The value or description of an expression."""
        return self._read(self.reference(expression))

    def reference(self, expression: Expr) -> Any:
        """What an expression refers to. Unlike in `evaluate`, a tile that may still change stays its variable."""
        match expression:
            case Const():
                return self.constant(expression.value, expression.type)
            case Var():
                meaning = self.meaning(expression)
                is_changing = type(meaning) is IrTile and self.flow.roots(expression) & self.usage.changed
                return expression if is_changing and self.usage.assignments[expression] == 1 else meaning
            case Apply():
                return self.compute(expression.op.name, *map(self.scalar, expression.args), to=expression.type)
            case Identity() if expression.word in RANK_IDENTITY:
                return self.devices.identity(self, expression.word)
            case Peer():
                return self.devices.peer(self, expression)
            case Identity():
                value = self.pure(I64, f"pto.get_{expression.word}", name=expression.word)
                return self.cast(value, expression.type)
            case Choose():
                condition = self.scalar(expression.condition)
                return self._choice(
                    condition, (self.reference(expression.otherwise), self.reference(expression.chosen))
                )
            case Subview():
                return self._subview(expression)
            case Reshape():
                return self._reshape(expression)
            case ValidSize():
                tile = self.evaluate(expression.tile)
                return tile.cols if expression.axis else tile.rows
            case Address():
                return self.cast(self.address(self.evaluate(expression.tile)), expression.type)
            case MakeArray():
                return self._array(expression)
            case Element():
                return self._element(expression)
            case AddPointer():
                return self._addptr(expression)
            case Length():
                (buffer,) = self.flow.roots(expression.pointer)
                return self.lengths[buffer]
            case MakeView():
                return self._view(expression)
            case Partition():
                return self._partition(expression)
            case At():
                return self._at(expression)
            case ViewSide():
                axis, view = self.scalar(expression.axis, INDEX), self.evaluate(expression.view)
                return self._read(self._choice(axis, view.sizes if expression.word == "dim" else view.whole.strides))
        assert_never(expression)

    def held_by(self, var: Var, expression: Expr) -> Any:
        """What a variable means once it is given an expression."""
        if tiles := self.usage.choices.get(var):
            return Choice(self._number(self.reference(expression), tiles), tiles)
        return self.reference(expression) if self.usage.assignments[var] == 1 else self.evaluate(expression)

    def _number(self, reference: Any, tiles: tuple[Var, ...]) -> Value:
        """The position among `tiles` of the tile that is referred to."""
        if type(reference) is Choice:
            return self.choose(reference.selector, [self._number(option, tiles) for option in reference.options])
        if type(reference) is not Var:
            raise self.refusal("PTO IR cannot follow this tile from one variable to the next")
        return self.constant(tiles.index(reference))

    def _read(self, reference: Any) -> Any:
        if type(reference) is Var:
            return self._read(self.meaning(reference))
        if type(reference) is not Choice:
            return reference
        try:
            return combine(lambda *each: self.choose(reference.selector, each), *map(self._read, reference.options))
        except StructuresDiffer:
            raise self.refusal("PTO IR cannot choose at run time between things that are made so differently") from None

    # Tiles

    def with_handle(self, var: Var, tile: Any) -> Any:
        """Gives a tile that has just been made or changed the handle that the IR uses for it from here on."""
        if type(tile) is not IrTile or tile.handle or tile.address is None or tile.parent:
            return tile
        if var in self.usage.shared or var in self.usage.derived:
            return tile
        return tile._replace(handle=self._allocate(tile, var))

    def _allocate(
        self, tile: IrTile, origin: Expr, static: StaticSizes | None = None, *, is_part: bool = False
    ) -> Value:
        allocs = (self.usage.allocs.get(root) for root in self.flow.roots(origin))
        is_subview = is_part or any(alloc and alloc.binding is Binding.SUBVIEW for alloc in allocs)
        return self.allocate(tile, name_of(origin), static or self.usage.static(origin), is_subview=is_subview)

    def handle(self, expression: Expr, tile: IrTile | None = None, static: StaticSizes | None = None) -> Value:
        """The value that instructions take for a tile. `static` is what the instruction wants in its type."""
        tile = tile or self.evaluate(expression)
        assert tile
        if tile.handle:
            return tile.handle
        parent = tile.parent
        if parent and not (static is StaticSizes.NONE and parent.address and not parent.kind.is_boxed):
            return self.subview(tile, self.handle(expression, parent), name_of(expression))
        if parent:
            tile = self._without_parent(tile, parent)
        if tile.address is None:
            raise self.refusal(f"PTO IR cannot carry the popped tile `{name_of(expression)}` out of its loop or branch")
        key = tile, static or self.usage.static(expression)
        if key not in self.recent:
            roots = self.flow.roots(expression)
            self.recent = {other: entry for other, entry in self.recent.items() if not entry[1] & roots}
            self.recent[key] = self._allocate(tile, expression, static, is_part=bool(parent)), roots
        return self.recent[key][0]

    def _without_parent(self, tile: IrTile, parent: IrTile) -> IrTile:
        """A subview as `ptoas` lowers it: a tile at its address, with its parent's pitch.

        A `pto.subview` has constant valid sizes in its type, and this need not.
        """
        kind = tile.kind
        if kind.layout is Layout.DN:
            kind = kind._replace(rows=parent.kind.rows)
        elif kind.rows > 1 or kind.nbytes % BLOCK_BYTES:
            kind = kind._replace(cols=parent.kind.cols)
        return IrTile(kind, self.address(tile), tile.rows, tile.cols)

    def handle_to_write(self, expression: Expr, static: StaticSizes | None = None) -> Value:
        """The handle for a destination.

        A tile may be the next value of another at its address, which the checker tells by their equal types. So a
        reshape of such a tile is written as one, and not as a tile of its own type.
        """
        tile, alloc = self.evaluate(expression), self.usage.successor(expression)
        if alloc and alloc.address and tile.address is self.scalar(alloc.address, INDEX):
            kind = tile_type(alloc.var)
            if kind.nbytes == tile.kind.nbytes and kind.cols > 1 and form_of(kind) != form_of(tile.kind):
                whole = self._allocate(IrTile(kind, tile.address, *self.valid_sizes(kind)), alloc.var)
                is_static = None not in (tile.rows.constant, tile.cols.constant)
                tile = self.reshaped(whole, tile._replace(address=None), name_of(expression), is_static=is_static)
                self.recent = {}
        return self.handle(expression, tile, static)

    def change(self, expression: Expr, altered: Callable[[IrTile], IrTile]) -> None:
        """Changes a tile in place."""
        is_itself = type(expression) is Var and type(self.meaning(expression)) is IrTile
        self._change(expression if is_itself else self.reference(expression), altered)
        for other in self.usage.stale_after(expression):
            if type(tile := self.meanings.get(other)) is IrTile:
                failure = self.refusal(f"PTO IR cannot show this change in `{other.name}`, which is the same tile")
                self.meanings[other] = unusable(tile, failure)

    def _change(self, reference: Any, altered: Callable[[IrTile], IrTile]) -> None:
        if type(reference) is Var:
            self.meanings[reference] = self.with_handle(reference, altered(self._read(reference)))
        elif type(reference) is Choice:
            for number, option in enumerate(reference.options):
                self._change(option, partial(self._altered_if, self.is_option(reference.selector, number), altered))
        else:
            raise self.refusal("PTO IR cannot change a tile that is reached in this way")

    def _altered_if(self, condition: Value, altered: Callable[[IrTile], IrTile], tile: IrTile) -> IrTile:
        if tile.address is None:
            raise self.refusal("PTO IR cannot choose at run time between popped tiles")
        return combine(partial(self.select, condition), altered(tile), tile)  # type: ignore[no-any-return]

    def move(self, tile: IrTile, address: Value) -> IrTile:
        if tile.parent:
            return tile._replace(parent=self.move(tile.parent, address), corner=(self.constant(0),) * 2)
        return tile if address is tile.address else tile._replace(address=address, handle=None)

    def address(self, tile: IrTile) -> Value:
        if tile.parent is None:
            if tile.address is None:
                raise self.refusal("PTO IR has no way to tell the address of a popped tile")
            return tile.address
        kind, address = tile.parent.kind, self.address(tile.parent)
        grid = grid_of(kind, tile.parent.rows.constant or kind.rows, tile.parent.cols.constant or kind.cols)
        steps = (grid.height, grid.cell_down, grid.down), (grid.width, grid.cell_across, grid.across)
        for at, (cell, between, within) in zip(tile.corner, steps):
            for op, step in (("div", between), ("rem", within)):
                count = self.compute(op, at, self.constant(cell))
                address = self.compute(
                    "add", address, self.compute("mul", count, self.constant(step * kind.dtype.size))
                )
        return address

    def valid_sizes(self, kind: TileType, rows: Expr | None = None, cols: Expr | None = None) -> tuple[Value, Value]:
        """The valid region of a new tile: the sizes given, else those of its type, else all of it."""
        sides = (rows, kind.valid_rows, kind.rows), (cols, kind.valid_cols, kind.cols)
        down, across = (
            self.scalar(given, INDEX) if given else self.constant(side if valid is None else valid)
            for given, valid, side in sides
        )
        return down, across

    def _subview(self, node: Subview) -> IrTile:
        parent: IrTile = self.evaluate(node.tile)
        corner, (rows, cols) = list(self.indices(node.corner)), self.indices(node.valid)
        if parent.parent:
            parent, corner = parent.parent, [self.compute("add", a, b) for a, b in zip(parent.corner, corner)]
        return IrTile(tile_type(node), None, rows, cols, parent, tuple(corner))

    def _reshape(self, node: Reshape) -> IrTile:
        whole, valid, kind = node.tile, node.valid, node.type
        source: IrTile = self.evaluate(whole)
        if not valid and kind == source.kind:
            return source
        follows = not valid and (kind.rows, kind.cols, None) == (source.kind.rows, source.kind.cols, kind.valid_rows)
        rows, cols = (source.rows, source.cols) if follows else self.valid_sizes(kind, *valid)
        if (source.parent or source).address:
            return IrTile(kind, self.address(source), rows, cols)
        is_static = None not in (rows.constant, cols.constant) and not self.flow.roots(node) & self.usage.resized
        return self.reshaped(self.handle(whole), IrTile(kind, None, rows, cols), name_of(whole), is_static=is_static)

    @staticmethod
    def _choice(selector: Value, options: tuple[Any, ...]) -> Any:
        is_known = selector.constant is not None and 0 <= selector.constant < len(options)
        return options[selector.constant] if is_known else Choice(selector, options)

    # Arrays

    def _array(self, node: MakeArray) -> Any:
        elements = node.args
        if isinstance(elements[0].type, TileType):
            return tuple(map(self.reference, elements))
        count, dtype = _cells(node.type)
        text = f"!pto.local_array<{count}x{dtype.ir}>"
        array = self.value(self.add(f"pto.declare_local_array -> {text}"), text)
        pending, position = list(reversed(elements)), 0
        while pending:
            if type(element := pending.pop()) is MakeArray:
                pending += reversed(element.args)
            else:
                self.set_cell(ArrayPart(array, self.constant(position)), element)
                position += 1
        return ArrayPart(array, self.constant(0))

    def cell(self, array: Expr, position: Expr) -> ArrayPart:
        assert isinstance(array.type, ArrayType)
        row: ArrayPart = self.evaluate(array)
        offset = self.compute("mul", self.scalar(position, INDEX), self.constant(_cells(array.type.element)[0]))
        return row._replace(start=self.compute("add", row.start, offset))

    def set_cell(self, cell: ArrayPart, expression: Expr) -> None:
        value = self.scalar(expression, _cells(expression.type)[1])
        self.effect(
            "pto.local_array_set ",
            cell.array,
            "[",
            cell.start,
            "], ",
            value,
            f" : {cell.array.type}, {value.type_text}",
        )

    def _element(self, node: Element) -> Any:
        array, position = node.array, node.position
        if isinstance(node.type, TileType):
            return self._choice(self.scalar(position, INDEX), self.reference(array))
        cell = self.cell(array, position)
        if not isinstance(node.type, DType):
            return cell
        dtype = _cells(node.type)[1]
        get = self.add("pto.local_array_get ", cell.array, "[", cell.start, f"] : {cell.array.type} -> {dtype.ir}")
        return self.cast(self.value(get, dtype), node.type)

    # Global memory

    def _addptr(self, node: AddPointer) -> IrPointer:
        pointer: IrPointer = self.evaluate(node.pointer)
        if pointer.dtype.size != node.type.dtype.size and pointer.offset.constant != 0:
            pointer = IrPointer(self.pointer(pointer), self.constant(0), pointer.dtype)
        return IrPointer(
            pointer.base, self.compute("add", pointer.offset, self.scalar(node.count, INDEX)), node.type.dtype
        )

    def _view(self, node: MakeView) -> IrView:
        sizes, strides = self.indices(node.sizes), self.indices(node.strides)
        tensor = IrTensor(self.evaluate(node.pointer), sizes, strides, node.layout, node.type.dtype)
        # The operation is made here, where every later use can see it.
        self.tensor_view(tensor, name_of(node))
        return self.whole(tensor)

    def _partition(self, node: Partition) -> IrView:
        view: IrView = self.evaluate(node.view)
        offsets = (self.compute("add", a, b) for a, b in zip(view.offsets, self.indices(node.offsets)))
        return IrView(view.whole, tuple(offsets), self.indices(node.sizes))

    def _at(self, node: At) -> IrPointer:
        base, indices = self.evaluate(node.base), self.indices(node.indices)
        if type(base) is IrPointer:
            return base._replace(offset=self.compute("add", base.offset, indices[0]))
        if base.whole.pointer is None:
            raise self.refusal("PTO IR cannot reach single elements of a queue's slot")
        return self.element(base, indices)
