"""Mistakes in the loss."""

import math
from collections.abc import Iterator, Mapping

import torch.nn.functional as F
from torch import Tensor, nn

from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.fixes import arguments, torch_loss_settings
from repro.diagnosis.output import Output
from repro.diagnosis.probe import Probe
from repro.keras.losses import Loss

SMALLEST_TELLING_BATCH = 8  # below this, a sum is too near the mean for a printed loss to tell them apart
_ERRORS = {"mae": (F.l1_loss, "nn.L1Loss()"), "mse": (F.mse_loss, "nn.MSELoss()")}


def broadcast_targets(output: Output) -> Iterator[Finding]:
    outputs, targets = output.values, output.targets
    one_value_each = outputs.numel() == targets.numel() == len(targets)
    if outputs.shape == targets.shape or not one_value_each:
        return
    # Outputs that equal the targets show it whatever the weights are.
    perfect = targets.reshape(outputs.shape).float()
    try:
        aligned = output.loss_between(perfect, targets.reshape(outputs.shape))
    except (RuntimeError, IndexError, ValueError):  # this loss is written for the shapes that it gets
        return
    # A loss that is written for these shapes would be the one to broadcast when the targets are reshaped.
    if output.loss_between(perfect, targets) > aligned + 1e-6 * abs(aligned):
        sizes = ", ".join(["-1", *map(str, outputs.shape[1:])])
        whose = "this output's" if output.head.name else "the"
        yield Finding(
            "broadcast",
            Effect.RUINS,
            f"Targets of shape {_shape(targets)} meet outputs of shape {_shape(outputs)}",
            "torch broadcasts them to [N, N] and compares each output with every target, so the model can learn only "
            "a constant. Keras adds the missing axis.",
            f"y = y.reshape({sizes})  # {whose} targets of every split",
        )


def summed_loss(output: Output) -> Iterator[Finding]:
    probe, loss = output.probe, output.loss
    batch_size = min(probe.assembly.batch_size, probe.data.train.rows or math.inf)
    once = output.loss_of(probe.batch)
    twice = output.loss_of(probe.batch.map(lambda tensor: tensor.repeat_interleave(2, dim=0)))
    # The tolerance leaves room for a model that is random in evaluation.
    if batch_size == 1 or once == 0 or not math.isclose(twice, 2 * once, rel_tol=0.05):
        return
    evidence = "The loss doubles when the batch does. Keras's losses take the mean unless they are told otherwise."
    sure = False
    printed = probe.printed_first(output.loss_name)
    ours = probe.first_epoch(output.loss_name) if printed else None
    if printed and ours is not None:
        # Halfway between a mean and a sum, on a logarithmic scale.
        nearer_to_sum = ours < printed * math.sqrt(batch_size)
        if nearer_to_sum:
            return
        evidence += f" The first epoch's loss is {ours:.4g}, and the source printed {printed:.4g}."
        is_keras_fit = probe.experiment.references.counter == "epoch"  # a hand-written loop may print a mean of its sum
        sure = is_keras_fit and batch_size >= SMALLEST_TELLING_BATCH
    settings = torch_loss_settings(loss)
    if settings is None:
        fix = "divide the loss by len(targets)"
    else:
        settings.pop("reduction", None)
        fix = output.loss_fix(f"nn.{type(loss).__name__}({arguments(settings)})")
    yield Finding("summed-loss", Effect.OTHER_EXPERIMENT, "The loss is summed over the batch", evidence, fix, sure)


def other_loss(output: Output) -> Iterator[Finding]:
    """A source that printed its loss a second time, as a metric, has said which loss it is."""
    probe = output.probe
    losses = probe.printed(output.loss_name)
    if len(set(losses.values())) < 3 or output.values.numel() != output.targets.numel():
        return
    values = output.head.part(probe.outputs_of(probe.batch))
    ours = output.loss_between(values, output.targets)
    targets = output.targets.reshape(values.shape).float()
    for metric, (error, torch_loss) in _ERRORS.items():
        is_redefined = isinstance(probe.fit.metrics, Mapping) and metric in probe.fit.metrics
        if probe.printed(output.head.prefix + metric) != losses or is_redefined:
            continue
        if math.isclose(ours, error(values, targets).item(), rel_tol=1e-3):
            continue
        yield Finding(
            "other-loss",
            Effect.OTHER_EXPERIMENT,
            f"The source's loss is its {metric}, and the port's is not",
            f"The source printed the same number for loss and {metric} in each of {len(losses)} epochs.",
            output.loss_fix(f'{probe.keras_name}.loss("{metric}")' if probe.keras else torch_loss),
        )


