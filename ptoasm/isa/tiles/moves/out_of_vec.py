"""What the chips' routines ask of moves from `vec`, to `vec` and to `mat`."""

from __future__ import annotations

from ptoasm.isa.call import Call
from ptoasm.isa.compiler import ValidSizes
from ptoasm.isa.entry import Fact, Test
from ptoasm.isa.facts import Asserts, Hidden, Needs, chips, through_scalar_unit
from ptoasm.isa.operands import WIDE_SET, on
from ptoasm.isa.pitch import Pitch, pack
from ptoasm.isa.rules import either, pitch
from ptoasm.isa.tiles.moves.into_cube import A5_CUBE_TYPES
from ptoasm.isa.tiles.moves.routes import (
    Facts,
    all_of,
    along,
    corner_on,
    laid_out,
    rest_of_block,
    takes_types,
    together,
)
from ptoasm.machine.dtypes import BF16, F8E8M0, F16, F32, I8, I32, UI8
from ptoasm.machine.tiles import BOX_ROWS, Layout, Tile, Window, align_up

_A5_WINDOW_TYPES = (*A5_CUBE_TYPES, I32)
_A5_BOXING_TYPES = (*(dtype for dtype in _A5_WINDOW_TYPES if dtype is not F8E8M0), UI8)

_WITHIN, _TO_MAT = along(vec="vec"), along(vec="mat")
_FROM_ROWS, _FROM_NZ = laid_out("src", Layout.ND), laid_out("src", Layout.NZ)
_BOXES = all_of(_WITHIN, _FROM_ROWS, laid_out("dst", Layout.NZ, Layout.ZN))
_BOXES_ZN = all_of(_BOXES, laid_out("dst", Layout.ZN))


def _keeps_layout(call: Call) -> bool:
    src, dst = call.tile("src"), call.tile("dst")
    is_one_line = not (src.type.is_boxed or dst.type.is_boxed) and min(src.rows, src.cols) <= 1
    return src.layout is dst.layout or is_one_line


def _inserts_boxes_into_columns(call: Call) -> bool:
    """The library's own push types its `mat` tile as dn, and fills it with boxes all the same."""
    return call.op.name == "tinsert" and _TO_MAT(call) and _FROM_NZ(call) and call.tile("dst").layout is Layout.DN


def _as_boxes(call: Call, window: Window) -> Tile:
    return window.tile.stored_as(window.tile.type.rows, window.tile.type.cols, Layout.NZ)


def _is_one_run(window: Window) -> bool:
    """Whether the elements of a window are the first of its tile's storage, with no gap."""
    return window.tile.grid.offset(window.rows - 1, window.cols - 1) == window.rows * window.cols - 1


def _has_whole_blocks(window: Window, count: int) -> bool:
    return count % window.tile.type.block_elements == 0


def _one_layout(where: str, when: Test) -> Asserts:
    return Asserts(
        f"{{src}} and {{dst}} in one layout {where}", _keeps_layout, "dst", "give both one layout", when=when
    )


def _copies_bytes_to_mat(*layouts: Layout) -> Needs:
    need = Needs(
        f"{{src}} and {{dst}} in one layout, {either(layouts)}, from vec to mat",
        lambda call: _keeps_layout(call) and call.tile("src").layout in layouts,
        "src",
        "a5 copies raw bytes from vec to mat, so it would scramble them, or in any other layout copy nothing",
        "`tmov` it to a vec tile in the layout of the destination first",
        when=lambda call: _TO_MAT(call) and not _inserts_boxes_into_columns(call),
    )
    need.static = True
    return need


def _rows_in_one_burst(call: Call) -> bool:
    src, dst = call.window("src"), call.window("dst")
    return _is_one_run(src) and _is_one_run(dst) and _has_whole_blocks(dst, dst.rows * dst.cols)


def _fills_box_columns(call: Call) -> bool:
    window = call.window("dst")
    kind = window.tile.type
    return align_up(window.rows, BOX_ROWS) == kind.rows or window.cols <= kind.block_elements


# `tmov` and `textract` share one routine from vec to mat.
_WHOLE_INTO_MAT = chips(
    a5=[
        takes_types("from vec to mat", A5_CUBE_TYPES, _TO_MAT),
        _copies_bytes_to_mat(Layout.ND, Layout.NZ),
        Needs(
            "whole rows of both tiles, and whole 32-byte blocks in all, from a row-major vec tile to mat",
            _rows_in_one_burst,
            "dst",
            "the chip copies the valid elements as one run of whole blocks",
            "use `tinsert`, which copies row by row",
            when=all_of(_TO_MAT, _FROM_ROWS, _keeps_layout),
        ),
        Needs(
            "valid rows in every box of {dst}, from an nz vec tile to mat",
            _fills_box_columns,
            "dst",
            "the chip leaves no gap for the other rows, so every column of boxes but the first would be misplaced",
            "use `tinsert`, which keeps the pitch of both tiles",
            when=all_of(_TO_MAT, _FROM_NZ, _keeps_layout),
        ),
    ]
)


