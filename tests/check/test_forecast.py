"""The parts of a forecast, each against one trip after another in plain Python."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ptoasm.check.forecast.recurrences import Recurrence
from ptoasm.check.forecast.values import Arithmetic
from ptoasm.check.trips.stretches import Signatures
from ptoasm.isa.scalars import OPERATIONS, as_type, exact_function
from ptoasm.machine.dtypes import BOOL, I8, I32, INDEX, UI32
from ptoasm.program.expressions import Apply, Var

BINARY = [op for op in OPERATIONS.values() if op.integer and op.arity == 2]


def numbers_of(kind):
    edges = st.sampled_from([kind.low, kind.high, 0, 1, 2, 63, 64, max(-1, kind.low)])
    return st.lists(edges | st.integers(kind.low, kind.high), min_size=4, max_size=4)


@given(st.sampled_from([INDEX, I32, UI32, I8]).flatmap(lambda k: st.tuples(st.just(k), numbers_of(k), numbers_of(k))))
def test_arrays_compute_and_fail_as_single_numbers_do(drawn):
    kind, first, second = drawn
    for op in BINARY:
        node = Apply(op, [Var("a", kind), Var("b", kind)], BOOL if op.compares else kind)
        with np.errstate(all="ignore"):
            got = Arithmetic().apply(node, [np.array(first)[:, None], np.array(second)[None, :]])
        values, fails = (np.broadcast_to(part, (4, 4)) for part in got)
        for (row, col), value in np.ndenumerate(values):
            try:
                expected = as_type(exact_function(op, kind, node.type)(first[row], second[col]), node.type), False
            except ArithmeticError:
                expected = 0, True
            assert (value, fails[row, col]) == expected, op.name


UPDATES = [
    lambda x, y, n, late: (1 - x, y + 3),
    lambda x, y, n, late: ((x + 1) % 3, y + x),
    lambda x, y, n, late: (x ^ (n * n // 7 % 2), n * n),
    lambda x, y, n, late: (y, x + (n == late)),
    lambda x, y, n, late: ((x + 1) % 11, y + (x == 10)),
    lambda x, y, n, late: ((5 * x + n) % 1009, np.where(n == late, x, y)),
]


@given(st.sampled_from(UPDATES), st.integers(1, 90), st.integers(0, 90))
def test_carried_values_are_those_of_one_trip_after_another(update, count, late):
    expected = [(np.array([[0], [1]]), np.array([[4], [4]]))]
    for trip in range(count):
        expected.append(np.broadcast_arrays(*update(*expected[-1], trip, late), expected[0][0])[:2])
    trips = np.arange(count)[None, :]
    recurrence = Recurrence(
        Arithmetic(), lambda given, which: [*map(np.atleast_2d, update(*given, which, late))], trips, 1, True
    )
    for solved, history in zip(recurrence.solve([expected[0][0], 4]), zip(*expected)):
        assert (solved == np.hstack(history)).all()


@given(st.lists(st.integers(0, 2), min_size=1, max_size=4), st.integers(1, 60), st.integers(0, 200), st.integers(1, 8))
def test_a_stretch_ends_at_the_first_trip_that_differs(cycle, turns, odd, period):
    hashes = [9 if trip == odd else value for trip, value in enumerate(cycle * turns)]
    alike = [earlier == later for earlier, later in zip(hashes, hashes[period:])]
    assert Signatures(np.array(hashes, np.uint64)).alike(0, period) == [*alike, False].index(False)
