"""Loads, stores and moves: views, padding, routes, windows and aliases."""

import itertools
import math

import numpy as np
import pytest
from support.instructions import UNTOUCHED, Tile, assert_holds, blank, faults, run, sample, verdicts
from support.kernels import findings, kernel

from ptoasm.machine.dtypes import DTYPES

BOXES = {"nd": "", "dn": ", blayout=col_major", "nz": ", blayout=col_major, slayout=row_major"}


def through_a_view(arch, layout, sizes, strides, valid, store):
    """Moves between a strided view of `flat` and the dense `matrix`, in the direction that `store` gives."""
    tile = f"!pto.tile_buf<vec, 48x48xf32, valid={valid[0]}x{valid[1]}{BOXES[layout]}>"
    plain = "dn" if layout == "dn" else "nd"
    staged = f"!pto.tile_buf<vec, 48x48xf32, valid={valid[0]}x{valid[1]}{BOXES[plain]}>"
    dense = (1, valid[0]) if layout == "dn" else (valid[1], 1)

    def view(name, layout, sizes, strides, corner):
        def listed(numbers):
            return f"[{', '.join(f'%n{number}' for number in numbers)}]"

        kind = f"!pto.tensor_view<{'?x' * len(sizes)}f32>"
        whole = [size + corner for size in sizes]
        return f"""
            %{name}_all = pto.make_tensor_view %{name}, shape = {listed(whole)}, strides = {listed(strides)}
                {{layout = #pto.layout<{layout}>}} : {kind}
            %{name}_part = pto.partition_view %{name}_all, offsets = {listed([corner] * len(sizes))},
                sizes = {listed(sizes)} : {kind}"""

    (source, first), (target, last) = [("flat", tile), ("matrix", staged)][:: -1 if store else 1]
    stored = "%a" if first == last else "%b"
    move = "" if first == last else f"pto.tmov ins(%a : {first}) outs(%b : {last})"
    ranks = {"flat": len(sizes), "matrix": 2}
    numbers = {0, 1, *sizes, *strides, *valid, *(size + 1 for size in sizes)}
    return kernel(
        f"""func.func @move(%flat: !pto.ptr<f32>, %matrix: !pto.ptr<f32>) {{
            {" ".join(f"%n{number} = arith.constant {number} : index" for number in numbers)}
            {view("flat", layout, sizes, strides, 1)} {view("matrix", plain, valid, dense, 0)}
            %a = pto.alloc_tile : {first}
            %b = pto.alloc_tile : {last}
            pto.tload ins(%{source}_part : !pto.partition_tensor_view<{"?x" * ranks[source]}f32>) outs(%a : {first})
            {move}
            pto.tstore ins({stored} : {last}) outs(%{target}_part : !pto.partition_tensor_view<{"?x" * ranks[target]}f32>)
            return }}""",
        arch=arch,
    )


