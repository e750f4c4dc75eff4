"""`ptoasm check`"""

from __future__ import annotations

from functools import partial
from typing import Annotated

import typer

from ptoasm.cli import options as o


def check(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="One or more .pto files.", show_default=False)],
    *,
    kernel_options: o.KernelOptions,
    inputs: o.InputOptions,
    diff: Annotated[
        bool, typer.Option("--diff", help="Print the suggested fixes as a patch. The file is not touched.")
    ] = False,
    everything: o.ALL = False,
    as_json: o.JSON = False,
    jobs: o.JOBS = None,
) -> None:
    """Find overlaps, overruns, races and hangs, without tile data."""
    from ptoasm.api.kernel import check_source
    from ptoasm.cli import outcome, parsing, ranges
    from ptoasm.view import records, state
    from ptoasm.view.terminal import make_console, print_file, progress_bar, show, show_diagnostics

    def check_file(path: str) -> int:
        single_options, single_inputs, sweep = ranges.split(kernel_options, inputs)
        options, limit = parsing.kernel_options(single_options), parsing.step_limit(kernel_options)
        source, given = parsing.open_source(path), parsing.arguments(single_inputs)
        checking = partial(check_source, max_steps=limit)
        if sweep:
            from ptoasm.api.ranged_check import check_ranges

            checking = partial(check_ranges, max_steps=limit, sweep=sweep, jobs=jobs)
        with progress_bar(f"checking {path}") as progress:
            reports, diagnostics = checking(source, options, given, progress=progress)
        patch = ""
        if diff and any(found.fix for found in diagnostics):
            from ptoasm.api import patch as mending

            patch = mending.patch(source, options, given, checking)[0]
        if as_json:
            return outcome.print_json(path, diagnostics, records.check_record(reports, patch if diff else None))
        console = make_console(errors=diff)
        show_diagnostics(console, diagnostics)
        for report in reports:
            if len(files) == 1 and report.memory and not diff:
                most_rows = None if everything else state.MAP_ROWS
                show(console, [*state.memory_map(report.memory, report.program.target, console.width, most_rows), []])
            name = f"{path} ({report.program.name})" if len(reports) > 1 else path
            show(console, state.verdict(name, report.diagnostics, state.coverage(report), console.width))
        if patch:
            print_file(patch)
        return outcome.status_of(diagnostics)

    statuses = [
        outcome.guarded(path, partial(check_file, path), as_json=as_json, output_is_data=diff) for path in files
    ]
    if len(files) > 1 and not as_json:
        show(make_console(errors=diff), [[], state.summary(len(files), len(files) - statuses.count(outcome.OK))])
    raise typer.Exit(max(statuses))
