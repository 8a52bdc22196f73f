"""Watch which torch functions a piece of code calls."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Calls(TorchFunctionMode):
    """Notes the torch functions that are called, in order, and the size of their results."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self.bytes = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in result if isinstance(result, tuple) else [result]:
            if isinstance(tensor, Tensor) and not nn.parameter.is_lazy(tensor):
                self.names.append(getattr(func, "__name__", ""))
                self.bytes += tensor.numel() * tensor.element_size()
        return result