@pytest.mark.parametrize("store", [False, True])
@pytest.mark.parametrize(
    ("arch", "layout", "sizes", "strides"),
    [
        ("a3", "nd", (13,), (1,)),
        ("a5", "nd", (5, 13), (20, 1)),
        ("a3", "nd", (2, 5, 13), (200, 20, 1)),
        ("a5", "nd", (3, 2, 5, 13), (20, 1000, 100, 1)),
        ("a3", "nd", (2, 3, 2, 3, 13), (900, 250, 100, 20, 1)),
        ("a3", "dn", (5, 13), (1, 7)),
        ("a5", "dn", (2, 5, 13), (200, 1, 7)),
        ("a3", "dn", (3, 2, 5, 4), (500, 200, 1, 7)),
        ("a5", "dn", (2, 3, 2, 5, 3), (900, 250, 100, 1, 7)),
        ("cpu", "nd", (5, 13), (40, 3)),
        ("cpu", "nz", (1, 3, 2, 16, 8), (1, 400, 128, 8, 1)),
        ("cpu", "nz", (2, 2, 3, 16, 8), (1000, 400, 128, 8, 1)),
    ],
)
def test_views(arch, layout, sizes, strides, store):
    d0, d1, d2, d3, d4 = (1,) * (5 - len(sizes)) + sizes
    places = {}
    for index in itertools.product(*map(range, sizes)):
        i0, i1, i2, i3, i4 = (0,) * (5 - len(sizes)) + index
        outer = (i0 * d1 + i1) * d2 + i2
        element = {
            "nd": (outer * d3 + i3, i4),
            "dn": (i3, outer * d4 + i4),
            "nz": (i2 * 16 + i3, (i0 * d1 + i1) * 8 + i4),
        }[layout]
        places[element] = sum((i + 1) * stride for i, stride in zip(index, strides))
    valid = tuple(int(last) + 1 for last in np.max(list(places), axis=0))
    assert math.prod(valid) == d0 * d1 * d2 * d3 * d4
    order = (
        np.array([places[element] for element in np.ndindex(valid)])
        .reshape(valid)
        .ravel("F" if layout == "dn" else "C")
    )
    flat, matrix = np.arange(6000, dtype=np.float32), -np.arange(order.size, dtype=np.float32)
    result = through_a_view(arch, layout, sizes, strides, valid, store).run(flat=flat.copy(), matrix=matrix.copy())
    if store:
        flat[order] = matrix
    np.testing.assert_array_equal(result["flat" if store else "matrix"].ravel(), flat if store else flat[order])


@pytest.mark.parametrize(
    ("arch", "view", "tile", "want"),
    [
        ("a3", "f32[16, 16]", "vec f32[16, 16] {layout = dn}", ["error shape"]),
        ("a3", "f32[16, 16] dn", "vec f32[16, 16]", ["error shape"]),
        ("a3", "f32[16, 16]", "mat f32[16, 16] {layout = zn}", ["error shape"]),
        ("a3", "f32[16, 16] dn", "mat f32[16, 16] {layout = zn}", []),
        ("a3", "f32[16, 16] dn", "mat f32[16, 16]", ["error shape"]),
        ("a5", "f32[16, 16] dn", "mat f32[16, 16]", []),
        ("a3", "f32[16, 16] = x strides [32, 2]", "vec f32[16, 16]", ["error shape"]),
        ("a3", "f32[16, 16]", "vec i32[16, 16]", []),
        ("a3", "f32[16, 16]", "vec f16[16, 16]", ["error dtype"]),
        ("a3", "f32[4096, 8]", "vec f32[4096, 8]", ["error shape"]),
        ("a5", "f32[4096, 8]", "vec f32[4096, 8]", []),
    ],
)
def test_which_views_load_into_which_tiles(arch, view, tile, want):
    over = "" if "=" in view else " = x"
    assert verdicts(f".arg x : in f32[40000]\n.view v : {view}{over}\n.tile t : {tile}\nt = tload v", arch) == want


@pytest.mark.parametrize("name", ["tload", "tprefetch"])
@pytest.mark.parametrize("layout", ["nd", "dn"])
@pytest.mark.parametrize(("pad", "value"), [("none", UNTOUCHED), ("zero", 0), ("max", np.inf), ("min", -np.inf)])
def test_a_load_pads_up_to_the_next_block(name, layout, pad, value):
    text = f"""
        .arg x : in f32[3, 5] {"dn" * (layout == "dn")}
        .arg y : out f32[16, 16] {"dn" * (layout == "dn")}
        .tile t : vec f32[16, 16] {{layout = {layout}, pad = {pad}}}
        t = texpands {UNTOUCHED}
        set_validshape t, 3, 5
        t = {name} x
        set_validshape t, 16, 16
        tstore t, y
    """
    x, want = sample("f32", (3, 5)), np.full((16, 16), UNTOUCHED, np.float32)
    want[np.s_[:3, :8] if layout == "nd" else np.s_[:8, :5]] = value
    want[:3, :5] = x
    np.testing.assert_array_equal(kernel(text, arch="a3").run(x=x)["y"], want)


