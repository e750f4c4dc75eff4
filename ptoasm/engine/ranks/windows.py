"""Steps that move pointers and views to other ranks, and each rank's copy of a buffer."""

from __future__ import annotations

import numpy as np

from ptoasm.engine.code import Step
from ptoasm.engine.core import Core
from ptoasm.engine.steps import views
from ptoasm.engine.steps.scalars import Job, Maker, computed
from ptoasm.engine.values import View, loop_suffix
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.windows import WINDOW_SPACING, split_offset
from ptoasm.program.expressions import AddPointer, At, Computed, Peer
from ptoasm.program.statements import Stmt
from ptoasm.source import limits
from ptoasm.source.diagnostics import Label, plural


def copy_on(core: Core, buffer: Buffer, rank: int, statement: Stmt) -> Buffer:
    """A rank's copy of a buffer. For a rank that does not exist, a buffer that is a fault to touch."""
    copies, ranks = buffer.copies, core.launch.program.ranks
    if rank in copies:
        return copies[rank]
    own = copies[0]
    twin = Buffer(own.name, own.dtype, own.size, writable=own.writable)
    twin.rank, twin.copies = rank, copies
    if ranks or not 0 <= rank < limits.RANKS:
        count = f"there {'is' if ranks == 1 else 'are'} {plural(ranks, 'rank')}" if ranks else "no rank has that number"
        chosen = Label(statement.span, f"the peer is chosen here{loop_suffix(core.loops)}")
        twin.size, twin.absence = 0, (f"`{own.name}` on rank {rank}, but {count}", chosen)
        return twin
    # A stand-in for a peer has this rank's inputs, and a window of zeros.
    twin.before_store, twin.known = own.before_store, own.known
    if not own.writable:
        twin.data, twin.prepare = own.data, own.prepare
    elif own.data is not None:
        twin.data = np.zeros(own.data.size, np.uint8)
    copies[rank] = twin
    return twin


def _peer(job: Job[Peer]) -> Step:
    def peer(core: Core, view: View, rank: int) -> View:
        return View(copy_on(core, view.buffer, rank, job.statement), view.offset, view.shape, view.outside)

    return computed(peer)(job)


def _across_windows(maker: Maker) -> Maker:
    """A maker whose step goes on to a peer's buffer if its offset leads into another window."""

    def make(job: Job[Computed]) -> Step:
        within, out = maker(job), job.out

        def step(core: Core, r: list[View]) -> int:
            then, view = within(core, r), r[out]
            if abs(view.offset) >= WINDOW_SPACING // 2:
                further, offset = split_offset(view.offset)
                buffer = copy_on(core, view.buffer, view.buffer.rank + further, job.statement)
                r[out] = View(buffer, offset, view.shape)
            return then

        return step

    return make


MAKERS: dict[type[Computed], Maker] = {
    Peer: _peer,
    **{kind: _across_windows(views.MAKERS[kind]) for kind in (AddPointer, At)},
}
