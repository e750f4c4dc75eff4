"""MLIR's spellings of types and attribute values, which PTO IR and the manual's assembly share."""

from __future__ import annotations

import re
from functools import lru_cache

from ptoasm.machine.convolution import VIEW_LAYOUT_OF, conv_tile
from ptoasm.machine.dtypes import DTYPES, DType
from ptoasm.machine.registers import (
    BF16X2,
    MOST_LANES,
    POINTER_SPACES,
    REGISTER_BYTES,
    AlignType,
    ChipPointerType,
    MaskType,
    RegisterType,
)
from ptoasm.machine.targets import TILE_SPACES, Pipe, Space, Target
from ptoasm.machine.tiles import Layout, Pad, TileType, usual_tile
from ptoasm.program.types import ArrayType, OpaqueType, PointerType, Type, ViewType
from ptoasm.source import limits
from ptoasm.source.diagnostics import error, nearest
from ptoasm.source.text import Span

# Each layout's `blayout` and `slayout`.
LAYOUT_WORDS = {
    Layout.ND: ("row_major", "none_box"),
    Layout.DN: ("col_major", "none_box"),
    Layout.NZ: ("col_major", "row_major"),
    Layout.ZN: ("row_major", "col_major"),
    Layout.ZZ: ("row_major", "row_major"),
    Layout.NN: ("col_major", "col_major"),
}
_LAYOUTS = {words: layout for layout, words in LAYOUT_WORDS.items()}
_TILE_KEYS = (
    "loc",
    "dtype",
    "rows",
    "cols",
    "v_row",
    "v_col",
    "valid",
    "blayout",
    "slayout",
    "fractal",
    "pad",
    "compact",
)
_PADS = {**{str(n): pad for n, pad in enumerate(Pad)}, **{str(pad): pad for pad in Pad}, "null": Pad.NONE}
_COMPACT = {"0": 0, "1": 1, "2": 2, "null": 0, "normal": 1, "row_plus_one": 2}


class BadType(ValueError):
    """A type's text is wrong. The arguments are a message and, perhaps, help."""


def split_list(text: str) -> list[str]:
    """The parts of a list, cut at the commas outside angle brackets."""
    parts, depth, start = [], 0, 0
    for match in re.finditer("[<>,]", text):
        depth += (match[0] == "<") - (match[0] == ">")
        if match[0] == "," and not depth:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


def attribute_word(text: str) -> str:
    """The value in `#pto<cmp lt>`, `#pto.layout<nd>` or `<PIPE_V>`."""
    inside = text.partition("<")[2].removesuffix(">").strip()
    return inside if "=" in inside or not inside else inside.split()[-1]


def pipe_named(word: str, span: Span) -> Pipe:
    name = word.upper().removeprefix("PIPE_")
    if name not in Pipe.__members__:
        raise error("name", f"there is no pipe `{word}`", span.find(word), nearest(name, Pipe.__members__))
    return Pipe[name]


def read_type(text: str, target: Target, span: Span) -> Type:
    try:
        return _type(text, target)
    except BadType as problem:
        raise error("syntax", problem.args[0], span, *problem.args[1:]) from None


def element_type(word: str) -> DType:
    if word.lower() not in DTYPES:
        raise BadType(f"there is no element type `{word}`", nearest(word, {dtype.name for dtype in DTYPES.values()}))
    return DTYPES[word.lower()]


def dimensions(text: str) -> tuple[list[int | None], DType]:
    """`16x?xf32` as its sizes and its element type."""
    match = re.fullmatch(r"((?:(?:\d+|\?)\s*x\s*)*)(.*)", text.strip(), re.S | re.I)
    assert match
    return [_size(word) for word in re.findall(r"\d+|\?", match[1])], element_type(match[2])


def _size(word: str) -> int | None:
    if word in ("?", "-1"):
        return None
    if not re.fullmatch(r"[0-9]{1,18}", word):
        raise BadType(f"`{word[:40]}` is not a size")
    return int(word)


