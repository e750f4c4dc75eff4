"""Diagnostics in the forms that CI systems read: SARIF 2.1.0, and the workflow commands of GitHub Actions."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from ptoasm import __version__
from ptoasm.api.patch import fix_as_text
from ptoasm.source.diagnostics import Diagnostic
from ptoasm.source.rendering import harmless
from ptoasm.source.text import Span

Record = dict[str, Any]
_GITHUB_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}


class Finding(NamedTuple):
    """A diagnostic, with the path and the language of the file whose check found it."""

    path: str
    language: str
    found: Diagnostic


def _from_here(path: str) -> Path:
    """A path inside the working folder is made relative, since CI systems look for it in the repository."""
    whole = Path(os.path.abspath(path))
    return whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole


def _region(span: Span) -> Record:
    end = Span(span.source, span.end, span.end)
    return {"startLine": span.line, "startColumn": span.column, "endLine": end.line, "endColumn": end.column}


def _sarif_file(path: str) -> Record:
    place = _from_here(path)
    return {"uri": place.as_uri() if place.is_absolute() else quote(os.fsencode(place.as_posix()))}


def _sarif_place(path: str, span: Span | None) -> Record:
    place = {"artifactLocation": _sarif_file(span.source.path if span else path)}
    return {"physicalLocation": place | ({"region": _region(span)} if span else {})}


def _sarif_message(lines: Iterable[str]) -> Record:
    """In SARIF, braces mark placeholders and `[text](target)` is a link, so both are escaped."""
    text = "\n".join(map(harmless, lines))
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "\\]\\(")}


def _sarif_result(finding: Finding) -> Record:
    path, language, found = finding
    result = {
        "ruleId": found.code,
        "level": found.severity,
        "message": _sarif_message(found.sentences()),
        "locations": [_sarif_place(path, found.span)],
        "relatedLocations": [
            {"id": number, **_sarif_place(path, label.span), "message": _sarif_message([label.message])}
            for number, label in enumerate(found.other_places(), 1)
        ],
    }
    if fix := found.fix:
        replacement = {
            "deletedRegion": _region(fix.before._replace(end=fix.before.start)),
            "insertedContent": {"text": fix_as_text(fix, language)},
        }
        change = {"artifactLocation": _sarif_file(fix.before.source.path), "replacements": [replacement]}
        result["fixes"] = [{"description": _sarif_message([found.help or "insert"]), "artifactChanges": [change]}]
    return result


def sarif(findings: list[Finding], *, is_complete: bool) -> Record:
    """`is_complete` says that every file could be checked."""
    rules = [{"id": code} for code in sorted({finding.found.code for finding in findings})]
    run = {
        "tool": {"driver": {"name": "ptoasm", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": is_complete}],
        "columnKind": "unicodeCodePoints",
        "results": list(map(_sarif_result, findings)),
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _github_text(text: str) -> str:
    return harmless(text).replace("%", "%25")


def github_line(finding: Finding) -> str:
    """One workflow command. A kernel's text cannot end the line, and so cannot start a command of its own."""
    found = finding.found
    place: Record = {"file": _from_here(found.span.source.path if found.span else finding.path).as_posix()}
    if found.span:
        region = _region(found.span)
        place |= {"line": region["startLine"], "endLine": region["endLine"]}
        if region["startLine"] == region["endLine"]:
            place |= {"col": region["startColumn"], "endColumn": region["endColumn"]}
    settings = (
        f"{name}={_github_text(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in (place | {"title": f"ptoasm {found.code}"}).items()
    )
    others = (f"{label.span.source.path}:{label.span.line}: {label.message}" for label in found.other_places())
    text = "%0A".join(map(_github_text, (*found.sentences(), *others)))
    return f"::{_GITHUB_LEVELS[found.severity]} {','.join(settings)}::{text}"
