"""The language server. It keeps the open texts, and answers each request from `api.navigation` or from a live check."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from ptoasm import __version__
from ptoasm.api.kernel import Options
from ptoasm.api.navigation import Navigator
from ptoasm.api.patch import fix_as_text
from ptoasm.api.vocabulary import words
from ptoasm.editor.hover import hover_text, summary
from ptoasm.editor.live_checks import LiveCheck
from ptoasm.editor.positions import Positions
from ptoasm.program.symbols import SymbolKind
from ptoasm.source.diagnostics import PtoError
from ptoasm.source.files import checked_source
from ptoasm.source.folders import is_cpp_kernel
from ptoasm.source.text import Source, Span
from ptoasm.text.reading import CPP_SUFFIXES

_COMPLETIONS = {
    "directive": types.CompletionItemKind.Keyword,
    "keyword": types.CompletionItemKind.Keyword,
    "type": types.CompletionItemKind.TypeParameter,
    "pipe": types.CompletionItemKind.EnumMember,
    "constant": types.CompletionItemKind.Constant,
    "instruction": types.CompletionItemKind.Function,
    "function": types.CompletionItemKind.Function,
}
_OUTLINE = {
    SymbolKind.ARGUMENT: types.SymbolKind.Field,
    SymbolKind.CONSTANT: types.SymbolKind.Constant,
    SymbolKind.MACRO: types.SymbolKind.Function,
    SymbolKind.ALIAS: types.SymbolKind.TypeParameter,
}


@dataclass(eq=False)
class Document:
    """One version of an open text."""

    at: Positions
    version: int | None
    check: LiveCheck

    @cached_property
    def navigator(self) -> Navigator:
        """C++ gets diagnostics only, since its own language server knows its names."""
        source = self.at.source
        return Navigator(Source(source.path, "") if _is_cpp(source.path) else source, self.check.options)


def _is_cpp(path: str) -> bool:
    return path.lower().endswith(CPP_SUFFIXES)


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("ptoasm", __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self.settings: Mapping[str, Any] = {}
        self.documents: dict[str, Document] = {}

    def check(self, uri: str) -> None:
        """Starts to check a document's present text, in place of any earlier one."""
        self.forget(uri)
        opened, loop = self.workspace.get_text_document(uri), asyncio.get_running_loop()
        others = {os.path.realpath(each.at.source.path): each.at.source for each in self.documents.values()}
        check = LiveCheck(
            Source(opened.path, ""), Options(), {}, lambda check: loop.call_soon_threadsafe(self._publish, uri, check)
        )
        try:
            check.source = Source(opened.path, checked_source(opened.path, opened.source).text, others)
            check.options, check.arguments = self._options(), dict(self.settings.get("arguments") or {})
        except PtoError as failure:
            check.diagnostics = failure.diagnostics
        at = Positions(uri, check.source, self.workspace.position_codec)
        self.documents[uri] = Document(at, opened.version, check)
        if check.diagnostics or (_is_cpp(opened.path) and not is_cpp_kernel(opened.source)):
            self._publish(uri, check)
        else:
            check.start()

    def forget(self, uri: str) -> None:
        if document := self.documents.pop(uri, None):
            document.check.outdated.set()

    def _options(self) -> Options:
        setting = self.settings.get
        return Options(setting("defines") or {}, setting("arch") or None, include=tuple(setting("include") or ()))

    def _publish(self, uri: str, check: LiveCheck) -> None:
        document = self.documents.get(uri)
        if document and document.check is check:
            shown = [document.at.diagnostic(found) for found in check.diagnostics]
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, shown, document.version))


_HANDLERS: list[tuple[str, Any, Callable[..., Any]]] = []


def _on(method: str, options: Any = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers the handler of a notification, which is given the server."""

    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        _HANDLERS.append((method, options, handler))
        return handler

    return register


def _answers(method: str, options: Any = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers the handler of a request about a document, which is given that document."""

    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        def answer(ls: Server, params: Any) -> Any:
            document = ls.documents.get(params.text_document.uri)
            return document and handler(document, params)

        return _on(method, options)(answer)

    return register


@_on(types.INITIALIZE)
def _initialize(ls: Server, params: types.InitializeParams) -> None:
    ls.settings = params.initialization_options if isinstance(params.initialization_options, dict) else {}


@_on(types.TEXT_DOCUMENT_DID_OPEN)
@_on(types.TEXT_DOCUMENT_DID_CHANGE)
def _changed(ls: Server, params: Any) -> None:
    ls.check(params.text_document.uri)


@_on(types.TEXT_DOCUMENT_DID_SAVE)
def _saved(ls: Server, params: Any) -> None:
    """Any open kernel may include the file."""
    for uri in list(ls.documents):
        ls.check(uri)


@_on(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(ls: Server, params: Any) -> None:
    ls.forget(params.text_document.uri)
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))


