"""What the debugger shows at a stop: why it stopped, where it stands, and what was just written."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from ptoasm.debug.breakpoints import Hit
from ptoasm.debug.changes import Change, Touched
from ptoasm.debug.inspecting import Author
from ptoasm.debug.names import Stored
from ptoasm.debug.session import Move, Session
from ptoasm.debug.timeline import START
from ptoasm.debug.tracking import Act
from ptoasm.engine.values import loop_text
from ptoasm.machine.dtypes import Array
from ptoasm.machine.registers import ChipPointerType, MaskType
from ptoasm.machine.targets import Space
from ptoasm.program.expressions import name_of
from ptoasm.program.statements import Instr, Scope
from ptoasm.source.diagnostics import plural
from ptoasm.source.origins import origin_of
from ptoasm.source.rendering import Line, cells, harmless, lay_out
from ptoasm.source.text import Source, Span
from ptoasm.view import state, values
from ptoasm.view.terminal import clip

CONTEXT_LINES = 1
CURRENT_LINE_ROWS = 4
GLANCE_ROWS = 3
MOST_CHANGES = 2
_JOINED = re.compile(r" (?== )|(?<= =) |(?<=line|step|core|pipe) (?=[\dA-Z])|(?<=\d) (?=NaN)")
_NO_BREAK = "\xa0"


def element_text(value: Any, dtype: Any = None) -> str:
    """A scalar as text, with enough digits to tell it from the neighbouring values of its type."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and (dtype or abs(value) < 3e38) and float(np.float32(value)) == value:
        return str(np.float32(value)).removesuffix(".0") if value % 1 else values.number(value, 17)
    return str(value)


