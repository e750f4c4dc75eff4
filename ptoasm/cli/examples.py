"""`ptoasm examples`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer


def examples(
    folder: Annotated[
        str | None, typer.Argument(metavar="[DIR]", help="Copy them here. Nothing is overwritten.", show_default=False)
    ] = None,
) -> None:
    """List the bundled programs, or copy them into a folder."""
    from ptoasm.api import examples as bundled
    from ptoasm.cli import outcome
    from ptoasm.source.diagnostics import plural
    from ptoasm.view.state import wrapped
    from ptoasm.view.terminal import make_console, show

    def list_or_copy() -> int:
        console = make_console()
        if folder is None:
            programs = bundled.programs()
            room = max(map(len, programs)) + 2
            lines = [
                line
                for name, about in programs.items()
                for line in wrapped((name.ljust(room), "name"), about, console.width)
            ]
            show(console, [*lines, [], [("`ptoasm examples DIR` copies them, with their NumPy references.", "quiet")]])
            return outcome.OK
        made, kept = bundled.copy_to(Path(folder))
        text = f"copied {plural(len(made), 'file')} to {folder}" + (
            f", and left {len(kept)} that exist as they are" if kept else ""
        )
        show(console, [[(text, "")], [(f"try: ptoasm run {Path(folder, 'flash_attn.pto')}", "quiet")]])
        return outcome.OK

    raise typer.Exit(outcome.guarded(folder or "", list_or_copy))
