"""Variables that hold a number, a pointer or a tile."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import cast as typed

from ptoasm.machine.dtypes import INDEX, DType
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Const, Expr, Var, index
from ptoasm.program.statements import Let
from ptoasm.text.cpp.evaluate.arithmetic import cast, count_in, is_constant, number, pick
from ptoasm.text.cpp.evaluate.builder import Fact
from ptoasm.text.cpp.evaluate.evaluator import Evaluator
from ptoasm.text.cpp.evaluate.values import Array, Buffer, Cell, Either, Key, Named, Pointer, Root, Rvalue, Unknown


def new_cell(ev: Evaluator, key: Key, name: str, dtype: DType, value: Rvalue, *, hidden: bool = False) -> Cell:
    cell = Cell(key, name, dtype, ev.builder.region, hidden or ev.in_library or ev.is_hiding)
    if ev.facts.get(Fact.VARIES, key):
        _give_variable(ev, cell, value)
    write_cell(ev, cell, value)
    cell.is_new = False
    return cell


def _give_variable(ev: Evaluator, cell: Cell, value: Rvalue) -> None:
    kind = INDEX if any(ev.facts.get(Fact.POINTS_INTO, cell.key)) else getattr(value, "type", cell.dtype)
    cell.var, cell.selector = Var(cell.name, kind), Var(f"{cell.name}_buffer", INDEX)
    ev.builder.changing |= {cell.var, cell.selector}
    if not cell.is_hidden and not isinstance(kind, TileType):
        ev.builder.named.add(cell.var)


def write_cell(ev: Evaluator, cell: Cell, value: Rvalue) -> None:
    builder = ev.builder
    if cell.var is None and builder.region is not cell.region:
        ev.facts.learn(Fact.VARIES, cell.key)
        _give_variable(ev, cell, value)
    if cell.var is None or (isinstance(value, Unknown) and cell.is_new):
        cell.known_in = builder.region
        cell.value = kept(ev, cell.name, value, hidden=cell.is_hidden)
        rename(ev, cell.names, shown(ev, cell))
        return
    if isinstance(value, Pointer) or any(ev.facts.get(Fact.POINTS_INTO, cell.key)):
        _write_pointer(ev, cell, value)
    else:
        held = number(ev, value)
        if not isinstance(held.type, DType) and isinstance(cell.var.type, DType):
            cell.var.type = held.type  # A register gets its type when it is first written.
        builder.emit(Let(ev.span, cell.var, held))
    is_known = type(value.units if isinstance(value, Pointer) else value) is Const
    is_known &= not (isinstance(value, Pointer) and isinstance(value.root, Either))
    cell.value, cell.known_in = (value, builder.region) if is_known else (None, None)


def shown(ev: Evaluator, cell: Cell) -> Expr | None:
    """What the debugger shows for a cell. For a pointer that is its buffer, or else how far into it it points."""
    if isinstance(value := cell.var or cell.value, Pointer):
        is_start = isinstance(value.root, Buffer) and is_constant(value.units, 0)
        value = value.root.argument.var if is_start and isinstance(value.root, Buffer) else value.units
    return None if value is None or isinstance(value, Unknown) else ev.builder.counters.get(value, value)


def rename(ev: Evaluator, names: list[Named], value: Expr | None) -> None:
    """Has an object's names mean another value from here on."""
    for symbol, namespace in names:
        ev.symbols.declare(namespace, replace(symbol, value=value))


def read_cell(ev: Evaluator, cell: Cell) -> Rvalue:
    known = cell.known_in
    if cell.var is None or (known and known.is_open and known.loops == ev.builder.region.loops):
        assert cell.value is not None
        return cell.value
    names = ev.facts.get(Fact.POINTS_INTO, cell.key)
    if not any(names):
        return cell.var
    assert cell.selector
    roots = [name if isinstance(name, Buffer) else ev.roots.get(name) for name in names]
    root = roots[0] if len(roots) == 1 and roots[0] else Either(cell.selector, roots)
    return Pointer(root, cast(cell.var, INDEX), _unit(ev, cell))


def kept(ev: Evaluator, name: str, value: Rvalue, *, hidden: bool = True) -> Rvalue:
    """The value as it is now, whatever is assigned later."""
    if isinstance(value, Unknown):
        return value
    if not isinstance(value, Pointer):
        return ev.builder.keep(name, value, ev.span, hidden=hidden) if type(value) is not Const else value
    root = value.root
    if isinstance(root, Either):
        root = root._replace(selector=ev.builder.keep(f"{name}_buffer", root.selector, ev.span))
    if type(value.units) is Const:
        return Pointer(root, value.units, value.unit)
    return Pointer(root, ev.builder.keep(name, value.units, ev.span, hidden=hidden), value.unit)


def _unit(ev: Evaluator, cell: Cell) -> int:
    return min(typed("list[int]", ev.facts.get(Fact.STEPS_BY, cell.key)), default=1)


def _write_pointer(ev: Evaluator, cell: Cell, value: Rvalue) -> None:
    """A varying pointer is two variables: which of its roots it points into, and how far."""
    assert cell.var and cell.selector
    count: Expr | None = index(0)
    either = Either(index(0), [None])
    if isinstance(value, Pointer):
        either = value.root if isinstance(value.root, Either) else Either(index(0), [value.root])
        if not is_constant(value.units, 0):
            ev.facts.learn(Fact.STEPS_BY, cell.key, value.unit)
        count = count_in(value, _unit(ev, cell))
    elif not is_constant(value, 0) and not ev.facts.have_changed:
        raise ev.unsupported(f"`{cell.name}` holds a pointer into a buffer at one time, and a number at another")
    positions: list[Expr] = [index(_position(ev, cell, root)) for root in either.roots]
    assert count is not None
    ev.builder.emit(Let(ev.span, cell.var, count))
    ev.builder.emit(
        Let(ev.span, cell.selector, pick(ev, either.selector, positions) if positions[1:] else positions[0])
    )


def _position(ev: Evaluator, cell: Cell, root: Root | None) -> int:
    name: Hashable = root
    if root is not None and not isinstance(root, Buffer):
        if not isinstance(root, Array) or not root.key:
            raise ev.unsupported(f"ptoasm must know while reading what `{cell.name}` points at")
        name = root.key
        ev.roots[name] = root
    ev.facts.learn(Fact.POINTS_INTO, cell.key, name)
    return ev.facts.get(Fact.POINTS_INTO, cell.key).index(name)
