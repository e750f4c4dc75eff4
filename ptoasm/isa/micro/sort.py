"""Sorting in UB."""

from __future__ import annotations

import numpy as np

from ptoasm.isa.micro.entry import Area, Signature, Work, always, define, operation
from ptoasm.isa.micro.pointers import SCALAR_UNIT, bits
from ptoasm.isa.micro.transfers import field_faults
from ptoasm.isa.tiles.reorder.merge import WAYS
from ptoasm.isa.tiles.reorder.sort import RECORD_BYTES, RUN
from ptoasm.machine.dtypes import F16, F32, I16, Array


def _descending(scores: Array) -> Array:
    return np.argsort(-scores.astype(np.float64), kind="stable")


@operation("dst:ub, src:ub, indices:ub, repeats:index", does="work")
def vbitsort(s: Signature, repeats: int) -> Work:
    """sorts each run of 32 scores, largest first, into 8-byte records of a score and its index"""
    dtype, count = s.types["src"].dtype, repeats * RUN

    def run(raw: Array, indices: Array, into: Array) -> None:
        order = _descending(raw.view(dtype.numpy).reshape(-1, RUN))
        parts = (raw.view(f"u{dtype.size}"), indices.view(np.uint32))
        records = np.stack([np.take_along_axis(part.reshape(-1, RUN), order, 1) for part in parts], -1)
        into[...] = records.view(np.uint8).ravel()

    areas = [Area("src", count * dtype.size), Area("indices", count * 4), Area("dst", count * RECORD_BYTES).written()]
    return Work(areas, run, list(field_faults(s, repeats=(repeats, 8))))


@operation(
    "dst:ub, src0:ub, src1:ub, src2:ub, src3:ub, counts, config", does="work", dtypes=(F16, F32), leaves_status=True
)
def vmrgsort4(s: Signature, counts: int, config: int) -> Work:
    """merges up to four sorted lists of records. `counts` has 16 bits for the length of each. `config` has the repeats
    in bits 0 to 7 and a bit for each list from 8 on; with bit 12 the merge stops when one list runs out"""
    dtype, repeats = s.types["dst"].dtype, bits(config, 0, 8)
    lengths = [bits(counts, 16 * way, 16) * bits(config, 8 + way, 1) for way in range(WAYS)]
    ends, used = np.cumsum(lengths), [way for way in range(WAYS) if lengths[way]]
    again = [(repeats, sum(lengths) * RECORD_BYTES)]

    def run(into: Array, *lists: Array) -> tuple[int, ...]:
        taken = np.zeros(WAYS, int)
        for target, raw in zip(into, np.concatenate(lists, 1)):
            records = raw.reshape(-1, RECORD_BYTES)
            order = _descending(records.view(dtype.numpy)[:, 0])
            if bits(config, 12, 1):
                order = order[: np.isin(order, ends[used] - 1).argmax() + 1]
                taken = np.bincount(np.searchsorted(ends, order, "right"), minlength=WAYS)
            target[: len(order) * RECORD_BYTES] = records[order].ravel()
        return tuple(taken.tolist())

    sources = [Area(f"src{way}", lengths[way] * RECORD_BYTES, again, alignment=RECORD_BYTES) for way in used]
    return Work([Area("dst", again[0][1], again).written(), *sources], run)


define(
    "get_vms4_sr",
    "",
    "how many records of each list a `vmrgsort4` had taken when one list ran out",
    *[always(I16)] * WAYS,
    reads_status=True,
    **SCALAR_UNIT,
)
