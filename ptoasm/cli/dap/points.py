"""An editor's breakpoints. Each request replaces one group of them: a file's, the mnemonics, the watches or the catches."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import count

from ptoasm.cli.dap.messages import Message
from ptoasm.debug.breakpoints import Point
from ptoasm.debug.expressions import Expression
from ptoasm.debug.session import Session
from ptoasm.source.diagnostics import PtoError, usage_error


class EditorPoints:
    """What the editor asked for, which may come before the launch, and the session's point for each."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self._wanted: dict[str, dict[int, Message]] = {}
        self._set: dict[int, Point] = {}
        self._ids = count(1)

    def replace(self, group: str, wanted: list[Message]) -> list[Message]:
        """Each of `wanted` has a `path` and `line`, a mnemonic as `name`, a `dataId`, or nothing for NaNs."""
        for old in filter(self._set.__contains__, self._wanted.get(group, ())):
            assert self.session
            self.session.points.pop(self._set.pop(old).number, None)
        self._wanted[group] = {next(self._ids): each for each in wanted}
        return [self._try(*pair) for pair in self._wanted[group].items()]

    def attach(self, session: Session) -> Iterator[Message]:
        self.session = session
        return (self._try(*pair) for group in self._wanted.values() for pair in group.items())

    def ids_of(self, points: list[Point]) -> list[int]:
        return [number for number, point in self._set.items() if point in points]

    def _try(self, number: int, wanted: Message) -> Message:
        if not self.session:
            return {"id": number, "verified": False, "reason": "pending"}
        try:
            point = self._set[number] = _add(self.session, wanted)
        except PtoError as failure:
            return {"id": number, "verified": False, "reason": "failed", "message": failure.diagnostics[0].message}
        moved_to = {"line": min(stop.span.line for stop in point.stops)} if "line" in wanted else {}
        return {"id": number, "verified": True, **moved_to}


def _add(session: Session, wanted: Message) -> Point:
    condition = Expression(wanted["condition"]) if wanted.get("condition") else None
    if "dataId" in wanted:
        return session.add_watch(Expression(wanted["dataId"]))
    if "name" in wanted:
        return session.add_breakpoint(wanted["name"], condition)
    if "line" not in wanted:
        return session.catch_nan()
    paths = {stop.span.source.path for stop in session.timeline.all_stops}
    path = next((own for own in paths if os.path.realpath(own) == os.path.realpath(wanted["path"])), None)
    if path is None:
        raise usage_error("name", "the kernel has no code in this file")
    return session.add_breakpoint(f"{path}:{wanted['line']}", condition)
