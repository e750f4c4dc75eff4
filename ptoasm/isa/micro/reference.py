"""How the reference shows a micro operation."""

from __future__ import annotations

from ptoasm.isa.micro.entry import MicroOp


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
