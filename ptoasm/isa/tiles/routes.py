"""Which moves between spaces each target has, the layouts and corners that they take, and the pipe that makes them."""

from __future__ import annotations

from collections.abc import Iterator

from ptoasm.isa.call import Call
from ptoasm.isa.entry import Fault
from ptoasm.isa.rules import either, ref
from ptoasm.machine.dtypes import F8E8M0
from ptoasm.machine.targets import A3, A5, CPU, Pipe, Space
from ptoasm.machine.tiles import BOX_ROWS, Layout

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


def legal_layouts(call: Call) -> Iterator[Fault]:
    src, dst = call.tile("src"), call.tile("dst")
    if call.target is CPU or route_of(call) not in ROUTES[call.op.name][call.target]:
        return
    changes = src.layout is not dst.layout and (src.type.is_boxed or dst.type.is_boxed or min(src.rows, src.cols) > 1)
    boxes = (
        call.target is A5
        and call.op.name == "tmov"
        and src.layout is Layout.ND
        and dst.layout in (Layout.NZ, Layout.ZN)
    )
    takes_rows = src.type.rows == 1 or (call.target, call.op.name, dst.space) == (A5, "tmov", Space.LEFT)
    arriving = (Layout.NZ,) if call.target is A3 else (Layout.NZ, Layout.ND, Layout.DN)
    if src.space is Space.VEC and dst.space is Space.MAT and changes:
        message = f"a5 copies raw bytes from vec to mat, so {src.layout} {ref('src')} would be scrambled in {dst.layout} {ref('dst')}"
        yield Fault("shape", message, "src", f"`tmov` it to a vec tile of layout {dst.layout} first")
    elif src.space is Space.VEC and changes and not boxes:
        message = f"within vec, {call.target} has no `{call.op.name}` from {src.layout} {ref('src')} to {dst.layout} {ref('dst')}"
        yield Fault("shape", message, "dst", "give both one layout")
    elif src.space is Space.ACC and dst.layout not in arriving:
        message = (
            f"what leaves `acc` on {call.target} arrives in layout {either(arriving)}, but {ref('dst')} is {dst.layout}"
        )
        yield Fault("shape", message, "dst")
    elif dst.space in (Space.LEFT, Space.RIGHT) and not (src.type.is_boxed or takes_rows):
        message = f"{dst.space} is filled from boxes or from one row, but {ref('src')} has layout {src.layout}"
        yield Fault("shape", message, "src", "give it layout nz or zn; `tload` converts on the way")
    elif dst.space is Space.BIAS and src.type.rows != 1:
        yield Fault("shape", f"a bias is one row, but {ref('src')} has {src.type.rows}", "src")


def legal_corner(call: Call) -> Iterator[Fault]:
    """The window that `textract` reads or `tinsert` writes starts where the target can address it."""
    name, row, col = "src" if call.op.name == "textract" else "dst", call.args["row"], call.args["col"]
    down, across = _corner_steps(call, name)
    if call.target is not CPU and (row % down or col % across):
        message = f"the window of {ref(name)} starts at [{row}, {col}], where this `{call.op.name}` cannot start"
        help = f"start at a multiple of {down} rows and " if down > 1 else "start at a multiple of "
        yield Fault("misaligned", message, name, f"{help}{across} columns")


def _corner_steps(call: Call, name: str) -> tuple[int, int]:
    source, target = route_of(call)
    kind, window = call.tile(name).type, call.window(name)
    if target in (Space.LEFT, Space.RIGHT):
        transposes = kind.layout is (Layout.ZN if target is Space.LEFT else Layout.NZ)
        return (max(BOX_ROWS, kind.block_elements),) * 2 if transposes else kind.box
    if source is Space.VEC and call.target is A3 and (window.rows, window.cols) != (1, 1):
        return (1, kind.block_elements) if kind.layout is Layout.ND else kind.box
    return 1, 1


def move_pipe(call: Call) -> Pipe:
    source, target = route_of(call)
    if source is Space.GM:
        return Pipe.MTE2
    if source is Space.ACC or (target is Space.SCALING and call.args["dst"].dtype is not F8E8M0):
        return Pipe.FIX
    if target is Space.GM or (source, target) == (Space.VEC, Space.MAT):
        return Pipe.MTE3
    return Pipe.V if source is Space.VEC and target is Space.VEC else Pipe.MTE1
