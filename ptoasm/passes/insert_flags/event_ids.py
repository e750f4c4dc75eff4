"""Shares out the event ids of each pair of pipes. A flag that finds none free still orders, but lets less work overlap."""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ptoasm.machine.targets import EVENT_IDS, Pipe
from ptoasm.passes.insert_flags.bodies import Body, Item
from ptoasm.passes.insert_flags.ordering import Flag

# The id for the flags that get none of their own. They are set just before their wait, and so cover all the earlier
# work of their source pipe.
SPARE_ID = EVENT_IDS - 1
# How many ids may stay taken throughout a nest of loops, before each loop has to hand its own back.
_MOST_HELD = 5
_MOST_SLOTS = 4


class Grant(NamedTuple):
    """A flag's `width` ids from `first` on.

    A carried flag is also set before the first item of `held`, and awaited after the second.
    """

    first: int
    width: int = 1
    held: tuple[Item, Item] | None = None


class _Bookings:
    """The times for which each id of one pair of pipes is taken."""

    def __init__(self) -> None:
        self.taken: list[list[tuple[int, int]]] = [[] for _ in range(SPARE_ID)]

    def _is_free(self, number: int, start: int, end: int) -> bool:
        position = bisect_left(self.taken[number], (end + 1,))
        return not position or self.taken[number][position - 1][1] < start

    def take(self, width: int, start: int, end: int) -> int | None:
        for first in range(SPARE_ID - width + 1):
            if all(self._is_free(number, start, end) for number in range(first, first + width)):
                for times in self.taken[first : first + width]:
                    times.insert(bisect_left(times, (start,)), (start, end))
                return first
        return None

    def give_back(self, grant: Grant, start: int, end: int) -> None:
        for times in self.taken[grant.first : grant.first + grant.width]:
            del times[bisect_left(times, (start, end))]


def _width(flag: Flag) -> int:
    return min(flag.slots.width, _MOST_SLOTS) if flag.slots else 1


def grant_ids(flags: list[Flag], bodies: list[Body], reserved: Mapping[tuple[Pipe, Pipe], int]) -> dict[Flag, Grant]:
    """Gives ids to flags, to those in the deepest loops first.

    Library routines use the first ids of the `reserved` pairs of pipes, as many as each is mapped to.
    """
    bookings: dict[tuple[Pipe, Pipe], _Bookings] = defaultdict(_Bookings)
    for pair, count in reserved.items():
        bookings[pair].take(count, 0, sys.maxsize)
    held: Counter[tuple[Pipe, Pipe, Item]] = Counter()
    for flag in flags:
        if flag.carried:
            held[flag.source, flag.target, flag.body.loops[0]] += _width(flag)
    grants = {}
    for flag in sorted(flags, key=lambda flag: (-len(flag.body.loops), not flag.carried)):
        booked, items, loops = bookings[flag.source, flag.target], flag.body.items, flag.body.loops
        if not flag.carried:
            if (first := booked.take(1, items[flag.after].end, items[flag.before].start)) is not None:
                grants[flag] = Grant(first)
            continue
        loop = loops[0 if held[flag.source, flag.target, loops[0]] <= _MOST_HELD else -1]
        for width in range(_width(flag), 0, -1):
            if (first := booked.take(width, loop.start, loop.end)) is not None:
                grants[flag] = Grant(first, width, (loop, loop))
                break
    _hold_longer(grants, bodies, bookings)
    return grants


def _hold_longer(grants: dict[Flag, Grant], bodies: list[Body], bookings: dict[tuple[Pipe, Pipe], _Bookings]) -> None:
    """Moves the first set and the last wait of each carried flag away from its loop, as far as free ids allow.

    Next to the loop they would order the work before it and after it too, which nothing asks for.
    """
    homes = {item: body for body in bodies for item in body.items}
    owners = {inner: item for item in homes for inner in item.bodies}

    def stretches(item: Item) -> Iterator[tuple[Item, Item]]:
        """The stretches that hold the item, widest first."""
        body = homes[item]
        if body in owners:
            yield from stretches(owners[body])
        # A `while` with a head is left in the middle of its body.
        if not body.exit:
            first, last = body.items[0], body.items[-1]
            yield from ((first, last), (first, item), (item, last))
        yield item, item

    for flag, grant in grants.items():
        if grant.held:
            booked, loop = bookings[flag.source, flag.target], grant.held[0]
            booked.give_back(grant, loop.start, loop.end)
            for first, last in stretches(loop):
                if (number := booked.take(grant.width, first.start, last.end)) is not None:
                    grants[flag] = Grant(number, grant.width, (first, last))
                    break
