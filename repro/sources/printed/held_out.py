"""Whether the data of an evaluation is known to be untouched held-out data."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from repro.sources.printed.printout import Split
from repro.sources.printed.values import ALL_ROWS, NONE, Constant, Function, Thing, Value, whole_number

_HELD_OUT = re.compile(r"(?i)test|(?<![a-z])(?:val|dev|te)(?![a-z])|valid|hold|held")
_KEEPS_THE_SAMPLES = re.compile(
    r"reshape|expand_dims|astype|(?:as)?array|to_?array|to_numpy|copy|len|batch|cache|prefetch|from_tensor_slices"
    r"|train_test_split"
)
_TRAINING_FORMS = {"fit_transform": "transform", "take": "skip"}  # what is done to training data in a step's place


@dataclass(frozen=True)
class FitData:
    """A fit's data, as it was when the fit ran."""

    training: list[Thing]
    validation: list[Thing]
    in_training: set[Thing]
    in_validation: set[Thing]

    @classmethod
    def of(cls, arguments: dict[str, Value]) -> "FitData":
        training = _arrays(arguments.get("x"), arguments.get("y"))
        validation = _arrays(arguments.get("validation_data"))
        return cls(training, validation, _ingredients(training), _ingredients(validation))

    def is_same(self, other: "FitData") -> bool:
        return _same_rows(self.training, other.training) and _same_rows(self.validation, other.validation)

    def split_of(self, arguments: dict[str, Value]) -> Split:
        """Test data is set apart from the training data, and nothing was done to it that was not done to that."""
        data = _arrays(arguments.get("x"), arguments.get("y"))
        if not data or not self.training:
            return Split.UNKNOWN
        ingredients = _ingredients(data, boundary=self.in_training)
        own = ingredients - self.in_training
        names = [_name(thing) for thing in own]
        common = ingredients & self.in_training
        if self.in_training.intersection(data) or any(self._is_trained_on(thing) for thing in common):
            return Split.TRAINING
        edits = {edit for thing in _ingredients(data) for edit in thing.edits}
        if _same_rows(data, self.validation) and edits <= self.in_validation:
            return Split.VALIDATION

        cuts = {thing for thing in own if thing.bounds not in (None, ALL_ROWS) and thing.owner in common}
        if not all(self._is_left_out(cut) for cut in cuts) or any("train" in name for name in names):
            return Split.TRAINING
        if not cuts and not any(_HELD_OUT.search(name) for name in names):
            return Split.UNKNOWN
        steps = _steps((own - cuts) | (edits - self.in_training))
        if steps <= _steps(self.in_training - _ingredients(data)):
            return Split.TEST
        return Split.ALTERED

    def _is_trained_on(self, common: Thing) -> bool:
        """Test data and training data may come from one set, but neither from the other."""
        name = _name(common)
        return common in self.training or (bool(_HELD_OUT.search(name)) and "train" not in name)

    def _is_left_out(self, cut: Thing) -> bool:
        used = [thing.bounds for thing in self.in_training if thing.bounds and thing.owner is cut.owner]
        return bool(used) and all(cut.bounds and _are_apart(cut.bounds, bounds) for bounds in used)


def _arrays(*values: Value | None) -> list[Thing]:
    """Several inputs come in a list or a dict, which is written anew for each call."""
    found = []
    for value in values:
        if not isinstance(value, Thing):
            continue
        parts = value.items or list((value.entries or {}).values())
        if any(isinstance(part, Thing) for part in parts) and not value.edits:
            found += _arrays(*parts)
        else:
            found.append(value)
    return found


def _ingredients(data: list[Thing], boundary: Collection[Thing] = ()) -> set[Thing]:
    """The data and all that went into it, no further back than the boundary."""
    found = set()
    waiting: list[Value] = list(data)
    while waiting:
        current = waiting.pop()
        if isinstance(current, Thing) and current not in found:
            found.add(current)
            if current not in boundary:
                waiting += [*current.sources, *current.edits]
    return found


def _name(thing: Thing) -> str:
    """Its variable, unless it is an imported function such as `train_test_split`."""
    return "" if "." in thing.path else thing.label.lower()


def _steps(things: set[Thing]) -> Counter[object]:
    """The calls and operations that made these, and that could change a sample or choose among them."""
    steps: Counter[object] = Counter()
    for thing in things:
        name = thing.operation or thing.made_by
        if name and not _KEEPS_THE_SAMPLES.fullmatch(name):
            steps[_TRAINING_FORMS.get(name, name), thing.bounds] += 1
            for setting in (*thing.arguments, *thing.keywords.values()):
                is_amount = isinstance(setting, Constant) and isinstance(setting.value, float)  # of noise, say
                if is_amount or isinstance(setting, Function):
                    steps[name, setting] += 1
    return steps


def _same_rows(first: list[Thing], second: list[Thing]) -> bool:
    if len(first) != len(second):
        return False
    for one, other in zip(first, second, strict=True):
        same_cut = one.bounds not in (None, ALL_ROWS) and one.bounds == other.bounds and one.owner is other.owner
        if one is not other and not same_cut:
            return False
    return True


def _are_apart(first: tuple[Value, Value], second: tuple[Value, Value]) -> bool:
    for (_, end), (start, _) in ((first, second), (second, first)):
        if end != NONE and end == start:
            return True
        end_row, start_row = whole_number(end), whole_number(start)
        if end_row is not None and start_row is not None and 0 <= end_row <= start_row:
            return True
    return False
