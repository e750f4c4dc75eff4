"""Reads assembly's directives."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lark import Token, Tree

from ptoasm.machine.dtypes import F64, INDEX, DType
from ptoasm.machine.extents import MAX_RANK, extent, row_major
from ptoasm.machine.targets import TARGETS
from ptoasm.machine.tiles import TileType
from ptoasm.program.nodes import Apply, Argument, ArrayType, Const, Expr, Let, PointerType, Var, ViewType
from ptoasm.program.scalars import apply, as_type, index
from ptoasm.source import limits
from ptoasm.source.diagnostics import Diagnostic, PtoError, UsageError, error, nearest, usage_error
from ptoasm.source.files import read_source
from ptoasm.source.text import Span
from ptoasm.text.assembly_expressions import truth, widened
from ptoasm.text.assembly_names import Frame, Macro, Tensor, TileArray
from ptoasm.text.assembly_syntax import Node, parse_assembly, plain_name, string_value
from ptoasm.text.mlir_types import dimensions, read_type

if TYPE_CHECKING:
    from ptoasm.text.assembly_reader import Reader

DIRECTIONS = ("in", "out", "inout", "work")


def _choice(token: Token, choices: Any, what: str, frame: Frame) -> Any:
    if token.lower() not in choices:
        raise error("name", f"there is no {what} `{token}`", frame.span(token), nearest(token, choices))
    return token.lower()


def _once(reader: Reader, directive: str, value: Any, span: Span) -> None:
    if reader.settings.setdefault(directive, value) != value:
        raise error("name", f"`.{directive}` is given twice, with different values", span)


def kernel(reader: Reader, span: Span, frame: Frame, name: Token) -> None:
    _once(reader, "kernel", string_value(name) if name.type == "STRING" else name.value, span)


def arch(reader: Reader, span: Span, frame: Frame, name: Token) -> None:
    _once(reader, "arch", TARGETS[_choice(name, TARGETS, "target", frame)], span)


def cores(reader: Reader, span: Span, frame: Frame, count: Node) -> None:
    _once(reader, "cores", number := reader.size(count, frame), span)
    if number > limits.CORES:
        raise error("limit", f"{number:,} cores are more than the limit of {limits.CORES:,}", span)


def l0_slot(reader: Reader, span: Span, frame: Frame, size: Node) -> None:
    _once(reader, "l0_slot", reader.size(size, frame), span)


def sync(reader: Reader, span: Span, frame: Frame, mode: Token) -> None:
    _once(reader, "sync", _choice(mode, ("auto", "manual"), "sync mode", frame), span)


def const(reader: Reader, span: Span, frame: Frame, token: Token, node: Node, stated: Token | None) -> None:
    name = plain_name(token)
    given = reader.defines.get(name) if frame.kernel is None else None
    try:
        value: Any = widened(reader.constant(node, frame))
    except PtoError:
        if given is None:
            raise
        value = index(0) if isinstance(given, int) else Const(0.0, F64)
    if given is not None:
        if value.type is INDEX and isinstance(given, float) and given % 1 == 0 and abs(given) < 2**63:
            given = int(given)
        value = index(given) if value.type is INDEX and isinstance(given, int) else Const(float(given), F64)
    if stated is not None:
        kind = reader.dtype(stated, frame)
        if kind.is_integer and value.type is F64:
            raise error("value", f"{value.value} is not a value of {kind}", span)
        value = widened(apply("cast", value, to=kind))
    frame.declare(name, value, frame.span(token))
    if frame.kernel is None:
        reader.constants[name] = value.value


def static_assert(reader: Reader, span: Span, frame: Frame, node: Node, message: Token | None) -> None:
    if truth(reader.constant(node, frame)).value:  # type: ignore[union-attr]
        return
    names = dict.fromkeys(plain_name(name.children[0]) for name in node.find_data("name"))
    values = [f"{name} = {found.value}" for name in names if type(found := frame.find(name)) is Const]
    text = string_value(message) if message else f"`{frame.span(node).text}` does not hold"
    raise PtoError(Diagnostic("assert", text, frame.span(node), ", ".join(values)))


def _strides(sizes: list[Expr], transposed: bool) -> list[Expr]:
    order = list(range(len(sizes)))
    if transposed:
        order[-2:] = order[:-3:-1]
    strides: list[Expr] = [index(1)] * len(sizes)
    running: Expr = index(1)
    for axis in reversed(order):
        strides[axis], running = running, apply("mul", running, sizes[axis])
    return strides


def _rank(sizes: list[Any], transposed: bool, span: Span) -> None:
    if len(sizes) > MAX_RANK:
        raise error("shape", f"a tensor has at most {MAX_RANK} dimensions, not {len(sizes)}", span)
    if transposed and len(sizes) < 2:
        raise error("shape", "`dn` swaps the last two dimensions, but there is only one", span)


def _tensor(
    name: str, pointer: Expr, sizes: list[Expr], strides: list[Expr], layout: str | None, span: Span, argument: str
) -> tuple[Tensor, Let]:
    assert isinstance(pointer.type, PointerType)
    var = Var(name, ViewType(pointer.type.dtype, len(sizes)))
    known = tuple(size.value if type(size) is Const else None for size in sizes)
    return Tensor(var, pointer, known, argument), Let(
        span, var, Apply("view", (pointer, *sizes, *strides), var.type, layout)
    )


def _add_argument(reader: Reader, argument: Argument, frame: Frame) -> None:
    if frame.kernel is not None:
        raise error("syntax", "`.arg` belongs to the kernel, not to a macro", argument.span)
    if argument.shape and prod(argument.shape) * argument.dtype.size > INDEX.high:
        raise error("limit", f"the size of `{argument.name}` needs more than {limits.INTEGER_BITS} bits", argument.span)
    reader.arguments.append(argument)


def _buffer(reader: Reader, argument: Argument, frame: Frame) -> Tensor:
    _add_argument(reader, argument, frame)
    sizes: list[Expr] = (
        list(map(index, argument.shape)) if argument.shape else [Apply("length", (argument.var,), INDEX)]
    )
    layout = "dn" if argument.transposed else None
    tensor, view = _tensor(
        argument.name, argument.var, sizes, _strides(sizes, argument.transposed), layout, argument.span, argument.name
    )
    reader.prologue.append(view)
    return tensor


def buffer(
    reader: Reader, span: Span, frame: Frame, token: Token, direction: Token | None, tensor: Node, dn: Token | None
) -> None:
    name, (dtype, *sizes) = plain_name(token), tensor.children
    if direction is None:
        raise error(
            "syntax",
            f"the tensor `{name}` needs a direction",
            frame.span(tensor),
            "put `in`, `out` or `inout` before its type",
        )
    _rank(sizes, dn is not None, span)
    open_ended = any(size.data == "unknown" for size in sizes)
    if open_ended and len(sizes) > 1:
        raise error(
            "shape", "`?` stands for the length of a tensor with one dimension", span, "give it more with `.view`"
        )
    shape = None if open_ended else tuple(reader.size(size, frame) for size in sizes)
    var = Var(name, PointerType(reader.element_dtype(dtype, frame)))
    argument = Argument(
        var, frame.span(token), _choice(direction, DIRECTIONS, "direction", frame), shape, dn is not None
    )
    frame.declare(name, _buffer(reader, argument, frame), argument.span)


def scalar(reader: Reader, span: Span, frame: Frame, token: Token, stated: Token, default: Node | None) -> None:
    kind = reader.dtype(stated, frame)
    argument = Argument(Var(plain_name(token), kind), frame.span(token))
    if default is not None:
        value = widened(reader.constant(default, frame)).value  # type: ignore[union-attr]
        if kind.is_integer and (isinstance(value, float) or not kind.low <= value <= kind.high):
            raise error("value", f"{value} is not a value of {kind}", frame.span(default))
        argument.default = as_type(value, kind)
    _add_argument(reader, argument, frame)
    frame.declare(argument.var.name, argument.var, argument.span)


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
        reader.filled[reader.new_tile(name, kind, argument.span, frame)] = _buffer(reader, argument, frame).view
        return
    if isinstance(kind, ViewType):
        sizes = dimensions(stated.partition("<")[2].partition(",")[0].removesuffix(">"))[0]
        argument.shape = tuple(size or 0 for size in sizes) if sizes and all(sizes) else None
    frame.declare(name, _buffer(reader, argument, frame), argument.span)


def view(
    reader: Reader,
    span: Span,
    frame: Frame,
    token: Token,
    tensor: Node,
    dn: Token | None,
    over: Token,
    offset: Node | None,
    steps: Node | None,
    late_dn: Token | None,
) -> None:
    name, (stated, *nodes), transposed = plain_name(token), tensor.children, bool(dn or late_dn)
    _rank(nodes, transposed, span)
    base = reader.tensor(Tree("name", [over], tensor.meta), frame)
    dtype = reader.element_dtype(stated, frame)
    sizes = [reader.integer(node, frame) for node in nodes]
    strides = _strides(sizes, transposed) if steps is None else [reader.integer(node, frame) for node in steps.children]
    if len(strides) != len(sizes):
        raise error("shape", f"`{name}` has {len(sizes)} dimensions but {len(strides)} strides", span)
    start = index(0) if offset is None else reader.integer(offset, frame)
    pointer = Var(name, PointerType(dtype))
    made, statement = _tensor(name, pointer, sizes, strides, "dn" if transposed else None, span, base.argument)
    frame.declare(name, made, frame.span(token))
    reader.body += [Let(span, pointer, Apply("addptr", (base.pointer, start), pointer.type)), statement]
    _view_inside(reader, name, dtype, [start, *sizes, *strides], base, span)


def _view_inside(reader: Reader, name: str, dtype: DType, numbers: list[Expr], base: Tensor, span: Span) -> None:
    argument = next(argument for argument in reader.arguments if argument.name == base.argument)
    if base.pointer is not argument.var or not argument.shape or not all(type(number) is Const for number in numbers):
        return
    start, *rest = (number.value for number in numbers)  # type: ignore[union-attr]
    bytes_of = extent(dtype, tuple(rest[: len(rest) // 2]), tuple(rest[len(rest) // 2 :]), None).pattern
    count = row_major((1, *argument.shape))[0] * argument.dtype.size // dtype.size
    low, high = start + bytes_of.low // dtype.size, start + bytes_of.high // dtype.size
    if low < 0 or high > count:
        message = f"the view `{name}` covers elements {low}..{high}, but `{argument.name}` has {count}"
        reader.diagnostics.append(Diagnostic("bounds", message, span.focus(name)))


def tile(
    reader: Reader, span: Span, frame: Frame, token: Token, count: Node | None, stated: Any, *options: Node
) -> None:
    name = plain_name(token)
    kind = reader.with_options(
        reader.tile_type(stated, frame), [option for group in options for option in group.children], frame
    )
    if count is None:
        reader.new_tile(name, kind, span, frame)
        return
    if (length := reader.size(count, frame)) > limits.TILE_ARRAY:
        raise error("limit", f"an array has at most {limits.TILE_ARRAY:,} tiles", frame.span(count))
    reader.count_work(length * 10, span)
    array = TileArray(
        Var(name, ArrayType(kind, length)), [reader.new_tile(f"{name}[{n}]", kind, span) for n in range(length)]
    )
    frame.declare(name, array, frame.span(token))
    reader.prologue.append(Let(span, array.var, Apply("array", array.tiles, array.var.type)))


def macro(reader: Reader, span: Span, frame: Frame, token: Token, parameters: Node, body: Node) -> None:
    names = [plain_name(parameter) for parameter in parameters.children]
    if len(set(names)) < len(names):
        raise error("name", f"the macro `{token}` has two parameters of one name", frame.span(parameters))
    frame.declare(plain_name(token), Macro(names, body.children, frame.source), frame.span(token))


def include(reader: Reader, span: Span, frame: Frame, name: Token) -> None:
    path = Path(frame.source.path).parent / string_value(name)
    try:
        source = reader.edited.get(str(path)) or read_source(str(path))
    except UsageError as failure:
        failure.diagnostics[0].span = frame.span(name)
        raise
    if (real := path.resolve()) in reader.including:
        raise error("limit", f"`{path.name}` includes itself, directly or through other files", span)
    # A file is included once, so that two files can both need a third.
    if (real, id(frame.names)) not in reader.included:
        reader.included[real, id(frame.names)] = frame
        reader.including.append(real)
        reader.body += reader.block(parse_assembly(source), frame.included(source), span)
        reader.including.pop()


def unknown_define(name: str, constants: Any) -> UsageError:
    return usage_error(
        "name", f"`-D {name}` names no constant of the kernel", nearest(name, constants) or "it has no `.const`"
    )


DIRECTIVES: dict[str, Callable[..., None]] = {
    read.__name__: read
    for read in (
        kernel,
        arch,
        cores,
        l0_slot,
        sync,
        const,
        static_assert,
        buffer,
        scalar,
        typed_argument,
        view,
        tile,
        macro,
        include,
    )
}
