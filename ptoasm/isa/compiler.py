"""What `ptoas` demands of an instruction beyond what the chip does. An entry lists these in its `ptoas` field.

`asm` meets a demand where it can, and warns of the others. Every test here sees types and attributes alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from ptoasm.isa.entry import Fact, Fault, Test, always
from ptoasm.isa.operands import shaped_like
from ptoasm.isa.rules import either, geometry, quoted, ref
from ptoasm.machine.dtypes import I64, UI64, DType
from ptoasm.machine.tiles import Layout, TileType

if TYPE_CHECKING:
    from ptoasm.isa.call import Call

COMPILER = "`ptoas` 0.80"
# What the address of a queue's slots must be a multiple of.
RING_ALIGNMENT = 256


def refusal(subject: str, message: str, operand: str | None, help: str | None, code: str = "shape") -> Fault:
    return Fault(code, f"{COMPILER} will refuse this {subject}: {message}", operand, help, "warning")


class Demands(Fact):
    """Something that `asm` cannot supply. It is tested on the types as they are written, where a valid size may be open."""

    label = "`ptoas` needs"

    def __init__(
        self,
        text: str,
        holds: Test,
        operand: str | None,
        help: str | None = None,
        *,
        when: Test = always,
        code: str = "shape",
    ) -> None:
        super().__init__(text, when)
        self.holds, self.operand, self.help, self.code = holds, operand, help, code

    def faults(self, call: Call) -> Iterator[Fault]:
        if not self.holds(call):
            has = geometry(call, self.operand, valid=False) if self.operand else None
            found = f", but {ref(self.operand)} is {has}" if self.operand and has else ""
            message = f"on {call.target} it needs {quoted(self.text)}{found}"
            yield refusal(f"`{call.op.name}`", message, self.operand, self.help, self.code)


def _listed(names: tuple[str, ...]) -> str:
    *most, last = (f"{{{name}}}" for name in names)
    return f"{', '.join(most)} and {last}" if most else last


def _given(call: Call, names: tuple[str, ...]) -> list[TileType]:
    return [call.tile(name).type for name in names if name in call.args]


def other_types(
    *refused: DType, operand: str | None = None, help: str = "use another element type", when: Test = always
) -> Demands:
    """Element types that the chip takes and `ptoas` does not: the instruction's, or those of one operand."""

    def holds(call: Call) -> bool:
        return (call.args[operand].dtype if operand in call.args else None if operand else call.dtype) not in refused

    text = f"{f'{{{operand}}} of ' if operand else ''}another type than {either(refused)}"
    return Demands(text, holds, operand, help, when=when, code="dtype")


AS_OTHER_BITS = "it only copies bits, so `bitcast` the tiles to another type of that size"
NO_INT64 = other_types(I64, UI64)


def one_shape(*names: str, when: Test = always) -> Demands:
    def holds(call: Call) -> bool:
        return len({(kind.rows, kind.cols) for kind in _given(call, names)}) <= 1

    help = "declare them alike, and let their valid regions differ"
    return Demands(f"{_listed(names)} of one shape", holds, None, help, when=when)


def without(attribute: str, *, unless: Test | None = None, where: str = "") -> Demands:
    """An attribute that must be left at its default."""

    def holds(call: Call) -> bool:
        default = next(attr.default for attr in call.op.attrs if attr.name == attribute)
        return call.attrs[attribute] == default or bool(unless and unless(call))

    return Demands(f"no `{attribute}` {where}".strip(), holds, None, "leave it out", code="value")


def agree(first: int | None, second: int | None) -> bool:
    """Whether two sizes are equal, or one is open."""
    return first is None or second is None or first == second


def one_valid_region(*names: str, when: Test = always) -> Demands:
    def holds(call: Call) -> bool:
        first, *others = _given(call, names)
        return all(
            agree(first.valid_rows, kind.valid_rows) and agree(first.valid_cols, kind.valid_cols) for kind in others
        )

    return Demands(f"{_listed(names)} with one valid region", holds, None, "give them the same", when=when)


def in_rows(*names: str, when: Test = always) -> Demands:
    def holds(call: Call) -> bool:
        return all(kind.layout is Layout.ND for kind in _given(call, names))

    help = "`treshape` a column to one row: they are the same bytes"
    return Demands(f"{_listed(names)} row-major", holds, None, help, when=when)


