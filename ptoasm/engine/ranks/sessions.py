"""Steps for asynchronous copies and prefetches. A copy takes effect as it starts; the checker knows when it ends."""

from __future__ import annotations

from typing import Any, NamedTuple

from ptoasm.engine.code import Code, Registers
from ptoasm.engine.core import Core
from ptoasm.engine.ranks.links import PartSite, hear, links_of
from ptoasm.engine.ranks.transfers import Routine, over_link, report_once
from ptoasm.engine.steps.effects import Operands, lowers
from ptoasm.engine.steps.sync import add_barrier
from ptoasm.engine.values import TileRef, View
from ptoasm.isa.effects import devices, links
from ptoasm.machine.extents import extent
from ptoasm.machine.targets import Pipe
from ptoasm.program.statements import Effect
from ptoasm.source.diagnostics import Diagnostic


class CopySession:
    """A queue of copies. `tokens` has one for each copy, and the first `awaited` are known to have ended."""

    def __init__(self, number: int, scratch: TileRef, shift: int, event_id: int) -> None:
        self.number, self.scratch, self.shift, self.event_id = number, scratch, shift, event_id
        self.tokens: list[Any] = []
        self.awaited = 0
        # The tests that have been false once, each with its event.
        self.tested: set[tuple[Effect, int]] = set()


class Event(NamedTuple):
    """Stands for the first `count` copies of a session."""

    session: CopySession
    count: int  # type: ignore[assignment]


@lowers(devices.OPEN_SESSION, devices.OPEN_PREFETCHER)
def _open(code: Code, effect: Effect, operands: Operands) -> None:
    assert effect.var
    out, then = code.slot(effect.var), code.following
    shift, event_id = (max(effect.attrs.get(name, 0), 0) for name in ("comm_block_offset", "sync_id"))

    def step(core: Core, r: Registers) -> int:
        opened = links_of(core).sessions.setdefault(core.key, [])
        opened.append(CopySession(len(opened), r[operands["scratch"]], shift, event_id))
        r[out] = opened[-1]
        return then

    code.add(step, effect)


@lowers(devices.PREFETCH_SESSION)
def _session_of_context(code: Code, effect: Effect, operands: Operands) -> None:
    assert effect.var
    out, then = code.slot(effect.var), code.following

    def step(core: Core, r: Registers) -> int:
        r[out] = r[operands["context"]]
        return then

    code.add(step, effect)


def _flat(core: Core, effect: Effect, view: View, count: int, shift: int) -> View | None:
    """The first `count` elements of a view as one line; None, after a report, if it has no such line."""
    shape = view.shape
    # `asm` flattens a contiguous view.
    is_line = core.launch.program.language == "assembly" or links.matrix_of(shape)[:2] == (1, 1)
    if not is_line or shape.pattern.steps or shape.pattern.run != shape.count * shape.dtype.size:
        message = f"`{effect.op.name}` takes one contiguous line, which this {shape} of `{view.buffer.name}` is not"
    elif shape.count < count:
        message = f"`{effect.op.name}` copies {count} elements, but its destination has {shape.count}"
    else:
        return View(view.buffer, view.offset + shift, extent(shape.dtype, (count,), (1,), None), view.outside)
    report_once(core, effect, Diagnostic("shape", message, effect.span))
    return None


@lowers(*devices.COPIES, devices.PREFETCH)
def _start(code: Code, effect: Effect, operands: Operands) -> None:
    assert effect.var
    is_staged = effect.op is devices.PUT_ASYNC and code.target.stages_async_puts
    if code.target.drains_before_async_copies:
        add_barrier(code, effect, Pipe.ALL)
    routine, command = Routine(code, effect), PartSite(code, effect, links.COMMAND)
    copy = PartSite(code, effect, links.COPY if "dst" in operands else links.WARM, src="src", dst="dst")
    out, then = code.slot(effect.var), code.following

    def step(core: Core, r: Registers) -> int:
        session: CopySession = r[operands.get("session") or operands["context"]]
        count, shift = r[operands["src"]].shape.count, 0 if is_staged else session.shift
        ends = [_flat(core, effect, r[operands[name]], count, shift) for name in ("src", "dst") if name in operands]
        source, *targets = views = [view for view in ends if view] or [r[operands["src"]]]
        if count and None not in ends and is_staged:
            routine.check_flags(core, [session.event_id])
            routine.copy(core, source, targets, session.scratch, None)
        elif count and None not in ends:
            command.issue(core, session.scratch)
            if observer := core.block.observer:
                _await_command(core, observer.post(core, Pipe.MTE2, effect), effect)
            attrs = over_link(core, source, is_read=True) or over_link(core, views[-1], is_read=False)
            copy.issue(core, *views, *[(session.number, len(session.tokens))] * len(targets), attrs=attrs)
            session.tokens.append(observer and observer.post(core, Pipe.S, effect))
        r[out] = Event(session, len(session.tokens))
        return then

    code.add(step, effect)


def _await_command(core: Core, token: Any, effect: Effect) -> None:
    """Lets S wait for the command that it has just passed through the scratch tile."""
    assert core.block.observer
    if not core.backlog:
        for pipe in (Pipe.V, Pipe.MTE2, Pipe.MTE3, Pipe.S):
            core.block.observer.join(core, pipe, token, effect)


@lowers(devices.WAIT_ASYNC, devices.TEST_ASYNC)
def _wait(code: Code, effect: Effect, operands: Operands) -> None:
    out, then = code.slot(effect.var) if effect.var else code.register(), code.following
    ended = PartSite(code, effect, links.ENDED)

    def step(core: Core, r: Registers) -> int:
        session, count = r[operands["event"]]
        if "session" in operands and r[operands["session"]] is not session:
            message = "this event belongs to another session, so nothing waits for its copy"
            report_once(core, effect, Diagnostic("flag", message, effect.span), of_sync=True)
        # A test is false the first time, which is the answer that a kernel is apt to get wrong.
        is_early = effect.op is devices.TEST_ASYNC and count > session.awaited and (effect, count) not in session.tested
        r[out] = int(not is_early)
        if is_early:
            session.tested.add((effect, count))
        elif count > session.awaited:
            session.awaited = count
            ended.issue(core, session.scratch, (session.number, count))
            hear(core, Pipe.S, {core.key: session.tokens[count - 1]}, effect)
        return then

    code.add(step, effect)
