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
    from ptoasm.cli import outcome
    from ptoasm.cli.debug import prompt
    from ptoasm.cli.debug.shell import Shell
    from ptoasm.run.workers import one_blas_thread

    def debug_file() -> int:
        scripted = None if script is None else prompt.script_lines(script)
        with one_blas_thread():
            shell = Shell.open(file, kernel_options, inputs, run_options)
            shell.greet(run_options.seed)
            return prompt.converse(shell, scripted)

    raise typer.Exit(outcome.guarded(file, debug_file))
