"""What names stand for on a core at the place where it stands."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ptoasm.debug.changes import as_declared, in_memory, live_view, read_window
from ptoasm.debug.parameters import passed
from ptoasm.debug.stepping import SteppedCore, stepped
from ptoasm.debug.stops import bare
from ptoasm.debug.tracking import Write, tracker_of
from ptoasm.engine.core import Core
from ptoasm.engine.values import TileRef, View
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.dtypes import Array, DType
from ptoasm.machine.panels import Panel
from ptoasm.program.expressions import Var
from ptoasm.program.kernel import Argument
from ptoasm.program.statements import Scope, Stmt
from ptoasm.source.diagnostics import UsageError, nearest, usage_error

# A buffer argument as it is now, by name.
Tensors = Callable[[str], Array]
_LITERALS = {"inf": math.inf, "nan": math.nan, "true": 1, "false": 0}


class Stored(NamedTuple):
    """A tile or a tensor, and the `cut` of it that is meant: for each of the first axes an index or a slice."""

    name: str
    dtype: DType
    whole: Array
    ref: TileRef | None = None
    owner: Core | None = None
    buffer: Buffer | None = None
    # What took the tile's bytes, if `whole` is therefore the last value written under its name.
    reused_by: Write | None = None
    cut: tuple[int | slice, ...] = ()

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(part if isinstance(part, slice) else slice(part, part + 1 or None) for part in self.cut)

    @property
    def values(self) -> Array:
        """With every dimension kept."""
        return self.whole[self.slices]

    @property
    def positions(self) -> list[range]:
        return [range(size)[part] for size, part in zip(self.whole.shape, (*self.slices, *[slice(None)] * 8))]

    @property
    def is_element(self) -> bool:
        return bool(self.cut) and self.values.size == 1 and not any(isinstance(part, slice) for part in self.cut)

    @property
    def text(self) -> str:
        parts = (
            f"{span.start}:{span.stop}" if isinstance(part, slice) else str(span.start)
            for part, span in zip(self.cut, self.positions)
        )
        return self.name + f"[{', '.join(parts)}]" * bool(self.cut)

    def part(self, cut: tuple[int | slice, ...]) -> Stored:
        chosen, shape = self._replace(cut=cut), ", ".join(map(str, self.whole.shape))
        if len(cut) > self.whole.ndim:
            raise usage_error("value", f"`{self.name}` has shape [{shape}], but is given {len(cut)} indices")
        if not chosen.values.size:
            raise usage_error("value", f"that selects nothing: `{self.name}` has shape [{shape}]")
        return chosen


def no_value(name: str) -> UsageError:
    return usage_error("value", f"`{name}` has no value yet")


class Names:
    """With `around`, the names of a caller: the loops and calls that it is in."""

    def __init__(self, core: SteppedCore, tensors: Tensors, around: tuple[Stmt, ...] | None = None) -> None:
        self.core = core
        self.around = core.stop.around if around is None else around
        self.tensors = tensors
        self.program = core.launch.program

    def parameters(self) -> dict[str, tuple[str, Names]]:
        """Those of the innermost call, each with the caller's text for it and the names that hold there."""
        for depth in reversed(range(len(self.around))):
            if type(call := self.around[depth]) is Scope:
                caller = Names(self.core, self.tensors, self.around[:depth])
                return {name: (text, caller) for name, text in passed(call).items()}
        return {}

    def _fixed(self) -> dict[str, Any]:
        core = self.core
        scalars = {bare(var.name): value for var, value in core.launch.scalars.items()}
        return {**_LITERALS, **core.identity, **self.program.constants, **scalars}

    def known(self) -> list[str]:
        """The names of all halves."""
        halves = (name for core in self._halves() for name in (*core.stops.named, *core.stops.parameters))
        return list(dict.fromkeys([*halves, *(a.name for a in self.program.arguments), *self._fixed()]))

    def unknown(self, name: str) -> UsageError:
        return usage_error("name", f"`{name}` is not defined", nearest(bare(name), self.known()))

    def _halves(self) -> Iterator[SteppedCore]:
        yield self.core
        yield from (stepped(core) for core in self.core.block.cores if core is not self.core)

    def variable(self, name: str) -> tuple[SteppedCore, Var] | None:
        """The one that the present line would mean; failing that, one of another macro or of the other half."""
        found = [
            (core, self._nearest(core, own)) for core in self._halves() if (own := core.stops.named.get(bare(name)))
        ]
        return min(found, key=lambda pair: _content(*pair) is None, default=None)

    def value(self, name: str) -> Any:
        """A number, a `Stored`, or a list of either."""
        found = self.variable(name)
        content = found and _content(*found)
        argument = next((a for a in self.program.arguments if a.is_buffer and a.name == bare(name)), None)
        if argument and type(content) is not TileRef:
            return self.argument(argument)
        if found:
            return self.content(found[0], found[1].name, content)
        if bare(name) not in (fixed := self._fixed()):
            raise self.unknown(name)
        return fixed[bare(name)]

    def argument(self, argument: Argument) -> Stored:
        buffer = self.core.state.buffers[argument.var]
        return Stored(argument.name, argument.dtype, self.tensors(argument.name), buffer=buffer)

    def content(self, core: SteppedCore, name: str, content: Any) -> Any:
        if content is None:
            raise no_value(name)
        if type(content) is TileRef:
            return tile_now(core, content)
        if type(content) is not View:
            return [(core, item) for item in content] if isinstance(content, list | tuple) else content + 0
        buffer = content.buffer
        if content.shape is None:
            elements = self.tensors(buffer.name).ravel("K")[content.offset // buffer.dtype.size :]
            return Stored(name, buffer.dtype, elements, buffer=buffer)
        if (live := live_view(content, content.shape)) is None:
            raise usage_error("bounds", f"`{name}` is empty or reaches outside `{buffer.name}`")
        return Stored(name, content.shape.dtype, live, buffer=buffer)

    def visible(self) -> dict[str, Any]:
        """What the core's registers hold for the names that the present line can use, in the order of definition."""
        core, calls = self.core, (None, *self.core.stop.span.callers())
        chosen = (self._nearest(core, own) for own in core.stops.named.values())
        return {
            var.name: content
            for var in chosen
            if (content := _content(core, var)) is not None and (core.stop.is_end or _caller(core, var) in calls)
        }

    def _nearest(self, core: SteppedCore, candidates: list[Var]) -> Var:
        around = self.around if core is self.core else core.stop.around
        calls = [None, *(frame.span for frame in around if type(frame) is Scope)]

        def rank(var: Var) -> tuple[Any, ...]:
            depth = calls.index(caller) if (caller := _caller(core, var)) in calls else -1
            pc = core.stops.defined[var][0]
            counts = any(frame.var is var for frame in around)
            return depth, counts, _content(core, var) is not None, pc < core.pc, -abs(pc - core.pc)

        return max(candidates, key=rank)


def _content(core: Core, var: Var) -> Any:
    return core.registers[core.code.slots[var]]


def _caller(core: SteppedCore, var: Var) -> Any:
    return core.stops.defined[var][1].caller


def tile_now(core: Core, ref: TileRef) -> Stored:
    tile, name = ref.shape, ref.var.name
    owner = core.owner_of(tile.space)
    if not in_memory(tile.valid):
        if not tile.valid.is_empty:
            raise no_value(name)
        return Stored(name, tile.dtype, np.zeros((tile.rows, tile.cols), tile.dtype.numpy), ref, owner)
    now = Stored(name, tile.dtype, read_window(owner, tile.valid), ref, owner)
    assert core.data and core.data.last is not None
    if ref.var not in core.data.last:
        return now
    then, kept = core.data.last[ref.var]
    values = as_declared(ref.var, kept.raw() if isinstance(kept, Panel) else kept)
    if then.address != tile.address or values.tobytes() == now.whole.tobytes():
        return now
    writer = next((w for w in writes_to(now) if w.region.meets(tile.valid.region)), None)
    return now if not writer or writer.origin is ref.origin else now._replace(whole=values, reused_by=writer)


def writes_to(tile: Stored) -> list[Write]:
    """All writes to the memory that holds the tile, newest first."""
    assert tile.ref and tile.owner
    return tracker_of(tile.owner).writes(tile.owner, tile.ref.shape.type.memory)
