"""`ptoasm debug`"""

from __future__ import annotations

from typing import Annotated

import typer

from ptoasm.cli import options as o


def debug(
    file: o.FILE,
    *,
    script: Annotated[
        str | None, typer.Option("-x", "--script", metavar="FILE", help="Run the commands in a file, then leave.")
    ] = None,
    kernel_options: o.KernelOptions,
    inputs: o.InputOptions,
    run_options: o.RunOptions,
) -> None:
    """Step through a kernel, forward and backward. `help` at the prompt lists the commands."""
    from ptoasm.api.debug import Debugger
    from ptoasm.api.kernel import open_kernel
    from ptoasm.cli import outcome, parsing
    from ptoasm.cli.debug import prompt
    from ptoasm.cli.debug.shell import Shell
    from ptoasm.cli.expectations import Expectations
    from ptoasm.run.workers import one_blas_thread
    from ptoasm.view.terminal import progress_bar

    def debug_file() -> int:
        scripted = None if script is None else prompt.script_lines(script)
        options = parsing.kernel_options(kernel_options)
        kernel = open_kernel(parsing.open_source(file), options)
        expectations = Expectations(kernel, run_options)
        how = parsing.run_keywords(kernel_options, run_options)
        with one_blas_thread():
            with progress_bar(f"checking {kernel.name}") as progress:
                debugger = Debugger(
                    kernel,
                    expectations.inputs(parsing.arguments(inputs)),
                    progress=progress,
                    **how,
                )
            shell = Shell(debugger, expectations, [*parsing.input_paths(kernel.program, inputs), *expectations.paths])
            shell.greet(run_options.seed)
            return prompt.converse(shell, scripted)

    raise typer.Exit(outcome.guarded(file, debug_file))
