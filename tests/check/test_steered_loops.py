from support.debugging import STEERED
from support.kernels import codes

from ptoasm.check.search import solver, terms


def test_a_loop_that_tile_data_ends_is_no_overrun():
    assert codes(STEERED) == []


def test_its_first_trip_is_still_judged():
    assert codes(STEERED.replace("y[n, 0]", "y[n + 8, 0]")) == ["bounds"]


def test_a_search_gives_up_on_a_loop_that_never_ends():
    unknown, evaluations = terms.Term("unknown", (), terms.INDEX, 1), []
    loop = terms.Recurrence(terms.free())
    loop.condition = terms.Term("gt", (unknown, terms.ZERO), terms.BOOL, lambda a, b: not evaluations.append(a))
    assert solver.solve([terms.make("eq", terms.Term("trips", (), terms.INDEX, loop), terms.ONE)], {}) is None
    assert len(evaluations) < 2 * solver.SEARCH_TRIPS


def test_the_search_finds_a_last_block_of_one_row():
    text = """
        .arg n : i32
        assert n >= 0
        .tile t : vec f32[1, 8]
        for block in 0 .. ceil_div(n, 128) {
            if min(128, n - block * 128) / 2 == 0 { t = texpands 1 }
        }
    """
    assert codes(text) == []
