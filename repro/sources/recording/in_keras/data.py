"""Read the data of a fit, in any form that Keras takes, into arrays of a bounded size."""

import math
import time
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from . import probes
from .library import Library, flattened, mapped
from .probes import NDArray
from .report import Document, Refusal, stored

MOST_ROWS = 100_000
MOST_BYTES = 500 * 2**20
FEWEST_STREAMED_ROWS = 4000  # as many as the step check reads. A few batches do not show values that are rare.
MOST_SECONDS = 8  # for a stream
DEFAULT_BATCH_SIZE = 32

Batch = Tuple[Any, Any, Any]  # inputs, targets and sample weights, each a nest of arrays or None


class Split(NamedTuple):
    read: Batch  # all the rows, or as many as the bounds allow
    rows: Optional[int]
    batch_size: Optional[int]
    steps: Optional[int]
    shuffles: Optional[bool]


def read_splits(library: Library, model: Any, call: Dict[str, Any]) -> Tuple[Split, Optional[Split]]:
    """The training and the validation data of a call of `fit`."""
    source, held_out = call.get("x"), call.get("validation_data")
    if isinstance(held_out, (list, tuple)) and not held_out:
        held_out = None
    if is_stream(library, source):
        train = _read_stream(library, source, call.get("steps_per_epoch"))
    else:
        whole = as_arrays((source, call.get("y"), call.get("sample_weight")))
        if call.get("validation_split") and held_out is None:
            cut = int(row_count(whole) * (1.0 - call["validation_split"]))
            whole, held_out = taken(whole, slice(cut)), taken(whole, slice(cut, None))
        train = _read_arrays(whole, call.get("batch_size"), call.get("steps_per_epoch"), call.get("shuffle", True))
    if held_out is None:
        return _in_order(model, train), None
    if is_stream(library, held_out):
        validation = _read_stream(library, held_out, call.get("validation_steps"))
    else:
        validation = _read_arrays(as_arrays(_unpacked(tuple(held_out))), train.batch_size, None, False)
    return _in_order(model, train), _in_order(model, validation)


def row_count(batch: Any) -> int:
    return len(flattened(batch)[0])


def taken(batch: Any, rows: Any) -> Any:
    return mapped(lambda array: array[rows], batch)


def rows_for_steps(batch: Batch, size: int) -> Batch:
    """The rows of all steps. Each step's rows are spread over the range of the targets, and so over the classes."""
    count = row_count(batch)
    order = np.random.RandomState(0).permutation(count)
    for target in flattened(batch[1])[:1]:
        columns = target.reshape(count, -1)
        keys = columns.argmax(1) if columns.shape[1] > 1 else columns[:, 0]
        order = order[np.argsort(keys[order], kind="mergesort")]
    steps = []
    for step in range(probes.STEPS):
        places = np.linspace(0, count - 1, size) + step * count / (size * probes.STEPS)
        steps.append(np.random.RandomState(step).permutation(order[places.round().astype(int) % count]))
    rows: Batch = taken(batch, np.concatenate(steps))
    return rows


def by_name(arrays: Any, names: Sequence[str], prefix: str) -> Dict[str, Document]:
    parts = flattened(arrays)
    if isinstance(arrays, dict) and len(arrays) == len(parts):
        names = list(arrays)
    if len(names) != len(parts):
        names = [f"{prefix}_{index}" for index in range(len(parts))]
    return {name: stored(part) for name, part in zip(names, parts)}


def input_names(model: Any) -> List[str]:
    tensors = flattened(getattr(model, "inputs", None))
    names = getattr(model, "input_names", None) or [tensor.name for tensor in tensors]
    return [f"input_{index}" if name.startswith("keras_tensor") else name for index, name in enumerate(names)]


def output_names(model: Any) -> List[str]:
    return list(getattr(model, "output_names", None) or [])


def describe_split(split: Split, train: Optional[Split] = None) -> Document:
    inputs, targets = flattened(split.read[0]), flattened(split.read[1])
    moments = probes.data_moments(inputs, targets or inputs)
    if not targets:
        moments = {"inputs": moments["inputs"]}
    shared = 0
    if train:
        known = set(_row_hashes(train))
        shared = sum(row in known for row in _row_hashes(split))
    return {
        "rows": split.rows,
        "rows_read": row_count(split.read),
        "moments": {name: [stored(mean), stored(std)] for name, (mean, std) in moments.items()},
        "ranges": [[float(part.min()), float(part.max())] for part in inputs],
        "rows_in_training": shared,
    }


def _row_hashes(split: Split) -> Iterator[int]:
    for row in zip(*flattened(split.read[:2])):
        yield hash(b"".join(np.asarray(part, "float32").tobytes() for part in row))


def _in_order(model: Any, split: Split) -> Split:
    """Dicts get the order of the model's inputs and outputs."""

    def ordered(arrays: Any, names: List[str]) -> Any:
        if not isinstance(arrays, dict):
            return arrays
        return {name: arrays[name] for name in ordered_keys(arrays, names)}

    inputs, targets, weights = split.read
    outputs = output_names(model)
    return split._replace(
        read=(ordered(inputs, input_names(model)), ordered(targets, outputs), ordered(weights, outputs))
    )


def ordered_keys(arrays: Dict[str, Any], names: List[str]) -> List[str]:
    return names if names and set(names) <= set(arrays) else sorted(arrays)


def as_batch(item: Any) -> Batch:
    """One that a stream gave."""
    return _unpacked(tuple(as_arrays(part) for part in _unpacked(tuple(item) if isinstance(item, list) else item)))


def _unpacked(item: Any) -> Batch:
    parts = item if isinstance(item, tuple) else (item,)
    inputs, targets, weights = (*parts, None, None)[:3]
    return inputs, targets, weights


