"""The program form. Variables may be assigned many times; calls and macros are already expanded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ptoasm.isa.call import ABSENT, Attrs
from ptoasm.isa.entry import Instruction
from ptoasm.machine.dtypes import DType, Shared
from ptoasm.machine.targets import L0_SLOT_BYTES, CoreKind, Target
from ptoasm.machine.tiles import TileType
from ptoasm.source.diagnostics import Diagnostic
from ptoasm.source.text import Source, Span


class PointerType(NamedTuple):
    dtype: DType


class ViewType(NamedTuple):
    dtype: DType
    rank: int


class ArrayType(NamedTuple):
    element: Any
    length: int


class OpaqueType(NamedTuple):
    """A value that only unsupported operations use."""

    name: str


Type = DType | TileType | PointerType | ViewType | ArrayType | OpaqueType


class Const(Shared):
    __slots__ = ("type", "value")

    def __init__(self, value: Any, kind: DType) -> None:
        self.value = value
        self.type = kind


class Var(Shared):
    """`name` is as the user spells it, with its `%` in PTO IR."""

    __slots__ = ("name", "type")

    def __init__(self, name: str, kind: Type) -> None:
        self.name = name
        self.type = kind


class Apply(Shared):
    """An operation without effects. `op` is one of `scalars.OPERATIONS`, or:

    block_idx, block_num, subblock_idx, subblock_num
    addptr(pointer, elements), length(pointer)
    view(pointer, *sizes, *strides), whose `layout` may be set
    partition(view, *offsets, *sizes), dim(view, axis), stride(view, axis)
    at(pointer or view, *indices): one element, as a view
    subview(tile, row, col, valid_rows, valid_cols), reshape(tile[, valid_rows, valid_cols])
    valid_rows(tile), valid_cols(tile), address(tile)
    array(*elements), element(array, index)
    """

    __slots__ = ("args", "layout", "op", "type")

    def __init__(self, op: str, args: Sequence[Expr], kind: Type, layout: str | None = None) -> None:
        self.op = op
        self.args = tuple(args)
        self.type = kind
        self.layout = layout


Expr = Const | Var | Apply
CORE_IDENTITY = ("block_idx", "block_num", "subblock_idx", "subblock_num")


def variables(expressions: Iterable[Expr]) -> Iterator[Var]:
    for expression in expressions:
        if type(expression) is Var:
            yield expression
        elif type(expression) is Apply:
            yield from variables(expression.args)


def tile_type(expression: Expr) -> TileType:
    assert isinstance(expression.type, TileType)
    return expression.type


class Stmt(Shared):
    __slots__ = ("span",)
    span: Span
    # The variable that the statement assigns.
    var: Var | None = None

    def inputs(self) -> Sequence[Expr]:
        return ()

    def bodies(self) -> Sequence[list[Stmt]]:
        return ()


class Let(Stmt):
    var: Var

    def __init__(self, span: Span, var: Var, value: Expr) -> None:
        self.span, self.var, self.value = span, var, value

    def inputs(self) -> Sequence[Expr]:
        return (self.value,)


class Binding(StrEnum):
    """Where a tile's address comes from."""

    GIVEN = auto()
    AUTOMATIC = auto()  # `placement` fills it in.
    PINNED = auto()  # As AUTOMATIC, but the bytes are never reused.
    LATER = auto()  # A `tassign` or a pop gives it.
    SUBVIEW = auto()  # Given, and tagged by the compiler as a view of some other tile.


class Alloc(Stmt):
    """Makes a new tile each time that it runs. `rows` and `cols` are the valid sizes that the type leaves open."""

    var: Var

    def __init__(
        self,
        span: Span,
        var: Var,
        binding: Binding,
        address: Expr | None = None,
        rows: Expr | None = None,
        cols: Expr | None = None,
    ) -> None:
        self.span, self.var, self.binding, self.address, self.rows, self.cols = span, var, binding, address, rows, cols

    def inputs(self) -> Sequence[Expr]:
        return [part for part in (self.address, self.rows, self.cols) if part is not None]


