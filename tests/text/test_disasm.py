"""A disassembly reads well, and behaves as what it was made from."""

import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import PROGRAMS, cli, cli_json, codes, kernel, source

import ptoasm
from ptoasm.api.disassemble import disassemble
from ptoasm.api.kernel import Options
from ptoasm.isa.scalars import OPERATIONS
from ptoasm.text.assembly.write.printer import print_assembly

PRELUDE = """
!T = !pto.tile_buf<vec, 8x8xf32>
!D = !pto.tile_buf<vec, 8x8xf32, valid=?x?>
!V = !pto.tensor_view<?x?xf32>
!P = !pto.partition_tensor_view<?x?xf32>
!F = !pto.ptr<f32>
"""
CONSTANTS = " ".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 4, 8, 16, 64, 256))
VIEWS = """
%xs = pto.make_tensor_view %x, shape = [%c16, %c8], strides = [%c8, %c1] : !V
%ys = pto.make_tensor_view %y, shape = [%c16, %c8], strides = [%c8, %c1] : !V
"""
TOP = """
%top = pto.partition_view %xs, offsets = [%c0, %c0], sizes = [%c8, %c8] : !V -> !P
%to = pto.partition_view %ys, offsets = [%c0, %c0], sizes = [%c8, %c8] : !V -> !P
%a = pto.alloc_tile addr = %c0 : !T
pto.tload ins(%top : !P) outs(%a : !T)
"""
X = np.arange(128, dtype=np.float32).reshape(16, 8)


def function(body, more="", name="f", core=None):
    kind = f", pto.kernel_kind = #pto.kernel_kind<{core}>" if core else ""
    head = f'func.func @{name}(%x: !F, %y: !F{more}) attributes {{pto.target_arch = "a5"{kind}}}'
    return f"{head} {{\n{CONSTANTS}\n{VIEWS}\n{body}\nreturn\n}}\n"


def assembly_of(ir, **options):
    return disassemble(source(ir), Options(**options)).text


def both_give(ir, arguments=None, **options):
    """Returns the disassembly and `y`, having compared all that the two texts compute and report."""
    text, arguments = assembly_of(PRELUDE + ir), {"x": X, "y": np.zeros_like(X), **(arguments or {})}
    before, after = (kernel(each, **options).run(arguments, keep_going=True) for each in (PRELUDE + ir, text))
    assert before["y"].tobytes() == after["y"].tobytes()
    assert [found.code for found in before.diagnostics] == [found.code for found in after.diagnostics]
    assert [entry.content for entry in before.printed] == [entry.content for entry in after.printed]
    return text, after["y"]


def test_what_a_disassembly_looks_like():
    body = """
    scf.for %row = %c0 to %n step %c8 {
      %0 = arith.subi %n, %row : index
      %rows = arith.minsi %0, %c8 : index
      %1 = arith.maxsi %row, %c0 : index
      %in = pto.alloc_tile addr = %c0 valid_row = %rows valid_col = %c8 : !D
      %2 = pto.partition_view %xs, offsets = [%1, %c0], sizes = [%rows, %c8] : !V -> !P
      pto.tload ins(%2 : !P) outs(%in : !D)
      %tenth = arith.constant 0.1 : f32
      %3 = pto.alloc_tile addr = %c256 valid_row = %rows valid_col = %c8 : !D
      pto.tmuls ins(%in, %tenth : !D, f32) outs(%3 : !D)
      %4 = pto.partition_view %ys, offsets = [%row, %c0], sizes = [%rows, %c8] : !V -> !P
      pto.tstore ins(%3 : !D) outs(%4 : !P)
    }
    """
    text, y = both_give(function(body, ", %n: index", core="vector"), {"n": 11})
    assert text == textwrap.dedent("""\
        .kernel f : vector
        .arch a5

        .arg x : in f32[?]
        .arg y : out f32[?]
        .arg n : index

        .view xs : f32[16, 8] = x
        .view ys : f32[16, 8] = y
        for row in 0 .. n step 8 {
            let rows = min(n - row, 8)
            in = tload xs[row, 0] : vec f32[8, 8] {valid = [rows, 8]} @ 0x0
            %3 = tmuls in, 0.1 : vec f32[8, 8] {valid = [rows, 8]} @ 0x100
            tstore %3, ys[row, 0]
        }
        """)
    assert np.array_equal(y[:11], X[:11] * np.float32(0.1))
    assert not y[11:].any()


