"""Reads an entry's parameters, with the `ptoasm.*` attributes in which `asm` keeps what PTO IR has no words for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ptoasm.isa.scalars import as_type
from ptoasm.machine.dtypes import INDEX, DType
from ptoasm.machine.targets import Target
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import (
    CORE_IDENTITY,
    RANK_IDENTITY,
    Expr,
    Length,
    MakeView,
    Var,
    ViewSide,
    index,
    usual_strides,
)
from ptoasm.program.kernel import Argument
from ptoasm.program.statements import Alloc, Binding, Let, Stmt
from ptoasm.program.types import OpaqueType, PointerType, ViewType
from ptoasm.source.diagnostics import error
from ptoasm.source.text import Span
from ptoasm.text.ir.module import Parameter
from ptoasm.text.mlir_types import dimensions, read_type

LAUNCHER_PREFIX = "%__pypto_spmd_"
VECTOR_REGISTER = OpaqueType("vector")


class Parameters:
    """Turns an entry's parameters into arguments. Statements that compute a parameter's value go to `body`."""

    def __init__(self, target: Target, body: list[Stmt]) -> None:
        self.target = target
        self.body = body
        self.arguments: list[Argument] = []
        # Each parameter that is a tile, with the view of the buffer that fills it.
        self.tiles: dict[Var, Expr] = {}

    def read(self, parameter: Parameter) -> Expr:
        kind, attrs, span = read_type(parameter.type, self.target, parameter.span), parameter.attrs, parameter.span
        # Some parameters are for a chip's launcher to fill, and are no arguments here.
        if kind == VECTOR_REGISTER or attrs.get("ptoasm.launcher") == "ffts":
            return Var(parameter.name, kind)
        for buffer in self.arguments:
            if buffer.is_buffer and buffer.name == attrs.get("ptoasm.length_of"):
                whole = MakeView(buffer.var, [Length(buffer.var)], [index(1)])
                return self._made(parameter, ViewSide("dim", whole, index(0)))
        if not isinstance(kind, DType | PointerType | ViewType | TileType):
            message = (
                f"a kernel's arguments are pointers, views, tiles and scalars, and `{parameter.name}` is none of them"
            )
            raise error("unsupported", message, span)
        name = f"%{attrs['ptoasm.name']}" if "ptoasm.name" in attrs else parameter.name
        argument = Argument(Var(name, PointerType(kind.dtype) if isinstance(kind, ViewType | TileType) else kind), span)
        self.arguments.append(argument)
        if isinstance(kind, TileType):
            return self._tile(parameter, argument, kind)
        if isinstance(kind, ViewType):
            return self._view(parameter, argument, _sizes_of_view(parameter))
        (_describe_scalar if isinstance(kind, DType) else _describe_buffer)(argument, parameter)
        return argument.var

    def _tile(self, parameter: Parameter, argument: Argument, kind: TileType) -> Var:
        """A tile that the caller has filled. Its bytes stay the caller's, so no other tile is placed there."""
        tile, sizes = Var(parameter.name, kind), (kind.valid_rows or kind.rows, kind.valid_cols or kind.cols)
        argument.direction = "in"
        self.tiles[tile] = self._view(parameter, argument, sizes)
        self.body.append(Alloc(parameter.span, tile, Binding.PINNED))
        return tile

    def _view(self, parameter: Parameter, argument: Argument, stated: Sequence[int | None]) -> Var:
        """A dense view of an argument. Each size that is left open becomes a scalar argument, such as `x_dim0`."""
        sizes: list[Expr] = [
            index(size) if size else Var(f"{parameter.name}_dim{axis}", INDEX) for axis, size in enumerate(stated)
        ]
        self.arguments += [Argument(size, parameter.span) for size in sizes if type(size) is Var]
        argument.shape = tuple(size or 0 for size in stated) if all(stated) else None
        return self._made(parameter, MakeView(argument.var, sizes, usual_strides(sizes, False)))

    def _made(self, parameter: Parameter, value: Expr) -> Var:
        var = Var(parameter.name, value.type)
        self.body.append(Let(parameter.span, var, value))
        return var


def _sizes_of_view(parameter: Parameter) -> Sequence[int | None]:
    sizes = dimensions(parameter.type.partition("<")[2].partition(",")[0].removesuffix(">"))[0]
    if not sizes:
        message = f"the view `{parameter.name}` is an argument, so its type must give its rank"
        raise error("unsupported", message, parameter.span)
    return sizes


def _describe_buffer(argument: Argument, parameter: Parameter) -> None:
    attrs, shape = parameter.attrs, parameter.attrs.get("ptoasm.shape")
    if isinstance(shape, list) and shape and all(type(size) is int and size > 0 for size in shape):
        argument.shape = tuple(shape)
        argument.transposed = attrs.get("ptoasm.layout") == "dn" and len(shape) > 1
    if attrs.get("ptoasm.direction") in ("in", "out", "inout", "work"):
        argument.direction = attrs["ptoasm.direction"]
    argument.shared = bool(attrs.get("ptoasm.shared"))
    if attrs.get("ptoasm.launcher") in ("context", "workspace"):
        argument.launcher = attrs["ptoasm.launcher"]


def _describe_scalar(argument: Argument, parameter: Parameter) -> None:
    if (default := _number(parameter.attrs.get("ptoasm.default"))) is not None:
        argument.default = constant_value(default, argument.dtype, parameter.span)
    role = parameter.attrs.get("ptoasm.launcher", parameter.name.removeprefix(LAUNCHER_PREFIX))
    if role in (*CORE_IDENTITY, *RANK_IDENTITY):
        argument.launcher = role


def _number(value: Any) -> int | float | None:
    """The number in a `ptoasm.*` attribute, where a float that is not finite is written as a string."""
    return float(value) if value in ("inf", "-inf", "nan") else value if isinstance(value, int | float) else None


def noted_constants(noted: Any) -> dict[str, int | float]:
    numbers = {name: _number(value) for name, value in noted.items()} if isinstance(noted, dict) else {}
    return {name: number for name, number in numbers.items() if number is not None}


def constant_value(value: float, kind: DType, span: Span, *, is_bits: bool = False) -> int | float:
    if kind.is_integer and (isinstance(value, float) or not -(1 << kind.bits - 1) <= value < 1 << kind.bits):
        raise error("value", f"{str(value)[:40]} is not a value of {kind}", span)
    if kind.is_float and is_bits:
        return float(np.array(int(value) % (1 << kind.bits), f"u{kind.size}").view(kind.numpy))
    try:
        return as_type(value, kind)
    except OverflowError:
        raise error("value", f"this number is not a value of {kind}", span) from None
