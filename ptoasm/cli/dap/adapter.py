"""Answers an editor's requests. A method that `_request` marks answers one, and returns the body."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ptoasm.api.slices import stored_names
from ptoasm.cli import outcome, outputs
from ptoasm.cli.dap.launching import read_launch
from ptoasm.cli.dap.messages import Connection, Message
from ptoasm.cli.dap.points import EditorPoints
from ptoasm.cli.dap.variables import Variables
from ptoasm.cli.debug.commands import execute
from ptoasm.cli.debug.shell import Shell
from ptoasm.cli.debug.table import COMMANDS
from ptoasm.debug.expressions import Expression
from ptoasm.debug.names import Names
from ptoasm.debug.session import Move, Session
from ptoasm.source.diagnostics import usage_error
from ptoasm.source.rendering import Line, harmless
from ptoasm.source.text import Span

MOST_THREADS = 1024
_ENDING = {"pause", "disconnect", "terminate"}
_STOP_REASONS = {"break": "breakpoint", "watch": "data breakpoint", "catch": "exception"}
_CAPABILITIES = {
    "supportsConfigurationDoneRequest": True,
    "supportsConditionalBreakpoints": True,
    "supportsFunctionBreakpoints": True,
    "supportsDataBreakpoints": True,
    "supportsStepBack": True,
    "supportsEvaluateForHovers": True,
    "supportsSetExpression": True,
    "supportsTerminateRequest": True,
    "exceptionBreakpointFilters": [{"filter": "nan", "label": "A new NaN or inf"}],
}
_MOVES: dict[str, Callable[[Session], Move]] = {
    "stepIn": Session.step,
    "next": Session.next,
    "stepOut": Session.finish,
    "stepBack": Session.back,
    "reverseContinue": Session.reverse,
}
_REQUESTS: dict[str, Callable[[Adapter, Message], Message | None]] = {}


def _request(command: str) -> Callable[[Callable[[Adapter, Message], Message | None]], None]:
    return partial(_REQUESTS.__setitem__, command)


class EditorShell(Shell):
    """A shell whose text goes to the editor's debug console, and whose stops the editor shows."""

    adapter: Adapter

    def show(self, lines: Iterable[Line]) -> None:
        if text := "".join(harmless("".join(part for part, _ in line)) + "\n" for line in lines):
            self.adapter.connection.event("output", category="console", output=text)

    @contextmanager
    def interruptible(self) -> Iterator[Callable[[float], None]]:
        def listen(done: float) -> None:
            waiting = self.adapter.connection.waiting()
            if (waiting and self.adapter.is_running) or _ENDING.intersection(waiting):
                self.debugger.timeline.interrupted = True

        yield listen

    def show_stop(self, move: Move) -> None:
        self.adapter.moved = move
        self.show(self.view.news(move))


