"""Finds the flags and barriers of a file that order nothing or can be weaker, and makes the patch that removes them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ptoasm.analysis.dependence import Flow
from ptoasm.api.kernel import Kernel, Options
from ptoasm.api.patch import Draft
from ptoasm.api.sweep import Number, Sweep
from ptoasm.check.reports.fixes import suggest_fix
from ptoasm.check.unneeded.choosing import Case, Unneeded, choose
from ptoasm.check.walk import Plans
from ptoasm.profile.timing import time_kernel
from ptoasm.program.kernel import Program
from ptoasm.run.inputs import bind
from ptoasm.run.results import Report
from ptoasm.source.diagnostics import Diagnostic, PtoError
from ptoasm.source.text import Source
from ptoasm.text.reading import Reading

Check = Callable[[Source, Options, Mapping[str, Any]], tuple[list[Report], list[Diagnostic]]]


@dataclass
class Pruning:
    """What can go from a file, and the patch that removes it all. Times are those of a block, summed over its kernels."""

    found: list[Unneeded] = field(default_factory=list)
    language: str = ""
    patch: str = ""
    time_us: float = 0.0
    saved_us: float = 0.0
    # The values with which the first kernel was timed, where the caller gave none or several.
    timed_with: dict[str, Number] = field(default_factory=dict)
    # For how many sets of constants something was proved, and why flags were left out.
    proved_for: int = 0
    not_judged: list[str] = field(default_factory=list)

    def replacement(self, found: Unneeded) -> list[str]:
        """The statements that take the place of a barrier."""
        fixes = (suggest_fix(self.language, *link, found.spans[0])[1] for link in found.links)
        return [line for fix in fixes if fix for line in fix.lines]


def prune(
    source: Source,
    options: Options,
    arguments: Mapping[str, Any],
    sweep: Sweep,
    check: Check,
    checked: tuple[Sequence[Report], Sequence[Diagnostic]],
    max_steps: int,
    progress: Callable[[float], None] = lambda done: None,
) -> Pruning:
    """`checked` is what `check` gave for the file. The patched file is given to it too, as a test of the proof."""
    reports, diagnostics = checked
    program = reports[0].program
    if any(found.is_error for found in diagnostics):
        return Pruning(not_judged=["the kernel has errors"])
    if not program.target.is_chip and any(found.code == "flag" for found in diagnostics):
        return Pruning(not_judged=["the kernel has warnings about its flags"])
    largest = {name: max(values) for name, values in sweep.scalars.items()}
    timed_with = {report.program.name: _largest_stand_ins(report) | largest for report in reports}
    by_constants = list(_cases(source, options, arguments, timed_with, sweep, max_steps))
    cases = [case for each in by_constants for case in each]
    pruning = Pruning(language=program.language, not_judged=list(dict.fromkeys(d for c in cases for d in c.doubts)))
    if not any(case.orders for case in cases):
        return replace(pruning, not_judged=pruning.not_judged or ["the flags are left to the compiler"])
    # A kernel that loses its last flag would no longer be checked for races.
    if all(case.flow.program.manual.issuperset(case.flow.program.core_kinds) for case in cases):
        options = replace(options, sync="manual")

    def drafted(chosen: Sequence[Unneeded]) -> Draft:
        draft, edits = Draft(source), [(span, found) for found in chosen for span in found.spans]
        for span, found in sorted(edits, key=lambda edit: edit[0].start, reverse=True):
            draft.replace(span, pruning.replacement(found), program.language)
        return draft

    def passes(chosen: Sequence[Unneeded]) -> bool:
        try:
            after = check(drafted(chosen).source(), options, arguments)[1]
        except PtoError:
            return False
        return not _tally(after) - _tally(diagnostics)

    chosen = choose(cases, progress)
    if chosen and not passes(chosen):
        proposed, chosen = chosen, []
        for found in proposed:
            if passes([*chosen, found]):
                chosen.append(found)
            else:
                pruning.not_judged.append(f"the kernel does not pass without line {found.spans[0].line}")
    if chosen:
        pruning.timed_with = {**Sweep(sweep.defines).combinations()[0].defines, **timed_with[program.name]}
        pruning.time_us = sum(case.time() for case in by_constants[0])
        pruning.saved_us = max(0.0, pruning.time_us - sum(case.time(chosen) for case in by_constants[0]))
    return replace(pruning, found=chosen, patch=drafted(chosen).diff(), proved_for=len(by_constants))


def _tally(diagnostics: Sequence[Diagnostic]) -> Counter[tuple[str, str]]:
    return Counter((found.code, found.severity) for found in diagnostics if found.severity != "note")


def _largest_stand_ins(report: Report) -> dict[str, Number]:
    """The scalar arguments of the walk with the largest ones, whose loops show best what a flag costs."""
    names = {argument.name for argument in report.program.arguments if not argument.is_buffer}
    walks = [{name: walk[name] for name in walk if name in names} for walk in report.walked_with]
    fallback = {name: max(values) for name, values in report.stand_ins.items() if name in names}
    return max(walks, key=lambda walk: sum(walk.values()), default=fallback)


def _cases(
    source: Source,
    options: Options,
    arguments: Mapping[str, Any],
    timed_with: Mapping[str, Mapping[str, Number]],
    sweep: Sweep,
    max_steps: int,
) -> Iterator[list[Case]]:
    """The file's kernels for each set of constants. The proof holds for all arguments, which matter only to the times."""
    reading = Reading(source)
    for combination in Sweep(sweep.defines).combinations():
        own = combination.applied_to(options)
        kernels = (Kernel(reading, replace(own, entry=entry)) for entry in own.entries(reading))
        yield [
            Case(kernel.flow, _timer(kernel, {**arguments, **timed_with.get(kernel.name, {})}, max_steps))
            for kernel in kernels
        ]


def _timer(kernel: Kernel, arguments: Mapping[str, Any], max_steps: int) -> Callable[[Program], float]:
    def timed(program: Program) -> float:
        setup = kernel.setup(bind(kernel.program, arguments), max_steps)
        try:
            slowest = time_kernel(replace(setup, plans=Plans(Flow(program)))).slowest
        except PtoError:
            return 0.0
        return program.target.speeds.microseconds(slowest.cycles) if slowest else 0.0

    return timed
