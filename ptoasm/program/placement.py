"""Gives addresses to the tiles that have none: by lifetime, around those that do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ptoasm.isa.table import Role
from ptoasm.machine.dtypes import I64
from ptoasm.machine.targets import A3, CoreKind, Space, planned_alignment
from ptoasm.machine.tiles import TileType, align_up
from ptoasm.program.flow import Flow
from ptoasm.program.nodes import (
    Act,
    Alloc,
    Binding,
    Const,
    Effect,
    Expr,
    For,
    Instr,
    Scope,
    Stmt,
    Var,
    While,
    tile_type,
)
from ptoasm.source.diagnostics import Diagnostic, size_text

FOREVER = (0, 1 << 62)


class Claim(NamedTuple):
    """Bytes of a space, held from one position in the program to another."""

    space: Space
    start: int
    end: int
    life: tuple[int, int] = FOREVER


class _Use(NamedTuple):
    position: int
    around: tuple[Stmt, ...]
    body: list[Stmt]
    # Whether it replaces the tile's whole value.
    defines: bool


def unplaced(flow: Flow) -> list[Alloc]:
    return [s for s in flow.statements if type(s) is Alloc and s.binding in (Binding.AUTOMATIC, Binding.PINNED)]


def given_addresses(flow: Flow) -> Iterator[tuple[TileType, int | None]]:
    """Each address that the kernel gives; None for one that it computes."""
    for statement in flow.statements:
        if type(statement) is Alloc and statement.binding is Binding.GIVEN:
            tile, address = statement.var, statement.address
        elif type(statement) is Effect and statement.act is Act.TASSIGN:
            tile, address = statement.args  # type: ignore[assignment]
        else:
            continue
        yield tile_type(tile), address.value if type(address) is Const else None


def place(flow: Flow, computed: Iterable[Claim] = ()) -> list[Diagnostic]:
    """Sets the address of every automatic tile. `computed` holds the bytes of tiles whose addresses are not constant."""
    waiting = unplaced(flow)
    if not waiting:
        return []
    taken = {
        *computed,
        *(Claim(kind.memory, at, at + kind.nbytes) for kind, at in given_addresses(flow) if at is not None),
    }
    lives = _lifetimes(flow)
    faults = []
    for space in dict.fromkeys(tile_type(alloc.var).memory for alloc in waiting):
        allocs = [alloc for alloc in waiting if tile_type(alloc.var).memory is space]
        fixed = [claim for claim in taken if claim.space is space]
        room = flow.program.target.plannable.get(space, 0)
        by_size = sorted(allocs, key=lambda alloc: -tile_type(alloc.var).nbytes)
        # Bytes are shared only when they have to be: sharing makes pipes wait for each other.
        attempts = [(allocs, lives), (by_size, lives)]
        if sum(tile_type(alloc.var).nbytes for alloc in allocs) <= room:
            attempts.insert(0, (allocs, {}))
        plans = []
        for order, life in attempts:
            plans.append(_first_fit(order, life, fixed, space))
            if max(claim.end for claim in plans[-1].values()) <= room:
                break
        best = min(plans, key=lambda plan: max(claim.end for claim in plan.values()))
        for alloc, claim in best.items():
            alloc.address = Const(claim.start, I64)
        if (fault := _overflow(best, fixed, _last_resort(flow, space), flow)) is not None:
            faults.append(fault)
    return faults


def _last_resort(flow: Flow, space: Space) -> int:
    """The top of UB is avoided, but can be used when no instruction takes it as hidden scratch."""
    target = flow.program.target
    hides = any(type(s) is Instr and s.op.hidden_scratch and "tmp" not in s.operands for s in flow.statements)
    return (target.plannable if hides and target is A3 else target.capacity).get(space, 0)


def _first_fit(
    allocs: list[Alloc], lives: dict[Var, tuple[int, int]], fixed: list[Claim], space: Space
) -> dict[Alloc, Claim]:
    placed: dict[Alloc, Claim] = {}
    alignment = planned_alignment(space)
    # Claims by the stretches of the program that they last through, so that long kernels stay linear.
    lasting = list(fixed)
    by_stretch: dict[int, list[Claim]] = defaultdict(list)
    for alloc in allocs:
        first, last = life = lives.get(alloc.var, FOREVER)
        stretches = list(by_stretch) if life == FOREVER else range(first >> 6, (last >> 6) + 1)
        rivals = {c for n in stretches for c in by_stretch[n] if c.life[0] <= last and first <= c.life[1]}
        size, address = tile_type(alloc.var).nbytes, 0
        for claim in sorted([*lasting, *rivals]):
            if claim.start >= address + size:
                break
            address = max(address, align_up(claim.end, alignment))
        placed[alloc] = claim = Claim(space, address, address + size, life)
        for group in [lasting] if life == FOREVER else [by_stretch[n] for n in stretches]:
            group.append(claim)
    return placed


def _overflow(plan: dict[Alloc, Claim], fixed: list[Claim], room: int, flow: Flow) -> Diagnostic | None:
    alloc, claim = max(plan.items(), key=lambda item: item[1].end)
    target = flow.program.target
    too_large = any(c.end - c.start > target.capacity.get(claim.space, 0) for c in plan.values())
    if claim.end <= room or too_large:
        return None
    live = [
        a.var.name
        for a, c in plan.items()
        if c.life[0] <= claim.life[1] and claim.life[0] <= c.life[1] and a is not alloc
    ]
    notes = (
        [f"live at the same time: {', '.join(f'`{name}`' for name in live[:8])}{', ..' if live[8:] else ''}"]
        if live
        else []
    )
    if fixed:
        notes.append("tiles with an address of their own keep their bytes throughout")
    message = f"no room for `{alloc.var.name}`: the tiles need {size_text(claim.end)} of {claim.space.buffer}, and {size_text(room)} can be used on {target}"
    return Diagnostic(
        "capacity",
        message,
        alloc.span.focus(alloc.var.name),
        str(alloc.var.type),
        notes=notes,
        help="work in smaller blocks, or keep fewer tiles live",
    )


def _lifetimes(flow: Flow) -> dict[Var, tuple[int, int]]:
    uses: dict[Var, list[_Use]] = defaultdict(list)
    loops: dict[Stmt, tuple[int, int]] = {}
    made_in: dict[Var, tuple[Stmt, ...]] = {}
    made_at: dict[Var, int] = {}
    forever: set[Var] = set()
    position = 0

    def visit(body: list[Stmt], around: tuple[Stmt, ...], core: CoreKind | None) -> None:
        nonlocal position
        for statement in body:
            position += 1
            start = position
            if type(statement) is Alloc:
                made_in[statement.var], made_at[statement.var] = around, position
                if statement.binding is Binding.PINNED:
                    forever.add(statement.var)
            elif type(statement) is Instr or (type(statement) is Effect and statement.act is not Act.SET_VALIDSHAPE):
                for value, defines in _tile_operands(statement):
                    for root in flow.roots(value):
                        uses[root].append(_Use(position, around, body, defines and value is root))
                        # The other core's accesses are not in this program order.
                        if (
                            core
                            and isinstance(root.type, TileType)
                            and (root.type.space is Space.VEC) == (core is CoreKind.CUBE)
                        ):
                            forever.add(root)
            is_loop = isinstance(statement, For | While)
            for inner in statement.bodies():
                visit(
                    inner,
                    (*around, statement) if is_loop or type(statement) is not Scope else around,
                    statement.core or core if type(statement) is Scope else core,
                )
            if is_loop:
                loops[statement] = (start, position)

    visit(flow.program.body, (), None)
    lives = {}
    for var, made in made_in.items():
        if var in forever:
            continue
        own_uses = uses[var] or [_Use(0, (), [], True)]
        first, last = own_uses[0].position, own_uses[-1].position
        home = own_uses[0].around
        defined_first = all(use.defines for use in own_uses if use.position == first) and all(
            use.around[: len(home)] == home for use in own_uses
        )
        # A value lasts through every loop around a use, but for those in which each trip starts it afresh.
        handed_on = first < made_at[var]
        afresh = set(home if defined_first else ()) | set(
            made if not handed_on and all(use.around[: len(made)] == made for use in own_uses) else ()
        )
        for loop in {outer for use in own_uses for outer in use.around if outer in loops and outer not in afresh}:
            first, last = min(first, loops[loop][0]), max(last, loops[loop][1])
        lives[var] = (first, last)
    return lives


def _tile_operands(statement: Instr | Effect) -> Iterator[tuple[Expr, bool]]:
    if isinstance(statement, Effect):
        yield from ((value, False) for value in statement.args if isinstance(value.type, TileType))
        return
    for name, value in statement.operands.items():
        if isinstance(value.type, TileType):
            role = statement.op.operand(name).role
            yield value, role is Role.TMP or (role is Role.OUT and not statement.op.keeps_rest)