# Each body follows TOP; then come words of its disassembly, and the first eight rows of y.
CASES = {
    "a view that is not the tile's size": (
        """%few = pto.partition_view %ys, offsets = [%c0, %c0], sizes = [%c4, %c8] : !V -> !P
        pto.tstore ins(%a : !T) outs(%few : !P)""",
        "ys[0:4, 0:8]",
        np.vstack([X[:4], 0 * X[:4]]),
    ),
    "a valid region that a loop changes": (
        """%d = pto.alloc_tile addr = %c0 valid_row = %c8 valid_col = %c8 : !D
        scf.for %i = %c0 to %c2 step %c1 {
          pto.tstore ins(%d : !D) outs(%to : !P)
          pto.set_validshape %d, %c4, %c8 : !D
        }""",
        "ys[0:8, 0:8]",
        X[:8],
    ),
    "subviews and reshapes": (
        """%s = pto.subview %a[%c4, %c0] sizes [4, 8] valid [%c2, %c8] : !T -> !pto.tile_buf<vec, 4x8xf32, valid=?x?>
        pto.tneg ins(%s : !D) outs(%s : !D)
        %r = pto.treshape %a : !T -> !pto.tile_buf<vec, 1x64xf32>
        pto.tadds ins(%r, %c1 : !T, index) outs(%r : !T)
        pto.tstore ins(%a : !T) outs(%to : !P)""",
        "s = subview a[4, 0] : vec f32[4, 8] {valid = [2, 8]}",
        np.vstack([X[:4], -X[4:6], X[6:8]]) + 1,
    ),
    "tiles that change places": (
        """%b = pto.alloc_tile addr = %c256 : !T
        %r:2 = scf.for %i = %c0 to %c2 step %c1 iter_args(%p = %a, %q = %b) -> (!T, !T) {
          pto.tadd ins(%p, %p : !T, !T) outs(%q : !T)
          scf.yield %q, %p : !T, !T
        }
        %no = arith.cmpi slt, %n, %c0 : index
        %t = arith.select %no, %r#1, %r#0 : !T
        pto.tstore ins(%t : !T) outs(%to : !P)""",
        "let p = a",
        4 * X[:8],
    ),
    "pointers and views in variables": (
        """%r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%p = %x, %v = %top) -> (!F, !P) {
          %next = pto.addptr %p, %c8 : !F, index -> !F
          scf.yield %next, %to : !F, !P
        }
        %w = pto.make_tensor_view %r#0, shape = [%c8, %c8], strides = [%c8, %c1] : !V
        %all = pto.partition_view %w, offsets = [%c0, %c0], sizes = [%c8, %c8] : !V -> !P
        pto.tload ins(%all : !P) outs(%a : !T)
        pto.tstore ins(%a : !T) outs(%r#1 : !P)""",
        ".view next : f32[?] = p offset 8",
        X[3:11],
    ),
    "five dimensions": (
        """%v = pto.make_tensor_view %x, shape = [%c1, %c2, %c1, %c8, %c8], strides = [%c256, %c64, %c64, %c8, %c1]
          : !pto.tensor_view<?x?x?x?x?xf32>
        %p = pto.partition_view %v, offsets = [%c0, %c0, %c0, %n, %c0], sizes = [%c1, %c2, %c1, %c4, %c8]
          : !pto.tensor_view<?x?x?x?x?xf32>
        pto.tload ins(%p : !P) outs(%a : !T)
        pto.tstore ins(%a : !T) outs(%to : !P)""",
        "v[0, 0:2, 0, n +: 4, 0:8]",
        np.vstack([X[3:7], X[11:15]]),
    ),
    "arrays of tiles and of scalars": (
        """%m = pto.alloc_multi_tile addr = %c256 : !pto.multi_tile_buf<!T, count=4>
        %l = pto.declare_local_array -> !pto.local_array<2xindex>
        %old = pto.local_array_get %l[%c1] : !pto.local_array<2xindex> -> index
        pto.local_array_set %l[%c1], %n : !pto.local_array<2xindex>, index
        %new = pto.local_array_get %l[%c1] : !pto.local_array<2xindex> -> index
        %t = pto.multi_tile_get %m[%new] : !pto.multi_tile_buf<!T, count=4> -> !T
        pto.tadds ins(%a, %old : !T, index) outs(%t : !T)
        pto.tstore ins(%t : !T) outs(%to : !P)""",
        ".tile m[4] : vec f32[8, 8] @ 0x100",
        X[:8],
    ),
    "a while loop and single elements": (
        """%r = scf.while (%i = %c1) : (index) -> index {
          %go = arith.cmpi slt, %i, %c16 : index
          scf.condition(%go) %i : index
        } do {
        ^bb0(%j: index):
          %k = arith.muli %j, %n : index
          scf.yield %k : index
        }
        %v = pto.load %x[%r] : !F, index -> f32
        %w = pto.tgetval ins(%a, %c2 : !T, index) outs : f32
        %sum = arith.addf %v, %w : f32
        pto.print ins("sum \\"%f\\"", %sum : f32)
        pto.tsetval ins(%c0, %sum : index, f32) outs(%a : !T)
        pto.tstore ins(%a : !T) outs(%to : !P)""",
        "let v = x[",
        np.where(X[:8] == 0, 29, X[:8]),
    ),
    "names that assembly lacks": (
        """%for = pto.alloc_tile : !T
        %a.b-c = pto.alloc_tile : !T
        %block_idx = pto.alloc_tile : !T
        %i = pto.get_block_idx
        pto.tadds ins(%a, %i : !T, i64) outs(%for : !T)
        pto.tneg ins(%for : !T) outs(%a.b-c : !T)
        pto.tmov ins(%a.b-c : !T) outs(%block_idx : !T)
        pto.tstore ins(%block_idx : !T) outs(%to : !P)""",
        "a_b_c = tneg %for",
        -X[:8],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_the_ir_can_say(name):
    body, words, expected = CASES[name]
    text, y = both_give(function(TOP + body, ", %n: index"), {"n": 3})
    assert words in text
    assert np.array_equal(y[:8], expected)


def test_each_execution_of_an_allocation_is_a_new_tile():
    body = """
    scf.for %i = %c0 to %c2 step %c1 {
      %t = pto.alloc_tile addr = %c256 : !T
      %u = pto.alloc_tile addr = %c256 : !T
      %first = arith.cmpi eq, %i, %c0 : index
      scf.if %first { pto.tneg ins(%a : !T) outs(%t : !T) } else { pto.tmov ins(%a : !T) outs(%u : !T) }
      pto.tstore ins(%t : !T) outs(%to : !P)
    }
    """
    text, y = both_give(function(TOP + body))
    assert codes(text) == []
    assert np.array_equal(y[:8], X[:8])


def test_arguments_keep_their_names_and_the_launcher_fills_its_own():
    body = """
    %i = arith.index_cast %__pypto_spmd_block_idx : i32 to index
    %j = pto.get_block_num
    %k = arith.sitofp %j : i64 to f32
    %v = arith.addf %a-b, %k : f32
    pto.store %v, %y[%i] : !F, index, f32
    """
    ir = function(body, ", %__pypto_spmd_block_idx: i32, %a-b: f32, %if: i1, %block_num: i32")
    given = {"a-b": 4, "if": 1, "block_num": 0}
    assert both_give(ir, given, cores=3)[1].ravel()[:4].tolist() == [7, 7, 7, 0]
    assert both_give(ir, {**given, "__pypto_spmd_block_idx": 2})[1].ravel()[:4].tolist() == [0, 0, 5, 0]


PAIR = function(
    """
    pto.aic_initialize_pipe {dir_mask = 1, slot_size = 1024} (c2v_consumer_buf = %c0 : index)
    %v = pto.make_tensor_view %x, shape = [%c16, %c16], strides = [%c16, %c1] : !V
    %p = pto.partition_view %v, offsets = [%c0, %c0], sizes = [%c16, %c16] : !V -> !P
    %m = pto.alloc_tile : !pto.tile_buf<mat, 16x16xf32, blayout=col_major, slayout=row_major>
    %l = pto.alloc_tile : !pto.tile_buf<left, 16x16xf32, blayout=col_major, slayout=row_major>
    %r = pto.alloc_tile : !pto.tile_buf<right, 16x16xf32, slayout=col_major>
    %t = pto.alloc_tile : !pto.tile_buf<acc, 16x16xf32, blayout=col_major, slayout=row_major, fractal=1024>
    pto.tload ins(%p : !P) outs(%m : !T)
    pto.tmov ins(%m : !T) outs(%l : !T)
    pto.tmov ins(%m : !T) outs(%r : !T)
    pto.tmatmul ins(%l, %r : !T, !T) outs(%t : !T)
    pto.tpush_to_aiv(%t : !T) {split = 0}
    """,
    name="square_aic",
    core="cube",
) + function(
    """
    %ring = pto.reserve_buffer {name = "ring", size = 8192, location = #pto.address_space<vec>, auto = true} -> i32
    pto.aiv_initialize_pipe {dir_mask = 1, slot_size = 1024} (c2v_consumer_buf = %ring : i32)
    %v = pto.make_tensor_view %y, shape = [%c16, %c16], strides = [%c16, %c1] : !V
    %p = pto.partition_view %v, offsets = [%c0, %c0], sizes = [%c16, %c16] : !V -> !P
    %t = pto.tpop_from_aic {split = 0} -> !pto.tile_buf<vec, 16x16xf32>
    pto.set_flag[<PIPE_V>, <PIPE_MTE3>, <EVENT_ID0>]
    pto.wait_flag[<PIPE_V>, <PIPE_MTE3>, <EVENT_ID0>]
    pto.tstore ins(%t : !T) outs(%p : !P)
    pto.tfree_from_aic {split = 0}
    """,
    name="square_aiv",
    core="vector",
)


@pytest.mark.parametrize("entry", [None, "square", "square_aic", "square_aiv"])
def test_a_pair_keeps_its_names_its_queue_and_each_halfs_sync_mode(entry):
    x = np.arange(256, dtype=np.float32).reshape(16, 16) % 5
    text, y = both_give(PAIR, {"x": x, "y": 0 * x}, entry=entry)
    assert ".sync manual vector" in text
    assert "t = tpop : vec f32[16, 16]" in text
    assert np.array_equal(y, x @ x)


def test_scratch_that_the_ir_goes_without_is_not_added():
    body = """%s = pto.alloc_tile addr = %c256 : !pto.tile_buf<vec, 8x1xf32, blayout=col_major>
    pto.trowsum ins(%a : !T) outs(%s : !T)"""
    text = assembly_of(PRELUDE + function(TOP + body), arch="a3")
    assert [tile.name for tile in kernel(text).check().memory] == ["a", "s"]


def test_scratch_is_not_taken_for_an_operand_that_was_left_out():
    body = """%q = pto.alloc_tile : !pto.tile_buf<vec, 8x32xi8, valid=8x8>
    %scale = pto.alloc_tile : !pto.tile_buf<vec, 8x1xf32, blayout=col_major>
    %tmp = pto.alloc_tile : !T
    pto.tquant ins(%a, %scale : !T, !T) outs(%q, %tmp : !T, !T) {quant_type = #pto<quant_type INT8_SYM>}"""
    assert "q, tmp = tquant a, scale {quant_type = INT8_SYM}" in both_give(function(TOP + body))[0]


INTEGERS = {"i8": 8, "i32": 32, "i64": 64}
BINARY = [known.integer for known in OPERATIONS.values() if known.integer and known.arity == 2 and not known.compares]
PREDICATES = [known.integer for known in OPERATIONS.values() if known.integer and known.compares]


@st.composite
def scalar_code(draw):
    """Operations on `%a` and `%b` of one integer type, which end in a print."""
    kind = draw(st.sampled_from(list(INTEGERS)))
    numbers = st.integers(-(1 << INTEGERS[kind] - 1), (1 << INTEGERS[kind] - 1) - 1) | st.integers(-3, 3)
    names, lines = ["%a", "%b"], []
    for n in range(draw(st.integers(1, 8))):
        a, b, made = draw(st.sampled_from(names[-3:])), draw(st.sampled_from(names)), f"%{n}"
        op = draw(st.sampled_from([*BINARY, "constant", "select", "widen", "float"]))
        if op == "constant":
            lines.append(f"{made} = arith.constant {draw(numbers)} : {kind}")
        elif op == "select":
            lines.append(f"%p{n} = arith.cmpi {draw(st.sampled_from(PREDICATES))}, {a}, {b} : {kind}")
            lines.append(f"{made} = arith.select %p{n}, {b}, {a} : {kind}")
        elif op == "widen":
            lines.append(f"%p{n} = arith.{draw(st.sampled_from(['index_cast', 'index_castui']))} {a} : {kind} to index")
            lines.append(f"%q{n} = arith.divsi %p{n}, %c2 : index  {made} = arith.index_cast %q{n} : index to {kind}")
        elif op == "float":
            real = draw(st.sampled_from(["f32", "bf16"]))
            lines.append(f"%p{n} = arith.{draw(st.sampled_from(['sitofp', 'uitofp']))} {a} : {kind} to {real}")
            lines.append(f"%k{n} = arith.constant 0.3 : {real}  %q{n} = arith.mulf %p{n}, %k{n} : {real}")
            lines.append(f"{made} = arith.fptosi %q{n} : {real} to {kind}")
        elif ".sh" in op or "div" in op or "rem" in op:
            lines.append(f"%k{n} = arith.constant {draw(st.integers(1, 7))} : {kind}")
            lines.append(f"{made} = {op} {a}, %k{n} : {kind}")
        else:
            lines.append(f"{made} = {op} {a}, {b} : {kind}")
        names.append(made)
    lines.append(f'pto.print ins("%d", {names[-1]} : {kind})')
    return function("\n".join(lines), f", %a: {kind}, %b: {kind}"), {"a": draw(numbers), "b": draw(numbers)}


@given(scalar_code())
def test_scalars_wrap_as_in_the_ir(case):
    assert "print" in both_give(*case)[0]


@pytest.mark.parametrize(("command", "option"), [("disasm", "-o"), ("profile", "--trace")])
def test_an_included_file_is_never_overwritten(tmp_path, command, option):
    (tmp_path / "sizes.pto").write_text(".const N = 8")
    (tmp_path / "k.pto").write_text('.include "sizes.pto"; t = texpands 1 : vec f32[N, N]')
    assert cli(command, tmp_path / "k.pto", option, tmp_path / "sizes.pto").exit_code == 2
    assert (tmp_path / "sizes.pto").read_text() == ".const N = 8"


@pytest.mark.parametrize(
    ("name", "defines"), [("flash_attn", {}), ("gemm", {"M": 256, "N": 256, "K": 512, "CORE_M": 128, "CORE_N": 256})]
)
def test_a_placed_kernel_prints_with_its_addresses(name, defines):
    original = ptoasm.load(PROGRAMS / f"{name}.pto", defines)
    printed = kernel(print_assembly(original.program))
    assert printed.constants == original.constants
    before, after = (sorted((str(t.space), t.address, t.nbytes) for t in k.check().memory) for k in (original, printed))
    assert before == after
    assert not printed.check().diagnostics


def test_printing_assembly_keeps_its_values():
    text = """
    .const N = 8
    .arg x : in f32[16, N]
    .arg y : out f32[16, N]
    .tile t[2] : vec f32[N, N]
    .macro top(src) { m = trowmax src; m = tneg m; src = trowexpandadd src, m }
    for i in 0 .. 2 {
        set_validshape t[i], N - i, N
        t[i] = tload x[i * N, 0]
        top(t[i])
        let s = x[i, 1]
        if s > 2 and x[1, 0] > 0 { tstore t[i], y[i * N, 0] }
    }
    """
    once = print_assembly(kernel(text).program)
    expected = np.zeros_like(X)
    expected[8:15] = np.arange(-7, 1)
    assert np.array_equal(kernel(once).run(x=X)["y"], expected)
    assert np.array_equal(kernel(print_assembly(kernel(once).program)).run(x=X)["y"], expected)
    assert codes(once, defines={"N": 16}) == ["assert"]


def test_every_other_statement_prints_as_it_was_written():
    text = textwrap.dedent("""\
        .kernel "all of it"
        .arch a5
        .cores ?
        .l0_slot 65536

        .arg slots : work f32[8, 16, 16]
        .arg idle  : f16[?]
        .arg scale : f32 = -inf
        .arg n     : i32 = block_num

        .view first : f32[16, 16] nz = slots offset 256
        .tile a : left f8E4M3FN[16, 64] {pad = zero, compact = 1} @ 0x400
        .tile b : scaling f8E8M0[16, 2] @ 0x40
        .tile c : vec f32[8, 8] {alias} @ n * 256
        .tile d[2] : vec f32[8, 8] @ [0x200, 0x0]
        .tile e : vec f32[8, 8] @ pinned
        b = tget_scale_addr a
        tassign d[n % 2], 0x800
        f = bitcast e : vec i32[8, 8] {valid = [?, ?]}
        d[1, 0, n] = tinsert c
        init_queue {id = 1, to_vector = 0x0, to_cube = 0x20, slot_size = 1024, slots = 2, ring = first, relu}
        set_quant scale {id = 1}
        slot = talloc {id = 1, split = 2}
        tpush slot {id = 1, split = 2}
        e = tpop n, 8 {id = 1}
        tfree {id = 1}
        get_buf MTE2, n - (n - 1) {mode = 1}
        rls_buf MTE2, 1
        set_signal FIX, 3
        wait_intra_block V, 4
        barrier ALL
        syncall vector
        fence
        cacheinvalid
        if n < 0 or not (n > 1) {
            trap
        } else if dim(slot, 0) > stride(first, 1) {
            assert (n + 1) * 2 > 0, "a \\"count\\""
        }
        """)
    assert assembly_of(text) == text


def test_f64_arithmetic_is_refused_and_not_rounded():
    body = '%b = arith.mulf %a, %a : f64  pto.print ins("%f", %b : f64)'
    with pytest.raises(ptoasm.PtoError, match="unsupported"):
        assembly_of(PRELUDE + function(body, ", %a: f64"))


@pytest.fixture
def two_entries(tmp_path):
    store = "%v = arith.constant {} : f32  pto.store %v, %y[%c0] : !F, index, f32"
    path = tmp_path / "two.pto"
    path.write_text(PRELUDE + function(store.format(1.0), name="one") + function(store.format(2.0), name="two"))
    return path


def test_every_entry_is_written_unless_one_is_chosen(two_entries, tmp_path):
    out = tmp_path / "out.pto"
    done = cli("disasm", two_entries, "-o", out)
    assert (done.exit_code, done.stdout) == (0, "")
    assert [ptoasm.load(out, entry=name).run()["y"].flat[0] for name in ("one", "two")] == [1, 2]
    assert cli("check", out).exit_code == 0
    assert cli("disasm", two_entries).stdout == out.read_text()
    record = cli_json("disasm", two_entries, "--entry", "two", "--arch", "a3")
    assert (record["ok"], record["kernels"]) == (True, ["two"])
    assert record["assembly"].startswith(".kernel two\n.arch a3\n")
    assert cli("disasm", two_entries, "--entry", "three").exit_code == 2


def test_the_input_is_never_overwritten(two_entries):
    before = two_entries.read_text()
    assert cli("disasm", two_entries, "-o", two_entries).exit_code == 2
    assert two_entries.read_text() == before


def test_a_faulty_kernel_is_disassembled_but_an_unreadable_one_is_not(tmp_path):
    path, out = tmp_path / "k.pto", tmp_path / "out.pto"
    path.write_text(PRELUDE + function(TOP + "pto.tnothing ins(%a : !T)"))
    done = cli("disasm", path, "-o", out)
    assert (done.exit_code, done.stdout, out.exists()) == (1, "", False)
    assert "tnothing" in done.stderr
    path.write_text(PRELUDE + function(TOP + "%b = pto.alloc_tile addr = %c4 : !T"))
    assert cli("disasm", path, "-o", out).exit_code == 0
    assert codes(out.read_text()) == ["misaligned"]
