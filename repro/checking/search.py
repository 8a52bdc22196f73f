"""Find the way to read a port under which the most of Keras's tensors turn up in its forward pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from repro.checking.adapters import Form, rescaled
from repro.checking.bench import Bench, Match
from repro.checking.data import forms_by_likeness, rescaled_forms
from repro.checking.orders import Orders
from repro.checking.pairing import Choices, NoCounterpart, Pairing, in_order_of_use
from repro.checking.tolerance import is_nearly
from repro.checking.watch import Watch
from repro.sources.recording.format import Tap

MOST_PASSES = 150


@dataclass(frozen=True)
class Sighting:
    """Where in one pass of the port each of Keras's tensors was computed."""

    taps: list[Tap]
    watch: Watch
    found: dict[int, int]  # from a tap to its place in `watch.computed`

    @classmethod
    def of(cls, taps: list[Tap], watch: Watch, *, training: bool) -> "Sighting":
        found: dict[int, int] = {}
        for index, tap in enumerate(taps):
            expected = (tap.in_training if training else tap.in_evaluation).values
            distances = {
                place: np.abs(computed.fingerprint - expected).max()
                for place, computed in enumerate(watch.computed)
                if computed.size == math.prod(tap.shape) and is_nearly(computed.fingerprint, expected)
            }
            if distances:
                found[index] = min(distances, key=lambda place: distances[place])
        return cls(taps, watch, found)

    @property
    def first_lost(self) -> int | None:
        """A tap that was not found, and after which nothing that depends on it was.

        A port may fuse layers, as a stacked LSTM does, and so never show what lies between them.
        """
        confirmed = set(self.found)
        for index in reversed(range(len(self.taps))):
            if index in confirmed:
                confirmed.update(self.taps[index].sources)
        return next((index for index in range(len(self.taps)) if index not in confirmed), None)


def best_match(bench: Bench) -> Match:
    """Starts with the usual choices, and changes one at a time for as long as that helps."""
    input_forms = forms_by_likeness(bench)
    with bench.loaded(None):
        first_pass = bench.watch_pass(bench.inputs(input_forms[0]), training=False)
    shapes = in_order_of_use(bench.model, first_pass.used)
    targets = next(iter(bench.target_forms()), None)
    match = Match(Pairing(bench.recorded, shapes, Choices()), input_forms[0], targets)
    sighting = _sight(bench, match)
    tried = 0
    candidates = _neighbours(bench, match, sighting, shapes, input_forms)
    while sighting.first_lost is not None and tried < MOST_PASSES:
        other = next(candidates, None)
        if other is None:
            break
        tried += 1
        try:
            other_sighting = _sight(bench, other)
        except (RuntimeError, IndexError):  # the model cannot take its inputs in that form
            continue
        if len(other_sighting.found) > len(sighting.found):
            match, sighting = other, other_sighting
            candidates = _neighbours(bench, match, sighting, shapes, input_forms)
    return match


def _sight(bench: Bench, match: Match) -> Sighting:
    with bench.loaded(match.pairing), np.errstate(all="ignore"):
        watch = bench.watch_pass(bench.inputs(match.inputs), training=False)
    return Sighting.of(bench.recorded.steps.taps, watch, training=False)


def _neighbours(
    bench: Bench, match: Match, sighting: Sighting, shapes: dict[str, tuple[int, ...]], input_forms: list[Form]
) -> Iterator[Match]:
    for choices in _other_choices(bench, match.pairing, sighting):
        try:
            yield replace(match, pairing=Pairing(bench.recorded, shapes, choices))
        except NoCounterpart:
            continue
    for form in chain(input_forms, _scaled_elsewhere(bench, match, sighting), rescaled_forms(bench, input_forms[0])):
        yield replace(match, inputs=form)


def _scaled_elsewhere(bench: Bench, match: Match, sighting: Sighting) -> Iterator[Form]:
    """The port's input, so scaled that its first weights get the range of values that Keras's first weights get.

    Unlike the range of the data, this is exact where the two sides have drawn different rows.
    """
    fit = bench.recorded
    first_use = next(iter(sighting.watch.first_uses.values()), None)
    first_tap = next((tap for tap in fit.steps.taps if tap.layer in match.pairing.names), None)
    if len(match.inputs) > 1 or not first_use or not first_use.applied_to or not first_tap or not first_tap.sources:
        return
    given, reaches = sighting.watch.computed[0].fingerprint, first_use.applied_to.fingerprint
    if given is None or reaches is None or reaches.min() == reaches.max():
        return
    (inputs,) = fit.steps.inputs.values()
    batch = inputs.values[: fit.steps.batch_size].astype(np.float64)
    source = first_tap.sources[0]
    wanted = batch if source < 0 else fit.steps.taps[source].in_evaluation.values
    slope = np.ptp(given.astype(np.float64)) / np.ptp(reaches.astype(np.float64))
    least, greatest = (given.min() + slope * (end - reaches.min()) for end in (wanted.min(), wanted.max()))
    yield (rescaled(match.inputs[0], (batch.min(), batch.max()), (least, greatest)),)


def _other_choices(bench: Bench, pairing: Pairing, sighting: Sighting) -> Iterator[Choices]:
    assert sighting.first_lost is not None
    fit, choices = bench.recorded, pairing.choices
    junctions = Orders.junctions(fit)
    for tap, count in junctions.items():
        for option in range(count):
            if option != choices.junctions.get(tap, 0):
                yield replace(choices, junctions=choices.junctions | {tap: option})
    if len(junctions) > 1:  # a port that keeps its channels last does so everywhere
        flattening = [tap for tap in junctions if fit.layers[fit.steps.taps[tap].layer].kind != "Concatenate"]
        yield replace(choices, junctions=choices.junctions | dict.fromkeys(flattening, 1))
    # Two branches of one shape can be mixed up, which shows only where they are first treated differently.
    for layer in dict.fromkeys(tap.layer for tap in fit.steps.taps[sighting.first_lost :: -1]):
        for option in range(pairing.options.get(layer, 0)):
            if option != choices.layers.get(layer, 0):
                yield replace(choices, layers=choices.layers | {layer: option})
