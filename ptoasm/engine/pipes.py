"""Pipes as queues. An item runs as it is issued, unless a wait ahead of it on its pipe still lacks a token."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from ptoasm.engine.core import Core
from ptoasm.engine.values import Loops
from ptoasm.machine.targets import PIPES, Pipe
from ptoasm.program.statements import Stmt

S = Pipe.S


class Channel:
    """Tokens from one core's sets, the n-th wait taking the n-th. A `lasting` one keeps its token for every wait."""

    __slots__ = ("lasting", "name", "poster", "tokens", "unanswered", "waiters")

    def __init__(self, name: str, poster: int, lasting: bool = False) -> None:
        self.name = name
        self.poster = poster
        self.lasting = lasting
        self.tokens: deque[Any] = deque()
        self.waiters: list[tuple[Core, Pipe]] = []
        # The last set in program order, and its loops, until a wait follows it.
        self.unanswered: tuple[Stmt, Loops] | None = None


class Wait(NamedTuple):
    """It needs a token from each of its channels."""

    channels: tuple[Channel, ...]
    statement: Stmt
    loops: Loops
    issued: int


def submit(core: Core, pipe: Pipe, action: Callable[..., Any], *args: Any) -> None:
    """Calls `action(core, *args)` once the pipe gets there."""
    if pipe in core.backlog:
        core.backlog[pipe].append((action, args))
    else:
        action(core, *args)


def post(core: Core, pipe: Pipe, channel: Channel, statement: Stmt) -> None:
    """A set, reached by its pipe."""
    observer = core.block.observer
    channel.tokens.append(observer and observer.post(core, pipe, statement))
    if channel.waiters:
        core.block.woken += channel.waiters
        channel.waiters = []
        wake(core)


def wake(core: Core) -> None:
    """Lets the woken pipes run on. Those that they wake in turn are picked up by the same loop, not by recursion."""
    block = core.block
    if block.waking:
        return
    block.waking = True
    try:
        while block.woken:
            _drain(*block.woken.pop(0))
    finally:
        block.waking = False


def _drain(core: Core, pipe: Pipe) -> None:
    queue = core.backlog.get(pipe)
    while queue:
        item = queue[0]
        if type(item) is Wait:
            if not take(core, pipe, item.channels, item.statement):
                _sleep(core, pipe, item)
                return
            queue.popleft()
        else:
            queue.popleft()
            item[0](core, *item[1])
    core.backlog.pop(pipe, None)


def _sleep(core: Core, pipe: Pipe, wait: Wait) -> None:
    next(channel for channel in wait.channels if not channel.tokens).waiters.append((core, pipe))


def take(core: Core, pipe: Pipe, channels: tuple[Channel, ...], statement: Stmt) -> bool:
    """Ends a wait if all its tokens are there."""
    for channel in channels:
        if not channel.tokens:
            return False
    observer = core.block.observer
    for channel in channels:
        token = channel.tokens[0] if channel.lasting else channel.tokens.popleft()
        if observer and token is not None:
            observer.join(core, pipe, token, statement)
            if pipe is S and core.code.synchronised:
                for other in PIPES[1:]:
                    submit(core, other, _inherit, other, token, statement)
    return True


def _inherit(core: Core, pipe: Pipe, token: Any, statement: Stmt) -> None:
    assert core.block.observer
    core.block.observer.join(core, pipe, token, statement)


def wait(core: Core, pipe: Pipe, channels: tuple[Channel, ...], statement: Stmt, *, patient: bool = False) -> bool:
    """Issues a wait, and returns whether S can go on.

    A `patient` wait holds S back for as long as other cores can move, which keeps the walk near program order.
    """
    queue = core.backlog.get(pipe)
    if queue is None and take(core, pipe, channels, statement):
        core.waiting = None
        return True
    pending = Wait(channels, statement, core.loops, core.issued)
    if pipe is S or (patient and queue is None and not core.impatient):
        core.waiting = pending
        return False
    core.waiting, core.impatient, core.block.reordered = None, False, True
    if queue is None:
        queue = core.backlog[pipe] = deque()
        _sleep(core, pipe, pending)
    queue.append(pending)
    return True


def barrier(core: Core, pipe: Pipe, statement: Stmt) -> None:
    if core.block.observer:
        core.block.observer.barrier(core, pipe, statement)
