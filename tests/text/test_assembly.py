"""The assembly language: lines, names, expressions, directives and macros."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import codes, findings, kernel

import ptoasm
from ptoasm import PtoError, UsageError

ROW = np.arange(1, 9, dtype=np.float32).reshape(1, 8)
ROWS = ".arg x : in f32[1, 8]\n.arg y : out f32[1, 8]\n"


def value(expression, before="", dtype="i64", **arguments):
    text = f".arg result : out {dtype}[1]\n{before}\nlet result[0] = {expression}"
    return kernel(text).run(arguments)["result"].item()


def test_a_double_buffered_kernel_with_a_short_last_block():
    text = """
    # y = relu(alpha * x)
    .kernel scale_relu
    .arch a3
    .const ROWS = 200
    .const COLS = 64
    .const BLOCK = 32
    .cores 2
    .arg x     : in  f32[ROWS, COLS]
    .arg y     : out f32[ROWS, COLS]
    .arg alpha : f32 = 0.5
    .tile t[2] : vec f32[BLOCK, COLS]
    tassign t[0], 0x0
    tassign t[1], sizeof(t[0])
    .macro sync(from, to, id) {
        set_flag  from, to, id
        wait_flag from, to, id
    }
    set_flag MTE3, MTE2, 0
    set_flag MTE3, MTE2, 1
    let slot = 0
    for row in block_idx * BLOCK .. ROWS step block_num * BLOCK {
        set_validshape t[slot], min(BLOCK, ROWS - row), COLS
        wait_flag MTE3, MTE2, slot
        t[slot] = tload x[row, 0]
        sync(MTE2, V, 0)
        t[slot] = tmuls t[slot], alpha
        barrier V
        t[slot] = trelu t[slot]
        sync(V, MTE3, 0)
        tstore t[slot], y[row, 0]
        set_flag MTE3, MTE2, slot
        let slot = 1 - slot
    }
    wait_flag MTE3, MTE2, 0
    wait_flag MTE3, MTE2, 1
    """
    x = np.random.default_rng(0).standard_normal((200, 64), np.float32)
    assert codes(text) == []
    assert np.array_equal(kernel(text).run(x=x)["y"], np.maximum(x * np.float32(0.5), 0))
    assert np.array_equal(kernel(text, defines={"ROWS": 33}).run(x=x[:33], alpha=2)["y"], np.maximum(x[:33] * 2, 0))
    assert "race" in codes(text.replace("sync(V, MTE3, 0)", ""))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + 2 * 3 - 4", 3),
        ("10 - 3 - 2", 5),
        ("-7 / 2", -3),
        ("-7 % 2", -1),
        ("7 %-2", 1),
        ("n%4", 3),
        ("%n %4", 3),
        ("n %n", 0),
        ("n % %n", 0),
        ("(n) %4", 3),
        ("1 << 2 + 1", 8),
        ("6 & 3 | 8 ^ 1", 11),
        ("n & 1 == 1", 1),
        ("~n", -8),
        ("- -n", 7),
        ("not n == 7 or n > 3 and n <= 7", 1),
        ("n > 9 and 1 / (n - 7) > 0", 0),
        ("n>>1>=3", 1),
        ("n<-1", 0),
        ("0x8000 + 0X10", 0x8010),
        ("32KiB + 1MiB", 32 * 1024 + (1 << 20)),
        ("1_000", 1000),
        ("min(n, 3, 5) + max(n, 3) + abs(-n)", 17),
        ("ceil_div(n, 2) + align_up(n, 16)", 20),
        ("int(2.9) + int(-2.9) + int(float(n) / 2)", 3),
        ("sizeof(f16) + sizeof(f32[2, 8]) + sizeof(vec f16[16, 16])", 2 + 64 + 512),
        ("sizeof(!pto.tile<16x16xf32>)", 1024),
        ("block_idx + block_num", 1),
        ("select(n > 5, 1, 2)", 1),
        ("i8(n * 32)", -32),
        ("ui8(-n)", 249),
        ("bitcast(f32(n), i32)", 0x40E00000),
        ("(1 +\n  2  # two\n) * 3", 9),
    ],
)
def test_integer_expressions(expression, expected):
    assert value(expression, ".arg n : i32 = 7") == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("1.5", 1.5), ("1e-6", 1e-6), ("-inf", -np.inf), ("sqrt(16)", 4), ("1 / 2", 0), ("1.0 / 2", 0.5), (".5e1", 5)],
)
def test_float_expressions(expression, expected):
    assert value(expression, dtype="f32") == np.float32(expected)


@given(st.integers(-99, 99), st.integers(-9, 9).filter(bool))
def test_division_truncates_whether_it_is_folded_or_run(a, b):
    quotient = int(a / b)
    expected = quotient * 1000 + a - quotient * b
    assert value(f"{a} / {b} * 1000 + {a} % {b}") == expected
    assert value("a / b * 1000 + a % b", ".arg a : i32; .arg b : i32", a=a, b=b) == expected


@pytest.mark.parametrize(
    "name",
    re.findall(
        r"\S+",
        """
        M V S out acc left right vec step in offset strides dn nz f32 min tadd inf block_idx ALL auto format
        order %0 %for %do größe %"a-b"
    """,
    ),
)
def test_position_decides_what_a_name_is(name):
    as_tile = f"{ROWS}.tile {name} : vec f32[1, 8]\n{name} = tload x\n{name} = tadd {name}, {name}\ntstore {name}, y"
    assert np.array_equal(kernel(as_tile).run(x=ROW)["y"], 2 * ROW)
    as_constant = f"""
    .const {name} = 2
    .arg y : out f32[{name}, 8]
    .view v : f32[{name}] = y offset {name} strides [{name}]
    set_flag M, V, {name}; wait_flag M, V, {name}
    let total = 0
    for i in {name} .. {name} * 4 step {name} {{ let total = total + min(i, {name}) }}
    let v[1] = total
    """
    assert kernel(as_constant).run()["y"][0, 4] == 6
    as_tensor = f".arg {name} : inout f32[1, 8]\nt = tload {name}\nt = tneg t\ntstore t, {name}[0, 0]"
    key = name.strip('%"')
    assert np.array_equal(kernel(as_tensor).run({key: ROW})[key], -ROW)


def test_case_comments_and_semicolons():
    text = """
    .ARCH A3  // the chip
    .arg %x : IN F32[1,
                     8];
    .arg y : out f32[1, 8]  # the result
    .tile a : VEC F32[1, 8]; .tile A : vec f32[1, 8]
    %a = TLOAD x;
    SET_FLAG PIPE_MTE2, PIPE_V, EVENT_ID1
    pto.wait_flag mte2, v, 1
    A = pto.tadds a, 1
    pipe_barrier PIPE_ALL
    TSTORE %A, %y
    """
    assert codes(text) == []
    assert np.array_equal(kernel(text).run(x=ROW)["y"], ROW + 1)
    assert np.array_equal(kernel(text.replace("\n", "\r\n")).run(x=ROW)["y"], ROW + 1)


@pytest.mark.parametrize("mnemonic", ["TMATMUL_ACC", "tmatmul.acc", "pto.tmatmul.acc"])
def test_spellings_of_a_mnemonic(mnemonic):
    text = f"""
    .arg x : in f32[16, 16]
    .arg out : out f32[16, 16]
    left = tload x : left f32[16, 16]
    right = tload x : right f32[16, 16]
    acc = tmatmul left, right
    acc = {mnemonic} acc, left, right
    tstore acc, out
    """
    x = np.arange(256, dtype=np.float32).reshape(16, 16) % 5
    assert np.array_equal(kernel(text).run(x=x)["out"], 2 * x @ x)


def test_the_manuals_spellings():
    text = """
    .arg %a : !pto.tile<16x16xf32>;
    .arg %b : !pto.tile<16x16xf32>;
    .const %c0 = 0 : index;
    .const %half = 0.5 : f32;
    pto.tassign %a, @tile(0x1000)
    %0 = tadd %a, %b : (!pto.tile<16x16xf32>, !pto.tile<16x16xf32>) -> !pto.tile<16x16xf32>
    %1 = tmuls %0, %half : (!pto.tile<16x16xf32>, f32) -> !pto.tile<16x16xf32>
    %2 = tcvt %1 {rmode = #pto.round_mode<CAST_RINT>} : !pto.tile<16x16xf32> -> !pto.tile<16x16xi32>
    %3 = tcvt %1 {rmode = FLOOR} : vec i32[16, 16]
    %gt = tcmp %a, %b {cmpMode = #pto.cmp<GT>}
    %max = tsel %gt, %a, %b
    %part = textract %a[%c0, 8] : !pto.tile<16x8xf32>
    """
    a = np.arange(256, dtype=np.float32).reshape(16, 16)
    result = kernel(text).run(a=a, b=a.T)
    assert np.array_equal(result["2"], np.rint((a + a.T) / 2))
    assert np.array_equal(result["3"], (a + a.T) // 2)
    assert np.array_equal(result["max"], np.maximum(a, a.T))
    assert np.array_equal(result["part"], a[:, 8:])
    assert result.tiles["a"].address == 0x1000


def test_constants_follow_a_define_and_assertions_refuse_it():
    text = '.const N = 8\n.const TWICE = 2 * N\n.assert N % 8 == 0, "N must be a multiple of 8"'
    assert kernel(text, defines={"N": 16}).constants == {"N": 16, "TWICE": 32}
    (found,) = findings(text, defines={"N": 3})
    assert (found.code, found.message, found.label) == ("assert", "N must be a multiple of 8", "N = 3")


@pytest.mark.parametrize(("name", "help"), [("M", "`N`"), ("alpha", "--arg alpha")])
def test_a_define_must_name_a_constant(name, help):
    with pytest.raises(UsageError) as failure:
        kernel(".const N = 8\n.arg alpha : f32", defines={name: 1})
    assert help in failure.value.diagnostics[0].help


def test_defaults():
    program = kernel("").program
    assert (program.name, program.target.name, program.cores, program.l0_slot) == ("kernel", "cpu", 1, 32768)
    assert not program.manual
    assert kernel("set_flag V, S, 0; wait_flag V, S, 0").program.manual
    assert not kernel(".sync auto\nset_flag V, S, 0").program.manual
    assert {str(core) for core in kernel(".sync manual cube").program.manual} == {"cube"}


def test_block_num_is_a_constant_where_one_is_needed():
    assert kernel(".cores 3\n.arg y : out i32[block_num]\nlet y[block_idx] = 1").arguments["y"].shape == (3,)


def test_transposed_open_and_strided_tensors():
    text = """
    .arg x : in f32[8, 16] dn
    .arg flat : in f32[?]
    .arg y : out f32[2, 8, 16]
    .arg n : out i32[3]
    .tile t : vec f32[8, 16] {layout = dn}
    .view stored : f32[16, 8] = x
    .view odd : f32[2, 8] = flat offset 8 strides [16, 1]
    .view rest : f32[?] = flat offset 30
    t = tload x
    u = tload stored
    v = ttrans u
    tstore v, y[1, 0, 0]
    w = tload odd
    tstore w, y[0, 6, 8]
    let n[0] = len(flat); let n[1] = len(rest); let n[2] = rest[1]
    """
    x, flat = np.arange(128, dtype=np.float32).reshape(8, 16), np.arange(32, dtype=np.float32)
    result = kernel(text).run(x=x, flat=flat)
    assert np.array_equal(result["t"], x)
    assert np.array_equal(result["y"][1], x)
    assert np.array_equal(result["y"][0, 6:, 8:], flat.reshape(4, 8)[1::2])
    assert result["n"].tolist() == [32, 2, 31]


@pytest.mark.parametrize("part", ["1, 0:4, 8:", "1, :, 8:16", "n, 0 +: 4, 8 * n +: 8", "n : n + 1, :4, 8:"])
def test_a_slice_is_moved_whole(part):
    text = f".arg x : in f32[2, 4, 16]\n.arg n : i32 = 1\nt = tload x[{part}] : vec f32[4, 8]"
    x = np.arange(128, dtype=np.float32).reshape(2, 4, 16)
    assert np.array_equal(kernel(text).run(x=x)["t"], x[1, :, 8:])
    assert codes(text.replace("f32[4, 8]", "f32[2, 8]")) == ["shape"]


def test_tile_options_and_default_layouts():
    text = """
    .arch a3
    .tile a : mat f16[16, 64]
    .tile b : vec f32[16, 1]
    .tile c : mat f16[16, 64] {layout = zn, pad = zero, valid = [16, 40]}
    d = texpands 0 : vec f32[8, 8] {valid = [2, 8], pad = min}
    """
    a, b, c, d = (statement.var.type for statement in kernel(text).program.body[:4])
    assert (a.layout, b.layout, c.layout, c.pad, c.valid_cols) == ("nz", "dn", "zn", "zero", 40)
    assert (d.valid_rows, d.pad) == (2, "min")


def test_a_tile_with_an_address_is_new_each_time():
    loop = """
    for i in 0 .. 2 {{
        .tile t : vec f32[8, 8] {}
        let y[i] = valid_rows(t)
        set_validshape t, 3, 8
    }}
    """
    for tail, expected in (("", [8, 3]), ("@ 0x20 * i", [8, 8]), ("@ auto", [8, 8]), ("{valid = [i + 1, 8]}", [1, 2])):
        assert kernel(".arg y : out i32[2]" + loop.format(tail)).run()["y"].tolist() == expected


def test_control_flow_and_variables():
    before = """
    .arg n : i32
    .array seen : i8[2, 4]
    let s = 0
    for i in n .. 0 step -1 {
        if i == 1 { let s = s + 0.5 } else if i == 2 { let s = s + 10 }
        else { let s = s + 100 }
        let seen[1, i] = 127 + i
    }
    let k = 0
    while k * k < 50 { let k = k + 1 }
    do { let k = k + 1 } while k < 0
    assert (k + 1) * 2 == 20, "k"
    """
    assert value("s + k * 1000 + seen[1, 1] + seen[0, 1]", before, "f32", n=3) == 110.5 + 9000 - 128


def test_variables_hold_tiles_and_tensors():
    text = """
    .arg x : in f32[1, 8]
    .arg even : out f32[1, 8]
    .arg odd : out f32[1, 8]
    a = tload x
    b = tneg a
    let t = a
    let y = even
    for i in 0 .. 2 {
        tstore t, y
        let t = b
        let y = odd
    }
    """
    result = kernel(text).run(x=ROW)
    assert np.array_equal(result["even"], ROW)
    assert np.array_equal(result["odd"], -ROW)


def test_an_inferred_tile_follows_a_valid_region_that_is_computed():
    text = """
    .arg n : i32 = 3
    .arg y : out i32[2]
    a = texpands 1 : vec f32[8, 8] {valid = [n, 8]}
    b = texpands 1 : vec f32[8, 8]
    let t = b
    if n > 0 { let t = a }
    u = tneg a
    v = tneg t
    let y[0] = valid_rows(u); let y[1] = valid_rows(v)
    """
    assert kernel(text).run()["y"].tolist() == [3, 3]


def test_elements_of_tiles_and_tprint():
    result = kernel(ROWS + "t = tload x\nlet t[0, 0] = t[0, 7] + x[0, 1]\ntprint t").run(x=ROW)
    assert result.printed[0].content.tolist() == [[10, 2, 3, 4, 5, 6, 7, 8]]


def test_a_macros_names_are_its_own():
    text = """
    .macro square_plus(dst, src, n) {
        t = tmul src, src
        let i = n
        for k in 0 .. i { t = tadds t, 1 }
        dst = tmov t
    }
    t = tload x
    let i = 5
    for k in 0 .. 1 { square_plus(u, t, k + 2) }
    square_plus(v, u, i - 4)
    v = tadd v, t
    v = tadds v, i
    tstore v, y
    """
    assert np.array_equal(kernel(ROWS + text).run(x=ROW)["y"], (ROW**2 + 2) ** 2 + 1 + ROW + 5)


def test_macro_arguments_are_whole_expressions_types_and_mnemonics():
    text = """
    .macro apply(op, dst, src, space, type, n) {
        .tile dst : space type[1, n * 2]
        dst = op src
    }
    t = tload x
    apply(tneg, u, t, vec, f32, 1 + 3)
    tstore u, y
    """
    assert np.array_equal(kernel(ROWS + text).run(x=ROW)["y"], -ROW)


def test_a_macro_does_not_see_its_callers_names():
    text = ".macro inner() { let a = secret }\n.macro outer() { let secret = 1; inner() }\nouter()"
    (found,) = findings(text)
    assert (found.code, found.span.line, [call.line for call in found.span.callers()]) == ("name", 1, [2, 3])


def test_includes_are_relative_and_read_once(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/size.pto").write_text(".const N = 8")
    (tmp_path / "lib/fill.pto").write_text('.include "size.pto"\n.macro fill(t) { t = texpands N : vec f32[1, N] }')
    (tmp_path / "k.pto").write_text('.include "lib/fill.pto"\n.include "lib/size.pto"\nfill(a)')
    loaded = ptoasm.load(tmp_path / "k.pto", {"N": 16})
    assert (loaded.name, loaded.run()["a"].tolist()) == ("k", [[16] * 16])
    (tmp_path / "lib/size.pto").write_text('.include "../k.pto"')
    with pytest.raises(PtoError, match="includes itself"):
        ptoasm.load(tmp_path / "k.pto")


def test_several_kernels_share_what_is_above_the_first():
    text = """
    .arg y : out i32[1]
    .kernel one
    let y[0] = 1
    .kernel two
    section vector two_aiv { let y[0] = 2 }
    """
    assert [kernel(text, entry=name).run()["y"].item() for name in ("one", "two", "two_aiv")] == [1, 2, 2]
    for entry in (None, "three"):
        with pytest.raises(UsageError):
            kernel(text, entry=entry)


def test_each_kind_of_core_has_its_own_names_and_queues_join_them():
    text = """
    .arch a5
    .arg x : in f16[16, 16]
    .arg y : out f32[16, 16]
    section cube {
        init_queue {to_vector = 0x0, slot_size = 1KiB}
        m = tload x : mat f16[16, 16]
        a = tmov m : left f16[16, 16]
        b = tmov m : right f16[16, 16]
        t = tmatmul a, b
    }
    section vector {
        init_queue {to_vector = 0x0, slot_size = 1KiB}
        t = tpop {split = 1} : vec f32[8, 16]
        m = tneg t : vec f32[8, 16] @ 0x4000
        tfree {split = 1}
        tstore m, y[8 * subblock_idx, 0]
    }
    section cube { tpush t {split = 1} }
    """
    x = (np.arange(256) % 7).astype(np.float16).reshape(16, 16)
    assert np.array_equal(kernel(text).run(x=x)["y"], -(x.astype(np.float32) @ x))


# Each text's last line is wrong. Then come the code, the text that is pointed at, and words of the message or help.
@pytest.mark.parametrize(
    ("text", "code", "place", "words"),
    [
        (".kernal k", "syntax", ".kernal", "`.kernel`"),
        (".arch a4", "name", "a4", "no target"),
        (".arch a3\n.arch a5", "name", ".arch a5", "twice"),
        (".kernel a\n.kernel a", "name", "a", "twice"),
        (".cores 0", "value", "0", "at least 1"),
        (".const A = B", "name", "B", "not defined"),
        (".const A = 1\n.const A = 2", "name", "A", "twice"),
        (".const A = 1 / 0", "value", "1 / 0", "division by zero"),
        (".const A = block_idx", "value", "block_idx", "constant"),
        (".const A = 1 << 64", "value", "1 << 64", "shift"),
        (".const A = 1.5 & 1", "value", "1.5 & 1", "integers"),
        (".const A = __import__(1)", "name", "__import__", "no function"),
        (".const A = 1\nlet A = 2", "name", "A", "constant"),
        (".arg x : f32[4]", "syntax", "f32[4]", "direction"),
        (".arg x : in f33[4]", "name", "f33", "`f32`"),
        (".arg x : in f32[?, 4]", "shape", None, "`.view`"),
        (".arg x : in f32[1, 1, 1, 1, 1, 1]", "shape", None, "at most 5"),
        (".arg n : i8 = 300", "value", "300", "i8"),
        (".arg x : in f32[8]\n.view v : f32[4, 4] = x", "bounds", "v", "has 8"),
        (".arg x : in f32[8, 8]\nt = tload x[0] : vec f32[8, 8]", "shape", "x[0]", "2 dimensions"),
        (".arg x : in f32[8, 8]\nt = tload x[4:2, :] : vec f32[8, 8]", "shape", "x[4:2, :]", "ends before"),
        (".tile t : ub f32[8, 8]", "name", "ub", "no space"),
        (".tile t : vec f32[8]", "shape", "vec f32[8]", "two dimensions"),
        (".tile t : vec f32[8, 8] {layout = zx}", "name", "zx", "no such value"),
        (".tile t : vec f32[8, 8] {layot = nd}", "name", "layot", "`layout`"),
        (".tile t : vec f32[8, 8] @ 0.5", "value", "0.5", "integer"),
        (".tile t[2] : vec f32[8, 8] @ [0, 256, 512]", "syntax", "[0, 256, 512]", "3 addresses"),
        (".tile t[2] : vec f32[8, 8]\nt[2] = texpands 0", "bounds", "t[2]", "2 tiles"),
        (".tile t[2] : vec f32[8, 8]\nu = tneg t", "dtype", "t", "`t[0]`"),
        (".tile t : vec f32[8, 8]\nu = tnge t", "name", "tnge", "`tneg`"),
        (".tile t : vec f32[8, 8]\nu = tadd t", "syntax", None, "dst = tadd a, b"),
        (".tile t : vec f32[8, 8]\nu = tneg t @ 0", "syntax", None, "type"),
        (".tile t : vec f32[8, 8]\nlet v = t\nlet v = 1", "dtype", "v", "holds a tile"),
        ("t = texpands 0", "name", "t", "`.tile t"),
        ("t = tpop", "name", "t", "tile's type"),
        ("init_queue {slot_size = 32}", "syntax", None, "to_vector"),
        ("tfree {split = 3}", "value", "3", "0 to 2"),
        ("set_flag MTE4, V, 0", "name", "MTE4", "no pipe"),
        ("set_flag MTE2, V", "syntax", None, "FROM, TO, ID"),
        ("n = 1", "syntax", "1", "`let`"),
        ("let n = 1\nn = n + 1", "name", "n", "`let`"),
        ("let n = 1\nn = n * 2", "syntax", "*", "`let`"),
        ("let n = 1 < 2 < 3", "syntax", "<", "unexpected"),
        ("let n = (1 + 2", "syntax", "(", "never closed"),
        ("for i in 0 .. 4 step 0 { }", "value", "0", "step"),
        ("for i in 0 .. 4 { let i = 2 }", "name", "i", "counter"),
        ("for i in 0 .. 4 { }\nlet a = i", "name", "i", "not defined"),
        ("for i in 0 .. 4 {", "syntax", "{", "never closed"),
        ("else { }", "syntax", "else", "no `if`"),
        ("section scalar { }", "name", "scalar", "kind of core"),
        (".macro m(a) { }\nm(1, 2)", "syntax", "m(1, 2)", "1 argument"),
        (".macro m() { m() }; m()", "limit", None, "nest"),
        ('.assert 1, "open', "syntax", '"', "closing quote"),
        ("let a = 1 $ 2", "syntax", "$", "`$`"),
    ],
)
def test_bad_text_is_reported_at_its_place(text, code, place, words):
    (found,) = findings(text)
    assert (found.code, found.span.line) == (code, text.count("\n") + 1)
    assert place in (None, found.span.text)
    assert words in f"{found.message} {found.label} {found.help}"


def test_a_load_has_the_place_of_its_whole_statement():
    text = ".arg n : in i32[2]\nlet a = 1 + n[0]\nif a { } else if n[1] { }"
    loads = [statement for statement in kernel(text).flow.statements if hasattr(statement, "operands")]
    assert [load.span.text for load in loads] == ["let a = 1 + n[0]", "if a"]


def test_one_mistake_is_reported_once_and_the_next_one_too():
    text = ".tile t : vec f33[8, 8]\nu = tneg t\nv = tneg u\nlet a = b"
    assert [found.span.line for found in findings(text)] == [1, 4]


WORDS = re.findall(
    r"\S+",
    """
    .tile .arg .view .const .array .macro let for in if else while do section cube vec f32 i32 out t u x n
    tload tstore tadd tpop talloc tpush init_queue subview treshape tassign textract valid ring layout 0 8 1.5
    ? , : +: = .. + - % @ ( ) [ ] { } ; "s" sizeof dim bitcast auto !pto.tile<8x8xf32> #pto.cmp<GT>
""",
)
LINES = [
    ".tile w [ 2 ] : vec f32 [ 8 , 8 ] { valid = [ n , 8 ] } @ 0",
    ".view v : f32 [ 8 , 8 ] = x offset 0 strides [ 8 , 1 ]",
    ".array a : i32 [ 8 ] ; let a [ n ] = a [ 0 ]",
    "u = tload x [ 0 : 8 , n +: 8 ] : vec f32 [ 8 , 8 ] @ auto",
    "u = subview t [ 0 , 0 ] : vec f32 [ 8 , 8 ] { valid = [ n , 8 ] }",
    "let u = x [ 0 , n ] + sizeof ( t ) + dim ( x , 0 ) + bitcast ( n , f32 )",
    "init_queue { to_cube = 0 , slot_size = 8 , ring = x } ; u = talloc ; tpush u",
    "u = tpop n , 8 : vec f32 [ 8 , 8 ]",
    "u = textract t [ 0 , n ] : vec f32 [ 8 , 8 ]",
    ".macro m ( a ) { let a = t ; tstore a , x } ; m ( u )",
]


@given(st.sampled_from(LINES), st.lists(st.tuples(st.integers(0, 99), st.sampled_from([*WORDS, ""])), max_size=2))
def test_a_garbled_line_gives_diagnostics_with_places(line, changes):
    words = line.split()
    for position, word in changes:
        words[position % len(words)] = word
    text = ".arg x : inout f32[8, 8]\n.arg n : i32 = 0\nt = tload x\n" + " ".join(words)
    assert all(found.span for found in findings(text))
