"""What Keras does for a layer besides calling it: regularisers, constraints and freezing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn

from repro.errors import ReproError, unknown
from repro.keras import constraints, regularizers
from repro.keras.constraints import Constraint
from repro.keras.initializers import Initializer, initialise_layer, require_weights
from repro.keras.regularizers import Regularizer
from repro.keras.releases import Family, Quirk, family_of, quirks_of
from repro.keras.roles import Role, layers_in, parts_of

if TYPE_CHECKING:
    from repro.keras.interface import Keras

Outputs = TypeVar("Outputs")

_ROLES = {role.value: role for role in Role} | {"depthwise": Role.KERNEL, "pointwise": Role.KERNEL}
_KINDS = ("initializer", "regularizer", "constraint")
_SETTINGS = ["activity_regularizer", *(f"{role}_{kind}" for role in _ROLES for kind in _KINDS)]


@dataclass
class Annotation:
    """What `keras.layer` has said about one layer."""

    release: str
    regularizers: dict[Role, Regularizer] = field(default_factory=dict)
    constraints: dict[Role, Constraint] = field(default_factory=dict)
    activity_regularizer: Regularizer | None = None

    @property
    def divides_activity_by_batch_size(self) -> bool:
        return Quirk.ACTIVITY_PENALTY_IS_A_SUM not in quirks_of(self.release)


def annotate(module: nn.Module, settings: Mapping[str, Any], release: str) -> None:
    """A setting of a weight applies to each layer in `module` that has such a weight."""
    if not isinstance(module, nn.Module):
        raise ReproError(f"keras.layer takes a torch layer, such as nn.Linear(4, 2), not {module!r}.")
    for layer in module.modules():
        require_weights(layer)
    initializers: dict[nn.Module, dict[Role, Initializer]] = {}
    for setting, value in settings.items():
        if setting not in _SETTINGS:
            raise unknown("setting of keras.layer", setting, _SETTINGS)
        if value is None:
            continue
        if isinstance(value, type) or not (callable(value) or isinstance(value, str | regularizers.l1_l2)):
            raise ReproError(f"{setting} must be a name, a function or a value such as L2(0.01), not {value!r}.")
        other_kind = constraints if setting.endswith("regularizer") else regularizers
        if type(value).__module__ == other_kind.__name__:
            raise ReproError(
                f"{setting} cannot be {value!r}. Give regularisers and constraints each under their own name."
            )
        if setting == "activity_regularizer":
            _annotate_output(module, regularizers.resolved(value, family_of(release)), release)
            continue
        name, kind = setting.split("_")
        role = _ROLES[name]
        layers = [layer for layer in layers_in(module) if any(part.role is role for part in parts_of(layer))]
        if not layers:
            raise ReproError(
                f"{type(module).__name__} has no {name} weights for {setting}. Name it on a layer that has."
            )
        for layer in layers:
            if kind == "initializer":
                initializers.setdefault(layer, {})[role] = value
            elif kind == "regularizer":
                _annotation(layer, release).regularizers[role] = regularizers.resolved(value, family_of(release))
            else:
                _annotation(layer, release).constraints[role] = constraints.resolved(value)
    for layer, chosen in initializers.items():
        initialise_layer(layer, chosen, release)


def _annotate_output(module: nn.Module, regularizer: Regularizer, release: str) -> None:
    if isinstance(module, nn.RNNBase | nn.MultiheadAttention) and getattr(module, "return_state", True):
        raise ReproError(
            f"{type(module).__name__} returns more than Keras's layer does. Pass the part that you use through "
            "keras.layer(nn.Identity(), activity_regularizer=...)."
        )
    _annotation(module, release).activity_regularizer = regularizer


def _annotation(layer: nn.Module, release: str) -> Annotation:
    annotation: Annotation = vars(layer).setdefault("keras_annotation", Annotation(release))
    return annotation


class LayerRules:
    """The rules of one model's layers, during one fit."""

    def __init__(self, model: nn.Module, keras: "Keras", frozen: Sequence[str]) -> None:
        self._annotations: dict[nn.Module, Annotation] = {
            layer: vars(layer)["keras_annotation"] for layer in model.modules() if "keras_annotation" in vars(layer)
        }
        self._freezing_switches_mode = keras.family is not Family.KERAS_2_1
        self._frozen_layers: list[nn.Module] = []
        self._frozen_weights: list[nn.Parameter] = []
        layers, weights = dict(model.named_modules()), dict(model.named_parameters())
        for name in frozen:
            if name in layers:
                self._frozen_layers += layers[name].modules()
                self._frozen_weights += layers[name].parameters()
            elif name in weights:
                self._frozen_weights.append(weights[name])
            else:
                raise unknown("layer to freeze", name, filter(None, layers))

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Afterwards the layers are as they were, so that a later fit can thaw them."""
        with ExitStack() as undo:
            for weight in self._frozen_weights:
                undo.callback(weight.requires_grad_, weight.requires_grad)
                weight.requires_grad_(False)
            for layer in self._frozen_layers:
                if not self._freezing_switches_mode and getattr(layer, "track_running_stats", False):
                    undo.callback(vars(layer).update, track_running_stats=True)
                    vars(layer)["track_running_stats"] = False
            yield

    def after_switch_to_training(self) -> None:
        """A frozen batch normalisation leaves its moving averages alone. From TensorFlow 2 it also trains with them."""
        for layer in self._frozen_layers:
            if getattr(layer, "track_running_stats", False):
                layer.eval()

    @property
    def penalises_outputs(self) -> bool:
        """If so, the loss over a data set may depend on the size of its batches."""
        return any(annotation.activity_regularizer is not None for annotation in self._annotations.values())

    def with_penalty(self, forward: Callable[[], Outputs], batch_size: int) -> tuple[Outputs, Tensor | None]:
        """The outputs of a forward pass, and the sum of all regularisers."""
        if not self._annotations:
            return forward(), None
        terms = list(self._penalties_of_weights())

        def penalise_output(layer: nn.Module, _inputs: object, output: Tensor) -> None:
            annotation = self._annotations[layer]
            assert annotation.activity_regularizer is not None
            term = annotation.activity_regularizer(output.clone())  # the next layer may work in place
            terms.append(term / batch_size if annotation.divides_activity_by_batch_size else term)

        with ExitStack() as hooks:
            for layer, annotation in self._annotations.items():
                if annotation.activity_regularizer is not None:
                    hooks.enter_context(layer.register_forward_hook(penalise_output))
            outputs = forward()
        return outputs, sum(terms[1:], terms[0]) if terms else None

    def constrain(self) -> None:
        """Apply the constraints to the weights that are trained, after an update."""
        for layer, annotation in self._annotations.items():
            if not annotation.constraints:
                continue
            with torch.no_grad():
                for role, weight, in_keras_layout in parts_of(layer):
                    if role in annotation.constraints and weight.requires_grad:
                        in_keras_layout.copy_(annotation.constraints[role](in_keras_layout))

    def _penalties_of_weights(self) -> Iterator[Tensor]:
        for layer, annotation in self._annotations.items():
            counts_frozen = family_of(annotation.release) is not Family.KERAS_3
            for role, weight, in_keras_layout in parts_of(layer):
                if role in annotation.regularizers and (weight.requires_grad or counts_frozen):
                    yield annotation.regularizers[role](in_keras_layout)
