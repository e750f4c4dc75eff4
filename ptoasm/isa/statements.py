"""What the reference says of the statements that are neither instructions nor effects."""

from __future__ import annotations

from typing import NamedTuple

from ptoasm.isa.effects.entry import EffectEntry


class Statement(NamedTuple):
    """`names` lists its assembly spellings, and `in_ir` the operations of PTO IR that do the same."""

    names: str
    usage: str
    meaning: str
    in_ir: str


TILES = (
    Statement(
        ".tile",
        ".tile NAME : SPACE TYPE[ROWS, COLS] {layout = .., pad = .., valid = [ROWS, COLS]}",
        "declares a tile, or with `NAME[N]` several; one that is never bound is placed automatically",
        "alloc_tile declare_tile alloc_multi_tile multi_tile_get",
    ),
    Statement(
        "subview",
        "NAME = subview TILE[ROW, COL] : SPACE TYPE[ROWS, COLS]",
        "names a part of a tile; it keeps the pitch of its parent",
        "subview",
    ),
    Statement(
        "treshape bitcast",
        "NAME = treshape TILE : SPACE TYPE[ROWS, COLS]",
        "names the same bytes with another shape, layout or element type",
        "treshape bitcast copy_tile_descriptor",
    ),
    Statement(
        ".view",
        ".view NAME : TYPE[SIZES] = ARG offset EXPR strides [..]",
        "names another shape over an argument's memory; offsets and strides count elements",
        "make_tensor_view partition_view addptr castptr get_tensor_view_dim get_tensor_view_stride",
    ),
    Statement(
        ".array",
        ".array NAME : TYPE[LENGTH]",
        "declares an array of scalars",
        "declare_local_array local_array_get local_array_set declare_eventid_array eventid_array_get eventid_array_set "
        "declare_struct struct_get struct_set",
    ),
    Statement(
        "block_idx block_num subblock_idx subblock_num",
        "let NAME = block_idx",
        "this block's number, the number of blocks, and the same for the vector cores of a block",
        "get_block_idx get_block_num get_subblock_idx get_subblock_num",
    ),
)

CORES = (
    Statement(
        "section",
        "section cube { .. }",
        "runs a block on the cube alone, or with `vector` on the vector cores",
        "section.cube section.vector",
    ),
)

DEVICES = (
    Statement(
        "rank rank_num peer",
        "let NAME = peer(TENSOR, rank)",
        "this device's number, the number of devices, and a `shared` tensor on another; PTO IR loads them from a context",
        "",
    ),
)

# It is listed with the micro level.
VECTOR_SCOPE = Statement(
    "vecscope",
    "vecscope { .. }",
    "holds operations on registers, which the vector unit runs as one function",
    "vecscope strict_vecscope",
)

# The titles are those of the families of effects that these are listed with.
FAMILIES = {"Tiles, views and scalars": TILES, "Ordering cores": CORES, "Several devices": DEVICES}


def of_effect(entry: EffectEntry) -> Statement:
    """What the reference says of an effect."""
    in_ir = dict.fromkeys([*(spelling.name for spelling in entry.ir), *entry.related_ir.split()])
    return Statement(" ".join(each.name for each in entry.mnemonics), entry.usage(), entry.summary, " ".join(in_ir))
