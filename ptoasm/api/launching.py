"""Launches a kernel as a chip's run time does: with arguments in order, and with the results written in place."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from ptoasm.machine.dtypes import Array
from ptoasm.program.kernel import Argument
from ptoasm.run.array_files import as_array
from ptoasm.run.inputs import find_argument
from ptoasm.run.results import Result
from ptoasm.source.diagnostics import plural, usage_error

if TYPE_CHECKING:
    from ptoasm.analysis.dependence import Flow


def launch(flow: Flow, run: Callable[[dict[str, Any]], Result], /, *values: Any, **named: Any) -> Result:
    """Runs a kernel, and then copies what it wrote into the caller's arrays. A fault raises before any is changed."""
    given = _by_argument(flow, values, named)
    arrays = {argument: _array(argument, value) for argument, value in given.items() if argument.is_buffer}
    written = {argument: array for argument, array in arrays.items() if argument.var in flow.written_buffers}
    for argument, array in written.items():
        _require_writable(argument, given[argument], array)
    for (first, one), (second, other) in combinations(arrays.items(), 2):
        if (first in written or second in written) and np.shares_memory(one, other):
            message = f"`{first.name}` and `{second.name}` share memory, and the kernel writes one of them"
            raise usage_error("unsupported", message, "ptoasm gives each argument memory of its own: pass a copy")
    result = run({argument.name: arrays.get(argument, value) for argument, value in given.items()})
    for argument, array in written.items():
        array[...] = result.tensors[argument.name].reshape(array.shape)
    return result


def _by_argument(flow: Flow, values: Sequence[Any], named: Mapping[str, Any]) -> dict[Argument, Any]:
    program = flow.program
    wanted = [a for a in program.arguments if not (a.launcher or a.var in flow.ranks.contexts)]
    signature = f"the kernel is `{program.name}({', '.join(argument.name for argument in wanted)})`"
    if len(values) > len(wanted):
        raise usage_error(
            "input", f"`{program.name}` takes {plural(len(wanted), 'argument')}, not {len(values)}", signature
        )
    given = dict(zip(wanted, values))
    for name, value in named.items():
        if (argument := find_argument(program, name)) in given:
            raise usage_error("input", f"`{argument.name}` is given twice", signature)
        given[argument] = value
    if missing := [argument.name for argument in wanted if argument not in given and argument.default is None]:
        raise usage_error("input", f"the launch gives no value for `{missing[0]}`", signature)
    return given


def _array(argument: Argument, value: Any) -> Array:
    if isinstance(value, str | os.PathLike | int | float):
        message = f"`{argument.name}` is a tensor, so a launch takes an array for it, not {type(value).__name__}"
        raise usage_error("input", message, "pass the array or tensor itself, not its address or a file")
    array = as_array(value, argument.name)
    if argument.shape is None and not array.flags.c_contiguous:
        message = f"`{argument.name}` is a bare pointer, but its array is not contiguous in row-major order"
        raise usage_error("input", message, "pass a contiguous copy")
    return array


def _require_writable(argument: Argument, value: Any, array: Array) -> None:
    name, repeats = argument.name, any(size > 1 and not step for size, step in zip(array.shape, array.strides))
    if isinstance(value, list | tuple) or not array.flags.writeable or repeats:
        raise usage_error("input", f"the kernel writes `{name}`, so it needs an array that can be changed in place")
    if array.dtype != argument.dtype.numpy:
        raise usage_error("input", f"the kernel writes {argument.dtype} to `{name}`, but its array holds {array.dtype}")
