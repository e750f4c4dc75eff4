"""What `asm` writes compiles with `ptoas`, and gives the bits of the kernel that it was made from."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.assembling import assembled, assert_same_bits, running_compiler
from support.kernels import findings, kernel

from ptoasm import PtoError
from ptoasm.isa import TABLE
from ptoasm.isa.examples import example_of
from ptoasm.isa.scalars import as_type
from ptoasm.machine.dtypes import BF16, F16, F32
from ptoasm.text.ir.write.scalars import number_text

compiler = pytest.fixture(running_compiler, scope="module", name="compiler")

HEAD = """
.arch a3
.arg x : in f32[64, 64]
.arg y : inout f32[64, 64]
.arg k : inout i32[64]
.arg n : i32 = 3
.arg f : f32 = -1.5
"""
CASES = [{"n": n} for n in (0, 1, 3)]

KERNELS = {
    "counting down": """
        for i in n .. -1 step -1 { let k[i] = k[i + 1] + i }
        for i in 5 .. 2 * n step 2 * n - 3 { let k[20 + i] = i }
    """,
    "first assigned in a branch or a loop": """
        for i in 0 .. n + 1 {
            if i == 0 { let total = 7; .view part : f32[8, 64] = x offset n * 64 }
            let total = total * 3 + i
            t = tload part[0, 0] : vec f32[8, 64]
            tstore t, y[8 * i, 0]
        }
        let k[0] = total
        tstore t, y[56, 0]
    """,
    "while": """
        let a = 27 + n
        let steps = 0
        while a != 1 and steps < 40 {
            if a % 2 == 0 { let a = a / 2 } else { let a = 3 * a + 1; let odd = a }
            let steps = steps + 1
        }
        do { let b = k[steps] } while steps > 50 { let steps = steps - 1 }
        let k[0] = steps + a + odd + b
    """,
    "scalar functions": """
        let y[0, 0] = abs(f * n) + abs(-0.0 * n) + f % 0.4 + minnum(f, nan) + max(f, -inf)
        let y[0, 1] = f16(f / 7) + bf16(n / 3.0) + 1 / sqrt(32) + ui8(n - 2)
        let y[0, 2] = abs(f * 0)
        let k[0] = abs(1 - n) + floor_div(-n, 2) + ceil_div(n, 2) + align_up(n, 8) + int(f * 3) + (n > 1) + ~n
        let k[1] = divu(n - 2, 1 << 40) + i8(n * 100) + bitcast(f32(f), i32) + select(not n, 5, 6)
    """,
    "arrays": """
        .array a : i32[2, 3]
        for i in 0 .. n { let a[i % 2, i] = i + 5 }
        let k[0] = a[0, 0] + 10 * a[1, 1] + 100 * a[0, 2] + a[1, 2]
    """,
    "a tile variable that is resized": """
        .tile a : vec f32[8, 64]
        .tile b : vec f32[8, 64]
        let now = a
        let next = b
        now = tload x[0, 0]
        for i in 0 .. n {
            set_validshape next, i + 1, 64
            next = tload x[8 * i, 0]
            tstore now, y[8 * i, 0]
            let old = now
            let now = next
            let next = old
        }
        tstore a, y[56, 0]
    """,
    "views of tiles": """
        t = tload x[0, 0] : vec f32[16, 64]
        part = subview t[8, 8 * n] : vec f32[8, 16]
        part = tmuls part, f
        for i in 0 .. n {
            part = tadds part, 1
            part = subview t[i, 0] : vec f32[8, 16]
        }
        part = tneg part
        flat = treshape t : vec f32[1, 1024]
        flat = tadds flat, 1
        most = trowmax t
        most = tmuls most, 2
        t = trowexpandsub t, most
        let t[1, n] = t[2, n] + 1
        tstore t, y[0, 0]
    """,
    "operands of different sizes": """
        t = tload x[0, 0] : vec f32[16, 64]
        .tile few : vec f32[16, 64] {valid = [3, 40]}
        .tile small : vec f32[8, 64]
        few = tadd t, t
        small = tadd t, t
        tstore few, y[0, 0]
        tstore small, y[8, 0]
        narrow = tcvt t : vec f16[8, 32]
        back = tcvt narrow : vec f32[16, 64] {valid = [8, 32]}
        tstore back, y[16, 0]
    """,
    "other views of an argument": """
        .view across : f32[64, 64] dn = x
        .view halves : f16[64, 128] = x
        .view cube : f32[2, 4, 8, 64] = y
        .tile t : vec f32[8, 16] {layout = dn}
        t = tload across[8 * n, 0]
        row = treshape t : vec f32[2, 64]
        tstore row, cube[1, n, 0, 0]
        h = tload halves[n, 0] : vec f16[1, 128]
        wide = bitcast h : vec f32[1, 64]
        tstore wide, y[0, 0]
    """,
    "scratch that only the compiler wants": """
        .scratch manual
        t = tload x[0, 0] : vec f32[8, 64]
        count = tci n : vec i32[1, 64]
        tstore count, k
        sums = trowsum t
        t = trowexpandadd t, sums
        t = tsubrelu t, t
        tstore t, y[0, 0]
    """,
    "a product of valid regions": """
        .view h : f16[64, 128] = x
        .tile m : mat f16[32, 32]
        .tile a : left f16[16, 32] {valid = [16, 16]}
        .tile b : right f16[16, 16]
        m = tload h[n, 0]
        a = textract m[0, 0]
        b = textract m[16, 16]
        c = tmatmul a, b : acc f32[16, 16]
        tstore c, y[0, 0]
    """,
    "rows by index": """
        rows = tci 8 * n : vec i32[1, 8]
        t = mgather x, rows : vec f32[8, 64]
        mscatter t, rows, y
    """,
    "assertions and printing": """
        assert n < 5, "too many"
        print "n is \\"%d\\"\\n", n
        let k[0] = n
    """,
}


@pytest.mark.parametrize("body", KERNELS.values(), ids=KERNELS)
def test_kernels(body, compiler):
    output = assembled(HEAD + body)
    compiler(output)
    assert_same_bits(HEAD + body, output, CASES)


def _runs_on(form, arch):
    """Whether the example is a legal kernel there, whose tile arguments one load can fill."""
    text = re.sub(r"(?m)^\.arch.*", "", example_of(form))
    return form.in_ir and not re.search(r"tile<(left|right)|loc=", text) and not findings(text, arch=arch) and text


@pytest.mark.parametrize("name", ["tcvt", "tcmp", "tci", "tsels", "tpow", "ttri", "tcolsum", "tgetval", "tsetval"])
def test_instructions_with_a_syntax_of_their_own(name, compiler):
    texts = [(text, arch) for form in TABLE[name] for arch in ("a3", "a5") if (text := _runs_on(form, arch))]
    assert texts
    for text, arch in texts:
        text = text.replace("f32", "i32") if name == "tci" else text
        assert name.upper().removesuffix("VAL")[1:] in compiler(assembled(text, arch=arch)).upper()


@pytest.mark.parametrize("name", ["tmrgsort", "tscatter", "mgather", "tquant", "trandom"])
def test_instructions_with_several_forms(name, compiler):
    texts = [text for form in TABLE[name] if (text := _runs_on(form, "a5"))]
    assert texts
    for text in texts:
        assert name.upper().partition(".")[0] in compiler(assembled(text, arch="a5"))


def test_mx_quantisation_has_its_valid_sizes_in_its_types(compiler):
    output = assembled("""
        .arch a5
        .arg %x : !pto.tile<32x64xf32>
        .tile fp8 : vec i8[32, 64]
        .tile exponents : vec ui8[1, 64]
        .tile largest : vec f32[1, 64]
        .tile scales : vec f32[1, 128] {valid = [1, 64]}
        fp8, exponents, largest, scales = tquant.mx x {quant_type = MXFP8}
    """)
    assert "valid=1x64" in output and "TQUANT" in compiler(output)


def test_arguments_and_settings_travel_as_attributes(compiler):
    text = """
        .kernel "my kernel"
        .arch a5
        .cores 3
        .l0_slot 64KiB
        .const SCALE = 0.1
        .const LOW = -inf
        .const index = 4
        .arg %"größe" : in f16[16, 32] dn
        .arg %2nd : work f32[8]
        .arg y : out f32[3, 16]
        .arg mine : i32 = block_idx
        .arg floor : f32 = -inf
        let y[mine, 0] = max(floor, SCALE)
    """
    output = assembled(text)
    assert "void my_kernel(" in compiler(output)
    before, after = kernel(text), kernel(output)
    facts = ("name", "dtype", "shape", "transposed", "direction", "default", "launcher")
    for loaded in (before, after):
        program = loaded.program
        assert (loaded.name, program.target.name, program.cores, program.l0_slot) == ("my kernel", "a5", 3, 65536)
        assert loaded.constants == {"SCALE": 0.1, "LOW": -np.inf, "index": 4}
    assert [[getattr(a, fact) for fact in facts] for a in after.program.arguments] == [
        [getattr(a, fact) for fact in facts] for a in before.program.arguments
    ]
    assert_same_bits(text, output)


@pytest.mark.parametrize(("stop", "parameters"), [("64", 2), ("min(len(x), 128)", 3)])
def test_a_length_is_a_parameter_only_where_the_kernel_asks_for_it(stop, parameters, compiler):
    text = f"""
        .arch a3
        .arg x : in f32[?]
        .arg y : out f32[?]
        for i in 0 .. {stop} step 32 {{ t = tload x[i] : vec f32[1, 32]; tstore t, y[i] }}
    """
    output = assembled(text)
    compiler(output)
    assert len(re.findall(r"(?m)^    %\w+: ", output)) == parameters
    assert_same_bits(text, output, [{"x": np.arange(96, dtype=np.float32)}])


@given(st.sampled_from([F32, F16, BF16]), st.floats(-65504, 65504))
def test_float_constants_keep_their_bits(dtype, number):
    value = as_type(number, dtype)
    text = f"""func.func @k(%y: !pto.ptr<{dtype}>) {{
        %0 = arith.constant 0 : index
        %c = arith.constant {number_text(value, dtype)}
        pto.store %c, %y[%0] : !pto.ptr<{dtype}>, index, {dtype}
        return }}"""
    assert repr(float(kernel(text).run(jobs=1)["y"].flat[0])) == repr(value)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_infinities_reach_the_cpp_as_bits(dtype, compiler):
    text = f".arch a3\n.arg y : out {dtype}[3]\nlet y[0] = inf\nlet y[1] = -inf\nlet y[2] = nan"
    output = assembled(text)
    assert not re.search(r"Inf\.|NaN\.", compiler(output))
    assert_same_bits(text, output)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("let y[0, 0] = sqrt(f * f)", "no `sqrt` of a scalar"),
        ("t = tload x : vec f32[8, 64]; t = tfusedmuladd t, t", "no operation for this `tfusedmuladd`"),
    ],
)
def test_what_the_compiler_cannot_take_is_refused_at_its_line(line, words):
    with pytest.raises(PtoError) as failure:
        assembled(HEAD + line)
    (found,) = failure.value.diagnostics
    assert (found.code, found.span.line) == ("unsupported", 8) and words in found.message


RANDOM_HEAD = """
.tile a : vec f32[8, 64]
.tile b : vec f32[8, 64]
.tile two[2] : vec f32[8, 64]
.tile three[3] : vec f32[8, 64] @ [0x4000, 0x2000, 0x5000]
.tile moving : vec f32[8, 64]
tassign moving, 0x8000
let p = 0
let q = 1
let g = f
let held = a
a = tload x[0, 0]; b = tload x[8, 0]; moving = tload x[16, 0]
for i in 0 .. 2 { two[i] = tload x[24 + i, 0] }
for i in 0 .. 3 { three[i] = tload x[32 + i, 0] }
"""
RANDOM_TAIL = """
tstore a, y[0, 0]; tstore b, y[8, 0]; tstore two[0], y[16, 0]; tstore three[q], y[24, 0]; tstore held, y[32, 0]
let k[0] = p + 2 * q
let y[63, 0] = g
"""
tiles = st.sampled_from(["a", "b", "moving", "held", "two[p]", "two[1 - p]", "two[1]", "three[q]", "three[2]"])
lines = st.one_of(
    st.sampled_from(["let p = 1 - p", "let q = (q + n) % 3", "let g = g * 0.3 + q", "let k[q + 1] = k[p + 1] + 1"]),
    st.just("tassign moving, 0x8000 + 2048 * q; set_validshape moving, 8, 64; moving = tload x[q, 0]"),
    st.sampled_from(["a", "b", "two[p]"]).map("let held = {}".format),
    st.builds("set_validshape {}, {}, 64".format, tiles, st.sampled_from(["8", "3", "q + 1", "n + 2"])),
    st.builds("{0} = tadds {0}, g".format, tiles),
    st.builds("{} = tload x[8 * q, 0]".format, tiles),
    st.builds("tstore {}, y[40 + 8 * p, 0]".format, tiles),
    st.builds("let g = g + valid_rows({})".format, tiles),
)


@st.composite
def blocks(draw, depth=0):
    parts = []
    for _ in range(draw(st.integers(1, 4))):
        shape = draw(st.sampled_from(["line", "line", "for", "if", "while"] if depth < 2 else ["line"]))
        if shape == "line":
            parts.append(draw(lines))
        elif shape == "for":
            bounds = draw(st.sampled_from(["0 .. n", "0 .. 2", "n .. 0 step -1"]))
            parts.append(f"for i{depth} in {bounds} {{\n{draw(blocks(depth + 1))}\n}}")
        elif shape == "while":
            inner = f"{draw(blocks(depth + 1))}\nlet w{depth} = w{depth} - 1"
            parts.append(f"let w{depth} = n\nwhile w{depth} > 0 {{\n{inner}\n}}")
        else:
            condition = draw(st.sampled_from(["p", "n > 1", "q == 1"]))
            parts.append(f"if {condition} {{\n{draw(blocks(depth + 1))}\n}} else {{\n{draw(blocks(depth + 1))}\n}}")
    return "\n".join(parts)


@settings(max_examples=settings().max_examples // 4)
@given(body=blocks())
def test_random_programs(body, compiler):
    text = HEAD + RANDOM_HEAD + body + RANDOM_TAIL
    output = assembled(text)
    compiler(output)
    assert_same_bits(text, output, CASES)
