"""The compiler's raw intrinsics, as entries of the table of micro operations."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ptoasm.isa.micro.table import MICRO
from ptoasm.machine.dtypes import I64, UI8
from ptoasm.machine.registers import REGISTER_BYTES, AlignType, ChipPointerType, MaskType, RegisterType
from ptoasm.program.expressions import Const, Expr, Var, index
from ptoasm.source.diagnostics import PtoError
from ptoasm.text.cpp.clang.kinds import Category
from ptoasm.text.cpp.clang.tree import CType, Node
from ptoasm.text.cpp.evaluate import objects
from ptoasm.text.cpp.evaluate.arithmetic import cast, number
from ptoasm.text.cpp.evaluate.evaluator import Evaluator
from ptoasm.text.cpp.evaluate.memory import ADDRESS_SPACES, element_dtype, global_pointer
from ptoasm.text.cpp.evaluate.places import leaves, load, member, store
from ptoasm.text.cpp.evaluate.values import Cell, Pointer, Value
from ptoasm.text.micro import binding

_REGISTERS = ("RegTensor", "vector_bool", "vector_align")
# Words that the compiler takes and the table spells otherwise, or implies.
_WORDS = "POST_UPDATE NO_POST_UPDATE MODE_ZEROING MODE_MERGING MODE_STORED RS_ENABLE RS_DISABLE INC_ORDER DEC_ORDER"
_IMPLIED = ("POST_UPDATE", "NO_POST_UPDATE", "MODE_ZEROING", "MODE_STORED")
# These read their first result too.
_ACCUMULATING = ("vmula", "vmadd")
_COMPARISON = re.compile(r"(vcmps?)_(eq|ne|lt|le|gt|ge)")


def _table_name(name: str) -> str | None:
    """The operation on registers that an intrinsic stands for."""
    found = comparison[1] if (comparison := _COMPARISON.fullmatch(name)) else name
    return found if found in MICRO and re.match(r"v[a-z]|p[a-z]+(_b\d+)?$|mem_bar$", found) else None


def is_on_registers(name: str) -> bool:
    return _table_name(name) is not None


def declarations(code: str) -> str:
    """The operations on registers and the modes that the code names."""
    words = set(re.findall(r"\w+", code))
    names = sorted(name for name in words if _table_name(name) and not name.startswith("plt_"))
    choices = {
        c
        for name in [*names, "vldsx2", "vstsx2"]
        for op in MICRO[_table_name(name) or ""]
        for attr in op.attrs
        for c in attr.choices
    }
    spelled = {prefix + choice for choice in choices for prefix in ("ROUND_", "PART_", "POS_")}
    modes = words & {*spelled, *(choice for choice in choices if len(choice) > 3 and choice.isupper()), *_WORDS.split()}
    lines = [f"enum __ptoasm_mode {{ {', '.join(sorted(modes))} }};"]
    for name in names:
        lines.append(
            f"template <class... A> {'vector_bool' if name.startswith(('pset', 'pge')) else 'void'} {name}(A&&...);"
        )
    return "\n".join(lines) + "\n"


def _emit(ev: Evaluator, line: binding.Written) -> list[Var]:
    try:
        statement = binding.bind(line, ev.setting.target)
    except PtoError as failure:
        for found in failure.diagnostics:
            if found.code in ("syntax", "name"):
                found.code, found.help = "unsupported", None
                found.message = f"ptoasm does not run this form of the intrinsic: {found.message}"
        raise
    ev.builder.emit(statement)
    return statement.outputs


def _converted(ev: Evaluator, name: str, value: Expr, kind: Any) -> Expr:
    if value.type == kind:
        return value
    return _emit(ev, binding.Written(name, ev.span, ["converted"], [kind], [binding.Value(value, ev.span)]))[0]


def _register_type(kind: CType) -> RegisterType | None:
    dtype = element_dtype(kind.type_argument(0)) if kind.library_name == "RegTensor" else None
    return RegisterType(dtype, REGISTER_BYTES // dtype.size) if dtype else None


def _operand(ev: Evaluator, kind: CType, value: Value) -> Expr:
    if kind.library_name in _REGISTERS:
        held = number(ev, load(ev, _lanes(ev, value)))
        return _converted(ev, "vbitcast", held, _register_type(kind) or held.type)
    loaded = load(ev, value)
    if kind.category is not Category.POINTER:
        return number(ev, loaded)
    dtype = element_dtype(kind.target)
    if space := ADDRESS_SPACES.get(kind.target.address_space):
        return _converted(ev, "castptr", cast(number(ev, loaded), I64), ChipPointerType(dtype or UI8, space))
    return global_pointer(ev, loaded, dtype)


def _lanes(ev: Evaluator, register: Value) -> Any:
    return member(ev, register, next(leaves(register)).type.fields[0])  # type: ignore[arg-type, union-attr]


def call_by_name(ev: Evaluator, node: Node) -> Expr:
    """Our header's own way to name a micro operation, with its operands in the table's order."""
    name, *arguments = node.arguments
    line = binding.Written(_text(ev, name), ev.span, [])
    into = line.values
    pending = iter(arguments)
    for argument in pending:
        if not (word := _text(ev, argument)):
            into.append(binding.Value(_operand(ev, argument.type, ev.value(argument)), ev.span))
        elif any(attr.name == word for attr in MICRO[line.name][0].attrs):
            line.attrs[word] = next(pending).constant
        else:
            into = line.clauses.setdefault(word, [])
    results = _emit(ev, line)
    return cast(results[0], I64) if results else index(0)


def _text(ev: Evaluator, node: Node) -> str:
    is_text = node.type.category is Category.POINTER and str(node.type.target) == "const char"
    pointer = load(ev, ev.value(node)) if is_text else None
    return pointer.root.strip('"') if isinstance(pointer, Pointer) and isinstance(pointer.root, str) else ""


def _modes(ev: Evaluator, given: list[tuple[Node, Value]]) -> Iterator[str]:
    for argument, value in given:
        if argument.type.library_name == "__ptoasm_mode":
            chosen = load(ev, value)
            if type(chosen) is not Const:
                raise ev.unsupported("ptoasm needs the mode of an intrinsic to be a constant")
            yield argument.type.enumerator(chosen.value) or ""


def call_on_registers(ev: Evaluator, node: Node, name: str) -> Value:
    """An intrinsic that takes the registers for its results first."""
    everything = [(argument, ev.value(argument)) for argument in node.arguments]
    modes = list(_modes(ev, everything))
    given = [pair for pair in everything if pair[0].type.library_name != "__ptoasm_mode"]
    line = binding.Written(_table_name(name) or name, ev.span, [], has_bare_numbers=True)
    if comparison := _COMPARISON.fullmatch(name):
        modes.append(comparison[2])
    if name in ("vlds", "vsts") and given[1:] and given[1][0].type.library_name == "RegTensor":
        line.name += "x2"
    for mode in (mode for mode in modes if mode not in _IMPLIED):
        attrs = (attr for op in MICRO[line.name] for attr in op.attrs if attr.name not in line.attrs)
        if attr := next((attr for attr in attrs if binding.spelled(attr, mode)), None):
            line.attrs[attr.name] = mode
        else:
            line.words.append((None, mode))
    returned = objects.blank(ev, node.type, "mask", ev.key()) if node.type.category is Category.RECORD else None
    count = 0 if returned else len(MICRO[line.name][0].results)
    results, sources = given[:count], given[count:]
    if name in _ACCUMULATING or name == "vaxpy":
        sources = [*results, *sources] if name in _ACCUMULATING else [sources[0], *results, *sources[1:]]
    elif name in ("vldus", "vstus"):
        sources.insert(name == "vldus", results[-1])
    line.values = [binding.Value(_operand(ev, source.type, value), ev.span_of(source)) for source, value in sources]
    line.result_names = [next(leaves(value)).name for _, value in results]  # type: ignore[arg-type, union-attr]
    line.result_types = [_register_type(result.type) for result, _ in results]
    moved = [pair for pair in sources if pair[0].type.category is Category.POINTER] if "POST_UPDATE" in modes else []
    line.result_names += ["next"] * len(moved)
    outputs = _emit(ev, line)
    for target, output in zip([returned] if returned else [value for _, value in results], outputs):
        _set_register(ev, target, output)
    if moved or name.startswith("plt_"):
        pointer, place = (moved or given)[0]
        store(
            ev, place, cast(_converted(ev, "castptr", outputs[-1], I64) if moved else outputs[-1], pointer.type.dtype)
        )
    return returned


def _set_register(ev: Evaluator, register: Value, value: Expr) -> None:
    lanes = _lanes(ev, register)
    held = lanes.var.type if isinstance(lanes, Cell) and lanes.var else None
    if isinstance(held, RegisterType | MaskType) and not isinstance(value.type, AlignType):
        value = _converted(ev, "vbitcast" if isinstance(held, RegisterType) else "pbitcast", value, held)
    store(ev, lanes, value)
