"""Several devices. Only a kernel that has one of these effects loads their entries."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ptoasm.isa.effects.entry import EffectEntry, Handover, Kind, Part, PipeUse, Reach, Spelling, Written
from ptoasm.machine.targets import Pipe

COMPARISONS: Mapping[str, Callable[[int, int], bool]] = {
    "eq": int.__eq__,
    "ne": int.__ne__,
    "gt": int.__gt__,
    "ge": int.__ge__,
    "lt": int.__lt__,
    "le": int.__le__,
}
# The names of the opaque types in PTO IR.
SESSION, EVENT, PREFETCHER = "!pto.async_session", "!pto.async_event", "!pto.prefetch_async_context"
# The bytes of UB that a session or a prefetch context needs.
SCRATCH_BYTES = 256

_SRC, _DST = Part("src", Kind.GLOBAL), Part("dst", Kind.GLOBAL)
_GROUP = Part("group", Kind.ARRAY)
_STAGING = (Part("ping", Kind.TILE, optional=True), Part("pong", Kind.TILE, optional=True))
_ROOT = Part("root", Kind.COUNT, Written.IN_BRACES, -1, most=63)
_CELLS = (Part("cells", Kind.GLOBAL), Part("value", Kind.INTEGER))
_CMP = Part("cmp", Kind.WORD, Written.IN_BRACES, words={word: word for word in COMPARISONS})
_SESSION = Part("session", Kind.HANDLE, optional=True)
_WORKSPACE = Part("workspace", Kind.GLOBAL, optional=True)
_HIDDEN_SCRATCH = Part("scratch", Kind.TILE, Written.NOWHERE)
_OUT_AND_BACK = ((Pipe.MTE2, Pipe.MTE3), (Pipe.MTE3, Pipe.MTE2))


def _entry(name: str, in_ir: str, summary: str, *parts: Part, **facts: Any) -> EffectEntry:
    return EffectEntry(name, summary, parts, ir=(Spelling(in_ir),), reach=Reach.RANKS, touches_global=True, **facts)


def _staged(source: str, target: str, *tiles: str) -> tuple[PipeUse, ...]:
    loads = (PipeUse(tile, Pipe.MTE2, True) for tile in tiles)
    stores = (PipeUse(tile, Pipe.MTE3, False) for tile in tiles)
    return PipeUse(source, Pipe.MTE2, False), *loads, *stores, PipeUse(target, Pipe.MTE3, True)


def _transfer(name: str, summary: str, source: Part, target: Part, *settings: Part, **facts: Any) -> EffectEntry:
    uses = _staged(source.name, target.name, "ping", "pong")
    in_ir = f"comm.{name.removeprefix('comm.')}"
    return _entry(name, in_ir, summary, source, target, *_STAGING, *settings, uses=uses, flags=_OUT_AND_BACK, **facts)


PUT = _transfer(
    "tput",
    "copies SRC to DST, usually a peer's, through staging tiles; with `atomic = add` it adds. S does not wait for it",
    _SRC,
    _DST,
    Part(
        "atomic",
        Kind.WORD,
        Written.IN_BRACES,
        "atomic_none",
        ir_key="atomicType",
        words={"none": "atomic_none", "add": "atomic_add"},
    ),
)
GET = _transfer("tget", "as `tput`, usually from a peer's SRC, and never atomic", _SRC, _DST)
BROADCAST = _transfer(
    "tbroadcast",
    "copies SRC to every member of GROUP. Only the root runs it, and waits for nobody",
    _SRC,
    _GROUP,
    _ROOT,
)
SCATTER = _transfer(
    "comm.tscatter", "copies to member k, of H rows, the rows of SRC from k * H on", _SRC, _GROUP, _ROOT
)
GATHER = _transfer("comm.tgather", "copies member k, of H rows, to the rows of DST from k * H on", _GROUP, _DST, _ROOT)
REDUCE = _entry(
    "treduce",
    "comm.treduce",
    "DST = the `sum`, `max` or `min` of the members: the root's first, then the others in order, rounded each time",
    _GROUP,
    _DST,
    Part("acc", Kind.TILE, optional=True),
    *_STAGING,
    Part("op", Kind.WORD, Written.IN_BRACES, ir_key="reduceOp", words={word: word for word in ("sum", "max", "min")}),
    _ROOT,
    uses=(
        *_staged("group", "dst", "acc", "ping", "pong"),
        *(PipeUse(t, Pipe.V, True) for t in ("acc", "ping", "pong")),
    ),
    flags=(*_OUT_AND_BACK, (Pipe.MTE2, Pipe.V), (Pipe.V, Pipe.MTE2), (Pipe.V, Pipe.MTE3)),
)
NOTIFY = _entry(
    "tnotify",
    "comm.tnotify",
    "with `op = set` or `add`, changes an i32 signal. It waits for no earlier store, and ends with a barrier on all pipes",
    *_CELLS,
    Part("op", Kind.WORD, Written.IN_BRACES, ir_key="notifyOp", words={"set": "set", "add": "atomic_add"}),
    uses=(PipeUse("cells", Pipe.S, True),),
    handover=Handover.RELEASE,
)
_looking = partial(_entry, uses=(PipeUse("cells", Pipe.S, False),))
WAIT = _looking(
    "twait", "comm.twait", "holds S until every cell compares true with VALUE: `eq ne gt ge lt le`", *_CELLS, _CMP
)
TEST = _looking(
    "ttest", "comm.ttest", "whether `twait` would end now; a true answer counts as a wait", *_CELLS, _CMP, result="i1"
)

OPEN_SESSION = _entry(
    "async_session",
    "comm.build_async_session",
    "opens a queue of asynchronous copies, which owns SCRATCH. `comm_block_offset` shifts both ends of each copy",
    Part("scratch", Kind.TILE),
    _WORKSPACE,
    *(
        Part(name, Kind.COUNT, Written.IN_BRACES, -1, most=1 << 62)
        for name in ("sync_id", "block_bytes", "comm_block_offset", "queue_num", "channel_group_idx")
    ),
    result=SESSION,
)
_copying = partial(_entry, uses=(PipeUse("src", Pipe.S, False), PipeUse("dst", Pipe.S, True)), result=EVENT)
PUT_ASYNC = _copying(
    "tput_async",
    "comm.tput_async",
    "starts a copy between contiguous views, which no barrier or fence waits for",
    _SRC,
    _DST,
    _SESSION,
    flags=_OUT_AND_BACK,
)
GET_ASYNC = _copying(
    "tget_async", "comm.tget_async", "as `tput_async`, usually from a peer's SRC", _SRC, _DST, _SESSION
)
WAIT_ASYNC = _entry(
    "wait_async",
    "comm.wait_async_event",
    "holds S until that copy and the earlier ones of its session have ended",
    Part("event", Kind.HANDLE),
    _SESSION,
    result="i1",
)
TEST_ASYNC = _entry(
    "test_async",
    "comm.test_async_event",
    "whether that copy has ended; a true answer counts as a wait",
    Part("event", Kind.HANDLE),
    _SESSION,
    result="i1",
)
OPEN_PREFETCHER = _entry(
    "prefetch_context",
    "make_prefetch_async_context",
    f"opens a session for prefetches, whose scratch is the first {SCRATCH_BYTES} bytes of UB",
    _WORKSPACE,
    _HIDDEN_SCRATCH,
    result=PREFETCHER,
)
PREFETCH = _entry(
    "tprefetch_async",
    "tprefetch_async",
    "starts to warm a cache with SRC, and changes no value in global memory",
    _SRC,
    Part("context", Kind.HANDLE, optional=True),
    result=EVENT,
)
PREFETCH_SESSION = _entry(
    "prefetch_session",
    "get_prefetch_async_session",
    "the session of a prefetch context",
    Part("context", Kind.HANDLE),
    result=SESSION,
)

TRANSFERS = (PUT, GET, BROADCAST, SCATTER, GATHER, REDUCE)
COPIES = (PUT_ASYNC, GET_ASYNC)
ENTRIES = (
    *TRANSFERS,
    NOTIFY,
    WAIT,
    TEST,
    OPEN_SESSION,
    *COPIES,
    WAIT_ASYNC,
    TEST_ASYNC,
    OPEN_PREFETCHER,
    PREFETCH,
    PREFETCH_SESSION,
)
# For each entry, its operands as PTO IR lists them. A tuple is a keyword with its operands.
IR_ORDER: Mapping[EffectEntry, tuple[str | tuple[str, ...], ...]] = {
    **{entry: tuple(part.name for part in entry.operands if part.written is Written.LISTED) for entry in ENTRIES},
    **dict.fromkeys((PUT, GET), ("dst", "src", ("buf", "ping", "pong"))),
    **dict.fromkeys((BROADCAST, SCATTER), ("src", ("recv", "ping", "pong"), ("group", "group"))),
    GATHER: ("dst", ("recv", "ping", "pong"), ("group", "group")),
    REDUCE: ("dst", "acc", ("recv", "ping", "pong"), ("group", "group")),
    **dict.fromkeys(COPIES, ("dst", "src", "session")),
}
