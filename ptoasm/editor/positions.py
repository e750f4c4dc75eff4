"""Turns spans and diagnostics into the language server protocol's, whose columns count the client's code units."""

from __future__ import annotations

import os
from typing import NamedTuple

from lsprotocol import types
from pygls.uris import from_fs_path
from pygls.workspace import PositionCodec

from ptoasm.source.diagnostics import Diagnostic
from ptoasm.source.text import Source, Span

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}


class Positions(NamedTuple):
    """The conversions for one open document, whose text is `source`."""

    uri: str
    source: Source
    codec: PositionCodec

    def offset(self, position: types.Position) -> int:
        line = min(position.line + 1, len(self.source.line_starts))
        within = self.codec.position_from_client_units(
            [self.source.line_text(line)], types.Position(0, position.character)
        )
        return self.source.line_starts[line - 1] + within.character

    def position(self, source: Source, offset: int) -> types.Position:
        line = source.line_of(offset)
        return types.Position(line - 1, self.codec.client_num_units(source.text[source.line_starts[line - 1] : offset]))

    def range(self, span: Span) -> types.Range:
        return types.Range(self.position(span.source, span.start), self.position(span.source, span.end))

    def uri_of(self, source: Source) -> str:
        return (
            self.uri if source.path == self.source.path else from_fs_path(os.path.abspath(source.path)) or source.path
        )

    def location(self, span: Span) -> types.Location:
        return types.Location(self.uri_of(span.source), self.range(span))

    def shown_at(self, found: Diagnostic) -> Span:
        """A diagnostic's place in this document: its own, or for one in an included file the call that leads there."""
        places = [found.span, *found.span.callers()] if found.span else []
        return next((span for span in places if span.source.path == self.source.path), Span(self.source, 0, 0))

    def diagnostic(self, found: Diagnostic) -> types.Diagnostic:
        shown = self.shown_at(found)
        related = [(label.span, label.message) for label in found.other_places()]
        if found.span and shown is not found.span:
            related.append((found.span, found.label or "the fault is here"))
        return types.Diagnostic(
            self.range(shown),
            "\n".join(found.sentences()),
            severity=_SEVERITIES[found.severity],
            code=found.code,
            source="ptoasm",
            related_information=[
                types.DiagnosticRelatedInformation(self.location(span), text) for span, text in related
            ],
        )
