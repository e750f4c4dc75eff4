"""Arithmetic, fills, reductions and broadcasts against formulas in plain Python, on ragged valid regions."""

import math
import operator
from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from support.instructions import (
    RAGGED,
    SHAPE,
    UNTOUCHED,
    Tile,
    assert_holds,
    blank,
    each,
    faults,
    run,
    sample,
    verdicts,
)
from support.kernels import kernel

ROWS, COLS = RAGGED
LANGUAGES = ("assembly", "custom", "generic")


def quotient(a, b):
    return math.trunc(Fraction(a, b)) if isinstance(a, int) else a / b


def remainder(a, b):
    return a - math.floor(Fraction(a) / Fraction(b)) * b


def modulus(a, b):
    return a - math.trunc(Fraction(a) / Fraction(b)) * b


def leaky(a, b):
    return a if a > 0 else a * b


def cases(table):
    """A row is `mnemonics: (formula, "target type, ...")`."""
    return [
        pytest.param(name, formula, *where.split(), id=f"{name} {where}")
        for names, (formula, places) in table.items()
        for name in names.split()
        for where in places.split(", ")
    ]


USUAL = "a3 f32, a3 i16, a5 bf16, a5 ui32"
FLOATS = "a3 f32, a5 f16"
BITS = "a3 i16, a5 ui8"
BINARY = {
    "tadd tadds": (operator.add, USUAL + ", a5 i64"),
    "tsub tsubs": (operator.sub, USUAL),
    "tmul tmuls": (operator.mul, USUAL),
    "tmax tmaxs": (max, USUAL),
    "tmin tmins": (min, USUAL),
    "tdiv": (quotient, FLOATS + ", a5 i32"),
    "tdivs": (quotient, FLOATS + ", a3 i32, a3 i16, a5 i64"),
    "trem trems": (remainder, "a3 f32, a3 i32, a5 i16"),
    "tfmod tfmods": (modulus, "a3 f32, a5 i32"),
    "tand tands": (operator.and_, BITS),
    "tor tors": (operator.or_, BITS),
    "txor txors": (operator.xor, BITS),
    "tprelu tlrelu": (leaky, FLOATS),
    "taddrelu": (lambda a, b: max(a + b, 0), "a3 f16, a3 i16"),
    "tsubrelu": (lambda a, b: max(a - b, 0), FLOATS),
}
BY_A_COUNT = {
    "tshl tshls": (operator.lshift, "a3 i16, a5 ui8, a5 i64"),
    "tshr tshrs": (operator.rshift, "a3 i32, a5 ui8, a5 i8"),
    "tpow tpows": (operator.pow, "a3 f32, a3 i32, a5 f32"),
}


@pytest.mark.parametrize(("name", "formula", "arch", "dtype"), cases({**BINARY, **BY_A_COUNT}))
def test_two_sources(name, formula, arch, dtype):
    a, b = Tile(sample(dtype)), Tile(sample(dtype, seed=1))
    if name[:4] in ("tshl", "tshr", "tpow"):
        b = Tile(sample("i8", low=1, high=6).astype(b.values.dtype))
    valid = (ROWS, 50) if dtype == "i64" else RAGGED
    a, b, dst = a._replace(valid=valid), b._replace(valid=valid), blank(dtype, valid=valid)
    if name.endswith("s") or name == "tlrelu":
        assert_holds(run(arch, name, ("a", 3), a=a, dst=dst), each(lambda x: formula(x, 3), a.live))
    else:
        assert_holds(run(arch, name, "ab", a=a, b=b, dst=dst), each(formula, a.live, b.live))


UNARY = {
    "texp": (math.exp, FLOATS),
    "tlog": (math.log, FLOATS),
    "tsqrt": (math.sqrt, FLOATS),
    "trsqrt": (lambda a: a**-0.5, FLOATS),
    "trecip": (lambda a: 1 / a, FLOATS),
    "tabs": (abs, FLOATS + ", a5 i8"),
    "tneg": (operator.neg, "a3 f32, a3 i32, a5 bf16"),
    "tnot": (operator.invert, BITS),
    "trelu": (lambda a: max(a, 0), FLOATS + ", a3 i32"),
}


