"""torch's OpenMP threads: how they wait for each other, and how they round.

A waiting thread spins, which is quickest while each has a core of its own. Beside other work it holds the core that
the awaited thread needs, and training all but stops. So the threads sleep whenever cores are short. Their number
stays the same, because it decides the order of sums.
"""

import ctypes
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch

from repro.hardware.limits import allowed_cores

SECONDS_BETWEEN_LOOKS = 0.1
NEGLIGIBLE_LOAD = 0.3  # of one core; the kernel counts time too coarsely to tell less from none
FLOAT_ENVIRONMENT_BYTES = 256  # more than any platform's fenv_t

# Set while at most half of a run's threads can have a core. Work that gives the same sums on one thread should use one.
cores_are_scarce = threading.Event()


@contextmanager
def yielding_to_other_work(threads: int) -> Iterator[None]:
    """Watch the load from a thread of its own, so that even the longest operation cannot stall."""
    if threads == 1 or _openmp() is None:
        yield
        return
    finished = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, finished), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Also for compiled code, which names its own number of threads."""
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        if openmp := _openmp():
            undo.callback(openmp.omp_set_max_active_levels, openmp.omp_get_max_active_levels())
            openmp.omp_set_max_active_levels(0)
        yield


@contextmanager
def flushing_denormals(threads: int) -> Iterator[None]:
    """As TensorFlow does. Adadelta's averages decay into denormals, which some processors handle very slowly.

    Each thread has a setting of its own, and torch changes only that of the calling thread.
    """
    libc = ctypes.CDLL(None)
    callers, ours = (ctypes.create_string_buffer(FLOAT_ENVIRONMENT_BYTES) for _ in range(2))
    callers_threads = torch.get_num_threads()
    libc.fegetenv(callers)
    torch.set_flush_denormal(True)
    libc.fegetenv(ours)
    _in_each_thread(libc.fesetenv, ours, threads)
    try:
        yield
    finally:
        libc.fesetenv(callers)
        _in_each_thread(libc.fesetenv, callers, max(threads, callers_threads))


def _watch(threads: int, finished: threading.Event) -> None:
    crowd: _Crowd | None = None
    for free_cores in _free_cores(finished):
        if free_cores < threads and crowd is None:
            crowd = _Crowd()
        elif free_cores >= threads and crowd is not None:
            crowd.disperse()
            crowd = None
        if free_cores <= threads / 2:
            cores_are_scarce.set()
        else:
            cores_are_scarce.clear()
    cores_are_scarce.clear()
    if crowd is not None:
        crowd.disperse()


def _free_cores(finished: threading.Event) -> Iterator[int]:
    """How many cores other processes have left alone since the last look."""
    cores = allowed_cores()
    then, busy_then = time.monotonic(), _seconds_of_other_work(cores)
    while not finished.wait(SECONDS_BETWEEN_LOOKS):
        now, busy_now = time.monotonic(), _seconds_of_other_work(cores)
        taken_cores = (busy_now - busy_then) / (now - then)
        yield math.floor(len(cores) - taken_cores + NEGLIGIBLE_LOAD)
        then, busy_then = now, busy_now


def _seconds_of_other_work(cores: list[int]) -> float:
    every_core = psutil.cpu_times(percpu=True)
    ours = [times for core, times in enumerate(every_core) if core in cores]
    return float(sum(times.user + times.nice + times.system for times in ours)) - time.process_time()


class _Crowd:
    """Sleeping OpenMP threads, more of them than there are cores.

    libgomp reads OMP_WAIT_POLICY only when it is loaded. But as its manual says under GOMP_SPINCOUNT, it hardly spins
    while it has more threads than cores, and that can be brought about and undone at any time.
    """

    def __init__(self) -> None:
        self._gathered = threading.Event()
        self._dispersed = threading.Event()
        self._owner = threading.Thread(target=self._gather, daemon=True)
        self._owner.start()
        self._gathered.wait()

    def disperse(self) -> None:
        self._dispersed.set()
        self._owner.join()

    def _gather(self) -> None:
        _in_each_thread(ctypes.CDLL(None).getpid, None, (os.cpu_count() or 1) + 1)
        self._gathered.set()
        self._dispersed.wait()  # a team lives as long as the thread that started it


def _in_each_thread(function: Any, argument: Any, threads: int) -> None:
    """Call a C function in a team of so many OpenMP threads."""
    if openmp := _openmp():
        openmp.GOMP_parallel(function, argument, threads, 0)


@cache
def _openmp() -> ctypes.CDLL | None:
    """The runtime that torch is linked to. Other libraries may have loaded copies of their own."""
    try:
        library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
    except OSError:
        return None
    return library if hasattr(library, "GOMP_parallel") else None
