"""Compare each layer's output, and the dropout that was switched off for that."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from repro.checking.bench import Bench, Match
from repro.checking.orders import Orders
from repro.checking.pairing import tensors_by_name
from repro.checking.search import Sighting
from repro.checking.tolerance import is_nearly, is_within_rounding
from repro.checking.trials import Trials
from repro.checking.watch import Computed, Dropped
from repro.checking.wording import layer_call, layer_title, range_pair
from repro.sources.recording.format import RecordedLayer, Tap
from repro.verdict.steps import Aspect, Compared


def compare_layers(bench: Bench, match: Match, trials: Trials, *, ends_alike: bool) -> list[Compared]:
    """A row for each layer, up to the first that differs.

    Where the losses and the gradients are alike, a tensor that the port never shows is no difference.
    """
    taps = bench.recorded.steps.taps
    rows: dict[int, Compared] = {}
    for training in (True, False):
        nearly = Sighting.of(taps, trials.exact.passes[training], training=training)
        compared = {index: _found(bench, taps[index], trials, place, training) for index, place in nearly.found.items()}
        exactly = replace(
            nearly, found={index: nearly.found[index] for index, row in compared.items() if row.status == "same"}
        )
        lost = None if ends_alike else exactly.first_lost
        for index in exactly.found:
            if lost is None or index < lost:
                rows[taps[index].layer] = compared[index]
        if lost is not None:
            row = compared.get(lost) or _lost(bench, match, exactly, training)
            if not training:
                row.subject += " in evaluation"
            return [*(same for layer, same in rows.items() if layer != taps[lost].layer), row]
    return list(rows.values())


def _found(bench: Bench, tap: Tap, trials: Trials, place: int, training: bool) -> Compared:
    layer = bench.recorded.layers[tap.layer]
    computed = trials.exact.passes[training].computed[place]
    assert computed.fingerprint is not None
    others = [trial.passes[training].computed[place : place + 1] for trial in trials.nudged]
    nudged = [other[0].fingerprint for other in others if other and other[0].fingerprint is not None]
    expected = _fingerprint(tap, training)
    is_same = is_within_rounding(expected, computed.fingerprint, nudged)
    row = Compared(
        Aspect.LAYERS,
        _subject(layer, tap),
        "same",
        *range_pair(expected, computed.fingerprint, is_same),
        computed.place,
    )
    if not is_same:
        row.status, row.remark = "differs", _advice(layer)
    return row


def _lost(bench: Bench, match: Match, sighting: Sighting, training: bool) -> Compared:
    index = sighting.first_lost
    assert index is not None
    taps = bench.recorded.steps.taps
    tap = taps[index]
    layer = bench.recorded.layers[tap.layer]
    computed = sighting.watch.computed
    row = Compared(Aspect.LAYERS, _subject(layer, tap), "differs", remark=_advice(layer))
    after_sources = max((sighting.found.get(source, 0) for source in tap.sources), default=0)

    uses_weights = tap.layer in match.pairing.names and not _is_activation(taps, index)
    use = _first_use(bench, match, sighting, tap.layer if uses_weights else _next_weights(match, taps, index))
    if uses_weights and use and _may_be_reordered(bench, match, tap, use[1], training):
        return Compared(Aspect.LAYERS, row.subject, "unchecked", remark="the port has its features in an unknown order")
    if uses_weights and use:
        later = computed[use[0] :]
        output = next((item for item in later if item.size == math.prod(tap.shape)), later[0])
        row.place = later[0].place
        row.keras, row.ours = _both(tap, output, training)
        return row

    # A layer without weights lies between its input and the next weights, if the port has it at all.
    between = computed[after_sources + 1 : use[0] if use else None]
    between = [item for item in between if item.function not in ("dropout", "input")]
    ours = next((item for item in between if item.size == math.prod(tap.shape)), None)
    if ours is None and computed[after_sources].size == math.prod(tap.shape):
        row.place = f"what follows {computed[after_sources].place}"
        row.keras, row.ours = _both(tap, computed[after_sources], training)
        return row
    ours = ours or next(iter(between), computed[after_sources])
    row.place = ours.place
    row.keras, row.ours = _both(tap, ours, training)
    return row


def _first_use(bench: Bench, match: Match, sighting: Sighting, layer: int | None) -> tuple[int, NDArray[Any]] | None:
    """When the port first used the weights of a Keras layer, and the fingerprint of what it used them on."""
    tensors = tensors_by_name(bench.model)
    names = [] if layer is None else match.pairing.names[layer]
    uses = (sighting.watch.fed.get(id(tensors[name])) for name in names)
    return next(filter(None, uses), None)


def _next_weights(match: Match, taps: list[Tap], index: int) -> int | None:
    layers = (tap.layer for tap in taps[index + 1 :])
    return next((layer for layer in layers if layer in match.pairing.names), None)


def _may_be_reordered(bench: Bench, match: Match, tap: Tap, fed: NDArray[Any], training: bool) -> bool:
    """The layer gets the right values, after a flattening or a concatenation that no known order explains."""
    if Orders(bench.recorded, match.pairing.choices.junctions).of_input(tap.layer) is None:
        return False
    return is_nearly(fed, _fingerprint(bench.recorded.steps.taps[tap.sources[0]], training))


def _is_activation(taps: list[Tap], index: int) -> bool:
    return index > 0 and taps[index - 1].before_activation and taps[index - 1].layer == taps[index].layer


def _both(tap: Tap, ours: Computed, training: bool) -> tuple[str, str]:
    if ours.fingerprint is None or ours.size != math.prod(tap.shape):
        return f"of shape {tap.shape}", f"of shape {ours.shape}"
    return range_pair(_fingerprint(tap, training), ours.fingerprint)


def _fingerprint(tap: Tap, training: bool) -> NDArray[Any]:
    return (tap.in_training if training else tap.in_evaluation).values


def _subject(layer: RecordedLayer, tap: Tap) -> str:
    stage = " before its activation" if tap.before_activation else ""
    return f"the output of {layer_title(layer)}{stage}"


def _advice(layer: RecordedLayer) -> str:
    advice = f"compute what Keras does here: {layer_call(layer)}"
    if layer.kind in ("LSTM", "GRU", "SimpleRNN", "Bidirectional", "MultiHeadAttention"):
        return f"{advice}. Keras has the batch axis first, so torch's layer needs batch_first=True"
    return advice


def compare_dropout(bench: Bench, trials: Trials) -> Iterator[Compared]:
    left = list(trials.exact.passes[True].dropped)
    expected = list(_recorded_dropout(bench))
    # Those with a known place choose first.
    for subject, theirs in sorted(expected, key=lambda pair: pair[1].fingerprint is None):
        in_place = [ours for ours in left if _is_in_same_place(ours, theirs)]
        alike = [
            ours for ours in in_place if ours.kind == theirs.kind and math.isclose(ours.rate, theirs.rate, rel_tol=1e-5)
        ]
        row = Compared(Aspect.DROPOUT, subject, "same", _dropout_text(theirs), _dropout_text(theirs))
        if alike:
            row.place = alike[0].place
            taken = alike if theirs.fingerprint is None else alike[:1]  # a hand-written cell drops at each step
        else:
            taken = (in_place or left)[:1]
            row.status = "differs"
            row.ours = _dropout_text(taken[0]) if in_place else "absent there"
            row.place = taken[0].place if taken else ""
            row.remark = f"drop {theirs.rate:g} of {theirs.place}, in training only"
        left = [ours for ours in left if not any(ours is other for other in taken)]
        yield row
    for ours in left[:1]:
        yield Compared(
            Aspect.DROPOUT, "further dropout", "differs", "absent", _dropout_text(ours), ours.place, "remove it"
        )
    stays_on = any(layer.config.get("always_on") for layer in bench.recorded.layers)
    for ours in [] if stays_on else trials.exact.passes[False].dropped[:1]:
        fix = "use nn.Dropout, or pass training=self.training"
        yield Compared(Aspect.DROPOUT, "dropout in evaluation", "differs", "off", _dropout_text(ours), ours.place, fix)


def _recorded_dropout(bench: Bench) -> Iterator[tuple[str, Dropped]]:
    fit = bench.recorded
    for tap in fit.steps.taps:
        layer = fit.layers[tap.layer]
        config = layer.config["layer"]["config"] if "layer" in layer.config else layer.config
        if "Dropout" in layer.kind and config.get("rate") and layer.kind != "GaussianDropout":
            kind = next((kind for kind in ("SpatialDropout", "AlphaDropout") if kind in layer.kind), "Dropout")
            source = tap.sources[0] if tap.sources else -1
            what = f"{fit.layers[fit.steps.taps[source].layer].name}'s output" if source >= 0 else "the input"
            yield f"the dropout {layer.name}", Dropped(kind, config["rate"], what, tap.in_training.values)
        for setting in ("dropout", "recurrent_dropout"):
            if config.get(setting) and not tap.before_activation:
                yield (
                    f"{layer.name}'s {setting}",
                    Dropped("Dropout", config[setting], f"{layer.name}'s {setting}", None),
                )


def _is_in_same_place(ours: Dropped, theirs: Dropped) -> bool:
    """Dropout before a ReLU and after it are the same."""
    if ours.fingerprint is None or theirs.fingerprint is None:
        return True
    if min(ours.fingerprint[0], theirs.fingerprint[0]) < 0 <= max(ours.fingerprint[0], theirs.fingerprint[0]):
        return is_nearly(np.maximum(ours.fingerprint, 0), np.maximum(theirs.fingerprint, 0))
    return is_nearly(ours.fingerprint, theirs.fingerprint)


def _dropout_text(dropout: Dropped) -> str:
    return f"{dropout.kind}({dropout.rate:g})"
