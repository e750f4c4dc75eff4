"""Reads the operations of a convolution. They take their settings from the `config` of the tile that they name."""

from __future__ import annotations

import re
import struct
from functools import partial
from typing import Any

from ptoasm.isa import TABLE
from ptoasm.isa.effects.convolution import MARGINS, REGISTER_EFFECTS, SET_FMATRIX, SET_PADDING
from ptoasm.isa.effects.entry import EffectEntry
from ptoasm.isa.match import resolve_attrs
from ptoasm.machine.dtypes import F64
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Const, Expr, index, name_of, tile_type
from ptoasm.program.statements import Effect, Instr
from ptoasm.source.diagnostics import error, nearest
from ptoasm.text.ir.read.reader import Handler, Op
from ptoasm.text.ir.spelling import CONV_CONFIG
from ptoasm.text.ir.syntax import number

Config = dict[str, Any]
# Each mode, as the attribute `registers` of `timg2col`.
_MODES = {"a_manual": "a", "b_manual": "b", "a_auto": "load_a", "b_auto": "load_b"}


def _setting(op: Op, key: str, text: str) -> Any:
    if key == "pad_list" and re.fullmatch(r"\d{1,9}(\s*x\s*\d{1,9}){3}", text):
        return tuple(map(int, text.split("x")))
    if key == "transpose" and text in ("true", "false"):
        return text == "true"
    if key == "pad_value" and (
        found := re.fullmatch(r"(0x[\dA-Fa-f]{1,16}|-?\d[\d.]*(?:[eE][-+]?\d+)?)\s*(?::\s*(\w+))?", text)
    ):
        is_bits = found[1].startswith("0x") and found[2] == "f32" and len(found[1]) <= 10
        return struct.unpack("<f", int(found[1], 16).to_bytes(4, "little"))[0] if is_bits else number(found[1], op.span)
    if type(CONV_CONFIG[key]) is int and re.fullmatch(r"\d{1,9}", text):
        return int(text)
    raise error("syntax", f"`{text}` is no value for `{key}`", op.span)


def note_config(op: Op, tile: Expr) -> None:
    """Keeps the `config` of the operation that makes a tile."""
    config = dict(CONV_CONFIG)
    for part in filter(str.strip, str(op.parts.attrs.get("config") or "").split(",")):
        key, _, text = map(str.strip, part.partition("="))
        if key not in config:
            raise error("name", f"a `conv_tile_config` has no key `{key}`", op.span, nearest(key, config))
        config[key] = _setting(op, key, text)
    op.reader.conv_configs[tile] = config


def _config(op: Op, tile: Expr) -> Config:
    """A tile that comes out of a loop or a choice has the settings that all tiles of its type share."""
    known = op.reader.conv_configs
    found = [known[tile]] if tile in known else [config for other, config in known.items() if other.type == tile.type]
    if not tile_type(tile).conv:
        raise error("dtype", f"`{op.name}` needs a `!pto.conv_tile_buf`, which `{name_of(tile)}` is not", op.span)
    if not found or any(config != found[0] for config in found):
        message = f"ptoasm cannot tell which `config` `{name_of(tile)}` has"
        raise error("unsupported", message, op.span, "name the result of `alloc_tile` itself")
    return found[0]


def _registers(op: Op, *modes: str) -> str:
    if (mode := op.parts.attrs.get("fmatrixMode", "a_manual")) not in modes:
        raise error("name", f"`{op.name}` has no mode `{mode}`", op.span, f"it takes {', '.join(modes)}")
    return _MODES[mode]


def _refuse(op: Op, config: Config, *keys: str) -> None:
    for key in keys:
        if config[key] != CONV_CONFIG[key]:
            raise error("unsupported", f"ptoasm does not run `{op.name}` with `{key}={config[key]}`", op.span)


def _set_register(entry: EffectEntry, op: Op) -> None:
    _emit_register(entry, op, _config(op, *op.operands(TileType)), _registers(op, "a_manual", "b_manual"))


def _emit_register(entry: EffectEntry, op: Op, config: Config, registers: str) -> None:
    parts: dict[str, Any] = {}
    if entry is SET_FMATRIX:
        sizes = {"height": config["fmap_h"], "width": config["fmap_w"], **dict(zip(MARGINS, config["pad_list"]))}
        parts = {name: index(size) for name, size in sizes.items()}
    elif entry is SET_PADDING:
        parts["value"] = Const(float(config["pad_value"]), F64)
    else:
        _refuse(op, config, "repeat_time", "dst_mposition")
        parts["stride"] = config["dst_stride"]
    op.emit(Effect(op.span, entry, registers=registers, **parts))


def _timg2col(op: Op) -> None:
    dst, src, *_ = op.operands(TileType, TileType, more=int)
    given, config = op.segments("dst", "src", "pos_m", "pos_k"), _config(op, src)
    row, col = (op.integer(given[key][0]) if given.get(key) else index(0) for key in ("pos_m", "pos_k"))
    attrs = {name: (config[f"{name}_h"], config[f"{name}_w"]) for name in ("filter", "stride", "dilation")}
    attrs |= {"channels": config["channel_size"] * (config["channel_size"] != tile_type(src).cols)}
    _refuse(op, config, "transpose")
    registers = _registers(op, *_MODES)
    if registers.startswith("load"):
        for entry in REGISTER_EFFECTS:
            _emit_register(entry, op, config, registers[-1])
    form = TABLE["timg2col"][0]
    settings = resolve_attrs(form, {**attrs, "registers": registers[-1]}, op.span)
    op.emit(Instr(op.span, form, {"src": src, "row": row, "col": col, "dst": dst}, settings))


HANDLERS: dict[str, Handler] = {
    "pto.timg2col": _timg2col,
    **{f"pto.{entry.name}": partial(_set_register, entry) for entry in REGISTER_EFFECTS},
}
