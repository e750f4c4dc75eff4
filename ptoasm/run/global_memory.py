"""Gives a launch its global memory, and reads tensors back from it."""

from __future__ import annotations

from math import prod

import numpy as np

from ptoasm.engine.loads import FILL, RISE
from ptoasm.engine.state import RunState
from ptoasm.machine.buffers import UNWRITTEN, Buffer, zeroed_bytes
from ptoasm.machine.dtypes import Array
from ptoasm.machine.extents import row_major
from ptoasm.machine.tiles import align_up
from ptoasm.program.kernel import Argument, Program
from ptoasm.program.statements import Instr
from ptoasm.run import fill
from ptoasm.run.inputs import Inputs
from ptoasm.source.diagnostics import PtoError, error, size_text

# Room beyond what a rehearsal reached, for kernels whose accesses depend on their data.
SPARE_BYTES = 1 << 20


def too_much_memory(needed: dict[str, int], limit: int) -> PtoError | None:
    if sum(needed.values()) <= limit:
        return None
    largest = max(needed, key=needed.__getitem__)
    message = f"the tensors take {size_text(sum(needed.values()))}, more than the limit of {size_text(limit)}; `{largest}` alone takes {size_text(needed[largest])}"
    return error("limit", message, help="raise the limit with `--max-memory`")


def declared_memory(program: Program, inputs: Inputs) -> dict[str, int]:
    return {
        a.name: a.nbytes for a in program.arguments if a.nbytes and not (a.var in inputs.data and a.direction == "in")
    }


