"""Queues between the cube and its vector cores."""

from __future__ import annotations

from functools import partial

from ptoasm.isa.effects.entry import EffectEntry, Kind, Part, Reach, Spelling, Written
from ptoasm.machine.targets import CoreKind, Pipe, Space, Target
from ptoasm.machine.tiles import TileType

# The operands that hold the address of each direction's slots, in the order of their bits in `directions`.
WAYS = ("to_vector", "to_cube")
_QUEUE = Part("queue", Kind.COUNT, Written.IN_BRACES, 0, label="id", ir_key="id")
_USE = (_QUEUE, Part("split", Kind.COUNT, Written.IN_BRACES, 0, most=2))


def usual_slots(directions: int) -> int:
    """How many slots a queue has if it does not say."""
    return 4 if directions == 3 else 8


def batch_size(slots: int, target: Target) -> int:
    """How many slots are freed together. The consumer signals, and the producer waits, only once for each batch."""
    return 1 if not target.is_chip else slots if slots <= 2 else slots // 2


def slots_address(core: CoreKind) -> str:
    """The operand of `init_queue` that gives the address of the slots from which this kind of core pops."""
    return WAYS[core is CoreKind.CUBE]


def producing_pipe(core: CoreKind, pushed: object) -> Pipe:
    """The pipe that fills a slot with a value of the type `pushed`."""
    from_cube = pushed.space is Space.ACC if isinstance(pushed, TileType) else core is CoreKind.CUBE
    return Pipe.FIX if from_cube else Pipe.MTE3


def consuming_pipe(core: CoreKind, target: Target) -> Pipe:
    """The pipe that is last to use a slot: the one that copies it out of a global ring, or else the one that works on it."""
    return Pipe.MTE2 if target.queue_through_global else Pipe.MTE1 if core is CoreKind.CUBE else Pipe.V


def _in_ir(names: str) -> tuple[Spelling, ...]:
    return tuple(map(Spelling, names.split()))


_queue = partial(EffectEntry, reach=Reach.BLOCK)

INIT_QUEUE = _queue(
    "init_queue",
    "sets up this core's end of a ring of slots, in one direction or both; on a3 it needs a `ring` in global memory, "
    "with `slots` x `slot_size` bytes for each direction and block",
    (
        _QUEUE,
        *(Part(way, Kind.ADDRESS, Written.IN_BRACES, optional=True) for way in WAYS),
        Part("slot_size", Kind.COUNT, Written.IN_BRACES, least=1),
        Part("slots", Kind.COUNT, Written.IN_BRACES, optional=True, least=1, ir_key="slot_num"),
        Part("local_slots", Kind.COUNT, Written.IN_BRACES, optional=True, least=1, ir_key="local_slot_num"),
        Part("ring", Kind.GLOBAL, Written.IN_BRACES, optional=True),
        Part("relu", Kind.SWITCH, Written.IN_BRACES, False),
        Part("directions", Kind.COUNT, Written.NOWHERE, least=1, ir_key="dir_mask"),
        # PTO IR says whether the fixpipe works on pushed accumulators: `given` or `none`. Otherwise the types tell.
        Part("epilogue", Kind.WORD, Written.NOWHERE, "inferred"),
        Part("first_signal", Kind.COUNT, Written.NOWHERE, -1, ir_key="flag_base"),
    ),
    ir=_in_ir("aic_initialize_pipe aiv_initialize_pipe initialize_l2l_pipe initialize_l2g2l_pipe"),
    related_ir="reserve_buffer import_reserved_buffer declare_global",
    usage_line="init_queue {to_vector = ADDRESS, to_cube = ADDRESS, slot_size = BYTES, slots = .., ring = .., id = ..}",
)
PUSH = _queue(
    "tpush",
    "waits for a free slot and sends the valid region; split 1 halves its rows between the vector cores, "
    "and 2 its columns",
    (Part("tile", Kind.TILE_OR_VIEW), *_USE),
    ir=_in_ir("tpush_to_aiv tpush_to_aic tpush"),
)
# From a queue of views a pop takes no tile, and assigns the view of its slot.
POP = _queue(
    "tpop",
    "waits for a filled slot and binds the tile to it; on a3 it copies the slot out of global memory, and frees it",
    (
        Part("tile", Kind.TILE, Written.ASSIGNED, optional=True),
        Part("rows", Kind.INTEGER, optional=True),
        Part("cols", Kind.INTEGER, optional=True),
        *_USE,
    ),
    ir=_in_ir("tpop_from_aic tpop_from_aiv tpop"),
    changes="tile",
    binds=True,
    resizes=True,
)
FREE = _queue(
    "tfree",
    "gives the popped slot back; on a3 it does nothing for a tile, whose pop has freed the slot",
    _USE,
    ir=_in_ir("tfree_from_aic tfree_from_aiv tfree"),
)
CLAIM = _queue(
    "talloc",
    "waits for a free slot of a ring in global memory, to be filled and then pushed",
    _USE,
    ir=_in_ir("talloc_to_aiv talloc_to_aic talloc"),
    usage_line="SLOT = talloc {id = .., split = ..}",
)
SET_QUANT = _queue(
    "set_quant",
    "scales later pushes from acc by a scalar, or by a `scaling` tile",
    (Part("scale", Kind.TILE_OR_SCALAR, steers=False), _QUEUE),
    ir=_in_ir("set_quant_scalar set_quant_vector"),
)
