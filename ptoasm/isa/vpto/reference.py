"""What the reference says of the differences between the back ends."""

from __future__ import annotations

from ptoasm.isa.vpto.table import DIFFERENCES, differences_of

# The instructions, and what they do under `emitc` and under `vpto`.
Row = tuple[str, str, str]
_MOST_NAMES = 16


def facts_of(name: str) -> list[tuple[str, str]]:
    """The rows for one instruction's article."""
    told = (found for found in differences_of(name) if len(found.names) <= _MOST_NAMES)
    return [("vpto on a5", found.vpto) if found.vpto else ("only emitc on a5", found.emitc) for found in told]


def tables() -> dict[str, list[Row]]:
    """The differences under each title. Instructions that differ in the same way share a row."""
    found: dict[str, list[Row]] = {}
    for title, group in DIFFERENCES.items():
        alike: dict[tuple[str, str], list[str]] = {}
        for each in group:
            alike.setdefault((each.emitc, each.vpto), []).extend(each.names)
        found[title] = [(" ".join(names), *texts) for texts, names in alike.items()]
    return found
