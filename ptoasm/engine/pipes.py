"""Pipes as queues. An item runs as it is issued, unless a wait ahead of it on its pipe still lacks a token."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from ptoasm.engine.channels import Channel, Wait
from ptoasm.engine.core import Core, Exchange
from ptoasm.machine.targets import PIPES, Pipe
from ptoasm.program.statements import Stmt

S = Pipe.S


def submit(core: Core, pipe: Pipe, action: Callable[..., Any], *args: Any) -> None:
    """Calls `action(core, *args)` once the pipe gets there."""
    if pipe in core.backlog:
        core.backlog[pipe].append((action, args))
    else:
        action(core, *args)


def post(core: Core, pipe: Pipe, channel: Channel, statement: Stmt) -> None:
    """Puts a token on the channel, now that the pipe has reached the set."""
    observer = core.block.observer
    channel.tokens.append(observer and observer.post(core, pipe, statement))
    if channel.waiters:
        wake(core.exchange, channel)


def wake(exchange: Exchange, channel: Channel) -> None:
    """Lets the pipes that wait on a channel run on. Those that they wake join the same loop, so nothing recurses."""
    exchange.woken += channel.waiters
    channel.waiters = []
    if exchange.waking:
        return
    exchange.waking = True
    try:
        while exchange.woken:
            key, pipe = exchange.woken.popleft()
            _drain(exchange.cores[key], pipe)
    finally:
        exchange.waking = False


def _drain(core: Core, pipe: Pipe) -> None:
    """Runs a pipe's backlog until it is empty or a wait lacks a token."""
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
    next(channel for channel in wait.channels if not channel.tokens).waiters.append((core.key, pipe))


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
                pass_on(core, token, statement)
    return True


def pass_on(core: Core, token: Any, statement: Stmt) -> None:
    """Passes a token of S on to the other pipes, whose later instructions S has yet to issue."""
    for other in PIPES[1:]:
        submit(core, other, inherit, other, token, statement)


def inherit(core: Core, pipe: Pipe, token: Any, statement: Stmt) -> None:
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
