"""Prints a program as the assembly that a person would have written, and that reads back to the same behaviour."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from ptoasm.analysis.dependence import BLOCK_COUNT, Flow
from ptoasm.isa.call import nominal
from ptoasm.isa.effects.queues import POP
from ptoasm.isa.entry import Role
from ptoasm.isa.tiles.scalar import LOAD, STORE
from ptoasm.machine.dtypes import F64, INDEX
from ptoasm.machine.targets import L0_SLOT_BYTES, Backend, CoreKind, Space
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import (
    AddPointer,
    Choose,
    Const,
    Expr,
    MakeArray,
    MakeView,
    Partition,
    Reshape,
    Subview,
    Var,
    tile_type,
)
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Alloc, Binding, Effect, For, If, Instr, Let, Micro, Scope, Stmt, While
from ptoasm.program.traversal import effects
from ptoasm.program.types import ArrayType, ViewType
from ptoasm.source.rendering import harmless_lines
from ptoasm.text.assembly.write.choices import name_choices
from ptoasm.text.assembly.write.corners import corner_transfers
from ptoasm.text.assembly.write.effects import effect_text
from ptoasm.text.assembly.write.expressions import ExpressionPrinter
from ptoasm.text.assembly.write.inlining import Inlining, flattened
from ptoasm.text.assembly.write.names import Namer, quoted, spelled, word_or_string
from ptoasm.text.assembly.write.tensors import TensorPrinter
from ptoasm.text.assembly.write.tiles import TilePrinter, braces

INDENT = "    "
# A new tile is declared on the line that first writes it, unless that line would then be longer than this.
WIDTH = 120


def print_assembly(program: Program) -> str:
    """The text of a program. A tile that has been placed is printed with its address."""
    return harmless_lines("".join(f"{line}\n" for line in _Printer(name_choices(program)).kernel()))


class _Printer:
    """Collects the lines of one program."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.flow = Flow(program)
        self.inlining = inlining = Inlining(self.flow)
        self.corners = corner_transfers(self.flow)
        self.names = Namer(program, (var for statement in inlining.statements for var in statement.results))
        self.text = ExpressionPrinter(self.names, inlining.ranges)
        self.tiles = TilePrinter(program.target, inlining, self.text)
        self.tensors = TensorPrinter(self.flow, inlining, self.text)
        self.lines: list[str] = []
        self.depth = 0
        self.loops = 0
        # The tiles whose declaration waits for their array, or for the statement that first writes them.
        self.waiting: dict[Expr, Alloc] = {}

    def kernel(self) -> list[str]:
        body = list(flattened(self.program.body))
        sections = [statement for statement in body if type(statement) is Scope and statement.core]
        others = [statement for statement in body if statement not in sections]
        only = None
        if [section.name for section in sections] == [self.program.name] and body[-1] is sections[0]:
            only, body = sections[0].core, [*others, *sections[0].body]
        self.names.core = only
        self.body(body)
        parts = (list(_settings(self, only)), list(_constants(self)), list(self.tensors.arguments()), self.lines)
        return [line for part in parts if part for line in ("", *part)][1:]

    def emit(self, line: str) -> None:
        self.lines.append(INDENT * self.depth + line)

    def value(self, expression: Expr) -> Expr:
        return self.tensors.with_flat_pointer(self.inlining.resolve(expression))

    def shown(self, expression: Expr) -> str:
        return self.text(self.value(expression))

    def body(self, body: list[Stmt]) -> None:
        statements = list(flattened(body, self.names.core))
        siblings = set(statements)
        for statement in statements:
            if type(statement) is Alloc and self._can_wait(statement, siblings):
                self.waiting[statement.var] = statement
            elif statement not in self.inlining.dropped:
                self._statement(statement)

    def _statement(self, statement: Stmt) -> None:
        match statement:
            case Let():
                self._let(statement)
            case Alloc():
                self._alloc(statement)
            case Instr():
                self._instr(statement)
            case Effect():
                self._effect(statement)
            case Micro():
                self._micro(statement)
            case Scope(is_vector_scope=True):
                self.block("vecscope", statement.body)
            case For():
                self._for(statement)
            case While():
                self._while(statement)
            case If():
                self._if(statement)
            case _:
                assert isinstance(statement, Scope)
                self._scope(statement)

    def block(self, head: str, body: list[Stmt], *, repeats: bool = False, joined: bool = False) -> None:
        """Prints a body in braces. With `joined`, its head follows the closing brace of the last block."""
        if joined:
            self.lines[-1] += f" {head} {{"
        else:
            self.emit(f"{head} {{")
        self.depth, self.loops = self.depth + 1, self.loops + repeats
        self.body(body)
        self.depth, self.loops = self.depth - 1, self.loops - repeats
        self.emit("}")

    def _printed(self, body: list[Stmt]) -> list[Stmt]:
        """The statements of a body that get a line."""
        return [statement for statement in flattened(body, self.names.core) if statement not in self.inlining.dropped]

    # Control flow

    def _scope(self, section: Scope) -> None:
        is_named = section.name.removeprefix("section.") != section.core
        outer, self.names.core = self.names.core, section.core
        if self.lines and not self.depth:
            self.lines.append("")
        name = f" {word_or_string(section.name)}" if is_named else ""
        self.block(f"section {section.core}{name}", section.body)
        self.names.core = outer

    def _for(self, loop: For) -> None:
        start, stop, step = map(self.shown, loop.inputs())
        head = f"for {self.names[loop.var]} in {start} .. {stop}" + ("" if step == "1" else f" step {step}")
        self.block(head, loop.body, repeats=True)

    def _while(self, loop: While) -> None:
        if has_head := bool(self._printed(loop.head)):
            self.block("do", loop.head, repeats=True)
        self.block(f"while {self.shown(loop.condition)}", loop.body, repeats=True, joined=has_head)

    def _if(self, branch: If, joined: bool = False) -> None:
        self.block(f"{'else if' if joined else 'if'} {self.shown(branch.condition)}", branch.then, joined=joined)
        otherwise = self._printed(branch.otherwise)
        if len(otherwise) == 1 and type(otherwise[0]) is If:
            self._if(otherwise[0], joined=True)
        elif otherwise:
            self.block("else", branch.otherwise, joined=True)

    # Values

    def _let(self, let: Let) -> None:
        value, var = self.value(let.value), let.var
        match value:
            case Choose():
                sides: list[list[Stmt]] = [[Let(let.span, var, side)] for side in (value.chosen, value.otherwise)]
                self._if(If(let.span, value.condition, *sides))
            case MakeArray():
                self._array(var, value)
            case Subview() | Reshape():
                self.emit(f"{self.names[var]} = {self.tiles.view(value)}")
            case AddPointer() | MakeView():
                if line := self.tensors.view(let, value):
                    self.emit(line)
            case _:
                self.emit(f"let {self.names[var]} = {self.text(value)}")

    def _array(self, var: Var, value: MakeArray) -> None:
        name, kind, sizes = self.names[var], var.type, []
        while isinstance(kind, ArrayType):
            sizes.append(str(kind.length))
            kind = kind.element
        if not isinstance(kind, TileType):
            self.emit(f".array {name} : {kind}[{', '.join(sizes)}]")
            return
        allocs = [self.waiting.pop(tile) for tile in value.args]
        self.emit(f".tile {name}[{sizes[0]}] : {self.tiles.declaration(allocs, in_place=self.loops > 0)}")
        for position, alloc in enumerate(allocs):
            self.names[alloc.var] = f"{name}[{position}]"
            if alloc.address and not all(other.address for other in allocs):
                self.emit(f"tassign {self.names[alloc.var]}, {self.text.address(alloc.address)}")

    # Tiles and instructions

    def _can_wait(self, alloc: Alloc, siblings: set[Stmt]) -> bool:
        """Whether a tile's declaration can be left to its array, or to the line that first writes it."""
        first = next(iter(self.inlining.users[alloc.var]), None)
        if type(first) is Let and type(first.value) is MakeArray:
            return True
        if not self.inlining.from_compiler or first not in siblings:
            return False
        if type(first) is Effect:
            return first.op is POP and alloc.binding is Binding.LATER and not alloc.inputs()
        return (
            type(first) is Instr
            and (alloc.address is not None or self.loops > 0)
            and not first.op.keeps_rest
            and [first.operands[name] for name in _assigned(first)] == [alloc.var]
            and not any(self.inlining.changing(self.value(part)) for part in alloc.inputs())
        )

    def _alloc(self, alloc: Alloc) -> None:
        in_place = self.loops > 0 or (alloc.binding is Binding.LATER and self.inlining.from_compiler)
        self.emit(f".tile {self.names[alloc.var]} : {self.tiles.declaration([alloc], in_place=in_place)}")

    def _emit_declaring(self, line: str, statement: Stmt) -> None:
        """Emits a line, with the declaration of any tile that it is the first to write."""
        for alloc in [self.waiting.pop(value) for value in statement.inputs() if value in self.waiting]:
            # A pop makes its tile anew each time, so that needs no `@`.
            kind = self.tiles.declaration([alloc], in_place=self.loops > 0 and type(statement) is Instr)
            if len(INDENT * self.depth + f"{line} : {kind}") <= WIDTH:
                line += f" : {kind}"
            else:
                self._alloc(alloc)
        self.emit(line)

    def _effect(self, effect: Effect) -> None:
        operands = {name: self.value(value) for name, value in effect.operands.items()}
        self._emit_declaring(effect_text(effect, operands, self.text), effect)

    def _micro(self, statement: Micro) -> None:
        from ptoasm.text.micro.write_assembly import micro_text

        targets = [self.names[var] for var in statement.results]
        # An offset counts along a pointer, whatever the shape of its argument.
        value = self.value if "offset" in statement.operands else self.inlining.resolve
        self.emit(micro_text(statement, targets, lambda operand: self.text(value(operand)), self.text))

    def _instr(self, statement: Instr) -> None:
        op, result = statement.op, statement.var and self.inlining.loaded_into.get(statement.var, statement.var)
        if op is LOAD and result:
            self.emit(f"let {self.names[result]} = {self.shown(statement.operands['src'])}")
        elif op is STORE:
            self.emit(f"let {self.shown(statement.operands['dst'])} = {self.shown(statement.operands['scalar'])}")
        else:
            words = self._operands(statement)
            outs = [words.pop(name) for name in _assigned(statement)]
            outs += [self.names[result]] if result else []
            line = (f"{', '.join(outs)} = " if outs else "") + f"{op.name} {', '.join(words.values())}".rstrip()
            self._emit_declaring(line + braces(self._attribute(*attr) for attr in statement.attrs), statement)

    def _operands(self, statement: Instr) -> dict[str, str]:
        """Each operand's text, the sources first."""
        op = statement.op
        values = {
            o.name: self.value(statement.operands[o.name])
            for o in (*op.sources, *op.destinations)
            if o.name in statement.operands
        }
        corner = [values.pop(o.name) for o in op.operands if o.role is Role.INDEX and o.name in ("row", "col")]
        words = {name: self._operand(value, statement) for name, value in values.items()}
        if corner:
            placed = "dst" if op.keeps_rest else "src"
            words[placed] = self.text.indexed(values[placed], corner)
        return words

    def _operand(self, value: Expr, statement: Instr) -> str:
        if type(value) is Reshape:
            # This is a column seen as a row, which the reader does by itself.
            return self.text(value.tile)
        if type(value) is Partition and statement in self.corners:
            return self.text.indexed(value.view, value.offsets)
        if (
            isinstance(value.type, ViewType)
            and type(value) is Var
            and statement.op.copies
            and statement not in self.corners
        ):
            return f"{self.text(value)}[{', '.join(':' * value.type.rank)}]"
        return self.text(value)

    def _attribute(self, key: str, value: Any) -> str:
        if isinstance(value, str):
            return f"{key} = {quoted(value) if self.names.is_given(value) else word_or_string(value)}"
        if type(value) is tuple:
            return f"{key} = {list(value)}"
        if type(value) is float:
            return f"{key} = {self.text(Const(value, F64))}"
        return key if value is True else f"{key} = {int(value)}"


