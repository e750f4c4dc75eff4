"""The texts that clang parses: the user's files, with the chip compiler's extensions rewritten as plain C++.

Includes are resolved here, so clang itself opens no file and the limits on source files hold for each of them.
"""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ptoasm.source import limits
from ptoasm.source.diagnostics import error, size_text
from ptoasm.source.files import read_source
from ptoasm.source.text import Source, Span

# Clang reports these words where an include is not found.
MISSING_FILE = "cannot find the file "
# The headers of the library and of the chip's toolkit. Our own header stands in for them.
_TOOLKIT = re.compile(
    r"(.*/)?pto/.*|(acl|runtime|hccl|hcomm|lib)/.*|kernel_operator\.h|securec\.h|mpi\.h|c?std\w+(\.h)?"
)

_COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|.)*+ | /\*(?s:.*?)\*/ | R"(\w{0,16})\((?s:.*?)\)\1" | "(?:\\(?s:.)|[^"\\\n])*+"
    | (?<![0-9A-Fa-f])'(?:\\.|[^'\\\n]){1,8}'""",
    re.VERBOSE,
)
_INCLUDE = re.compile(
    r"^(?:[ \t]|\\\n)*+(?:#|%:)(?:[ \t]|\\\n)*+(?:include(?:_next)?|import)\b((?:\\\n|.)*+)", re.MULTILINE
)
_HAS_INCLUDE = re.compile(r"__has_include\s*\(([^()\n]*)\)")
_FILE_NAME = re.compile(r'\s*(?:"([^"]*)"|<([^>]*)>)')
_CORE_ATTRIBUTE = re.compile(r"(?<!\[)\[ *aicore *\]")
_INSTANTIATION = re.compile(r"(?<![\w.>:])(?<!extern )template[\s\\]++(?!<|class\b|struct\b)([^;{}]{1,20000}+)")
_DECLARATOR = re.compile(r"(.*?[\s*&])((?:\w+(?:::|\s*##\s*))*\w+(?:\([\w\s,]*\))?\s*(?:<.*>)?)\s*$", re.DOTALL)
_SPECIFIERS = re.compile(
    r"\b(__global__|__aicore__|AICORE|inline|static|extern|__attribute__\s*\(\(.*?\)\))|\[aicore\]"
)
_BRACKET = re.compile(r"[(){};]")
_BLANK = re.compile(r"[\s\\]*")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class ParsedFile:
    """A source file under the `name` by which clang knows it. `code` is its text without comments and literals."""

    def __init__(self, source: Source, name: str) -> None:
        self.source, self.name = source, name
        self.code = _COMMENT_OR_LITERAL.sub(_blanked, source.text)
        self.contents = b""
        self._starts: list[int] = [0]
        self._origins: list[tuple[int, int]] = [(0, len(source.text))]

    def apply(self, edits: list[Edit]) -> None:
        """Makes `contents`. Of two edits that overlap, the first holds."""
        text, done = self.source.text, 0
        if not text.isascii():
            edits += [Edit(*match.span(), match[0]) for match in re.finditer(r"[^\0-\x7f]+", text)]
        contents = bytearray()
        self._starts, self._origins = [], []
        for start, end, new in [*sorted(edits), Edit(len(text), len(text), "\n")]:
            if start >= done:
                for piece, origin in ((text[done:start], (done, start)), (new, (start, end))):
                    self._starts.append(len(contents))
                    self._origins.append(origin)
                    contents += piece.encode(errors="replace")
                done = end
        self.contents = bytes(contents)

    def original(self, offset: int) -> int:
        """The place in the source of a byte of `contents`."""
        piece = bisect_right(self._starts, offset) - 1
        start, end = self._origins[piece]
        return min(start + offset - self._starts[piece], end)


def _blanked(match: re.Match[str]) -> str:
    if match[0][0] == "/":
        return " " * len(match[0])
    return f'"{" " * (len(match[0]) - 2)}"'


