"""Reads the arguments of `launch` as the options of `ptoasm run`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple

import typer

from ptoasm.cli import options as o
from ptoasm.cli.app import USAGE_ERROR
from ptoasm.source.diagnostics import nearest, usage_error

_OTHER_NAMES = {"defines": "define", "args": "arg", "arguments": "arg", "inputs": "in", "outputs": "out"}


class Launch(NamedTuple):
    program: str
    kernel_options: o.KernelOptions
    inputs: o.InputOptions
    run_options: o.RunOptions
    out: list[str]
    show: list[str]


def _words(option: str, value: Any) -> Iterator[str]:
    """An object gives the option once for each `NAME=VALUE`, and a list once for each item."""
    items = [f"{name}={item}" for name, item in value.items()] if isinstance(value, dict) else value
    return (f"--{option}={item}" for item in (items if isinstance(items, list) else [items]) if item is not None)


def read_launch(arguments: Mapping[str, Any]) -> Launch:
    """Each key is the name of an option, and `args` may list words of a command line. An editor's own keys are passed over."""
    found: list[Launch] = []

    def launch(
        program: o.FILE,
        *,
        kernel_options: o.KernelOptions,
        inputs: o.InputOptions,
        run_options: o.RunOptions,
        out: Annotated[list[str] | None, typer.Option("--out")] = None,
        show: Annotated[list[str] | None, typer.Option("--show")] = None,
    ) -> None:
        found.append(Launch(program, kernel_options, inputs, run_options, out or [], show or []))

    app = typer.Typer(add_completion=False, context_settings={"help_option_names": []})
    app.command()(o.with_groups_spread(launch))
    command = typer.main.get_command(app)
    known = [name[2:] for parameter in command.params for name in parameter.opts if name.startswith("--")]
    if not isinstance(arguments.get("program"), str):
        raise usage_error("input", "`launch` needs `program`, the path of a kernel")
    words: list[str] = []
    for key, value in arguments.items():
        option = _OTHER_NAMES.get(key) or re.sub(r"_|(?<=[a-z\d])(?=[A-Z])", "-", key).lower()
        if key == "args" and isinstance(value, list):
            words += map(str, value)
        elif option in known:
            words += _words(option, value)
        elif key not in ("type", "name", "request", "program", "cwd", "env") and (help := nearest(option, known)):
            raise usage_error("name", f"`launch` has no option `{key}`", help)
    try:
        command.main([*words, "--", arguments["program"]], standalone_mode=False)
    except USAGE_ERROR as failure:
        raise usage_error("syntax", failure.format_message()) from None
    return found[0]
