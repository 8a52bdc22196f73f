"""Write each model and block as an `nn.Sequential`, a class, a function or a mere expression."""

import re
import textwrap
from dataclasses import dataclass, field, replace

from repro.porting.draft import RESERVED, Section, call, identifier, literal
from repro.porting.model import stubs
from repro.porting.model.body import Block, Body, Context, Line, Paths
from repro.porting.model.forms import Form, Untranslatable, Value, attribute_name, snake_case
from repro.porting.model.statements import Assignment, variables_in, written_out
from repro.sources.recording.network import Graph, Layer

ADDED_LOSS = "added_loss"
LONGEST_INLINE = 60
_KERAS_MODELS = ("Sequential", "Functional", "Model")


@dataclass
class Branches:
    """The blocks whose own code takes another path in evaluation, by their identities."""

    blocks: set[int] = field(default_factory=set)
    in_evaluation: dict[int, tuple[list[str], list[str]]] = field(default_factory=dict)  # parameters and statements
    attributes: dict[int, dict[tuple[int, str], str]] = field(default_factory=dict)  # so that both paths agree on them

    @classmethod
    def between(cls, training: Graph, evaluation: Graph, layers: list[Layer]) -> "Branches":
        def own_steps(graph: Graph, layer: int) -> list[object]:
            steps = [step for step in graph.steps if graph.scopes[step.scope].layer == layer]
            constants = [[graph.tensors[number].constant for number in step.inputs] for step in steps]
            return [constants, *((step.kind, step.layer, step.settings) for step in steps)]

        blocks = {scope.layer for scope in (*training.scopes, *evaluation.scopes)}
        return cls({layers[at].identity for at in blocks if own_steps(training, at) != own_steps(evaluation, at)})


