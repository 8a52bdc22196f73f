"""What Keras's methods do to a model, and the record of the calls that can print something."""

import re
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from repro.sources.printed.held_out import FitData
from repro.sources.printed.printout import Split
from repro.sources.printed.values import (
    NONE,
    Binding,
    Branch,
    Constant,
    Event,
    Load,
    Score,
    Thing,
    Value,
    contents,
    is_off,
)

UNKNOWN_ARGUMENTS = "**"  # the keyword under which a call keeps `*args` and `**kwargs` that are not known

_PARAMETERS = {
    "compile": ("optimizer", "loss"),
    "fit": ("x", "y", "batch_size", "epochs", "verbose", "callbacks", "validation_split", "validation_data", "shuffle"),
    "fit_generator": ("x", "steps_per_epoch", "epochs", "verbose", "callbacks", "validation_data"),
    "evaluate": ("x", "y", "batch_size", "verbose", "sample_weight", "steps"),
    "evaluate_generator": ("x", "steps"),
}
_OLD_NAMES = {"nb_epoch": "epochs", "generator": "x", "X": "x"}
_ONLY_IN_KERAS = {"epochs", "batch_size", "validation_split", "validation_data", "steps_per_epoch"}
_TRAINS = re.compile(r"(?i)train(?!able)|(?:^|_)fit|fine_?tun|apply_gradients")
_ONLY_READS = re.compile(r"(?i)^(?:len|type|str|append|function)$|plot|show|display|save|dump|summary|dot|predict|eval")
_EDITS_ITS_ARGUMENT = ("shuffle", "put", "putmask", "place", "copyto", "fill_diagonal")
_COMPILED = ("optimizer", "loss", "loss_weights", "metrics")
_LOADS = ("load_weights", "restore")


class Doubt(Enum):
    """Why it is not known how often some code ran."""

    BRANCH = auto()
    LOOP = auto()


@dataclass(eq=False)
class Call(Event):
    model: Thing
    arguments: dict[str, Value]
    site: int  # equal for the calls that one piece of code makes
    doubts: tuple[Doubt, ...]

    @property
    def silent(self) -> bool:
        return "verbose" in self.arguments and is_off(self.arguments["verbose"])

    @property
    def surely_prints(self) -> bool:
        verbose = self.arguments.get("verbose", NONE)
        return not self.doubts and isinstance(verbose, Constant) and UNKNOWN_ARGUMENTS not in self.arguments


@dataclass(eq=False)
class FitCall(Call):
    compiled_by: Event | None
    compiled_with: dict[str, Value]
    started_from: Event | None  # what trained or loaded the weights before
    parts: list[Thing]
    data: FitData
    structure: int
    freezings: int
    seeded: bool
    given_weights: bool


@dataclass(eq=False)
class EvaluateCall(Call):
    after: Event | None  # what left the whole model as it is
    split: Split
    checkpoint: Thing | None  # the callback of that fit whose weights were loaded since


@dataclass(eq=False)
class SummaryCall(Call):
    structure: int


@dataclass(eq=False)
class PrintCall(Event):
    parts: list[Value]
    doubts: tuple[Doubt, ...]


@dataclass
class Invocation:
    """A call as the code reader meets it."""

    name: str
    arguments: list[Value]
    keywords: dict[str, Value]
    site: int
    branch: Branch | None
    doubts: tuple[Doubt, ...]

    def by_name(self) -> dict[str, Value]:
        parameters = _PARAMETERS.get(self.name, ())
        named = dict(zip(parameters, self.arguments, strict=False))
        if len(self.arguments) > len(parameters) and self.name != "compile":
            named[UNKNOWN_ARGUMENTS] = Thing()
        for name, value in self.keywords.items():
            named[_OLD_NAMES.get(name, name)] = value
        return named


@dataclass(frozen=True)
class WeightsState:
    part: Thing
    trained_by: Event | None
    changed_by: Event | None


