"""A tile argument ends with its last value, as written and after `asm` or `disasm`."""

import numpy as np
import pytest
from support.kernels import kernel, source

from ptoasm.api.assemble import assemble
from ptoasm.api.disassemble import disassemble
from ptoasm.api.kernel import Options

A = np.arange(64, dtype=np.float32).reshape(8, 8)
HEAD = ".arch a3\n.arg a : !pto.tile<8x8xf32>\n"
FORMS = {
    "written": lambda text: text,
    "ir": lambda text: assemble(source(text), Options()).text,
    "asm": lambda text: assemble(source(text), Options(), "asm").text,
    "disasm": lambda text: disassemble(source(text), Options()).text,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = tmuls a, 2", 2 * A),
        ("b = tmuls a, 2", A),
        ("for i in 0 .. 3 { a = tadds a, 1 }\nb = tmuls a, 2", A + 3),
        ("let v = a[0, 5]\na = tadds a, v", A + 5),
        ("a = tsetval 0, 7", np.where(A == 0, 7, A)),
        (".sync manual\na = tmuls a, 2", 2 * A),
        ("tassign a, 0x400\na = tmuls a, 2\n.tile b : vec f32[8, 8] @ 0x400\nb = texpands 1", 2 * A),
        (".cores 3\nlet n = block_idx + 1\na = tadds a, n", A + 1),
        ("section vector { a = tadds a, 1 }", A + 1),
        ("section cube { }\nsection vector { let n = subblock_idx + 1\na = tadds a, n }", A + 1),
    ],
)
def test_a_tile_argument_comes_out_with_its_last_value(form, body, expected):
    result = kernel(FORMS[form](HEAD + body)).run(a=A)
    np.testing.assert_array_equal(result["a"].reshape(8, 8), expected)
