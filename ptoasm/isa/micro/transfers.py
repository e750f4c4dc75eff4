"""Copying bytes between global memory, UB and L1."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ptoasm.isa.entry import Attr, Fault
from ptoasm.isa.micro.entry import BOTH_CHIPS, Area, Signature, Work, define, operation, taking
from ptoasm.isa.micro.pointers import bits, is_atomic, setter, store_globally
from ptoasm.machine.dtypes import F32, F64, INDEX, Array, DType
from ptoasm.machine.targets import BLOCK_BYTES, Pipe

# A count, with the strides in bytes of the source and of the destination.
Loop = tuple[int, int, int]

_BURSTS = "length nburst(count, src_stride, dst_stride)"


def field_faults(s: Signature, **fields: tuple[int, int]) -> Iterator[Fault]:
    """Each field is a value, and the bits that the instruction has for it."""
    for name, (value, width) in fields.items():
        if not 0 <= value < 1 << width:
            message = f"`{s.op.name}` has {width} bits for its {name.replace('_', ' ')}, which cannot hold {value:,}"
            yield Fault("shape", message, name, "split the transfer" if value > 0 else None)


def _loops(flat: Sequence[int]) -> list[Loop]:
    """The `loop` clauses, outermost first."""
    return list(zip(flat[::3], flat[1::3], flat[2::3]))[::-1]


def _sides(length: int, loops: Sequence[Loop]) -> tuple[Area, Area]:
    source, target = ([(loop[0], loop[side]) for loop in loops] for side in (1, 2))
    return Area("src", length, source), Area("dst", length, target).written()


def _copy(source: Array, target: Array) -> None:
    target[...] = source


def _row_faults(s: Signature, side: str, length: int, loops: Sequence[Loop]) -> Iterator[Fault]:
    """On chip, each burst starts on a block, unless the bursts follow each other without a gap."""
    which = 1 if side == "src" else 2
    yield from field_faults(
        s, length=(length, 21), count=(loops[-1][0], 16), **{f"{side}_stride": (loops[-1][which], 21)}
    )
    for loop in loops:
        if loop[0] > 1 and loop[which] % BLOCK_BYTES and not (loop is loops[-1] and loop[which] == length):
            message = f"`{s.op.name}` steps through `{{{side}}}` by {loop[which]} bytes, which is no multiple of 32"
            yield Fault("misaligned", message, f"{side}_stride", "start each row on a 32-byte block")


def _inward(
    s: Signature, length: int, loops: Sequence[Loop], pad: bytes | None = None, left: int = 0, right: int = 0
) -> Work:
    """From global memory. `pad` fills `left` and `right` more elements of each burst, and the rest of its last block."""
    faults = list(_row_faults(s, "dst", length, loops))
    source, target = _sides(length, loops)
    if pad is None and not (left or right):
        return Work([source, target], _copy, faults)
    count, _, stride = loops[-1]
    before, after = left * s.size("dst"), right * s.size("dst")
    if stride == length and not (before or after):  # The bursts make one row.
        length, target = count * length, target._replace(repeats=target.repeats[:-1])
    target = target._replace(run=-(-(before + length + after) // BLOCK_BYTES) * BLOCK_BYTES)
    filler = np.resize(np.frombuffer(pad or bytes(1), np.uint8), target.run)

    def run(source: Array, target: Array) -> None:
        target[...] = filler
        target[..., before : before + length] = source.reshape(*target.shape[:-1], length)

    return Work([source, target], run, faults)


def _pad_bytes(value: float, kind: DType, element: DType = F32) -> bytes:
    """A bare number in assembly has the type of the elements that it pads."""
    raw: bytes = (element if kind in (INDEX, F64) else kind).element(value).tobytes()
    return raw


def _outward(s: Signature, length: int, loops: Sequence[Loop], ctrl: int) -> Work:
    source, target = _sides(length, loops)
    areas = [source, target.written(atomic=is_atomic(ctrl))]
    return Work(areas, lambda raw, into: store_globally(into, raw, ctrl), list(_row_faults(s, "src", length, loops)))


def _grouped_types(s: Signature) -> str:
    """PTO IR repeats the names of the `loop` and `pad` clauses among the types."""
    starts = {"pad": "pad ", **{f"loops#{n}": "loop " for n in range(0, len(s.types), 3)}}
    return ", ".join(f"{starts.get(name, '')}{{{name}}}" for name in s.types)


_GROUPED: dict[str, Any] = {"does": "work", "targets": BOTH_CHIPS, "types_text": _grouped_types}


@operation(f"src:gm, dst:ub, cache, {_BURSTS} loop(loops*)? pad(pad:num, left?, right?)?", pipe=Pipe.MTE2, **_GROUPED)
def mte_gm_ub(
    s: Signature,
    length: int,
    count: int,
    src_stride: int,
    dst_stride: int,
    loops: list[int],
    pad: Any,
    left: int,
    right: int,
) -> Work:
    """copies `count` bursts of `length` bytes to UB, with strides in bytes. Each `loop` is a count and two strides,
    innermost first. `pad` fills each row to the end of its last block, and `left` and `right` more elements"""
    filler = None if pad is None else _pad_bytes(pad, s.types["pad"], s.types["dst"].dtype)
    return _inward(s, length, [*_loops(loops), (count, src_stride, dst_stride)], filler, left or 0, right or 0)


@operation(f"src:ub, dst:gm, {_BURSTS} l2_cache_ctl(cache)? loop(loops*)?", pipe=Pipe.MTE3, **_GROUPED)
def mte_ub_gm(
    s: Signature, length: int, count: int, src_stride: int, dst_stride: int, loops: list[int], ctrl: int
) -> Work:
    """copies bursts from UB to global memory, as `mte_gm_ub` does the other way"""
    return _outward(s, length, [*_loops(loops), (count, src_stride, dst_stride)], ctrl)


@operation(f"src:gm, dst:l1, {_BURSTS} loop(loops*)?", pipe=Pipe.MTE2, **_GROUPED)
def mte_gm_l1(s: Signature, length: int, count: int, src_stride: int, dst_stride: int, loops: list[int]) -> Work:
    """copies bursts from global memory to L1, as `mte_gm_ub` does to UB"""
    return _inward(s, length, [*_loops(loops), (count, src_stride, dst_stride)])


def _set_loops(way: str) -> tuple[str, str, str]:
    return f"{way}_counts", f"{way}_loop2", f"{way}_loop1"


def _all_loops(count: int, src_stride: int, dst_stride: int, counts: tuple[int, int], *strides: Any) -> list[Loop]:
    return [*((n, src, dst) for n, (src, dst) in zip(counts, strides) if n != 1), (count, src_stride, dst_stride)]


def _raw_to_ub(s: Signature, length: int, left: int, right: int, padded: int, pad_bytes: bytes, *loops: Any) -> Work:
    return _inward(s, length, _all_loops(*loops), pad_bytes if padded else None, left, right)


_INNERMOST = ("count", "src_stride", "dst_stride")
define(
    "copy_gm_to_ubuf",
    "src:gm, dst:ub, sid, count, length, left, right, padded:i1, cache, src_stride, dst_stride",
    "`mte_gm_ub`, with its loops and its pad value taken from special registers",
    work=taking(("length", "left", "right", "padded", "pad_bytes", *_INNERMOST, *_set_loops("to_ub")), _raw_to_ub),
    attrs=(Attr("has_pad", False),),
    pipe=Pipe.MTE2,
    targets=BOTH_CHIPS,
)
define(
    "copy_ubuf_to_gm",
    "src:ub, dst:gm, sid, count, length, cache, dst_stride, src_stride",
    "`mte_ub_gm`, with its loops taken from special registers",
    work=taking(
        ("length", "ctrl", *_INNERMOST, *_set_loops("to_gm")),
        lambda s, length, ctrl, *loops: _outward(s, length, _all_loops(*loops), ctrl),
    ),
    pipe=Pipe.MTE3,
    targets=BOTH_CHIPS,
)
define(
    "copy_gm_to_cbuf",
    "src:gm, dst:l1, count, length, src_stride, dst_stride",
    "`mte_gm_l1`, with its loops taken from special registers",
    work=taking(
        ("length", *_INNERMOST, *_set_loops("to_l1")), lambda s, length, *loops: _inward(s, length, _all_loops(*loops))
    ),
    pipe=Pipe.MTE2,
    targets=BOTH_CHIPS,
)
setter(
    "set_mov_pad_val",
    "pad:num",
    "sets what `copy_gm_to_ubuf` pads with",
    pad_bytes=lambda s, pad: _pad_bytes(pad, s.types["pad"]),
)


def _loop_setters(suffix: str, way: str, user: str, *, packed: bool) -> None:
    syntax = "word" if packed else "first, second"

    def pair(split: int) -> Any:
        if packed:
            return lambda s, word: (
                (bits(word, 0, 40), bits(word, 40, 21)) if split == 40 else (bits(word, 21, 21), bits(word, 0, 21))
            )
        return lambda s, first, second: (first, second)

    setter(
        f"set_loop_size_{suffix}",
        syntax,
        f"sets the counts of loops 2 and 1 of `{user}`",
        **{f"{way}_counts": pair(21)},
    )
    for n in (1, 2):
        summary = f"sets the source's and the destination's stride in loop {n} of `{user}`"
        setter(f"set_loop{n}_stride_{suffix}", syntax, summary, **{f"{way}_loop{n}": pair(40)})


_loop_setters("outtoub", "to_ub", "copy_gm_to_ubuf", packed=False)
_loop_setters("ubtoout", "to_gm", "copy_ubuf_to_gm", packed=False)
_loop_setters("outtol1", "to_l1", "copy_gm_to_cbuf", packed=True)
setter("set_pad_val_outtol1", "word", "sets a pad value that no transfer here uses")


def gapped(length: int, count: int, src_gap: int, dst_gap: int, unit: int = BLOCK_BYTES) -> Loop:
    return count, (length + src_gap) * unit, (length + dst_gap) * unit


def _by_blocks(s: Signature, length: int, count: int, src_gap: int, dst_gap: int, loops: list[int] | None) -> Work:
    faults = field_faults(s, length=(length, 16), count=(count, 16), src_gap=(src_gap, 16), dst_gap=(dst_gap, 16))
    source, target = _sides(length * BLOCK_BYTES, [*_loops(loops or ()), gapped(length, count, src_gap, dst_gap)])
    return Work([source, target], _copy, list(faults))


def _to_vector_core(
    s: Signature, sid: int, length: int, count: int, src_gap: int, dst_gap: int, loops: list[int] | None
) -> Work:
    """From L1 to UB, `sid` chooses the vector core."""
    work = _by_blocks(s, length, count, src_gap, dst_gap, loops)
    source, target = work.areas
    return work._replace(areas=[source, target._replace(vector_core=sid & 1)])


_BLOCKS = "copies `count` bursts of `length` 32-byte blocks from {} to {}, with gaps of so many blocks between them"
for _source, _target, _raw, _pipe in (
    ("ub", "ub", "ubuf_to_ubuf", Pipe.V),
    ("ub", "l1", "ubuf_to_cbuf", Pipe.MTE3),
    ("l1", "ub", "cbuf_to_ubuf", Pipe.MTE1),
):
    _pointers, _summary = f"src:{_source}, dst:{_target}", _BLOCKS.format(_source.upper(), _target.upper())
    _syntax = f"{_pointers}, length nburst(count, src_gap, dst_gap){' loop(loops*)?' if _source == 'l1' else ''}"
    define(f"mte_{_source}_{_target}", _syntax, _summary, work=_by_blocks, pipe=_pipe, types_text=_grouped_types)
    _work = _to_vector_core if _source == "l1" else _by_blocks
    define(f"copy_{_raw}", f"{_pointers}, sid, count, length, src_gap, dst_gap", _summary, work=_work, pipe=_pipe)


def _fill(s: Signature, offset: int | None, word: int, count: int, length: int, gap: int) -> Work:
    size = s["fill_word_bits"] // 8
    pattern = np.frombuffer((word % (1 << 8 * size)).to_bytes(size, "little"), np.uint8)
    area = Area("dst", length * BLOCK_BYTES, [(count, (length + gap) * BLOCK_BYTES)], offset=offset or 0)
    faults = field_faults(s, count=(count, 15), length=(length, 15), gap=(gap, 15))
    return Work([area.written()], lambda target: _copy(np.resize(pattern, target.shape[-1]), target), list(faults))


def _word_fits(s: Signature) -> Iterator[Fault]:
    if s["fill_word_bits"] not in (16, 32):
        yield Fault("dtype", f"`fill_word_bits` is 16 or 32, not {s['fill_word_bits']}")


for _name, _offset in (("raw_fill_l1", "offset, "), ("create_cbuf_matrix", "")):
    define(
        _name,
        f"dst:l1, {_offset}word:i32, count, length, gap",
        "fills `count` runs of `length` blocks of L1 with a word of 16 or 32 bits",
        work=_fill,
        attrs=(Attr("fill_word_bits", 0, required=True),),
        rules=(_word_fits,),
        pipe=Pipe.MTE2,
    )
