"""Gives each `timg2col` the values of the registers that it reads, so that no later stage need know of registers.

Where the same constants reach it on every path they become its attributes. Otherwise the registers become variables.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce

from ptoasm.isa.effects.convolution import REGISTER_EFFECTS, SET_PADDING, SET_REPEAT
from ptoasm.isa.tiles.moves.convolution import LOAD, SHARED_PADDING, TIMG2COL, WITH_REGISTERS, own_geometry
from ptoasm.machine.convolution import FIELD_BITS, Geometry, is_feature_map
from ptoasm.machine.dtypes import F64, I64
from ptoasm.program.expressions import Const, Expr, Var, apply, tile_type
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Effect, For, If, Instr, Let, Scope, Stmt, While
from ptoasm.program.traversal import altered, rewrite, walk
from ptoasm.source.diagnostics import Diagnostic

_GEOMETRY, _PADDING, _STRIDE = "geometry", "padding", "dst_stride"
_AT_FIRST = {_GEOMETRY: Const(0, I64), _PADDING: Const(0.0, F64), _STRIDE: Const(0, I64)}
# What a register is for, and `a` or `b`.
Register = tuple[str, str]
# The constant in each register; None where it is computed, or differs between paths.
Known = Mapping[Register, int | float | None]


def _word(fields: Mapping[str, Expr]) -> Expr:
    def placed(name: str, value: Expr) -> Expr:
        shift, bits = FIELD_BITS[name]
        return apply("shl", apply("and", apply("cast", value, to=I64), Const((1 << bits) - 1, I64)), Const(shift, I64))

    return reduce(partial(apply, "or"), (placed(*field) for field in fields.items()))


def _is_unfolding(statement: Stmt) -> bool:
    is_named = type(statement) is Instr and statement.op.name == TIMG2COL.name
    return is_named and is_feature_map(tile_type(statement.operands["src"]))  # type: ignore[attr-defined]


def _settings(statement: Instr) -> dict[str, object]:
    return {attr.name: attr.default for attr in statement.op.attrs} | dict(statement.attrs)


class _Registers:
    def __init__(self, program: Program) -> None:
        self._shares_padding = SHARED_PADDING in TIMG2COL.chips.get(program.target, ())
        # What each instruction that reads registers finds there.
        self.found: dict[Stmt, Known] = {}
        self.variables: dict[Register, Var] = {}
        self.diagnostics: list[Diagnostic] = []
        self._follow(program.body, {self._register(kind, bank): 0 for kind in _AT_FIRST for bank in "ab"})

    def _register(self, kind: str, bank: object) -> Register:
        return kind, "a" if kind == _PADDING and self._shares_padding else str(bank)[-1]

    def _writes(self, statement: Stmt) -> dict[Register, Expr]:
        values: dict[str, Expr] = {}
        if type(statement) is Effect and statement.op in REGISTER_EFFECTS:
            attrs, operands = statement.attrs, statement.operands
            if statement.op is SET_REPEAT:
                values[_STRIDE] = Const(attrs["stride"], I64)
            elif statement.op is SET_PADDING:
                values[_PADDING] = apply("cast", operands["value"], to=F64)
            else:
                values[_GEOMETRY] = _word(operands)
        elif type(statement) is Instr and _is_unfolding(statement):
            if (attrs := _settings(statement))["registers"] in ("a", "b"):
                return {}
            own = own_geometry(attrs, tile_type(statement.operands["src"]).conv)._asdict()
            word = statement.operands.get(_GEOMETRY) or _word({name: Const(n, I64) for name, n in own.items()})
            padding = statement.operands.get(_PADDING) or Const(attrs["pad_value"], F64)
            values = {_GEOMETRY: apply("cast", word, to=I64), _PADDING: apply("cast", padding, to=F64)}
            values[_STRIDE] = Const(attrs[_STRIDE], I64)
        return {self._register(kind, attrs["registers"]): value for kind, value in values.items()}

    def _follow(self, body: list[Stmt], known: Known) -> Known:
        """What is known after a body, given what is known before it."""
        for statement in body:
            if type(statement) is If:
                known = _joined(*(self._follow(branch, known) for branch in statement.bodies()))
            elif type(statement) in (For, While):
                known = self._around(statement, known)
            elif type(statement) is Scope:
                known = self._follow(statement.body, known)
            elif writes := self._writes(statement):
                known = {**known, **{key: new.value if type(new) is Const else None for key, new in writes.items()}}
            elif _is_unfolding(statement):
                self.found[statement] = known
        return known

    def _around(self, loop: Stmt, known: Known) -> Known:
        """What is known at the start of each trip, and so after the loop."""
        if not any(map(self._writes, walk([loop]))):
            self.found.update(dict.fromkeys(filter(_is_unfolding, walk([loop])), known))
            return known
        while True:
            before = inside = known
            for part in loop.bodies():
                known = _joined(known, inside := self._follow(part, inside))
            if known == before:
                return known

    def reading(self, statement: Instr) -> Instr:
        """The instruction with what it finds in its registers."""
        attrs = _settings(statement)
        keys = {kind: self._register(kind, attrs["registers"]) for kind in _AT_FIRST}
        word, padding, stride = (self.found[statement][key] for key in keys.values())
        if stride is None and not self._shares_padding:
            message = "ptoasm needs one `dst_stride` to reach a `timg2col` on every path"
            self.diagnostics.append(Diagnostic("unsupported", message, statement.span))
        attrs |= {"registers": "load_a", "pad": (0, 0, 0, 0), "size": (0, 0), "pad_value": 0.0, _STRIDE: stride or 0}
        op, operands = TIMG2COL, {name: statement.operands[name] for name in ("src", "row", "col", "dst")}
        geometry = Geometry.of(int(word or 0))
        if geometry.width and geometry.height and padding is not None:
            size = geometry.height, geometry.width
            attrs |= {"pad": geometry[2:], "pad_value": float(padding)}
            attrs["size"] = (0, 0) if size == tile_type(operands["src"]).conv[2:4] else size
        else:
            op = WITH_REGISTERS
            for kind, value in ((_GEOMETRY, word), (_PADDING, padding)):
                dtype, key = _AT_FIRST[kind].type, keys[kind]
                variable = Var("_".join(key), dtype)
                operands[kind] = self.variables.setdefault(key, variable) if value is None else Const(value, dtype)
        changed = tuple((attr.name, attrs[attr.name]) for attr in op.attrs if attrs[attr.name] != attr.default)
        return altered(statement, op=op, operands=operands, attrs=changed)

    def assignments(self, statement: Stmt) -> Iterator[Stmt]:
        for key, value in self._writes(statement).items():
            if key in self.variables:
                yield Let(statement.span, self.variables[key], value)


def _joined(first: Known, second: Known) -> Known:
    return {key: value if second[key] == value else None for key, value in first.items()}


def _is_load(statement: Stmt) -> bool:
    is_named = type(statement) is Instr and statement.op.name == LOAD.name
    return is_named and bool(tile_type(statement.operands["dst"]).conv)  # type: ignore[attr-defined]


def with_registers_read(program: Program) -> Program:
    registers = _Registers(program)
    readers = {s: registers.reading(s) for s in walk(program.body) if type(s) is Instr and s in registers.found}

    def settled(statement: Stmt) -> Iterator[Stmt]:
        yield from registers.assignments(statement)
        if _is_load(statement):
            yield altered(statement, op=LOAD, attrs=())
        elif type(statement) is not Effect or statement.op not in REGISTER_EFFECTS:
            yield readers.get(statement, statement)  # type: ignore[call-overload]

    body = rewrite(program.body, settled)
    start = [Let(body[0].span, var, _AT_FIRST[kind]) for (kind, _), var in registers.variables.items()]
    return replace(program, body=[*start, *body]).reporting(registers.diagnostics)
