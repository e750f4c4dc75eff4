"""Steps for the transfers and collectives that pass through staging tiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ptoasm.engine import pipes
from ptoasm.engine.channels import Channel
from ptoasm.engine.code import Code, Registers
from ptoasm.engine.core import Core
from ptoasm.engine.ranks.links import PartSite
from ptoasm.engine.steps.effects import Operands, lowers
from ptoasm.engine.values import Overstep, TileRef, View
from ptoasm.isa.call import Attrs
from ptoasm.isa.effects import devices, links
from ptoasm.machine.extents import Extent, extent
from ptoasm.machine.targets import Pipe
from ptoasm.program.expressions import name_of
from ptoasm.program.statements import Effect
from ptoasm.source.diagnostics import Diagnostic, Label

MTE2, V, MTE3 = Pipe.MTE2, Pipe.V, Pipe.MTE3


def report_once(core: Core, effect: Effect, found: Diagnostic, *, of_sync: bool = False) -> None:
    if core.state.is_news("device", effect, found.code, found.severity):
        core.report(effect, found, of_sync=of_sync)


def over_link(core: Core, view: View, *, is_read: bool) -> Attrs:
    """The attributes that give a part its cost. Only reads from a peer have been measured."""
    if view.buffer.rank == core.rank:
        return ()
    return ("remote", True), ("is_measured", is_read and core.code.target.speeds.chip == links.MEASURED_CHIP)


def same_shape(one: Extent, other: Extent) -> bool:
    return one.at_full_rank[0] == other.at_full_rank[0]


class Routine:
    """The library's routine for one transfer: loads into tiles, folds and stores, with its own flags between them."""

    def __init__(self, code: Code, effect: Effect) -> None:
        self.effect = effect
        source, target = (name if name in effect.operands else "group" for name in ("src", "dst"))
        tiles = {"tile": "acc"} if effect.op is devices.REDUCE else {"tile": "ping", "second": "pong"}
        self._fetch = PartSite(code, effect, links.FETCH, view=source, **tiles)
        self._deliver = PartSite(code, effect, links.DELIVER, view=target, **tiles)
        self._fetch_more = PartSite(code, effect, links.FETCH, view=source, tile="ping")
        self._fold = PartSite(code, effect, links.FOLD, tile="ping", acc="acc")
        self._atomic: Attrs = (("atomic", True),) if effect.attrs.get("atomic") == "atomic_add" else ()

    def flag(self, core: Core, source: Pipe, target: Pipe) -> None:
        if core.code.synchronised:
            channel = Channel(f"the flag {source.name} -> {target.name} inside `{self.effect.op.name}`", core.key)
            pipes.submit(core, source, pipes.post, source, channel, self.effect)
            pipes.wait(core, target, (channel,), self.effect)

    def copy(self, core: Core, source: View, targets: Sequence[View], tile: TileRef, second: TileRef | None) -> None:
        cargo: list[Any] = []
        second = None if links.is_one_piece(source.shape, tile.shape) else second
        self._fetch.issue(core, source, cargo, tile, second, attrs=over_link(core, source, is_read=True))
        self.flag(core, MTE2, MTE3)
        self._store(core, targets, tile, second, cargo)

    def reduce(self, core: Core, members: Sequence[View], target: View, acc: TileRef, tiles: list[TileRef]) -> None:
        cargo: list[Any] = []
        self._fetch.issue(core, members[0], cargo, acc, None, attrs=over_link(core, members[0], is_read=True))
        for number, member in enumerate(members[1:]):
            tile = tiles[number % len(tiles)]
            self._fetch_more.issue(core, member, cargo, tile, None, attrs=over_link(core, member, is_read=True))
            self.flag(core, MTE2, V)
            self._fold.issue(core, tile, acc, cargo, member, attrs=(("op", self.effect.attrs["op"]),))
            self.flag(core, V, MTE2)
        self.flag(core, V if len(members) > 1 else MTE2, MTE3)
        self._store(core, [target], acc, None, cargo)

    def _store(self, core: Core, targets: Sequence[View], tile: TileRef, second: Any, cargo: list[Any]) -> None:
        for target in targets:
            attrs = (*self._atomic, *over_link(core, target, is_read=False))
            self._deliver.issue(core, target, tile, second, cargo, attrs=attrs)
        pipes.submit(core, MTE3, _unload, cargo)
        self.flag(core, MTE3, MTE2)

    def check_flags(self, core: Core, ids: Sequence[int]) -> None:
        """Reports a flag of the kernel's that is set while the routine uses the same one."""
        effect, name = self.effect, self.effect.op.name
        for channel in (core.flags.get((*pair, number)) for pair in effect.op.flags for number in ids):
            if channel and channel.unanswered:
                found = Diagnostic(
                    "flag",
                    f"`{name}` itself uses {channel.name}, which the kernel has set",
                    effect.span,
                    severity="warning",
                    related=[Label(channel.unanswered[0].span, "set here, and not waited for yet")],
                    notes=["the routine's wait takes the kernel's signal and goes on too early, or one of them hangs"],
                    help=f"give the kernel's flag an id above {max(ids)}, or wait for it before `{name}`",
                )
                report_once(core, effect, found, of_sync=True)


