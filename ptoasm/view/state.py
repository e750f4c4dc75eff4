"""What a check or a run leaves to look at: the memory map, the tiles, the outputs and the verdict."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from math import prod

from ptoasm.machine.dtypes import Array
from ptoasm.machine.targets import CoreKind, Target
from ptoasm.run.global_memory import GlobalMemory
from ptoasm.run.results import Placed, Report, Result, TileState, used_bytes, used_ranges
from ptoasm.source.diagnostics import Diagnostic, plural, size_text
from ptoasm.source.rendering import Line, cells, harmless
from ptoasm.view import values
from ptoasm.view.terminal import clip, table

BAR_CELLS = 20
MAP_ROWS = 6
TILE_ROWS = 18
NAME_ROOM = 20
MOST_WALKS = 4
NARROWEST_ENTRY = 24
# The space between two phrases: after a semicolon, or after a comma that neither leads to "so" nor is in a list of numbers.
_BETWEEN_PHRASES = re.compile(r"(?<=;) |(?<=,) (?!so |[-+.\de]+( step \d+)?([,;]|$| and))")


def wrapped(lead: tuple[str, str], text: str, width: int, role: str = "") -> list[Line]:
    """The text behind a lead, broken between phrases. Only a phrase that is longer than a line breaks between words."""
    room, parts = max(20, width - cells(lead[0])), [""]
    for phrase in _BETWEEN_PHRASES.sub("\n", harmless(text)).split("\n"):
        joined = f"{parts[-1]} {phrase}" if parts[-1] else phrase
        if cells(joined) <= room:
            parts[-1] = joined
        elif cells(phrase) <= room:
            parts.append(phrase)
        else:
            parts[-1:] = textwrap.wrap(joined, room, break_long_words=False, break_on_hyphens=False)
    return [[lead if not number else (" " * cells(lead[0]), ""), (part, role)] for number, part in enumerate(parts)]


def _bar(ranges: list[tuple[int, int]], capacity: int) -> Line:
    """A bar that shows where in a memory the used bytes lie."""
    step = capacity / BAR_CELLS
    used = [any(start < (n + 1) * step and n * step < end for start, end in ranges) for n in range(BAR_CELLS)]
    return [(("█" if taken else "░") * len(list(run)), "green" if taken else "quiet") for taken, run in groupby(used)]


def _few(names: list[str]) -> str:
    """The first names that fit, and how many more there are."""
    shown = names[: 1 + (cells("".join(names[:2])) <= NAME_ROOM)]
    return clip(", ".join(shown), 2 * NAME_ROOM) + (f" +{len(names) - len(shown)}" if len(shown) < len(names) else "")


def memory_map(
    placed: Sequence[Placed], target: Target, width: int, most_rows: int | None = MAP_ROWS
) -> Iterator[Line]:
    """For each space a bar, and its tiles as `address size names`, in as many columns as fit."""
    for space, group in groupby(placed, key=lambda tile: tile.space):
        tiles, capacity = list(group), target.capacity.get(space, 1)
        ranges, used = used_ranges(tiles), used_bytes(tiles)[space]
        yield [
            (f"{space.buffer:<4}", "title"),
            (f"{space:<8}", ""),
            *_bar(ranges, capacity),
            (f" {used / capacity:4.0%}  {size_text(used)} of {size_text(capacity)}", ""),
        ]
        places: dict[tuple[int, int], list[str]] = {}
        for tile in tiles:
            places.setdefault((tile.address, tile.nbytes), []).append(tile.name)
        names = [_few(own) if most_rows else ", ".join(own) for own in places.values()]
        entries: list[Line] = [
            [(f"{at:#07x}", "quiet"), (size_text(size), ""), (name, "name")] for (at, size), name in zip(places, names)
        ]
        for columns in range(max(1, width // NARROWEST_ENTRY), 0, -1):
            shown = entries[: most_rows * columns] if most_rows else entries
            rows = [list(chain(*shown[start : start + columns])) for start in range(0, len(shown), columns)]
            lines = table(rows, "<><" * columns)
            if all(sum(cells(text) for text, _ in line) <= width for line in lines):
                break
        yield from lines
        if len(shown) < len(entries):
            yield [(f"  and {len(entries) - len(shown)} more; `--all` lists them", "quiet")]


def _rows(entries: Sequence[tuple[str, str, Array]], heading: str, width: int) -> list[Line]:
    rows: list[Line] = [[(text, "title") for text in (heading, "type", "min", "max", "NaN")]]
    for name, kind, array in entries:
        low, high, nans = values.summarise(array)
        extremes = [("-" if value is None else values.number(value, 3), "") for value in (low, high)]
        rows.append([(name, "name"), (kind, ""), *extremes, (f"{nans:,}", "error" if nans else "quiet")])
    room = width - sum(2 + max(cells(row[n][0]) for row in rows) for n in range(5))
    if room >= 10:
        rows[0].append(("values", "title"))
        for row, (_, _, array) in zip(rows[1:], entries):
            row.append((values.corner(array, room), "quiet"))
    return table(rows, "<<>>><", indent=0)


def type_text(dtype: object, shape: Sequence[int]) -> str:
    return f"{dtype}[{','.join(map(str, shape))}]"


def tile_type_text(tile: TileState) -> str:
    return f"{tile.type.space} {type_text(tile.type.dtype, tile.values.shape)}"


def tile_table(tiles: Sequence[TileState], width: int, most_rows: int | None = TILE_ROWS) -> Iterator[Line]:
    shown = tiles[-most_rows:] if most_rows else tiles
    names = [clip(tile.name, NAME_ROOM) if most_rows else tile.name for tile in shown]
    rows = [
        (name + ("*" if tile.reused else ""), tile_type_text(tile), tile.values) for name, tile in zip(names, shown)
    ]
    yield from _rows(rows, "tile", width)
    notes = ["* its bytes were reused later"] if any(tile.reused for tile in shown) else []
    notes += (
        [f"{len(tiles) - len(shown)} earlier tiles are left out; `--all` lists them"] if len(shown) < len(tiles) else []
    )
    if len(shown) == len(tiles) and names != [tile.name for tile in shown]:
        notes.append("`--all` spells the names out")
    if notes:
        yield from wrapped(("", ""), "; ".join(notes), width, "quiet")


def output_table(result: Result, width: int) -> list[Line]:
    arguments = result.global_memory.arguments
    return _rows(
        [
            (clip(name, 2 * NAME_ROOM), type_text(arguments[name].dtype, array.shape), array)
            for name, array in result.outputs.items()
        ],
        "output",
        width,
    )


def coverage(report: Report) -> str:
    """The words that say what a verdict holds for: the target, the cores, the flags and any stand-ins."""
    program = report.program
    kinds = program.core_kinds
    halves = f" (each a cube and {plural(len(kinds) - 1, 'vector core')})" if len(kinds) > 1 else ""
    by_hand = [kind for kind in dict.fromkeys(kinds) if kind in program.manual]
    flags = "flags left to the compiler, so not checked" if not by_hand else "flags checked"
    if by_hand and len(by_hand) < len(set(kinds)):
        flags = f"flags checked on the {by_hand[0]} side and left to the compiler on the {CoreKind.VECTOR if by_hand[0] is CoreKind.CUBE else CoreKind.CUBE} side"
    text = f"{program.target}, {cores_text(report)}{halves}, {flags}"
    if report.ranges:
        from ptoasm.api.sweep import values_text

        text += f"; {plural(prod(map(len, report.ranges.values())), 'combination')} of "
        text += "; ".join(f"{name} = {values_text(each)}" for name, each in report.ranges.items())
    if report.walked_with:
        text += f"; stand-ins: {_stand_ins(report.walked_with)}"
    elif report.stand_ins:
        text += "; stand-ins: " + "; ".join(f"{name} = {_numbers(tried)}" for name, tried in report.stand_ins.items())
    if report.unreached:
        text += f"; {plural(len(report.unreached), 'instruction')} not reached"
    return text


def _numbers(numbers: Iterable[float]) -> str:
    return ", ".join(str(number) if isinstance(number, int) else values.number(number) for number in numbers)


def _stand_ins(walks: Sequence[Mapping[str, float]]) -> str:
    """The values of all walks. Those that differ from walk to walk are shown together, as they were tried."""
    names = list(dict.fromkeys(chain(*walks)))
    varying = [name for name in names if len({walk.get(name) for walk in walks}) > 1]
    parts = [f"{name} = {_numbers([walks[0][name]])}" for name in names if name not in varying]
    if len(varying) == 1 and all(varying[0] in walk for walk in walks):
        return "; ".join([*parts, f"{varying[0]} = {_numbers(sorted(walk[varying[0]] for walk in walks))}"])
    for number, walk in enumerate(walks[:MOST_WALKS] if varying else ()):
        together = " and ".join(f"{name} = {_numbers([walk[name]])}" for name in varying if name in walk)
        parts.append(f"or {together}" if number else together)
    return "; ".join([*parts, *([f"or {len(walks) - MOST_WALKS} more"] if len(walks) > MOST_WALKS else [])])


def tally(diagnostics: Sequence[Diagnostic]) -> str:
    counts = ((sum(found.severity == level for found in diagnostics), level) for level in ("error", "warning"))
    return ", ".join(plural(count, level) for count, level in counts if count)


def verdict(name: str, diagnostics: Sequence[Diagnostic], covered: str, width: int) -> list[Line]:
    failed = any(found.is_error for found in diagnostics)
    text = "; ".join(filter(None, (tally(diagnostics), covered)))
    return wrapped(
        ("failed " if failed else "ok ", "error" if failed else "ok"), f"{name}: {text}" if text else name, width
    )


def summary(files: int, failures: int) -> Line:
    return [(f"{failures:,} of {files:,} files failed", "error") if failures else (f"all {files:,} files are ok", "ok")]


def made_up(made: Mapping[str, str], memory: GlobalMemory, seed: int, width: int) -> list[Line]:
    """The line that lists the inputs which nobody gave, with what they were filled with."""
    if not made:
        return []
    random = [name for name, how in made.items() if how == "random"]
    named = [name if memory.arguments[name].shape else name + type_text("", memory.shape(name)) for name in random]
    parts = [f"{', '.join(named)} random (seed {seed})"] if random else []
    parts += [f"{name} = {how}" for name, how in made.items() if how != "random"]
    return wrapped(("made up: ", "note"), "; ".join(parts) + "; `--in` and `--arg` give real values", width)


def cores_text(report: Report) -> str:
    """How many cores, and ranks if any, a report covers."""
    cores, ranks = plural(report.cores, "core"), report.program.ranks
    return f"{plural(ranks, 'rank')} of {cores}" if ranks else cores
