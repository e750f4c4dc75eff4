"""Decides which flags and barriers one body needs.

Two uses are ordered in the innermost body that holds both, so that a set and its wait always run equally often. A first
round orders the uses of one run of the body. In a loop, further rounds order a run after the run before it. Vector
clocks leave out what other flags already imply.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ptoasm.analysis.linear_terms import Scalars, Term
from ptoasm.machine.pipe_order import keeps_order, keeps_write_order
from ptoasm.machine.targets import PIPES, Pipe, Target
from ptoasm.passes.insert_flags.accesses import Use, Way
from ptoasm.passes.insert_flags.bodies import Body
from ptoasm.passes.insert_flags.byte_ranges import ANYWHERE, Place
from ptoasm.program.expressions import Expr

# A use is taken to conflict with whatever lies this many unordered uses back, which keeps the search linear.
_REACH = 128
# How many different slot numbers of one body get flags of their own.
_MOST_SLOT_TERMS = 4


class Slots(NamedTuple):
    """A flag with an id for each of `width` slots. The two expressions give the slot at the wait and at the set."""

    term: Term
    width: int
    at_wait: Expr
    at_set: Expr


@dataclass(eq=False)
class Flag:
    """Set after one item of a body and awaited before another.

    A `carried` flag is awaited first, and so takes the set of the run before; with `slots`, of the last run that used
    the same slot.
    """

    body: Body
    source: Pipe
    target: Pipe
    after: int
    before: int
    carried: bool = False
    slots: Slots | None = None


class Need(NamedTuple):
    """`later` has to follow `earlier`, which belongs to the item of that `number`."""

    number: int
    earlier: Use
    later: Use


# For each pipe, the last item of every pipe that is known to have finished. Later rounds count on from the first.
Clocks = list[tuple[int, ...]]
Conflict = Callable[[Place, Place], bool]


class Ordering:
    """`flags` and `barriers` hold, for each item, what comes before it."""

    def __init__(self, body: Body, scalars: Scalars, target: Target) -> None:
        self.body, self.scalars = body, scalars
        self.flags: list[list[Flag]] = [[] for _ in body.items]
        self.barriers: list[list[Pipe]] = [[] for _ in body.items]
        self._target = target
        self._seen: dict[Hashable, dict[tuple[Pipe, Way], list[tuple[int, list[Use]]]]] = defaultdict(dict)
        self._first: list[Clocks] = []
        self._round(self._first, lambda a, b: a.meets(b) and a.meets_at_once(b))
        if body.loops and body.items:
            terms = self._slot_terms()

            def slot_of(a: Place, b: Place) -> Term | None:
                return a.slot if a.slot in terms and a.slot == b.slot and a.meets_slot_by_slot(b) else None

            for term in (None, *terms):
                self._round([], lambda a, b: a.meets(b) and slot_of(a, b) == term, term)  # noqa: B023

    def _slot_terms(self) -> list[Term]:
        counts = Counter(
            use.place.slot
            for item in self.body.items
            for use in item.uses
            if use.place.slot and self._spelling(use.place.slot, item.start, use)
        )
        return [] if self.body.exit else [term for term, _ in counts.most_common(_MOST_SLOT_TERMS)]

    def _spelling(self, term: Term, time: int, *uses: Use) -> Expr | None:
        spellings = (use.place.spelling for use in uses)
        return next((text for text in spellings if text and self.scalars.spells(text, term, time)), None)

    def _round(self, history: list[Clocks], conflict: Conflict, term: Term | None = None) -> None:
        """Follows one run of the body. With a `term`, the run before is the last one in which that had the same value."""
        carried = history is not self._first
        offset = len(self.body.items) * carried
        clocks = list(self._first[-1]) if carried else [(-1,) * len(PIPES)] * len(PIPES)

        def wait(flag: Flag) -> None:
            known = list((self._first if flag.carried else history)[flag.after][flag.source])
            known[flag.source] = flag.after + (0 if flag.carried else offset)
            for pipe in PIPES if flag.target is Pipe.S else (flag.target,):
                clocks[pipe] = tuple(map(max, clocks[pipe], known))

        def drain(pipe: Pipe, now: int) -> None:
            clocks[pipe] = (*clocks[pipe][:pipe], now - 1, *clocks[pipe][pipe + 1 :])

        for number, item in enumerate(self.body.items):
            for flag in self.flags[number]:
                if not flag.slots or flag.slots.term == term:
                    wait(flag)
            for pipe in self.barriers[number]:
                drain(pipe, number + offset)
            for need in sorted(self._needs(number, clocks, conflict, carried), key=_urgency):
                source, target = need.earlier.pipe, need.later.pipe
                if clocks[target][source] >= need.number:
                    continue
                if source is target:
                    self.barriers[number].append(target)
                    drain(target, number + offset)
                else:
                    wait(self._add_flag(need, number, carried, term))
            if item.drains:
                clocks[:] = [(number + offset,) * len(PIPES)] * len(PIPES)
            history.append(list(clocks))
            if not carried:
                self._remember(number)

    def _add_flag(self, need: Need, number: int, carried: bool, term: Term | None) -> Flag:
        # A carried wait has to come before its own set, or the flag would be set twice.
        before = min(number, need.number) if carried else number
        flag = Flag(self.body, need.earlier.pipe, need.later.pipe, need.number, before, carried)
        uses = (need.earlier, need.later)
        if term and all(use.place.slot == term for use in uses) and uses[0].place.meets_slot_by_slot(uses[1].place):
            at_wait = self._spelling(term, self.body.items[before].start, *uses[::-1])
            at_set = self._spelling(term, self.body.items[need.number].end, *uses)
            if at_wait and at_set:
                flag.slots = Slots(term, max(len(use.place.ranges) for use in uses), at_wait, at_set)
        self.flags[before].append(flag)
        return flag

    def _remember(self, number: int) -> None:
        for use in self.body.items[number].uses:
            if use.way is not Way.RELEASE:
                groups = self._seen[use.memory].setdefault((use.pipe, use.way), [])
                if not groups or groups[-1][0] != number:
                    groups.append((number, []))
                groups[-1][1].append(use)

    def _needs(self, number: int, clocks: Clocks, conflict: Conflict, carried: bool) -> Iterator[Need]:
        item = self.body.items[number]
        for use in item.uses:
            for (pipe, way), groups in self._seen[use.memory].items():
                if self._matters(pipe, way, use):
                    yield from _latest(use, groups, number, clocks[use.pipe][pipe], conflict)
        for earlier, later in item.rivals if carried else ():
            kinds: dict[tuple[Hashable, Pipe, Way], list[Use]] = defaultdict(list)
            for use in earlier:
                kinds[use.memory, use.pipe, use.way].append(use)
            for use in later:
                for (memory, pipe, way), rivals in kinds.items():
                    if memory == use.memory and self._matters(pipe, way, use):
                        yield from _latest(use, [(number, rivals)], -1, clocks[use.pipe][pipe], conflict)

    def _matters(self, pipe: Pipe, way: Way, later: Use) -> bool:
        """Whether an earlier use of the same bytes has to be ordered before `later`."""
        if way is Way.RELEASE or later.way is Way.ACQUIRE or way is later.way is Way.READ:
            return False
        if pipe is not later.pipe:
            return True
        writes_in_order = keeps_write_order(pipe) and way is later.way
        return not (
            keeps_order(self._target, pipe) or writes_in_order or way is Way.ACQUIRE or later.way is Way.RELEASE
        )


def _latest(use: Use, groups: list[tuple[int, list[Use]]], own: int, known: int, conflict: Conflict) -> Iterator[Need]:
    """The last use that conflicts with this one and is not known to have finished, if any, but for its `own` item's."""
    reach = _REACH
    for number, earlier in reversed(groups):
        if number <= known:
            return
        for other in earlier if number != own else ():
            reach -= 1
            if not reach or conflict(other.place, use.place):
                yield Need(number, other if reach else other._replace(place=ANYWHERE), use)
                return


def _urgency(need: Need) -> tuple[bool, bool, int]:
    """A wait on S may spare other flags, a flag from a late item those from early ones, and any flag a barrier."""
    return need.earlier.pipe is need.later.pipe, need.later.pipe is not Pipe.S, -need.number
