"""Applies the suggested fixes to a copy of the text, again and again until none is left, and makes a patch of it."""

from __future__ import annotations

import difflib
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ptoasm.api.kernel import Options, check_source
from ptoasm.run.results import Report
from ptoasm.source.diagnostics import Diagnostic, Insertion
from ptoasm.source.files import source_from_text
from ptoasm.source.text import Source

MOST_ROUNDS = 12


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def _as_saved(source: Source) -> str:
    """The text with its own line ends and bytes, which a patch must match.

    Input from a pipe cannot be read twice, so there it is the text as first read.
    """
    if not os.path.isfile(source.path):
        return source.text
    return Path(source.path).read_bytes().decode(errors="surrogateescape")


def _as_read(saved: str) -> str:
    """The text as the readers see it, with replacement characters for the bytes that are not UTF-8."""
    return saved.encode(errors="surrogateescape").decode("utf-8-sig", "replace")


def fix_as_text(fix: Insertion, language: str, line_end: str = "\n") -> str:
    """What to insert where the fix's statement starts: lines of their own, indented alike, if it starts its line."""
    lead = fix.before.source.line_text(fix.before.line)[: fix.before.column - 1]
    separator = line_end + lead if not lead.strip() else "; " if language == "assembly" else " "
    return "".join(text + separator for text in fix.lines)


def _insert(lines: list[str], fix: Insertion, language: str) -> None:
    """Inserts a fix into the lines, with the file's own indentation and line ends."""
    number = fix.before.line - 1
    line = lines[number]
    # A byte order mark or bytes that are not UTF-8 make the saved line longer than the one that was read.
    column = bisect_left(range(len(line)), fix.before.column, key=lambda end: len(_as_read(line[: end + 1])))
    inserted = fix_as_text(fix, language, "\r\n" if lines[0].endswith("\r\n") else "\n")
    lines[number : number + 1] = _lines(line[:column] + inserted + line[column:])


def patch(
    source: Source,
    options: Options,
    arguments: Mapping[str, Any],
    check: Callable[..., tuple[list[Report], list[Diagnostic]]] = check_source,
    **how: Any,
) -> tuple[str, list[Diagnostic]]:
    """A unified diff, and the diagnostics that are left once it is applied. `check` is called as `check_source` is."""
    originals: dict[str, list[str]] = {}
    texts: dict[str, list[str]] = {}
    for _ in range(MOST_ROUNDS):
        edited = {path: source_from_text(path, _as_read("".join(lines))) for path, lines in texts.items()}
        reports, left = check(
            Source(source.path, edited.get(source.path, source).text, edited), options, arguments, fixing=True, **how
        )
        fixes = {(fix.before.source.path, fix.before.start, fix.lines): fix for found in left if (fix := found.fix)}
        if not fixes:
            break
        for (path, _, _), fix in sorted(fixes.items(), key=lambda item: item[0], reverse=True):
            if path not in texts:
                originals[path] = _lines(_as_saved(fix.before.source))
                texts[path] = list(originals[path])
            _insert(texts[path], fix, reports[0].program.language)
    return "".join(_diff(path, originals[path], lines) for path, lines in texts.items()), left


def _diff(path: str, old: list[str], new: list[str]) -> str:
    # `patch` refuses absolute names, and takes a tab as the end of a name with spaces.
    name = os.path.relpath(path) if os.path.isabs(path) and Path(path).is_relative_to(Path.cwd()) else path
    if " " in name:
        name += "\t"
    lines = difflib.unified_diff(old, new, name, name)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
