"""Mistakes in the data, and in how much of it makes an epoch."""

import math
from collections.abc import Iterator

import torch
from msgspec import structs
from torch import Tensor

from repro.data.batch import Batch, tensors_of
from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.output import Output
from repro.diagnosis.probe import Probe, spaced_rows
from repro.verdict.requirements import epoch_checks

FEWEST_PIXELS = 64
COMPARED_ROWS = 500
FEWEST_COMPARED_ROWS = 100


def pixel_scale(probe: Probe) -> Iterator[Finding]:
    if probe.earlier and probe.earlier.data is probe.data:
        return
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
    output = Output(probe, probe.assembly.objective.heads[0])
    loss = output.loss_of(probe.batch)
    evidence = f"The first layer gets whole numbers up to {largest:g}, and the untrained loss is {loss:.4g}."
    printed = probe.printed_first(output.loss_name)
    if printed is not None:
        guessing_loss = math.log(max(tensors_of(output.values)[0][0].numel(), 2))
        if printed > guessing_loss:  # the sign of a source that left its pixels unscaled too
            return
        evidence += f" The source printed {printed:.4g} after its first epoch."
    which = "the inputs" if isinstance(probe.batch.inputs, Tensor) else "the pixels among the inputs"
    fix = f"x = x / 255  # {which} of every split"
    yield Finding("unscaled-pixels", Effect.RUINS, "The pixels are not scaled", evidence, fix, sure=False)


def unrelated_labels(output: Output) -> Iterator[Finding]:
    """Classes that differ plainly in the validation data should differ in the training data too."""
    data = output.probe.data
    has_class_labels = not output.targets.is_floating_point() and output.targets[0].numel() == 1
    if not data.val or not has_class_labels:
        return
    count = min(COMPARED_ROWS, data.train.rows or 0, data.val.rows or 0)
    if count < FEWEST_COMPARED_ROWS:
        return
    training = _class_separation(output, spaced_rows(data.train, count))
    validation = _class_separation(output, spaced_rows(data.val, count))
    # With few features, chance alone reaches 2 or 3.
    if training < 4 and validation > 10 * max(training, 1):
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
    """The verdict's own checks of an epoch, with a fix."""
    references, reference = probe.experiment.references, probe.reference_settings
    samples = references.train_samples if probe.number == 1 else None
    steps = references.steps_per_epoch if probe.number == 1 else None
    rows, our_steps = probe.data.train.rows, probe.assembly.feed.steps
    if not steps and reference and rows and not probe.fit.steps_per_epoch:
        steps = math.ceil(rows / reference.batch_size)
    may_run_out = (probe.fit.steps_per_epoch or 0) > (probe.data.train.steps(probe.assembly.batch_size) or math.inf)
    if (samples and not rows) or (steps and (may_run_out or not our_steps)):
        counted_rows, our_steps = probe.counted_epoch or (None, our_steps)
        rows = rows or counted_rows
    structure = probe.measured.structure
    if rows:
        structure = structs.replace(structure, splits={"train": (rows,)})
    run = probe.as_run(structure, [our_steps] if our_steps else [])

    def miss(train_samples: int | None = None, steps_per_epoch: int | None = None) -> str | None:
        printed = structs.replace(references, train_samples=train_samples, steps_per_epoch=steps_per_epoch)
        return next((check.reason for check in epoch_checks(printed, [run]) if check.status == "miss"), None)

    if samples and rows and (evidence := miss(train_samples=samples)):
        title = "An epoch has a different number of samples"
        yield Finding("samples", Effect.OTHER_EXPERIMENT, title, evidence, _samples_fix(probe, rows, samples))
    elif steps and (evidence := miss(steps_per_epoch=steps)):
        title = "An epoch has a different number of steps"
        evidence += " The cause may be the batch size, the number of rows or steps_per_epoch."
        yield Finding("steps", Effect.OTHER_EXPERIMENT, title, evidence, _steps_fix(probe, steps))


def too_few_epochs(probe: Probe) -> Iterator[Finding]:
    figures = probe.experiment.references.figures
    last = max((figure.epoch or 0 for figure in figures if figure.fit == probe.number), default=0)
    if probe.fit.epochs < last:
        evidence = f"The port trains for {probe.fit.epochs} epochs, and the source printed epoch {last}."
        yield Finding("epochs", Effect.SHIFTS, "Training ends too early", evidence, f"epochs={last}")


def _samples_fix(probe: Probe, rows: int, printed: int) -> str:
    if probe.fit.validation_split and probe.data.val:
        rows += probe.data.val.rows or 0
    # A split of many digits is no split that the source would have used.
    split = round(1 - printed / rows, 3)
    if 0 <= split < 1 and probe.rows_with(split) == printed:
        return f"validation_split={split:g}"
    return f"train on the source's {printed:,} rows"


def _steps_fix(probe: Probe, printed: int) -> str:
    rows = probe.data.train.rows
    if probe.fit.steps_per_epoch == printed:
        return "repeat the data, which runs out before the epoch ends"
    if probe.fit.steps_per_epoch:
        return f"steps_per_epoch={printed}"
    if not rows:
        return f"make the data give {printed:,} batches, or copy the source's steps_per_epoch"
    usual = [2**power for power in range(16)] + [5, 10, 20, 25, 50, 100, 200, 250, 500, 1000, rows]
    if probe.reference_settings:
        usual.insert(0, probe.reference_settings.batch_size)
    for size in usual:
        if math.ceil(rows / size) == printed:
            return f"batch_size={size}"
    return f"train on about {printed * probe.fit.batch_size:,} rows, or copy the source's steps_per_epoch"


def _class_separation(output: Output, samples: Batch) -> float:
    """The F statistic of an analysis of variance over all features. It is near 1 for labels that are random."""
    inputs = [tensor.reshape(len(samples), -1) for tensor in tensors_of(samples.inputs)]
    features = torch.cat([values[:, :: max(values.shape[1] // 1000, 1)].float() for values in inputs], dim=1)
    features = features - features.mean(0)
    labels = output.head.part(samples.targets).flatten()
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
