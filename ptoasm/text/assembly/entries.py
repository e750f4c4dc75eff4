"""Finds the kernels of an assembly file. Each starts at its `.kernel`, and they share what is above the first."""

from __future__ import annotations

import re
from pathlib import Path

from ptoasm.source.diagnostics import error, nearest, usage_error
from ptoasm.source.text import Source, Span
from ptoasm.text.assembly.syntax import Node, name_or_string, parse_assembly
from ptoasm.text.recovery import reporting_only

_KERNEL = re.compile(r"\.kernel\b", re.I)


def _kernels(source: Source, nodes: list[Node]) -> dict[str, list[Node]]:
    starts = [position for position, node in enumerate(nodes) if node.data == "kernel"]
    kernels: dict[str, list[Node]] = {}
    for start, end in zip(starts, [*starts[1:], len(nodes)]):
        token = nodes[start].children[0]
        if (name := name_or_string(token)) in kernels:
            raise error("name", f"the kernel `{name}` is defined twice", Span(source, token.start_pos, token.end_pos))
        kernels[name] = nodes[: starts[0]] + nodes[start:end]
    return kernels or {Path(source.path).stem: nodes}


def kernel_names(source: Source) -> list[str]:
    """The kernels to choose from; none where there is only one."""
    if len(_KERNEL.findall(source.text)) < 2:
        return []
    nodes, syntax_errors = parse_assembly(source)
    with reporting_only(syntax_errors):
        names = list(_kernels(source, nodes))
    return names if len(names) > 1 else []


def chosen_kernel(source: Source, statements: list[Node], entry: str | None) -> list[Node]:
    """The statements of the kernel that has this name, or a section of this name."""
    kernels = _kernels(source, statements)
    first = next(iter(kernels))
    if entry is None and len(kernels) > 1:
        message = f"the file has {len(kernels)} entries: {', '.join(f'`{name}`' for name in kernels)}"
        raise usage_error("name", message, f"choose one with `--entry {first}`")
    name = first if entry is None else entry.removeprefix("@")
    if name in kernels:
        return kernels[name]
    for nodes in kernels.values():
        labels = (section.children[1] for node in nodes for section in node.find_data("section"))
        if any(label and name_or_string(label) == name for label in labels):
            return nodes
    help = f"its kernel is `{first}`" if len(kernels) == 1 else nearest(name, kernels)
    raise usage_error("name", f"the file has no function `{name}`", help)
