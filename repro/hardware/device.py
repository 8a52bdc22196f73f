"""Which device a run trains on, and with how many threads."""

import re

import torch

from repro.errors import ReproError
from repro.hardware.limits import usable_cores

MOST_THREADS = 8  # beyond this, the threads of a small model spend their time waiting for each other


def choose_device(name: str | None) -> torch.device:
    """The named device. The default is CUDA if there is a GPU that torch can use, and else the CPU."""
    if name is None:
        name = "cuda" if usable_gpus() else "cpu"
    kind, colon, index = name.lower().partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise ReproError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    if kind == "cpu":
        return torch.device("cpu")

    count = torch.cuda.device_count()
    if int(index or 0) >= count:
        raise ReproError(f"Device {name} is absent: torch sees {count} GPUs here. Choose the device cpu.")
    usable = usable_gpus()
    if not usable or (index and int(index) not in usable):
        raise ReproError(
            f"This build of torch has no code for the {torch.cuda.get_device_name(int(index or 0))}. "
            "Install one that has, or choose the device cpu."
        )
    if index:
        return torch.device("cuda", int(index))
    if len(usable) < count:  # a bare "cuda" stands for all GPUs
        return torch.device("cuda", usable[0])
    return torch.device("cuda")


def usable_gpus() -> list[int]:
    """The GPUs that the installed torch has code for. It reports the others as available too."""
    if not torch.cuda.is_available():
        return []
    return [index for index in range(torch.cuda.device_count()) if _has_code_for(index)]


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.cpu.get_capabilities().get('cpu_name', 'CPU')} ({torch.backends.cpu.get_cpu_capability()})"


def default_threads() -> int:
    return min(torch.get_num_threads(), usable_cores(), MOST_THREADS)


def _has_code_for(index: int) -> bool:
    """Machine code runs on later GPUs of the same generation, and intermediate code on all later ones."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:  # ROCm names its targets in another way
        return True
    capability = torch.cuda.get_device_capability(index)
    for kind, major, minor in builds:
        recent_enough = capability >= (int(major), int(minor))
        if recent_enough and (kind == "compute" or capability[0] == int(major)):
            return True
    return False
