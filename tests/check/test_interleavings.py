"""The race and deadlock verdicts against a search of every interleaving of the pipes."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import findings

PIPES = ("MTE2", "V", "MTE3", "S")
TILES = 3
PRELUDE = f"""
.arch a5
.sync manual
.arg x : in f32[1, 64]
.arg y : out f32[64, 64]
.tile t[{TILES}] : vec f32[1, 64]
for i in 0 .. {TILES} {{
    t[i] = tload x
}}
barrier ALL
"""

tiles = st.integers(0, TILES - 1)
flags = st.tuples(st.permutations(PIPES), st.integers(0, 1)).map(lambda drawn: (*drawn[0][:2], drawn[1]))
# Each item is (kind, pipe, what it reads or its flag, what it writes).
work = st.one_of(
    st.tuples(st.just("load"), st.just("MTE2"), st.none(), tiles),
    st.tuples(st.just("exp"), st.just("V"), tiles, tiles),
    st.tuples(st.just("store"), st.just("MTE3"), tiles, st.none()),
)


@st.composite
def programs(draw):
    """Flags come in pairs, put anywhere, so that clean, racing and hanging programs are all common."""
    items = draw(st.lists(work, min_size=2, max_size=5))
    for flag in draw(st.lists(flags, max_size=5)):
        at = draw(st.integers(0, len(items)))
        items.insert(at, ("set", flag[0], flag, None))
        items.insert(draw(st.just(at + 1) | st.integers(0, len(items))), ("wait", flag[1], flag, None))
    if draw(st.booleans()):
        items.insert(draw(st.integers(0, len(items))), ("barrier", "S", None, None))
    if draw(st.integers(0, 4)) == 4:
        del items[draw(st.integers(0, len(items) - 1))]
    return items


def spelled(items):
    forms = {
        "load": "t[{3}] = tload x",
        "exp": "t[{3}] = texp t[{2}]",
        "store": "tstore t[{2}], y[{row}, 0]",
        "barrier": "barrier ALL",
    }
    forms |= {kind: kind + "_flag {2[0]}, {2[1]}, {2[2]}" for kind in ("set", "wait")}
    return PRELUDE + "\n".join(forms[item[0]].format(*item, row=row) for row, item in enumerate(items))


def conflict(a, b):
    return a[0] in ("load", "exp", "store") and b[0] in ("load", "exp", "store") and a[3] is not None and a[3] in b[2:]


def search(items):
    """Whether some order hangs, and whether two conflicting instructions can be under way at once."""
    hangs = races = False
    seen, pending = set(), [frozenset()]
    while pending:
        done = pending.pop()
        left = [n for n in range(len(items)) if n not in done]
        issued = next((n for n in left if items[n][1] == "S"), len(items))
        heads = {next((n for n in left if items[n][1] == pipe), len(items) + 1) for pipe in PIPES}
        heads = [n for n in heads if n <= issued and n < len(items)]
        tokens = Counter()
        for kind, _, flag, _ in (items[n] for n in done):
            tokens[flag] += {"set": 1, "wait": -1}.get(kind, 0)
        ready = [n for n in heads if {"wait": tokens[items[n][2]] > 0, "barrier": n == left[0]}.get(items[n][0], True)]
        hangs |= bool(left) and not ready
        races |= any(conflict(items[a], items[b]) for a in heads for b in heads if a != b)
        following = {done | {n} for n in ready} - seen
        seen |= following
        pending += following
    return hangs, races


@settings(max_examples=settings().max_examples * 5)
@given(programs())
def test_verdicts_equal_the_exhaustive_search(items):
    hangs, races = search(items)
    errors = {found.code for found in findings(spelled(items)) if found.is_error}
    assert errors <= {"race", "deadlock", "flag"}
    assert ("deadlock" in errors) == hangs
    assert hangs or ("race" in errors) == races
