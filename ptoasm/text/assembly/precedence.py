"""Arranges a row of operands and operators as a tree."""

from __future__ import annotations

from typing import Any

from lark import Token, Tree, UnexpectedToken

# From the loosest binding to the tightest.
LEVELS = ("or", "and", "not", "== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* / %")
_LEVEL = {symbol: level for level, symbols in enumerate(LEVELS) for symbol in symbols.split()}
_NOT, _COMPARISON = _LEVEL["not"], _LEVEL["=="]


class _Misplaced(UnexpectedToken):
    """The error for a second comparison in a row, or a `not` that needs parentheses. It lists no expected tokens."""

    def __init__(self, token: Token) -> None:
        super().__init__(token, set())  # type: ignore[no-untyped-call]

    @property
    def accepts(self) -> set[str]:
        return set()


class ExpressionBuilder:
    """Builds the tree of an expression that has operators. Lark calls it while it parses."""

    @staticmethod
    def expression(row: list[Any]) -> Any:
        operands: list[Any] = []
        pending: list[Token] = []
        for item in row:
            if not isinstance(item, Token):
                operands.append(item)
                continue
            level = _LEVEL[item]
            while pending and level != _NOT and _LEVEL[pending[-1]] >= level:
                if _LEVEL[pending[-1]] == level == _COMPARISON:
                    raise _Misplaced(item)
                _apply(pending.pop(), operands)
            if level == _NOT and pending and _LEVEL[pending[-1]] > level:
                raise _Misplaced(item)
            pending.append(item)
        while pending:
            _apply(pending.pop(), operands)
        return operands[0]


def _apply(operator: Token, operands: list[Any]) -> None:
    level, last = _LEVEL[operator], operands.pop()
    if level == _NOT:
        node = Tree("unary", [operator, last])
        start = operator.start_pos
    else:
        first = operands.pop()
        node = Tree("logical" if level < _NOT else "binary", [first, operator, last])
        # An operand's container takes in its parentheses.
        start = getattr(first.meta, "container_start_pos", first.meta.start_pos)
    end = getattr(last.meta, "container_end_pos", last.meta.end_pos)
    node.meta.start_pos, node.meta.end_pos = start or 0, end
    operands.append(node)
