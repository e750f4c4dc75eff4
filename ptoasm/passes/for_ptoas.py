"""Adapts a program to what `ptoas` demands beyond the chip: scratch tiles that it will not place, and plainer forms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ptoasm.analysis.dependence import Flow
from ptoasm.isa import TABLE
from ptoasm.isa.call import Call, nominal
from ptoasm.isa.effects.bindings import SET_VALIDSHAPE
from ptoasm.isa.effects.flags import BARRIER
from ptoasm.isa.entry import Instruction
from ptoasm.isa.operands import one_row, shaped_like
from ptoasm.isa.tiles.sort import RUN
from ptoasm.machine.dtypes import BF16, F16, F32, I8, I16, I32, I64, UI8, UI32, UI64, DType
from ptoasm.machine.pipe_order import keeps_order
from ptoasm.machine.targets import A3, A5, REPEAT_BYTES, Pipe, Space, Target
from ptoasm.machine.tiles import TileType, align_up, usual_tile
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
from ptoasm.program.statements import Alloc, Binding, Effect, Instr, Stmt
from ptoasm.program.traversal import altered, effects, rewrite
from ptoasm.program.validate import validate
from ptoasm.source.diagnostics import Diagnostic

# These lack an operation that compiles, and give the same bits as their first step and a maximum with 0.
_WITH_RELU = {"taddrelu": "tadd", "tsubrelu": "tsub"}
# For these the compiler wants more scratch than the chip uses.
_WANT_MORE = ("tsels", "trem", "trems")
# The floats of scratch that `tci` takes on a3, by the size of its elements.
_TCI_SCRATCH = {2: 448, 4: 192}
_WITHOUT_64_BITS = (
    "tadd tadds tsub tsubs tmul tmuls tdiv tdivs trem trems tmax tmaxs tmin tmins tshl tshr tshrs tneg tcmp tcmps tsel "
    "tsels ttri texpands trowexpand tcolexpand trowsum trowmax trowmin tcolsum tcolmax tcolmin tpartadd tpartmax tpartmin"
)
_REFUSED: dict[tuple[Target, str], tuple[DType, ...]] = {
    (target, name): dtypes
    for target, names, dtypes in (
        (A3, "tands tors txors", (I32, UI32)),
        (A3, "tnot", (I8, UI8, I32, UI32)),
        (A3, "texpands", (I8, UI8)),
        (A3, "tci", (F32, F16, BF16)),
        (A5, _WITHOUT_64_BITS, (I64, UI64)),
        (A5, "tpartmul", (I8, UI8)),
        (A5, "tpow tpows", (BF16,)),
        (A5, "trowexpanddiv", (I32,)),
        (A5, "tcolexpanddiv", (I8,)),
    )
    for name in names.split()
}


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
        valid = [apply("min", ValidSize(tile, axis), index(side)) for axis, side in enumerate(shape)]
        part = kind._replace(rows=shape[0], cols=shape[1], valid_rows=None, valid_cols=None)
        return tile if (kind.rows, kind.cols) == shape else Subview(tile, (index(0), index(0)), valid, part)

    is_packed = any(kind.dtype.lanes > 1 for kind in kinds)
    return [source, target] if is_packed else list(map(cut, (source, target), kinds))


class _Adapter:
    """Gives each instruction a form that `ptoas` compiles. `allocs` collects the scratch tiles that this adds."""

    def __init__(self, flow: Flow) -> None:
        self.flow, self.program = flow, flow.program
        self.allocs: list[Stmt] = []
        resizes = effects(flow.statements, SET_VALIDSHAPE)
        self.resized = {root for effect in resizes for root in flow.roots(effect.operands["tile"])}

    def _scratch(self, statement: Instr, call: Call) -> TileType | None:
        """The scratch that the compiler wants at level 3."""
        target = call.target
        match statement.op.name:
            case "tci" if target.uses_scratch_operands and call.dtype.is_integer:
                return usual_tile(Space.VEC, F32, 1, _TCI_SCRATCH[call.dtype.size], target)
            case "tpow" | "tpows":
                return shaped_like("dst")(call) if call.dtype.is_float else None
            case "tsels" if target.uses_scratch_operands:
                return one_row(lambda call: call.tile("a").type.cols * call.dtype.size)(call)
            case "tcvt" if call.op.operand("tmp").window(call, call.tile("src")):  # type: ignore[misc]
                return shaped_like("src")(call) if call.dtype is F32 else one_row(lambda _: REPEAT_BYTES)(call)
            case "tcolsum" if not call.attrs["isBinary"]:
                return None
            case "tsort32":
                source = statement.operands["src"]
                kind = tile_type(source)
                is_even = kind.valid_cols == kind.cols and not kind.cols % RUN
                if is_even and not self.flow.roots(source) & self.resized:
                    return None
                return one_row(lambda call: align_up(kind.cols, RUN) * call.dtype.size)(call)
        tmp = next((operand for operand in _with_scratch_operand(statement).operands if operand.name == "tmp"), None)
        return tmp.supply(call) if tmp and tmp.supply else None

    def _barrier(self, statement: Instr, pipe: Pipe) -> Iterator[Stmt]:
        """The barrier that a kernel which orders its own pipes needs beside an added or changed instruction."""
        if self.program.manual and not keeps_order(self.program.target, Pipe.V):
            yield Effect(statement.span, BARRIER, pipe=pipe)

    def forms_of(self, statement: Instr) -> Iterator[Stmt]:
        """The statements that stand for an instruction."""
        span, name, operands = statement.span, statement.op.name, dict(statement.operands)
        if name in _WITH_RELU:
            yield Instr(span, TABLE[_WITH_RELU[name]][0], operands)
            yield from self._barrier(statement, Pipe.V)
            yield Instr(span, TABLE["tmaxs"][0], {"a": operands["dst"], "b": index(0), "dst": operands["dst"]})
            return
        if name == "tcvt":
            operands["src"], operands["dst"] = _cut_to_one_shape(operands["src"], operands["dst"])
        statement = altered(statement, operands=operands)
        call = nominal(statement.op, self.program.target, statement.attrs, statement.types())
        if name in ("tpow", "tpows") and call.dtype.is_integer:
            operands.pop("tmp", None)
        kind, given = self._scratch(statement, call), operands.get("tmp")
        if kind is None or (given and (name not in _WANT_MORE or tile_type(given).nbytes >= kind.nbytes)):
            yield statement
            return
        tmp = Var(f"{name}.tmp", kind)
        self.allocs.append(Alloc(span, tmp, Binding.PINNED if self.program.manual else Binding.AUTOMATIC))
        attrs = tuple(pair for pair in statement.attrs if pair[0] != "no_tmp")
        statement = altered(
            statement, op=_with_scratch_operand(statement), operands={**operands, "tmp": tmp}, attrs=attrs
        )
        if name == "tci":
            yield from self._counted_on_v(statement)
        else:
            yield from self._barrier(statement, Pipe.V)
            yield statement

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


def refused_types(flow: Flow) -> Iterator[Diagnostic]:
    """Warns of element types that the chip's library takes and `ptoas` 0.80 does not."""
    target = flow.program.target
    for statement in flow.statements:
        if type(statement) is Instr and (refused := _REFUSED.get((target, statement.op.name))):
            call = nominal(statement.op, target, statement.attrs, statement.types())
            if call.dtype in refused and ("precisionType", "high_precision") not in statement.attrs:
                message = f"{target} has `{statement.op.name}` for {call.dtype}, but `ptoas` 0.80 refuses it"
                span, help = statement.span.find(statement.op.name), "use another element type"
                yield Diagnostic("dtype", message, span, severity="warning", help=help)
