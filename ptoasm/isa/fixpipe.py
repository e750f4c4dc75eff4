"""What happens to values on their way out of the accumulator."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ptoasm.isa.call import Access, Call
from ptoasm.isa.operands import In, Scalar
from ptoasm.isa.rules import ref
from ptoasm.isa.table import Attr, Fault
from ptoasm.machine.dtypes import BF16, F16, F32, Array, DType
from ptoasm.machine.rounding import convert
from ptoasm.machine.targets import CPU, Space
from ptoasm.machine.tiles import Tile, Window

RELU = Attr("reluPreMode", "no_relu", ("no_relu", "normal_relu"), "#pto<relu_pre_mode {}>", aliases=("relu",))
TO_VECTOR = Attr(
    "accToVecMode",
    "single_mode_vec0",
    ("single_mode_vec0", "single_mode_vec1", "dual_mode_split_m", "dual_mode_split_n"),
    "#pto.acc_to_vec_mode<{}>",
)


def _one_for_each_column(call: Call, tile: Tile) -> Window:
    return tile.window(1, call.window("src").cols)


# They follow the source in every instruction that can read the accumulator.
QUANTISATION = (
    In("fp", _one_for_each_column, (Space.SCALING,), optional=True, own_type=True),
    Scalar("pre_quant", optional=True, own_type=True),
)


def is_plain(call: Call) -> bool:
    """Whether a move only copies bits."""
    source, target = call.args["src"], call.args["dst"]
    converts = source.dtype is not target.dtype and (
        source.space is Space.ACC or source.dtype.size != target.dtype.size
    )
    scaled = "fp" in call.args or "pre_quant" in call.args
    return not (converts or scaled or call.attrs.get("reluPreMode") == "normal_relu" or split_axis(call) is not None)


def split_axis(call: Call) -> int | None:
    """The axis that is halved between the two vector cores."""
    return {"dual_mode_split_m": 0, "dual_mode_split_n": 1}.get(call.attrs.get("accToVecMode", ""))


def reach_vector_cores(call: Call) -> None:
    target = call.writes[0]
    target.vector_core = int(call.attrs["accToVecMode"] == "single_mode_vec1")
    if split_axis(call) is not None:
        call.writes.append(Access(target.operand, target.slot, target.window, vector_core=1))


def legal_conversion(call: Call) -> Iterator[Fault]:
    source, target = call.args["src"], call.args["dst"]
    scaled = "fp" in call.args or "pre_quant" in call.args
    if (scaled or call.attrs.get("reluPreMode") == "normal_relu") and source.space is not Space.ACC:
        yield Fault(
            "space",
            f"only values that leave `acc` can be scaled or clamped, but {ref('src')} is in {source.space}",
            "src",
        )
    elif source.dtype is target.dtype or scaled:
        return
    elif source.space is Space.ACC:
        if call.target is not CPU and not (source.dtype is F32 and target.dtype in (F16, BF16)):
            yield Fault(
                "dtype",
                f"{source.dtype} cannot leave `acc` as {target.dtype} without a scale",
                "dst",
                "give an `fp` tile or a pre-quant scalar",
            )
    elif target.space is Space.BIAS and source.dtype in (F16, BF16) and target.dtype is F32:
        return
    elif source.dtype.size != target.dtype.size or Space.GM not in (source.space, target.space):
        message = f"`{call.op.name}` copies bits, but {ref('src')} is {source.dtype} and {ref('dst')} is {target.dtype}"
        yield Fault("dtype", message, "dst", "convert with `tcvt`")


def leave(values: Array, source: DType, target: DType, scale: Array | float | None = None, relu: bool = False) -> Array:
    """The values as they arrive. An integer `scale` is the hardware's 64-bit parameter word."""
    if scale is not None:
        values, source = values.astype(np.float32) * _factor(scale), F32
    if relu:
        values = np.maximum(values, 0)
    return values if source is target else convert(values, source, target, saturate=scale is not None)


def _factor(scale: Array | float) -> Array:
    words = np.asarray(scale)
    if words.dtype.kind == "f":
        return words.astype(np.float32)
    # The low half of the word is an f32, of which the hardware keeps the top 19 bits.
    return (words.astype(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def arriving(call: Call, src: Array, fp: Array | None, pre_quant: float | None) -> Array:
    relu = call.attrs.get("reluPreMode") == "normal_relu"
    return leave(src, call.args["src"].dtype, call.args["dst"].dtype, pre_quant if fp is None else fp, relu)
