"""Reads `let`: variables that hold scalars, tiles or tensors, and stores to single elements."""

from __future__ import annotations

from typing import Any

from lark import Token

from ptoasm.isa import TABLE
from ptoasm.isa.effects.bindings import SET_ELEMENT
from ptoasm.isa.tiles.scalar import STORE
from ptoasm.machine.dtypes import F32, DType
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Const, Expr, Var, apply, scalar_type
from ptoasm.program.statements import Effect, Instr, Let
from ptoasm.program.types import ArrayType, Type
from ptoasm.source.diagnostics import error
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.arithmetic import widened
from ptoasm.text.assembly.read.expressions import Value, describe
from ptoasm.text.assembly.read.reader import Reader
from ptoasm.text.assembly.read.scopes import Frame, Tensor, TileArray, unwrap
from ptoasm.text.assembly.syntax import Node, plain_name


def read_let(reader: Reader, span: Span, frame: Frame, target: Node, node: Node) -> None:
    name = plain_name(target.children[0]) if isinstance(target.children[0], Token) else ""
    reads_itself = any(plain_name(used.children[0]) == name for used in node.find_data("name"))
    assign(reader, target, reader.value(node, frame), span, frame, reads_itself)


def assign(reader: Reader, target: Node, value: Value, span: Span, frame: Frame, reads_itself: bool = False) -> None:
    """Gives a variable or an element a value. A name that is not a variable yet becomes one."""
    written = frame.span(target)
    target, frame = unwrap(target, frame)
    if getattr(target, "data", None) not in ("name", "element"):
        help = "a parameter stands for the text that was passed; copy it with `let` under a name of the macro's own"
        raise error("syntax", f"`{frame.span(target).text}` cannot be assigned: it is no name or element", span, help)
    token, *indices = target.children
    if isinstance(value, TileArray):
        raise error("dtype", "`let` cannot take a whole array of tiles", span, f"write `{value.var.name}[0]`")
    if not isinstance(value, Tensor) and isinstance(value.type, DType):
        value = apply("cast", value, to=F32) if value.type.is_float else widened(value)
    if indices:
        _store_element(reader, target, written, value, span, frame)
        return
    found = _variable(reader, token, value, span, frame, reads_itself)
    if isinstance(value, Tensor):
        assert isinstance(found, Tensor)
        _assign_tensor(reader, found, value, span, frame)
        return
    var = found
    assert type(var) is Var
    if var.type not in (value.type, _wide(var.type)):
        reader.declared.widened.add(reader.declared.variables[var])
    reader.emit(Let(span, var, apply("cast", value, to=var.type) if isinstance(var.type, DType) else value))


def variable_for(reader: Reader, target: Node, result: Var, span: Span, frame: Frame, operands: list[Expr]) -> Var:
    """The variable that an operation's result goes to. In a macro it is the kernel's if that is among the operands."""
    target, frame = unwrap(target, frame)
    if getattr(target, "data", None) != "name":
        raise error("syntax", f"{describe(result)} needs a name of its own", span)
    token = target.children[0]
    reads_itself = any(frame.find(plain_name(token)) is operand for operand in operands)
    var = _variable(reader, token, result, span, frame, reads_itself)
    assert type(var) is Var
    return var


def _variable(
    reader: Reader, token: Token, value: Expr | Tensor, span: Span, frame: Frame, reads_itself: bool
) -> Var | Tensor:
    """The variable of that name, which is made if there is none, and which must be able to hold the value."""
    name = plain_name(token)
    # In a macro `let` makes a variable of its own, unless it builds on the kernel's, as `let n = n + 1` does.
    found = frame.find(name) if reads_itself else frame.names.get(name)
    if found is None or frame.is_free(name):
        found = _new_variable(reader, name, value, span)
        frame.declare(name, found, frame.span(token))
    else:
        frame.note_use(token)
    var = found.view if isinstance(found, Tensor) else found
    if type(var) is not Var or var not in reader.declared.variables:
        what = "a constant" if type(var) is Const else describe(found)
        what = "an argument or a loop's counter" if what == "a scalar" else what
        raise error("name", f"`{name}` is {what}, which `let` cannot change", frame.span(token), "choose another name")
    if _held(found) != _held(value):
        message = f"`{name}` holds {describe(found)}, and can take only another of the same type"
        raise error("dtype", message, frame.span(token), "choose another name")
    return found if isinstance(found, Tensor) else var


def _held(value: Any) -> object:
    """What two values must share for one variable to hold both."""
    if isinstance(value, Tensor):
        return value.view.type, value.is_open
    return _wide(value.type)


def _wide(kind: Type) -> Type:
    """The type of a variable that holds this and all that is like it."""
    if isinstance(kind, TileType):
        return kind._replace(valid_rows=None, valid_cols=None)
    return F32 if isinstance(kind, DType) else kind


def _new_variable(reader: Reader, name: str, value: Expr | Tensor, span: Span) -> Var | Tensor:
    origin = (*((place.source.path, place.start) for place in (span, *span.callers())), name)
    if not isinstance(value, Tensor):
        reader.declared.variables[
            var := Var(name, _wide(value.type) if origin in reader.declared.widened else value.type)
        ] = origin
        return var
    view, pointer = Var(name, value.view.type), value.pointer and Var(name, value.pointer.type)
    reader.declared.variables.update({var: origin for var in (view, pointer) if var})
    return value._replace(view=view, pointer=pointer, sizes=(None,) * len(value.sizes))


def _assign_tensor(reader: Reader, variable: Tensor, value: Tensor, span: Span, frame: Frame) -> None:
    copies = [Let(span, variable.view, value.view)]
    if type(variable.pointer) is Var and value.pointer:
        copies.append(Let(span, variable.pointer, value.pointer))
    else:
        frame.names[variable.view.name] = variable._replace(pointer=None)
    reader.out.body += copies
    reader.out.optional.update(copies)


def _store_element(reader: Reader, target: Node, written: Span, value: Expr | Tensor, span: Span, frame: Frame) -> None:
    (token, *indices), places = target.children, {"dst": written}.get
    if isinstance(value, Tensor) or not isinstance(value.type, DType):
        raise error("dtype", f"an element takes a scalar, not {describe(value)}", span)
    base = reader.lookup(token, frame)
    if isinstance(base, Tensor):
        reader.note_store(base, written)
        place = reader.element_of_tensor(base, indices, span, frame)
        reader.emit(Instr(span, STORE, {"scalar": value, "dst": place}, places=places))
    elif not isinstance(base, TileArray) and isinstance(base.type, TileType):
        offset = reader.offset_in_tile(base, indices, span, frame)
        reader.emit(Instr(span, TABLE["tsetval"][0], {"offset": offset, "scalar": value, "dst": base}, places=places))
    elif not isinstance(base, TileArray) and isinstance(base.type, ArrayType):
        element = reader.element_of_array(base, indices, span, frame)
        value = apply("cast", value, to=scalar_type(element))
        reader.emit(Effect(span, SET_ELEMENT, array=element.array, position=element.position, value=value))
    else:
        raise error("dtype", f"`{token}` is {describe(base)}, which has no elements to set", frame.span(token))
