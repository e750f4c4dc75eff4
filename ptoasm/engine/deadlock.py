"""Deadlocks: when nothing can move, finds the wait that is to blame, reports it, and ends it by force."""

from __future__ import annotations

from typing import NamedTuple

from ptoasm.engine import partners, pipes
from ptoasm.engine.channels import Channel, Wait
from ptoasm.engine.core import Core
from ptoasm.engine.values import loop_suffix
from ptoasm.isa.effects.flags import WAIT_FLAG
from ptoasm.isa.effects.queues import CLAIM, PUSH
from ptoasm.machine.targets import Pipe
from ptoasm.program.statements import Effect, Stmt
from ptoasm.source.diagnostics import Diagnostic, Label


class Stall(NamedTuple):
    """A pipe that is held up, and the wait that holds it."""

    core: Core
    pipe: Pipe
    wait: Wait

    @property
    def channel(self) -> Channel:
        return next(channel for channel in self.wait.channels if not channel.tokens)

    @property
    def who(self) -> str:
        return f"{self.pipe.name} of {self.core.label}" if len(self.core.block.cores) > 1 else self.pipe.name


def stalls(core: Core) -> list[Stall]:
    """The waits that hold up a core's pipes, earliest first."""
    found = [Stall(core, pipe, queue[0]) for pipe, queue in core.backlog.items()]
    found += [Stall(core, Pipe.S, core.waiting)] if core.waiting else []
    return sorted(found, key=lambda stall: stall.wait.issued)


def blocker(stall: Stall) -> tuple[Stall | None, Stmt | None]:
    """The wait that holds up the set which this one needs, and that set if it has been issued."""
    channel = stall.channel
    poster = stall.core.exchange.cores[channel.poster]
    for pipe, queue in poster.backlog.items():
        for item in queue:
            if type(item) is not Wait and item[0] is pipes.post and item[1][1] is channel:
                return Stall(poster, pipe, queue[0]), item[1][2]
    ahead = stalls(poster) if poster is not stall.core and not poster.ended else []
    return (ahead[-1] if poster.waiting else ahead[0]) if ahead else None, None


def break_deadlock(cores: list[Core]) -> bool:
    """Reports the wait that is to blame and ends it, so that the walk goes on. Returns False if there is no wait."""
    everything = [stall for core in cores for stall in stalls(core)]
    if not everything:
        return False
    state = cores[0].state
    culprit = next((stall for stall in everything if ("deadlock", stall.wait.statement) in state.reported), None)
    if culprit is None:
        chain = _chain(everything[0])
        culprit = chain[0][0]
        state.is_news("deadlock", culprit.wait.statement)
        culprit.core.report(culprit.wait.statement, _describe(chain), culprit.wait[2:], of_sync=True)
    culprit.core.block.broken = True
    channel = culprit.channel
    channel.tokens.append(None)
    pipes.wake(culprit.core.exchange, channel)
    return True


def _chain(first: Stall) -> list[tuple[Stall, Stmt | None]]:
    """The one wait that lacks a set, or else the waits of a cycle, each with the set that it needs."""
    chain: list[tuple[Stall, Stmt | None]] = []
    stall: Stall | None = first
    while stall is not None:
        seen = [(link.core, link.pipe) for link, _ in chain]
        if (stall.core, stall.pipe) in seen:
            cycle = chain[seen.index((stall.core, stall.pipe)) :]
            start = min(range(len(cycle)), key=lambda n: (cycle[n][0].core.index, cycle[n][0].wait.issued))
            return cycle[start:] + cycle[:start]
        following, needed = blocker(stall)
        chain.append((stall, needed))
        stall = following
    return chain[-1:]


def _describe(chain: list[tuple[Stall, Stmt | None]]) -> Diagnostic:
    stall, needed = chain[0]
    statement, channel = stall.wait.statement, stall.channel
    assert type(statement) is Effect
    poster = stall.core.exchange.cores[channel.poster]
    found = Diagnostic(
        "deadlock", f"{stall.who} waits for ever for {channel.name}", statement.span, "this wait never ends"
    )
    in_cycle = len(chain) > 1 or needed is not None
    if statement.op is WAIT_FLAG:
        flag = next(key for key, other in poster.flags.items() if other is channel)
        others, found.help = partners.for_flag(poster, flag)
        found.help = found.help or (
            "if the first wait needs nothing to have happened, set the flag once before the loop"
            if in_cycle
            else "add the missing `set_flag` ahead of it, on every path that leads here"
        )
    else:
        others = partners.for_other_core(poster, statement)
        found.help = (
            "let the other half pop as often as this one pushes, and `tfree` each slot after its last use"
            if statement.op in (PUSH, CLAIM)
            else "let one side go first"
            if in_cycle
            else "make both sides signal, push and pop equally often"
        )
    related = [Label(needed.span, "its set is queued here, behind a wait")] if needed else []
    if in_cycle:
        related += [_waits_here(link) for link, _ in chain[1:]]
        found.notes = ["the waits form a cycle: " + " -> ".join(link.who for link, _ in (*chain, chain[0]))]
    elif poster is not stall.core:
        found.notes = [f"{poster.label} ends without giving it"]
    elif stall.pipe is Pipe.S:
        found.notes = ["no set is left for it, and nothing more is issued while S waits"]
    elif poster.pc < len(poster.code.steps) - 1:
        related.append(Label(poster.statement.span, "S stops here"))
        found.notes = ["no set is left for it, and S cannot go on to issue one"]
    else:
        found.notes = ["it is waited for more often than it is set"]
    if statement.op in (PUSH, CLAIM) and (batch := stall.core.rings[statement.attrs["queue"]].batch) > 1:
        found.notes = [
            *found.notes,
            f"slots come back only in batches of {batch}, so this push needs that many to be free",
        ]
        found.help = (
            "`tfree` each slot after its last use, give the queue more slots, or run less far ahead"
            if in_cycle
            else found.help
        )
    shown = {label.span for label in related}
    found.related = related + [label for label in others if label.span not in shown]
    return found


def _waits_here(stall: Stall) -> Label:
    trip = loop_suffix(stall.wait.loops)
    return Label(stall.wait.statement.span, f"{stall.who} waits here for {stall.channel.name}{trip}")
