"""Reads micro operations in PTO IR."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ptoasm.isa.effects.cache import CACHE_INVALID, FENCE
from ptoasm.isa.micro.table import MICRO
from ptoasm.machine.registers import ChipPointerType
from ptoasm.machine.targets import Pipe
from ptoasm.program.expressions import Expr
from ptoasm.program.statements import Effect
from ptoasm.program.types import PointerType
from ptoasm.source.diagnostics import error
from ptoasm.source.text import Span
from ptoasm.text.ir.read.reader import Op
from ptoasm.text.ir.syntax import number
from ptoasm.text.micro.binding import Value, Written, bind
from ptoasm.text.mlir_types import attribute_word

_VALUE = re.compile(r"%[\w$.#-]+")
# The keys before the words of a clause, which their values tell apart as well.
_KEYS = ("mode", "type", "op")
_BOOKKEEPING = ("operandSegmentSizes", "precisionType")


def _values(op: Op, token: Any) -> list[Value]:
    spans = (
        Span(op.span.source, token.start_pos + found.start(), token.start_pos + found.end(), op.span.caller)
        for found in _VALUE.finditer(token)
    )
    return [Value(op.value(span.text), span) for span in spans]


def _take(op: Op, line: Written, items: Sequence[Any], clause: str | None) -> None:
    """Sorts the items up to the types, which only repeat what is known, but for those of the results."""
    for item in items:
        if item.type == "SIGNATURE" or (item.type == "PUNCTUATION" and item.value in (":", "->")):
            return
        if item.type == "VALUES":
            (line.values if clause is None else line.clauses[clause]).extend(_values(op, item))
        elif item.type == "KEYED":
            line.clauses[item.partition("=")[0].strip()] = _values(op, item)
        elif item.type == "GROUP":
            # The lexer joins a word to the bracket after it.
            name = item.opener[:-1].strip() or None
            if name:
                line.clauses.setdefault(name, [])
            _take(op, line, item.items, name or clause)
        elif item.type == "STRING":
            line.words.append((clause, item[1:-1]))
        elif item.type == "ATTRIBUTE":
            line.words.append((clause, attribute_word(item.value)))
        elif item.type in ("WORD", "TYPE") and item.value not in _KEYS:
            line.words.append((clause, item.value))


def _listed(op: Op) -> tuple[Any, ...] | None:
    """The lanes of a `dense<..>` attribute."""
    found = re.search(r"dense<([^>]*)>", op.span.text)
    words = re.findall(r"[^\s,\[\]]+", found[1]) if found else []
    if not words or not all(
        re.fullmatch(r"true|false|-?(0x[\da-fA-F]+|\d+\.?\d*([eE][+-]?\d+)?)", word) for word in words
    ):
        return None
    return tuple(word == "true" if word.isalpha() else number(word, op.span) for word in words)


def is_micro(name: str) -> bool:
    return name in _ON_CACHE or (name.startswith("pto.") and name[4:] in MICRO)


def _write_back(op: Op) -> None:
    """`dcci` is `cacheinvalid`. On UB, which has no cache here, it does nothing."""
    (pointer,) = op.operands(PointerType | ChipPointerType)
    if isinstance(pointer.type, PointerType):
        op.emit(Effect(op.span, CACHE_INVALID, place=None if "ENTIRE_DATA_CACHE" in op.span.text else pointer))


def _wait_for_write_backs(op: Op) -> None:
    if re.search(r"\b(ALL|DDR)\b", op.span.text):
        op.emit(Effect(op.span, FENCE, drains=False))


_ON_CACHE = {"pto.dcci": _write_back, "pto.dsb": _wait_for_write_backs}


def read_micro(op: Op) -> list[Expr]:
    if op.name in _ON_CACHE:
        _ON_CACHE[op.name](op)
        return []
    name, parts = op.name.removeprefix("pto."), op.parts
    line = Written(name, op.span, op.syntax.result_names())
    if op.syntax.is_generic and any(operand.clause for operand in MICRO[name][0].operands):
        raise error("unsupported", f"ptoasm reads `{op.name}` only in its custom form", op.span.find(op.name))
    _take(op, line, op.syntax.items, None)
    line.attrs = {key: value for key, value in parts.attrs.items() if "." not in key and key not in _BOOKKEEPING}
    if "value" in line.attrs:
        line.attrs["value"] = _listed(op) or line.attrs["value"]
    if any(attr.name == "indices" for attr in MICRO[name][0].attrs):
        listed = re.search(r"(?:\[|array<i64:)([\d,\s]*)", op.span.text)
        line.attrs["indices"] = tuple(map(int, re.findall(r"\d{1,9}", listed[1]) if listed else ()))
    # Without an arrow, the types are those of the results only where there are no operands.
    texts = parts.yields or (parts.types if not line.values and not op.syntax.is_generic else [])
    line.result_types = [op.reader.type(text, op.span) for text in texts]
    statement = bind(line, op.reader.target)
    op.emit(statement)
    if statement.op.work and statement.op.pipe is not Pipe.S and statement.op.pipe is not Pipe.V:
        # `ptoas` inserts no flags for these.
        op.reader.mark_hand_synchronised()
    return list(statement.results)
