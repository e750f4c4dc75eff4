"""Reports, results, tiles and profiles as HTML for notebooks. They are the terminal's views, recorded."""

from __future__ import annotations

import io
from collections.abc import Callable
from functools import singledispatch

from rich.console import Console

from ptoasm.api.profile import Profile
from ptoasm.run.results import Report, Result, TileState
from ptoasm.view import state, values
from ptoasm.view.profile import show_profile
from ptoasm.view.run import show_run
from ptoasm.view.terminal import show, show_diagnostics

WIDTH = 100
MOST_HEAT_MAPS = 4
# The colours are fixed, since the views' own must be readable in a dark notebook too.
_FRAME = "<pre style=\"font-family:Menlo,'DejaVu Sans Mono',monospace;line-height:1.15;padding:0.5em;color:{foreground};background:{background}\">{code}</pre>"


def _recorded(draw: Callable[[Console], None]) -> str:
    console = Console(file=io.StringIO(), record=True, width=WIDTH, color_system="truecolor", force_jupyter=False)
    draw(console)
    return console.export_html(inline_styles=True, code_format=_FRAME)


@singledispatch
def html(shown: object) -> str:
    raise TypeError(shown)


@html.register
def _tile_html(tile: TileState) -> str:
    lines = values.values(tile.name, state.tile_type_text(tile), tile.values, WIDTH, colour=True)
    return _recorded(lambda console: show(console, lines))


@html.register
def _report_html(report: Report) -> str:
    def draw(console: Console) -> None:
        show(console, state.memory_map(report.memory, report.program.target, WIDTH, state.MAP_ROWS))
        show_diagnostics(console, report.diagnostics)
        show(console, state.verdict(report.program.name, report.diagnostics, state.coverage(report), WIDTH))

    return _recorded(draw)


@html.register
def _result_html(result: Result) -> str:
    def draw(console: Console) -> None:
        for name in list(result.outputs)[:MOST_HEAT_MAPS]:
            if (array := result[name]).size > 1:
                show(console, [[(name, "name")], *values.heat_map(values.numbers(array), WIDTH, colour=True), []])
        show_run(console, result.program.name, result, (), (), {}, seed=result.global_memory.seed, everything=False)

    return _recorded(draw)


@html.register
def _profile_html(profile: Profile) -> str:
    return _recorded(lambda console: show_profile(console, profile.program.name, profile, (), everything=False))
