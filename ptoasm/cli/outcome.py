"""How a command ends for one file: its diagnostics as text or JSON, and its exit status."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from ptoasm.source.diagnostics import Diagnostic, PtoError, UsageError
from ptoasm.view import records, state
from ptoasm.view.terminal import make_console, show, show_diagnostics

OK, KERNEL_ERROR, WRONG_CALL = 0, 1, 2


def status_of(diagnostics: Sequence[Diagnostic]) -> int:
    return KERNEL_ERROR if any(found.is_error for found in diagnostics) else OK


def print_json(path: str, diagnostics: Sequence[Diagnostic], more: dict[str, Any] | None = None) -> int:
    print(records.file_line(path, diagnostics, more), flush=True)
    return status_of(diagnostics)


def guarded(path: str, action: Callable[[], int], *, as_json: bool = False, output_is_data: bool = False) -> int:
    """Runs the action, and reports whatever stops it. A wrong call goes to standard error, a kernel's faults do not."""
    try:
        return action()
    except PtoError as failure:
        diagnostics, status = failure.diagnostics, WRONG_CALL if isinstance(failure, UsageError) else KERNEL_ERROR
    except MemoryError:
        diagnostics, status = [Diagnostic("limit", "this machine has run out of memory")], KERNEL_ERROR
    except BrokenPipeError:
        raise
    except OSError as failure:
        sys.stdout.flush()  # If this fails too, nothing more can be printed, and `main` ends the command.
        # Files that the user names report for themselves, so this is most likely standard output: say it elsewhere.
        diagnostics, status, as_json = [Diagnostic("input", f"input or output failed: {failure}")], WRONG_CALL, False
    except Exception as failure:
        if os.environ.get("PTOASM_TRACEBACK"):
            raise
        frame = traceback.extract_tb(failure.__traceback__)[-1]
        note = f"{type(failure).__name__} in {os.path.basename(frame.filename)}:{frame.lineno}: {failure}"
        help = "please report it with the kernel; PTOASM_TRACEBACK=1 shows more"
        diagnostics, status = [Diagnostic("internal", "ptoasm has a bug", notes=[note], help=help)], KERNEL_ERROR
    if as_json:
        print_json(path, diagnostics)
    else:
        console = make_console(errors=status == WRONG_CALL or output_is_data)
        show_diagnostics(console, diagnostics)
        if status == KERNEL_ERROR:
            show(console, state.verdict(path, diagnostics, "", console.width))
    return status
