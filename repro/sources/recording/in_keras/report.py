"""How this process tells the one that started it what it found: one JSON object to a line."""

import base64
import json
import re
import zlib
from pathlib import Path
from typing import Any, Dict

import numpy as np

from .probes import NDArray

Document = Dict[str, Any]
LONGEST_ERROR = 240
LONGEST_LIST = 256


class Refusal(Exception):
    """Why a fit cannot be recorded, as a sentence for the user."""


class Report:
    def __init__(self, path: str) -> None:
        self._file = Path(path).open("w", encoding="utf-8")  # noqa: SIM115

    def send(self, event: str, **fields: Any) -> None:
        self._file.write(json.dumps(dict(fields, event=event)) + "\n")
        self._file.flush()


def stored(values: NDArray) -> Document:
    """An `Array` of the recording's format."""
    values = np.asarray(values)
    dtype = np.dtype("<i8" if values.dtype.kind in "iub" else "<f4")
    data = base64.b64encode(zlib.compress(values.astype(dtype).tobytes())).decode()
    return {"dtype": dtype.name, "shape": list(values.shape), "data": data}


def plain(value: Any) -> Any:
    """A setting as JSON can hold it. What has no such form is given by its name."""
    if isinstance(value, (np.ndarray, np.generic)):
        return plain(value.tolist())
    if isinstance(value, float):
        return _as_written(value)
    if value is None or isinstance(value, (bool, int, str)):
        return value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items() if key != "shared_object_id"}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value] if len(value) <= LONGEST_LIST else f"{len(value)} values"
    if hasattr(value, "get_config") and not isinstance(value, type):
        return {"class_name": type(value).__name__, "config": config_of(value)}
    if hasattr(value, "numpy"):
        return plain(value.numpy())
    return name_of(value)


def _as_written(value: float) -> float:
    """0.001, where float32 has made 0.0010000000474974513 of it."""
    if abs(value) < 1e38 and float(np.float32(value)) == value:
        return float(str(np.float32(value)))
    return value


def config_of(thing: Any) -> Document:
    try:
        return dict(plain(thing.get_config()))
    except Exception:  # a class of the source's own need not have one
        return {}


def name_of(thing: Any) -> str:
    return str(getattr(thing, "__name__", type(thing).__name__))


def described(error: BaseException) -> str:
    if isinstance(error, Refusal):
        return str(error)
    text = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())
    if len(text) > LONGEST_ERROR:
        text = text[:LONGEST_ERROR] + "..."
    return f"{type(error).__name__}: {text}".rstrip(":. ")
