"""Reads PTO IR's flags, barriers, signals and queues."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from ptoasm.machine.dtypes import I32, UI8
from ptoasm.machine.targets import CPU, TILE_SPACES, Pipe, Space
from ptoasm.machine.tiles import TileType, align_up, usual_tile
from ptoasm.program.nodes import Act, Alloc, Apply, Binding, Const, Effect, Expr, OpaqueType, PointerType, Var, ViewType
from ptoasm.program.scalars import index
from ptoasm.source.diagnostics import error, nearest
from ptoasm.text.ir.read.reader import Handler, Op
from ptoasm.text.mlir_types import pipe_named

# Event operations and buffer ids name a kind of operation, which stands for its pipe.
OPERATION_PIPES = {
    "TLOAD": Pipe.MTE2,
    "TSTORE_VEC": Pipe.MTE3,
    "TMATMUL": Pipe.M,
    **dict.fromkeys(("TSTORE_ACC", "TMOV_M2S", "TMOV_V2M"), Pipe.FIX),
    **dict.fromkeys(("TMOV_M2L", "TMOV_M2B"), Pipe.MTE1),
    **dict.fromkeys(("TMOV_M2V", "TVEC", "TVECWAIT_EVENT"), Pipe.V),
}
_GENERIC_KEYS = ("src_pipe", "dst_pipe", "src_op", "dst_op", "pipe", "op_type", "event_id", "buf_id", "mode")
PAIR_MODE = 2


def _words(op: Op, pipes: int, *, numbered: bool) -> tuple[list[Pipe], list[Expr], list[Any]]:
    """The operation's pipes, its id if it has one, and the literals after those."""
    words = op.parts.literals or [op.parts.attrs[key] for key in _GENERIC_KEYS if key in op.parts.attrs]
    ids = op.operands(more=int)[:1] if numbered else []
    if len(words) + len(ids) < pipes + numbered:
        raise op.malformed(f"{pipes} pipe{'s' * (pipes > 1)}{' and an id' * numbered}")
    rest = words[pipes:]
    if numbered and not ids:
        if not (digits := re.fullmatch(r"(?:EVENT_ID)?(-?\d{1,9})", str(rest.pop(0)))):
            raise op.malformed("an id such as `<EVENT_ID0>`")
        ids = [index(int(digits[1]))]
    return [OPERATION_PIPES.get(str(word)) or pipe_named(str(word), op.span) for word in words[:pipes]], ids, rest


def _flag(act: Act, op: Op) -> None:
    (source, target), ids, _ = _words(op, 2, numbered=True)
    op.reader.mark_hand_synchronised()
    op.emit(Effect(op.span, act, ids, source=source, target=target))


def _barrier(op: Op) -> None:
    if "pto.auto_sync_tail_barrier" in op.parts.attrs:
        op.reader.mark_hand_synchronised()
    op.emit(Effect(op.span, Act.BARRIER, pipe=_words(op, 1, numbered=False)[0][0]))


def _buffer_id(act: Act, op: Op) -> None:
    (pipe,), ids, rest = _words(op, 1, numbered=True)
    op.reader.mark_hand_synchronised()
    op.emit(Effect(op.span, act, ids, pipe=pipe, mode=int(bool(rest[0] if rest else op.parts.attrs.get("mode")))))


def _signal(act: Act, op: Op) -> None:
    (pipe,), ids, _ = _words(op, 1, numbered=True)
    if pipe is Pipe.ALL:
        raise error("flag", "a signal belongs to one pipe, and ALL is not a pipe", op.span)
    if op.parts.attrs.get("ffts_mode", 0 if "cross_block" in op.name else PAIR_MODE) != PAIR_MODE:
        raise error(
            "unsupported",
            "ptoasm runs signals between a cube and its vector cores (`ffts_mode` 2), not between blocks",
            op.span,
            "`syncall` orders blocks",
        )
    op.emit(Effect(op.span, act, ids, pipe=pipe, intra="intra" in op.name))


def _syncall(op: Op) -> None:
    kinds = ("aiv_only", "aic_only", "mix")
    cores = op.parts.attrs.get("core_type") or next(iter(op.parts.keywords.get("core_type", ())), "mix")
    if cores not in kinds:
        raise error("name", f"there is no core type `{cores}`", op.span, nearest(str(cores), kinds))
    op.emit(Effect(op.span, Act.SYNCALL, cores=cores))


def _plain(act: Act, op: Op, **attrs: Any) -> None:
    op.operands(more=object)
    op.emit(Effect(op.span, act, **attrs))


def _count(op: Op, key: str, default: int | None = None, least: int = 0) -> int:
    value = op.parts.attrs.get(key, default)
    if not isinstance(value, int) or not least <= value < 1 << 31:
        raise op.malformed(f"a whole number of at least {least} for `{key}`")
    return value


def _reserve_buffer(op: Op) -> Expr:
    attrs = op.parts.attrs
    if attrs.get("location") not in TILE_SPACES:
        raise op.malformed("a `location`, such as `#pto.address_space<vec>`")
    kind = usual_tile(Space(attrs["location"]), UI8, 1, align_up(_count(op, "size", least=1), 32), CPU)
    ring = op.new_var(kind)
    if "base" in attrs and not attrs.get("auto", attrs.get("autoAlloc")):
        op.emit(Alloc(op.span, ring, Binding.GIVEN, base := Const(_count(op, "base"), I32)))
        return base
    op.emit(Alloc(op.span, ring, Binding.PINNED))
    return Apply("address", (ring,), I32)


