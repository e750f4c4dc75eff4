"""Replays the hunt in docs/debugging.md, and holds the page to the command table."""

import re
import shlex
import shutil
from pathlib import Path

from support.kernels import PROGRAMS, ROOT, cli
from support.pages import apply_change, blocks, run_python

from ptoasm.cli.debug.commands import COMMANDS
from ptoasm.debug.expressions import FUNCTION_NAMES

PAGE = ROOT / "docs/debugging.md"
REAL = re.compile(r"-?\d+(?:\.\d+)?e-?\d+|-?\d+\.\d+")


def steady(text):
    """The last digits of a result depend on the host's maths library, and with them the widths of columns."""
    return REAL.sub("REAL", text).split(), [float(number) for number in REAL.findall(text)]


def test_the_transcript_is_what_the_debugger_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PROGRAMS, "programs")
    texts = {
        kind: "".join(b.text for b in blocks(PAGE) if b.language == kind) for kind in ("diff", "python", "console")
    }
    apply_change(Path(shutil.copy("programs/flash_attn.pto", "attn.pto")), texts["diff"])
    run_python(texts["python"], {})
    call, _, transcript = texts["console"].partition("\n")
    done = cli(*shlex.split(call)[2:], stdin="".join(re.findall(r"^\(pto\) (.*\n)", transcript, re.MULTILINE)))
    (words, numbers), (shown_words, shown_numbers) = steady(done.stdout), steady(transcript)
    assert words == shown_words and done.exit_code == 0
    assert all(abs(a - b) <= 1e-4 + 1e-3 * abs(b) for a, b in zip(numbers, shown_numbers, strict=True))
    assert "error[mismatch]" in transcript and "`texp` at line" in transcript and "match: out" in transcript


def test_the_page_names_every_command_and_function():
    spelled = " ".join(re.findall(r"`([^`\n]+)`", PAGE.read_text())).split()
    assert not {*COMMANDS, *FUNCTION_NAMES} - set(spelled)
