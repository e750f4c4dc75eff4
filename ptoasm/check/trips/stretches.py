"""Finds where the signatures of a loop's trips repeat."""

from __future__ import annotations

from ptoasm.machine.dtypes import Array

# How many periods are tried from one trip.
MOST_TRIES = 12


class Signatures:
    """The signatures of one run of a loop."""

    def __init__(self, hashes: Array) -> None:
        self.hashes, self.count = hashes, hashes.size
        self._bytes = hashes.tobytes()

    def alike(self, first: int, period: int) -> int:
        """How many trips in a row, from `first + period` on, are like the one a period earlier."""
        done, most, window = 0, self.count - first - period, 64
        if most <= 0 or self.hashes[first] != self.hashes[first + period]:
            return 0
        while done < most:
            start, size = first + done, min(window, most - done)
            differ = self.hashes[start : start + size] != self.hashes[start + period : start + period + size]
            if differ[at := int(differ.argmax())]:
                return done + at
            done, window = done + size, window * 16
        return most

    def period_from(self, first: int, spare: int, least: float) -> int | None:
        """The shortest period after which at least `least` trips could be skipped, with `spare` periods left over."""
        size, period, length = self.hashes.itemsize, 0, 1
        for _ in range(MOST_TRIES):
            # A longer period is of use only if it holds for longer, so the search is for ever more trips.
            found = self._bytes.find(self._bytes[first * size : (first + length) * size], (first + period + 1) * size)
            period = found // size - first
            if found < 0 or first + (2 + spare) * period > self.count:
                return None
            length = self.alike(first, period) + 1
            if ((length - 1) // period - spare) * period >= max(least, 1):
                return period
        return None
