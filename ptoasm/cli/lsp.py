"""`ptoasm lsp`"""

from __future__ import annotations

from typing import Annotated

import typer


def lsp(
    stdio: Annotated[bool, typer.Option("--stdio", hidden=True, help="Clients pass this; it is the only way.")] = True,
) -> None:
    """Serve an editor with the language server protocol, on standard input and output."""
    from ptoasm.editor.language_server import make_server

    make_server().start_io()
