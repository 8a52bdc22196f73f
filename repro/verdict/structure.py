"""The source's `summary()` table and data shapes, held against the port's."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from repro.experiment.references import Fact, References
from repro.measurements import Layer, Measurements, Structure
from repro.verdict.outcome import Check
from repro.verdict.requirements import status_of_other_rows, weightless_layer_checks

Shape = tuple[int | None, ...]

_MERGING = re.compile(r"Concat|Subtract|Multiply|Maximum|Minimum|(Add|Average|Dot)$|.*Attention|TFOp|TensorFlowOp")


@dataclass(frozen=True)
class _Pair:
    """Rows of the summary, and the port's layers that hold the same weights."""

    rows: list[Layer]
    layers: list[Layer]


def structure_checks(references: References, runs: Sequence[Measurements]) -> list[Check]:
    """The summary is that of the first fit."""
    structures = [fit.structure for fit in runs[0].fits]
    checks = list(_layer_checks(references.layers, structures[0]))
    checks += weightless_layer_checks(references.layers, structures[0])
    for fact in references.facts:
        if fact.fit <= len(structures):
            checks.append(_fact_check(fact, runs))
        else:
            checks.append(Check("fact", fact.name, "missing", fact.text))
    return checks


def _layer_checks(rows: Sequence[Layer], ours: Structure) -> Iterator[Check]:
    waiting = [layer for layer in ours.layers if layer.params]
    pairs = _pair_up(rows, waiting, ours)
    for row in rows:
        pair = pairs.get(id(row), _Pair([row], []))
        if row.shape is not None:
            yield _shape_check(row.name, row.shape, pair, ours)
        if row is pair.rows[-1]:
            names = " + ".join(paired.name for paired in pair.rows)
            yield _count_check(f"{names} params", _params(pair.rows), _params(pair.layers))
    if rows and waiting:
        yield _count_check("params of further layers", 0, _params(waiting))


def _pair_up(summary: Sequence[Layer], waiting: list[Layer], ours: Structure) -> dict[int, _Pair]:
    """The pair of each row with weights, by the row's id. Layers that are paired leave `waiting`."""
    # The summary of a branched or subclassed model need not list its layers in the order in which they run.
    is_branched = ours.outputs > 1 or any(_MERGING.match(row.kind) for row in summary)
    is_in_order = not is_branched and all(row.shape is not None for row in summary)
    rows = [row for row in summary if row.params]
    pairs: dict[int, _Pair] = {}

    def take(pair: _Pair) -> None:
        pairs.update({id(row): pair for row in pair.rows})
        for layer in pair.layers:
            waiting.remove(layer)

    for index, row in enumerate(rows):
        if id(row) in pairs:
            continue
        starts = range(1 if is_in_order else len(waiting))
        options = [pair for start in starts for pair in _equal_in_params(rows[index:], waiting[start:], ours)]
        options.sort(key=lambda pair: (not _has_shape(row.shape, pair, ours), len(pair.rows) + len(pair.layers)))
        if options:
            take(options[0])
        elif is_in_order:
            take(_Pair([row], waiting[:1]))
    for row in rows:
        if id(row) not in pairs:
            take(_Pair([row], waiting[:1]))
    return pairs


def _equal_in_params(rows: list[Layer], layers: list[Layer], ours: Structure) -> Iterator[_Pair]:
    """The ways to pair the first of these rows with the first of these layers."""
    # One row can be several layers: a nested model, or a separable convolution.
    for count, total in enumerate(accumulate(layer.params for layer in layers), 1):
        if total == rows[0].params:
            yield _Pair(rows[:1], layers[:count])
    # One layer can be several rows, as with `nn.GRU(num_layers=2)`.
    if layers and layers[0].name in ours.composite:
        for count, total in enumerate(accumulate(row.params for row in rows), 1):
            if count > 1 and total == layers[0].params:
                yield _Pair(rows[:count], layers[:1])


