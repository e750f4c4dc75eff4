"""Prints the statements that are not in the instruction table: bookkeeping, synchronisation and queues."""

from __future__ import annotations

from collections.abc import Sequence

from ptoasm.program.nodes import Act, Const, Effect, Expr
from ptoasm.text.assembly.read.effects import MEETING_CORES, TRAP_MESSAGE
from ptoasm.text.assembly.read.queues import WAYS, usual_slots
from ptoasm.text.assembly.write.expressions import ExpressionPrinter
from ptoasm.text.assembly.write.names import quoted
from ptoasm.text.assembly.write.tiles import braces

_MEETING_WORDS = {cores: word for word, cores in MEETING_CORES.items()}


def effect_text(effect: Effect, args: Sequence[Expr], text: ExpressionPrinter) -> str:
    """`args` are the effect's arguments, resolved."""
    attrs, act, listed = effect.attrs, effect.act, text.listed(args)
    queue = braces(f"{word} = {attrs[key]}" for word, key in (("id", "queue"), ("split", "split")) if attrs.get(key))
    match act:
        case Act.SET_VALIDSHAPE:
            return f"set_validshape {listed}"
        case Act.TASSIGN:
            return f"tassign {text(args[0])}, {text.address(args[1])}"
        case Act.TGET_SCALE_ADDR:
            return f"{text(args[1])} = tget_scale_addr {text(args[0])}"
        case Act.SET_ELEMENT:
            return f"let {text.indexed(args[0], args[1:2])} = {text(args[2])}"
        case Act.ASSERT:
            traps = attrs["message"] == TRAP_MESSAGE and type(args[0]) is Const and not args[0].value
            return "trap" if traps else f"assert {listed}, {quoted(attrs['message'])}"
        case Act.PRINT:
            return f"print {quoted(attrs['format'])}, {listed}"
        case Act.SET_FLAG | Act.WAIT_FLAG:
            return f"{act} {attrs['source'].name}, {attrs['target'].name}, {listed}"
        case Act.BARRIER:
            return f"barrier {attrs['pipe'].name}"
        case Act.FENCE:
            return "fence"
        case Act.CACHE_INVALID:
            return "cacheinvalid"
        case Act.GET_BUF | Act.RLS_BUF:
            return f"{act} {attrs['pipe'].name}, {listed}{braces(['mode = 1'] * attrs['mode'])}"
        case Act.SET_SIGNAL | Act.WAIT_SIGNAL:
            return f"{act.replace('signal', 'intra_block') if attrs['intra'] else act} {attrs['pipe'].name}, {listed}"
        case Act.SYNCALL:
            return f"syncall {_MEETING_WORDS[attrs['cores']]}"
        case Act.INIT_QUEUE:
            return "init_queue" + braces(_queue_settings(effect, args, text))
        case Act.CLAIM | Act.POP:
            entry, sizes = text(effect.var or args[0]), text.listed(args[1:])
            return f"{entry} = {'talloc' if act is Act.CLAIM else 'tpop'} {sizes}".rstrip() + queue
        case Act.PUSH:
            return f"tpush {listed}{queue}"
        case Act.FREE:
            return f"tfree{queue}"
        case Act.SET_QUANT:
            return f"set_quant {listed}{queue}"


def _queue_settings(effect: Effect, args: Sequence[Expr], text: ExpressionPrinter) -> list[str]:
    attrs = effect.attrs
    usual = {"slot_size": None, "slots": usual_slots(attrs["directions"]), "local_slots": attrs["slots"]}
    return [
        *[f"id = {attrs['queue']}"] * bool(attrs["queue"]),
        *(f"{way} = {text.address(args[bit])}" for bit, way in enumerate(WAYS) if attrs["directions"] >> bit & 1),
        *(f"{key} = {attrs[key]}" for key, value in usual.items() if attrs[key] != value),
        *(f"ring = {text(ring)}" for ring in args[2:]),
        *["relu"] * attrs["relu"],
    ]
