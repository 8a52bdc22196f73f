"""The Keras that is running, and the few things that its releases spell differently."""

import inspect
import re
import sys
from contextlib import contextmanager, suppress
from typing import Any, Callable, Dict, Iterator, List, Sequence, Tuple

import numpy as np

from .probes import NDArray

Version = Tuple[int, int]
_PACKAGES = ("keras", "tf_keras", "tensorflow", "tensorflow_core")


class Library:
    def __init__(self, tf: Any, keras: Any, release: str) -> None:
        self.tf = tf
        self.keras = keras
        self.release = release  # as `Keras(...)` takes it
        self.is_keras_3 = release.startswith("3")
        # Stand-alone Keras up to 2.3 builds one graph as the layers are called, and never runs a layer eagerly.
        self.builds_graphs = hasattr(keras.backend, "tensorflow_backend") or version_of(tf.__version__) < (2, 0)

    def values(self, variables: Sequence[Any]) -> List[NDArray]:
        if self.builds_graphs:
            return list(self.keras.backend.batch_get_value(list(variables)))
        return [np.array(variable.numpy()) for variable in variables]

    def assign(self, variables: Sequence[Any], values: Sequence[NDArray]) -> None:
        if self.builds_graphs:
            self.keras.backend.batch_set_value(list(zip(variables, values)))
            return
        for variable, value in zip(variables, values):
            variable.assign(value)


def version_of(release: str) -> Version:
    numbers = [int(part) for part in re.findall(r"\d+", release)]
    return numbers[0], numbers[1] if len(numbers) > 1 else 0


def is_from_keras(thing: Any) -> bool:
    """Whether Keras defines this function, or the class of this object."""
    owner = thing if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing)
    return str(owner.__module__).split(".")[0] in _PACKAGES


def flattened(structure: Any) -> List[Any]:
    if isinstance(structure, dict):
        structure = list(structure.values())
    if isinstance(structure, (list, tuple)):
        return [leaf for part in structure for leaf in flattened(part)]
    return [] if structure is None else [structure]


def mapped(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """The same nest of lists, tuples and dicts, with the function applied to what they hold."""
    if isinstance(first, dict):
        return {key: mapped(function, first[key], *(other[key] for other in others)) for key in first}
    if isinstance(first, (list, tuple)):
        parts = [mapped(function, *items) for items in zip(first, *others)]
        return parts if isinstance(first, list) else tuple(parts)
    return None if first is None else function(first, *others)


def arguments_of(function: Any, args: Sequence[Any], kwargs: Dict[str, Any]) -> Dict[str, Any]:
    """The arguments that a call gives, all by name."""
    parameters = inspect.signature(function).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    return dict(zip(names, args), **kwargs)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """From now on, calls of a function or a method go to `wrapper`, with the real one as the first argument."""
    real = getattr(owner, name, None)
    if real is not None:
        setattr(owner, name, wrapped(real, wrapper))


def wrap_everywhere(real: Any, wrapper: Callable[..., Any], attribute: str = "") -> None:
    """The same for one of Keras's functions, in each of the modules that export it."""
    replacement, attribute = wrapped(real, wrapper), attribute or real.__name__
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] in _PACKAGES and getattr(module, "__dict__", {}).get(attribute) is real:
            setattr(module, attribute, replacement)


def wrapped(real: Any, wrapper: Callable[..., Any]) -> Any:
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(real, *args, **kwargs)

    # Keras reads signatures, and AutoGraph leaves a function alone if its module is Keras's.
    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        if hasattr(real, attribute):
            setattr(replacement, attribute, getattr(real, attribute))
    with suppress(ValueError):  # a built-in function may have none
        vars(replacement)["__signature__"] = inspect.signature(real)
    return replacement


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for a while. It goes round `__setattr__`, where Keras would track the value as state."""
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        attributes.pop(name, None)
        attributes.update(before)
