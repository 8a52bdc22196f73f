"""Follow where the data of each fit comes from, and send it as the blueprint's `feeding`."""

import hashlib
import io
import traceback
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from . import data
from .data import Split
from .job import Job
from .library import Library
from .probes import NDArray
from .report import Document, Refusal, Report, described
from .runner import Runner
from .streams import MOST_BYTES, Streams

MOST_EVALUATIONS = 4  # of one fit

Place = Tuple[Any, ...]  # an argument's name, and the keys that lead into it
_ARGUMENTS = ("x", "y", "sample_weight")


class Feedings:
    def __init__(self, library: Library, job: Job, runner: Runner, report: Report) -> None:
        self._library = library
        self._runner = runner
        self._report = report
        self._folder = Path(job.blueprints or "")
        self._streams = Streams(library)
        self._sent: Dict[int, Document] = {}
        runner.note_evaluation = self.note_evaluation

    def note_fit(self, index: int, model: Any, call: Dict[str, Any], train: Split, validation: Optional[Split]) -> None:
        feeding: Document = {"validation": None, "validation_split": 0.0, "evaluations": []}
        feeding["train"] = self._rows(model, call, "x", call.get("steps_per_epoch"), call.get("shuffle", True))
        held_out = call.get("validation_data")
        if held_out is None or (isinstance(held_out, (list, tuple)) and not held_out):
            feeding["validation_split"] = float(call.get("validation_split") or 0)
        else:
            feeding["validation"] = self._rows(model, call, "validation_data", call.get("validation_steps"))
        feeding["has_tensorflow_seed"] = self._has_tensorflow_seed()
        self._send(index, feeding)

    def note_evaluation(self, index: int, model: Any, call: Dict[str, Any]) -> None:
        """`index` is that of the last fit that trained the model."""
        feeding = self._sent.get(index)
        if feeding and len(feeding["evaluations"]) < MOST_EVALUATIONS:
            feeding["evaluations"].append(self._rows(model, call, "x", call.get("steps")))
            self._send(index, feeding)

    def _send(self, index: int, feeding: Document) -> None:
        self._sent[index] = feeding
        self._report.send("blueprint", index=index, part="feeding", value=feeding)

    def _has_tensorflow_seed(self) -> bool:
        if self._library.builds_graphs:
            return False
        return self._library.tf.compat.v1.random.get_seed(None)[0] is not None

    def _rows(self, model: Any, call: Dict[str, Any], argument: str, steps: Any, shuffle: Any = False) -> Document:
        given: Any = call.get(argument)
        rows: Document = {"kind": self._streams.kind_of(given), "cell": self._runner.cell}
        rows["steps"] = int(steps) if steps else None
        try:
            places: List[Place] = [(argument, index) for index in range(3)]
            if rows["kind"] != "arrays":
                parts, rows["operations"] = self._streams.whole(given, bool(shuffle))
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
            return {"file": None}
        divisor = None
        if array.dtype.kind == "f":
            array, divisor = _compact(np.ascontiguousarray(array, "float32"))
        array = np.ascontiguousarray(array)
        digest = hashlib.sha256(f"{array.shape} {array.dtype}".encode())
        digest.update(array.data)
        path = self._folder / f"{digest.hexdigest()[:32]}.npy"
        if not path.exists():
            with io.FileIO(str(path), "w") as file:  # `open` is the mirror's, and the folder may be in the project
                np.save(file, array)
        return {"file": str(path), "divisor": divisor}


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
