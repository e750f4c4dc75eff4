"""Prints effects, part by part as their entries list them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ptoasm.isa.effects.bindings import SET_ELEMENT
from ptoasm.isa.effects.entry import Kind, Part, Written
from ptoasm.isa.effects.queues import INIT_QUEUE, WAYS, usual_slots
from ptoasm.program.expressions import Expr
from ptoasm.program.statements import Effect
from ptoasm.text.assembly.write.expressions import ExpressionPrinter
from ptoasm.text.assembly.write.names import quoted
from ptoasm.text.assembly.write.tiles import braces


def effect_text(effect: Effect, operands: Mapping[str, Expr], text: ExpressionPrinter) -> str:
    """The line for an effect. `operands` are its own, as they are to be printed."""
    entry = effect.op
    if entry is SET_ELEMENT:
        return f"let {text.indexed(operands['array'], [operands['position']])} = {text(operands['value'])}"
    values = {**operands, **effect.attrs}
    if entry is INIT_QUEUE:
        values = _without_usual_settings(values)

    def texts(where: Written) -> list[tuple[Part, str]]:
        given = (part for part in entry.written(where) if part.name in values)
        return [(part, _part_text(part, values[part.name], text)) for part in given]

    assigned = [text(effect.var)] if effect.var else [word for _, word in texts(Written.ASSIGNED)]
    name = next((each.name for each in entry.mnemonics if entry.fits(each, effect.attrs)), entry.name)
    line = "".join(f"{word} = " for word in assigned) + f"{name} {', '.join(word for _, word in texts(Written.LISTED))}"
    options = (
        part.key if values[part.name] is True else f"{part.key} = {word}"
        for part, word in texts(Written.IN_BRACES)
        if values[part.name] != part.default
    )
    return line.rstrip() + braces(options)


def _part_text(part: Part, value: Any, text: ExpressionPrinter) -> str:
    match part.kind:
        case Kind.ADDRESS:
            return text.address(value)
        case Kind.PIPE:
            return str(value.name)
        case Kind.WORD:
            return next(word for word, meant in part.words.items() if meant == value)
        case Kind.TEXT:
            return quoted(value)
    return text(value) if part.is_operand else str(value)


def _without_usual_settings(values: dict[str, Any]) -> dict[str, Any]:
    """The parts of an `init_queue` that the reader would not supply by itself."""
    usual = {"slots": usual_slots(values["directions"]), "local_slots": values["slots"]}
    unused = [way for bit, way in enumerate(WAYS) if not values["directions"] >> bit & 1]
    return {name: value for name, value in values.items() if name not in unused and value != usual.get(name)}
