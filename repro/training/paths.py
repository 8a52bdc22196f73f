"""How a message names a layer or a weight of the port."""

import keyword
from typing import Any

from torch import nn


def path_of(model: nn.Module, name: str) -> str:
    """The expression for a dotted name of `named_modules` or `named_parameters`, such as `model.blocks[0].weight`."""
    path = "model"
    owner: Any = model
    for part in filter(None, name.split(".")):
        child = getattr(owner, part)
        if part.isidentifier() and not keyword.iskeyword(part):
            path += f".{part}"
        elif isinstance(owner, nn.Sequential | nn.ModuleList | nn.ParameterList):
            position = next(index for index, item in enumerate(owner) if item is child)
            path += f"[{position}]"
        elif isinstance(owner, nn.ModuleDict | nn.ParameterDict):
            path += f"[{part!r}]"
        else:
            path = f"getattr({path}, {part!r})"
        owner = child
    return path
