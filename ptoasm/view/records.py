"""Diagnostics and results as JSON."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ptoasm.machine.dtypes import Array
from ptoasm.run.results import Report, Result
from ptoasm.source.diagnostics import Diagnostic
from ptoasm.source.origins import origin_of
from ptoasm.source.text import Span
from ptoasm.view.values import numbers, summarise

Record = dict[str, Any]


def place_record(span: Span | None) -> Record:
    """A place in a file, with the `origin` that a `loc(..)` gives it."""
    if not span:
        return {"line": None, "column": None}
    place: Record = {"file": span.source.path, "line": span.line, "column": span.column}
    if origin := origin_of(span):
        place["origin"] = {"file": origin.file, "line": origin.line, "column": origin.column}
    return place


def diagnostic_record(found: Diagnostic) -> Record:
    related = [{**place_record(label.span), "message": label.message} for label in found.other_places()]
    record = {
        "severity": found.severity,
        "code": found.code,
        "message": found.message,
        **place_record(found.span),
        "label": found.label,
    }
    record |= {"related": related, "notes": list(found.notes), "help": found.help}
    if found.values:
        record["values"] = [{name: finite(value) for name, value in each.items()} for each in found.values]
    if found.fix:
        record["help"] = (
            f"{found.help}: insert {' and '.join(f'`{line}`' for line in found.fix.lines)} before line {found.fix.before.line}"
        )
        record["fix"] = {**place_record(found.fix.before), "insert": list(found.fix.lines)}
    return record


def finite(value: Any) -> Any:
    """The value with each NaN and infinity as a string, since JSON has no such numbers."""
    if isinstance(value, list):
        return [finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def array_values(array: Array) -> Any:
    return finite(numbers(array).tolist())


def array_record(dtype: object, array: Array) -> Record:
    low, high, nans = summarise(array)
    return {"dtype": str(dtype), "shape": list(array.shape), "min": finite(low), "max": finite(high), "nan": nans}


def report_record(report: Report) -> Record:
    program = report.program
    return {
        "kernel": program.name,
        "arch": program.target.name,
        "backend": str(program.backend or "emitc"),
        "cores": report.cores,
        **({"ranks": report.program.ranks} if report.program.ranks else {}),
        "sync": "manual" if program.manual & set(program.core_kinds) else "auto",
        "stand_ins": {name: finite(tried) for name, tried in report.stand_ins.items()},
        **({"ranges": {name: finite(each) for name, each in report.ranges.items()}} if report.ranges else {}),
        "memory": [
            {"name": tile.name, "space": str(tile.space), "address": tile.address, "bytes": tile.nbytes}
            for tile in report.memory
        ],
    }


def check_record(reports: Sequence[Report], patch: str | None) -> Record:
    kernels = [
        report_record(report)
        | {
            "walked_with": [{name: finite(value) for name, value in each.items()} for each in report.walked_with],
            "unreached": report.unreached,
        }
        for report in reports
    ]
    record = kernels[0] | {"unreached": sorted({line for report in reports for line in report.unreached})}
    if len(reports) > 1:
        record["kernels"] = kernels
    return record if patch is None else record | {"diff": patch}


def result_record(result: Result) -> Record:
    arguments = result.global_memory.arguments
    return {
        **report_record(result),
        "made_up": result.made_up,
        "outputs": {name: array_record(arguments[name].dtype, array) for name, array in result.outputs.items()},
        "tiles": {
            name: {
                "space": str(tile.type.space),
                "address": tile.address,
                "reused": tile.reused,
                **array_record(tile.type.dtype, tile.values),
            }
            for name, tile in result.tiles.items()
        },
        "printed": [
            {
                "line": entry.span.line,
                "name": entry.name,
                "core": entry.core,
                "content": entry.content if isinstance(entry.content, str) else array_values(entry.content),
            }
            for entry in result.printed
        ],
    }


def file_line(path: str, diagnostics: Sequence[Diagnostic], more: Record | None = None) -> str:
    ok = not any(found.is_error for found in diagnostics)
    import json

    return json.dumps(
        {"file": path, "ok": ok, "diagnostics": list(map(diagnostic_record, diagnostics)), **(more or {})}
    )
