"""What stands in a module where a layer or an operation could not be translated."""

import textwrap
from collections.abc import Sequence

from repro.porting.draft import Draft, Section, comment, identifier
from repro.porting.model.forms import Form, Value
from repro.sources.recording.network import Layer, Shape, Step, Tensor

_UNINFORMATIVE = ("name", "trainable", "dtype", "batch_input_shape", "seed")


def for_layer(
    draft: Draft, layer: Layer, what: str, inputs: list[Value], outputs: list[Tensor], weights: Sequence[Shape]
) -> Form:
    settings = [
        f"{name}={value!r}"
        for name, value in layer.config.items()
        if name not in _UNINFORMATIVE and value is not None and not isinstance(value, dict)
    ]
    remarks = [f"Keras's {layer.kind}({', '.join(settings)}).", shapes_remark(inputs, outputs)]
    if weights:
        remarks.append(f"In Keras, its weights have the shapes {_listed(weights)}.")
    method = (
        f"def forward(self, {_parameters(inputs)}) -> {returned(len(outputs))}:\n    {draft.gap(what, layer.place)}"
    )
    body = textwrap.indent(f"{as_comments(remarks)}\n\n{method}", "    ")
    name = draft.define(Section.MODELS, layer.kind, lambda name: f"class {name}(nn.Module):\n{body}")
    return Form(f"{name}()")


def for_operation(draft: Draft, step: Step, what: str, place: str, inputs: list[Value], outputs: list[Tensor]) -> Form:
    body = textwrap.indent(f"{as_comments([shapes_remark(inputs, outputs)])}\n{draft.gap(what, place)}", "    ")
    signature = f"({_parameters(inputs)}) -> {returned(len(outputs))}"
    name = draft.define(Section.MODELS, identifier(step.kind).lower(), lambda name: f"def {name}{signature}:\n{body}")
    return Form(function=f"{name}({', '.join(f'{{{place}}}' for place in range(len(inputs)))})")


def shapes_remark(inputs: Sequence[Value], outputs: Sequence[Tensor]) -> str:
    shapes = [value.tensor.shape for value in inputs]
    for place, (value, shape) in enumerate(zip(inputs, shapes, strict=True)):
        if shape and value.has_channels_first:
            shapes[place] = (shape[0], shape[-1], *shape[1:-1])
    return f"It takes {_listed(shapes)} and gives {_listed([tensor.shape for tensor in outputs])}."


def as_comments(sentences: list[str]) -> str:
    return "\n".join(f"# {line}" for sentence in sentences for line in textwrap.wrap(comment(sentence), 108))


def returned(count: int) -> str:
    return {0: "None", 1: "Tensor"}.get(count, "tuple[Tensor, ...]")


def _listed(shapes: Sequence[Shape | None]) -> str:
    return " and ".join("a tensor" if shape is None else str(shape).replace("None", "batch") for shape in shapes)


def _parameters(inputs: list[Value]) -> str:
    names = ["x", *(f"x_{number}" for number in range(2, len(inputs) + 1))]
    return ", ".join(f"{name}: Tensor" for name in names[: len(inputs)])
