"""Prints arguments, and the pointers and views that are made of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ptoasm.analysis.dependence import Flow
from ptoasm.machine.tiles import Layout, TileType
from ptoasm.program.expressions import AddPointer, At, Const, Expr, Length, MakeView, Var, index, usual_strides
from ptoasm.program.kernel import Argument
from ptoasm.program.statements import Instr, Let
from ptoasm.text.assembly.write.expressions import ExpressionPrinter
from ptoasm.text.assembly.write.inlining import Inlining


class TensorPrinter:
    """Prints the `.arg` and `.view` lines."""

    def __init__(self, flow: Flow, inlining: Inlining, text: ExpressionPrinter) -> None:
        self._flow, self._inlining, self._text = flow, inlining, text
        self._arguments: dict[Expr, Argument] = {argument.var: argument for argument in flow.program.arguments}
        # The arguments with a shape that are also used as plain pointers, and the view that stands for each pointer.
        self._flat: dict[Expr, Var] = {}
        self._column_wise: set[Var] = set()
        for statement in flow.statements:
            if type(statement) is Instr and any(
                isinstance(value.type, TileType) and value.type.layout is Layout.DN for value in statement.inputs()
            ):
                self._column_wise.update(*map(flow.roots, statement.inputs()))

    def arguments(self) -> Iterator[str]:
        """The lines of the arguments. Ask for them last, since the statements decide which pointers need a view."""
        names = self._text.names
        width = min(max((len(names[var]) for var in self._arguments if type(var) is Var), default=0), 12)
        for argument in self._arguments.values():
            kind = self._buffer(argument) if argument.is_buffer else self._scalar(argument)
            yield f".arg {names[argument.var]:{width}} : {kind}"
        for pointer, flat in self._flat.items():
            yield f".view {names[flat]} : {self._arguments[pointer].dtype}[?] = {self._text(pointer)}"

    def _buffer(self, argument: Argument) -> str:
        uses = (("in", self._flow.read_buffers), ("out", self._flow.written_buffers))
        use = "".join(word for word, buffers in uses if argument.var in buffers)
        direction = argument.direction or use or ("in" if argument.shape else "")
        shape = ", ".join(map(str, argument.shape or "?"))
        return f"{direction} {argument.dtype}[{shape}]{' dn' if argument.transposed else ''}{' shared' if argument.shared else ''}".lstrip()

    def _scalar(self, argument: Argument) -> str:
        default = None if argument.default is None else self._text.number(argument.default, argument.dtype)
        value = argument.launcher or default
        return f"{argument.dtype} = {value}" if value else str(argument.dtype)

    def with_flat_pointer(self, value: Expr) -> Expr:
        """A pointer, or an element of one, in a form that has one dimension and no end."""
        if type(value) is At:
            base = value.base
            is_list = base in self._arguments and len(self._arguments[base].shape or ()) == 1
            return value if is_list else At(self.with_flat_pointer(base), value.indices)
        if value not in self._arguments or not self._arguments[value].shape:
            return value
        if value not in self._flat:
            names = self._text.names
            self._flat[value] = flat = Var(f"{self._arguments[value].name}_flat", value.type)
            core, names.core = names.core, None
            names[flat] = names[flat]
            names.core = core
        return self._flat[value]

    def view(self, let: Let, node: AddPointer | MakeView) -> str | None:
        """The line for a new pointer or view; none for a view that is just its argument."""
        text, pointer = self._text, node if isinstance(node, AddPointer) else node.pointer
        base, offset = (pointer.pointer, pointer.count) if type(pointer) is AddPointer else (pointer, index(0))
        over = text(base) + ("" if type(offset) is Const and not offset.value else f" offset {text(offset)}")
        if isinstance(node, AddPointer):
            return f".view {text(let.var)} : {node.type.dtype}[?] = {over}"
        rank, sizes, strides = node.type.rank, node.sizes, node.strides
        layout = self._stated_layout(let, node, strides)
        usual = map(self._inlining.resolve, usual_strides(list(sizes), layout == "dn" and rank > 1))
        steps = "" if (listed := text.listed(strides)) == text.listed(usual) else f" strides [{listed}]"
        if not steps and self._inlining.is_fixed(let.var) and self._is_argument(pointer, sizes, layout):
            text.names[let.var] = text(pointer)
            return None
        kind = f"{node.type.dtype}[{text.listed(sizes)}] {layout or ''}".rstrip()
        return f".view {text(let.var)} : {kind} = {over}{steps}"

    def _stated_layout(self, let: Let, node: MakeView, strides: Sequence[Expr]) -> str | None:
        """The layout, unless it is `nd` and would be taken for that anyway."""
        is_plain = type(strides[-1]) is Const and strides[-1].value == 1
        is_ambiguous = len(strides) > 2 and self._flow.roots(let.var) & self._column_wise
        return None if node.layout == "nd" and is_plain and not is_ambiguous else node.layout

    def _is_argument(self, pointer: Expr, sizes: Sequence[Expr], layout: str | None) -> bool:
        argument = self._arguments.get(pointer)
        if argument is None or layout != ("dn" if argument.transposed else None):
            return False
        known = tuple(size.value if type(size) is Const else type(size) for size in sizes)
        return known == (argument.shape or (Length,))
