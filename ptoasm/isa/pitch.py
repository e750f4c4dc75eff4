"""The pitch at which routines walk boxed tiles, and whether a reader finds values where their writer put them.

The cube is told only the valid m, k and n, so it takes its operands' boxes to be packed. Each move into or out of its
memories has a rule of its own for the pitch. A `Pitch` fact moves an access to the bytes that the chip really touches,
and the checker then compares each read with the write before it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ptoasm.isa.entry import Fact, Test, always
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import Layout, Tile, Window, align_up
from ptoasm.source.diagnostics import plural

if TYPE_CHECKING:
    from ptoasm.isa.call import Call

# The tile as a routine takes it to lie, given the window of it that the routine touches.
Walk = Callable[["Call", Window], Tile]


class Pitch(Fact):
    """A routine walks these operands at a pitch of its own. Of an operand's `Pitch` facts at most one may hold."""

    label = "pitch"

    def __init__(self, text: str, walk: Walk, *operands: str, when: Test = always) -> None:
        super().__init__(text, when)
        self.walk, self.operands = walk, operands

    def apply(self, call: Call) -> None:
        for access in dict.fromkeys((*call.reads, *call.writes)):
            own = access.window
            if access.operand.name in self.operands:
                walked = own._replace(tile=self.walk(call, own))
                if walked.tile.type.is_boxed and not _alike(own.tile, walked.tile, *_last(own)):
                    call.windows[access.operand.name] = walked
                    access.move_to(walked)


def pack(tile: Tile, rows: int, cols: int, layout: Layout | None = None) -> Tile:
    """The tile with just the boxes that `rows` x `cols` elements need, and no gaps between them."""
    height, width = tile.type.box
    return tile.stored_as(align_up(rows, height), align_up(cols, width), layout)


def packed(call: Call, window: Window) -> Tile:
    """At the pitch that the tile's valid region needs."""
    return pack(window.tile, window.tile.rows, window.tile.cols)


def packed_window(call: Call, window: Window) -> Tile:
    """At the pitch that the touched elements need, whatever is valid."""
    return pack(window.tile, window.rows, window.cols)


def full(call: Call, window: Window) -> Tile:
    """At the pitch of the tile's whole shape, even if it is `compact`. A subview keeps the pitch of its tile."""
    tile = window.tile
    return tile.stored_as(tile.type.rows, tile.type.cols) if tile.type.is_packed else tile


def as_one_row(call: Call, window: Window) -> Tile:
    """As one unbroken run of elements."""
    return window.tile.stored_as(1, window.tile.type.cols)


def by_valid_rows_if_computed(call: Call, window: Window) -> Tile:
    """Packed if the valid rows are given at run time, and at the full pitch if they are part of the type."""
    is_computed = window.tile.type.valid_rows != window.tile.rows
    return (packed if is_computed else full)(call, window)


def _last(window: Window) -> tuple[int, int]:
    return window.row + window.rows - 1, window.col + window.cols - 1


def _alike(first: Tile, second: Tile, row: int, col: int) -> bool:
    """Whether two tiles put the elements up to [row, col] equally far from their starts."""
    return all(first.grid.offset(*place) == second.grid.offset(*place) for place in ((row, 0), (0, col)))


def misses(read: Window, write: Window) -> bool:
    """Whether a read that shares bytes with an earlier write looks for its elements at another pitch."""
    reader, writer = read.tile, write.tile
    if reader.address == writer.address:
        return not _alike(reader, writer, *map(min, _last(read), _last(write)))
    # The first line of boxes lies in the same place at any pitch.
    first_line = range(writer.address, writer.address + writer.pitch * writer.dtype.size + 1)
    return not (
        _alike(reader, writer, *_last(write)) or (reader.address in first_line and read.region.end in first_line)
    )


def is_one_row(tile: Tile) -> bool:
    """Whether the boxes of a `left` tile are one row high, so that its elements are one unbroken run."""
    return tile.space is Space.LEFT and tile.grid.cell_across == tile.type.box[1]


def describe(tile: Tile) -> str:
    """How far apart a tile's lines of boxes lie, for a message."""
    height, width = tile.type.box
    if is_one_row(tile):
        return "as one unbroken row"
    if tile.layout in (Layout.NZ, Layout.NN):
        return f"at a pitch of {plural(tile.grid.cell_across // width, 'row')}"
    return f"at a pitch of {plural(tile.grid.cell_down // height, 'column')}"