@dataclass
class Models:
    """Follows the models of a notebook from call to call."""

    events: list[Event] = field(default_factory=list)
    seeded: bool = False
    parts_visited: int = 0
    history: list[WeightsState] = field(default_factory=list)  # each part as it was before it was trained
    _files: dict[Value, Load] = field(default_factory=dict)  # what loading each of them would give
    _freezings: int = 0  # how often a layer has been frozen or unfrozen, in any model

    def call_method(self, model: Thing, call: Invocation) -> Value | None:
        """The result, or None if this is no method of a Keras model."""
        match call.name:
            case "compile":
                self._compile(model, call)
            case "fit" | "fit_generator" if _is_keras_model(model, call):
                self._fit(model, call)
            case "evaluate" | "evaluate_generator":
                return self._evaluate(model, call)
            case "summary" if _is_keras_model(model, call) or ".applications." in model.maker:
                self.events.append(SummaryCall(model, {}, call.site, call.doubts, self._structure(model)))
            case "add" | "pop" if model.holds_weights or model.path:
                model.sources += call.arguments or [NONE]
                model.changed_by = Event()
            case name if name in _LOADS:
                load = self.load(call)
                own = isinstance(load.fit, FitCall) and load.fit.model is model and model.changed_by is load.fit
                self.train(model, load if own else Load())
            case "save" | "save_weights":
                self._files[_file(call.arguments, call.keywords)] = Load()
            case "train_on_batch" | "train_step":
                self.train(model, Event())
            case "set_weights":
                self._set_weights(model, call)
            case "assign" | "assign_add" | "assign_sub":
                self.alter(model)
            case _:
                return None
        return Thing()

    def call_unknown(self, call: Invocation) -> None:
        """A function whose code is not in the notebook may do anything to a model that it is given."""
        if call.name in ("set_random_seed", "set_seed"):
            self.seeded = True
        edited = call.keywords.get("out")
        if call.name in _EDITS_ITS_ARGUMENT and call.arguments and "random_state" not in call.keywords:
            edited = call.arguments[0]
        if isinstance(edited, Thing):
            edited.edit(call.name, [])
        if call.name[:1].isupper() or call.name in ("clone_model", "zip", "list") or _ONLY_READS.search(call.name):
            return
        for value in [*call.arguments, *call.keywords.values()]:
            if not isinstance(value, Thing):
                continue
            if call.name == "set_value":
                self.alter(value)
            elif call.name == "apply_gradients" or (_TRAINS.search(call.name) and value.holds_weights):
                self.train(value, Event())
            elif call.name and value.compiled_by:
                value.changed_by = Event()

    def load(self, call: Invocation) -> Load:
        if call.doubts:
            return Load()
        return replace(self._files.get(_file(call.arguments, call.keywords), Load()))

    def train(self, model: Thing, event: Event) -> None:
        for part in self._weighted_parts(model):
            self.history.append(WeightsState(part, part.trained_by, part.changed_by))
            part.trained_by = part.changed_by = event

    def undo(self, length: int) -> list[WeightsState]:
        """Take back the training since the history had this length, which an `else` knows nothing of."""
        earlier = self.history[length:]
        del self.history[length:]
        undone = [WeightsState(state.part, state.part.trained_by, state.part.changed_by) for state in earlier]
        for state in reversed(earlier):
            state.part.trained_by = state.trained_by
            state.part.changed_by = state.changed_by
        self.parts_visited += len(undone)
        return undone

    def redo(self, undone: list[WeightsState], length: int) -> None:
        """Either branch may have run. A fit takes precedence, since its output shows whether it did."""
        fitted = {state.part for state in self.history[length:] if isinstance(state.part.trained_by, FitCall)}
        for state in undone:
            if state.part not in fitted:
                self.history.append(WeightsState(state.part, state.part.trained_by, state.part.changed_by))
                state.part.trained_by = state.trained_by
                state.part.changed_by = state.changed_by

    def alter(self, thing: Thing, attribute: str = "") -> None:
        """Something was assigned to a part of it, and so to a part of its owners."""
        if attribute == "trainable":
            self._freezings += 1
            return
        current: Thing | None = thing
        while current:
            current.altered = True
            if current.holds_weights:
                current.changed_by = Event()
            current = current.owner
            self.parts_visited += 1

    def _set_weights(self, target: Thing, call: Invocation) -> None:
        """Weights that are copied from a trained model carry its training into the new one."""
        origins = contents(Thing(sources=call.arguments))
        trained_by = next((origin.trained_by for origin in origins if origin.trained_by), None)
        self.parts_visited += len(origins)
        self.alter(target)
        while target.owner and not target.holds_weights:  # from `model.layers[0]` to the model
            target = target.owner
            self.parts_visited += 1
        target.given_weights = True
        if trained_by:
            target.trained_by = trained_by

    def _compile(self, model: Thing, call: Invocation) -> None:
        arguments = call.by_name()
        if len(call.arguments) > 2:  # the third is `metrics` or `loss_weights`, by release
            arguments.setdefault("metrics", call.arguments[2])
        if UNKNOWN_ARGUMENTS not in arguments:
            arguments.setdefault("optimizer", Constant("rmsprop"))
        for name in _COMPILED:
            value = arguments.get(name, NONE)
            if isinstance(value, Constant) and isinstance(value.value, str) and name != "metrics":
                value = Thing(maker=value.value)
            earlier = model.attributes.get(name)
            model.attributes[name] = Binding(value, call.branch, earlier.read() if earlier else None)
        model.compiled_by = model.changed_by = Event()

    def _fit(self, model: Thing, call: Invocation) -> None:
        compiled_with: dict[str, Value] = {}
        for name in _COMPILED:
            if name in model.attributes:
                compiled_with[name] = _as_it_is(model.attributes[name].read())
        arguments = call.by_name()
        data = FitData.of(arguments)
        self.parts_visited += len(data.in_training) + len(data.in_validation)
        trained = [part.trained_by for part in self._weighted_parts(model) if part.trained_by]
        parts = contents(model)
        fit = FitCall(
            model,
            {name: _as_it_is(value) for name, value in arguments.items()},
            data=data,
            freezings=self._freezings,
            site=call.site,
            doubts=call.doubts,
            compiled_by=model.compiled_by,
            compiled_with=compiled_with,
            started_from=trained[0] if trained else None,
            parts=parts,
            given_weights=any(part.given_weights or not is_off(part.keywords.get("weights")) for part in parts),
            structure=self._structure(model),
            seeded=self.seeded,
        )
        self.events.append(fit)
        self.train(model, fit)
        for callback in contents(arguments.get("callbacks", NONE)):
            if callback.made_by == "ModelCheckpoint":
                file = _file(callback.arguments, callback.keywords)
                self._files[file] = Load() if file in self._files else Load(fit, callback)  # it may keep an older best
        optimizer = model.attributes["optimizer"].read() if "optimizer" in model.attributes else None
        if isinstance(optimizer, Thing):
            optimizer.trained_by = fit

    def _evaluate(self, model: Thing, call: Invocation) -> Score:
        changes = {part.changed_by for part in self._weighted_parts(model)}
        after = changes.pop() if len(changes) == 1 else None
        arguments = call.by_name()
        if call.name == "evaluate_generator":
            arguments.setdefault("verbose", Constant(0))
        split = Split.UNKNOWN
        checkpoint = None
        if isinstance(after, Load) and after.fit:
            checkpoint = after.checkpoint
            after = after.fit
        if isinstance(after, FitCall):
            split = after.data.split_of(arguments)
            self.parts_visited += len(after.data.in_training)
        evaluation = EvaluateCall(model, arguments, call.site, call.doubts, after, split, checkpoint)
        self.events.append(evaluation)
        return Score(evaluation)

    def _weighted_parts(self, model: Thing) -> list[Thing]:
        parts = contents(model)
        self.parts_visited += len(parts)
        return [part for part in parts if part is model or part.holds_weights]

    def _structure(self, model: Thing) -> int:
        """A number that grows whenever the model's summary may change."""
        return self._freezings + len(model.sources)


def _file(arguments: list[Value], keywords: dict[str, Value]) -> Value:
    return arguments[0] if arguments else keywords.get("filepath", Thing())


def _as_it_is(value: Value) -> Value:
    """A copy that later statements do not change."""
    return replace(value) if isinstance(value, Thing) else value


def _is_keras_model(model: Thing, call: Invocation) -> bool:
    """scikit-learn's estimators and Keras's image generators have a `fit` too."""
    if model.holds_weights:
        return True
    if model.made_by[:1].isupper():
        return False
    if _ONLY_IN_KERAS & call.by_name().keys():
        return True
    return "model" in (model.path or model.label).lower()