def _copies_as_one_run(call: Call) -> bool:
    return _is_one_run(call.window("src")) and call.window("src").cols == call.tile("dst").type.cols


def _boxes_whole_rows(call: Call) -> bool:
    src, dst = call.tile("src"), call.tile("dst")
    return dst.cols == pitch(src) and dst.cols % BOX_ROWS == 0 and dst.rows % dst.type.block_elements == 0


def _newly_boxed(call: Call, window: Window) -> Tile:
    tile = window.tile
    return tile if tile.type.is_packed else pack(tile, tile.rows, tile.cols)


MOVE = together(
    _WHOLE_INTO_MAT,
    chips(
        a3=[
            _one_layout("within vec", _WITHIN),
            Needs(
                "a valid region without gaps, within vec in a layout other than nd",
                _copies_as_one_run,
                "src",
                "the chip copies as if the tiles were row-major, so it would leave some valid elements out",
                "make all of both tiles valid for the move",
                when=all_of(_WITHIN, laid_out("src", Layout.DN, Layout.NZ, Layout.ZN), _keeps_layout),
            ),
            rest_of_block("within vec, the rest of the last 32-byte block of each row of {dst}", _WITHIN),
        ],
        a5=[
            _one_layout(
                "within vec, unless it boxes nd into nz or zn", lambda call: _WITHIN(call) and not _BOXES(call)
            ),
            Needs(
                "a layout other than nz to copy within vec",
                lambda call: call.window("src").rows == 1 and call.window("src").cols <= call.tile("src").type.box[1],
                "src",
                "the chip takes the rows to lie one element apart, and stops at the misaligned address of the second",
                "use `textract`, which copies boxes",
                when=all_of(_WITHIN, _FROM_NZ, _keeps_layout),
            ),
            takes_types("to box a vec tile", _A5_BOXING_TYPES, _BOXES),
            Needs(
                "whole valid boxes, as wide as the rows of {src}, to box it into zn",
                _boxes_whole_rows,
                "dst",
                "the chip takes the valid width for the pitch of the source, and leaves a partial box out",
                "make all of both tiles valid for the move",
                when=_BOXES_ZN,
            ),
            Pitch("a vec tile that is boxed is packed for its valid region", _newly_boxed, "dst", when=_BOXES),
        ],
    ),
)


def _windowed(part: str, whole: str) -> Facts:
    """The facts that `textract` and `tinsert` share within vec. `part` is the operand that is the window."""

    def is_one_element(call: Call) -> bool:
        tile = call.tile(part)
        return (tile.type.valid_rows, tile.type.valid_cols, tile.rows, tile.cols) == (1, 1, 1, 1)

    def in_blocks(call: Call) -> bool:
        return _WITHIN(call) and not is_one_element(call)

    def is_no_larger(call: Call) -> bool:
        small, large = call.tile(part), call.tile(whole)
        spare_row = small.type.compact == 2
        fits = small.type.rows - spare_row <= large.type.rows and small.type.cols <= large.type.cols
        return fits or large.is_subview

    def box_or_block(call: Call) -> tuple[int, int]:
        kind = call.tile(whole).type
        return kind.box if kind.is_boxed else (1, kind.block_elements)

    by_scalar_unit = "within vec, for a window whose type has one valid element"
    return chips(
        Asserts(
            "{src} and {dst} both in layout nd or both in nz within vec",
            lambda call: call.tile("src").layout is call.tile("dst").layout in (Layout.ND, Layout.NZ),
            "src",
            "`treshape` a column-major tile to the row-major one that has the same bytes",
            when=_WITHIN,
        ),
        Asserts(
            f"{{{part}}} no larger than {{{whole}}} within vec",
            is_no_larger,
            part,
            "this goes by the whole shapes, whatever is valid",
            when=_WITHIN,
        ),
        through_scalar_unit(by_scalar_unit, all_of(_WITHIN, is_one_element)),
        a3=[
            takes_types("within vec", WIDE_SET, _WITHIN),
            corner_on(
                f"a corner in vec on a 32-byte block, or in nz on a box, except {by_scalar_unit[12:]}",
                box_or_block,
                in_blocks,
            ),
            Asserts(
                f"a constant valid width for a {{{part}}} of bytes within vec",
                lambda call: call.tile(part).type.valid_cols is not None or call.dtype.size > 1,
                part,
                "state its valid columns in its type",
                when=_WITHIN,
            ),
            Needs(
                f"an even number of valid bytes in a row of {{{part}}} within vec",
                lambda call: call.tile(part).cols * call.dtype.size % 2 == 0,
                part,
                "the chip copies 16 bits at a time, and its library asserts this",
                when=in_blocks,
            ),
        ],
        a5=[
            takes_types("within vec", _A5_WINDOW_TYPES, _WITHIN),
            corner_on(
                "a corner in an nz vec tile on a 32-byte block",
                lambda call: (1, call.tile(whole).type.block_elements),
                all_of(in_blocks, _FROM_NZ),
            ),
        ],
    )


