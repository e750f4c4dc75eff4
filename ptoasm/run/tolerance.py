"""The default tolerances of a comparison.

Rounding errors follow the size of the terms that were summed, not that of the sum. So the absolute tolerance of an
element is a share of its *scale*: the largest expected magnitude among the elements of its own kind. Huge values, such
as a mask of -1e9, are a kind of their own and have no say in the scale of the others.
"""

from __future__ import annotations

import numpy as np

from ptoasm.analysis.dependence import Flow
from ptoasm.isa.call import nominal
from ptoasm.isa.facts import Approximate
from ptoasm.machine.dtypes import Array, DType
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import TileType
from ptoasm.program.statements import Instr
from ptoasm.source.diagnostics import Diagnostic

# By the name of the coarsest type that a kernel rounds to.
RTOL = {"f32": 1e-4, "f16": 2e-3, "bf16": 1.6e-2}
COARSEST_RTOL = 0.25
ATOL_SHARE = 0.25
# Nothing below this is huge: beside values near 1, tiny ones are often mere rounding noise, as in the tail of a GELU.
LEAST_HUGE = 16
# Two kinds lie at least this factor apart, and the chance that cancellation alone made the gap is below 2 ** -GAP_BITS.
LEAST_GAP = 8
GAP_BITS = 10
# Where magnitudes spread without a gap, a scale is at most this many times the lowest tenth of those from 1 up.
WIDEST_SPREAD = 128


def default_rtol(flow: Flow, result: DType) -> float:
    """Zero for integers; for floats, that of the coarsest type which the kernel rounds to."""
    if not result.is_float:
        return 0
    computed = (s for s in flow.statements if type(s) is Instr and not s.op.copies)
    kinds = [s.operands[o.name].type for s in computed for o in s.op.destinations if o.name in s.operands]
    in_ub = [kind.dtype for kind in kinds if isinstance(kind, TileType) and kind.space is Space.VEC]
    return max(RTOL.get(dtype.name, COARSEST_RTOL) for dtype in (result, *in_ub) if dtype.is_float)


def approximation_warning(flow: Flow, rtol: float) -> Diagnostic | None:
    """A warning for the first instruction that the chip only approximates, and by more than `rtol`."""
    target = flow.program.target
    for statement in (s for s in flow.statements if type(s) is Instr):
        for fact in statement.op.facts(Approximate, target):
            if fact.error > rtol and fact.when(nominal(statement.op, target, statement.attrs, statement.types())):
                name = statement.op.name
                return Diagnostic(
                    "mismatch",
                    f"on {target} this `{name}` is off by about {fact.error:g}, so the chip may miss rtol {rtol:.3g}",
                    statement.span.find(name),
                    severity="warning",
                    notes=["ptoasm computes it exactly"],
                    help=f"{fact.help}, or compare with a larger `--rtol`",
                )
    return None


def default_atol(expected: Array, rtol: float) -> Array:
    """The absolute tolerance of each element, as an array that broadcasts to `expected`."""
    magnitudes = np.abs(np.atleast_1d(expected), dtype=np.promote_types(expected.dtype, np.float32))
    magnitudes[~np.isfinite(magnitudes)] = 0
    scale = np.asarray(magnitudes.max(initial=0))
    if scale >= LEAST_HUGE:
        scale = _spread_limit(magnitudes, _largest_of_own_kind(magnitudes))
    return np.asarray(rtol * ATOL_SHARE * scale)


def _largest_of_own_kind(magnitudes: Array) -> Array:
    """Cuts the magnitudes into kinds at the wide gaps between them, and gives each the largest of its kind."""
    ordered = np.sort(magnitudes, axis=None)
    zeros = int(np.searchsorted(ordered, ordered.dtype.type(0), side="right"))
    ordered = ordered[zeros:]
    below = np.flatnonzero((ordered[1:] >= LEAST_HUGE) & (ordered[1:] / LEAST_GAP >= ordered[:-1]))
    # Of sums that happen to cancel, the n smallest lie a factor g below the next with a chance of g ** -n.
    evidence = (below + 1) * (np.log2(ordered[below + 1]) - np.log2(ordered[below]))
    largest = np.append(ordered[below[evidence >= GAP_BITS]], ordered[-1])
    if zeros and ordered[0] >= LEAST_HUGE:
        largest = np.insert(largest, 0, 1)
    return np.asarray(largest[0] if largest.size == 1 else largest[np.searchsorted(largest, magnitudes)])


def _spread_limit(magnitudes: Array, scale: Array) -> Array:
    """Lowers scales that are far above the usual magnitude, unless the element's whole row or column is that large."""
    usual = _lowest_tenth(magnitudes.reshape(-1), 0)[0]
    if scale.max() / WIDEST_SPREAD <= usual:
        return scale
    for axis in range(magnitudes.ndim)[-2:]:
        # The lowest tenth of a few elements says nothing.
        if magnitudes.shape[axis] >= 16:
            usual = np.maximum(usual, _lowest_tenth(magnitudes, axis))
    return np.asarray(np.minimum(scale / WIDEST_SPREAD, usual) * WIDEST_SPREAD)


def _lowest_tenth(magnitudes: Array, axis: int) -> Array:
    """Along an axis, the first decile of the magnitudes that are at least 1; the largest, if there are none."""
    length = magnitudes.shape[axis]
    small = (magnitudes < 1).sum(axis, keepdims=True)
    return np.take_along_axis(np.sort(magnitudes, axis), np.minimum(small + (length - small) // 10, length - 1), axis)
