"""Adapts a program to what `ptoas` demands beyond the chip: scratch tiles that it will not place, and plainer forms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ptoasm.analysis.dependence import Flow
from ptoasm.isa import TABLE
from ptoasm.isa.call import Call, nominal
from ptoasm.isa.compiler import CountsOnV, OnSubviews, ThenRelu, Wants
from ptoasm.isa.effects.bindings import SET_VALIDSHAPE
from ptoasm.isa.effects.flags import BARRIER
from ptoasm.isa.entry import Instruction
from ptoasm.machine.dtypes import I16, I32, DType
from ptoasm.machine.pipe_order import keeps_order
from ptoasm.machine.targets import BLOCK_BYTES, REPEAT_BYTES, Pipe
from ptoasm.machine.tiles import Layout, TileType, grid_of
from ptoasm.program.expressions import (
    Const,
    Expr,
    Reshape,
    Subview,
    ValidSize,
    Var,
    apply,
    index,
    scalar_type,
    tile_type,
)
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Alloc, Binding, Effect, Instr, Let, Stmt
from ptoasm.program.traversal import altered, effects, rewrite
from ptoasm.program.validate import validate


def adapt(program: Program) -> Program:
    """Adapts a program that is not placed yet. One with errors stays as it is, so that they are shown as written."""
    if any(found.is_error for found in (*program.diagnostics, *validate(program))):
        return program
    adapter = _Adapter(Flow(program))
    body = rewrite(program.body, lambda old: adapter.forms_of(old) if type(old) is Instr else (old,))
    return replace(program, body=[*adapter.allocs, *body])


def _with_scratch_operand(statement: Instr) -> Instruction:
    """The form of an instruction that takes the statement's operands and a `tmp`."""
    if all(attr.name != "no_tmp" for attr in statement.op.attrs):
        return statement.op
    names = {*statement.operands, "tmp"}
    return next(form for form in TABLE[statement.op.name] if names <= {operand.name for operand in form.operands})


def _cut_to_one_shape(source: Expr, target: Expr) -> list[Expr]:
    """The two tiles as subviews of the shape that both have. A subview keeps its tile's pitch."""
    kinds = tile_type(source), tile_type(target)
    shape = min(kind.rows for kind in kinds), min(kind.cols for kind in kinds)

    def cut(tile: Expr, kind: TileType) -> Expr:
        # A destination that is valid beyond that part stays so, and is reported.
        valid: list[Expr] = [ValidSize(tile, axis) for axis in (0, 1)]
        if tile is source:
            valid = [apply("min", size, index(side)) for size, side in zip(valid, shape)]
        part = kind._replace(rows=shape[0], cols=shape[1], valid_rows=None, valid_cols=None)
        return tile if (kind.rows, kind.cols) == shape else Subview(tile, (index(0), index(0)), valid, part)

    has_pairs = any(kind.dtype.lanes > 1 for kind in kinds)
    return [source, target] if has_pairs else list(map(cut, (source, target), kinds))


def is_packed(part: TileType, whole: TileType) -> bool:
    """Whether a subview has the pitch that its own shape gives. The compiler gives any other the shape of its tile."""
    if (part.layout is Layout.DN and part.cols == 1) or (part.layout is Layout.ND and part.rows == 1):
        return True
    return grid_of(part, part.rows, part.cols) == grid_of(whole, whole.rows, whole.cols)


def lowered_types(flow: Flow, statement: Instr) -> tuple[Any, ...]:
    """The types of an instruction's operands once the compiler has lowered their subviews."""

    def lowered(value: Expr | None, kind: Any) -> Any:
        maker = flow.makers.get(value) if type(value) is Var else None
        view = maker.value if type(maker) is Let else value
        if type(view) is not Subview or is_packed(kind, whole := tile_type(view.tile)):
            return kind
        return kind._replace(rows=whole.rows, cols=whole.cols)

    values = (statement.operands.get(operand.name) for operand in statement.op.operands)
    return tuple(map(lowered, values, statement.types()))


def _retyped(scratch: Expr, dtype: DType) -> Expr:
    """A scratch tile's bytes as a row-major tile of this element type."""
    kind = tile_type(scratch)
    if (kind.dtype, kind.layout) == (dtype, Layout.ND) or kind.nbytes % BLOCK_BYTES:
        return scratch
    rows = kind.rows if kind.layout is Layout.ND else 1
    cols = kind.nbytes // rows // dtype.size
    return Reshape(scratch, TileType(kind.space, dtype, rows, cols, rows, cols))


