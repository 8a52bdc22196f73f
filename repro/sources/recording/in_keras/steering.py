"""What steers a fit: its callbacks, and what the source does to its optimiser. It makes the blueprint's `steering`."""

import inspect
from contextlib import suppress
from typing import Any, Dict, List, Optional, Tuple

from . import components
from .formulas import formula_of
from .job import Job, Log
from .layers import all_layers
from .library import Library, flattened, is_from_keras
from .names import defined_in
from .optimizers import DECAY_EXCLUSIONS, rate_in, schedule_of, set_rate, settings_of
from .own_code import NotPlain, OwnCode
from .rehearsal import rehearse
from .report import Document, Refusal, config_of, name_of

_MONITORING = ("EarlyStopping", "ReduceLROnPlateau", "ModelCheckpoint")


class Steerings:
    def __init__(self, library: Library, job: Job) -> None:
        self._library = library
        self._job = job
        self._callbacks: List[Any] = []  # kept alive, so that each has an id of its own
        self._left_at: Dict[int, Any] = {}  # the rate of each optimiser after its last recorded fit, by its id

    def describe(
        self, model: Any, call: Dict[str, Any], log: Optional[Log], fit: Document, is_reused: bool
    ) -> Document:
        """Also adds the callbacks to the recorded fit. `is_reused` says that the optimiser has had a fit before."""
        given = flattened(call.get("callbacks"))
        names = self._log_names(fit, log)
        idle = [callback for callback in given if _is_idle(callback, names, given)]
        callbacks = [callback for callback in given if components.steers(callback) and callback not in idle]
        _refuse_what_no_port_follows(model, call, callbacks)
        self._callbacks += callbacks
        rate = rate_in(fit["optimizer"]["config"])
        fit["callbacks"] = [components.describe_callback(callback) for callback in callbacks]
        fit["epoch_rates"] = components.epoch_rates(callbacks, rate, range(fit["initial_epoch"], fit["epochs"]))
        own = [callback for callback, found in zip(callbacks, fit["callbacks"]) if found["is_custom"]]
        own_code, fit["rehearsal"] = _rehearsed(own, model, names, fit, rate)

        optimizer = model.optimizer
        is_set_by_hand = isinstance(rate, float) and self._left_at.get(id(optimizer), rate) != rate
        if fit["epoch_rates"]:  # a later fit with this optimiser starts from there
            set_rate(self._library, optimizer, fit["epoch_rates"][-1])
        self._left_at[id(optimizer)] = rate_in(settings_of(optimizer))
        schedule = schedule_of(optimizer)
        has_own_schedule = schedule is not None and not is_from_keras(schedule)
        return {
            "log_names": names,
            "callbacks": [
                {
                    "identity": id(callback),
                    "place": self._place_of(callback) or fit["place"],
                    "schedule": _schedule_in(callback, model),
                    "own": own_code.get(id(callback)),
                }
                for callback in callbacks
            ],
            "idle_callbacks": [(name_of(callback), str(callback.monitor)) for callback in idle],
            "rate_set_by_hand": rate if is_set_by_hand and fit["keeps_optimizer"] else None,
            "reuses_optimizer": is_reused and not fit["keeps_optimizer"],
            "has_own_optimizer": not is_from_keras(optimizer),
            "excludes_from_decay": any(getattr(optimizer, name, None) for name in DECAY_EXCLUSIONS),
            "has_own_schedule": has_own_schedule,
            "schedule_place": (self._place_of(schedule) if has_own_schedule else "") or fit["place"],
            "schedule_formula": formula_of(self._library, schedule) if has_own_schedule else None,
        }

    def _place_of(self, thing: Any) -> str:
        """Where the source defines its class, or the function that it was given."""
        members = [*vars(type(thing)).values(), *vars(thing).values()]
        places = [defined_in(member, self._job) for member in members if inspect.isfunction(member)]
        return next(filter(None, places), "")

    def _log_names(self, fit: Document, log: Optional[Log]) -> List[str]:
        """As the release that printed spelled them."""
        if log and log.is_from_keras:
            names = [name for name in log.series if not name.startswith("val_") and name not in ("lr", "learning_rate")]
        elif self._job.family == "2.1" and self._job.release != "2.3":
            names = ["acc" if name == "accuracy" else name for name in fit["steps"]["metrics"]]
        else:
            names = list(fit["steps"]["metrics"])
        return names + [f"val_{name}" for name in names if fit["validation"]]


def _refuse_what_no_port_follows(model: Any, call: Dict[str, Any], steering: List[Any]) -> None:
    if call.get("validation_freq", 1) != 1:
        for callback in steering:
            if components.is_custom(callback) or str(getattr(callback, "monitor", "")).startswith("val_"):
                raise Refusal(f"its {name_of(callback)} sees the validation of only some epochs (validation_freq)")
    if getattr(model, "run_eagerly", False):  # a traced step would not notice
        settings = {name for layer in all_layers(model) for name in config_of(layer)}
        for callback in flattened(call.get("callbacks")):
            changed = sorted(settings & components.words_of(callback)[1] - set(vars(callback)))
            if changed:
                raise Refusal(f"its {name_of(callback)} changes the {changed[0]} of a layer")


def _is_idle(callback: Any, names: List[str], others: List[Any]) -> bool:
    """Keras only warns of a metric that is not in the logs. A callback of the source's own may have put it there."""
    if name_of(callback) not in _MONITORING or not getattr(callback, "save_best_only", True):
        return False
    is_usual = str(callback.monitor).rpartition("_")[2] in ("loss", "acc", "accuracy")
    return callback.monitor not in names and (is_usual or not any(map(components.is_custom, others)))


def _rehearsed(
    callbacks: List[Any], model: Any, names: List[str], fit: Document, rate: Any
) -> Tuple[Dict[int, Document], Optional[Document]]:
    """The code of each callback that is plain Python, by its id. If all of them are, also what they do together."""
    code = OwnCode(model)
    described = {}
    for callback in callbacks:
        with suppress(NotPlain):
            described[id(callback)] = code.callback(callback)
    if not callbacks or len(described) < len(callbacks):
        return described, None
    try:
        start = rate if isinstance(rate, float) else 1.0
        return described, rehearse(callbacks, list(described.values()), code, names, fit, start)
    except Exception:  # one of them needs more than the stand-in has
        return described, None


def _schedule_in(callback: Any, model: Any) -> Optional[Document]:
    try:
        return OwnCode(model).function(getattr(callback, "schedule", None))
    except NotPlain:
        return None
