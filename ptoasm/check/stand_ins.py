"""Chooses stand-ins for the scalars that nobody gave: harmless ones to run with, and telling ones to check flags with."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ptoasm.analysis.dependence import TILE_DATA, Flow, sizes_in
from ptoasm.isa.effects.bindings import SET_VALIDSHAPE
from ptoasm.isa.scalars import as_type
from ptoasm.machine.targets import EVENT_IDS
from ptoasm.program.expressions import Apply, Const, Expr, MakeView, Partition, Var
from ptoasm.program.kernel import Argument
from ptoasm.program.statements import Alloc, For
from ptoasm.program.traversal import is_effect, subexpressions

TENSOR_SIZES = (128, 16, 1)
# For a size that only bounds accesses, and so makes no work.
AMPLE_SIZE = 1 << 16
# Kernels use -1 for "none", and the last position of a block often starts some work.
LOADED_VALUES = (1, 0, 127, -1)
MOST_TRIALS = 24
LONGEST_TRIAL = 1 << 14


class StandIns(NamedTuple):
    """One choice of a value for each unknown scalar argument, and for loads."""

    scalars: dict[Var, int | float]
    # What a load gives where there is no data.
    loaded: int


def _stand_ins(unknown: list[Argument], values: Iterable[int], loaded: int) -> StandIns:
    pairs = zip(unknown, values)
    return StandIns(
        {a.var: 1.0 if a.dtype.is_float else as_type(min(value, a.dtype.high), a.dtype) for a, value in pairs}, loaded
    )


def _distinct(choices: Iterable[StandIns]) -> Iterator[StandIns]:
    seen = []
    for choice in choices:
        if choice not in seen:
            seen.append(choice)
            yield choice


def _loads_decide(flow: Flow) -> bool:
    """Whether a verdict can depend on a scalar that the kernel loads."""
    return flow.loads_scalars and (
        bool(flow.deciding & TILE_DATA) or any(a.is_buffer for a in flow.arguments_in(flow.deciding))
    )


def harmless(flow: Flow, unknown: list[Argument]) -> Iterator[StandIns]:
    """Stand-ins that are unlikely to cause a fault, the most promising first.

    A tensor's size is ample, a count or divisor is 1, and an index is 0.
    """
    tensor_sizes: list[Expr] = []
    counts: list[Expr] = []
    starts: list[Expr] = []
    for statement in flow.statements if unknown else ():
        if type(statement) is For:
            counts += [statement.stop, statement.step]
            starts.append(statement.start)
        elif type(statement) is Alloc:
            counts += [size for size in (statement.rows, statement.cols) if size]
        elif is_effect(statement, SET_VALIDSHAPE):
            counts += [statement.operands["rows"], statement.operands["cols"]]
        for node in subexpressions(statement.inputs()):
            if type(node) is MakeView:
                tensor_sizes += [*node.sizes, *node.strides]
            elif type(node) is Partition:
                counts += sizes_in([node])
            elif type(node) is Apply and node.op.divides:
                counts.append(node.args[1])
    sizing, counting = (flow.origins(tensor_sizes), flow.origins(counts) & ~flow.origins(starts)) if unknown else (0, 0)
    bits = [flow.bits[argument.var] for argument in unknown]

    def by_role(size: int, count: int, position: int = 0) -> list[int]:
        return [size if bit & sizing else count if bit & counting else position for bit in bits]

    def candidates() -> Iterator[StandIns]:
        usual = by_role(TENSOR_SIZES[0], 1)
        yield _stand_ins(unknown, usual, 1)
        yield _stand_ins(
            unknown, (AMPLE_SIZE if bit & sizing & ~counting else value for bit, value in zip(bits, usual)), 1
        )
        for loaded in LOADED_VALUES if _loads_decide(flow) else (1,):
            yield _stand_ins(unknown, usual, loaded)
            for size in TENSOR_SIZES:
                yield from (_stand_ins(unknown, by_role(size, count), loaded) for count in (1, size))
        yield from (_stand_ins(unknown, by_role(size, size, size), 1) for size in reversed(TENSOR_SIZES))
        for changed in range(len(bits)):
            yield from (
                _stand_ins(unknown, [*usual[:changed], value, *usual[changed + 1 :]], 1) for value in (0, 1, 16)
            )

    return _distinct(candidates())


def telling(flow: Flow, unknown: list[Argument], base: StandIns) -> list[StandIns]:
    """Values that give each loop no trips, one, an even and an odd number, and that take both sides of comparisons."""
    steering = [
        argument for argument in unknown if flow.bits[argument.var] & flow.deciding and argument.dtype.is_integer
    ]
    if not steering and not _loads_decide(flow):
        return []
    scales: list[tuple[int, int]] = []
    thresholds: list[tuple[int, int]] = []
    # The lengths of rings of slots or ids, which show their faults only once they come round.
    turns: list[int] = []
    for statement in flow.statements:
        if type(statement) is For and type(statement.step) is Const:
            scales.append((flow.origins((statement.start, statement.stop)), abs(statement.step.value)))
        for node in subexpressions(statement.inputs()):
            if type(node) is not Apply:
                continue
            if node.op.is_remainder and type(turn := node.args[-1]) is Const and turn.value <= EVENT_IDS:
                turns.append(int(turn.value))
            if (
                type(constant := node.args[-1]) is Const
                and constant.type.is_integer
                and 3 < constant.value <= LONGEST_TRIAL
            ):
                if node.op.is_quotient:
                    scales.append((flow.origins(node.args), constant.value))
                elif node.op.compares:
                    thresholds.append((flow.origins(node.args), constant.value))

    def unit(mask: int) -> int:
        return min(max((scale for origins, scale in scales if origins & mask), default=1), LONGEST_TRIAL)

    units = [unit(flow.bits[argument.var]) for argument in steering]
    load_unit = unit(~sum(flow.bits[argument.var] for argument in flow.program.arguments if not argument.is_buffer))
    loads = _loads_decide(flow)

    def trial(values: Iterable[int], loaded: int) -> StandIns:
        return StandIns({**base.scalars, **_stand_ins(steering, values, 0).scalars}, loaded if loads else base.loaded)

    trials = [trial([trips * each for each in units], trips * load_unit) for trips in (1, 0, 2, 3)]
    trials += [trial([trips] * len(units), trips) for trips in (1, 2, 3)]
    if (longest := max(turns, default=0)) > 2:
        trials.append(trial([(longest + 1) * each for each in units], (longest + 1) * load_unit))
    for position, argument in enumerate(steering):
        bit = flow.bits[argument.var]
        own = [trips * units[position] for trips in (0, 2, 3)] + [
            edge + more for origins, edge in thresholds if origins & bit for more in (0, 1)
        ]
        if bit & flow.branching:
            trials += [trial([*units[:position], value, *units[position + 1 :]], load_unit) for value in own]
    return list(_distinct([base, *trials]))[1:MOST_TRIALS]
