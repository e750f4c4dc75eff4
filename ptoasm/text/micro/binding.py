"""Matches what a line says of a micro operation with an entry, in either language, and checks its types."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ptoasm.isa.entry import Attr
from ptoasm.isa.micro.entry import MicroOp, Signature
from ptoasm.isa.micro.reference import usage
from ptoasm.isa.micro.rules import signature_faults
from ptoasm.isa.micro.syntax import Item, Operand
from ptoasm.isa.micro.table import MICRO
from ptoasm.machine.dtypes import F32, F64, I32, I64, INDEX, DType
from ptoasm.machine.registers import POINTER_SPACES, AlignType, ChipPointerType, MaskType, RegisterType
from ptoasm.machine.targets import Target
from ptoasm.machine.tiles import TileType
from ptoasm.program.expressions import Expr, Var, apply
from ptoasm.program.statements import Micro
from ptoasm.program.types import PointerType
from ptoasm.program.validate import describe
from ptoasm.source.diagnostics import PtoError, error, nearest
from ptoasm.source.text import Span

_CLASSES: dict[str, Any] = {
    "reg": RegisterType,
    "mask": MaskType,
    "align": AlignType,
    "num": DType,
    "ptr": ChipPointerType,
    "any": DType | ChipPointerType,
    "tile": TileType,
    "gm": PointerType,
}


class Value(NamedTuple):
    expression: Expr
    span: Span


@dataclass
class Written:
    """A line's parts, each kind in the order of the text."""

    name: str
    span: Span
    # One for each result, or none at all where PTO IR leaves the results unnamed.
    result_names: list[str]
    result_types: list[Any] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    # Strings and bare words, each with the clause that it stands in.
    words: list[tuple[str | None, str]] = field(default_factory=list)
    # The values of each clause, or of an operand that is given by name.
    clauses: dict[str, list[Value]] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    # Whether numbers are as wide as assembly computes them, and are to take the type of the elements that they meet.
    has_bare_numbers: bool = False


class _Mismatch(Exception):
    """A form does not fit. The one that got furthest is reported."""

    def __init__(self, progress: int, failure: PtoError) -> None:
        self.progress, self.failure = progress, failure


def fits(operand: Operand, kind: Any) -> bool:
    if operand.is_integer:
        return isinstance(kind, DType) and kind.is_integer
    if operand.kind in _CLASSES:
        return isinstance(kind, _CLASSES[operand.kind])
    return isinstance(kind, ChipPointerType) and kind.space is POINTER_SPACES[operand.kind]


def _deal(operands: Sequence[Operand], values: Sequence[Value]) -> Iterator[tuple[Operand, Value | None]]:
    """Pairs values with operands, and leaves out as many optional ones as it must. A value too many is not paired."""
    rest = list(values)
    for position, operand in enumerate(operands):
        needed = sum(not later.optional for later in operands[position + 1 :])
        if operand.repeated:
            yield from ((operand._replace(name=f"{operand.name}#{n}"), value) for n, value in enumerate(rest))
            return
        is_last = position == len(operands) - 1
        if not operand.optional or (len(rest) > needed and (is_last or fits(operand, rest[0].expression.type))):
            yield operand, rest.pop(0) if rest else None


