"""Compare the data: its rows, its scale, how it is paired with its targets, and how it is split."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from repro.checking.adapters import Form, in_keras_form, rescaled
from repro.checking.bench import Bench, Match
from repro.checking.wording import number_pair
from repro.data.batch import Batch, joined, tensors_of
from repro.data.sources import Source
from repro.data.splits import Splits
from repro.data.tensors import scaled
from repro.hardware.arithmetic import seed_everything
from repro.sources.recording.format import RecordedSplit
from repro.sources.recording.in_keras.probes import SAMPLED_FEATURES, data_moments
from repro.verdict.statistics import student
from repro.verdict.steps import Aspect, Compared

Moments = dict[str, tuple[NDArray[Any], NDArray[Any]]]

MOST_ROWS = 100_000
MOST_STREAMED_ROWS = 4000
MOST_BYTES = 2**27
FALSE_ALARMS = 1e-9  # for each of some hundred moments
SAME_ROWS = 0.5  # standard errors; other rows from the same distribution lie one or two apart
IDENTICAL_ROWS = 0.01
REDRAWS = 8
_SUBJECTS = {
    "inputs": "the mean of an input",
    "targets": "the mean of a target",
    "pairing": "the covariance of an input with the targets",
}
_FIXES = {
    "inputs": "select, scale and split the inputs as the source does",
    "targets": "encode, scale and split the targets as the source does",
    "pairing": "keep each input with its own target: shuffle, sort and shift both by the same indices",
}


def compare_data(bench: Bench, match: Match) -> Iterator[Compared]:
    fit, data = bench.recorded, bench.data
    yield from _compare_split(bench, match, "train", "training", fit.train)
    if fit.validation and data.val is None:
        fix = "give the Data a validation set, or the Fit a validation_split"
        yield Compared(Aspect.DATA, "the validation data", "differs", "present", "absent", "data=", fix)
    elif fit.validation and data.val:
        yield from _compare_split(bench, match, "val", "validation", fit.validation)
        yield from _compare_overlap(fit.validation, data.train, data.val)


def forms_by_likeness(bench: Bench) -> list[Form]:
    """The ways to read the port's inputs, with the one first under which its data is most like the source's."""
    forms = bench.input_forms()
    if len(forms) == 1:
        return forms
    recorded = bench.recorded.train

    def unlikeness(form: Form) -> float:
        ours, rows = _moments(bench, bench.data.train, form, None)
        return float(_errors_apart(recorded, ours, rows, "inputs").mean())

    return sorted(forms, key=unlikeness)


def rescaled_forms(bench: Bench, form: Form) -> Iterator[Form]:
    """For a port that scales its inputs in the data where the source does it in the model, or the other way round."""
    recorded = bench.recorded.train
    inputs = _inputs(bench, _rows_of(bench.data.train))
    ranges = [(float(array.min()), float(array.max())) for array in inputs]
    yield tuple(
        rescaled(adapter, recorded.ranges[adapter.source], ours) for adapter, ours in zip(form, ranges, strict=True)
    )
    if len(form) == 1 and math.prod(form[0].keras_shape) <= SAMPLED_FEATURES:
        shape = form[0].keras_shape
        mean, std = (part.values[: math.prod(shape)].reshape(shape) for part in recorded.moments["inputs"])
        (ours,) = in_keras_form(form, inputs)
        our_mean, our_std = ours.mean(0, dtype=np.float64), ours.std(0, dtype=np.float64)
        yield (rescaled(form[0], (mean, mean + std), (our_mean, our_mean + our_std)),)


def _compare_split(bench: Bench, match: Match, name: str, title: str, recorded: RecordedSplit) -> Iterator[Compared]:
    source = bench.data.named[name]
    if recorded.rows and source.rows:
        row = Compared(
            Aspect.DATA, f"the number of {title} rows", "same", f"{recorded.rows:,}", f"{source.rows:,}", "data="
        )
        if recorded.rows != source.rows:
            row.status, row.remark = "differs", "select and split the rows as the source does"
        yield row
    ours, rows = _moments(bench, source, match.inputs, match.targets)
    groups = ["inputs", "targets", "pairing"] if match.targets else ["inputs"]
    apart = {group: _errors_apart(recorded, ours, rows, group) for group in groups}

    # Data that nobody drew at random is the very same. So is the pairing of rows that are the same on both sides.
    has_all_rows = recorded.rows_read == recorded.rows == rows
    is_identical = all(apart[group].max() < IDENTICAL_ROWS for group in groups[:2])
    is_drawn = not has_all_rows or (bench.recorded.data_is_drawn and not is_identical)
    limit = student(max(min(rows, recorded.rows_read) - 1, 1), FALSE_ALARMS) if is_drawn else SAME_ROWS
    if is_drawn and any(errors.max() > limit for errors in apart.values()):
        apart = _allowing_for_redraws(bench, match, name, recorded, apart)
    for group, errors in apart.items():
        worst = _worst(group, errors, limit)
        keras, port = number_pair(
            float(recorded.moments[group][0].values[worst]), float(ours[group][0][worst]), errors[worst] <= limit
        )
        subject = _SUBJECTS[group]
        if group != "pairing" and worst >= len(errors) // 2:
            subject = subject.replace("mean", "mean square")
        row = Compared(Aspect.DATA, f"{subject} in the {title} data", "same", keras, port, "data=")
        if errors[worst] > limit:
            row.status, row.remark = "differs", _FIXES[group]
        yield row
        if row.status == "differs":
            return


def _worst(group: str, errors: NDArray[Any], limit: float) -> int:
    """A mean is easier to read than a mean square, so it is shown if it differs at all."""
    means = errors if group == "pairing" else errors[: len(errors) // 2]
    return int(means.argmax() if means.max() > limit or errors.max() <= limit else errors.argmax())


def _errors_apart(recorded: RecordedSplit, ours: Moments, rows: int, group: str) -> NDArray[Any]:
    """How many standard errors lie between the two means of each moment."""
    mean, std = (part.values for part in recorded.moments[group])
    our_mean, our_std = ours[group]
    if mean.shape != our_mean.shape:  # sequences that are padded to other lengths
        return np.zeros_like(mean)
    error = np.sqrt(std**2 / recorded.rows_read + our_std**2 / rows) + 1e-5 * np.abs(mean) + 1e-6 * np.abs(mean).max()
    errors: NDArray[Any] = np.nan_to_num(np.abs(mean - our_mean) / np.maximum(error, 1e-30))
    return errors


def _allowing_for_redraws(
    bench: Bench, match: Match, name: str, recorded: RecordedSplit, apart: dict[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """The rows of a random walk, or of a task that is itself drawn, vary together and so by more than their error."""
    fit = bench.original
    draws = []
    for seed in range(1, REDRAWS + 1):
        seed_everything(seed)
        data = Splits.of(fit.data, torch.device("cpu"), fit.validation_split, fit.sample_weight)
        draws.append(_moments(bench, data.named[name], match.inputs, match.targets))
    allowed = {}
    for group, errors in apart.items():
        means = np.array([moments[group][0] for moments, _ in draws])
        within = np.mean([moments[group][1] / math.sqrt(rows) for moments, rows in draws], axis=0)
        between = means.std(0, ddof=1)
        in_deviations = np.abs(recorded.moments[group][0].values - means.mean(0)) / np.maximum(between, 1e-30)
        # Eight draws give only a rough deviation, which the limit on standard errors does not allow for.
        allowed[group] = np.where(between > 2 * within, np.minimum(errors, in_deviations / 4), errors)
    return allowed


def _compare_overlap(recorded: RecordedSplit, train: Source, validation: Source) -> Iterator[Compared]:
    if not train.is_in_memory or not validation.is_in_memory:
        return
    known = set(_hashes(_rows_of(train)))
    hashes = _hashes(_rows_of(validation))
    ours = sum(row in known for row in hashes) / len(hashes)
    theirs = recorded.rows_in_training / recorded.rows_read
    row = Compared(
        Aspect.DATA, "the share of validation rows that are trained on", "same", f"{theirs:.1%}", f"{ours:.1%}", "data="
    )
    pooled = (ours + theirs) / 2
    if ours - theirs > 6 * math.sqrt(2 * pooled * (1 - pooled) / len(hashes)):
        row.status, row.remark = "differs", "keep the validation rows out of the training data"
    yield row


def _hashes(samples: Batch) -> list[int]:
    arrays = [tensor.numpy() for tensor in tensors_of(samples.inputs)]
    return [hash(tuple(array[row].tobytes() for array in arrays)) for row in range(len(samples))]


def _moments(bench: Bench, source: Source, inputs: Form, targets: Form | None) -> tuple[Moments, int]:
    samples = _rows_of(source)
    in_keras = in_keras_form(inputs, _inputs(bench, samples))
    if targets is None:
        return data_moments(in_keras, in_keras), len(samples)
    return data_moments(
        in_keras, in_keras_form(targets, [tensor.numpy() for tensor in tensors_of(samples.targets)])
    ), len(samples)


def _inputs(bench: Bench, samples: Batch) -> list[NDArray[Any]]:
    return [scaled(tensor, bench.data.scale).numpy() for tensor in tensors_of(samples.inputs)]


def _rows_of(source: Source) -> Batch:
    """As many as can be afforded, from all over the data."""
    preview = source.preview
    most = max(MOST_BYTES // preview.bytes_per_sample, 2)
    if source.is_in_memory:
        return preview[:: math.ceil(len(preview) / min(most, MOST_ROWS))]
    order = torch.randperm(source.rows) if source.rows else None
    parts: list[Batch] = []
    for stretch in source.stretches(len(preview), order):
        shapes = [tensor.shape[1:] for tensor in stretch.samples.tensors()]
        if shapes == [tensor.shape[1:] for tensor in preview.tensors()]:
            parts.append(stretch.samples)
        if sum(map(len, parts)) >= min(most, MOST_STREAMED_ROWS):
            break
    parts = parts or [preview]
    return Batch(joined([part.inputs for part in parts]), joined([part.targets for part in parts]))
