"""Where training runs, and the settings that make its arithmetic repeatable."""

import ctypes
import os
import platform
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

from repro.errors import ReproError

MOST_THREADS = 8  # beyond this, the threads of a small model spend their time waiting for each other


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, colon, index = name.lower().partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise ReproError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= (count := torch.cuda.device_count()):
        raise ReproError(f"Device {name} is absent: torch sees {count} GPUs here. Use --device cpu.")
    return torch.device(name.lower() if kind == "cuda" else kind)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.cpu.get_capabilities().get('cpu_name', 'CPU')} ({torch.backends.cpu.get_cpu_capability()})"


def default_threads() -> int:
    return min(torch.get_num_threads(), MOST_THREADS)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@contextmanager
def repeatable(device: torch.device, threads: int) -> Iterator[None]:
    """True float32 and deterministic kernels. The caller's settings and random state come back afterwards."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        undo.enter_context(torch.enable_grad())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        # As TensorFlow does. Adadelta's averages decay into denormals, which some processors handle very slowly.
        torch.set_flush_denormal(True)
        undo.callback(torch.set_flush_denormal, False)
        _keep_freed_memory()
        if device.type == "cuda":
            _exact_cuda(device, undo)
        yield


def _keep_freed_memory() -> None:
    """glibc hands each step's activations back to the kernel, and the next step pays for them in page faults."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 * 2**20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)


def _exact_cuda(device: torch.device, undo: ExitStack) -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    undo.enter_context(torch.cuda.device(device))
    undo.callback(
        torch.use_deterministic_algorithms,
        torch.are_deterministic_algorithms_enabled(),
        warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=True)  # a layer with no such kernel still runs, and warns
    for owner, name, value in [
        (torch.backends.cuda.matmul, "allow_tf32", False),
        (torch.backends.cudnn, "allow_tf32", False),
        (torch.backends.cudnn, "benchmark", False),
        (torch.utils.deterministic, "fill_uninitialized_memory", False),  # a debugging aid that doubles the kernels
    ]:
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
