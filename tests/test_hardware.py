"""Devices, a container's limits, other work on the machine, and the caller's settings."""

import subprocess
import sys
import time
from contextlib import nullcontext

import psutil
import pytest
import torch
from conftest import write

from repro import ReproError
from repro.hardware import limits, threads
from repro.hardware.arithmetic import repeatable
from repro.hardware.device import choose_device, default_threads
from repro.runs.local import default_workers

CPU = torch.device("cpu")
GIB = 2**30


@pytest.fixture
def container(monkeypatch, tmp_path):
    """A machine of 64 cores and 256 GiB, with these files under /sys/fs/cgroup."""

    def enter(groups, files):
        monkeypatch.setattr(limits, "OWN_GROUPS", write("own", groups))
        monkeypatch.setattr(limits, "GROUP_FOLDER", tmp_path)
        monkeypatch.setattr(limits, "allowed_cores", lambda: list(range(64)))
        monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
        memory = psutil.virtual_memory()._replace(available=256 * GIB)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
        for name, text in files.items():
            write(name, text)

    return enter


@pytest.mark.parametrize(
    ("groups", "files", "threads_and_workers"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, (8, 16)),
        ("0::/", {"cpu.max": "250000 100000"}, (2, 2)),
        ("0::/", {"cpu.max": "50000 100000"}, (1, 1)),
        ("0::/pod/box", {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "max 100000"}, (3, 3)),
        ("0::/", {"memory.max": str(GIB)}, (8, 1)),
        ("1:cpu,cpuacct:/docker/a", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, (4, 4)),
        ("1:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, (8, 16)),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": str(GIB)}, (8, 1)),
    ],
)
def test_the_defaults_keep_to_a_containers_limits(container, groups, files, threads_and_workers):
    container(groups, files)
    assert (default_threads(), default_workers("cpu")) == threads_and_workers


def test_other_work_is_noticed_and_makes_the_threads_sleep():
    """libgomp stops spinning while it has more threads than the machine has cores."""
    cores = len(limits.allowed_cores())
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(cores)]
    try:
        with repeatable(CPU, 2):
            assert threads.cores_are_scarce.wait(60)
            crowded = psutil.Process().num_threads()
    finally:
        for process in busy:
            process.kill()
            process.wait()
    assert not threads.cores_are_scarce.is_set()
    deadline = time.monotonic() + 60
    while psutil.Process().num_threads() > crowded - cores - 2:  # the team, its owner and the watcher end
        assert time.monotonic() < deadline


def share_flushed():
    denormals = torch.ones(2**20, dtype=torch.int32).view(torch.float32)
    return ((denormals * 2).view(torch.int32) == 0).float().mean().item()


@pytest.mark.parametrize("callers_threads", [1, 2, 3])
@pytest.mark.parametrize("started_before", [False, True])
def test_denormals_are_flushed_in_every_thread_and_only_while_training(callers_threads, started_before):
    before = torch.get_num_threads()
    torch.set_num_threads(callers_threads)
    if started_before:
        share_flushed()
    with repeatable(CPU, 2):
        during = share_flushed()
    after = share_flushed()
    torch.set_num_threads(before)
    assert (during, after) == (1, 0)


CALLERS_SETTINGS = """
import torch
from repro.hardware.arithmetic import repeatable
backends = torch.backends
{setting}
def precisions():
    return [kind.fp32_precision for kind in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)]
before = precisions(), torch.get_default_dtype()
with torch.autocast("cpu"), torch.inference_mode(), repeatable(torch.device("cpu"), 1):
    assert precisions() == ["ieee"] * 3
    output = torch.nn.Linear(2, 2)(torch.ones(2))
    assert output.dtype == torch.float32 and output.requires_grad
assert (precisions(), torch.get_default_dtype()) == before
"""


@pytest.mark.full
@pytest.mark.parametrize(
    "setting",
    [
        "backends.cuda.matmul.fp32_precision = 'tf32'; backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.set_float32_matmul_precision('medium'); torch.set_default_dtype(torch.float64)",
    ],
)
def test_training_is_in_float32_whatever_the_caller_has_set(setting):
    subprocess.run([sys.executable, "-c", CALLERS_SETTINGS.format(setting=setting)], check=True)


def test_cuda_kernels_are_deterministic_only_while_training(monkeypatch):
    def settings():
        return torch.backends.cudnn.allow_tf32, torch.are_deterministic_algorithms_enabled()

    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.random, "fork_rng", lambda devices: nullcontext())
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with repeatable(torch.device("cuda"), 1):
        assert settings() == (False, True)
    assert settings() == (True, False)


@pytest.fixture
def gpus(monkeypatch):
    def install(*capabilities):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "GTX 1080")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "compute_120"])

    return install


@pytest.mark.parametrize(
    ("capabilities", "device"),
    [([(6, 1)], "cpu"), ([(7, 0)], "cpu"), ([(8, 9)], "cuda"), ([(13, 0)], "cuda"), ([(6, 1), (9, 0)], "cuda:1")],
)
def test_the_default_is_a_gpu_that_torch_has_code_for(gpus, capabilities, device):
    gpus(*capabilities)
    assert str(choose_device(None)) == device


def test_asking_for_a_gpu_that_is_too_old_names_it(gpus):
    gpus((6, 1))
    with pytest.raises(ReproError, match="no code for the GTX 1080"):
        choose_device("cuda")
