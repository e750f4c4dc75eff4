"""Compares results with expected arrays."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ptoasm.analysis.dependence import Flow
from ptoasm.machine.dtypes import DTYPES, Array, DType
from ptoasm.program.statements import Instr
from ptoasm.run import array_files
from ptoasm.run.global_memory import GlobalMemory
from ptoasm.run.inputs import is_transposed
from ptoasm.run.tolerance import approximation_warning, default_atol, default_rtol
from ptoasm.source.diagnostics import Diagnostic, usage_error

CHUNK = 1 << 20


class Comparison(NamedTuple):
    """The outcome of comparing one tensor or tile with what is expected."""

    name: str
    size: int
    wrong: int
    # The first element that differs, and the one that differs most, with what it is and should be.
    first: tuple[int, ...]
    worst: tuple[int, ...]
    got: float
    expected: float
    rtol: float
    # That of `first`; or in a match, the strictest of any element.
    atol: float
    # The place of `first` among the flattened elements.
    first_flat: int = 0
    # How many of the wrong elements were never written.
    unwritten: int = 0
    # In a match: a warning that the chip is less exact than the tolerance.
    caveat: Diagnostic | None = None
    # All the expected values.
    reference: Array | None = None

    @property
    def diagnostic(self) -> Diagnostic | None:
        if not self.wrong:
            return None
        worst = f"the worst is `{self.name}{array_files.shape_text(self.worst)}`: {self.got:.7g}, where {self.expected:.7g} is expected"
        notes = [
            worst,
            f"the first is `{self.name}{array_files.shape_text(self.first)}`; the tolerance is rtol {self.rtol:.3g}, atol {self.atol:.3g}",
        ]
        if self.unwritten:
            what = f"nothing wrote {self.unwritten:,} of them, so on a chip they hold whatever was there before"
            notes = [
                what,
                *(
                    notes
                    if self.unwritten < self.wrong
                    else [f"the first is `{self.name}{array_files.shape_text(self.first)}`"]
                ),
            ]
        return Diagnostic(
            "mismatch",
            f"{self.wrong:,} of the {self.size:,} elements of `{self.name}` differ from what is expected",
            notes=notes,
        )


def element_type(array: Array) -> DType:
    return next(
        dtype
        for dtype in DTYPES.values()
        if (dtype.is_native or array.dtype.type.__module__ != "numpy")
        and dtype.kind != "x"
        and dtype.numpy == array.dtype
    )


def load_expected(path: Path, name: str, got: Array, transposed: bool = False) -> Array:
    expected, is_raw = array_files.load_file(path, name, element_type(got), got.size)
    if not is_raw:
        return expected
    return expected.reshape(got.swapaxes(-1, -2).shape).swapaxes(-1, -2) if transposed else expected.reshape(got.shape)


def require_shape(name: str, got: Array, expected: Array) -> None:
    if expected.shape != got.shape:
        shapes = array_files.shape_text(got.shape), array_files.shape_text(expected.shape)
        raise usage_error("input", f"`{name}` has shape {shapes[0]}, but the expected array has {shapes[1]}")


def compare(
    flow: Flow,
    name: str,
    got: Array,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    unwritten: Array | None = None,
) -> Comparison:
    """Compares element by element. NaN equals NaN, and an element that `unwritten` marks equals nothing.

    A buffer that has no declared shape may be compared with any array of its size.
    """
    dtype, wanted = element_type(got), array_files.as_array(expected, name)
    wanted = array_files.portable(
        array_files.as_elements(wanted, name, dtype, []) if wanted.dtype.kind not in "biuf" else wanted
    )
    shapeless = any(a.name == name and a.is_buffer and not a.shape for a in flow.program.arguments)
    if not (shapeless and wanted.size == got.size):
        require_shape(name, got, wanted)
    usual = default_rtol(flow, dtype)
    rtol = usual if rtol is None else rtol
    allowed = default_atol(wanted, min(usual, rtol)) if atol is None and usual else np.asarray(atol or 0.0)
    atol = float(allowed.min())
    shape, got, wanted = wanted.shape, got.reshape(-1), wanted.reshape(-1)
    atols = np.broadcast_to(
        allowed.reshape(-1) if allowed.size == 1 else np.broadcast_to(allowed, shape).ravel(), got.shape
    )
    missing = np.broadcast_to(False, got.shape) if unwritten is None else unwritten.reshape(-1)
    wrong, first, worst, worst_rank = 0, 0, 0, (False, -1.0)
    with np.errstate(all="ignore"):
        for start in range(0, got.size, CHUNK):
            part = slice(start, start + CHUNK)
            a, b = array_files.portable(got[part]), wanted[part]
            error = np.abs(a.astype(np.float64) - b)
            same = (a == b) | ((a != a) & (b != b))
            close = (
                np.isfinite(error) & (error <= atols[part] + rtol * np.abs(b, dtype=np.float64)) & bool(atol or rtol)
            )
            bad = ~(same | close) | missing[part]
            ranks = np.where(bad if bad.any() else ~same, np.nan_to_num(error, nan=np.inf), 0)
            if not wrong and bad.any():
                first = start + int(bad.argmax())
            wrong += int(bad.sum())
            if (rank := (bool(bad.any()), float(ranks.max()))) > worst_rank:
                worst, worst_rank = start + int(ranks.argmax()), rank
    if not got.size:
        return Comparison(name, 0, 0, (), (), 0, 0, rtol, atol)
    where = [tuple(map(int, np.unravel_index(position, shape))) for position in (first, worst)]
    return Comparison(
        name,
        got.size,
        wrong,
        where[0],
        where[1],
        float(got[worst]),
        float(wanted[worst]),
        rtol,
        float(atols[first]) if wrong else atol,
        first,
        int(missing.sum()),
        approximation_warning(flow, rtol) if dtype.is_float and not wrong else None,
        wanted.reshape(shape),
    )


def compare_results(
    memory: GlobalMemory,
    value_of: Callable[[str], Array],
    expected: Iterable[tuple[str, Any]],
    rtol: float | None,
    atol: float | None,
) -> list[Comparison]:
    """Compares each named result with an array, or with the file at a path."""
    launch, comparisons = memory.launch, []
    for name, wanted in expected:
        got = value_of(name)
        if isinstance(wanted, str | os.PathLike):
            wanted = load_expected(Path(wanted), name, got, is_transposed(launch.program, name))
        comparisons.append(compare(launch.flow, name, got, wanted, rtol, atol, memory.unwritten(name)))
    return comparisons


def caveats(comparisons: Sequence[Comparison], memory: GlobalMemory) -> list[Diagnostic]:
    """The warnings about what a run's comparisons leave open."""
    inexact = next((comparison.caveat for comparison in comparisons if comparison.caveat), None)
    return [found for found in (inexact, made_up_steering(memory)) if found]


def made_up_steering(memory: GlobalMemory) -> Diagnostic | None:
    """A warning that a comparison rests on integers which nobody gave and which steer loops, addresses or gathers."""
    launch, flow = memory.launch, memory.launch.flow
    gathers = any(type(s) is Instr and "report" in s.op.keywords for s in flow.statements)
    parts = []
    for argument in launch.program.arguments:
        name, steers = argument.name, flow.bits[argument.var] & flow.deciding
        if not argument.dtype.is_integer:
            continue
        if name in memory.made_up and (steers or (gathers and argument.dtype.size > 1)):
            parts.append((name, memory.made_up[name] if steers else "0 or 1"))
        elif not argument.is_buffer and steers & launch.stand_ins:
            parts.append((name, str(launch.scalars[argument.var])))
    if not parts:
        return None
    return Diagnostic(
        "input",
        "the comparison rests on made-up integers that steer the kernel, so a match shows little",
        severity="warning",
        notes=["; ".join(f"{name} = {value}" for name, value in parts)],
        help="give real ones with `--in` and `--arg`, or from `inputs(rng)` in the golden file",
    )
