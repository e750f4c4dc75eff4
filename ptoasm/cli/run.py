"""`ptoasm run`"""

from __future__ import annotations

from typing import Annotated

import typer

from ptoasm.cli import options as o


def run(
    file: o.FILE,
    *,
    kernel_options: o.KernelOptions,
    inputs: o.InputOptions,
    run_options: o.RunOptions,
    out: Annotated[
        list[str] | None,
        typer.Option(
            "--out",
            metavar="NAME=PATH",
            help="Write a tensor or tile as .npy, .bin or .safetensors.",
            rich_help_panel=o.DATA,
        ),
    ] = None,
    show: Annotated[
        list[str] | None,
        typer.Option("--show", metavar="NAME", help="Print a tile or tensor, or a slice such as 'scores[0:4, 0:8]'."),
    ] = None,
    everything: o.ALL = False,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Report faults, carry on in program order, and still write --out.")
    ] = False,
    quiet: o.QUIET = False,
    as_json: o.JSON = False,
    watch: o.WATCH = False,
    jobs: o.JOBS = None,
) -> None:
    """Check a kernel, run it, and show its memory, tiles and outputs."""
    from ptoasm.api.kernel import open_kernel
    from ptoasm.api.slices import declared_arrays, select, stored_names
    from ptoasm.cli import outcome, outputs, parsing
    from ptoasm.cli.expectations import Expectations, caveats, expected_paths
    from ptoasm.run.workers import processors
    from ptoasm.view import run as run_view
    from ptoasm.view.terminal import make_console, progress_bar

    def watch_files() -> int:
        from ptoasm.cli import watching

        data = [*parsing.data_paths(inputs), *expected_paths(run_options)]
        # The reference may import its neighbours.
        helpers = parsing.user_path(run_options.golden).parent.glob("*.py") if run_options.golden else ()
        return watching.watch([file], kernel_options.include or (), [*data, *helpers])

    def run_file() -> int:
        options = parsing.kernel_options(kernel_options)
        kernel = open_kernel(parsing.open_source(file), options)
        if not keep_going:
            kernel.demand_whole()
        names, program = stored_names(kernel.flow), kernel.program
        selections = [select(text, names) for text in show or ()]
        declared = declared_arrays(program)
        for selection in selections:
            if selection.name in declared:
                selection.of(declared[selection.name])
        expectations = Expectations(kernel, run_options)
        targets = outputs.targets(out, names, [*parsing.input_paths(program, inputs), *expectations.paths])
        how = parsing.run_keywords(kernel_options, run_options)
        with progress_bar(f"running {kernel.name}") as progress:
            result = kernel.run(
                expectations.inputs(parsing.arguments(inputs)),
                jobs=jobs or processors(),
                keep_going=keep_going,
                progress=progress,
                **how,
            )
        comparisons = expectations.judge(result.global_memory, list(result.outputs), result.__getitem__)
        result.diagnostics += [found for comparison in comparisons if (found := comparison.diagnostic)]
        result.diagnostics += caveats(comparisons, result.global_memory)
        shown = [(selection, *selection.of(result[selection.name])) for selection in selections]
        withheld = bool(targets) and not (result.ok or keep_going)
        written = {} if withheld else targets
        outputs.write(program, result.__getitem__, written)
        if as_json:
            return outcome.print_json(
                program.source.path, result.diagnostics, run_view.record(result, shown, comparisons)
            )
        run_view.show_run(
            make_console(),
            program.source.path,
            result,
            shown,
            comparisons,
            written,
            seed=run_options.seed,
            everything=everything,
            quiet=quiet,
            withheld=withheld,
        )
        return outcome.status_of(result.diagnostics)

    raise typer.Exit(outcome.guarded(file, watch_files if watch else run_file, as_json=as_json))