def _plain_output(pair: _Pair, ours: Structure) -> Shape | None:
    """The shape of the one plain layer that stands for a row. For other rows, any tensor may be the output."""
    if len(pair.layers) != 1 or pair.layers[0].name in ours.composite:
        return None
    layer = pair.layers[0]
    is_called_again = any(other.name.startswith(f"{layer.name} #") for other in ours.layers)
    return None if is_called_again else layer.shape


def _candidates(pair: _Pair, ours: Structure) -> list[Shape]:
    output = _plain_output(pair, ours)
    if output is None:
        return list(ours.shapes)
    return [output, *(after for before, after in ours.cuts if before == output)]


def _has_shape(shape: Shape | None, pair: _Pair, ours: Structure) -> bool:
    if shape is None:
        return True
    wanted = [shape]
    if ours.stepwise and len(shape) > 1 and _plain_output(pair, ours) is None:
        wanted.append(shape[1:])  # a loop over time never holds the whole sequence
    return any(_same_shape(keras, torch) for keras in wanted for torch in _candidates(pair, ours))


def _shape_check(name: str, shape: Shape, pair: _Pair, ours: Structure) -> Check:
    is_found = _has_shape(shape, pair, ours)
    shown = _text(shape) if is_found else _nearest(shape, _candidates(pair, ours))
    return _check(f"{name} shape", _text(shape), shown, is_found)


def _fact_check(fact: Fact, runs: Sequence[Measurements]) -> Check:
    ours = runs[0].fits[fact.fit - 1].structure
    if fact.name == "dtype":
        return _check("data type", fact.text, ours.dtype, fact.text == ours.dtype)
    counts = {
        "total params": ours.trainable + ours.non_trainable,
        "trainable params": ours.trainable,
        "non-trainable params": ours.non_trainable,
    }
    if fact.name in counts:
        count = counts[fact.name]
        return _check(fact.name, fact.text, f"{count:,}", _numbers_in(fact.text.replace(",", "")) == (count,))
    split = fact.name.removesuffix(" shape")
    if split not in ours.splits:
        return Check("fact", fact.name, "missing", fact.text)
    printed, shape = _numbers_in(fact.text), ours.splits[split]
    has_same_rows = split in ours.uncounted or printed[:1] == shape[:1]
    is_same = has_same_rows and _same_shape(printed[1:], shape[1:])
    check = _check(fact.name, fact.text, str(printed if is_same else shape), is_same)
    if is_same and split in ours.uncounted:
        check.status = "skipped"
        check.ours_text = str((None, *printed[1:]))
    if printed and not has_same_rows and _same_shape(printed[1:], shape[1:]):
        check.status = status_of_other_rows(printed[0], runs, fact.fit, split)
    return check


def _numbers_in(text: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", text))


def _same_shape(keras: Shape, torch: Shape) -> bool:
    """Channels may come first or last, and axes of size 1 say nothing."""
    wanted = [size for size in keras if size != 1]
    for layout in (torch, _channels_last(torch)):
        sizes = [size for size in layout if size != 1]
        if len(sizes) == len(wanted) and all(want in (None, size) for want, size in zip(wanted, sizes, strict=True)):
            return True
    return False


def _nearest(shape: Shape, candidates: Sequence[Shape]) -> str:
    def distance(other: Shape) -> tuple[bool, int]:
        return len(other) != len(shape), abs(math.prod(filter(None, other)) - math.prod(filter(None, shape)))

    if not candidates:
        return "none"
    return _text(_channels_last(min(candidates, key=distance)))


def _channels_last(shape: Shape) -> Shape:
    return (*shape[1:], *shape[:1])


def _text(shape: Shape) -> str:
    return f"({', '.join(map(str, (None, *shape)))})"


def _params(layers: Sequence[Layer]) -> int:
    return sum(layer.params for layer in layers)


def _count_check(label: str, source: int, ours: int) -> Check:
    return _check(label, f"{source:,}", f"{ours:,}", source == ours)


def _check(label: str, source: str, ours: str, is_same: bool) -> Check:
    return Check("fact", label, "ok" if is_same else "miss", source, ours_text=ours)