def _init_queue(op: Op) -> Expr | None:
    attrs, values = op.parts.attrs, op.operands(more=object)
    directions = _count(op, "dir_mask", least=1)
    rings = [value for value in values if isinstance(value.type, PointerType | ViewType)]
    addresses = [value for value in values if getattr(value.type, "is_integer", False)]
    if len(addresses) < 2:
        addresses = (addresses or [index(0)]) * 2
    slots = _count(op, "slot_num", 4 if directions == 3 else 8, least=1)
    queue = _count(op, next((key for key in ("id", "__pto.frontend_id") if key in attrs), "flag_base"), 0)
    relu = "normal_relu" in str(attrs.get("acc_push_epilogue", ""))
    ring: dict[str, Any] = {
        "slot_size": _count(op, "slot_size", least=1),
        "slots": slots,
        "local_slots": _count(op, "local_slot_num", slots, least=1),
        "relu": relu,
    }
    op.emit(Effect(op.span, Act.INIT_QUEUE, (*addresses[:2], *rings[:1]), queue=queue, directions=directions, **ring))
    if not op.syntax.results:
        return None
    handle = op.new_var(OpaqueType("!pto.pipe"))
    op.reader.queues[handle] = queue
    return handle


def _queue_use(op: Op) -> tuple[list[Expr], dict[str, Any]]:
    """The operands but for the queue's handle, and the attributes that every use of a queue has."""
    values, queues = op.operands(more=object), op.reader.queues
    queue = next((queues[value] for value in values if value in queues), _count(op, "id", 0))
    if (split := _count(op, "split", 0)) > 2:
        raise error("unsupported", f"ptoasm runs `split` 0, 1 and 2, not {split}", op.span)
    return [value for value in values if value not in queues], {"queue": queue, "split": split}


def _push(op: Op) -> None:
    values, attrs = _queue_use(op)
    if not values or not isinstance(values[0].type, TileType | ViewType):
        raise op.malformed("the tile to push")
    op.emit(Effect(op.span, Act.PUSH, values[:1], **attrs))


def _take_slot(act: Act, op: Op) -> Expr | None:
    values, attrs = _queue_use(op)
    made = op.new_var(op.result_type(TileType | ViewType)) if op.syntax.results else None
    entry = made or (values.pop(0) if values else None)
    if type(entry) is Var and isinstance(entry.type, ViewType):
        op.emit(Effect(op.span, act, var=entry, **attrs))
    elif entry and isinstance(entry.type, TileType) and act is Act.POP:
        if made:
            op.emit(Alloc(op.span, made, Binding.LATER))
        sizes = [op.integer(name) for name in op.parts.values[:2]] if made and len(values) >= 2 else []
        op.emit(Effect(op.span, act, (entry, *sizes), **attrs))
    else:
        raise op.malformed("a tile or a view of a slot")
    return made


def _free(op: Op) -> None:
    op.emit(Effect(op.span, Act.FREE, **_queue_use(op)[1]))


def _set_quant(op: Op) -> None:
    op.emit(
        Effect(
            op.span, Act.SET_QUANT, op.operands(TileType if "vector" in op.name else object), queue=_count(op, "id", 0)
        )
    )


def _each(names: str, handler: Handler) -> dict[str, Handler]:
    return {f"pto.{name}": handler for name in names.split()}


HANDLERS: dict[str, Handler] = {
    **_each("set_flag set_flag_dyn record_event", partial(_flag, Act.SET_FLAG)),
    **_each("wait_flag wait_flag_dyn wait_event", partial(_flag, Act.WAIT_FLAG)),
    **_each("barrier barrier_sync", _barrier),
    **_each("get_buf get_buf_dyn", partial(_buffer_id, Act.GET_BUF)),
    **_each("rls_buf rls_buf_dyn", partial(_buffer_id, Act.RLS_BUF)),
    **_each("sync.set set_cross_block set_intra_block", partial(_signal, Act.SET_SIGNAL)),
    **_each("sync.wait wait_cross_block wait_intra_block", partial(_signal, Act.WAIT_SIGNAL)),
    **_each("aic_initialize_pipe aiv_initialize_pipe initialize_l2l_pipe initialize_l2g2l_pipe", _init_queue),
    **_each("tpush tpush_to_aiv tpush_to_aic", _push),
    **_each("tpop tpop_from_aic tpop_from_aiv", partial(_take_slot, Act.POP)),
    **_each("talloc talloc_to_aiv talloc_to_aic", partial(_take_slot, Act.CLAIM)),
    **_each("tfree tfree_from_aic tfree_from_aiv", _free),
    **_each("set_quant_scalar set_quant_vector", _set_quant),
    "pto.syncall": _syncall,
    "pto.fence.barrier_all": partial(_plain, Act.FENCE),
    "pto.cmo.cacheinvalid": partial(_plain, Act.CACHE_INVALID),
    "pto.reserve_buffer": _reserve_buffer,
    # Only the consumer's own address of a ring matters: it is the pop that fills the slot here.
    "pto.import_reserved_buffer": lambda op: Const(0, I32),
    "pto.declare_global": lambda op: op.new_var(op.result_type(ViewType)),
    # It tells the hardware where its signal counters are, and ours need no memory.
    "pto.set_ffts": lambda op: op.operands(object) and None,
}
