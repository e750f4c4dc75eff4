"""Single elements, read and written by the scalar unit, and printing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ptoasm.isa import cost
from ptoasm.isa.call import Call
from ptoasm.isa.compiler import (
    Demands,
    other_types,
)
from ptoasm.isa.entry import Attr, Fault, Operand, Role, define
from ptoasm.isa.facts import chips
from ptoasm.isa.operands import ANY_AND_64, GM, INT64S, LOW_PRECISION, In, Index, Out, Scalar, own
from ptoasm.isa.rules import either, ref
from ptoasm.machine.dtypes import BF16, Array
from ptoasm.machine.targets import TILE_SPACES, Pipe, Space
from ptoasm.machine.tiles import Tile, Window

ON_S: dict[str, Any] = {"pipe": Pipe.S, "dtypes": ANY_AND_64, "cost": cost.scalar}


def _element(call: Call, tile: Tile) -> Window:
    return tile.flat(1, call.args["offset"])


def _inside(call: Call) -> Iterator[Fault]:
    operand, tile = call.tiles[0]
    count = tile.flat().cols
    if call.args["offset"] < 0:
        kind = tile.type
        yield Fault(
            "bounds", f"this element is outside {ref(operand.name)}, which is {kind.rows} x {kind.cols}", operand.name
        )
    elif call.args["offset"] >= count:
        yield Fault(
            "bounds", f"element {call.args['offset']} is outside {ref(operand.name)}, which has {count}", operand.name
        )


def _get(src: Array, offset: int = 0) -> Any:
    return src.item()


GET = define(
    "tgetval",
    _get,
    "the element of src at `offset`, counted in storage order",
    (In("src", _element), Index("offset")),
    returns_scalar=True,
    example='.arg src : !pto.tile<4x8xf32>\nvalue = tgetval src, 10\nprint "%f", value',
    checks=(_inside,),
    ptoas=chips(other_types(*LOW_PRECISION)),
    **ON_S,
)
SET = define(
    "tsetval",
    lambda offset, scalar: scalar,
    "sets the element of dst at `offset`, counted in storage order",
    (Index("offset"), Scalar(), Out(window=_element)),
    checks=(_inside,),
    keeps_rest=True,
    example=".arg dst : !pto.tile<4x8xf32>\ndst = tsetval 10, 1.5",
    generic=("dst", "offset", "scalar"),
    **ON_S,
)
LOAD = define(
    "load_scalar",
    _get,
    "one element of global memory",
    (In("src", lambda call, view: view, GM),),
    returns_scalar=True,
    example='.arg x : in i32[4, 8]\nlet value = x[1, 2]\nprint "%d", value',
    **ON_S,
)
STORE = define(
    "store_scalar",
    lambda scalar: scalar,
    "sets one element of global memory",
    (Scalar(), Out("dst", lambda call, view: view, GM)),
    example=".arg y : out f32[1]\nstore_scalar 1.5, y[0]",
    **ON_S,
)
SCALAR_ACCESSES = (GET, SET, LOAD, STORE)

PRINT_FORMAT = Attr(
    "printFormat",
    "width8_precision4",
    ("width8_precision4", "width8_precision2", "width10_precision6"),
    "#pto<print_format {}>",
)
_PRINTABLE = other_types(BF16, *INT64S, *LOW_PRECISION)


def _printed_from(*spaces: Space) -> Demands:
    def holds(call: Call) -> bool:
        return call.tile("src").space in ((Space.VEC, *spaces) if "tmp" in call.args else (Space.VEC,))

    return Demands(f"{{src}} in vec, or with a global {{tmp}} in {either(spaces)}", holds, None, code="space")


_STAGED_ALIKE = Demands(
    "{tmp} in layout nd, and of the element type of {src}",
    lambda call: call.args["tmp"].dtype is call.dtype and call.args["tmp"].layout in (None, "nd"),
    None,
    when=lambda call: "tmp" in call.args,
    code="dtype",
)
PRINT = define(
    "tprint",
    lambda src: src.copy(),
    "prints the valid region of src, after a barrier on all pipes; a chip stages other spaces than vec in tmp",
    (In("src", own, TILE_SPACES), Operand("tmp", Role.TMP, GM, optional=True, own_type=True)),
    attrs=(PRINT_FORMAT,),
    ptoas=chips(_PRINTABLE, _STAGED_ALIKE, a3=[_printed_from(Space.MAT, Space.ACC)], a5=[_printed_from(Space.ACC)]),
    example=".arg src : !pto.tile<4x8xf32>\ntprint src",
    **ON_S,
)
define(
    "tprint",
    lambda src: src.reshape(-1, src.shape[-1]).copy(),
    "prints a view of global memory as rows of its last dimension, after a barrier on all pipes",
    (In("src", lambda call, view: view, GM),),
    attrs=(PRINT_FORMAT,),
    example=".arg src : in f32[4, 8]\ntprint src",
    **ON_S,
)
