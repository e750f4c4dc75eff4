"""Ordering cores."""

from __future__ import annotations

from ptoasm.isa.effects.entry import EffectEntry, Handover, Kind, Part, Reach, Settings, Spelling, Written
from ptoasm.isa.entry import Fault
from ptoasm.machine.targets import CoreKind, Pipe, Target

# The `ffts_mode` of a signal between a cube and its vector cores.
HALVES_MODE = 2
_SIGNAL = (
    Part("pipe", Kind.PIPE),
    Part("id", Kind.INTEGER),
    # On a5 the cube's `intra` signal is for one of its vector cores.
    Part("intra", Kind.SWITCH, Written.NOWHERE, False),
    Part("mode", Kind.COUNT, Written.NOWHERE, HALVES_MODE, ir_key="ffts_mode"),
)
_INTRA = {"intra": True}
# The kind of core that stays away from each kind of `syncall`.
_ABSENT = {"aiv_only": CoreKind.CUBE, "aic_only": CoreKind.VECTOR}
# The signal ids for which each kind of `syncall` waits on each kind of core.
SYNCALL_SIGNALS = {
    ("aic_only", CoreKind.CUBE): (11,),
    ("mix", CoreKind.CUBE): (11, 12),
    ("mix", CoreKind.VECTOR): (13,),
    ("aiv_only", CoreKind.VECTOR): (14,),
}


def _signal_refusal(attrs: Settings) -> Fault | None:
    if attrs["pipe"] is Pipe.ALL:
        return Fault("flag", "a signal belongs to one pipe, and ALL is not a pipe")
    if attrs["mode"] != HALVES_MODE:
        message = "ptoasm runs signals between a cube and its vector cores (`ffts_mode` 2), not between blocks"
        return Fault("unsupported", message, help="`syncall` orders blocks")
    return None


def _signal_for_ptoas(attrs: Settings, target: Target) -> Fault | None:
    pipe, by_pipe, is_intra = attrs["pipe"], target.signal_waits_on_pipe, attrs["intra"]
    if (by_pipe or is_intra) and (pipe is Pipe.M or (pipe is Pipe.S and not (by_pipe and is_intra))):
        help = "use the pipe that moves the data: MTE1, MTE2, MTE3, FIX or V"
        return Fault("unsupported", f"the official compiler has no such signal on pipe {pipe.name}", help=help)
    return None


def _signal(verb: str, summary: str, handover: Handover, related_ir: str = "") -> EffectEntry:
    return EffectEntry(
        f"{verb}_signal",
        summary,
        _SIGNAL,
        aliases=(Spelling(f"sync_{verb}"), Spelling(f"{verb}_intra_block", implies=_INTRA)),
        ir=(
            Spelling(f"sync.{verb}", " <PIPE_{pipe}>, {id}"),
            Spelling(f"sync.{verb}", " <PIPE_{pipe}>, {id:index}"),
            Spelling(f"{verb}_cross_block", implies={"mode": 0}),
            Spelling(f"{verb}_intra_block", " <PIPE_{pipe}>, {id}", _INTRA),
            Spelling(f"{verb}_intra_block", " <PIPE_{pipe}>, {id:i32} : i32", _INTRA),
        ),
        related_ir=related_ir,
        pipe="pipe",
        reach=Reach.BLOCK,
        handover=handover,
        refusal=_signal_refusal,
        ptoas=_signal_for_ptoas,
    )


SET_SIGNAL = _signal(
    "set",
    "signals from the cube to its vector cores, or back, after the pipe's earlier work",
    Handover.RELEASE,
    "set_ffts",
)
WAIT_SIGNAL = _signal("wait", "waits for that signal from the other half of the block", Handover.ACQUIRE)
SYNCALL = EffectEntry(
    "syncall",
    "a barrier on all pipes, and then the cores of all blocks meet",
    (
        Part(
            "cores",
            Kind.WORD,
            default="mix",
            ir_key="core_type",
            words={"mix": "mix", "cube": "aic_only", "vector": "aiv_only"},
        ),
    ),
    ir=(Spelling("syncall", "() mode = #pto.sync_all_mode<hard>, core_type = #pto.sync_core_type<{cores}>"),),
    reach=Reach.LAUNCH,
    drains=True,
    runs_on=lambda core, attrs: core is not _ABSENT.get(attrs["cores"]),
)