class Files:
    """A file and all that it may include, whichever way its conditions turn out."""

    def __init__(self, main: Source, folders: Sequence[str], defines: Mapping[str, object]) -> None:
        self.main, self.folders, self.defines = main, folders, defines
        self.all: list[ParsedFile] = []
        # The headers that ours stands in for.
        self.replaced: set[str] = set()
        self._by_path: dict[str, ParsedFile] = {}
        self._bytes = 0
        self._add(os.path.realpath(main.path), main)
        for file in self.all:
            file.apply([*self._includes(file), *_extensions(file.code), *_empty_loop_parts(file.code)])
        self.code = "\n".join(file.code for file in self.all)

    def _add(self, path: str, source: Source) -> ParsedFile:
        file = self._by_path[path] = ParsedFile(source, f"/ptoasm/{len(self.all)}/{Path(path).stem[:40]}.cpp")
        file.name = re.sub(r"[^\w/.]", "_", file.name, flags=re.ASCII)
        self.all.append(file)
        self._bytes += len(source.text)
        return file

    def _includes(self, file: ParsedFile) -> Iterator[Edit]:
        text = file.source.text
        for match in _INCLUDE.finditer(file.code):
            written = text[match.start(1) : match.end(1)].replace("\\\n", "")
            span = Span(file.source, *match.span())
            yield Edit(*match.span(), self._directive(self._expanded(written, match[1].strip()), span))
        for match in _HAS_INCLUDE.finditer(file.code):
            name = _FILE_NAME.match(text, match.start(1))
            found = name and (_TOOLKIT.fullmatch(name[1] or name[2] or "") or self._find(name, file.source))
            yield Edit(*match.span(), "1" if found else "0")

    def _expanded(self, written: str, word: str) -> str:
        """The file name that an include gives, itself or through a macro."""
        if not word.isidentifier():
            return written
        if word in self.defines:
            return str(self.defines[word])
        texts = (file.source.text for file in self.all)
        found = {name for text in texts for name in re.findall(rf'#\s*define\s+{word}\s+("[^"\n]*"|<.*>)', text)}
        return found.pop() if len(found) == 1 else word

    def _directive(self, written: str, span: Span) -> str:
        name = _FILE_NAME.match(written)
        if not name:
            return "#error ptoasm takes the name of an included file from the line itself, or from one plain macro"
        wanted = name[1] or name[2] or ""
        path = None if re.fullmatch(r"(.*/)?pto/.*", wanted) else self._find(name, span.source)
        if path is None and (name[2] or _TOOLKIT.fullmatch(wanted)):
            self.replaced.add(wanted)
            return ""
        if path is None:
            return f"#error {MISSING_FILE}`{wanted}`"
        real = os.path.realpath(path)
        file = self._by_path.get(real) or self._add(real, self.main.edited.get(path) or read_source(path))
        if len(self.all) > limits.INCLUDED_FILES or self._bytes > limits.FILE_BYTES:
            most = f"{limits.INCLUDED_FILES} files and {size_text(limits.FILE_BYTES)}"
            raise error("limit", f"a C++ file and those that it includes may come to {most}", span)
        return f'#include "{file.name}"'

    def _find(self, name: re.Match[str], includer: Source) -> str | None:
        beside = [os.path.dirname(includer.path)] if name[1] else []
        paths = (os.path.join(folder, name[1] or name[2] or "") for folder in (*beside, *self.folders))
        return next((path for path in paths if os.path.isfile(path)), None)


def _closing(code: str, opening: int) -> tuple[int, list[int]]:
    """Where the bracket at `opening` closes, and the semicolons that lie directly within it."""
    depth = 0
    semicolons: list[int] = []
    for match in _BRACKET.finditer(code, opening, opening + limits.LINE_CHARACTERS // 10):
        depth += (match[0] in "({") - (match[0] in ")}")
        if not depth:
            return match.start(), semicolons
        if match[0] == ";" and depth == 1:
            semicolons.append(match.start())
    return opening, []


def _extensions(code: str) -> Iterator[Edit]:
    for match in _CORE_ATTRIBUTE.finditer(code):
        yield Edit(*match.span(), "__aicore__")
    for match in re.finditer(r"<<<([^;]{0,1000}?)>>>[\s\\]*\(", code):
        end = _closing(code, match.end() - 1)[0]
        settings = " ".join(match[1].replace("\\\n", " ").split())
        yield Edit(match.start(), match.end(1) + 3, "")
        yield Edit(end, end + 1, f"), __ptoasm::launched({settings})")
    for match in _INSTANTIATION.finditer(code):
        yield from _instantiation(match)


def _instantiation(match: re.Match[str]) -> Iterator[Edit]:
    """An explicit instantiation of a function, as a variable that points at it. libclang lists only the latter."""
    # In a macro, the semicolon may be left to its user.
    text, line_start = match[1], match.string.rfind("\n", 0, match.start()) + 1
    is_continued = "\\\n" in match[0] or match.string.endswith("\\\n", 0, line_start)
    if is_continued or "#" in match.string[line_start : match.start()]:
        text = re.split(r"(?<!\\)\n", text)[0]
    head = text.rstrip(" \\\n")
    if not head.endswith(")"):
        return
    opening = next((at for at, mark in enumerate(head) if mark == "(" and _closing(head, at)[0] == len(head) - 1), 0)
    if parts := _DECLARATOR.match(_SPECIFIERS.sub(" ", head[:opening]).replace("\\\n", " ")):
        parameters = re.sub(r"(?<=\w)\s*=\s*[-\w.]+(?=\s*[,)])", "", head[opening:])
        pointer = f"static_cast<{parts[1]} (*){parameters}>(&{parts[2]})"
        flat = " ".join(pointer.replace("\\\n", " ").split())
        yield Edit(match.start(), match.start(1) + len(head), f"__PTOASM_INSTANCE = {flat}")


def _empty_loop_parts(code: str) -> Iterator[Edit]:
    """Fills the parts that a `for` leaves out, since libclang does not say which ones they are."""
    for match in re.finditer(r"\bfor[\s\\]*\(", code):
        end, semicolons = _closing(code, match.end() - 1)
        for start, stop in zip([match.end() - 1, *semicolons], [*semicolons, end] if len(semicolons) == 2 else ()):
            if _BLANK.fullmatch(code, start + 1, stop):
                yield Edit(stop, stop, "true")
