"""The scalar unit's cache of global memory."""

from __future__ import annotations

from ptoasm.isa import cost
from ptoasm.isa.effects.entry import EffectEntry, Kind, Part, Spelling, Written
from ptoasm.isa.entry import Instruction
from ptoasm.isa.operands import GM, In
from ptoasm.machine.targets import Pipe

_BARE = {"drains": False}

CACHE_INVALID = EffectEntry(
    "cacheinvalid",
    "writes back and drops the scalar cache, or with a PLACE in global memory only the 64-byte line where that starts",
    (Part("place", Kind.GLOBAL, optional=True),),
    ir=(Spelling("cmo.cacheinvalid", " all #pto.address_space<gm>"),),
    related_ir="dcci",
    touches_global=True,
)
FENCE = EffectEntry(
    "fence",
    "a barrier on all pipes, or on a cube on each of MTE2, MTE3 and FIX; then waits until the scalar cache's "
    "write-backs have arrived. `dsb` is that wait alone, which PTO IR can write only as a whole fence",
    (Part("drains", Kind.SWITCH, Written.NOWHERE, True),),
    aliases=(Spelling("dsb", implies=_BARE),),
    ir=tuple(Spelling("fence.barrier_all", " #pto.fence_scope<gm>", implies) for implies in (_BARE, {})),
    related_ir="dsb",
    touches_global=True,
)


def _mark(name: str, summary: str) -> Instruction:
    return Instruction(
        name, lambda src: None, summary, (In("src", lambda call, view: view, GM),), Pipe.S, cost=cost.scalar
    )


# What these effects do to one buffer. The engine issues them, so that they take their place among its accesses.
DROP_LINE = _mark("cacheinvalid", "writes back and drops one line")
DROP_ALL = _mark("cacheinvalid", "writes back and drops all the lines of a buffer")
SETTLE = _mark("fence", "waits for the write-backs to a buffer")
MARKS = frozenset({DROP_LINE, DROP_ALL, SETTLE})
