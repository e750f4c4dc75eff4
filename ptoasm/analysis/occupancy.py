"""How many of a kernel's blocks a chip runs at once."""

from __future__ import annotations

from ptoasm.machine.targets import CoreKind, Space
from ptoasm.machine.topology import VECTOR_CORES_PER_CUBE
from ptoasm.program.expressions import tile_type
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Alloc
from ptoasm.program.traversal import walk


def blocks_at_once(program: Program) -> int:
    """One block for each cube, or for each vector core if the kernel needs no cube."""
    kind = program.core_kinds[0]
    spaces = (tile_type(statement.var).space for statement in walk(program.body) if type(statement) is Alloc)
    needs_cube = kind is CoreKind.CUBE or (kind is CoreKind.UNIFIED and any(space is not Space.VEC for space in spaces))
    return program.target.cubes * (1 if needs_cube else VECTOR_CORES_PER_CUBE)
