"""Reports reads of boxed tiles at another pitch than that at which they were written."""

from __future__ import annotations

from ptoasm.check.judge import Judge
from ptoasm.check.reports.races import Side
from ptoasm.isa import pitch
from ptoasm.isa.call import Access, Call
from ptoasm.isa.entry import Fault
from ptoasm.isa.rules import quoted
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import Tile, align_up
from ptoasm.program.validate import describe
from ptoasm.source.diagnostics import Diagnostic, Label


def is_misread(reader: Call, read: Access, writer: Call, write: Access) -> bool:
    """Whether a read of the bytes that `write` left, as the same tile or at its address, gets other elements."""
    mine, theirs = read.window.tile, write.window.tile
    if not reader.target.is_chip or (mine.dtype, mine.type.box) != (theirs.dtype, theirs.type.box):
        return False
    # Kernels reshape tiles on purpose. That is taken to be so unless a routine or `compact` chose one of the pitches.
    is_reshape = read.space in (Space.VEC, Space.MAT) or read.region is write.region
    if is_reshape and not (_has_chosen_pitch(reader, read) or _has_chosen_pitch(writer, write)):
        return False
    return pitch.misses(read.window, write.window)


def _declared(call: Call, access: Access) -> Tile:
    return call.tile(access.operand.name)


def _has_chosen_pitch(call: Call, access: Access) -> bool:
    return access.window.tile is not _declared(call, access) or access.window.tile.type.is_packed


def report_misread(judge: Judge, reader: Side, read: Access, writer: Side, write: Access) -> None:
    sides = ((writer, write), (reader, read))
    same = "it" if reader.name == writer.name else f"those bytes, as `{writer.name}`,"
    found = Diagnostic(
        "shape",
        f"`{reader.op}` reads `{reader.name}` {pitch.describe(read.window.tile)}, "
        f"but `{writer.op}` wrote {same} {pitch.describe(write.window.tile)}",
        reader.span,
        f"read with {_valid(reader, read)}{reader.when}",
        related=[Label(writer.span, f"written with {_valid(writer, write)}{writer.when}")],
        notes=[
            "on the chip only the first line of boxes comes out right",
            *dict.fromkeys(note for side, access in sides for note in _reasons(side, access)),
        ],
        help=_remedy(reader, read, writer, write),
        moment=reader.moment,
    )
    behind = 0
    if judge.stand_ins:
        flow = judge.early_flow((reader.touch.loops, writer.touch.loops), 1)
        behind = flow.on_chip(reader.touch.site.origin) | flow.on_chip(writer.touch.site.origin)
    judge.report(found, behind & judge.stand_ins)


def _valid(side: Side, access: Access) -> str:
    tile = _declared(side.touch.call, access)
    return f"{tile.rows} x {tile.cols} valid of {tile.type.rows} x {tile.type.cols}"


def _facts(side: Side, access: Access) -> list[pitch.Pitch]:
    call = side.touch.call
    return [f for f in call.op.facts(pitch.Pitch, call.target) if access.operand.name in f.operands and f.when(call)]


def _reasons(side: Side, access: Access) -> list[str]:
    """Why an instruction takes the pitch that it does."""
    texts = (f"for `{side.op}` on {side.touch.call.target}, {quoted(fact.text)}" for fact in _facts(side, access))
    return [describe(Fault("shape", text), side.touch.site.statement).message for text in texts]


def _remedy(reader: Side, read: Access, writer: Side, write: Access) -> str:
    mine, theirs = _declared(reader.touch.call, read), _declared(writer.touch.call, write)
    name, (height, width) = reader.name, mine.type.box
    if any(pitch.is_one_row(access.window.tile) for access in (read, write)):
        return "`tgemv` goes with a `mat` tile of one row, and `tmatmul` with one of whole boxes"
    if mine.is_subview or theirs.is_subview:
        return "the cube cannot step over a part of a tile: use a tile of its own, or a subview of whole lines of boxes"
    if mine.type.is_packed and theirs.type.is_packed and (mine.rows, mine.cols) != (theirs.rows, theirs.cols):
        return f"a `compact` tile takes its pitch from its valid region: leave that of `{name}` as it was written"
    rows, cols = align_up(write.window.rows, height), align_up(write.window.cols, width)
    is_written_short = write.window.tile.pitch < read.window.tile.pitch
    if not is_written_short and (write.window.rows, write.window.cols) != (theirs.type.rows, theirs.type.cols):
        return f"declare `{writer.name}` with `compact = 1`"
    if not is_written_short:
        return f"give `{writer.name}` its smaller valid region before it is written, and declare it with `compact = 1`"
    honours_compact = mine.space is Space.ACC and all(fact.walk is pitch.packed for fact in _facts(reader, read))
    if honours_compact and not mine.type.is_packed:
        return f"declare `{name}` with `compact = 1`, and with the valid rows of the product"
    otherwise = "make all rows of the left factor valid" if mine.space is Space.ACC else "write all of it"
    return f"make `{name}` {rows} x {cols}, just large enough for what is written, or {otherwise}"
