"""`--expect` and `--golden`: refused before the run if they are wrong, and compared after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptoasm.api.kernel import Kernel
from ptoasm.api.slices import declared_arrays, select, stored_names
from ptoasm.cli import parsing
from ptoasm.cli.options import RunOptions
from ptoasm.machine.dtypes import Array
from ptoasm.run.array_files import check_exists, split_key
from ptoasm.run.global_memory import GlobalMemory
from ptoasm.source.diagnostics import Diagnostic

if TYPE_CHECKING:
    from ptoasm.run.compare import Comparison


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
        self.paths = expected_paths(options)
        self.golden = None
        if not (self.files or golden):
            return
        from ptoasm.run import compare as comparing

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
        from ptoasm.run.compare import compare_results

        rtol, atol = self.rtol, self.atol
        expected: list[tuple[str, Any]] = list(self.files.items())
        if self.golden:
            expected += [
                (select(name, self.names, slices=False).name, array)
                for name, array in self.golden.expected(memory, outputs).items()
            ]
            rtol, atol = self.golden.rtol if rtol is None else rtol, self.golden.atol if atol is None else atol
        return compare_results(memory, value_of, expected, rtol, atol)


def expected_paths(options: RunOptions) -> list[Path]:
    """The files that `--expect` and `--golden` name."""
    texts = [*(text.partition("=")[2] for text in options.expect or ()), *filter(None, [options.golden])]
    return [split_key(parsing.user_path(text))[0] for text in texts]


def caveats(comparisons: Sequence[Comparison], memory: GlobalMemory) -> list[Diagnostic]:
    """As `compare.caveats`, which a run that compares nothing need not import."""
    if not comparisons:
        return []
    from ptoasm.run import compare

    return compare.caveats(comparisons, memory)