class _Adapter:
    """Gives each instruction a form that `ptoas` compiles. `allocs` collects the scratch tiles that this adds."""

    def __init__(self, flow: Flow) -> None:
        self.flow, self.program = flow, flow.program
        self.allocs: list[Stmt] = []
        resizes = effects(flow.statements, SET_VALIDSHAPE)
        self.resized = {root for effect in resizes for root in flow.roots(effect.operands["tile"])}

    def _barrier(self, statement: Instr, pipe: Pipe) -> Iterator[Stmt]:
        """The barrier that a kernel which orders its own pipes needs beside an added or changed instruction."""
        if self.program.manual and not keeps_order(self.program.target, Pipe.V):
            yield Effect(statement.span, BARRIER, pipe=pipe)

    def _nominal(self, statement: Instr) -> Call:
        """The call with its lowered types alone, in which the valid sizes of a tile that is ever resized are open."""
        types = tuple(
            kind._replace(valid_rows=None, valid_cols=None)
            if isinstance(kind, TileType) and self.flow.roots(statement.operands[operand.name]) & self.resized
            else kind
            for operand, kind in zip(statement.op.operands, lowered_types(self.flow, statement))
        )
        return nominal(statement.op, self.program.target, statement.attrs, types)

    def forms_of(self, statement: Instr) -> Iterator[Stmt]:
        span, op, operands, call = statement.span, statement.op, statement.operands, self._nominal(statement)
        for demand in op.demands(ThenRelu, call):
            yield Instr(span, TABLE[demand.first][0], dict(operands))
            yield from self._barrier(statement, Pipe.V)
            yield Instr(span, TABLE["tmaxs"][0], {"a": operands["dst"], "b": index(0), "dst": operands["dst"]})
            return
        if op.demands(OnSubviews, call):
            source, target = _cut_to_one_shape(operands["src"], operands["dst"])
            statement = altered(statement, operands={**operands, "src": source, "dst": target})
        statement, is_new = self._with_wanted_scratch(statement)
        if is_new and op.demands(CountsOnV, call):
            yield from self._counted_on_v(statement)
            return
        if is_new:
            yield from self._barrier(statement, Pipe.V)
        yield statement

    def _with_wanted_scratch(self, statement: Instr) -> tuple[Instr, bool]:
        """The instruction with the `tmp` that the compiler takes, and whether that is a new tile."""
        form, call = _with_scratch_operand(statement), self._nominal(statement)
        operand = next((o for o in form.operands if o.name == "tmp" and not o.is_global), None)
        if operand is None:
            return statement, False
        wants = next(iter(statement.op.demands(Wants, call)), None)
        supply = wants.supply if wants else operand.supply
        kind, operands = supply and supply(call), dict(statement.operands)
        given = operands.pop("tmp", None)
        if kind is None and (wants or not given):
            return altered(statement, operands=operands), False
        if given:
            kept = altered(statement, operands={**operands, "tmp": _retyped(given, kind.dtype if kind else call.dtype)})
            # Scratch that was sized for a subview may be too small for the shape that the compiler gives that.
            has_grown = (
                kind and tile_type(given).nbytes < kind.nbytes and lowered_types(self.flow, kept) != kept.types()
            )
            if not has_grown and (not wants or wants.suits(self._nominal(kept))):
                return kept, False
        assert kind
        tmp = Var(f"{statement.op.name}.tmp", kind)
        self.allocs.append(Alloc(statement.span, tmp, Binding.PINNED if self.program.manual else Binding.AUTOMATIC))
        attrs = tuple(pair for pair in statement.attrs if pair[0] != "no_tmp")
        return altered(statement, op=form, operands={**operands, "tmp": tmp}, attrs=attrs), True

    def _counted_on_v(self, statement: Instr) -> Iterator[Stmt]:
        """The statements for a `tci` that has been given scratch.

        That routine runs on V, counts only signed numbers upwards, and leaves the vector mask set.
        """
        span, (start, tmp, dst) = statement.span, (statement.operands[name] for name in ("start", "tmp", "dst"))
        kind = tile_type(dst)
        if kind.dtype.kind == "u":
            signed = kind._replace(dtype=I16 if kind.dtype.size == 2 else I32)
            dst = Reshape(dst, signed, [ValidSize(dst, 0), ValidSize(dst, 1)])
        if descending := dict(statement.attrs).get("descending"):
            start = apply("sub", Const(0, scalar_type(start)), start)
        # The flags around it were meant for S.
        yield from self._barrier(statement, Pipe.ALL)
        yield altered(statement, operands={"start": start, "tmp": tmp, "dst": dst}, attrs=())
        if (
            descending
            or kind.valid_cols != kind.cols
            or kind.nbytes % REPEAT_BYTES
            or self.flow.roots(dst) & self.resized
        ):
            yield from self._barrier(statement, Pipe.V)
            yield Instr(span, TABLE["texpands"][0], {"scalar": index(0), "dst": tmp})
        if descending:
            yield Instr(span, TABLE["tmuls"][0], {"a": dst, "b": index(-1), "dst": dst})
        yield from self._barrier(statement, Pipe.ALL)
