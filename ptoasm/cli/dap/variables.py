"""What an editor shows of a core: scalars, tiles and tensors as a tree whose leaves are elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ptoasm.cli.dap.messages import Message
from ptoasm.debug.expressions import Expression
from ptoasm.debug.names import Names, Stored
from ptoasm.engine.values import TileRef
from ptoasm.source.diagnostics import PtoError, usage_error
from ptoasm.view import state, values
from ptoasm.view.debug import DebugView, element_text

# An editor asks for the children of a long array in pages. One that does not gets this many.
MOST_CHILDREN = 1024
ROW_WIDTH = 80
Children = Callable[[slice], list[Message]]


class Variables:
    """Numbers what can be expanded. The numbers hold until the kernel moves."""

    def __init__(self) -> None:
        self._children: list[Children] = []

    def _number(self, children: Children) -> int:
        self._children.append(children)
        return len(self._children)

    def children(self, number: int, start: int = 0, count: int = 0) -> list[Message]:
        if not 0 < number <= len(self._children):
            raise usage_error("value", "the kernel has moved since that was shown")
        return self._children[number - 1](slice(start, start + (count or MOST_CHILDREN)))

    def scopes(self, names: Names) -> list[Message]:
        visible, program = names.visible(), names.program
        tensors = [argument.name for argument in program.arguments if argument.is_buffer]
        tiles = [name for name, content in visible.items() if type(content) is TileRef]
        scalars = [name for name in visible if name not in tiles and name.removeprefix("%") not in tensors]
        groups = {"Scalars": scalars, "Tiles": tiles, "Tensors": tensors, "Constants": list(program.constants)}
        return [
            {"name": title, "variablesReference": self._group(names, listed), "expensive": title == "Tensors"}
            for title, listed in groups.items()
            if listed
        ]

    def _group(self, names: Names, listed: list[str]) -> int:
        return self._number(lambda page: [self._named(names, name) for name in listed[page]])

    def _named(self, names: Names, name: str) -> Message:
        text = f"%{name}" if name[0].isdigit() else name
        try:
            return {"name": name, **self.described(names, text, Expression(text).value(names))}
        except PtoError as failure:
            return {"name": name, "value": failure.diagnostics[0].message, "variablesReference": 0}

    def described(self, names: Names, text: str | None, value: Any) -> Message:
        """The fields that describe a value. `text` is an expression for it, if there is one."""
        named = {"evaluateName": text} if text else {}
        if isinstance(value, list):
            items = self._group(names, [f"{text}[{index}]" for index in range(len(value))])
            return named | {"value": f"array of {len(value)}", "variablesReference": items}
        if not isinstance(value, Stored | np.ndarray):
            return named | {"value": element_text(value), "variablesReference": 0}
        if isinstance(value, np.ndarray):
            array = value.view(np.uint8) if value.dtype == bool else value
            return self._array(None, array, map(range, array.shape), state.type_text("", array.shape))
        if value.is_element:
            return self._array(text, value.values.reshape(()), (), "")
        is_whole = text is not None and not value.cut
        shown = self._array(text if is_whole else None, value.values, value.positions, DebugView.kind(value))
        return shown | named

    def _array(self, text: str | None, array: Any, positions: Iterable[range], kind: str) -> Message:
        named = {"evaluateName": text} if text else {}
        if not array.ndim:
            return named | {"value": element_text(values.numbers(array).item(), array.dtype), "variablesReference": 0}
        outer, *inner = positions

        def children(page: slice) -> list[Message]:
            return [
                {"name": f"[{index}]", **self._array(text and f"{text}[{index}]", array[row, ...], inner, "")}
                for row, index in zip(range(len(array))[page], outer[page])
            ]

        summary = f"{kind}  {values.summary_text(array)}" if kind or inner else values.corner(array, ROW_WIDTH)
        fields = {"value": summary.strip(), "type": kind, "indexedVariables": len(array)}
        return named | fields | {"variablesReference": self._number(children)}
