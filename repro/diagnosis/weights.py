"""Weights that training never changes."""

from collections.abc import Iterator

from torch import Tensor, nn

from repro.data.batch import tensors_of
from repro.diagnosis.finding import Effect, Finding
from repro.diagnosis.fixes import layer_paths, listed
from repro.diagnosis.probe import Probe
from repro.training.paths import path_of

_TORCH_ATTRIBUTES = set(vars(nn.Module()))


def held_outside_parameters(probe: Probe) -> Iterator[Finding]:
    return hidden_in(probe.model)


def hidden_in(model: nn.Module) -> Iterator[Finding]:
    registered = set(model.parameters())
    for path, value in plain_attributes(model):
        hidden = {weight for weight in _weights_in(value) if weight.requires_grad} - registered
        if hidden:
            count = sum(weight.numel() for weight in hidden)
            yield Finding(
                "unregistered-weights",
                Effect.RUINS,
                f"The weights in {path} are never trained",
                f"It is a plain {type(value).__name__}, so its {count:,} weights are missing from "
                "model.parameters(), and the optimiser never gets them.",
                registration(path, value),
            )


def layers_outside_the_model(probe: Probe) -> Iterator[Finding]:
    """Layers that are built in `forward`, or that are global variables."""
    own: set[Tensor] = set(probe.model.parameters())
    for _, value in plain_attributes(probe.model):
        own.update(_weights_in(value))
    for call in probe.model_trace.calls:
        if call.layer and any(weight.requires_grad and weight not in own for weight in call.layer.parameters()):
            kind = type(call.layer).__name__
            yield Finding(
                "outside-layer",
                Effect.RUINS,
                f"A {kind} layer is not part of the model, and is never trained",
                "It runs in forward, but its weights are missing from model.parameters(). A layer that is built in "
                "forward also gets new random weights for each batch.",
                call.instruction(f"call a {kind} that is built in __init__ and kept as an attribute"),
            )
            return


def left_out_of_optimizer(probe: Probe) -> Iterator[Finding]:
    optimised = {weight for group in probe.optimizer.param_groups for weight in group["params"]}
    left_out = [name for name, weight in probe.trainable.items() if weight not in optimised]
    if not left_out:
        return
    evidence = f"It does not get {_paths(probe, left_out)}."
    source_trains_all = _printed_trainable(probe) == probe.measured.structure.trainable
    if source_trains_all:
        evidence += " The source's summary counts them as trainable."
    else:
        evidence += " That is right only if the source freezes them."
    yield Finding(
        "not-optimised",
        Effect.RUINS,
        "Some weights are left out of the optimiser",
        evidence,
        "build every layer in __init__, and give the optimiser all the parameters that its function receives",
        sure=source_trains_all,
    )


def cut_off_from_gradient(probe: Probe) -> Iterator[Finding]:
    if not probe.weights_without_gradient:
        return
    heads = probe.assembly.objective.heads
    has_output_without_loss = heads[0].name and len(heads) < len(tensors_of(probe.model_trace.result))
    if has_output_without_loss and probe.can_train:
        return
    cut = next((call for call in probe.model_trace.calls if call.name == "detach" and call.site), None)
    fix = "use these layers in forward, with no .data, .numpy() or torch.no_grad() between them and the loss"
    if cut:
        fix = cut.instruction("remove .detach()")
    evidence = f"The loss does not reach {_paths(probe, probe.weights_without_gradient)}."
    if probe.can_train:
        evidence += " That is right only if the source stops the gradient there, or does not use them."
    yield Finding("no-gradient", Effect.RUINS, "Some weights get no gradient", evidence, fix, sure=not probe.can_train)


def plain_attributes(model: nn.Module) -> Iterator[tuple[str, object]]:
    """The path and value of each attribute that torch does not keep track of."""
    for layer, path in layer_paths(model).items():
        for name, value in vars(layer).items():
            if name not in _TORCH_ATTRIBUTES:
                yield f"{path}.{name}", value


def members(value: object) -> list[object]:
    """The items of a list, tuple or dict at any depth, or else the value itself."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [member for item in value for member in members(item)]
    return [value]


def registration(path: str, value: object) -> str:
    """The fix that makes a plain attribute part of the model."""
    container = None
    if isinstance(value, Tensor):
        container = "Parameter"
    elif isinstance(value, list | tuple):
        if all(isinstance(item, nn.Module) for item in value):
            container = "ModuleList"
        elif all(isinstance(item, Tensor) for item in value):
            container = "ParameterList"
    elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
        if all(isinstance(item, nn.Module) for item in value.values()):
            container = "ModuleDict"
        elif all(isinstance(item, Tensor) for item in value.values()):
            container = "ParameterDict"
    if container:
        return f"{path} = nn.{container}({path})"
    return f"keep the layers of {path} in an nn.ModuleList, and its tensors in an nn.ParameterList"


def _weights_in(value: object) -> Iterator[Tensor]:
    for member in members(value):
        if isinstance(member, nn.Module):
            yield from member.parameters()
        elif isinstance(member, Tensor) and member.is_leaf:
            yield member
        elif isinstance(member, Tensor):
            yield from _leaves(member)


def _leaves(tensor: Tensor) -> Iterator[Tensor]:
    """The weights that a tensor is computed from, as in `0.1 * nn.Parameter(...)`."""
    waiting, seen = [tensor.grad_fn], set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):
            yield node.variable
        waiting += [earlier for earlier, _ in node.next_functions]


def _paths(probe: Probe, names: list[str]) -> str:
    return listed([path_of(probe.model, name) for name in names])


def _printed_trainable(probe: Probe) -> int | None:
    for fact in probe.experiment.references.facts:
        digits = fact.text.replace(",", "")
        if fact.name == "trainable params" and fact.fit == probe.number and digits.isdecimal():
            return int(digits)
    return None