def _operands(op: MicroOp, line: Written) -> dict[str, Value]:
    def wrong_count() -> _Mismatch:
        return _Mismatch(
            0, error("syntax", f"these are not the operands of `{op.name}`", line.span, f"write `{usage(op)}`")
        )

    clauses = {operand.clause for operand in op.operands} | {item.name for item in op.items if item.form == "clause"}
    named = {name: values for name, values in line.clauses.items() if name not in clauses}
    pairs: list[tuple[Operand, Value | None]] = [
        (o, named[o.name][0]) for o in op.operands if len(named.get(o.name, ())) == 1
    ]
    if len(pairs) != len(named):
        raise wrong_count()
    for clause in clauses | {None}:
        values = line.values if clause is None else line.clauses.get(clause, [])
        dealt = list(_deal([o for o in op.operands if o.clause == clause and o.name not in named], values))
        if len(dealt) != len(values) or (dealt and "#" in dealt[0][0].name and len(dealt) % 3):
            raise wrong_count()
        pairs += dealt
    order = [operand.name for operand in op.operands]
    found: dict[str, Value] = {}
    for operand, value in sorted(pairs, key=lambda pair: order.index(pair[0].name.partition("#")[0])):
        assert value
        if not fits(operand, kind := value.expression.type):
            code = "space" if operand.is_pointer and isinstance(kind, ChipPointerType | PointerType) else "dtype"
            message = f"`{op.name}` takes {operand.takes} as its {operand.name.partition('#')[0]}, which `{value.span.text}` is not"
            raise _Mismatch(1 + len(found), error(code, message, value.span))
        found[operand.name] = value
    return found


def spelled(attr: Attr, word: Any) -> str | None:
    """The choice that a word means. `ptoas` also takes `ROUND_R`, `RS_ENABLE`, `PART_EVEN` and `INC_ORDER`."""
    text = str(word).upper().removeprefix("ROUND_" if "R" in attr.choices else "PART_").removeprefix("POS_")
    text = {"RS_ENABLE": "SAT", "RS_DISABLE": "NOSAT", "INC_ORDER": "ASC", "DEC_ORDER": "DESC"}.get(text, text)
    return next((choice for choice in attr.choices if choice.upper() == text), None)


def _word_attrs(items: Sequence[Item], clause: str | None = None) -> Iterator[tuple[str | None, str]]:
    for item in items:
        if item.form in ("string", "word"):
            yield clause, item.name
        yield from _word_attrs(item.inner, item.name)


def _attributes(op: MicroOp, line: Written) -> dict[str, Any]:
    def refuse(message: str, word: Any, known: Any) -> _Mismatch:
        return _Mismatch(100, error("name", message, line.span.find(str(word)), nearest(str(word), known)))

    attrs, places = {attr.name: attr for attr in op.attrs}, list(_word_attrs(op.items))
    given = dict(line.attrs)
    # A clause such as `nz2dn(..)` is a word too.
    clause_words = [
        (None, name) for name in line.clauses if any(name in attrs[a].choices for c, a in places if c is None)
    ]
    for clause, word in (*line.words, *clause_words):
        open_to = [attrs[name] for where, name in places if where == clause]
        attr = next((a for a in open_to if spelled(a, word) or (a.name == word and not a.choices)), None)
        if attr is None:
            raise refuse(f"`{op.name}` has no mode `{word}`", word, [c for a in open_to for c in a.choices or [a.name]])
        given[attr.name] = word if attr.choices else True
    for name, value in given.items():
        if name not in attrs:
            raise refuse(f"`{op.name}` has no attribute `{name}`", name, attrs)
        if (attr := attrs[name]).choices:
            given[name] = spelled(attr, value)
            if given[name] is None:
                raise refuse(f"`{op.name}` has no {name} `{value}`", value, attr.choices)
        elif type(attr.default) is tuple:
            given[name] = value if type(value) is tuple else (value,)
            if not all(isinstance(number, int | float) for number in given[name]):
                raise refuse(f"the `{name}` of `{op.name}` is a list of numbers", name, ())
        elif not isinstance(value, int) or value < 0:
            raise refuse(f"the `{name}` of `{op.name}` is a count, not `{value}`", value, ())
    if missing := next((attr for attr in op.attrs if attr.required and attr.name not in given), None):
        help = f"it is one of {', '.join(missing.choices[:8])}" if missing.choices else None
        raise _Mismatch(99, error("syntax", f"`{op.name}` needs its `{missing.name}`", line.span, help))
    return given


