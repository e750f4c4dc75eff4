"""Random kernels of one instruction: each is an entry's example, with its types, shapes and layouts changed step by step."""

from typing import NamedTuple

from support.kernels import kernel, source

from ptoasm import PtoError
from ptoasm.api.assemble import assemble
from ptoasm.api.kernel import Options
from ptoasm.isa import TABLE
from ptoasm.isa.entry import Instruction, Role
from ptoasm.isa.examples import example_of
from ptoasm.machine.dtypes import ELEMENT_TYPES, I32
from ptoasm.machine.targets import Space, Target
from ptoasm.machine.tiles import Layout, Pad, usual_tile
from ptoasm.program.statements import Instr
from ptoasm.program.traversal import walk

FORMS = [form for forms in TABLE.values() for form in forms if form.in_ir and not form.name.endswith("_scalar")]
SIDES = (1, 2, 8, 16, 24, 32, 40, 64, 96, 128, 256)


class Case(NamedTuple):
    """`tiles` and `views` hold the operands in memory, `numbers` the others. Those in `inside` are parts of larger tiles."""

    form: Instruction
    target: Target
    tiles: dict
    views: dict
    numbers: dict
    attrs: dict
    inside: frozenset = frozenset()
    # The tiles whose valid region is known only at run time, and the source that is also the destination.
    computed: frozenset = frozenset()
    in_place: str | None = None

    @property
    def text(self):
        lines = [f".arch {self.target}", ".arg zero : i32 = 0"]
        lines += [self._view(name, *view) for name, view in self.views.items()]
        lines += [self._tile(name, kind) for name, kind in self.tiles.items()]
        lines += [
            f"set_validshape %{name}, {kind.valid_rows} - zero, {kind.valid_cols} - zero"
            for name, kind in self.tiles.items()
            if name in self.computed
        ]
        words = {**{name: f"%{name}" for name in (*self.tiles, *self.views)}, **self.numbers}
        words.update({"acc": "%dst"} if self.form.name.endswith(".acc") else {})
        words.update({self.in_place: "%dst"} if self.in_place in self.tiles else {})
        given = [operand for operand in self.form.operands if operand.name in words]
        results = [words[o.name] for o in given if o.is_destination and not o.is_global]
        listed = [o for o in given if not o.is_destination] + [o for o in given if o.is_destination and o.is_global]
        sources = [str(words[operand.name]) for operand in listed]
        attrs = ", ".join(f"{name} = {str(value).lower()}" for name, value in self.attrs.items())
        left = ", ".join(results or ["value"] * self.form.returns_scalar)
        lines.append(f"{left and left + ' = '}{self.form.name} {', '.join(sources)} {attrs and '{' + attrs + '}'}")
        return "\n".join(lines) + "\n"

    def _view(self, name, dtype, layout):
        data = self.tiles.get("dst") or self.tiles.get("src")
        rows, cols = (data.valid_rows, data.valid_cols) if data else (8, 64)
        if self.form.name in ("mgather", "mscatter"):
            rows, cols = {"indices": (1, rows) if self.attrs.get("coalesce") == "row" else (rows, cols)}.get(
                name, (256, cols)
            )
        return f".arg %{name} : inout {dtype}[{rows}, {cols}] {layout}"

    def _tile(self, name, kind):
        options = f"layout = {kind.layout}, fractal = {kind.fractal}, pad = {kind.pad}, compact = {kind.compact}"
        valid = f"{{{options}, valid = [{kind.valid_rows}, {kind.valid_cols}]}}"
        if name not in self.inside:
            return f".tile %{name} : {kind} {valid}"
        larger = kind._replace(rows=2 * kind.rows, cols=kind.cols * (1 if kind.cols == 1 else 2))
        return f".tile %{name}_all : {larger} {{{options}}}\n%{name} = subview %{name}_all[0, 0] : {kind} {valid}"


def example_case(form, target):
    """The operands and attributes that the entry's example gives it."""
    statement = next(s for s in walk(kernel(example_of(form)).program.body) if type(s) is Instr and s.op is form)
    attrs = {attr.name: attr.default for attr in form.attrs if form.name == "tmov" and attr.name == "grpAxis"}
    case = Case(form, target, {}, {}, {}, {**attrs, **dict(statement.attrs)})
    for name, value in statement.operands.items():
        operand, kind = form.operand(name), value.type
        if operand.is_global:
            case.views[name] = (kind.dtype, "")
        elif not operand.is_memory:
            case.numbers[name] = getattr(value, "value", 1)
        elif name != "acc" and (operand.role is not Role.TMP or not operand.optional):
            kind = kind._replace(valid_rows=kind.valid_rows or kind.rows, valid_cols=kind.valid_cols or kind.cols)
            case.tiles[name] = _on(kind, Space.LEFT, target) if kind.space is Space.LEFT else kind
    if form.name == "tci":
        case.tiles["dst"] = case.tiles["dst"]._replace(dtype=I32)
    return case


def _on(kind, space, target):
    return usual_tile(space, kind.dtype, kind.rows, kind.cols, target)._replace(
        valid_rows=kind.valid_rows, valid_cols=kind.valid_cols
    )


