"""Scalar loads and stores in generated code, which indexes the memories directly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ptoasm.analysis.ranges import is_integer
from ptoasm.engine.core import Core
from ptoasm.engine.generated.loops import LoopWriter
from ptoasm.engine.generated.source import Atom, Life, listed
from ptoasm.engine.loads import Overwritten, load_without_data
from ptoasm.engine.steps.instructions import Performer, instruction_step
from ptoasm.engine.steps.views import OPEN_LENGTH
from ptoasm.engine.values import TileRef, View
from ptoasm.isa.scalars import as_type
from ptoasm.isa.tiles.scalar import GET, SET
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.dtypes import F32, Array, DType
from ptoasm.machine.extents import extent
from ptoasm.machine.memory import ARENA_BYTES
from ptoasm.machine.targets import Space
from ptoasm.program.expressions import At, Expr, element_type
from ptoasm.program.statements import Instr
from ptoasm.program.types import PointerType


class Cells(NamedTuple):
    """The elements of a tile or a buffer by position. Without `items`, every access is left to its plain step.

    `read` has the positions that were read while they were not in `written`.
    """

    items: Any
    read: set[int]
    written: set[int]


class _NarrowFloats:
    """Elements of a type that `memoryview` does not know."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __getitem__(self, position: int) -> Any:
        return self.array.item(position)

    def __setitem__(self, position: int, element: Any) -> None:
        self.array[position] = element


class _Given:
    """The elements of a buffer whose contents are `known` to a walk without data, as one instruction meets them."""

    def __init__(self, core: Core, buffer: Buffer, count: int, statement: Instr | None) -> None:
        self.core, self.buffer, self.count = core, buffer, count
        self.is_doubtful = bool(statement and core.launch.flow.origins(statement.inputs()) & core.launch.stand_ins)
        self.changes = core.state.overwritten.setdefault(buffer, Overwritten())
        self.one = extent(buffer.dtype, (1,), (1,), None)

    def __getitem__(self, position: int) -> Any:
        value, is_doubtful = self.changes.scalars.get(position, (0, True))
        if not is_doubtful:
            return value
        buffer = self.buffer
        if position >= self.count:
            raise IndexError
        buffer.reach = max(buffer.reach, (position + 1) * buffer.dtype.size)
        return load_without_data(self.core, [View(buffer, position * buffer.dtype.size, self.one)], buffer.dtype)

    def __setitem__(self, position: int, element: Any) -> None:
        if position >= self.count:
            raise IndexError
        self.changes.scalars[position] = (int if self.buffer.dtype.is_integer else float)(element), self.is_doubtful


def _indexable(array: Array) -> Any:
    return memoryview(array) if array.dtype.kind in "iu" or array.dtype == np.float32 else _NarrowFloats(array)  # type: ignore[arg-type]


def _all_one(value: float, dtype: DType, count: int) -> Any:
    """Elements that are one and the same."""
    return _indexable(np.ndarray(count, dtype.numpy, np.full(1, dtype.element(value)), strides=(0,)))


