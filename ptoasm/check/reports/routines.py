"""Reports where a library routine finds the core in a state that it does not expect."""

from __future__ import annotations

from ptoasm.check.clocks import CALL
from ptoasm.check.on_chip.shadow import Shadow
from ptoasm.engine.core import Core
from ptoasm.engine.site import Site
from ptoasm.engine.values import Loops
from ptoasm.isa.call import Call
from ptoasm.isa.facts import Flags
from ptoasm.program.validate import describe
from ptoasm.source.diagnostics import Diagnostic, Label


def report_shared_flags(core: Core, site: Site, call: Call, when: tuple[Loops, int]) -> None:
    """Reports a flag of the kernel's that is set while the routine uses the same one."""
    # An instruction that was held up runs after sets that follow it in the program.
    if core.issued > when[1] + 1:
        return
    for pair in (*call.flags_before, *call.flags_after):
        channel = core.flags.get((*pair, Flags.EVENT_ID))
        if channel and channel.unanswered and core.state.is_news("inner flag", site):
            name = call.op.name
            found = Diagnostic(
                "flag",
                f"on {call.target} `{name}` itself uses {channel.name}, which the kernel has set",
                site.origin.span.find(name),
                related=[Label(channel.unanswered[0].span, "set here, and not waited for yet")],
                notes=[
                    "the routine's wait takes the kernel's signal and goes on too early, or one of the two waits hangs"
                ],
                help=f"give the kernel's flag another id, or wait for it before `{name}`",
            )
            core.report(site.origin, found, when, of_sync=True)


def report_unexpected_writers(core: Core, site: Site, call: Call, shadow: Shadow, when: tuple[Loops, int]) -> None:
    """Reports bytes of UB that were not left by the kind of call that the routine counts on."""
    for fact, window in call.expected.items():
        pieces = shadow.meeting(window.region)
        good = sum(
            shared.bit_count() for piece, shared in pieces if piece.stamp and fact.accepts(call, piece.stamp[CALL])
        )
        if good < window.region.mask.bit_count() and not core.block.broken and core.state.is_news("writer", site):
            core.report(site.origin, describe(fact.broken(call), site.statement), when)
