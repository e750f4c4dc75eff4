"""Rules on a tile's type and address, for those known from the text and those computed on the way."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from ptoasm.machine.convolution import broken_rule
from ptoasm.machine.targets import BLOCK_BYTES, L0_SLOT_BYTES, Space, Target, planned_alignment
from ptoasm.machine.tiles import Layout, TileType, align_up
from ptoasm.program.kernel import Program
from ptoasm.source.diagnostics import Diagnostic, Severity, size_text
from ptoasm.source.text import Span

FRACTAL_BYTES = (32, 512, 1024)


def name_in(declaration: Span, name: str) -> Span:
    """Where a statement names a tile. A tile of an array is declared under the array's name."""
    whole = declaration.find(name)
    return whole if whole is not declaration else declaration.find(name.partition("[")[0])


def type_faults(name: str, kind: TileType, program: Program, span: Span) -> Iterator[Diagnostic]:
    for found in _type_faults(name, kind, program, span):
        found.span = name_in(span, name)
        yield found


def _type_faults(name: str, kind: TileType, program: Program, span: Span) -> Iterator[Diagnostic]:
    target, space = program.target, kind.memory
    if space not in target.capacity:
        yield Diagnostic(
            "space", f"{target} has no memory for MX scales such as `{name}`", span, help="they exist on a5"
        )
    elif space in (Space.LEFT, Space.RIGHT):
        yield from _slot_faults(name, kind, program, span)
    if space in target.capacity and kind.nbytes > target.capacity[space]:
        size = size_text(kind.nbytes)
        message = (
            f"`{name}` takes {size}, but all of {space.buffer} holds {size_text(target.capacity[space])} on {target}"
        )
        yield Diagnostic("capacity", message, span, str(kind), help="work in smaller blocks")
    if kind.fractal not in FRACTAL_BYTES:
        sizes = ", ".join(map(str, FRACTAL_BYTES))
        yield Diagnostic("shape", f"the fractal size of `{name}` is {kind.fractal}, but must be one of {sizes}", span)
    elif kind.conv and (rule := broken_rule(kind)):
        yield Diagnostic("shape", f"`{name}` cannot be {kind}: {rule}", span)
    elif problem := shape_problem(kind):
        yield Diagnostic(
            "shape",
            f"`{name}` cannot be {kind.rows} x {kind.cols} in layout {kind.layout}: {problem[0]}",
            span,
            str(kind),
            help=f"make it {problem[1]} x {problem[2]}, and keep the smaller size as its valid region",
        )
    if not (0 <= (kind.valid_rows or 0) <= kind.rows and 0 <= (kind.valid_cols or 0) <= kind.cols):
        yield valid_fault(name, kind, kind.valid_rows or 0, kind.valid_cols or 0, span)
    if kind.space is Space.ACC and kind.dtype.size != 4 and target.is_chip:
        yield Diagnostic("dtype", f"an `acc` tile holds f32 or i32, but `{name}` is {kind.dtype}", span)


def _slot_faults(name: str, kind: TileType, program: Program, span: Span) -> Iterator[Diagnostic]:
    """A factor fits a slot of its buffer. Where nothing states the slot's size, one that fits the buffer is a warning."""
    slot, buffer = program.l0_slot or L0_SLOT_BYTES, kind.memory.buffer
    if kind.nbytes <= slot or (program.l0_slot is None and kind.nbytes > program.target.capacity[kind.memory]):
        return
    message = f"`{name}` takes {size_text(kind.nbytes)} of {buffer}, but a slot holds {size_text(slot)}"
    note = f"{buffer} is used as two slots, so that one is filled while the cube reads the other"
    how = "`.l0_slot` or `--l0-slot`" if program.language == "assembly" else "`--l0-slot`"
    help = f"work in smaller blocks; to give up double buffering, raise the limit with {how}"
    severity: Severity = "error" if program.l0_slot else "warning"
    yield Diagnostic("l0-slot", message, span, str(kind), severity=severity, notes=[note], help=help)


@lru_cache(maxsize=1 << 12)
def shape_problem(kind: TileType) -> tuple[str, int, int] | None:
    """The rule that a shape breaks, and the nearest shape that keeps it."""
    rows, cols, block = kind.rows, kind.cols, kind.block_elements
    if kind.conv:
        return None
    if kind.layout is Layout.ND and cols * kind.dtype.lanes % block:
        return f"a row must fill whole {BLOCK_BYTES}-byte blocks", rows, align_up(cols, block)
    if kind.layout is Layout.DN and rows * kind.dtype.lanes % block:
        return f"a column must fill whole {BLOCK_BYTES}-byte blocks", align_up(rows, block), cols
    height, width = kind.box
    if kind.space is Space.VEC or rows == 1 or kind.fractal == 32:
        height = 1
    if rows % height or cols % width:
        return f"it is made of whole {kind.box[0]} x {width} boxes", align_up(rows, height), align_up(cols, width)
    return None


def valid_fault(name: str, kind: TileType, rows: int, cols: int, span: Span) -> Diagnostic:
    message = f"a valid region of {rows} x {cols} does not fit `{name}`, which is {kind.rows} x {kind.cols}"
    return Diagnostic("shape", message, span, help="keep the valid sizes between 0 and the tile's")


def address_faults(name: str, kind: TileType, address: int, target: Target, span: Span) -> Iterator[Diagnostic]:
    space, end = kind.memory, address + kind.nbytes
    capacity = target.capacity.get(space, 0)
    alignment = planned_alignment(space) if target.is_chip else BLOCK_BYTES
    if kind.nbytes <= capacity and not 0 <= address <= capacity - kind.nbytes:
        where = f"ends {size_text(end - capacity)} past the end" if address >= 0 else "starts before the start"
        note = f"{space.buffer} holds {size_text(capacity)} on {target}; the tile takes {size_text(kind.nbytes)}"
        last = (capacity - kind.nbytes) // alignment * alignment
        yield Diagnostic(
            "capacity",
            f"`{name}` {where} of {space.buffer}",
            name_in(span, name),
            f"bytes {address:#06x}..{end:#06x}",
            notes=[note],
            help=f"give it an address from 0x0 to {last:#x}",
        )
    if address % alignment:
        message = f"`{name}` starts at {space.buffer} byte {address:#x}, which is not a multiple of {alignment}"
        yield Diagnostic(
            "misaligned",
            message,
            name_in(span, name),
            help=f"use {address // alignment * alignment:#x} or {align_up(address, alignment):#x}",
        )
