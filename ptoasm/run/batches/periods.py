"""Finds where a tape repeats itself."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ptoasm.machine.dtypes import Array

LONGEST_PERIOD = 768
FEWEST_REPEATS = 5


class Stretch(NamedTuple):
    """So many entries, in which each is the same as the one a period before it."""

    period: int
    length: int


def stretches_from(entries: Array, start: int) -> list[Stretch]:
    """The stretches that start at a place, longest first. A longer period counts only if it reaches much further."""
    rest, found = entries[start:], list[Stretch]()
    longest = min(LONGEST_PERIOD, rest.size // FEWEST_REPEATS)
    for period in (np.flatnonzero(rest[1 : longest + 1] == rest[0]) + 1).tolist():
        reach = found[0].length if found else 0
        if 2 * reach > rest.size:
            break
        # A period that goes on where the last one breaks off cannot be a multiple of that one.
        if reach >= period and rest[reach] != rest[reach - period]:
            continue
        differs = rest[period:] != rest[:-period]
        length = period + int(differs.argmax()) if differs.any() else rest.size
        if length >= max(FEWEST_REPEATS * period, 2 * reach):
            found.insert(0, Stretch(period, length))
    return found
