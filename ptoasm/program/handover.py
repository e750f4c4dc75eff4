"""Which pipe hands a queue's slots over, and which cores meet. The engine and flag insertion must agree on these."""

from __future__ import annotations

from ptoasm.machine.targets import A3, CoreKind, Pipe, Space, Target
from ptoasm.machine.tiles import TileType
from ptoasm.program.nodes import Effect

_ABSENT = {"aiv_only": CoreKind.CUBE, "aic_only": CoreKind.VECTOR}


def attends(core: CoreKind, syncall: Effect) -> bool:
    return core is not _ABSENT.get(syncall.attrs["cores"])


def producing_pipe(core: CoreKind, push: Effect) -> Pipe:
    kind = push.args[0].type
    from_cube = kind.space is Space.ACC if isinstance(kind, TileType) else core is CoreKind.CUBE
    return Pipe.FIX if from_cube else Pipe.MTE3


def consuming_pipe(core: CoreKind, target: Target) -> Pipe:
    """The pipe that is last to use a slot: on a3 the one that copies it out, elsewhere the one that works on it."""
    return Pipe.MTE2 if target is A3 else Pipe.MTE1 if core is CoreKind.CUBE else Pipe.V
