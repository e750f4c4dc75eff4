"""The debugger's `info` pages and its memory dump."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ptoasm.debug import inspecting
from ptoasm.debug.names import tile_now, writes_to
from ptoasm.debug.registers import Lanes, lanes_of
from ptoasm.debug.stepping import stepped
from ptoasm.engine.core import Core
from ptoasm.engine.deadlock import Stall
from ptoasm.engine.values import TileRef, View, loop_text
from ptoasm.machine.dtypes import Array
from ptoasm.machine.registers import ChipPointerType, MaskType, MicroType
from ptoasm.machine.targets import Space
from ptoasm.source.diagnostics import PtoError, plural, size_text
from ptoasm.source.rendering import Line, cells
from ptoasm.view import state, values
from ptoasm.view.debug import DebugView, element_text
from ptoasm.view.terminal import clip, table

DUMP_ROW_BYTES = (32, 16, 8, 4)
SYNOPSIS_ROOM = 18


def _titles(*words: str) -> Line:
    return [(word, "title") for word in words]


def tiles(view: DebugView) -> Iterator[Line]:
    rows, reused = [], False
    for name, ref in view.session.names.visible().items():
        if type(ref) is not TileRef:
            continue
        place = f"{ref.shape.address:#07x}" if ref.shape.address >= 0 else "none"
        content, kind = "", f"{ref.shape.space} {state.type_text(ref.shape.dtype, (ref.shape.rows, ref.shape.cols))}"
        with suppress(PtoError):
            tile = tile_now(view.session.core, ref)
            is_placed = ref.origin in view.session.core.code.automatic
            writes = (w for w in writes_to(tile) if w.region.meets(ref.shape.whole.region))
            if any(write.origin is ref.origin or not is_placed for write in writes):
                content = values.summary_text(tile.whole)
                name, reused = name + ("*" if tile.reused_by else ""), reused or bool(tile.reused_by)
        shown = (content, "error" if "NaN" in content else "") if content else ("not written", "quiet")
        rows.append([(clip(name, state.NAME_ROOM), "name"), (kind, ""), (place, "quiet"), shown])
    yield from table([_titles("tile", "type", "address", "values"), *rows], "<<<<", 0) if rows else [[("no tiles", "")]]
    if reused:
        yield [("* its last value; its bytes were reused later", "quiet")]


def memory(view: DebugView) -> Iterator[Line]:
    core, target = view.session.core, view.session.program.target
    spaces = [(space, held) for space in target.capacity if (held := inspecting.holdings(core, space))]
    for space, held in spaces:
        used = f"{size_text(sum(holding.nbytes for holding in held))} of {size_text(target.capacity[space])} written"
        yield [(f"{space.buffer} ({space})", "title"), (f"  {used}", "")]
        rows: list[Line] = []
        for start, end, nbytes, write in held:
            act = write.act
            name = clip(write.name or "hidden", state.NAME_ROOM) + (" (scratch)" if write.is_scratch else "")
            by = f"{act.op} at {view.line_name(act.span)}" if act.span else act.op
            rows.append([(f"{start:#07x}..{end:#07x}", "quiet"), (size_text(nbytes), ""), (name, "name"), (by, "")])
        yield from table(rows, "<><<")
    if not spaces:
        yield [("nothing has been written on this core yet", "")]


def _by_core(view: DebugView) -> Iterator[tuple[Core, list[Line]]]:
    cores = view.session.core.block.cores
    for core in cores:
        yield core, ([[(core.label, "title")]] if len(cores) > 1 else [])


def _wait_text(view: DebugView, stall: Stall) -> str:
    indices = loop_text(stall.wait.loops)
    return f"waits at {view.line_name(stall.wait.statement.span)}" + (f" ({indices})" if indices else "")


def pipes(view: DebugView) -> Iterator[Line]:
    for core, title in _by_core(view):
        yield from title
        for pipe, last, stall, queued, behind, needed in inspecting.pipe_states(core):
            parts = []
            if stall:
                parts.append(f"{_wait_text(view, stall)} for {stall.channel.name}")
                parts += [f"{queued} queued behind that"] if queued else []
                parts += [f"its set at {view.line_name(needed.span)} is queued"] if needed else []
                parts += [f"{behind.who} {_wait_text(view, behind)} first"] if behind else []
            if last and last.span:
                indices = loop_text(last.loops)
                parts.append(
                    f"last ran `{last.op}` at {view.line_name(last.span)}" + (f" ({indices})" if indices else "")
                )
            owed = [
                f"{target.name} (id {n})"
                for (source, target, n), flag in core.flags.items()
                if source is pipe and flag.tokens
            ]
            parts += [f"has set flags for {', '.join(sorted(owed))}"] if owed else []
            yield from view.say(f"  {pipe.name:<6}", "; ".join(parts) or "idle", "warning" if stall else "name")
    if not view.session.core.code.synchronised:
        yield [("flags are left to the compiler, so the pipes run in program order", "quiet")]


def flags(view: DebugView) -> Iterator[Line]:
    for core, title in _by_core(view):
        yield from title
        states = list(inspecting.flag_states(core))
        for channel, waits in states:
            parts = [
                "set" + (f" {len(channel.tokens)} times" if len(channel.tokens) > 1 else "")
                if channel.tokens
                else "clear"
            ]
            if channel.unanswered and channel.tokens:
                parts[0] += f" at {view.line_name(channel.unanswered[0].span)}"
            parts += [f"{stall.who} {_wait_text(view, stall)}" for stall in waits]
            role = "warning" if waits else "ok" if channel.tokens else "quiet"
            yield from view.say(f"  {channel.name.removeprefix('the flag ')}: ", "; ".join(parts), role)
        for number, ring in core.rings.items():
            yield from view.say(
                f"  queue {number}: ", f"{ring.pushed} pushed, {ring.popped} popped, {ring.freed} freed"
            )
        if not (states or core.rings):
            yield [("  no flags have been used", "")]


def _micro_text(kind: MicroType, content: Any) -> str:
    if isinstance(kind, ChipPointerType):
        return f"{kind.dtype} pointer to {kind.space.buffer} at {content:#x}"
    if not isinstance(kind, Lanes) or (lanes := lanes_of(content, kind)) is None:
        return str(kind)
    if isinstance(kind, MaskType):
        return f"mask with {lanes.sum()} of {kind.lanes} lanes on"
    return f"register {kind.dtype}[{kind.lanes}]: {values.summary_text(lanes)}"


def variables(view: DebugView) -> Iterator[Line]:
    names, found = view.session.names, False
    arguments = {argument.var.name for argument in view.session.program.arguments if argument.is_buffer}
    for name, content in names.visible().items():
        if (pair := names.variable(name)) and isinstance(kind := pair[1].type, MicroType):
            text = _micro_text(kind, content)
        elif isinstance(content, int | float):
            text = element_text(content + 0)
        elif type(content) is View and name not in arguments:
            text = f"{content.shape or 'pointer'} at element {content.offset // content.buffer.dtype.size} of {content.buffer.name}"
        elif isinstance(content, list) and not any(type(item) is TileRef for item in content):
            text = clip(f"[{', '.join(map(element_text, content))}]", view.width - cells(name) - 3)
        else:
            continue
        found = True
        yield [(name, "name"), (f" = {text}", "")]
    for name, text in names.parameters().items():
        found = True
        yield [(name, "name"), (f" stands for {clip(text, view.width - cells(name) - 12)}", "")]
    if constants := view.session.program.constants:
        yield from view.say("constants: ", ", ".join(f"{name}={value}" for name, value in constants.items()), "quiet")
    elif not found:
        yield [("no scalars have a value yet", "")]


def points(view: DebugView) -> list[Line]:
    rows: list[Line] = [
        [
            (str(number), "title"),
            (point.kind, ""),
            (point.text, "name"),
            (f"hit {plural(point.count, 'time')}", "quiet"),
        ]
        for number, point in view.session.points.items()
    ]
    return table(rows, "><<<", 0) if rows else [[("no breakpoints", "")]]


def cores(view: DebugView) -> Iterator[Line]:
    timeline, shown = view.session.timeline, view.session.core
    if timeline.finished:
        yield [(f"  {plural(len(timeline.finished), 'core')} finished", "quiet")]
    for core in (core for block in timeline.scheduler.blocks for core in block.cores):
        where = "has ended" if core.ended else "at the end" if core.pc == len(core.code.steps) - 1 else None
        where = where or f"at {view.line_name(stepped(core).stop.span)}"
        text = ", ".join(filter(None, (where, loop_text(core.loops), ("waiting" if core.waiting else ""))))
        yield from view.say(f"{'*' if core is shown else ' '} {core.label or 'core 0'}: ", text, "name")
    if timeline.scheduler.waiting:
        yield [(f"  {plural(len(timeline.scheduler.waiting), 'core')} not started", "quiet")]


def dump(view: DebugView, elements: Array, address: int, space: Space | None, *, in_hex: bool) -> list[Line]:
    """Raw elements in the order of memory. Each row is labelled with the tile element that starts it."""
    size = elements.itemsize
    texts = [f"{byte:02x}" for byte in elements] if in_hex else [values.number(n) for n in values.numbers(elements)]
    room = view.width - 10 - (20 if space else 0)
    gap = 1 if in_hex else 2
    row_bytes = next((n for n in DUMP_ROW_BYTES if n // size * (gap + max(map(len, texts))) <= room), size)
    count, widest = max(1, row_bytes // size), max(map(len, texts))
    starts = range(address, address + elements.nbytes, count * size)
    labels: Sequence[str] = (
        list(inspecting.elements_at(view.session.core, space, starts)) if space else [""] * len(starts)
    )
    return [
        [
            (f"{start:#07x}:", "quiet"),
            ("".join(text.rjust(widest + gap) for text in texts[n * count : (n + 1) * count]), ""),
            ((f"  {label}" if label else ""), "name"),
        ]
        for n, (start, label) in enumerate(zip(starts, labels))
    ]


def summaries(view: DebugView, commands: list[tuple[str, str]]) -> Iterator[Line]:
    for synopsis, summary in commands:
        if len(synopsis) >= SYNOPSIS_ROOM:
            yield [(synopsis, "name")]
        yield from view.say((synopsis * (len(synopsis) < SYNOPSIS_ROOM)).ljust(SYNOPSIS_ROOM), summary, "name")


PAGES = {
    "tiles": tiles,
    "memory": memory,
    "pipes": pipes,
    "flags": flags,
    "locals": variables,
    "break": points,
    "cores": cores,
}
