"""Settles which back end of the official compiler a kernel is for."""

from __future__ import annotations

from dataclasses import replace

from ptoasm.machine.targets import Backend
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Micro
from ptoasm.program.traversal import walk


def _implied(program: Program) -> Backend | None:
    """Only `vpto` compiles micro operations. C++ has its own, beside the tile library that `emitc` calls."""
    has_micro = program.language != "cpp" and any(type(statement) is Micro for statement in walk(program.body))
    return Backend.VPTO if has_micro else None


def for_backend(program: Program, chosen: Backend | None) -> Program:
    """The program for the back end that the user has chosen, or else for the one that its source names or implies."""
    backend = chosen or program.backend or _implied(program)
    return program if backend is program.backend else replace(program, backend=backend)
