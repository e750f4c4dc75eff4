"""Names parts of tensors, and reports the unwritten lanes of a tile that a store puts into an `out`."""

from __future__ import annotations

import numpy as np

from ptoasm.check.judge import Judge
from ptoasm.check.on_chip.unwritten import marked_elements
from ptoasm.check.reports.contents import stand_ins_behind_undefined
from ptoasm.check.reports.races import Side
from ptoasm.engine.values import View
from ptoasm.isa.call import Access, Transfer
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.dtypes import Array
from ptoasm.program.kernel import Argument
from ptoasm.source.diagnostics import Diagnostic

MOST_RANGES = 3


def argument_of(judge: Judge, buffer: Buffer) -> Argument | None:
    return next((a for a in judge.flow.program.arguments if judge.state.buffers.get(a.var) is buffer), None)


def merged(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The union of some ranges, as ranges in order that do not touch."""
    starts, ends = np.sort(starts), np.sort(ends)
    apart = np.flatnonzero(starts[1:] > ends[:-1])
    return (starts[np.r_[0, apart + 1]], ends[np.r_[apart, -1]]) if starts.size else (starts, ends)


def _ranges_text(starts: Array, ends: Array) -> str:
    more = f" and {starts.size - MOST_RANGES:,} more ranges" if starts.size > MOST_RANGES else ""
    return ", ".join(f"{start}..{end}" for start, end in zip(starts[:MOST_RANGES], ends)) + more


def place_text(argument: Argument, buffer: Buffer, starts: Array, ends: Array) -> str:
    """Names ranges of a tensor's elements by their rows, and by their columns too unless those are all."""
    shape = argument.shape or (buffer.first_view.sizes if buffer.first_view else ())
    if len(shape) < 2:
        return f"elements {_ranges_text(starts, ends)} of `{buffer.name}`"
    height, width = shape[-2:][:: -1 if argument.transposed else 1]
    first, last = starts // width, (ends - 1) // width + 1
    lines, across = merged(first, last), ""
    names = ("columns", "rows") if argument.transposed else ("rows", "columns")
    if (starts % width).any() or (ends % width).any():
        within = (last - first == 1).all()
        sides = _ranges_text(*merged(starts % width, (ends - 1) % width + 1))
        across = f"{names[1]} {sides} of " if within else "parts of "
    if len(shape) == 2:
        return f"{across}{names[0]} {_ranges_text(*lines)} of `{buffer.name}`"
    matrix = int(lines[0][0]) // height
    own, top = lines[0] < (matrix + 1) * height, matrix * height
    rows = _ranges_text(lines[0][own] - top, np.minimum(lines[1][own] - top, height))
    index = ", ".join(map(str, np.unravel_index(matrix, shape[:-2], "C"))) if matrix < np.prod(shape[:-2]) else matrix
    later = ", and more further on" if lines[1][-1] > top + height else ""
    return f"{across}{names[0]} {rows} of `{buffer.name}[{index}]`{later}"


def report_unwritten_lanes(
    judge: Judge, store: Side, read: Access, undefined: int, view: View, transfer: Transfer
) -> None:
    """Warns that a store puts the undefined bytes of a tile into an `out`."""
    argument, extent = argument_of(judge, view.buffer), transfer.extent
    marked = marked_elements(read.window, read.window.region, undefined)
    if not argument or argument.direction != "out" or marked.size != extent.count or not marked.any():
        return
    indices = np.unravel_index(np.flatnonzero(marked), extent.sizes)
    elements = (view.offset + np.dot(extent.byte_strides, indices)) // view.buffer.dtype.size
    place = place_text(argument, view.buffer, *merged(elements, elements + 1))
    found = Diagnostic(
        "uninit",
        f"`{store.op}` puts values of `{store.name}` that were never written into {place}",
        store.span,
        f"stored here{store.when}",
        "warning",
        notes=["they hold whatever was in the tile before, or what was computed from that"],
        help="shrink the valid region to the real data, or pad the rest with `tfillpad`",
        moment=store.moment,
    )
    judge.report(found, stand_ins_behind_undefined(judge, store, read.space))