def _unload(core: Core, cargo: list[Any]) -> None:
    """Lets go of the data, since observers keep an instruction's operands."""
    cargo.clear()


def _tile_faults(core: Core, effect: Effect, view: Extent, tile: TileRef) -> Iterator[Diagnostic]:
    shape, name = tile.shape, tile.var.name
    if shape.valid.is_empty:
        yield Diagnostic("shape", f"the staging tile `{name}` has no valid elements", effect.span.find(name))
    # `asm` writes staging tiles whose valid sizes are set at run time.
    elif core.launch.program.language != "assembly" and not links.is_one_piece(view, shape):
        sides = zip(("rows", "columns"), links.matrix_of(view)[1:], (shape.type.valid_rows, shape.type.valid_cols))
        for what, size, piece in sides:
            if piece and size % piece:
                yield Diagnostic(
                    "shape",
                    f"`{effect.op.name}` moves {size} {what} in pieces of {piece}, the static valid size of `{name}`",
                    effect.span.find(name),
                    notes=["the last piece is as large as the others, so the chip reads and writes past the views"],
                    help="choose a size that divides the view's, or make the tile's valid size dynamic",
                )


def _rows_of(core: Core, effect: Effect, whole: View, members: Sequence[View]) -> list[View] | None:
    """The part of a root's view that pairs with each member; None if their shapes do not fit."""
    root, member, count = whole.shape, members[0].shape, len(members)
    strides = root.at_full_rank[1][-len(member.sizes) :]
    if len(root.sizes) == 1 and links.matrix_of(member)[:2] == (1, 1):
        need, has, step = count * member.count, root.count, member.count * strides[-1]
    elif root.sizes[-1] != member.sizes[-1]:
        return None
    elif len(root.sizes) > len(member.sizes) > 1 and root.sizes[1:] == member.sizes:
        need, has, step = count, root.sizes[0], root.strides[0]
    else:
        rows = links.matrix_of(member)[1]
        need, has, step = count * rows, links.matrix_of(root)[1], rows * root.at_full_rank[1][-2]
    name, outside = name_of(effect.operands["src" if effect.op is devices.SCATTER else "dst"]), whole.outside
    if has < need and same_shape(root, member):
        message = f"`{name}` is as large as one member, but `{effect.op.name}` goes on through {count} times that"
        help = "make the root's view as large as all the members together"
        report_once(core, effect, Diagnostic("shape", message, effect.span.find(name), severity="warning", help=help))
    elif has < need:
        outside = outside or Overstep(f"the rows of {count} members in `{name}`, which has room for fewer", 0, 1, has)
    part = extent(member.dtype, member.sizes, strides, root.layout)
    return [View(whole.buffer, whole.offset + k * step * root.dtype.size, part, outside) for k in range(count)]


def _root_of(core: Core, effect: Effect, members: Sequence[View]) -> int:
    """The root's position in the group. It is reported if that member is another rank's."""
    root: int = effect.attrs["root"]
    if root < 0:
        return next((n for n, member in enumerate(members) if member.buffer.rank == core.rank), 0)
    if (owner := members[root].buffer.rank) != core.rank:
        found = Diagnostic(
            "flag",
            f"rank {core.rank} runs this `{effect.op.name}`, whose root is rank {owner}",
            effect.span,
            severity="warning",
            notes=["a collective is no meeting: its root does all the work, and a call from another rank is undefined"],
            help=f"run it on rank {owner} alone, and order the others with `tnotify` and `twait`",
        )
        report_once(core, effect, found)
    return root


@lowers(*devices.TRANSFERS)
def _transfer(code: Code, effect: Effect, operands: Operands) -> None:
    routine, op, then = Routine(code, effect), effect.op, code.following

    def step(core: Core, r: Registers) -> int:
        given = {name: r[register] for name, register in operands.items()}
        members = given.get("group", ())
        sources, targets = ([given[name]] if name in given else members for name in ("src", "dst"))
        root = _root_of(core, effect, members) if members else 0
        if op is devices.SCATTER:
            sources = _rows_of(core, effect, sources[0], members) or sources
        elif op is devices.GATHER:
            targets = _rows_of(core, effect, targets[0], members) or targets
        view, ping, pong = sources[0].shape, given["ping"], given.get("pong")
        faults = list(_tile_faults(core, effect, view, given.get("acc", ping)))
        if odd := next((other for other in (*sources, *targets) if not same_shape(view, other.shape)), None):
            message = f"`{op.name}` moves data between equal shapes, but gets {view} and {odd.shape}"
            faults.insert(0, Diagnostic("shape", message, effect.span))
        for found in faults:
            report_once(core, effect, found)
        if odd or view.is_empty or any(type(tile) is TileRef and tile.shape.valid.is_empty for tile in given.values()):
            return then
        if core.flags:
            routine.check_flags(core, range(3 if op is devices.REDUCE else 2))
        if op is devices.REDUCE:
            ordered = [members[root], *members[:root], *members[root + 1 :]]
            routine.reduce(core, ordered, targets[0], given["acc"], [ping, pong] if pong else [ping])
        elif op is devices.BROADCAST:
            routine.copy(core, sources[0], targets, ping, pong)
        else:
            for source, target in zip(sources, targets):
                routine.copy(core, source, [target], ping, pong)
        return then

    code.add(step, effect)
