"""The forward pass of one model or block, step by step, with each tensor in the layout that its step needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from repro.porting.draft import Draft, Section, literal
from repro.porting.model import stubs
from repro.porting.model.forms import TO_FIRST, TO_LAST, Channels, Form, Untranslatable, Value
from repro.porting.model.layer_call import LayerCall
from repro.porting.model.layers import forms_of_layer
from repro.porting.model.operations import Operation, computed_sizes, form_of_operation
from repro.porting.model.rewrites import child_towards, steps_within, tensors_into
from repro.porting.model.starts import Starts, regularizer, stored_array
from repro.sources.recording.network import Graph, Layer, Step, Tensor

Paths = dict[int, str]  # for each layer with weights, by its identity: where it is within a module


@dataclass(frozen=True)
class Context:
    """What all the blocks of one graph share."""

    draft: Draft
    graph: Graph
    layers: list[Layer]
    starts: Starts
    free_orders: set[int]
    numbers: Iterator[int] = field(default_factory=count)


@dataclass(frozen=True)
class Block:
    """A scope, written."""

    form: Form
    outputs: list[Value]
    paths: Paths


@dataclass(frozen=True)
class Line:
    targets: list[str]
    form: Form
    arguments: list[str]
    keywords: dict[str, str] = field(default_factory=dict)
    layer: Layer | None = None
    paths: Paths = field(default_factory=dict)

    def code(self, attribute: str) -> str:
        places = ", ".join(f"{{{place}}}" for place in range(len(self.arguments)))
        template = self.form.function or self.form.call or f"{{layer}}({places})"
        keywords = {name: f"({code})" for name, code in self.keywords.items()}
        return template.format(*(f"({code})" for code in self.arguments), layer=f"self.{attribute}", **keywords)


WriteBlock = Callable[[int, dict[int, Value], list[int]], Block]  # from a scope, its inputs and its outputs


class Body:
    def __init__(self, context: Context, scope: int, given: dict[int, Value], write_block: WriteBlock) -> None:
        self.context = context
        self.layer = context.layers[context.graph.scopes[scope].layer]
        self.lines: list[Line] = []
        self.names: dict[str, str] = {}  # the source's, for some of the variables
        self.missing: str | None = None  # what keeps a layer of the source's own from being translated
        self._scope = scope
        self._write_block = write_block
        self._values = {tensor: self._as_parameter(value) for tensor, value in given.items()}
        self._moved: dict[str, Value] = {}
        self._layouts: dict[int, list[bool]] = {}  # in which each block has got its inputs
        self.given = list(given.values())
        self.parameters = [value.code for value in self._values.values()]
        self._first = next((value for value in self._values.values() if _is_tensor(value)), None)
        arguments = context.graph.scopes[scope].arguments
        for tensor, name in arguments:
            if tensor in given:
                is_one_of_several = sum(other == name for _, other in arguments) > 1
                self.names[self._values[tensor].code] = given[tensor].name if is_one_of_several else name

    def translate(self) -> None:
        graph = self.context.graph
        steps = steps_within(graph, self._scope)
        children = [
            None if step.scope == self._scope else child_towards(graph, self._scope, step.scope) for step in steps
        ]
        last_steps = dict(zip(children, steps, strict=True))
        for step, child in zip(steps, children, strict=True):
            if child is None:
                self._add_step(step)
            elif step is last_steps[child]:
                self._add_block(child)

    def value(self, number: int) -> Value:
        if number in self._values:
            return self._values[number]
        tensor = self.context.graph.tensors[number]
        if tensor.weight is None:
            return self._constant(tensor)
        if tensor.weight not in self.layer.weights:
            raise Untranslatable("the use of another layer's weights")
        starts = self.context.starts
        return Value(f"self.{starts.attribute(tensor.weight)}", Tensor(starts.shape(tensor.weight), "float"))

    def in_layout(self, value: Value, channels_first: bool) -> Value:
        if value.has_channels_first == channels_first or not _is_tensor(value) or value.rank < 3:
            return value
        if value.code not in self._moved:
            moved = replace(value, code=self._variable(), has_channels_first=channels_first)
            self.lines.append(Line([moved.code], TO_FIRST if channels_first else TO_LAST, [value.code]))
            self._moved[value.code] = moved
        return self._moved[value.code]

    def _add_step(self, step: Step) -> None:
        layer = None if step.layer is None else self.context.layers[step.layer]
        try:
            inputs = [self.value(number) for number in step.inputs]
            if layer or step.kind == "Images":
                self._add_layer(step, layer, inputs)
            else:
                self._add_operation(step, inputs)
        except Untranslatable as cause:
            self._add_gap(step, layer, str(cause))

    def _add_layer(self, step: Step, layer: Layer | None, inputs: list[Value]) -> None:
        context = self.context
        keywords = {name: [self.value(number) for number in numbers] for name, numbers in step.keywords.items()}
        outputs = [context.graph.tensors[number] for number in step.outputs]
        forms = forms_of_layer(
            LayerCall(
                kind=step.kind if layer else "Reshape",
                config=layer.config if layer else {},
                inputs=inputs,
                output=outputs[0].shape or (),
                release=context.draft.release,
                settings=step.settings,
                keywords=keywords,
                mode=step.mode,
                order_is_free=step.outputs[0] in context.free_orders,
            )
        )
        holder = None
        if layer and layer.weights and step.kind == layer.kind:
            if layer.kind != "Embedding" and inputs[0].tensor.dtype != "float":
                forms.insert(0, Form(function="{0}.float()", takes=Channels.EITHER))
            holder = len(forms) - 1
            forms[-1] = replace(forms[-1], module=context.starts.annotated(forms[-1].module, layer))
        if layer and layer.config.get("activity_regularizer") and not self._is_activated_later(step):
            forms = _with_activity_penalty(forms, layer.config["activity_regularizer"])

        if inputs[0].is_number or inputs[0].sizes is not None:
            inputs = [self._constant(inputs[0].tensor, as_tensor=True), *inputs[1:]]
        named = {name: _together([self.in_layout(part, False) for part in parts]) for name, parts in keywords.items()}
        values = inputs
        for place, form in enumerate(forms):
            paths = {layer.identity: ""} if layer and place == holder else {}
            values = self._apply(form, values, outputs, keywords=named, layer=layer, paths=paths)
        self._values.update(zip(step.outputs, values, strict=False))
        if step.layer is not None and forms and not self._is_activated_later(step):
            self._name_result(step.layer, values)
        for mask in keywords.get("mask", []):
            self.names.setdefault(mask.code, "mask")

    def _is_activated_later(self, step: Step) -> bool:
        return any(
            other.kind == "Activation" and other.layer == step.layer and other.inputs == step.outputs
            for other in self.context.graph.steps
        )

    def _add_operation(self, step: Step, inputs: list[Value]) -> None:
        outputs = [self.context.graph.tensors[number] for number in step.outputs]
        operation = Operation(step.kind, inputs, outputs, step.settings, self._device())
        sizes = computed_sizes(operation)
        if sizes is not None:
            values = [_of_sizes(entry, tensor) for entry, tensor in zip(sizes, outputs, strict=True)]
        else:
            form = form_of_operation(operation)
            values = inputs[:1] if form is None else self._apply(form, inputs, outputs)
            stays_number = form is not None and "torch." not in form.function
            if stays_number and all(value.is_number for value in inputs):
                values = [replace(value, is_number=True) for value in values]
        self._values.update(zip(step.outputs, values, strict=True))

    def _add_gap(self, step: Step, layer: Layer | None, what: str) -> None:
        context = self.context
        inputs = [
            self.in_layout(self._values[number], False) for number in tensors_into(step) if number in self._values
        ]
        outputs = [context.graph.tensors[number] for number in step.outputs]
        paths = {}
        if layer:
            shapes = [context.starts.shape(index) for index in layer.weights]
            form = stubs.for_layer(context.draft, layer, what, inputs, outputs, shapes)
            paths = {layer.identity: ""} if layer.weights else {}
        elif self.layer.is_model:
            form = stubs.for_operation(context.draft, step, what, self.layer.place, inputs, outputs)
        else:
            form, self.missing = Form(function="None"), self.missing or what
        self._values.update(
            zip(step.outputs, self._apply(form, inputs, outputs, layer=layer, paths=paths), strict=True)
        )

    def _add_block(self, child: int) -> None:
        graph = self.context.graph
        scope, layer = graph.scopes[child], self.context.layers[graph.scopes[child].layer]
        inside = steps_within(graph, child)
        made = [number for step in inside for number in step.outputs]
        used = [number for step in inside for number in tensors_into(step) if number in self._values]
        own = {id(step) for step in inside}
        needed = {number for step in graph.steps if id(step) not in own for number in tensors_into(step)}
        needed.update(graph.outputs, graph.penalties)
        declared = [number for number, _ in scope.arguments if number in used]
        outputs = [number for number in dict.fromkeys([*scope.outputs, *made]) if number in made and number in needed]

        given = {number: self._values[number] for number in dict.fromkeys([*declared, *used])}
        layouts = self._layouts.setdefault(layer.identity, [value.has_channels_first for value in given.values()])
        for number, channels_first in zip(given, layouts, strict=False):  # one module serves each call of it
            given[number] = self.in_layout(given[number], channels_first)
        given = {number: replace(value, name=self.names.get(value.code, "x")) for number, value in given.items()}
        block = self._write_block(child, given, outputs)
        values = [replace(value, code=self._variable(), sizes=None) for value in block.outputs]
        arguments = [value.code for value in given.values()]
        self.lines.append(Line([value.code for value in values], block.form, arguments, {}, layer, block.paths))
        self._values.update(zip(outputs, values, strict=True))
        if outputs and outputs[0] in scope.outputs:
            self._name_result(scope.layer, values)
        self.names |= {self._values[number].code: "penalty" for number in outputs if number in graph.penalties}

    def _name_result(self, index: int, values: list[Value]) -> None:
        graph, layer = self.context.graph, self.context.layers[index]
        calls = [step for step in graph.steps if step.layer == index and step.kind == layer.kind]
        is_called_once = len(calls) + sum(scope.layer == index for scope in graph.scopes) <= 1
        if layer.result not in ("", "x") and is_called_once and values:
            self.names[values[0].code] = layer.result

    def _apply(self, form: Form, inputs: list[Value], outputs: list[Tensor], **line: Any) -> list[Value]:
        is_first = form.takes is Channels.FIRST
        if form.takes is Channels.EITHER:
            shaped = [value for value in inputs if _is_tensor(value) and value.tensor.shape != ()]
            is_first = any(value.has_channels_first for value in shaped) and len({value.rank for value in shaped}) == 1
        arguments = [self.in_layout(value, is_first).code for value in inputs]
        if form.gives:
            is_first = form.gives is Channels.FIRST
        values = [Value(self._variable(), tensor, is_first and len(tensor.shape or ()) > 2) for tensor in outputs]
        self.lines.append(Line([value.code for value in values], form, arguments, **line))
        return values

    def _constant(self, tensor: Tensor, as_tensor: bool = False) -> Value:
        draft = self.context.draft
        if tensor.file:
            code = stored_array(draft, Path(tensor.file))
            name = draft.define(Section.MODELS, "CONSTANT", lambda name: f"{name} = {code}")
            return Value(f"{name}.to({self._device()})", tensor)
        if tensor.constant is None:
            raise Untranslatable("a tensor from outside the model")
        if tensor.shape == () and not as_tensor:
            return Value(literal(tensor.constant), tensor, is_number=True)
        sizes = None
        if tensor.dtype == "int" and len(tensor.shape or ()) == 1 and not as_tensor:
            sizes = tuple(map(str, tensor.constant))
        return Value(f"torch.tensor({literal(tensor.constant)}, device={self._device()})", tensor, sizes=sizes)

    def _device(self) -> str:
        return f"{self._first.code}.device" if self._first else "None"

    def _as_parameter(self, value: Value) -> Value:
        code = self._variable()
        sizes = None if value.sizes is None else tuple(f"{code}[{place}]" for place in range(len(value.sizes)))
        return replace(value, code=code, sizes=sizes)

    def _variable(self) -> str:
        return f"_{next(self.context.numbers)}"


def _is_tensor(value: Value) -> bool:
    return not value.is_number and (value.sizes is None or value.tensor.constant is not None)


def _of_sizes(entry: tuple[str, ...] | str, tensor: Tensor) -> Value:
    if isinstance(entry, str):
        return Value(entry, tensor, is_number=True)
    return Value(f"torch.Size([{', '.join(entry)}])", tensor, sizes=entry)


def _together(values: list[Value]) -> str:
    return values[0].code if len(values) == 1 else f"({', '.join(value.code for value in values)})"


def _with_activity_penalty(forms: list[Form], given: Any) -> list[Form]:
    penalty = f"activity_regularizer={regularizer(given)}"
    if forms and forms[-1].module and not forms[-1].call:
        return [*forms[:-1], replace(forms[-1], module=f"keras.layer({forms[-1].module}, {penalty})", function="")]
    return [*forms, Form(f"keras.layer(nn.Identity(), {penalty})", takes=Channels.EITHER)]
