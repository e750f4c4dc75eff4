"""Writes micro operations in assembly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ptoasm.isa.micro.entry import Signature
from ptoasm.machine.dtypes import F64, INDEX, DType
from ptoasm.machine.registers import SPACE_WORDS, ChipPointerType, RegisterType
from ptoasm.program.expressions import Expr
from ptoasm.program.statements import Micro
from ptoasm.text.assembly.write.expressions import ExpressionPrinter
from ptoasm.text.assembly.write.names import quoted, word_or_string
from ptoasm.text.assembly.write.tiles import braces
from ptoasm.text.micro.binding import number_type, stated_attributes


def _type_text(kind: Any) -> str:
    if isinstance(kind, ChipPointerType) and not kind.signed and kind.dtype.ir == kind.dtype.name:
        return f"{SPACE_WORDS[kind.space]} {kind.dtype}[?]"
    is_plain = isinstance(kind, RegisterType) and not (kind.virtual or kind.signed) and kind.dtype.ir == kind.dtype.name
    return str(kind.dtype if is_plain else kind)


def _types(s: Signature) -> str:
    """The types of the results, unless the operands decide them. A bare number decides none."""
    from_number = any(o.kind == "num" for o in s.op.operands) and not any(o.kind == "reg" for o in s.op.operands)
    stated = [
        position
        for position, (infer, kind) in enumerate(zip(s.op.results, s.results))
        if not isinstance(kind, DType) and (infer is None or from_number or str(infer(s)) != str(kind))
    ]
    return f" : {', '.join(map(_type_text, s.results[: stated[-1] + 1]))}" if stated else ""


def _clauses(s: Signature, words: dict[str, str]) -> Iterator[str]:
    """A clause is a list. Where that would be ambiguous, its operands go by their own names."""
    for clause in (item.name for item in s.op.items if item.form == "clause"):
        names = [operand.name for operand in s.op.operands if operand.clause == clause]
        given = [name for name in words if name.partition("#")[0] in names]
        if given and clause not in s.attrs and given[0].partition("#")[0] == names[0]:
            yield f"{clause} = [{', '.join(words[name] for name in given)}]"
        else:
            yield from (f"{name} = {words[name]}" for name in given)


def _attribute(key: str, value: Any, text: ExpressionPrinter) -> str:
    if type(value) is tuple:
        return f"{key} = [{', '.join(text.number(n, F64 if type(n) is float else INDEX) for n in value)}]"
    return key if value is True else f"{key} = {word_or_string(value) if isinstance(value, str) else int(value)}"


def micro_text(statement: Micro, targets: list[str], shown: Callable[[Expr], str], text: ExpressionPrinter) -> str:
    s, op = statement.signature, statement.op
    words = {name: shown(value) for name, value in statement.operands.items()}
    for operand in op.operands:
        kind = s.types.get(operand.name)
        if operand.kind in ("num", "any") and isinstance(kind, DType):
            bare = number_type(op, s.types, s.results) or ("f32" if kind.is_float else "i64")
            words[operand.name] = words[operand.name] if str(bare) == str(kind) else f"{kind}({words[operand.name]})"
    listed = ""
    for item in op.items:
        if item.form == "string" and s[item.name] is not None:
            listed += f", {quoted(s[item.name])}"
        elif item.form == "index" and item.name in words:
            listed += f"[{words[item.name]}]"
        elif item.form == "operand" and item.name in words:
            listed += f", {words[item.name]}"
    attrs = stated_attributes(s, "string")
    line = (f"{', '.join(targets)} = " if targets else "") + op.written_name + listed.removeprefix(",")
    return line + braces([*_clauses(s, words), *(_attribute(*attr, text) for attr in attrs.items())]) + _types(s)
