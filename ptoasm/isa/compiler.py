"""What `ptoas` demands of an instruction beyond what the chip does. An entry lists these in its `ptoas` field.

`asm` meets a demand where it can, and warns of the others. The tests see types and attributes alone.
"""

from __future__ import annotations

COMPILER = "`ptoas` 0.80"
# What the address of a queue's slots must be a multiple of.
RING_ALIGNMENT = 256
