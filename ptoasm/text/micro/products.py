"""Reads the cube's tile instructions as the back end `vpto` lowers them, in a kernel that feeds the cube by hand.

That back end takes from a product's tiles only their addresses, element types and valid sizes. So such kernels declare
tiles whose other properties do not describe their bytes, and scale tiles that nothing fills.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ptoasm.machine.targets import Pipe, Space, Target
from ptoasm.machine.tiles import Layout
from ptoasm.program.expressions import Expr, ValidSize, index, tile_type
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Instr, Micro, Stmt
from ptoasm.program.traversal import walk
from ptoasm.source.diagnostics import PtoError
from ptoasm.text.micro.binding import Value, Written, bind


def _on_tiles(
    statement: Instr, target: Target, name: str, tiles: Sequence[str], numbers: Sequence[Expr], attrs: dict[str, Any]
) -> Iterator[Stmt]:
    """A micro operation in an instruction's place, with pointers to these of its operands and then the numbers."""
    span, pointers = statement.span, []
    for role in tiles:
        tile = Value(statement.operands[role], statement.place_of(role))
        yield (address := bind(Written("tile_buf_addr", span, [tile.span.text], values=[tile]), target))
        pointers.append(tile._replace(expression=address.results[0]))
    yield bind(Written(name, span, [], values=[*pointers, *(Value(n, span) for n in numbers)], attrs=attrs), target)


def _lowered(statement: Instr, target: Target) -> Iterator[Stmt]:
    (stem, *forms), operands = statement.op.name.split("."), statement.operands
    if stem in ("tmatmul", "tgemv"):
        forms += ["bias"] if "bias" in operands and "bias" not in forms else []
        a, b, is_matrix = operands["a"], operands["b"], stem == "tmatmul"
        sizes: list[Expr] = [ValidSize(a, 0) if is_matrix else index(1), ValidSize(b, 1), ValidSize(a, 1)]
        tiles = [role for role in ("a", "b", "dst", "bias") if role in operands]
        attrs = {"disable_gemv": is_matrix, **({"sat_mode": "sat"} if "mx" in forms else {})}
        yield from _on_tiles(statement, target, "_".join(["mad", *forms]), tiles, sizes, attrs)
    elif stem == "textract" and tile_type(dst := operands["dst"]).space is Space.RIGHT:
        # Unlike the C++ library, it turns the boxes of a zn source, and leaves those of an nz one as they are.
        numbers = [ValidSize(dst, 0), ValidSize(dst, 1), operands["row"], operands["col"]]
        turns = tile_type(operands["src"]).layout is Layout.ZN
        yield from _on_tiles(statement, target, "mte_l1_l0b", ["src", "dst"], numbers, {"transpose": turns})


def with_micro_products(program: Program) -> Program:
    statements = list(walk(program.body))
    if not any(type(statement) is Micro and statement.op.pipe is Pipe.MTE1 for statement in statements):
        return program
    changes: dict[Stmt, list[Stmt]] = {}
    for statement in statements:
        try:
            if type(statement) is Instr and (lowered := list(_lowered(statement, program.target))):
                changes[statement] = lowered
        except PtoError:  # The instruction stays, and its own rules say what is wrong.
            continue
    return program.replacing(changes)
