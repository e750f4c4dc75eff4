"""Finds one's way in a kernel's text: what a name means, where it is used, and which wait belongs to a set."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from ptoasm.api.kernel import Options
from ptoasm.api.vocabulary import words
from ptoasm.engine.partners import answering
from ptoasm.machine.dtypes import DType
from ptoasm.machine.tiles import TileType
from ptoasm.program.kernel import Program
from ptoasm.program.symbols import Symbol, SymbolKind, Symbols
from ptoasm.program.traversal import effects, walk
from ptoasm.source.diagnostics import PtoError, usage_error
from ptoasm.source.text import Source, Span
from ptoasm.text.reading import Reading

_WORD = re.compile(r"[.%]?[\w$]+(?:\.[^\W\d]\w*)*")
_NAME = re.compile(r"[^\W\d]\w*")
_STRING_OR_COMMENT = r'"(?:[^"\\\n]|\\.)*"|(?:#|//).*'


class Navigator:
    """The kernels of one text, read as far as that goes. Offsets count characters of the text."""

    def __init__(self, source: Source, options: Options) -> None:
        self.source = source
        self.programs: list[Program] = []

        with suppress(PtoError):
            reading = Reading(source)

            for entry in options.entries(reading):
                with suppress(PtoError):
                    self.programs.append(replace(options, entry=entry).read(reading))

    @cached_property
    def tables(self) -> list[Symbols]:
        return [program.symbols for program in self.programs]

    @property
    def is_ir(self) -> bool:
        return any(program.language == "ir" for program in self.programs)

    def word_at(self, offset: int) -> Span | None:
        """The name, mnemonic or directive that the cursor is in or just after."""
        line = self.source.line_of(offset)
        start = self.source.line_starts[line - 1]
        matches = _WORD.finditer(self.source.text, start, start + len(self.source.line_text(line)))
        return next(
            (Span(self.source, *match.span()) for match in matches if match.start() <= offset <= match.end()), None
        )

    def typed_before(self, offset: int) -> Span:
        """The part of a word that ends at the cursor, which a completion replaces."""
        before = self.source.text[self.source.line_starts[self.source.line_of(offset) - 1] : offset]
        return Span(self.source, offset - len(re.split(r"[^\w$.%]|\.\.", before)[-1]), offset)

    def symbols_at(self, offset: int) -> list[Symbol]:
        """What the name at the cursor means: one symbol for each expansion of the text around it."""
        for place in (offset, offset - 1):
            if found := [symbol for table in self.tables for symbol in table.at(self.source.path, place)]:
                return found
        return []

    def definitions(self, offset: int) -> list[Span]:
        """Where the name is declared; or on a set or a wait, the statements that answer it."""
        return _distinct(symbol.span for symbol in self.symbols_at(offset)) or self.partners(offset)

    def references(self, offset: int) -> list[Span]:
        """The declaration and the uses of the name; or on a set or a wait, the statements that answer it."""
        symbols = self.symbols_at(offset)
        spans = (span for table in self.tables for symbol in symbols for span in table.references(symbol))
        return _distinct(spans) or self.partners(offset)

    def partners(self, offset: int) -> list[Span]:
        found: list[Span] = []
        for program in self.programs:
            every = effects(walk(program.body))
            for effect in every:
                if effect.span.source is self.source and effect.span.start <= offset <= effect.span.end:
                    found += [other.span for other in answering(effect, every)]
        return _distinct(found)

    def visible(self, offset: int) -> list[Symbol]:
        """The names that a statement at the cursor can use."""
        found: dict[str, Symbol] = {}
        for table in self.tables:
            found |= {symbol.name: symbol for symbol in table.viewpoint_at(self.source, offset).visible(ahead=True)}
        return list(found.values())

    def outline(self) -> list[Symbol]:
        """The file's arguments, constants, macros and functions, and in assembly its tiles and views."""

        def is_listed(symbol: Symbol) -> bool:
            if symbol.kind in (SymbolKind.ARGUMENT, SymbolKind.MACRO, SymbolKind.ALIAS):
                return True
            is_scalar_variable = symbol.kind is SymbolKind.VARIABLE and isinstance(
                getattr(symbol.value, "type", None), DType
            )
            return not (self.is_ir or symbol.span.caller or is_scalar_variable)

        own = (symbol for table in self.tables for symbol in table.all if symbol.span.source is self.source)
        return sorted(
            {symbol.span.start: symbol for symbol in own if is_listed(symbol)}.values(), key=lambda s: s.span.start
        )

    def inferred_types(self) -> list[tuple[Span, TileType]]:
        """Each tile whose line states no type, unless the expansions of its macro give it several."""
        kinds: dict[Span, set[TileType]] = {}
        for symbol in () if self.is_ir else (symbol for table in self.tables for symbol in table.all):
            span = symbol.span._replace(caller=None)
            if span.source is self.source and symbol.value and isinstance(symbol.value.type, TileType):
                rest = self.source.line_text(span.line)[span.column - 1 :]
                if ":" not in re.sub(rf"{_STRING_OR_COMMENT}|\[[^]]*\]|;.*", "", rest):
                    kinds.setdefault(span, set()).add(symbol.value.type)
        return [(span, kind) for span, (kind, *others) in kinds.items() if not others]

    def renaming(self, offset: int, name: str) -> list[tuple[Span, str]]:
        """Each place to change, with its new text. It is an error if the new name could change what the kernel means."""
        if not (symbols := self.symbols_at(offset)):
            raise usage_error("name", "there is no name of the kernel's own here")
        old, name = symbols[0].name.lstrip("%@!#").partition("#")[0], name.lstrip("%@!#")
        if not _NAME.fullmatch(name) or (not self.is_ir and name in (*words()["keyword"], *words()["constant"])):
            raise usage_error("name", f"`{name}` cannot be a name")
        if name != old and any(symbol.name.lstrip("%@!#") == name for table in self.tables for symbol in table.all):
            raise usage_error("name", f"the kernel has a `{name}` already")
        if any(found.is_error and found.code == "syntax" for program in self.programs for found in program.diagnostics):
            raise usage_error("syntax", "the kernel has a syntax error, which may hide uses of the name")
        places = self.references(offset)
        unread = [] if self.is_ir else self._in_unread_text(old, {span.source for span in places})
        if unread and any(old in role for role in words().values()):
            raise usage_error("name", f"line {unread[0].line} is never read, so what `{old}` means there is not known")
        return [(span, span.text.replace(old, name, 1)) for span in _distinct([*places, *unread])]

    def _in_unread_text(self, name: str, sources: Iterable[Source]) -> list[Span]:
        """The name's places in text that has no symbols, such as a macro that nothing calls."""
        pattern = re.compile(rf"{_STRING_OR_COMMENT}|(?<![\w.])({re.escape(name)})(?!\w|\.\w)")
        spans = (
            Span(source, *match.span()) for source in sources for match in pattern.finditer(source.text) if match[1]
        )
        return [span for span in spans if not any(table.was_read(span) for table in self.tables)]


def _distinct(spans: Iterable[Span]) -> list[Span]:
    return list({(span.source.path, span.start): span for span in spans}.values())