class Instr(Stmt):
    """An entry of the instruction table. `implicit` marks the load that fills a tile argument."""

    def __init__(
        self,
        span: Span,
        op: Instruction,
        operands: dict[str, Expr],
        attrs: Attrs = (),
        var: Var | None = None,
        implicit: bool = False,
    ) -> None:
        self.span, self.op, self.operands, self.attrs, self.var, self.implicit = (
            span,
            op,
            operands,
            attrs,
            var,
            implicit,
        )

    def inputs(self) -> Sequence[Expr]:
        return list(self.operands.values())

    def types(self) -> tuple[Any, ...]:
        """The operand types, as `isa.call.nominal` takes them."""
        kinds = [self.operands[o.name].type if o.name in self.operands else ABSENT for o in self.op.operands]
        return tuple(kind.dtype if type(kind) is ViewType else kind for kind in kinds)


class Act(StrEnum):
    """What an `Effect` does, with its arguments and then its attributes."""

    SET_VALIDSHAPE = auto()  # tile, rows, cols
    TASSIGN = auto()  # tile, address
    TGET_SCALE_ADDR = auto()  # data tile, scale tile
    SET_ELEMENT = auto()  # array, index, value
    ASSERT = auto()  # condition; message
    PRINT = auto()  # value; format
    SET_FLAG = auto()  # id; source, target
    WAIT_FLAG = auto()  # id; source, target
    BARRIER = auto()  # ; pipe
    FENCE = auto()
    CACHE_INVALID = auto()
    GET_BUF = auto()  # id; pipe, mode
    RLS_BUF = auto()  # id; pipe, mode
    SET_SIGNAL = auto()  # id; pipe, intra
    WAIT_SIGNAL = auto()  # id; pipe, intra
    SYNCALL = auto()  # ; cores (aiv_only, aic_only or mix)
    INIT_QUEUE = (
        auto()
    )  # cube-to-vector address, vector-to-cube address, [global ring]; queue, and `engine.queues.Ring`'s
    CLAIM = auto()  # ; queue, split. Assigns the view of a slot of the global ring.
    PUSH = auto()  # tile or view; queue, split
    POP = auto()  # tile, [valid rows, valid cols]; queue, split. With no tile it assigns a view.
    FREE = auto()  # ; queue, split
    SET_QUANT = auto()  # scale or scaling tile; queue


FLAG_ACTS = (Act.SET_FLAG, Act.WAIT_FLAG, Act.GET_BUF, Act.RLS_BUF)
GEOMETRY_ACTS = (Act.SET_VALIDSHAPE, Act.TASSIGN, Act.TGET_SCALE_ADDR, Act.POP, Act.SET_ELEMENT)


class Effect(Stmt):
    """Bookkeeping and synchronisation: all that is neither arithmetic nor a tile instruction."""

    def __init__(self, span: Span, act: Act, args: Sequence[Expr] = (), var: Var | None = None, **attrs: Any) -> None:
        self.span, self.act, self.args, self.var, self.attrs = span, act, tuple(args), var, attrs

    def inputs(self) -> Sequence[Expr]:
        return self.args

    @property
    def changed(self) -> Expr | None:
        """The tile or array that the effect changes in place."""
        return self.args[self.act is Act.TGET_SCALE_ADDR] if self.act in GEOMETRY_ACTS and self.args else None


class For(Stmt):
    """The bounds are evaluated once. A negative step counts down."""

    var: Var

    def __init__(self, span: Span, var: Var, start: Expr, stop: Expr, step: Expr, body: list[Stmt]) -> None:
        self.span, self.var, self.start, self.stop, self.step, self.body = span, var, start, stop, step, body

    def inputs(self) -> Sequence[Expr]:
        return self.start, self.stop, self.step

    def bodies(self) -> Sequence[list[Stmt]]:
        return (self.body,)


