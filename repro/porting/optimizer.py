"""The code of a fit's optimiser."""

import math
from typing import Any

from repro.errors import ReproError
from repro.keras.optimizer_defaults import defaults_of_release
from repro.keras.releases import Family, Quirk, family_of, quirks_of
from repro.porting.draft import Draft, Section, call, literal
from repro.porting.schedules import write_schedule
from repro.sources.recording.format import RecordedFit
from repro.sources.recording.steering import Steering

# Settings that change nothing that is trained, or only together with another.
_HARMLESS = ("name", "jit_compile", "is_legacy_optimizer", "ema_momentum", "ema_overwrite_frequency")
_CLIPPING = ("clipnorm", "clipvalue", "global_clipnorm")
_LAST_WITH_OLD_OPTIMIZERS, _LAST_OF_KERAS_2 = "2.10", "2.15"


def write_optimizer(draft: Draft, fit: RecordedFit, steering: Steering, behaves_as: str) -> str:
    """`behaves_as` is the release that the recording followed. Its defaults may not be those of the port's."""
    optimizer = fit.optimizer
    name = optimizer.kind.lower()
    if family_of(behaves_as) is family_of(draft.release):
        release, settings = _release_of(optimizer.config, draft.release), dict(optimizer.config)
    else:
        release, settings = draft.release, dict(optimizer.given)
    _mend_rate(draft, fit, release, settings)
    if Quirk.IGNORES_CLIPPING in quirks_of(release) and any(optimizer.given.get(setting) for setting in _CLIPPING):
        settings = {setting: value for setting, value in settings.items() if setting not in _CLIPPING}
        draft.notes.append(
            f"The optimiser in {fit.place} asks for clipping, which {release} ignored. So does the port."
        )
    if family_of(release) is Family.KERAS_2_1 and settings.get("global_clipnorm"):  # what its clipnorm does
        settings["clipnorm"] = settings.pop("global_clipnorm")
    if steering.reuses_optimizer and (name != "sgd" or optimizer.rates):
        draft.notes.append(
            f"The optimiser in {fit.place} had trained another model, and so did not count its steps from 0. "
            "The port's does."
        )

    try:
        defaults = defaults_of_release(name, release)
    except ReproError:
        return _gap(draft, f"the optimiser {optimizer.kind}", fit.place)
    unknown = [setting for setting, value in settings.items() if value and setting not in (*defaults, *_HARMLESS)]
    if steering.excludes_from_decay and settings.get("weight_decay"):
        unknown.append("exclude_from_weight_decay")
    if steering.has_own_optimizer or unknown:
        extra = f" with {' and '.join(unknown)}" if unknown else ""
        return _gap(draft, f"the optimiser {optimizer.kind}{extra}", fit.place)

    arguments = {}
    rate = settings.pop("lr", None)
    if isinstance(rate, dict | str):
        arguments["learning_rate"] = write_schedule(draft, steering, rate)
    elif rate is not None and not _is_default(rate, defaults["lr"]):
        arguments["learning_rate"] = literal(rate)
    for setting, value in settings.items():
        if setting in defaults and not _is_default(value, defaults[setting]):
            arguments[setting] = literal(value)
    keras = "keras" if release == draft.release else call("Keras", literal(release))
    return call(f"{keras}.optimizer", literal(name), named=arguments)


def _release_of(config: dict[str, Any], release: str) -> str:
    """From 2.9 to 2.15, Keras has its old optimisers and its new ones side by side."""
    is_new = "use_ema" in config
    if is_new == family_of(release).has_new_optimizers:
        return release
    return _LAST_OF_KERAS_2 if is_new else _LAST_WITH_OLD_OPTIMIZERS


def _mend_rate(draft: Draft, fit: RecordedFit, release: str, settings: dict[str, Any]) -> None:
    """Leave the rate that the release ran with under the name `lr`."""
    ignored = fit.optimizer.given.get("lr")
    if family_of(release) is Family.KERAS_2_15 and ignored is not None:
        settings.pop("lr", None)
        draft.notes.append(f"The source passes lr={ignored} in {fit.place}, which {release} ignored. So does the port.")
    if "learning_rate" in settings:
        settings.setdefault("lr", settings.pop("learning_rate"))


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, float) and isinstance(default, float):
        return math.isclose(value, default, rel_tol=1e-7)  # Keras keeps some in float32
    return value is None or value == default or not (value or default)


def _gap(draft: Draft, what: str, place: str) -> str:
    draft.imports.append("from collections.abc import Iterable")
    body = draft.gap(what, place)
    return draft.define(
        Section.TRAINING,
        "optimizer",
        lambda name: f"def {name}(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:\n    {body}",
    )
