"""Finds what a kernel's buffers are for when it runs on several devices."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Protocol

from ptoasm.isa.effects.entry import Reach
from ptoasm.isa.effects.signals import HALVES_MODE, SET_SIGNAL, WAIT_SIGNAL
from ptoasm.isa.tiles.scalar import LOAD, STORE
from ptoasm.machine.dtypes import I64, UI64
from ptoasm.machine.windows import RANK_WORD
from ptoasm.program.expressions import RANK_IDENTITY, AddPointer, Apply, At, Const, Expr, Identity, Peer, Var
from ptoasm.program.kernel import Program
from ptoasm.program.statements import Effect, Instr, Let, Stmt
from ptoasm.program.traversal import effects, subexpressions, variables


class Dependences(Protocol):
    """What `RankUse` needs of the `Flow` that holds it."""

    program: Program
    statements: list[Stmt]
    bits: dict[Var, int]

    @property
    def written_buffers(self) -> set[Var]: ...
    @property
    def makers(self) -> dict[Var, Stmt]: ...
    @property
    def effects(self) -> list[Effect]: ...
    def roots(self, expression: Expr) -> set[Var]: ...
    def origins(self, expressions: Iterable[Expr]) -> int: ...
    def global_operands(self) -> list[tuple[Instr, str]]: ...


class RankUse:
    """How a program uses ranks. It is cheap to ask `is_linked` of one that does not."""

    def __init__(self, flow: Dependences) -> None:
        self.flow = flow
        self.program = flow.program
        self.effects = [effect for effect in flow.effects if effect.op.reach is Reach.RANKS]

    @cached_property
    def is_linked(self) -> bool:
        """Whether its cores must be walked together, with the order between all of them followed."""
        signals = effects(self.flow.effects, SET_SIGNAL, WAIT_SIGNAL)
        return self.has_ranks or any(signal.attrs["mode"] != HALVES_MODE for signal in signals)

    @cached_property
    def has_ranks(self) -> bool:
        program = self.program
        return bool(program.ranks or self.effects or self.contexts or any(a.shared for a in program.arguments))

    @cached_property
    def contexts(self) -> list[Var]:
        """The arguments that point to a context: the rank's word is loaded from them, and they lead to peers."""
        words = [a for a in self.program.arguments if a.is_buffer and a.dtype in (I64, UI64)]
        if not words:
            return []
        flow, found = self.flow, []
        places = [s.operands["src"] for s in flow.statements if type(s) is Instr and s.op is LOAD]
        for argument in words:
            loaded = [place for place in places if type(place) is At and flow.roots(place) == {argument.var}]
            reads_rank = any(self._constant(place.indices[-1]) == RANK_WORD for place in loaded)
            is_meant = bool(self.program.ranks or self.effects)
            if argument.var not in flow.written_buffers and (
                argument.launcher == "context"
                or (reads_rank and is_meant)
                or ((reads_rank or is_meant) and self._gives_distances(argument.var, loaded, by_itself=not is_meant))
            ):
                found.append(argument.var)
        return found

    def _constant(self, value: Expr) -> object:
        maker = self.flow.makers.get(value) if type(value) is Var else None
        if type(maker) is Let:
            return self._constant(maker.value)
        return value.value if type(value) is Const else None

    def _gives_distances(self, context: Var, loaded: list[At], *, by_itself: bool) -> bool:
        """Whether a quotient of its words moves a pointer. `by_itself` asks that its own words choose among them."""
        flow, bit = self.flow, self.flow.bits[context]
        divided = (node for node in self._nodes if type(node) is Apply and node.op.divides)
        return (
            (not by_itself or any(flow.origins(place.indices) & bit for place in loaded))
            and any(flow.origins(node.args[:1]) & bit for node in divided)
            and any(type(node) is AddPointer and flow.origins([node.count]) & bit for node in self._nodes)
        )

    @cached_property
    def _nodes(self) -> list[Expr]:
        return [node for statement in self.flow.statements for node in subexpressions(statement.inputs())]

    @cached_property
    def used_variables(self) -> set[Var]:
        """The variables that lead to anything but other variables."""
        acting = {statement for statement in self.flow.statements if type(statement) is not Let}
        used = set(variables(value for statement in acting for value in statement.inputs()))
        lets = [statement for statement in self.flow.statements if type(statement) is Let]
        while more := set(variables(let.value for let in lets if let.var in used)) - used:
            used |= more
        return used

    @cached_property
    def names_rank(self) -> bool:
        """Whether it has an expression for which `asm` must add a context."""
        return any(type(n) is Peer or (type(n) is Identity and n.word in RANK_IDENTITY) for n in self._nodes)

    @cached_property
    def signals(self) -> set[Var]:
        """The buffers that are notified or waited on."""
        cells = (effect.operands["cells"] for effect in self.effects if "cells" in effect.operands)
        return set().union(*map(self.flow.roots, cells))

    @cached_property
    def windows(self) -> set[Var]:
        """The buffers that lie in each rank's window: signals, and those that are shared or reached on a peer."""
        flow = self.flow
        far = sum(flow.bits[var] for var in self.contexts)
        moved = (node for node in self._nodes if type(node) is AddPointer and flow.origins([node.count]) & far)
        shared = {argument.var for argument in self.program.arguments if argument.shared}
        return self.signals.union(shared, *map(flow.roots, moved))

    @cached_property
    def stores_tiles_to_signals(self) -> bool:
        """Whether a signal may get a value that only a run with tile data knows."""
        flow = self.flow
        stored = [s.operands[n] for s, n in flow.global_operands() if s.op is not STORE and s.op.operand(n).writes]
        stored += [v for e in self.effects if "cells" not in e.operands for v in e.used_globally(written=True)]
        return any(flow.roots(value) & self.signals for value in stored)
