"""Prints tile types, declarations and the views of tiles."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ptoasm.machine.targets import Target
from ptoasm.machine.tiles import TileType, usual_tile
from ptoasm.program.expressions import Expr, Subview, TileView, apply, index, tile_type
from ptoasm.program.statements import Alloc, Binding
from ptoasm.text.assembly.read.allocation import BINDINGS, valid_sizes
from ptoasm.text.assembly.write.expressions import ExpressionPrinter
from ptoasm.text.assembly.write.inlining import Folding

_BINDING_WORDS = {binding: word for word, binding in BINDINGS.items()}


def braces(items: Iterable[str]) -> str:
    inside = ", ".join(items)
    return f" {{{inside}}}" if inside else ""


class TilePrinter:
    def __init__(self, target: Target, folding: Folding, text: ExpressionPrinter) -> None:
        self._target, self._folding, self._text = target, folding, text

    def declaration(self, allocs: Sequence[Alloc], *, in_place: bool) -> str:
        """What follows the colon, for one tile or those of an array. `in_place` has it made where it stands."""
        first, kind = allocs[0], tile_type(allocs[0].var)
        sizes = [self._folding.resolve(size) for size in valid_sizes(kind, first.rows, first.cols)]
        options = [*self._options(kind, self._usual(kind), sizes), *["alias"] * (first.binding is Binding.SUBVIEW)]
        addresses = [self._folding.resolve(alloc.address) for alloc in allocs if alloc.address]
        place = ""
        if len(addresses) == len(allocs):
            steps = (apply("add", addresses[0], index(n * kind.nbytes)) for n in range(len(allocs)))
            written, in_a_row = (
                [self._text.address(self._folding.resolve(at)) for at in places] for places in (addresses, steps)
            )
            place = written[0] if written == in_a_row else f"[{', '.join(written)}]"
        elif in_place or first.binding is Binding.PINNED:
            place = _BINDING_WORDS[first.binding]
        return f"{kind}{braces(options)}{f' @ {place}' * bool(place)}"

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
        return f"{head} : {kind}{braces([*options, *['valid = [?, ?]'] * inherits])}"

    def _usual(self, kind: TileType) -> TileType:
        return usual_tile(kind.space, kind.dtype, kind.rows, kind.cols, self._target)

    def _options(self, kind: TileType, usual: TileType, sizes: Sequence[Expr]) -> Iterator[str]:
        for key in ("layout", "fractal", "pad", "compact"):
            if getattr(kind, key) != getattr(usual, key):
                yield f"{key} = {getattr(kind, key)}"
        if sizes and (valid := self._text.listed(sizes)) != f"{kind.rows}, {kind.cols}":
            yield f"valid = [{valid}]"
