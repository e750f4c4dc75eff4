"""Steps for the queues between a cube and its vector cores: rings of slots, with a ready and a free signal.

The ring's own memory is not modelled: a push takes the tile's values along, and the pop writes them to its slot.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

from ptoasm.engine import pipes
from ptoasm.engine.code import Code, Registers, Step
from ptoasm.engine.core import STALLED, Core, Halt
from ptoasm.engine.steps.effects import Operands, lowers
from ptoasm.engine.steps.instructions import Performer, issue
from ptoasm.engine.steps.sync import between
from ptoasm.engine.steps.tiles import fitted, note_address
from ptoasm.engine.values import Loops, TileRef, View
from ptoasm.isa.call import Call
from ptoasm.isa.effects import parcels
from ptoasm.isa.effects.queues import (
    CLAIM,
    FREE,
    INIT_QUEUE,
    POP,
    PUSH,
    SET_QUANT,
    consuming_pipe,
    producing_pipe,
    slots_address,
)
from ptoasm.machine.extents import extent
from ptoasm.machine.targets import CoreKind, Pipe
from ptoasm.machine.tiles import TileType
from ptoasm.program.statements import Effect, Instr
from ptoasm.source.diagnostics import Diagnostic, Label, plural, size_text


class Ring:
    """One core's end of a queue."""

    def __init__(self, effect: Effect, base: int, in_global: View | None) -> None:
        self.effect = effect
        self.base = base
        self.in_global = in_global
        self.slot_size: int = effect.attrs["slot_size"]
        self.slots: int = effect.attrs["slots"]
        self.pushed = self.popped = self.freed = 0
        self.scale: TileRef | float | None = None
        self.last_push: Effect | None = None
        self.last_pop: Effect | None = None
        # The popped tiles that still lie in their slots, oldest first.
        self.held: deque[TileRef] = deque()


def _ring(core: Core, effect: Effect) -> Ring:
    ring: Ring | None = core.rings.get(effect.attrs["queue"])
    if ring is None:
        found = Diagnostic("name", f"queue {effect.attrs['queue']} is used before it is initialised", effect.span)
        core.report(effect, found)
        raise Halt
    return ring


@lowers(INIT_QUEUE)
def _init(code: Code, effect: Effect, operands: Operands) -> None:
    then = code.following

    def step(core: Core, r: Registers) -> int:
        base = r[operands[slots_address(core.kind)]]
        core.rings[effect.attrs["queue"]] = Ring(effect, base, r[operands["ring"]] if "ring" in operands else None)
        return then

    code.add(step, effect)


@lowers(SET_QUANT)
def _set_quant(code: Code, effect: Effect, operands: Operands) -> None:
    then = code.following

    def step(core: Core, r: Registers) -> int:
        _ring(core, effect).scale = r[operands["scale"]]
        return then

    code.add(step, effect)


def _pipe(code: Code, pipe: Pipe) -> Pipe:
    return pipe if code.synchronised else Pipe.S


def _signal(core: Core, effect: Effect, what: str, pipe: Pipe) -> None:
    for other in core.peers:
        pipes.submit(
            core, pipe, pipes.post, pipe, between(core, other, f"{what} of queue {effect.attrs['queue']}"), effect
        )


def _add_wait(code: Code, effect: Effect, what: str, user: Pipe) -> None:
    """Adds the wait for a slot. It holds up the pipe that uses the slot, or S where the ring is in global memory."""
    pipe, then = Pipe.S if code.target.queue_through_global else _pipe(code, user), code.following

    def step(core: Core, r: Registers) -> int:
        ring = _ring(core, effect)
        if what == "a free slot" and ring.pushed < ring.slots:
            return then
        channels = tuple(between(other, core, f"{what} of queue {effect.attrs['queue']}") for other in core.peers)
        return then if pipes.wait(core, pipe, channels, effect, patient=True) else STALLED

    code.add(step, effect)


def _inbox(poster: Core, waiter: Core, site: Performer) -> deque[Any]:
    assert type(site.origin) is Effect
    return poster.exchange.parcels.setdefault((poster.key, waiter.key, site.origin.attrs["queue"]), deque())


def _axis(site: Performer) -> int | None:
    assert type(site.origin) is Effect
    return (None, 0, 1)[site.origin.attrs["split"]]


