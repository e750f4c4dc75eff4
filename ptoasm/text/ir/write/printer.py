"""Writes programs as one module of PTO IR, which the official compiler takes at `--pto-level=level3`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ptoasm.analysis.dependence import Flow
from ptoasm.isa.effects.entry import Reach
from ptoasm.isa.effects.queues import INIT_QUEUE
from ptoasm.machine.dtypes import F64, I64, INDEX, DType
from ptoasm.machine.targets import L0_SLOT_BYTES, MX_ADDRESS_RATIO, Backend, CoreKind
from ptoasm.machine.tiles import TileType
from ptoasm.passes.split_cores import lone_core
from ptoasm.program.expressions import Const, tile_type
from ptoasm.program.kernel import Argument, Program
from ptoasm.program.statements import Alloc, Binding, Effect, For, If, Instr, Let, Micro, Scope, Stmt, While
from ptoasm.program.traversal import effects, is_effect, walk
from ptoasm.text.ir.write.builder import Line, TextWriter, Value, quoted, types_of
from ptoasm.text.ir.write.control import write_for, write_if, write_vector_scope, write_while
from ptoasm.text.ir.write.effects import write_effect
from ptoasm.text.ir.write.instructions import write_instruction
from ptoasm.text.ir.write.memory import IrPointer, IrTile, pointer_text, tile_text
from ptoasm.text.ir.write.queues import Queues
from ptoasm.text.ir.write.scalars import number_text
from ptoasm.text.ir.write.tile_usage import TileUsage
from ptoasm.text.ir.write.variables import FunctionBuilder

HALF_SUFFIXES = {CoreKind.CUBE: "_aic", CoreKind.VECTOR: "_aiv"}


class _Core:
    """Writes the statements that one kind of core runs."""

    def __init__(self, out: FunctionBuilder, kind: CoreKind, peer: str | None = None) -> None:
        self.out, self.kind, self.queues = out, kind, Queues(out, kind, peer)

    def body(self, statements: list[Stmt]) -> None:
        out = self.out
        for statement in statements:
            out.span = statement.span
            match statement:
                case Scope(is_vector_scope=True):
                    write_vector_scope(out, statement, self.body)
                case Scope():
                    self.body(statement.body if statement.core in (None, self.kind) else [])
                case Let():
                    self._assign(statement, out.held_by(statement.var, statement.value))
                case Alloc():
                    self._assign(statement, out.with_handle(statement.var, self._tile(statement)))
                case Instr():
                    self._assign(statement, write_instruction(out, statement))
                case Micro():
                    self._micro(statement)
                case Effect() if "queue" in statement.attrs:
                    self.queues.write(statement)
                case Effect():
                    write_effect(out, statement)
                case For():
                    write_for(out, statement, self.body)
                case While():
                    write_while(out, statement, self.body)
                case If():
                    write_if(out, statement, self.body)

    def _assign(self, statement: Stmt, meaning: Any) -> None:
        if statement.var:
            self.out.meanings[statement.var] = meaning
            if isinstance(meaning, Value):
                meaning.name = meaning.name or statement.var.name

    def _micro(self, statement: Micro) -> None:
        from ptoasm.text.micro.write_ir import write_micro

        self.out.meanings.update(zip(statement.results, write_micro(self.out, statement)))

    def _tile(self, alloc: Alloc) -> IrTile:
        out, kind = self.out, tile_type(alloc.var)
        address = out.scalar(alloc.address, INDEX) if alloc.address else out.constant(0)
        # The chip looks for a scale tile by its data tile's address, so that is where it must be filled.
        data = out.usage.allocs.get(out.usage.scaled.get(alloc.var))  # type: ignore[arg-type]
        if alloc.binding is Binding.AUTOMATIC and data and type(data.address) is Const:
            address = out.constant(data.address.value // MX_ADDRESS_RATIO)
        return IrTile(kind, address, *out.valid_sizes(kind, alloc.rows, alloc.cols))


def _symbol(name: str) -> str:
    """A function name that is also valid in C++, where it ends up."""
    return re.sub(r"\W|^(?=\d|$)", "_", name, flags=re.ASCII)


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, Mapping):
        keys = (key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else quoted(key) for key in value)
        return "{" + ", ".join(f"{key} = {_literal(item)}" for key, item in zip(keys, value.values())) + "}"
    if isinstance(value, float):
        return number_text(value, F64) if math.isfinite(value) else quoted(str(value))
    return str(list(value) if isinstance(value, tuple) else I64.wrap(int(value)))


def _own_attributes(**facts: Any) -> list[str]:
    """The `ptoasm.*` attributes that hold these facts, which only ptoasm reads."""
    return [f"ptoasm.{key} = {_literal(value)}" for key, value in facts.items() if value is not None]


def _argument_attributes(argument: Argument, spelled: str) -> list[str]:
    return _own_attributes(
        name=argument.name if spelled != f"%{argument.name}" else None,
        shape=argument.shape,
        layout="dn" if argument.transposed else None,
        direction=argument.direction,
        default=argument.default,
        launcher=argument.launcher,
        shared=argument.shared or None,
    )


class _Function:
    """A function whose parameters are the kernel's arguments, and then whichever lengths of buffers are needed."""

    def __init__(self, name: str, usage: TileUsage, aliases: dict[TileType, str]) -> None:
        self.name, self.program = name, usage.flow.program
        self.out = FunctionBuilder(usage, aliases)
        self.parameters: dict[Argument, Value] = {}
        for argument in self.program.arguments:
            kind: DType | str = pointer_text(argument.dtype) if argument.is_buffer else argument.dtype
            self.parameters[argument] = Value(kind, argument.name)
            if argument.is_buffer:
                self.out.lengths[argument.var] = Value(INDEX, f"{argument.name}_length")
        self.signals = Value(pointer_text(I64), "ffts")
        for value in (*self.parameters.values(), *self.out.lengths.values()):
            value.is_outermost = True
        if usage.flow.ranks.effects or usage.flow.ranks.names_rank:
            from ptoasm.text.devices import write_ir

            self.out.devices = write_ir
            write_ir.add_parameters(self.out)
        if self.program.target.signals_through_global and any(
            e.op.reach in (Reach.BLOCK, Reach.LAUNCH) for e in effects(usage.flow.statements)
        ):
            self.out.effect("pto.set_ffts ", self.signals, f" : {self.signals.type_text}")

    def write(self, kind: CoreKind, peer: str | None = None) -> None:
        """Writes one kind of core's statements. `peer` names the function of the other half."""
        out = self.out
        out.recent = {}
        out.meanings = {
            argument.var: IrPointer(value, out.constant(0), argument.dtype) if argument.is_buffer else value
            for argument, value in self.parameters.items()
        }
        _Core(out, kind, peer).body(self.program.body)
        out.span = None

    def extras(self) -> list[Value]:
        """The parameters that are no arguments of the kernel: lengths of buffers, contexts, the address for signals."""
        return [*self.out.lengths.values(), *self.out.launched, self.signals]

    def used_parameters(self) -> list[Value]:
        return [*self.parameters.values(), *(extra for extra in self.extras() if extra.is_live)]

    def call(self, half: _Function) -> None:
        half.out.mark_live()
        values = [*self.parameters.values(), *(own for own, its in zip(self.extras(), half.extras()) if its.is_live)]
        self.out.effect(f"func.call @{half.name}(", values, f") : ({types_of(values)}) -> ()")

    def lines(self, attributes: list[str], *, is_entry: bool) -> Iterator[Line]:
        self.out.mark_live()
        writer = TextWriter()
        notes = {
            value: _argument_attributes(argument, writer.name(value)) for argument, value in self.parameters.items()
        }
        notes |= {
            value: _own_attributes(length_of=var.name.removeprefix("%")) for var, value in self.out.lengths.items()
        }
        notes |= {value: _own_attributes(launcher=role) for value, role in self.out.launched.items()}
        notes[self.signals] = _own_attributes(launcher="ffts")
        parameters = [
            f"    {writer.name(value)}: {value.type_text}"
            + (f" {{{', '.join(notes[value])}}}" if is_entry and notes[value] else "")
            for value in self.used_parameters()
        ]
        head = f"  func.func {'' if is_entry else 'private '}@{self.name}(\n" + ",\n".join(parameters)
        head += ("\n" if parameters else "") + "  ) attributes {\n    " + ",\n    ".join(attributes) + "\n  } {"
        yield from ((line, None) for line in head.split("\n"))
        yield from writer.lines([*self.out.preamble, *self.out.body], "    ")
        yield from (("    return", None), ("  }", None))


