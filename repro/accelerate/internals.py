"""Every private or experimental name of torch that the fast path needs.

This module is imported only when a fit tries the fast path. If a name has moved, the fit is trained eagerly.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.proxy_tensor import make_fx

__all__ = ["make_fx", "suggest_memory_format"]

Library = Callable[[list[Tensor]], list[Tensor]]


def times_written(tensor: Tensor) -> int:
    """How often the tensor has been changed in place."""
    return tensor._version


def gradient_hooks(tensor: Tensor) -> list[Any]:
    return [*(tensor._backward_hooks or {}).values(), *(tensor._post_accumulate_grad_hooks or {}).values()]


@contextmanager
def as_if_compiling(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Under the two flags that torch.compile sets, torch's optimisers keep their step counts in tensors."""
    with ExitStack() as undo:
        undo.callback(setattr, torch.compiler, "_is_compiling_flag", torch.compiler._is_compiling_flag)
        torch.compiler._is_compiling_flag = True
        for group in optimizer.param_groups:
            if "capturable" in group:
                undo.callback(group.update, capturable=group["capturable"])
                group["capturable"] = True
        yield


@contextmanager
def compiled_file(graph: fx.GraphModule, arguments: list[Tensor], options: dict[str, Any]) -> Iterator[Path]:
    """The shared library that Inductor builds, in a folder that is deleted afterwards."""
    from torch._inductor import aot_compile
    from torch._inductor.utils import fresh_cache

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it remarks on a missing GPU
    with fresh_cache(), torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        yield Path(str(aot_compile(graph, tuple(arguments), options=dict(options))))


def load_library(path: Path) -> Library:
    return torch._C._aoti.AOTIModelContainerRunnerCpu(str(path), 1).run
