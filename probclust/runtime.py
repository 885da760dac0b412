"""How probclust runs JAX: precision, compiler options and threads. No global setting is changed."""

import contextvars
import dataclasses
import functools
import gc
import os
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, dataclass_transform

import jax
import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")
Class = TypeVar("Class", bound=type)

# The blocks of a pass fit in one core's cache, so XLA should not spread their small operations over
# threads, nor hand anything but matrix products to its kernel library. Nor should it drop the barriers
# that keep an array from being worked out again in each use.
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander",
}

_QUIET_PRODUCT = 2**18  # multiplications; OpenBLAS keeps to one thread up to here

_MOST_PROGRAMS = 60

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_stop_signals: contextvars.ContextVar[tuple[threading.Event, ...]] = contextvars.ContextVar(
    "stop_signals", default=()
)


@contextmanager
def scope() -> Iterator[None]:
    """Float64 and full-precision matrix products, for this thread only."""
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def on_cpu() -> bool:
    """A CPU wants small blocks, one run after another. An accelerator wants large ones, and runs side by
    side."""
    return jax.default_backend() == "cpu"


class _Programs:
    """The compiled functions, which are dropped when they hold too many programs.

    A program maps several hundred regions of memory, and Linux ends a process that has 65,530.
    """

    def __init__(self) -> None:
        self.functions: dict[Any, Callable[..., Any]] = {}
        self.count, self.due = 0, False

    def forget(self) -> None:
        self.functions, self.count, self.due = {}, 0, False
        gc.collect()

    def review(self) -> None:
        """At the start of a public call. They go only if it needs a new one, so that a repeat stays warm."""
        self.due = self.count > _MOST_PROGRAMS


class _TooManyProgramsError(Exception):
    pass


programs = _Programs()


def compiled(**jit_arguments: Any) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """`jax.jit` with the compiler options of the back end, which is not started until the first call."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        def jitted() -> Callable[..., Result]:
            def counted(*arguments: Any) -> Result:
                if programs.due:
                    raise _TooManyProgramsError
                programs.count += 1
                return function(*arguments)

            counted.__name__ = function.__name__
            options = _CPU_OPTIONS if on_cpu() else {}
            return jax.jit(counted, compiler_options=options, **jit_arguments)

        @functools.wraps(function)
        def call(*arguments: Any) -> Result:
            functions = programs.functions
            try:
                return (functions.get(call) or functions.setdefault(call, jitted()))(*arguments)
            except _TooManyProgramsError:
                programs.forget()
            return call(*arguments)

        return call

    return decorate


stored = jax.lax.optimization_barrier
"""Without it XLA works an array out again inside each use, often without vector instructions."""


def static(**arguments: Any) -> Any:
    """A field of a `pytree` that is part of the compiled program, not an argument to it."""
    return dataclasses.field(metadata={"static": True}, **arguments)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: Class) -> Class:
    """Make a frozen dataclass that can be passed to compiled functions."""
    jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))
    return cls


def quiet_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right` in NumPy, in pieces too small for BLAS to wake its threads.

    Once woken they spin for a tenth of a second, on the cores that the passes need.
    """
    (rows, inner), columns = left.shape, right.shape[1]
    longest = max(rows, inner, columns)
    step = _QUIET_PRODUCT * longest // max(rows * inner * columns, 1)
    if not 8 <= step < longest:
        return left @ right
    pieces = [slice(start, start + step) for start in range(0, longest, step)]
    if longest == inner:
        return sum((left[:, piece] @ right[piece] for piece in pieces), np.zeros(1))
    product = np.empty((rows, columns))
    for piece in pieces:
        if longest == rows:
            np.matmul(left[piece], right, out=product[piece])
        else:
            np.matmul(left, right[:, piece], out=product[:, piece])
    return product


def checkpoint() -> None:
    """Leave this thread's work if the call that it helps was interrupted or has failed."""
    if any(signal.is_set() for signal in _stop_signals.get()):
        raise CancelledError


class _Helpers:
    """Threads that take up offers of work.

    A task that is cancelled stays in a pool's queue, with all its data, for as long as the pool is busy. An
    offer that is withdrawn is gone.
    """

    def __init__(self, count: int):
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="probclust")
        self._offers = OrderedDict[threading.Event, Callable[[], None]]()
        self._room_in_queue = threading.Semaphore(count)

    def offer(self, work: Callable[[], None]) -> threading.Event:
        """The event is set when a helper has done the work, which must not raise."""
        self._offers[done := threading.Event()] = work
        if self._room_in_queue.acquire(blocking=False):
            self._pool.submit(self._help)
        return done

    def withdraw(self, done: threading.Event) -> bool:
        """False if it has been taken up."""
        return self._offers.pop(done, None) is not None

    def _help(self) -> None:
        self._room_in_queue.release()
        with suppress(KeyError):  # no offer is left
            while True:
                done, work = self._offers.popitem(last=False)
                work()
                done.set()


_helpers = _Helpers(max(CORES - 1, 1))


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item on the cores that are free, and return the results in order.

    The caller works too and never waits for a helper to start, so calls can be nested.
    """
    if len(items) == 1 or CORES == 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    failures: list[BaseException] = []
    pending = iter(range(len(items)))
    stop = threading.Event()
    signals = (*_stop_signals.get(), stop)

    def work() -> None:
        token = _stop_signals.set(signals)
        try:
            with scope():
                for position in pending:
                    checkpoint()
                    results[position] = function(items[position])
        except BaseException as failure:
            failures.append(failure)
            stop.set()
        finally:
            _stop_signals.reset(token)

    offers = [_helpers.offer(work) for _ in range(min(CORES, len(items)) - 1)]
    try:
        work()
        for done in [offer for offer in offers if not _helpers.withdraw(offer)]:
            done.wait()
    finally:
        stop.set()
    if failures:
        raise failures[0]
    return results


def pipelined(
    function: Callable[[Item], Result], items: Iterable[Item], width: int = 1, most: int | None = None
) -> Iterator[Result]:
    """Apply `function` in a thread for each core, but from `width` to `most`, while this one draws the next
    items. About as many are held at once."""
    count, pending = min(max(CORES, width), most or sys.maxsize), deque[Future[Result]]()

    def work(item: Item) -> Result:
        with scope():
            return function(item)

    pool = ThreadPoolExecutor(count, thread_name_prefix="probclust")
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > count + 1:
                checkpoint()
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