def _assigned(statement: Instr) -> list[str]:
    """The operands that stand before the `=`. Scratch joins them where it would be taken for an operand left out."""
    op, present = statement.op, statement.operands
    has_gap = any(operand.is_memory and operand.name not in present for operand in op.sources)
    scratch = [operand for operand in op.sources if operand.in_outs and has_gap]
    return [o.name for o in (*op.destinations, *scratch) if o.name in present and not o.is_global]


def _settings(printer: _Printer, only: CoreKind | None) -> Iterator[str]:
    """The directives at the top. `only` is the kind of core that runs the whole kernel, if there is one."""
    program, statements = printer.program, printer.inlining.statements
    yield f".kernel {word_or_string(program.name)}" + (f" : {only}" if only else "")
    yield f".arch {program.target.name}"
    if program.backend is Backend.VPTO:
        yield f".backend {program.backend}"
    if program.cores is None and any(printer.flow.origins(s.inputs()) & BLOCK_COUNT for s in statements):
        yield ".cores ?"
    elif program.cores not in (None, 1):
        yield f".cores {program.cores}"
    if program.ranks:
        yield f".ranks {program.ranks}"
    kinds = set(program.core_kinds)
    has_flags = any(effect.op.by_hand for effect in effects(statements))
    if (manual := kinds & program.manual) != (kinds if has_flags else set()):
        yield ".sync auto" if not manual else ".sync manual" if manual == kinds else f".sync manual {manual.pop()}"
    if (slot := program.l0_slot or _slot_needed(statements)) != L0_SLOT_BYTES:
        yield f".l0_slot {slot}"
    if any(type(statement) is Instr and _lacks_scratch(statement, program) for statement in statements):
        yield ".scratch manual"


def _slot_needed(statements: Iterable[Stmt]) -> int:
    """The size of an L0 slot that holds each factor of a kernel that states none."""
    kinds = (tile_type(statement.var) for statement in statements if type(statement) is Alloc)
    return max([L0_SLOT_BYTES, *(kind.nbytes for kind in kinds if kind.space in (Space.LEFT, Space.RIGHT))])


def _lacks_scratch(statement: Instr, program: Program) -> bool:
    """Whether the reader would add a scratch tile that the instruction goes without."""
    return any(
        operand.supply(nominal(statement.op, program.target, statement.attrs, statement.types()))
        for operand in statement.op.operands
        if operand.supply and operand.name not in statement.operands
    )


def _constants(printer: _Printer) -> Iterator[str]:
    """The `.const` lines.

    Their values are folded into the text, so they serve only golden functions and cannot be changed.
    """
    values = {
        spelled(name.removeprefix("%")): printer.text.number(value, F64 if isinstance(value, float) else INDEX)
        for name, value in printer.program.constants.items()
    }
    for name, value in values.items():
        guard = f'; .assert {name} == {value}, "its value is folded in"' if "nan" not in value else ""
        yield f".const {name} = {value}{guard}"
