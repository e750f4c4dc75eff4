"""Writes flags, barriers, signals and the other effects that need no queue."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ptoasm.machine.dtypes import BOOL, F32, I32, I64, INDEX
from ptoasm.machine.targets import A5, EVENT_IDS, MX_ADDRESS_RATIO, Pipe
from ptoasm.program.nodes import Act, Binding, Effect
from ptoasm.text.ir.read.effects import OPERATION_PIPES
from ptoasm.text.ir.write.builder import Piece, quoted
from ptoasm.text.ir.write.variables import Variables

Writer = Callable[[Variables, Effect], None]


def _pipe(pipe: Pipe) -> str:
    return f"<PIPE_{pipe.name}>"


def _set_validshape(out: Variables, effect: Effect) -> None:
    rows, cols = out.indices(effect.args[1:])
    out.change(effect.args[0], lambda tile: out.resize(tile, rows, cols))


def _tassign(out: Variables, effect: Effect) -> None:
    address = out.scalar(effect.args[1], INDEX)
    out.change(effect.args[0], lambda tile: out.move(tile, address))


def _scale_address(out: Variables, effect: Effect) -> None:
    data, scale = effect.args
    address = out.compute("div", out.address(out.evaluate(data)), out.constant(MX_ADDRESS_RATIO))
    is_placed = any(out.census.allocs[root].binding is Binding.AUTOMATIC for root in out.census.allocs.keys() & {scale})
    if is_placed and out.evaluate(scale).address is not address:
        raise out.refusal(
            "the scale tile is filled at one address, and the chip looks for it at another",
            "give the data tile one fixed address, or bind the scale tile with `tassign`",
        )
    out.change(scale, lambda tile: out.move(tile, address))


def _set_element(out: Variables, effect: Effect) -> None:
    array, position, value = effect.args
    out.set_cell(out.cell(array, position), value)


def _assert(out: Variables, effect: Effect) -> None:
    fails = out.compute("xor", out.scalar(effect.args[0]), out.constant(1, BOOL))
    if fails.constant is None:
        with out.region(out.add("scf.if ", fails)):
            out.effect("pto.trap")
    elif fails.constant:
        out.effect("pto.trap")


def _print(out: Variables, effect: Effect) -> None:
    value = out.scalar(effect.args[0])
    value = out.cast(value, F32 if value.dtype.is_float else I64 if value.type in (INDEX, BOOL) else value.dtype)
    out.effect(f"pto.print ins({quoted(effect.attrs['format'])}, ", value, f" : {value.type_text})")


def _flag(out: Variables, effect: Effect) -> None:
    number, pipes = (
        out.scalar(effect.args[0], INDEX),
        f"{_pipe(effect.attrs['source'])}, {_pipe(effect.attrs['target'])}",
    )
    if number.constant in range(EVENT_IDS):
        out.effect(f"pto.{effect.act}[{pipes}, <EVENT_ID{number.constant}>]")
    else:
        out.effect(f"pto.{effect.act}_dyn[{pipes}, ", number, "]")


def _buffer_id(out: Variables, effect: Effect) -> None:
    pipe, number = effect.attrs["pipe"], out.scalar(effect.args[0], INDEX)
    word = next((word for word, its_pipe in OPERATION_PIPES.items() if its_pipe is pipe), None)
    if word is None:
        raise out.refusal(f"PTO IR has no buffer ids on pipe {pipe.name}", "order that pipe with flags")
    name, which = (f"{effect.act}_dyn", number) if number.constant is None else (effect.act, str(number.constant))
    out.effect(f"pto.{name}[#pto.pipe_event_type<{word}>, ", which, f", {effect.attrs['mode']}]")


def _signal(out: Variables, effect: Effect) -> None:
    verb, pipe, is_intra = (
        "set" if effect.act is Act.SET_SIGNAL else "wait",
        effect.attrs["pipe"],
        effect.attrs["intra"],
    )
    on_a5 = out.census.flow.program.target is A5
    if (on_a5 or is_intra) and (pipe is Pipe.M or (pipe is Pipe.S and not (on_a5 and is_intra))):
        help = "use the pipe that moves the data: MTE1, MTE2, MTE3, FIX or V"
        raise out.refusal(f"the official compiler has no such signal on pipe {pipe.name}", help)
    number = out.scalar(effect.args[0], I32 if is_intra else INDEX)
    which: list[Piece] = [number, " : i32" * is_intra] if number.constant is None else [str(number.constant)]
    out.effect(f"pto.{f'{verb}_intra_block' if is_intra else f'sync.{verb}'} {_pipe(pipe)}, ", *which)


def _plain(text: str, out: Variables, effect: Effect) -> None:
    out.effect(text.format(**{key: getattr(value, "name", value) for key, value in effect.attrs.items()}))


WRITERS: dict[Act, Writer] = {
    Act.SET_VALIDSHAPE: _set_validshape,
    Act.TASSIGN: _tassign,
    Act.TGET_SCALE_ADDR: _scale_address,
    Act.SET_ELEMENT: _set_element,
    Act.ASSERT: _assert,
    Act.PRINT: _print,
    **dict.fromkeys((Act.SET_FLAG, Act.WAIT_FLAG), _flag),
    **dict.fromkeys((Act.GET_BUF, Act.RLS_BUF), _buffer_id),
    **dict.fromkeys((Act.SET_SIGNAL, Act.WAIT_SIGNAL), _signal),
    Act.BARRIER: partial(_plain, "pto.barrier <PIPE_{pipe}>"),
    Act.FENCE: partial(_plain, "pto.fence.barrier_all #pto.fence_scope<gm>"),
    Act.CACHE_INVALID: partial(_plain, "pto.cmo.cacheinvalid all #pto.address_space<gm>"),
    Act.SYNCALL: partial(
        _plain, "pto.syncall() mode = #pto.sync_all_mode<hard>, core_type = #pto.sync_core_type<{cores}>"
    ),
}
