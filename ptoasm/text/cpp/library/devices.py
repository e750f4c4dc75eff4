"""The calls of `include/devices.h`, as effects between devices."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ptoasm.isa.effects import devices
from ptoasm.isa.effects.entry import EffectEntry
from ptoasm.program.expressions import Const, Expr, Var
from ptoasm.program.statements import Effect
from ptoasm.program.types import OpaqueType
from ptoasm.source.diagnostics import error
from ptoasm.text.cpp.evaluate.values import Value
from ptoasm.text.cpp.library.call import Call
from ptoasm.text.cpp.library.views import view_of
from ptoasm.text.devices import forms


def _emit(call: Call, entry: EffectEntry, **parts: Any) -> Var | None:
    var = Var(entry.name, forms.result_type(entry)) if entry.result else None
    call.ev.builder.emit(forms.checked(Effect(call.ev.span, entry, var, **parts)))
    return var


def _view(call: Call, position: int) -> Expr:
    return view_of(call.ev, call.place(position))


def _ends(call: Call, first: int = 0) -> dict[str, Expr]:
    """The destination and the source, and the staging tiles after them."""
    staging = map(call.tile, range(first + 2, len(call.values)))
    return {"dst": _view(call, first), "src": _view(call, first + 1), **dict(zip(("ping", "pong"), staging))}


def _put(call: Call) -> None:
    _emit(call, devices.PUT, atomic="atomic_add" if call.constant(0, "") else "atomic_none", **_ends(call, 1))


def _notify(call: Call) -> None:
    how = "atomic_add" if call.constant(2, "") else "set"
    _emit(call, devices.NOTIFY, cells=_view(call, 0), value=call.integer(1), op=how)


def _look(entry: EffectEntry, call: Call) -> Value:
    comparison = list(devices.COMPARISONS)[call.constant(2, "")]
    return _emit(call, entry, cells=_view(call, 0), value=call.integer(1), cmp=comparison)


def _start(entry: EffectEntry, call: Call) -> Value:
    if type((session := call.number(0)).type) is not OpaqueType:
        raise error("uninit", "this copy's session has not been built", call.ev.span, "call `BuildAsyncSession` first")
    return _emit(call, entry, session=session, **_ends(call, 1))


def _open_prefetcher(call: Call) -> Value:
    call.ev.builder.emit(scratch := forms.prefetch_scratch(call.ev.span, call.ev.setting.target))
    return _emit(call, devices.OPEN_PREFETCHER, scratch=scratch.var)


def _await(entry: EffectEntry, call: Call) -> Value:
    """An event that no copy has made is over."""
    event = call.number(0)
    return _emit(call, entry, event=event) if type(event.type) is OpaqueType else Const(True, call.node.type.dtype)


FUNCTIONS: dict[str, Callable[[Call], Value]] = {
    "tput": _put,
    "tget": lambda call: _emit(call, devices.GET, **_ends(call)),
    "tnotify": _notify,
    "twait": partial(_look, devices.WAIT),
    "ttest": partial(_look, devices.TEST),
    "open_async": lambda call: _emit(call, devices.OPEN_SESSION, scratch=call.tile(0)),
    "tput_async": partial(_start, devices.PUT_ASYNC),
    "tget_async": partial(_start, devices.GET_ASYNC),
    "open_prefetch_async": _open_prefetcher,
    "tprefetch_async": lambda call: _emit(call, devices.PREFETCH, context=call.number(0), src=_view(call, 1)),
    "wait_async": partial(_await, devices.WAIT_ASYNC),
    "test_async": partial(_await, devices.TEST_ASYNC),
}
