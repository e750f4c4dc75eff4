"""Which moves between spaces each target has, and the pipe that makes them."""

from __future__ import annotations

from collections.abc import Iterator

from ptoasm.isa.call import Call
from ptoasm.isa.rules import either, ref
from ptoasm.isa.table import Fault
from ptoasm.machine.dtypes import F8E8M0
from ptoasm.machine.targets import A3, A5, CPU, Pipe, Space

Route = tuple[Space, Space]


def _routes(**targets: str) -> set[Route]:
    return {(Space(source), Space(target)) for source, names in targets.items() for target in names.split()}


_A5_ON_CHIP = _routes(acc="vec", vec="mat")
_INSERT = _routes(vec="vec", acc="mat")
_EXTRACT = _INSERT | _routes(mat="left right")
_MOVE = _EXTRACT | _routes(mat="bias scaling")
_LOAD = _routes(gm="vec mat")

ROUTES = {
    "tload": {A3: _LOAD, A5: _LOAD},
    "tprefetch": {A3: _LOAD, A5: _LOAD},
    "tstore": {A3: _routes(vec="gm", mat="gm", acc="gm"), A5: _routes(vec="gm", acc="gm")},
    "tmov": {A3: _MOVE, A5: _MOVE | _A5_ON_CHIP},
    "textract": {A3: _EXTRACT, A5: _EXTRACT | _A5_ON_CHIP | _routes(mat="scaling")},
    "tinsert": {A3: _INSERT, A5: _INSERT | _A5_ON_CHIP},
}


def route_of(call: Call) -> Route:
    return call.args["src"].space, call.args["dst"].space


def legal_route(call: Call) -> Iterator[Fault]:
    source, target = route_of(call)
    if call.target is CPU or (source, target) in ROUTES[call.op.name][call.target]:
        return
    message = f"{call.target} has no `{call.op.name}` from {source} to {target}, so {ref('src')} cannot reach {ref('dst')} this way"
    yield Fault("space", message, "dst", _detour(call, source, target))


def _detour(call: Call, source: Space, target: Space) -> str:
    """The shortest chain of moves that the target does have."""
    ways: list[tuple[Space, str]] = [(source, str(source))]
    for place, way in ways:
        for name in ("tmov", "tload", "tstore"):
            for start, end in sorted(ROUTES[name][call.target]):
                if start is place and end is target:
                    return f"the legal route is {way} -`{name}`-> {end}"
                if start is place and all(end is not seen for seen, _ in ways):
                    ways.append((end, f"{way} -`{name}`-> {end}"))
    return (
        f"no move ends in {target}; from {source} they reach {either([place for place, _ in ways[1:]] or ['nothing'])}"
    )


def move_pipe(call: Call) -> Pipe:
    source, target = route_of(call)
    if source is Space.GM:
        return Pipe.MTE2
    if source is Space.ACC or (target is Space.SCALING and call.args["dst"].dtype is not F8E8M0):
        return Pipe.FIX
    if target is Space.GM or (source, target) == (Space.VEC, Space.MAT):
        return Pipe.MTE3
    return Pipe.V if source is Space.VEC and target is Space.VEC else Pipe.MTE1
