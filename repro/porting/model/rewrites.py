"""Changes to a model's graph before it is written, and what can be told only from the whole of it."""

from collections import Counter, defaultdict

from msgspec import structs

from repro.porting.model.activations import usual_activation
from repro.sources.recording.network import Graph, Layer, Step, Tensor

IMAGE = (None, 28, 28, 1)
# Each treats every feature alike.
_BLIND_TO_ORDER = ("Dropout", "ReLU", "LeakyReLU", "ELU", "BatchNormalization", "GaussianNoise", "AlphaDropout")


def uses_of(graph: Graph) -> dict[int, list[Step]]:
    uses = defaultdict(list)
    for step in graph.steps:
        for tensor in tensors_into(step):
            uses[tensor].append(step)
    return uses


def tensors_into(step: Step) -> list[int]:
    return [*step.inputs, *(tensor for tensors in step.keywords.values() for tensor in tensors)]


def without_last_activation(graph: Graph, place: int, layers: list[Layer]) -> tuple[Graph, str | None]:
    """The output at that place before its sigmoid or softmax, which the loss then applies."""
    output = graph.outputs[place]
    step = next((step for step in graph.steps if output in step.outputs), None)
    name = _activation_of(step, layers) if step else None
    if step is None or name is None or graph.outputs.count(output) > 1:
        return graph, None
    if step.layer is not None and layers[step.layer].config.get("activity_regularizer"):
        return graph, None
    outputs = [step.inputs[0] if tensor == output else tensor for tensor in graph.outputs]
    steps = graph.steps if uses_of(graph)[output] else [other for other in graph.steps if other is not step]
    return structs.replace(graph, steps=steps, outputs=outputs), name


def _activation_of(step: Step, layers: list[Layer]) -> str | None:
    name = usual_activation(step.settings.get("activation", "")) if step.kind == "Activation" else step.kind.lower()
    if step.kind == "Softmax" and step.layer is not None and layers[step.layer].config["axis"] != -1:
        return None
    return name if name in ("sigmoid", "softmax") else None


def taking_images(graph: Graph) -> Graph:
    """For `repro.datasets`, whose images have the shape (1, 28, 28) whatever the source made of them."""
    (given,) = graph.inputs
    if graph.tensors[given].shape == IMAGE:
        return graph
    image = len(graph.tensors)
    uses = uses_of(graph)[given]
    if len(uses) == 1 and uses[0].kind in ("Flatten", "Reshape") and uses[0].layer is not None:
        steps = [structs.replace(step, inputs=[image]) if step is uses[0] else step for step in graph.steps]
    else:
        steps = [Step("Images", [image], [given], scope=0), *graph.steps]
    return structs.replace(graph, tensors=[*graph.tensors, Tensor(IMAGE, "float")], steps=steps, inputs=[image])


def with_free_order(graph: Graph) -> set[int]:
    """The outputs of the layers that may flatten or unflatten with the channels first, next to a dense layer."""
    uses = uses_of(graph)
    makers = {tensor: step for step in graph.steps for tensor in step.outputs}
    calls = Counter(step.layer for step in graph.steps if step.kind == "Dense")
    leaving = {*graph.outputs, *graph.penalties}

    def is_own_dense(step: Step) -> bool:
        return step.kind == "Dense" and calls[step.layer] == 1

    def only_feeds_dense(tensor: int) -> bool:
        return tensor not in leaving and all(
            is_own_dense(step) or (_is_blind(step) and only_feeds_dense(step.outputs[0])) for step in uses[tensor]
        )

    def comes_from_dense(tensor: int) -> bool:
        step = makers.get(tensor)
        if step is None or tensor in leaving or len(uses[tensor]) > 1:
            return False
        return is_own_dense(step) or (_is_blind(step) and comes_from_dense(step.inputs[0]))

    free = set()
    for step in graph.steps:
        if step.kind in ("Flatten", "Reshape") and step.layer is not None:
            before, after = (len(graph.tensors[tensors[0]].shape or ()) for tensors in (step.inputs, step.outputs))
            if (after == 2 and only_feeds_dense(step.outputs[0])) or (before == 2 and comes_from_dense(step.inputs[0])):
                free.add(step.outputs[0])
    return free


def _is_blind(step: Step) -> bool:
    return step.kind in _BLIND_TO_ORDER or step.kind == "Activation"


def dissolved(graph: Graph, layers: list[Layer]) -> Graph:
    """Without the nested models and blocks that share a layer with another, since torch would have it twice."""
    while True:
        owners: dict[int, set[int]] = defaultdict(set)
        for step in graph.steps:
            if step.layer is not None and layers[step.layer].weights:
                owners[step.layer].add(step.scope)
        for index, scope in enumerate(graph.scopes):
            if scope.parent is not None and any(_is_within(graph, step.scope, index) for step in graph.steps):
                owners[scope.layer].add(scope.parent)
        shared = [scopes for scopes in owners.values() if len({graph.scopes[scope].layer for scope in scopes}) > 1]
        if not shared:
            return graph
        gone = max(shared[0])
        parent = graph.scopes[gone].parent
        graph = structs.replace(
            graph,
            steps=[structs.replace(step, scope=parent) if step.scope == gone else step for step in graph.steps],
            scopes=[structs.replace(scope, parent=parent) if scope.parent == gone else scope for scope in graph.scopes],
        )


def _is_within(graph: Graph, scope: int | None, outer: int) -> bool:
    while scope is not None and scope != outer:
        scope = graph.scopes[scope].parent
    return scope is not None


def steps_within(graph: Graph, scope: int) -> list[Step]:
    return [step for step in graph.steps if _is_within(graph, step.scope, scope)]


def child_towards(graph: Graph, outer: int, scope: int) -> int:
    """The scope directly inside `outer` that is or holds this one."""
    while graph.scopes[scope].parent != outer:
        scope = graph.scopes[scope].parent or 0
    return scope
