"""Gathers and scatters within UB."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ptoasm.isa.call import Call
from ptoasm.isa.entry import Attr, Fault, Form, Result, instruction
from ptoasm.isa.operands import (
    ANY,
    FLOATS,
    INT64S,
    INTEGERS,
    WIDE_SET,
    In,
    Out,
    Scalar,
    Tmp,
    flat,
    on,
    over,
    own,
    shaped_like,
    sized,
    whole,
)
from ptoasm.isa.rules import ROW_MAJOR, ref, row_major, scratch_holds
from ptoasm.isa.tiles.fill import COMPARISONS
from ptoasm.isa.tiles.storage import Report, runs_fit, same_size, stray_indices
from ptoasm.machine.dtypes import ELEMENT_TYPES, I32, UI32, Array
from ptoasm.machine.targets import A3, BLOCK_BYTES, CPU, Pipe
from ptoasm.machine.tiles import Tile, Window, ceil_div

GATHERED = on(sized(WIDE_SET, 2, 4), ELEMENT_TYPES)
SCATTERED = on(WIDE_SET, (*WIDE_SET, *INT64S))
INDEX_TYPES = sized(INTEGERS, 2, 4)
WORDS = (I32, UI32)

# A pattern reads from the right, and repeats.
PATTERNS = {
    "P0101": slice(0, None, 2),
    "P1010": slice(1, None, 2),
    "P0001": slice(0, None, 4),
    "P0010": slice(1, None, 4),
    "P0100": slice(2, None, 4),
    "P1000": slice(3, None, 4),
    "P1111": slice(0, None, 1),
}
BY_PATTERN = (
    Attr("maskPattern", None, tuple(PATTERNS), "#pto.mask_pattern<{}>", True, ("pattern", "mask_pattern"), True),
    Attr("axis", "row", ("row", "col"), '"{}"'),
)


def _unsigned(indices: Array) -> Array:
    return indices.view(f"u{indices.itemsize}")


def _chosen(call: Call) -> tuple[slice, slice]:
    pattern = PATTERNS[call.attrs["maskPattern"]]
    return (slice(None), pattern) if call.attrs["axis"] == "row" else (pattern, slice(None))


def _kept(call: Call, tile: Tile) -> Window:
    """The chosen columns of all rows follow each other without a gap, whatever the destination's width."""
    src, (down, across) = call.tile("src"), _chosen(call)
    rows, cols = len(range(src.rows)[down]), len(range(src.cols)[across])
    if call.attrs["axis"] == "col" or cols == tile.type.cols or (rows == 1 and cols < tile.type.cols):
        return tile.window(rows, cols)
    return tile.flat(rows * cols) if rows * cols else tile.window(0, 0)


@instruction(
    In("src", own, form=Form.RAW, aligned=True),
    Out(window=_kept, own_type=True),
    name="tgather",
    dtypes=GATHERED,
    attrs=BY_PATTERN,
    rules=(*ROW_MAJOR, same_size),
    checks=(runs_fit("dst"),),
    generic=("src", "dst"),
    example="""\
.arg %pairs : !pto.tile<8x32xf32>
%odd = tgather %pairs {maskPattern = P1010} : vec f32[8, 16]
""",
)
def _gather_by_pattern(src: Array, *, call: Call) -> Array:
    """dst = the columns of src that the pattern picks, packed without gaps; with `axis = col`, the rows"""
    window = call.window("dst")
    return src[_chosen(call)].copy().view(window.tile.dtype.numpy).reshape(window.rows, window.cols)


def _wide_indices_on_a3(call: Call) -> Iterator[Fault]:
    if call.target is A3 and (dtype := call.tile("indices").dtype).size != 4:
        yield Fault("dtype", f"on a3 `tgather` takes 32-bit indices, but {ref('indices')} is {dtype}", "indices")


def _byte_offsets_size(call: Call) -> int:
    """For 2-byte elements a3 keeps the indices in scratch as byte offsets."""
    dst = call.tile("dst")
    return dst.rows * dst.cols * 4 if call.dtype.size == 2 else 0


