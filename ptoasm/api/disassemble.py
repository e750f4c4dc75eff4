"""Turns a file into readable assembly."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ptoasm.api.kernel import Options
from ptoasm.passes.pipeline import for_listing
from ptoasm.run.results import in_order
from ptoasm.source.diagnostics import Diagnostic, Findings, PtoError
from ptoasm.source.text import Source
from ptoasm.text.assembly.write.printer import print_assembly
from ptoasm.text.reading import Reading


class Disassembly(NamedTuple):
    """`diagnostics` are the notes and warnings of reading the file."""

    text: str
    kernels: list[str]
    diagnostics: list[Diagnostic]
    includes: list[Path]


def disassemble(source: Source, options: Options) -> Disassembly:
    """Every kernel of the file, or the one that `options.entry` names.

    The kernels are not checked. Only a line that cannot be read raises `PtoError`, as the result would lack it.
    """
    reading = Reading(source)
    read = (replace(options, entry=entry).read(reading) for entry in options.entries(reading))
    programs = {program.name: for_listing(program) for program in read}
    diagnostics = in_order(Findings(found for program in programs.values() for found in program.diagnostics))
    if any(found.is_error for found in diagnostics):
        raise PtoError(*diagnostics)
    includes = [path for program in programs.values() for path in program.includes]
    return Disassembly("\n".join(map(print_assembly, programs.values())), list(programs), diagnostics, includes)
