"""The debugger's commands: each reads its arguments, asks the session and shows the answer."""

from __future__ import annotations

import re

import numpy as np

from ptoasm.cli import outputs, parsing
from ptoasm.cli.debug.shell import Shell
from ptoasm.cli.debug.table import COMMANDS, choose, command, find_command
from ptoasm.debug import inspecting
from ptoasm.debug.breakpoints import Point
from ptoasm.debug.expressions import FUNCTION_NAMES, Expression, plain
from ptoasm.debug.names import Stored
from ptoasm.debug.places import mnemonics
from ptoasm.machine.dtypes import DTYPES, UI8
from ptoasm.machine.targets import Space
from ptoasm.run import array_files
from ptoasm.source.diagnostics import PtoError, nearest, plural, usage_error
from ptoasm.view import debug_state, values

LISTED_AROUND = 5
DUMPED_BYTES = 64
MOST_DUMPED = 1 << 16
SPACES = {word.lower(): space for space in Space if space is not Space.GM for word in (space.buffer, space.value)}


def execute(shell: Shell, line: str) -> bool:
    """Runs one line of input. A wrong command prints one line of error, changes nothing and gives False."""
    line = re.sub(r"(^|\s)#.*", "", line).strip() if line.strip() else shell.repeated
    if not line:
        return True
    word, rest = [*line.split(None, 1), ""][:2]
    shell.repeated = ""
    try:
        entry = find_command(word.lower())
        if not (match := re.fullmatch(entry.pattern, rest)):
            raise usage_error("syntax", f"write `{entry.synopsis}`")
        shell.repeated = (entry.name if entry.name == "list" else line) if entry.repeats else ""
        with np.errstate(all="ignore"):
            entry.action(shell, *match.groups())
    except PtoError as failure:
        shell.complain(failure)
        return False
    return True


def _names(shell: Shell) -> list[str]:
    prefix = "%" if shell.debugger.program.language == "ir" else ""
    return [*(prefix + name for name in shell.debugger.names.known()), *FUNCTION_NAMES]


def _places(shell: Shell) -> list[str]:
    return mnemonics(shell.debugger.timeline.all_stops)


def _count(shell: Shell, text: str | None) -> int:
    count = Expression(text).integer(shell.debugger.names) if text else 1
    if count < 1:
        raise usage_error("value", f"the count must be at least 1, not {count}")
    return count


# Moving


@command("step [N]", "(.+)?", "s", "si", "stepi", repeats=True)
def _step(shell: Shell, count: str | None) -> None:
    """Run one line, or N, into loops and macros."""
    shell.move(lambda: shell.debugger.step(_count(shell, count)))


@command("next [N]", "(.+)?", "n", repeats=True)
def _next(shell: Shell, count: str | None) -> None:
    """Run one line, or N, over a whole loop or macro."""
    shell.move(lambda: shell.debugger.next(_count(shell, count)))


@command("finish", repeats=True)
def _finish(shell: Shell) -> None:
    """Run until the innermost loop or macro is left."""
    shell.move(shell.debugger.finish)


@command("until LINE", r"(\S+)", "u", repeats=True, words=_places)
def _until(shell: Shell, place: str) -> None:
    """Run until a core comes to that line."""
    shell.move(lambda: shell.debugger.until(place))


@command("continue", "", "c", "r", "run", repeats=True)
def _continue(shell: Shell) -> None:
    """Run until a breakpoint, a fault, Ctrl-C or the end."""
    shell.move(shell.debugger.go_on)


@command("back [N]", "(.+)?", "rs", "reverse-step", repeats=True)
def _back(shell: Shell, count: str | None) -> None:
    """Go back one step, or N, to exactly the state that was there."""
    shell.move(lambda: shell.debugger.back(_count(shell, count)))


@command("reverse-continue", "", "rc", repeats=True)
def _reverse_continue(shell: Shell) -> None:
    """Go back to the last breakpoint, watched write, NaN or fault."""
    shell.move(shell.debugger.reverse)


