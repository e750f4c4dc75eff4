"""What gathers and scatters share: their indices, and the patterns that pick columns or rows."""

from __future__ import annotations

from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    Spelled,
)
from ptoasm.isa.entry import Attr
from ptoasm.isa.facts import (
    Field,
)
from ptoasm.isa.operands import (
    INTEGERS,
    sized,
)
from ptoasm.isa.rules import pitch
from ptoasm.machine.dtypes import I32, UI32, Array

INDEX_TYPES = sized(INTEGERS, 2, 4)
WORDS = (I32, UI32)

# A pattern reads from the right, and repeats.
PATTERNS = {
    "P0101": slice(0, None, 2),
    "P1010": slice(1, None, 2),
    "P0001": slice(0, None, 4),
    "P0010": slice(1, None, 4),
    "P0100": slice(2, None, 4),
    "P1000": slice(3, None, 4),
    "P1111": slice(0, None, 1),
}
BY_PATTERN = (
    Attr("maskPattern", None, tuple(PATTERNS), "#pto.mask_pattern<{}>", True, ("pattern", "mask_pattern"), True),
    Attr("axis", "row", ("row", "col"), '"{}"'),
)


WITH_AXIS = Spelled(always_written=("axis",))


def unsigned(indices: Array) -> Array:
    return indices.view(f"u{indices.itemsize}")


def picked_slices(call: Call) -> tuple[slice, slice]:
    """The rows and the columns that the call's pattern picks."""
    pattern = PATTERNS[call.attrs["maskPattern"]]
    return (slice(None), pattern) if call.attrs["axis"] == "row" else (pattern, slice(None))


def picks_rows(call: Call) -> bool:
    return bool(call.attrs["axis"] == "col")


def pattern_step(call: Call) -> int:
    return PATTERNS[call.attrs["maskPattern"]].step or 1


def row_offset_field(name: str) -> Field:
    """The 16-bit field that holds where a row of this operand starts."""

    def last(call: Call) -> int:
        tile = call.tile(name)
        return (min(call.tile("src").rows * pattern_step(call), tile.type.rows) - 1) * pitch(tile)

    what = f"the offset in elements of a row of {{{name}}} (`axis = col`)"
    return Field(what, 16, last, name, "work on fewer rows at a time", when=picks_rows)
