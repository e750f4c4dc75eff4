"""Sorting, merging and histograms against lists in plain Python."""

import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.instructions import TYPES, UNTOUCHED, Tile, assert_holds, blank, faults, run, sample
from support.kernels import kernel

LANGUAGES = ("assembly", "custom", "generic")
RECORD = {"f32": "<fI", "f16": "<exxI"}


def packed(records, dtype="f32"):
    return np.frombuffer(b"".join(struct.pack(RECORD[dtype], *record) for record in records), TYPES[dtype])[None]


def unpacked(row, dtype="f32"):
    return list(struct.iter_unpack(RECORD[dtype], row.tobytes()))


def merged(lists, exhausted=False):
    """Takes the largest head again and again. Returns the records, and how many each list gave."""
    rests, taken = [list(records) for records in lists], []
    while all(rests) if exhausted else any(rests):
        taken.append(max(filter(None, rests), key=lambda rest: rest[0][0]).pop(0))
    return taken, [len(records) - len(rest) for records, rest in zip(lists, rests)]


def sorted_lists(*lengths):
    values = [sorted(sample("f32", length, -2, 2, seed).tolist(), reverse=True) for seed, length in enumerate(lengths)]
    return [[(value, 100 * n + at) for at, value in enumerate(run)] for n, run in enumerate(values)]


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("dtype", "index_rows"), [("f32", 5), ("f16", 1)])
def test_sort32_with_a_short_last_run(language, dtype, index_rows):
    src = Tile(sample(dtype, low=-2, high=2))
    indices = Tile(sample("ui32", low=0, high=2**31), (index_rows, 75))
    tiles = {"src": src, "at": indices, "tmp": blank(dtype), "dst": blank(dtype, (8, 384), None)}
    dst = run("a3", "tsort32", ["src", "at", "tmp"], language=language, **tiles)
    width = 75 * 8 // dst.itemsize
    for i, values in enumerate(src.live):
        pairs = list(zip(values, indices.live[i % index_rows]))
        runs = [sorted(pairs[at : at + 32], key=lambda pair: (-pair[0], pair[1])) for at in (0, 32, 64)]
        assert unpacked(dst[i, :width], dtype) == [pair for pairs in runs for pair in pairs]
    assert (dst[5:] == UNTOUCHED).all()
    assert (dst[:, width:] == UNTOUCHED).all()


def test_sort32_needs_room_for_records_and_for_a_short_run():
    tiles = {"src": Tile(sample("f32")), "at": Tile(sample("ui32"))}
    assert faults("a5", "tsort32", ["src", "at"], **tiles, dst=blank("f32")) == ["error shape"]
    tiles |= {"tmp": blank("f32", (1, 80), None), "dst": blank("f32", (8, 192), None)}
    assert faults("a5", "tsort32", ["src", "at", "tmp"], **tiles) == ["error shape"]


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("dtype", "per_run"), [("f32", 32), ("f16", 16)])
def test_merge_of_each_four_runs(language, dtype, per_run):
    runs = sorted_lists(*[per_run] * 12)
    src = Tile(packed([record for records in runs for record in records], dtype), (1, 512))
    dst = run("a3", "tmrgsort", ["src", 64], language=language, src=src, dst=blank(dtype, (1, 768), (1, 512)))
    assert unpacked(dst[0, :512], dtype) == merged(runs[:4])[0] + merged(runs[4:8])[0]
    assert (dst[0, 512:] == UNTOUCHED).all()


@pytest.mark.parametrize("length", [0, -64, 32, 128])
def test_a_run_length_that_does_not_fit(length):
    tiles = {"src": blank("f32", (1, 768), None), "dst": blank("f32", (1, 768), None)}
    assert faults("a3", "tmrgsort", ["src", length], **tiles) == ["error shape"]