def test_the_options_of_a_load_that_the_compiler_ignores():
    view, tile = "!pto.partition_tensor_view<8x8xf32>", "!pto.tile_buf<vec, 8x8xf32>"
    text = f"""func.func @f(%x: {view}) {{
        %zero = arith.constant 0.0 : f32
        %t = pto.alloc_tile : {tile}
        pto.tload ins(%x : {view}) outs(%t : {tile}) pad_value = %zero : f32
        "pto.tload"(%x, %t) <{{init_out_buffer = false, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0, 0>}}> : ({view}, {tile}) -> ()
        return }}"""
    x = sample("f32", (8, 8))
    np.testing.assert_array_equal(kernel(text, arch="a5").run(x=x)["t"], x)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "i8"])
def test_atomic_stores_add_up_over_cores(dtype):
    text = f"""
        .cores 3
        .arg x : in {dtype}[3, 5, 20]
        .arg y : inout {dtype}[6, 32]
        .tile t : vec {dtype}[8, 32] {{valid = [5, 20]}}
        t = tload x[block_idx, 0, 0]
        tstore t, y[1, 2] {{atomicType = atomic_add}}
    """
    x, y = sample(dtype, (3, 5, 20), -3, 3), sample(dtype, (6, 32), -3, 3)
    want = y.astype(float)
    want[1:, 2:22] += x.astype(float).sum(0)
    np.testing.assert_array_equal(kernel(text, arch="a3").run(x=x, y=y)["y"].astype(float), want)


def test_a_view_is_printed_as_rows():
    view, x = "!pto.partition_tensor_view<2x3x4xf16>", sample("f16", (2, 3, 4))
    (printed,) = kernel(f"func.func @f(%x: {view}) {{ pto.tprint ins(%x : {view}) return }}").run(x=x).printed
    np.testing.assert_array_equal(printed.content, x.reshape(6, 4))


SPACES = ("vec", "mat", "left", "right", "acc", "bias", "scaling")
INSERTS = {"a3": "vec>vec acc>mat", "a5": "vec>vec acc>mat acc>vec vec>mat"}
ROUTES = {
    "t = tload x": dict.fromkeys(INSERTS, "gm>vec gm>mat"),
    "tstore s, x": {"a3": "vec>gm mat>gm acc>gm", "a5": "vec>gm acc>gm"},
    "t = tinsert s, 0, 0": INSERTS,
    "t = textract s, 0, 0": {
        "a3": INSERTS["a3"] + " mat>left mat>right",
        "a5": INSERTS["a5"] + " mat>left mat>right mat>scaling",
    },
    "t = tmov s": {arch: routes + " mat>left mat>right mat>bias mat>scaling" for arch, routes in INSERTS.items()},
}


@pytest.mark.parametrize("arch", ["a3", "a5", "cpu"])
@pytest.mark.parametrize("line", ROUTES)
def test_routes(arch, line):
    pairs = list(itertools.product(("gm",) if "tload" in line else SPACES, ("gm",) if "tstore" in line else SPACES))
    declared = [".arg x : inout f32[16, 16]", *(f".tile {space}_ : {space} f32[16, 16]" for space in SPACES)]
    moves = [line.replace("t =", f"{target}_ =").replace(" s", f" {source}_") for source, target in pairs]
    found = findings("\n".join(declared + moves), arch=arch)
    refused = {pairs[d.span.line - len(declared) - 1] for d in found if d.code == "space"}
    legal = pairs if arch == "cpu" else [tuple(route.split(">")) for route in ROUTES[line][arch].split()]
    assert set(pairs) - refused == set(legal)