@pytest.mark.parametrize(("name", "formula", "arch", "dtype"), cases(UNARY))
def test_one_source(name, formula, arch, dtype):
    a = Tile(sample(dtype, low=0 if name in ("tlog", "tsqrt", "trsqrt") else -9))
    assert_holds(run(arch, name, "a", a=a, dst=blank(dtype)), each(formula, a.live))


THREE_SOURCES = {
    "taddc": ("cpu", "abc", lambda a, b, c, old: a + b + c),
    "tsubc": ("cpu", "abc", lambda a, b, c, old: a - b + c),
    "taddsc": ("cpu", ("a", 2.5, "c"), lambda a, b, c, old: a + 2.5 + c),
    "tsubsc": ("cpu", ("a", 2.5, "c"), lambda a, b, c, old: a - 2.5 + c),
    "taxpy": ("a3", ("a", 2.5), lambda a, b, c, old: old + a * 2.5),
    "tmuladddst": ("a3", "ab", lambda a, b, c, old: a * b + old),
    "tfusedmuladd": ("a5", "ab", lambda a, b, c, old: a * old + b),
    "tfusedmuladdrelu": ("a5", "ab", lambda a, b, c, old: max(a * old + b, 0)),
}


@pytest.mark.parametrize("name", THREE_SOURCES)
def test_three_sources(name):
    arch, ins, formula = THREE_SOURCES[name]
    tiles = {letter: Tile(sample("f32", seed=seed)) for seed, letter in enumerate("abc")}
    want = each(formula, *(tile.live for tile in tiles.values()), UNTOUCHED)
    assert_holds(run(arch, name, ins, dst=blank("f32"), **tiles), want)


def test_taxpy_adds_f16_into_f32_but_not_the_reverse():
    a = Tile(sample("f16"))
    assert_holds(run("a3", "taxpy", ("a", 0.5), a=a, dst=blank("f32")), UNTOUCHED + a.live / 2)
    assert faults("a3", "taxpy", ("a", 0.5), a=Tile(sample("f32")), dst=blank("f16")) == ["error dtype"]


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(
    ("name", "ins", "order", "formula"),
    [
        ("tsub", ("a", "b"), None, operator.sub),
        ("tabs", ("a",), None, lambda a, b: abs(a)),
        ("tsubs", ("a", 1.5), None, lambda a, b: a - 1.5),
        ("tdivs", ("a", 4.0), None, lambda a, b: a / 4),
        ("tdivs", (4.0, "a"), None, lambda a, b: 4 / a),
        ("trem", ("a", "b", "tmp"), None, remainder),
        ("tpows", ("a", 2.0, "tmp"), (0, 1, 3, 2), lambda a, b: a * a),
        ("trsqrt", ("b", "tmp"), (0, 2, 1), lambda a, b: b**-0.5),
        ("tmov", ("b",), None, lambda a, b: b),
        ("texpands", (1.5,), None, lambda a, b: 1.5),
    ],
)
def test_operand_shapes_in_each_language(language, name, ins, order, formula):
    a, b = Tile(sample("f32")), Tile(sample("f32", low=0, seed=1))
    got = run("a3", name, ins, language=language, order=order, a=a, b=b, tmp=blank("f32"), dst=blank("f32"))
    assert_holds(got, each(formula, a.live, b.live))


def test_a_scalar_is_first_converted_to_the_element_type():
    a = Tile(np.full(SHAPE, 2048, np.float16))
    assert run("a3", "tsubs", ("a", 2049.0), a=a, dst=blank("f16"))[0, 0] == 0


