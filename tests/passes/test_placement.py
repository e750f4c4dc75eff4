"""Tiles without an address keep every value that is still needed, however tight the memory is."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.assembling import assembled
from support.kernels import codes, findings, kernel

from ptoasm.passes import placement

ROWS, COLS, SLOTS = 8, 8, 24
TILE = f"vec f32[{ROWS}, {COLS}]"
NAMES = "abcdef"


def tight(tiles):
    """The start of a kernel whose UB has room for that many more tiles."""
    free = tiles * ROWS * COLS * 4
    return f"""
        .arch a3
        .arg y : out f32[{SLOTS}, {ROWS}, {COLS}]
        .tile ballast : vec f32[{(192 * 1024 - free) // 32}, 8] @ {free}
        {"".join(f".tile {name} : {TILE}{chr(10)}" for name in NAMES)}
    """


class Plain:
    """Runs a kernel's tree with an array of its own for each tile. NaN marks what was never written."""

    def __init__(self):
        self.tiles = {name: np.full((ROWS, COLS), np.nan) for name in NAMES}
        self.y = np.full((SLOTS, ROWS, COLS), np.nan)
        self.kept = []

    def run(self, body, trip=0):
        for step in body:
            match step:
                case "for", trips, inner:
                    for inner_trip in range(trips):
                        self.run(inner, inner_trip)
                case "if", when, then, otherwise:
                    self.run(then if trip == when else otherwise, trip)
                case "fill", tile, value:
                    self.tiles[tile][:] = value + trip
                case "top", tile, value, rows:
                    self.tiles[tile][: rows or ROWS - trip] = value + trip
                case "part", tile, value, row:
                    self.tiles[tile][row : row + 4] = value + trip
                case "add", tile, source:
                    self.kept.append((id(step), not np.isnan(self.tiles[source]).any()))
                    self.tiles[tile][:] = self.tiles[source] + 1
                case "store", tile, slot:
                    self.kept.append((id(step), not np.isnan(self.tiles[tile]).any()))
                    self.y[slot] = self.tiles[tile]


def spelled(body, counter="0"):
    for step in body:
        match step:
            case "for", trips, inner:
                yield from (f"for i{counter} in 0 .. {trips} {{", *spelled(inner, f"i{counter}"), "}")
            case "if", when, then, otherwise:
                yield from (f"if {counter} == {when} {{", *spelled(then, counter), "} else {")
                yield from (*spelled(otherwise, counter), "}")
            case "fill", tile, value:
                yield f"{tile} = texpands {value} + {counter}"
            case "top", tile, value, rows:
                yield f"set_validshape {tile}, {rows or f'{ROWS} - {counter}'}, {COLS}"
                yield f"{tile} = texpands {value} + {counter}"
                yield f"set_validshape {tile}, {ROWS}, {COLS}"
            case "part", tile, value, row:
                yield f"part{value} = subview {tile}[{row}, 0] : vec f32[4, {COLS}]"
                yield f"part{value} = texpands {value} + {counter}"
            case "add", tile, source:
                yield f"{tile} = tadds {source}, 1"
            case "store", tile, slot:
                yield f"tstore {tile}, y[{slot}, 0, 0]"


def without(body, unwanted):
    for step in body:
        if step[0] in ("for", "if"):
            step[2:] = [without(inner, unwanted) for inner in step[2:]]
    return [step for step in body if id(step) not in unwanted]


def random_kernel(random):
    numbers, slots = iter(range(10, 10_000, 10)), iter(range(SLOTS))

    def body(depth, length):
        for _ in range(length):
            tile, kind = random.choice(NAMES), random.choice("FIffftpaasss"[0 if depth < 3 else 2 :])
            if kind == "F":
                yield ["for", random.choice((0, 2, 3, 3)), list(body(depth + 1, random.randint(2, 5)))]
            elif kind == "I" and depth:
                yield ["if", random.randint(0, 1), *(list(body(depth + 1, random.randint(0, 2))) for _ in range(2))]
            elif kind == "t":
                yield ["top", tile, next(numbers), random.choice((None, 2))]
            elif kind == "p":
                yield ["part", tile, next(numbers), random.choice((0, 4))]
            elif kind == "a":
                yield ["add", tile, random.choice(NAMES)]
            elif kind == "s" and (slot := next(slots, None)) is not None:
                yield ["store", tile, slot]
            else:
                first_trip_only = depth and random.random() < 0.4
                fill = ["fill", tile, next(numbers)]
                yield ["if", 0, [fill], []] if first_trip_only else fill

    tree = [["for", 3, list(body(1, 12))], *body(0, 3)]
    while True:  # Reads of unwritten values are taken out.
        (plain := Plain()).run(tree)
        if not (unwanted := {step for step, is_written in plain.kept if not is_written}):
            return "\n".join(spelled(tree)), plain.y
        tree = without(tree, unwanted)


@settings(max_examples=settings().max_examples // 2)
@given(st.randoms(use_true_random=True))
def test_random_kernels_in_a_tight_memory_match_a_plain_evaluation(random):
    body, expected = random_kernel(random)
    stored = ~np.isnan(expected)
    assume(stored.any())
    text = next(text for room in range(1, 7) if not kernel(text := tight(room) + body).diagnostics)
    for form in (text, assembled(text)):
        result = kernel(form).run()
        np.testing.assert_array_equal(result["y"].reshape(stored.shape)[stored], expected[stored], text)


FIRST_TRIP = """
    for i in 0 .. 3 {
        if i == 0 {
            a = texpands 1
        } else {
            b = tadds a, 1
            c = tmuls b, 2
            tstore c, y[i, 0, 0]
        }
    }
"""


def test_a_tile_written_on_the_first_trip_lives_round_the_loop():
    assert (kernel(tight(3) + FIRST_TRIP).run()["y"][1:3] == 4).all()
    assert codes(tight(2) + FIRST_TRIP) == ["capacity"]


def test_tiles_whose_valid_rows_change_from_trip_to_trip_still_share_bytes():
    text = (
        tight(2)
        + """
        for i in 0 .. 3 {
            set_validshape a, 8 - i, 8
            a = texpands i
            p = tadds a, 1
            q = tadds p, 1
            r = tadds q, 1
            tstore r, y[i, 0, 0]
        }
    """
    )
    assert kernel(text).run()["y"][:3, 5, 0].tolist() == [3, 4, 5]


def test_the_checker_judges_the_placer(monkeypatch):
    monkeypatch.setattr(
        placement, "_first_fit", lambda allocs, *_: dict.fromkeys(allocs, placement.Reservation(0, 256))
    )
    assert codes(tight(1) + "a = texpands 1\nb = tadds a, 1\ntstore a, y[0, 0, 0]") == ["overlap"]


def test_a_tile_does_not_count_as_written_for_taking_over_the_bytes_of_another():
    assert codes(tight(1) + "a = texpands 1\ntstore a, y[0, 0, 0]\ntstore b, y[1, 0, 0]") == ["uninit"]


AROUND = """
    .arg y : out f32[8, 16, 64]
    .arg n : i32
    bias = texpands 1 : vec f32[16, 64]
    let at = 0
    for i in 0 .. n {{
        t = texpands i : vec f32[16, 64] @ {}
        t = tadd t, bias
        tstore t, y[i, 0, 0]
        let at = 4096 - at
    }}
"""


@pytest.mark.parametrize(
    ("address", "warnings"),
    [("(i % 2) * 4096", []), ("(i & 7) * 24576", []), ("min(i, 5) * 4096", []), ("at", []), ("i * 4096", ["overlap"])],
)
def test_placed_tiles_keep_clear_of_addresses_that_no_stand_in_gives(address, warnings):
    text = AROUND.format(address)
    assert [found.code for found in findings(text)] == warnings
    for form in (text, assembled(text)):
        assert kernel(form).run(n=8)["y"].reshape(8, -1)[:, 0].tolist() == list(range(1, 9))


@pytest.mark.parametrize(
    ("shape", "view"),
    [
        ("8, 1", "treshape {} : vec f32[1, 8]"),
        ("8, 16", "treshape {} : vec f32[4, 32]"),
        ("8, 16", "bitcast {} : vec i32[8, 16]"),
    ],
)
def test_the_next_value_of_a_tile_may_be_written_through_a_view_of_another_name(shape, view):
    text = f"""
        .arg y : out f32[{shape}]
        total = texpands 1 : vec f32[{shape}] @ 0
        sum = tadds total, 1
        .tile next : vec f32[{shape}] @ 0
        from = {view.format("sum")}
        to = {view.format("next")}
        to = tmov from
        tstore total, y
    """
    assert (kernel(assembled(text)).run()["y"] == 2).all()


def test_very_many_tiles_are_placed_side_by_side_or_refused():
    text = ".arch a3\n.tile t[1500] : vec f32[1, {}]\nfor i in 0 .. 1500 {{ t[i] = texpands 1 }}\nfor i in 0 .. 1500 {{ t[i] = tneg t[i] }}"
    assert sorted(tile.address for tile in kernel(text.format(8)).check().memory) == list(range(0, 1500 * 32, 32))
    assert codes(text.format(1024)) == ["capacity"]
