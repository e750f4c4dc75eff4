"""Finds the accesses to a buffer that share bytes and are not ordered, for all of them at once.

For each class of bytes, an access is compared with the last plain write, and with the reads and atomic updates since.
An *entry* is one access to one class.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

import numpy as np

from ptoasm.check.global_memory.accesses import Accesses
from ptoasm.check.global_memory.byte_classes import ranges, scrambled, sorted_set
from ptoasm.check.global_memory.journal import Kind
from ptoasm.machine.dtypes import Array

READ, WRITE, UPDATE = range(3)
# A footprint is wide if it has more classes than this, and more accesses too, as the table of a scatter in a loop has.
WIDE = 32


def mode_of(kind: Kind) -> int:
    return UPDATE if kind.transfer.atomic else WRITE if kind.transfer.writes else READ


class Rivals:
    """The entries of a buffer, by class and then in the order of the accesses."""

    def __init__(self, accesses: Accesses) -> None:
        self.accesses = accesses
        group, self.access = np.divmod(_entries(accesses), len(accesses))
        self.mode = accesses.each(mode_of)[self.access]
        self.position = np.arange(self.access.size)
        # The first entry of each one's class, and the plain write before it, which may lie in an earlier class.
        self.start = self._run_starts(group)
        self.write = self._last(self.mode == WRITE)
        # The first entry after both.
        self.since = np.maximum(self.start, self.write + 1)

    def _run_starts(self, values: Array) -> Array:
        return np.maximum.accumulate(np.where(np.concatenate(([True], values[1:] != values[:-1])), self.position, 0))

    def _last(self, among: Array) -> Array:
        """For each entry, the last one of a mask before it, or -1."""
        return np.concatenate(([-1], np.maximum.accumulate(np.where(among, self.position, -1))[:-1]))

    def _candidates(self) -> Iterator[tuple[Array, Array]]:
        """Masks of entries, each with the earlier entries that they must follow."""
        yield self.write >= self.start, self.write
        accesses = self.accesses
        lanes = accesses.each(lambda kind: kind.lane)[self.access]
        in_epoch = np.maximum(self.since, self._run_starts(accesses.epoch[self.access]))
        for mode, lane in sorted({(mode_of(kind), kind.lane) for kind in accesses.kinds if mode_of(kind) != WRITE}):
            among, conflicts = (self.mode == mode) & (lanes == lane), self.mode != mode
            last = self._last(among)
            yield conflicts & (last >= self.since), last
            if len(accesses.shares) > 1:
                # The last may be the block's own and hide another block's. The first is another's if any is.
                first = np.minimum.accumulate(np.where(among, self.position, among.size)[::-1])[::-1][in_epoch]
                other = accesses.share[self.access[np.minimum(first, self.position)]] != accesses.share[self.access]
                yield conflicts & other, first

    def races(self, excused: Container[int]) -> list[tuple[int, int]]:
        """For each two kinds, the first unordered pair of accesses within a block and the first between blocks.

        They come in the order of their later accesses. Those of the `excused` blocks are left out.
        """
        accesses, found = self.accesses, []
        is_judged = np.array([share.block not in excused for share in accesses.shares])
        for chosen, rival in self._candidates():
            earlier, later = self.access[rival[chosen]], self.access[chosen]
            racing = accesses.unordered(earlier, later) & is_judged[accesses.share[later]]
            found.append((later * len(accesses) + earlier)[racing])
        later, earlier = np.divmod(sorted_set(np.concatenate(found)), len(accesses))
        kinds = accesses.kind[earlier].astype(np.int64) * len(accesses.kinds) + accesses.kind[later]
        firsts = np.sort(
            np.unique(2 * kinds + (accesses.share[earlier] == accesses.share[later]), return_index=True)[1]
        )
        return list(zip(earlier[firsts].tolist(), later[firsts].tolist()))

    def are_contended(self) -> bool:
        """Whether two blocks update the same bytes with no plain write between them."""
        if not (updates := self.mode == UPDATE).any():
            return False
        last, share = self._last(updates), self.accesses.share[self.access]
        return bool((updates & (last >= self.since) & (share[last] != share)).any())


def _entries(accesses: Accesses) -> Array:
    """The entries in order, each as its class times the number of accesses, plus its access.

    A wide footprint has all its entries in one class for each set of wide footprints that meet. In its other classes
    it has only the entries that are next to narrow ones.
    """
    (bounds, members), footprint = accesses.classes
    count, widths = len(accesses), np.diff(bounds)
    is_wide = (widths > WIDE) & (np.bincount(footprint) > WIDE)
    narrow = np.flatnonzero(~is_wide[footprint])
    lengths = widths[footprint[narrow]]
    groups, numbers = members[ranges(bounds[footprint[narrow]], lengths)], np.repeat(narrow, lengths)
    entries = [groups * count + numbers]
    if not is_wide.any():
        return np.sort(entries[0])
    owners = np.repeat(np.arange(widths.size), widths)
    meeting = np.zeros(members.max() + 1, np.uint64)
    np.add.at(meeting, members[is_wide[owners]], scrambled(owners[is_wide[owners]]))
    is_sample = np.zeros(meeting.size, bool)
    is_sample[np.unique(meeting, return_index=True)[1]] = True
    narrow_entries, epoch = np.sort(entries[0]), accesses.epoch
    by_footprint = np.argsort(footprint, kind="stable")
    for wide in np.flatnonzero(is_wide):
        own = by_footprint[slice(*np.searchsorted(footprint, (wide, wide + 1), sorter=by_footprint))]
        classes = members[bounds[wide] : bounds[wide + 1]]
        entries.append(np.add.outer(classes[is_sample[classes]] * count, own).ravel())
        first, end = (np.searchsorted(narrow_entries, edge * count) for edge in (classes, classes + 1))
        groups, numbers = np.divmod(narrow_entries[ranges(first, end - first)], count)
        for kind in np.unique(accesses.kind[own]):
            alike = own[accesses.kind[own] == kind]
            after = np.searchsorted(alike, numbers)
            in_epoch = (np.searchsorted(epoch[alike], epoch[numbers], side) for side in ("left", "right"))
            for near in (after - 1, after, next(in_epoch), next(in_epoch) - 1):
                entries.append(groups * count + alike.take(near, mode="clip"))
    return sorted_set(np.concatenate(entries))
