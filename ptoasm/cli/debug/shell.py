"""What the debugger's commands share: the session, the screen, and what follows every move."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np

from ptoasm.api.debug import Debugger
from ptoasm.api.kernel import open_kernel
from ptoasm.cli import parsing
from ptoasm.cli.expectations import Expectations, caveats
from ptoasm.cli.options import InputOptions, KernelOptions, RunOptions
from ptoasm.debug.expressions import Expression
from ptoasm.debug.names import EXPECTED
from ptoasm.debug.session import Move
from ptoasm.source.diagnostics import Findings, PtoError, plural
from ptoasm.source.rendering import Line, lay_out
from ptoasm.view import state, values
from ptoasm.view.debug import DebugView
from ptoasm.view.run import has_colour
from ptoasm.view.terminal import make_console, progress_bar, show


class Shell:
    """The state of the debugger's command line. `inputs` are the files that `save` must not overwrite."""

    def __init__(self, debugger: Debugger, expectations: Expectations, inputs: list[Path]) -> None:
        self.debugger = debugger
        self.expectations = expectations
        self.inputs = inputs
        self.console = make_console()
        self.displays: dict[int, Expression] = {}
        # The command that an empty line repeats, and the line that `list` goes on from.
        self.repeated = ""
        self.listed = 0
        self.is_over = False
        self._mismatched = False

    @classmethod
    def open(cls, file: str, kernel_options: KernelOptions, inputs: InputOptions, run_options: RunOptions) -> Self:
        """A shell that stands before the first line of the run that these options describe."""
        options = parsing.kernel_options(kernel_options)
        kernel = open_kernel(parsing.open_source(file), options)
        expectations = Expectations(kernel, run_options)
        how = parsing.run_keywords(kernel_options, run_options)
        with progress_bar(f"checking {kernel.name}") as progress:
            debugger = Debugger(kernel, expectations.inputs(parsing.arguments(inputs)), progress=progress, **how)
        return cls(debugger, expectations, [*parsing.input_paths(kernel.program, inputs), *expectations.paths])

    @property
    def view(self) -> DebugView:
        return DebugView(self.debugger, self.console.width, has_colour(self.console))

    @property
    def failed(self) -> bool:
        return self._mismatched or any(found.is_error for found in self._faults())

    def _faults(self) -> Findings:
        timeline = self.debugger.timeline
        faults = timeline.faults
        return Findings([*faults, *faults.static, *(() if timeline.edits else faults.rehearsed)])

    def show(self, lines: Iterable[Line]) -> None:
        show(self.console, lines)

    def complain(self, failure: PtoError) -> None:
        found = failure.diagnostics[0]
        self.show([[("error: ", "error"), ("; ".join(filter(None, (found.message[:300], found.help))), "")]])

    def greet(self, seed: int) -> None:
        debugger, view = self.debugger, self.view
        launch, opening = debugger.timeline.launch, debugger.opening()
        ranks = f"{plural(debugger.program.ranks, 'rank')} of " if debugger.program.ranks else ""
        about = f"{debugger.program.target}, {ranks}{plural(launch.blocks, 'core')}; `help` lists the commands"
        self.show(view.say(f"{debugger.program.name}: ", about, "title"))
        self.show(state.made_up(debugger.made_up, debugger.global_memory, seed, view.width))
        if ahead := sum(found.is_error and found not in opening.diagnostics for found in self._faults()):
            self.show(view.say("ahead: ", f"{plural(ahead, 'error')}; `continue` stops there", "error"))
        self.show_stop(opening)

    @contextmanager
    def interruptible(self) -> Iterator[Callable[[float], None]]:
        """While this lasts, Ctrl-C ends a move at the next whole step. It gives what is told of the move's progress."""

        def interrupt(*_: object) -> None:
            self.debugger.timeline.interrupted = True

        usual = signal.signal(signal.SIGINT, interrupt)
        try:
            with progress_bar("running; Ctrl-C stops") as progress:
                yield progress
        finally:
            signal.signal(signal.SIGINT, usual)

    def move(self, action: Callable[[], Move | None]) -> None:
        """Makes a move and shows where it stops."""
        timeline = self.debugger.timeline
        try:
            with self.interruptible() as timeline.progress:
                move = action()
        finally:
            timeline.progress, timeline.interrupted = lambda done: None, False
        self.show_stop(move or Move())
        if move and timeline.ended:
            self._compare()

    def show_stop(self, move: Move) -> None:
        self.listed = 0
        self.show(self.view.move(move))
        for number in self.displays:
            self.show_display(number)

    def show_display(self, number: int) -> None:
        expression = self.displays[number]
        try:
            first, *rest = self.view.value(expression.text, expression.value(self.debugger.names))
        except PtoError as failure:
            first, rest = [(failure.diagnostics[0].message, "quiet")], []
        self.show([[(f"{number}: ", "quiet"), *first], *rest])

    def _compare(self) -> None:
        debugger, view = self.debugger, self.view
        comparisons = self.expectations.judge(
            debugger.global_memory, debugger.outputs, lambda name: debugger.result(name).whole
        )
        self._mismatched = any(comparison.wrong for comparison in comparisons)
        for comparison in comparisons:
            if comparison.reference is not None:
                reference = comparison.reference.reshape(debugger.result(comparison.name).whole.shape)
                debugger.expected[comparison.name] = np.broadcast_to(reference, reference.shape)
        for caveat in caveats(comparisons, debugger.global_memory):
            self.show(lay_out(caveat, view.width))
        for comparison in comparisons:
            name = comparison.name
            if not (found := comparison.diagnostic):
                error = values.number(np.nan_to_num(abs(comparison.got - comparison.expected)), 2)
                self.show(view.say("match: ", f"{name}, largest error {error}", "ok"))
                continue
            self.show(lay_out(found, view.width))
            stored = debugger.result(name)
            wrong = stored.part(tuple(map(int, np.unravel_index(comparison.first_flat, stored.whole.shape))))
            element = f"`{wrong.text}`"
            if author := debugger.blame(wrong):
                self.show(view.author(f"{element} was", author, name))
            else:
                self.show(view.say("", f"nothing stored to {element}"))
        if debugger.cause is not None:
            self.show(view.say("help: ", "`cause` goes back to that line", "help"))
        if first := next((comparison.name for comparison in comparisons if comparison.wrong), None):
            self.show(view.say("help: ", f"`print {EXPECTED}{first}` shows the expected values", "help"))
