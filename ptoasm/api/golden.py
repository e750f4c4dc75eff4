"""A golden file: a NumPy reference for a kernel, which may also make the kernel's inputs."""

from __future__ import annotations

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from ptoasm.program.kernel import Argument, Program
from ptoasm.run import array_files
from ptoasm.run.global_memory import GlobalMemory
from ptoasm.source.diagnostics import UsageError, nearest, usage_error


class Golden:
    """A Python file with `golden(**inputs, **constants)`. It may define `inputs(rng)`, and set `RTOL` and `ATOL`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        array_files.check_exists(path)
        names = self._guarded(lambda: runpy.run_path(str(path)))
        if not callable(names.get("golden")):
            raise usage_error("input", f"`{path}` defines no function `golden`")
        self.function = names["golden"]
        self.make_inputs = names.get("inputs") if inspect.isfunction(names.get("inputs")) else None
        self.rtol, self.atol = names.get("RTOL"), names.get("ATOL")

    def _guarded(self, action: Any) -> Any:
        """Calls into the reference, so that it can import its neighbours and what it prints stays out of our output."""
        sys.path.insert(0, str(self.path.parent))
        wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            with redirect_stdout(sys.stderr):
                return action()
        except UsageError:
            raise
        except (Exception, SystemExit) as failure:
            lines = [
                frame.lineno
                for frame in traceback.extract_tb(failure.__traceback__)
                if frame.filename == str(self.path)
            ]
            place = f"{self.path}:{lines[-1]}" if lines else self.path
            raise usage_error(
                "input", f"the reference fails at `{place}`: {type(failure).__name__}: {failure}"
            ) from None
        finally:
            sys.path.remove(str(self.path.parent))
            sys.dont_write_bytecode = wrote_bytecode

    def require_names(self, program: Program) -> None:
        """Refuses a reference that asks for something which the kernel does not have."""
        known = [*program.constants, *(argument.name for argument in program.arguments)]
        self._require(inspect.signature(self.function).parameters.values(), known, "golden", "the kernel does not have")

    def _require(
        self, parameters: Iterable[inspect.Parameter], known: Collection[str], function: str, why: str
    ) -> None:
        for parameter in parameters:
            collects = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if parameter.name not in known and parameter.default is parameter.empty and not collects:
                message = f"`{function}` in `{self.path}` takes `{parameter.name}`, which {why}"
                raise usage_error("name", message, nearest(parameter.name, known))

    def inputs(self, program: Program, given: Mapping[str, Any], seed: int = 0) -> dict[str, Any]:
        """The `given` arguments, and for the others what the file's `inputs` returns.

        That gets a seeded generator, and of the constants and the scalars that have a value, those that it names.
        """
        if (function := self.make_inputs) is None:
            return dict(given)
        scalars = {a.name: given.get(a.name, a.default) for a in program.arguments if not a.is_buffer}
        offered: dict[str, Any] = program.constants | {name: v for name, v in scalars.items() if v is not None}
        parameters = dict(inspect.signature(function).parameters)
        generator = [np.random.default_rng(abs(seed))]
        first = next(iter(parameters.values()), None)
        if "rng" in parameters and parameters["rng"].kind is not inspect.Parameter.POSITIONAL_ONLY:
            offered["rng"] = generator.pop()
        elif first is None or first.name in offered or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
            generator.clear()
        else:
            del parameters[first.name]
        self._require(parameters.values(), offered, "inputs", "is no constant of the kernel")
        made = self._guarded(lambda: function(*generator, **_taken_by(function, offered)))
        if not isinstance(made, Mapping):
            raise usage_error("input", f"`inputs` in `{self.path}` must return a dict of arrays and scalars by name")
        made = {str(name).removeprefix("%"): value for name, value in made.items()}
        known = [argument.name for argument in program.arguments]
        if strangers := [name for name in made if name not in known]:
            message = f"`inputs` in `{self.path}` returns `{strangers[0]}`, which is no argument of the kernel"
            raise usage_error("name", message, nearest(strangers[0], known))
        return made | dict(given)

    def expected(self, memory: GlobalMemory, outputs: list[str]) -> dict[str, Any]:
        launch = memory.launch
        parameters = inspect.signature(self.function).parameters
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        offered: dict[str, Any] = dict(launch.program.constants)
        for a in launch.program.arguments:
            is_input = a.direction not in ("out", "work") and (
                a.direction or not a.is_buffer or a.var in launch.flow.read_buffers
            )
            if a.name in parameters or (
                takes_all and is_input and not a.launcher and a.var not in launch.flow.ranks.contexts
            ):
                offered[a.name] = (
                    np.array(array_files.portable(memory.initial(a.name))) if a.is_buffer else _scalar(memory, a)
                )
        returned = self._guarded(lambda: self.function(**_taken_by(self.function, offered)))
        if isinstance(returned, Mapping) and returned:
            return {str(name): value for name, value in returned.items()}
        listed = returned if isinstance(returned, tuple) else (returned,)
        if returned is None or isinstance(returned, Mapping) or len(listed) != len(outputs):
            raise usage_error(
                "input",
                f"`golden` must return one array for each of {', '.join(f'`{name}`' for name in outputs) or 'the outputs'}",
                "or a dict of arrays by name",
            )
        return dict(zip(outputs, listed))


def _scalar(memory: GlobalMemory, argument: Argument) -> Any:
    """A scalar's value; or an array along the ranks, if it was given one for each."""
    launch = memory.launch
    first = launch.scalars.get(argument.var)
    values = [own.get(argument.var, first) for own in launch.rank_scalars]
    return np.array(values) if launch.program.ranks and argument.name in memory.inputs.along_ranks else first


def _taken_by(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the offered values that a function names; all of them if it has `**kwargs`."""
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in offered.items() if takes_all or name in parameters}
