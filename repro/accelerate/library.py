"""Compile a graph with Inductor, once, and keep the library in a cache that is safe to share."""

import hashlib
import logging
import os
import shutil
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, fx

from repro.accelerate.tracing import Untraceable
from repro.errors import ReproError
from repro.files import cache_folder, write_atomically

OPTIONS = {
    "fallback_random": True,  # torch's own generator: fresh masks at each step, and the same as eager ones
    "pattern_matcher": False,  # torch 2.14 fuses SGD's `add_(product, alpha=-lr)` into addmm, and loses the alpha
    "cpp.vec_isa_ok": True,  # skips trial builds, which take longer than the step's own
    "cpp.min_chunk_size": 4096,  # smaller loops lose more by waking a thread than they gain
    "aot_inductor.precompile_headers": False,  # each header is read only once
}


def library_for(graph: fx.GraphModule, arguments: list[Tensor]) -> Callable[[list[Tensor]], list[Tensor]]:
    """The key holds all that the machine code depends on, and the file's name holds its checksum."""
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in arguments]
    machine = torch.__version__, sys.version, sys.platform, torch.cpu.get_capabilities(), torch.get_num_threads()
    key = _digest(repr((graph.code, layouts, OPTIONS, machine, torch.backends.cpu.get_cpu_capability())).encode())
    try:
        folder = cache_folder("steps")
        with FileLock(folder / f"{key}.lock"):
            path = _intact(folder, key)
            if path is None:
                content = _compile(graph, arguments)
                write_atomically(path := folder / f"{key}-{_digest(content)}.so", content)
        return torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1).run
    except (OSError, RuntimeError, ReproError) as error:
        raise Untraceable(f"its compiled step cannot be stored or loaded ({type(error).__name__})") from error


def _intact(folder: Path, key: str) -> Path | None:
    for path in folder.glob(f"{key}-*.so"):
        if path.stem == f"{key}-{_digest(path.read_bytes())}":
            return path
        path.unlink()
    return None


def _compile(graph: fx.GraphModule, arguments: list[Tensor]) -> bytes:
    if not shutil.which(os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")):
        raise Untraceable("there is no C++ compiler (install g++, or set CXX)")
    from torch._inductor import aot_compile
    from torch._inductor.utils import fresh_cache

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it remarks on a missing GPU
    with fresh_cache(), torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        try:
            path = Path(str(aot_compile(graph, tuple(arguments), options=dict(OPTIONS))))
        except Exception as error:
            raise Untraceable(f"torch cannot compile it ({type(error).__name__})") from error
        if path.with_suffix(".json").exists():  # Inductor's list of operations that the library cannot call itself
            raise Untraceable("it has an operation that a compiled step cannot call")
        return path.read_bytes()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
