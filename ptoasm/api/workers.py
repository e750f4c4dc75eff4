"""Spreads blocks that are known to be independent over forked processes, which share the output buffers."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


def processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Each worker has one processor, and a product's bits must not depend on how many there are."""
    if os.environ.get("OPENBLAS_NUM_THREADS") == "1":
        yield
        return
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        yield


def spread(work: Callable[[int], T], count: int, jobs: int, progress: Callable[[float], None]) -> list[T]:
    """`work(n)` for each n below `count`, in order. This process does number 0 itself."""
    if min(jobs, count) < 2 or not hasattr(os, "fork"):
        results = []
        for number in range(count):
            results.append(work(number))
            progress(len(results) / count)
        return results
    import multiprocessing

    context = multiprocessing.get_context("fork")
    taken, parent = context.Value("q", 1), os.getpid()

    def numbers() -> Iterator[int]:
        while parent in (os.getpid(), os.getppid()):
            with taken.get_lock():
                number, taken.value = taken.value, taken.value + 1
            if number >= count:
                return
            yield number

    def serve(pipe: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            pipe.send({number: work(number) for number in numbers()})
        except Exception as failure:
            pipe.send(failure)

    children = []
    try:
        for _ in range(min(jobs, count) - 1):
            receiver, sender = context.Pipe(duplex=False)
            child = context.Process(target=serve, args=(sender,), daemon=True)
            children.append((child, receiver))
            child.start()
            sender.close()
        done = {0: work(0)}
        for number in numbers():
            progress(number / count)
            done[number] = work(number)
        for _, receiver in children:
            if isinstance(theirs := receiver.recv(), Exception):
                raise theirs
            done.update(theirs)
        return [done[number] for number in range(count)]
    finally:
        for child, _ in children:
            if child.pid:
                child.kill()
                child.join()
