"""What can be decided about assembly's tiles only once the whole kernel is read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from ptoasm.analysis.dependence import Flow
from ptoasm.isa.effects.bindings import SET_VALIDSHAPE, TASSIGN
from ptoasm.isa.effects.queues import POP
from ptoasm.passes.tile_arguments import load_before_first_use
from ptoasm.program.expressions import Expr, Reshape, Var, tile_type
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Alloc, Binding, Effect, Instr, Let, Stmt
from ptoasm.program.traversal import effects, variables, walk


def settle(program: Program, filled: dict[Var, Expr], inferred: set[Var]) -> None:
    """Marks the tiles that `tassign` binds, drops needless following, fills tile arguments and joins accumulators."""
    flow = Flow(program)
    binders = effects(flow.statements, TASSIGN, POP)
    bound = {root for effect in binders if effect.changed for root in flow.roots(effect.changed)}
    for statement in flow.statements:
        if type(statement) is Alloc and statement.binding is Binding.AUTOMATIC and statement.var in bound:
            statement.binding = Binding.LATER
    _drop_needless_following(flow)
    for tile, view in filled.items():
        load_before_first_use(flow, tile, view)
    _accumulate_in_place(program, flow, inferred)


def _drop_needless_following(flow: Flow) -> None:
    def tiles_of(resizes: Iterable[Effect]) -> set[Var]:
        return {root for effect in resizes for root in flow.roots(effect.operands["tile"])}

    resizes = effects(flow.statements, SET_VALIDSHAPE)
    added = {effect for effect in resizes if effect.attrs["follows"]}
    by_hand = tiles_of(effect for effect in resizes if effect not in added)
    followers = [effect for effect in resizes if effect in added and effect.changed not in by_hand]
    varying = by_hand | tiles_of(pop for pop in effects(flow.statements, POP) if "rows" in pop.operands)
    count = -1
    while count != len(varying):
        count = len(varying)
        for effect in followers:
            sources = variables(effect.operands[side] for side in ("rows", "cols"))
            if not effect.attrs["same_at_first"] or any(flow.roots(var) & varying for var in sources):
                varying |= tiles_of([effect])
    discard(flow.program.body, added - {effect for effect in followers if effect.changed in varying})


def _bodies(body: list[Stmt]) -> list[list[Stmt]]:
    return [body, *(inner for statement in walk(body) for inner in statement.bodies())]


def discard(body: list[Stmt], unwanted: Collection[Stmt]) -> None:
    """Removes the statements, however deep they lie."""
    for inner in _bodies(body) if unwanted else ():
        inner[:] = [statement for statement in inner if statement not in unwanted]


def _accumulate_in_place(program: Program, flow: Flow, inferred: set[Var]) -> None:
    """The cube adds in place, so in `new = tmatmul.acc old, ..` the two are one tile if `old` has no further use."""
    if not any(type(statement) is Instr and "acc" in statement.operands for statement in flow.statements):
        return
    uses: dict[Var, list[Stmt]] = defaultdict(list)
    for statement in walk(program.body):
        for root in {root for var in variables(statement.inputs()) for root in flow.roots(var)}:
            uses[root].append(statement)
    joined = set()
    for body in _bodies(program.body):
        here = set(body)
        ahead: dict[Stmt, list[Stmt]] = {}
        for product in body:
            if type(product) is not Instr:
                continue
            old, new = product.operands.get("acc"), product.operands.get("dst")
            if type(old) is not Var or type(new) is not Var or new is old or new not in inferred:
                continue
            # In a loop, each trip must make `old` afresh.
            is_fresh = next((use for use in uses[old] if type(use) is Instr), None) in here
            if is_fresh and new.type == old.type and uses[old][-1] is product is uses[new][0]:
                ahead[product] = [Let(product.span, new, Reshape(old, tile_type(new)))]
                joined.add(new)
        body[:] = [made for statement in body for made in (*ahead.get(statement, ()), statement)]
    discard(program.body, {made for made in flow.statements if type(made) is Alloc and made.var in joined})