def _result_types(signature: Signature, line: Written) -> list[Any]:
    op, count = signature.op, len(line.result_names) or len(line.result_types)
    inferences = list(op.results)
    if op.reach and op.reach.post_update and count == len(inferences) + 1:
        inferences.append(lambda s: s.types[s.op.reach.pointer])  # type: ignore[union-attr]
    if count != len(inferences) and (count or None in inferences):
        message = f"`{op.name}` has {len(inferences)} result{'s' * (len(inferences) != 1)}, not {count}"
        raise _Mismatch(101, error("syntax", message, line.span, f"write `{usage(op)}`"))
    types = []
    for position, infer in enumerate(inferences):
        stated = line.result_types[position] if position < len(line.result_types) else None
        try:
            inferred = infer and infer(signature)
        except (KeyError, AttributeError):  # No such result exists for these operands, as a rule will say.
            inferred = None
        if inferred is None and stated is None:
            example = "!pto.vmi.vreg<256xf32>" if op.is_virtual else "!pto.vreg<64xf32>"
            help = f"end the line with it, as in `: {'!pto.ptr<f32, ub>' if op.scalars and not op.body else example}`"
            raise _Mismatch(102, error("dtype", f"`{op.name}` needs the type of its result", line.span, help))
        if stated is not None and inferred is not None and type(stated) is not type(inferred):
            raise _Mismatch(102, error("dtype", f"`{op.name}` gives {inferred} here, not {stated}", line.span))
        types.append(inferred if stated is None else stated)
    return types


def number_type(op: MicroOp, types: Mapping[str, Any], results: Sequence[Any]) -> DType | None:
    """The type of the elements that an operation's number meets; None where it has a type of its own."""
    if any(operand.kind == "any" for operand in op.operands):
        return None
    kinds = (*types.values(), *results)
    return next((kind.dtype for kind in kinds if isinstance(kind, RegisterType | ChipPointerType | PointerType)), None)


def _narrowed(op: MicroOp, values: dict[str, Value], line: Written) -> dict[str, Value]:
    elements = number_type(op, {name: value.expression.type for name, value in values.items()}, line.result_types)

    def narrowed(value: Value) -> Value:
        kind = value.expression.type
        if kind not in (INDEX, F64, F32) and not (op.on_registers and elements):
            return value
        own = F32 if kind is not INDEX else I32 if op.on_registers else I64
        return value._replace(expression=apply("cast", value.expression, to=elements or own))

    numbers = (operand.name for operand in op.operands if operand.kind in ("num", "any"))
    return values | {name: narrowed(values[name]) for name in numbers if name in values}


def stated_attributes(s: Signature, *forms: str) -> dict[str, Any]:
    """The attributes that differ from their defaults, without those that are items of these forms."""
    items = {inner.name for item in s.op.items for inner in (item, *item.inner) if inner.form in forms}
    return {a.name: s[a.name] for a in s.op.attrs if a.name not in items and s[a.name] != a.default}


def bind(line: Written, target: Target) -> Micro:
    """The statement for a line. Its results are new variables."""
    best = None
    for op in MICRO[line.name]:
        try:
            values = _operands(op, line)
            values = _narrowed(op, values, line) if line.has_bare_numbers else values
            types = {name: value.expression.type for name, value in values.items()}
            attrs = _attributes(op, line)
            results = _result_types(Signature(op, types, attrs, ()), line)
        except _Mismatch as mismatch:
            best = mismatch if best is None or mismatch.progress > best.progress else best
            continue
        names = line.result_names or ["%_"] * len(results)
        statement = Micro(
            line.span,
            Signature(op, types, attrs, results),
            {name: value.expression for name, value in values.items()},
            [Var(name, kind) for name, kind in zip(names, results)],
            {name: value.span for name, value in values.items()},
        )
        for fault in signature_faults(statement.signature, target):
            if fault.severity == "error":
                raise PtoError(describe(fault, statement))
            statement.signature.warnings.append(fault)
        return statement
    assert best
    raise best.failure
