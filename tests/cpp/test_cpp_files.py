"""C++ files: their kernels, includes and errors, and the commands on them."""

import subprocess
import sys

import pytest
from support.cpp import PRELUDE, findings, kernel, marked, source
from support.kernels import cli, cli_json

import ptoasm
from ptoasm.source import limits
from ptoasm.text.cpp.clang import libclang
from ptoasm.text.reading import Reading

LAUNCHES = """
template <class T, int N> __global__ [aicore] void fill(__gm__ T* out, int count, T value) {
    for (int i = 0; i < count; ++i) out[64 * block_idx + i] = value * N;
}
extern "C" __global__ AICORE void alone(__gm__ int* out) { *out = 1; }
template <int Key> void launch(void* out, int count, void* stream) {
    if (Key == 1) fill<float, 2><<<3, nullptr, stream>>>((float*)out, count, 1.5f);
    else fill<half, Key>
        <<<count, nullptr, stream>>>((half*)out, 4, 1);
}
#define BOTH(a, b) template void launch<a>(void*, int, void*); \\
    template void launch<b>(void* out, int count, void* stream)
BOTH(1, 7);
"""


def test_the_kernels_are_those_that_the_file_launches_or_defines():
    assert Reading(source(LAUNCHES)).entries() == ["fill<float, 2>", "fill<half, 7>", "alone"]
    first = kernel(LAUNCHES, entry="fill<float,2>")
    assert first.program.cores == 3 and first.run(count=2)["out"].ravel()[[0, 65, 129]].tolist() == [3] * 3


def test_an_entry_may_be_a_new_instance():
    assert kernel(LAUNCHES, entry="fill<int, 5>").run(count=1, value=4)["out"].ravel().tolist() == [20]
    for entry, words in (("fill", "2 kernels"), ("alon", "did you mean `alone`"), ("x; int y", "no kernel")):
        with pytest.raises(ptoasm.UsageError, match=words):
            kernel(LAUNCHES, entry=entry)


REFUSED = """
struct Base { virtual int f() { return 1; } };
void elsewhere();
int forever(int n) { return n ? forever(n - 1) : 0; }
__global__ void a(__gm__ int* x) { vtranspose(x, x); } // intrinsic
__global__ void b(__gm__ int* x) { set_flg(PIPE_V, PIPE_S, 0); } // typo
__global__ void c(__gm__ int* x) { elsewhere(); } // extern
__global__ void d(__gm__ int* x) { asm volatile("MOV X0, 1"); } // assembly
__global__ void e(__gm__ int* x, int p) { pipe_barrier((pipe_t)p); } // pipe
__global__ void f(__gm__ int* x) { x[0] = (uint64_t)x >> 3; } // address
__global__ void g(__gm__ int* x) { Base b; x[0] = b.f(); } // virtual
__global__ void h(__gm__ int* x) { set_vector_mask(0, 1); Vec<float, 8, 8> t; TABS(t, t); } // mask
__global__ void i(__gm__ uint64_t* x) { *(__gm__ int*)x[0] = 1; } // loaded
__global__ void j(__gm__ int* x) { pto::InnerRoutine<int>(x); } // internal
__global__ void fine(__gm__ int* x) { x[0] = 1; }
"""


def test_what_is_not_modelled_is_refused_at_its_line():
    words = ["intrinsic", "typo", "extern", "assembly", "pipe", "address", "virtual", "mask", "loaded", "internal"]
    reading = Reading(source(REFUSED))
    found = [d for entry in reading.entries() for d in reading.program(entry).diagnostics if d.is_error]
    assert marked(found) == [("name" if word == "typo" else "unsupported", word) for word in words]


def test_a_buffer_is_aligned():
    text = "__global__ void k(__gm__ int* x) { *(int*)((uint64_t)(x + 19) & ~63UL) = (uint64_t)(x + 19) % 64; }"
    assert kernel(text).run()["x"].ravel()[16] == 12


def test_an_error_is_clangs_message_at_its_place():
    (found,) = findings('__global__ void k() { /* é */ for (;;) { int é = "s"; } }')
    assert (found.code, found.span.text) == ("syntax", "é") and "cannot initialize" in found.message
    (found,) = findings(
        "__global__ void k() {\nVec<float, 8, 8> a; TileAcc<float, 16, 16> b; TRESHAPE(a, b); // here\n}"
    )
    assert marked([found]) == [("syntax", "here")] and "keeps a tile in its buffer" in found.message


