"""The two back ends: how one is chosen, and where `vpto` differs."""

import numpy as np
import pytest
from support.assembling import assembled, running_compiler
from support.kernels import ROOT, cli, cli_json, codes, kernel, source

import ptoasm
from ptoasm.api.disassemble import disassemble
from ptoasm.api.kernel import Options
from ptoasm.isa import TABLE
from ptoasm.isa.vpto.table import DIFFERENCES

compiler = pytest.fixture(running_compiler, scope="module", name="compiler")
LARGEST = np.finfo(np.float32).max

DIFFERING = """
.arch a5
.arg x : in f32[8, 16]
.arg h : in f16[8, 32]
.arg padded : out f32[8, 16]
.arg top : out f32[8, 8]
.arg joined : out f32[8, 16]
.arg wrapped : out ui8[8, 32]
.arg rest : out f16[8, 32]
.arg sums : out f16[1, 32]
.tile part : vec f32[8, 16] {valid = [6, 5]}
.tile wide : vec f32[8, 16] {valid = [2, 16]}
.tile filled : vec f32[8, 16] {pad = max}
.tile both : vec f32[8, 16]
.tile best : vec f32[8, 8] {valid = [8, 1]}
.tile whole : vec f32[8, 16]
part = tload x[0, 0]
filled = tfillpad part
tstore filled, padded[0, 0]
whole = tload x[0, 0]
best = trowmax whole
tstore best, top[0, 0]
wide = tload x[0, 0]
both = tpartmin part, SECOND
tstore both, joined[0, 0]
halves = tload h
bytes = tcvt halves : vec ui8[8, 32]
tstore bytes, wrapped[0, 0]
left = trems halves, 0.3
tstore left, rest[0, 0]
total = tcolsum halves
tstore total, sums[0, 0]
"""


def inputs():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8, 16)).astype(np.float32)
    x[3] = -np.inf
    return {"x": x, "h": rng.uniform(-100, 100, (8, 32)).astype(np.float16)}


def test_the_same_kernel_gives_other_values():
    text, given = DIFFERING.replace("SECOND", "whole"), inputs()
    library, templates = (kernel(text, backend=backend).run(given) for backend in ("emitc", "vpto"))
    whole = np.rint(given["h"]).astype(int)
    assert (library["padded"][0, 5], templates["padded"][0, 5]) == (np.inf, LARGEST)
    assert (library["top"][3, 0], templates["top"][3, 0]) == (-np.inf, -LARGEST)
    assert np.array_equal(library["wrapped"], whole.clip(0))
    assert np.array_equal(templates["wrapped"], whole % 256)


def test_the_official_lowering_gives_the_same_bits(compiler):
    text, given = DIFFERING.replace("SECOND", "wide"), inputs()
    assert codes(text) == ["shape"]
    expected = kernel(text, backend="vpto").run(given)
    lowered = kernel(compiler(assembled(text, backend="vpto")))
    buffers = [*given.values(), *(np.zeros_like(array) for array in expected.outputs.values())]
    found = lowered.run(dict(zip(lowered.arguments, buffers, strict=True)), keep_going=True)
    assert expected["joined"][7, 15] == LARGEST
    for (name, array), other in zip(expected.outputs.items(), list(lowered.arguments)[2:]):
        assert array.tobytes() == found[other].tobytes(), name


LARGER_VIEW = """
module attributes {{pto.target_arch = "a5"{backend}}} {{
  func.func @copy(%x: !pto.ptr<f32>) {{
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %n = arith.constant {cols} : index
    %v = pto.make_tensor_view %x, shape = [%c4, %n], strides = [%n, %c1] : !pto.tensor_view<?x?xf32>
    %p = pto.partition_view %v, offsets = [%c0, %c0], sizes = [%c4, %n] : !pto.tensor_view<?x?xf32> -> !pto.partition_tensor_view<?x?xf32>
    %t = pto.alloc_tile : !pto.tile_buf<vec, 4x16xf32, valid=4x8>
    pto.tload ins(%p : !pto.partition_tensor_view<?x?xf32>) outs(%t : !pto.tile_buf<vec, 4x16xf32, valid=4x8>)
    return
  }}
}}"""


@pytest.mark.parametrize(
    ("in_file", "option", "cols", "expected"),
    [
        (None, None, 16, ["shape"]),
        (None, "vpto", 16, []),
        ("vpto", None, 16, []),
        ("vpto", "emitc", 16, ["shape"]),
        ("vpto", None, 24, ["shape"]),
        ("vpto", None, 4, ["shape"]),
        ("llvm", None, 8, ["name"]),
    ],
)
def test_the_option_or_else_the_file_decides(in_file, option, cols, expected):
    text = LARGER_VIEW.format(backend=f', pto.backend = "{in_file}"' if in_file else "", cols=cols)
    assert codes(text, backend=option) == expected


def test_all_of_a_larger_view_is_loaded():
    text = ".arch a5\n.arg x : in f32[4, 16]\n.arg y : out f32[4, 16]\n.tile t : vec f32[4, 16] {valid = [2, 8]}\n"
    x = np.arange(64, dtype=np.float32).reshape(4, 16)
    result = kernel(f"{text}t = tload x[:, :]\nset_validshape t, 4, 16\ntstore t, y", backend="vpto").run(x=x)
    assert np.array_equal(result["y"], x)


def test_the_choice_survives_asm_and_disasm(tmp_path):
    ir = assembled(".arch a5\n.backend vpto\n.arg x : inout f32[8, 8]\nt = tload x\ntstore t, x")
    assert ".backend vpto" in disassemble(source(ir), Options()).text
    (path := tmp_path / "k.pto").write_text(ir)
    assert cli_json("check", path)["backend"] == "vpto"
    assert cli_json("check", path, "--backend", "emitc")["backend"] == "emitc"
    with pytest.raises(ptoasm.PtoError, match="no back end `llvm`"):
        ptoasm.load(path, backend="llvm")


@pytest.mark.parametrize(
    ("dtype", "line", "library", "templates"),
    [
        ("f32", "b = tpow a, a", [], ["dtype"]),
        ("i8", "b = tmul a, a", ["dtype"], []),
        ("i64", "b = tadd a, a", [], ["dtype"]),
        ("f32", "b = tabs a\na = tpartmax a, b", [], ["overlap"]),
    ],
)
def test_what_only_one_back_end_takes(dtype, line, library, templates):
    text = f".arch a5\n.arg x : in {dtype}[8, 32]\na = tload x\n{line}"
    assert (codes(text), codes(text, backend="vpto")) == (library, templates)


def test_the_page_is_generated_from_the_table():
    assert {name for group in DIFFERENCES.values() for found in group for name in found.names} <= TABLE.keys()
    page = (ROOT / "docs" / "backends.md").read_text(encoding="utf-8")
    assert cli("isa", "--backends").stdout == page, "run `ptoasm isa --backends > docs/backends.md`"
