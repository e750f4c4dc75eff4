"""Arrays as text."""

import io

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from rich.console import Console

from ptoasm.api.slices import select
from ptoasm.view import values
from ptoasm.view.terminal import show

ANY_ARRAY = arrays.arrays(
    st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.int64, np.uint64]),
    arrays.array_shapes(max_dims=2, min_side=0, max_side=40) | arrays.array_shapes(min_dims=3, max_dims=5, max_side=4),
)


def plain(lines):
    return ["".join(text for text, _ in line) for line in lines]


@pytest.mark.filterwarnings("error")
@given(ANY_ARRAY, st.booleans())
def test_the_values_of_any_array_fit_80_columns(array, colour):
    assert all(len(line) <= 80 for line in plain(values.values("x", "", array, 80, colour=colour)))


@given(ANY_ARRAY)
def test_the_summary_leaves_nan_out(array):
    real = [value for value in array.ravel().tolist() if value == value]
    assert values.summarise(array) == (min(real, default=None), max(real, default=None), array.size - len(real))


def test_the_summary_spans_pieces():
    array = np.full(2 * values.PIECE + 2, np.nan, ml_dtypes.bfloat16)
    array[[0, -1]] = 3, -2
    assert values.summarise(array) == (-2, 3, 2 * values.PIECE)


def test_a_heat_map_shows_a_single_nan_where_it_is():
    array = np.zeros((256, 256), np.float32)
    array[-1, 0] = np.nan
    rows = plain(values.heat_map(array, 80, colour=False))[:-1]
    assert rows[-1].startswith("  |!") and "".join(rows).count("!") == 1


@given(arrays.basic_indices((5, 7), allow_ellipsis=False).filter(lambda index: index != ()))
def test_a_slice_means_what_it_does_in_numpy(index):
    array, parts = np.arange(35).reshape(5, 7), index if isinstance(index, tuple) else (index,)
    bounds = [[p.start, p.stop, p.step] if isinstance(p, slice) else [p] for p in parts]
    text = ", ".join(":".join("" if bound is None else str(bound) for bound in part) for part in bounds)
    if array[index].size:
        assert select(f"x[{text}]", ["x"]).of(array)[0].ravel().tolist() == array[index].ravel().tolist()


def test_bars_are_drawn_in_ascii_where_blocks_cannot_be():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    show(Console(file=stream), [[("██░░", "")]])
    assert stream.buffer.getvalue() == b"##..\n"


@pytest.mark.parametrize("width", range(78, 84))
def test_a_corner_leaves_room_for_the_dots_under_its_row_numbers(width):
    assert max(map(len, plain(values.grid(np.full((40, 40), -100), width, most_rows=6)[0]))) <= width
