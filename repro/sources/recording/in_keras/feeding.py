"""Follow where the data of each fit comes from, and send it as the blueprint's `feeding`."""

import hashlib
import io
import json
import sys
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from . import data
from .data import Split
from .job import Job
from .library import Library, wrap
from .probes import NDArray
from .report import Document, Refusal, Report, described
from .runner import Runner
from .streams import MOST_BYTES, Streams

MOST_EVALUATIONS = 4  # of one fit

Place = Tuple[Any, ...]  # an argument's name, and the keys that lead into it
_ARGUMENTS = ("x", "y", "sample_weight")
_NUMPY_DRAWS: Dict[str, Any] = {
    "normal": lambda shape, mean=0.0, stddev=1.0: np.float32(np.random.normal(mean, stddev, shape)),
    "uniform": lambda shape, minval=0, maxval=1: np.float32(np.random.uniform(minval, maxval, shape)),
    "shuffle": lambda value: np.random.permutation(np.asarray(value)),
}


class Feedings:
    def __init__(self, library: Library, job: Job, runner: Runner, report: Report) -> None:
        self._library = library
        self._runner = runner
        self._report = report
        self._own_files = job.mirror
        self._folder = Path(job.blueprints or "")
        self._streams = Streams(library)
        self._sent: Dict[int, Document] = {}
        self._trace = runner.start_trace()
        runner.note_evaluation = self.note_evaluation
        if not library.builds_graphs:
            for name, draw in _NUMPY_DRAWS.items():
                wrap(library.tf.random, name, partial(self._draw, draw))

    def note_fit(self, index: int, model: Any, call: Dict[str, Any], train: Split, validation: Optional[Split]) -> None:
        feeding: Document = {"validation": None, "validation_split": 0.0, "evaluations": []}
        feeding["train"] = self._rows(model, call, "x", call.get("steps_per_epoch"), train)
        held_out = call.get("validation_data")
        if held_out is None or (isinstance(held_out, (list, tuple)) and not held_out):
            feeding["validation_split"] = float(call.get("validation_split") or 0)
        else:
            feeding["validation"] = self._rows(model, call, "validation_data", call.get("validation_steps"), validation)
        feeding["has_tensorflow_seed"] = self._has_tensorflow_seed()
        self._send(index, feeding)

    def note_evaluation(self, index: int, model: Any, call: Dict[str, Any]) -> None:
        """`index` is that of the last fit that trained the model."""
        feeding = self._sent.get(index)
        if feeding and len(feeding["evaluations"]) < MOST_EVALUATIONS:
            self._trace.mark()
            feeding["evaluations"].append(self._rows(model, call, "x", call.get("steps"), None))
            self._send(index, feeding)

    def _send(self, index: int, feeding: Document) -> None:
        for step in self._trace.steps:
            if isinstance(step["states"], dict):
                is_needed = step["drew"] or step["kind"] == "keras"
                step["states"] = self._written(json.dumps(step["states"]).encode(), ".json") if is_needed else None
        feeding["trace"] = self._trace.steps
        self._sent[index] = feeding
        self._report.send("blueprint", index=index, part="feeding", value=feeding)

    def _draw(self, with_numpy: Any, real: Any, *args: Any, **kwargs: Any) -> Any:
        """A port draws with NumPy. So does the source where no seed tells the two apart, to be comparable."""
        callers = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(2))]
        runner = callers.index(Runner.run.__code__.co_filename) if Runner.run.__code__.co_filename in callers else 0
        is_data_code = runner > 0 and all(name.startswith(self._own_files) for name in callers[:runner])
        is_seeded = self._trace.draws.is_numpy_seeded or self._has_tensorflow_seed()
        if is_data_code and not is_seeded and self._library.tf.executing_eagerly():
            with suppress(TypeError, ValueError):  # it has further arguments, such as a seed
                return self._library.tf.constant(with_numpy(*args, **kwargs))
        return real(*args, **kwargs)

    def _has_tensorflow_seed(self) -> bool:
        if self._library.builds_graphs:
            return False
        return import_module("tensorflow.python.eager.context").global_seed() is not None

    def _rows(self, model: Any, call: Dict[str, Any], argument: str, steps: Any, read: Optional[Split]) -> Document:
        """`read` is what the recording has read of it."""
        given: Any = call.get(argument)
        rows: Document = {"kind": self._streams.kind_of(given), "cell": self._runner.cell}
        rows["steps"] = int(steps) if steps else None
        rows["mark"] = max(index for index, step in enumerate(self._trace.steps) if step["kind"] == "keras")
        rows["variables"] = {
            name: self._trace.name_of(call[name]) for name in (*_ARGUMENTS, argument) if call.get(name) is not None
        }
        try:
            places: List[Place] = [(argument, index) for index in range(3)]
            if rows["kind"] == "generator" and read:
                parts = list(read.read)
            elif rows["kind"] != "arrays":
                shuffle = argument == "x" and read is not None and bool(call.get("shuffle", True))
                parts, rows["operations"] = self._streams.whole(given, shuffle)
            elif argument == "x":
                parts, places = [call.get(name) for name in _ARGUMENTS], [(name,) for name in _ARGUMENTS]
            else:
                parts = list(given)
            orders = data.input_names(model), data.output_names(model), data.output_names(model)
            for name, part, place, order in zip(("inputs", "targets", "weights"), parts, places, orders):
                rows[name] = self._columns(part, place, order)
        except Refusal as refusal:
            rows["obstacle"] = str(refusal)
        except Exception as error:
            traceback.print_exc()
            rows["obstacle"] = f"could not be read again ({described(error)})"
        return rows

    def _columns(self, value: Any, place: Place, order: List[str]) -> List[Document]:
        if value is None:
            return []
        if isinstance(value, dict):
            keys: Any = data.ordered_keys(value, order)
        elif isinstance(value, (list, tuple)) and data.is_nest(value):
            keys = range(len(value))
        else:
            array = data.as_arrays(value)
            column = {"argument": place[0], "path": place[1:], "shape": array.shape}
            return [dict(column, is_list=isinstance(value, (list, tuple, range)), **self._kept(array))]
        return [column for key in keys for column in self._columns(value[key], (*place, key), [])]

    def _kept(self, array: NDArray) -> Document:
        if array.size * min(array.itemsize, 4) > MOST_BYTES:
            labels = _labels_of(array)
            if labels is None:
                return {"file": None}
            return dict(self._kept(labels), classes=array.shape[-1])
        divisor = None
        if array.dtype.kind == "f":
            array, divisor = _compact(np.ascontiguousarray(array, "float32"))
        file = io.BytesIO()
        np.save(file, np.ascontiguousarray(array))
        return {"file": self._written(file.getbuffer(), ".npy"), "divisor": divisor}

    def _written(self, contents: Any, suffix: str) -> str:
        path = self._folder / (hashlib.sha256(contents).hexdigest()[:32] + suffix)
        if not path.exists():
            # `open` is the mirror's by now, and the folder may lie in the user's project.
            with io.BufferedWriter(io.FileIO(str(path), "w")) as file:
                file.write(contents)
        return str(path)


def _labels_of(array: NDArray) -> Optional[NDArray]:
    """The class numbers, if the rows are one-hot. Those of a vocabulary take gigabytes."""
    if array.ndim != 2 or array.shape[1] == 1:
        return None
    labels: NDArray = array.argmax(1)
    is_one_hot = np.count_nonzero(array) == len(array) and (array[np.arange(len(array)), labels] == 1).all()
    return labels if is_one_hot else None


def _compact(array: NDArray) -> Tuple[NDArray, Optional[int]]:
    """Bytes and what they were divided by, if that gives the very same floats."""
    blocks = np.array_split(array.ravel(), array.size // 2**16 + 1)
    for divisor in (1, 255):
        found = []
        for block in blocks:
            with np.errstate(all="ignore"):
                as_bytes = np.rint(block * np.float32(divisor)).astype("uint8")
            if not np.array_equal(as_bytes / np.float32(divisor), block):
                break
            found.append(as_bytes)
        else:
            return np.concatenate(found).reshape(array.shape), divisor
    return array, None
