"""Rules for instructions that treat a tile as a run of storage, or that take positions from their data."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ptoasm.isa.call import Call
from ptoasm.isa.entry import Fault, Rule, Test, always
from ptoasm.isa.facts import Needs
from ptoasm.isa.rules import either, pitch, ref
from ptoasm.machine.dtypes import Array
from ptoasm.machine.tiles import Layout
from ptoasm.source.diagnostics import Severity, plural

Report = Callable[[Fault], None]


def runs_fit(*names: str) -> Rule:
    """The rule that a run from the first element of each of these operands ends inside it."""

    def check(call: Call) -> Iterator[Fault]:
        for name in names:
            if name in call.windows and (window := call.window(name)).tile is not (tile := call.tile(name)):
                count, room = window.cols, tile.type.rows * tile.type.cols
                if count > room:
                    message = f"`{call.op.name}` covers {count} elements of {ref(name)}, which has only {room}"
                    yield Fault("shape", message, name)

    return check


def unstrided(name: str, otherwise: str, *, when: Test = always) -> Needs:
    """The fact that an operand must not be some columns of a tile, since `ptoas` gives those the whole tile's type."""

    def holds(call: Call) -> bool:
        tile = call.tile(name)
        return tile.type.rows == 1 or tile.layout is not Layout.ND or pitch(tile) == tile.type.cols

    help = "work in a tile of its own, and copy that into place"
    return Needs(f"{{{name}}} not to be some columns of a wider tile", holds, name, otherwise, help, when=when)


def stray_indices(name: str, indices: Array, stray: Array, allowed: str, severity: Severity = "error") -> Fault:
    """The fault for the elements of an index operand that `stray` marks."""
    row, col = divmod(int(stray.argmax()), stray.shape[1])
    others = int(stray.sum()) - 1
    more = f" ({plural(others, 'more element')} of it too)" if others else ""
    message = f"element [{row}, {col}] of {ref(name)} is {indices[row, col]}, which is outside {allowed}{more}"
    return Fault("bounds", message, name, severity=severity)


def listed_types(call: Call) -> Iterator[Fault]:
    """Refuses types that no chip lists, even on `cpu`, for instructions that have no meaning for them."""
    known = tuple(dict.fromkeys(dtype for dtypes in call.op.dtypes.values() for dtype in dtypes))
    if call.dtype not in known:
        yield Fault("dtype", f"`{call.op.name}` takes {either(known)}, not {call.dtype}", call.tiles[0][0].name)


def same_size(call: Call) -> Iterator[Fault]:
    source, target = call.args["src"].dtype, call.args["dst"].dtype
    if source.size != target.size:
        yield Fault(
            "dtype", f"`{call.op.name}` copies bits, but {ref('src')} is {source} and {ref('dst')} is {target}", "dst"
        )
