"""Recipes that fill a tensor: `zeros`, `ones`, `iota` and `random`. An element depends on its position alone."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping
from functools import cache, lru_cache

import numpy as np

from ptoasm.machine.dtypes import F8E8M0, Array, DType

RECIPES = ("zeros", "ones", "iota", "random")
# Random data repeats after this many elements. It is prime, so that no row or tile ever lines up with it.
PERIOD = 262_147
SMALL_INTEGERS = 8

# Fills an array with the elements from a position on.
Recipe = Callable[[Array, int], None]


def constant(value: int) -> Recipe:
    def fill(out: Array, start: int) -> None:
        if value:
            out[...] = value

    return fill


def iota(out: Array, start: int) -> None:
    with np.errstate(all="ignore"):
        out[...] = np.arange(start, start + out.size).astype(out.dtype)


def ramp(first: int, rise: int, others: Mapping[int, int]) -> Recipe:
    """Integers that rise evenly, but for those at the positions in `others`."""

    def fill(out: Array, start: int) -> None:
        out[...] = (first + rise * np.arange(start, start + out.size)).astype(out.dtype)
        for position, value in others.items():
            if 0 <= position - start < out.size:
                out[position - start] = value

    return fill


def named(word: str, seed: int, name: str, dtype: DType) -> Recipe | None:
    """One of `RECIPES` for a tensor; None for `zeros`, which leaves nothing to do."""
    return {"random": seeded(seed, name, dtype), "iota": iota, "ones": constant(1)}.get(word)


def reader(recipe: Recipe | None, dtype: DType) -> Callable[[int], Array]:
    """A function that gives a recipe's bytes from an offset on, as many as any scalar takes, without the whole tensor."""

    @lru_cache(maxsize=4)
    def period(number: int) -> Array:
        elements = np.zeros(PERIOD, dtype.numpy)
        if recipe:
            recipe(elements, number * PERIOD)
        return elements.view(np.uint8)

    def read(offset: int) -> Array:
        number, within = divmod(offset, PERIOD * dtype.size)
        own = period(number)[within : within + 8]
        return own if own.size == 8 else np.concatenate((own, period(number + 1)[:8]))

    return read


def seed_of_rank(seed: int, rank: int) -> int:
    """The seed of a rank's random inputs, which differ from rank to rank."""
    return seed + (rank << 64)


def seeded(seed: int, name: str, dtype: DType, integers_below: int = SMALL_INTEGERS) -> Recipe:
    """The `random` recipe: floats from -1 to 1, and integers so small that they do no harm as indices or sizes."""

    @cache
    def block(count: int) -> Array:
        words = np.frombuffer(random.Random(f"{seed} {name}").randbytes(4 * count), np.uint32)
        if dtype is F8E8M0:
            return (126 + words % 3).astype(np.uint8).view(dtype.numpy)
        if dtype.kind == "f":
            return ((words >> 8).astype(np.float32) * np.float32(2**-23) - 1).astype(dtype.numpy)
        signed_bytes = dtype.size == 1 and dtype.kind == "i"
        return (words % (2 * SMALL_INTEGERS) - SMALL_INTEGERS if signed_bytes else words % integers_below).astype(
            dtype.numpy
        )

    def fill(out: Array, start: int) -> None:
        out[...] = block(out.size if not start and out.size < PERIOD else PERIOD)[: out.size]

    return fill


class Filler:
    """Fills a buffer by a recipe, one period at a time, when that period is first touched."""

    def __init__(self, elements: Array, recipe: Recipe) -> None:
        self.elements = elements
        self.recipe = recipe
        self.period_bytes = PERIOD * elements.itemsize
        self.done: set[int] = set()

    def __call__(self, start: int, end: int) -> None:
        for period in range(start // self.period_bytes, (end - 1) // self.period_bytes + 1):
            if period not in self.done:
                self.done.add(period)
                self.recipe(self.elements[period * PERIOD : (period + 1) * PERIOD], period * PERIOD)
