"""Reads the directives that declare arguments and views of them."""

from __future__ import annotations

from math import prod
from typing import Any

from lark import Token, Tree

from ptoasm.isa.scalars import as_type
from ptoasm.machine.dtypes import INDEX, DType
from ptoasm.machine.extents import MAX_RANK, extent, row_major
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import AddPointer, Const, Expr, Length, MakeView, Var, apply, index, usual_strides
from ptoasm.program.kernel import Argument
from ptoasm.program.statements import Let
from ptoasm.program.symbols import SymbolKind
from ptoasm.program.types import PointerType, ViewType
from ptoasm.source import limits
from ptoasm.source.diagnostics import Diagnostic, error, plural
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.arithmetic import widened
from ptoasm.text.assembly.read.reader import Reader
from ptoasm.text.assembly.read.scopes import Frame, Tensor, choice
from ptoasm.text.assembly.read.slices import size_along
from ptoasm.text.assembly.syntax import Node, plain_name
from ptoasm.text.mlir_types import dimensions, read_type

DIRECTIONS = ("in", "out", "inout", "work")
LAUNCHED = ("block_idx", "block_num", "subblock_idx", "rank", "rank_num")


def _rank(sizes: list[Any], transposed: bool, span: Span) -> None:
    if len(sizes) > MAX_RANK:
        raise error("shape", f"a tensor has at most {MAX_RANK} dimensions, not {len(sizes)}", span)
    if transposed and len(sizes) < 2:
        raise error("shape", "`dn` swaps the last two dimensions, but there is only one", span)


def _tensor(name: str, view: MakeView, span: Span, argument: str) -> tuple[Tensor, Let]:
    """A tensor of that name, and the statement that makes its view."""
    var = Var(name, view.type)
    known = tuple(size.value if type(size) is Const else None for size in view.sizes)
    return Tensor(var, view.pointer, known, argument), Let(span, var, view)


def _is_open(sizes: list[Node], span: Span) -> bool:
    found = any(size.data == "unknown" for size in sizes)
    if found and len(sizes) > 1:
        help = "give it more with `.view`"
        raise error("shape", "`?` stands for the length of a tensor with one dimension", span, help)
    return found


def _add_argument(reader: Reader, argument: Argument, frame: Frame) -> None:
    if frame.kernel is not None:
        raise error("syntax", "`.arg` belongs to the kernel, not to a macro", argument.span)
    if argument.shape and prod(argument.shape) * argument.dtype.size > INDEX.high:
        raise error("limit", f"the size of `{argument.name}` needs more than {limits.INTEGER_BITS} bits", argument.span)
    reader.declared.arguments.append(argument)


def _buffer(reader: Reader, argument: Argument, frame: Frame) -> Tensor:
    _add_argument(reader, argument, frame)
    sizes: list[Expr] = list(map(index, argument.shape)) if argument.shape else [Length(argument.var)]
    layout = "dn" if argument.transposed else None
    whole = MakeView(argument.var, sizes, usual_strides(sizes, argument.transposed), layout)
    tensor, view = _tensor(argument.name, whole, argument.span, argument.name)
    reader.out.prologue.append(view)
    if not argument.shape:
        reader.out.optional.add(view)
    return tensor._replace(is_open=not argument.shape)


def buffer(
    reader: Reader,
    span: Span,
    frame: Frame,
    token: Token,
    direction: Token | None,
    tensor: Node,
    dn: Token | None,
    shared: Token | None,
) -> None:
    name, (dtype, *sizes) = plain_name(token), tensor.children
    is_open = _is_open(sizes, span)
    if direction is None and not is_open:
        help = "put `in`, `out` or `inout` before its type"
        raise error("syntax", f"the tensor `{name}` needs a direction", frame.span(tensor), help)
    transposed = dn is not None and choice(dn, ("nd", "dn"), "argument layout", frame) == "dn"
    _rank(sizes, transposed, span)
    shape = None if is_open else tuple(reader.size(size, frame) for size in sizes)
    var = Var(name, PointerType(reader.element_dtype(dtype, frame)))
    way = choice(direction, DIRECTIONS, "direction", frame) if direction else None
    argument = Argument(var, frame.span(token), way, shape, transposed)
    argument.shared = shared is not None and bool(choice(shared, ("shared",), "word after a tensor's type", frame))
    frame.declare(name, _buffer(reader, argument, frame), argument.span, SymbolKind.ARGUMENT)


def scalar(reader: Reader, span: Span, frame: Frame, token: Token, stated: Token, default: Node | None) -> None:
    kind = reader.dtype(stated, frame)
    argument = Argument(Var(plain_name(token), kind), frame.span(token))
    if (word := reader.word(default, frame)) in LAUNCHED and frame.find(word) is None and kind.is_integer:
        argument.launcher = word
    elif default is not None:
        value = widened(reader.constant(default, frame)).value  # type: ignore[union-attr]
        if kind.is_integer and (isinstance(value, float) or not kind.low <= value <= kind.high):
            raise error("value", f"{value} is not a value of {kind}", frame.span(default))
        argument.default = as_type(value, kind)
    _add_argument(reader, argument, frame)
    frame.declare(argument.var.name, argument.var, argument.span, SymbolKind.ARGUMENT)


