"""The options that commands share. This module stays light, so that `--help` and completion answer at once."""

from __future__ import annotations

from typing import Annotated

import typer

FILE = Annotated[str, typer.Argument(metavar="FILE", help="A .pto file: assembly or PTO IR.", show_default=False)]

KERNEL = "The kernel"
DEFINE = Annotated[
    list[str] | None,
    typer.Option("-D", "--define", metavar="NAME=VALUE", help="Replace a .const.", rich_help_panel=KERNEL),
]
ARCH = Annotated[
    str | None,
    typer.Option(
        "--arch",
        metavar="a2|a3|a5|cpu",
        help="The target.",
        rich_help_panel=KERNEL,
        autocompletion=lambda: ["a2", "a3", "a5", "cpu"],
    ),
]
CORES = Annotated[
    int | None, typer.Option("--cores", metavar="N", help="How many cores run the kernel.", rich_help_panel=KERNEL)
]
SYNC = Annotated[
    str | None,
    typer.Option(
        "--sync",
        metavar="auto|manual",
        help="Who orders the pipes.",
        rich_help_panel=KERNEL,
        autocompletion=lambda: ["auto", "manual"],
    ),
]
L0_SLOT = Annotated[
    str | None,
    typer.Option(
        "--l0-slot", metavar="SIZE", help="The largest L0A or L0B tile, such as 64KiB.", rich_help_panel=KERNEL
    ),
]
ENTRY = Annotated[
    str | None,
    typer.Option("--entry", metavar="NAME", help="The function, where a file has several.", rich_help_panel=KERNEL),
]

DATA = "Data"
ARG = Annotated[
    list[str] | None, typer.Option("--arg", metavar="NAME=VALUE", help="A scalar argument.", rich_help_panel=DATA)
]
IN = Annotated[
    list[str] | None,
    typer.Option(
        "--in",
        metavar="NAME=SOURCE",
        help="A buffer: .npy, .bin, zeros, ones, iota or random. FILE.npz alone binds each name in it.",
        rich_help_panel=DATA,
    ),
]
SEED = Annotated[int, typer.Option("--seed", metavar="N", help="The seed of random inputs.", rich_help_panel=DATA)]
EXPECT = Annotated[
    list[str] | None,
    typer.Option("--expect", metavar="NAME=PATH", help="Compare a result with a file.", rich_help_panel=DATA),
]
GOLDEN = Annotated[
    str | None,
    typer.Option(
        "--golden",
        metavar="FILE.py",
        help="Compare the results with what this file's golden() returns.",
        rich_help_panel=DATA,
    ),
]
RTOL = Annotated[
    float | None,
    typer.Option(
        "--rtol",
        min=0,
        metavar="X",
        help="Relative tolerance; by default that of the kernel's types.",
        rich_help_panel=DATA,
    ),
]
ATOL = Annotated[
    float | None,
    typer.Option(
        "--atol",
        min=0,
        metavar="X",
        help="Absolute tolerance; by default a share of the largest ordinary value.",
        rich_help_panel=DATA,
    ),
]

RESOURCES = "Resources"
JOBS = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        "-j",
        min=1,
        metavar="N",
        help="The most host processors to use. `run` takes all by default; `check` and `profile` need one.",
        rich_help_panel=RESOURCES,
    ),
]
MAX_STEPS = Annotated[
    str | None,
    typer.Option("--max-steps", metavar="N", help="Raise the limit on steps for each core.", rich_help_panel=RESOURCES),
]
MAX_MEMORY = Annotated[
    str | None,
    typer.Option(
        "--max-memory",
        metavar="SIZE",
        help="Raise the limit on tensor memory, such as 8GiB.",
        rich_help_panel=RESOURCES,
    ),
]

JSON = Annotated[bool, typer.Option("--json", help="Print one JSON object for each file, and nothing else.")]
ALL = Annotated[bool, typer.Option("--all", help="List every tile, under its full name.")]
OUTPUT = Annotated[
    str | None, typer.Option("-o", "--output", metavar="OUT", help="Write to this file, not to standard output.")
]
