"""`ptoasm asm`: whole programs, both cores, refusals, and the command."""

import re

import numpy as np
import pytest
from support.assembling import assembled, assert_same_bits, running_compiler
from support.kernels import PROGRAMS, cli, cli_json, codes, kernel

import ptoasm
from ptoasm import PtoError

compiler = pytest.fixture(running_compiler, scope="module", name="compiler")

COPY = """
.kernel copy
.const ROWS = 8
.arg x : in f32[ROWS, 64]
.arg y : out f32[ROWS, 64]
t = tload x
t = tneg t
tstore t, y
"""

SMALLER = {
    "gemm": {"M": 256, "N": 512, "K": 512, "CORE_M": 256, "CORE_N": 256},
    "flash_attn_online": {"S": 257},
    "softmax_registers": {"ROWS": 16, "COLS": 128},
}

PRODUCT = """
.arg x : in f16[64, 16]
.arg y : out f32[64, 16]
.arg n : i32 = 2
.macro square(row) {
    m = tload x[row, 0] : mat f16[16, 16]
    a = tmov m : left f16[16, 16]
    b = tmov m : right f16[16, 16]
    product = tmatmul a, b
}
.tile product : acc f32[16, 16]
"""


def refusal(text, **options):
    with pytest.raises(PtoError) as failure:
        assembled(text, **options)
    return [found for found in failure.value.diagnostics if found.is_error]


def is_for_a_chip(path):
    return re.search(r"(?m)^\.arch a[235]", path.read_text())


@pytest.mark.parametrize(
    "path", list(filter(is_for_a_chip, sorted(PROGRAMS.glob("*.pto")))), ids=lambda path: path.stem
)
def test_bundled_programs(path, tmp_path, compiler):
    small = SMALLER.get(path.stem, {})
    output = tmp_path / "out.pto"
    assert cli("asm", path, "-o", output, *(f"-D{name}={value}" for name, value in small.items())).exit_code == 0
    compiler(output.read_text())
    before, after = ptoasm.load(path, small).run(jobs=1), ptoasm.load(output, sync="manual").run(jobs=1)
    assert before.outputs and {name: values.tobytes() for name, values in before.outputs.items()} == {
        name: values.tobytes() for name, values in after.outputs.items()
    }


def test_a_cpu_kernel_is_assembled_for_a3_with_flags(compiler):
    output = assembled(COPY)
    assert 'target_arch = "a3"' in output and output.count("<PIPE_ALL>") == 1
    assert "set_flag(PIPE_MTE2, PIPE_V" in compiler(output)
    assert_same_bits(COPY, output)
    assert "race" in codes(re.sub(r".*_flag.*", "", output))


def test_a_move_that_only_cpu_has_is_refused_with_the_legal_route():
    faults = refusal((PROGRAMS / "flash_attn.pto").read_text())
    assert {found.code for found in faults} == {"space"}
    assert "vec to left" in faults[0].message and "-`tload`-> mat -`tmov`-> left" in faults[0].help


def test_a_fault_that_only_the_output_shows_is_an_error_at_its_source_line():
    text = ".arch a3\n.arg a : !pto.tile<bias, 1x64xf32>\n.arg b : !pto.tile<1x64xf32>\ntprint a"
    assert any(found.code == "space" and found.span.source.path == "kernel.pto" for found in refusal(text))


def test_a_manual_kernel_without_flags_stays_manual():
    output = assembled(".arch a3\n.sync manual\n.arg y : out i32[8]\nlet y[0] = 1")
    assert "barrier" not in output and kernel(output).program.manual


def test_a_type_that_only_the_compiler_refuses_is_a_warning(tmp_path):
    (path := tmp_path / "k.pto").write_text(".arch a3\n" + COPY.replace("f32", "i32").replace("tneg", "tnot"))
    (found,) = cli_json("asm", path)["diagnostics"]
    assert (found["severity"], found["code"], found["line"]) == ("warning", "dtype", 8)


UNDIVIDED = {
    "a3": """
        for row in 0 .. 16 * n step 16 {
            square(row)
            tstore product, y[row, 0]
            if row > 0 {
                t = tload y[row, 0] : vec f32[16, 16]
                t = tmuls t, t[0, 0]
                tstore t, y[row, 0]
            }
        }
    """,
    "a5": """
        for row in 0 .. 16 * n step 16 {
            square(row)
            t = tmov product : vec f32[16, 16]
            t = texp t
            tstore t, y[row, 0]
        }
    """,
}


@pytest.mark.parametrize("arch", UNDIVIDED)
@pytest.mark.parametrize("language", ["ir", "asm"])
def test_a_kernel_that_needs_both_cores_is_divided(arch, language, compiler):
    text = PRODUCT + UNDIVIDED[arch]
    output = assembled(text, language, arch=arch)
    assert len(kernel(output).program.core_kinds) == 3
    assert_same_bits(text, output, [{"n": n} for n in (1, 4)], arch=arch)
    cpp = compiler(output if language == "ir" else assembled(output))
    assert "__DAV_CUBE__" in cpp and "__DAV_VEC__" in cpp and ("set_ffts" in cpp) == (arch == "a3")


