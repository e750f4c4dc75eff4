"""`--out`: refused before the run if it is wrong, and written after it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ptoasm.api.slices import select
from ptoasm.cli import parsing
from ptoasm.machine.dtypes import Array
from ptoasm.program.kernel import Program
from ptoasm.run import array_files
from ptoasm.run.inputs import is_transposed
from ptoasm.source.diagnostics import usage_error


def targets(texts: list[str] | None, names: list[str], inputs: list[Path]) -> dict[Path, list[str]]:
    """The names of the tensors or tiles for each file. Only a `.safetensors` file takes several."""
    found: dict[Path, list[str]] = {}
    for text in texts or ():
        ((name, written),) = parsing.pairs("--out", [text], "NAME=PATH").items()
        name, path = select(name, names, slices=False).name, parsing.user_path(written)
        array_files.check_writable(path, inputs)
        path = next((other for other in found if path.resolve() == other.resolve()), path)
        if path in found and not array_files.holds_named_tensors(path):
            raise usage_error("input", f"`--out` names `{path}` twice")
        found.setdefault(path, []).append(name)
    return found


def as_saved(program: Program, path: Path, name: str, array: Array) -> Array:
    """A raw file is in the order of memory, and the others have the declared shape."""
    return array.swapaxes(-1, -2) if path.suffix.lower() == ".bin" and is_transposed(program, name) else array


def write(program: Program, value_of: Callable[[str], Array], files: dict[Path, list[str]]) -> None:
    array_files.write_files(
        {path: {name: as_saved(program, path, name, value_of(name)) for name in names} for path, names in files.items()}
    )
