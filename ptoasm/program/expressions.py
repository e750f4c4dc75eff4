"""The expressions of a program: constants, variables, and operations that have no effects."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any, Self, final

from ptoasm.isa.scalars import OPERATIONS, ScalarOperation, as_type, exact_function
from ptoasm.machine.dtypes import BOOL, INDEX, DType, Shared
from ptoasm.machine.tiles import TileType
from ptoasm.program.types import ArrayType, PointerType, Type, ViewType

# The numbers that tell a core which one it is.
CORE_IDENTITY = ("block_idx", "block_num", "subblock_idx", "subblock_num")
# Those that tell it which device it is on.
RANK_IDENTITY = ("rank", "rank_num")


@final
class Const(Shared):
    __slots__ = ("type", "value")
    args: tuple[Expr, ...] = ()

    def __init__(self, value: Any, kind: DType) -> None:
        self.value = value
        self.type = kind


@final
class Var(Shared):
    """A variable. Its `name` is as the user spells it, with its `%` in PTO IR."""

    __slots__ = ("name", "type")
    args: tuple[Expr, ...] = ()

    def __init__(self, name: str, kind: Type) -> None:
        self.name = name
        self.type = kind


class Computed(Shared):
    """An operation without effects. `args` holds its operands in order, and each subclass gives them names."""

    args: tuple[Expr, ...]
    type: Type
    # What assembly calls the operation.
    word: str

    def with_args(self, args: Sequence[Expr]) -> Self:
        """The same operation on other operands."""
        twin = copy(self)
        twin.args = tuple(args)
        return twin

    @property
    def signature(self) -> Hashable:
        """Two operations with one signature give the same value for the same operands."""
        return self.word, self.type, len(self.args)


class _Operand:
    """Gives a name to one of an operation's `args`."""

    def __init__(self, position: int) -> None:
        self.position = position

    def __get__(self, node: Computed, owner: type) -> Expr:
        return node.args[self.position]


@final
class Apply(Computed):
    """Scalar arithmetic. `apply` makes one, and folds constants."""

    type: DType

    def __init__(self, op: ScalarOperation, args: Sequence[Expr], kind: DType) -> None:
        self.op, self.word, self.args, self.type = op, op.name, tuple(args), kind


@final
class Identity(Computed):
    """One of the numbers in `CORE_IDENTITY` or `RANK_IDENTITY`."""

    type: DType

    def __init__(self, word: str, kind: DType = INDEX) -> None:
        self.word, self.args, self.type = word, (), kind


@final
class Choose(Computed):
    """One of two tiles, views or pointers."""

    word = "select"
    condition, chosen, otherwise = _Operand(0), _Operand(1), _Operand(2)

    def __init__(self, condition: Expr, chosen: Expr, otherwise: Expr) -> None:
        self.args, self.type = (condition, chosen, otherwise), chosen.type


@final
class AddPointer(Computed):
    """A pointer to elements of type `dtype`, which lies `count` of them further on."""

    word = "addptr"
    type: PointerType
    pointer, count = _Operand(0), _Operand(1)

    def __init__(self, pointer: Expr, count: Expr, dtype: DType) -> None:
        self.args, self.type = (pointer, count), PointerType(dtype)


@final
class Peer(Computed):
    """The same place as a pointer or a view, in the window of the given rank."""

    word = "peer"
    place, rank = _Operand(0), _Operand(1)

    def __init__(self, place: Expr, rank: Expr) -> None:
        self.args, self.type = (place, rank), place.type


@final
class Length(Computed):
    """The number of elements in a pointer's buffer."""

    word = "len"
    pointer = _Operand(0)

    def __init__(self, pointer: Expr) -> None:
        self.args, self.type = (pointer,), INDEX


@final
class MakeView(Computed):
    """A view of the global memory at a pointer. Strides count elements."""

    word = "view"
    type: ViewType
    pointer = _Operand(0)

    def __init__(self, pointer: Expr, sizes: Sequence[Expr], strides: Sequence[Expr], layout: str | None = None):
        self.args, self.type = (pointer, *sizes, *strides), ViewType(element_type(pointer), len(sizes))
        self.layout = layout

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return self.args[1 : 1 + self.type.rank]

    @property
    def strides(self) -> tuple[Expr, ...]:
        return self.args[1 + self.type.rank :]


@final
class Partition(Computed):
    """A part of a view."""

    word = "partition"
    type: ViewType
    view = _Operand(0)

    def __init__(self, view: Expr, offsets: Sequence[Expr], sizes: Sequence[Expr]) -> None:
        self.args, self.type = (view, *offsets, *sizes), ViewType(element_type(view), len(sizes))

    @property
    def offsets(self) -> tuple[Expr, ...]:
        return self.args[1 : 1 + self.type.rank]

    @property
    def sizes(self) -> tuple[Expr, ...]:
        return self.args[1 + self.type.rank :]


