"""`ptoasm debug`"""

from __future__ import annotations

from typing import Annotated

import typer

from ptoasm.cli import options as o


def debug(
    file: o.FILE,
    script: Annotated[
        str | None, typer.Option("-x", "--script", metavar="FILE", help="Run the commands in a file, then leave.")
    ] = None,
    define: o.DEFINE = None,
    arch: o.ARCH = None,
    cores: o.CORES = None,
    sync: o.SYNC = None,
    l0_slot: o.L0_SLOT = None,
    entry: o.ENTRY = None,
    arg: o.ARG = None,
    inputs: o.IN = None,
    seed: o.SEED = 0,
    expect: o.EXPECT = None,
    golden: o.GOLDEN = None,
    rtol: o.RTOL = None,
    atol: o.ATOL = None,
    max_steps: o.MAX_STEPS = None,
    max_memory: o.MAX_MEMORY = None,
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
        options = parsing.kernel_options(define, arch, entry, cores, sync, l0_slot)
        kernel = open_kernel(parsing.open_source(file), options)
        expectations = Expectations(kernel, expect, golden, rtol, atol)
        limits = {"max_steps": parsing.step_limit(max_steps), "max_memory": parsing.memory_limit(max_memory)}
        with one_blas_thread():
            with progress_bar(f"checking {kernel.name}") as progress:
                debugger = Debugger(
                    kernel,
                    parsing.arguments(arg, inputs),
                    seed=seed,
                    track_stores=bool(expect or golden),
                    progress=progress,
                    **limits,
                )
            shell = Shell(debugger, expectations, [*parsing.input_paths(kernel.program, inputs), *expectations.paths])
            shell.greet(seed)
            return prompt.converse(shell, scripted)

    raise typer.Exit(outcome.guarded(file, debug_file))
