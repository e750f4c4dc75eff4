"""What the user can have a run stop at, and the search for it in either direction."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from ptoasm.debug import registers
from ptoasm.debug.changes import Touched, in_memory, live_view, touched
from ptoasm.debug.expressions import Expression
from ptoasm.debug.names import Names, Stored, Tensors
from ptoasm.debug.stepping import SteppedCore, stepped
from ptoasm.debug.stops import Stop, bare
from ptoasm.debug.timeline import Probe
from ptoasm.debug.tracking import Act, Executed, holds
from ptoasm.engine.values import TileRef
from ptoasm.isa.entry import Role
from ptoasm.machine.dtypes import Array, widen
from ptoasm.machine.regions import Region
from ptoasm.machine.targets import Pipe
from ptoasm.machine.tiles import Tile, TileType
from ptoasm.program.statements import Micro
from ptoasm.program.types import ArrayType
from ptoasm.source.diagnostics import Moment, PtoError, usage_error


class Hit(NamedTuple):
    """A point that was reached. For an instruction, `position` is the step in which it ran."""

    position: int
    point: Point
    act: Act | None = None
    detail: str = ""


class Point:
    """Something to stop at. Those that the user set have a `number`."""

    kind = "break"
    stops: Collection[Stop] = ()
    sees_instructions = False

    def __init__(self, text: str = "") -> None:
        self.text = text
        self.number = 0
        self.count = 0

    def arrive(self, core: SteppedCore) -> str | None:
        """Called at one of `stops`. Returns None to go on, or else a remark for the user, which may be empty."""
        return ""

    def instruction(self, core: SteppedCore, done: Executed) -> Callable[[], str | None] | None:
        """Called before an instruction takes effect. It may return a function, which then answers as `arrive` does."""
        return None


def _always() -> str:
    return ""


class Breakpoint(Point):
    """Stops before a line or an instruction, if its condition holds."""

    def __init__(self, text: str, stops: Iterable[Stop], condition: Expression | None, tensors: Tensors) -> None:
        super().__init__(text)
        self.stops, self.condition, self.tensors = set(stops), condition, tensors

    def arrive(self, core: SteppedCore) -> str | None:
        try:
            return "" if not self.condition or self.condition.holds(Names(core, self.tensors)) else None
        except PtoError as failure:
            return f"its condition fails: {failure.diagnostics[0].message}"


class Goal(Point):
    """Where a command is headed: some stops, on the cores that it `accepts`."""

    def __init__(self, stops: Iterable[Stop], accepts: Callable[[SteppedCore], bool] = lambda core: True) -> None:
        super().__init__()
        self.stops, self.accepts = set(stops), accepts

    def arrive(self, core: SteppedCore) -> str | None:
        return "" if self.accepts(core) else None


class AtMoment(Point):
    """Stops at the one instruction that a diagnostic names as its moment."""

    sees_instructions = True

    def __init__(self, moment: Moment) -> None:
        super().__init__()
        self.moment = moment

    def instruction(self, core: SteppedCore, done: Executed) -> Callable[[], str | None] | None:
        return _always if (done.block, done.core, done.issued) == self.moment else None


class TensorWatch(Point):
    """Stops after a store to some elements of a tensor."""

    kind = "watch"
    sees_instructions = True

    def __init__(self, tensor: Stored) -> None:
        super().__init__(tensor.text)
        self.buffer, self.elements = tensor.buffer, tensor.values

    def instruction(self, core: SteppedCore, done: Executed) -> Callable[[], str | None] | None:
        for transfer in done.call.transfers:
            view = done.values[transfer.slot]
            live = live_view(view, transfer.extent) if transfer.writes and view.buffer is self.buffer else None
            if live is not None and np.shares_memory(live, self.elements):
                return _always
        return None


class TileWatch(Point):
    """Stops after a write to some elements of a tile.

    It goes by name, so it holds on every core and for each tile that a loop makes anew. A write under another name
    counts too, unless ptoasm placed the tile and so knows that its bytes were free.
    """

    kind = "watch"
    sees_instructions = True

    def __init__(self, name: str, kind: Any, cut: tuple[int | slice, ...]) -> None:
        if isinstance(kind, ArrayType):
            if not (isinstance(kind.element, TileType) and cut and cut[0] in range(kind.length)):
                raise usage_error("value", f"`{name}` is an array", f"choose one of its tiles, as in `{name}[0]`")
            name, kind, cut = f"{name}[{cut[0]}]", kind.element, cut[1:]
        # The tile may not exist yet, so the slice is tried on its type.
        part = Stored(name, kind.dtype, np.broadcast_to(0, (kind.rows, kind.cols))).part(cut)
        super().__init__(part.text)
        self.name, self.slices = bare(name), part.slices
        self._meets: dict[tuple[Tile, Region], bool] = {}

    def instruction(self, core: SteppedCore, done: Executed) -> Callable[[], str | None] | None:
        for access in done.call.writes:
            writer = done.values[access.slot]
            for holder in map(stepped, core.block.cores):
                for var in holder.stops.named.get(self.name, ()):
                    ref = holder.registers[holder.code.slots[var]]
                    if (
                        type(ref) is TileRef
                        and ref.shape.type.memory is access.space
                        and holder.owner_of(access.space) is core.owner_of(access.space, access.vector_core)
                        and (writer.origin is ref.origin or ref.origin not in holder.code.automatic)
                        and self._touches(ref.shape, access.region)
                    ):
                        return _always
        return None

    def _touches(self, tile: Tile, region: Region) -> bool:
        if not (in_memory(tile.whole) and tile.whole.region.meets(region)):
            return False
        if self.slices and (tile, region) not in self._meets:
            addresses = tile.valid.addresses()[self.slices].ravel().tolist()
            self._meets[tile, region] = any(holds(region, address) for address in addresses)
        return not self.slices or self._meets[tile, region]


class NanCatch(Point):
    """Stops after an instruction makes a NaN or an infinity from finite inputs.

    Masks hold -inf on purpose, so a NaN counts as new even if some inputs are -inf.
    """

    kind = "catch"
    sees_instructions = True

    def instruction(self, core: SteppedCore, done: Executed) -> Callable[[], str | None] | None:
        call, origin = done.call, done.site.origin
        if registers.operation_on_registers(done):
            return lambda: registers.first_new_nan(core, done)
        if (call.op.copies and call.op.copies(call)) or (type(origin) is Micro and call.pipe not in (Pipe.M, Pipe.FIX)):
            return None
        results = [target for target in touched(core, done, written=True) if target.dtype.kind == "f"]
        if not results:
            return None
        sources = [widen(source.read()) for source in touched(core, done, written=False) if source.dtype.kind == "f"]
        pairs = zip(call.op.operands, done.values)
        sources += [np.array(value) for o, value in pairs if o.role is Role.SCALAR and isinstance(value, float)]
        if not all((source < np.inf).all() for source in sources):
            return None
        masked = any(np.isinf(source).any() for source in sources)
        before = [_not_finite(target, masked) for target in results] if call.op.keeps_rest else None
        return lambda: _new_values(results, masked, before)


def _not_finite(target: Touched, masked: bool) -> Array:
    values = widen(target.read())
    bad: Array = np.isnan(values) if masked else ~np.isfinite(values) & (values != target.padding)
    return bad


def _new_values(results: list[Touched], masked: bool, before: list[Array] | None) -> str | None:
    for number, target in enumerate(results):
        bad = _not_finite(target, masked) & (~before[number] if before else True)
        if bad.any():
            first = tuple(np.argwhere(bad)[0].tolist())
            place = (
                f"element {list(first)} of what it stores" if target.space == "gm" else f"{target.name}{list(first)}"
            )
            return f"the first of {bad.sum():,} is {place} = {widen(target.read())[first]}"
    return None


class Search(Probe):
    """Watches a stretch of the run, and collects the hits of some points."""

    def __init__(self, points: Iterable[Point]) -> None:
        super().__init__()
        self.hits: list[Hit]
        self._points = list(points)
        self._watching = [point for point in self._points if point.sees_instructions]
        self._pending: list[tuple[Point, Act, Callable[[], str | None]]] = []
        self.sees_instructions = bool(self._watching)
        self.stops = {stop for point in self._points for stop in point.stops}

    def arrive(self, core: SteppedCore, stop: Stop) -> None:
        for point in self._points:
            if stop in point.stops and (detail := point.arrive(core)) is not None:
                self.hits.append(Hit(core.clock.now, point, None, detail))

    def instruction(self, core: SteppedCore, done: Executed) -> None:
        self.settle()
        for point in self._watching:
            if verdict := point.instruction(core, done):
                self._pending.append((point, done.act(core.launch), verdict))
                core.clock.ring()

    def settle(self) -> None:
        for point, act, verdict in self._pending:
            if (detail := verdict()) is not None:
                self.hits.append(Hit(act.position, point, act, detail))
        self._pending.clear()
