"""The places in a core's code where the debugger can stand: one before each statement as the user wrote it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ptoasm.engine.code import Code
from ptoasm.isa.call import nominal
from ptoasm.machine.dtypes import DType, Shared
from ptoasm.machine.registers import MicroType
from ptoasm.machine.targets import Pipe, Target
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Var
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Alloc, Effect, For, Instr, Let, Micro, Scope, Stmt, While
from ptoasm.program.types import ArrayType
from ptoasm.source.text import Span


class Stop(Shared):
    """A place where the debugger can stand: before one statement of the source.

    `statements` are all that the reader made of it. `around` holds the loops and calls that it is in, outermost first.
    """

    def __init__(self, pc: int, statements: list[Stmt], around: tuple[Stmt, ...], *, is_end: bool = False) -> None:
        self.pc = pc
        self.statements = statements
        self.around = around
        self.is_end = is_end
        self.span: Span = statements[-1].span

    @property
    def mnemonics(self) -> set[str]:
        return {s.op.name for s in self.statements if isinstance(s, Instr | Micro | Effect)}

    @property
    def skippable(self) -> Stmt | None:
        """The loop or call that starts here."""
        return next((s for s in self.statements if is_frame(s) and s not in self.around and not self.is_end), None)

    def pipe(self, target: Target) -> Pipe:
        for s in reversed(self.statements):
            if type(s) is Instr:
                return nominal(s.op, target, s.attrs, s.types()).pipe
            if type(s) is Micro:
                return s.op.pipe
            if type(s) is Effect and s.pipe is not None:
                return s.pipe
        return Pipe.S


def is_frame(statement: Stmt) -> bool:
    return type(statement) in (For, While) or (type(statement) is Scope and statement.core is None)


def bare(name: str) -> str:
    return name.removeprefix("%")


class Stops(Shared):
    """The stops of one kind of core, and its variables by name."""

    def __init__(self, code: Code, program: Program) -> None:
        self.code, self.program = code, program
        last = len(code.steps) - 1
        end = Stop(last, [code.statements[last]], (), is_end=True)
        self.all: list[Stop] = []
        # For each step, the stops that a core passes when it gets there: a call shares a step with its first line.
        self.at: list[list[Stop]] = [[] for _ in code.steps]
        # For each step, the innermost stop that it belongs to.
        self.over: dict[int, Stop] = {}
        self._visit(program.body, (), None)
        self._add(end, last + 1)
        self.counts = [len(stops) for stops in self.at]
        # The step at which each variable is first given a value.
        self.defined: dict[Var, int] = {argument.var: -1 for argument in program.arguments}
        for statement, (start, _) in sorted(code.ranges.items(), key=lambda item: item[1]):
            for var in statement.results:
                self.defined.setdefault(var, start)
        self.named: dict[str, list[Var]] = defaultdict(list)
        for var in self.defined:
            if var.name and var in code.slots:
                self.named[bare(var.name)].append(var)

    def _add(self, stop: Stop, end: int) -> None:
        self.all.append(stop)
        self.at[stop.pc].append(stop)
        self.over.update(dict.fromkeys(range(stop.pc, end), stop))

    def _visit(self, body: list[Stmt], around: tuple[Stmt, ...], parent: Span | None) -> None:
        ranges = self.code.ranges
        for group in self._groups(body):
            if group[-1].span != parent and not (type(group[0]) is Scope and group[0].core):
                self._add(Stop(ranges[group[0]][0], group, around), ranges[group[-1]][1])
            for statement in group:
                inside = (*around, statement) if is_frame(statement) else around
                for inner in statement.bodies():
                    self._visit(inner, inside, statement.span)
                if type(statement) is While:
                    self._add(Stop(ranges[statement][1] - 1, [statement], inside), ranges[statement][1])

    def _groups(self, body: list[Stmt]) -> Iterator[list[Stmt]]:
        group: list[Stmt] = []
        for statement in body:
            start, end = self.code.ranges.get(statement, (0, 0))
            if start == end or self._is_declaration(statement):
                continue
            if group and not _one_text(group[-1], statement):
                yield group
                group = []
            group.append(statement)
        if group:
            yield group

    def _is_declaration(self, statement: Stmt) -> bool:
        """Whether a statement only declares something, and so gets no stop of its own."""
        if self.program.language == "ir":
            return type(statement) is Let and any(statement.span == a.span for a in self.program.arguments)
        if self.program.language == "cpp":
            return type(statement) is Alloc or (type(statement) is Let and isinstance(statement.var.type, ArrayType))
        if type(statement) is Let:
            return not isinstance(statement.var.type, DType | TileType | MicroType)
        return type(statement) is Alloc or (type(statement) is Instr and statement.implicit)


def _one_text(earlier: Stmt, later: Stmt) -> bool:
    a, b = earlier.span, later.span
    is_temporary = earlier.var is not None and not earlier.var.name
    return (a.source, a.caller) == (b.source, b.caller) and (is_temporary or (b.start < a.end and a.start < b.end))
