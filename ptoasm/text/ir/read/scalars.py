"""Reads PTO IR's scalar arithmetic and control flow."""

from __future__ import annotations

from functools import partial

from ptoasm.isa.scalars import OPERATIONS
from ptoasm.machine.dtypes import BOOL, I64, DType
from ptoasm.machine.targets import CoreKind
from ptoasm.program.expressions import CORE_IDENTITY, Choose, Const, Expr, Identity, Var, apply, scalar_type
from ptoasm.program.statements import For, If, Let, Scope, Stmt, While
from ptoasm.source.diagnostics import error, nearest
from ptoasm.text.ir.read.reader import Handler, Op, assign_all, constant_value
from ptoasm.text.ir.syntax import Operation, regions_of

SIGNED_CASTS = ("index_cast", "extsi", "trunci", "sitofp", "fptosi", "fptoui", "extf", "truncf")
UNSIGNED_CASTS = ("index_castui", "extui", "uitofp")
# In the order of their numbers in the generic form.
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
REAL_PREDICATES = (
    "false",
    "oeq",
    "ogt",
    "oge",
    "olt",
    "ole",
    "one",
    "ord",
    "ueq",
    "ugt",
    "uge",
    "ult",
    "ule",
    "une",
    "uno",
    "true",
)
_OPPOSITES = {"ueq": "one", "ugt": "ole", "uge": "olt", "ult": "oge", "ule": "ogt", "uno": "ord"}


def _constant(op: Op) -> Expr:
    parts = op.parts
    truth = [word == "true" for word in parts.keywords if word in ("true", "false")]
    given = [*parts.literals, *truth, *([parts.attrs["value"]] if "value" in parts.attrs else [])]
    kind = op.result_type() if parts.types or parts.yields or not truth else BOOL
    if not isinstance(kind, DType):
        return op.new_var(kind)
    if len(given) != 1 or not isinstance(given[0], int | float):
        raise op.malformed("one number")
    return Const(
        constant_value(given[0], kind, op.span, is_bits=type(given[0]) is int and "0x" in op.span.text.lower()), kind
    )


def _arithmetic(name: str, real: bool, op: Op) -> Expr:
    args = op.operands(*[DType] * OPERATIONS[name].arity)
    kinds = {scalar_type(arg) for arg in args[name == "select" :]}
    if len(kinds) > 1 or kinds.pop().is_float != real:
        raise error(
            "dtype",
            f"`{op.name}` needs {'floats' if real else 'integers'} of one type, but gets {', '.join(str(arg.type) for arg in args)}",
            op.span,
        )
    return apply(name, *args)


def _select(op: Op) -> Expr:
    condition, first, second = op.operands(int, object, object)
    if first.type != second.type:
        raise error("dtype", "`arith.select` needs two values of one type", op.span)
    return (
        apply("select", condition, first, second) if isinstance(first.type, DType) else Choose(condition, first, second)
    )


def predicate_of(op: Op, predicates: tuple[str, ...]) -> str:
    """The word for a comparison's predicate. The generic form may give its number among `predicates`."""
    given = op.parts.attrs.get("predicate")
    if isinstance(given, int):
        return predicates[given % len(predicates)]
    return str(given or next(iter([*op.parts.keywords, *op.parts.literals]), ""))


def compare(word: str, is_real: bool, op: Op) -> Expr:
    """The comparison of an operation's two operands by a predicate of `arith`."""
    if word not in (predicates := REAL_PREDICATES if is_real else INTEGER_PREDICATES):
        raise error("name", f"`{op.name}` has no predicate `{word}`", op.span, nearest(word, predicates))
    if not is_real:
        return _arithmetic(next(name for name, known in OPERATIONS.items() if known.integer == word), False, op)
    a, b = op.operands(DType, DType)
    if word in ("true", "false"):
        return Const(int(word == "true"), BOOL)
    ordered = _OPPOSITES.get(word, word)
    if ordered == "one":
        result = apply("or", apply("lt", a, b), apply("gt", a, b))
    elif ordered == "ord":
        result = apply("and", apply("eq", a, a), apply("eq", b, b))
    else:
        result = apply(next(name for name, known in OPERATIONS.items() if known.real == ordered), a, b)
    return apply("xor", result, Const(1, BOOL)) if word in _OPPOSITES else result


def _cast(name: str, op: Op) -> Expr:
    (value,), kind = op.operands(object), op.result_type()
    if not isinstance(value.type, DType) or not isinstance(kind, DType):
        if value.type != kind:
            raise error("unsupported", f"ptoasm runs `{op.name}` on scalars only", op.span)
        return value
    if name == "bitcast" and value.type.size != kind.size:
        raise error("dtype", f"{value.type} and {kind} differ in size", op.span)
    converted = apply(name, value, to=kind)
    # As a signed number, true is -1.
    return (
        apply("neg", converted)
        if value.type is BOOL and name == "cast" and not op.name.startswith("builtin.")
        else converted
    )


def _regions(op: Op, least: int) -> list[list[Operation]]:
    regions = regions_of(op.syntax)
    if len(regions) < least:
        raise op.malformed("a region in braces" if least == 1 else "two regions in braces")
    return regions


