"""`ptoasm disasm`"""

from __future__ import annotations

from pathlib import Path

import typer

from ptoasm.cli import options as o


def disasm(
    file: o.FILE,
    output: o.OUTPUT = None,
    define: o.DEFINE = None,
    include: o.INCLUDE = None,
    arch: o.ARCH = None,
    backend: o.BACKEND = None,
    entry: o.ENTRY = None,
    as_json: o.JSON = False,
) -> None:
    """Turn PTO IR or C++ into readable assembly that runs to the same bits."""
    from ptoasm.api.disassemble import disassemble
    from ptoasm.cli import outcome, parsing
    from ptoasm.run.array_files import check_writable, write_files
    from ptoasm.view.terminal import make_console, print_file, show_diagnostics

    def convert() -> int:
        options = parsing.kernel_options(o.KernelOptions(define, include, arch, backend, entry=entry))
        source = parsing.open_source(file)
        path = None if output in (None, "-") else Path(output)
        text, kernels, diagnostics, includes = disassemble(source, options)
        if path:
            check_writable(path, [Path(file), *includes], kinds=())
            write_files({path: text})
        if as_json:
            result = {"output": output} if path else {"assembly": text}
            return outcome.print_json(file, diagnostics, {"kernels": kernels, **result})
        show_diagnostics(make_console(errors=True), diagnostics)
        if not path:
            print_file(text)
        return outcome.OK

    raise typer.Exit(outcome.guarded(file, convert, as_json=as_json, output_is_data=True))
