"""Reads PTO IR's structs of scalars. Each field becomes an array of one element."""

from __future__ import annotations

from collections.abc import Iterator

from ptoasm.isa.effects.bindings import SET_ELEMENT
from ptoasm.machine.dtypes import DType
from ptoasm.program.expressions import Element, Expr, Var, index
from ptoasm.program.statements import Effect, Let
from ptoasm.program.types import ArrayType, OpaqueType
from ptoasm.source import limits
from ptoasm.source.diagnostics import error
from ptoasm.text.ir.read.reader import Handler, Op, zero_of
from ptoasm.text.mlir_types import split_list

_STRUCT = "!pto.struct<"


def _fields(op: Op, text: str, path: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], DType]]:
    """The path and type of each scalar in a type."""
    if len(path) > limits.NESTING:
        raise error("limit", f"structs nest more than {limits.NESTING} deep", op.span)
    if text.startswith(_STRUCT):
        for position, inner in enumerate(split_list(text.removeprefix(_STRUCT).removesuffix(">"))):
            yield from _fields(op, inner.strip(), (*path, position))
    elif isinstance(kind := op.reader.type(text, op.span), DType):
        yield path, kind
    else:
        raise error("dtype", "a struct holds scalars and other structs only", op.span)


def _declare(op: Op) -> Expr:
    handle = op.new_var(op.result_type(OpaqueType))
    fields = op.reader.structs[handle] = {}
    for path, kind in _fields(op, op.reader.module.type_text((op.parts.yields or op.parts.types)[-1], op.span), ()):
        fields[path] = Var(".".join(map(str, (handle.name, *path))), cell := ArrayType(kind, 1))
        op.emit(Let(op.span, fields[path], zero_of(cell)))
    return handle


def _field(op: Op, handle: Expr) -> Element:
    path = op.parts.attrs.get("path", op.parts.literals)
    fields = op.reader.structs.get(handle, {})
    if not isinstance(path, list) or not all(type(step) is int for step in path) or tuple(path) not in fields:
        raise op.malformed("a struct, and the path to one of its scalars")
    return Element(fields[tuple(path)], index(0))


def _set(op: Op) -> None:
    handle, value = op.operands(object, DType)
    field = _field(op, handle)
    if value.type is not field.type:
        raise error("dtype", f"this field holds {field.type}, not {value.type}", op.span)
    op.emit(Effect(op.span, SET_ELEMENT, array=field.array, position=field.position, value=value))


HANDLERS: dict[str, Handler] = {
    "pto.declare_struct": _declare,
    "pto.struct_get": lambda op: _field(op, op.operands(object)[0]),
    "pto.struct_set": _set,
}
