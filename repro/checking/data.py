"""Compare the data: its rows, its scale, how it is paired with its targets, and how it is split."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from repro.checking.adapters import Form, in_keras_form, rescaled
from repro.checking.bench import Bench, Match
from repro.checking.columns import likeliest_order, order_is_free
from repro.checking.tolerance import LONG_SUM
from repro.checking.wording import number_pair
from repro.data.batch import Batch, Values, joined, tensors_of
from repro.data.sources import Source, Tensors
from repro.data.splits import CPU, Splits
from repro.data.tensors import scaled
from repro.sources.recording.format import RecordedSplit
from repro.sources.recording.in_keras.probes import SAMPLED_FEATURES, data_moments
from repro.training.loop import load_data
from repro.verdict.statistics import student
from repro.verdict.steps import Aspect, Compared

MOST_ROWS = 100_000
MOST_STREAMED_ROWS = 4000
MOST_BYTES = 2**27
FALSE_ALARMS = 1e-9  # for each of some hundred moments
SAME_ROWS = 0.5  # standard errors; other rows from the same distribution lie one or two apart
IDENTICAL_ROWS = 0.01
DISTINCT_TARGETS = 0.9  # the share at which they tell rows apart; measured values, such as prices, repeat now and then
REDRAWS = 8
OTHER_SIZES = 5e-4  # the chance, on each side, that a split of random size is taken for a wrong one
_TITLES = {"train": "training", "val": "validation"}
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


@dataclass(frozen=True)
class Moments:
    """Of the port's rows, by the groups of `data_moments`."""

    rows: int
    means: dict[str, NDArray[Any]]
    stds: dict[str, NDArray[Any]]


def compare_data(bench: Bench, match: Match) -> Iterator[Compared]:
    fit, data = bench.recorded, bench.data
    rows = list(_compare_split(bench, match, "train", fit.train))
    if rows[-1].status == "differs" and match.targets and order_is_free(fit, match.inputs):
        ours = _moments(bench, data.train, match.inputs, match.targets)
        reordered = replace(match, inputs=(replace(match.inputs[0], columns=likeliest_order(fit.train, ours.means)),))
        reordered_rows = list(_compare_split(bench, reordered, "train", fit.train))
        if reordered_rows[-1].status == "same":
            match, rows = reordered, reordered_rows
    yield from rows
    yield from _compare_recorded_rows(bench, match)
    if fit.validation and data.val is None:
        fix = "give the Data a validation set, or the Fit a validation_split"
        yield Compared(Aspect.DATA, "the validation data", "differs", "present", "absent", "data=", fix)
    elif fit.validation and data.val:
        yield from _compare_split(bench, match, "val", fit.validation)
        yield from _compare_overlap(fit.validation, data.train, data.val)


def forms_by_likeness(bench: Bench) -> list[Form]:
    """The ways to read the port's inputs, with the one first under which its data is most like the source's."""
    forms = bench.input_forms()
    if len(forms) == 1:
        return forms
    recorded = bench.recorded.train

    few_rows = Tensors(_rows_of(bench.data.train, MOST_STREAMED_ROWS))

    def unlikeness(form: Form) -> float:
        ours = _moments(bench, few_rows, form, None)
        return float(_errors_apart(recorded, ours, "inputs").mean())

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


def _compare_split(bench: Bench, match: Match, split: str, recorded: RecordedSplit) -> Iterator[Compared]:
    source = bench.data.named[split]
    if recorded.rows and source.rows:
        subject = f"the number of {_TITLES[split]} rows"
        row = Compared(Aspect.DATA, subject, "same", f"{recorded.rows:,}", f"{source.rows:,}", "data=")
        if recorded.rows != source.rows and not _could_draw_as_many(bench, split, recorded.rows):
            row.status, row.remark = "differs", "select and split the rows as the source does"
        yield row
    ours = _moments(bench, source, match.inputs, match.targets, recorded.rows_read)
    groups = ["inputs", "targets", "pairing"] if match.targets else ["inputs"]
    apart = {group: _errors_apart(recorded, ours, group) for group in groups}

    # Data that nobody drew at random is the very same. So is the pairing of rows that are the same on both sides.
    has_all_rows = recorded.rows_read == recorded.rows == ours.rows
    is_identical = all(apart[group].max() < IDENTICAL_ROWS for group in groups if group != "pairing")
    if match.targets and apart["targets"].max() < IDENTICAL_ROWS:
        is_identical = is_identical or _has_same_correlations(recorded, ours)
    is_drawn = not has_all_rows or (bench.recorded.data_is_drawn and not is_identical)
    limit = SAME_ROWS
    if is_drawn:
        limit = student(max(min(ours.rows, recorded.rows_read) - 1, 1), FALSE_ALARMS)
        if any(errors.max() > limit for errors in apart.values()):
            apart = _allowing_for_redraws(bench, match, split, recorded, apart)
    for group, errors in apart.items():
        worst = _worst(group, errors, limit)
        is_same = bool(errors[worst] <= limit)
        means, _ = recorded.moments[group]
        keras, port = number_pair(float(means.values[worst]), float(ours.means[group][worst]), is_same)
        subject = _SUBJECTS[group]
        if worst >= len(errors) // 2:
            subject = subject.replace("mean", "mean square")
        row = Compared(Aspect.DATA, f"{subject} in the {_TITLES[split]} data", "same", keras, port, "data=")
        if not is_same:
            row.status, row.remark = "differs", _FIXES[group]
        yield row
        if not is_same:
            return


