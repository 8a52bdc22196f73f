"""The first batch in stand-alone Keras up to 2.3, where a layer is only ever called on symbolic tensors."""

from typing import Any, Dict, Iterable, List, NamedTuple, Set

from .library import Library, flattened, wrap, wrapped
from .steps import FirstBatch, Trial
from .taps import Tap, describe_taps, keyed, seeing_activation


class _LayerCall(NamedTuple):
    layer: Any
    inputs: List[Any]
    before_activation: List[Any]
    outputs: List[Any]


class GraphTaps:
    """Notes each call of a layer while the source builds its graph."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._calls: List[_LayerCall] = []
        wrap(library.keras.layers.Layer, "__call__", self._watch)

    def _watch(self, real: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
        # A model that is called as a layer goes straight to the `call` of its layers.
        def noted(call: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            with seeing_activation(layer) as seen:
                output = call(inputs, *args, **kwargs)
            self._calls.append(_LayerCall(layer, flattened(inputs), seen, flattened(output)))
            return output

        if "call" not in vars(layer):
            vars(layer)["call"] = wrapped(layer.call, noted)
        return real(layer, *args, **kwargs)

    def first_batch(self, trial: Trial) -> FirstBatch:
        model, backend, tf = trial.model, self._library.keras.backend, self._library.tf
        places = self._places(trial)
        variables = model._collected_trainable_weights
        symbolic = zip(variables, backend.gradients(model.total_loss, variables))
        gradients = {id(variable): tf.convert_to_tensor(value) for variable, value in symbolic if value is not None}
        penalty = sum((backend.sum(loss) for loss in model.losses), 0 * model.total_loss)

        inputs, targets, weights = trial.first
        arrays = model._standardize_user_data(inputs, targets, sample_weight=weights, class_weight=trial.class_weight)
        feeds = [*model._feed_inputs, *model._feed_targets, *model._feed_sample_weights, backend.learning_phase()]
        run = backend.function(feeds, [model.total_loss, penalty, *gradients.values(), *(tap.values for tap in places)])
        trial.reset()
        in_training, in_evaluation = (run([*flattened(arrays), phase]) for phase in (1, 0))

        def taps_of(results: List[Any]) -> List[Tap]:
            return [tap._replace(values=values) for tap, values in zip(places, results[2 + len(gradients) :])]

        return FirstBatch(
            taps=describe_taps(taps_of(in_training), keyed(taps_of(in_evaluation))),
            gradients={**dict.fromkeys(map(id, variables)), **dict(zip(gradients, in_training[2:]))},
            penalty=float(in_training[1]),
            loss=float(in_training[0]),
            evaluation=trial.evaluate(),
        )

    def _places(self, trial: Trial) -> List[Tap]:
        """The taps, with symbolic tensors for their values."""
        indices = {id(leaf.layer): index for index, leaf in enumerate(trial.leaves)}
        used = _ancestors([trial.model.total_loss, *trial.model.outputs], stops=set())
        known: Dict[str, int] = {tensor.name: -1 - index for index, tensor in enumerate(trial.model._feed_inputs)}
        taps: List[Tap] = []
        for call in self._calls:
            output = call.outputs[0]
            if id(call.layer) not in indices or not any(tensor.name in used for tensor in call.outputs):
                continue
            if output.graph is not trial.model.total_loss.graph:
                continue
            reached = _ancestors(call.inputs, stops=set(known))
            sources = list(dict.fromkeys(known[name] for name in reached if name in known))
            if len(call.before_activation) == 1:
                taps.append(Tap(indices[id(call.layer)], call.before_activation[0], sources, True))
                sources = [len(taps) - 1]
            taps.append(Tap(indices[id(call.layer)], output, sources, False))
            known.update((tensor.name, len(taps) - 1) for tensor in call.outputs)
        return taps


def _ancestors(tensors: Iterable[Any], stops: Set[str]) -> Dict[str, None]:
    """The names of these tensors and of all that they are computed from, in order."""
    found: Dict[str, None] = {}
    waiting = list(tensors)[::-1]
    while waiting:
        tensor = waiting.pop()
        if tensor.name not in found:
            found[tensor.name] = None
            if tensor.name not in stops:
                waiting += list(tensor.op.inputs)[::-1]
    return found
