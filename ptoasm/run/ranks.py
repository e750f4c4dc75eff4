"""The rank axis: what the caller gives is dealt out to the ranks, and their tensors are stacked again."""

from __future__ import annotations

import os
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ptoasm.analysis.dependence import Flow
from ptoasm.engine.state import RunState
from ptoasm.machine.dtypes import Array
from ptoasm.machine.windows import STAND_IN_RANKS, context_of
from ptoasm.program.kernel import Argument, Program
from ptoasm.run import array_files
from ptoasm.run.fill import RECIPES
from ptoasm.run.global_memory import GlobalMemory
from ptoasm.run.inputs import Inputs, bind, find_argument
from ptoasm.source.diagnostics import Diagnostic, plural, usage_error

# The value of `--arg` that gives each rank its own number, and the scalar that gets it by default.
OWN_RANK, RANK_ARGUMENT = "rank", "my_rank"


def _along_ranks(argument: Argument, value: Any, count: int) -> list[Any]:
    """Each rank's part of a value that is given for all."""
    name, shape = argument.name, argument.shape
    if isinstance(value, int | float | np.generic) or (isinstance(value, str) and value in RECIPES):
        return [value] * count
    if argument.is_buffer and isinstance(value, str | os.PathLike):
        if not Path(value).suffix and not os.path.exists(value):
            return [value] * count
        value, is_raw = array_files.load_file(Path(value), name, argument.dtype, count * prod(shape) if shape else None)
        if is_raw and value.size % count == 0:
            in_memory = (*shape[:-2], shape[-1], shape[-2]) if shape and argument.transposed else shape
            value = value.reshape(count, *(in_memory or (-1,)))
            value = value.swapaxes(-1, -2) if argument.transposed else value
    array = array_files.as_array(value, name)
    if not argument.is_buffer and array.size == 1:
        return [array] * count
    if array.shape[:1] != (count,) or (argument.is_buffer and (shape and array.shape[1:] != shape)):
        wanted = f"[{count}, {', '.join(map(str, shape or ['..']))}]" if argument.is_buffer else f"[{count}]"
        message = f"with {plural(count, 'rank')} `{name}` needs a leading rank axis, as in {wanted}, but is given {array_files.shape_text(array.shape)}"
        raise usage_error("input", message, f"stack the ranks' values, or give one rank's as `{name}@0`")
    return list(array[:, None] if argument.is_buffer and array.ndim == 1 else array)