class _PushSite(Performer):
    """A push, which hands the tile's values to the inbox of each peer."""

    def perform(self, core: Core, call: Call, values: Sequence[Any], loops: Loops, issued: int) -> None:
        parcel, axis = super().perform(core, call, values, loops, issued), _axis(self)
        assert type(self.origin) is Effect
        for other in core.peers if core.data else ():
            part = parcel and parcel._replace(relu=_ring(core, self.origin).effect.attrs["relu"])
            halved = part and axis is not None and core.kind is CoreKind.CUBE
            _inbox(core, other, self).append(parcels.half(part, axis or 0, other.subblock) if halved else part)


class _PopSite(Performer):
    """A pop, which takes the values that the peers pushed."""

    def perform(self, core: Core, call: Call, values: Sequence[Any], loops: Loops, issued: int) -> None:
        inboxes = [_inbox(other, core, self) for other in core.peers]
        arrived = [parcel for inbox in inboxes if inbox and (parcel := inbox.popleft())]
        super().perform(
            core, call, (parcels.together(arrived, _axis(self)) if arrived else None, values[1]), loops, issued
        )


def _too_large(core: Core, effect: Effect, ring: Ring, kind: TileType) -> None:
    if kind.nbytes > ring.slot_size and core.state.is_news("slot", effect):
        message = f"this tile takes {size_text(kind.nbytes)}, but a slot of its queue holds {size_text(ring.slot_size)}"
        core.report(effect, Diagnostic("capacity", message, effect.span, help="raise `slot_size` on both sides"))


@lowers(PUSH)
def _push(code: Code, effect: Effect, operands: Operands) -> None:
    pushed = effect.operands["tile"]
    pipe, is_tile = producing_pipe(code.kind, pushed.type), isinstance(pushed.type, TileType)
    if is_tile:
        _add_wait(code, effect, "a free slot", pipe)
    then = code.following
    sites: dict[str | None, Performer] = {}

    def step(core: Core, r: Registers) -> int:
        ring = _ring(core, effect)
        ring.last_push = effect
        if is_tile:
            scale = ring.scale
            extra = None if scale is None else "fp" if type(scale) is TileRef else "pre_quant"
            if extra not in sites:
                sources = {"src": pushed, **({extra: getattr(scale, "var", pushed)} if extra else {})}
                sites[extra] = _PushSite(Instr(effect.span, parcels.PUSH, sources), code.target, effect)
            values = (r[operands["tile"]], scale, scale)
            if not sites[extra].unbound(core, values):
                issue(core, sites[extra], sites[extra].plan(values), values)
            ring.pushed += 1
        _signal(core, effect, "a filled slot", _pipe(code, pipe))
        return then

    code.add(step, effect)


