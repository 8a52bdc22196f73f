"""What a port has to share with its source besides the numbers: the length of an epoch, and the weightless layers."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from repro.experiment.references import FEWEST_RUNS, References
from repro.measurements import Layer, Measurements, Structure
from repro.verdict.outcome import Check, Status

MOST_DEVIATIONS = 5  # by which the size of a random split may be off

# `where(x > 0, ...)` is counted by its comparison alone, so that it stands for one row and not two.
_BY_HAND = "clamp|clamp_min|clip|maximum|minimum|gt|ge|lt|le|greater|less|sign|signbit|heaviside|abs|neg|exp|expm1"
_RECTIFIERS = "relu|relu6|leaky_relu|hardtanh|threshold"  # Keras's ReLU takes a ceiling, a slope and a threshold
_OTHER_ACTIVATIONS = (
    "[cgs]?elu|[pr]relu|silu|glu|mish|tanh|sigmoid|expit|hardsigmoid|hardswish|softplus|softsign|"
    "(log_)?softmax|log_?sigmoid|(hard|soft|tanh)shrink|erf|sin|cos|log|log1p|pow|square|sqrt"
)


@dataclass(frozen=True)
class _LayerKind:
    name: str
    rows: str  # a pattern for the start of its Keras class, since a summary may cut that short
    functions: str  # a pattern for the torch functions that can do its work
    optional_at_end: bool = False  # torch's losses take logits, so a port leaves out the last softmax or sigmoid
    may_do_nothing: bool = False


# Each call stands for one row, so the kinds that accept the fewest functions choose first.
_KINDS = (
    _LayerKind("MaxPooling", r"(Global)?MaxPool(ing)?(\dD?)?$", r".*max_pool.*|amax|topk"),
    _LayerKind("AveragePooling", r"(Global)?AveragePool(ing)?(\dD?)?$", r".*avg_pool.*|mean|sum|einsum|matmul|bmm"),
    _LayerKind("Dropout", r"(Alpha)?Dropout$|SpatialDr", r".*dropout.*|bernoulli|rand|rand_like|uniform"),
    _LayerKind("Softmax", r"Softmax$", r"(log_)?softmax|exp", optional_at_end=True),
    _LayerKind("ELU", r"ELU$", f"elu|celu|{_BY_HAND}"),
    _LayerKind("LeakyReLU", r"LeakyRe", f"leaky_relu|prelu|{_BY_HAND}"),
    _LayerKind("ReLU", r"ReLU$|Thresholded", f"{_RECTIFIERS}|{_BY_HAND}"),
    _LayerKind(
        "Activation",
        r"Activation$",
        f"{_RECTIFIERS}|{_OTHER_ACTIVATIONS}|{_BY_HAND}",
        optional_at_end=True,
        may_do_nothing=True,  # a summary does not tell Activation("linear") from the others
    ),
)


def epoch_checks(references: References, runs: Sequence[Measurements]) -> Iterator[Check]:
    """The rows and steps that the source printed for an epoch of its first fit."""
    fit = runs[0].fits[0]
    rows, batch_size = fit.structure.splits["train"][0], fit.hyperparameters.batch_size
    if references.train_samples and "train" not in fit.structure.uncounted:
        check = _check("training rows", references.train_samples, rows)
        if check.status == "miss":
            check.status = status_of_other_rows(references.train_samples, runs, 1, "train")
        if check.status == "miss":
            check.reason = f"The port trains on {rows:,} rows, and the source on {references.train_samples:,}."
        yield check
    if references.steps_per_epoch:
        printed = references.steps_per_epoch
        # Keras prints the planned number also where the data runs out or a callback ends the epoch.
        steps = printed if printed in fit.steps else fit.planned_steps or max(fit.steps)
        check = _check("steps in an epoch", printed, steps)
        if check.status == "miss" and steps == math.ceil(rows / batch_size):
            nearest_rows = min(max(rows, (printed - 1) * batch_size + 1), printed * batch_size)
            check.status = status_of_other_rows(nearest_rows, runs, 1, "train")
        if check.status == "miss":
            check.reason = (
                f"Steps in an epoch: the port takes {steps:,}, with {rows:,} rows in batches of "
                f"{batch_size:,}, and the source took {printed:,}."
            )
        yield check


def status_of_other_rows(printed: int, runs: Sequence[Measurements], fit: int, split: str) -> Status:
    """A split such as `rand(len(x)) < 0.8` has another size in each run. Only several seeds show that."""
    rows = np.array([run.fits[fit - 1].structure.splits[split][0] for run in runs], dtype=np.float64)
    if not runs[0].data_is_drawn:
        return "miss"
    if len(runs) < FEWEST_RUNS:
        return "unjudged" if abs(printed - rows.mean()) <= MOST_DEVIATIONS * math.sqrt(printed) else "miss"
    return "ok" if abs(printed - rows.mean()) <= MOST_DEVIATIONS * rows.std(ddof=1) else "miss"


def weightless_layer_checks(rows: Sequence[Layer], ours: Structure) -> Iterator[Check]:
    """Each activation, dropout and pooling row of a summary needs a call of its own in the port.

    Calls are counted and not placed: a summary lists branches and subclassed models in another order than they run.
    """
    if ours.calls is None:
        return
    hidden_calls, final_calls = Counter(ours.calls), Counter(ours.final_calls)
    last_weights = max((index for index, row in enumerate(rows) if row.params), default=0)
    hidden_rows = rows[: min(last_weights, len(rows) - ours.outputs)]  # a summary ends with a row for each output
    for kind in _KINDS:
        needed = hidden_rows if kind.optional_at_end else rows
        names = [row.name for row in needed if not row.params and re.match(kind.rows, row.kind)]
        if not names:
            continue
        usable = [hidden_calls] if kind.optional_at_end else [final_calls, hidden_calls]
        found = _take(usable, kind.functions, len(names))
        check = _check(f"{kind.name} layers", len(names), found)
        if check.status == "miss":
            check.reason = (
                f"{kind.name} layers: the source's summary lists {len(names)} ({', '.join(names)}), "
                f"and the port applies {found}."
            )
        if check.status == "miss" and kind.may_do_nothing:
            check.status = "missing"
            check.reason += ' Add the rest. If one is linear in the source, make its kind "Identity" in the references.'
        yield check


def _take(usable: list[Counter[str]], functions: str, wanted: int) -> int:
    """Use up to `wanted` calls of these functions, and say how many there were."""
    taken = 0
    for pattern in (functions.removesuffix(f"|{_BY_HAND}"), functions):  # what is written by hand suits other kinds too
        for unused in usable:
            for name in unused:
                if re.fullmatch(pattern, name):
                    count = min(unused[name], wanted - taken)
                    unused[name] -= count
                    taken += count
    return taken


def _check(label: str, source: int, ours: int) -> Check:
    return Check("requirement", label, "ok" if ours == source else "miss", f"{source:,}", ours_text=f"{ours:,}")