def _dealt(program: Program, given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """What each rank is given, by argument name. A value for one rank wins over one for all."""
    count = program.ranks or 1
    dealt: list[dict[str, Any]] = [{} for _ in range(count)]
    for key, value in sorted(given.items(), key=lambda item: "@" in item[0]):
        name, at, rank = key.partition("@")
        argument, is_rank = find_argument(program, name), isinstance(value, str) and value == OWN_RANK
        if at and not (program.ranks and rank.isdecimal() and int(rank) < count):
            why = (
                f"there {'is' if count == 1 else 'are'} {plural(count, 'rank')}"
                if program.ranks
                else "no ranks are run"
            )
            raise usage_error("value", f"`{key}` names rank {rank}, but {why}", "give their number with `--ranks N`")
        if is_rank and not argument.is_buffer:
            values = list(range(count))
        else:
            values = _along_ranks(argument, value, count) if program.ranks and not at else [value] * count
        for number in [int(rank)] if at else range(count):
            dealt[number][argument.name] = values[number]
    return dealt


def _defaults(flow: Flow, rank: int) -> dict[str, Any]:
    """What a rank gets for its contexts, its window and the argument that is its number."""
    program, use, found = flow.program, flow.ranks, dict[str, Any]()
    for argument in program.arguments:
        var, steers = argument.var, flow.bits[argument.var] & flow.deciding
        if var in use.contexts:
            found[argument.name] = context_of(rank, program.ranks or STAND_IN_RANKS).view(argument.dtype.numpy)
        elif var in use.signals or (
            var in use.windows and argument.direction != "in" and (program.ranks or not steers)
        ):
            found[argument.name] = "zeros"
        elif argument.name == RANK_ARGUMENT and not argument.is_buffer and argument.default is None:
            found[argument.name] = rank
    return found


def bind_ranks(flow: Flow, given: Mapping[str, Any]) -> Inputs:
    """The inputs of rank 0, which hold those of all ranks."""
    program, dealt = flow.program, _dealt(flow.program, given)
    defaults = [_defaults(flow, rank) if flow.ranks.has_ranks else {} for rank in range(len(dealt))]
    for argument in program.arguments:
        lacking = [rank for rank, own in enumerate(dealt) if argument.name not in own | defaults[rank]]
        if 0 < len(lacking) < len(dealt) and not argument.is_buffer and argument.default is None:
            name = argument.name
            raise usage_error("input", f"`{name}` has no value on rank {lacking[0]}", f"add `--arg {name}=VALUE`")
    ranks = [bind(program, default | own) for default, own in zip(defaults, dealt)]
    for argument in program.arguments:
        if len({inputs.data[argument.var].size for inputs in ranks if argument.var in inputs.data}) > 1:
            raise usage_error("input", f"`{argument.name}` is given different sizes on different ranks")
    first = ranks[0]
    first.ranks, first.notes = ranks, [note for inputs in ranks for note in inputs.notes]
    several = (name for name, value in given.items() if not isinstance(value, int | float | np.generic) or "@" in name)
    first.along_ranks = {name.partition("@")[0].removeprefix("%") for name in several} | ({RANK_ARGUMENT} - {*given})
    contexts = [a for a in program.arguments if a.var in flow.ranks.contexts and not a.launcher]
    if filled := ", ".join(f"`{a.name}`" for a in contexts if a.name not in dealt[0]):
        message = f"the kernel finds its rank and its peers through {filled}, which ptoasm has filled"
        first.notes.append(Diagnostic("input", message, severity="note"))
    if flow.ranks.has_ranks and not program.ranks:
        message = f"rank 0 runs alone, as one of {STAND_IN_RANKS}, and its peers do nothing"
        first.notes.append(Diagnostic("input", message, severity="note", help="run them all with `--ranks N`"))
    return first


class RankedMemory(GlobalMemory):
    """The tensors of all ranks, each with a leading rank axis. As a `GlobalMemory` it holds those of rank 0."""

    def __init__(
        self, state: RunState, rehearsal: RunState, inputs: Inputs, seed: int, limit: int, **how: bool
    ) -> None:
        self.ranks = [
            GlobalMemory(state, rehearsal, own, seed, limit, rank=rank, **how) for rank, own in enumerate(inputs.ranks)
        ]
        vars(self).update(vars(self.ranks[0]))

    def of_rank(self, rank: int) -> GlobalMemory:
        return self.ranks[rank]

    def settle_writable(self) -> None:
        for memory in self.ranks:
            memory.settle_writable()

    def track_stores(self) -> None:
        for memory in self.ranks:
            memory.track_stores()

    def unwritten(self, name: str) -> Array | None:
        """A rank that leaves a tensor wholly alone, as all but a root do, is taken to mean that."""
        flags = [memory.unwritten(name) for memory in self.ranks]
        found = [own for own in flags if own is not None]
        if len(found) < len(flags):
            return None
        return np.stack(found if all(own.all() for own in found) else [own & ~own.all() for own in found])

    def shape(self, name: str) -> tuple[int, ...]:
        return len(self.ranks), *self.ranks[0].shape(name)

    def tensor(self, name: str) -> Array:
        return self._stacked([memory.tensor(name) for memory in self.ranks])

    def initial(self, name: str) -> Array:
        return self._stacked([memory.initial(name) for memory in self.ranks])

    @staticmethod
    def _stacked(tensors: list[Array]) -> Array:
        return np.stack([own.reshape(-1)[: tensors[0].size].reshape(tensors[0].shape) for own in tensors])
