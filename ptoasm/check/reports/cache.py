"""Reports the hazards of the scalar cache."""

from __future__ import annotations

from ptoasm.check.clocks import SITE
from ptoasm.check.global_memory.scalar_cache import Harm, Hazard
from ptoasm.check.judge import Judge
from ptoasm.check.reports.races import Side, stand_ins_behind_pair
from ptoasm.machine.buffers import Buffer
from ptoasm.machine.targets import CACHE_LINE_BYTES
from ptoasm.source.diagnostics import Diagnostic, Label

_PUBLISH = "put `cacheinvalid` and then `fence` after the scalar store, ahead of whatever lets the reader go on"


def _by(side: Side, what: str) -> str:
    return f"{what}{f' by {side.core}' if side.core else ' here'}{side.when}"


def _wording(hazard: Hazard, scalar: Side, other: Side, name: str) -> tuple[str, str, str]:
    """The message, the reason and the help."""
    who = f"`{other.op}`" + (f" on {other.core}" if other.core != scalar.core else "")
    match hazard.harm:
        case Harm.STALE:
            return (
                f"this load may get an old value of `{name}` from the scalar cache, and miss what {who} wrote",
                "the line came into this core's cache before that write had arrived, and nothing refreshes it",
                "put `cacheinvalid` after the wait for the write, and before this load",
            )
        case Harm.UNSENT:
            return (
                f"this store to `{name}` may still be in the scalar cache when {who} reads memory",
                "a scalar store stays in its core's cache; flags, barriers, signals and `syncall` do not write it back",
                _PUBLISH,
            )
        case Harm.UNFENCED:
            return (
                f"the write-back of this store to `{name}` may not have arrived when {who} starts",
                "`cacheinvalid` starts the write-back, and only a `fence` waits for it",
                "put `fence` after the `cacheinvalid`",
            )
    if other.op == scalar.op:
        return (
            f"{other.core} and {scalar.core} make scalar stores to one cache line of `{name}`",
            "each writes the whole line back, over the other's",
            f"keep the cores' scalar stores in different {CACHE_LINE_BYTES}-byte lines; to hand a line over, use `cacheinvalid` and `fence` on both cores",
        )
    return (
        f"this scalar store writes a whole cache line of `{name}` back, which may undo what {who} wrote there",
        "tile stores go past the scalar cache, whose copy of the line is written back later",
        f"set the element in the tile before it is stored, or keep scalar and tile stores in different {CACHE_LINE_BYTES}-byte lines",
    )


def report_hazard(judge: Judge, buffer: Buffer, hazard: Hazard, *, is_unconfirmed: bool = False) -> None:
    """Reports a hazard at its scalar access, once for each pair of instructions."""
    if not judge.state.is_news("cache", hazard.harm, frozenset((hazard.scalar.stamp[SITE], hazard.other.stamp[SITE]))):
        return
    launch = judge.state.launch
    scalar, other, filled = (record.side(launch) for record in (hazard.scalar, hazard.other, hazard.stay.filled))
    message, reason, help = _wording(hazard, scalar, other, buffer.name)
    related = [Label(other.span, _by(other, "written" if other.writes else "read"))]
    if hazard.harm in (Harm.STALE, Harm.OVERWRITTEN) and filled.span != scalar.span:
        related.append(Label(filled.span, f"the line is cached from here on{filled.when}"))
    first = hazard.scalar.offset // CACHE_LINE_BYTES * CACHE_LINE_BYTES // buffer.dtype.size
    line = f"the line is elements {first}..{first + CACHE_LINE_BYTES // buffer.dtype.size} of `{buffer.name}`"
    found = Diagnostic(
        "race" if hazard.scalar.core == hazard.other.core else "core-race",
        message,
        scalar.span,
        _by(scalar, "written" if scalar.writes else "read"),
        "warning" if is_unconfirmed or hazard.harm is Harm.UNFENCED else "error",
        related,
        [reason, line],
        help,
        moment=scalar.moment,
    )
    judge.report(found, stand_ins_behind_pair(judge, scalar, other))
