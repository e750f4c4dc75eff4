"""Bringing matrices, scales and biases to the cube."""

from __future__ import annotations

from typing import Any

import numpy as np

from ptoasm.isa.entry import Attr
from ptoasm.isa.micro.entry import Area, Signature, Work, choice, define, operation
from ptoasm.isa.micro.pointers import bits, setter
from ptoasm.isa.micro.transfers import field_faults, gapped
from ptoasm.machine.dtypes import F32, Array, DType
from ptoasm.machine.float_tables import paired
from ptoasm.machine.microscaling import GROUP
from ptoasm.machine.targets import BLOCK_BYTES, MX_ADDRESS_RATIO, Pipe, Space
from ptoasm.machine.tiles import BOX_ROWS, ceil_div

# A box has 16 rows of one block.
BOX_BYTES = BOX_ROWS * BLOCK_BYTES
SCALE_SPACES = {Space.LEFT: Space.LEFT_SCALE, Space.RIGHT: Space.RIGHT_SCALE}
_FIXPIPE_UNIT = 64
_SMALL_CHANNELS = 4


def _to_boxes(s: Signature, transposed: bool, n: int, d: int, pitch: int, outer: int, small: int, placing: Any) -> Work:
    """Matrices of n rows and d columns, cut into columns of blocks. `placing` is their count and three strides."""
    size, (groups, *strides) = s.size("src"), placing
    row_step, column_step, group_step = (stride * BLOCK_BYTES for stride in strides)
    lines, length = (d, n) if transposed else (n, d)
    source = Area("src", length * size, [(groups, outer), (lines, pitch)])
    width = _SMALL_CHANNELS * size if small else BLOCK_BYTES
    columns = ceil_div(d * size, width)
    target = Area("dst", width, [(groups, group_step), (n, width if small else row_step), (columns, column_step)])

    def run(raw: Array, into: Array) -> None:
        values = raw.view(f"u{size}")
        padded = np.zeros((groups, n, columns * width // size), values.dtype)
        padded[..., :d] = values.swapaxes(1, 2) if transposed else values
        into[...] = padded.view(np.uint8).reshape(into.shape)

    return Work([source, target.written()], run, list(field_faults(s, n=(n, 16), d=(d, 21), pitch=(pitch, 40))))


def _frac_types(s: Signature) -> str:
    strides = "{pitch}, {outer}" if "outer" in s.types else "{pitch}"
    return f"{{src}}, {{dst}}, {s['mode']}, shape i64, i64, src_layout({strides}), dst_group i64, i64, i64, i64, ctrl i64, i1"


@operation(
    "src:gm, dst:l1, <mode>, shape(n, d), src_layout(pitch, outer?), "
    "dst_group(groups, row_step, column_step, group_step), ctrl(cache, small:i1)",
    does="work",
    attrs=(choice("mode", ("nd2nz", "dn2nz"), required=True),),
    pipe=Pipe.MTE2,
    types_text=_frac_types,
)
def mte_gm_l1_frac(
    s: Signature,
    n: int,
    d: int,
    pitch: int,
    outer: int,
    small: int,
    groups: int,
    row_step: int,
    column_step: int,
    group_step: int,
) -> Work:
    """loads `groups` matrices of n by d into L1 as NZ. `pitch` and `outer` count bytes, and the steps 32-byte blocks"""
    placing = (groups, row_step, column_step, group_step)
    return _to_boxes(s, s["mode"] == "dn2nz", n, d, pitch, outer or 0, small, placing)


def _raw_to_boxes(s: Signature, n: int, d: int, pitch: int, outer: int, small: int, nz_para: int) -> Work:
    placing = [bits(nz_para, first, 16) for first in (0, 16, 32, 48)]
    return _to_boxes(s, s.op.name.endswith("dn2nz"), n, d, pitch, outer, small, placing)


setter("set_mte2_nz_para", "word", "sets the four 16-bit fields of `dst_group`", nz_para=lambda s, word: word)
for _mode in ("nd2nz", "dn2nz"):
    define(
        f"copy_gm_to_cbuf_multi_{_mode}",
        "src:gm, dst:l1, sid, pitch, cache, n, d, outer, small:i1",
        "`mte_gm_l1_frac`, with its `dst_group` taken from a special register",
        work=_raw_to_boxes,
        pipe=Pipe.MTE2,
    )


def boxes(operand: str, rows: int, columns: int, stride: int, offset: int = 0) -> Area:
    """So many boxes down and across of an NZ matrix whose columns of boxes are `stride` boxes apart."""
    return Area(operand, BLOCK_BYTES, [(rows * BOX_ROWS, BLOCK_BYTES), (columns, stride * BOX_BYTES)], offset=offset)


def _transposed(raw: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    values = raw.reshape(len(raw), -1).view(f"u{dtype.size}")
    if dtype.lanes == 2:
        values = np.stack((values & 15, values >> 4), -1).reshape(len(raw), -1)
    result = np.zeros((shape[0], shape[1] * BLOCK_BYTES // dtype.size * dtype.lanes), values.dtype)
    result[: values.shape[1], : len(values)] = values.T
    return (paired(result) if dtype.lanes == 2 else result.view(np.uint8)).reshape(shape)


def _load_boxes(
    s: Signature,
    m_start: int,
    k_start: int,
    m_step: int,
    k_step: int,
    src_stride: int,
    dst_stride: int,
    transposes: int | None,
) -> Work:
    dtype = s.types["src"].dtype
    faults = list(
        field_faults(
            s, m_step=(m_step, 8), k_step=(k_step, 8), src_stride=(src_stride, 16), dst_stride=(dst_stride, 16)
        )
    )
    source = boxes("src", m_step, k_step, src_stride, (k_start * src_stride + m_start) * BOX_BYTES)
    if not (transposes or s.attrs.get("transpose")):
        return Work(
            [source, boxes("dst", m_step, k_step, dst_stride).written()], lambda raw, into: np.copyto(into, raw), faults
        )
    across = BLOCK_BYTES // dtype.size * dtype.lanes
    target = boxes("dst", ceil_div(k_step * across, BOX_ROWS), ceil_div(m_step * BOX_ROWS, across), dst_stride)
    return Work(
        [source, target.written()], lambda raw, into: np.copyto(into, _transposed(raw, dtype, into.shape)), faults
    )


def _load_matrix(s: Signature, m: int | None, n: int | None, k: int, start_row: int, start_col: int) -> Work:
    """The fields that `ptoas` derives from a shape. L0A and L0B both hold k along their rows."""
    dtype, side = s.types["src"].dtype, m if n is None else n
    assert side is not None
    across = BLOCK_BYTES // dtype.size * dtype.lanes
    if not s["transpose"]:
        down = ceil_div(side, BOX_ROWS)
        return _load_boxes(s, start_row, start_col // dtype.lanes, down, ceil_div(k, across), down, down, None)
    square = max(BOX_ROWS, across)
    depth, side = (ceil_div(size, square) * square for size in (k, side))
    down = depth // BOX_ROWS
    return _load_boxes(s, start_row, start_col // dtype.lanes, down, side // across, down, side // BOX_ROWS, None)


def _load_scales(
    s: Signature, dst: int, x_start: int, y_start: int, x_step: int, y_step: int, src_stride: int, dst_stride: int
) -> Work:
    """A block holds the scales of 16 rows for two groups. Only the raw operation is given the scales' own address."""
    address = dst // MX_ADDRESS_RATIO if s.op.name.startswith("mte") else dst
    offset = (x_start * src_stride + y_start) * BLOCK_BYTES
    source = Area("src", y_step * BLOCK_BYTES, [(x_step, src_stride * BLOCK_BYTES)], offset=offset)
    place = (SCALE_SPACES[s.types["dst"].space], address)
    target = Area("dst", y_step * BLOCK_BYTES, [(x_step, dst_stride * BLOCK_BYTES)], place=place, alignment=1)
    return Work([source, target.written()], lambda raw, into: np.copyto(into, raw))


def _load_matrix_scales(
    s: Signature, dst: int, m: int | None, n: int | None, k: int, start_row: int, start_col: int
) -> Work:
    groups = ceil_div(k, GROUP)
    pairs = ceil_div(groups * s.size("src"), 2)
    stride = pairs if n is None else ceil_div(groups, 2)
    return _load_scales(s, dst, start_row, start_col, ceil_div(m or n or 0, BOX_ROWS), pairs, stride, stride)


_FIELDS = "m_start, k_start, m_step, k_step, src_stride, dst_stride"
_SCALE_FIELDS = "x_start, y_start, x_step, y_step, src_stride, dst_stride"
_TRANSPOSING: dict[str, Any] = {"attrs": (Attr("transpose", False, spelling="{}"),), "pipe": Pipe.MTE1}
for _side, _shape in (("a", "m, k"), ("b", "k, n")):
    _pointers, _name, _raw = f"src:l1, dst:l0{_side}", f"mte_l1_l0{_side}", f"load_cbuf_to_c{_side}"
    _by_shape = f"{_pointers}, {_shape}, start_row, start_col"
    _summary = f"copies an NZ matrix from L1 to L0{_side.upper()}, which holds k along its rows"
    define(_name, _by_shape, _summary, work=_load_matrix, **_TRANSPOSING)
    _summary = "copies `m_step` by `k_step` boxes of 512 bytes; starts and strides count boxes"
    define(_name, f"{_pointers}, {_FIELDS}", _summary, work=_load_boxes, **_TRANSPOSING)
    define(_raw, f"{_pointers}, {_FIELDS}", _summary, work=_load_boxes, **_TRANSPOSING)
    define(
        f"{_raw}_s4",
        f"{_pointers}, {_FIELDS}, transposes",
        f"`{_raw}` for 4-bit numbers",
        work=_load_boxes,
        pipe=Pipe.MTE1,
    )
    define(
        f"{_name}_mx",
        _by_shape,
        "copies the MX scales of the matrix at `dst`",
        work=_load_matrix_scales,
        pipe=Pipe.MTE1,
    )
    _summary = "copies `x_step` by `y_step` blocks of MX scales; starts and strides count blocks"
    for _whole in (f"{_name}_mx", f"{_raw}_mx"):
        define(_whole, f"{_pointers}, {_SCALE_FIELDS}", _summary, work=_load_scales, pipe=Pipe.MTE1)


def _load_bias(s: Signature, length: int, count: int, src_gap: int, dst_gap: int) -> Work:
    dtype = s.types["src"].dtype
    wider = 2 if dtype.is_narrow_float else 1
    source = Area("src", length * BLOCK_BYTES, [(count, (length + src_gap) * BLOCK_BYTES)])
    target = Area("dst", wider * length * BLOCK_BYTES, [(count, (wider * length + dst_gap) * BLOCK_BYTES)])

    def run(raw: Array, into: Array) -> None:
        into[...] = raw.view(dtype.numpy).astype(F32.numpy).view(np.uint8) if wider > 1 else raw

    return Work([source, target.written()], run)


def _load_parameters(s: Signature, length: int, count: int, src_gap: int, dst_gap: int) -> Work:
    _, src_stride, dst_stride = gapped(length, count, src_gap, dst_gap, _FIXPIPE_UNIT)
    source = Area("src", length * _FIXPIPE_UNIT, [(count, src_stride - src_gap * BLOCK_BYTES)])
    target = Area("dst", length * _FIXPIPE_UNIT, [(count, dst_stride)])
    return Work([source, target.written()], lambda raw, into: np.copyto(into, raw))


_GAPS, _RAW_GAPS = "length nburst(count, src_gap, dst_gap)", "count, length, src_gap, dst_gap"
_BIAS = "copies bursts of `length` 32-byte blocks of biases from L1; 16-bit floats become f32"
define("mte_l1_bt", f"src:l1, dst:bt, {_GAPS}", _BIAS, work=_load_bias, pipe=Pipe.MTE1)
define("copy_cbuf_to_bt", f"src:l1, dst:bt, widens:i1, {_RAW_GAPS}", _BIAS, work=_load_bias, pipe=Pipe.MTE1)
_PARAMETERS = "copies bursts of `length` times 64 bytes of scales or slopes from L1, for what leaves L0C"
define("mte_l1_fb", f"src:l1, dst:fb, {_GAPS}", _PARAMETERS, work=_load_parameters, pipe=Pipe.FIX)
define("copy_cbuf_to_fbuf", f"src:l1, dst:fb, {_RAW_GAPS}", _PARAMETERS, work=_load_parameters, pipe=Pipe.FIX)
