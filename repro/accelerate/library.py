"""Compile a graph with Inductor, once, and keep the library in a cache that is safe to share."""

import hashlib
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor, fx

from repro.accelerate.internals import Library, compiled_file, load_library
from repro.accelerate.step import Untraceable
from repro.errors import ReproError
from repro.files import cache_folder, write_atomically

OPTIONS = {
    "fallback_random": True,  # torch's own generator: fresh masks at each step, and the same as eager ones
    "pattern_matcher": False,  # torch 2.14 fuses SGD's `add_(product, alpha=-lr)` into addmm, and loses the alpha
    "cpp.vec_isa_ok": True,  # skips trial builds, which take longer than the step's own
    "cpp.min_chunk_size": 4096,  # smaller loops lose more by waking a thread than they gain
    "aot_inductor.precompile_headers": False,  # each header is read only once
}


def library_for(graph: fx.GraphModule, arguments: list[Tensor]) -> Library:
    """The key holds all that the machine code depends on, and the file's name holds its checksum."""
    options = OPTIONS | {"cpp.threads": torch.get_num_threads()}
    layouts = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in arguments]
    processor = torch.cpu.get_capabilities(), torch.backends.cpu.get_cpu_capability()
    versions = torch.__version__, sys.version, sys.platform
    key = _digest(repr((graph.code, layouts, options, processor, versions)).encode())
    try:
        folder = cache_folder("steps")
        with FileLock(folder / f"{key}.lock"):
            path = _intact_file(folder, key)
            if path is None:
                content = _compile(graph, arguments, options)
                path = folder / f"{key}-{_digest(content)}.so"
                write_atomically(path, content)
    except (OSError, ReproError) as error:
        raise Untraceable(f"its compiled step cannot be stored ({type(error).__name__})") from error
    return load_library(path)


def _intact_file(folder: Path, key: str) -> Path | None:
    for path in folder.glob(f"{key}-*.so"):
        if path.stem == f"{key}-{_digest(path.read_bytes())}":
            return path
        path.unlink()
    return None


def _compile(graph: fx.GraphModule, arguments: list[Tensor], options: dict[str, Any]) -> bytes:
    usual_compiler = "clang++" if sys.platform == "darwin" else "g++"
    if not shutil.which(os.environ.get("CXX", usual_compiler)):
        raise Untraceable("there is no C++ compiler (install g++, or set CXX)")
    with compiled_file(graph, arguments, options) as path:
        if path.with_suffix(".json").exists():  # Inductor's list of operations that the library cannot call itself
            raise Untraceable("it has an operation that a compiled step cannot call")
        return path.read_bytes()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