def _core_attribute(kind: CoreKind) -> str:
    return f"pto.kernel_kind = #pto.kernel_kind<{kind}>"


def _half_names(flow: Flow, name: str, taken: set[str]) -> dict[CoreKind, str] | None:
    """The names of a function for each half, or None if sections will do.

    Sections have no names, and `ptoas` takes neither queues nor `scf.while` in them.
    """
    scopes = [s for s in flow.statements if type(s) is Scope and s.core]
    given = {s.core: _symbol(s.name) for s in scopes if s.name.removeprefix("section.") != s.core and s.name != name}
    if given or any(type(s) is While or is_effect(s, INIT_QUEUE) for s in flow.statements):
        names = {kind: given.get(kind, name + suffix) for kind, suffix in HALF_SUFFIXES.items()}
        are_free = len({name, *names.values()}) == 3 and taken.isdisjoint(names.values())
        return names if are_free else {k: name + s for k, s in HALF_SUFFIXES.items()}
    return None


def _kernel(program: Program, aliases: dict[TileType, str], taken: set[str]) -> Iterator[Line]:
    """A kernel's functions. `taken` holds the names of the module's other functions, and gains these."""
    flow = Flow(program)
    usage, name = TileUsage(flow), _symbol(program.name)
    while name in taken:
        name += "_"
    entry = _Function(name, usage, aliases)
    attributes = ["pto.entry"]
    halves: dict[CoreKind, _Function] = {}
    if kind := lone_core(flow):
        attributes.append(_core_attribute(kind))
        entry.write(kind)
    elif names := _half_names(flow, name, taken):
        for kind, peer in zip(names, reversed(names.values())):
            halves[kind] = _Function(names[kind], usage, aliases)
            halves[kind].write(kind, peer)
            entry.call(halves[kind])
    else:
        for kind in HALF_SUFFIXES:
            with entry.out.region(entry.out.effect(f"pto.section.{kind}")):
                entry.write(kind)
    taken.update([name, *(half.name for half in halves.values())])
    attributes += _own_attributes(
        name=program.name if name != program.name else None,
        cores=program.cores,
        ranks=program.ranks,
        sync="manual" if program.manual >= set(program.core_kinds) else None,
        l0_slot=program.l0_slot if program.l0_slot != L0_SLOT_BYTES else None,
        constants=program.constants or None,
    )
    yield from entry.lines(attributes, is_entry=True)
    for kind, half in halves.items():
        yield "", None
        yield from half.lines([_core_attribute(kind)], is_entry=False)


def _module_attributes(programs: Sequence[Program]) -> Iterator[str]:
    """Only the back end `vpto` takes micro operations. It wants a module to say which kind of core it is for."""
    yield f'pto.target_arch = "{programs[0].target}"'
    has_micro = any(type(statement) is Micro for program in programs for statement in walk(program.body))
    if has_micro or programs[0].backend is Backend.VPTO:
        yield 'pto.backend = "vpto"'
        first, *others = {lone_core(Flow(program)) for program in programs}
        if first and not others:
            yield _core_attribute(first)


def print_ir(programs: Sequence[Program]) -> list[Line]:
    """The module's lines, each with the place that it comes from. The programs are placed, and for one chip."""
    aliases: dict[TileType, str] = {}
    taken: set[str] = set()
    functions = [line for program in programs for line in (("", None), *_kernel(program, aliases, taken))][1:]
    used = {name for text, _ in functions for name in re.findall(r"!\w+", text)}
    head = [f"{name} = {tile_text(kind)}" for kind, name in aliases.items() if name in used]
    head += [*([""] if head else []), f"module attributes {{{', '.join(_module_attributes(programs))}}} {{"]
    return [*((text, None) for text in head), *functions, ("}", None)]