class Blocks:
    def __init__(self, context: Context, branches: Branches, *, is_evaluation: bool = False) -> None:
        """The pass over the graph of evaluation only fills in `branches`."""
        self._context = context
        self._branches = branches
        self._is_evaluation = is_evaluation

    def model(self, given: dict[int, Value], output_names: list[str]) -> Block:
        graph = self._context.graph
        body = self._body(0, given)
        outputs = [body.in_layout(body.value(number), False) for number in graph.outputs]
        if body.layer.kind == "Sequential" and not graph.penalties and _is_chain(body, outputs):
            return self._sequential(body, outputs)
        result, annotation = outputs[0].code, "Tensor"
        if len(outputs) > 1:
            entries = (f"{literal(name)}: {value.code}" for name, value in zip(output_names, outputs, strict=True))
            result, annotation = f"{{{', '.join(entries)}}}", "dict[str, Tensor]"
        terms = [body.value(number) for number in graph.penalties]
        added = " + ".join(f"({term.code})" + (".sum()" if term.tensor.shape else "") for term in terms)
        return self._class(body, outputs, result, annotation, added)

    def function(self, given: dict[int, Value], wanted: str, first_statement: str = "") -> str:
        """The name of a loss or a metric."""
        body = self._body(0, given)
        result = body.in_layout(body.value(self._context.graph.outputs[0]), False)
        if body.missing:
            raise Untranslatable(body.missing)
        parameters, statements = self._statements(body, result.code)
        return self._define_function(Section.TRAINING, wanted, parameters, [first_statement, *statements], "Tensor")

    def _body(self, scope: int, given: dict[int, Value]) -> Body:
        body = Body(self._context, scope, given, self._block)
        body.translate()
        return body

    def _block(self, scope: int, given: dict[int, Value], numbers: list[int]) -> Block:
        body = self._body(scope, given)
        layer = body.layer
        outputs = [body.value(number) for number in numbers]
        if body.missing:
            outputs = [replace(value, has_channels_first=False) for value in outputs]
        result = ", ".join(value.code for value in outputs) or "None"
        annotation = stubs.returned(len(outputs))
        has_modules = any(not line.form.function for line in body.lines)
        if layer.kind == "Sequential" and _is_chain(body, outputs):
            return self._sequential(body, outputs)
        if has_modules or layer.weights or layer.identity in self._branches.blocks:
            return self._class(body, outputs, result, annotation)

        parameters, statements = self._forward(body, outputs, result)
        own_name = layer.config.get("function", layer.kind) if layer.kind == "Lambda" or layer.is_custom else "<none>"
        is_nameless = own_name.startswith("<")
        if is_nameless and len(statements) == 1 and not body.missing:
            places = {name: f"{{{place}}}" for place, name in enumerate(parameters)}
            expression = statements[0].removeprefix("return ")
            template = re.sub(r"(?<![\w.'])\w+\b(?!=[^=])", lambda word: places.get(word[0], word[0]), expression)
            if len(template) <= LONGEST_INLINE:
                return Block(Form(function=template), outputs, {})
        wanted = snake_case((layer.name or layer.result or layer.kind) if is_nameless else own_name)
        name = self._define_function(Section.MODELS, wanted, parameters, statements, annotation)
        return Block(Form(function=call(name, *(f"{{{place}}}" for place in range(len(parameters))))), outputs, {})

    def _sequential(self, body: Body, outputs: list[Value]) -> Block:
        modules = [line.form.module or _as_layer(line) for line in body.lines]
        paths: Paths = {}
        for place, line in enumerate(body.lines):
            paths |= _within(str(place), line.paths)
        return Block(Form(call("nn.Sequential", *modules)), outputs, paths)

    def _class(self, body: Body, outputs: list[Value], result: str, annotation: str, added_loss: str = "") -> Block:
        layer, starts = body.layer, self._context.starts
        members = {}
        try:
            members = {starts.attribute(index): starts.parameter(index) for index in layer.weights}
        except Untranslatable as cause:
            body.missing = body.missing or str(cause)
        paths: Paths = {layer.identity: ""} if layer.weights else {}
        for line in body.lines:
            if not line.form.function:
                members.setdefault(self._attribute(body, line), line.form.module)
                paths |= _within(self._attribute(body, line), line.paths)
        parameters, statements = self._forward(body, outputs, result, added_loss)
        if self._is_evaluation:
            self._branches.in_evaluation[layer.identity] = parameters, statements
            return Block(Form("nn.Identity()"), outputs, paths)
        if layer.identity in self._branches.blocks and not body.missing:
            statements = self._with_branch(layer, parameters, statements)

        construction = ["super().__init__()", *(f"self.{name} = {code}" for name, code in members.items())]
        construction, sizes = self._with_sizes_as_parameters(body, construction)
        methods = [_function("__init__", ["self", *sizes], construction, "None", "int")] if members else []
        methods.append(_function("forward", ["self", *parameters], statements, annotation))
        code = textwrap.indent("\n\n".join(methods), "    ")
        wanted = layer.kind
        if layer.kind in _KERAS_MODELS:
            wanted = "network" if layer.name in ("", "model") else layer.name
        wanted = "".join(word[0].upper() + word[1:] for word in identifier(wanted).split("_") if word)
        name = self._context.draft.define(Section.MODELS, wanted, lambda name: f"class {name}(nn.Module):\n{code}")
        return Block(Form(call(name, *map(str, sizes.values()))), outputs, paths)

    def _with_sizes_as_parameters(self, body: Body, statements: list[str]) -> tuple[list[str], dict[str, int]]:
        """So that one class serves all the source's layers of a kind."""
        layer = body.layer
        if not layer.is_custom or sum(other.kind == layer.kind for other in self._context.layers) < 2:
            return statements, {}
        input_shape = body.given[0].tensor.shape if body.given else None
        offered = {"in_features": input_shape[-1] if input_shape else None} | layer.sizes
        sizes: dict[str, int] = {}
        for wanted, size in offered.items():
            pattern = re.compile(rf"(?<=[( ]){size}(?=[,)])")
            if size and size > 1 and any(map(pattern.search, statements)):
                name = identifier(wanted, {*RESERVED, *sizes})
                statements, sizes[name] = [pattern.sub(name, statement) for statement in statements], size
        return statements, sizes

    def _with_branch(self, layer: Layer, parameters: list[str], statements: list[str]) -> list[str]:
        unchanged = parameters[:1], [f"return {parameters[0]}"]  # where it did nothing in evaluation
        others, in_evaluation = self._branches.in_evaluation.get(layer.identity, unchanged)
        if not set(others) <= set(parameters):
            return [self._context.draft.gap(f"the layer {layer.kind}, which acts otherwise in evaluation", layer.place)]
        return ["if not self.training:", *(f"    {statement}" for statement in in_evaluation), *statements]

    def _forward(
        self, body: Body, outputs: list[Value], result: str, added_loss: str = ""
    ) -> tuple[list[str], list[str]]:
        parameters, statements = self._statements(body, result, added_loss)
        if not body.missing:
            return parameters, statements
        layer = body.layer
        remark = stubs.shapes_remark(body.given, [value.tensor for value in outputs])
        gap = self._context.draft.gap(f"{layer.kind}, which has {body.missing}", layer.place)
        return parameters, [*stubs.as_comments([remark]).splitlines(), gap]

    def _statements(self, body: Body, result: str, added_loss: str = "") -> tuple[list[str], list[str]]:
        assignments = []
        for line in body.lines:
            attribute = "" if line.form.function else self._attribute(body, line)
            assignments.append(Assignment(line.targets, line.code(attribute), attribute, bool(line.paths)))
        if added_loss:
            assignments.append(Assignment([], added_loss, attribute=f"self.{ADDED_LOSS}"))
        called = {name for item in assignments for name in re.findall(r"(?<![\w.])(\w+)(?:\(|\.to\()", item.code)}
        return written_out(assignments, result, body.names, body.parameters, _SHADOWED | called)

    def _attribute(self, body: Body, line: Line) -> str:
        """A layer that is called twice is one attribute."""
        assert line.layer
        known = self._branches.attributes.setdefault(body.layer.identity, {})
        key = line.layer.identity, "" if line.paths else line.form.module.partition("(")[0]
        if key not in known:
            layer = line.layer
            result = layer.result if len(layer.result) > 2 and not layer.result.startswith("out") else ""
            wanted = layer.name or result or re.sub(r"_\d+$", "", layer.keras_name)
            own_weights = map(self._context.starts.attribute, body.layer.weights)
            known[key] = attribute_name(wanted, {ADDED_LOSS, *known.values(), *own_weights})
        return known[key]

    def _define_function(
        self, section: Section, wanted: str, parameters: list[str], statements: list[str], annotation: str
    ) -> str:
        statements = list(filter(None, statements))
        return self._context.draft.define(
            section, wanted, lambda name: _function(name, parameters, statements, annotation)
        )


