"""Arrays, lists and frames as tensors of the types that training needs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from repro.errors import ReproError


def as_tensor(values: Any, what: str) -> Tensor:
    """Floats become float32, as in Keras, and whole numbers int64, as torch's losses and embeddings need.

    Bytes and booleans stay small until a batch is made of them. `what` names the values in a message.
    """
    if isinstance(values, Tensor):
        tensor = values.detach().to_dense()
    else:
        array = _as_numbers(values, what)
        tensor = torch.from_numpy(np.require(array, _numpy_type(array), ["C_CONTIGUOUS", "WRITEABLE"]))
    if tensor.is_complex():
        raise ReproError(f"The {what} are complex numbers. Give their real and imaginary parts as two features.")
    if tensor.is_floating_point():
        tensor = tensor.float()
    elif tensor.dtype not in (torch.uint8, torch.bool):
        tensor = tensor.long()
    return tensor.contiguous()


def as_targets(values: Any, what: str) -> Tensor:
    """torch's losses take neither bytes nor booleans."""
    tensor = as_tensor(values, what)
    if tensor.dtype == torch.uint8:
        return tensor.long()
    if tensor.dtype == torch.bool:
        return tensor.float()
    return tensor


def scaled(inputs: Tensor, scale: float) -> Tensor:
    """Inputs as the model takes them. Integers other than bytes are indices, and stay so."""
    if scale != 1:
        return inputs.float() / scale
    if inputs.dtype in (torch.uint8, torch.bool):
        return inputs.float()
    return inputs


def _as_numbers(values: Any, what: str) -> np.typing.NDArray[Any]:
    if hasattr(values, "getbands"):
        raise ReproError(f"The {what} are PIL images. Pass the data set transform=torchvision.transforms.ToTensor().")
    if hasattr(values, "toarray"):  # one of SciPy's sparse matrices
        values = values.toarray()
    try:
        array = np.asarray(values)
        if array.dtype == object:  # rows that are lists, or a frame whose columns have different types
            array = np.array(array.tolist())
    except ValueError:
        raise ReproError(f"The {what} have rows of different lengths. Pad or cut them to one length.") from None
    if array.dtype.kind not in "biufc":
        example = next((value for value in np.asarray(values, dtype=object).flat if not _is_number(value)), values)
        raise ReproError(
            f"The {what} hold {example!r:.40}, which is no number. Encode text as numbers, and fill in missing values."
        )
    return array


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def _numpy_type(array: np.typing.NDArray[Any]) -> type[np.generic]:
    if array.dtype.kind == "f":
        return np.float32
    if array.dtype.kind in "iu" and array.dtype != np.uint8:
        return np.int64
    kept: type[np.generic] = array.dtype.type
    return kept
