"""Makes run.svg, the README's picture, from a real run: `python docs/screenshot.py`."""

import io
from pathlib import Path

from rich.console import Console

import ptoasm
from ptoasm.view.run import show_run
from ptoasm.view.terminal import PIPE_WIDTH

DOCS = Path(__file__).parent
PROGRAM = "programs/flash_attn.pto"

console = Console(file=io.StringIO(), record=True, width=PIPE_WIDTH)
show_run(console, PROGRAM, ptoasm.load(DOCS.parent / PROGRAM).run(), [], [], {}, seed=0, everything=False)
picture = console.export_svg(title=f"ptoasm run {PROGRAM}", unique_id="run")
# Rich's template would have the reader's browser fetch a font.
before, _, rest = picture.partition("@font-face")
(DOCS / "run.svg").write_text(before + rest[rest.index(".run-matrix") :], encoding="utf-8")
