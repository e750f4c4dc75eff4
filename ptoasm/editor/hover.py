"""What the language server says about the name or mnemonic under the cursor, in Markdown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ptoasm.api import reference
from ptoasm.api.navigation import Navigator
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Const
from ptoasm.program.symbols import Symbol, SymbolKind
from ptoasm.program.types import ArrayType, PointerType, Type, ViewType
from ptoasm.run.results import Placed
from ptoasm.source.diagnostics import PtoError, plural, size_text
from ptoasm.view.reference import markdown_form

_MOST_LINES = 6


def hover_text(navigator: Navigator, offset: int, memory: Sequence[Placed]) -> str | None:
    """`memory` is the memory map of the text's last check."""
    if symbols := navigator.symbols_at(offset):
        lines = dict.fromkeys(
            line for symbol in symbols for line in (summary(navigator, symbol), *_places(symbol, memory))
        )
        # An indented block is code whatever it holds, so a kernel's names cannot become markup.
        return "\n".join(f"    {line}" for line in list(lines)[:_MOST_LINES])
    if word := navigator.word_at(offset):
        with suppress(PtoError):
            return "\n".join(line for form in reference.article(word.text) for line in markdown_form(form)).strip()
    return None


def summary(navigator: Navigator, symbol: Symbol) -> str:
    """One line on a symbol: its value or its type."""
    name, value = symbol.name, symbol.value
    if symbol.kind is SymbolKind.ARGUMENT:
        arguments = (each for program in navigator.programs for each in program.arguments if each.is_buffer)
        if buffer := next((each for each in arguments if each.name == name.removeprefix("%")), None):
            kind = f"{buffer.direction or ''} {buffer.dtype}[{', '.join(map(str, buffer.shape or '?'))}]".strip()
            return f"{name} : {kind}" + (f", {size_text(buffer.nbytes)}" if buffer.nbytes else "")
    if type(value) is Const:
        return f"{name} = {value.value}"
    if value is not None:
        return f"{name} : {_type_text(value.type)}"
    if symbol.argument:
        return f"{name} = {' '.join(symbol.argument.text.split())}"
    return symbol.span.source.line_text(symbol.span.line).strip(" \t{")[:200]


def _type_text(kind: Type) -> str:
    match kind:
        case TileType():
            valid = ["?" if size is None else size for size in (kind.valid_rows, kind.valid_cols)]
            region = "" if valid == [kind.rows, kind.cols] else f", valid {valid[0]} x {valid[1]}"
            return f"{kind}, {kind.layout}{region}, {size_text(kind.nbytes)}"
        case ArrayType():
            return f"{kind.length} x {_type_text(kind.element)}"
        case ViewType():
            return f"view of {kind.dtype}, {plural(kind.rank, 'dimension')}"
        case PointerType():
            return f"pointer to {kind.dtype}"
    return str(getattr(kind, "name", kind))


def _places(symbol: Symbol, memory: Sequence[Placed]) -> Iterator[str]:
    for tile in memory:
        if tile.name.partition("[")[0] == symbol.name:
            yield f"{tile.name} at {tile.space.buffer} bytes {tile.address:#06x}..{tile.address + tile.nbytes:#06x}"