@command("restart")
def _restart(shell: Shell) -> None:
    """Go back to the start, undoing every `set`. Breakpoints stay."""
    shell.move(shell.debugger.restart)


@command("cause")
def _cause(shell: Shell) -> None:
    """After a mismatch, go back to the store of the first wrong element."""
    shell.move(shell.debugger.go_to_cause)


@command(
    "core [N] [cube|vector K]", r"(\d{1,9})?\s*(?:(cube)|(vector)\s*(\d)?)?", words=lambda shell: ["cube", "vector"]
)
def _core(shell: Shell, number: str | None, cube: str | None, vector: str | None, which: str | None) -> None:
    """Look at another core, or half of one; alone, list them.

    A core that has not started is run up to. Where there is only one cube with its vector cores, N counts those.
    """
    debugger = shell.debugger
    if not (number or cube or vector):
        shell.show(debug_state.cores(shell.view))
        return
    blocks, halves = debugger.timeline.launch.blocks, len(debugger.program.core_kinds)
    block, half = debugger.core.key[0] % blocks, debugger.core.index
    if cube or vector:
        block, half = int(number or block), 0 if cube else 1 + int(which or 0)
        if half >= halves or halves == 1:
            raise usage_error("value", "this kernel has no such half")
    elif debugger.timeline.launch.blocks == 1 and int(number or 0) < halves:
        half = int(number or 0)
    else:
        block = int(number or 0)
    if block >= blocks:
        raise usage_error("value", f"there is no core {block}: the kernel has {plural(blocks, 'core')}")
    shell.move(lambda: debugger.choose_core(debugger.core.rank * blocks + block, half))


@command("rank [N]", r"(\d{1,9})?")
def _rank(shell: Shell, number: str | None) -> None:
    """Look at the same core of another rank, and at that rank's tensors; alone, list the cores."""
    debugger = shell.debugger
    ranks, blocks, (block, half) = debugger.program.ranks or 1, debugger.timeline.launch.blocks, debugger.core.key
    if number is None:
        shell.show(debug_state.cores(shell.view))
    elif int(number) >= ranks:
        raise usage_error("value", f"there is no rank {number}: the kernel has {plural(ranks, 'rank')}")
    else:
        shell.move(lambda: debugger.choose_core(int(number) * blocks + block % blocks, half))


# Stopping


def _added(shell: Shell, point: Point) -> None:
    shell.show(shell.view.say(f"{point.kind} {point.number}: ", point.text))


@command("break LINE|MNEMONIC [if EXPR]", r"(?!if\b)(\S+)?(?:\s+if\b(.+))?", "b", words=_places)
def _break(shell: Shell, place: str | None, condition: str | None) -> None:
    """Stop before that line or instruction runs, on any core.

    A line of an included file is FILE:LINE. A condition on a tile holds if it does for any element.
    """
    span = shell.debugger.core.stop.span
    place = place or shell.view.line_name(span).removeprefix("line ")
    _added(shell, shell.debugger.add_breakpoint(place, Expression(condition) if condition else None))


@command("watch TILE|TENSOR[slice]", "(.+)", words=_names)
def _watch(shell: Shell, target: str) -> None:
    """Stop after a write to those elements; going back, before it."""
    _added(shell, shell.debugger.add_watch(Expression(target)))


@command("catch nan", "(?i:nan|inf)", words=lambda shell: ["nan"])
def _catch(shell: Shell) -> None:
    """Stop after an instruction makes a NaN or inf from finite inputs.

    A NaN that comes of a mask's -inf counts too. Going back, it stops before the instruction.
    """
    _added(shell, shell.debugger.catch_nan())
    for name in shell.debugger.inputs_with_nan():
        shell.show(shell.view.say("note: ", f"the input `{name}` already holds NaN or inf, which no instruction made"))


@command("delete [N...]", r"((?:\d{1,9}(?:\s+|$))*)", "d")
def _delete(shell: Shell, numbers: str) -> None:
    """Remove those breakpoints, watches and catches, or all."""
    shell.debugger.delete([int(word) for word in numbers.split()])


