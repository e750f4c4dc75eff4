"""Runs a kernel with every shortcut of `run` taken, however little it saves, and with none."""

from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
from support.kernels import kernel

from ptoasm import PtoError
from ptoasm.check import walk
from ptoasm.engine.generated import entries, taping
from ptoasm.run import generating
from ptoasm.run.batches import batch, player, products, stack


def outcome(text, arguments, **how):
    """All that a user can see of a run."""
    try:
        result = kernel(text).run(arguments, track_stores=True, **how)
    except PtoError as failure:
        return {"diagnostics": [(str(found), found.moment) for found in failure.diagnostics]}
    memory = result.global_memory
    return {
        "diagnostics": [(str(found), found.moment) for found in result.diagnostics],
        "tensors": {name: (array.shape, array.tobytes()) for name, array in result.tensors.items()},
        "unwritten": {
            name: np.asarray(memory.unwritten(name) is None or memory.unwritten(name)).tobytes()
            for name in result.outputs
        },
        "tiles": {name: (tile.address, tile.values.tobytes(), tile.reused) for name, tile in result.tiles.items()},
        "printed": [(entry.core, str(entry.content)) for entry in result.printed],
    }


def compared(text, arguments=None, *, tape=300, **how):
    """Checks that both ways give one outcome. Returns it, with a count of each shortcut that was taken."""
    taken = Counter()

    def counted(owner, name, label):
        function = getattr(owner, name)

        def counting(*args):
            result = function(*args)
            taken[label] += result is not False
            return result

        return patch.object(owner, name, counting)

    with patch.object(generating, "STEPS_WORTH_GENERATING", 1 << 60), patch.object(walk, "is_mostly_scalar") as asked:
        asked.return_value = False
        plain = outcome(text, arguments, **how)
    with ExitStack() as changes:
        for change in (
            patch.object(generating, "STEPS_WORTH_GENERATING", 0),
            patch.object(walk, "is_mostly_scalar", lambda *args, **keywords: True),
            patch.object(player, "SHORTEST_TAPE", 8),
            patch.object(taping, "LONGEST_TAPE", tape),
            patch.object(stack, "MOST_TURNS", 7),
            counted(entries, "_entry", "loops"),
            counted(batch.Batch, "run", "batches"),
            counted(products, "bound", "products"),
            counted(walk.Walk, "_walk_with_generated_loops", "walks"),
        ):
            changes.enter_context(change)
        fast = outcome(text, arguments, **how)
    assert fast == plain, text
    return fast, taken
