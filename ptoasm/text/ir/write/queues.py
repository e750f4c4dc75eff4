"""Writes one core's end of the queues between a cube and its vector cores."""

from __future__ import annotations

from ptoasm.analysis.queues import QueueFacts
from ptoasm.isa.effects.entry import EffectEntry
from ptoasm.isa.effects.queues import CLAIM, FREE, INIT_QUEUE, POP, PUSH, SET_QUANT, WAYS
from ptoasm.isa.effects.slots import CONVERSIONS, SCALED_CONVERSIONS
from ptoasm.machine.dtypes import F32, I32
from ptoasm.machine.targets import CoreKind, Space
from ptoasm.machine.tiles import Layout, TileType
from ptoasm.program.expressions import Expr, name_of, tile_type
from ptoasm.program.statements import Effect
from ptoasm.program.traversal import effects
from ptoasm.text.ir.write.builder import Piece, Value
from ptoasm.text.ir.write.memory import IrPointer, IrTensor, IrTile, IrView
from ptoasm.text.ir.write.variables import FunctionBuilder

# Each direction's name, with the core that receives and the space of its ring, in the order of their bits.
_WAYS = (("c2v", CoreKind.VECTOR, Space.VEC), ("v2c", CoreKind.CUBE, Space.MAT))


class Queues:
    """Writes the queue effects of one kind of core. `peer` is the name of the other half's function."""

    def __init__(self, out: FunctionBuilder, core: CoreKind, peer: str | None) -> None:
        self.out, self.core, self.peer = out, core, peer
        self.own, self.other = ("aic", "aiv") if core is CoreKind.CUBE else ("aiv", "aic")
        self.slot_views: dict[int, IrTensor] = {}
        self.popped_slots: dict[int, Value] = {}

    def write(self, effect: Effect) -> None:
        if self.peer is None:
            raise self.out.refusal(
                "a queue joins a cube and a vector half, and this kernel has only one",
                "put the two ends in `section cube` and `section vector`",
            )
        writers = {
            INIT_QUEUE: self._init_queue,
            CLAIM: self._claim,
            PUSH: self._push,
            POP: self._pop,
            FREE: self._free,
            SET_QUANT: self._set_quant,
        }
        writers[effect.op](effect)

    def _uses(self, init: Effect, entry: EffectEntry) -> list[Expr]:
        """The first operand of each effect of this kind on the queue."""
        uses = (effect for effect in effects(self.out.flow.statements, entry) if effect.operands)
        return [effect.inputs()[0] for effect in uses if effect.attrs["queue"] == init.attrs["queue"]]

    def _epilogue(self, init: Effect) -> str:
        """What the fixpipe does to an accumulator on its way into the queue."""
        facts, queue = QueueFacts(self.out.flow), init.attrs["queue"]
        pushed, popped = facts.tile_in(queue, Space.ACC, pushed=True), facts.tile_in(queue, Space.VEC, pushed=False)
        if not (pushed and popped and facts.epilogue(init)):
            return ""
        types, scales = f"{pushed.dtype} {popped.dtype}", self._uses(init, SET_QUANT)
        quant = (SCALED_CONVERSIONS if scales else CONVERSIONS).get(types, "no_convert")
        if quant == "no_convert" and (scales or pushed.dtype is not popped.dtype):
            raise self.out.refusal(f"a queue cannot turn {pushed.dtype} into {popped.dtype} in this way on a chip")
        quant += "" if not scales else "_vec" if isinstance(scales[0].type, TileType) else "_scalar"
        layout = popped.layout if popped.layout in (Layout.DN, Layout.NZ) else Layout.ND
        words = f"layout = nz2{layout}, quant = {quant}, relu = {'normal_relu' if init.attrs['relu'] else 'no_relu'}"
        return f", acc_push_epilogue = #pto.acc_push_epilogue<{words}>"

    def _local_ring(self, effect: Effect, bit: int, slots: int) -> Value:
        """The address of a direction's slots: reserved by the core that receives, and imported by the other."""
        out, (way, receiver, space) = self.out, _WAYS[bit]
        if not effect.attrs["directions"] >> bit & 1:
            return out.constant(0, I32)
        name = f'name = "{way}_{effect.attrs["queue"]}"'
        if receiver is not self.core:
            return out.pure(I32, f"pto.import_reserved_buffer {{{name}, peer_func = @{self.peer}}} -> i32", name=way)
        if (base := out.scalar(effect.operands[WAYS[bit]]).constant) is None:
            raise out.refusal("PTO IR needs the address of a queue's slots as a constant")
        place = f"size = {slots * effect.attrs['slot_size']}, location = #pto.address_space<{space}>"
        return out.pure(I32, f"pto.reserve_buffer {{{name}, {place}, auto = false, base = {base}}} -> i32", name=way)

    def _init_queue(self, effect: Effect) -> None:
        out, attrs = self.out, effect.attrs
        through_global = out.target.queue_through_global
        ring = out.evaluate(effect.operands["ring"]) if "ring" in effect.operands else None
        head = f"id = {attrs['queue']}, dir_mask = {attrs['directions']}, slot_size = {attrs['slot_size']}"
        head += f", slot_num = {attrs['slots']}"
        operands: list[Piece] = []
        takes_tiles = any(isinstance(use.type, TileType) for use in self._uses(effect, PUSH))
        if type(ring) is IrView and not takes_tiles:
            start = out.element(ring, [out.constant(0)] * len(ring.sizes))
            tensor = self.slot_views[attrs["queue"]] = ring.whole._replace(pointer=start, sizes=ring.sizes)
            view = out.tensor_view(tensor, name_of(effect.operands["ring"]), static=True)
            operands = ["gm_slot_tensor = ", view, f" : {view.type_text}"]
        else:
            if through_global:
                if ring is None:
                    raise out.refusal(
                        f"on {out.target} a queue passes through global memory",
                        "give it a `ring` there",
                    )
                start = ring if type(ring) is IrPointer else out.element(ring, [out.constant(0)] * len(ring.sizes))
                operands = ["gm_slot_buffer = ", pointer := out.pointer(start), f" : {pointer.type_text}, "]
                head += f", local_slot_num = {attrs['local_slots']}"
            down, up = (
                self._local_ring(effect, bit, attrs["local_slots" if through_global else "slots"]) for bit in (0, 1)
            )
            operands += ["c2v_consumer_buf = ", down, " : i32, v2c_consumer_buf = ", up, " : i32"]
        if epilogue := self._epilogue(effect):
            head += f", nosplit = true{epilogue}"
        out.effect(f"pto.{self.own}_initialize_pipe {{{head}}} (", *operands, ")")

    @staticmethod
    def _id_and_split(effect: Effect) -> str:
        return f" {{id = {effect.attrs['queue']}, split = {effect.attrs['split']}}}"

    def _take_slot(self, name: str, effect: Effect) -> Value:
        out, tensor = self.out, self.slot_views.get(effect.attrs["queue"])
        assert effect.var
        if tensor is None:
            raise out.refusal("a queue of views needs its ring as a view of global memory")
        text = out.tensor_type(tensor, static=True)
        slot = out.value(
            out.effect(f"pto.{name}_{self.other}{self._id_and_split(effect)} -> {text}"), text, effect.var.name
        )
        out.meanings[effect.var] = out.whole(tensor._replace(pointer=None, handle=slot))
        return slot

    def _claim(self, effect: Effect) -> None:
        self._take_slot("talloc_to", effect)

    def _push(self, effect: Effect) -> None:
        out, (entry,) = self.out, effect.inputs()
        value = (
            out.handle(entry) if isinstance(entry.type, TileType) else out.tensor_view(out.evaluate(entry).whole, "")
        )
        out.effect(f"pto.tpush_to_{self.other}(", value, f" : {value.type_text}){self._id_and_split(effect)}")

    def _pop(self, effect: Effect) -> None:
        out = self.out
        if not effect.operands:
            self.popped_slots[effect.attrs["queue"]] = self._take_slot("tpop_from", effect)
            return
        entry, *given = effect.inputs()
        kind = tile_type(entry)
        rows, cols = out.valid_sizes(kind, *given)
        is_open = bool(given or out.flow.roots(entry) & out.usage.resized)
        sizes: list[Piece] = ["(", (rows, cols), ")"] if is_open else []
        valid = (None, None) if is_open else (rows.constant, cols.constant)
        text = out.tile_type(kind._replace(valid_rows=valid[0], valid_cols=valid[1]))
        pop = out.effect(f"pto.tpop_from_{self.other}", *sizes, f"{self._id_and_split(effect)} -> {text}")
        popped = IrTile(kind, None, rows, cols, handle=out.value(pop, text, name_of(entry)))
        out.change(entry, lambda _: popped)

    def _free(self, effect: Effect) -> None:
        slot = self.popped_slots.get(effect.attrs["queue"])
        entry: list[Piece] = ["(", slot, f" : {slot.type_text})"] if slot else []
        self.out.effect(f"pto.tfree_from_{self.other}", *entry, self._id_and_split(effect))

    def _set_quant(self, effect: Effect) -> None:
        (scale,) = effect.inputs()
        is_tile = isinstance(scale.type, TileType)
        value = self.out.handle(scale) if is_tile else self.out.scalar(scale, F32)
        name = f"pto.set_quant_{'vector' if is_tile else 'scalar'}("
        self.out.effect(name, value, f" : {value.type_text}) {{id = {effect.attrs['queue']}}}")