# Looking


@command("print EXPR", "(.+)", "p", words=_names)
def _print(shell: Shell, text: str) -> None:
    """Show a scalar, a tile, a tensor, a slice or a statistic.

    For example `scores[0:4, 0:8]`, `max(abs(a - b))` or `count(isnan(out))`. `help functions` lists the functions.
    """
    shell.show(shell.view.value(text, Expression(text).value(shell.debugger.names)))


@command("display EXPR", "(.+)?", words=_names)
def _display(shell: Shell, text: str | None) -> None:
    """Print it at every stop."""
    if text:
        (expression := Expression(text)).check_names(shell.debugger.names)
        shell.displays[max(shell.displays, default=0) + 1] = expression
    for number in list(shell.displays)[-1 if text else 0 :]:
        shell.show_display(number)


@command("undisplay [N]", r"(\d{1,9})?")
def _undisplay(shell: Shell, number: str | None) -> None:
    """Stop printing that one, or all."""
    if number and int(number) not in shell.displays:
        raise usage_error("name", f"there is no display {number}", "`display` lists them")
    shell.displays = {n: shown for n, shown in shell.displays.items() if number and n != int(number)}


@command("heat TILE", "(.+)", words=_names)
def _heat(shell: Shell, text: str) -> None:
    """Show a tile, a tensor or an expression as a heat map."""
    array = plain(Expression(text).value(shell.debugger.names))
    if not (np.ndim(array) and array.size):
        raise usage_error("dtype", f"`{text}` is not a tile or a tensor with elements")
    shell.show(shell.view.heat(text, array.view(np.uint8) if array.dtype == bool else array))


@command("diff TILE", "(.+)?", words=_names)
def _diff(shell: Shell, text: str | None) -> None:
    """Show what the last step changed, before and after."""
    changes, view = shell.debugger.timeline.changes or [], shell.view
    if text:
        stored = shell.debugger.stored(Expression(text))
        changes = [c for c in changes if c.target.identity is (stored.ref.origin if stored.ref else stored.buffer)]
    for change in changes:
        shell.show(view.change(change, values.CORNER_ROWS, with_old=True))
    if not changes:
        shell.show(view.say("", f"the last step did not write {f'`{text}`' if text else 'anything'}"))


@command(
    "x SPACE ADDRESS [TYPE] [COUNT]",
    r"(\S+)\s+(\S+)(?:\s+([^\d\s]\S*))?(?:\s+(\S+))?",
    words=lambda shell: [*SPACES, *DTYPES],
)
def _examine(shell: Shell, where: str, at: str, kind: str | None, count: str | None) -> None:
    """Dump raw memory in the hardware's order.

    SPACE is such as `vec`, `ub` or `l0a`, or a tensor. ADDRESS is in bytes, or a tile's name. Without a TYPE it shows
    bytes in hexadecimal.
    """
    debugger, word = shell.debugger, where.lower()
    tensors = list(debugger.global_memory.arguments)
    if word not in SPACES and where.removeprefix("%") not in tensors:
        help = "global memory goes by a tensor's name" if word == "gm" else nearest(where, [*SPACES, *tensors])
        raise usage_error("name", f"there is no space `{where}`", help)
    if kind and kind.lower() not in DTYPES:
        raise usage_error("name", f"there is no type `{kind}`", nearest(kind, DTYPES))
    dtype, start = DTYPES[kind.lower()] if kind else UI8, Expression(at)
    tile = start.value(debugger.names)
    address = tile.ref.shape.address if isinstance(tile, Stored) and tile.ref else start.integer(debugger.names)
    number = min(_count(shell, count), MOST_DUMPED) if count else DUMPED_BYTES // dtype.size
    if space := SPACES.get(word):
        elements = inspecting.raw_memory(debugger.core, space, address, dtype, number)
    else:
        elements = inspecting.raw_tensor(debugger.tensors(where.removeprefix("%")), address, dtype, number)
    shell.show(debug_state.dump(shell.view, elements, address, space, in_hex=not kind))


