"""Reads the lines that start with a mnemonic or a macro's name, and finds out which it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lark import Token

from ptoasm.isa import TABLE
from ptoasm.isa.match import MNEMONICS, may_join_devices, out_of_scope
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Var
from ptoasm.program.statements import Scope
from ptoasm.source.diagnostics import error, nearest, plural
from ptoasm.source.text import Span
from ptoasm.text.assembly.read import effects, queues, tile_views
from ptoasm.text.assembly.read.allocation import declare_destination
from ptoasm.text.assembly.read.instructions import Line, read_instruction
from ptoasm.text.assembly.read.reader import Reader, StatementReader
from ptoasm.text.assembly.read.scopes import Failed, Frame, Macro, declared_below
from ptoasm.text.assembly.read.signatures import NAMED_MOVES
from ptoasm.text.assembly.syntax import Node
from ptoasm.text.recovery import Skipped

HANDLERS = {**effects.HANDLERS, **queues.HANDLERS, **tile_views.HANDLERS}


def _call(reader: Reader, span: Span, frame: Frame, token: Token, *operands: Any) -> None:
    _line(reader, span, frame, [], token, list(operands), ())


def _action(reader: Reader, span: Span, frame: Frame, token: Token, operands: Node, *trailers: Node) -> None:
    _line(reader, span, frame, [], token, operands.children, trailers)


def _assignment(
    reader: Reader, span: Span, frame: Frame, targets: Node, token: Token, operands: Node, *trailers: Node
) -> None:
    _line(reader, span, frame, targets.children, token, operands.children, trailers)


def _line(
    reader: Reader,
    span: Span,
    frame: Frame,
    targets: list[Any],
    token: Token,
    operands: list[Any],
    trailers: Sequence[Node],
) -> None:
    written = reader.word_of(token, frame)
    if isinstance(macro := frame.find(written), Macro):
        if targets or trailers:
            raise error("syntax", f"the macro `{written}` takes its arguments in parentheses, and has no result", span)
        frame.note_use(token)
        _expand(reader, written, macro, operands, span, frame)
        return
    mnemonic = written.lower().removeprefix("pto.").replace(".", "_")
    if into := NAMED_MOVES.get(mnemonic):
        mnemonic = "tmov"
    handler = HANDLERS.get(mnemonic) or (may_join_devices(mnemonic) and _devices().handler_of(mnemonic))
    # Asking the table for a name that it lacks would import all its families.
    instruction = None if handler else MNEMONICS.get(mnemonic)
    if instruction or mnemonic == "tpop":
        trailers = declare_destination(reader, targets, trailers, span, frame)
    elif handler and any(trailer.data == "binding" for trailer in trailers):
        raise error("syntax", f"`{written}` makes no tile of its own, so it takes no `@`", span)
    attributes = [attribute for trailer in trailers if trailer.data == "attributes" for attribute in trailer.children]
    signature = next((trailer for trailer in trailers if trailer.data == "signature"), None)
    line = Line(instruction or mnemonic, targets, operands, attributes, signature, span, frame, into)
    if handler:
        handler(reader, line)
    elif instruction:
        read_instruction(reader, line)
    elif isinstance(frame.find(written), Failed):
        raise Skipped
    elif not frame.find(written) and (name := written.lower().removeprefix("pto.")) in _micro().MICRO:
        if any(trailer.data == "binding" for trailer in trailers):
            raise error("syntax", f"`{written}` makes no tile of its own, so it takes no `@`", span)
        _micro().read_micro(reader, line._replace(mnemonic=name))
    elif not frame.find(written) and (topic := out_of_scope(written.lower().removeprefix("pto."))):
        raise error("unsupported", f"`{token}` belongs to {topic}, which ptoasm does not run", frame.span(token))
    else:
        help = _help_for_unknown(written, line)
        raise error("name", f"there is no instruction or macro `{token}`", frame.span(token), help)


def _devices() -> Any:
    """The reader of the effects between devices, which loads their entries."""
    from ptoasm.text.devices import read_assembly

    return read_assembly


def _micro() -> Any:
    """The reader of micro operations, which loads their table."""
    from ptoasm.text.micro import read_assembly

    return read_assembly


def _expand(reader: Reader, name: str, macro: Macro, operands: list[Any], span: Span, frame: Frame) -> None:
    if len(operands) != len(macro.parameters):
        message = f"`{name}({', '.join(macro.parameters)})` takes {plural(len(macro.parameters), 'argument')}, not {len(operands)}"
        raise error("syntax", message, span)
    inner = frame.expansion(macro, operands, span)
    reader.emit(Scope(span, name, reader.block(macro.body, inner, span)))


def _help_for_unknown(word: str, line: Line) -> str | None:
    frame = line.frame
    if line.targets and (found := frame.find(word)):
        is_tile = type(found) is Var and isinstance(found.type, TileType)
        return (
            "a tile is computed by an instruction, such as `tmov` or `tadd`"
            if is_tile
            else "a scalar is set with `let`"
        )
    macros = [name for name in frame.visible() if isinstance(frame.find(name), Macro)]
    micro = [name for name in _micro().MICRO if name[0] == word[0]]
    return declared_below(word, line.span) or nearest(word, [*TABLE, *HANDLERS, *_devices().ENTRIES, *macros, *micro])


# By the grammar's rule.
LINES: dict[str, StatementReader] = {"call": _call, "action": _action, "assignment": _assignment}
