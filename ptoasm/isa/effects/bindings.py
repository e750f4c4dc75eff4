"""Tiles, views and scalars. These effects order nothing: they change a tile's description or an array, or report."""

from __future__ import annotations

from ptoasm.isa.effects.entry import EffectEntry, Kind, Part, Spelling, Written

_TILE = Part("tile", Kind.TILE)

TASSIGN = EffectEntry(
    "tassign",
    "binds a tile to bytes of its space",
    (_TILE, Part("address", Kind.ADDRESS)),
    ir=(Spelling("tassign"),),
    changes="tile",
    binds=True,
)
SET_VALIDSHAPE = EffectEntry(
    "set_validshape",
    "makes the top-left ROWS x COLS corner the valid region, which instructions cover",
    (
        _TILE,
        Part("rows", Kind.INTEGER),
        Part("cols", Kind.INTEGER),
        # The reader added it, to keep an inferred tile's valid region like that of its sources.
        Part("follows", Kind.SWITCH, Written.NOWHERE, False),
        # By their types, the sources have the valid region that the tile starts with.
        Part("same_at_first", Kind.SWITCH, Written.NOWHERE, False),
    ),
    ir=(Spelling("set_validshape"),),
    related_ir="get_validshape tile_valid_rows tile_valid_cols",
    changes="tile",
    resizes=True,
)
TGET_SCALE_ADDR = EffectEntry(
    "tget_scale_addr",
    "binds an MX scale tile to the address of TILE divided by 16",
    (_TILE, Part("scales", Kind.TILE, Written.ASSIGNED)),
    ir=(Spelling("tget_scale_addr"),),
    changes="scales",
    binds=True,
)
SET_ELEMENT = EffectEntry(
    "set_element",
    "changes one element of an array of scalars",
    (Part("array", Kind.ARRAY, steers=False), Part("position", Kind.INTEGER), Part("value", Kind.SCALAR, steers=False)),
    has_mnemonic=False,
    changes="array",
)
ASSERT = EffectEntry(
    "assert",
    "stops the kernel with an error unless the condition holds",
    (Part("condition", Kind.SCALAR), Part("message", Kind.TEXT)),
    has_mnemonic=False,
)
TRAP = EffectEntry("trap", "stops the kernel with an error", ir=(Spelling("trap", ""),))
PRINT_SCALAR = EffectEntry(
    "print",
    "prints a scalar during a run",
    (Part("format", Kind.TEXT, label='"FORMAT"'), Part("value", Kind.SCALAR, steers=False)),
    ir=(Spelling("print"),),
)
