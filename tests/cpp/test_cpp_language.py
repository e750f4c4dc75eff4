"""C++'s own rules: arithmetic, control flow, objects and templates."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ptoasm
from ptoasm.api.disassemble import disassemble
from ptoasm.api.kernel import Kernel, Options
from ptoasm.source.files import read_source
from ptoasm.source.text import Source
from ptoasm.text.reading import Reading

SOURCE = read_source(str(Path(__file__).with_name("language.cpp")))
CASES = {name: [*map(int, values.split())] for values, name in re.findall(r"// gives (.*)\nCASE\((\w+)", SOURCE.text)}


@cache
def reading():
    return Reading(SOURCE)


def results(kernel):
    return kernel.run(out=np.zeros(7, np.int64), count=6)["out"].tolist()


@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_what_a_compiler_makes_of_it(name):
    assert results(Kernel(reading(), Options(arch="cpu", entry=name))) == [*CASES[name], CASES[name][3]]


def test_the_cases_give_the_same_as_assembly():
    written = Reading(Source("cases.pto", disassemble(SOURCE, Options(arch="cpu")).text))
    found = {name: results(Kernel(written, Options(entry=name)))[:6] for name in CASES}
    assert found == CASES


TYPES = {f"{sign}int{bits}_t": (bits, not sign) for sign in ("", "u") for bits in (8, 16, 32, 64)}


def wrapped(value, bits, is_signed):
    value %= 1 << bits
    return value - (1 << bits) if is_signed and value >> bits - 1 else value


def in_c(symbol, left, right):
    """An operator on two values with their types, by the usual arithmetic conversions."""
    kinds = [(32, True) if bits < 32 else (bits, is_signed) for _, (bits, is_signed) in (left, right)]
    common = max(kinds, key=lambda kind: (kind[0], not kind[1]))
    a, b = wrapped(left[0], *common), wrapped(right[0], *common)
    quotient = abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    exact = {"+": a + b, "-": a - b, "*": a * b, "/": quotient, "%": a - quotient * b, "^": a ^ b, "<": a < b}[symbol]
    return wrapped(wrapped(exact, *common), 64, True)


OPERAND = st.tuples(st.integers(-(2**62), 2**62).map(lambda n: n // 4 * 4 + 2), st.sampled_from(list(TYPES)))


@settings(max_examples=3)
@given(st.lists(st.tuples(st.sampled_from("+-*/%^<"), OPERAND, OPERAND), min_size=30, max_size=30))
def test_integers_are_converted_as_in_c(operations):
    lines = (
        f"out[{n}] = {left}(x[{2 * n}]) {symbol} {right}(x[{2 * n + 1}]);"
        for n, (symbol, (_, left), (_, right)) in enumerate(operations)
    )
    text = f"__global__ void k(__gm__ int64_t* out, __gm__ int64_t* x) {{ {' '.join(lines)} }}"
    x = np.array([value for _, *pair in operations for value, _ in pair])
    expected = [
        in_c(symbol, *((wrapped(value, *TYPES[kind]), TYPES[kind]) for value, kind in pair))
        for symbol, *pair in operations
    ]
    assert ptoasm.load(Source("k.cpp", text), arch="cpu").run(x=x)["out"].ravel().tolist() == expected
