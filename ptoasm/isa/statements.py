"""What the reference says of the statements that are not in the instruction table."""

from __future__ import annotations

from typing import NamedTuple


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
    Statement("tassign", "tassign TILE, ADDRESS", "binds a tile to bytes of its space", "tassign"),
    Statement(
        "set_validshape",
        "set_validshape TILE, ROWS, COLS",
        "makes the top-left ROWS x COLS corner the valid region, which instructions cover",
        "set_validshape get_validshape tile_valid_rows tile_valid_cols",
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
        "tget_scale_addr",
        "SCALES = tget_scale_addr TILE",
        "binds an MX scale tile to the address of TILE divided by 16",
        "tget_scale_addr",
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
        "declare_local_array local_array_get local_array_set declare_eventid_array eventid_array_get eventid_array_set",
    ),
    Statement(
        "block_idx block_num subblock_idx subblock_num",
        "let NAME = block_idx",
        "this block's number, the number of blocks, and the same for the vector cores of a block",
        "get_block_idx get_block_num get_subblock_idx get_subblock_num",
    ),
    Statement("print", 'print "FORMAT", VALUE', "prints a scalar during a run", "print"),
    Statement("trap", "trap", "stops the kernel with an error", "trap"),
)

ORDERING = (
    Statement(
        "set_flag",
        "set_flag FROM, TO, ID",
        "posts a token for pipe TO once pipe FROM has finished its earlier work; ID is from 0 to 7",
        "set_flag set_flag_dyn record_event",
    ),
    Statement(
        "wait_flag",
        "wait_flag FROM, TO, ID",
        "holds pipe TO until it can take a token of that flag",
        "wait_flag wait_flag_dyn wait_event",
    ),
    Statement(
        "barrier pipe_barrier",
        "barrier PIPE",
        "the pipe finishes its earlier work before it starts later work; with ALL, every pipe of the core does",
        "barrier barrier_sync",
    ),
    Statement("fence", "fence", "a barrier on each of MTE2, MTE3 and FIX", "fence.barrier_all"),
    Statement("cacheinvalid", "cacheinvalid", "drops cached global memory; ptoasm has no cache", "cmo.cacheinvalid"),
    Statement(
        "get_buf",
        "get_buf PIPE, ID {mode = ..}",
        "on a5, holds the pipe until the earlier releases of that buffer id are done; with `mode = 1` it does not wait",
        "get_buf get_buf_dyn",
    ),
    Statement(
        "rls_buf",
        "rls_buf PIPE, ID",
        "on a5, releases a buffer id after the pipe's earlier work",
        "rls_buf rls_buf_dyn",
    ),
    Statement(
        "set_signal sync_set set_intra_block",
        "set_signal PIPE, ID",
        "signals from the cube to its vector cores, or back, after the pipe's earlier work",
        "sync.set set_cross_block set_intra_block set_ffts",
    ),
    Statement(
        "wait_signal sync_wait wait_intra_block",
        "wait_signal PIPE, ID",
        "waits for that signal from the other half of the block",
        "sync.wait wait_cross_block wait_intra_block",
    ),
    Statement("syncall", "syncall CORES?", "a barrier on all pipes, and then the cores of all blocks meet", "syncall"),
    Statement(
        "section",
        "section cube { .. }",
        "runs a block on the cube alone, or with `vector` on the vector cores",
        "section.cube section.vector",
    ),
)

QUEUES = (
    Statement(
        "init_queue",
        "init_queue {to_vector = ADDRESS, to_cube = ADDRESS, slot_size = BYTES, slots = .., id = ..}",
        "sets up this core's end of a ring of slots, in one direction or both",
        "aic_initialize_pipe aiv_initialize_pipe initialize_l2l_pipe initialize_l2g2l_pipe reserve_buffer "
        "import_reserved_buffer declare_global",
    ),
    Statement(
        "tpush",
        "tpush TILE {split = .., id = ..}",
        "waits for a free slot and sends the valid region; split 1 halves its rows between the vector cores, "
        "and 2 its columns",
        "tpush_to_aiv tpush_to_aic tpush",
    ),
    Statement(
        "tpop",
        "TILE = tpop ROWS?, COLS? {split = .., id = ..}",
        "waits for a filled slot and binds the tile to it",
        "tpop_from_aic tpop_from_aiv tpop",
    ),
    Statement(
        "tfree",
        "tfree {split = .., id = ..}",
        "gives the oldest popped slot back",
        "tfree_from_aic tfree_from_aiv tfree",
    ),
    Statement(
        "talloc",
        "SLOT = talloc {split = .., id = ..}",
        "waits for a free slot of a ring in global memory, to be filled and then pushed",
        "talloc_to_aiv talloc_to_aic talloc",
    ),
    Statement(
        "set_quant",
        "set_quant SCALE {id = ..}",
        "scales later pushes from acc by a scalar, or by a `scaling` tile",
        "set_quant_scalar set_quant_vector",
    ),
)

FAMILIES = {
    "Tiles, views and scalars": TILES,
    "Ordering pipes and cores": ORDERING,
    "Queues between the cube and its vector cores": QUEUES,
}
