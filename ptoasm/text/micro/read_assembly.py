"""Reads micro operations in assembly, where a tensor or a tile also stands for the pointer to its start."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lark import Token, Tree

from ptoasm.isa.micro.entry import MicroOp
from ptoasm.isa.micro.table import MICRO as MICRO
from ptoasm.machine.dtypes import DType
from ptoasm.machine.registers import POINTER_SPACES, ChipPointerType, MaskType, RegisterType, register_of
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import AddPointer, Expr, Var, ViewSide, apply, index, name_of
from ptoasm.program.statements import Let
from ptoasm.source.diagnostics import error
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.instructions import Line
from ptoasm.text.assembly.read.reader import Reader
from ptoasm.text.assembly.read.scopes import Frame, Tensor, TileArray, choice, unwrap
from ptoasm.text.assembly.read.signatures import result_types
from ptoasm.text.assembly.read.variables import assign, variable_for
from ptoasm.text.assembly.syntax import is_slice, plain_name, string_value
from ptoasm.text.micro.binding import Value, Written, bind
from ptoasm.text.mlir_types import read_type


class _Operands:
    """Reads the operands of one line. What makes a pointer of one is emitted ahead of the line."""

    def __init__(self, reader: Reader, line: Line, forms: list[MicroOp]) -> None:
        self.reader, self.line = reader, line
        self.takes_tile = any(operand.kind == "tile" for form in forms for operand in form.operands)
        self.takes_offset = any(item.form == "index" for form in forms for item in form.items)
        self.tensors: dict[Expr, Tensor] = {}

    def _made_by(self, name: str, *values: Value) -> Value:
        statement = bind(Written(name, self.line.span, [""], values=list(values)), self.reader.target)
        self.reader.emit(statement)
        statement.results[0].name = name_of(values[0].expression)
        return Value(statement.results[0], values[0].span)

    def _pointer(self, value: Value) -> Value:
        is_tile = isinstance(value.expression.type, TileType) and not self.takes_tile
        return self._made_by("tile_buf_addr", value) if is_tile else value

    def _in_tensor(self, tensor: Tensor, indices: list[Expr], span: Span) -> Iterator[Value]:
        if (pointer := tensor.pointer) is None:
            raise error("dtype", "a pointer is needed here, and a slice has none", span, "name its first element")
        count: Expr = index(0)
        for axis, position in enumerate(indices):
            stride = index(1) if tensor.is_open else ViewSide("stride", tensor.view, index(axis))
            count = apply("add", count, apply("mul", position, stride))
        if indices and not self.takes_offset:
            moved, pointer = AddPointer(pointer, count, tensor.dtype), Var(f"{tensor.view.name}_at", pointer.type)
            self.reader.emit(Let(self.line.span, pointer, moved))
        self.tensors[pointer] = tensor
        yield from [Value(pointer, span), Value(count, span)][: 1 + self.takes_offset]

    def read(self, node: Any, frame: Frame) -> Iterator[Value]:
        reader, span = self.reader, frame.span(node)
        node, frame = unwrap(node, frame)
        if getattr(node, "data", None) == "element" and not is_slice(node):
            token, *indices = node.children
            base = reader.lookup(token, frame)
            if isinstance(base, Tensor):
                yield from self._in_tensor(base, reader.indices(token, indices, len(base.sizes), span, frame), span)
                return
            if isinstance(base, TileArray) and indices[1:]:
                base, indices = reader.tile(Tree("element", [token, indices[0]], node.meta), frame), indices[1:]
            if not isinstance(base, TileArray) and isinstance(base.type, TileType | ChipPointerType):
                yield from self._offset_from(base, indices, span, frame)
                return
        found = reader.value(node, frame)
        if isinstance(found, Tensor):
            yield from self._in_tensor(found, [], span)
            return
        yield (value := self._pointer(Value(reader.tile(node, frame) if isinstance(found, TileArray) else found, span)))
        if self.takes_offset and isinstance(value.expression.type, ChipPointerType):
            yield Value(index(0), span)

    def _offset_from(self, base: Expr, indices: list[Any], span: Span, frame: Frame) -> Iterator[Value]:
        """`p[n]` is n elements past a pointer or a tile's start, and `T[r, c]` is the place of that element."""
        if isinstance(base.type, TileType) and len(indices) == 2:
            offset = self.reader.offset_in_tile(base, indices, span, frame)
        else:
            self.reader.expect_rank(span.text.partition("[")[0], len(indices), 1, span)
            found = self.reader.value(indices[0], frame)
            offset = found if isinstance(found, Expr) else self.reader.integer(indices[0], frame)
        pair = self._pointer(Value(base, span)), Value(offset, span)
        yield from pair if self.takes_offset else [self._made_by("addptr", *pair)]