class Adapter:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.points, self.variables = EditorPoints(), Variables()
        self.frames: list[tuple[tuple[int, int], Span | None]] = []
        self.launched: EditorShell | None = None
        self.stops_on_entry = self.is_configured = self.is_running = self.is_over = False
        # What to do once the present request is answered, and a move that the editor has yet to hear of.
        self.afterwards: Callable[[], Any] | None = None
        self.moved: Move | None = None
        self.finish_run: Callable[[], None] = lambda: None
        # What the editor calls the first line and the first column.
        self.first_line = self.first_column = 1

    @property
    def shell(self) -> EditorShell:
        if self.launched is None:
            raise usage_error("value", "no kernel has been launched")
        return self.launched

    def serve(self) -> None:
        while not self.is_over:
            if self.is_running and not self.connection.waiting():
                self._act(self._run_on)
                continue
            request = self.connection.take()
            done = outcome.attempt(partial(self._handle, request))
            if isinstance(done, outcome.Failure):
                self.connection.answer(request, failure="\n\n".join(map(str, done.diagnostics)))
            else:
                self.connection.answer(request, done)
            action, self.afterwards = self.afterwards, None
            self._act(action or (lambda: None))

    def _handle(self, request: Message) -> Message | None:
        command, arguments = str(request.get("command")), request.get("arguments") or {}
        if command in _MOVES:
            self.is_running, self.afterwards = (
                False,
                partial(self._step, self.shell, command, arguments.get("threadId")),
            )
            return None
        if command not in _REQUESTS:
            raise usage_error("unsupported", f"ptoasm has no request `{command}`")
        return _REQUESTS[command](self, arguments)

    # Moving

    def _act(self, action: Callable[[], Any]) -> None:
        """Does what a request asked for, and tells the editor where the kernel then stands."""
        if isinstance(failure := outcome.attempt(action), outcome.Failure):
            self.connection.event("output", category="stderr", output=f"{failure.diagnostics[0]}\n")
            self.is_running, self.moved = False, Move()
        move, self.moved = self.moved, None
        if move is None or self.launched is None:
            return
        self.variables, self.frames = Variables(), []
        error = next((found for found in move.diagnostics if found.is_error), None)
        has_ended = self.shell.debugger.timeline.ended
        if self.is_running and move.interrupted and not (error or move.hits or has_ended):
            return
        self.is_running = False
        if has_ended and not self.shell.failed:
            self._end()
        elif error or has_ended:
            self._stopped("exception", text=error.message if error else "the kernel has ended, and it has failed")
        elif move.hits:
            hit = self.points.ids_of([hit.point for hit in move.hits])
            self._stopped(_STOP_REASONS[move.hits[0].point.kind], hitBreakpointIds=hit)
        else:
            self._stopped("pause" if move.interrupted else "step")

    def _stopped(self, reason: str, **more: Any) -> None:
        thread = self._thread_of(self.shell.debugger.core.key)
        self.connection.event("stopped", reason=reason, threadId=thread, allThreadsStopped=True, **more)

    def _end(self) -> None:
        status = outcome.KERNEL_ERROR if self.shell.failed else outcome.OK
        if isinstance(failure := outcome.attempt(self.finish_run), outcome.Failure):
            self.connection.event("output", category="stderr", output=f"{failure.diagnostics[0]}\n")
            status = failure.status
        self.is_running = False
        self.connection.event("exited", exitCode=status)
        self.connection.event("terminated")

    def _run_on(self) -> None:
        if self.shell.debugger.timeline.ended:
            self._end()
        else:
            self.shell.move(self.shell.debugger.go_on)

    def _step(self, shell: EditorShell, command: str, thread: int | None) -> None:
        debugger, is_forward = shell.debugger, command in ("stepIn", "next", "stepOut")
        if is_forward and debugger.timeline.ended:
            self._end()
        elif is_forward and thread and (key := self._key_of(thread)) != debugger.core.key:
            shell.move(lambda: debugger.choose_core(*key) or _MOVES[command](debugger))
        else:
            shell.move(lambda: _MOVES[command](debugger))

    def _begin(self) -> None:
        if self.launched and self.is_configured:
            self.is_running = not (
                self.stops_on_entry or any(d.is_error for d in self.shell.debugger.opening().diagnostics)
            )
            if not self.is_running:
                self._stopped("entry" if self.stops_on_entry else "exception")

    # Threads and frames

    def _thread_of(self, key: tuple[int, int]) -> int:
        return key[0] * len(self.shell.debugger.program.core_kinds) + key[1] + 1

    def _key_of(self, thread: int) -> tuple[int, int]:
        return divmod(thread - 1, len(self.shell.debugger.program.core_kinds))

    def _names(self, frame: int | None) -> Names:
        debugger = self.shell.debugger
        if not frame or frame > len(self.frames):
            return debugger.names
        key, place = self.frames[frame - 1]
        return Names(debugger.find_core(*key) or debugger.core, debugger.tensors, place)

    # Requests

    @_request("initialize")
    def _initialize(self, arguments: Message) -> Message:
        self.first_line, self.first_column = (int(arguments.get(f"{what}StartAt1", 1)) for what in ("lines", "columns"))
        self.afterwards = partial(self.connection.event, "initialized")
        return _CAPABILITIES

    @_request("launch")
    def _launch(self, arguments: Message) -> None:
        if not os.path.isdir(folder := arguments.get("cwd") or "."):
            raise usage_error("input", f"`cwd` is `{folder}`, which is no folder")
        os.chdir(folder)
        given = read_launch(arguments)
        shell = EditorShell.open(given.program, given.kernel_options, given.inputs, given.run_options)
        files = outputs.targets(given.out, stored_names(shell.expectations.kernel.flow), shell.inputs)
        shell.adapter, self.launched, self.stops_on_entry = self, shell, bool(arguments.get("stopOnEntry"))

        def finish_run() -> None:
            for text in given.show:
                execute(shell, f"print {text}")
            if not shell.failed:
                outputs.write(shell.debugger.program, lambda name: shell.debugger.result(name).whole, files)

        def greet() -> None:
            shell.greet(given.run_options.seed)
            self.moved = None
            for point in () if arguments.get("noDebug") else self.points.attach(shell.debugger):
                self.connection.event("breakpoint", reason="changed", breakpoint=self._for_editor(point))
            self._begin()

        self.finish_run, self.afterwards = finish_run, greet

    @_request("configurationDone")
    def _configuration_done(self, arguments: Message) -> None:
        self.is_configured, self.afterwards = True, self._begin

    @_request("disconnect")
    def _disconnect(self, arguments: Message) -> None:
        self.is_over = True

    @_request("terminate")
    def _terminate(self, arguments: Message) -> None:
        self.is_running, self.afterwards = False, partial(self.connection.event, "terminated")

    @_request("continue")
    def _continue(self, arguments: Message) -> Message:
        self.is_running = bool(self.shell)
        return {"allThreadsContinued": True}

    @_request("pause")
    def _pause(self, arguments: Message) -> None:
        if self.is_running:
            self.is_running, self.moved = False, Move(interrupted=True)

    def _for_editor(self, point: Message) -> Message:
        return point | ({"line": point["line"] - 1 + self.first_line} if "line" in point else {})

    @_request("setBreakpoints")
    def _set_breakpoints(self, arguments: Message) -> Message:
        path = arguments["source"].get("path", "")
        wanted = [
            each | {"path": path, "line": each["line"] + 1 - self.first_line}
            for each in arguments.get("breakpoints", ())
        ]
        return {"breakpoints": list(map(self._for_editor, self.points.replace(f"file {path}", wanted)))}

    @_request("setFunctionBreakpoints")
    def _set_function_breakpoints(self, arguments: Message) -> Message:
        return {"breakpoints": self.points.replace("mnemonics", arguments["breakpoints"])}

    @_request("setDataBreakpoints")
    def _set_data_breakpoints(self, arguments: Message) -> Message:
        return {"breakpoints": self.points.replace("watches", arguments["breakpoints"])}

    @_request("setExceptionBreakpoints")
    def _set_exception_breakpoints(self, arguments: Message) -> Message:
        return {"breakpoints": self.points.replace("catches", [{} for name in arguments["filters"] if name == "nan"])}

    @_request("dataBreakpointInfo")
    def _data_breakpoint_info(self, arguments: Message) -> Message:
        text = arguments["name"]
        if number := arguments.get("variablesReference"):
            text = next(
                (each.get("evaluateName") for each in self.variables.children(number) if each["name"] == text), None
            )
        return {"dataId": text, "description": text or "this cannot be watched", "accessTypes": ["write"]}

    @_request("threads")
    def _threads(self, arguments: Message) -> Message:
        if self.launched is None:
            return {"threads": []}
        debugger = self.shell.debugger
        launch = debugger.timeline.launch
        last = min(self._thread_of((launch.all_blocks, 0)), MOST_THREADS + 1)
        numbers = sorted({*range(1, last), self._thread_of(debugger.core.key)})
        return {"threads": [{"id": n, "name": launch.core_label(*self._key_of(n)) or "core 0"} for n in numbers]}

    @_request("stackTrace")
    def _stack_trace(self, arguments: Message) -> Message:
        """A core that has not started, or whose tiles were not kept, has no frames."""
        debugger = self.shell.debugger
        core = debugger.find_core(*self._key_of(arguments["threadId"]))
        frames = []
        places = [core.stop.span, *core.stop.span.callers()] if core else []
        for depth, span in enumerate(places):
            assert core
            self.frames.append((core.key, span if depth else None))
            frames.append(
                {
                    "id": len(self.frames),
                    "name": span.caller.text.partition("\n")[0][:80] if span.caller else debugger.program.name,
                    "source": {"name": os.path.basename(span.source.path), "path": os.path.abspath(span.source.path)},
                    "line": span.line - 1 + self.first_line,
                    "column": span.column - 1 + self.first_column,
                }
            )
        start = arguments.get("startFrame") or 0
        return {"stackFrames": frames[start:][: arguments.get("levels") or None], "totalFrames": len(frames)}

    @_request("scopes")
    def _scopes(self, arguments: Message) -> Message:
        return {"scopes": self.variables.scopes(self._names(arguments["frameId"]))}

    @_request("variables")
    def _variables(self, arguments: Message) -> Message:
        page = arguments["variablesReference"], arguments.get("start") or 0, arguments.get("count") or 0
        return {"variables": [] if arguments.get("filter") == "named" else self.variables.children(*page)}

    @_request("evaluate")
    def _evaluate(self, arguments: Message) -> Message:
        """In the debug console, a line that starts with a command of the prompt is that command."""
        text, names = arguments["expression"].strip(), self._names(arguments.get("frameId"))
        word = text.partition(" ")[0]
        if arguments.get("context") == "repl" and word in COMMANDS and word not in names.known():
            execute(self.shell, text)
            return {"result": "", "variablesReference": 0}
        shown = self.variables.described(names, text, Expression(text).value(names))
        return {"result": shown.pop("value"), **shown}

    @_request("setExpression")
    def _set_expression(self, arguments: Message) -> Message:
        debugger, target = self.shell.debugger, Expression(arguments["expression"])
        debugger.choose_core(*self._names(arguments.get("frameId")).core.key)
        debugger.assign(target, Expression(arguments["value"]))
        return self.variables.described(debugger.names, target.text, target.value(debugger.names))
