"""Compare the dropout and the noise, which both sides switch off for the recorded steps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repro.checking.tolerance import is_nearly
from repro.checking.trials import Trial
from repro.checking.watch import Dropped
from repro.keras.layouts import own_config
from repro.sources.recording.format import RecordedFit
from repro.verdict.steps import Aspect, Compared


@dataclass(frozen=True)
class _InSource:
    subject: str
    dropout: Dropped  # its place says what is dropped
    other_places: tuple[Dropped, ...] = ()  # where it would do the same


def compare_dropout(fit: RecordedFit, trial: Trial) -> Iterator[Compared]:
    left = list(trial.in_training.dropped)
    # Those with a known place choose first.
    in_source = sorted(_in_source(fit), key=lambda item: item.dropout.fingerprint is None)
    for theirs in in_source:
        row, taken = _find(theirs, left)
        left = [ours for ours in left if ours not in taken]
        yield row
    # A layer may drop for each gate and in each direction.
    inside_layers = [theirs.dropout for theirs in in_source if theirs.dropout.fingerprint is None]
    left = [ours for ours in left if not any(_has_same_settings(ours, theirs) for theirs in inside_layers)]
    if left:
        yield Compared(
            Aspect.DROPOUT, "further dropout", "differs", "absent", _text(left[0]), left[0].place, "remove it"
        )
    if trial.in_evaluation.dropped and not fit.is_random_in_evaluation:
        ours = trial.in_evaluation.dropped[0]
        fix = "use nn.Dropout, or pass training=self.training"
        yield Compared(Aspect.DROPOUT, "dropout in evaluation", "differs", "off", _text(ours), ours.place, fix)


def compare_noise(fit: RecordedFit, trial: Trial) -> Iterator[Compared]:
    """A constant stood in for each draw, so only their number shows a draw that is shared by rows or by features."""
    theirs, draws = fit.steps.normal_draws, trial.in_training.draws
    if not theirs or not draws:
        return
    ours = sum(draw.size for draw in draws)
    subject = "the number of values drawn from a normal distribution for a batch"
    row = Compared(Aspect.DROPOUT, subject, "same", str(theirs), str(ours), draws[0].place)
    if ours != theirs:
        row.status = "differs"
        row.remark = "draw the noise in the shape that the source gives it; torch.randn_like(x) has the shape of x"
    yield row


def _find(wanted: _InSource, left: list[Dropped]) -> tuple[Compared, list[Dropped]]:
    """The row for one of the source's dropouts, and those of the port that stand for it."""
    theirs = wanted.dropout
    in_place = [ours for ours in left if any(_is_in_same_place(ours, at) for at in (theirs, *wanted.other_places))]
    alike = [ours for ours in in_place if _has_same_settings(ours, theirs)]
    row = Compared(Aspect.DROPOUT, wanted.subject, "same", _text(theirs), _text(theirs))
    if alike:
        row.place = alike[0].place
        if theirs.fingerprint is not None:
            return row, alike[:1]
        # Inside a layer, a hand-written cell drops at each step.
        return row, [ours for ours in alike if (ours.place, ours.shape) == (alike[0].place, alike[0].shape)]

    row.status = "differs"
    row.remark = f"drop {theirs.rate:g} of {theirs.place}, in training only"
    if theirs.kind == "SpatialDropout":
        row.remark += ", and whole channels at a time, as nn.Dropout2d does"
    elsewhere = [ours for ours in left if _has_same_settings(ours, theirs)]
    taken = (in_place or elsewhere)[:1]
    if in_place:
        row.ours = _text(in_place[0])
    elif elsewhere:
        row.ours = "in another place"
    else:
        row.ours = "absent"
    if taken:
        row.place = taken[0].place
    return row, taken


def _in_source(fit: RecordedFit) -> Iterator[_InSource]:
    taps = fit.steps.taps
    for rate in dict.fromkeys(fit.steps.own_dropout):
        yield _InSource("the source's own dropout", Dropped("Dropout", rate, "what the source does", None))
    for index, tap in enumerate(taps):
        if tap.is_never_training:
            continue
        layer = fit.layers[tap.layer]
        config = own_config(layer.config)
        if "Dropout" in layer.kind and config.get("rate") and layer.kind != "GaussianDropout":
            kind = next((kind for kind in ("SpatialDropout", "AlphaDropout") if kind in layer.kind), "Dropout")
            what = "the input"
            if tap.sources and tap.sources[0] >= 0:
                what = f"{fit.layers[taps[tap.sources[0]].layer].name}'s output"
            dropout = Dropped(kind, config["rate"], what, tap.in_training.values)
            across = _across_pooling(fit, index) if kind == "SpatialDropout" else []
            others = tuple(replace(dropout, fingerprint=taps[other].in_training.values) for other in across)
            yield _InSource(f"the layer {layer.name}", dropout, others)
        for setting, what in (("dropout", "the input"), ("recurrent_dropout", "the state")):
            if config.get(setting) and not tap.before_activation:
                if "Attention" in layer.kind:
                    what = "the attention scores"
                dropout = Dropped("Dropout", config[setting], f"{what} of {layer.name}", None)
                yield _InSource(f"{layer.name}'s {setting}", dropout)


def _across_pooling(fit: RecordedFit, index: int) -> list[int]:
    """The taps on the other side of a pooling layer next to this one. Dropping whole channels there is the same."""
    taps = fit.steps.taps
    pooling = [place for place, tap in enumerate(taps) if "Pool" in fit.layers[tap.layer].kind]
    after = [place for place in pooling if index in taps[place].sources]
    before = [source for place in pooling if place in taps[index].sources for source in taps[place].sources]
    return [place for place in (*before, *after) if place >= 0]


def _has_same_settings(ours: Dropped, theirs: Dropped) -> bool:
    return ours.kind == theirs.kind and math.isclose(ours.rate, theirs.rate, rel_tol=1e-5)


def _is_in_same_place(ours: Dropped, theirs: Dropped) -> bool:
    """A port may also drop from a whole sequence, and take its last step afterwards."""
    if ours.fingerprint is None or theirs.fingerprint is None:
        return True
    return any(_is_same_input(part, theirs.fingerprint) for part in (ours.fingerprint, *ours.last_steps))


def _is_same_input(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    """Dropout before a ReLU and after it are the same. So it is with a leaky one, which only scales the negatives."""
    wider, narrower = sorted((ours, theirs), key=np.min)
    if wider.min() < 0:
        slope = min(narrower.min(), 0) / wider.min()
        wider = np.where(wider < 0, slope * wider, wider)
    return is_nearly(wider, narrower)


def _text(dropout: Dropped) -> str:
    return f"{dropout.kind}({dropout.rate:g})"