@pytest.mark.parametrize(
    ("arch", "name", "dtype", "a", "b", "want"),
    [
        ("a3", "tdivs", "i32", 2**24 + 1, 1, 2**24 + 1),
        ("a3", "tdivs", "i16", -9887, 3, -3295),
        ("a3", "trems trem", "i32", -7, 3, 2),
        ("a3", "trems trem", "i32", 2**24 + 1, 2, 0),
        ("a5", "trems trem", "i32", 2**24 + 1, 2, 1),
        ("a5", "trems trem", "i64", -7, 3, -1),
        ("a5", "trems trem", "i64", 7, -3, 1),
        ("a5", "trems trem tdivs tdiv", "i64", -7, 0, 0),
        ("a5", "trems trem tdivs tdiv", "ui64", 7, 0, 0),
        ("a5", "tdivs tdiv", "i64", -(2**63), -1, -(2**63)),
        ("a5", "tdivs tdiv", "ui64", 2**64 - 1, 3, (2**64 - 1) // 3),
        ("a5", "tshls tshl", "i64", 3, 65, 6),
        ("a5", "tshrs tshr", "i64", -8, 64, -8),
        ("a5", "tshrs tshr", "i64", -8, -1, -1),
        ("a5", "tshrs tshr", "ui64", 2**63, 127, 1),
    ],
)
def test_integer_edges(arch, name, dtype, a, b, want):
    first, second, dst = (blank(dtype, (1, 16), None) for _ in range(3))
    first.values[:], second.values[:] = a, b
    for mnemonic in name.split():
        ins = ("a", b) if mnemonic.endswith("s") else "ab"
        assert run(arch, mnemonic, ins, a=first, b=second, dst=dst)[0, 0] == want


def test_a3_divides_in_place_by_the_reciprocal():
    values = np.arange(1, 32 * 96 + 1, dtype=np.float32).reshape(SHAPE)
    by_reciprocal, divided = values * (np.float32(1) / np.float32(7)), values / np.float32(7)
    assert (by_reciprocal != divided).any()
    for arch, want in (("a3", by_reciprocal), ("a5", divided)):
        np.testing.assert_array_equal(run(arch, "tdivs", ("a", 7.0), "a", a=Tile(values, None)), want)


def test_negative_integer_powers_truncate():
    a = Tile(sample("i32", low=-2, high=2))
    assert_holds(run("a5", "tpows", ("a", -3), a=a, dst=blank("i32")), each(lambda x: int(x**-3), a.live))


def copied(arch):
    """A valid region for routines that copy. On a3 they write past ragged rows."""
    return (ROWS, SHAPE[1]) if arch == "a3" else RAGGED


PARTIAL = {
    f"tpart{name}": (formula, "a3 f32, a5 i16")
    for name, formula in {"add": operator.add, "mul": operator.mul, "max": max, "min": min}.items()
}


@pytest.mark.parametrize("smaller", "ab")
@pytest.mark.parametrize(("name", "formula", "arch", "dtype"), cases(PARTIAL))
def test_partial(name, formula, arch, dtype, smaller):
    whole, part = Tile(sample(dtype), copied(arch)), Tile(sample(dtype, seed=1), (3, 40))
    want = whole.live
    want[:3, :40] = each(formula, want[:3, :40], part.live)
    a, b = (part, whole) if smaller == "a" else (whole, part)
    assert_holds(run(arch, name, "ab", a=a, b=b, dst=blank(dtype, valid=copied(arch))), want)


@pytest.mark.parametrize(
    ("arch", "tie", "language"),
    [("a3", 1, "assembly"), ("a5", 1, "custom"), ("a5", 1, "generic"), ("cpu", 2, "assembly")],
)
@pytest.mark.parametrize(("name", "best"), [("tpartargmax", max), ("tpartargmin", min)])
def test_partial_with_index(name, best, arch, tie, language):
    valid = copied(arch)
    a, b = Tile(sample("f32", high=1, low=0), valid), Tile(sample("f32", high=1, low=0, seed=1), (3, 40))
    i, j = Tile(np.full(SHAPE, 1, np.int32), valid), Tile(np.full(SHAPE, 2, np.int32), (3, 40))
    tiles = {"a": a, "b": b, "i": i, "j": j, "v": blank("f32", valid=valid), "w": blank("i32", valid=valid)}
    values, indices = run(arch, name, "abij", "vw", language=language, **tiles)
    want, winner = a.live, i.live
    winner[:3, :40] = each(lambda x, y: tie if x == y else 1 if best(x, y) == x else 2, want[:3, :40], b.live)
    want[:3, :40] = each(best, want[:3, :40], b.live)
    assert_holds(values, want)
    assert_holds(indices, winner)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("arch", "dtype"), [("a3", "i32"), ("a5", "i16")])
