"""The losses and the metrics of a fit."""

import re
from collections.abc import Iterator

from repro.keras.metric_names import known_metric, usual_name
from repro.keras.releases import Quirk, quirks_of
from repro.porting.draft import Arguments, Draft, Section, call, literal
from repro.porting.model.blocks import Blocks, Branches
from repro.porting.model.body import Context
from repro.porting.model.forms import Untranslatable, Value, snake_case
from repro.porting.model.starts import Starts
from repro.sources.recording.format import Component, RecordedFit
from repro.sources.recording.network import Graph, Network

_USUAL_ACTIVATIONS = {
    "binary_crossentropy": "sigmoid",
    "categorical_crossentropy": "softmax",
    "sparse_categorical_crossentropy": "softmax",
}
_LOSS_DEFAULTS = {"from_logits": False, "label_smoothing": 0, "delta": 1}
_MEANS = (None, "auto", "sum_over_batch_size")
# The settings that our classes take, with their defaults.
_METRIC_CLASSES: dict[str, dict[str, object]] = {
    "BinaryAccuracy": {"threshold": 0.5},
    "CategoricalAccuracy": {},
    "SparseCategoricalAccuracy": {},
    "TopKCategoricalAccuracy": {"k": 5},
    "SparseTopKCategoricalAccuracy": {"k": 5},
    "Precision": {"thresholds": None, "top_k": None, "class_id": None},
    "Recall": {"thresholds": None, "top_k": None, "class_id": None},
    "AUC": {"num_thresholds": 200, "curve": "ROC", "from_logits": False},
    "MeanAbsoluteError": {},
    "MeanSquaredError": {},
    "RootMeanSquaredError": {},
}
_FIXED_SETTINGS = {"multi_label": False, "summation_method": "interpolation", "label_weights": None}


def keras_loss(loss: Component) -> str | None:
    """Its name, if `keras.loss` has it."""
    known = None if loss.is_custom else known_metric(loss.kind)
    config = loss.config
    is_plain = config.get("reduction") in _MEANS and config.get("axis", -1) == -1 and not config.get("ignore_class")
    return known.name if known and is_plain and not known.is_share else None


def applies_activation(loss: Component) -> bool:
    return keras_loss(loss) in _USUAL_ACTIVATIONS


