"""`--expect` and `--golden`: refused before the run if they are wrong, and compared after it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ptoasm.api.kernel import Kernel
from ptoasm.api.slices import declared_arrays, select, stored_names
from ptoasm.cli import parsing
from ptoasm.cli.options import RunOptions
from ptoasm.machine.dtypes import Array
from ptoasm.run.array_files import check_exists
from ptoasm.run.global_memory import GlobalMemory

if TYPE_CHECKING:
    from ptoasm.api.compare import Comparison


class Expectations:
    """The values that a run's results are to be compared with."""

    def __init__(self, kernel: Kernel, options: RunOptions) -> None:
        self.kernel, self.rtol, self.atol = kernel, options.rtol, options.atol
        expect, golden = options.expect, options.golden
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
            self.golden = comparing.Golden(parsing.user_path(golden))
            self.golden.require_names(kernel.program)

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
