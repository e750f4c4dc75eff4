"""What happens to values on their way out of the accumulator."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ptoasm.isa.call import Access, Call
from ptoasm.isa.compiler import (
    Spelled,
)
from ptoasm.isa.entry import Attr, Fault
from ptoasm.isa.operands import In, Scalar
from ptoasm.isa.rules import ref
from ptoasm.machine.dtypes import BF16, F16, F32, HIF8, I8, I16, I32, I64, UI8, Array, DType
from ptoasm.machine.rounding import convert
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import Layout, Tile, Window

RELU = Attr(
    "reluPreMode",
    "no_relu",
    ("no_relu", "normal_relu"),
    "#pto<relu_pre_mode {}>",
    aliases=("relu",),
    about="clamps at 0 what leaves acc",
)
TO_VECTOR = Attr(
    "accToVecMode",
    "single_mode_vec0",
    ("single_mode_vec0", "single_mode_vec1", "dual_mode_split_m", "dual_mode_split_n"),
    "#pto.acc_to_vec_mode<{}>",
    about="from acc to vec: the vector core that gets the tile, or both, half of the valid rows or columns each",
)


def _one_for_each_column(call: Call, tile: Tile) -> Window:
    """The parameters go with the accumulator's columns, so a window of it takes the same window of them."""
    taken = call.op.operand("src").window
    assert taken
    source = taken(call, call.tile("src"))
    assert isinstance(source, Window)
    return tile.window(1, source.cols, 0, source.col)


# These operands follow the source in every instruction that can read the accumulator.
QUANTISATION = (
    In(
        "fp",
        _one_for_each_column,
        (Space.SCALING,),
        optional=True,
        own_type=True,
        about="scales what leaves acc, with a parameter word for each column; on cpu also a float",
    ),
    Scalar(
        "pre_quant",
        optional=True,
        own_type=True,
        about="scales what leaves acc: a float, or a word with an f32 factor in bits 0-31, "
        "and for 8-bit results an offset in bits 37-45 and bit 46 set if they are signed",
    ),
)


def fixpipe_spelling(**joints: str) -> Spelled:
    """The syntax of an instruction that can read the accumulator. Each has its own text before these operands."""
    return Spelled(scalars={"pre_quant": lambda call, given: I64 if given.is_integer else F32}, joints=joints)


def is_scaled(call: Call) -> bool:
    return "fp" in call.args or "pre_quant" in call.args


def is_clamped(call: Call) -> bool:
    return call.attrs.get("reluPreMode") == "normal_relu"


def is_plain(call: Call) -> bool:
    """Whether a move only copies bits."""
    source, target = call.args["src"], call.args["dst"]
    converts = source.dtype is not target.dtype and (
        source.space is Space.ACC or source.dtype.size != target.dtype.size
    )
    return not (converts or is_scaled(call) or is_clamped(call) or split_axis(call) is not None)


def split_axis(call: Call) -> int | None:
    """The axis that is halved between the two vector cores."""
    return {"dual_mode_split_m": 0, "dual_mode_split_n": 1}.get(call.attrs.get("accToVecMode", ""))


def reach_vector_cores(call: Call) -> None:
    """Sends the write to the UB of the vector core, or of both, that `accToVecMode` names."""
    target = call.writes[0]
    target.vector_core = int(call.attrs["accToVecMode"] == "single_mode_vec1")
    if split_axis(call) is not None:
        call.writes.append(Access(target.operand, target.slot, target.window, vector_core=1))


def legal_vector_mode(call: Call) -> Iterator[Fault]:
    mode, source, target = call.attrs["accToVecMode"], call.tile("src"), call.tile("dst")
    if mode != TO_VECTOR.default and (source.space, target.space) != (Space.ACC, Space.VEC):
        yield Fault("space", f"`{mode}` is for moves from acc to vec, not from {source.space} to {target.space}", "dst")
    elif split_axis(call) is None or not call.target.is_chip:
        return
    elif is_scaled(call) or source.dtype is not target.dtype:
        yield Fault("dtype", f"`{mode}` can neither scale nor convert", "dst", "send the tile to one vector core")
    elif target.layout is Layout.DN:
        yield Fault("shape", f"`{mode}` cannot write the column-major {ref('dst')}", "dst")


def legal_conversion(call: Call) -> Iterator[Fault]:
    source, target = call.args["src"], call.args["dst"]
    if source.space is Space.ACC:
        if "fp" in call.args and "pre_quant" in call.args:
            yield Fault("dtype", f"`{call.op.name}` scales by {ref('fp')} or by a scalar, not by both", "fp")
    elif is_scaled(call) or is_clamped(call):
        message = f"only values that leave `acc` can be scaled or clamped, but {ref('src')} is in {source.space}"
        yield Fault("space", message, "src")
    elif source.dtype is target.dtype or (
        target.space is Space.BIAS and source.dtype in (F16, BF16) and target.dtype is F32
    ):
        return
    elif source.dtype.size != target.dtype.size or Space.GM not in (source.space, target.space):
        message = f"`{call.op.name}` copies bits, but {ref('src')} is {source.dtype} and {ref('dst')} is {target.dtype}"
        yield Fault("dtype", message, "dst", "convert with `tcvt`")


def leave(values: Array, source: DType, target: DType, scale: Array | float | None = None, relu: bool = False) -> Array:
    """The values as they arrive. `scale` is one for all columns or a row of them: a factor, or a parameter word."""
    if scale is not None:
        values = _scaled(values, target, np.asarray(scale))
    elif source is not target:
        values = convert(values, source, target, saturate=False)
    # hif8 is held as bytes, whose top bit is the sign.
    return np.where(values < 0x80 if target is HIF8 else values > 0, values, values.dtype.type(0)) if relu else values


def _scaled(values: Array, target: DType, scale: Array) -> Array:
    """The values scaled by a factor, or by a parameter word.

    A word has an f32 factor in bits 0-31, a shift in 32-35, a byte's offset in 37-45, and whether it is signed in 46.
    """
    is_word = scale.dtype.kind in "iu"
    words = scale.astype(np.int64) if is_word else np.int64(target is I8) << 46
    if is_word and target is I16:
        return convert(values.astype(np.int64) >> (words >> 32 & 0xF) + 1, I32, I16)
    # Of a factor for one column, the hardware keeps the top 19 bits.
    kept = np.uint32(0xFFFFE000 if scale.ndim else 0xFFFFFFFF)
    product = values.astype(np.float32) * (
        np.asarray(words.astype(np.uint32) & kept).view(np.float32) if is_word else scale.astype(np.float32)
    )
    if target not in (I8, UI8):
        return product if target is F32 else convert(product, F32, target)
    offset, lowest = ((words >> 37 & 0x1FF) ^ 0x100) - 0x100, -128 * (words >> 46 & 1)
    whole = np.clip(convert(product, F32, I16), -256, 255) + offset
    result: Array = np.clip(whole, lowest, lowest + 255).astype(target.numpy)
    return result


def arriving(call: Call, src: Array, fp: Array | None, pre_quant: float | None) -> Array:
    return leave(src, call.args["src"].dtype, call.args["dst"].dtype, pre_quant if fp is None else fp, is_clamped(call))
