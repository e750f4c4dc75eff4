"""Steps for `tnotify`, `twait` and `ttest`. A walk without data follows the values of signals as stored scalars."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from ptoasm.engine.channels import CoreKey
from ptoasm.engine.code import Code, Registers
from ptoasm.engine.core import STALLED, Core
from ptoasm.engine.loads import Overwritten
from ptoasm.engine.ranks.links import MOST_SHOWN, Hold, PartSite, hear, links_of
from ptoasm.engine.steps.effects import Operands, lowers
from ptoasm.engine.steps.sync import add_barrier
from ptoasm.engine.values import View
from ptoasm.isa.effects import devices, links
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.dtypes import I32
from ptoasm.machine.extents import extent
from ptoasm.machine.targets import Pipe
from ptoasm.program.statements import Effect, While
from ptoasm.source.diagnostics import Diagnostic, Label

ONE_CELL = extent(I32, (1,), (1,), None)
# How often a loop that changes some scalar may poll while no core can move. It may be counting up to a time-out.
MOST_VAIN_POLLS = 5_000
_SYMBOLS = {"eq": "==", "ne": "!=", "gt": ">", "ge": ">=", "lt": "<", "le": "<="}


class Ending(Enum):
    """Why a wait ended."""

    MET = auto()
    ASSUMED = auto()  # Another kernel, or a tile that the walk cannot see into, is taken to satisfy it.
    MISSED = auto()  # Its cells had the wanted value earlier in this walk.
    FORCED = auto()  # Its deadlock has been reported.


class SignalCell:
    """One signal: its value when the kernel first used it, those that it has had since, and each sender's last token."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.past = {first}
        self.tokens: dict[CoreKey, Any] = {}


def offsets_of(view: View) -> list[int]:
    """The offset of each cell of a view."""
    pattern = view.shape.pattern
    starts = pattern.run_starts().tolist() if pattern.steps else [pattern.low]
    return [view.offset + start + step for start in starts for step in range(0, pattern.run, I32.size)]


def _is_inside(buffer: Buffer, offset: int) -> bool:
    limit = buffer.size if buffer.size is not None else None if buffer.data is None else buffer.data.size
    return offset >= 0 and (limit is None or offset + I32.size <= limit)


