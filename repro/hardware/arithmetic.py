"""The settings under which a seed gives the same numbers, whatever its caller has set."""

import ctypes
import os
import platform
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from repro.hardware.threads import flushing_denormals, yielding_to_other_work

# Parameters of glibc's mallopt.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@contextmanager
def keeping_random_state(device: torch.device) -> Iterator[None]:
    """Afterwards, Python's, NumPy's and torch's generators are where they were."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        yield


@contextmanager
def repeatable(device: torch.device, threads: int) -> Iterator[None]:
    """True float32 and deterministic kernels. The caller's settings and random state come back afterwards."""
    with ExitStack() as undo:
        undo.enter_context(keeping_random_state(device))
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        undo.enter_context(flushing_denormals(threads))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        undo.enter_context(yielding_to_other_work(threads))
        _keep_freed_memory()
        _use_true_float32(undo)
        if device.type == "cuda":
            _use_deterministic_kernels(device, undo)
        yield


def _keep_freed_memory() -> None:
    """glibc hands each step's activations back to the kernel, and the next step pays for them in page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 256 * 2**20)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)


def _use_true_float32(undo: ExitStack) -> None:
    """No TF32 on a GPU, no bfloat16 on a CPU, and no other type by default."""
    undo.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    for device_type in ("cpu", "cuda"):
        undo.callback(torch.set_autocast_enabled, device_type, torch.is_autocast_enabled(device_type))
        torch.set_autocast_enabled(device_type, False)

    backends: Any = torch.backends
    operations = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    operations += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    for operation in operations:
        undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
    # torch's older switches have to agree with these. Reading one raises if the caller has made them disagree already.
    with suppress(RuntimeError):
        _set_until_undone(undo, torch.backends.cudnn, "allow_tf32", False)
    with suppress(RuntimeError):
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    for operation in operations:
        operation.fp32_precision = "ieee"


def _use_deterministic_kernels(device: torch.device, undo: ExitStack) -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    undo.enter_context(torch.cuda.device(device))
    undo.callback(
        torch.use_deterministic_algorithms,
        torch.are_deterministic_algorithms_enabled(),
        warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=True)  # a layer with no such kernel still runs, and warns
    _set_until_undone(undo, torch.backends.cudnn, "benchmark", False)
    # A debugging aid that doubles the kernels.
    _set_until_undone(undo, torch.utils.deterministic, "fill_uninitialized_memory", False)


def _set_until_undone(undo: ExitStack, owner: object, name: str, value: object) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)