def _slot_view(core: Core, effect: Effect, ring: Ring, count: int) -> View:
    """A slot of a ring in global memory; of a split one, a vector core sees its half."""
    first = ring.in_global
    if first is None or first.shape is None:
        core.report(effect, Diagnostic("unsupported", "a queue of views needs a `gm_slot_tensor`", effect.span))
        raise Halt
    shape, offset = first.shape, first.offset + count % ring.slots * ring.slot_size
    if effect.attrs["split"] and core.kind is CoreKind.VECTOR and len(shape.sizes) > 1:
        axis = len(shape.sizes) - 3 + effect.attrs["split"]
        sizes = tuple(size // 2 if n == axis else size for n, size in enumerate(shape.sizes))
        offset += core.subblock * sizes[axis] * shape.byte_strides[axis]
        shape = extent(shape.dtype, sizes, shape.strides, shape.layout)
    return View(first.buffer, offset, shape)


def _slot_view_step(effect: Effect, out: int, then: int) -> Step:
    def step(core: Core, r: Registers) -> int:
        ring = _ring(core, effect)
        claims = effect.op is CLAIM
        r[out] = _slot_view(core, effect, ring, ring.pushed if claims else ring.popped)
        ring.pushed += claims
        ring.popped += not claims
        ring.last_pop = ring.last_pop if claims else effect
        return then

    return step


@lowers(CLAIM)
def _claim(code: Code, effect: Effect, operands: Operands) -> None:
    assert effect.var
    _add_wait(code, effect, "a free slot", Pipe.S)
    code.add(_slot_view_step(effect, code.slot(effect.var), code.following), effect)


@lowers(POP)
def _pop(code: Code, effect: Effect, operands: Operands) -> None:
    _add_wait(code, effect, "a filled slot", Pipe.S if effect.var else consuming_pipe(code.kind, code.target))
    then = code.following
    if effect.var:
        code.add(_slot_view_step(effect, code.slot(effect.var), then), effect)
        return
    target, operand = code.target, effect.operands["tile"]
    site = _PopSite(Instr(effect.span, parcels.POP, {"parcel": operand, "dst": operand}), target, effect)

    def step(core: Core, r: Registers) -> int:
        ring, ref = _ring(core, effect), r[operands["tile"]]
        kind = ref.shape.type
        _too_large(core, effect, ring, kind)
        slot = ring.popped % (ring.effect.attrs["local_slots"] if target.queue_through_global else ring.slots)
        given = [r[operands[side]] for side in ("rows", "cols") if side in operands]
        sizes = given or (kind.valid_rows or kind.rows, kind.valid_cols or kind.cols)
        ref.shape = ref.shape.moved(ring.base + slot * ring.slot_size).resized(
            *fitted(core, effect, ref.var.name, kind, *sizes)
        )
        ref.written = {}
        note_address(core, effect, ref.var, ref.shape, check=True)
        call = site.plan((None, ref))
        issue(core, site, call, (None, ref))
        ring.popped += 1
        ring.last_pop = effect
        if target.queue_through_global:
            ring.freed += 1
            _signal(core, effect, "a free slot", _pipe(code, consuming_pipe(code.kind, target)))
            return then
        ring.held.append(TileRef(ref.shape, ref.var, ref.origin, ref.written))
        if code.synchronised:
            # The producer filled the slot, so the values are there as soon as the wait ends.
            pipes.submit(core, call.pipe, pipes.barrier, call.pipe, effect)
        return then

    code.add(step, effect)


@lowers(FREE)
def _free(code: Code, effect: Effect, operands: Operands) -> None:
    then = code.following

    def step(core: Core, r: Registers) -> int:
        ring, target = _ring(core, effect), code.target
        pipe = _pipe(code, consuming_pipe(code.kind, target))
        if ring.held:
            pipes.submit(core, pipe, _release, ring.held.popleft(), effect, core.issued)
        if ring.freed < ring.popped:
            ring.freed += 1
            _signal(core, effect, "a free slot", pipe)
        elif not target.queue_through_global and core.state.is_news("free", effect):
            _warn(core, effect, "no slot is held here, so this frees one too many", "free once for each pop")
        return then

    code.add(step, effect)


def _release(core: Core, ref: TileRef, effect: Effect, issued: int) -> None:
    if core.block.observer:
        core.block.observer.release(core, ref, effect, issued)


def _warn(core: Core, effect: Effect, message: str, help: str, *related: Label) -> None:
    found = Diagnostic("flag", message, effect.span, severity="warning", related=related, help=help)
    core.report(effect, found)


def leftover_slots(core: Core) -> None:
    """Warns of the slots that were never freed or never popped, when a core ends."""
    if core.block.broken:
        return
    for ring in core.rings.values():
        if ring.last_pop and ring.freed < ring.popped:
            message = f"this queue has {plural(ring.popped, 'slot')} popped, but only {ring.freed} freed"
            help = "`tfree` each slot after its last use"
            _warn(core, ring.last_pop, message, help, Label(ring.effect.span, "the queue"))
    if all(other.ended or other is core for other in core.block.cores):
        for producer in core.block.cores:
            _leftover_pushes(producer)


def _leftover_pushes(producer: Core) -> None:
    for queue, ring in producer.rings.items():
        ends = [other.rings[queue] for other in producer.peers if queue in other.rings]
        if ring.last_push and ends and (left := ring.pushed - max(end.popped for end in ends)) > 0:
            message = f"this queue still has {plural(left, 'slot')} filled when the kernel ends"
            pops = [Label(end.last_pop.span, "it is popped here") for end in ends[:1] if end.last_pop]
            _warn(producer, ring.last_push, message, "pop as often as the other half pushes", *pops)