@pytest.mark.parametrize(
    ("arch", "source", "target", "line", "want"),
    [
        ("a3", "vec f16[32, 32]", "vec f16[32, 32] {layout = nz}", "t = tmov s", "shape"),
        ("a5", "vec f16[32, 32]", "vec f16[32, 32] {layout = zn}", "t = tmov s", None),
        ("a5", "vec f16[32, 32] {layout = nz}", "vec f16[32, 32]", "t = tmov s", "shape"),
        ("a5", "vec f16[32, 32]", "vec f16[32, 32] {layout = dn}", "t = tmov s", "shape"),
        ("a5", "vec f16[32, 32]", "mat f16[32, 32]", "t = tmov s", "shape"),
        ("a5", "vec f16[32, 32]", "mat f16[32, 32]", "t = tinsert s, 0, 0", "shape"),
        ("a5", "vec f16[32, 32]", "vec f32[32, 32]", "t = tmov s", "dtype"),
        ("a5", "vec f32[32, 32]", "vec f32[32, 32]", "t = tmov s {relu = normal_relu}", "space"),
        ("a3", "mat f16[32, 32]", "left f16[16, 32]", "t = tmov s", "shape"),
        ("a3", "mat f16[16, 32]", "bias f32[1, 32]", "t = tmov s", "shape"),
        ("a3", "mat bf16[1, 32]", "bias f32[1, 32]", "t = tmov s", "dtype"),
        ("a5", "mat bf16[1, 32]", "bias f32[1, 32]", "t = tmov s", None),
        ("a3", "acc f32[32, 32]", "mat f32[32, 32]", "t = tmov s", "dtype"),
        ("a5", "acc f32[32, 32]", "mat f32[32, 32]", "t = tmov s", None),
        ("a3", "acc f32[32, 32]", "mat f16[32, 32] {layout = zn}", "t = tmov s", "shape"),
        ("a5", "acc i32[32, 32]", "vec f16[32, 32]", "t = tmov s", "dtype"),
        ("a3", "acc f32[32, 32]", "mat f16[32, 32]", "t = tmov s, 0.5", "dtype"),
        ("a5", "acc f32[32, 32]", "mat f16[32, 32]", "t = tmov s {accToVecMode = single_mode_vec1}", "space"),
        ("a5", "acc f32[32, 32]", "vec f16[16, 32]", "t = tmov s {accToVecMode = dual_mode_split_m}", "dtype"),
        ("a3", "mat f32[32, 32]", "left f32[16, 16]", "t = textract s[16, 8]", None),
        ("a3", "mat f32[32, 32]", "left f32[16, 16]", "t = textract s[8, 8]", "misaligned"),
        ("a3", "mat f32[32, 32]", "right f32[16, 16]", "t = textract s[16, 8]", "misaligned"),
        ("a3", "mat i8[64, 64]", "right i8[32, 32]", "t = textract s[16, 32]", "misaligned"),
        ("a3", "mat f32[32, 32]", "left f32[16, 16]", "t = textract s[32, 0]", "bounds"),
        ("a3", "vec f32[32, 32]", "vec f32[16, 16]", "t = textract s[3, 4]", "misaligned"),
        ("a5", "vec f32[32, 32]", "vec f32[16, 16]", "t = textract s[3, 4]", None),
        ("a3", "vec f32[16, 16]", "vec f32[32, 32]", "t = tinsert s, 3, 4", "misaligned"),
    ],
)
def test_rules_of_moves(arch, source, target, line, want):
    found = findings(f".tile s : {source}\n.tile t : {target}\n{line}", arch=arch)
    assert [d.code for d in found if d.code != "uninit"] == [want] * bool(want)


@pytest.mark.parametrize("language", ["assembly", "custom", "generic"])
@pytest.mark.parametrize(("arch", "dtype", "col"), [("a3", "f32", 8), ("a5", "i8", 3)])
def test_windows(language, arch, dtype, col):
    whole, small = Tile(sample(dtype), None), Tile(sample(dtype, seed=1), (5, 11))
    got = run(arch, "textract", ("a", 2, col), language=language, a=whole, dst=blank(dtype, valid=(5, 11)))
    assert_holds(got, whole.values[2:7, col : col + 11])
    want = whole.values.copy()
    want[2:7, col : col + 11] = small.live
    np.testing.assert_array_equal(run(arch, "tinsert", ("a", 2, col), language=language, a=small, dst=whole), want)


def test_a_move_within_vec_covers_what_is_valid_in_both():
    a = Tile(sample("f16"), (3, 80))
    assert_holds(run("a3", "tmov", "a", a=a, dst=blank("f16", valid=(5, 40))), a.live[:, :40])


