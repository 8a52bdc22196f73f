"""The arguments of one call of `fit`, as code for a `Fit`. Only known names and literals reach that code."""

import json
import re
from enum import Enum, auto

from repro.keras.metric_names import known_metric
from repro.keras.releases import Family
from repro.sources.printed.calls import UNKNOWN_ARGUMENTS, FitCall
from repro.sources.printed.printout import Arguments, PrintedFit, Settings
from repro.sources.printed.values import NONE, Constant, Thing, Value, is_off, number, whole_number

DEFAULT_BATCH_SIZE = 32

_LOSSES = (
    "mse",
    "mae",
    "huber",
    "mean_squared_error",
    "mean_absolute_error",
    "binary_crossentropy",
    "categorical_crossentropy",
    "sparse_categorical_crossentropy",
)
_OPTIMIZERS = ("sgd", "adam", "adamw", "adamax", "nadam", "rmsprop", "adadelta", "adagrad")
_MONITORING = {"monitor", "mode", "patience", "min_delta"}
_CALLBACKS = {
    "EarlyStopping": _MONITORING | {"baseline", "restore_best_weights", "start_from_epoch"},
    "ReduceLROnPlateau": _MONITORING | {"factor", "cooldown", "min_lr"},
    "ModelCheckpoint": {"monitor", "mode", "save_best_only"},
}
_ONLY_WATCH = ("TensorBoard", "CSVLogger", "History", "ModelCheckpoint", "ProgbarLogger", "TerminateOnNaN")


class OldRateName(Enum):
    """What the release did with `lr=`, which is the old name of `learning_rate=`."""

    USED = auto()
    IGNORED = auto()  # from 2.11 to 2.15
    UNKNOWN = auto()


def arguments_of(call: FitCall, fit: PrintedFit, family: Family | None, old_rate_name: OldRateName) -> Arguments:
    optimizer, remarks = _optimizer(call, family, old_rate_name)
    settings = {"loss": _losses(call.compiled_with.get("loss")), "optimizer": optimizer}
    if not all(_is_plain_metric(metric) for metric in _listed(call.compiled_with.get("metrics"))):
        settings["metrics"] = None
    settings |= _batches(call, family)
    given = call.compiled_with | call.arguments
    for name in ("loss_weights", "class_weight", "sample_weight", "steps_per_epoch", "validation_steps"):
        if not is_off(given.get(name)):
            settings[name] = _literal(given[name])
    callbacks = [callback_code(callback, fit) for callback in active_callbacks(call)]
    if callbacks:
        settings["callbacks"] = None if None in callbacks else f"[{', '.join(map(str, callbacks))}]"
    if isinstance(call.started_from, FitCall):
        settings |= _changes(call.started_from, call)
    return Arguments(settings, (*remarks, *_remarks(call)))


def takes_arrays(call: FitCall) -> bool:
    """A data set or generator brings its own targets, batches and order."""
    return not is_off(call.arguments.get("y"))


def active_callbacks(call: FitCall) -> list[Value]:
    """Those that may change what is trained."""
    return [value for value in _listed(call.arguments.get("callbacks")) if not _known_name(value, _ONLY_WATCH)]


def _listed(value: Value | None) -> list[Value]:
    if value is None or is_off(value):
        return []
    if isinstance(value, Thing) and value.items is not None:
        return value.items
    if isinstance(value, Thing) and value.entries is not None:
        return list(value.entries.values())
    return [value]


def _literal(value: Value) -> str | None:
    """The code of a number or a name, or of a list or dict of numbers."""
    if isinstance(value, Constant):
        if isinstance(value.value, str):
            return json.dumps(value.value) if re.fullmatch(r"\w+", value.value, re.ASCII) else None
        return repr(value.value) if value == NONE or number(value) is not None else None
    return _collection(value, [None if number(item) is None else _literal(item) for item in _listed(value)])


