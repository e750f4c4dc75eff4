"""The registers of a convolution. `timg2col` with `registers = a` or `b` reads them."""

from __future__ import annotations

from ptoasm.isa.effects.entry import EffectEntry, Kind, Part, Written

BANK = Part("registers", Kind.WORD, Written.IN_BRACES, "a", words={"a": "a", "b": "b"})
MARGINS = ("left", "right", "top", "bottom")

SET_FMATRIX = EffectEntry(
    "set_fmatrix",
    "sets the size of the feature map, and its margins",
    (
        Part("height", Kind.INTEGER),
        Part("width", Kind.INTEGER),
        *(Part(name, Kind.INTEGER, optional=True) for name in MARGINS),
        BANK,
    ),
    related_ir="set_fmatrix",
)
SET_PADDING = EffectEntry(
    "set_img2col_padding",
    "sets the value of the margins, which starts as 0. a3 has one such register for both `a` and `b`",
    (Part("value", Kind.SCALAR, steers=False), BANK),
    related_ir="set_img2col_padding",
)
SET_REPEAT = EffectEntry(
    "set_img2col_rpt",
    "asks for one repeat, and on a5 for STRIDE boxes in each column of boxes of the result; 0 means as many as it needs",
    (Part("stride", Kind.COUNT, default=0, most=0xFFFF), BANK),
    related_ir="set_img2col_rpt",
)
REGISTER_EFFECTS = (SET_FMATRIX, SET_PADDING, SET_REPEAT)
