"""Mistakes in the optimiser's settings."""

import inspect
from collections.abc import Iterator

from torch import optim

from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.probe import Probe
from repro.keras import Family, optimizers

_ADADELTA_RATES = (1.0, 0.001)
_KERAS_NAMES = {"eps": "epsilon", "alpha": "rho"}


def other_rate(probe: Probe) -> Iterator[Finding]:
    used, keras, reference = probe.untrained.hyperparameters(), probe.keras, probe.reference_settings
    if keras and used.optimizer == "Adadelta" and used.lr in _ADADELTA_RATES:
        default = optimizers.defaults("adadelta", keras.family)["lr"]
        if used.lr != default and not (reference and reference.lr == used.lr):
            yield Finding(
                "adadelta-rate",
                Effect.RUINS,
                "Adadelta runs at another release's rate",
                f"Its rate is {used.lr:g}, and the default of Keras {keras.release} is {default:g}. The default "
                "went from 1 to 0.001 with TensorFlow 2. This is right only if the source passed that rate itself.",
                f'optimizer=Keras("{keras.release}").optimizer("adadelta")',
            )
            return
    if reference and (used.optimizer, used.lr) != (reference.optimizer, reference.lr):
        yield Finding(
            "learning-rate",
            Effect.OTHER_EXPERIMENT,
            "The optimiser or its learning rate is not that of the reference runs",
            f"This is {used.optimizer} at {used.lr:g}, and they used {reference.optimizer} at {reference.lr:g}.",
            f'optimizer=keras.optimizer("{reference.optimizer.lower()}", learning_rate={reference.lr:g})',
        )


def torch_defaults(probe: Probe) -> Iterator[Finding]:
    optimizer, keras, given = probe.untrained.optimizer, probe.keras, probe.fit.optimizer
    name, group = type(optimizer).__name__.lower(), optimizer.param_groups[0]
    if not keras or isinstance(given, optimizers.Optimizer) or name not in optimizers.NAMES:
        return
    theirs = optimizers.defaults(name, Family.KERAS_3 if name == "adamw" else keras.family)
    passed = getattr(given, "keywords", {})
    left = {
        setting: (parameter.default, keras_value)
        for setting, parameter in inspect.signature(type(optimizer)).parameters.items()
        if (keras_value := theirs.get(_KERAS_NAMES.get(setting, setting))) is not None
        and group.get(setting) == parameter.default != keras_value
        and not (setting == "lr" and ("lr" in passed or name == "adadelta"))
    }
    rate = f", learning_rate={group['lr']:g}" * (
        "lr" not in left and group["lr"] != theirs["lr"] and name != "adadelta"
    )
    fix = f'optimizer=keras.optimizer("{name}"{rate}' + f", momentum={group.get('momentum')}" * bool(
        group.get("momentum")
    )
    if left:
        yield Finding(
            "optimizer-defaults",
            Effect.RUINS if "lr" in left else Effect.NUDGES if left.keys() == {"eps"} else Effect.SHIFTS,
            f"{type(optimizer).__name__} is left at torch's defaults",
            "; ".join(f"{setting} is {ours:g}, where Keras has {value:g}" for setting, (ours, value) in left.items())
            + ".",
            f"{fix})",
        )
    elif isinstance(optimizer, optim.RMSprop) and keras.family.has_new_optimizers:
        yield Finding(
            "optimizer-formula",
            Effect.NUDGES,
            "RMSprop's epsilon is on the other side of the root",
            f"Keras {keras.release} adds it inside, so its divisor never falls below 3.2e-4. torch's can.",
            f"{fix})",
        )
    if group.get("weight_decay") and not group.get("decoupled_weight_decay"):
        yield Finding(
            "weight-decay",
            Effect.SHIFTS,
            "torch's weight_decay is not Keras's regulariser",
            "l2(x) adds x times the squared weights to the printed loss, and so pulls twice as hard as weight_decay=x.",
            f"penalty=lambda model: {group['weight_decay']:g} * model[0].weight.square().sum()",
        )


def other_release(probe: Probe) -> Iterator[Finding]:
    given, keras = probe.fit.optimizer, probe.keras
    if keras and isinstance(given, optimizers.Optimizer) and given.keras.family is not keras.family:
        yield Finding(
            "release",
            Effect.NUDGES,
            "The optimiser is another release's",
            f"It comes from Keras {given.keras.release}, and the experiment states {keras.release}.",
            f'optimizer=Keras("{keras.release}").optimizer("{given.name}")',
        )
