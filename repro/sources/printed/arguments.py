"""The settings of one call of `fit`. Only names from the lists here and plain numbers reach generated code."""

import re
from enum import Enum, auto
from typing import Literal

from repro.keras.releases import Family
from repro.sources.printed.calls import UNKNOWN_ARGUMENTS, FitCall
from repro.sources.printed.printout import Arguments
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
_OPTIMIZERS = ("sgd", "adam", "adamw", "nadam", "rmsprop", "adadelta", "adagrad")
_CHANGE_TRAINING = ("callbacks", "class_weight", "sample_weight", "steps_per_epoch", "validation_steps")


class OldRateName(Enum):
    """What the release did with `lr=`, which is the old name of `learning_rate=`."""

    USED = auto()
    IGNORED = auto()  # from 2.11 to 2.15
    UNKNOWN = auto()


def arguments_of(call: FitCall, family: Family | None, old_rate_name: OldRateName) -> Arguments:
    optimizer, optimizer_remarks = _optimizer(call.compiled_with.get("optimizer"), family, old_rate_name)
    return Arguments(
        loss=_loss(call.compiled_with.get("loss")),
        optimizer=optimizer,
        batch_size=_batch_size(call),
        validation_split=_validation_split(call),
        shuffle=_shuffle(call, family),
        remarks=(*optimizer_remarks, *_remarks(call)),
    )


def takes_arrays(call: FitCall) -> bool:
    """A data set or generator brings its own targets, batches and order."""
    return not is_off(call.arguments.get("y"))


def _known_name(value: Thing, known: tuple[str, ...]) -> str | None:
    if value.altered or value.kind or UNKNOWN_ARGUMENTS in value.keywords:
        return None
    path = value.maker or value.path
    if "." in path and not re.search("keras|losses|optimizers|metrics", path):  # the notebook's own, from a module
        return None
    name = path.rpartition(".")[2].lower().replace("_", "")
    return next((ours for ours in known if ours.replace("_", "") == name), None)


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


def _as_code(name: str, settings: dict[str, float]) -> str:
    return ", ".join([f'"{name}"', *(f"{setting}={value!r}" for setting, value in settings.items())])


def _loss(value: Value | None) -> str | None:
    if not isinstance(value, Thing) or value.arguments:
        return None
    name, settings = _known_name(value, _LOSSES), _numbers(value.keywords)
    if name is None or settings is None or settings.keys() - {"from_logits"}:
        return None
    return _as_code(name, settings)


def _optimizer(value: Value | None, family: Family | None, old_rate_name: OldRateName) -> tuple[str | None, list[str]]:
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
    if value.trained_by:
        remarks.append("An earlier fit used the same optimiser object, so its count of steps does not start at 0.")
    return _as_code(name, settings), remarks


def _batch_size(call: FitCall) -> int | None:
    given = call.arguments.get("batch_size", NONE)
    if not takes_arrays(call):
        return None
    if given != NONE:
        return whole_number(given)
    if UNKNOWN_ARGUMENTS in call.arguments or not is_off(call.arguments.get("steps_per_epoch")):
        return None
    return DEFAULT_BATCH_SIZE


def _validation_split(call: FitCall) -> float | None:
    if not is_off(call.arguments.get("validation_data")):  # which Keras prefers
        return 0.0
    if "validation_split" not in call.arguments:
        return None if UNKNOWN_ARGUMENTS in call.arguments else 0.0
    given = call.arguments["validation_split"]
    return 0.0 if is_off(given) else number(given)


def _shuffle(call: FitCall, family: Family | None) -> bool | Literal["once"] | None:
    if not takes_arrays(call):
        return None
    if "shuffle" not in call.arguments and UNKNOWN_ARGUMENTS in call.arguments:
        return None
    given = number(call.arguments.get("shuffle", Constant(True)))
    if given is None:
        return None
    if given and call.seeded and family is Family.KERAS_3:
        return "once"
    return bool(given)


def _remarks(call: FitCall) -> list[str]:
    remarks = []
    unported = [name for name in _CHANGE_TRAINING if not is_off(call.arguments.get(name))]
    if not is_off(call.compiled_with.get("loss_weights")):
        unported.append("loss_weights")
    if unported:
        remarks.append(f"The source also passes {', '.join(unported)}. See docs/porting.md.")
    pretrained = any(".applications." in part.maker and "weights" not in part.keywords for part in call.parts)
    if pretrained or call.given_weights:
        remarks.append("Some layers start from given or pretrained weights, which the port needs too.")
    for part in call.parts:
        for name, value in part.keywords.items():
            if name.endswith("_regularizer") and not is_off(value):
                remarks.append(f"A {part.made_by} layer has the {name} {_described(value)}. Add it with penalty=.")
    return list(dict.fromkeys(remarks))


def _described(regularizer: Value) -> str:
    if isinstance(regularizer, Constant):
        return str(regularizer.value)
    if not isinstance(regularizer, Thing) or not regularizer.maker:
        return "(see the source)"
    factors = [_factor(value) for value in regularizer.arguments]
    factors += [f"{name}={_factor(value)}" for name, value in regularizer.keywords.items()]
    return f"{regularizer.made_by}({', '.join(factors)})"


def _factor(value: Value) -> str:
    return "?" if number(value) is None else str(number(value))
