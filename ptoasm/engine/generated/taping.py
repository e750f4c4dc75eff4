"""Generated code that puts its instructions on a tape, to be carried out later and many at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from ptoasm.engine.core import Core
from ptoasm.engine.generated.elements import Elements, ElementWriter
from ptoasm.engine.generated.expressions import Parts
from ptoasm.engine.generated.source import NOTHING, Atom, Life, listed
from ptoasm.engine.steps.instructions import Performer
from ptoasm.engine.values import TileRef, View
from ptoasm.isa.call import Call
from ptoasm.isa.entry import Role
from ptoasm.program.expressions import Const
from ptoasm.program.statements import Instr

# A tape is played once it has this many entries.
LONGEST_TAPE = 1 << 14


class Operation(NamedTuple):
    """An instruction with all that decides what it does, but for the numbers that the tape gives.

    Those are the offset of each view and each scalar that is no constant. `taped` lists their slots among `values`.
    """

    site: Performer
    call: Call
    values: list[Any]
    taped: tuple[int, ...]

    def fed(self, run: Callable[[Sequence[Any]], Any], numbers: Callable[[], Any]) -> Callable[[], Any]:
        """A function that runs a bound call on the next numbers."""
        values, taped = self.values, self.taped
        if not taped:
            return partial(run, values)

        def feed() -> None:
            for slot in taped:
                if type(view := values[slot]) is View:
                    view.offset = numbers()
                else:
                    values[slot] = numbers()
            run(values)

        return feed


class Operations:
    """Numbers the operations of a run, which all its blocks share."""

    def __init__(self) -> None:
        self.table: list[Operation] = []
        self._numbers: dict[tuple[Any, ...], int] = {}

    def number(self, site: Performer, taped: tuple[int, ...], *values: Any) -> int:
        call = site.plan(values)
        names = [(v.var, v.origin) if type(v) is TileRef else v.buffer if type(v) is View else None for v in values]
        number = self._numbers.setdefault((site, call, *names), len(self.table))
        if number == len(self.table):
            self.table.append(Operation(site, call, list(values), taped))
        return number


class Tape(Elements):
    """One core's port for a `TapeWriter`'s code: operations by number, and the numbers that they take."""

    def __init__(self, core: Core, operations: Operations) -> None:
        super().__init__(core)
        self.operations = operations
        self.entries: list[int] = []
        self.numbers: list[Any] = []
        # The numbers that the operations being played have yet to take, last first.
        self._unread: list[Any] = []
        self._bound: dict[tuple[int, bool], Callable[[], Any]] = {}

    def settle(self) -> None:
        self.play(self.entries, self.numbers)
        self.entries.clear()
        self.numbers.clear()

    def play(self, entries: list[int], numbers: list[Any]) -> None:
        """Carries out operations one by one. Only the last run of each keeps its result for showing."""
        self._unread[:] = numbers[::-1]
        for run in self.runners(entries, sorted(dict(zip(entries, count())).values())):
            run()

    def runners(self, entries: list[int], lasts: list[int]) -> list[Callable[[], Any]]:
        """A function for each entry. `lasts` has the place where each operation stands last."""
        assert self.core.data
        quick = {entries[place]: self._runner(entries[place], shown=False) for place in lasts}
        runs = list(map(quick.__getitem__, entries))
        for place in lasts if self.core.data.last is not None else ():
            runs[place] = self._runner(entries[place], shown=True)
        return runs

    def _runner(self, number: int, *, shown: bool) -> Callable[[], Any]:
        if (number, shown) not in self._bound:
            operation, data = self.operations.table[number], self.core.data
            assert data
            site, call = operation.site, operation.call
            run = partial(data.run, site, call) if shown or call.faults else data.bind_unshown(call)
            self._bound[number, shown] = operation.fed(run, self._unread.pop)
        return self._bound[number, shown]


class TapeWriter(ElementWriter):
    """Writes a loop whose scalars do not depend on what its instructions compute. Its port is a `Tape`."""

    def instruction(self, statement: Instr) -> None:
        if statement.var:
            super().instruction(statement)
            return
        source = self.source
        keys: list[Atom] = []
        values: list[object] = []
        taped: dict[int, Atom] = {}
        for slot, operand in enumerate(statement.op.operands):
            given = statement.operands.get(operand.name)
            value = NOTHING if given is None else self.value(given)
            values.append(self.pack(value))
            if isinstance(value, Parts):
                keys += (value.buffer, value.shape)
                taped[slot] = value.offset
            elif given is not None and operand.is_memory and self.is_restless(given):
                keys += (Atom(f"{value}.{field}", Life.VARYING) for field in ("shape", "var", "origin"))
            elif operand.role is not Role.SCALAR:
                keys.append(value)
            elif given is not None and type(given) is not Const:
                taped[slot] = value
        site, slots = source.constant(Performer(statement, self.code.target)), source.constant(tuple(taped))
        number = source.remembered(f"port.operations.number({listed(site, slots, *values)})", *keys)
        source.line(f"entries.append({number})")
        for value in taped.values():
            source.line(f"numbers.append({value})")

    def function(self) -> Callable[..., bool]:
        self.source.opening.append("entries, numbers = port.entries, port.numbers")
        return super().function()

    def end_trip(self) -> None:
        self.source.line(f"if len(entries) > {LONGEST_TAPE}: port.settle()")
