"""Checks a text on a thread of its own, so that the server goes on answering, and gives up once the text has changed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ptoasm.api.kernel import Kernel, Options
from ptoasm.run.results import Placed
from ptoasm.source.diagnostics import Diagnostic, Findings, PtoError
from ptoasm.source.text import Source
from ptoasm.text.reading import Reading

# How long to wait for a further keystroke, and how long a check may take before the text's own faults are shown.
PAUSE_SECONDS = 0.02
SLOW_SECONDS = 0.1
THREAD_NAME = "live check"


class _Outdated(Exception):
    """The text has changed since the check began."""


@dataclass(eq=False)
class LiveCheck:
    """The check of one version of a text. `tell` is called from its thread whenever `diagnostics` has changed."""

    source: Source
    options: Options
    arguments: Mapping[str, Any]
    tell: Callable[[LiveCheck], Any]
    diagnostics: list[Diagnostic] = field(default_factory=list)
    language: str = "assembly"
    memory: list[Placed] = field(default_factory=list)
    outdated: threading.Event = field(default_factory=threading.Event)

    def start(self) -> None:
        threading.Thread(target=self._run, name=THREAD_NAME, daemon=True).start()

    def _run(self) -> None:
        if self.outdated.wait(PAUSE_SECONDS):
            return
        try:
            self._show(self._check())
        except _Outdated:
            pass
        except PtoError as failure:
            self._show(failure.diagnostics)
        except Exception as failure:
            self._show([Diagnostic("internal", f"ptoasm failed on this text: {failure!r}")])

    def _show(self, found: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(found)
        self.tell(self)

    def _check(self) -> Findings:
        reading, slow_from = Reading(self.source), time.monotonic() + SLOW_SECONDS

        kernels = [Kernel(reading, replace(self.options, entry=entry)) for entry in self.options.entries(reading)]

        def progress(done: float) -> None:
            nonlocal slow_from
            if self.outdated.is_set():
                raise _Outdated
            # What was shown for the text before must not stay up through a long walk.
            if time.monotonic() > slow_from:
                slow_from = float("inf")
                self._show(Findings(found for kernel in kernels for found in kernel.diagnostics))

        findings = Findings()
        for kernel in kernels:
            # The editor's settings hold for every file, so each kernel takes the values for its own arguments.
            given = {name: value for name, value in self.arguments.items() if name in kernel.arguments}
            report = kernel.check(given, progress=progress)
            findings.extend(report.diagnostics)
            self.memory += report.memory
            self.language = report.program.language
        return findings
