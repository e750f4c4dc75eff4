"""How the reference shows a micro operation."""

from __future__ import annotations

from collections.abc import Sequence

from ptoasm.isa.entry import Attr
from ptoasm.isa.micro.entry import MicroOp
from ptoasm.isa.micro.syntax import Item
from ptoasm.isa.reference import Description
from ptoasm.isa.rules import either


def usage(op: MicroOp) -> str:
    """How assembly spells it. `?` marks what may be left out."""
    operands = {operand.name: operand for operand in op.operands}
    listed, braced = "", []
    for item in op.items:
        mark = "?" if item.name in operands and operands[item.name].optional else ""
        if item.form == "index":
            listed += f"[{item.name}]{mark}"
        elif item.form in ("operand", "string"):
            listed += f", {item.name if item.form == 'operand' else item.name.upper()}{mark}"
        elif inner := [operand for operand in op.operands if operand.clause == item.name]:
            names = ", ".join(operand.name + (".." if operand.repeated else "") for operand in inner)
            braced.append(f"{item.name} = [{names}]{'?' if all(operand.optional for operand in inner) else ''}")
    strings = {item.name for item in op.items if item.form == "string"}
    braced += [f"{attr.name} = ..{'' if attr.required else '?'}" for attr in op.attrs if attr.name not in strings]
    results = ["r"] if len(op.results) == 1 else [f"r{n}" for n in range(len(op.results))]
    results += ["next?"] if op.reach and op.reach.post_update else []
    line = f"{', '.join(results)} = {op.name}" if results else op.name
    line += listed.removeprefix(",") + (f" {{{', '.join(braced)}}}" if braced else "")
    return f"{line} : TYPE" if None in op.results else line


def _in_ir(items: Sequence[Item], op: MicroOp) -> str:
    operands, text = {operand.name: operand for operand in op.operands}, ""
    for item in items:
        operand = operands.get(item.name) if item.form in ("operand", "index") else None
        mark = ".." if operand and operand.repeated else "?" * bool(operand and operand.optional and not operand.clause)
        forms = {
            "operand": f"%{item.name}{mark}",
            "index": f"[%{item.name}]{mark}",
            "string": f'"{item.name.upper()}"',
            "word": item.name.upper(),
            "clause": f"{item.name}({_in_ir(item.inner, op)})",
        }
        text += item.lead + forms[item.form]
    return text


def _attribute(attr: Attr) -> str:
    kinds = {bool: "a switch", int: "a count", tuple: "a list, with one number for each lane or one for all"}
    default = f"; {attr.default} by default" if attr.choices and attr.default else ""
    return (either(attr.choices) if attr.choices else kinds[type(attr.default)]) + default


def describe(op: MicroOp) -> Description:
    alike: dict[str, list[str]] = {}
    for operand in op.operands:
        alike.setdefault(operand.takes, []).append(f"`{operand.name}`")
    facts = [
        ("PTO IR", f"`{f'pto.{op.name} {_in_ir(op.items, op)}'.strip()}`"),
        *((", ".join(names), takes) for takes, names in alike.items()),
        *((f"`{attr.name}`", _attribute(attr)) for attr in op.attrs),
        ("pipe", op.pipe.name),
        *([("types", " ".join(map(str, op.dtypes)))] if op.dtypes else []),
        ("chips", " ".join(chip.name for chip in op.targets)),
    ]
    return Description(usage(op), " ".join(op.summary.split()), facts)
