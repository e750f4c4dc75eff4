"""`ptoasm asm`"""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ptoasm.cli import options as o


class Emit(StrEnum):
    """The language that `asm` writes."""

    IR = "ir"
    ASM = "asm"


def asm(
    file: o.FILE,
    *,
    output: o.OUTPUT = None,
    emit: Annotated[
        Emit, typer.Option(case_sensitive=False, help="PTO IR, or the same kernel as assembly to tune by hand.")
    ] = Emit.IR,
    kernel_options: o.KernelOptions,
    as_json: o.JSON = False,
) -> None:
    """Assemble a kernel to PTO IR for the official compiler, with addresses and flags."""
    from ptoasm.api.assemble import assemble
    from ptoasm.cli import outcome, parsing
    from ptoasm.run.array_files import check_writable, write_files
    from ptoasm.view import state
    from ptoasm.view.terminal import make_console, print_file, progress_bar, show, show_diagnostics

    def convert() -> int:
        options, source = parsing.kernel_options(kernel_options), parsing.open_source(file)
        path = None if output in (None, "-") else Path(output)
        if path:
            check_writable(path, [Path(file)], kinds=())
        with progress_bar(f"assembling {file}") as progress:
            limit = parsing.step_limit(kernel_options)
            text, programs, diagnostics = assemble(source, options, emit.value, max_steps=limit, progress=progress)
        if path:
            check_writable(path, [included for program in programs for included in program.includes], kinds=())
            write_files({path: text})
        target = programs[0].target
        if as_json:
            result = {"output": output} if path else {"ir" if emit is Emit.IR else "assembly": text}
            kernels = [program.name for program in programs]
            return outcome.print_json(file, diagnostics, {"kernels": kernels, "arch": target.name, **result})
        console = make_console(errors=not path)
        show_diagnostics(console, diagnostics)
        if path:
            show(console, state.verdict(file, diagnostics, f"wrote {output} for {target}", console.width))
        else:
            print_file(text)
        return outcome.OK

    raise typer.Exit(outcome.guarded(file, convert, as_json=as_json, output_is_data=output in (None, "-")))
