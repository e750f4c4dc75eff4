"""What the chips' routines ask of moves from `mat` into the cube's memories, and the pitch at which they write."""

from __future__ import annotations

from ptoasm.isa.call import Call
from ptoasm.isa.entry import Test, always
from ptoasm.isa.facts import Asserts, Needs, chips
from ptoasm.isa.pitch import Pitch, Walk, as_one_row, pack
from ptoasm.isa.rules import either, leaves_tile
from ptoasm.isa.tiles.moves.routes import all_of, along, corner_on, laid_out, takes_types, together
from ptoasm.machine.dtypes import BF16, F4E1M2, F4E2M1, F8E4M3, F8E5M2, F8E8M0, F16, F32, HIF8, I8, I32, DType
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import BOX_ROWS, Layout, Tile, Window, align_up, left_layout

BOX_BYTES = 512
# What a5 moves into `left`, `right` and `mat`.
A5_CUBE_TYPES = (I8, F16, BF16, F32, F8E4M3, F8E5M2, F8E8M0, HIF8, F4E2M1, F4E1M2)

TO_FACTOR = along(mat="left right")
_TO_LEFT, _TO_BIAS, _TO_SCALING = along(mat="left"), along(mat="bias"), along(mat="scaling")


def _moves_one_row(call: Call) -> bool:
    kind = call.tile("src").type
    return _TO_LEFT(call) and kind.rows == 1 and kind.layout in (Layout.ND, Layout.ZZ)


def _moves_boxes(call: Call) -> bool:
    return TO_FACTOR(call) and not _moves_one_row(call)


def _transposes(call: Call) -> bool:
    """Whether the boxes of the source run the other way than those of the destination."""
    return _moves_boxes(call) and call.tile("src").layout is (Layout.ZN if _TO_LEFT(call) else Layout.NZ)


def _is_compact(call: Call) -> bool:
    return call.tile("dst").type.compact == 1


def _to_mx_scales(call: Call) -> bool:
    return _TO_SCALING(call) and call.tile("dst").type.is_boxed


def _to_parameters(call: Call) -> bool:
    return _TO_SCALING(call) and not _to_mx_scales(call)


def _square(call: Call) -> int:
    """The side of the squares that a transposing move turns over."""
    return max(BOX_ROWS, call.tile("src").type.block_elements)


def _corner_steps(call: Call) -> tuple[int, int]:
    if _moves_one_row(call):
        return 1, BOX_BYTES // call.dtype.size
    return (_square(call), _square(call)) if _transposes(call) else call.tile("src").type.box


def _row_bytes(name: str, unit: int, where: str, when: Test) -> Asserts:
    def holds(call: Call) -> bool:
        kind = call.tile(name).type
        return kind.cols * kind.dtype.size % unit == 0

    help = "widen both tiles, and keep the smaller size as their valid region"
    return Asserts(f"a row of {{{name}}} of a multiple of {unit} bytes {where}", holds, name, help, when=when)


def _in_squares(name: str, where: str, when: Test) -> Asserts:
    def holds(call: Call) -> bool:
        kind = call.tile(name).type
        return kind.rows % _square(call) == kind.cols % _square(call) == 0

    text = f"{{{name}}} in whole squares of 16 elements, or of 32 bytes, to transpose its boxes{where}"
    help = "enlarge it, and keep the smaller size as its valid region"
    return Asserts(text, holds, name, help, when=all_of(_transposes, when))


def _filled(packs_bytes: Test, transposed_depth: int = 1) -> Walk:
    """How a move lays out `left` or `right`. A transposed, packed `left` has its depth rounded up as given."""

    def walk(call: Call, window: Window) -> Tile:
        tile = window.tile
        if _moves_one_row(call):
            return as_one_row(call, window)
        layout = left_layout(call.target) if _TO_LEFT(call) else tile.layout
        if _is_compact(call) or (_transposes(call) and call.dtype.size == 1 and packs_bytes(call)):
            step = transposed_depth if _transposes(call) and _TO_LEFT(call) else tile.type.depth_step
            return pack(tile, tile.rows, align_up(tile.cols, step), layout)
        return tile if layout is tile.layout else tile.stored_as(tile.type.rows, tile.type.cols, layout)

    return walk


def _fill_pitch(packs_bytes: Test, of_bytes: str, *, depth_in_squares: bool = False) -> Pitch:
    text = f"in left and right, {{dst}} is packed for its valid region if it is `compact`, or if {of_bytes}"
    if depth_in_squares:
        text += "; a transposed left is packed for a multiple of 16 columns"
    return Pitch(text, _filled(packs_bytes, BOX_ROWS if depth_in_squares else 1), "dst", when=TO_FACTOR)


