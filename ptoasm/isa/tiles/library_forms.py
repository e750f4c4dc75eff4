"""Forms of other instructions that only the C++ library has."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ptoasm.isa.call import Call
from ptoasm.isa.entry import TABLE, Form
from ptoasm.isa.facts import Note, chips
from ptoasm.isa.operands import INTEGERS, In, Out, Scalar, per_row
from ptoasm.isa.tiles import compare  # noqa: F401 - its forms are extended here
from ptoasm.isa.tiles.reorder import gather, shuffle  # noqa: F401 - and so are theirs
from ptoasm.machine.dtypes import UI32, Array
from ptoasm.machine.targets import CHIPS

_PLAIN: dict[str, Any] = {"in_ir": False, "ptoas": {}, "generic": (), "family": __doc__.partition("\n")[0]}

_by_scalar = TABLE["tcmps"][0]
TABLE["tcmps"].append(
    replace(
        _by_scalar,
        summary="as `tcmps`, with the first element of b as the scalar",
        operands=(_by_scalar.operands[0], In("b", lambda call, tile: tile.window(1, 1)), _by_scalar.operands[2]),
        example=".arg %a : !pto.tile<8x64xf32>\n%mask = tcmps %a, %a {cmpMode = gt}\n",
        **_PLAIN,
    )
)


def _join_and_measure(a: Array, b: Array, a_length: Array, b_length: Array, dst: Array) -> tuple[Array, Array]:
    size = a_length.itemsize
    counts = sum(length.view(f"u{size}").astype(np.int64) // size for length in (a_length, b_length))
    return shuffle.tconcatidx(a, b, a_length, b_length, dst), np.minimum(counts, dst.shape[1]) * size


_joined = TABLE["tconcatidx"][0]
TABLE["tconcatidx"].append(
    replace(
        _joined,
        body=_join_and_measure,
        summary="as `tconcatidx`, and length[i] = s times the number of elements that row i of dst gets",
        operands=(*_joined.operands, Out("length", per_row, own_type=INTEGERS)),
        example=_joined.example.replace(
            "%joined = tconcatidx", ".tile %six : vec i32[8, 8]\n%joined, %six = tconcatidx"
        ),
        **_PLAIN,
    )
)

_AS_BITS = Note("elements of 32 bits, and integers of 16, as unsigned bits", label="compares")


def _gather_by_row(src: Array, k: Array, offset: int, *, cmpMode: str, call: Call) -> tuple[Array, Array]:
    if call.has(_AS_BITS) and (call.dtype.size == 4 or (call.dtype.size == 2 and call.dtype.is_integer)):
        src, k = src.view(f"u{src.itemsize}"), k.view(f"u{k.itemsize}")
    else:
        k = k.view(f"i{k.itemsize}").astype(src.dtype)
    found: tuple[Array, Array] = _by_comparison.body(
        src, k.reshape(-1, 1), cmpMode=cmpMode, offset=UI32.wrap(int(offset)), call=call
    )
    return found


_by_comparison = next(form for form in TABLE["tgather"] if any(operand.name == "k" for operand in form.operands))
_source, _, *_rest = _by_comparison.operands
_THRESHOLDS = In("k", lambda call, tile: tile.flat(call.tile("src").rows), form=Form.RAW, own_type=INTEGERS)
TABLE["tgather"].append(
    replace(
        _by_comparison,
        body=_gather_by_row,
        summary="as the form before it, with an integer k for each row",
        operands=(_source, _THRESHOLDS, Scalar("offset", own_type=True), *_rest),
        attrs=_by_comparison.attrs[:1],
        chips={chip: (*_by_comparison.chips.get(chip, ()), *chips(a5=[_AS_BITS]).get(chip, ())) for chip in CHIPS},
        example=_by_comparison.example.replace(
            "%where, %count = tgather %scores, 0.5",
            ".tile %k : vec i32[1, 8]\n%k = texpands 0\n%where, %count = tgather %scores, %k, 0",
        ),
        **_PLAIN,
    )
)
