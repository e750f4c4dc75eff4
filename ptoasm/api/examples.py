"""The bundled programs."""

from __future__ import annotations

from pathlib import Path

from ptoasm.resources import data_dir
from ptoasm.source.diagnostics import usage_error
from ptoasm.source.writing import write_whole


def programs() -> dict[str, str]:
    """Each program's file name, and the first line of its header."""
    paths = sorted(data_dir("programs").glob("*.pto"))
    return {path.name: path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ") for path in paths}


def copy_to(folder: Path) -> tuple[list[Path], list[Path]]:
    """Copies the programs with what they include and their references. Returns the files made and those left alone."""
    root = data_dir("programs")
    made: dict[Path, bytes] = {}
    kept: list[Path] = []
    try:
        for path in sorted(path for pattern in ("*.pto", "*.py") for path in root.rglob(pattern)):
            target = folder / path.relative_to(root)
            if target.exists() or target.is_symlink():
                kept.append(target)
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            made[target] = path.read_bytes()
    except OSError as failure:
        raise usage_error("input", f"cannot write into `{folder}`: {failure.strerror}") from None
    write_whole(made)
    return list(made), kept


def help_for_missing(path: Path) -> str | None:
    """Which path or command would work instead."""
    from difflib import get_close_matches

    name = path.name if path.suffix else f"{path.name}.pto"
    for folder in (path.parent, Path("programs"), Path("work"), Path(), Path(".."), Path("../programs")):
        if (folder / name).is_file():
            bundled = " `ptoasm examples` lists the bundled programs" if name in programs() else ""
            return f"did you mean `{folder / name}`?{bundled}"
    if name in programs():
        return f"it is a bundled program: `ptoasm examples work` copies it to `work/{name}`"
    close = get_close_matches(path.stem, [other.stem for other in path.parent.glob("*.pto")], n=1)
    return f"did you mean `{path.parent / close[0]}.pto`?" if close else "`ptoasm examples` lists the bundled programs"
