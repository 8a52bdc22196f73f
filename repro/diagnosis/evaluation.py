"""In evaluation, a sample's output should depend on that sample alone: not on its batch, and not on chance."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from repro.data.batch import Values, tensors_of
from repro.diagnosis.construction import BATCH_NORMS
from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.probe import Probe
from repro.diagnosis.trace import Call
from repro.diagnosis.weights import members, plain_attributes, registration

_DRAWS = ("rand", "normal", "uniform", "bernoulli", "multinomial", "exponential", "gumbel")


def mixed_samples(probe: Probe) -> Iterator[Finding]:
    if not _samples_mix(probe):
        return
    evidence = "In evaluation, a sample's output changes when the other samples of its batch do. "
    cause, fix, sure = _cause_of_mixing(probe)
    yield Finding(
        "mixed-samples", Effect.RUINS, "The samples of a batch affect each other", evidence + cause, fix, sure
    )


def randomness(probe: Probe) -> Iterator[Finding]:
    if _agree(probe.outputs_of_copy(probe.batch, seed=0), probe.outputs_of_copy(probe.batch, seed=1)):
        return
    if _agree(probe.outputs_of(probe.batch), probe.outputs_of(probe.batch)):
        return  # the copies differ only because their weights come from a generator that no seed reaches
    evidence = "The same inputs give other outputs each time, which moves the validation and test metrics. "
    cause, fix, sure = _cause_of_randomness(probe)
    yield Finding("random-evaluation", Effect.SHIFTS, "The model is random in evaluation", evidence + cause, fix, sure)


def _samples_mix(probe: Probe, change: Callable[[nn.Module], None] | None = None) -> bool:
    """Replace each half of a batch in turn, and see whether the outputs of the other half move."""
    count = len(probe.batch)
    half = count // 2
    if half == 0:
        return False
    rows = torch.arange(count)

    def outputs(taken: Tensor, kept: slice) -> Values:
        """The rows stay in their order, since a model may need them sorted by length."""
        values = probe.outputs_of_copy(probe.batch.take(taken), change=change)
        return tuple(tensor[kept] for tensor in tensors_of(values) if tensor.shape[:1] == (count,))

    for replaced, kept in ((rows.clamp(max=half - 1), slice(half)), (rows.clamp(min=half), slice(half, None))):
        before = outputs(rows, kept)
        if not _agree(before, outputs(replaced, kept)):
            return _agree(before, outputs(rows, kept))  # a random generator of the model's own would look like mixing
    return False


def _cause_of_mixing(probe: Probe) -> tuple[str, str, bool]:
    """The cause, its fix, and whether it is surely a mistake."""
    time_first = [path for layer, path in probe.paths.items() if _is_time_first(layer)]
    if time_first and _batch_first_helps(probe):
        cause = f"{time_first[0]} reads the first axis as time, and the data has the samples there."
        return cause, "\n".join(f"{path}.batch_first = True" for path in time_first), True
    batch = len(probe.batch)
    for call in probe.model_trace.calls:
        if call.input_shape[:1] != (batch,):
            continue
        if call.name in ("softmax", "log_softmax") and _axis(call) == 0:
            fix = call.instruction(f"give {call.name} dim=-1")
            if isinstance(call.layer, nn.Softmax | nn.LogSoftmax) and call.layer in probe.paths:
                fix = f"{probe.paths[call.layer]}.dim = -1"
            return "A softmax runs over axis 0, which holds the samples.", fix, True
        if call.name in ("view", "reshape") and _moves_batch_axis(call):
            cause = f"A {call.name} from {call.input_shape} to {call.output_shape} deals their values out anew."
            return cause, call.instruction(f"move the axes with transpose or permute, and not with {call.name}"), True
    for layer, path in probe.paths.items():
        if isinstance(layer, BATCH_NORMS) and not layer.track_running_stats:
            cause = f"{path} keeps no moving averages. Keras does the same only for a layer called with training=True."
            return cause, f"remove track_running_stats=False from {path}", False
    cause = "Few Keras models do that, and only with an operation over axis 0."
    return cause, "keep the samples on axis 0, and take no mean, sum or maximum over that axis", False


def _is_time_first(layer: nn.Module) -> bool:
    return isinstance(layer, nn.RNNBase | nn.MultiheadAttention) and not layer.batch_first


def _batch_first_helps(probe: Probe) -> bool:
    def set_batch_first(model: nn.Module) -> None:
        for layer in filter(_is_time_first, model.modules()):
            vars(layer)["batch_first"] = True

    try:
        return not _samples_mix(probe, set_batch_first)
    except RuntimeError:  # the code around the layer does expect time first
        return False


def _axis(call: Call) -> int | None:
    axis = call.options.get("dim", call.options.get("1"))
    return None if axis is None else int(axis) % len(call.input_shape)


def _moves_batch_axis(call: Call) -> bool:
    """Folding time or heads into the first axis is sound, and leaves a multiple of the batch there."""
    batch = call.input_shape[0]
    sizes = [size for size in call.output_shape if size != 1]
    return batch in sizes[1:] and sizes[0] % batch != 0


def _cause_of_randomness(probe: Probe) -> tuple[str, str, bool]:
    """The cause, its fix, and whether it is surely a mistake."""
    calls = probe.model_trace.calls
    for call in calls:
        if "dropout" in call.name and call.options.get("training") and call.options.get("p"):
            return _dropout_in_evaluation(probe, call)
    cause = "That is right only if the source samples in evaluation too, as a variational autoencoder does."
    fix = "draw random numbers only if self.training"
    for call in calls:
        if call.name.startswith(_DRAWS):
            return cause, call.instruction(fix), False
    return cause, fix, False


def _dropout_in_evaluation(probe: Probe, call: Call) -> tuple[str, str, bool]:
    if call.layer and call.layer not in probe.paths:
        cause = f"A {type(call.layer).__name__} layer is not part of the model, so model.eval() does not reach it."
        for path, value in plain_attributes(probe.model):
            held = [member for member in members(value) if isinstance(member, nn.Module)]
            if any(call.layer in member.modules() for member in held):
                return cause, registration(path, value), True
        return cause, call.instruction("call a Dropout that is built in __init__ and kept as an attribute"), True
    fix = call.instruction(f"give {call.name} training=self.training")
    if _omits_training(call):
        cause = f"F.{call.name} stays on unless it is told otherwise. If the source wants that, write training=True."
        return cause, fix, True
    return "Dropout is kept on, which is right only if the source does so too, as for Monte Carlo dropout.", fix, False


def _omits_training(call: Call) -> bool:
    written = call.site.written() if call.site else None
    is_plain_call = type(call.layer).__module__ != nn.Dropout.__module__
    if written is None or not is_plain_call:
        return False
    keywords = {keyword.arg for keyword in written.keywords}
    return len(written.args) < 3 and keywords <= {"p", "inplace"}


def _agree(outputs: Values, others: Values) -> bool:
    return all(map(_equal_but_for_rounding, tensors_of(outputs), tensors_of(others)))


def _equal_but_for_rounding(values: Tensor, others: Tensor) -> bool:
    rounding = 1e-5 * values.float().nan_to_num(0, 0, 0).abs().max().item()
    return values.shape == others.shape and torch.allclose(values, others, rtol=0, atol=rounding, equal_nan=True)
