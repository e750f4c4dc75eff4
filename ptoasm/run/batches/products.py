"""Fuses a run of moves into L0 and of products, so that it costs little more than its BLAS call.

A `Product` joins neighbouring slices of a panel anyway. Here the joined slices are taken from L1 in the first place, so
BLAS gets the very same calls, and the moves are left out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ptoasm.engine.datapath import Datapath
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Form
from ptoasm.machine.dtypes import Array
from ptoasm.machine.memory import cut_of
from ptoasm.machine.panels import CHAIN_DEPTH, Panel, Product
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import Window
from ptoasm.run.batches.passes import is_move, windows_of

L0 = (Space.LEFT, Space.RIGHT)


class Term(NamedTuple):
    """`target = start + left @ right`, with both factors in L1."""

    left: Window
    right: Window
    start: Window | None
    target: Window

    @property
    def depth(self) -> int:
        return self.left.cols


class _Opaque(Panel):
    """Stands for any panel, to see what a body makes of it."""

    def __init__(self) -> None:
        pass

    def raw(self) -> Array:
        raise LookupError


def _is_plain_product(call: Call) -> bool:
    """Whether a call gives just the `Product` of its tiles in L0, with its other source as the start."""
    sources = [(operand, window) for operand, window in windows_of(call) if operand.reads]
    if not sources or len(sources) != len(call.op.sources) or any(o.form is not Form.PANEL for o, _ in sources):
        return False
    panels = {window.tile.space: _Opaque() for _, window in sources}
    with suppress(LookupError):
        made = call.op.body(*panels.values(), call=call) if len(panels) == len(sources) else None
        if type(made) is Product:
            factors = panels.pop(Space.LEFT), panels.pop(Space.RIGHT), next(iter(panels.values()), None)
            return (made.left, made.right, made.start) == factors
    return False


def can_fuse(call: Call) -> bool:
    spaces = [window.tile.space for _, window in windows_of(call)]
    if call.faults or call.transfers or not spaces:
        return False
    return (spaces[0] is Space.MAT and spaces[-1] in L0 and is_move(call)) or _is_plain_product(call)


def touches_l0(call: Call) -> bool:
    return any(window.tile.space in L0 for _, window in windows_of(call))


def fused(calls: Sequence[Call]) -> list[list[Term]] | None:
    """The products of a run, in groups that can be one. None if it reads what was in L0 before it."""
    moved: dict[Window, Window] = {}
    groups: list[list[Term]] = []
    for call in calls:
        *sources, target = (window for _, window in windows_of(call))
        if target.tile.space in L0:
            moved = {held: source for held, source in moved.items() if not _meet(held, target)} | {target: sources[0]}
            continue
        factors = {
            window.tile.space: source
            for window in sources
            for held, source in moved.items()
            if held.tile.space is window.tile.space and cut_of(held, window) is True and source[3:] == held[3:]
        }
        if len(factors) < len(L0):
            return None
        start = next((window for window in sources if window.tile.space not in L0), None)
        term = Term(factors[Space.LEFT], factors[Space.RIGHT], start, target)
        if groups and _goes_on(groups[-1], term):
            groups[-1].append(term)
        else:
            groups.append([term])
    return groups


def _meet(one: Window, other: Window) -> bool:
    return one.tile.space is other.tile.space and one.region.meets(other.region)


def _goes_on(group: list[Term], term: Term) -> bool:
    left, right, _, target = group[-1]
    return (
        sum(each.depth for each in group) < CHAIN_DEPTH
        and term.start == term.target == target
        and term.left == left._replace(col=left.col + left.cols, cols=term.depth)
        and term.right == right._replace(row=right.row + right.rows, rows=term.depth)
    )


def bound(group: list[Term], data: Datapath) -> Callable[[], None]:
    """A function that carries out a group of products on a core's memories."""
    (left, right, start, target), depth = group[0], sum(term.depth for term in group)
    l1, keep = data.memories[Space.MAT], data.memories[target.tile.type.memory].keeper(target)
    # Joined slices are taken only where they lie in one panel, since a `Product` would join no others.
    whole = len(group) > 1
    get_left = l1.fetcher(left._replace(cols=depth), only_kept=whole)
    get_right = l1.fetcher(right._replace(rows=depth), only_kept=whole)
    get_start = data.memories[start.tile.type.memory].fetcher(start) if start else lambda: None
    room = CHAIN_DEPTH - depth + group[-1].depth
    singly: list[Callable[[], None]] = []

    def multiply() -> None:
        a, b, before = get_left(), get_right(), get_start()
        if a and b and not (whole and type(before) is Product and room <= before.depth < CHAIN_DEPTH):
            keep(Product(a, b, depth, before))
            return
        singly[:] = singly or [bound([term], data) for term in group]
        for run in singly:
            run()

    return multiply
