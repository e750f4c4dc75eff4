"""Reads one kernel of an assembly file into a program."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from lark import Token

from ptoasm.machine.targets import CPU, L0_SLOT_BYTES, CoreKind, Target
from ptoasm.passes.inference import LeftOpen
from ptoasm.passes.pipeline import completed
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Scope, Stmt
from ptoasm.program.traversal import effects, walk
from ptoasm.source.diagnostics import PtoError, UsageError, error
from ptoasm.source.text import Source, Span
from ptoasm.text.assembly.entries import chosen_kernel
from ptoasm.text.assembly.read.context import Declarations, Origin
from ptoasm.text.assembly.read.control import CONTROL
from ptoasm.text.assembly.read.directives import DIRECTIVES, arch, unknown_define
from ptoasm.text.assembly.read.functions import call_function
from ptoasm.text.assembly.read.lines import LINES
from ptoasm.text.assembly.read.reader import Reader, StatementReader
from ptoasm.text.assembly.read.scopes import Failed, Frame
from ptoasm.text.assembly.read.variables import read_let
from ptoasm.text.assembly.syntax import Node, parse_assembly
from ptoasm.text.recovery import Skipped, reporting_only

_HANDLERS: dict[str, StatementReader] = {
    **DIRECTIVES,
    **CONTROL,
    **LINES,
    "let": read_let,
    "broken": Reader.skip_broken,
}


class _OtherTarget(Exception):
    """`.arch` names another target than the one that the lines above it were read for."""


def _arch_or_start_over(reader: Reader, span: Span, frame: Frame, name: Token) -> None:
    arch(reader, span, frame, name)
    if reader.declared.settings["arch"] is not reader.target:
        raise _OtherTarget


def read_assembly(
    source: Source,
    target: Target | None,
    defines: Mapping[str, int | float],
    sync: str | None,
    entry: str | None = None,
    cores: int | None = None,
    ranks: int | None = None,
) -> Program:
    """The kernel as a program. A statement with an error is left out, and the error is among the diagnostics."""
    nodes, syntax_errors = parse_assembly(source)
    with reporting_only(syntax_errors):
        reader, frame, body = _read_until_settled(
            source, chosen_kernel(source, nodes, entry), target, defines, cores, ranks
        )
        reader.out.diagnostics[:0] = syntax_errors
        return _program(reader, frame, body, sync)


def _read_until_settled(
    source: Source,
    nodes: list[Node],
    target: Target | None,
    defines: Mapping[str, int | float],
    cores: int | None,
    ranks: int | None,
) -> tuple[Reader, Frame, list[Stmt]]:
    """Reads the statements, and again whenever the target or a variable's type turns out to be another."""
    handlers = _HANDLERS if target else {**_HANDLERS, "arch": _arch_or_start_over}
    target = target or CPU
    widened: set[Origin] = set()
    while True:
        declared = Declarations(defines, widened, source.edited, including=[Path(source.path).resolve()])
        reader, frame = Reader(target, declared, handlers, call_function, cores), Frame(source)
        reader.ranks = ranks
        known_widened = len(widened)
        try:
            body = reader.block(nodes, frame, Span(source, 0, 0))
            _complete_bindings(reader)
        except _OtherTarget:
            target = declared.settings["arch"]
            continue
        except UsageError:
            raise
        except PtoError as failure:
            raise PtoError(*reader.out.diagnostics, *failure.diagnostics) from None
        if len(widened) == known_widened:
            return reader, frame, body


def _complete_bindings(reader: Reader) -> None:
    """Finds the tile of each `tassign` that stands above its declaration, as in the ISA manual's examples."""
    for effect, (node, frame) in reader.declared.early_bindings.items():
        try:
            if (tile := reader.tile(node, frame)) not in reader.declared.inferred:
                span = frame.span(node)
                raise error("name", f"`{span.text}` is not declared yet", span, "move this line further down")
            effect.operands = {"tile": tile, **effect.operands}
        except Skipped:
            continue
        except PtoError as failure:
            reader.out.report(failure, effect.span)


def _program(reader: Reader, frame: Frame, body: list[Stmt], sync: str | None) -> Program:
    source = frame.source
    # Without one of its arguments there is no kernel: a value for it would be refused, which would hide the real fault.
    if reader.lacks_argument:
        raise PtoError(*reader.out.diagnostics)
    for name in () if reader.out.is_muted else reader.declared.defines:
        if name not in reader.declared.constants and not isinstance(frame.names.get(name), Failed):
            raise unknown_define(name, reader)
    has_flags = any(effect.op.by_hand for effect in effects(walk(body)))
    manual = frozenset(CoreKind if (sync == "manual" if sync else has_flags) else ())
    name, core = reader.declared.settings.get("kernel", (Path(source.path).stem, None))
    body = reader.out.prologue + ([Scope(Span(source, 0, 0), name, body, core)] if core else body)
    program = Program(
        name,
        source,
        "assembly",
        reader.target,
        reader.declared.arguments,
        body,
        cores=reader.blocks or reader.declared.settings.get("cores", 1),
        ranks=reader.ranks,
        constants=reader.declared.constants,
        manual=manual if sync else reader.declared.settings.get("sync", manual),
        l0_slot=reader.declared.settings.get("l0_slot", L0_SLOT_BYTES),
        backend=reader.declared.settings.get("backend"),
        includes=[path for path, _ in reader.declared.included],
        diagnostics=reader.out.diagnostics,
        make_symbols=frame.table_with_uses,
    )
    unbound: dict[Stmt, list[Stmt]] = {
        effect: [] for effect in reader.declared.early_bindings if effect.changed is None
    }
    return completed(
        program.replacing(unbound),
        LeftOpen(reader.out.optional, reader.declared.tile_arguments, reader.declared.inferred),
    )
