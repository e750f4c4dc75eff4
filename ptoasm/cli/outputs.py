"""`--out`: refused before the run if it is wrong, and written after it."""

from __future__ import annotations

from pathlib import Path

from ptoasm.api.slices import select
from ptoasm.cli import parsing
from ptoasm.run import array_files
from ptoasm.run.results import Result
from ptoasm.source.diagnostics import usage_error


def targets(texts: list[str] | None, names: list[str], inputs: list[Path]) -> dict[Path, str]:
    """The name of the tensor or tile for each file. One name may go to several files."""
    found: dict[Path, str] = {}
    for text in texts or ():
        ((name, written),) = parsing.pairs("--out", [text], "NAME=PATH").items()
        name, path = select(name, names, slices=False).name, parsing.user_path(written)
        array_files.check_writable(path, inputs)
        if any(path.resolve() == other.resolve() for other in found):
            raise usage_error("input", f"`--out` names `{path}` twice")
        found[path] = name
    return found


def write(result: Result, files: dict[Path, str]) -> None:
    """Writes results to files. A raw file is in the order of memory, and a `.npy` file has the declared shape."""
    contents = {}
    for path, name in files.items():
        swapped = path.suffix.lower() == ".bin" and parsing.is_transposed(result.program, name)
        contents[path] = result[name].swapaxes(-1, -2) if swapped else result[name]
    array_files.write_files(contents)
