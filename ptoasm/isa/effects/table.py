"""The whole table of effects. Importing a family enters its effects."""

from ptoasm.isa.effects import bindings, flags, queues, signals
from ptoasm.isa.effects.entry import EFFECTS

FAMILIES = (bindings, flags, signals, queues)

__all__ = ["EFFECTS", "FAMILIES"]
