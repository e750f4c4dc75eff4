"""The faults of a run, each with the step at which it shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ptoasm.debug.stepping import Clock
from ptoasm.debug.stops import Stop
from ptoasm.source.diagnostics import Diagnostic, Findings, Moment
from ptoasm.source.text import Span

# What only the checker can see. The engine reports all else as it runs.
_CHECKERS_CODES = ("race", "core-race", "overlap", "uninit")


class MetFault(NamedTuple):
    """A diagnostic, and the step at which it shows."""

    position: int
    diagnostic: Diagnostic


class Faults(Findings):
    """The faults found so far. They are kept on going back, because the same steps lead to the same faults."""

    def __init__(
        self, clock: Clock, stops: Iterable[Stop], static: Iterable[Diagnostic], rehearsed: Iterable[Diagnostic]
    ) -> None:
        super().__init__()
        self.clock = clock
        self.met: list[MetFault] = []
        self.static = list(static)
        self.rehearsed = list(rehearsed)
        by_line = defaultdict(list)
        for found in self.static:
            if found.span:
                by_line[_line(found.span)].append(found)
        self.at_stop = {stop: own for stop in stops if (own := by_line.get(_line(stop.span)))}
        placed = {found for own in self.at_stop.values() for found in own}
        self.at_moment: dict[Moment, list[Diagnostic]] = {}
        for found in self.rehearsed:
            if found.moment and found.code in _CHECKERS_CODES:
                self.at_moment.setdefault(found.moment, []).append(found)
        self.extend(found for found in self.static if found not in placed)

    def add(self, found: Diagnostic) -> None:
        super().add(found)
        if found in self and not any(fault.diagnostic is found for fault in self.met):
            self.met.append(MetFault(max(self.clock.now, 1), found))
            if found.is_error:
                self.clock.ring()

    def forget_from(self, position: int) -> None:
        """Drops the faults from a step on, since an edit there changes what follows. Faults of the text stay."""
        self.met = [fault for fault in self.met if fault.position < position or fault.diagnostic in self.static]
        super().__init__()
        for fault in self.met:
            super().add(fault.diagnostic)

    def errors(self) -> list[MetFault]:
        return [fault for fault in self.met if fault.diagnostic.is_error]

    def unmet(self) -> list[Diagnostic]:
        """Faults of the text on lines that have not run."""
        met = [fault.diagnostic for fault in self.met]
        return [found for found in Findings([*met, *self.static]) if found not in met]


def _line(span: Span) -> tuple[object, ...]:
    return span.source, span.line, span.caller
