"""PTO IR that `ptoas` accepts is read, and what it refuses is refused."""

import numpy as np
import pytest
from support.kernels import codes, findings, kernel

TILE = "!pto.tile_buf<vec, 4x8xf32>"
X = np.arange(32, dtype=np.float32).reshape(4, 8)


def function(parameters, body):
    return f'module attributes {{pto.target_arch = "a5"}} {{ func.func @k({parameters}) {{\n{body}\nreturn }} }}'


def doubling(attributes=""):
    return function(f"%a: {TILE}, %b: {TILE}", f"pto.tadd ins(%a, %a : {TILE}, {TILE}) outs(%b : {TILE}) {attributes}")


def test_a_tile_parameter_starts_with_its_argument():
    np.testing.assert_array_equal(kernel(doubling()).run(a=X)["b"], 2 * X)


def test_the_open_sizes_of_a_view_are_arguments():
    view = "!pto.partition_tensor_view<?x8xf32>"
    text = function(f"%a: {TILE}, %y: {view}", f"pto.tstore ins(%a : {TILE}) outs(%y : {view})")
    np.testing.assert_array_equal(kernel(text).run(a=X, y_dim0=4)["y"], X)


def test_an_unknown_attribute_is_ignored_with_a_warning():
    assert [(found.severity, found.code) for found in findings(doubling("{note = 1 : i64}"))] == [("warning", "name")]


def test_an_attribute_that_the_compiler_obeys_is_never_ignored():
    assert codes(doubling("{tf32_mode = true}")) == ["unsupported"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("%c = arith.constant -1 : index\nscf.for %i = %c to %c step %c {\n}", "value"),
        ("%t = pto.alloc_tile : !pto.tile_buf<vec, 4x8xf32, fractal=16>", "shape"),
        (
            f"%c0 = arith.constant 0 : index\n%t = pto.alloc_tile : {TILE}\n"
            f"%s = pto.subview %t[%c0, %c0] sizes [2, 8] valid [%c0, %c0] : {TILE} -> !pto.tile_buf<vec, 2x8xf32>",
            "shape",
        ),
    ],
)
def test_what_the_compiler_refuses(body, code):
    assert codes(function("", body)) == [code]
