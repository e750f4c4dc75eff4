"""Writes files whole or not at all."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ptoasm.source.diagnostics import usage_error

Content = bytes | Callable[[BinaryIO], object]
_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGQUIT")]


def write_whole(contents: Mapping[Path, Content]) -> None:
    """Writes all the files or none: each is first completed under another name."""
    staged: dict[Path, Path] = {}

    def clean_up() -> None:
        for part in staged.values():
            with suppress(OSError):
                part.unlink()

    with _before_being_ended(clean_up):
        try:
            for path, content in contents.items():
                staged[path] = path.resolve().with_name(f".ptoasm.{len(staged)}.{os.getpid()}.part")
                with staged[path].open("xb") as file:
                    file.write(content) if isinstance(content, bytes) else content(file)
            for path, part in staged.items():
                with suppress(FileNotFoundError):
                    part.chmod(path.stat().st_mode)
                part.replace(path.resolve())
        except OSError as failure:
            raise usage_error("input", f"cannot write `{path}`: {failure.strerror or failure}") from None
        finally:
            clean_up()


@contextmanager
def _before_being_ended(clean_up: Callable[[], None]) -> Iterator[None]:
    """Calls `clean_up` if a signal is about to end the process. Signals that are handled or ignored stay so."""

    def end(number: int, frame: object) -> None:
        clean_up()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in _ENDING_SIGNALS if is_main and signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
