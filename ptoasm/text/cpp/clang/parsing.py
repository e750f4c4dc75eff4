"""Runs clang's parser, and turns its errors into diagnostics."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from ctypes import c_char_p
from functools import cache
from typing import NamedTuple

from ptoasm.source import limits
from ptoasm.source.diagnostics import Diagnostic, Label, PtoError, error
from ptoasm.source.text import Span
from ptoasm.text.cpp.clang import libclang
from ptoasm.text.cpp.clang.files import MISSING_FILE, Files
from ptoasm.text.cpp.clang.kinds import FUNCTIONS, Kind
from ptoasm.text.cpp.clang.libclang import UnsavedFile, clang
from ptoasm.text.cpp.clang.tree import Node, Tree, word_at

_OPTIONS = (
    *("-xc++", "-std=gnu++20", "--target=x86_64-linux-gnu", "-nostdinc", "-fno-exceptions", "-fno-builtin"),
    *("-Wno-everything", "-ferror-limit=0", "-fspell-checking-limit=5", "-fno-access-control"),
    f"-ftemplate-depth={limits.TEMPLATE_DEPTH}",
)
_ERROR = 3
_UNDECLARED = re.compile(r"use of undeclared identifier '(\w+)'|no member named '(\w+)' in namespace 'pto'")
_TOO_DEEP = re.compile(r"exceeded maximum|nested too deeply|nesting level exceeded|maximum step limit")
_DEVICE_WORD = re.compile(r"AICORE|aicore|__global__|__gm__|PTO_IN(ST|TERNAL)|^[^({]*\bconstexpr\b")
_MAY_BE_HOST_CODE = (*FUNCTIONS, Kind.FUNCTION_TEMPLATE, Kind.STRUCT, Kind.CLASS, Kind.CLASS_TEMPLATE, Kind.VARIABLE)


class Parsed(NamedTuple):
    """A tree whose device code has no errors."""

    tree: Tree
    # Clang's message for each function that is called but not declared. Only a kernel that calls one is refused.
    undeclared: dict[str, str]
    # The declarations of host code that have errors, mostly for want of system headers, each with its first error.
    broken: dict[Span, Diagnostic]

    def demand_sound(self, declaration: Node) -> None:
        """Raises the error in a declaration that a kernel turns out to use."""
        if self.broken and (place := declaration.span):
            for span, found in self.broken.items():
                if _contains(span, place):
                    raise PtoError(found)


def parse(files: Files, header: str, macros: Mapping[str, object], ending: str = "") -> Parsed:
    """Parses the files after our header. `ending` is more C++, which follows them."""
    tree = _run_clang(files, header, macros, ending)
    errors = list(_errors(tree))
    undeclared = dict(_undeclared_functions(errors))
    if undeclared:
        # Clang leaves code with an error out of the tree, so the functions are declared for a second try.
        declarations = "".join(
            f"namespace pto {{ template <class... T, class... A> long {name}(A&&...); }}\n"
            if "namespace" in message
            else f"template <class... A> long {name}(A&&...);\n"
            for name, message in undeclared.items()
        )
        tree = _run_clang(files, header + declarations, macros, ending)
        errors = list(_errors(tree))
    broken: dict[Span, Diagnostic] = {}
    fatal = []
    for found in errors:
        if found.code == "syntax" and (host := _host_code_around(tree, found.span)):
            broken.setdefault(host, found)
        else:
            fatal.append(found)
    if fatal:
        causes = [found for found in fatal if found.code != "syntax"]
        raise PtoError(*(causes or fatal)[: limits.ERRORS])
    return Parsed(tree, undeclared, broken)


@cache
def _index() -> int:
    return int(clang.createIndex(0, 0))


def _run_clang(files: Files, header: str, macros: Mapping[str, object], ending: str) -> Tree:
    # Only the compiler's and the library's own macros reach the header. A `T` would rename its parameters.
    lines = {name: f"#define {name} {value}\n" for name, value in macros.items()}
    before = "".join(lines.pop(name) for name in macros if name.startswith(("_", "PTO_")))
    main = f'{before}{header}\n{"".join(lines.values())}#include "{files.all[0].name}"\n{ending}\n'
    texts = {"/ptoasm/header.cpp": main.encode(errors="replace"), **{file.name: file.contents for file in files.all}}
    unsaved = (UnsavedFile * len(texts))(*(UnsavedFile(name.encode(), text, len(text)) for name, text in texts.items()))
    options = (c_char_p * len(_OPTIONS))(*(option.encode() for option in _OPTIONS))
    call, index, units = clang.parseTranslationUnit, _index(), []
    # In a thread of its own the parser can be given up on, and Ctrl-C still works.
    parser = threading.Thread(
        target=lambda: units.append(call(index, unsaved[0].name, options, len(options), unsaved, len(unsaved), 0)),
        daemon=True,
    )
    parser.start()
    parser.join(limits.PARSE_SECONDS)
    if not units:
        raise error("limit", f"clang needs more than {limits.PARSE_SECONDS} seconds for `{files.main.path}`")
    if not units[0]:
        raise error("syntax", f"clang gave up on `{files.main.path}`")
    return Tree(units[0], {file.name: file for file in files.all})


def _messages(tree: Tree, group: int) -> Iterator[tuple[int, str, Span | None]]:
    for position in range(clang.getNumDiagnosticsInSet(group) if group else 0):
        handle = clang.getDiagnosticInSet(group, position)
        location = clang.getDiagnosticLocation(handle)
        place = tree.locate(location) or tree.locate(location, outermost=True)
        yield handle, libclang.text(clang.getDiagnosticSpelling(handle)), place and word_at(place)


def _errors(tree: Tree) -> Iterator[Diagnostic]:
    for handle, message, span in _messages(tree, clang.getDiagnosticSetFromTU(tree.unit)):
        if clang.getDiagnosticSeverity(handle) >= _ERROR:
            notes = [(text, at) for _, text, at in _messages(tree, clang.getChildDiagnostics(handle))]
            yield _diagnostic(message, span, notes)


def _diagnostic(message: str, span: Span | None, notes: Sequence[tuple[str, Span | None]]) -> Diagnostic:
    labels = [Label(at, text) for text, at in notes if at and not text.startswith("in file included")]
    if span is None and labels:
        span = labels.pop(0).span
    if message.startswith(MISSING_FILE):
        return Diagnostic("input", message, span, help="name its folder with `-I`")
    reasons = [text for text, at in notes if not at and text.startswith(("candidate", "because"))]
    code = "limit" if _TOO_DEEP.search(message) else "syntax"
    return Diagnostic(code, message, span, related=labels[:3], notes=reasons[:3])


def _undeclared_functions(errors: list[Diagnostic]) -> Iterator[tuple[str, str]]:
    for found in errors:
        name, span = _UNDECLARED.match(found.message), found.span
        call = name and (rf"(?<![\w:.]){name[1]}\s*\(" if name[1] else rf"pto::{name[2]}\s*(<[^;()=]*>\s*)?\(")
        if name and call and span and re.search(call, span.source.text):
            yield name[1] or name[2], found.message


def _contains(outer: Span, inner: Span) -> bool:
    return outer.source is inner.source and outer.start <= inner.start <= outer.end


def _host_code_around(tree: Tree, place: Span | None) -> Span | None:
    for declaration in tree.declarations if place else ():
        if place and declaration.kind in _MAY_BE_HOST_CODE and (span := declaration.span) and _contains(span, place):
            is_instance = declaration.name.startswith("__ptoasm_instance")
            is_function = declaration.kind in (Kind.FUNCTION, Kind.FUNCTION_TEMPLATE)
            text = span.text.partition("{")[0] if is_function else span.text
            return None if is_instance or declaration.annotations or _DEVICE_WORD.search(text) else span
    return None