@_answers(types.TEXT_DOCUMENT_HOVER)
def _hover(document: Document, params: types.HoverParams) -> types.Hover | None:
    text = hover_text(document.navigator, document.at.offset(params.position), document.check.memory)
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text)) if text else None


@_answers(types.TEXT_DOCUMENT_DEFINITION)
def _definition(document: Document, params: types.DefinitionParams) -> list[types.Location]:
    return list(map(document.at.location, document.navigator.definitions(document.at.offset(params.position))))


@_answers(types.TEXT_DOCUMENT_REFERENCES)
def _references(document: Document, params: types.ReferenceParams) -> list[types.Location]:
    navigator, offset = document.navigator, document.at.offset(params.position)
    declared = (
        [] if params.context.include_declaration else [symbol.span[:3] for symbol in navigator.symbols_at(offset)]
    )
    return [document.at.location(span) for span in navigator.references(offset) if span[:3] not in declared]


@_answers(types.TEXT_DOCUMENT_DOCUMENT_HIGHLIGHT)
def _highlight(document: Document, params: types.DocumentHighlightParams) -> list[types.DocumentHighlight]:
    spans = document.navigator.references(document.at.offset(params.position))
    return [types.DocumentHighlight(document.at.range(span)) for span in spans if span.source is document.at.source]


@_answers(types.TEXT_DOCUMENT_RENAME)
def _rename(document: Document, params: types.RenameParams) -> types.WorkspaceEdit:
    try:
        return _edit(document.at, document.navigator.renaming(document.at.offset(params.position), params.new_name))
    except PtoError as refusal:
        raise JsonRpcException(refusal.diagnostics[0].message, types.LSPErrorCodes.RequestFailed) from None


def _edit(at: Positions, replacements: Iterable[tuple[Span, str]]) -> types.WorkspaceEdit:
    changes: dict[str, list[types.TextEdit]] = {}
    for span, text in replacements:
        changes.setdefault(at.uri_of(span.source), []).append(types.TextEdit(at.range(span), text))
    return types.WorkspaceEdit(changes)


@_answers(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
def _quick_fixes(document: Document, params: types.CodeActionParams) -> list[types.CodeAction]:
    at, actions = document.at, []
    for found in document.check.diagnostics:
        if found.fix and params.range.start.line <= at.shown_at(found).line - 1 <= params.range.end.line:
            place = found.fix.before._replace(end=found.fix.before.start)
            actions.append(
                types.CodeAction(
                    found.help or "insert the fix",
                    types.CodeActionKind.QuickFix,
                    [at.diagnostic(found)],
                    is_preferred=True,
                    edit=_edit(at, [(place, fix_as_text(found.fix, document.check.language))]),
                )
            )
    return actions


@_answers(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=[".", "%"]))
def _completion(document: Document, params: types.CompletionParams) -> list[types.CompletionItem]:
    navigator, offset = document.navigator, document.at.offset(params.position)
    if _is_cpp(navigator.source.path):
        return []
    typed = document.at.range(navigator.typed_before(offset))
    offers = [(s.name, types.CompletionItemKind.Variable, summary(navigator, s)) for s in navigator.visible(offset)]
    if navigator.is_ir:
        offers += [
            (f"pto.{word}", _COMPLETIONS["instruction"], "instruction")
            for word in words()["instruction"]
            if word[0] != "."
        ]
    else:
        offers += [(word, _COMPLETIONS[role], role) for role, listed in words().items() for word in listed]
    return [
        types.CompletionItem(word, kind=kind, detail=detail, text_edit=types.TextEdit(typed, word))
        for word, kind, detail in offers
    ]


@_answers(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def _outline(document: Document, params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
    return [
        types.DocumentSymbol(
            symbol.name,
            _OUTLINE.get(symbol.kind, types.SymbolKind.Variable),
            place := document.at.range(symbol.span),
            place,
            detail=summary(document.navigator, symbol),
        )
        for symbol in document.navigator.outline()
    ]


@_answers(types.TEXT_DOCUMENT_INLAY_HINT)
def _inlay_hints(document: Document, params: types.InlayHintParams) -> list[types.InlayHint]:
    return [
        types.InlayHint(document.at.position(span.source, span.end), f": {kind}", types.InlayHintKind.Type)
        for span, kind in document.navigator.inferred_types()
        if params.range.start.line <= span.line - 1 <= params.range.end.line
    ]


def make_server() -> Server:
    server = Server()
    for method, options, handler in _HANDLERS:
        server.feature(method, options)(handler)
    return server
