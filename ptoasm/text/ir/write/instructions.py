"""Writes the entries of the instruction table, each in the syntax that the official compiler has for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ptoasm.isa.call import Call, nominal
from ptoasm.isa.compiler import Spelled
from ptoasm.isa.entry import Attr, Operand, Role
from ptoasm.isa.tiles.scalar import LOAD, STORE
from ptoasm.machine.dtypes import F32, INDEX, DType
from ptoasm.program.expressions import name_of, tile_type
from ptoasm.program.statements import Instr
from ptoasm.text.ir.write import convolution
from ptoasm.text.ir.write.builder import Piece, Value, types_of
from ptoasm.text.ir.write.memory import IrPointer, IrTile
from ptoasm.text.ir.write.tile_usage import StaticSizes
from ptoasm.text.ir.write.variables import FunctionBuilder

Operands = dict[str, Value]
_USUAL = Spelled()
_COUNTS_TYPE = "vector<4xi16>"


def _scalar_type(operand: Operand, given: DType, call: Call, spelled: Spelled) -> DType:
    """The type in which `ptoas` takes a scalar operand."""
    if operand.name in spelled.scalars:
        return spelled.scalars[operand.name](call, given)
    if operand.role is Role.INDEX:
        return INDEX
    # There are no scalars of the 8-bit floats.
    return F32 if call.dtype.is_float and call.dtype.size == 1 else call.dtype


def _operand(out: FunctionBuilder, statement: Instr, operand: Operand, call: Call, spelled: Spelled) -> Value:
    expression = statement.operands[operand.name]
    if operand.is_global:
        return out.partition(out.evaluate(expression), name_of(expression))
    if operand.is_memory:
        if statement in out.usage.separated:
            out.recent.clear()
        static = out.usage.sizes_for.get(statement)
        if operand.role is Role.TMP and static is StaticSizes.NONE and out.evaluate(expression).parent:
            static = None
        return (
            out.handle_to_write(expression, static) if operand.is_destination else out.handle(expression, static=static)
        )
    assert isinstance(expression.type, DType)
    return out.scalar(expression, _scalar_type(operand, expression.type, call, spelled))


def _attribute(attr: Attr, value: Any) -> str:
    return f"{attr.name} = {attr.spelling.format(str(value).lower() if isinstance(value, bool) else value)}"


def _braces(entries: list[str]) -> str:
    return f" {{{', '.join(entries)}}}" if entries else ""


def _typed(values: list[Value], between: str = "") -> list[Piece]:
    """Values followed by their types."""
    return [values, f"{between} : {types_of(values)}"]


def _sources(joints: Mapping[str, str], ins: Operands, inside: str, axis: str | None) -> list[Piece]:
    """What stands in `ins(..)`. The fixpipe's operands follow the others, in another way for each instruction."""
    if axis:
        return [ins["src"], f',{inside} : {ins["src"].type_text}, "{axis}"']
    pieces = _typed([value for role, value in ins.items() if role not in joints], inside)
    for role, joint in joints.items():
        pieces += [joint, *_typed([ins[role]])] if role in ins else []
    return pieces


def _coalescing(statement: Instr, out: FunctionBuilder) -> str:
    """Whether each index of a gather or scatter picks a `row` or an `elem`. One line of indices picks rows."""
    indices, data = (
        out.evaluate(statement.operands[role])
        for role in ("indices", "dst" if statement.op.name == "mgather" else "src")
    )
    shape = (indices.rows, indices.cols) if type(indices) is IrTile else (out.constant(1), *indices.sizes)[-2:]
    return "row" if shape != (data.rows, data.cols) and any(side.constant == 1 for side in shape) else "elem"


def _attributes(statement: Instr, call: Call, out: FunctionBuilder, spelled: Spelled) -> dict[str, Any]:
    """The attributes to write: those that differ from their defaults, and those that `ptoas` never infers."""
    attrs = dict(statement.attrs)
    if "coalesce" in call.attrs:
        attrs.setdefault("coalesce", _coalescing(statement, out))
    return {**attrs, **{name: call.attrs[name] for name in spelled.always_written}}


def _write_element_access(out: FunctionBuilder, statement: Instr) -> Value | None:
    place: IrPointer = out.evaluate(statement.operands["src" if statement.op is LOAD else "dst"])
    base = out.base(place)
    where: list[Piece] = [base, "[", place.offset, f"] : {base.type_text}, index"]
    if statement.op is LOAD:
        return out.value(out.effect("pto.load ", *where, f" -> {place.dtype.ir}"), place.dtype)
    value = out.scalar(statement.operands["scalar"], place.dtype)
    out.effect("pto.store ", value, ", ", *where, f", {place.dtype.ir}")
    return None


def write_instruction(out: FunctionBuilder, statement: Instr) -> Value | None:
    """Writes an instruction, and returns the scalar that it gives, if any."""
    form, name = statement.op, statement.op.name
    if form in (LOAD, STORE):
        return _write_element_access(out, statement)
    if name == "timg2col" or (name == "tload" and tile_type(statement.operands["dst"]).conv):
        (convolution.write_load if name == "tload" else convolution.write_timg2col)(out, statement)
        return None
    if not form.in_ir or "counts" in statement.operands:
        what = f"form of `{name}`" if form.in_ir or "index" in statement.operands else f"`{name}`"
        raise out.refusal(
            f"PTO IR has no operation for this {what}",
            "only the C++ library has it; build it from other instructions",
        )
    call = nominal(form, out.target, statement.attrs, statement.types())
    spelled = next(iter(form.demands(Spelled, call)), _USUAL)
    given = {o: _operand(out, statement, o, call, spelled) for o in form.operands if o.name in statement.operands}
    ins = {o.name: value for o, value in given.items() if not (o.is_destination or o.in_outs)}
    outs = [value for o, value in given.items() if o.is_destination] + [v for o, v in given.items() if o.in_outs]
    attrs = _attributes(statement, call, out, spelled)
    axis, marker = attrs.pop("axis", None), ""
    if "exhausted" in attrs:
        attrs.pop("no_tmp", None)
        marker = "" if "tmp" in ins else " no_tmp"
        outs.append(out.pure(_COUNTS_TYPE, f"arith.constant dense<0> : {_COUNTS_TYPE}", name="counts"))
    written = {attr: _attribute(attr, attrs[attr.name]) for attr in form.attrs if attr.name in attrs}
    has_inside = "tmp" in ins or not spelled.inside_only_with_scratch
    inside = [text for attr, text in written.items() if attr.inside_ins and has_inside]
    head = [f"pto.{name} ins(", *_sources(spelled.joints, ins, marker + _braces(inside), axis), ")"]
    if form.returns_scalar:
        return out.value(out.effect(*head, f" outs : {call.dtype.ir}"), call.dtype)
    after = _braces([text for text in written.values() if text not in inside])
    out.effect(*head, *([" outs(", *_typed(outs), ")"] if outs else []), after)
    return None