def _window_inside(call: Call) -> bool:
    src, dst = call.tile("src").type, call.tile("dst").type
    return bool(call.args["row"] + dst.rows <= src.rows and call.args["col"] + dst.cols <= src.cols)


def _only_padding_leaves(call: Call) -> bool:
    """Whether the valid window lies inside the source. If it does not, that is the fault to report."""
    return call.tile("src").space is not Space.VEC and not leaves_tile(call.window("src"))


def _whole_tile_moves(call: Call) -> bool:
    return not _is_compact(call) and call.dtype.size > 1


_FACTORS = chips(
    Asserts(
        "{src} in layout nz or zn to fill left or right, or of one row for left",
        laid_out("src", Layout.NZ, Layout.ZN),
        "src",
        "give it layout nz or zn; `tload` converts on the way",
        when=_moves_boxes,
    ),
    Asserts("a right {dst} in layout zn", laid_out("dst", Layout.ZN), "dst", when=along(mat="right")),
    *(_row_bytes(name, BOX_BYTES, "to move one row into left", _moves_one_row) for name in ("src", "dst")),
    a3=[_in_squares("src", "", always)],
    a5=[
        takes_types("into left and right", A5_CUBE_TYPES, TO_FACTOR),
        *(_in_squares(name, ", unless they are bytes or `compact`", _whole_tile_moves) for name in ("src", "dst")),
        Asserts(
            "MX scales in one layout, zz or nn, on both sides",
            lambda call: call.tile("src").layout is call.tile("dst").layout in (Layout.ZZ, Layout.NN),
            "src",
            "declare the scales of the right factor with `{layout = nn}`, in mat as in scaling",
            when=_to_mx_scales,
        ),
        _fill_pitch(always, "bytes are transposed"),
    ],
)


def _bias_types(*sources: DType) -> Asserts:
    return Asserts(
        f"a bias that goes from i32 to i32, or from {either(sources)} to f32",
        lambda call: (
            call.tile("dst").dtype is F32 if call.dtype in sources else call.tile("dst").dtype is call.dtype is I32
        ),
        "src",
        when=_TO_BIAS,
        code="dtype",
    )


MOVE = together(
    _FACTORS,
    chips(
        Asserts(
            "{src} of one row into bias or scaling",
            lambda call: call.tile("src").type.rows == 1,
            "src",
            when=lambda call: _TO_BIAS(call) or _to_parameters(call),
        ),
        Asserts(
            "parameter words, i64 or ui64, into scaling",
            lambda call: call.dtype.size == 8,
            "src",
            "put each f32 factor into the low half of a ui64",
            when=_to_parameters,
            code="dtype",
        ),
        _row_bytes("dst", 128, "into scaling", all_of(_to_parameters, lambda call: call.dtype.size == 8)),
        a3=[
            _in_squares("dst", ", unless they are bytes or `compact`", _whole_tile_moves),
            _bias_types(F16, F32),
            _row_bytes("src", 64, "into bias", _TO_BIAS),
            _fill_pitch(always, "bytes are transposed", depth_in_squares=True),
        ],
        a5=[_bias_types(F16, BF16, F32), _row_bytes("dst", 64, "into bias", _TO_BIAS)],
    ),
)


def _to_right(call: Call) -> bool:
    return not _TO_LEFT(call)


EXTRACT = together(
    _FACTORS,
    chips(
        corner_on(
            "a corner in mat on whole boxes: whole squares if they are transposed, and 512 bytes in one row",
            _corner_steps,
            along(mat="left right scaling"),
        ),
        a3=[
            takes_types("into left and right", (I8, F16, BF16, F32), TO_FACTOR),
            _in_squares(
                "dst",
                ", unless it is `compact` or bytes in right",
                lambda call: not _is_compact(call) and (call.dtype.size > 1 or _TO_LEFT(call)),
            ),
            Needs(
                "the whole shape of {dst}, not only its valid region, to fit into {src} from the corner on",
                _window_inside,
                "dst",
                "the chip's library asserts this of every window in mat and acc",
                "enlarge the source, or extract into a smaller tile",
                when=lambda call: _only_padding_leaves(call) and not call.tile("src").type.conv,
                code="bounds",
            ),
            _fill_pitch(_to_right, "bytes are transposed into right", depth_in_squares=True),
        ],
        a5=[
            Asserts(
                "boxes of MX scales, not parameter words, in scaling",
                _to_mx_scales,
                "dst",
                "use `tmov`",
                when=_TO_SCALING,
            )
        ],
    ),
)
