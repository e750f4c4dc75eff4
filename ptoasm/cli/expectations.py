"""`--expect` and `--golden`: refused before the run if they are wrong, and compared after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ptoasm.api.kernel import Kernel
from ptoasm.api.slices import declared_arrays, select, stored_names
from ptoasm.cli import parsing
from ptoasm.cli.options import RunOptions
from ptoasm.machine.dtypes import Array
from ptoasm.run.array_files import check_exists
from ptoasm.run.global_memory import GlobalMemory
from ptoasm.source.diagnostics import Diagnostic

if TYPE_CHECKING:
    from ptoasm.api.compare import Comparison


class Expectations:
    """The values that a run's results are to be compared with."""

    def __init__(self, kernel: Kernel, options: RunOptions) -> None:
        self.kernel, self.rtol, self.atol = kernel, options.rtol, options.atol
        expect, golden, self.seed = options.expect, options.golden, options.seed
        self.names = stored_names(kernel.flow)
        self.files = {
            select(name, self.names, slices=False).name: parsing.user_path(path)
            for name, path in parsing.pairs("--expect", expect, "NAME=PATH").items()
        }
        self.paths = list(self.files.values())
        self.golden = None
        if not (self.files or golden):
            return
        from ptoasm.api import compare as comparing

        declared = declared_arrays(kernel.program)
        for name, path in self.files.items():
            check_exists(path)
            if name in declared and path.suffix.lower() != ".bin":
                comparing.require_shape(name, declared[name], comparing.load_expected(path, name, declared[name]))
        if golden:
            from ptoasm.api.golden import Golden

            self.golden = Golden(parsing.user_path(golden))
            self.golden.require_names(kernel.program)

    def inputs(self, given: dict[str, Any]) -> dict[str, Any]:
        """The arguments of the run: those given, and what the golden file makes for the others."""
        return self.golden.inputs(self.kernel.program, given, self.seed) if self.golden else given

    def judge(self, memory: GlobalMemory, outputs: list[str], value_of: Callable[[str], Array]) -> list[Comparison]:
        if not (self.files or self.golden):
            return []
        from ptoasm.api.compare import compare, load_expected

        program, rtol, atol = self.kernel.program, self.rtol, self.atol
        expected: list[tuple[str, Any]] = [
            (name, load_expected(path, name, value_of(name), parsing.is_transposed(program, name)))
            for name, path in self.files.items()
        ]
        if self.golden:
            expected += [
                (select(name, self.names, slices=False).name, array)
                for name, array in self.golden.expected(memory, outputs).items()
            ]
            rtol, atol = self.golden.rtol if rtol is None else rtol, self.golden.atol if atol is None else atol
        return [
            compare(self.kernel.flow, name, value_of(name), array, rtol, atol, memory.unwritten(name))
            for name, array in expected
        ]


def caveats(comparisons: Sequence[Comparison], memory: GlobalMemory) -> list[Diagnostic]:
    """The warnings about what a run's comparisons leave open."""
    if not comparisons:
        return []
    from ptoasm.api.compare import made_up_steering

    inexact = next((comparison.caveat for comparison in comparisons if comparison.caveat), None)
    return [found for found in (inexact, made_up_steering(memory)) if found]
