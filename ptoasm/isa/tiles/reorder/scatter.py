"""Scatters within UB."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    NO_INT64,
    ValidSizes,
)
from ptoasm.isa.entry import Fault, Form, instruction
from ptoasm.isa.facts import (
    Asserts,
    Checked,
    Needs,
    RunsOn,
    chips,
    through_scalar_unit,
)
from ptoasm.isa.operands import (
    INT64S,
    WIDE_SET,
    In,
    Out,
    on,
    over,
    own,
    whole,
)
from ptoasm.isa.rules import ROW_MAJOR, ref
from ptoasm.isa.tiles.reorder.patterns import (
    BY_PATTERN,
    INDEX_TYPES,
    WITH_AXIS,
    pattern_step,
    picked_slices,
    picks_rows,
    row_offset_field,
    unsigned,
)
from ptoasm.isa.tiles.storage import Report, stray_indices, unstrided
from ptoasm.machine.dtypes import Array
from ptoasm.machine.targets import Pipe

SCATTERED = on(WIDE_SET, (*WIDE_SET, *INT64S))
_ZEROES_WHOLE_TILE = "the chip first zeroes as many bytes as that tile has"


def _spread_fits(call: Call) -> Iterator[Fault]:
    src, dst = call.tile("src"), call.tile("dst")
    down, across = (part.step or 1 for part in picked_slices(call))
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
    ptoas=chips(WITH_AXIS, NO_INT64),
    rules=ROW_MAJOR,
    checks=(_spread_fits,),
    chips=chips(
        row_offset_field("dst"),
        unstrided("dst", _ZEROES_WHOLE_TILE, when=lambda call: pattern_step(call) > 1),
        a3=[
            Asserts(
                "{src} and {dst} of one shape for P1111",
                lambda call: call.tile("src").type[2:4] == call.tile("dst").type[2:4],
                "dst",
                when=lambda call: pattern_step(call) == 1,
            ),
            Needs(
                "elements of 16 or 32 bits with `axis = col`",
                lambda call: call.dtype.size > 1,
                "src",
                "the chip copies two bytes for each, and so fills rows that should be zero",
                "`bitcast` both tiles to 16-bit elements",
                when=lambda call: picks_rows(call) and pattern_step(call) > 1,
                code="dtype",
            ),
            through_scalar_unit("except for P1111", lambda call: pattern_step(call) > 1),
        ],
    ),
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
    spread[picked_slices(call)][: src.shape[0], : src.shape[1]] = src
    return spread


def _is_smaller_than_source(call: Call) -> bool:
    src, dst = call.tile("src"), call.tile("dst")
    return dst.rows < src.rows or dst.cols < src.cols


def _index_width(call: Call) -> Iterator[Fault]:
    dtype, wanted = call.tile("indices").dtype, 4 if call.dtype.size >= 4 else 2
    if dtype.size != wanted:
        message = f"`tscatter` of {call.dtype} takes {8 * wanted}-bit indices, but {ref('indices')} is {dtype}"
        yield Fault("dtype", message, "indices")


@instruction(
    In("src", over("indices"), form=Form.RAW),
    In("indices", own, own_type=INDEX_TYPES),
    Out(window=whole),
    dtypes=SCATTERED,
    rules=ROW_MAJOR,
    chips=chips(
        Checked("32-bit {indices} for elements of 32 or 64 bits, and else 16-bit ones", _index_width, static=True),
        unstrided("dst", _ZEROES_WHOLE_TILE),
        a3=[RunsOn(Pipe.S), through_scalar_unit()],
    ),
    ptoas=chips(NO_INT64, ValidSizes(static=False, when=_is_smaller_than_source)),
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
    rows, cols = np.divmod(unsigned(indices).astype(np.int64), dst.grid.cell_down)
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