class While(Stmt):
    """Runs `head`, and while `condition` then holds, `body` and `head` again."""

    def __init__(self, span: Span, head: list[Stmt], condition: Expr, body: list[Stmt]) -> None:
        self.span, self.head, self.condition, self.body = span, head, condition, body

    def inputs(self) -> Sequence[Expr]:
        return (self.condition,)

    def bodies(self) -> Sequence[list[Stmt]]:
        return self.head, self.body


class If(Stmt):
    def __init__(self, span: Span, condition: Expr, then: list[Stmt], otherwise: list[Stmt]) -> None:
        self.span, self.condition, self.then, self.otherwise = span, condition, then, otherwise

    def inputs(self) -> Sequence[Expr]:
        return (self.condition,)

    def bodies(self) -> Sequence[list[Stmt]]:
        return self.then, self.otherwise


class Scope(Stmt):
    """An expanded macro or call; or, with a `core`, code that only that kind of core runs."""

    def __init__(self, span: Span, name: str, body: list[Stmt], core: CoreKind | None = None) -> None:
        self.span, self.name, self.body, self.core = span, name, body, core

    def bodies(self) -> Sequence[list[Stmt]]:
        return (self.body,)


def walk(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, in source order."""
    pending = [iter(body)]
    while pending:
        for statement in pending[-1]:
            yield statement
            if inner := statement.bodies():
                pending.extend(iter(part) for part in reversed(inner))
                break
        else:
            pending.pop()


Direction = Literal["in", "out", "inout", "work"]


@dataclass(eq=False)
class Argument(Shared):
    """A scalar, or a buffer if its variable is a pointer. `direction` and `shape` are None where the file is silent."""

    var: Var
    span: Span
    direction: Direction | None = None
    shape: tuple[int, ...] | None = None
    transposed: bool = False
    default: int | float | None = None
    # The part of `CORE_IDENTITY` that the launcher passes here.
    launcher: str | None = None

    @property
    def name(self) -> str:
        return self.var.name.removeprefix("%")

    @property
    def is_buffer(self) -> bool:
        return isinstance(self.var.type, PointerType)

    @property
    def nbytes(self) -> int | None:
        return prod(self.shape) * self.dtype.size if self.shape else None

    @property
    def dtype(self) -> DType:
        kind = self.var.type
        return kind if isinstance(kind, DType) else kind.dtype  # type: ignore[union-attr]


@dataclass(eq=False)
class Program(Shared):
    name: str
    source: Source
    language: Literal["assembly", "ir"]
    target: Target
    arguments: list[Argument]
    body: list[Stmt]
    # How many blocks run the kernel; None if nothing says.
    cores: int | None = None
    constants: dict[str, int | float] = field(default_factory=dict)
    # The kinds of core whose pipes the kernel orders itself.
    manual: frozenset[CoreKind] = frozenset()
    l0_slot: int = L0_SLOT_BYTES
    # The files that the source includes.
    includes: list[Path] = field(default_factory=list)
    # What reading the text found and could carry on from.
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @cached_property
    def core_kinds(self) -> tuple[CoreKind, ...]:
        """The cores of one block."""
        statements = list(walk(self.body))
        kinds = {statement.core for statement in statements if type(statement) is Scope}
        if CoreKind.CUBE not in kinds:
            return (CoreKind.VECTOR if CoreKind.VECTOR in kinds else CoreKind.UNIFIED,)
        if CoreKind.VECTOR not in kinds:
            return (CoreKind.CUBE,)
        queued = [s for s in statements if type(s) is Effect and s.act in (Act.PUSH, Act.POP)]
        # On a5 a queue that is not split is served by one vector core.
        alone = self.target.name == "a5" and queued and not any(effect.attrs["split"] for effect in queued)
        return CoreKind.CUBE, *[CoreKind.VECTOR] * (1 if alone else 2)
