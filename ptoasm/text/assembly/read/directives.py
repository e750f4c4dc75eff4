"""Reads assembly's directives."""

from __future__ import annotations

from math import prod
from pathlib import Path
from typing import Any

from lark import Token

from ptoasm.isa.scalars import as_type
from ptoasm.machine.dtypes import F64, INDEX
from ptoasm.machine.extents import MAX_RANK
from ptoasm.machine.targets import TARGETS, Backend, CoreKind
from ptoasm.program.expressions import Const, Expr, MakeArray, Var, apply, index
from ptoasm.program.statements import Let
from ptoasm.source import limits
from ptoasm.source.diagnostics import Diagnostic, PtoError, UsageError, error, nearest, usage_error
from ptoasm.source.files import read_source
from ptoasm.source.text import Span
from ptoasm.text.assembly.read.allocation import tile
from ptoasm.text.assembly.read.arithmetic import truth, widened
from ptoasm.text.assembly.read.reader import Reader, StatementReader
from ptoasm.text.assembly.read.scopes import Frame, Macro, choice
from ptoasm.text.assembly.read.tensors import buffer, scalar, typed_argument, view
from ptoasm.text.assembly.syntax import Node, name_or_string, parse_assembly, plain_name, string_value

MODES = ("auto", "manual")


def core_kind(token: Token, frame: Frame) -> CoreKind:
    return CoreKind(choice(token, (CoreKind.CUBE, CoreKind.VECTOR), "kind of core", frame))


def _once(reader: Reader, directive: str, value: Any, span: Span) -> None:
    if reader.declared.settings.setdefault(directive, value) != value:
        raise error("name", f"`.{directive}` is given twice, with different values", span)


def kernel(reader: Reader, span: Span, frame: Frame, name: Token, core: Token | None) -> None:
    _once(reader, "kernel", (name_or_string(name), core and core_kind(core, frame)), span)


def arch(reader: Reader, span: Span, frame: Frame, name: Token) -> None:
    _once(reader, "arch", TARGETS[choice(name, TARGETS, "target", frame)], span)


def backend(reader: Reader, span: Span, frame: Frame, name: Token) -> None:
    _once(reader, "backend", Backend(choice(name, tuple(Backend), "back end", frame)), span)


def cores(reader: Reader, span: Span, frame: Frame, count: Node) -> None:
    _once(reader, "cores", number := None if count.data == "unknown" else reader.size(count, frame, "value"), span)
    reader.blocks = reader.blocks or number
    if number and number > limits.CORES:
        raise error("limit", f"{number:,} cores are more than the limit of {limits.CORES:,}", span)


def ranks(reader: Reader, span: Span, frame: Frame, count: Node) -> None:
    _once(reader, "ranks", number := reader.size(count, frame, "value"), span)
    reader.ranks = reader.ranks or number
    if number > limits.RANKS:
        raise error("limit", f"{number:,} ranks are more than the limit of {limits.RANKS}", span)


def l0_slot(reader: Reader, span: Span, frame: Frame, size: Node) -> None:
    _once(reader, "l0_slot", reader.size(size, frame, "value"), span)


def sync(reader: Reader, span: Span, frame: Frame, mode: Token, core: Token | None) -> None:
    """Reads `.sync`. If it names a kind of core, the other kind gets the other mode."""
    named = frozenset([core_kind(core, frame)] if core else CoreKind)
    is_manual = choice(mode, MODES, "sync mode", frame) == "manual"
    _once(reader, "sync", named if is_manual else frozenset(CoreKind) - named, span)


def scratch(reader: Reader, span: Span, frame: Frame, mode: Token) -> None:
    _once(reader, "scratch", choice(mode, MODES, "scratch mode", frame), span)


