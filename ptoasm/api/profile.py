"""Profiles a kernel: checks it, times it, and sums up its slowest core."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ptoasm.analysis.dependence import TILE_DATA
from ptoasm.machine.targets import PIPES
from ptoasm.profile.summary import LineCost, PipeUse, Summary, microseconds
from ptoasm.profile.timing import Timing, time_kernel
from ptoasm.profile.trace import Trace
from ptoasm.run.inputs import bind
from ptoasm.run.results import Report
from ptoasm.source import limits
from ptoasm.source.diagnostics import PtoError

if TYPE_CHECKING:
    from ptoasm.api.kernel import Kernel, Progress


class Profile(Report):
    """Times are estimates. Pipes, lines and stalls are those of the slowest core; bytes and operations of all cores."""

    def __init__(self, report: Report, timing: Timing, made_up: dict[str, int | float]) -> None:
        super().__init__(report.program, report.diagnostics, report.cores, report.memory, report.stand_ins)
        assert timing.slowest
        self.timing = timing
        self.summary = Summary(report.program, timing.slowest)
        self.slowest_core = timing.slowest.index
        self.time_us = microseconds(timing.slowest.cycles)
        self.core_times_us = list(map(microseconds, timing.cycles))
        # Each pipe that has work, in the order in which data passes through them.
        self.pipes: list[PipeUse] = list(self.summary.tracks.values())
        # By the spaces that they go from and to, the most first.
        self.bytes_moved = {route: count for route, count in timing.moved.most_common() if count}
        self.flops = timing.flops
        # The instructions that ran, and whose cost has no published source.
        self.unsourced = list(timing.unsourced)
        # The values that nobody gave, and on which the time may depend.
        self.made_up = made_up

    @property
    def busy(self) -> dict[str, float]:
        """Each pipe's share of the time. Where the cube and the vector cores each have the pipe, the largest."""
        return {pipe.name: max((use.busy for use in self.pipes if use.pipe is pipe), default=0.0) for pipe in PIPES}

    @property
    def busiest(self) -> PipeUse | None:
        return max(self.pipes, key=lambda use: use.busy, default=None)

    @cached_property
    def lines(self) -> list[LineCost]:
        """The source lines by the time for which they keep a pipe busy, longest first."""
        return self.summary.lines()

    @cached_property
    def stalls(self) -> list[LineCost]:
        """The waits by the time for which they leave a pipe idle, longest first."""
        return self.summary.stalls()

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.time_us * 1e6 if self.flops else 0.0

    @property
    def peak_flops_per_second(self) -> float:
        """What the cubes of all the cores can do in the element types that the kernel multiplies."""
        return self.flops * self.cores / microseconds(self.timing.peak_cycles) * 1e6 if self.flops else 0.0

    def trace(self) -> dict[str, Any]:
        """Chrome trace JSON as a dictionary. `otherData` says what was `left_out` to keep it small."""
        return Trace(self.timing).record()


def profile_kernel(
    kernel: Kernel,
    arguments: Mapping[str, Any] | None = None,
    *,
    max_steps: int = limits.STEPS,
    progress: Progress | None = None,
) -> Profile:
    """A fault of the kernel raises `PtoError`."""
    tell = progress or (lambda done: None)
    report = kernel.check(arguments, max_steps=max_steps, progress=lambda done: tell(done / 2))
    if not report.ok:
        raise PtoError(*report.diagnostics)
    setup = kernel.setup(bind(kernel.program, arguments or {}), max_steps, lambda done: tell((1 + done) / 2))
    timing = time_kernel(setup)
    launch, flow = timing.launch, kernel.flow
    steering = launch.made_up & flow.deciding
    made_up = {a.name: launch.scalars[a.var] for a in flow.arguments_in(steering) if not a.is_buffer}
    if steering & TILE_DATA or any(argument.is_buffer for argument in flow.arguments_in(steering)):
        made_up["loaded values"] = launch.loaded
    return Profile(report, timing, made_up)
