"""The commands that take a kernel share their groups of options."""

import pytest
import typer

from ptoasm.cli.app import make_app

KERNEL = {"-D", "--arch", "--cores", "--sync", "--l0-slot", "--entry", "--max-steps"}
INPUTS = {"--arg", "--in"}
RUN = {"--seed", "--expect", "--golden", "--rtol", "--atol", "--max-memory"}


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("asm", KERNEL),
        ("check", KERNEL | INPUTS),
        ("profile", KERNEL | INPUTS),
        ("run", KERNEL | INPUTS | RUN),
        ("debug", KERNEL | INPUTS | RUN),
    ],
)
def test_a_command_has_the_options_of_its_groups_and_of_no_other(name, wanted):
    command = typer.main.get_command(make_app(name)).commands[name]
    assert {word for parameter in command.params for word in parameter.opts} & (KERNEL | INPUTS | RUN) == wanted
