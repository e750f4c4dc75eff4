"""Where a tile's elements lie, and what tiles that share bytes see of each other, against a plain model of bytes."""

import copy

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ptoasm.machine.dtypes import I8, I16, I32, I64
from ptoasm.machine.memory import Memory
from ptoasm.machine.panels import Panel
from ptoasm.machine.targets import Space
from ptoasm.machine.tiles import Layout, TileType, place

OFFSETS = {
    "nd": lambda i, j, rows, cols, h, w: i * cols + j,
    "dn": lambda i, j, rows, cols, h, w: j * rows + i,
    "nz": lambda i, j, rows, cols, h, w: (j // w * rows + i) * w + j % w,
    "zn": lambda i, j, rows, cols, h, w: (i // h * cols + j) * h + i % h,
    "zz": lambda i, j, rows, cols, h, w: i // h * cols * h + j // w * h * w + i % h * w + j % w,
    "nn": lambda i, j, rows, cols, h, w: j // w * rows * w + i // h * h * w + j % w * h + i % h,
}
MODEL_BYTES = 1 << 15


def box(layout, fractal, size):
    short = {512: 32 // size, 1024: 16, 32: 2}[fractal]
    return (16, short) if layout in ("nd", "nz", "zz") else (short, 16)


def addresses(tile, rows=None, cols=None):
    """Of all its elements, if they are packed as in a tile of `rows` x `cols`."""
    kind = tile.type
    i, j = np.indices((kind.rows, kind.cols))
    sizes = (rows or kind.rows, cols or kind.cols, *box(kind.layout, kind.fractal, kind.dtype.size))
    return tile.address + kind.dtype.size * OFFSETS[kind.layout](i, j, *sizes)


def part(values, window):
    return values[window.row : window.row + window.rows, window.col : window.col + window.cols]


@st.composite
def tiles(draw, layouts=tuple(OFFSETS)):
    layout, dtype = draw(st.sampled_from(layouts)), draw(st.sampled_from((I8, I16, I32, I64)))
    fractal = draw(st.sampled_from((512, 512, 1024, 32)))
    rows, cols = (side * draw(st.integers(1, 3)) for side in box(layout, fractal, dtype.size))
    kind = TileType(Space.MAT, dtype, rows, cols, rows, cols, Layout(layout), fractal)
    return place(kind, draw(st.sampled_from((0, 0, 32, 512, 1024))))


@st.composite
def windows(draw, tile):
    if draw(st.booleans()):
        return tile.whole
    row, col = draw(st.integers(0, tile.rows - 1)), draw(st.integers(0, tile.cols - 1))
    return tile.window(draw(st.integers(1, tile.rows - row)), draw(st.integers(1, tile.cols - col)), row, col)


@given(tiles().flatmap(windows))
def test_elements_lie_where_the_formulas_say(window):
    want = part(addresses(window.tile), window)
    np.testing.assert_array_equal(window.addresses(), want)
    assert all(window.region.mask >> int(address) - window.region.start & 1 for address in want.flat)


@given(tiles())
def test_a_tile_fills_its_bytes_exactly(tile):
    want = np.arange(tile.address, tile.address + tile.type.nbytes, tile.dtype.size)
    np.testing.assert_array_equal(np.sort(tile.whole.addresses(), None), want)


@given(tiles(("nz", "zn", "zz")), st.data())
def test_compact_tiles_pack_their_valid_boxes(tile, data):
    rows, cols = data.draw(st.integers(1, tile.rows)), data.draw(st.integers(1, tile.cols))
    compact = data.draw(st.sampled_from((1, 2) if tile.layout == "nz" else (1,)))
    h, w = box(tile.layout, tile.type.fractal, tile.dtype.size)
    packed = place(tile.type._replace(space=Space.ACC, compact=compact), tile.address, rows, cols)
    want = addresses(tile, -(-rows // h) * h + (compact == 2), -(-cols // w) * w)
    np.testing.assert_array_equal(packed.valid.addresses(), want[:rows, :cols])


@given(tiles(), st.data())
def test_a_subview_keeps_the_pitch_of_its_parent(tile, data):
    h, w = box(tile.layout, tile.type.fractal, tile.dtype.size)
    window = data.draw(windows(tile))
    row = window.row if tile.layout in ("nd", "dn", "nz") else window.row // h * h
    col = window.col if tile.layout in ("nd", "dn", "zn") else window.col // w * w
    kind = tile.type._replace(rows=window.rows, cols=window.cols)
    inner = tile.subview(kind, row, col, window.rows, window.cols)
    np.testing.assert_array_equal(inner.valid.addresses(), part(addresses(tile), window._replace(row=row, col=col)))


@given(st.lists(tiles(), min_size=1, max_size=3), st.data())
def test_aliases_see_each_others_bytes(shared, data):
    memory, model, random = Memory(), np.zeros(MODEL_BYTES, np.uint8), np.random.default_rng(0)
    views = data.draw(st.lists(st.sampled_from(shared).flatmap(windows), min_size=2, max_size=5))
    actions = st.sampled_from(("keep", "keep", "write", "fetch", "read", "copy"))
    keepers, fetchers = {}, {}
    for action, window in data.draw(st.lists(st.tuples(actions, st.sampled_from(views)), min_size=6, max_size=16)):
        dtype = window.tile.dtype.numpy
        places = part(addresses(window.tile), window)[..., None] + np.arange(dtype.itemsize)
        if action in ("keep", "write"):
            model[places] = random.integers(0, 256, places.shape)
        values = model[places].view(dtype)[..., 0]
        if action == "keep":
            keepers.setdefault(window, memory.keeper(window))(Panel(values))
        elif action == "write":
            memory.write(window, values)
        elif action == "fetch":
            np.testing.assert_array_equal(fetchers.setdefault(window, memory.fetcher(window))().raw(), values)
        elif action == "read":
            np.testing.assert_array_equal(memory.read(window), values)
        else:
            memory, keepers, fetchers = copy.deepcopy(memory), {}, {}
    np.testing.assert_array_equal(memory.dump(0, MODEL_BYTES), model)
