"""`--watch`: runs the command again whenever a file that it reads changes."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ptoasm.source.diagnostics import PtoError, usage_error
from ptoasm.source.files import STANDARD_INPUT
from ptoasm.source.folders import kernels_in, stamp, with_includes
from ptoasm.view.terminal import make_console, show

POLL_SECONDS = 0.15


def stamps(kernels: Sequence[str], folders: Sequence[str], others: Iterable[Path]) -> dict[str, object]:
    """The state of the kernels, of those in any folder among them, of what they include, and of the other files."""
    files = [path for path in kernels if not os.path.isdir(path)]
    for folder in filter(os.path.isdir, kernels):
        with suppress(PtoError):
            files += kernels_in(folder)
    return {path: stamp(path) for path in (*with_includes(files, folders), *map(str, others))}


def watch(kernels: Sequence[str], folders: Sequence[str], others: Sequence[Path]) -> int:
    """Goes on until Ctrl-C. Each run is a process of its own, so nothing of an earlier one is kept, and a change ends it."""
    if STANDARD_INPUT in kernels:
        raise usage_error("input", "`--watch` needs a file, not standard input")
    command = [sys.executable, "-P", "-m", "ptoasm", *(word for word in sys.argv[1:] if word != "--watch")]
    console = make_console(errors=True)
    while True:
        before, is_told = stamps(kernels, folders, others), False
        console.clear()
        with subprocess.Popen(command) as run:
            try:
                while stamps(kernels, folders, others) == before:
                    if run.poll() is not None and not is_told:
                        show(console, [[(f"{time.strftime('%X')}: waiting for a change; Ctrl-C stops", "quiet")]])
                        is_told = True
                    time.sleep(POLL_SECONDS)
            finally:
                run.terminate()