def typed_argument(reader: Reader, span: Span, frame: Frame, token: Token, stated: Token) -> None:
    name, kind = (
        plain_name(token),
        read_type(stated.value.replace("!pto.memref", "memref"), reader.target, frame.span(stated)),
    )
    if not isinstance(kind, TileType | PointerType | ViewType):
        raise error("dtype", f"an argument cannot have the type `{stated}`", frame.span(stated))
    argument = Argument(Var(name, PointerType(kind.dtype)), frame.span(token))
    if isinstance(kind, TileType):
        argument.direction, argument.shape = "in", (kind.valid_rows or kind.rows, kind.valid_cols or kind.cols)
        frame.declare(name, tile := reader.new_tile(name, kind, argument.span), argument.span, SymbolKind.ARGUMENT)
        reader.declared.tile_arguments[tile] = _buffer(reader, argument, frame).view
        return
    if isinstance(kind, ViewType):
        sizes = dimensions(stated.partition("<")[2].partition(",")[0].removesuffix(">"))[0]
        argument.shape = tuple(size or 0 for size in sizes) if sizes and all(sizes) else None
    frame.declare(name, _buffer(reader, argument, frame), argument.span, SymbolKind.ARGUMENT)


def view(
    reader: Reader,
    span: Span,
    frame: Frame,
    token: Token,
    tensor: Node,
    early_layout: Token | None,
    over: Token,
    offset: Node | None,
    steps: Node | None,
    late_layout: Token | None,
) -> None:
    name, (stated, *nodes) = plain_name(token), tensor.children
    layout = (early_layout or late_layout or "").lower() or None
    _rank(nodes, layout == "dn", span)
    base = reader.tensor(Tree("name", [over], tensor.meta), frame)
    if base.pointer is None:
        help = "lay it over the whole tensor, with an `offset`"
        raise error("dtype", f"`{over}` is a slice, which a `.view` cannot lie over", frame.span(over), help)
    dtype, is_open = reader.element_dtype(stated, frame), _is_open(nodes, span)
    start = index(0) if offset is None else reader.integer(offset, frame)
    sizes = [_length_left(base, dtype, start)] if is_open else [reader.integer(node, frame) for node in nodes]
    strides = usual_strides(sizes, layout == "dn")
    if steps is not None:
        strides = [reader.integer(node, frame) for node in steps.children]
    if len(strides) != len(sizes) or (is_open and steps):
        message = f"`{name}` has {plural(len(sizes), 'dimension')} but {plural(len(strides), 'stride')}"
        raise error("shape", "a view of length `?` takes no strides" if is_open else message, span)
    pointer = base.pointer
    if offset is not None or dtype is not base.dtype or pointer in reader.declared.variables:
        pointer = Var(name, PointerType(dtype))
        reader.emit(Let(span, pointer, AddPointer(base.pointer, start, dtype)))
    made, statement = _tensor(name, MakeView(pointer, sizes, strides, layout), span, base.argument)
    frame.declare(name, made._replace(is_open=is_open), frame.span(token))
    reader.emit(statement)
    if is_open:
        reader.out.optional.add(statement)
    else:
        _view_inside(reader, name, dtype, [start, *sizes, *strides], base, span)


def _length_left(base: Tensor, dtype: DType, start: Expr) -> Expr:
    nbytes: Expr = index(base.dtype.size)
    for axis in range(len(base.sizes)):
        nbytes = apply("mul", nbytes, size_along(base, axis))
    return apply("sub", apply("div", nbytes, index(dtype.size)), start)


def _view_inside(reader: Reader, name: str, dtype: DType, numbers: list[Expr], base: Tensor, span: Span) -> None:
    argument = next(argument for argument in reader.declared.arguments if argument.name == base.argument)
    if base.pointer is not argument.var or not argument.shape or not all(type(number) is Const for number in numbers):
        return
    start, *rest = (number.value for number in numbers)  # type: ignore[union-attr]
    bytes_of = extent(dtype, tuple(rest[: len(rest) // 2]), tuple(rest[len(rest) // 2 :]), None).pattern
    count = row_major((1, *argument.shape))[0] * argument.dtype.size // dtype.size
    low, high = start + bytes_of.low // dtype.size, start + bytes_of.high // dtype.size
    if low < 0 or high > count:
        message = f"the view `{name}` covers elements {low}..{high}, but `{argument.name}` has {count}"
        reader.out.diagnostics.append(Diagnostic("bounds", message, span.find(name)))
