"""The hooks through which the checker and the profiler watch one block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ptoasm.engine.values import Loops, TileRef
from ptoasm.isa.call import Call
from ptoasm.machine.targets import Pipe
from ptoasm.program.statements import Stmt

if TYPE_CHECKING:
    from ptoasm.engine.core import Core
    from ptoasm.engine.steps.instructions import Site


class Observer:
    """Each hook is called when a pipe reaches the item, which is later than its issue if the pipe had to wait.

    A core whose pipes are left to the compiler runs in program order: its posts and joins all name pipe S.
    """

    def instruction(self, core: Core, site: Site, call: Call, values: Sequence[Any], loops: Loops, issued: int) -> None:
        """`values` holds one register's content for each of the instruction's operands."""

    def post(self, core: Core, pipe: Pipe, statement: Stmt) -> Any:
        """The token that a set hands to its wait."""

    def join(self, core: Core, pipe: Pipe, token: Any, statement: Stmt) -> None:
        """A wait has got its token. What S waits for, each other pipe joins too."""

    def barrier(self, core: Core, pipe: Pipe, statement: Stmt) -> None:
        """`pipe` may be ALL."""

    def meet(self, core: Core, tokens: dict[tuple[int, int], Any], statement: Stmt) -> None:
        """A `syncall` ends. It has a token from each block and core that took part."""

    def release(self, core: Core, ref: TileRef, statement: Stmt, issued: int) -> None:
        """A popped tile's slot goes back to the producer, after `issued` instructions of this core."""

    def finish(self, core: Core) -> None:
        """The core has ended and its pipes are empty."""
