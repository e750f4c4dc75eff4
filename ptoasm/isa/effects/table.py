"""The whole table of effects. Importing a family enters its effects."""

from ptoasm.isa.effects import bindings, cache, flags, queues, signals
from ptoasm.isa.effects.entry import EFFECTS

FAMILIES = (bindings, flags, cache, signals, queues)

__all__ = ["EFFECTS", "FAMILIES"]
