"""Prints tile types, declarations and the views of tiles."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ptoasm.machine.targets import Target
from ptoasm.machine.tiles import TileType, usual_tile
from ptoasm.program.expressions import Expr, Subview, TileView, apply, index, tile_type
from ptoasm.program.statements import Alloc, Binding
from ptoasm.text.assembly.spelling import BINDINGS, valid_sizes
from ptoasm.text.assembly.write.expressions import ExpressionPrinter
from ptoasm.text.assembly.write.inlining import Inlining

_BINDING_WORDS = {binding: word for word, binding in BINDINGS.items()}


def braces(items: Iterable[str]) -> str:
    inside = ", ".join(items)
    return f" {{{inside}}}" if inside else ""


class TilePrinter:
    """Prints the parts of lines that describe tiles."""

    def __init__(self, target: Target, inlining: Inlining, text: ExpressionPrinter) -> None:
        self._target, self._inlining, self._text = target, inlining, text

    def declaration(self, allocs: Sequence[Alloc], *, in_place: bool) -> str:
        """What follows the colon, for one tile or those of an array.

        With `in_place` the tile is made each time that its line runs, rather than once at the start.
        """
        first, kind = allocs[0], tile_type(allocs[0].var)
        sizes = [self._inlining.resolve(size) for size in valid_sizes(kind, first.rows, first.cols)]
        options = list(self._options(kind, self._usual(kind), sizes))
        if first.binding is Binding.SUBVIEW:
            options.append("alias")
        addresses = [self._inlining.resolve(alloc.address) for alloc in allocs if alloc.address]
        place = ""
        if len(addresses) == len(allocs):
            steps = (apply("add", addresses[0], index(n * kind.nbytes)) for n in range(len(allocs)))
            written, in_a_row = (
                [self._text.address(self._inlining.resolve(at)) for at in places] for places in (addresses, steps)
            )
            place = written[0] if written == in_a_row else f"[{', '.join(written)}]"
        elif in_place or first.binding is Binding.PINNED:
            place = _BINDING_WORDS[first.binding]
        return f"{kind}{braces(options)}" + (f" @ {place}" if place else "")

    def view(self, node: TileView) -> str:
        """What follows the `=` of a `subview` or a `treshape`."""
        parent, kind = node.tile, node.type
        source = tile_type(parent)
        if type(node) is Subview:
            options = self._options(kind, source, node.valid)
            return f"subview {self._text.indexed(parent, node.corner)} : {kind}{braces(options)}"
        same_shape = (kind.rows, kind.cols) == (source.rows, source.cols)
        head = f"{'bitcast' if same_shape and kind.dtype is not source.dtype else 'treshape'} {self._text(parent)}"
        if kind == source and not node.valid:
            return head
        inherits = same_shape and kind.valid_rows is None and not node.valid
        options = self._options(kind, self._usual(kind), () if inherits else node.valid or valid_sizes(kind))
        return f"{head} : {kind}{braces([*options, 'valid = [?, ?]'] if inherits else options)}"

    def _usual(self, kind: TileType) -> TileType:
        return usual_tile(kind.space, kind.dtype, kind.rows, kind.cols, self._target)

    def _options(self, kind: TileType, usual: TileType, sizes: Sequence[Expr]) -> Iterator[str]:
        """The options in which a type differs from the usual one."""
        own, usuals = kind._asdict(), usual._asdict()
        yield from (f"{key} = {own[key]}" for key in ("layout", "fractal", "pad", "compact") if own[key] != usuals[key])
        if sizes and (valid := self._text.listed(sizes)) != f"{kind.rows}, {kind.cols}":
            yield f"valid = [{valid}]"
