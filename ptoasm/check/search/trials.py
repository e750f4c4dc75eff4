"""A trial: one walk with one choice of stand-ins, and what it showed."""

from __future__ import annotations

from ptoasm.check.search.regions import Regions
from ptoasm.check.stand_ins import StandIns
from ptoasm.check.walk import Walk
from ptoasm.program.statements import Stmt


class Trial:
    def __init__(self, choice: StandIns, walk: Walk, regions: Regions) -> None:
        self.choice, self.walk, self.regions = choice, walk, regions
        self.judge = judge = walk.judge
        self.taken = judge.taken_until_cut if judge.cut else walk.state.taken
        # The faults that rest on stand-ins and that other values may avoid, by identity.
        self.doubts = {found.identity: found for found in judge.doubts if found.code not in ("assert", "limit")}
        # Whether the kernel's own asserts rule these values out.
        self.excluded = any(found.code == "assert" for found in judge.doubts)
        stopper = judge.stopper if judge.stopper in regions.ways else None
        # An assert that stopped one block may have let another by.
        passed = (
            stopper
            and walk.launch.blocks > 1
            and not (judge.cut or self.excluded)
            and not stopper.bodies()
            and (stopper, True) in self.taken
        )
        self.stopper: Stmt | None = None if passed else stopper

    @property
    def is_sound(self) -> bool:
        """Whether the values themselves brought no fault, other than a race or a hang."""
        return not (self.excluded or self.judge.doubts.has_errors)

    @property
    def passes(self) -> bool:
        """Whether the kernel was seen to run to its end with these values, without an error that rests on them."""
        judge = self.judge
        wrong = any(found.is_error and judge.behind.get(found.identity) for found in judge.findings)
        return self.is_sound and not (wrong or judge.cut)

    def has_run(self, statement: Stmt) -> bool:
        return self.regions.has_run(statement, self.taken, self.stopper)
