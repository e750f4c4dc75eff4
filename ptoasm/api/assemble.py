"""Turns a file's kernels into text for a chip: checked, placed, synchronised, and checked again as it is written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from ptoasm.analysis.dependence import Flow
from ptoasm.api.kernel import Kernel, Options, check_source
from ptoasm.machine.targets import CPU
from ptoasm.passes.for_ptoas import adapt, refused_types
from ptoasm.passes.insert_flags.insertion import insert_flags
from ptoasm.passes.split_cores import divide, needs_dividing
from ptoasm.passes.tile_arguments import store_after_last_write
from ptoasm.program.kernel import Program
from ptoasm.run.results import in_order
from ptoasm.source import limits
from ptoasm.source.diagnostics import Diagnostic, Findings, Label, PtoError, usage_error
from ptoasm.source.text import Source, Span
from ptoasm.text.ir.write.builder import Line
from ptoasm.text.reading import Reading

Language = Literal["ir", "asm"]


class Assembled(NamedTuple):
    text: str
    programs: list[Program]
    # Warnings and notes.
    diagnostics: list[Diagnostic]


class _ForCompiler(Reading):
    """Gives programs as the official compiler takes them, in time for their new tiles to be placed."""

    def program(self, *args: Any, **named: Any) -> Program:
        program = super().program(*args, **named)
        if program.target is not CPU:
            store_after_last_write(program)
            adapt(program)
        return program


def _note(message: str, help: str | None = None, code: str = "space") -> Diagnostic:
    return Diagnostic(code, message, severity="note", help=help)


def _for_a_chip(reading: Reading, options: Options, findings: Findings) -> Kernel:
    kernel = Kernel(reading, options)
    if kernel.program.target is not CPU:
        return kernel
    findings.add(_note("`cpu` is no chip, so the kernel is assembled for a3", "choose the other with `--arch a5`"))
    try:
        return Kernel(reading, replace(options, arch="a3"))
    except PtoError as failure:
        raise PtoError(*findings, *failure.diagnostics) from None


def _synchronised(kernel: Kernel, findings: Findings) -> Program:
    flow = kernel.flow
    if needs_dividing(flow):
        message = f"`{kernel.name}` needs the cube and a vector core, which now take turns under new flags and signals"
        findings.add(_note(message, "to have them work at the same time, start from `--emit asm`", "flag"))
        flow = Flow(divide(flow))
    return insert_flags(flow)


def _print(programs: list[Program], language: Language) -> list[Line]:
    if language == "ir":
        from ptoasm.text.ir.write.printer import print_ir

        return print_ir(programs)
    from ptoasm.text.assembly.write.printer import print_assembly

    return [(line, None) for line in "\n".join(map(print_assembly, programs)).splitlines()]


def _new_faults(written: Source, lines: Sequence[Line], known: Findings, **how: object) -> list[Diagnostic]:
    """What the checker finds in the output and did not in the input, shown on the input's lines where they are known."""
    try:
        found = check_source(written, Options(), {}, **how)[1]
    except PtoError as failure:
        found = failure.diagnostics
    expected = {diagnostic.code for diagnostic in known if diagnostic.severity == "warning"}

    def origin(span: Span) -> Span:
        return lines[min(span.line, len(lines)) - 1][1] or span

    return [
        replace(
            fault,
            severity="error",
            span=fault.span and origin(fault.span),
            related=[Label(origin(label.span), label.message) for label in fault.related],
            notes=[*fault.notes, "this shows only once the kernel is assembled for the chip"],
            fix=None,
        )
        for fault in found
        if fault.is_error or (fault.severity == "warning" and fault.code not in expected)
    ]


def assemble(
    source: Source,
    options: Options,
    language: Language = "ir",
    *,
    max_steps: int = limits.STEPS,
    progress: Callable[[float], None] | None = None,
) -> Assembled:
    """Every kernel of the file, or the one that `options` names. Any error raises `PtoError`."""
    reading, findings, programs = _ForCompiler(source), Findings(), []
    for entry in [options.entry] if options.entry else reading.entries():
        kernel = _for_a_chip(reading, replace(options, entry=entry), findings)
        findings.extend(kernel.check(max_steps=max_steps, progress=progress).diagnostics)
        if not findings.has_errors:
            programs.append(_synchronised(kernel, findings))
    if findings.has_errors:
        raise PtoError(*in_order(findings))
    if len({program.target for program in programs}) > 1:
        raise usage_error(
            "space", "the file's kernels are for different chips", "choose one with `--entry` or `--arch`"
        )
    lines = _print(programs, language)
    text = "".join(f"{line}\n" for line, _ in lines)
    if faults := _new_faults(Source("<output>", text), lines, findings, max_steps=max_steps, progress=progress):
        raise PtoError(*in_order(Findings([*findings, *faults])))
    findings.extend(found for program in programs for found in refused_types(Flow(program)))
    return Assembled(text, programs, in_order(findings))