@final
class ViewSide(Computed):
    """A view's size (`dim`) or its `stride` along one axis."""

    view, axis = _Operand(0), _Operand(1)

    def __init__(self, word: str, view: Expr, axis: Expr) -> None:
        self.word, self.args, self.type = word, (view, axis), INDEX


@final
class At(Computed):
    """One element of a pointer or a view, itself as a view."""

    word = "at"
    type: ViewType
    base = _Operand(0)

    def __init__(self, base: Expr, indices: Sequence[Expr]) -> None:
        self.args, self.type = (base, *indices), ViewType(element_type(base), 1)

    @property
    def indices(self) -> tuple[Expr, ...]:
        return self.args[1:]


@final
class Subview(Computed):
    """A part of a tile, which keeps the tile's pitch. `corner` is its first element, and `valid` its valid sizes."""

    word = "subview"
    type: TileType
    tile = _Operand(0)

    def __init__(self, tile: Expr, corner: Sequence[Expr], valid: Sequence[Expr], kind: TileType) -> None:
        self.args, self.type = (tile, *corner, *valid), kind

    @property
    def corner(self) -> tuple[Expr, ...]:
        return self.args[1:3]

    @property
    def valid(self) -> tuple[Expr, ...]:
        return self.args[3:]


@final
class Reshape(Computed):
    """A tile's bytes under another type. `valid` is empty where the valid sizes follow from the types."""

    word = "reshape"
    type: TileType
    tile = _Operand(0)

    def __init__(self, tile: Expr, kind: TileType, valid: Sequence[Expr] = ()) -> None:
        self.args, self.type = (tile, *valid), kind

    @property
    def valid(self) -> tuple[Expr, ...]:
        return self.args[1:]


@final
class ValidSize(Computed):
    """The number of a tile's valid rows (axis 0) or columns (axis 1)."""

    tile = _Operand(0)

    def __init__(self, tile: Expr, axis: int) -> None:
        self.axis, self.word, self.args, self.type = axis, ("valid_rows", "valid_cols")[axis], (tile,), INDEX


@final
class Address(Computed):
    """The address of a tile's first byte."""

    word = "address"
    type: DType
    tile = _Operand(0)

    def __init__(self, tile: Expr, kind: DType = INDEX) -> None:
        self.args, self.type = (tile,), kind


@final
class MakeArray(Computed):
    """A new array, whose elements are the `args`."""

    word = "array"
    type: ArrayType

    def __init__(self, elements: Sequence[Expr]) -> None:
        self.args, self.type = tuple(elements), ArrayType(elements[0].type, len(elements))


@final
class Element(Computed):
    """One element of an array."""

    word = "element"
    array, position = _Operand(0), _Operand(1)

    def __init__(self, array: Expr, position: Expr) -> None:
        assert isinstance(array.type, ArrayType)
        self.args, self.type = (array, position), array.type.element


# The operations that make a view of a tile, which shares its bytes.
TileView = Subview | Reshape
GlobalOperation = AddPointer | Length | MakeView | Partition | ViewSide | At
Operation = Apply | Identity | Choose | Peer | GlobalOperation | TileView | ValidSize | Address | MakeArray | Element
Expr = Const | Var | Operation


def scalar_type(expression: Expr) -> DType:
    assert isinstance(expression.type, DType)
    return expression.type


def tile_type(expression: Expr) -> TileType:
    assert isinstance(expression.type, TileType)
    return expression.type


def element_type(expression: Expr) -> DType:
    """The type of the elements of a pointer, a view or a tile."""
    assert isinstance(expression.type, PointerType | ViewType | TileType)
    return expression.type.dtype


def index(value: int) -> Const:
    return Const(value, INDEX)


def apply(name: str, *args: Expr, to: DType | None = None) -> Expr:
    """The scalar operation of that name, folded if its operands are constants.

    One that has no value, such as a division by zero, is left to fail where it runs.
    """
    op, source = OPERATIONS[name], scalar_type(args[-1])
    result = to or (BOOL if op.compares else source)
    if name == "cast" and source is result:
        return args[0]
    if name == "select" and type(args[0]) is Const:
        return args[1 if args[0].value else 2]
    if len(values := [arg.value for arg in args if type(arg) is Const]) == len(args):
        try:
            return Const(as_type(exact_function(op, source, result)(*values), result), result)
        except ArithmeticError:
            pass
    return Apply(op, args, result)


def name_of(expression: Expr) -> str:
    """What the user calls an operand: the name of the variable that it is made from."""
    while expression.args:
        expression = expression.args[0]
    return expression.name if type(expression) is Var else "the scalar"


def usual_strides(sizes: list[Expr], transposed: bool) -> list[Expr]:
    """The strides of a dense tensor, in which `transposed` swaps the last two axes."""
    order = list(range(len(sizes)))
    if transposed:
        order[-2:] = order[:-3:-1]
    strides: list[Expr] = [index(1)] * len(sizes)
    running: Expr = index(1)
    for axis in reversed(order):
        strides[axis], running = running, apply("mul", running, sizes[axis])
    return strides
