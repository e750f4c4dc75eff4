"""Loading registers and masks from UB."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ptoasm.isa.micro.entry import ALIGN, Pieces, Reach, Signature, always, choice, define, operation, pointee
from ptoasm.isa.micro.lanes import active, as_unsigned, in_low_lanes, retyped, spaced
from ptoasm.machine.dtypes import Array
from ptoasm.machine.registers import REGISTER_BYTES, MaskType, RegisterType
from ptoasm.machine.targets import BLOCK_BYTES

BLOCKS = REGISTER_BYTES // BLOCK_BYTES
MASK_BYTES = REGISTER_BYTES // 8
LOAD: dict[str, Any] = {"latency": 9, "cycles": 0.5}
GATHER: dict[str, Any] = {"latency": 28, "cycles": 10}
_AT_ADDRESS = np.zeros((1, 1), np.int64)


def one_run(nbytes: int) -> Pieces:
    return Pieces(_AT_ADDRESS, nbytes)


def element_size(pointer: str) -> Callable[[Signature], int]:
    return lambda s: s.size(pointer)


class _Distribution(NamedTuple):
    """How many bytes a load reads, and how elements of `size` bytes go from them into the register."""

    nbytes: int
    size: int
    arrange: Callable[[Array], Array]


def _sized(stem: str, sizes: tuple[int, ...], nbytes: Callable[[int], int], arrange: Any) -> dict[str, _Distribution]:
    return {f"{stem}_B{8 * size}": _Distribution(nbytes(size), size, arrange) for size in sizes}


def _fill_by_repeating(raw: Array) -> Array:
    return raw.repeat(REGISTER_BYTES // raw.itemsize // raw.shape[1], 1)


def _every(n: int) -> Callable[[Array], Array]:
    return lambda raw: in_low_lanes(raw[:, ::n], REGISTER_BYTES // raw.itemsize)


_DISTRIBUTIONS = {
    "NORM": _Distribution(REGISTER_BYTES, 1, lambda raw: raw),
    **_sized("BRC", (1, 2, 4), lambda size: size, _fill_by_repeating),
    **_sized("US", (1, 2), lambda size: REGISTER_BYTES // 2, _fill_by_repeating),
    **_sized("E2B", (2, 4), lambda size: BLOCKS * size, _fill_by_repeating),
    **_sized("DS", (1, 2), lambda size: REGISTER_BYTES * 2, _every(2)),
    **_sized("UNPK", (1, 2, 4), lambda size: REGISTER_BYTES // 2, lambda raw: spaced(raw, 2)),
    **_sized("SPLT2CHN", (1, 2), lambda size: REGISTER_BYTES, _every(2)),
    "BRC_BLK": _Distribution(BLOCK_BYTES, 1, lambda raw: np.tile(raw, BLOCKS)),
    "UNPK4": _Distribution(REGISTER_BYTES // 4, 1, lambda raw: spaced(raw, 4)),
    "SPLT4CHN": _Distribution(REGISTER_BYTES, 1, _every(4)),
}


def _distribution(s: Signature) -> _Distribution:
    return _DISTRIBUTIONS[s["dist"] or "NORM"]


@operation(
    "src:ub[offset:index]",
    pointee("src"),
    load=Reach(
        "src",
        lambda s: one_run(_distribution(s).nbytes),
        "offset",
        alignment=lambda s: min(_distribution(s).nbytes, BLOCK_BYTES),
        post_update=True,
    ),
    attrs=(choice("dist", _DISTRIBUTIONS),),
    spreads="moves",
    **LOAD,
)
def vlds(s: Signature, raw: Array) -> Array:
    """a register from UB. BRC spreads one element or block over it, E2B one element over each block, US doubles
    each element, DS takes every second, UNPK widens each with zeros, and SPLT keeps the first of 2 or 4 channels"""
    how = _distribution(s)
    return how.arrange(raw.view(f"u{how.size}"))


_DEINTERLEAVED = {"DINTLV_B8": 1, "DINTLV_B16": 2, "DINTLV_B32": 4, "BDINTLV": BLOCK_BYTES}


def deinterleaved(raw: Array, size: int) -> tuple[Array, ...]:
    pairs = raw.reshape(len(raw), -1, 2, size)
    return tuple(pairs[:, :, n].reshape(len(raw), -1) for n in (0, 1))


@operation(
    'src:ub[offset:index], "dist"',
    pointee("src"),
    pointee("src"),
    load=Reach("src", lambda s: one_run(2 * REGISTER_BYTES), "offset", post_update=True),
    attrs=(choice("dist", _DEINTERLEAVED, required=True),),
    spreads="moves",
    latency=9,
)
def vldsx2(s: Signature, raw: Array) -> tuple[Array, ...]:
    """two registers from UB: the even elements or blocks of 512 bytes, and the odd ones"""
    return deinterleaved(raw, _DEINTERLEAVED[s["dist"]])


def as_loaded(s: Signature, raw: Array) -> Array:
    return raw


def _whole(s: Signature) -> Pieces:
    return one_run(REGISTER_BYTES)


_PLAIN: dict[str, Any] = {"body": as_loaded, "spreads": "moves", **LOAD}
define("vldas", "src:ub", "starts a stream of unaligned loads", ALIGN, **LOAD)
define(
    "vldus",
    "src:ub, align:align, increment:index?",
    "a register from an address that need not be aligned",
    pointee("src"),
    ALIGN,
    load=Reach("src", _whole, "increment", alignment=element_size("src"), post_update=True, only_advances=True),
    **_PLAIN,
)
define(
    "uvld",
    "src:ub[offset:index]",
    "`vldas` and `vldus` in one",
    pointee("src"),
    load=Reach("src", _whole, "offset", alignment=element_size("src")),
    **_PLAIN,
)


def block_starts(block_stride: Array, nbytes: int) -> Array:
    starts: Array = (block_stride & 0xFFFF) * BLOCK_BYTES * np.arange(-(-nbytes // BLOCK_BYTES))
    return starts


def _strided_blocks(s: Signature, block_stride: Array, mask: Array) -> Pieces:
    on: Any = mask.reshape(len(mask), BLOCKS, -1).any(2)
    return Pieces(block_starts(block_stride, REGISTER_BYTES), BLOCK_BYTES, on)


define(
    "vsldb",
    "src:ub, block_stride:i16, repeat_stride:i16, mask:mask",
    "eight 32-byte blocks, from block `repeat_stride` on and `block_stride` apart; zeros for a block with no lane on",
    pointee("src"),
    load=Reach("src", _strided_blocks, "repeat_stride", lambda s: BLOCK_BYTES, post_update=True),
    **_PLAIN,
)


def indexed(pointer: str, unit: int | None = None) -> Reach:
    """One element for each lane of `offsets`, which count elements unless there is a `unit` in bytes."""

    def pieces(s: Signature, offsets: Array, mask: Array) -> Pieces:
        size = s.size(pointer)
        return Pieces(as_unsigned(offsets).astype(np.int64) * (unit or size), size, active(mask, offsets.shape[1]))

    return Reach(pointer, pieces, alignment=element_size(pointer))


def gathered(s: Signature, raw: Array) -> Array:
    """Each element in the low bytes of its offset's lane."""
    elements = raw.view(f"u{s.size('src')}")
    return spaced(elements, s.result.nbytes // raw.shape[1])


def virtual_pointee(s: Signature) -> RegisterType:
    return RegisterType(s.types["src"].dtype, s.types["offsets"].lanes, True, s.types["src"].signed)


_INDEXED = "src:ub, offsets:reg, mask:mask"
for _name in ("vgather2", "vgather2_bc"):
    _summary = "the elements at `offsets`, each zero-extended to the width of an offset"
    define(_name, _INDEXED, _summary, pointee("src"), body=gathered, load=indexed("src"), **GATHER)


def _indexed_blocks(s: Signature, offsets: Array, mask: Array) -> Pieces:
    starts = retyped(offsets, np.uint32)[:, :BLOCKS].astype(np.int64)
    return Pieces(starts, BLOCK_BYTES, active(mask, REGISTER_BYTES // 4)[:, :BLOCKS])


define(
    "vgatherb",
    _INDEXED,
    "eight 32-byte blocks, at the first eight `offsets`, which count bytes",
    pointee("src"),
    body=as_loaded,
    load=Reach("src", _indexed_blocks),
    latency=21,
    cycles=8,
)

_MASK_BYTES = {"NORM": MASK_BYTES, "US": MASK_BYTES // 2, "DS": MASK_BYTES * 2}


def _mask_alignment(s: Signature) -> int:
    return min(_MASK_BYTES[s["dist"]], BLOCK_BYTES)


def _loaded_mask(s: Signature, raw: Array) -> Array:
    bits = np.unpackbits(raw, 1, bitorder="little").view(bool)
    return bits.repeat(2, 1) if s["dist"] == "US" else bits[:, :: bits.shape[1] // REGISTER_BYTES]


for _name, _unit, _units in (("plds", lambda s: 1, "bytes"), ("pldi", _mask_alignment, "32 bytes, or 16 for US")):
    define(
        _name,
        'src:ub[offset:index], "dist"',
        f"a mask from UB. US doubles each bit, and DS takes every second. The offset counts {_units}",
        always(MaskType(REGISTER_BYTES)),
        body=_loaded_mask,
        load=Reach("src", lambda s: one_run(_MASK_BYTES[s["dist"]]), "offset", _unit, _mask_alignment, True),
        attrs=(choice("dist", _MASK_BYTES, required=True),),
        **LOAD,
    )