def test_host_code_that_needs_system_headers_gives_a_warning_unless_a_kernel_calls_it():
    text = "#include <vector>\nint size() { return std::vector<int>(3).size(); }\n__global__ void k(__gm__ int* x) { *x = %s; }"
    assert [found.severity for found in findings(text % "1")] == ["warning"]
    assert [found.severity for found in findings(text % "size()")] == ["error"]


@pytest.mark.parametrize(
    "text",
    [
        "int f(int n) { return n ? f(n - 1) : 0; }\n__global__ void k(__gm__ int* x, int n) { *x = f(n); }",
        "template <int N> struct A : A<N + 1> {};\nA<0> a;",
        "__global__ void k() { int huge[1 << 30]; }",
        f"__global__ void k(int n) {{ n = {'(' * 300}n{')' * 300}; }}",
        '#include "kernel.cpp"',
    ],
    ids=["recursion", "templates", "array", "brackets", "includes"],
)
def test_limits(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernel.cpp").write_text(text)
    assert {found["code"] for found in cli_json("check", "kernel.cpp", "--arch", "a3")["diagnostics"]} == {"limit"}


def test_includes_and_macros(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "size.h").write_bytes(b"\xef\xbb\xbf#pragma once\r\nconstexpr int kSize = 2 * SIZE;\r\n")
    path = tmp_path / "k.cpp"
    path.write_text('#include "size.h"\n#include <size.h>\n__global__ void k(__gm__ T* x) { *x = kSize + EXTRA; }')
    loaded = ptoasm.load(path, {"SIZE": 20, "T": "short", "EXTRA": ""}, include=[tmp_path / "lib"])
    assert loaded.run()["x"].ravel().tolist() == [41]
    assert cli("check", path, "-DSIZE=1", "-D", "T=int", "-DEXTRA", f"-I{tmp_path}/lib").exit_code == 0
    assert "cannot find the file `size.h`" in cli("check", path).output
    monkeypatch.setattr(limits, "INCLUDED_FILES", 1)
    assert "error[limit]" in cli("check", path, "-I", tmp_path / "lib").output


def test_without_libclang_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setattr(libclang, "find_spec", lambda name: None)
    with pytest.raises(ptoasm.UsageError, match=r"ptoasm\[cpp\]"):
        libclang._Library().createIndex(0, 0)


RACY = (
    PRELUDE
    + """constexpr int kRows = 8;
template <int By, class T> AICORE void scale(T tile, int row) {
    if (row >= 0)
        TMULS(tile, tile, By + row);
}
__global__ AICORE void k(__gm__ float* y, __gm__ float* x) {
    Vec<float, 1, 64> t; TASSIGN(t, 0);
    for (int row = 0; row < kRows; ++row) {
        Matrix<float, 1, 64> from(x + 64 * row), to(y + 64 * row);
        TLOAD(t, from);
        scale<3>(t, row);
        TSTORE(to, t);
        ORDER(MTE3, MTE2);
    }
}
"""
)


def test_diff_mends_races_in_cpp_and_the_other_commands_take_the_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.cpp").write_text(RACY)
    race = findings(RACY.removeprefix(PRELUDE))[0]
    assert (race.line, race.span.text, [call.line for call in race.span.callers()]) == (9, "tile", [16])
    subprocess.run(["patch", "-s"], input=cli("check", "k.cpp", "--diff").stdout, text=True, check=True)
    mended = (tmp_path / "k.cpp").read_text()
    assert "wait_flag(PIPE_MTE2, PIPE_V, EVENT_ID0),\n        TMULS" in mended
    assert "wait_flag(PIPE_V, PIPE_MTE3, EVENT_ID0);\n        TSTORE" in mended
    assert "TMULS(tile" in cli("profile", "k.cpp").stdout
    assert cli("disasm", "k.cpp", "-o", "k.pto").exit_code == 0
    rows = [ptoasm.load(path).run(x="ones")["y"].ravel()[::64].tolist() for path in ("k.cpp", "k.pto")]
    assert rows == [list(range(3, 11))] * 2
    commands = "break 11 if row == 2\ncontinue\nprint By * kRows + row\nnext\nprint t[0, 0]\n"
    said = cli("debug", "k.cpp", "--in", "x=ones", stdin=commands).stdout
    assert "called from line 18" in said and "= 26" in said and "t[0, 0] = 5" in said


def test_other_languages_do_not_load_the_reader():
    code = "import sys, ptoasm; ptoasm.loads('let a = 1'); print(any('text.cpp' in name for name in sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