def const(reader: Reader, span: Span, frame: Frame, token: Token, node: Node, stated: Token | None) -> None:
    name = plain_name(token)
    given = reader.declared.defines.get(name) if frame.kernel is None else None
    try:
        value: Any = widened(reader.constant(node, frame))
    except PtoError:
        if given is None:
            raise
        value = index(0) if isinstance(given, int) else Const(0.0, F64)
    if given is not None:
        if value.type is INDEX and isinstance(given, float) and given % 1 == 0 and abs(given) < 2**63:
            given = int(given)
        value = index(given) if value.type is INDEX and isinstance(given, int) else Const(float(given), F64)
    if stated is not None:
        kind = reader.dtype(stated, frame)
        if kind.is_integer and value.type is F64:
            raise error("value", f"{value.value} is not a value of {kind}", span)
        value = widened(apply("cast", value, to=kind))
    frame.declare(name, value, frame.span(token))
    if frame.kernel is None:
        reader.declared.constants[name] = value.value


def static_assert(reader: Reader, span: Span, frame: Frame, node: Node, message: Token | None) -> None:
    if truth(reader.constant(node, frame)).value:  # type: ignore[union-attr]
        return
    names = dict.fromkeys(plain_name(name.children[0]) for name in node.find_data("name"))
    values = [f"{name} = {found.value}" for name in names if type(found := frame.find(name)) is Const]
    text = string_value(message) if message else f"`{frame.span(node).text}` does not hold"
    raise PtoError(Diagnostic("assert", text, frame.span(node), ", ".join(values)))


def array(reader: Reader, span: Span, frame: Frame, token: Token, tensor: Node) -> None:
    stated, *nodes = tensor.children
    sizes, dtype = [reader.size(node, frame) for node in nodes], reader.dtype(stated, frame)
    if prod(sizes) > limits.LOCAL_ARRAY or len(sizes) > MAX_RANK:
        raise error("limit", f"an array has at most {limits.LOCAL_ARRAY:,} elements and {MAX_RANK} dimensions", span)
    reader.limits.count(prod(sizes), span)
    zeros: Expr = Const(as_type(0, dtype), dtype)
    for size in reversed(sizes):
        zeros = MakeArray([zeros] * size)
    frame.declare(name := plain_name(token), var := Var(name, zeros.type), frame.span(token))
    reader.emit(Let(span, var, zeros))


def macro(reader: Reader, span: Span, frame: Frame, token: Token, parameters: Node, body: Node) -> None:
    names = [plain_name(parameter) for parameter in parameters.children]
    if len(set(names)) < len(names):
        raise error("name", f"the macro `{token}` has two parameters of one name", frame.span(parameters))
    frame.declare(plain_name(token), Macro(parameters.children, body.children, frame.source), frame.span(token))


def include(reader: Reader, span: Span, frame: Frame, name: Token) -> None:
    path = Path(frame.source.path).parent / string_value(name)
    try:
        source = reader.declared.edited.get(str(path)) or read_source(str(path))
    except UsageError as failure:
        failure.diagnostics[0].span = frame.span(name)
        raise
    if (real := path.resolve()) in reader.declared.including:
        raise error("limit", f"`{path.name}` includes itself, directly or through other files", span)
    # A file is included once, so that two files can both need a third.
    if (real, id(frame.names)) not in reader.declared.included:
        reader.declared.included[real, id(frame.names)] = frame
        reader.declared.including.append(real)
        nodes, syntax_errors = parse_assembly(source)
        reader.out.diagnostics += syntax_errors
        reader.out.body += reader.block(nodes, frame.included(source), span)
        reader.declared.including.pop()


def unknown_define(name: str, reader: Reader) -> UsageError:
    help = nearest(name, reader.declared.constants) or "it has no `.const`"
    if any(argument.name == name and not argument.is_buffer for argument in reader.declared.arguments):
        help = f"it is an argument: use `--arg {name}=VALUE`"
    return usage_error("name", f"`-D {name}` names no constant of the kernel", help)


# By the grammar's rule.
DIRECTIVES: dict[str, StatementReader] = {
    "kernel": kernel,
    "arch": arch,
    "backend": backend,
    "cores": cores,
    "ranks": ranks,
    "l0_slot": l0_slot,
    "sync": sync,
    "const": const,
    "static_assert": static_assert,
    "buffer": buffer,
    "scalar": scalar,
    "typed_argument": typed_argument,
    "view": view,
    "tile": tile,
    "array": array,
    "scratch": scratch,
    "macro": macro,
    "include": include,
}
