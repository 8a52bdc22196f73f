"""The training loop."""

import math
from collections.abc import Callable

import torch

from repro.accelerate import Stepper
from repro.data import Splits
from repro.measurements import FitMeasurements, Pace
from repro.training.recorder import Recorder
from repro.training.step import Step

# Samples are gathered in stretches of several batches, and progress is reported between them.
SAMPLES_IN_A_STRETCH = 2000
BYTES_IN_A_STRETCH = 2**25


def train(step: Step, data: Splits, recorder: Recorder, pace: Pace, report: Callable[[float], None]) -> FitMeasurements:
    """Train `step`'s model for all its epochs. `report` hears which share of them is done."""
    fit, split = step.fit, data.train
    size = min(fit.batch_size, len(split))
    stepper = Stepper(step, size, fit.epochs * math.ceil(len(split) / size), pace)
    sample_bytes = split.inputs[0].nbytes + split.targets[0].nbytes
    stretch = size * math.ceil(min(SAMPLES_IN_A_STRETCH, BYTES_IN_A_STRETCH / sample_bytes) / size)
    order = torch.arange(len(split))
    for epoch in range(1, fit.epochs + 1):
        if fit.schedule:
            for group in step.optimizer.param_groups:
                group["lr"] = float(fit.schedule(epoch - 1, group["lr"]))
        recorder.before_epoch(epoch)
        split = split.read_again()
        # Shuffling a single batch would only add rounding noise.
        if size < len(split) and (epoch == 1 if fit.shuffle == "once" else fit.shuffle):
            order = torch.randperm(len(split))
        step.model.train()
        stepper.begin_epoch(epoch)
        rows = []
        for done, indices in enumerate(order.to(split.inputs.device).split(stretch)):
            report((epoch - 1 + done * stretch / len(split)) / fit.epochs)
            rows.append(stepper.run([split.inputs.index_select(0, indices), split.targets.index_select(0, indices)]))
        recorder.after_epoch(epoch, torch.cat(rows))
    measured = recorder.after_training()
    measured.path, measured.note = stepper.path, stepper.note
    return measured
