"""What the source calls its layers, and where it makes them. Keras keeps neither."""

import inspect
import re
from pathlib import Path
from types import FrameType
from typing import Any, Dict, Iterator, Tuple

from .job import Job
from .library import Library, is_from_keras, wrap
from .runner import Runner

MOST_ITEMS = 100


class Names:
    def __init__(self, library: Library, runner: Runner, job: Job) -> None:
        self._runner = runner
        self._job = job
        self._layer = library.keras.layers.Layer
        self._made: Dict[int, Tuple[Any, str, str]] = {}  # each layer, kept alive, with its place and its `name=`
        self._variables: Dict[int, str] = {}
        self._results: Dict[int, str] = {}
        self._sizes: Dict[int, Dict[str, int]] = {}
        wrap(self._layer, "__init__", self._construct)

    def _construct(self, real: Any, layer: Any, *args: Any, **kwargs: Any) -> None:
        self._made.setdefault(id(layer), (layer, self._runner.place, ""))
        real(layer, *args, **kwargs)
        for frame in self._own_frames():
            if frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is layer:
                given = frame.f_code.co_varnames[: frame.f_code.co_argcount]
                self._sizes[id(layer)] = {
                    name: frame.f_locals[name] for name in given if type(frame.f_locals.get(name)) is int
                }
        if kwargs.get("name"):
            self._made[id(layer)] = (layer, self._made[id(layer)][1], str(kwargs["name"]))
        if hasattr(type(layer), "compile"):  # a functional model's tensors are still in the source's variables
            self.note_variables()

    def note_variables(self) -> None:
        for frame in self._own_frames():
            for name, value in list(frame.f_locals.items()):
                self._note(name, value)

    def _own_frames(self) -> Iterator[FrameType]:
        frame = inspect.currentframe()
        while frame:
            if frame.f_code.co_filename.startswith(self._job.mirror):
                yield frame
            frame = frame.f_back

    def _note(self, name: str, value: Any) -> None:
        if name.startswith("_") or name == "self":
            return
        if isinstance(value, self._layer) and name != "layer":
            self._variables.setdefault(id(value), name)
        elif "Tensor" in type(value).__name__ and getattr(value, "_keras_history", None):
            layer, _, place = value._keras_history
            if place == 0:
                self._results.setdefault(id(layer), name)

    def note_attributes(self, layer: Any) -> None:
        if not is_from_keras(layer):
            self._variables.update((id(value), name) for name, value in attributes_of(layer))

    def name_of(self, thing: Any) -> str:
        given = self._made.get(id(thing), (None, "", ""))[2]
        return self._variables.get(id(thing), given)

    def sizes_of(self, layer: Any) -> Dict[str, int]:
        """The whole numbers that the source gave to the constructor of its own class."""
        return self._sizes.get(id(layer), {})

    def result_of(self, layer: Any) -> str:
        return self._results.get(id(layer), "")

    def place_of(self, thing: Any, function: Any) -> str:
        """Where the source defines the function, or else where it makes the layer."""
        return defined_in(function, self._job) or self._made.get(id(thing), (None, self._runner.place, ""))[1]


def defined_in(function: Any, job: Job) -> str:
    """Its cell or line. It is empty for anything but a function of the source."""
    code = getattr(function, "__code__", None)
    if not code or not code.co_filename.startswith(job.mirror):
        return ""
    in_cell = re.search(r" (cell \d+)$", code.co_filename)
    if in_cell:
        return in_cell.group(1)
    file = Path(code.co_filename).name
    return f"line {code.co_firstlineno}" + ("" if file == Path(job.source).name else f" in {file}")


def attributes_of(layer: Any) -> Iterator[Tuple[str, Any]]:
    """The items of a list are numbered."""
    for name, value in vars(layer).items():
        if name.startswith("_"):
            continue
        yield name, value
        if isinstance(value, (list, tuple)):
            yield from ((f"{name}_{number}", item) for number, item in enumerate(value[:MOST_ITEMS], 1))
