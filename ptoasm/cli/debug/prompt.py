"""Where the debugger's commands come from: a script, a pipe, or a prompt with history and completion."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import typer

from ptoasm.cli import outcome
from ptoasm.cli.debug.commands import execute
from ptoasm.cli.debug.shell import Shell
from ptoasm.cli.debug.table import COMMANDS, find_command
from ptoasm.source.diagnostics import PtoError
from ptoasm.source.files import read_source

PROMPT = "(pto) "


def script_lines(path: str) -> list[str]:
    """A script's commands. Empty lines are dropped, since only at the prompt do they repeat a command."""
    return [line for line in read_source(path).text.split("\n") if line.strip()]


def converse(shell: Shell, script: Iterable[str] | None) -> int:
    """Runs commands from a script, a pipe or the prompt until the session ends. Returns the exit status."""
    status, is_typed = outcome.OK, script is None and sys.stdin.isatty()
    if is_typed and sys.stdout.isatty():
        lines = _typed(shell)
    else:
        lines = _echoed(
            shell, (line.decode(errors="replace") for line in sys.stdin.buffer) if script is None else script
        )
    for line in lines:
        try:
            # A bug of ours in one command must not cost the user the session.
            done = outcome.guarded(shell.debugger.program.source.path, partial(_obey, shell, line, is_typed))
            status = max(status, done)
        except KeyboardInterrupt:
            shell.show([[("interrupted", "warning")]])
        if shell.is_over or (status and script is not None):
            break
    return status or (outcome.KERNEL_ERROR if shell.failed else outcome.OK)


def _obey(shell: Shell, line: str, is_typed: bool) -> int:
    """A slip at the prompt is seen by whoever made it. In a script or a pipe it would go unseen, so it fails."""
    return outcome.OK if execute(shell, line) or is_typed else outcome.WRONG_CALL


def _echoed(shell: Shell, lines: Iterable[str]) -> Iterator[str]:
    """Prints each command after the prompt as it is taken, so that the output reads like a typed session."""
    for line in lines:
        shell.show([[((PROMPT + line.strip()).rstrip(), "quiet")]])
        yield line


def completions(shell: Shell, typed: str) -> tuple[str, list[str]]:
    """The word that is being typed, and what it could become."""
    first, space, rest = typed.lstrip().partition(" ")
    if not space:
        return first, [name for name in COMMANDS if name.startswith(first)]
    try:
        words = find_command("print" if " if " in rest else first).words(shell)
    except PtoError:
        words = []
    stem = re.split(r"[^%\w.]", rest)[-1]
    return stem, sorted({word for word in words if word.startswith(stem) or word.startswith(f"%{stem}")})


def _typed(shell: Shell) -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import CompleteEvent, Completer, Completion
    from prompt_toolkit.document import Document
    from prompt_toolkit.history import FileHistory, History, InMemoryHistory
    from prompt_toolkit.shortcuts import CompleteStyle

    class Words(Completer):
        def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
            stem, words = completions(shell, document.text_before_cursor)
            return (Completion(word, -len(stem)) for word in words)

    history: History = InMemoryHistory()
    with suppress(OSError):
        file = Path(typer.get_app_dir("ptoasm")) / "history"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.open("ab").close()
        history = FileHistory(file)
    session: PromptSession[str] = PromptSession(
        PROMPT, history=history, completer=Words(), complete_style=CompleteStyle.READLINE_LIKE
    )
    while True:
        try:
            yield session.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