class Objective:
    def __init__(self, draft: Draft, fit: RecordedFit, network: Network, left_out: dict[str, str | None]) -> None:
        """`left_out` has the last activation that the model lacks, for each output that has a loss."""
        self.metric_names = {"loss", *(f"{loss.output}_loss" for loss in fit.losses if loss.output)}
        self._draft = draft
        self._fit = fit
        self._network = network
        self._left_out = left_out

    def arguments(self) -> Arguments:
        fit = self._fit
        graphs = self._network.losses
        losses = {loss.output: self._loss(loss, graph) for loss, graph in zip(fit.losses, graphs, strict=True)}
        arguments = {"loss": _by_output(losses) if losses else self._own_loss()}
        if any(weight != 1 for weight in fit.loss_weights):
            weights = dict(zip(losses, map(literal, fit.loss_weights), strict=True))
            arguments["loss_weights"] = _by_output(weights) if len(weights) > 1 else literal(fit.loss_weights)
        for argument, is_weighted in (("metrics", False), ("weighted_metrics", True)):
            by_output = {output: list(self._metrics(output, is_weighted)) for output in losses}
            if any(by_output.values()):
                arguments[argument] = _by_output(
                    {output: _listed(found) for output, found in by_output.items() if found}
                )
        return arguments

    def _own_loss(self) -> str:
        if self._network.gives_loss:
            name, body = (
                "model_loss",
                '"""The model computes it, as the source\'s `train_step` does."""\n    return outputs',
            )
        else:
            name, body = "no_loss", '"""The model adds all of its loss itself."""\n    return targets.new_zeros(())'
        signature = "(outputs: Tensor, targets: Tensor) -> Tensor"
        return self._draft.define(Section.TRAINING, name, lambda name: f"def {name}{signature}:\n    {body}")

    def _loss(self, loss: Component, graph: Graph | None) -> str:
        name = keras_loss(loss)
        training = self._network.training
        if training and training.masks_output:
            return self._gap("masked_loss", f"the loss {loss.kind}, which leaves out the padded steps", self._fit.place)
        if name is None:
            return self._translated_loss(loss, graph)
        settings = {
            key: loss.config[key] for key, usual in _LOSS_DEFAULTS.items() if loss.config.get(key, usual) != usual
        }
        usual_activation = None if settings.get("from_logits") else _USUAL_ACTIVATIONS.get(name)
        if self._left_out[loss.output] != usual_activation:
            settings["activation"] = self._left_out[loss.output]
        return call("keras.loss", literal(name), named={key: literal(value) for key, value in settings.items()})

    def _translated_loss(self, loss: Component, graph: Graph | None) -> str:
        wanted = "custom_loss" if loss.kind.startswith("<") else snake_case(loss.kind)
        place = self._network.layers[graph.scopes[0].layer].place if graph else self._fit.place
        clips = Quirk.ALWAYS_CLIPS in quirks_of(self._draft.release)
        if graph and not clips and any("crossentropy" in step.kind for step in graph.steps):
            self._draft.notes.append(
                f"The loss {loss.kind} gets probabilities. Its cross-entropy clips them, where Keras may go back to "
                "the logits, which differs where a probability is within 1e-7 of 0 or 1."
            )
        try:
            return self._function(graph, wanted, None)
        except Untranslatable as cause:
            return self._gap(wanted, f"the loss {loss.kind}, which has {cause}", place)

    def _gap(self, wanted: str, what: str, place: str) -> str:
        code = f"(outputs: Tensor, targets: Tensor) -> Tensor:\n    {self._draft.gap(what, place)}"
        return self._draft.define(Section.TRAINING, wanted, lambda name: f"def {name}{code}")

    def _function(self, graph: Graph | None, wanted: str, left_out: str | None) -> str:
        if graph is None:
            raise Untranslatable("code that could not be followed")
        starts = Starts(self._draft, self._fit, self._network)
        blocks = Blocks(Context(self._draft, graph, self._network.layers, starts, set()), Branches())
        activation = {None: "", "sigmoid": "outputs = outputs.sigmoid()", "softmax": "outputs = outputs.softmax(-1)"}
        given = {number: Value("", graph.tensors[number]) for number in graph.inputs}
        return blocks.function(given, wanted, activation[left_out])

    def _metrics(self, output: str, is_weighted: bool) -> Iterator[tuple[str, str, bool]]:
        """The printed name and the code of each, and whether the code has that name."""
        for metric, graph in zip(self._fit.metrics, self._network.metrics, strict=True):
            if metric.output not in ("", output) or bool(metric.config.get("weighted")) != is_weighted:
                continue
            try:
                name, code, has_name = self._metric(metric, graph, output)
            except Untranslatable as cause:
                note = f"The metric {metric.kind} is left out, since it has {cause}. It does not affect training."
                if note not in self._draft.notes:
                    self._draft.notes.append(note)
                continue
            self.metric_names.add(usual_name(f"{output}_{name}" if output else name))
            yield name, code, has_name

    def _metric(self, metric: Component, graph: Graph | None, output: str) -> tuple[str, str, bool]:
        config = metric.config
        name = config.get("name", metric.kind)
        known = None if metric.is_custom else known_metric(metric.kind)
        if known and known_metric(re.sub(r"_\d+$", "", name)) is known:
            name = known.name
        if known and metric.kind in _METRIC_CLASSES:
            defaults = _METRIC_CLASSES[metric.kind]
            has_others = any(config.get(key, value) != value for key, value in _FIXED_SETTINGS.items())
            if has_others or (metric.kind != "AUC" and isinstance(config.get("thresholds"), list)):
                raise Untranslatable("settings that repro lacks")
            named = {key: literal(config[key]) for key, usual in defaults.items() if config.get(key, usual) != usual}
            if name != known.name:
                named["name"] = literal(name)
            return name, call(f"keras.metrics.{metric.kind}", named=named), True
        is_plain = all(config.get(key, usual) == usual for key, usual in _LOSS_DEFAULTS.items())
        if known and metric.kind != "Accuracy" and is_plain:
            spelling = metric.kind if metric.kind.endswith("_accuracy") else known.name
            return (name if config else spelling), literal(spelling), name == known.name or not config
        function = self._function(graph, snake_case(metric.kind), self._left_out[output])
        return name, function, function == name


def _listed(metrics: list[tuple[str, str, bool]]) -> str:
    if all(has_name for _, _, has_name in metrics):
        return f"[{', '.join(code for _, code, _ in metrics)}]"
    return f"{{{', '.join(f'{literal(usual_name(name))}: {code}' for name, code, _ in metrics)}}}"


def _by_output(codes: dict[str, str]) -> str:
    if list(codes) == [""]:
        return codes[""]
    return f"{{{', '.join(f'{literal(output)}: {code}' for output, code in codes.items())}}}"
