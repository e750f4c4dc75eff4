"""Damaged kernels get diagnostics: never an exception of Python's, an `internal` error or an endless walk.

`HYPOTHESIS_PROFILE=long pytest tests/test_fuzz.py` searches for longer, from a new seed.
"""

import json
import re
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernels import PROGRAMS, ROOT

from ptoasm import PtoError
from ptoasm.api.kernel import Options, open_kernel
from ptoasm.isa import TABLE
from ptoasm.isa.examples import example_of
from ptoasm.source.text import Source
from ptoasm.view import records

SMALL_GEMM = {"M": 32, "N": 32, "K": 64, "CORE_M": 32, "CORE_N": 16, "BASE_M": 16, "BASE_K": 16, "BASE_N": 16}
SEEDS = {
    **{path.stem: (path, {}) for path in sorted((ROOT / "tests/samples").glob("*.pto"))},
    "flash_attn": (PROGRAMS / "flash_attn.pto", {"SEQ": 16, "DIM": 16}),
    "gemm": (PROGRAMS / "gemm.pto", SMALL_GEMM),
}
EXAMPLES = [text for forms in TABLE.values() for form in forms if (text := example_of(form))]
STEPS, MEMORY, CORES = 3000, 1 << 24, 8

# `16x64xf32` is cut up, so that each size and the type can be changed alone.
TOKEN = re.compile(r"(0x\w+|\d+(?![a-wyz_])|(?<=\d)x|[%@!]?\w[\w.]*|\S)")
NUMBERS = (
    "0 1 2 3 -1 7 8 15 17 32 33 64 4096 65536 2147483648 9223372036854775807 -9223372036854775808 1e400 0.5 nan inf"
)
KINDS = [
    NUMBERS.split(),
    ["f16", "bf16", "f32", "f64", "i1", "i8", "ui8", "i16", "i32", "ui32", "i64", "index", "f8E5M2"],
    ["vec", "mat", "left", "right", "acc", "bias", "scaling", "gm"],
    ["S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX", "ALL"],
    ["a3", "a5", "cpu"],
    ["in", "out", "inout"],
    list("+-*/%&|^<>"),
    list('()[]{}<>,:=?"#!\\\x00\x1b中'),
    sorted(TABLE),
    [f"pto.{name}" for name in sorted(TABLE)],
]


def tokens_of(text):
    """Each line as its tokens, at the odd positions, and the space between them."""
    lines = (re.sub(r"(//|# ).*", "", line) for line in text.splitlines())
    return [TOKEN.split(line) for line in lines if line.strip("# ")]


def substitute(token, lines, random):
    """Mostly a word of the same kind, so that the text still parses and the damage reaches the checker."""
    words = [word for word in chain(*lines) if word.strip()]
    if random.random() < 0.15:
        return random.choice([*words, *random.choice(KINDS), ""])
    if token.isdigit():
        return random.choice(KINDS[0])
    alike = [word for word in words if word[0] == token[0] or (word[0].isalpha() and token[0].isalpha())]
    return random.choice(next((kind for kind in KINDS if token in kind), alike))


def damage(lines, random):
    here, there = random.randrange(len(lines)), random.randrange(len(lines))
    how = random.randrange(10)
    if how == 0:
        del lines[here]
    elif how == 1:
        lines.insert(there, list(lines[here]))
    elif how == 2:
        lines.insert(there, lines.pop(here))
    else:
        spots = [n for n, token in enumerate(lines[here]) if token.strip() and (how == 3 or token[-1].isalnum())]
        for spot in random.sample(spots, min(len(spots), 1)):
            lines[here][spot] = substitute(lines[here][spot], lines, random)


def damaged(text, random):
    lines = tokens_of(text)
    for _ in range(min(random.choice((1, 1, 2, 3)), len(lines))):
        damage(lines, random)
    return "\n".join(map("".join, lines))


def diagnostics_of(text, defines):
    found = []
    try:
        kernel = open_kernel(Source("kernel.pto", text), Options(defines))
        kernel.program.cores = min(kernel.program.cores or 0, CORES) or None
        found += kernel.check(max_steps=STEPS).diagnostics
        result = kernel.run(keep_going=True, max_steps=STEPS, max_memory=MEMORY, jobs=1)
        found += result.diagnostics
        json.dumps(records.result_record(result), allow_nan=False)
    except PtoError as failure:
        found += failure.diagnostics
    return found


def assert_handled(text, defines=None):
    for found in diagnostics_of(text, defines or {}):
        assert found.code != "internal"
        assert str(found).startswith(f"{found.severity}[{found.code}]")
        assert json.dumps(records.diagnostic_record(found))


@pytest.mark.parametrize("name", SEEDS)
def test_the_seeds_are_correct_kernels(name):
    path, defines = SEEDS[name]
    assert [str(found) for found in diagnostics_of(path.read_text(), defines) if found.severity != "note"] == []


@pytest.mark.parametrize("name", SEEDS)
@given(random=st.randoms(use_true_random=True))
def test_damaged_kernels(name, random):
    path, defines = SEEDS[name]
    assert_handled(damaged(path.read_text(), random), defines)


@pytest.mark.parametrize("verb", ["set_flag", "wait_flag"])
def test_a_flag_with_all_as_a_pipe_is_reported_and_not_walked(verb):
    assert {found.code for found in diagnostics_of(f"{verb} ALL, ALL, 0", {})} == {"flag"}


def test_unwritten_bytes_are_followed_through_a_window_that_overhangs_its_tile():
    text = """
        .arch a5
        .arg x : in f8E8M0[1, 2]
        .tile small : mat f8E8M0[1, 2]
        .tile large : scaling f8E8M0[2, 32] {layout = nn}
        small = tload x
        large = tmov small
    """
    assert {found.code for found in diagnostics_of(text, {})} == {"shape"}


@given(st.sampled_from(EXAMPLES), st.randoms(use_true_random=True))
def test_damaged_examples_of_each_instruction(example, random):
    assert_handled(damaged(example, random))


@given(st.sampled_from(sorted(SEEDS)), st.integers(0, 3000), st.integers(0, 3000), st.text(max_size=6))
def test_kernels_cut_short_or_with_any_text_inside(name, start, length, filler):
    path, defines = SEEDS[name]
    text = path.read_text()
    assert_handled(text[:start] + filler + text[start + length :], defines)