def test_a_transpose_cannot_use_its_source_as_scratch_on_a3():
    tiles = {"a": Tile(sample("f32"), None), "dst": blank("f32", (96, 32), None)}
    assert [faults(arch, "ttrans", "aa", **tiles) for arch in ("a3", "a5")] == [["error overlap"], []]


@pytest.mark.parametrize("dtype", ["i8", "f16", "f32"])
def test_nz_is_the_transpose_of_zn(dtype):
    text = f"""
        .arg x : in {dtype}[32, 64]
        .tile a : mat {dtype}[32, 64]
        .tile b : mat {dtype}[64, 32] {{layout = zn}}
        .tile r : right {dtype}[64, 32]
        tassign a, 512
        tassign b, 512
        a = tload x
        r = tmov b
    """
    x = sample(dtype, (32, 64))
    np.testing.assert_array_equal(kernel(text, arch="a3").run(x=x)["r"], x.T)


def test_a_column_is_a_row_and_a_subview_keeps_the_pitch():
    text = """
        .arg x : in f32[8, 32]
        .arg y : out f32[8, 32]
        t = tload x
        inner = subview t[2, 8] : vec f32[4, 16]
        .tile sums : vec f32[8, 1] {valid = [4, 1]}
        sums = trowsum inner
        row = treshape sums {valid = [1, 4]} : vec f32[1, 8]
        row = tmuls row, 2
        inner = trowexpandadd inner, sums
        tstore t, y
    """
    x = sample("f32", (8, 32))
    want = x.copy()
    want[2:6, 8:24] += 2 * x[2:6, 8:24].sum(1, keepdims=True)
    np.testing.assert_array_equal(kernel(text, arch="a3").run(x=x)["y"], want)


def test_a5_moves_from_vec_to_mat_and_pads_there():
    text = """
        .arg x : in f16[20, 24]
        .tile plain : vec f16[32, 32] {valid = [20, 24]}
        .tile boxed : vec f16[32, 32] {valid = [20, 24], layout = nz}
        .tile m : mat f16[32, 32] {valid = [20, 24], pad = zero}
        .tile l : left f16[32, 32]
        plain = tload x
        boxed = tmov plain
        m = tmov boxed
        m = tfillpad m
        set_validshape m, 32, 32
        l = tmov m
    """
    x = sample("f16", (20, 24))
    np.testing.assert_array_equal(kernel(text, arch="a5").run(x=x)["l"], np.pad(x, ((0, 12), (0, 8))))


@pytest.mark.parametrize("dtype", ["f8E4M3FN", "hif8", "i64"])
def test_moves_keep_every_bit(dtype):
    kind = DTYPES[dtype.lower()]
    count = 256 // kind.size
    text = f"""
        .arg x : in ui8[1, 256]
        .arg y : out ui8[1, 256]
        .view source : {dtype}[1, {count}] = x
        .view target : {dtype}[1, {count}] = y
        t = tload source
        u = tmov t
        tstore u, target
    """
    x = np.arange(256, dtype=np.uint8)[None]
    np.testing.assert_array_equal(kernel(text, arch="a5").run(x=x)["y"], x)


@pytest.mark.parametrize(
    ("rows", "width", "row", "found"),
    [(16, 32, 16, []), (8, 32, 0, ["error shape"]), (16, 64, 0, ["error shape"]), (16, 32, 8, ["error shape"])],
)
def test_whole_rows_of_zz_boxes_are_inserted_into_mat(rows, width, row, found):
    text = f"""
        .arg x : in f8E8M0[16, 32]
        .tile plain : vec f8E8M0[16, 32]
        .tile s : vec f8E8M0[16, 32] {{layout = zz, fractal = 32}}
        .tile t : mat f8E8M0[32, {width}] {{layout = zz, fractal = 32}}
        plain = tload x
        s = tmov plain {{grpAxis = axis1}}
        set_validshape s, {rows}, 32
        t[{row}, 0] = tinsert s
    """
    assert verdicts(text, "a5") == found
