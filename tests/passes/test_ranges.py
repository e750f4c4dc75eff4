"""The interval analysis holds every value that an expression can really take."""

from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import kernel

from ptoasm.analysis.ranges import Ranges
from ptoasm.isa.scalars import OPERATIONS
from ptoasm.machine.dtypes import I8, I32, UI8
from ptoasm.program.expressions import Const, Var, apply

FLOW = kernel(".arg y : out f32[1]").flow
BINARY = [name for name, op in OPERATIONS.items() if op.integer and op.arity == 2]


@settings(max_examples=300)
@given(st.randoms(use_true_random=True), st.sampled_from(BINARY), st.sampled_from([I8, UI8, I32]))
def test_a_range_holds_the_result_for_all_operands_in_theirs(random, name, kind):
    numbers = [kind.wrap(number) for number in (kind.low, kind.high, -9, -1, 0, 1, 2, 7, 100)]
    choices = [[Const(random.choice(numbers), kind) for _ in range(2)] for _ in range(2)]
    unknown = apply("eq", Var("n", I32), Const(0, I32))
    low, high = Ranges(FLOW, wide_wraps=True).of(apply(name, *(apply("select", unknown, *pair) for pair in choices)))
    for _ in range(8):
        operands = (
            random.choice([*pair, Const(random.randint(*sorted(c.value for c in pair)), kind)]) for pair in choices
        )
        if type(result := apply(name, *operands)) is Const:
            assert low <= result.value <= high


def test_only_a_writer_reckons_with_wide_arithmetic_that_wraps():
    flow = kernel(".arg n : i64\nfor i in 0 .. n {\nlet at = i * 4096\n}").flow
    at = next(statement.var for statement in flow.statements if statement.var and statement.var.name == "at")
    assert Ranges(flow, wide_wraps=False).of(at)[0] == 0
    assert Ranges(flow, wide_wraps=True).of(at)[0] < 0