@lru_cache(maxsize=1 << 14)
def _type(text: str, target: Target) -> Type:
    name, _, body = text.removesuffix(">").partition("<")
    parts = split_list(re.sub(r"//.*", "", body))
    match name.lower().removeprefix("!pto."):
        case "tile_buf":
            return _tile(parts, target)
        case "conv_tile_buf":
            return _conv_tile(parts)
        case "tile":
            return _manual_tile(parts, target)
        case "multi_tile_buf":
            inner = _type(parts[0], target) if parts[0].startswith("!") else _tile(parts[:-1], target)
            return _array(inner, _size(parts[-1].rpartition("=")[2].strip()), limits.TILE_ARRAY)
        case "ptr":
            return _pointer(parts)
        case "vreg" | "vmi.vreg":
            return _register(parts[0], virtual="vmi" in name)
        case "mask" if parts[0] in ("b8", "b16", "b32"):
            return MaskType(8 * REGISTER_BYTES // int(parts[0][1:]))
        case "mask" | "vmi.mask":
            if "vmi" not in name or not (lanes := re.fullmatch(r"(\d+)(\s*x\s*(pred|b8|b16|b32))?", parts[0])):
                raise BadType("a mask is `!pto.mask<b8>`, `<b16>` or `<b32>`, or as in `!pto.vmi.mask<64xpred>`")
            return MaskType(_lanes(lanes[1]), virtual=True)
        case "align":
            return AlignType()
        case "tensor_view" | "partition_tensor_view" | "tile_view" | "memref":
            sizes, dtype = dimensions(parts[0])
            return ViewType(dtype, len(sizes))
        case "local_array":
            sizes, dtype = dimensions(parts[0])
            kind: Type = dtype
            room = limits.LOCAL_ARRAY
            for size in reversed(sizes):
                kind = _array(kind, size, room)
                room //= size or 1
            return kind
        case "eventid_array":
            return _array(DTYPES["index"], _size(parts[0]), limits.LOCAL_ARRAY)
    return OpaqueType(name) if body or name.startswith("!") else element_type(name)


def _micro_element(word: str) -> DType:
    return BF16X2 if word == BF16X2.ir else element_type(word)


def _pointer(parts: list[str]) -> PointerType | ChipPointerType:
    word = "gm" if len(parts) == 1 else attribute_word(parts[1]) if "<" in parts[1] else parts[1]
    space = POINTER_SPACES.get(word) or _space(word)
    dtype = _micro_element(parts[0])
    return PointerType(dtype) if space is Space.GM else ChipPointerType(dtype, space, parts[0].startswith("si"))


def _lanes(word: str) -> int:
    if not 0 < (lanes := _size(word) or 0) <= MOST_LANES:
        raise BadType(f"a register has from 1 to {MOST_LANES:,} lanes")
    return lanes


def _register(text: str, *, virtual: bool) -> RegisterType:
    count, _, element = (part.strip() for part in text.partition("x"))
    dtype = _micro_element(element)
    kind = RegisterType(dtype, _lanes(count), virtual, element.startswith("si"))
    if not virtual and kind.nbytes != REGISTER_BYTES:
        raise BadType(f"a register has {REGISTER_BYTES} bytes, so {REGISTER_BYTES // dtype.size} lanes of {dtype}")
    return kind


def _array(element: Type, length: int | None, most: int) -> ArrayType:
    if not length or length > most:
        raise BadType(f"an array here has from 1 to {most} elements")
    return ArrayType(element, length)


def _space(word: str) -> Space:
    word = attribute_word(word) if "<" in word else word.lower()
    if word not in TILE_SPACES:
        raise BadType(f"there is no space `{word}`", nearest(word, TILE_SPACES))
    return Space(word)


def _shape(text: str) -> tuple[int, int, DType]:
    sizes, dtype = dimensions(text)
    if len(sizes) != 2 or not all(sizes):
        raise BadType(f"a tile has two fixed sizes above 0, as in `16x64xf32`, not `{text}`")
    return sizes[0] or 0, sizes[1] or 0, dtype


def _conv_tile(parts: list[str]) -> TileType | OpaqueType:
    """The type is opaque, and so `unsupported`, with three dimensions or a smaller valid shape."""
    plain = [part for part in parts if "=" not in part]
    keys = {key.strip(): value.strip() for key, equals, value in (part.partition("=") for part in parts) if equals}
    if len(plain) != 2 or _space(plain[0]) is not Space.MAT or "layout" not in keys:
        raise BadType("write `!pto.conv_tile_buf<mat, 1x2x7x7x16xf16, layout=#pto.conv_layout<nc1hwc0>>`")
    (sizes, dtype), word = dimensions(plain[1]), attribute_word(keys["layout"])
    layout = next((layout for layout, name in VIEW_LAYOUT_OF.items() if name == word), None)
    if layout is None or keys.keys() - {"layout", "buffer_size"}:
        return OpaqueType(f"!pto.conv_tile_buf<{', '.join(parts)}>")
    if not all(sizes) or len(sizes) not in ((5,) if layout is Layout.NZ else (4, 5)):
        raise BadType("a feature map has five fixed sizes above 0, and weights have four or five")
    return conv_tile(dtype, tuple(size or 0 for size in sizes), layout)


def _manual_tile(parts: list[str], target: Target) -> TileType:
    if any("=" in part for part in parts):
        return _tile(parts, target)
    rows, cols, dtype = _shape(parts[-1])
    return usual_tile(_space(parts[0]) if len(parts) > 1 else Space.VEC, dtype, rows, cols, target)


def _tile(parts: list[str], target: Target) -> TileType:
    plain = [part.strip('"') for part in parts if "=" not in part]
    keys = {
        key.strip(): value.strip().strip('"')
        for key, equals, value in (part.partition("=") for part in parts)
        if equals
    }
    for key in keys:
        if key not in _TILE_KEYS:
            raise BadType(f"a tile type has no key `{key}`", nearest(key, _TILE_KEYS))
    if len(plain) == 2:
        space, (rows, cols, dtype) = _space(plain[0]), _shape(plain[1])
    elif not plain and {"loc", "dtype", "rows", "cols"} <= keys.keys():
        space, (rows, cols, dtype) = _space(keys["loc"]), _shape(f"{keys['rows']}x{keys['cols']}x{keys['dtype']}")
    else:
        raise BadType("a tile type needs a space, a shape and an element type", "write `!pto.tile_buf<vec, 16x64xf32>`")
    valid = (
        keys["valid"].replace(" ", "").split("x")
        if "valid" in keys
        else [keys.get("v_row", str(rows)), keys.get("v_col", str(cols))]
    )
    words = (keys.get("blayout", "row_major"), keys.get("slayout", "none_box"))
    if (
        words not in _LAYOUTS
        or len(valid) != 2
        or keys.get("pad", "0") not in _PADS
        or keys.get("compact", "0") not in _COMPACT
    ):
        raise BadType("this tile type has a `valid`, `blayout`, `slayout`, `pad` or `compact` that does not exist")
    layout = _LAYOUTS[words]
    if space is Space.LEFT and layout in (Layout.NZ, Layout.ZZ):
        # The official compiler, too, goes by the target and not by what is written.
        layout = usual_tile(space, dtype, rows, cols, target).layout
    fractal = _size(keys.get("fractal", "512")) or 512
    return TileType(
        space,
        dtype,
        rows,
        cols,
        _size(valid[0]),
        _size(valid[1]),
        layout,
        fractal,
        _PADS[keys.get("pad", "0")],
        _COMPACT[keys.get("compact", "0")],
    )
