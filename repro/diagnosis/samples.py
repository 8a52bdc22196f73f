"""Mistakes in the data, and in how much of it makes an epoch."""

import math
from collections.abc import Iterator

from torch import Tensor

from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.probe import Probe

FEWEST_PIXELS = 64
COMPARED_ROWS = 500
FEWEST_COMPARED_ROWS = 100


def pixel_scale(probe: Probe) -> Iterator[Finding]:
    seen = probe.first_layer_inputs
    if seen is None or not seen.is_floating_point() or seen[0].numel() < FEWEST_PIXELS or seen.min() < 0:
        return
    largest = seen.max().item()
    if math.isclose(largest, 1 / 255, rel_tol=0.01):
        yield Finding(
            "pixels-scaled-twice",
            Effect.RUINS,
            "The pixels are divided by 255 twice",
            f"The first layer gets at most {largest:.3g}. repro.datasets and ToTensor both divide already.",
            "remove one division by 255",
        )
    are_bytes = 127 < largest <= 255 and bool(seen.eq(seen.round()).all())
    if not are_bytes:
        return
    loss = probe.loss_of(probe.inputs, probe.targets)
    evidence = f"The first layer gets whole numbers up to {largest:g}, and the untrained loss is {loss:.4g}."
    printed = probe.printed("loss").get(1)
    if printed is not None:
        guessing_loss = math.log(max(probe.outputs[0].numel(), 2))
        if printed > guessing_loss:  # the sign of a source that left its pixels unscaled too
            return
        evidence += f" The source printed {printed:.4g} after its first epoch."
    fix = "x = x / 255  # the inputs of every split"
    yield Finding("unscaled-pixels", Effect.RUINS, "The pixels are not scaled", evidence, fix, sure=False)


def unrelated_labels(probe: Probe) -> Iterator[Finding]:
    """Classes that differ plainly in the validation data should differ in the training data too."""
    count = min(COMPARED_ROWS, probe.samples, probe.validation_samples)
    has_class_labels = not probe.targets.is_floating_point() and probe.targets[0].numel() == 1
    if count < FEWEST_COMPARED_ROWS or not has_class_labels:
        return
    training = _class_separation(*probe.training_rows(count))
    validation = _class_separation(*probe.validation_rows(count))
    if training < 2 and validation > 10:
        yield Finding(
            "unrelated-labels",
            Effect.RUINS,
            "The training labels seem unrelated to their inputs",
            f"The classes' mean inputs differ {validation:.0f} times as much as by chance in the validation data, "
            f"and {training:.1f} times as much in the training data.",
            "shuffle the inputs and the labels with the same permutation",
            sure=False,
        )


def epoch_length(probe: Probe) -> Iterator[Finding]:
    references, reference = probe.experiment.references, probe.reference_settings
    samples = references.train_samples if probe.number == 1 else None
    steps = references.steps_per_epoch if probe.number == 1 else None
    if samples and samples != probe.samples:
        yield _other_samples(probe, samples)
        return
    if reference and not steps:
        steps = math.ceil(probe.samples / reference.batch_size)
    if steps and steps != probe.steps_per_epoch:
        yield _other_steps(probe, steps)


def too_few_epochs(probe: Probe) -> Iterator[Finding]:
    figures = probe.experiment.references.figures
    last = max((figure.epoch or 0 for figure in figures if figure.fit == probe.number), default=0)
    if probe.fit.epochs < last:
        evidence = f"The port trains for {probe.fit.epochs} epochs, and the source printed epoch {last}."
        yield Finding("epochs", Effect.SHIFTS, "Training ends too early", evidence, f"epochs={last}")


def _other_samples(probe: Probe, printed: int) -> Finding:
    rows = probe.samples
    if probe.fit.validation_split:
        rows += probe.validation_samples
    fix = f"train on the source's {printed:,} rows"
    # A split of many digits is no split that the source would have used.
    split = round(1 - printed / rows, 3)
    if 0 <= split < 1 and probe.samples_with(split) == printed:
        fix = f"validation_split={split:g}"
    return Finding(
        "samples",
        Effect.OTHER_EXPERIMENT,
        "An epoch has a different number of samples",
        f"The port trains on {probe.samples:,} samples, and the source on {printed:,}.",
        fix,
    )


def _other_steps(probe: Probe, printed: int) -> Finding:
    batch_size = probe.fit.batch_size
    evidence = (
        f"{probe.samples:,} samples in batches of {batch_size} make {probe.steps_per_epoch:,} steps, and the source "
        f"took {printed:,}."
    )
    rows = f"about {printed * batch_size:,} rows"
    size = _likely_batch_size(probe, printed)
    if size:
        evidence += f" If the batch size is the source's, then the source trains on {rows}."
    fix = f"batch_size={size}" if size else f"train on {rows}"
    return Finding("steps", Effect.OTHER_EXPERIMENT, "An epoch has a different number of steps", evidence, fix)


def _likely_batch_size(probe: Probe, steps: int) -> int | None:
    """A batch size that gives so many steps: the reference runs', or else one that people choose."""
    usual = [2**power for power in range(16)] + [5, 10, 20, 25, 50, 100, 200, 250, 500, 1000, probe.samples]
    if probe.reference_settings:
        usual.insert(0, probe.reference_settings.batch_size)
    return next((size for size in usual if math.ceil(probe.samples / size) == steps), None)


def _class_separation(inputs: Tensor, labels: Tensor) -> float:
    """The F statistic of an analysis of variance over all features. It is near 1 for labels that are random."""
    features = inputs.reshape(len(inputs), -1)
    stride = max(features.shape[1] // 1000, 1)
    features = features[:, ::stride].float()
    features = features - features.mean(0)
    labels = labels.flatten()
    classes = labels.unique()
    if not 1 < len(classes) < len(labels) / 2:
        return math.nan
    between = 0.0
    for label in classes:
        members = features[labels == label]
        between += len(members) * members.mean(0).square().sum().item()
    within = features.square().sum().item() - between
    if within <= 0:
        return math.nan
    return (between / (len(classes) - 1)) / (within / (len(labels) - len(classes)))
