"""What the tests share: kernels from text, and the command in this process."""

import json
import textwrap
from pathlib import Path

from typer.testing import CliRunner

from ptoasm import PtoError
from ptoasm.api.kernel import Options, check_source, open_kernel
from ptoasm.cli.app import make_app
from ptoasm.source.text import Source

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "programs"


def source(text):
    return Source("kernel.pto", textwrap.dedent(text))


def kernel(text, **options):
    return open_kernel(source(text), Options(**options))


def findings(text, arguments=None, **options):
    """The errors and warnings of a check, whether or not the text makes a kernel.

    Few test kernels fill their outputs, so the warning of that counts only where the text says "nothing writes".
    """
    try:
        found = check_source(source(text), Options(**options), arguments or {})[1]
    except PtoError as failure:
        found = failure.diagnostics
    wanted = [d for d in found if "nothing writes" in text or not d.message.startswith("nothing writes")]
    return [diagnostic for diagnostic in wanted if diagnostic.severity != "note"]


def codes(text, arguments=None, **options):
    return [diagnostic.code for diagnostic in findings(text, arguments, **options)]


def cli(*words, stdin=None):
    """The result has `exit_code`, `stdout`, `stderr`, and both streams together as `output`."""
    return CliRunner().invoke(
        make_app(str(words[0])), [str(word) for word in words], input=stdin, catch_exceptions=False
    )


def cli_json(*words):
    return json.loads(cli(*words, "--json").stdout)
