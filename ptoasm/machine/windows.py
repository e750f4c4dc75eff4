"""The windows of several devices, and the context through which a kernel finds them."""

from __future__ import annotations

import numpy as np

from ptoasm.machine.dtypes import Array

# Windows lie this many bytes apart, so that any offset splits into a peer and a place.
WINDOW_SPACING = 1 << 40
# The words of a context: the window's size, the rank with the rank count in its high half, and the first address.
SIZE_WORD, RANK_WORD, FIRST_WINDOW_WORD = 3, 2, 4
CONTEXT_WORDS = 132
# The rank count that a kernel sees when it runs alone.
STAND_IN_RANKS = 2


def context_of(rank: int, count: int) -> Array:
    """A rank's context. The words past the last rank lead to peers that do not exist, which shows where they are used."""
    words = np.zeros(CONTEXT_WORDS, np.int64)
    words[RANK_WORD], words[SIZE_WORD] = rank | count << 32, WINDOW_SPACING // 4
    words[FIRST_WINDOW_WORD:] = np.arange(1, CONTEXT_WORDS - FIRST_WINDOW_WORD + 1) * WINDOW_SPACING
    return words


def split_offset(offset: int) -> tuple[int, int]:
    """How many ranks further on a byte offset lies, and its place in that rank's buffer."""
    ranks = (offset + WINDOW_SPACING // 2) // WINDOW_SPACING
    return ranks, offset - ranks * WINDOW_SPACING
