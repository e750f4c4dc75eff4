"""Settles which back end of the official compiler a kernel is for, and gives its instructions that meaning."""

from __future__ import annotations

from dataclasses import replace

from ptoasm.machine.targets import Backend
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Instr, Micro
from ptoasm.program.traversal import altered, walk


def _implied(program: Program) -> Backend | None:
    """Only `vpto` compiles micro operations. C++ has its own, beside the tile library that `emitc` calls."""
    has_micro = program.language != "cpp" and any(type(statement) is Micro for statement in walk(program.body))
    return Backend.VPTO if has_micro else None


def _by_templates(program: Program) -> Program:
    """The program with the entries that say what the templates of `vpto` do."""
    from ptoasm.isa.vpto.difference import CHIP
    from ptoasm.isa.vpto.table import by_template

    instructions = (s for s in walk(program.body) if type(s) is Instr and program.target is CHIP)
    return program.replacing({s: [altered(s, op=by_template(s.op))] for s in instructions})


def for_backend(program: Program, chosen: Backend | None) -> Program:
    """The program for the back end that the user has chosen, or else for the one that its source names or implies."""
    backend = chosen or program.backend or _implied(program)
    if backend is not program.backend:
        program = replace(program, backend=backend)
    return _by_templates(program) if backend is Backend.VPTO else program