def _could_draw_as_many(bench: Bench, split: str, rows: int) -> bool:
    """A split such as `rand(len(x)) < 0.8` has another size each time."""
    if not bench.recorded.data_is_drawn:
        return False
    counts = np.array([data.named[split].rows or 0 for data in _redrawn(bench)], dtype=float)
    return bool(abs(rows - counts.mean()) <= student(REDRAWS - 1, OTHER_SIZES) * counts.std(ddof=1))


def _redrawn(bench: Bench) -> Iterator[Splits]:
    for seed in range(1, REDRAWS + 1):
        yield load_data(bench.original, CPU, seed)


def _has_same_correlations(recorded: RecordedSplit, ours: Moments) -> bool:
    """Of most inputs with the targets. That shows the same rows, however the inputs are scaled."""
    covariances, _ = recorded.moments["pairing"]
    _, stds = recorded.moments["inputs"]
    count = len(covariances.values)
    if count != len(ours.means["pairing"]):
        return False
    varies = stds.values[:count] > 0
    theirs = covariances.values / stds.values[:count]
    port = ours.means["pairing"] / ours.stds["inputs"][:count]
    return bool(np.isclose(theirs, port, rtol=LONG_SUM, atol=0)[varies].mean() > 0.5)


def _compare_recorded_rows(bench: Bench, match: Match) -> Iterator[Compared]:
    """A port that has the inputs and the targets of the recorded rows has to pair them alike, whatever was drawn.

    That holds only for targets that tell the rows apart. Class labels may be the same by chance.
    """
    if match.targets is None or not bench.data.train.is_in_memory:
        return
    samples = _rows_of(bench.data.train)
    our_targets = _hashes(_as_floats(in_keras_form(match.targets, _arrays(samples.targets))))
    if len(set(our_targets)) < DISTINCT_TARGETS * len(our_targets):
        return
    our_inputs = _hashes(_as_floats(in_keras_form(match.inputs, _inputs(bench, samples))))
    steps = bench.recorded.steps
    inputs = _hashes(_as_floats([array.values for array in steps.inputs.values()]))
    targets = _hashes(_as_floats([array.values for array in steps.targets.values()]))
    known_inputs, known_targets = set(our_inputs), set(our_targets)
    shared = {(x, y) for x, y in zip(inputs, targets, strict=True) if x in known_inputs and y in known_targets}
    paired = shared.intersection(zip(our_inputs, our_targets, strict=True))
    if len(paired) < len(shared) / 2 and len(shared) > len(inputs) / 2:
        subject = "the number of recorded rows that have their own target"
        yield Compared(Aspect.DATA, subject, "differs", str(len(shared)), str(len(paired)), "data=", _FIXES["pairing"])