def test_the_cube_cannot_follow_a_scalar_from_a_vector_tile():
    (found,) = refusal(PRODUCT + "t = tload x : vec f16[16, 16]\nif t[0, 0] > 0 { square(0) }", arch="a3")
    assert found.code == "unsupported" and "only the vector core has" in found.message


@pytest.mark.parametrize("arch", ["a3", "a5"])
def test_queues(arch, compiler):
    text = f"""{PRODUCT}
        .arg ring : work f32[?]
        init_queue {{to_vector = 0x1000, slot_size = 1KiB, slots = 2{", ring = ring" * (arch == "a3")}}}
        for row in 0 .. 16 * n step 16 {{
            section cube squares {{ square(row); tpush product {{split = 1}} }}
            section vector negates {{
                half = tpop {{split = 1}} : vec f32[8, 16]
                set_validshape half, 7, 16
                negated = tneg half : vec f32[8, 16] {{valid = [7, 16]}} @ 0
                tfree {{split = 1}}
                tstore negated, y[row + 8 * subblock_idx, 0]
            }}
        }}
    """
    output = assembled(text, arch=arch)
    assert "TPOP" in compiler(output)
    assert kernel(output, entry="negates").name == "kernel"
    assert_same_bits(text, output, [{"n": 4}], arch=arch)


def test_every_kernel_of_a_file_is_written(compiler):
    output = assembled(COPY + COPY.replace("copy", "other").replace("tneg", "tabs"))
    assert compiler(output).count("__global__") == 2
    assert_same_bits(COPY.replace("tneg", "tabs"), assembled(output, entry="other"))


def test_assembling_ir_again_changes_nothing_that_matters(compiler):
    again = assembled(assembled(COPY))
    assert again.count("set_flag") == 2 and "TNEG" in compiler(again)
    assert_same_bits(COPY, again)


def test_emit_asm_shows_addresses_and_flags(tmp_path):
    (path := tmp_path / "copy.pto").write_text(COPY)
    output = cli("asm", path, "--emit", "asm").stdout
    assert "wait_flag MTE2, V, 0" in output and "@ 0x0" in output and ".arch a3" in output
    assert_same_bits(COPY, output)


def test_the_command_writes_a_file_or_standard_output(tmp_path):
    (path := tmp_path / "copy.pto").write_text(COPY)
    options = ("-D", "ROWS=16", "--arch", "a5", "--cores", "1")
    record = cli_json("asm", path, "-o", output := tmp_path / "out.pto", *options)
    assert (record["ok"], record["arch"], record["kernels"], record["output"]) == (True, "a5", ["copy"], str(output))
    assert output.read_text() == cli("asm", path, *options).stdout == cli_json("asm", path, *options)["ir"]
    assert kernel(output.read_text()).arguments["x"].shape == (16, 64)


def test_errors_write_nothing(tmp_path):
    (path := tmp_path / "racy.pto").write_text(COPY)
    (output := tmp_path / "out.pto").write_text("kept")
    assert cli("asm", path, "--sync", "manual", "-o", output).exit_code == 1
    assert output.read_text() == "kept"
    done = cli("asm", path, "--sync", "manual")
    assert (done.exit_code, done.stdout) == (1, "") and "error[race]" in done.stderr


@pytest.mark.parametrize("name", ["main.pto", "sizes.pto", "link.pto"])
def test_inputs_are_never_overwritten(name, tmp_path):
    (tmp_path / "sizes.pto").write_text(".const UNUSED = 1\n")
    (tmp_path / "main.pto").write_text('.include "sizes.pto"\n' + COPY)
    (tmp_path / "link.pto").symlink_to("main.pto")
    before = (tmp_path / name).read_text()
    done = cli("asm", tmp_path / "main.pto", "-o", tmp_path / name)
    assert done.exit_code == 2 and "error[input]" in done.stderr and (tmp_path / name).read_text() == before


def test_a_loop_to_a_length_that_is_not_given(tmp_path):
    (tmp_path / "k.pto").write_text(
        ".arch a3\n.arg x : in f32[?]\n.arg y : out f32[?]\n"
        "for i in 0 .. len(x) step 32 {\n t = tload x[i] : vec f32[1, 32]\n tstore t, y[i]\n}"
    )
    assert cli("asm", tmp_path / "k.pto", "-o", tmp_path / "ir.pto").exit_code == 0
    x = np.arange(8192, dtype=np.float32)
    assert np.array_equal(ptoasm.load(tmp_path / "ir.pto").run(x=x)["y"], x)