def _collection(value: Value, items: list[str | None]) -> str | None:
    """A list or a dict like this one, with this code for its items."""
    if not isinstance(value, Thing) or None in items:
        return None
    if value.items is not None:
        return f"[{', '.join(map(str, items))}]"
    keys = [_literal(Constant(key)) for key in value.entries or {}]
    if not keys or None in keys:
        return None
    return "{" + ", ".join(f"{key}: {item}" for key, item in zip(keys, items, strict=True)) + "}"


def _known_name(value: Value, known: tuple[str, ...]) -> str | None:
    if not isinstance(value, Thing) or value.altered or value.kind or UNKNOWN_ARGUMENTS in value.keywords:
        return None
    path = value.maker or value.path
    if "." in path and not re.search("keras|losses|optimizers|metrics|callbacks", path):  # the notebook's own
        return None
    name = path.rpartition(".")[2].lower().replace("_", "")
    return next((ours for ours in known if ours.lower().replace("_", "") == name), None)


def _numbers(keywords: dict[str, Value]) -> dict[str, float] | None:
    found = {}
    for name, value in keywords.items():
        if name == "name" or value == NONE:
            continue
        setting = number(value)
        if setting is None or not re.fullmatch(r"[a-z]+(?:_[a-z0-9]+)+|lr|rho|decay|[a-z]{7,}", name):
            return None
        found[name] = setting
    return found


def _as_code(function: str, name: str, settings: dict[str, float]) -> str:
    arguments = [f'"{name}"', *(f"{setting}={value!r}" for setting, value in settings.items())]
    return f"keras.{function}({', '.join(arguments)})"


def _losses(value: Value | None) -> str | None:
    if isinstance(value, Thing) and (value.items or value.entries):
        return _collection(value, [_loss(item) for item in _listed(value)])
    return _loss(value)


def _loss(value: Value | None) -> str | None:
    if isinstance(value, Constant):
        value = Thing(maker=str(value.value))
    if not isinstance(value, Thing) or value.arguments:
        return None
    name, settings = _known_name(value, _LOSSES), _numbers(value.keywords)
    if name is None or settings is None or settings.keys() - {"from_logits"}:
        return None
    return _as_code("loss", name, settings)


def _is_plain_metric(value: Value) -> bool:
    """Whether its printed name says what it computes. Settings, a new name or the notebook's own code hide that."""
    if isinstance(value, Constant):
        return True
    if not isinstance(value, Thing) or value.kind or value.arguments or value.keywords.keys() - {"name"}:
        return False
    if value.items is not None:
        return all(isinstance(item, Constant) for item in value.items)
    path = value.maker or value.path
    metric = known_metric(path.rpartition(".")[2])
    name = value.keywords.get("name", Constant(path.rpartition(".")[2]))
    return metric is not None and isinstance(name, Constant) and known_metric(str(name.value)) is metric


def callback_code(value: Value, fit: PrintedFit) -> str | None:
    name = _known_name(value, tuple(_CALLBACKS))
    positional = ["filepath", "monitor"] if name == "ModelCheckpoint" else ["monitor"]
    if name is None or not isinstance(value, Thing) or len(value.arguments) > len(positional):
        return None
    given = dict(zip(positional, value.arguments, strict=False)) | value.keywords
    for setting in ("verbose", "filepath", "save_weights_only"):
        given.pop(setting, None)
    monitor = given.get("monitor", Constant("val_loss"))
    if not isinstance(monitor, Constant) or monitor.value not in fit.metrics:  # Keras would skip the callback
        return None
    if "monitor" in given:
        given["monitor"] = Constant(fit.metrics[str(monitor.value)])
    settings = {setting: _literal(argument) for setting, argument in given.items()}
    if settings.keys() - _CALLBACKS[name] or None in settings.values():
        return None
    return f"keras.callbacks.{name}({', '.join(f'{setting}={code}' for setting, code in settings.items())})"


