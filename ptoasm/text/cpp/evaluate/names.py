"""Enters the author's names in the symbol table, by which the debugger finds their values."""

from __future__ import annotations

from collections.abc import Sequence

from ptoasm.program.expressions import Expr, index
from ptoasm.program.symbols import SymbolKind
from ptoasm.text.cpp.clang.tree import Node
from ptoasm.text.cpp.evaluate import tiles
from ptoasm.text.cpp.evaluate.arithmetic import is_constant
from ptoasm.text.cpp.evaluate.cells import shown
from ptoasm.text.cpp.evaluate.evaluator import Evaluator
from ptoasm.text.cpp.evaluate.values import Array, Cell, Place, Pointer, Record


def name_object(ev: Evaluator, declaration: Node, place: Place, kind: SymbolKind = SymbolKind.VARIABLE) -> None:
    if ev.in_library or not declaration.name:
        return
    holder = place
    if isinstance(place, Record) and tiles.is_tile(place.type):
        holder = tiles.storage(ev, place)
    symbol = ev.declare(declaration, kind, _value(ev, holder))
    if isinstance(holder, Cell | Record):
        holder.names.append((symbol, ev.frame.namespace))


def name_parameters(ev: Evaluator, places: Sequence[Place], kind: SymbolKind) -> None:
    """Enters the parameters of the current function, and the numbers among its template's."""
    function = ev.frame.function
    for parameter, value in () if ev.in_library else function.template_numbers:
        ev.declare(parameter, SymbolKind.CONSTANT, index(value))
    for parameter, place in zip(function.arguments, places):
        name_object(ev, parameter, place, kind)


def _value(ev: Evaluator, place: Place) -> Expr | None:
    if isinstance(place, Cell) and isinstance(place.value, Pointer) and isinstance(place.value.root, Array):
        return _value(ev, place.value.root) if is_constant(place.value.units, 0) and not place.var else None
    if isinstance(place, Cell):
        return shown(ev, place)
    if isinstance(place, Array) and place.items and tiles.is_tile(place.element):
        return ev.arrays.get(tuple(tiles.tile_of(ev, item) for item in place.items))
    return place.var if isinstance(place, Array) else None
