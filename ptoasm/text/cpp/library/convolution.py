"""The calls of `include/convolution.h`, as `timg2col` and the effects on its registers."""

from __future__ import annotations

from collections.abc import Callable

from ptoasm.isa import TABLE
from ptoasm.isa.effects.convolution import MARGINS, SET_FMATRIX, SET_PADDING, SET_REPEAT
from ptoasm.isa.match import resolve_attrs
from ptoasm.program.expressions import Const, tile_type
from ptoasm.program.statements import Instr
from ptoasm.text.cpp.evaluate import tiles
from ptoasm.text.cpp.evaluate.values import Value
from ptoasm.text.cpp.library.call import Call

# The settings that the header passes to `timg2col`, each with the value that a new tile has.
_FIXED = {
    **{f"{name} {axis}": 1 for name in ("filter", "stride", "dilation") for axis in ("height", "width")},
    "channel size": 0,
}


def _registers(call: Call, position: int = 0) -> str:
    return "b" if call.constant(position, "the mode") else "a"


def _set_geometry(call: Call) -> None:
    sizes = {name: call.integer(at) for at, name in enumerate(("height", "width", *MARGINS), 1)}
    call.effect(SET_FMATRIX, registers=_registers(call), **sizes)


def _note_setting(call: Call) -> None:
    value = call.number(2)
    key = call.node.arguments[0].type.plain, call.constant(1, "")
    call.ev.map_settings.setdefault(key, set()).add(value.value if type(value) is Const else None)


def _setting(call: Call, position: int, name: str) -> int:
    """A tile that is set up in a loop, or picked at run time, has the setting that all of its type are given."""
    if type(own := call.number(5 + position)) is Const:
        return int(own.value)
    value, *others = call.ev.map_settings.get((call.node.arguments[1].type.plain, position), [_FIXED[name]])
    if value is None or others:
        raise call.ev.unsupported(f"ptoasm needs the {name} of a convolution to be a constant")
    return int(value)


def _timg2col(call: Call) -> None:
    *window, channels = (_setting(call, position, name) for position, name in enumerate(_FIXED))
    form, span, source = TABLE["timg2col"][0], call.ev.span, call.tile(1)
    attrs = {
        **dict(zip(("filter", "stride", "dilation"), zip(window[::2], window[1::2]))),
        "channels": 0 if channels == tile_type(source).cols else channels,
        "registers": _registers(call, 4),
    }
    tiles.pack(call.ev, call.tile(0))
    operands = {"src": source, "row": call.integer(2), "col": call.integer(3), "dst": call.tile(0)}
    call.ev.builder.emit(Instr(span, form, operands, resolve_attrs(form, attrs, span)))


FUNCTIONS: dict[str, Callable[[Call], Value]] = {
    "note_setting": _note_setting,
    "timg2col": _timg2col,
    "set_fmatrix": _set_geometry,
    "set_img2col_padding": lambda call: call.effect(SET_PADDING, registers=_registers(call), value=call.number(1)),
    "set_img2col_rpt": lambda call: call.effect(
        SET_REPEAT, registers=_registers(call), stride=call.constant(1, "the stride of the result")
    ),
}
