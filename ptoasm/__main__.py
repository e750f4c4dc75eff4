"""The entry point of the command."""

import gc
import os
import signal
import sys

INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    # Modelled cores take one processor each. Said before NumPy loads, this also spares starting BLAS's threads.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Most of what is made lives until the end, so frequent collections would find nothing.
    gc.set_threshold(200_000, 20, 100)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        from ptoasm.cli.app import make_app

        make_app(next(iter(sys.argv[1:]), None))(prog_name="ptoasm")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # Spares the collections that Python makes on its way out.


if __name__ == "__main__":
    main()