def shape_from_use(buffer: Buffer) -> tuple[int, ...]:
    """The shape of a buffer that only its accesses describe: whole rows of its first view, as far as they went."""
    count, view = -(-(buffer.reach if buffer.size is None else buffer.size) // buffer.dtype.size), buffer.first_view
    if view and view.dtype is buffer.dtype and view.strides == row_major(view.sizes) and 0 < count <= view.count:
        row = prod(view.sizes[1:])
        if count % row == 0 or (buffer.size is None and (row <= count or row * buffer.dtype.size <= SPARE_BYTES)):
            return -(-count // row), *view.sizes[1:]
    return (count,)


class GlobalMemory:
    """The tensors of a run: it allocates and fills the buffers of `state`.

    `rehearsal` is the state after a walk without data, which tells how long the buffers without a shape must be.
    """

    def __init__(
        self,
        state: RunState,
        rehearsal: RunState,
        inputs: Inputs,
        seed: int,
        limit: int,
        *,
        exact: bool,
        shared: bool,
        rank: int = 0,
    ) -> None:
        self.state = state
        self.seed = seed
        self.rank = rank
        self.buffers = {var: buffer.on_rank(rank) for var, buffer in state.buffers.items()}
        self.launch = launch = state.launch
        self.inputs = inputs
        self.shared = shared
        self.arguments = {argument.name: argument for argument in launch.program.arguments if argument.is_buffer}
        # What was made up, in words, by argument name.
        self.made_up: dict[str, str] = {}
        self._recipes: dict[str, fill.Recipe] = {}
        sizes = {}
        for name, argument in self.arguments.items():
            buffer, walked = self.buffers[argument.var], rehearsal.buffers[argument.var].on_rank(rank)
            buffer.first_view = walked.first_view
            if exact:
                buffer.reach = walked.reach
            if argument.var not in inputs.data or buffer.writable:
                sizes[name] = buffer.size if buffer.size is not None else self._open_size(walked, limit, exact)
        if failure := too_much_memory(
            {name: size * (launch.program.ranks or 1) for name, size in sizes.items()}, limit
        ):
            raise failure
        for name, size in sizes.items():
            self._allocate(self.arguments[name], size, fill.seed_of_rank(seed, rank))

    def __del__(self) -> None:
        # Large arrays do not hasten Python's collection of cycles, so those of many runs would otherwise pile up.
        self.state.release()

    @staticmethod
    def _open_size(walked: Buffer, limit: int, exact: bool) -> int:
        size = prod(shape_from_use(walked)) * walked.dtype.size
        if exact:
            return size
        declared = walked.first_view.pattern.high if walked.first_view else 0
        return align_up(max(size, min(declared, limit // 8)) + SPARE_BYTES, 64)

    def _allocate(self, argument: Argument, size: int, seed: int) -> None:
        buffer = self.buffers[argument.var]
        try:
            buffer.data = zeroed_bytes(size, shared=self.shared)
        except (OSError, OverflowError, MemoryError):
            raise error(
                "limit", f"this machine cannot give `{argument.name}` its {size_text(size)} of memory"
            ) from None
        if argument.var in self.inputs.data:
            buffer.data[...] = self.inputs.data[argument.var]
        elif recipe := self._recipe(argument, seed):
            self._recipes[argument.name] = recipe
            buffer.prepare = fill.Filler(buffer.data.view(buffer.dtype.numpy), recipe)
            if buffer.size is not None and buffer.writable:
                self._finish(buffer, size)

    def _recipe(self, argument: Argument, seed: int) -> fill.Recipe | None:
        flow, word = self.launch.flow, self.inputs.recipes.get(argument.var)
        if word is None:
            if argument.direction in ("out", "work") or (
                argument.direction is None and argument.var not in flow.read_buffers
            ):
                return None
            if argument.dtype.is_integer and flow.bits[argument.var] & flow.deciding:
                return self._stand_ins(argument)
            self.made_up[argument.name] = "random"
            indexes = any(type(s) is Instr and "report" in s.op.keywords for s in flow.statements)
            return fill.seeded(seed, argument.name, argument.dtype, 2 if indexes else fill.SMALL_INTEGERS)
        return fill.named(word, seed, argument.name, argument.dtype)

    def _stand_ins(self, argument: Argument) -> fill.Recipe:
        """The recipe for the very values that the rehearsal loaded."""
        wrap, cells = argument.dtype.wrap, self.launch.cells.items()
        own = {
            cell.position: int(value) for cell, value in cells if (cell.source, cell.in_tile) == (argument.name, False)
        }
        value, rise = wrap(own.pop(FILL, self.launch.loaded)), own.pop(RISE, 0)
        others = {int(position): wrap(other) for position, other in own.items()}
        words = [
            f"{value} and up by {rise}" if rise else f"all {value}",
            *(f"[{at}] = {v}" for at, v in others.items()),
        ]
        self.made_up[argument.name] = " but ".join(words[:2]) + "".join(f", {word}" for word in words[2:])
        return fill.ramp(value, rise, others) if rise or others else fill.constant(value)

    @staticmethod
    def _finish(buffer: Buffer, end: int) -> None:
        if buffer.prepare and end:
            buffer.prepare(0, end)

    @property
    def outputs(self) -> list[str]:
        """The names of the tensors that hold results: those that are written, but for scratch and the rings of queues."""
        rings = self.launch.flow.ring_buffers
        return [
            name
            for name, a in self.arguments.items()
            if self.buffers[a.var].writable and a.direction != "work" and (a.direction or a.var not in rings)
        ]

    def of_rank(self, rank: int) -> GlobalMemory:
        """The tensors of one rank, without a rank axis."""
        return self

    def settle_writable(self) -> None:
        """Fills all buffers that the kernel may overwrite now, before workers or checkpoints could do so twice."""
        for buffer in self.buffers.values():
            if buffer.writable and buffer.data is not None:
                self._finish(buffer, buffer.data.size)

    def track_stores(self) -> None:
        """Makes the `out` tensors that were given no contents remember which of their elements are stored to."""
        for argument in self.arguments.values():
            var, buffer = argument.var, self.buffers[argument.var]
            if argument.direction == "out" and var not in self.inputs.data and var not in self.inputs.recipes:
                assert buffer.data is not None
                buffer.marks = zeroed_bytes(buffer.data.size, shared=self.shared)
                buffer.marks[...] = UNWRITTEN

    def unwritten(self, name: str) -> Array | None:
        """Whether each element of a tracked tensor was never stored to; None for any other name."""
        flags = self.buffers[self.arguments[name].var].unwritten() if name in self.arguments else None
        return None if flags is None else self._shaped(name, flags)

    def shape(self, name: str) -> tuple[int, ...]:
        argument = self.arguments[name]
        return argument.shape or self.inputs.shapes.get(argument.var) or shape_from_use(self.buffers[argument.var])

    def _shaped(self, name: str, elements: Array) -> Array:
        shape = self.shape(name)
        if prod(shape) > elements.size:
            shape = (elements.size,)
        if self.arguments[name].transposed:
            return elements.reshape(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)
        return elements[: prod(shape)].reshape(shape)

    def tensor(self, name: str) -> Array:
        """The tensor as it is now, not a copy."""
        buffer = self.buffers[self.arguments[name].var]
        assert buffer.data is not None
        self._finish(buffer, min(buffer.data.size, prod(self.shape(name)) * buffer.dtype.size))
        return self._shaped(name, buffer.data.view(buffer.dtype.numpy))

    def initial(self, name: str) -> Array:
        """The tensor as it was before the run."""
        argument = self.arguments[name]
        if argument.var in self.inputs.data:
            return self._shaped(name, self.inputs.data[argument.var].view(argument.dtype.numpy))
        elements = np.zeros(prod(self.shape(name)), argument.dtype.numpy)
        if name in self._recipes and elements.size:
            fill.Filler(elements, self._recipes[name])(0, elements.nbytes)
        return self._shaped(name, elements)
