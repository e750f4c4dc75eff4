"""Which moves between spaces each target has, the pipe that makes them, and helpers for facts about one route."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from ptoasm.isa.call import Call
from ptoasm.isa.entry import Fact, Fault, Test
from ptoasm.isa.facts import Asserts, Checked, Spoils
from ptoasm.isa.rules import either, ref
from ptoasm.machine.dtypes import F8E8M0, DType
from ptoasm.machine.targets import A3, A5, CHIPS, Pipe, Space, Target
from ptoasm.machine.tiles import Layout, Tile, Window

Facts = Mapping[Target, tuple[Fact, ...]]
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


def along(**targets: str) -> Test:
    """A test for calls on these routes, written as `along(mat="left right")`."""
    routes = _routes(**targets)
    return lambda call: route_of(call) in routes


def all_of(*tests: Test) -> Test:
    return lambda call: all(test(call) for test in tests)


def laid_out(name: str, *layouts: Layout) -> Test:
    return lambda call: call.tile(name).layout in layouts


def takes_types(where: str, dtypes: tuple[DType, ...], when: Test) -> Asserts:
    """The element types of a route whose routine takes fewer than the instruction does."""
    help = "`bitcast` the tiles to one of these types that is as wide"
    text = f"{either(dtypes)} {where}"
    return Asserts(text, lambda call: call.dtype in dtypes, "src", help, when=when, code="dtype")


def written_part(call: Call) -> Window:
    """The window of `dst`, also of a call of which only the types are known."""
    rule = call.op.operand("dst").window
    window = rule and rule(call, call.tile("dst"))
    assert isinstance(window, Window)
    return window


def rest_of_block(text: str, when: Test) -> Spoils:
    """The routine writes `dst` in whole 32-byte blocks, so junk follows a row (in layout dn a column) that ends in one."""

    def rest(call: Call, tile: Tile) -> Window:
        window, block = written_part(call), tile.type.block_elements
        if tile.layout is Layout.DN:
            return tile.window(-window.rows % block, window.cols, window.rows, 0)
        return tile.window(window.rows, -window.cols % block, 0, window.cols)

    return Spoils(text, "dst", rest, when=all_of(when, laid_out("dst", Layout.ND, Layout.DN)))


def together(*groups: Facts) -> Facts:
    """The facts of several routes as one `chips` field."""
    return {chip: tuple(fact for group in groups for fact in group[chip]) for chip in CHIPS}


def legal_route(call: Call) -> Iterator[Fault]:
    source, target = route_of(call)
    if not call.target.is_chip or (source, target) in ROUTES[call.op.name][call.target]:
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


def corner_on(text: str, steps: Callable[[Call], tuple[int, int]], when: Test) -> Checked:
    """The window that `textract` reads or `tinsert` writes starts on a multiple of so many rows and columns."""

    def check(call: Call) -> Iterator[Fault]:
        name, row, col = "src" if call.op.name == "textract" else "dst", call.args["row"], call.args["col"]
        down, across = steps(call)
        if row % down or col % across:
            message = f"the window of {ref(name)} starts at [{row}, {col}], where this `{call.op.name}` cannot start"
            units = [f"{step} {unit}" for step, unit in ((down, "rows"), (across, "columns")) if step > 1]
            note = f"{call.target} can only address {text}"
            yield Fault("misaligned", message, name, f"start at a multiple of {' and '.join(units)}", note=note)

    return Checked(text, check, when=when)


def move_pipe(call: Call) -> Pipe:
    source, target = route_of(call)
    if source is Space.GM:
        return Pipe.MTE2
    if source is Space.ACC or (target is Space.SCALING and call.args["dst"].dtype is not F8E8M0):
        return Pipe.FIX
    if target is Space.GM or (source, target) == (Space.VEC, Space.MAT):
        return Pipe.MTE3
    return Pipe.V if source is Space.VEC and target is Space.VEC else Pipe.MTE1
