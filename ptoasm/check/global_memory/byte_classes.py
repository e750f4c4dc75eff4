"""Cuts strided byte sets into classes: the bytes that lie in exactly the same sets."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ptoasm.check.clocks import TICK
from ptoasm.machine.dtypes import Array
from ptoasm.machine.regions import Pattern

Footprint = tuple[int, Pattern]


def _runs(footprints: Sequence[Footprint]) -> tuple[Array, Array, Array]:
    """The start, end and footprint number of every run."""
    by_pattern: dict[Pattern, list[int]] = defaultdict(list)
    for number, (_, pattern) in enumerate(footprints):
        by_pattern[pattern].append(number)
    starts, ends, owners = [], [], []
    for pattern, numbers in by_pattern.items():
        within = pattern.run_starts()
        starts.append(np.add.outer(np.array([footprints[number][0] for number in numbers], np.int64), within).ravel())
        ends.append(starts[-1] + pattern.run)
        owners.append(np.repeat(numbers, within.size))
    return np.concatenate(starts), np.concatenate(ends), np.concatenate(owners)


def byte_classes_of(footprints: Sequence[Footprint]) -> list[Sequence[int]]:
    """For each footprint, the numbers of the classes that it is made of."""
    spans = sorted((offset + pattern.low, offset + pattern.high) for offset, pattern in footprints)
    alone: list[Sequence[int]] = [(number,) for number in range(len(footprints))]
    if all(before[TICK] <= after[0] for before, after in pairwise(spans)):
        return alone
    starts, ends, owners = _runs(footprints)
    if (np.sort(ends)[:-1] <= np.sort(starts)[1:]).all():
        return alone
    edges = np.sort(np.concatenate((starts, ends)))
    edges = edges[np.concatenate(([True], edges[1:] != edges[:-1]))]
    first, last = np.searchsorted(edges, starts), np.searchsorted(edges, ends)
    # The stretches between edges are grouped by the sum of a hash of each footprint that covers them.
    weights = _scrambled(owners.astype(np.uint64))
    change = np.zeros(edges.size, np.uint64)
    np.add.at(change, first, weights)
    np.subtract.at(change, last, weights)
    class_of_stretch = np.unique(np.cumsum(change), return_inverse=True)[1]
    lengths = last - first
    stretches = np.repeat(first - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    pairs = np.sort(np.repeat(owners, lengths) * edges.size + class_of_stretch[stretches])
    pairs = pairs[np.concatenate(([True], pairs[1:] != pairs[:-1]))]
    bounds = np.searchsorted(pairs, np.arange(len(footprints) + 1) * edges.size).tolist()
    classes = (pairs % edges.size).tolist()
    return [classes[start:end] for start, end in pairwise(bounds)]


def _scrambled(numbers: Array) -> Array:
    mixed = (numbers + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(multiplier)
    return mixed ^ mixed >> np.uint64(32)  # type: ignore[no-any-return]


def first_shared_run(one: Footprint, other: Footprint) -> tuple[int, int]:
    """The start and end of the first run of bytes that two footprints share."""
    starts, ends, _ = _runs([one, other])
    starts, ends = np.sort(starts), np.sort(ends)
    at = int(np.argmax(starts[1:] < ends[:-1]))
    return int(starts[at + 1]), int(ends[at])
