"""Whether a read finds what it should: not another tile's bytes, and not bytes that nothing wrote."""

from __future__ import annotations

from collections.abc import Callable

from ptoasm.check.clocks import Touch
from ptoasm.check.races import Side
from ptoasm.check.shadow import Piece
from ptoasm.engine.launch import Launch
from ptoasm.engine.values import TileRef
from ptoasm.isa.call import Access
from ptoasm.machine.regions import byte_range
from ptoasm.machine.targets import HIDDEN_SCRATCH_START, planned_alignment
from ptoasm.machine.tiles import TileType, align_up
from ptoasm.program.nodes import Alloc, Const, Instr, Var, tile_type
from ptoasm.source.diagnostics import Diagnostic, Label, plural

# Owners that are no tile: an instruction's scratch, and a write whose tile is unknown here.
SCRATCH = "scratch"
NOBODY = "nobody"


def lost_bytes(ref: TileRef, piece: Piece, shared: int) -> int:
    """Those of the shared bytes that were written under this tile's name before the piece took them."""
    mine = 0
    for region in ref.written or ():
        if region.start < piece.region.end and piece.region.start < region.end:
            mine |= region.mask_at(piece.region.start)
    return mine & shared


def is_update(ref: TileRef, read: Access, reader: Touch, piece: Piece, bit_of: Callable[[Var], int]) -> bool:
    """Whether the piece is the tile's next value under a new name, as compilers make them."""
    if piece.owner is SCRATCH or not piece.lineage & bit_of(ref.origin):
        return False
    assert piece.stamp and piece.access
    other: TileRef = piece.stamp[4][piece.access.slot]
    if any(reader.values[access.slot].written is piece.owner for access in reader.call.reads):
        return False
    both_whole = ref.var is ref.origin and other.var is other.origin
    same_place = not both_whole or read.window.tile.address == piece.access.window.tile.address
    return same_place and _form(tile_type(ref.origin)) == _form(tile_type(other.origin))


def _form(kind: TileType) -> tuple[object, ...]:
    return kind.rows, kind.cols, kind.dtype, kind.layout


def report_overlap(launch: Launch, reader: Side, read: Access, writer: Side, piece: Piece, lost: int) -> None:
    space, victim = read.space, reader.name
    assert piece.access
    if piece.access.slot < 0:
        message = f"`{writer.op}` uses the top of UB as scratch while `{victim}` is live there"
        help = f"keep tiles below {HIDDEN_SCRATCH_START:#x}, or give `{writer.op}` a scratch tile"
        span, places = writer.touch.site.origin.span, ""
    else:
        how = "uses `{}` as scratch, over" if piece.owner is SCRATCH else "writes `{}` over"
        message = f"`{writer.op}` {how.format(writer.name)} `{victim}`, which is still needed"
        mine, theirs = read.window.tile, piece.access.window.tile
        places = "; " + ", ".join(
            f"`{name}` is at {tile.address:#06x}..{tile.address + tile.type.nbytes:#06x}"
            for name, tile in ((victim, mine), (writer.name, theirs))
        )
        free = _free_address(launch, theirs.type, writer.touch.values[writer.slot].origin)
        help = f"give `{writer.name}` bytes of its own" + (
            f": {free:#x} is free" if free is not None else f", or finish with `{victim}` first"
        )
        span = writer.span
    found = Diagnostic(
        "overlap",
        message,
        span,
        f"overwrites {plural(lost.bit_count(), 'byte')} of `{victim}`{writer.when}",
        related=[Label(reader.span, f"`{victim}` is read afterwards{reader.when}")],
        notes=[f"they share {space.buffer} bytes {byte_range(piece.region.start, lost)}{places}"],
        help=help,
        moment=reader.moment,
    )
    on_chip = launch.made_up and launch.flow.on_chip(reader.touch.site.origin) | launch.flow.on_chip(
        writer.touch.site.origin
    )
    launch.report(found, on_chip & launch.made_up)


def _free_address(launch: Launch, kind: TileType, moving: Var) -> int | None:
    fixed = {
        (s.var, s.address.value): tile_type(s.var)
        for s in launch.flow.statements
        if type(s) is Alloc and type(s.address) is Const
    }
    taken = sorted(
        (at, at + other.nbytes)
        for (var, at), other in {**fixed, **launch.addresses}.items()
        if other.memory is kind.memory and var is not moving
    )
    address = 0
    for start, end in taken:
        if start < address + kind.nbytes:
            address = max(address, align_up(end, planned_alignment(kind.memory)))
    return address if address + kind.nbytes <= launch.program.target.plannable.get(kind.memory, 0) else None


def report_unwritten(launch: Launch, reader: Side, read: Access, *, scratch: bool) -> None:
    holds = "which holds only another instruction's scratch" if scratch else "but nothing has written it"
    help = (
        "start the sum with `tmatmul`, and accumulate from the second product on"
        if read.operand.name == "acc"
        else "load or fill it first"
    )
    note = f"it lies in {read.space.buffer} bytes {read.region.start:#06x}..{read.region.end:#06x}, which hold whatever was there before"
    _report_uninit(launch, reader, read, f"`{reader.op}` reads `{reader.name}`, {holds}", note, help)


def report_folded_junk(launch: Launch, reader: Side, read: Access, line: tuple[int, int, int]) -> None:
    along, across = ("rows", "column") if read.operand.folds == 0 else ("columns", "row")
    message = f"`{reader.op}` folds values of `{reader.name}` that were never written together with real ones"
    note = f"in {across} {line[0]}, {along} {line[1]} to {line[2]} hold whatever was there before, or what was computed from that"
    _report_uninit(
        launch, reader, read, message, note, "shrink the valid region to the real data, or pad the rest with `tfillpad`"
    )


def _report_uninit(launch: Launch, reader: Side, read: Access, message: str, note: str, help: str) -> None:
    guesses = 0
    # Whether the bytes were written depends on every instruction that might have written them.
    for statement in launch.flow.statements if launch.made_up else ():
        if type(statement) is Instr and any(
            getattr(value.type, "memory", None) is read.space for value in statement.inputs()
        ):
            guesses |= launch.flow.control(statement) | launch.flow.on_chip(statement)
    found = Diagnostic(
        "uninit", message, reader.span, f"read here{reader.when}", notes=[note], help=help, moment=reader.moment
    )
    launch.report(found, guesses & launch.made_up)