def _worst(group: str, errors: NDArray[Any], limit: float) -> int:
    """A mean is easier to read than a mean square, so it is shown if it differs at all."""
    means = errors if group == "pairing" else errors[: len(errors) // 2]
    only_a_square_differs = means.max() <= limit < errors.max()
    return int(errors.argmax() if only_a_square_differs else means.argmax())


def _errors_apart(recorded: RecordedSplit, ours: Moments, group: str) -> NDArray[Any]:
    """How many standard errors lie between the two means of each moment."""
    mean, std = (part.values for part in recorded.moments[group])
    if mean.shape != ours.means[group].shape:  # sequences that are padded to other lengths
        return np.zeros_like(mean)
    sampling = np.sqrt(std**2 / recorded.rows_read + ours.stds[group] ** 2 / ours.rows)
    rounding = 1e-5 * np.abs(mean) + 1e-6 * np.abs(mean).max()
    errors: NDArray[Any] = np.nan_to_num(np.abs(mean - ours.means[group]) / np.maximum(sampling + rounding, 1e-30))
    return errors


def _allowing_for_redraws(
    bench: Bench, match: Match, split: str, recorded: RecordedSplit, apart: dict[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """The rows of a random walk, or of a task that is itself drawn, vary together and so by more than their error."""
    draws = []
    for data in _redrawn(bench):
        draws.append(_moments(bench, data.named[split], match.inputs, match.targets, recorded.rows_read))
    allowed = {}
    for group, errors in apart.items():
        theirs, _ = recorded.moments[group]
        means = np.array([draw.means[group] for draw in draws])
        within = np.mean([draw.stds[group] / math.sqrt(draw.rows) for draw in draws], axis=0)
        between = means.std(0, ddof=1)
        in_deviations = np.abs(theirs.values - means.mean(0)) / np.maximum(between, 1e-30)
        # Eight draws give only a rough deviation, which the limit on standard errors does not allow for.
        allowed[group] = np.where(between > 2 * within, np.minimum(errors, in_deviations / 4), errors)
    return allowed


def _compare_overlap(recorded: RecordedSplit, train: Source, validation: Source) -> Iterator[Compared]:
    if not train.is_in_memory or not validation.is_in_memory:
        return
    known = set(_hashes_of_samples(train))
    hashes = _hashes_of_samples(validation)
    ours = sum(row in known for row in hashes) / len(hashes)
    theirs = recorded.rows_in_training / recorded.rows_read
    subject = "the share of validation rows that are trained on"
    row = Compared(Aspect.DATA, subject, "same", f"{theirs:.1%}", f"{ours:.1%}", "data=")
    pooled = (ours + theirs) / 2
    if ours - theirs > 6 * math.sqrt(2 * pooled * (1 - pooled) / len(hashes)):
        row.status, row.remark = "differs", "keep the validation rows out of the training data"
    yield row


def _hashes_of_samples(source: Source) -> list[int]:
    samples = _rows_of(source)
    return _hashes(_arrays(samples.inputs) + _arrays(samples.targets))


def _hashes(arrays: list[NDArray[Any]]) -> list[int]:
    """One for each row."""
    rows = np.concatenate(
        [np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8) for array in arrays], axis=1
    )
    return [hash(row.tobytes()) for row in rows]


def _as_floats(arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
    return [array.astype(np.float32) for array in arrays]


def _arrays(values: Values) -> list[NDArray[Any]]:
    return [tensor.numpy() for tensor in tensors_of(values)]


def _moments(bench: Bench, source: Source, input_form: Form, target_form: Form | None, rows_read: int = 0) -> Moments:
    """A stream may be sorted, so it is read as far as the source's was."""
    samples = _rows_of(source, most_streamed=max(rows_read, MOST_STREAMED_ROWS))
    # Images stay bytes where they can, since only a few values of each are read.
    stays_unscaled = target_form is not None and not any(adapter.is_scaled for adapter in input_form)
    inputs = in_keras_form(input_form, _arrays(samples.inputs) if stays_unscaled else _inputs(bench, samples))
    targets = inputs
    if target_form:
        targets = in_keras_form(target_form, _arrays(samples.targets))
    moments = data_moments(inputs, targets, bench.data.scale if stays_unscaled else 1)
    means = {group: mean for group, (mean, _) in moments.items()}
    stds = {group: std for group, (_, std) in moments.items()}
    return Moments(len(samples), means, stds)


def _inputs(bench: Bench, samples: Batch) -> list[NDArray[Any]]:
    return [scaled(tensor, bench.data.scale).numpy() for tensor in tensors_of(samples.inputs)]


def _rows_of(source: Source, most_rows: int = MOST_ROWS, most_streamed: int = MOST_STREAMED_ROWS) -> Batch:
    """As many as can be afforded, from all over the data."""
    preview = source.preview
    most = max(MOST_BYTES // preview.bytes_per_sample, 2)
    if source.is_in_memory:
        return preview[:: math.ceil(len(preview) / min(most, most_rows))]
    order = torch.randperm(source.rows) if source.rows else None
    parts: list[Batch] = []
    for stretch in source.stretches(len(preview), order):
        shapes = [tensor.shape[1:] for tensor in stretch.samples.tensors()]
        if shapes == [tensor.shape[1:] for tensor in preview.tensors()]:
            parts.append(stretch.samples)
        if sum(map(len, parts)) >= min(most, most_streamed):
            break
    parts = parts or [preview]
    return Batch(joined([part.inputs for part in parts]), joined([part.targets for part in parts]))