def class_weights(output: Output) -> Iterator[Finding]:
    probe, loss = output.probe, output.loss
    settings = torch_loss_settings(loss)
    if not probe.keras or not isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss) or settings is None:
        return
    if "weight" not in settings or loss.reduction == "sum":
        return
    given = probe.fit.class_weight or {}
    weights = settings.pop("weight").tolist()
    by_class = {label: float(f"{weight * given.get(label, 1):.7g}") for label, weight in enumerate(weights)}
    fix = output.loss_fix(f"nn.{type(loss).__name__}({arguments(settings)})")
    if output.head.name or output.targets.min() < 0:  # class_weight takes neither several outputs nor ignored labels
        fix += f", and give the training data sample weights that follow the classes: {by_class}"
    else:
        fix += f", class_weight={by_class}"
    yield Finding(
        "class-weights",
        Effect.SHIFTS,
        "The class weights do not act as Keras's class_weight does",
        "torch's mean divides by the sum of the batch's weights, and its weights count in validation too. Keras "
        "divides by the batch size, and weights the training loss alone. Only a loss of the source's own would do as "
        "torch does.",
        fix,
        sure=False,
    )


def other_cross_entropy(output: Output) -> Iterator[Finding]:
    keras, loss = output.probe.keras, output.loss
    name = _cross_entropy_name(output)
    if not keras or not name:
        return
    clips = isinstance(loss, Loss) and loss.clips
    if clips == keras.loss(name).clips:
        return
    if clips:
        evidence = f"This loss clips probabilities at 1e-7, and Keras {keras.release} works from the logits."
    else:
        evidence = (
            f"Keras {keras.release} clips probabilities at 1e-7 unless it is given logits, and this loss does not."
        )
    yield Finding(
        "cross-entropy",
        Effect.NUDGES,
        "The cross-entropy is another release's",
        f"{evidence} A clipped sample costs at most 16.1 and teaches nothing.",
        output.loss_fix(f'{output.probe.keras_name}.loss("{name}")'),
        sure=False,
    )


def divergence(probe: Probe) -> Iterator[Finding]:
    if not probe.trains_as_written:
        return
    losses = probe.first_losses()
    overflows = not all(map(math.isfinite, losses))
    grows = len(losses) > 5 and min(losses[-5:]) > 100 * abs(losses[0]) > 0
    if not overflows and not grows:
        return
    printed = probe.printed("loss").values()
    source_stays_low = all(value < 10 * abs(losses[0]) for value in printed)
    yield Finding(
        "divergence",
        Effect.OTHER_EXPERIMENT,
        "Training diverges",
        f"The loss goes from {losses[0]:.4g} to {losses[-1]:.4g} in {len(losses)} steps.",
        "scale the inputs and set the learning rate as the source does",
        sure=source_stays_low or not math.isfinite(losses[0]),
    )


def _cross_entropy_name(output: Output) -> str | None:
    """Keras's name for the port's loss, if that is a cross-entropy with no settings that Keras's would lose."""
    loss = output.loss
    if isinstance(loss, Loss):
        return loss.name if loss.classifies and loss == loss.keras.loss(loss.name) else None
    if torch_loss_settings(loss) != {}:
        return None
    if isinstance(loss, nn.BCEWithLogitsLoss):
        return "binary_crossentropy"
    if not isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss) or output.values.dim() != 2:
        return None
    if output.targets.shape == output.values.shape:
        return "categorical_crossentropy"
    return "sparse_categorical_crossentropy"


def _shape(tensor: Tensor) -> str:
    sizes = ["N", *map(str, tensor.shape[1:])]
    return f"[{', '.join(sizes)}]"