@instruction(
    In("src", flat, form=Form.RAW),
    In("indices", own_type=INDEX_TYPES),
    Tmp(supply=shaped_like("indices")),
    Out(),
    dtypes=GATHERED,
    rules=(*ROW_MAJOR, _wide_indices_on_a3),
    checks=(scratch_holds(_byte_offsets_size),),
    result=Result.like("indices"),
    generic=("src", "dst", "indices", "tmp"),
    example="""\
.arg %row : !pto.tile<1x64xf32>
.tile %backwards : vec i32[1, 64]
%backwards = tci 63 {descending}
%reversed = tgather %row, %backwards
""",
)
def tgather(src: Array, indices: Array, *, report: Report) -> Array:
    """dst[i, j] = the element of src at storage position indices[i, j]"""
    positions = _unsigned(indices)
    picked = np.take(src, positions, mode="clip")
    if positions.max() >= src.size:
        stray = positions >= src.size
        # The chip just reads other bytes of UB, and kernels rely on that for lanes that they discard.
        report(stray_indices("indices", indices, stray, f"the {src.size} elements of {ref('src')}", "warning"))
        picked[stray] = 0
    return picked


def _order_of_integers(call: Call) -> Iterator[Fault]:
    if call.target is A3 and call.dtype is I32 and call.attrs["cmpMode"] != "eq":
        yield Fault("dtype", "on a3 `tgather` compares i32 for equality only", "src", "convert to f32 first")


@instruction(
    In("src", own),
    Scalar("k"),
    Tmp(supply=shaped_like("src")),
    Out(window=lambda call, tile: tile.window(call.tile("src").rows, tile.cols), own_type=WORDS),
    Out("count", lambda call, tile: tile.flat(call.tile("src").rows), own_type=WORDS),
    name="tgather",
    dtypes=on((*FLOATS, I32), (*FLOATS, *INTEGERS)),
    attrs=(
        Attr("cmpMode", "eq", ("eq", "gt"), "#pto<cmp {}>", aliases=("cmp", "mode")),
        Attr("offset", 0, spelling="{} : i32"),
    ),
    rules=(row_major("src", "dst"), _order_of_integers),
    checks=(runs_fit("count"),),
    generic=("src", "dst", "count", "tmp", "k"),
    example="""\
.arg %scores : !pto.tile<8x64xf32>
.tile %where : vec i32[8, 64]
.tile %count : vec i32[1, 8]
%where, %count = tgather %scores, 0.5 {cmpMode = gt}
""",
)
def _gather_by_comparison(src: Array, k: Array, *, cmpMode: str, offset: int, call: Call) -> tuple[Array, Array]:
    """row i of dst = offset + the storage position of each element of row i that is `eq` or `gt` k; count[i] = how many"""
    hits = COMPARISONS[cmpMode](src, k)
    rows, cols = np.nonzero(hits)
    width = call.window("dst").cols
    found = np.zeros((len(src), max(width, src.shape[1])), np.int64)
    found[rows, hits.cumsum(1)[hits] - 1] = I32.wrap(offset) + rows * call.tile("src").grid.cell_down + cols
    return found[:, :width], hits.sum(1)[None]


def _one_for_each_block(call: Call, tile: Tile) -> Window:
    dst = call.tile("dst")
    return tile.window(dst.rows, ceil_div(dst.cols, dst.type.block_elements))