@given(st.lists(st.lists(st.integers(-3, 3), min_size=1, max_size=8), min_size=2, max_size=4), st.booleans())
def test_merge_takes_the_largest_head_even_from_unsorted_lists(values, exhausted):
    lists = [[(value, 100 * n + at) for at, value in enumerate(run)] for n, run in enumerate(values)]
    tiles = {
        name: Tile(packed([*records, *[(9, 9)] * 8][:8]), (1, 2 * len(records))) for name, records in zip("abcd", lists)
    }
    targets = {"dst": blank("f32", (1, 64), None), "counts": blank("i16", (1, 16), (1, 4))}
    attrs = f"{{no_tmp, exhausted = {int(exhausted)}}}"
    dst, counts = run("a5", "tmrgsort", list(tiles), list(targets), attrs, **tiles, **targets)
    records, taken = merged(lists, exhausted)
    assert unpacked(dst[0, : 2 * len(records)]) == records
    assert_holds(counts, [[*taken, 0, 0][:4]])


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("scratch", [", %tmp", " no_tmp"])
def test_merge_of_lists_in_ir_may_overwrite_one_of_them(count, scratch):
    lists = sorted_lists(*[16] * count)
    names, types = ", ".join(f"%t{n}" for n in range(count)), ", ".join(["!list"] * count + ["!tmp"] * ("%" in scratch))
    loads = "\n".join(
        f"%t{n} = pto.alloc_tile : !list\npto.tload ins(%x{n} : !view) outs(%t{n} : !list)" for n in range(count)
    )
    text = f"""
        !list = !pto.tile_buf<vec, 1x32xf32>
        !tmp = !pto.tile_buf<vec, 1x128xf32>
        !view = !pto.partition_tensor_view<1x32xf32>
        func.func @top({", ".join(f"%x{n}: !view" for n in range(count))}) {{
          {loads}
          %tmp = pto.alloc_tile : !tmp
          %counts = arith.constant dense<0> : vector<4xi16>
          pto.tmrgsort ins({names}{scratch} {{exhausted = false}} : {types}) outs(%t0, %counts : !list, vector<4xi16>)
          pto.tstore ins(%t0 : !list) outs(%x0 : !view)
          return
        }}
    """
    result = kernel(text, arch="a3").run({f"x{n}": packed(records).copy() for n, records in enumerate(lists)})
    assert unpacked(result["x0"]) == merged(lists)[0][:16]


def test_not_even_cpu_sorts_what_no_record_holds():
    tiles = {"src": blank("i64"), "at": blank("ui32"), "dst": blank("i64")}
    assert faults("cpu", "tsort32", ["src", "at"], **tiles) == ["error dtype"]


def test_a_third_list_taken_for_scratch_is_reported():
    tiles = {name: blank("f32", (1, 64), None) for name in ("a", "b", "c", "dst")}
    assert faults("a5", "tmrgsort", ["a", "b", "c"], **tiles) == ["error shape"]


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize(("size", "byte"), [(2, 0), (2, 1), (4, 0), (4, 1), (4, 2), (4, 3)])
def test_histogram_counts_one_byte_under_a_filter(language, size, byte):
    digits = sample("ui8", (32, 96, size), low=1, high=2) * np.uint8(100)
    src = Tile(digits.view(f"<u{size}")[..., 0])
    filters = Tile(sample("ui8", (32, 1) if size == 2 else (max(3 - byte, 1), 96), 1, 2, seed=3) * np.uint8(100), None)
    tiles = {"src": src, "only": filters, "dst": blank("ui32", (8, 256), (5, 256))}
    dst = run("a5", "thistogram", ["src", "only"], attrs=f"{{byte = {byte}}}", language=language, **tiles)
    wanted = []
    for i in range(5):
        higher = [filters.values[i if size == 2 else n, 0] for n in range(size - 1 - byte)]
        kept = [number[byte] for number in digits[i, :75].tolist() if number[:byte:-1] == higher]
        assert kept
        wanted.append([sum(digit <= limit for digit in kept) for limit in range(256)])
    assert_holds(dst, wanted)