def _word(reader: Reader, node: Any, frame: Frame) -> str | None:
    node, frame = unwrap(node, frame)
    return string_value(node) if isinstance(node, Token) else reader.word(node, frame)


def _take_attribute(operands: _Operands, written: Written, forms: list[MicroOp], key: str, node: Any) -> None:
    reader, frame = operands.reader, operands.line.frame
    attr = next((attr for form in forms for attr in form.attrs if attr.name == key), None)
    nodes = node.children if getattr(node, "data", None) == "list" else [node]
    if node is None:
        written.attrs[key] = True
    elif attr is None and any(key in (o.name, o.clause) for form in forms for o in form.operands):
        written.clauses[key] = [value for part in nodes for value in operands.read(part, frame)]
    elif attr is None or attr.choices:
        written.attrs[key] = _word(reader, node, frame) or frame.span(node).text
    else:
        numbers = tuple(reader.constant(part, frame).value for part in nodes)
        written.attrs[key] = numbers if type(attr.default) is tuple or len(numbers) > 1 else numbers[0]


def _result_type(reader: Reader, stated: Any, written: Written, frame: Frame) -> Any:
    """Besides PTO IR's types there are `ub f32[?]` for a pointer, and an element type for a register of it."""
    if not isinstance(stated, Token):
        space, tensor = stated.children
        spaces = {word: space for word, space in POINTER_SPACES.items() if word != "gm"}
        space = spaces[choice(space, spaces, "on-chip memory", frame)]
        return ChipPointerType(reader.element_dtype(tensor.children[0], frame), space)
    if stated.type == "MLIR_TYPE":
        return read_type(stated.value, reader.target, frame.span(stated))
    op, dtype = MICRO[written.name][0], reader.dtype(stated, frame)
    if not op.on_registers:
        return dtype
    if not op.is_virtual:
        return register_of(reader.element_dtype(stated, frame))
    kinds = (value.expression.type for value in written.values)
    lanes = next((kind.lanes for kind in kinds if isinstance(kind, RegisterType | MaskType)), None)
    if lanes is None:
        help = f"write it like `!pto.vmi.vreg<256x{dtype.ir}>`"
        raise error("dtype", "nothing here says how many lanes the result has", frame.span(stated), help)
    return RegisterType(dtype, lanes, virtual=True, signed=dtype.kind == "i")


def read_micro(reader: Reader, line: Line) -> None:
    forms, frame = MICRO[line.mnemonic], line.frame
    written = Written(line.mnemonic, line.span, [""] * len(line.targets), has_bare_numbers=True)
    operands = _Operands(reader, line, forms)
    takes_words = any(item.form == "string" for form in forms for item in form.items)
    for node in line.operands:
        inner, owner = unwrap(node, frame)
        word = _word(reader, node, frame)
        if word is not None and (isinstance(inner, Token) or (takes_words and owner.find(plain_name(word)) is None)):
            written.words.append((None, word))
        else:
            written.values += operands.read(node, frame)
    for key, node in (attribute.children for attribute in line.attributes):
        _take_attribute(operands, written, forms, key.value, node)
    written.result_types = [_result_type(reader, stated, written, frame) for stated in result_types(line.signature)]
    reader.emit(statement := bind(written, reader.target))
    for pointer in statement.global_pointers(written=True):
        reader.note_store(operands.tensors[pointer], statement.place_of("dst"))
    for position, target in enumerate(line.targets):
        result = statement.outputs[position]
        if isinstance(result.type, DType):
            assign(reader, target, result, line.span, frame)
        else:
            statement.outputs[position] = variable_for(reader, target, result, line.span, frame, [*statement.inputs()])
