"""Which instructions, element types and scratch operands the templates of `ptoas` 0.80 take."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ptoasm.isa.call import Call
from ptoasm.isa.compiler import AS_OTHER_BITS, ValidSizes, Wants, other_types, refusal, wants_like, wants_no_scratch
from ptoasm.isa.entry import Fault, Instruction
from ptoasm.isa.facts import Checked
from ptoasm.isa.operands import FLOATS, INTEGERS, NUMBERS, WIDE_SET, one_row, sized
from ptoasm.isa.rules import either
from ptoasm.isa.tiles.compare import MASK_TYPES
from ptoasm.isa.vpto.difference import CHIP, Difference, adding, demanding, difference, operand
from ptoasm.machine.dtypes import BF16, I8, I16, I32, UI8, UI16, UI32, DType

_NO_BYTES = (*FLOATS, *sized(INTEGERS, 2, 4))
_TYPES = {
    WIDE_SET: """tadd tadds tsub tsubs tmul tmuls tmax tmaxs tmin tmins tcmp tcmps tsel tsels tcolmax tcolmin tcolexpand
        trowexpand texpands tconcat ttrans tfillpad tpartadd tpartmul tpartmax tpartmin""",
    INTEGERS: "tand tands tor tors txor txors tnot tshl tshls tshr tshrs",
    _NO_BYTES: "tdiv tdivs trem trems tfmod",
    (*_NO_BYTES, BF16): "tfmods tcolprod trowargmax trowargmin",
    (*_NO_BYTES, BF16, I8): "tneg",
    (*_NO_BYTES, BF16, UI8): "tcolexpanddiv",
    (*FLOATS, BF16, UI8, UI16, UI32): "trowexpanddiv",
    (*FLOATS, *INTEGERS): "trowmax trowmin tcolargmax tcolargmin",
    (*NUMBERS, I8): "tabs",
    (*NUMBERS, BF16, I8): "tcolsum",
    (*FLOATS, I32): "trelu",
    NUMBERS: "trowsum trowprod",
}


def _taking(dtypes: tuple[DType, ...], names: str) -> Difference:
    def change(op: Instruction) -> Instruction:
        return replace(op, dtypes={**op.dtypes, CHIP: dtypes}) if CHIP in op.dtypes else op

    return difference(names, "the types in the reference", f"takes {either(dtypes)}", change)


def _no_template(call: Call) -> Iterator[Fault]:
    help = "write it with other instructions, or choose `--backend emitc`"
    yield refusal(f"`{call.op.name}`", "the back end `vpto` has no template for it", None, help, "dtype")


TYPES = [_taking(dtypes, names) for dtypes, names in _TYPES.items()]
FORMS = [
    difference(
        "taxpy tconcatidx tinterleave tdeinterleave tpartargmax tpartargmin tpow tpows tquant tquant.mx mgather "
        "mscatter timg2col tprefetch tgetval tsetval",
        "compiles",
        "has no template, so ptoasm warns",
        adding(Checked("the back end `emitc`", _no_template, static=True)),
    ),
    difference(
        "trowmax trowmin trowsum trowprod trowargmax trowargmin tcolmax tcolmin tcolsum tcolprod tcolargmax tcolargmin "
        "tpartadd tpartmul tpartmax tpartmin tsort32",
        "",
        "finds its template by the valid sizes in the types, so `asm` writes constants there",
        demanding(ValidSizes(static=True)),
    ),
    difference("tsel", "", "takes only a mask of i8", demanding(other_types(UI8, operand="mask", help=AS_OTHER_BITS))),
    difference("tsels", "", "takes a mask of i16 too", operand("mask", own_type=(*MASK_TYPES, I16))),
    difference(
        "trowmax trowmin trowsum trowprod trowargmax trowargmin tcolargmax tcolargmin ttrans",
        "`tmp` may be left out",
        "needs a `tmp` that it does not touch; `asm` adds one",
        demanding(*wants_like("src")),
    ),
    difference(
        "txor txors trem trems tprelu",
        "`tmp` may be left out",
        "needs a `tmp` that it does not touch; `asm` adds one",
        demanding(*wants_like("dst")),
    ),
    difference(
        "tsel tsels",
        "`tmp` may be left out",
        "needs a `tmp` that it does not touch; `asm` adds one",
        demanding(Wants(one_row(lambda call: 32))),
    ),
    difference(
        "tcolsum tcvt tci trsqrt trowexpandadd trowexpandsub trowexpandmul trowexpanddiv trowexpandmax trowexpandmin "
        "trowexpandexpdif",
        "may have a `tmp`",
        "takes no `tmp`; `asm` leaves it out",
        demanding(wants_no_scratch()),
    ),
]
