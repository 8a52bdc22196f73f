"""Compare each layer's output, and find the place in the port where the first one goes wrong."""

import math
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from repro.checking.bench import Bench, Match
from repro.checking.orders import Orders
from repro.checking.pairing import tensors_by_name
from repro.checking.search import Sighting
from repro.checking.tolerance import is_nearly, is_within_rounding
from repro.checking.trials import Trials
from repro.checking.watch import Computed, Use
from repro.checking.wording import layer_call, layer_title, range_pair
from repro.keras.layouts import layout_of
from repro.keras.losses import Loss
from repro.sources.recording.format import RecordedLayer, Tap
from repro.verdict.steps import Aspect, Compared


def compare_layers(bench: Bench, match: Match, trials: Trials, *, ends_alike: bool) -> list[Compared]:
    """A row for each layer, up to the first that differs.

    Where the losses and the gradients are alike, a tensor that the port never shows is no difference.
    """
    taps = bench.recorded.steps.taps
    rows: dict[int, Compared] = {}
    for training in (True, False):
        nearly = Sighting.of(taps, trials.exact.forward_pass(training), training=training)
        compared = {index: _found(bench, taps[index], trials, place, training) for index, place in nearly.found.items()}
        same = {index: place for index, place in nearly.found.items() if compared[index].status == "same"}
        exactly = replace(nearly, found=same)
        # A small error may fade below rounding in the next layers, which then seem to confirm this one.
        suspects = [index for index in compared if index not in same]
        if exactly.first_lost is not None:
            suspects.append(exactly.first_lost)
        lost = None if ends_alike else min(suspects, default=None)
        for index in same:
            if lost is None or index < lost:
                rows[taps[index].layer] = compared[index]
        if lost is not None:
            row = compared.get(lost) or _lost(bench, match, exactly, lost, training)
            if not training:
                row.subject += " in evaluation"
            rows.pop(taps[lost].layer, None)
            return [*rows.values(), row]
    return list(rows.values())


def _found(bench: Bench, tap: Tap, trials: Trials, place: int, training: bool) -> Compared:
    layer = bench.recorded.layers[tap.layer]
    computed = trials.exact.forward_pass(training).computed[place]
    assert computed.fingerprint is not None
    nudged = []
    for trial in trials.nudged:
        others = trial.forward_pass(training).computed[place : place + 1]  # a nudge may change the port's path
        nudged += [other.fingerprint for other in others if other.fingerprint is not None]
    expected = _fingerprint(tap, training)
    is_same = is_within_rounding(expected, computed.fingerprint, nudged)
    keras, ours = range_pair(expected, computed.fingerprint, is_same)
    row = Compared(Aspect.LAYERS, _subject(layer, tap), "same", keras, ours, computed.place)
    if not is_same:
        row.status, row.remark = "differs", _advice(bench, layer)
    return row


def _lost(bench: Bench, match: Match, sighting: Sighting, index: int, training: bool) -> Compared:
    """The row for a tensor of Keras's that the port computes nowhere."""
    taps = bench.recorded.steps.taps
    tap = taps[index]
    computed = sighting.watch.computed
    if tap.layer in match.pairing.names and not _is_activation(taps, index):
        use = _first_use(bench, match, sighting, tap.layer)
        if use:
            row = _wrong_input(bench, match, tap, use, training)
            if row:
                return row
            output = _first_like(tap, computed[use.time :]) or computed[use.time]
            return _difference(bench, tap, output, computed[use.time].place, training)

    # A layer without weights lies between its input and the next weights, if the port has it at all.
    start = max((sighting.found.get(source, 0) for source in tap.sources), default=0)
    later_layers = (later.layer for later in taps[index + 1 :] if later.layer != tap.layer)
    later_uses = (_first_use(bench, match, sighting, layer) for layer in later_layers)
    stop = next((use.time for use in later_uses if use and use.time > start), None)
    between = [item for item in computed[start + 1 : stop] if item.function not in ("dropout", "input")]
    changed = [item for item in between if not _has_same_values(item, computed[start])]
    ours = _first_like(tap, changed)
    if ours:  # one line may compute several tensors on the way to its result
        ours = _closest(tap, [item for item in changed if item.place == ours.place], training)
    if ours is None and computed[start].size == math.prod(tap.shape):
        row = _difference(bench, tap, computed[start], f"what follows {computed[start].place}", training)
        if index == len(taps) - 1 and _is_activation(taps, index) and not isinstance(bench.fit.loss, Loss):
            row.remark += ". If the port's loss applies this activation itself, the mistake is in that loss"
        return row
    ours = ours or next(iter(between), computed[start])
    return _difference(bench, tap, ours, ours.place, training)


