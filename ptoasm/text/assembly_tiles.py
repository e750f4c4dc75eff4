"""Assembly's tiles: their declarations, what can be inferred of them, and what is settled once all is read."""

from __future__ import annotations

from collections.abc import Callable

from ptoasm.isa import TABLE
from ptoasm.isa.table import Result
from ptoasm.machine.targets import Pipe, Space, Target
from ptoasm.machine.tiles import Layout, TileType, ceil_div, usual_tile
from ptoasm.program.addresses import shape_problem
from ptoasm.program.flow import Flow
from ptoasm.program.nodes import (
    Act,
    Alloc,
    Apply,
    Binding,
    Effect,
    Expr,
    Instr,
    Program,
    Stmt,
    Var,
    tile_type,
    variables,
    walk,
)
from ptoasm.program.scalars import apply, index
from ptoasm.source.text import Span


def padded(kind: TileType) -> TileType:
    """The smallest legal tile around this one, with the same valid region."""
    problem = shape_problem(kind)
    return kind._replace(rows=problem[1], cols=problem[2]) if problem else kind


def _sizes(result: Result, size_of: Callable[[str, int], int]) -> tuple[int, int]:
    rows, cols = (size_of(*side) if side else 1 for side in (result.rows, result.cols))
    return rows, ceil_div(cols, result.packed)


def _valid_size(kind: TileType, axis: int) -> int:
    valid, whole = ((kind.valid_rows, kind.rows), (kind.valid_cols, kind.cols))[axis]
    return whole if valid is None else valid


def inferred_type(result: Result, operands: dict[str, Expr], target: Target) -> TileType | None:
    types = {name: value.type for name, value in operands.items() if isinstance(value.type, TileType)}
    model = types[next(side[0] for side in (result.rows, result.cols) if side)]
    if result.space is Space.VEC and model.space not in (Space.VEC, Space.ACC):
        return None
    dtype = result.dtype(types) if result.dtype else next(kind.dtype for name, kind in types.items() if name != "mask")
    kind = usual_tile(
        result.space, dtype, *_sizes(result, lambda name, axis: (types[name].rows, types[name].cols)[axis]), target
    )
    if result.packed > 1:
        kind = kind._replace(layout=Layout.ND)
    return with_valid_region_of_sources(padded(kind), result, operands)


def with_valid_region_of_sources(kind: TileType, result: Result, operands: dict[str, Expr]) -> TileType:
    rows, cols = _sizes(result, lambda name, axis: _valid_size(tile_type(operands[name]), axis))
    return kind._replace(valid_rows=min(rows, kind.rows), valid_cols=min(cols, kind.cols))


def following(span: Span, tile: Var, result: Result, operands: dict[str, Expr]) -> Effect:
    """Gives an inferred tile the valid region that its sources have now."""
    kind = tile_type(tile)
    sizes: list[Expr] = []
    for side, limit, packed in ((result.rows, kind.rows, 1), (result.cols, kind.cols, result.packed)):
        size: Expr = index(1)
        if side:
            source = operands[side[0]]
            size = Apply(("valid_rows", "valid_cols")[side[1]], (source,), size.type)
            if packed > 1:
                size = apply("ceil_div", size, index(packed))
            if (tile_type(source).rows, tile_type(source).cols)[side[1]] > limit * packed:
                size = apply("min", size, index(limit))
        sizes.append(size)
    same = with_valid_region_of_sources(kind, result, operands) == kind
    return Effect(span, Act.SET_VALIDSHAPE, (tile, *sizes), follows=True, same_at_first=same)


def as_row(column: Expr) -> Expr:
    """A column-major column as the row that has the same bytes."""
    kind = tile_type(column)
    row = kind._replace(
        rows=1, cols=kind.rows, valid_rows=kind.valid_cols, valid_cols=kind.valid_rows, layout=Layout.ND
    )
    sizes = (Apply(name, (column,), index(0).type) for name in ("valid_cols", "valid_rows"))
    return Apply("reshape", (column, *sizes), row)


def settle(program: Program, filled: dict[Var, Expr]) -> None:
    """Marks the tiles that `tassign` binds, drops needless following, and fills the tile arguments."""
    flow = Flow(program)
    effects = [statement for statement in flow.statements if type(statement) is Effect]
    bound = {
        root
        for effect in effects
        if effect.act in (Act.TASSIGN, Act.POP) and effect.args
        for root in flow.roots(effect.args[0])
    }
    for statement in flow.statements:
        if type(statement) is Alloc and statement.var in bound:
            statement.binding = Binding.LATER
    _drop_needless_following(flow, [effect for effect in effects if effect.act is Act.SET_VALIDSHAPE])
    for tile, view in filled.items():
        _fill_before_first_use(program, flow, tile, view)


def _drop_needless_following(flow: Flow, resizes: list[Effect]) -> None:
    by_hand = {root for effect in resizes if not effect.attrs for root in flow.roots(effect.args[0])}
    followers = [effect for effect in resizes if effect.attrs and effect.args[0] not in by_hand]
    varying = set(by_hand)
    count = -1
    while count != len(varying):
        count = len(varying)
        for effect in followers:
            if not effect.attrs["same_at_first"] or any(
                flow.roots(var) & varying for var in variables(effect.args[1:])
            ):
                varying |= flow.roots(effect.args[0])
    needless = {effect for effect in resizes if effect.attrs} - {
        effect for effect in followers if effect.args[0] in varying
    }
    for body in [flow.program.body, *(body for statement in flow.statements for body in statement.bodies())]:
        body[:] = [statement for statement in body if statement not in needless]


def _fill_before_first_use(program: Program, flow: Flow, tile: Var, view: Expr) -> None:
    """A `tassign` may come after the declaration, so the load waits until the tile is wanted."""
    uses = (
        (position, statement)
        for position, outer in enumerate(program.body)
        for statement in walk([outer])
        if type(statement) is Instr and any(tile in flow.roots(value) for value in statement.inputs())
    )
    position, first = next(uses, (len(program.body), None))
    span = first.span if first else next(s.span for s in flow.statements if s.var is tile)
    load: list[Stmt] = [Instr(span, TABLE["tload"][0], {"src": view, "dst": tile}, implicit=True)]
    if program.manual:
        load.append(Effect(span, Act.BARRIER, pipe=Pipe.ALL))
    program.body[position:position] = load


def corner(view: Var, offsets: list[Expr], tile: Expr) -> Expr:
    """The part of a tensor that starts at `offsets` and is as large as the tile's valid region."""
    rows, cols = (Apply(name, (tile,), index(0).type) for name in ("valid_rows", "valid_cols"))
    is_column = tile_type(tile).cols == 1
    sizes: list[Expr] = (
        [rows if is_column else cols] if len(offsets) == 1 else [*[index(1)] * (len(offsets) - 2), rows, cols]
    )
    return Apply("partition", (view, *offsets, *sizes), view.type)
