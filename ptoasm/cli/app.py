"""The `ptoasm` command."""

from __future__ import annotations

from importlib import import_module
from itertools import pairwise
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ptoasm import __version__
from ptoasm.cli.options import with_groups_spread

# Each command, with the module under `ptoasm.cli` that holds the function of that name.
COMMANDS = {
    "run": "run",
    "check": "check",
    "debug": "debug.command",
    "asm": "asm",
    "disasm": "disasm",
    "profile": "profile",
    "tune": "tune",
    "isa": "isa",
    "examples": "examples",
    "lsp": "lsp",
    "dap": "dap.command",
}

# Typer exports only this subclass of its usage error.
USAGE_ERROR: Any = typer.BadParameter.__base__


def _version(wanted: bool) -> None:
    if wanted:
        print(f"ptoasm {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Check, run, debug, profile and assemble PTO kernels for Ascend chips, without a chip."""


class _Command(TyperCommand):
    """A command whose usage errors are JSON under `--json`, as its other errors are."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_json = "--json" in args or "--format=json" in args or ("--format", "json") in pairwise(args)
        try:
            return super().parse_args(ctx, args)
        except USAGE_ERROR as failure:
            if not is_json:
                raise
            from ptoasm.cli import outcome
            from ptoasm.source.diagnostics import Diagnostic

            outcome.print_json("", [Diagnostic("syntax", failure.format_message())])
            raise typer.Exit(outcome.WRONG_CALL) from None


def make_app(asked: str | None = None) -> typer.Typer:
    """The Typer application. If `asked` names a command, the others are left out, since setting one up takes time."""
    app = typer.Typer(
        no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_root)
    for name in [asked] if asked in COMMANDS else COMMANDS:
        app.command(name, cls=_Command)(
            with_groups_spread(getattr(import_module(f"ptoasm.cli.{COMMANDS[name]}"), name))
        )
    return app