class DebugView:
    """Renders a debugging session as lines of a given width."""

    def __init__(self, session: Session, width: int, colour: bool) -> None:
        self.session, self.width, self.colour = session, width, colour

    def say(self, lead: str, text: str, role: str = "note") -> list[Line]:
        """A message after a coloured lead. It is wrapped, but never inside `i = 0` or `line 7`."""
        lines = state.wrapped((lead, role), _JOINED.sub(_NO_BREAK, text), self.width)
        return [[(part.replace(_NO_BREAK, " "), its_role) for part, its_role in line] for line in lines]

    def line_name(self, span: Span) -> str:
        is_main = span.source is self.session.program.source
        return f"line {span.line}" if is_main else f"{PurePath(span.source.path).name}:{span.line}"

    def act_text(self, act: Act) -> str:
        if act.span is None:
            return f"`set` at step {act.position:,}"
        calls = "".join(f", called from {self.line_name(call)}" for call in act.span.callers())
        when = ", ".join(filter(None, (act.core, loop_text(act.loops))))
        return f"`{act.op}` at {self.line_name(act.span)}{calls}, on pipe {act.pipe.name}" + (
            f" ({when})" if when else ""
        )

    def author(self, subject: str, author: Author, name: str) -> list[Line]:
        how = f" as `{author.name}`" if author.name not in ("", name) else ""
        how += " as scratch" if author.is_scratch else ""
        act, step = author.act, (f", in step {author.act.position:,}" if author.act.span else "")
        lines = self.say("", f"{subject} written{how} by {self.act_text(act)}{step}")
        return [*lines, *(self.source(act.span.source, act.span.line, 0, 0) if act.span else ())]

    def source(self, source: Source, middle: int, context: int, current: int) -> Iterator[Line]:
        last = min(middle + context, source.line_of(len(source.text.rstrip())))
        numbers = range(max(1, min(middle, last) - context), last + 1)
        texts = [harmless(source.line_text(number)).rstrip() for number in numbers]
        room = self.width - 9
        indent = min((len(text) - len(text.lstrip()) for text in texts if text), default=0)
        for number, text in zip(numbers, texts):
            here, text = number == current, text[indent * (max(map(cells, texts)) > room) :]
            gutter = f"{'=>' if here else '':2}{number:>4} |"
            # PTO IR's lines are long, and all of the present one matters.
            parts = textwrap.wrap(
                text[: 8 * room], room, max_lines=CURRENT_LINE_ROWS if here else 1, placeholder=" .."
            ) or [""]
            for part in parts:
                yield [(gutter, "ok" if here else "gutter"), (f" {clip(part, room)}".rstrip(), "title" if here else "")]
                gutter = "|".rjust(len(gutter))

    def heading(self) -> list[Line]:
        session, core = self.session, self.session.core
        stop, now = core.stop, session.timeline.now
        if core.block not in session.timeline.scheduler.blocks:
            if not session.timeline.ended:
                return self.say(f"{core.label} has ended", f"; the run stays at step {now:,}", "title")
            looked_at = f"; the tiles are those of {core.label}" if core.label else ""
            return self.say("the kernel has ended", f" after {plural(now - START, 'step')}{looked_at}", "title")
        if stop.is_end:
            return self.say(f"step {now:,}", f": {core.label + ' is ' if core.label else ''}at the end", "title")
        place = f"{self.line_name(stop.span)}, pipe {stop.pipe(session.program.target).name}"
        text = ", ".join(filter(None, (core.label, place, loop_text(core.loops))))
        return self.say(f"step {now:,}: ", text, "title")

    def place(self, context: int = CONTEXT_LINES) -> Iterator[Line]:
        yield from self.heading()
        core = self.session.core
        if not (core.stop.is_end or core.ended):
            span = core.stop.span
            yield from self.source(span.source, span.line, context, span.line)
            if origin := origin_of(span):
                yield [(clip(f"made from {origin.brief}", self.width), "quiet")]
            for call in span.callers():
                lead = f"called from {self.line_name(call)}: "
                yield [(lead, "quiet"), (clip(call.text.partition("\n")[0], self.width - len(lead)), "")]

    def frames(self) -> Iterator[Line]:
        """The place, and the loops and calls around it, innermost first."""
        yield from self.place(0)
        core = self.session.core
        loops = core.loops
        while loops and not core.ended:
            loop, index, loops = loops
            lead = f"{loop_text((loop, index, None))} in the loop at {self.line_name(loop.span)}: "
            yield [(lead, "quiet"), (clip(loop.span.text.partition("\n")[0], max(20, self.width - len(lead))), "")]
        for frame in core.stop.around:
            if type(frame) is Scope and frame.span not in core.stop.span.callers():
                yield [(f"in {frame.name} at {self.line_name(frame.span)}", "quiet")]
        for act in dict.fromkeys(change.act for change in self.session.timeline.changes or ()):
            yield from self.say("just ran: ", self.act_text(act), "quiet")

    def news(self, move: Move) -> Iterator[Line]:
        """What was printed, found and undone on the way."""
        for statement, core, content in move.printed:
            place = ", ".join(filter(None, (self.line_name(statement.span), core)))
            if isinstance(content, str):
                yield [(f"{place}: ", "quiet"), (content, "")]
            else:
                name = name_of(statement.operands["src"]) if type(statement) is Instr else ""
                yield from values.values(name, f"at {place}", content, self.width, colour=self.colour)
        for found in move.diagnostics:
            yield from lay_out(found, self.width)
        for edit in move.undone:
            yield from self.say("undone: ", edit)

    def move(self, move: Move) -> Iterator[Line]:
        yield from self.news(move)
        if move.interrupted:
            yield [("interrupted", "warning")]
        if move.backward and not move.hits and self.session.timeline.now == START:
            yield [("back at the start", "note")]
        for hit in move.hits:
            yield from self._hit(hit, move.backward)
        yield from self.place()
        changes = self.session.timeline.changes or []
        for change in changes[-MOST_CHANGES:] if self.session.core is self.session.timeline.core else ():
            yield from self.change(change, GLANCE_ROWS)

    def _hit(self, hit: Hit, backward: bool) -> list[Line]:
        point = hit.point
        parts = [point.text]
        if hit.act:
            subject, verb = (point.text, "written") if point.kind == "watch" else ("a NaN or inf", "made")
            parts = [f"{subject} {'is about to be' if backward else 'was'} {verb} by {self.act_text(hit.act)}"]
        return self.say(f"{point.kind} {point.number}: ", "; ".join(filter(None, (*parts, hit.detail))), "warning")

    def change(self, change: Change, rows: int, *, with_old: bool = False) -> Iterator[Line]:
        """Shows what an instruction wrote, around the first changed cell."""
        target, changed = change.target, change.changed
        shape = changed.shape if changed.ndim == 2 else (changed.size // changed.shape[-1], changed.shape[-1])
        after, changed = change.after.reshape(shape), changed.reshape(shape)
        kind = state.type_text(target.dtype, shape)
        corner = self._corner(target)
        top, left = corner or (0, 0)
        name = target.name + (f"[{top}:{top + shape[0]}, {left}:{left + shape[1]}]" if corner else "")
        if not corner:
            kind = f"(a part, {kind})" if target.space is Space.GM else f"{target.space or 'register'} {kind}"
        counts = f"{changed.sum():,} of {changed.size:,} changed; {values.summary_text(after)}"
        yield from self.say(f"wrote {name} ", f"{kind}: {counts}", "name")
        unusual = changed & ~np.isfinite(values.numbers(after))
        row, col = np.argwhere(unusual if unusual.any() else changed)[0] if changed.any() else (0, 0)
        row, col = max(0, min(row, shape[0] - rows)), col - col % 4
        positions = [range(top + row, top + shape[0]), range(left + col, left + shape[1])]
        for title, array in ([("before:", change.before.reshape(shape))] if with_old else []) + [("after:", after)]:
            if with_old:
                yield [(title, "quiet")]
            yield from values.grid(array[row:, col:], self.width, positions, rows, changed[row:, col:])[0]

    def _corner(self, target: Touched) -> tuple[int, int] | None:
        """Where a store starts, if it is to a plain block of a matrix."""
        if target.live is None:
            return None
        part, tensor = target.live, self.session.tensors(target.name)
        if not (tensor.ndim == 2 and tensor.flags.c_contiguous and part.strides == tensor.strides):
            return None
        return divmod((part.ctypes.data - tensor.ctypes.data) // tensor.itemsize, int(tensor.shape[1]))

    def value(self, text: str, value: Any) -> list[Line]:
        if isinstance(value, list):
            items = (item.var.name if hasattr(item, "var") else element_text(item) for _, item in value)
            return state.wrapped((f"{text} = ", "name"), f"[{', '.join(items)}]", self.width)
        if isinstance(value, np.ndarray):
            array = value.view(np.uint8) if value.dtype == bool else value
            return values.values(text, state.type_text("", array.shape), array, self.width, colour=self.colour)
        if not isinstance(value, Stored):
            return [[(text, "name"), (f" = {element_text(value)}", "")]]
        if value.is_element:
            number = values.numbers(value.values).item()
            return [[(value.text, "name"), (f" = {element_text(number, value.dtype)}", "")], *self._reuse(value)]
        shown = values.values(
            value.text, self.kind(value), value.values, self.width, value.positions, colour=self.colour
        )
        return [*shown, *self._reuse(value)]

    @staticmethod
    def kind(stored: Stored) -> str:
        space = f"{stored.ref.shape.space} " if stored.ref else ""
        if stored.var and isinstance(kind := stored.var.type, ChipPointerType):
            space = f"{kind.space.buffer} at {stored.address:#x}, "
        elif stored.var:
            space = "mask " if isinstance(kind, MaskType) else "register "
        return space + state.type_text(stored.dtype, stored.values.shape)

    def _reuse(self, stored: Stored) -> list[Line]:
        if not (write := stored.reused_by):
            return []
        now = f"`{write.name}`" if write.name else f"the scratch of `{write.act.op}`"
        return self.say("", f"this is its last value; its bytes were reused for {now}")

    def heat(self, text: str, array: Array) -> Iterator[Line]:
        yield [(text, "name"), (f"  {state.type_text('', array.shape)}  ", ""), (values.summary_text(array), "quiet")]
        yield from values.heat_map(array, self.width, colour=self.colour)