def _value(core: Core, buffer: Buffer, offset: int) -> int:
    """A cell's value. One that a tile has overwritten unseen is taken to be 0."""
    if buffer.data is not None:
        return int(buffer.view(offset, ONE_CELL)[0])
    if changes := core.state.overwritten.get(buffer):
        if stored := changes.scalars.get(offset // I32.size):
            return int(stored[0])
        if _is_unseen(core, buffer, offset):
            return 0
    return int(buffer.known(offset, I32)) if buffer.known else 0


def _is_unseen(core: Core, buffer: Buffer, offset: int) -> bool:
    changes, position = core.state.overwritten.get(buffer), offset // I32.size
    return bool(changes and changes.lost >> position & 1 and position not in changes.scalars)


def _cell(core: Core, buffer: Buffer, offset: int) -> SignalCell:
    cells = links_of(core).cells
    if (buffer, offset) not in cells:
        cells[buffer, offset] = SignalCell(_value(core, buffer, offset))
    cell: SignalCell = cells[buffer, offset]
    return cell


@lowers(devices.NOTIFY)
def _notify(code: Code, effect: Effect, operands: Operands) -> None:
    change, adds, then = (
        PartSite(code, effect, links.CHANGE, cells="cells"),
        effect.attrs["op"] != "set",
        code.following,
    )
    attrs = (("atomic", True),) if adds else ()

    def step(core: Core, r: Registers) -> int:
        view, value = r[operands["cells"]], I32.wrap(r[operands["value"]])
        buffer, offset = view.buffer, view.offset
        if not _is_inside(buffer, offset):
            change.issue(core, View(buffer, offset, ONE_CELL, view.outside), value, attrs=attrs)
            return then
        cell, result = _cell(core, buffer, offset), I32.wrap(value + (_value(core, buffer, offset) if adds else 0))
        change.issue(core, View(buffer, offset, ONE_CELL, view.outside), value, attrs=attrs)
        if buffer.data is None:
            core.state.overwritten.setdefault(buffer, Overwritten()).scalars[offset // I32.size] = result, False
        cell.past.add(result)
        links_of(core).changes += 1
        if observer := core.block.observer:
            cell.tokens[core.key] = observer.post(core, Pipe.S, effect)
        return then

    code.add(step, effect)
    add_barrier(code, effect, Pipe.ALL)


class _Watch(Hold):
    """A core that waits for cells, or polls them."""

    def __init__(self, core: Core, effect: Effect, view: View, wanted: int) -> None:
        self.effect, self.buffer, self.wanted = effect, view.buffer, wanted
        self.offsets = [offset for offset in offsets_of(view) if _is_inside(view.buffer, offset)]
        self.cells = [_cell(core, view.buffer, offset) for offset in self.offsets]
        self.ending: Ending | None = None
        # For a test: whether it has answered, and the count of changes at which no core could move.
        self.has_answered = False
        self.stuck_at = -1
        self.vain_polls = 0
        self.scalars: list[Any] | None = None

    def lacking(self, core: Core) -> list[int]:
        """The positions of the cells that do not compare true."""
        holds, buffer = devices.COMPARISONS[self.effect.attrs["cmp"]], self.buffer
        return [n for n, offset in enumerate(self.offsets) if not holds(_value(core, buffer, offset), self.wanted)]

    def polls_on(self, core: Core) -> bool:
        """Whether a test that is false answers now. A repeated one first lets all other cores run."""
        if not self.has_answered:
            self.has_answered = True
            return True
        if self.stuck_at != links_of(core).changes:
            return False
        scalars, loops = [value for value in core.registers if type(value) in (int, bool)], core.loops
        while loops and type(loops[0]) is not While:
            loops = loops[2]
        self.vain_polls += 0 if not loops else MOST_VAIN_POLLS // 4 if scalars == self.scalars else 1
        self.scalars = scalars
        return self.vain_polls < MOST_VAIN_POLLS

    def gives_way(self, core: Core) -> bool:
        lacking, launch, changes = self.lacking(core), core.launch, links_of(core).changes
        if self.effect.attrs["cmp"] == "eq" and all(self.wanted in self.cells[n].past for n in lacking):
            self.ending = Ending.MISSED
        elif all(_is_unseen(core, self.buffer, self.offsets[n]) for n in lacking):
            self._assume(core, "a tile was stored to its signal, and `check` does not know a tile's values", None)
        elif not launch.program.ranks:
            self._assume(core, "rank 0 runs alone, and the sender may be a peer", "give `--ranks N` to check them too")
        elif self.effect.op is devices.TEST and self.stuck_at != changes:
            self.stuck_at, self.vain_polls = changes, 0
            return True
        return self.ending is not None

    def _assume(self, core: Core, why: str, help: str | None) -> None:
        self.ending = Ending.ASSUMED
        if core.state.is_news("assumed", self.effect):
            message = f"this `{self.effect.op.name}` is taken to succeed: {why}"
            core.block.sink.note(Diagnostic("deadlock", message, self.effect.span, severity="note", help=help))

    def describe(self, core: Core) -> Diagnostic:
        effect, buffer, use = self.effect, self.buffer, core.launch.flow.ranks
        offset = self.offsets[position := self.lacking(core)[0]]
        cell = f"`{buffer.name}[{offset // I32.size}]`" + (
            f" of rank {buffer.rank}" if buffer.rank != core.rank else ""
        )
        wanted = f"{_SYMBOLS[effect.attrs['cmp']]} {self.wanted}"
        verb = "waits" if effect.op is devices.WAIT else "polls"
        message = f"{core.label or 'the core'} {verb} for ever: {cell} is {_value(core, buffer, offset)}, and must be {wanted}"
        senders = [core.launch.core_label(*key) for key in self.cells[position].tokens]
        heard = ", ".join(senders[:MOST_SHOWN]) + (" and others" if len(senders) > MOST_SHOWN else "")
        roots = core.launch.flow.roots
        notifies = [
            e for e in use.effects if e.op is devices.NOTIFY and roots(e.inputs()[0]) & roots(effect.inputs()[0])
        ]
        help = "make the notifies that do not come after this wait add up to what it wants"
        if not notifies:
            help = f"if another kernel notifies it, pass on that one's result with `--in {buffer.name}=FILE`"
        if unnamed := [a for a in core.launch.flow.arguments_in(core.launch.stand_ins) if not a.is_buffer]:
            help += f"; if an argument is the rank, say so as in `--arg {unnamed[-1].name}=rank`"
        return Diagnostic(
            "deadlock",
            message,
            effect.span,
            "this wait never ends",
            related=[Label(notify.span, "it is notified here") for notify in notifies[:MOST_SHOWN]],
            notes=[f"it has been notified by {heard}" if heard else "no core can go on to change it"],
            help=help,
        )

    def force(self, core: Core) -> None:
        self.ending = Ending.FORCED


@lowers(devices.WAIT, devices.TEST)
def _look(code: Code, effect: Effect, operands: Operands) -> None:
    look, then = PartSite(code, effect, links.LOOK, cells="cells"), code.following
    out, attrs = code.slot(effect.var) if effect.var else None, (("op", effect.attrs["cmp"]),)

    def step(core: Core, r: Registers) -> int:
        view, wanted, state = r[operands["cells"]], I32.wrap(r[operands["value"]]), links_of(core)
        key = (core.key, effect, view.buffer, view.offset, view.shape, wanted)
        watch = state.polls.get(key) or state.polls.setdefault(key, _Watch(core, effect, view, wanted))
        ending = Ending.MET if view.outside or not watch.lacking(core) else watch.ending
        if ending is None and (out is None or not watch.polls_on(core)):
            state.holds[core.key, None] = watch
            return STALLED
        state.holds.pop((core.key, None), None)
        if out is not None:
            r[out] = int(ending is not None)
        if ending is not None:
            del state.polls[key]
        # An answer that nothing uses holds nothing back.
        if ending is not None and (out is None or effect.var in core.launch.flow.ranks.used_variables):
            firsts = {offset: cell.first for offset, cell in zip(watch.offsets, watch.cells)}
            look.issue(core, view, wanted, (ending, firsts), attrs=attrs)
            hear(core, Pipe.S, {key: token for cell in watch.cells for key, token in cell.tokens.items()}, effect)
        return then

    code.add(step, effect)
