"""Conversion between element types."""

from __future__ import annotations

from collections.abc import Iterator

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Attr, Fault, Result, instruction
from ptoasm.isa.operands import In, Out, Tmp, everywhere
from ptoasm.isa.rules import ROW_MAJOR, either, scratch_holds
from ptoasm.machine.dtypes import DTYPES, ELEMENT_TYPES, F16, F32, I4X2, I8, I16, I32, Array, DType
from ptoasm.machine.rounding import convert
from ptoasm.machine.targets import A3, A5, CPU, REPEAT_BYTES, Target
from ptoasm.machine.tiles import Tile, Window, align_up, ceil_div


def _pairs(**targets: str) -> set[tuple[DType, DType]]:
    return {(DTYPES[source], DTYPES[target]) for source, names in targets.items() for target in names.split()}


CONVERTIBLE = (*ELEMENT_TYPES, I4X2)
_COMMON = _pairs(
    f32="f32 f16 bf16 i16 i32 i64",
    f16="f32 i32 i16 i8 ui8",
    bf16="f32 i32",
    i16="f16 f32",
    i32="f32 i16 i64",
    i64="f32 i32",
    i8="f16",
    ui8="f16",
)
PAIRS = {
    A3: _COMMON | _pairs(i32="f16", f16="i4x2", i4x2="f16"),
    A5: _COMMON
    | _pairs(
        f32="f8e4m3fn f8e5m2 hif8",
        f8e4m3fn="f32",
        f8e5m2="f32",
        hif8="f32",
        f16="hif8",
        bf16="f16 f4e2m1x2 f4e1m2x2",
        f4e2m1x2="bf16",
        f4e1m2x2="bf16",
        i8="i16 i32",
        ui8="ui16",
        i16="ui8 i32 ui32",
        i32="ui8 ui16",
        ui32="ui8 ui16 i16",
    ),
}
# Without scratch, a3 can keep the low bits for these pairs only, and saturates other integers.
A3_WRAPS = _pairs(f16="i8 ui8 i16", f32="i16", i32="i16", i64="i32")
# The routines that keep the low bits by way of a wider integer, so that infinity becomes -1 as in PyTorch.
WRAPS_THROUGH = {
    A3: {(F32, I16): I32, (F16, I16): I32, (F16, I8): I32},
    A5: {(F32, I16): I32, (F16, I16): I32, (F16, I8): I16},
}
# The pairs that a chip rounds to nearest, ties to even, under these modes too.
NEAREST_UNDER: dict[Target, dict[tuple[DType, DType], tuple[str, ...]]] = {
    A3: {(F16, I4X2): ("ODD", "NONE")},
    A5: dict.fromkeys(_pairs(f32="f8e4m3fn f8e5m2"), ("ROUND", "FLOOR", "CEIL", "TRUNC")),
}
MOST_REPEATS = 255

ROUNDING = Attr(
    "rmode",
    "RINT",
    ("RINT", "ROUND", "FLOOR", "CEIL", "TRUNC", "ODD", "NONE"),
    "#pto<round_mode {}>",
    True,
    ("round_mode", "mode"),
)
SATURATION = Attr("satmode", "ON", ("ON", "OFF"), "#pto<saturation_mode {}>", True, ("sat_mode", "saturation_mode"))


def _pair(call: Call) -> tuple[DType, DType]:
    return call.tile("src").dtype, call.tile("dst").dtype


def _legal_pair(call: Call) -> Iterator[Fault]:
    source, target = _pair(call)
    if call.target is not CPU and (source, target) not in PAIRS[call.target]:
        reach = [to for to in CONVERTIBLE if (source, to) in PAIRS[call.target]]
        help = f"{source} converts to {either(reach)}" if reach else None
        yield Fault("dtype", f"{call.target} cannot convert {source} to {target}", "dst", help)


def _uses_scratch(call: Call) -> bool:
    return call.target is A3 and call.attrs["satmode"] == "OFF" and _pair(call) in WRAPS_THROUGH[A3]


def _scratch_bytes(call: Call) -> int:
    """Scratch holds i32 values: a part of one row at a time, but for f32 the ragged ends of all rows at their pitch."""
    dst, lanes = call.tile("dst"), REPEAT_BYTES // 4
    if call.dtype is F16:
        width = min(dst.cols, lanes)
        return max(align_up(4 * width, 32), 128 + align_up(2 * width, 32) if dst.dtype is I8 else 0)
    repeats, rest = divmod(dst.cols, lanes)
    ends = 4 * (min(dst.rows, MOST_REPEATS) - 1) * call.tile("src").type.cols + align_up(4 * rest, 32)
    return max(REPEAT_BYTES * min(repeats, MOST_REPEATS), ends if rest else 0)


def _wider_step(call: Call) -> DType | None:
    """The integer type that a cast without saturation passes through. a5 has that routine for unbroken rows only."""
    tiles = call.tile("src"), call.tile("dst")
    unbroken = all(tile.type.rows == 1 for tile in tiles) or all(
        tile.type.valid_cols == tile.type.cols == tile.cols for tile in tiles
    )
    taken = "tmp" in call.args if call.target is A3 else unbroken
    return WRAPS_THROUGH.get(call.target, {}).get(_pair(call)) if taken else None


def _same_values(call: Call, tile: Tile) -> Window:
    """As many values as dst takes, where an element of either may be a pair."""
    dst = call.tile("dst")
    return tile.window(dst.rows, ceil_div(dst.cols * dst.dtype.lanes, tile.dtype.lanes))


@instruction(
    In("src", _same_values, aligned=True),
    Tmp(_uses_scratch),
    Out(own_type=True),
    dtypes=everywhere(CONVERTIBLE),
    attrs=(ROUNDING, SATURATION),
    rules=(_legal_pair, *ROW_MAJOR),
    checks=(scratch_holds(_scratch_bytes),),
    cost=cost.CONVERT,
    follows=Result.like("src"),
    example="""\
.arg %x : !pto.tile<8x32xf32>
%halves = tcvt %x {rmode = ROUND} : vec f16[8, 32]
""",
)
def tcvt(src: Array, *, rmode: str, satmode: str, call: Call) -> Array:
    """dst = src in the type of dst. ROUND takes ties away from zero; f32 to f32 rounds to a whole number; fp8 ignores the mode"""
    source, target = pair = _pair(call)
    if rmode in NEAREST_UNDER.get(call.target, {}).get(pair, ()):
        rmode = "RINT"
    if satmode == "OFF" and (wider := _wider_step(call)):
        src, source = convert(src, source, wider, rmode, saturate=call.target is A3), wider
    can_wrap = call.target is not A3 or target.is_float or pair in A3_WRAPS or "tmp" in call.args
    converted = convert(src, source, target, rmode, saturate=satmode == "ON" or not can_wrap)
    return converted if source.lanes == 1 else converted[:, : call.tile("dst").cols]
