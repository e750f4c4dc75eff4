"""Answers about the present state: who wrote an element, who owns which bytes, and what pipes and flags are doing."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ptoasm.debug import registers
from ptoasm.debug.names import Stored, writes_to
from ptoasm.debug.stepping import stepped
from ptoasm.debug.timeline import Timeline
from ptoasm.debug.tracking import Act, Executed, Write, holds, tracker_of
from ptoasm.engine.channels import Channel
from ptoasm.engine.core import Core
from ptoasm.engine.deadlock import Stall, blocker, stalls
from ptoasm.machine.dtypes import Array, DType
from ptoasm.machine.registers import ChipPointerType
from ptoasm.machine.targets import CORE_PIPES, Pipe, Space
from ptoasm.program.expressions import Var
from ptoasm.program.statements import Stmt
from ptoasm.source.diagnostics import size_text, usage_error


class Author(NamedTuple):
    """Who wrote something, and under which name."""

    act: Act
    name: str
    is_scratch: bool = False


def authors(timeline: Timeline, stored: Stored) -> list[Author]:
    """Who last wrote any of the elements. If a tile's bytes were reused, who wrote its own value follows."""
    if stored.var:
        return _micro_authors(timeline, stored, stored.var)
    if stored.ref is None:
        maker = timeline.checkpoints.last_maker(stored.values)
        act = maker if type(maker) is Act else maker and Executed(*maker).act(timeline.launch)
        return [Author(act, stored.name)] if act else []
    addresses = stored.ref.shape.valid.addresses()[stored.slices].ravel().tolist()
    size = stored.dtype.size
    writes = (w for w in writes_to(stored) if any(holds(w.region, at + n) for at in addresses for n in range(size)))
    found = [last] if (last := next(writes, None)) else []
    if stored.reused_by and last and last.origin is not stored.ref.origin:
        found += [own for own in writes if own.origin is stored.ref.origin][:1]
    return [Author(write.act, write.name, write.is_scratch) for write in found]


def _micro_authors(timeline: Timeline, stored: Stored, var: Var) -> list[Author]:
    assert stored.owner
    core, kind = stepped(stored.owner), var.type
    if not isinstance(kind, ChipPointerType):
        done = registers.maker(core, var)
        return [Author(done.act(timeline.launch), stored.name)] if done else []
    (chosen,), size = stored.positions, kind.dtype.size
    wanted = (1 << len(chosen) * size) - 1 << stored.address + chosen.start * size
    writes = (w for w in tracker_of(core).writes(core.owner_of(kind.space), kind.space) if w.region.mask_at(0) & wanted)
    return [Author(write.act, write.name, write.is_scratch) for write in islice(writes, 1)]


class Holding(NamedTuple):
    """What is left of the writes under one name: `nbytes` between `start` and `end`, and the last of those writes."""

    start: int
    end: int
    nbytes: int
    write: Write


def holdings(core: Core, space: Space) -> list[Holding]:
    taken = 0
    masks: dict[tuple[str, int], tuple[int, Write]] = {}
    for write in tracker_of(core).writes(core.owner_of(space), space):
        if left := write.region.mask_at(0) & ~taken:
            key = (write.name, write.tile.address if write.tile else 0)
            mask, newest = masks.get(key, (0, write))
            masks[key], taken = (mask | left, newest), taken | left
    found = (Holding((m & -m).bit_length() - 1, m.bit_length(), m.bit_count(), w) for m, w in masks.values())
    return sorted(found, key=lambda holding: holding.start)


def raw_memory(core: Core, space: Space, address: int, dtype: DType, count: int) -> Array:
    owner, capacity = core.owner_of(space), core.launch.program.target.capacity.get(space, 0)
    if not 0 <= address <= capacity - dtype.size:
        raise usage_error("bounds", f"{address:#x} is outside {space.buffer}, which has {size_text(capacity)}")
    assert owner.data
    count = min(count, (capacity - address) // dtype.size)
    return owner.data.memories[space].dump(address, address + count * dtype.size).view(dtype.numpy)


def raw_tensor(tensor: Array, address: int, dtype: DType, count: int) -> Array:
    if not 0 <= address <= tensor.nbytes - dtype.size:
        raise usage_error("bounds", f"{address:#x} is outside the tensor, which has {size_text(tensor.nbytes)}")
    count = min(count, (tensor.nbytes - address) // dtype.size)
    return tensor.ravel("K").view(np.uint8)[address : address + count * dtype.size].view(dtype.numpy)


def elements_at(core: Core, space: Space, addresses: range) -> Iterator[str]:
    """For each address the element that was last written there, or nothing."""
    writes = tracker_of(core).writes(core.owner_of(space), space)
    layouts: dict[object, Array] = {}
    for address in addresses:
        write = next((write for write in writes if holds(write.region, address)), None)
        if not (write and write.tile):
            yield ""
            continue
        if write.tile not in layouts:
            layouts[write.tile] = write.tile.whole.addresses()
        found = np.argwhere(layouts[write.tile] == address)
        yield write.name + (str(found[0].tolist()) if len(found) else "")


class PipeState(NamedTuple):
    """What a pipe ran last, and what it is waiting for."""

    pipe: Pipe
    last: Act | None
    stall: Stall | None
    # How many instructions, sets and waits are queued behind the wait.
    queued: int
    # The wait that holds up the set which this pipe needs, and that set.
    behind: Stall | None
    needed: Stmt | None


def pipe_states(core: Core) -> Iterator[PipeState]:
    held = {stall.pipe: stall for stall in stalls(core) if not all(c.tokens for c in stall.wait.channels)}
    last = {done.call.pipe: done for done in sorted(tracker_of(core).executed(core), key=lambda done: done.order)}
    for pipe in CORE_PIPES[core.kind]:
        stall, act = held.get(pipe), last[pipe].act(core.launch) if pipe in last else None
        queued = len(core.backlog[pipe]) - 1 if pipe in core.backlog else 0
        yield PipeState(pipe, act, stall, queued, *(blocker(stall) if stall else (None, None)))


def flag_states(core: Core) -> Iterator[tuple[Channel, list[Stall]]]:
    """Each flag, signal and buffer release that the core can wait for, with the waits that are held up by it."""
    incoming = [channel for (_, waiter, _), channel in core.exchange.channels.items() if waiter == core.key]
    releases = [channel for _, by_pipe in core.buffer_ids.values() for channel in by_pipe.values()]
    for channel in (*(core.flags[key] for key in sorted(core.flags)), *releases, *incoming):
        yield channel, [stall for stall in stalls(core) if channel in stall.wait.channels and not channel.tokens]