def _wrong_input(bench: Bench, match: Match, tap: Tap, use: Use, training: bool) -> Compared | None:
    """The layer is not to blame if the port computes its input, and then gives it something else."""
    fit, given = bench.recorded, use.applied_to
    if given is None or not tap.sources or tap.sources[0] < 0:
        return None
    source = fit.steps.taps[tap.sources[0]]
    layer = fit.layers[tap.layer]
    if given.size != math.prod(source.shape):  # as after padding
        return None
    if not is_nearly(given.fingerprint, _fingerprint(source, training)):
        is_arithmetic = given.function in ("div", "truediv", "mul")  # of a hand-written normalisation
        if layout_of(layer.kind, layer.config).keeps_order and is_arithmetic:
            return None
        keras, ours = _both(source, given, training)
        fix = f"give it the output of {layer_title(fit.layers[source.layer])} as it is"
        return Compared(Aspect.LAYERS, f"the input of {layer_title(layer)}", "differs", keras, ours, given.place, fix)
    if Orders(fit, match.pairing.choices.junctions).of_input(tap.layer) is not None:
        remark = "the port has its features in an unknown order"
        return Compared(Aspect.LAYERS, _subject(layer, tap), "unchecked", remark=remark)
    return None


def _difference(bench: Bench, tap: Tap, computed: Computed, place: str, training: bool) -> Compared:
    layer = bench.recorded.layers[tap.layer]
    keras, ours = _both(tap, computed, training)
    return Compared(Aspect.LAYERS, _subject(layer, tap), "differs", keras, ours, place, _advice(bench, layer))


def _first_use(bench: Bench, match: Match, sighting: Sighting, layer: int) -> Use | None:
    """Of the port's weights for a Keras layer."""
    tensors = tensors_by_name(bench.model)
    uses = (sighting.watch.first_uses.get(id(tensors[name])) for name in match.pairing.names.get(layer, []))
    return next(filter(None, uses), None)


def _first_like(tap: Tap, computed: list[Computed]) -> Computed | None:
    return next((item for item in computed if item.size == math.prod(tap.shape)), None)


def _closest(tap: Tap, computed: list[Computed], training: bool) -> Computed:
    def distance(item: Computed) -> float:
        if item.fingerprint is None or item.size != math.prod(tap.shape):
            return math.inf
        return float(abs(item.fingerprint - _fingerprint(tap, training)).max())

    return min(computed, key=distance)


def _has_same_values(first: Computed, second: Computed) -> bool:
    return second.fingerprint is not None and is_nearly(first.fingerprint, second.fingerprint)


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


def _advice(bench: Bench, layer: RecordedLayer) -> str:
    advice = f"compute what Keras does here: {layer_call(layer)}"
    has_time_first = any(not getattr(module, "batch_first", True) for module in bench.model.modules())
    if has_time_first and layer.kind in ("LSTM", "GRU", "SimpleRNN", "Bidirectional", "MultiHeadAttention"):
        return f"{advice}. Keras has the batch axis first, so torch's layer needs batch_first=True"
    return advice
