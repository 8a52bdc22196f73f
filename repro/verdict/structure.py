"""The source's `summary()` table and data shapes, held against the port's."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate

from repro.experiment.references import Fact, References
from repro.measurements import Layer, Structure
from repro.verdict.outcome import Check
from repro.verdict.requirements import weightless_layer_checks

Shape = tuple[int | None, ...]


def structure_checks(references: References, structures: Sequence[Structure]) -> list[Check]:
    first = structures[0]
    checks = _layer_checks(references.layers, first)
    if first.calls is not None:
        checks += weightless_layer_checks(references.layers, first.calls)
    return checks + [_fact_check(fact, structures[fact.fit - 1 : fact.fit]) for fact in references.facts]


def _layer_checks(rows: Sequence[Layer], ours: Structure) -> list[Check]:
    """Rows with weights are paired in order. The others may be plain functions in torch, so any tensor can match."""
    checks: list[Check] = []
    waiting = [layer for layer in ours.layers if layer.params]
    for row in rows:
        count, candidates = 0, list[Shape](ours.shapes)
        if row.params:
            # One Keras row can be several torch layers: a nested model, or a separable convolution.
            totals = list(accumulate(layer.params for layer in waiting))
            taken = totals.index(row.params) + 1 if row.params in totals else 1
            group, waiting = waiting[:taken], waiting[taken:]
            count = sum(layer.params for layer in group)
            if len(group) == 1 and group[0].shape and not re.search("RNN|LSTM|GRU|Attention", group[0].kind):
                candidates = [group[0].shape]
        if row.shape is not None:
            found = any(_same_shape(row.shape, shape) for shape in candidates)
            shown = _text(row.shape) if found else _nearest(row.shape, candidates)
            checks.append(_check(f"{row.name} shape", _text(row.shape), shown, found))
        checks.append(_check(f"{row.name} params", f"{row.params:,}", f"{count:,}", count == row.params))
    if rows and waiting:
        checks.append(_check("params of further layers", "0", f"{sum(layer.params for layer in waiting):,}", False))
    return checks


def _fact_check(fact: Fact, structures: Sequence[Structure]) -> Check:
    for ours in structures:
        if fact.name == "dtype":
            return _check("data type", fact.text, ours.dtype, fact.text == ours.dtype)
        numbers = tuple(map(int, re.findall(r"\d+", fact.text.replace(",", "" if "params" in fact.name else " "))))
        if fact.name.endswith("params"):
            count = {
                "total params": ours.trainable + ours.non_trainable,
                "trainable params": ours.trainable,
                "non-trainable params": ours.non_trainable,
            }[fact.name]
            return _check(fact.name, fact.text, f"{count:,}", numbers == (count,))
        if shape := ours.splits.get(fact.name.split()[0]):
            same = numbers[:1] == shape[:1] and _same_shape(numbers[1:], shape[1:])
            return _check(fact.name, fact.text, str(numbers if same else shape), same)
    return Check("fact", fact.name, "missing", fact.text)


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

    return _text(_channels_last(min(candidates, key=distance))) if candidates else "none"


def _channels_last(shape: Shape) -> Shape:
    return (*shape[1:], *shape[:1])


def _text(shape: Shape) -> str:
    return f"({', '.join(map(str, (None, *shape)))})"


def _check(label: str, source: str, ours: str, same: bool) -> Check:
    return Check("fact", label, "ok" if same else "miss", source, ours_text=ours)
