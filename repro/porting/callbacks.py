"""The code of the callbacks that steer each fit."""

import re
from typing import Any

from repro.keras.metric_names import split_name, usual_name
from repro.keras.releases import Quirk, quirks_of
from repro.porting.draft import Arguments, Draft, Section, call, identifier, literal
from repro.porting.own_callbacks import write_callback, write_gap, write_scheduler
from repro.porting.plan import PlannedFit
from repro.sources.recording.format import Component
from repro.sources.recording.steering import CallbackOrigin

_MONITORING = {"monitor": "val_loss", "mode": "auto"}
# Those of `keras.callbacks` that need only their settings, with the defaults.
CALLBACKS: dict[str, dict[str, Any]] = {
    "EarlyStopping": _MONITORING
    | {"min_delta": 0, "patience": 0, "baseline": None, "restore_best_weights": False, "start_from_epoch": 0},
    "ReduceLROnPlateau": _MONITORING | {"factor": 0.1, "patience": 10, "min_delta": 1e-4, "cooldown": 0, "min_lr": 0},
    "ModelCheckpoint": _MONITORING | {"save_best_only": False},
    "TerminateOnNaN": {},
}


class Callbacks:
    def __init__(self, draft: Draft, fits: list[PlannedFit]) -> None:
        self._draft = draft
        self._has_several_fits = len(fits) > 1
        self._variables: dict[int, str] = {}  # by the callback's identity
        self._not_loaded: set[int] = set()  # the checkpoints that were left out of an earlier fit

    def arguments_of(self, fit: PlannedFit) -> Arguments:
        steering = fit.blueprint.steering
        for kind, monitor in steering.idle_callbacks:
            self._draft.notes.append(
                f"{kind} in {fit.recorded.place} did nothing, since the fit has no {monitor!r}. The port leaves it out."
            )
        codes = []
        for callback, origin in zip(fit.recorded.callbacks, steering.callbacks, strict=True):
            if callback.kind == "ModelCheckpoint" and not callback.is_custom and not fit.ends_on_checkpoint:
                self._not_loaded.add(origin.identity)
                continue
            if origin.identity in self._not_loaded and callback.config.get("save_best_only"):
                self._draft.notes.append(
                    f"The checkpoint in {fit.recorded.place} holds the best weights of earlier fits too. "
                    "The port's holds those of this fit."
                )
            code = self._variables.get(origin.identity) or self._code(fit, callback, origin)
            if code and self._has_several_fits and self._remembers(callback):
                code = self._variable(callback, origin, code)
            if code:
                codes.append(code)
        if steering.rate_set_by_hand is not None:
            rate = literal(steering.rate_set_by_hand)
            if codes:  # they may change it from there
                rate += f" if epoch == {fit.recorded.initial_epoch} else rate"
            codes.insert(0, call("keras.callbacks.LearningRateScheduler", f"lambda epoch, rate: {rate}"))
        return {"callbacks": f"[{', '.join(codes)}]"} if codes else {}

    def _code(self, fit: PlannedFit, callback: Component, origin: CallbackOrigin) -> str | None:
        """None for one that changes nothing."""
        names = fit.blueprint.steering.log_names
        if callback.is_custom:
            return write_callback(self._draft, callback.kind, origin, names)
        if callback.kind == "LearningRateScheduler":
            return call("keras.callbacks.LearningRateScheduler", write_scheduler(self._draft, fit, origin))
        if callback.kind not in CALLBACKS:
            return write_gap(self._draft, callback.kind, f"the callback {callback.kind}", fit.recorded.place)
        settings = dict(callback.config)
        if settings.get("save_best_only") is False:  # it then monitors nothing
            settings = {}
        if "monitor" in settings:
            if settings["monitor"] not in names:
                what = f"{callback.kind} with the callback that measures {settings['monitor']}"
                return write_gap(self._draft, callback.kind, what, fit.recorded.place)
            settings["monitor"] = usual_name(settings["monitor"])
            if settings.get("mode") == _usual_mode(settings["monitor"]):
                settings["mode"] = "auto"
        changed = [name for name, default in CALLBACKS[callback.kind].items() if settings.get(name, default) != default]
        return call(f"keras.callbacks.{callback.kind}", named={name: literal(settings[name]) for name in changed})

    def _remembers(self, callback: Component) -> bool:
        """Whether it matters which fits share it."""
        if callback.kind == "EarlyStopping" and Quirk.STOPPING_REMEMBERS_LAST_FIT in quirks_of(self._draft.release):
            return True
        return callback.is_custom or callback.kind == "ModelCheckpoint"

    def _variable(self, callback: Component, origin: CallbackOrigin, code: str) -> str:
        if origin.identity not in self._variables:
            words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", callback.kind).lower()
            name = self._variables[origin.identity] = identifier(words, self._draft.names)
            self._draft.names.add(name)
            self._draft.definitions[Section.TRAINING].append(f"{name} = {code}")
        return self._variables[origin.identity]


def _usual_mode(monitor: str) -> str | None:
    """The one that every release finds by itself."""
    _, metric = split_name(monitor)
    if metric and not metric.higher_is_better:
        return "min"
    return "max" if metric and metric.name == "accuracy" else None
