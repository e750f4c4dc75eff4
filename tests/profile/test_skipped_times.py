"""Timings that skip trips, against those that take every step."""

import random
from itertools import islice

import numpy as np
import pytest
from support.kernels import PROGRAMS, kernel
from support.looping import STYLES, looping_text

from ptoasm.check.judge import Judge
from ptoasm.profile.summary import BlockSummary
from ptoasm.profile.timing import Timing
from ptoasm.profile.trace import Trace

pytestmark = pytest.mark.usefixtures("eager")


def plain_twin(timing):
    judge = Judge(timing.setup.start(timing.choice))
    return Timing(timing.setup, timing.choice, judge, list(range(len(timing.models))), timing.sharing).walk(None)


def figures(timing):
    summary = BlockSummary(timing.launch.program, timing.slowest)
    timeline = summary.occupancy(0, summary.cycles, 37)
    return (
        (timing.cycles, timing.moved, timing.flops, summary.lines(), summary.stalls(), summary.close_up()),
        list(timeline),
        np.array(list(timeline.values())),
    )


def assert_same_figures(timing):
    (*mine, shares), (*expected, plain_shares) = figures(timing), figures(plain_twin(timing))
    assert mine == expected
    assert np.allclose(shares, plain_shares)


@pytest.mark.parametrize("style", STYLES)
def test_skipping_changes_no_figure(style):
    kernels = (kernel(looping_text(random.Random(seed), style, faults=seed % 2, longest=30)) for seed in range(20))
    timings = [loaded.profile().timing for loaded in islice((each for each in kernels if each.check().ok), 2)]
    assert any(timing.has_gaps for timing in timings)
    for timing in timings:
        assert_same_figures(timing)


def test_a_nest_of_skipped_loops_has_the_same_figures_and_trace():
    sizes = {"M": 768, "N": 256, "K": 4096, "CORE_M": 768, "CORE_N": 256}
    timing = kernel((PROGRAMS / "gemm.pto").read_text(), defines=sizes).profile().timing
    assert timing.has_gaps
    assert_same_figures(timing)
    assert Trace(timing).record() == Trace(plain_twin(timing)).record()
