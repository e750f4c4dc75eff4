"""Spreads blocks that are known to be independent over forked processes, which share the output buffers."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from ptoasm.source.diagnostics import error

T = TypeVar("T")


def processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def can_fork() -> bool:
    """Whether workers are safe here. A fork can hang on what another thread holds, and a pool's worker may have none."""
    pools = sys.modules.get("multiprocessing")
    return hasattr(os, "fork") and threading.active_count() == 1 and not (pools and pools.current_process().daemon)


class _SharedBlasLimit:
    """Holds BLAS at one thread from the start of the first of any overlapping runs to the end of the last.

    threadpoolctl lets only the thread that set a limit lift it, so a thread of our own does both.
    """

    def __init__(self) -> None:
        self._runs = 0
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def held(self, blas: Any) -> Iterator[None]:
        from concurrent.futures import ThreadPoolExecutor

        with self._lock:
            if not self._runs:
                self._keeper, self._limit = ThreadPoolExecutor(1), ExitStack()
                self._keeper.submit(lambda: self._limit.enter_context(blas.limit(limits=1))).result()
            self._runs += 1
        try:
            yield
        finally:
            with self._lock:
                self._runs -= 1
                if not self._runs:
                    self._keeper.submit(self._limit.close)
                    self._keeper.shutdown()


_BLAS_LIMIT = _SharedBlasLimit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keeps BLAS to one thread, so that a product's bits do not depend on how many processors there are."""
    if os.environ.get("OPENBLAS_NUM_THREADS") == "1":
        yield
        return
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    # Most builds of BLAS have one limit for the process, but those on OpenMP have one for each thread.
    with _BLAS_LIMIT.held(blas), blas.limit(limits=1):
        yield


def spread(
    work: Callable[[int], T],
    count: int,
    jobs: int,
    progress: Callable[[float], None],
    commit: Callable[[], None] | None = None,
) -> list[T]:
    """`work(n)` for each n below `count`, in order. This process does number 0 itself.

    `commit` is called after each by the process that did it, and strictly in the order of the numbers.
    """
    if min(jobs, count) < 2:
        results = []
        for number in range(count):
            results.append(work(number))
            if commit:
                commit()
            progress(len(results) / count)
        return results
    import multiprocessing

    context = multiprocessing.get_context("fork")
    taken, parent = context.Value("q", 1), os.getpid()

    committed, turn = context.RawValue("q", 0), context.Condition()
    children: list[tuple[Any, Any]] = []

    def others_live() -> bool:
        if os.getpid() != parent:
            return os.getppid() == parent
        return not any(child.exitcode for child, _ in children)

    def do(number: int) -> T:
        result = work(number)
        with turn if commit else nullcontext():
            while commit and not turn.wait_for(lambda: committed.value == number, timeout=0.5):
                if not others_live():
                    raise EOFError
            if commit:
                commit()
                committed.value += 1
                turn.notify_all()
        return result

    def numbers() -> Iterator[int]:
        while others_live():
            with taken.get_lock():
                number, taken.value = taken.value, taken.value + 1
            if number >= count:
                return
            yield number

    def serve(pipe: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            pipe.send({number: do(number) for number in numbers()})
        except Exception as failure:
            with suppress(OSError):
                pipe.send(failure)
            raise SystemExit(1) from None

    try:
        for _ in range(min(jobs, count) - 1):
            receiver, sender = context.Pipe(duplex=False)
            child = context.Process(target=serve, args=(sender,), daemon=True)
            children.append((child, receiver))
            child.start()
            sender.close()
        done = {0: do(0)}
        with suppress(EOFError):
            for number in numbers():
                progress(number / count)
                done[number] = do(number)
        for _, receiver in children:
            if isinstance(theirs := receiver.recv(), Exception):
                raise theirs
            done.update(theirs)
        return [done[number] for number in range(count)]
    except EOFError:
        raise error(
            "limit", "a worker process was killed, most likely for want of memory", help="try `--jobs 1`"
        ) from None
    finally:
        for child, _ in children:
            if child.pid:
                child.kill()
                child.join()