def as_arrays(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, dict):
        return {key: as_arrays(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)) and is_nest(value):
        parts = [as_arrays(part) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if array.dtype.kind == "O" and not any(isinstance(item, (str, bytes)) for item in array.flat):
        try:
            array = array.astype("float32")  # a frame with columns of several types
        except (TypeError, ValueError):
            raise Refusal("its rows are not arrays of one shape. Pad them before the fit") from None
    if array.dtype.kind not in "fiub":
        raise Refusal("its data is text, or otherwise not numbers. Turn it into numbers before it goes into the model")
    return array


def is_nest(items: Sequence[Any]) -> bool:
    """Whether a list or a tuple holds several arrays, and not the rows of one."""
    if len(items) == 3 and isinstance(items, tuple) and items[2] is None:
        return True
    first = items[0] if items else 0
    if isinstance(first, (list, tuple)):
        return is_nest(first) or (isinstance(items, tuple) and isinstance(first, list) and len(items) <= 3)
    return isinstance(first, dict) or len(getattr(first, "shape", ())) > 0


def _read_arrays(whole: Batch, batch_size: Optional[int], steps: Optional[int], shuffle: Any) -> Split:
    rows = row_count(whole)
    lengths = sorted({len(array) for array in flattened(whole)})
    if len(lengths) > 1 or not rows:
        raise Refusal(f"its arrays have {' and '.join(map(str, lengths))} rows")
    size = int(batch_size or (math.ceil(rows / steps) if steps else DEFAULT_BATCH_SIZE))
    row_bytes = sum(array[:1].nbytes for array in flattened(whole))
    most = max(min(MOST_ROWS, MOST_BYTES // row_bytes), probes.MOST_ROWS_IN_A_STEP)
    if rows > most:
        whole = taken(whole, np.sort(np.random.RandomState(0).permutation(rows)[:most]))
    return Split(whole, rows, size, int(steps or math.ceil(rows / size)), bool(shuffle))


def is_dataset(library: Library, source: Any) -> bool:
    return not library.builds_graphs and isinstance(source, library.tf.data.Dataset)


def is_sequence(library: Library, source: Any) -> bool:
    return isinstance(source, library.keras.utils.Sequence)


def is_stream(library: Library, source: Any) -> bool:
    return is_dataset(library, source) or is_sequence(library, source) or hasattr(source, "__next__")


def _read_stream(library: Library, source: Any, steps: Optional[int]) -> Split:
    length, shuffles = None, None
    batches = source
    if is_dataset(library, source):
        cardinality = int(library.tf.data.experimental.cardinality(source))
        length = cardinality if cardinality >= 0 else None
        shuffles = dataset_shuffles(source)
    elif is_sequence(library, source):
        length = len(source)
        batches = (source[index] for index in range(len(source)))
    # It may be endless. One batch more than an epoch shows whether it is.
    enough = max(int(steps), probes.STEPS) + 1 if steps and length is None else None
    kept, sizes, ended = _read_batches(batches, enough)
    if not kept:
        raise Refusal("its data has no batches")
    if ended:
        length = len(sizes)
    # A stream that repeats has a short batch at the end of each pass.
    is_regular = sizes.count(max(sizes)) * 2 >= len(sizes)
    return Split(
        read=mapped(lambda *parts: np.concatenate(parts), *kept),
        rows=sum(sizes) if ended else None,
        batch_size=max(sizes) if is_regular else None,
        steps=int(steps) if steps else length,
        shuffles=shuffles,
    )


def _read_batches(batches: Any, enough: Optional[int]) -> Tuple[List[Batch], List[int], bool]:
    """The batches that are shaped like the first, the sizes of all, and whether the stream came to its end."""
    kept: List[Batch] = []
    sizes = []
    rows = size_in_bytes = 0
    deadline = math.inf
    for item in batches:
        deadline = min(deadline, time.monotonic() + MOST_SECONDS)  # from the first, which may fill a shuffle buffer
        batch = as_batch(item)
        if any(array.ndim == 0 for array in flattened(batch)):
            raise Refusal("its data does not come in batches")
        sizes.append(row_count(batch))
        if not kept or _row_shapes(batch) == _row_shapes(kept[0]):
            kept.append(batch)
        rows += sizes[-1]
        size_in_bytes += sum(array.nbytes for array in flattened(batch))
        has_enough = enough is not None and len(sizes) >= enough and rows >= FEWEST_STREAMED_ROWS
        if has_enough or rows > MOST_ROWS or size_in_bytes > MOST_BYTES or time.monotonic() > deadline:
            return kept, sizes, False
    return kept, sizes, True


def _row_shapes(batch: Any) -> List[Tuple[int, ...]]:
    return [array.shape[1:] for array in flattened(batch)]


def dataset_shuffles(dataset: Any) -> Optional[bool]:
    """Whether each pass has an order of its own. What goes before a cache is read only once."""
    kind = type(dataset).__name__
    if "Shuffle" in kind and getattr(dataset, "_reshuffle_each_iteration", True) is not False:
        return True
    if "Cache" in kind:
        return False
    if "FlatMap" in kind and "generator" in str(getattr(getattr(dataset, "_map_func", None), "_func", "")):
        return None
    answers = [dataset_shuffles(earlier) for earlier in dataset._inputs()]
    if True in answers:
        return True
    return None if None in answers else False


def as_tensors(library: Library, arrays: Any) -> Any:
    """As `fit` would hand them to the model."""

    def converted(array: NDArray) -> Any:
        if array.ndim == 1 and not library.is_keras_3:
            array = array[:, None]
        return library.tf.constant(array.astype(library.keras.backend.floatx()) if array.dtype.kind == "f" else array)

    return mapped(converted, arrays)
