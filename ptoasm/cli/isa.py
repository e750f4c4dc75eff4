"""`ptoasm isa`"""

from __future__ import annotations

from typing import Annotated

import typer


def isa(
    mnemonic: Annotated[
        str | None,
        typer.Argument(metavar="[MNEMONIC]", help="In any spelling: tadd, TMATMUL_ACC, pto.tload.", show_default=False),
    ] = None,
    example: Annotated[bool, typer.Option("--example", help="Print only its first example, ready to run.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the whole reference as Markdown.")] = False,
    micro: Annotated[bool, typer.Option("--micro", help="List or print the micro level alone.")] = False,
    backends: Annotated[
        bool, typer.Option("--backends", help="Print where the back ends emitc and vpto differ, as Markdown.")
    ] = False,
) -> None:
    """List the instructions, or describe one."""
    from ptoasm.api import reference
    from ptoasm.cli import outcome
    from ptoasm.source.diagnostics import usage_error
    from ptoasm.view.reference import article_lines, backends_markdown, contents_lines, micro_markdown
    from ptoasm.view.reference import markdown as page
    from ptoasm.view.terminal import make_console, show

    def answer() -> int:
        console = make_console()
        if markdown and (mnemonic or example):
            raise usage_error("value", "`--markdown` prints the whole reference, so it takes nothing else")
        if backends and (mnemonic or example or micro):
            raise usage_error("value", "`--backends` prints all differences, so it takes nothing else")
        if backends:
            print(backends_markdown(reference.backend_tables()), end="")
        elif markdown and micro:
            print(micro_markdown(reference.micro_contents(), reference.micro_article), end="")
        elif markdown:
            print(page(reference.contents(), reference.article), end="")
        elif example:
            if not (text := mnemonic and reference.article(mnemonic)[0].example):
                raise usage_error("value", "`--example` needs a tile instruction", "try `ptoasm isa tadd --example`")
            print(text, end="")
        elif mnemonic is None:
            listed = ({} if micro else reference.contents()) | reference.micro_contents()
            show(console, contents_lines(listed, console.width))
        else:
            show(console, article_lines(reference.article(mnemonic), console.width))
        return outcome.OK

    raise typer.Exit(outcome.guarded(mnemonic or "", answer))
