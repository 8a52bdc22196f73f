"""Write the model of a fit, with its losses and its metrics."""

from collections import Counter
from dataclasses import dataclass, replace

from repro.porting.draft import Arguments, Draft, Section, literal
from repro.porting.model import rewrites
from repro.porting.model.blocks import ADDED_LOSS, Blocks, Branches
from repro.porting.model.body import Block, Context
from repro.porting.model.forms import Value
from repro.porting.model.objective import Objective, applies_activation
from repro.porting.model.starts import Starts
from repro.sources.recording.format import RecordedFit
from repro.sources.recording.network import Graph, Layer, Network


@dataclass(frozen=True)
class Built:
    """A model as it was written, for a later fit that goes on from it."""

    form: tuple[object, ...]  # all that decides how it is written, apart from its layers
    layers: list[tuple[Layer, str]]  # those with weights, each with its path
    keeps_order: bool


@dataclass(frozen=True)
class ModelCode:
    arguments: Arguments
    metrics: set[str]  # the printed names of those that the port measures, without `val_`
    built: Built | None


def write_model(
    draft: Draft, fit: RecordedFit, network: Network, earlier: ModelCode | None, takes_images: bool
) -> ModelCode:
    """`earlier` is that of the fit which this one continues. There is a `model` argument then only if it changes."""
    names = _output_names(fit, network)
    left_out: dict[str, str | None] = {loss.output: None for loss in fit.losses}
    graphs = [graph for graph in (network.training, network.evaluation) if graph]
    for loss in filter(applies_activation, fit.losses):
        place = names.index(loss.output) if loss.output in names else 0
        changed = [rewrites.without_last_activation(graph, place, network.layers) for graph in graphs]
        if len({activation for _, activation in changed}) == 1:
            graphs, left_out[loss.output] = [graph for graph, _ in changed], changed[0][1]
    if takes_images:
        graphs = [rewrites.taking_images(graph) for graph in graphs]
    graphs = [rewrites.dissolved(graph, network.layers) for graph in graphs]

    before = earlier.built if earlier else None
    kinds = [step.kind for graph in graphs for step in graph.steps]
    form = network.layers[0].keras_name, takes_images, *left_out.values(), *kinds
    arguments: Arguments = {}
    built = None
    if network.training is None:
        gap = draft.gap("the model, whose code could not be followed", network.layers[0].place)
        arguments["model"] = _define(draft, [gap], takes_trained=earlier is not None)
    elif before and before.form == form and _has_same_layers(fit, network, before):
        layers = [(layer, str(_counterpart(fit, layer, before))) for layer in _weighted(network)]
        built = replace(before, layers=layers)
    else:
        starts = Starts(draft, fit, network)
        keeps_order = any(map(starts.is_set_by_hand, network.layers)) or bool(before and before.keeps_order)
        block = _write_blocks(draft, network, graphs, starts, names, keeps_order, takes_images)
        by_identity = {layer.identity: layer for layer in network.layers}
        layers = [(by_identity[identity], path) for identity, path in block.paths.items()]
        built = Built(form, layers, keeps_order)
        statements = [f"return keras.initialised({block.form.module})"]
        if earlier:
            copies = _copies(draft, fit, built, before)
            statements = [f"model = keras.initialised({block.form.module})", *copies, "return model"]
        arguments["model"] = _define(draft, statements, takes_trained=earlier is not None)

    objective = Objective(draft, fit, network, left_out)
    arguments |= objective.arguments()
    if network.training and network.training.penalties:
        arguments["penalty"] = f"lambda model: model.{ADDED_LOSS}"
    frozen = _frozen(fit, built) if built else []
    if frozen:
        arguments["frozen"] = literal(frozen)
    return ModelCode(arguments, objective.metric_names, built)


def _write_blocks(
    draft: Draft,
    network: Network,
    graphs: list[Graph],
    starts: Starts,
    output_names: list[str],
    keeps_order: bool,
    takes_images: bool,
) -> Block:
    """`graphs` has that of training, and that of evaluation if it is another."""
    branches = Branches.between(graphs[0], graphs[-1], network.layers)

    def written(graph: Graph) -> Block:
        free_orders = set() if keeps_order else rewrites.with_free_order(graph)
        context = Context(draft, graph, network.layers, starts, free_orders)
        given = {number: Value("", graph.tensors[number], takes_images) for number in graph.inputs}
        return Blocks(context, branches, is_evaluation=graph is not graphs[0]).model(given, output_names)

    if branches.blocks:
        written(graphs[1])
    return written(graphs[0])


def _output_names(fit: RecordedFit, network: Network) -> list[str]:
    count = len(network.training.outputs) if network.training else 0
    for names in (network.output_names, list(fit.steps.targets)):
        if len(names) == count:
            return names
    return [f"output_{place}" for place in range(count)]


def _define(draft: Draft, statements: list[str], takes_trained: bool) -> str:
    body = "".join(f"\n    {statement}" for statement in statements)
    wanted, parameter = ("changed_model", "trained: Any") if takes_trained else ("model", "")
    return draft.define(Section.MODELS, wanted, lambda name: f"def {name}({parameter}) -> nn.Module:{body}")


def _weighted(network: Network) -> list[Layer]:
    return [layer for layer in network.layers if layer.weights]


def _is_trained(fit: RecordedFit, layer: Layer) -> bool:
    return any(fit.weights[index].initial is None for index in layer.weights)


def _counterpart(fit: RecordedFit, layer: Layer, before: Built | None) -> str | None:
    """Its path in the earlier model. A model that was loaded from a file has new layers with the old names."""
    earlier = before.layers if before else []
    same = [path for other, path in earlier if other.identity == layer.identity]
    namesakes = [path for other, path in earlier if (other.keras_name, other.kind) == (layer.keras_name, layer.kind)]
    if not same and _is_trained(fit, layer) and len(namesakes) == 1:
        return namesakes[0]
    return same[0] if same else None


def _has_same_layers(fit: RecordedFit, network: Network, before: Built) -> bool:
    paths = [_counterpart(fit, layer, before) for layer in _weighted(network)]
    return Counter(paths) == Counter(path for _, path in before.layers)


def _copies(draft: Draft, fit: RecordedFit, built: Built, before: Built | None) -> list[str]:
    statements = []
    for layer, path in built.layers:
        earlier = _counterpart(fit, layer, before)
        if earlier is not None:
            statements.append(f"{_reached('model', path)}.load_state_dict({_reached('trained', earlier)}.state_dict())")
        elif _is_trained(fit, layer):
            statements.append(draft.gap(f"where the trained weights of {layer.keras_name} come from", fit.place))
    return statements


def _reached(model: str, path: str) -> str:
    return model + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in path.split(".") if part)


def _frozen(fit: RecordedFit, built: Built) -> list[str]:
    """A whole block is named in place of its layers where all of them are frozen."""
    frozen, trained = [], []
    for layer, path in built.layers:
        weights = [fit.weights[index] for index in layer.weights if fit.weights[index].probe]
        if any(weight.trainable for weight in weights):
            trained.append(path)
        elif weights and path:
            frozen.append(path)

    def outermost(path: str) -> str:
        parts = path.split(".")
        blocks = (".".join(parts[:count]) for count in range(1, len(parts) + 1))
        return next(
            (block for block in blocks if not any(f"{other}.".startswith(f"{block}.") for other in trained)), path
        )

    return list(dict.fromkeys(map(outermost, frozen)))