def _optimizer(call: FitCall, family: Family | None, old_rate_name: OldRateName) -> tuple[str | None, list[str]]:
    value = call.compiled_with.get("optimizer")
    if not isinstance(value, Thing) or len(value.arguments) > 1:  # the order of the others varies by release
        return None, []
    name, settings = _known_name(value, _OPTIMIZERS), _numbers(value.keywords)
    if name is None or settings is None:
        return None, []
    if ".legacy." in value.maker and family is not Family.TF_2_0:
        return None, [f"The source uses the legacy {name} optimiser, which is that of Keras 2.10."]
    remarks = []
    if "lr" in settings and ".legacy." not in value.maker:
        if old_rate_name is OldRateName.UNKNOWN:
            return None, [f"The source passes lr={settings['lr']} to {name}. Keras 2.11 to 2.15 ignore that name."]
        if old_rate_name is OldRateName.IGNORED:
            remarks.append(f"The source passes lr={settings.pop('lr')}, which its release ignored.")
        else:
            settings.pop("learning_rate", None)
    if value.arguments:
        rate = number(value.arguments[0])
        if rate is None:
            return None, []
        settings = {"lr": rate} | settings
    if isinstance(value.trained_by, FitCall) and value.trained_by.compiled_by is not call.compiled_by:
        remarks.append("An earlier fit used the same optimiser object, so its count of steps does not start at 0.")
    return _as_code("optimizer", name, settings), remarks


def _batches(call: FitCall, family: Family | None) -> Settings:
    """How the data is split, cut and ordered. What is as `Fit` has it by default is left out."""
    defaults: dict[str, Value] = {"validation_split": NONE, "shuffle": Constant(True), "batch_size": NONE}
    if UNKNOWN_ARGUMENTS in call.arguments:
        defaults = dict.fromkeys(defaults, Thing())
    given = defaults | call.arguments
    settings: Settings = {"batch_size": None}
    if takes_arrays(call) and given["batch_size"] == NONE and is_off(given.get("steps_per_epoch")):
        settings["batch_size"] = str(DEFAULT_BATCH_SIZE)
    elif takes_arrays(call) and whole_number(given["batch_size"]):
        settings["batch_size"] = _literal(given["batch_size"])

    if is_off(given.get("validation_data")) and not is_off(given["validation_split"]):  # Keras prefers the former
        settings["validation_split"] = _literal(given["validation_split"])

    shuffles = number(given["shuffle"])
    if not takes_arrays(call) or shuffles is None:
        settings["shuffle"] = None
    elif not shuffles:
        settings["shuffle"] = "False"
    elif call.seeded and family is Family.KERAS_3:
        settings["shuffle"] = '"once"'
    return settings


def _changes(earlier: FitCall, call: FitCall) -> Settings:
    """What a continued fit changes that only its porter can write."""
    changes: Settings = {}
    if call.parts != earlier.parts or call.given_weights != earlier.given_weights:
        changes["model"] = None
    if not call.data.is_same(earlier.data):
        changes["data"] = None
    if call.freezings != earlier.freezings:
        changes["frozen"] = None
    return changes


def _remarks(call: FitCall) -> list[str]:
    remarks = []
    pretrained = any(".applications." in part.maker and "weights" not in part.keywords for part in call.parts)
    if pretrained or call.given_weights:
        remarks.append("Some layers start from given or pretrained weights, which the port needs too.")
    for part in call.parts:
        for name, value in part.keywords.items():
            if name.endswith("_regularizer") and not is_off(value):
                remarks.append(f"A {part.made_by} layer has the {name} {_described(value)}. Add it with keras.layer.")
    return list(dict.fromkeys(remarks))


def _described(regularizer: Value) -> str:
    if isinstance(regularizer, Constant):
        return str(regularizer.value)
    if not isinstance(regularizer, Thing) or not regularizer.maker:
        return "(see the source)"
    factors = [_literal(value) or "?" for value in regularizer.arguments]
    factors += [f"{name}={_literal(value) or '?'}" for name, value in regularizer.keywords.items()]
    return f"{regularizer.made_by}({', '.join(factors)})"
