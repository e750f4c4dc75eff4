"""Tiles that go from the vector cores to the cube and back."""

import numpy as np
import pytest
from support.instructions import sample
from support.kernels import kernel

NZ = "blayout=col_major, slayout=row_major"
SIDE, SLOT, ROUNDS = 64, 64 * 64 * 4, 3


def round_trip(arch, split, rows, cols, popped_cols=None):
    """y = x @ w for each of several x. Each vector core sends its part of x and gets its part of y."""
    r, c = rows // (1 + (split == 1)), cols // (1 + (split == 2))
    half = f"{SIDE // (1 + (split == 1))}x{SIDE // (1 + (split == 2))}xf32"
    local = ", local_slot_num = 2" * (arch == "a3")
    numbers = {0, 1, ROUNDS, rows, cols, r, c, ROUNDS * rows, popped_cols or c}
    constants = " ".join(f"%n{number} = arith.constant {number} : index" for number in numbers)

    def start(core):
        return f"""pto.{core}_initialize_pipe {{dir_mask = 3, slot_size = {SLOT}, slot_num = 2{local}}}
            (c2v_consumer_buf = %to_vector : i32, v2c_consumer_buf = %to_cube : i32)"""

    def reserved(name, space):
        where = f"location = #pto.address_space<{space}>, auto = true"
        return f'%{name} = pto.reserve_buffer {{name = "{name}", size = {2 * SLOT}, {where}}} -> i32'

    return kernel(
        f"""
        !V = !pto.tile_buf<vec, {half}, valid=?x?>
        !Z = !pto.tile_buf<vec, {half}, valid=?x?, {NZ if arch == "a5" else "blayout=row_major"}>
        !M = !pto.tile_buf<mat, 64x64xf32, valid=?x?, {NZ}>
        !L = !pto.tile_buf<left, 64x64xf32, valid={rows}x{cols}, {NZ}>
        !R = !pto.tile_buf<right, 64x64xf32, valid={cols}x{cols}, blayout=row_major, slayout=col_major>
        !C = !pto.tile_buf<acc, 64x64xf32, valid={rows}x{cols}, {NZ}, fractal=1024>
        !W = !pto.partition_tensor_view<{cols}x{cols}xf32>
        !T = !pto.tensor_view<?x?xf32>
        !P = !pto.partition_tensor_view<?x?xf32>
        func.func @trip_aic(%x: !pto.ptr<f32>, %w: !W, %y: !pto.ptr<f32>)
            attributes {{pto.kernel_kind = #pto.kernel_kind<cube>}} {{
          {constants} {reserved("to_cube", "mat")}
          %to_vector = pto.import_reserved_buffer {{name = "to_vector", peer_func = @trip_aiv}} -> i32
          {start("aic")}
          %wm = pto.alloc_tile valid_row = %n{cols} valid_col = %n{cols} : !M
          %l = pto.alloc_tile : !L   %r = pto.alloc_tile : !R   %c = pto.alloc_tile : !C
          pto.tload ins(%w : !W) outs(%wm : !M)
          pto.tmov ins(%wm : !M) outs(%r : !R)
          scf.for %i = %n0 to %n{ROUNDS} step %n1 {{
            %m = pto.tpop_from_aiv(%n{rows}, %n{cols}) {{split = {split}}} -> !M
            pto.tmov ins(%m : !M) outs(%l : !L)
            pto.tfree_from_aiv {{split = {split}}}
            pto.tmatmul ins(%l, %r : !L, !R) outs(%c : !C)
            pto.tpush_to_aiv(%c : !C) {{split = {split}}}
          }}
          return
        }}
        func.func @trip_aiv(%x: !pto.ptr<f32>, %w: !W, %y: !pto.ptr<f32>)
            attributes {{pto.kernel_kind = #pto.kernel_kind<vector>}} {{
          {constants} {reserved("to_vector", "vec")}
          %to_cube = pto.import_reserved_buffer {{name = "to_cube", peer_func = @trip_aic}} -> i32
          {start("aiv")}
          %core = pto.get_subblock_idx   %which = arith.index_cast %core : i64 to index
          %down = arith.muli %which, %n{r * (split == 1)} : index
          %left = arith.muli %which, %n{c * (split == 2)} : index
          %xs = pto.make_tensor_view %x, shape = [%n{ROUNDS * rows}, %n{cols}], strides = [%n{cols}, %n1] : !T
          %ys = pto.make_tensor_view %y, shape = [%n{ROUNDS * rows}, %n{cols}], strides = [%n{cols}, %n1] : !T
          %v = pto.alloc_tile valid_row = %n{r} valid_col = %n{c} : !V
          %z = pto.alloc_tile valid_row = %n{r} valid_col = %n{c} : !Z
          %stores = arith.cmpi sle, %which, %n{min(split, 1)} : index
          scf.for %i = %n0 to %n{ROUNDS} step %n1 {{
            %first = arith.muli %i, %n{rows} : index   %top = arith.addi %first, %down : index
            %in = pto.partition_view %xs, offsets = [%top, %left], sizes = [%n{r}, %n{c}] : !T -> !P
            %out = pto.partition_view %ys, offsets = [%top, %left], sizes = [%n{r}, %n{popped_cols or c}] : !T -> !P
            pto.tload ins(%in : !P) outs(%v : !V)
            pto.tmov ins(%v : !V) outs(%z : !Z)
            pto.tpush_to_aic(%z : !Z) {{split = {split}}}
            %got = pto.tpop_from_aic(%n{r}, %n{popped_cols or c}) {{split = {split}}} -> !V
            scf.if %stores {{ pto.tstore ins(%got : !V) outs(%out : !P) }}
            pto.tfree_from_aic {{split = {split}}}
          }}
          return
        }}""",
        arch=arch,
    )


@pytest.mark.parametrize(("rows", "cols"), [(SIDE, SIDE), (22, 32)])
@pytest.mark.parametrize("split", [0, 1, 2])
@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_a_split_halves_the_valid_region(arch, split, rows, cols):
    x, w = sample("f32", (ROUNDS * rows, cols)), sample("f32", (cols, cols), seed=1)
    result = round_trip(arch, split, rows, cols).run(x=x, w=w, y=np.zeros_like(x))
    assert [found for found in result.diagnostics if found.severity != "note"] == []
    np.testing.assert_array_equal(result["y"].reshape(x.shape), x.astype(float) @ w.astype(float))


@pytest.mark.parametrize(("arch", "want"), [("a3", ["shape"]), ("a5", [])])
def test_a3_skews_rows_that_are_popped_narrower_than_they_were_pushed(arch, want):
    result = round_trip(arch, 1, 16, 32, popped_cols=24).run()
    assert [found.code for found in result.diagnostics if found.severity == "warning"] == want


def test_pops_take_the_slots_in_turn():
    tiles = round_trip("a3", 1, 16, 32).check().memory
    first, second = sorted(tile.address for tile in tiles if tile.name == "%got")
    assert second - first == SLOT
