"""Mistakes in the data, and in how much of it makes an epoch."""

import math
from collections.abc import Iterator

from torch import Tensor

from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.probe import Probe

FEWEST_PIXELS = 64


def pixel_scale(probe: Probe) -> Iterator[Finding]:
    seen = _inputs_of_first_weights(probe)
    if seen is None or not seen.is_floating_point() or seen[0].numel() < FEWEST_PIXELS or seen.min() < 0:
        return
    largest, printed = seen.max().item(), probe.first_printed_loss
    # A source that left its pixels unscaled too begins with a loss above that of guessing.
    source_too = printed is not None and printed > math.log(max(probe.outputs[0].numel(), 2))
    if 127 < largest <= 255 and seen.eq(seen.round()).all() and not source_too:
        loss = probe.fit.loss(probe.outputs, probe.targets).item()
        source = "" if printed is None else f", and the source's first is {printed:.4g}"
        yield Finding(
            "unscaled-pixels",
            Effect.RUINS,
            "The pixels are not scaled",
            f"The first layer gets whole numbers up to {largest:g}. The untrained loss is {loss:.4g}{source}.",
            "Data(..., scale=255), or x = x / 255",
        )
    elif math.isclose(largest, 1 / 255, rel_tol=0.01):
        yield Finding(
            "pixels-scaled-twice",
            Effect.RUINS,
            "The pixels are divided by 255 twice",
            f"The first layer gets at most {largest:.3g}. repro.datasets and ToTensor both divide already.",
            "remove one division by 255",
        )


def epoch_length(probe: Probe) -> Iterator[Finding]:
    references, fit, samples = probe.experiment.references, probe.fit, len(probe.data.train)
    steps = math.ceil(samples / fit.batch_size)
    printed_samples, expected = (references.train_samples, references.steps_per_epoch) if probe.number == 1 else (0, 0)
    if reference := probe.reference_settings:
        expected = expected or math.ceil((printed_samples or samples) / reference.batch_size)
    if printed_samples and printed_samples != samples:
        split = f"validation_split={1 - printed_samples / samples:.3g}, or " * (samples > printed_samples)
        yield Finding(
            "samples",
            Effect.OTHER_EXPERIMENT,
            "An epoch has a different number of samples, and so of steps",
            f"The port trains on {samples:,} samples, and the source on {printed_samples:,}.",
            f"{split}train on the source's {printed_samples:,} rows",
        )
    elif expected and expected != steps:
        sizes = range(math.ceil(samples / expected), math.ceil(samples / max(expected - 1, 1)) + (expected == 1))
        size = max(sizes[:1000], key=lambda size: size & -size, default=None)  # people choose powers of two
        rows = f"train on about {expected * fit.batch_size:,} rows"
        yield Finding(
            "steps",
            Effect.OTHER_EXPERIMENT,
            "An epoch has a different number of steps",
            f"{samples:,} samples in batches of {fit.batch_size} make {steps:,} steps; the source took {expected:,}.",
            f"batch_size={size}, or {rows}" if size else rows,
        )


def too_few_epochs(probe: Probe) -> Iterator[Finding]:
    figures = probe.experiment.references.figures
    last = max((figure.epoch or 0 for figure in figures if figure.fit == probe.number), default=0)
    if probe.fit.epochs < last:
        evidence = f"The port trains for {probe.fit.epochs} epochs, and the source printed epoch {last}."
        yield Finding("epochs", Effect.SHIFTS, "Training ends too early", evidence, f"epochs={last}")


def _inputs_of_first_weights(probe: Probe) -> Tensor | None:
    """What the first layer with weights gets, since a model may scale its inputs itself."""
    seen: list[Tensor] = []
    layers = [layer for layer in probe.untrained.model.modules() if list(layer.parameters(recurse=False))]
    hooks = [layer.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[:1])) for layer in layers]
    probe.untrained.outputs(probe.inputs)
    for hook in hooks:
        hook.remove()
    return seen[0] if seen else None
