"""Opens a kernel in the debugger, on the launch that `run` would make."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf, prod
from typing import Any

from ptoasm.api.kernel import Kernel, Progress
from ptoasm.debug.expressions import Expression
from ptoasm.debug.inspecting import Author
from ptoasm.debug.names import EXPECTED, Stored
from ptoasm.debug.session import Session
from ptoasm.debug.timeline import Timeline
from ptoasm.machine.dtypes import Array
from ptoasm.run.global_memory import shape_from_use
from ptoasm.run.running import Prepared
from ptoasm.source import limits
from ptoasm.source.diagnostics import nearest, usage_error


class Debugger(Session):
    """A session that stands before the kernel's first line. Move it inside `workers.one_blas_thread()`."""

    def __init__(
        self,
        kernel: Kernel,
        arguments: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        track_stores: bool = False,
        max_steps: int = limits.STEPS,
        max_memory: int = limits.MEMORY_BYTES,
        progress: Progress | None = None,
    ) -> None:
        inputs = kernel.bind(arguments or {})
        setup = kernel.setup(inputs, max_steps, progress, seed)
        prepared = Prepared(setup, inputs, seed, max_memory)
        state = prepared.state
        # The run finds a fault of a computed address only if it takes the address for new.
        state.addresses.clear()
        self.global_memory = prepared.allocate(track_stores=track_stores)
        self.global_memory.settle_writable()
        self.made_up = prepared.made_up(self.global_memory)
        # What the results were last compared with, by name.
        self.expected: dict[str, Array] = {}
        self._rehearsed_buffers = prepared.rehearsal.state.buffers
        static, rehearsed = [*inputs.notes, *kernel.diagnostics], prepared.findings if prepared.exact else None
        super().__init__(Timeline(kernel.plans, state, setup.fresh(state), static, rehearsed), self._tensor)

    def _tensor(self, name: str) -> Array:
        """A buffer that only its accesses describe has the rehearsal's shape until the run has got further."""
        if name.startswith(EXPECTED):
            return self._expected(name.removeprefix(EXPECTED))
        name, _, rank = name.partition("@")
        memory = self.global_memory.of_rank(int(rank or 0))
        var = memory.arguments[name].var
        buffer, reach = memory.buffers[var], memory.buffers[var].reach
        rehearsed = self._rehearsed_buffers[var]
        if not self.timeline.ended and prod(shape_from_use(rehearsed)) > prod(memory.shape(name)):
            buffer.reach = max(reach, rehearsed.reach)
        try:
            return memory.tensor(name)
        finally:
            buffer.reach = reach

    def _expected(self, name: str) -> Array:
        if name not in self.expected:
            help = nearest(name, self.expected) or "it is known once a run with `--golden` or `--expect` has ended"
            raise usage_error("name", f"nothing is expected of `{name}`", help)
        return self.expected[name]

    @property
    def outputs(self) -> list[str]:
        return self.global_memory.outputs

    def result(self, name: str) -> Stored:
        """What `run` gives under that name: an output rather than the tile that was loaded from it."""
        if self.program.ranks and name in self.global_memory.arguments:
            return Stored(name, self.global_memory.arguments[name].dtype, self.global_memory.tensor(name))
        if name in self.outputs:
            return self.names.argument(self.global_memory.arguments[name])
        return self.stored(Expression(name if name[0].isalpha() else f"%{name}"))

    def blame(self, element: Stored) -> Author | None:
        """As for any session, but that the first index of a result with a rank axis chooses the rank."""
        argument = self.global_memory.arguments.get(element.name)
        if self.program.ranks and argument and element.buffer is None and type(rank := element.cut[0]) is int:
            memory = self.global_memory.of_rank(rank)
            whole, buffer = memory.tensor(element.name), memory.buffers[argument.var]
            element = element._replace(whole=whole, buffer=buffer, cut=element.cut[1:])
        return super().blame(element)

    def inputs_with_nan(self) -> list[str]:
        """The given tensors that hold a NaN or +inf from the start."""
        memory = self.global_memory
        given = (name for name, a in memory.arguments.items() if a.var in memory.inputs.data and a.dtype.kind == "f")
        return [name for name in given if not (memory.initial(name) < inf).all()]
