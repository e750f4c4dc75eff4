"""What names stand for on a core at the place where it stands."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ptoasm.debug.changes import as_declared, in_memory, live_view, read_window
from ptoasm.debug.registers import Lanes, elements_from, lane_type, lanes_of
from ptoasm.debug.stepping import SteppedCore, stepped
from ptoasm.debug.stops import bare
from ptoasm.debug.tracking import Write, tracker_of
from ptoasm.engine.core import Core
from ptoasm.engine.values import TileRef, View
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.dtypes import DTYPES, F64, Array, DType
from ptoasm.machine.panels import Panel
from ptoasm.machine.registers import ChipPointerType, MicroType
from ptoasm.program.expressions import Const, Var
from ptoasm.program.kernel import Argument
from ptoasm.program.symbols import Symbol, SymbolKind, Viewpoint
from ptoasm.source.diagnostics import UsageError, nearest, usage_error
from ptoasm.source.text import Span

# A buffer argument as it is now, by name.
Tensors = Callable[[str], Array]
# `expected.out` is what `out` was compared with.
EXPECTED = "expected."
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
    # For a register, a mask or what an on-chip pointer points at: the variable, which `owner` holds.
    var: Var | None = None

    @property
    def address(self) -> int:
        """Where a tile starts, or where a pointer points."""
        return self.ref.shape.address if self.ref else _content(self.owner, self.var)  # type: ignore[arg-type]

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(part if isinstance(part, slice) else slice(part, part + 1 or None) for part in self.cut)

    @property
    def values(self) -> Array:
        """The selected elements, with every dimension kept."""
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
        return self.name + (f"[{', '.join(parts)}]" if self.cut else "")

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
    """Looks names up in the symbol table as one place in the source sees them, and gives their values on a core."""

    def __init__(self, core: SteppedCore, tensors: Tensors, place: Span | None = None) -> None:
        """Takes the view from `place`, or by default from the statement at which the core stands."""
        self.core = core
        self.tensors = tensors
        self.program = core.launch.program
        symbols, stop = self.program.symbols, core.stop
        if place is None and stop.is_end:
            self._viewpoint = Viewpoint(symbols.root, len(symbols.all), core.kind)
        else:
            self._viewpoint = symbols.viewpoint(place or stop.span)

    def _symbol(self, name: str) -> Symbol | None:
        return self._viewpoint.find(name, ahead=True)

    def passed_for(self, name: str) -> tuple[str, Names] | None:
        """For a macro's parameter, the text that was passed and the names that hold where it stands."""
        symbol = self._symbol(name)
        if symbol is None or symbol.argument is None or symbol.value is not None:
            return None
        return _on_one_line(symbol.argument), Names(self.core, self.tensors, symbol.argument)

    def parameters(self) -> dict[str, str]:
        """The text that was passed for each parameter of the innermost call."""
        visible = self._viewpoint.visible()
        return {bare(symbol.name): _on_one_line(symbol.argument) for symbol in visible if symbol.argument}

    def _fixed(self) -> dict[str, Any]:
        core = self.core
        scalars = {
            bare(var.name): value
            for var, value in {**core.launch.scalars, **core.launch.rank_scalars[core.rank]}.items()
        }
        return {**_LITERALS, **core.identity, **self.program.constants, **scalars}

    def known(self) -> list[str]:
        """Every name that has a value somewhere in the kernel."""
        declared = (bare(symbol.name) for symbol in self.program.symbols.all if symbol.value or symbol.argument)
        variables = (name for core in self._halves() for name in core.stops.named)
        return list(dict.fromkeys([*variables, *declared, *(a.name for a in self.program.arguments), *self._fixed()]))

    def unknown(self, name: str) -> UsageError:
        return usage_error("name", f"`{name}` is not defined", nearest(bare(name), self.known()))

    def _halves(self) -> Iterator[SteppedCore]:
        yield self.core
        yield from (stepped(core) for core in self.core.block.cores if core is not self.core)

    def variable(self, name: str) -> tuple[SteppedCore, Var] | None:
        """The variable that a name means here, and the core that holds it.

        A name that means nothing here, such as one inside a macro that has returned, means its latest variable.
        """
        if symbol := self._symbol(name):
            var = symbol.value
            found = [(core, var) for core in self._halves() if type(var) is Var and var in core.code.slots]
        else:
            found = [(core, _latest(core, own)) for core in self._halves() if (own := core.stops.named.get(bare(name)))]
        return min(found, key=lambda pair: _content(*pair) is None, default=None)

    def value(self, name: str) -> Any:
        """A name's value: a number, a `Stored`, or a list of either."""
        if name.startswith(EXPECTED):
            array = self.tensors(name)
            return Stored(
                name, next((d for d in DTYPES.values() if d.is_native and d.numpy == array.dtype), F64), array
            )
        symbol, found = self._symbol(name), self.variable(name)
        if symbol and type(symbol.value) is Const:
            return symbol.value.value
        content = found and _content(*found)
        may_be_argument = symbol is None or symbol.kind is SymbolKind.ARGUMENT
        argument = next((a for a in self.program.arguments if a.is_buffer and a.name == bare(name)), None)
        # A tile argument is both a buffer and a tile, and then the tile is meant.
        if argument and may_be_argument and type(content) is not TileRef:
            return self.argument(argument)
        if found and isinstance(found[1].type, MicroType) and content is not None:
            return _micro_value(*found)
        if found:
            return self.content(found[0], found[1].name, content)
        if may_be_argument and bare(name) in (fixed := self._fixed()):
            return fixed[bare(name)]
        if bare(name) in self.known():
            raise no_value(name)
        raise self.unknown(name)

    def argument(self, argument: Argument) -> Stored:
        buffer = self.core.state.buffers[argument.var].on_rank(self.core.rank)
        return Stored(argument.name, argument.dtype, self.tensors(_on_its_rank(buffer)), buffer=buffer)

    def content(self, core: SteppedCore, name: str, content: Any) -> Any:
        if content is None:
            raise no_value(name)
        if type(content) is TileRef:
            return tile_now(core, content)
        if hasattr(content, "session") or hasattr(content, "awaited"):
            raise usage_error("name", f"`{name}` stands for asynchronous copies, and has no value to show")
        if type(content) is not View:
            return [(core, item) for item in content] if isinstance(content, list | tuple) else content + 0
        buffer = content.buffer
        if content.shape is None:
            elements = self.tensors(_on_its_rank(buffer)).ravel("K")[content.offset // buffer.dtype.size :]
            return Stored(name, buffer.dtype, elements, buffer=buffer)
        if (live := live_view(content, content.shape)) is None:
            raise usage_error("bounds", f"`{name}` is empty or reaches outside `{buffer.name}`")
        return Stored(name, content.shape.dtype, live, buffer=buffer)

    def visible(self) -> dict[str, Any]:
        """What the core holds for each variable that this line or a call around it can name. At the end, for all."""
        core, span = self.core, self.core.stop.span
        if core.stop.is_end:
            found = [pair[1] for pair in map(self.variable, core.stops.named) if pair and pair[0] is core]
            contents = {var.name: _content(core, var) for var in found}
            return {name: content for name, content in contents.items() if content is not None}
        contents = {}
        for place in (*reversed(span.callers()), span):
            for symbol in self.program.symbols.viewpoint(place).visible(ahead=True):
                var = symbol.value
                if type(var) is Var and var in core.code.slots and not symbol.argument:
                    contents[symbol.name] = content = _content(core, var)
                    if isinstance(content, list):
                        contents |= {tile.var.name: tile for tile in content if type(tile) is TileRef}
        return {name: content for name, content in contents.items() if content is not None}


def _on_one_line(text: Span) -> str:
    """An expression's text without the comments and line ends that brackets allow in it."""
    return re.sub(r"\s*((#|//).*)?\n\s*", " ", text.text)


def _content(core: Core, var: Var) -> Any:
    return core.registers[core.code.slots[var]]


def _micro_value(core: SteppedCore, var: Var) -> Stored:
    kind, content = var.type, _content(core, var)
    if isinstance(kind, ChipPointerType):
        capacity = core.launch.program.target.capacity[kind.space]
        if not 0 <= content <= capacity - kind.dtype.size:
            raise usage_error("bounds", f"`{var.name}` is {content:#x}, which is outside {kind.space.buffer}")
        elements = elements_from(core.owner_of(kind.space), kind, content, capacity)
        return Stored(var.name, kind.dtype, elements, owner=core, var=var)
    if not isinstance(kind, Lanes):
        raise usage_error("value", f"`{var.name}` only ties a stream of unaligned accesses together")
    if (lanes := lanes_of(content, kind)) is None:
        raise usage_error("value", f"`{var.name}` has no value yet: pipe V is held up", "`info pipes` says why")
    return Stored(var.name, lane_type(kind), lanes, owner=core, var=var)


def _latest(core: SteppedCore, variables: list[Var]) -> Var:
    """The last of the variables that the core has passed and given a value, or else the first."""
    with_value = [var for var in variables if _content(core, var) is not None]
    passed = [var for var in with_value if core.stops.defined[var] < core.pc]
    return passed[-1] if passed else (with_value or variables)[0]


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


def _on_its_rank(buffer: Buffer) -> str:
    return f"{buffer.name}@{buffer.rank}" if buffer.rank else buffer.name
