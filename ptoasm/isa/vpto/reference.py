"""What the reference says of the differences between the back ends."""

from __future__ import annotations

from ptoasm.isa.vpto.table import DIFFERENCES, differences_of
from ptoasm.isa.vpto.vectors import LIBRARY_LIMITS

# The instructions, and what they do under `emitc` and under `vpto`.
Row = tuple[str, str, str]


def facts_of(name: str) -> list[tuple[str, str]]:
    """The rows for one instruction's article."""
    texts = [found.vpto for found in differences_of(name) if found is not LIBRARY_LIMITS]
    return [("vpto on a5", "; ".join(texts))] if texts else []


def tables() -> dict[str, list[Row]]:
    """The differences under each title. Instructions that differ in the same way share a row."""
    found: dict[str, list[Row]] = {}
    for title, group in DIFFERENCES.items():
        alike: dict[tuple[str, str], list[str]] = {}
        for each in group:
            alike.setdefault((each.emitc, each.vpto), []).extend(each.names)
        found[title] = [(" ".join(names), *texts) for texts, names in alike.items()]
    return found
