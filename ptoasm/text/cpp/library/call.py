"""The arguments of a call to a function that our header only declares."""

from __future__ import annotations

import ast
from typing import Any

from ptoasm.isa.effects.entry import EffectEntry
from ptoasm.machine.dtypes import INDEX
from ptoasm.machine.targets import Pipe
from ptoasm.program.expressions import Const, Expr
from ptoasm.program.statements import Effect
from ptoasm.source.diagnostics import error
from ptoasm.text.cpp.clang.tree import Node
from ptoasm.text.cpp.evaluate import tiles
from ptoasm.text.cpp.evaluate.arithmetic import cast, number
from ptoasm.text.cpp.evaluate.evaluator import Evaluator
from ptoasm.text.cpp.evaluate.places import as_place, load
from ptoasm.text.cpp.evaluate.values import Place, Pointer
from ptoasm.text.cpp.library.header import PIPES


class Call:
    """A call whose arguments have been evaluated."""

    def __init__(self, ev: Evaluator, node: Node) -> None:
        self.ev, self.node = ev, node
        self.values = [ev.value(argument) for argument in node.arguments if argument.span or ev.in_library]

    def number(self, position: int) -> Expr:
        return number(self.ev, load(self.ev, self.values[position]))

    def integer(self, position: int) -> Expr:
        return cast(self.number(position), INDEX)

    def place(self, position: int) -> Place:
        return as_place(self.ev, self.values[position])

    def tile(self, position: int) -> Expr:
        return tiles.tile_of(self.ev, self.values[position])

    def constant(self, position: int, what: str) -> Any:
        if type(found := self.number(position)) is not Const:
            raise self.ev.unsupported(f"ptoasm needs {what} to be a constant")
        return found.value

    def pipe(self, position: int) -> Pipe:
        if (chosen := self.constant(position, "a pipe")) not in PIPES:
            raise error("flag", f"there is no pipe {chosen}", self.ev.span)
        return PIPES[chosen]

    def text(self, position: int) -> str:
        pointer = load(self.ev, self.values[position])
        if not isinstance(pointer, Pointer) or not isinstance(pointer.root, str):
            raise self.ev.unsupported("ptoasm needs this text to be a literal")
        return str(ast.literal_eval(f"b{pointer.root[pointer.root.index(chr(34)) :]}").decode(errors="replace"))

    def effect(self, op: EffectEntry, **parts: Any) -> None:
        effect = Effect(self.ev.span, op, **parts)
        if fault := op.refusal(effect.attrs):
            raise error(fault.code, fault.message, effect.span, fault.help)
        self.ev.builder.emit(effect)
