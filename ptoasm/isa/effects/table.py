"""The whole table of effects. Importing a family enters its effects."""

from ptoasm.isa.effects import bindings, cache, convolution, flags, queues, signals
from ptoasm.isa.effects.entry import EFFECTS

FAMILIES = (bindings, flags, cache, signals, queues, convolution)

__all__ = ["EFFECTS", "FAMILIES"]