class Elements:
    """One core's port to single elements. `settle` makes up for what the plain steps would have done besides."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.touched: dict[Buffer | TileRef, Cells] = {}
        # For each of those, and for loads and for stores, one of the instructions that make them.
        self.sites: dict[tuple[Buffer | TileRef, bool], Performer] = {}

    def cells(self, site: Performer, home: Buffer | TileRef, dtype: DType) -> Cells:
        """What an instruction indexes."""
        writes = site.statement.var is None
        if not self._is_simple(site, home, dtype):
            return Cells([], set(), set())
        if home not in self.touched:
            self.touched[home] = Cells(self._items(home, dtype), set(), set())
        self.sites.setdefault((home, writes), site)
        cells = self.touched[home]
        if isinstance(cells.items, _Given):
            return cells._replace(items=_Given(self.core, cells.items.buffer, self._count(home), site.statement))
        if writes and self.core.data is None:  # A store must not change the stand-in that loads give.
            return cells._replace(items=_all_one(0, dtype, self._count(home)))
        return cells

    def _is_simple(self, site: Performer, home: Buffer | TileRef, dtype: DType) -> bool:
        core, var = self.core, site.statement.var
        if (
            site.ill_typed
            or dtype.kind == "x"
            or (core.data is None and (core.launch.cells or (var and var.type is not dtype)))
        ):
            return False
        if isinstance(home, Buffer):
            return home.dtype is dtype
        tile, region = home.shape, home.shape.flat().region
        others = (other.shape.flat().region for other in self.touched if type(other) is TileRef and other is not home)
        return (
            tile.space is Space.VEC
            and not tile.type.is_boxed
            and 0 <= region.start < region.end <= ARENA_BYTES
            and core.owner_of(Space.VEC) is core
            and not any(map(region.meets, others))
            and not site.plan(operands_of(site, home, 0, None)).faults
        )

    @staticmethod
    def _count(home: Buffer | TileRef) -> int:
        if isinstance(home, TileRef):
            return home.shape.flat().cols
        size = home.size if home.size is not None or home.data is None else home.data.size
        return OPEN_LENGTH if size is None else size // home.dtype.size

    def _items(self, home: Buffer | TileRef, dtype: DType) -> Any:
        data, count = self.core.data, self._count(home)
        if isinstance(home, Buffer) and home.data is not None and (data or not home.writable):
            return _indexable(home.view(0, extent(dtype, (count,), (1,), None))) if count else []
        if isinstance(home, Buffer) and home.known:
            return _Given(self.core, home, count, None)
        if isinstance(home, TileRef) and data:
            return _indexable(data.memories[Space.VEC].view(home.shape.flat())[0])
        return _all_one(as_type(self.core.launch.loaded, dtype), dtype, count)

    def settle(self) -> None:
        for home, cells in self.touched.items():
            self.account_for(home, cells)
            cells.read.clear()
            cells.written.clear()

    def close(self) -> None:
        """Ends a call of the generated function. Tiles may move before the next."""
        self.settle()
        self.touched.clear()
        self.sites.clear()

    def account_for(self, home: Buffer | TileRef, cells: Cells) -> None:
        data = self.core.data
        if not (data and cells.written):
            return
        if isinstance(home, TileRef):
            # One store made again lets the datapath note the tile's last value.
            site, position = self.sites[home, True], next(iter(cells.written))
            values = operands_of(site, home, position, cells.items[position])
            data.run(site, site.plan(values), values)
        elif home.marks is not None:
            home.marks.view(f"u{home.dtype.size}")[list(cells.written)] = 0


def operands_of(site: Performer, home: Any, position: int, value: Any) -> Sequence[Any]:
    """The operands of a scalar access, given its tile or view."""
    by_name = {"offset": position, "scalar": value}
    return [by_name.get(operand.name, home) for operand in site.statement.op.operands]


class ElementWriter(LoopWriter):
    """Writes a loop whose instructions are all in `SCALAR_ACCESSES`. Its port is an `Elements`."""

    def instruction(self, statement: Instr) -> None:
        source, operands, site = self.source, statement.operands, Performer(statement, self.code.target)
        memory = operands["src" if statement.var else "dst"]
        values = {name: self.value(value) for name, value in operands.items() if type(value) is not At}
        if type(memory) is At:
            home, position, tests, values["src" if statement.var else "dst"] = self._located(memory)
        elif statement.op in (GET, SET):
            home, position, tests = values["src" if statement.var else "dst"], values["offset"], []  # type: ignore[assignment]
        else:
            home = None
        count = len(statement.op.operands)
        step = instruction_step(
            Performer(statement, self.code.target), [*range(count)], count if statement.var else None, 0
        )
        args = [values[operand.name] for operand in statement.op.operands]
        result = Atom(source.name(), Life.VARYING)
        plain = f"port.settle(); {self.arrive()}; {result} = {self.plain(step, args)}"
        if home is None:
            source.line(plain)
        else:
            with source.block("try"):
                if self.watched:
                    source.line(f"if {' or '.join([f'{position} < 0', *tests])}: raise IndexError")
                self._access(site, home, position, values.get("scalar"), result)  # type: ignore[arg-type]
            source.line(f"except IndexError: {plain}")
        if statement.var:
            self.assign(statement.var, result)

    def _located(self, node: At) -> tuple[Atom, Atom, list[str], Atom]:
        """An element's buffer and position, the tests that find it amiss, and an expression for it as a view."""
        source, base, size = self.source, self.parts(node.base), node.type.dtype.size
        indices = [self.atom(index) for index in node.indices]
        # An offset between two elements gives a position that no buffer has.
        first = source.pure(f"{4 * OPEN_LENGTH} if {base.offset} % {size} else {base.offset} // {size}", base.offset)
        strides, tests = [Atom("1")], []
        if not isinstance(node.base.type, PointerType):
            shape = base.shape
            strides = [source.pure(f"{shape}.strides[{axis}]", shape) for axis in range(len(indices))]
            sizes = [source.pure(f"{shape}.sizes[{axis}]", shape) for axis in range(len(indices))]
            tests = [f"not 0 <= {index} < {limit}" for index, limit in zip(indices, sizes)]
        view = Atom(self.plain(self.step_of(node), [base, *indices]))
        return base.buffer, self.total(first, indices, strides), tests, view

    def _access(self, site: Performer, home: Atom, position: Atom, value: Atom | None, result: Atom) -> None:
        source, statement = self.source, site.statement
        memory = statement.operands["dst" if value else "src"]
        dtype = element_type(memory)
        fetch = f"port.cells({listed(source.constant(site), home, source.constant(dtype))})"
        cells = source.fixed(fetch) if home.life is Life.FIXED else source.remembered(fetch, home)
        items, read, written = (source.pure(f"{cells}[{field}]", cells) for field in range(3))
        if value:
            source.line(f"{items}[{position}] = {self._element(statement.operands['scalar'], value, dtype)}")
            source.line(f"{written}.add({position})")
            return
        source.line(f"{result} = {items}[{position}]")
        if self.watched and self._is_followed(memory):
            source.line(f"if {position} not in {written}: {read}.add({position})")

    def _is_followed(self, memory: Expr) -> bool:
        """Whether the checker needs to hear of reads. It does not for an input whose size is declared."""
        sized = {argument.var for argument in self.flow.program.arguments if argument.nbytes}
        return not self.flow.roots(memory) <= sized - self.flow.written_buffers

    def _element(self, given: Expr, value: Atom, dtype: DType) -> str:
        """An expression for a scalar as an element."""
        if is_integer(given) and dtype.is_integer:
            low, high = self.facts.ranges.of(given)
            return f"{value}" if dtype.low <= low and high <= dtype.high else self.wrapped(value, dtype)
        return f"{value}" if given.type is dtype is F32 else f"{self.source.constant(dtype.element)}({value})"
