"""Recipes that fill a tensor: `zeros`, `ones`, `iota` and `random`. An element depends on its position alone."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import cache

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