# A variable may hide a built-in function or an import, unless a forward pass can need that.
_SHADOWED = RESERVED & {"self", "keras", "torch", "F", "nn", "math", "int", "float", "bool", "min", "max"}


def _is_chain(body: Body, outputs: list[Value]) -> bool:
    if len(body.parameters) != 1 or len(outputs) != 1 or body.missing:
        return False
    current = body.parameters[0]
    weighted = [identity for line in body.lines for identity in line.paths]
    for line in body.lines:
        if line.form.call or len(line.targets) != 1 or set(variables_in(line.code("layer"))) != {current}:
            return False
        if line.form.module and len(line.arguments) > 1:
            return False
        current = line.targets[0]
    return outputs[0].code == current and len(set(weighted)) == len(weighted)


def _as_layer(line: Line) -> str:
    named = re.fullmatch(r"(\w+)\(\{0\}\)", line.form.function)
    if named:
        return f"keras.layers.Lambda({named[1]})"
    (given,) = set(variables_in(line.code("")))
    _, (statement,) = written_out([], line.code(""), {}, [given], ())
    return f"keras.layers.Lambda(lambda x: {statement.removeprefix('return ')})"


def _within(name: str, paths: Paths) -> Paths:
    return {identity: f"{name}.{path}" if path else name for identity, path in paths.items()}


def _function(name: str, parameters: list[str], statements: list[str], annotation: str, kind: str = "Tensor") -> str:
    typed = [parameter if parameter == "self" else f"{parameter}: {kind}" for parameter in parameters]
    return f"def {name}({', '.join(typed)}) -> {annotation}:\n" + textwrap.indent("\n".join(statements), "    ")