@command("who TILE[r, c]", "(.+)", words=_names)
def _who(shell: Shell, text: str) -> None:
    """Name the line, loop indices and pipe that last wrote an element."""
    stored, view = shell.debugger.stored(Expression(text)), shell.view
    found = inspecting.authors(shell.debugger.timeline, stored)
    for subject, author in zip((f"`{stored.text}` was last", "its own value was"), found):
        shell.show(view.author(subject, author, stored.name))
    if not found:
        shell.show(view.say("", f"the kernel has not written `{stored.text}`"))


@command("info " + "|".join(debug_state.PAGES), r"(\w+)", "i", words=lambda shell: list(debug_state.PAGES))
def _info(shell: Shell, page: str) -> None:
    """Show that part of the state."""
    page = {"breakpoints": "break", "watchpoints": "break", "registers": "locals", "threads": "cores"}.get(page, page)
    shell.show(debug_state.PAGES[choose(page, list(debug_state.PAGES), "page")](shell.view))


@command("list [LINE]", r"(\d{1,9})?", "l", repeats=True)
def _list(shell: Shell, line: str | None) -> None:
    """Show the source around this line, or that one."""
    stop = shell.debugger.core.stop
    source, middle = stop.span.source, int(line or shell.listed or stop.span.line)
    if middle - LISTED_AROUND * (not line) > (last := source.line_of(len(source.text.rstrip()))):
        raise usage_error("value", f"the file ends at line {last}")
    shell.show(shell.view.source(source, middle, LISTED_AROUND, 0 if stop.is_end else stop.span.line))
    shell.listed = middle + 2 * LISTED_AROUND + 1


@command("where", "", "bt", "backtrace")
def _where(shell: Shell) -> None:
    """Show the line, and the macro calls and loops around it."""
    shell.show(shell.view.frames())


# Changing and leaving


@command("set NAME|TILE[r, c] = EXPR", r"(?:var\s+(?!=))?([^=]+)=(?!=)(.+)", words=_names)
def _set(shell: Shell, target: str, source: str) -> None:
    """Change a variable, or elements of a tile or tensor.

    Going back to an earlier step undoes it. Input files are never changed.
    """
    place = Expression(target)
    shell.debugger.assign(place, Expression(source))
    shell.show(shell.view.value(place.text, place.value(shell.debugger.names))[:1])


@command("save TILE|TENSOR PATH", r"""(.+?)\s+("[^"]+"|'[^']+'|[^\s\]]+)""", words=_names)
def _save(shell: Shell, text: str, file: str) -> None:
    """Write it, or a slice of it, as .npy, .bin or .safetensors."""
    stored, path = shell.debugger.stored(Expression(text)), parsing.user_path(file.strip("\"'"))
    array_files.check_writable(path, shell.inputs)
    array = stored.values if stored.cut else outputs.as_saved(shell.debugger.program, path, stored.name, stored.values)
    array_files.write_files({path: {stored.name: array}})
    shell.show([[("wrote: ", "note"), (f"{stored.text} to {path}", "")]])


@command("help [COMMAND]", r"(\S+)?", "h", "?", words=lambda shell: list(COMMANDS))
def _help(shell: Shell, word: str | None) -> None:
    """List the commands, or explain one."""
    view = shell.view
    if word == "functions":
        shell.show(view.say("", ", ".join(FUNCTION_NAMES)))
    elif word:
        entry = find_command(word)
        shell.show(
            [[(entry.synopsis, "name"), ((f"  (also {', '.join(entry.aliases)})" if entry.aliases else ""), "quiet")]]
        )
        shell.show(view.say("  ", " ".join((entry.action.__doc__ or "").split())))
    else:
        shell.show(debug_state.summaries(view, [(entry.synopsis, entry.summary) for entry in COMMANDS.values()]))
        shell.show(view.say("", "Short forms: s n c b p, or the start of any command. Enter repeats a move."))


@command("quit", "", "q", "exit")
def _quit(shell: Shell) -> None:
    """Leave."""
    shell.is_over = True
