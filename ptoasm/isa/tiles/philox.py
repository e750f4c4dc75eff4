"""Random bits."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    Spelled,
    as_type,
)
from ptoasm.isa.entry import Attr, Fault, instruction
from ptoasm.isa.facts import chips
from ptoasm.isa.operands import Out, Scalar, on, per_repeat
from ptoasm.isa.rules import ROW_MAJOR
from ptoasm.isa.tiles.storage import listed_types
from ptoasm.machine.dtypes import I32, UI32, Array
from ptoasm.machine.tiles import ceil_div

MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
WORD = 0xFFFFFFFF
WORDS = 4
ROUNDS = (7, 10)


SEED = ("key0", "key1", "counter0", "counter1", "counter2", "counter3")


def _philox(counter: list[Array], key: list[int], rounds: int) -> list[Array]:
    """Philox-4x32, on words that are held in 64 bits."""
    for done in range(rounds):
        low_key, high_key = ((part + done * step) & WORD for part, step in zip(key, KEY_STEPS))
        first, second = counter[0] * MULTIPLIERS[0], counter[2] * MULTIPLIERS[1]
        counter = [
            second >> 32 ^ counter[1] ^ low_key,
            second & WORD,
            first >> 32 ^ counter[3] ^ high_key,
            first & WORD,
        ]
    return counter


def _counted(start: list[int], steps: Array) -> list[Array]:
    """The words of a 128-bit counter, lowest first, after each number of steps."""
    words: list[Array] = []
    carry: Array = steps.astype(np.uint64)
    for word in start:
        total = carry + word
        words.append(total & WORD)
        carry = total >> 32
    return words


def _rounds_exist(call: Call) -> Iterator[Fault]:
    if call.attrs["rounds"] not in ROUNDS:
        yield Fault("value", f"`trandom` makes 7 or 10 rounds, not {call.attrs['rounds']}")


@instruction(
    *(Scalar(name, own_type=True) for name in SEED),
    Out(),
    dtypes=on(None, (I32, UI32)),
    attrs=(Attr("rounds", 10, spelling="{} : i32", inside_ins=True),),
    rules=(*ROW_MAJOR, listed_types, _rounds_exist),
    ptoas=chips(Spelled(scalars=dict.fromkeys(SEED, as_type(I32)))),
    example="""\
.arch a5
%bits = trandom 1, 2, 0, 0, 0, 0 : vec ui32[4, 256]
""",
)
def trandom(*scalars: float, rounds: int, call: Call) -> Array:
    """each four columns of dst = Philox-4x32 of the key and a 128-bit counter, which counts up from its start"""
    words, dst, lanes = [int(UI32.element(scalar)) for scalar in scalars], call.tile("dst"), per_repeat(UI32)
    # The chip's last step in a row counts columns where the others count groups of four.
    row_step = (ceil_div(dst.cols, WORDS * lanes) - 1) * lanes + (dst.cols - 1) % lanes + 1
    steps = np.arange(dst.rows)[:, None] * row_step + np.arange(ceil_div(dst.cols, WORDS))
    # Under --keep-going a refused number of rounds gets here too.
    bits = np.stack(_philox(_counted(words[2:], steps), words[:2], min(rounds, max(ROUNDS))), -1)
    return bits.reshape(dst.rows, -1)[:, : dst.cols]
