"""Our names for printed metrics."""

import re
from collections import Counter
from functools import lru_cache

from repro.keras.metric_names import known_metric, usual_name
from repro.sources.printed.printout import PrintedFit, Reason

_PARTS = re.compile(r"(?:(?:train(?:ing)?|avg|average|epoch)_)*(?:(val|valid|validation|test|testing)_)?(.+)")
_SETTINGS = ("lr", "learning_rate")


@lru_cache(maxsize=1024)
def metric_name(printed: str) -> str:
    """Our name for it: `val_acc` is `val_accuracy`, and `Training Cost` is `loss`."""
    name = _identifier(printed)
    parts = _PARTS.fullmatch(name.lower())
    metric = parts and known_metric("loss" if parts[2] == "cost" else parts[2])
    if not parts or not metric:
        return name
    return f"val_{metric.name}" if parts[1] else metric.name


def quantity(printed: str) -> str:
    """Our name for it, without its split."""
    return re.sub(r"(?i)^(?:val|test)_", "", metric_name(printed))


def keras_names(printed: list[str]) -> dict[str, str]:
    """Keras's names differ from each other, so they are kept where ours would not."""
    names = {name: usual_name(metric_name(name)) for name in printed}
    uses = Counter(names.values())
    return {name: ours if uses[ours] == 1 else name for name, ours in names.items()}


def fit_names(fit: PrintedFit) -> tuple[dict[str, str], dict[str, Reason]]:
    """Our name for each printed name that can be checked, and the reason for each that cannot."""
    series = fit.series
    left_out = {name: Reason.NO_METRIC for name in series if _identifier(name).lower() in _SETTINGS}
    validates = any(name.lower().startswith("val") for name in series)
    for name, texts in series.items():
        if validates and name.lower().startswith("test"):
            left_out[name] = Reason.THIRD_SPLIT
        elif fit.style == "loop" and are_in_other_units(quantity(name), texts):
            left_out[name] = Reason.COMPUTED
    kept = [name for name in series if name not in left_out]
    if fit.style == "keras":
        return keras_names(kept), left_out
    uses = Counter(map(metric_name, kept))
    left_out |= {name: Reason.SAME_NAME for name in kept if uses[metric_name(name)] > 1}
    return {name: metric_name(name) for name in kept if name not in left_out}, left_out


def are_in_other_units(metric: str, texts: list[str]) -> bool:
    """An accuracy of 91.2 may be a percentage or a count."""
    return metric == "accuracy" and any(float(text) > 1 for text in texts if not text.endswith("%"))


def _identifier(printed: str) -> str:
    return re.sub(r"\W+", "_", printed).strip("_")