@instruction(
    In("src", flat, form=Form.RAW, own_type=True),
    In("offsets", _one_for_each_block, own_type=WORDS),
    Out(),
    dtypes=ANY,
    rules=(row_major("dst"),),
    example="""\
.arg %row : !pto.tile<1x64xf32>
.tile %offsets : vec i32[1, 8]
%offsets = tci 7 {descending}
%offsets = tmuls %offsets, 32
%blocks_reversed = tgatherb %row, %offsets : vec f32[1, 64]
""",
)
def tgatherb(src: Array, offsets: Array, *, call: Call, report: Report) -> Array:
    """32-byte block n of row i of dst = the 32 bytes that start offsets[i, n] bytes into src"""
    starts = _unsigned(offsets).astype(np.int64)
    blocks = np.take(src.view(np.uint8), starts[..., None] + np.arange(BLOCK_BYTES), mode="clip")
    if (stray := starts + BLOCK_BYTES > src.nbytes).any():
        allowed = f"0..{src.nbytes - BLOCK_BYTES}, where a block of {ref('src')} can start"
        report(stray_indices("offsets", offsets, stray, allowed, "warning"))
        blocks[stray] = 0
    return blocks.reshape(len(offsets), -1).view(call.dtype.numpy)[:, : call.tile("dst").cols]


def _spread_fits(call: Call) -> Iterator[Fault]:
    src, dst = call.tile("src"), call.tile("dst")
    down, across = (part.step or 1 for part in _chosen(call))
    if (wanted := (src.rows * down, src.cols * across)) != (dst.rows, dst.cols):
        message = f"`tscatter` spreads {ref('src')} over {wanted[0]} x {wanted[1]} elements, but {ref('dst')} has {dst.rows} x {dst.cols} valid"
        fits = wanted[0] <= dst.type.rows and wanted[1] <= dst.type.cols
        yield Fault("shape", message, "dst", severity="warning" if fits else "error")


@instruction(
    In("src", own, form=Form.RAW),
    Out(window=lambda call, tile: tile.valid if call.attrs["maskPattern"] == "P1111" else tile.whole),
    name="tscatter",
    dtypes=SCATTERED,
    attrs=BY_PATTERN,
    rules=ROW_MAJOR,
    checks=(_spread_fits,),
    generic=("src", "dst"),
    example="""\
.arg %values : !pto.tile<8x16xf32>
%spaced = tscatter %values {maskPattern = P0101} : vec f32[8, 32]
""",
)
def _scatter_by_pattern(src: Array, *, call: Call) -> Array:
    """the columns of dst that the pattern picks = src, and all the rest = 0; with `axis = col`, the rows"""
    window = call.window("dst")
    spread = np.zeros((window.rows, window.cols), src.dtype)
    spread[_chosen(call)][: src.shape[0], : src.shape[1]] = src
    return spread


def _index_width(call: Call) -> Iterator[Fault]:
    dtype, wanted = call.tile("indices").dtype, 4 if call.dtype.size >= 4 else 2
    if call.target is not CPU and dtype.size != wanted:
        message = f"`tscatter` of {call.dtype} takes {8 * wanted}-bit indices, but {ref('indices')} is {dtype}"
        yield Fault("dtype", message, "indices")


@instruction(
    In("src", over("indices"), form=Form.RAW),
    In("indices", own, own_type=INDEX_TYPES),
    Out(window=whole),
    dtypes=SCATTERED,
    pipe=lambda call: Pipe.S if call.target is A3 else Pipe.V,
    rules=(*ROW_MAJOR, _index_width),
    generic=("src", "dst", "indices"),
    example="""\
.arg %row : !pto.tile<1x64xf32>
.tile %backwards : vec i32[1, 64]
%backwards = tci 63 {descending}
%reversed = tscatter %row, %backwards : vec f32[1, 64]
""",
)
def tscatter(src: Array, indices: Array, *, call: Call, report: Report) -> Array:
    """the element of dst at storage position indices[i, j] = src[i, j], and all the rest = 0; the last of equal indices wins"""
    dst = call.tile("dst")
    rows, cols = np.divmod(_unsigned(indices).astype(np.int64), dst.grid.cell_down)
    inside = (rows < dst.type.rows) & (cols < dst.type.cols)
    if not inside.all():
        report(
            stray_indices(
                "indices", indices, ~inside, f"the {dst.type.rows} x {dst.type.cols} elements of {ref('dst')}"
            )
        )
    spread = np.zeros((dst.type.rows, dst.type.cols), src.dtype)
    spread[rows[inside], cols[inside]] = src[inside]
    return spread