@pytest.mark.parametrize(("attrs", "step"), [("", 1), ("{descending = true}", -1)])
def test_tci(language, arch, dtype, attrs, step):
    got = run(arch, "tci", (10,), attrs=attrs, language=language, dst=blank(dtype, (1, 96), (1, COLS)))
    assert_holds(got, [[10 + step * j for j in range(COLS)]])


@pytest.mark.parametrize("diagonal", [-2, 0, 3])
@pytest.mark.parametrize(("arch", "upper", "keeps"), [("a3", 0, operator.le), ("a5", 1, operator.ge)])
def test_ttri(diagonal, arch, upper, keeps):
    got = run(arch, "ttri", (diagonal,), attrs=f"{{upperOrLower = {upper}}}", dst=blank("f16"))
    assert_holds(got, [[keeps(j, i + diagonal) for j in range(COLS)] for i in range(ROWS)])


def bits_of(mask):
    data = mask.view(np.uint8)
    return np.array([[int(data[i, j // 8]) >> j % 8 & 1 for j in range(COLS)] for i in range(ROWS)])


@pytest.mark.parametrize("mode", ["eq", "ne", "lt", "le", "gt", "ge"])
@pytest.mark.parametrize(
    ("arch", "dtype", "mask", "language"),
    [("a3", "f32", "ui8", "custom"), ("a5", "i16", "i8", "generic"), ("a5", "f16", "ui32", "assembly")],
)
def test_comparisons(mode, arch, dtype, mask, language):
    a, b = Tile(sample(dtype, low=0, high=2)), Tile(sample(dtype, low=0, high=2, seed=1))
    dst = blank(mask, (32, 32), (ROWS, 3 if mask == "ui32" else 10))
    for name, second, other in (("tcmp", "b", b.live), ("tcmps", 1, 1)):
        got = run(
            arch,
            name,
            ("a", second),
            attrs=f"{{cmpMode = #pto<cmp {mode}>}}" if language != "assembly" else f"{{cmpMode = {mode}}}",
            language=language,
            a=a,
            b=b,
            dst=dst,
        )
        np.testing.assert_array_equal(bits_of(got), each(getattr(operator, mode), a.live, other).astype(int))
        assert (got[ROWS:] == UNTOUCHED).all()


def test_a3_cannot_order_i32():
    tiles = {"a": Tile(sample("i32")), "dst": blank("ui8")}
    found = [faults("a3", "tcmps", ("a", 1), attrs=f"{{cmpMode = {mode}}}", **tiles) for mode in ("lt", "ne")]
    assert found == [["error dtype"], []]


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("arch", "dtype"), [("a3", "f32"), ("a5", "i8")])
def test_selection(language, arch, dtype):
    mask = Tile(sample("ui8", (32, 32), high=255), (ROWS, 10))
    a, b = Tile(sample(dtype)), Tile(sample(dtype, seed=1))
    tiles = {"mask": mask, "a": a, "b": b, "tmp": blank(dtype), "dst": blank(dtype)}
    for name, ins, other in (("tsel", ("mask", "a", "b", "tmp"), b.live), ("tsels", ("mask", "a", "tmp", 5), 5)):
        assert_holds(run(arch, name, ins, language=language, **tiles), np.where(bits_of(mask.values), a.live, other))


@pytest.mark.parametrize("language", LANGUAGES[:2])
@pytest.mark.parametrize(
    ("dtype", "pad", "value"),
    [("f32", "max", np.inf), ("bf16", "min", -np.inf), ("i16", "min", -32768), ("ui8", "max", 255), ("f16", "zero", 0)],
)
def test_tfillpad_fills_all_of_a_larger_tile(language, dtype, pad, value):
    src, dst = Tile(sample(dtype)), blank(dtype, (40, 128), (40, 2), pad)
    want = np.full(dst.values.shape, value, dst.values.dtype)
    want[:ROWS, :COLS] = src.live
    np.testing.assert_array_equal(run("a3", "tfillpad", ("src",), language=language, src=src, dst=dst), want)


@pytest.mark.parametrize(("arch", "rows"), [("cpu", SHAPE[0]), ("a5", ROWS)])
def test_tfillpad_in_place_stops_at_the_valid_rows_on_a_chip(arch, rows):
    src = Tile(sample("f32"), pad="zero")
    want = src.values.copy()
    want[:rows] = np.pad(src.live, ((0, rows - ROWS), (0, SHAPE[1] - COLS)))
    np.testing.assert_array_equal(run(arch, "tfillpad", "a", "a", a=src), want)


@pytest.mark.parametrize(
    ("src", "dst", "want"),
    [
        ("vec", "vec f32[16, 16]", "shape"),
        ("mat", "mat f32[16, 16] {pad = max}", "shape"),
        ("mat", "vec f32[16, 16] {pad = max}", "space"),
    ],
)
def test_padding_that_cannot_be_done(src, dst, want):
    text = f".arg a : !pto.tile<{src}, 16x16xf32>\n.tile d : {dst}\nd = tfillpad a"
    assert verdicts(text, "a3") == [f"error {want}"]


FOLDS = {"sum": sum, "max": max, "min": min, "prod": lambda line: reduce(operator.mul, line)}
PLACES = {"argmax": lambda line: line.index(max(line)), "argmin": lambda line: line.index(min(line))}


@pytest.mark.parametrize(
    ("arch", "dtype", "language"), [("a3", "f32", "assembly"), ("a5", "f16", "custom"), ("a3", "i32", "generic")]
)
@pytest.mark.parametrize("fold", [*FOLDS, *PLACES])
def test_reductions(arch, dtype, language, fold):
    dtype = "f32" if fold in PLACES and dtype == "i32" else dtype
    values = np.sign(sample(dtype)) * np.where(np.arange(96) % 16, 1, 2) if fold == "prod" else sample(dtype)
    src = Tile(values.astype(sample(dtype).dtype))
    formula, kind = {**FOLDS, **PLACES}[fold], "i32" if fold in PLACES else dtype
    by_row = [[formula(list(line))] for line in src.live]
    for shape in ((32, 1), (32, 16)):
        dst = blank(kind, shape, (ROWS, 1))
        got = run(arch, f"trow{fold}", ("src", "tmp"), language=language, src=src, tmp=blank(dtype), dst=dst)
        assert_holds(got, by_row)
    src = src._replace(valid=copied(arch))
    got = run(arch, f"tcol{fold}", ("src",), language=language, src=src, dst=blank(kind, (2, 96), (1, src.valid[1])))
    assert_holds(got, [[formula(list(line)) for line in src.live.T]])


@pytest.mark.parametrize(("arch", "dtype"), [("a3", "f32"), ("a5", "bf16"), ("a5", "i64")])
def test_expansions(arch, dtype):
    valid = (ROWS, 56)
    tile, column = Tile(sample(dtype), valid), Tile(sample(dtype, (32, 1)), (ROWS, 1))
    for name, src, part in (
        ("trowexpand", tile, np.s_[:, :1]),
        ("trowexpand", column, np.s_[:]),
        ("tcolexpand", tile, np.s_[:1]),
    ):
        assert_holds(run(arch, name, "a", a=src, dst=blank(dtype, valid=valid)), np.broadcast_to(src.live[part], valid))


BROADCASTS = {
    "add": (operator.add, "a3 f32, a5 i16"),
    "sub": (operator.sub, "a3 i32, a5 bf16"),
    "mul": (operator.mul, "a3 f16, a5 i32"),
    "max": (max, "a3 f32, a5 i8"),
    "min": (min, "a3 i16, a5 f32"),
    "div": (quotient, "a3 f32, a5 i32"),
    "expdif": (lambda a, b: math.exp(a - b), FLOATS),
}


@pytest.mark.parametrize(("name", "formula", "arch", "dtype"), cases(BROADCASTS))
def test_broadcasts(name, formula, arch, dtype):
    a, dst = Tile(sample(dtype, low=-4, high=4)), blank(dtype)
    block = 32 // a.values.itemsize
    column, blocks, row = (
        Tile(sample(dtype, shape, -4, 4, seed=1), valid)
        for shape, valid in (((32, 1), (ROWS, 1)), ((32, block), (ROWS, block)), ((1, 96), (1, COLS)))
    )
    for v, spread in ((column, column.live), (blocks, blocks.live[:, np.arange(COLS) % block])):
        assert_holds(run(arch, f"trowexpand{name}", "av", a=a, v=v, dst=dst), each(formula, a.live, spread))
        reversed_order = run(arch, f"trowexpand{name}", "va", language="custom", a=a, v=v, dst=dst)
        assert_holds(reversed_order, each(formula, spread, a.live))
    assert_holds(run(arch, f"tcolexpand{name}", "av", a=a, v=row, dst=dst), each(formula, a.live, row.live))


@pytest.mark.parametrize(("ins", "sign"), [("av", 1), ("va", -1)])
def test_a_block_for_each_row_may_be_wider_than_the_destination(ins, sign):
    a, v = Tile(sample("f32"), (4, 5)), Tile(sample("f32", (32, 8), seed=1), (4, 8))
    got = run("a3", "trowexpandsub", ins, a=a, v=v, dst=blank("f32", valid=(4, 5)))
    assert_holds(got, sign * (a.live - v.live[:, :5]))


def test_the_full_source_decides_an_inferred_destination():
    a = sample("f32", (8, 16))
    result = kernel(".arg x : in f32[8, 16]\na = tload x\nv = trowmax a\nd = trowexpandsub v, a", arch="a3").run(x=a)
    np.testing.assert_array_equal(result["d"], a.max(1, keepdims=True) - a)


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("arch", "dtype"), [("a3", "f32"), ("a5", "i8")])
def test_ttrans_and_tconcat(language, arch, dtype):
    a, b, tmp = Tile(sample(dtype)), Tile(sample(dtype, seed=1), (ROWS, 11)), blank(dtype)
    got = run(arch, "ttrans", ("a", "tmp"), language=language, a=a, tmp=tmp, dst=blank(dtype, (96, 32), (COLS, ROWS)))
    assert_holds(got, a.live.T)
    got = run(arch, "tconcat", "ab", language=language, a=a, b=b, dst=blank(dtype, valid=(ROWS, COLS + 11)))
    assert_holds(got, [[*left, *right] for left, right in zip(a.live, b.live)])


def test_single_elements_count_the_pitch():
    x = sample("f32", (4, 5))
    text = """
        .arg x : in f32[4, 5]
        .arg y : out f32[4, 5]
        .arg z : out f32[2]
        .tile t : vec f32[4, 8] {valid = [4, 5]}
        t = tload x
        v = tgetval t, 10
        t = tsetval 25, v
        tstore t, y
        store_scalar v, z[0]
        w = load_scalar x[3, 4]
        store_scalar w, z[1]
    """
    result, want = kernel(text, arch="a3").run(x=x), x.copy()
    want[3, 1] = x[1, 2]
    np.testing.assert_array_equal(result["y"], want)
    assert list(result["z"]) == [x[1, 2], x[3, 4]]
    for outside in (-1, 32):
        assert "error bounds" in verdicts(text.replace("t, 10", f"t, {outside}"), "a3")


@pytest.mark.parametrize(
    ("arch", "name", "cols", "want"),
    [
        ("a3", "trowmax", 64, []),
        ("a3", "trowmax", 65, ["error overlap"]),
        ("a5", "trowmax", 65, []),
        ("a5", "trsqrt", 1, []),
    ],
)
def test_a_source_as_its_own_scratch(arch, name, cols, want):
    assert faults(arch, name, "aa", a=Tile(sample("f32"), (4, cols)), dst=blank("f32", valid=(4, 1))) == want


@pytest.mark.parametrize(("address", "want"), [(0, []), (256, ["error overlap"])])
def test_a_column_fold_may_write_its_first_row(address, want):
    text = f"""
        .arg a : !pto.tile<8x64xf32>
        .tile d : vec f32[1, 64]
        tassign a, 0
        tassign d, {address}
        d = tcolmax a
    """
    assert verdicts(text, "a3") == want


@pytest.mark.parametrize(
    ("arch", "name", "a", "b", "want"),
    [
        ("a3", "tadd", Tile(sample("bf16")), Tile(sample("bf16")), "error dtype"),
        ("a5", "tmul", Tile(sample("i8")), Tile(sample("i8")), "error dtype"),
        ("a5", "taddrelu", Tile(sample("f32")), Tile(sample("f32")), "error dtype"),
        ("cpu", "txor", Tile(sample("f32")), Tile(sample("f32")), "error dtype"),
        ("a3", "tadd", Tile(sample("f32")), Tile(sample("f16")), "error dtype"),
        ("a3", "tadd", Tile(sample("f32")), Tile(sample("f32"), (4, COLS)), "error shape"),
        ("a3", "tadd", Tile(sample("f32")), Tile(sample("f32"), (ROWS, COLS - 1)), "warning shape"),
        ("a3", "tpartadd", Tile(sample("f32"), (2, COLS)), Tile(sample("f32"), (ROWS, 8)), "error shape"),
        ("a3", "trowexpandadd", Tile(sample("f32")), Tile(sample("f32"), (ROWS, 3)), "error shape"),
    ],
)
def test_operands_that_do_not_fit(arch, name, a, b, want):
    assert faults(arch, name, "ab", a=a, b=b, dst=blank(a.dtype)) == [want]


def test_an_empty_valid_region_does_nothing():
    got = run("a3", "tadd", "aa", a=Tile(sample("f32"), (0, COLS)), dst=blank("f32", valid=(0, COLS)))
    assert (got == UNTOUCHED).all()


@pytest.mark.parametrize("stated", ["", ": vec f32[8, 8]"])
@pytest.mark.parametrize("sources", ["small, large", "large, small"])
@pytest.mark.parametrize("small", ["[4, 8]", "[8, 8]\nset_validshape small, 4, 8"])
def test_an_inferred_partial_result_covers_both_sources(small, sources, stated):
    text = f""".arg y : out f32[8, 8]
        small = texpands 1 : vec f32{small}
        large = texpands 2 : vec f32[8, 8]
        both = tpartadd {sources} {stated}
        tstore both, y"""
    assert kernel(text).run()["y"][:, 0].tolist() == [3] * 4 + [2] * 4


def test_a_partial_result_follows_sources_that_were_resized():
    text = """.arg y : out f32[8, 8]
        total = texpands 1 : vec f32[8, 8]
        small = texpands 1 : vec f32[4, 8]
        total = tadds small, 0
        large = texpands 2 : vec f32[8, 8]
        both = tpartadd total, large
        both = tpartadd both, small
        tstore both, y"""
    assert kernel(text).run()["y"][:, 0].tolist() == [4] * 4 + [2] * 4