def static_window(part: str) -> ValidSizes:
    """The routines choose their path for one element, and a3's for bytes, by the valid sizes in the window's type."""

    def matters(call: Call) -> bool:
        kind = call.tile(part).type
        return (kind.valid_rows, kind.valid_cols) == (1, 1) or kind.dtype.size == 1

    return ValidSizes(static=True, when=all_of(_WITHIN, matters))


def _block_corner(name: str) -> Fact:
    def steps(call: Call) -> tuple[int, int]:
        kind = call.tile(name).type
        return (kind.block_elements, 1) if kind.layout is Layout.ZN else (1, kind.block_elements)

    return corner_on("a corner on a 32-byte block from vec to mat", steps, _TO_MAT)


def _inserts_whole_blocks(call: Call) -> bool:
    src, dst = call.window("src"), call.window("dst")
    if src.tile.layout is Layout.ZN:
        return _has_whole_blocks(src, src.rows)
    is_one_short_row = src.rows == 1 and src.cols < src.tile.type.block_elements
    return _has_whole_blocks(dst, dst.cols) or is_one_short_row


def _inserts_whole_box_rows(call: Call) -> bool:
    src, dst = call.window("src"), call.window("dst")
    kind = dst.tile.type
    is_whole = src.cols == src.tile.type.cols == kind.cols and src.rows % BOX_ROWS == dst.row % BOX_ROWS == 0
    return is_whole and src.tile.type.box == kind.box


EXTRACT = together(_windowed("dst", "src"), _WHOLE_INTO_MAT, chips(a5=[_block_corner("src")]))

INSERT = together(
    _windowed("src", "dst"),
    chips(
        a5=[
            takes_types("from vec to mat", _A5_WINDOW_TYPES, _TO_MAT),
            _copies_bytes_to_mat(Layout.ND, Layout.NZ, Layout.ZN, Layout.ZZ),
            _block_corner("dst"),
            Pitch(
                "a dn {dst} in mat gets the boxes of an nz {src} as they are",
                _as_boxes,
                "dst",
                when=_inserts_boxes_into_columns,
            ),
            Needs(
                "valid rows of whole 32-byte blocks, or in zn such columns, from vec to mat",
                _inserts_whole_blocks,
                "src",
                "the chip copies whole blocks, so it would drop the last part of each or misplace the next",
                "round the valid region up to whole blocks",
                when=all_of(_TO_MAT, laid_out("src", Layout.ND, Layout.ZN), _keeps_layout),
            ),
            Needs(
                "whole rows of the same boxes in both tiles, from a zz vec tile to mat",
                _inserts_whole_box_rows,
                "src",
                "the chip copies as if the tiles were row-major, so it would scramble any other part",
                f"give both tiles one width, and insert a multiple of {BOX_ROWS} rows at such a row",
                when=all_of(_TO_MAT, laid_out("src", Layout.ZZ), _keeps_layout),
            ),
            Asserts(
                "an nz {src} that goes from vec to mat, with `tinsertMode`",
                all_of(_TO_MAT, _FROM_NZ),
                "src",
                "leave the attribute out",
                when=lambda call: call.attrs["tinsertMode"] is not None,
            ),
        ]
    ),
)


def _is_one_element(call: Call) -> bool:
    return (call.tile("dst").rows, call.tile("dst").cols) == (1, 1)


def _boxes_by_element(call: Call) -> bool:
    return _is_one_element(call) or call.args["col"] % call.tile("src").type.block_elements != 0


BOXED_WINDOW_TYPES = on((I8, F16, BF16, F32, I32), _A5_WINDOW_TYPES)
BOXED_WINDOW = chips(
    Asserts("{src} in layout nd", _FROM_ROWS, "src"),
    Asserts("{dst} in layout nz", laid_out("dst", Layout.NZ), "dst"),
    a3=[
        Asserts("a {dst} without `compact = 2`", lambda call: call.tile("dst").type.compact != 2, "dst"),
        through_scalar_unit("for one element, or a corner inside a 32-byte block", _boxes_by_element),
        Hidden(
            "64 bytes for each row, up to 128 rows, for an odd number of bytes in a row",
            lambda call: 64 * min(call.tile("dst").rows, 128),
            when=lambda call: call.tile("dst").cols * call.dtype.size % 2 == 1 and not _boxes_by_element(call),
        ),
    ],
    a5=[
        through_scalar_unit("for one element", _is_one_element),
        Pitch("{dst} is packed for its valid region", _newly_boxed, "dst"),
    ],
)
