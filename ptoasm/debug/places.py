"""Finds the stops that a user means by `LINE`, `FILE:LINE` or a mnemonic."""

from __future__ import annotations

import re
from pathlib import PurePath

from ptoasm.debug.stops import Stop
from ptoasm.source.diagnostics import nearest, usage_error
from ptoasm.source.text import Source

# The first word of a statement after any results, which is how the user spelled its mnemonic or macro.
_WRITTEN = re.compile(r'(?:[^=(){}]*=\s*)?"?([\w.]+)')


def words_of(stop: Stop) -> set[str]:
    """A stop's mnemonics in the table, and as they are written."""
    written = _WRITTEN.match(stop.span.text) if stop.mnemonics or stop.skippable else None
    is_own = written and not any(statement.var for statement in stop.statements)
    return stop.mnemonics | ({written[1].removeprefix("pto.")} if written and is_own else set())


def mnemonics(stops: list[Stop]) -> list[str]:
    return sorted({word for stop in stops for word in words_of(stop)})


def _spelling(mnemonic: str) -> str:
    return mnemonic.lower().removeprefix("pto.").replace("_", ".")


def stops_at(stops: list[Stop], main: Source, place: str) -> list[Stop]:
    """The stops of a line or a mnemonic. A line where nothing runs means the next one where something does."""
    stops = [stop for stop in stops if not stop.is_end]
    file, _, line = place.rpartition(":")
    if not line.isdecimal():
        if found := [stop for stop in stops if _spelling(place) in map(_spelling, words_of(stop))]:
            return found
        raise usage_error("name", f"the kernel has no `{place}`", nearest(place.removeprefix("pto."), mnemonics(stops)))
    own = [s for s in stops if (f"/{s.span.source.path}".endswith(f"/{file}") if file else s.span.source is main)]
    if file and not own:
        files = {PurePath(stop.span.source.path).name for stop in stops}
        raise usage_error("name", f"the kernel has no code in `{file}`", nearest(file, files))
    number = int(line[:18])
    lines = [stop.span.line for stop in own if _last_line(stop) >= number > 0]
    if not lines:
        raise usage_error("value", f"nothing runs at line {line}" + (" or after it" if number else ""))
    return [stop for stop in own if stop.span.line == min(lines)]


def _last_line(stop: Stop) -> int:
    span = stop.span
    return span.line if any(s.bodies() for s in stop.statements) else span.source.line_of(max(span.start, span.end - 1))
