"""Interval arithmetic: the range of a scalar operation's exact result, given the ranges of its integer operands."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

# The least value and the greatest. An end is an integer, or infinite where there is none.
Range = tuple[float, float]
RangeRule = Callable[..., Range]
ANY: Range = (-inf, inf)


def unknown(*operands: Range) -> Range:
    return ANY


def same(a: Range) -> Range:
    return a


def total(a: Range, b: Range) -> Range:
    return a[0] + b[0], a[1] + b[1]


def difference(a: Range, b: Range) -> Range:
    return a[0] - b[1], a[1] - b[0]


def product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def quotient(divide: Callable[[int, int], int]) -> RangeRule:
    """The rule for a division that rounds as `divide` does."""

    def rule(a: Range, b: Range) -> Range:
        if b[0] < 0:
            return ANY
        if b[0] == 0 or inf in map(abs, (*a, *b)):
            return min(a[0], 0), max(a[1], 0)
        corners = [divide(int(x), int(y)) for x in a for y in b]
        return min(corners), max(corners)

    return rule


def remainder(a: Range, b: Range) -> Range:
    """A remainder has the sign of the dividend."""
    most = max(abs(b[0]), abs(b[1]), 1) - 1
    return -most if a[0] < 0 else 0, most


def shifted_left(a: Range, b: Range) -> Range:
    return (a[0] * 2 ** b[0], a[1] * 2 ** b[1]) if min(a[0], b[0]) >= 0 and b[1] < 32 else ANY


def shifted_right(a: Range, b: Range) -> Range:
    return min(a[0], 0), max(a[1], 0)


def common_bits(a: Range, b: Range) -> Range:
    """The rule for `and`, which cannot exceed an operand that is not negative."""
    highs = [high for low, high in (a, b) if low >= 0]
    return (0, min(highs)) if highs else any_bits(a, b)


def any_bits(a: Range, b: Range) -> Range:
    """The rule for a bitwise operation, whose result needs no more bits than its operands."""
    low, high = min(a[0], b[0]), max(a[1], b[1])
    if (reach := max(high, -low - 1)) == inf:
        return 0 if low >= 0 else -inf, inf
    limit = 1 << int(reach).bit_length()
    return 0 if low >= 0 else -limit, limit - 1


def least(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), min(a[1], b[1])


def greatest(a: Range, b: Range) -> Range:
    return max(a[0], b[0]), max(a[1], b[1])


def either(condition: Range, a: Range, b: Range) -> Range:
    return min(a[0], b[0]), max(a[1], b[1])
