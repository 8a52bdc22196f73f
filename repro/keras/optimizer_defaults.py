"""The arguments of Keras's optimisers, and their defaults. This needs no torch, since `repro port` uses it."""

from typing import Any

from repro.errors import unknown
from repro.keras.releases import Family, Quirk, family_of, quirks_of


def defaults(name: str, family: Family) -> dict[str, Any]:
    """Every argument that this optimiser takes in this family of releases, with its default."""
    adam = {"lr": 0.001, "beta_1": 0.9, "beta_2": 0.999, "epsilon": 1e-7}
    own: dict[str, dict[str, Any]] = {
        "sgd": {"lr": 0.01, "momentum": 0.0, "nesterov": False},
        "adam": adam | {"amsgrad": False},
        "adamax": dict(adam),
        "nadam": dict(adam),
        "rmsprop": {"lr": 0.001, "rho": 0.9, "epsilon": 1e-7},
        "adadelta": {"lr": 0.001, "rho": 0.95, "epsilon": 1e-7},
        "adagrad": {"lr": 0.001, "epsilon": 1e-7},
    }
    common: dict[str, Any] = {"clipnorm": None, "clipvalue": None}
    if family is Family.KERAS_2_1:
        for optimizer, rate in {"adamax": 0.002, "nadam": 0.002, "adadelta": 1.0, "adagrad": 0.01}.items():
            own[optimizer]["lr"] = rate
    else:
        common["global_clipnorm"] = None
        own["rmsprop"] |= {"momentum": 0.0, "centered": False}
        own["adagrad"]["initial_accumulator_value"] = 0.1
    if family.has_new_optimizers:
        common["weight_decay"] = None
        own["adamw"] = own["adam"] | {"weight_decay": 0.004}
    elif name == "nadam":
        common["schedule_decay"] = 0.004
    else:
        common["decay"] = 0.0
    if name not in own:
        raise unknown(f"optimiser of Keras {family}", name, own)
    return common | own[name]


def defaults_of_release(name: str, release: str) -> dict[str, Any]:
    known = defaults(name, family_of(release))
    if "epsilon" in known and Quirk.EPSILON_IS_SMALLER in quirks_of(release):
        known["epsilon"] = 1e-8
    return known