def fixed_valid(*names: str, when: Test = always) -> tuple[Fact, Fact]:
    """The valid sizes of these operands must stand in their types, so they must be constants."""

    def holds(call: Call) -> bool:
        return all(None not in (kind.valid_rows, kind.valid_cols) for kind in _given(call, names))

    help = "compute a whole block, and cut it short where it is stored"
    demand = Demands(f"the valid region of {_listed(names)} to be constant", holds, None, help, when=when)
    return ValidSizes(static=True, when=when), demand


class ValidSizes(Fact):
    """`asm` writes the operands' valid sizes into their types where they are constants, or else as `?` throughout."""

    def __init__(self, *, static: bool, when: Test = always) -> None:
        super().__init__("", when)
        self.are_static = static


class SeparateHandles(Fact):
    """No two operands may be one value in the IR, so `asm` gives a tile that is used twice a second `alloc_tile`."""

    def __init__(self) -> None:
        super().__init__("")


class OpenIfPartial(Fact):
    """The chip's routine goes wrong on a valid region in the type that is less than the tile, so `asm` writes `?`."""

    def __init__(self, when: Test = always) -> None:
        super().__init__("", when)


class Wants(Fact):
    """The `tmp` tile that `asm` gives a call: `supply` makes its type, or None where there must be none.

    The kernel's own scratch stays if it `suits`, once it has the element type that `supply` gives.
    """

    def __init__(self, supply: Callable[[Call], TileType | None], suits: Test = always, *, when: Test = always) -> None:
        super().__init__("", when)
        self.supply, self.suits = supply, suits


def wants_like(
    name: str, *, supply: Callable[[Call], TileType] | None = None, when: Test = always
) -> tuple[Fact, Fact]:
    """Scratch with as many bytes as another operand, and with its valid region unless the sizes are open."""

    def suits(call: Call) -> bool:
        return call.tile("tmp").type.nbytes >= call.tile(name).type.nbytes

    def differs(call: Call) -> bool:
        return "tmp" in call.args and call.tile("tmp").type[2:6] != call.tile(name).type[2:6]

    return Wants(supply or shaped_like(name), suits, when=when), ValidSizes(static=False, when=differs)


def wants_at_least(supply: Callable[[Call], TileType], *, when: Test = always) -> Wants:
    def suits(call: Call) -> bool:
        given, wanted = call.tile("tmp"), supply(call)
        return given.rows >= wanted.rows and given.cols >= wanted.cols

    return Wants(supply, suits, when=when)


def wants_no_scratch(when: Test = always) -> Wants:
    return Wants(lambda call: None, when=when)


class ThenRelu(Fact):
    """It has no operation that compiles. `asm` writes `first` and a maximum with 0, which give the same bits."""

    def __init__(self, first: str) -> None:
        super().__init__("")
        self.first = first


class OnSubviews(Fact):
    """`asm` gives it subviews of one shape where its source and destination differ in shape."""

    def __init__(self) -> None:
        super().__init__("")


class CountsOnV(Fact):
    """The scratch that it must be given selects a routine on V that only counts signed numbers upwards.

    `asm` writes the other cases with more instructions.
    """

    def __init__(self) -> None:
        super().__init__("")


class Spelled(Fact):
    """Where the operation's syntax is its own.

    `scalars` gives the type of a scalar operand. `joints` lists the operands that follow the others in `ins(..)`, each
    with the text before it. The attributes in `always_written` are written even with their default values, and with
    `inside_only_with_scratch` an attribute stands in `ins(..)` only beside a `tmp`.
    """

    def __init__(
        self,
        *,
        scalars: Mapping[str, Callable[[Call, DType], DType]] | None = None,
        joints: Mapping[str, str] | None = None,
        always_written: tuple[str, ...] = (),
        inside_only_with_scratch: bool = False,
    ) -> None:
        super().__init__("")
        self.scalars, self.joints = scalars or {}, joints or {}
        self.always_written, self.inside_only_with_scratch = always_written, inside_only_with_scratch


def as_type(dtype: DType) -> Callable[[Call, DType], DType]:
    return lambda call, given: dtype