def _some(case, rng):
    """One tile's name, or all of them, or all but one."""
    names = list(case.tiles)
    return rng.choice([names, rng.sample(names, min(len(names), 1)), rng.sample(names, max(len(names) - 1, 0))])


def _change(case, names, change):
    return case._replace(tiles={name: change(kind) if name in names else kind for name, kind in case.tiles.items()})


def _retype(case, rng):
    old = rng.choice([kind.dtype for kind in case.tiles.values()] + [dtype for dtype, _ in case.views.values()])
    new = rng.choice(rng.choice([case.form.dtypes[case.target], ELEMENT_TYPES]))
    views = {
        name: (new if dtype is old and rng.random() < 0.9 else dtype, layout)
        for name, (dtype, layout) in case.views.items()
    }
    return _change(
        case._replace(views=views),
        _some(case, rng),
        lambda kind: kind._replace(dtype=new) if kind.dtype is old else kind,
    )


def _resize(case, rng):
    """Replaces a size wherever it stands: in shapes and valid regions, or in only one of the two."""
    shape, valid = ("rows", "cols"), ("valid_rows", "valid_cols")
    fields = rng.choice([shape + valid, shape, valid])[rng.choice([slice(None), slice(0, None, 2), slice(1, None, 2)])]
    old = getattr(rng.choice(list(case.tiles.values())), rng.choice(fields))
    new = rng.choice([rng.choice(SIDES), 2 * old, max(old // 2, 1), max(old - 1, 1)])

    def change(kind):
        kind = kind._replace(**{field: new for field in fields if getattr(kind, field) == old})
        return kind._replace(valid_rows=min(kind.valid_rows, kind.rows), valid_cols=min(kind.valid_cols, kind.cols))

    return _change(case, _some(case, rng), change)


def _relayout(case, rng):
    field, values = rng.choice(
        [("layout", list(Layout))] * 3 + [("pad", list(Pad)), ("compact", (0, 1, 2)), ("fractal", (512, 1024))]
    )
    value = rng.choice(values)
    views = {name: (dtype, rng.choice(["", "dn"])) for name, (dtype, _) in case.views.items()}
    return _change(case._replace(views=views), _some(case, rng), lambda kind: kind._replace(**{field: value}))


def _move(case, rng):
    name = rng.choice(list(case.tiles))
    return _change(case, [name], lambda kind: _on(kind, rng.choice(case.form.operand(name).spaces), case.target))


def _nest(case, rng):
    return case._replace(inside=frozenset(_some(case, rng)) - case.inside)


def _compute_valid(case, rng):
    return case._replace(computed=frozenset(_some(case, rng)) - case.computed)


def _work_in_place(case, rng):
    return case._replace(in_place=rng.choice(list(case.tiles)) if "dst" in case.tiles else None)


def _set_attribute(case, rng):
    attr = rng.choice(case.form.attrs)
    values = attr.choices or ((True, False) if isinstance(attr.default, bool) else (0, 1, 2, 7))
    return case._replace(attrs={**case.attrs, attr.name: rng.choice(values)})


def _set_number(case, rng):
    return case._replace(numbers={**case.numbers, rng.choice(list(case.numbers)): rng.choice((0, 1, 16, 64))})


def _toggle_operand(case, rng):
    operand = rng.choice([operand for operand in case.form.operands if operand.optional])
    name, model = operand.name, rng.choice(list(case.tiles.values()))
    if name in (*case.tiles, *case.views, *case.numbers):
        kept = ({key: value for key, value in held.items() if key != name} for held in case[2:5])
        return Case(*case[:2], *kept, *case[5:])
    if operand.is_global:
        return case._replace(views={**case.views, name: (model.dtype, "")})
    if not operand.is_memory:
        return case._replace(numbers={**case.numbers, name: rng.choice((1, 0.5))})
    dtype = rng.choice(
        operand.own_type
        if isinstance(operand.own_type, tuple)
        else (model.dtype, model.dtype, I32, *rng.sample(ELEMENT_TYPES, 1))
    )
    shape = rng.choice([(model.rows, model.cols), (1, model.cols), (1, 1024), (model.rows, 256)])
    return case._replace(tiles={**case.tiles, name: usual_tile(rng.choice(operand.spaces), dtype, *shape, case.target)})


def changed(case, rng):
    """The case after one to three random steps."""
    for _ in range(rng.choice((1, 1, 2, 3))):
        steps = (
            [_retype, _retype, *[_resize] * 4, _relayout, _nest, _compute_valid, _work_in_place]
            if case.tiles
            else [_retype]
        )
        steps += [_move] * 2 * any(len(case.form.operand(name).spaces) > 1 for name in case.tiles)
        steps += [_set_attribute] * bool(case.form.attrs) + [_set_number] * bool(case.numbers)
        steps += [_toggle_operand] * any(operand.optional for operand in case.form.operands)
        case = rng.choice(steps)(case, rng)
    return case


def assemble_case(case, name):
    """The result of `asm`, or None if it finds an error. Reads of unwritten tiles must be excused by the caller."""
    try:
        return assemble(source(f".kernel {name}\n{case.text}"), Options())
    except PtoError:
        return None