def _carried(op: Op, names: list[str], initial: list[Expr]) -> list[Var]:
    carried = [Var(name, value.type) for name, value in zip(names, initial)]
    op.reader.body += [Let(op.span, var, value) for var, value in zip(carried, initial)]
    return carried


def _for(op: Op) -> list[Var]:
    names, generic = op.parts.values, op.syntax.is_generic
    if len(names) < 4 - generic or (not generic and len(names) % 2):
        raise op.malformed("`%i = %from to %to step %step`")
    start, stop, step = map(op.integer, names[:3] if generic else names[1:4])
    if type(step) is Const and step.value < 0:
        message = "`scf.for` only counts up, so `ptoas` refuses a negative step"
        raise error("value", message, op.span, "count the trips upwards, and compute the index from them")
    initial = [op.value(name) for name in (names[3:] if generic else names[5::2])]
    carried = _carried(op, ["%_"] * len(initial) if generic else names[4::2], initial)
    counter = Var(names[0], start.type)
    parameters: list[Expr] = [counter, *carried]
    body, results = op.reader.region(
        _regions(op, 1)[0], parameters if generic else {var.name: var for var in (counter, *carried)}, op.span
    )
    op.emit(For(op.span, counter, start, stop, step, body + assign_all(op.span, carried, results)))
    return carried


def _if(op: Op) -> list[Var]:
    (condition,) = op.operands(int)
    results = [
        Var(name, op.reader.type(text, op.span)) for name, text in zip(op.syntax.result_names(), op.parts.yields)
    ]
    branches: list[list[Stmt]] = []
    for region in (*_regions(op, 2 if results else 1), [])[:2]:
        body, values = op.reader.region(region, {}, op.span)
        branches.append(body + assign_all(op.span, results, values if results else []))
    op.emit(If(op.span, condition, *branches))
    return results


def _while(op: Op) -> list[Var]:
    names, generic = op.parts.values, op.syntax.is_generic
    before, after = _regions(op, 2)[:2]
    initial = [op.value(name) for name in (names if generic else names[1::2])]
    carried = _carried(op, names if generic else names[::2], initial)
    head, passed = op.reader.region(before, list(carried) if generic else {var.name: var for var in carried}, op.span)
    if not passed or passed[0].type is not BOOL:
        raise op.malformed("an `scf.condition` at the end of its first region")
    results = [Var("%_", value.type) for value in passed[1:]]
    body, again = op.reader.region(after, list(results), op.span)
    op.emit(
        While(
            op.span,
            head + assign_all(op.span, results, passed[1:]),
            passed[0],
            body + assign_all(op.span, carried, again),
        )
    )
    return results


def _scope(core: CoreKind | None, op: Op) -> list[Expr]:
    reader = op.reader
    outer, reader.core = reader.core, core or reader.core
    try:
        body, results = reader.region(_regions(op, 1)[0], {}, op.span)
    finally:
        reader.core = outer
    op.emit(Scope(op.span, op.name.removeprefix("pto."), body, core))
    return results


def _vector_scope(op: Op) -> None:
    """A `strict_vecscope` gives the values that it uses new names."""
    captured = op.operands(more=object)
    copies: list[Expr] = [*_carried(op, ["%_"] * len(captured), captured)]
    scope = Scope(op.span, "vecscope", op.reader.region(_regions(op, 1)[0], copies or {}, op.span)[0])
    scope.is_vector_scope = True
    op.emit(scope)


def _call(op: Op) -> list[Expr]:
    functions = op.reader.module.functions
    name = str(op.parts.attrs.get("callee") or next(iter(op.parts.literals), ""))
    if name not in functions:
        raise error("name", f"there is no function `{name}`", op.span, nearest(name, functions))
    return op.reader.inline(functions[name], op.operands(more=object), op.span)


def _identity(name: str, op: Op) -> Expr:
    return Identity(name, I64)


HANDLERS: dict[str, Handler] = {
    **{
        known.integer: partial(_arithmetic, name, False)
        for name, known in OPERATIONS.items()
        if known.integer and not known.compares
    },
    **{
        known.real: partial(_arithmetic, name, True)
        for name, known in OPERATIONS.items()
        if known.real and not known.compares
    },
    **{f"arith.{name}": partial(_cast, "cast") for name in SIGNED_CASTS},
    **{f"arith.{name}": partial(_cast, "castu") for name in UNSIGNED_CASTS},
    **{f"pto.get_{name}": partial(_identity, name) for name in CORE_IDENTITY},
    "arith.bitcast": partial(_cast, "bitcast"),
    "builtin.unrealized_conversion_cast": partial(_cast, "cast"),
    "arith.constant": _constant,
    "arith.select": _select,
    "arith.cmpi": lambda op: compare(predicate_of(op, INTEGER_PREDICATES), False, op),
    "arith.cmpf": lambda op: compare(predicate_of(op, REAL_PREDICATES), True, op),
    "scf.for": _for,
    "scf.if": _if,
    "scf.while": _while,
    "scf.execute_region": partial(_scope, None),
    "pto.section.cube": partial(_scope, CoreKind.CUBE),
    "pto.section.vector": partial(_scope, CoreKind.VECTOR),
    "pto.vecscope": _vector_scope,
    "pto.strict_vecscope": _vector_scope,
    "func.call": _call,
    "call": _call,
}
