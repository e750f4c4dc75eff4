"""`ptoasm dap`"""

from __future__ import annotations

import sys
from contextlib import redirect_stdout


def dap() -> None:
    """Serve an editor with the debug adapter protocol, on standard input and output."""
    from ptoasm.cli.dap.adapter import Adapter
    from ptoasm.cli.dap.messages import Connection
    from ptoasm.run.workers import one_blas_thread

    # The reading thread outlives the session, so it gets a stream that Python does not close on its way out.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as incoming:
        connection = Connection(incoming, sys.stdout.buffer)
        with redirect_stdout(sys.stderr), one_blas_thread():
            Adapter(connection).serve()
