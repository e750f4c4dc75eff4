"""The API leaves its host process as it found it: threads, pools, BLAS and memory."""

import gc
import multiprocessing
import os
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.kernels import kernel
from threadpoolctl import threadpool_info, threadpool_limits

from ptoasm import PtoError
from ptoasm.run import running

COPY = """
.arg x : in f32[8, 8]
.arg y : out f32[8, 8]
for i in 0 .. 4 {
  t = tload x[block_idx * 4 + i, 0] : vec f32[1, 8] @ (i % 2) * 32
  tstore t, y[block_idx * 4 + i, 0]
}
"""
X = np.arange(64, dtype=np.float32).reshape(8, 8)


def copied(**options):
    return kernel(COPY, cores=2).run(x=X, **options)["y"]


@pytest.fixture(autouse=True)
def every_run_is_worth_forking(monkeypatch):
    monkeypatch.setattr(running, "STEPS_WORTH_FORKING", 0)


@pytest.fixture
def forks(monkeypatch):
    made, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: made.append(1) or fork())
    return made


def test_it_forks_only_when_asked_and_alone(forks):
    np.testing.assert_array_equal(copied(), X)
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_array_equal(pool.submit(copied, jobs=2).result(), X)
    assert not forks
    np.testing.assert_array_equal(copied(jobs=2), X)
    assert len(forks) == (threading.active_count() == 1)


def test_it_runs_inside_a_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(copied, (), {"jobs": 2}), X)


def test_an_error_can_leave_a_pool():
    with pytest.raises(PtoError) as caught:
        kernel(COPY, cores=3).run()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_overlapping_runs_give_blas_its_threads_back(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    made, inside, may_end = kernel(COPY), threading.Event(), threading.Event()

    def give_blas_two_threads():
        threadpool_limits(2)
        # The end of a `with` makes threadpoolctl forget that this thread alone may set limits.
        with threadpool_limits(2):
            pass

    def held(done):
        if done > running.REHEARSAL_SHARE:
            inside.set()
            may_end.wait()

    def outlast_the_first(done):
        if done > running.REHEARSAL_SHARE:
            may_end.set()
            first.result()

    with threadpool_limits(None), ThreadPoolExecutor(1) as pool:
        pool.submit(give_blas_two_threads).result()
        before = threadpool_info()
        first = pool.submit(made.run, progress=held)
        inside.wait()
        made.run(progress=outlast_the_first)
        assert threadpool_info() == before


def test_a_kernel_keeps_no_run_alive():
    made = kernel(COPY)
    state = weakref.ref(made.run().global_memory.state)
    gc.collect()
    assert state() is None


def test_tensors_go_with_their_result_and_need_no_collection():
    gc.disable()
    try:
        outputs = kernel(COPY, cores=2).run(x=X).outputs
        np.testing.assert_array_equal(outputs["y"], X)
        memory = weakref.ref(outputs["y"].base)
        del outputs
        assert memory() is None
    finally:
        gc.enable()
