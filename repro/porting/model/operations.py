"""The table of TensorFlow's operations, which the source's own layers and losses come down to."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from repro.porting.draft import call, literal
from repro.porting.model.forms import Channels, Form, Untranslatable, Value
from repro.sources.recording.network import Shape, Tensor

_TYPES = {"float": "float", "int": "long", "bool": "bool"}
_OPERATORS = {
    **dict.fromkeys(("Add", "AddV2", "BiasAdd"), "+"),
    "Sub": "-",
    "Mul": "*",
    "RealDiv": "/",
    "Div": "/",
    "FloorDiv": "//",
    "FloorMod": "%",
    "Pow": "**",
    "Greater": ">",
    "GreaterEqual": ">=",
    "Less": "<",
    "LessEqual": "<=",
    "Equal": "==",
    "NotEqual": "!=",
    "LogicalAnd": "&",
    "LogicalOr": "|",
}
_METHODS = (
    *("Abs", "Exp", "Expm1", "Log", "Log1p", "Sqrt", "Rsqrt", "Square", "Reciprocal", "Sign", "Floor", "Ceil", "Round"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Sigmoid", "Relu", "Erf", "Erfc"),
)
_ELEMENTWISE = {name: f"{{0}}.{name.lower()}()" for name in _METHODS} | {
    "Neg": "-{0}",
    "LogicalNot": "~{0}",
    "Relu6": "F.relu6({0})",
    "Elu": "F.elu({0})",
    "Selu": "F.selu({0})",
    "Softplus": "F.softplus({0})",
    "Softsign": "F.softsign({0})",
    "IsNan": "{0}.isnan()",
    "IsFinite": "{0}.isfinite()",
    "StopGradient": "{0}.detach()",
    "ZerosLike": "torch.zeros_like({0})",
    "OnesLike": "torch.ones_like({0})",
    "SquaredDifference": "({0} - {1}).square()",
    "DivNoNan": "torch.where({1} == 0, 0.0, {0} / torch.where({1} == 0, 1.0, {1}))",
    "SelectV2": "torch.where({0}, {1}, {2})",
    "ClipByValue": "{0}.clamp({1}, {2})",
    "sigmoid_cross_entropy_with_logits": 'F.binary_cross_entropy_with_logits({0}, {1}, reduction="none")',
}
_IN_KERAS_LAYOUT = {
    "Softmax": "{0}.softmax(-1)",
    "LogSoftmax": "{0}.log_softmax(-1)",
    "L2Loss": "{0}.square().sum() / 2",
    "softmax_cross_entropy_with_logits": "-({1} * {0}.log_softmax(-1)).sum(-1)",
    "sparse_softmax_cross_entropy_with_logits": 'F.cross_entropy({0}.movedim(-1, 1), {1}, reduction="none")',
}
_REDUCTIONS = {"Mean": "mean", "Sum": "sum", "Max": "amax", "Min": "amin", "All": "all", "Any": "any"}


@dataclass(frozen=True)
class Operation:
    kind: str
    inputs: list[Value]
    outputs: list[Tensor]
    settings: dict[str, Any]
    device: str  # the code for that of the inputs

    @property
    def shape(self) -> Shape:
        return self.outputs[0].shape or ()

    def constant(self, place: int) -> Any:
        value = self.inputs[place].tensor.constant
        if value is None:
            raise Untranslatable(f"the operation {self.kind} with a setting that it computes")
        return value

    def sizes(self, place: int) -> tuple[str, ...]:
        value = self.inputs[place]
        if value.sizes is None and not value.is_number:
            raise Untranslatable(f"the operation {self.kind} with sizes that it computes")
        return (value.code,) if value.sizes is None else value.sizes

    def tensor(self, place: int) -> str:
        """For where a plain number will not do."""
        return f"torch.tensor({{{place}}})" if self.inputs[place].is_number else f"{{{place}}}"


def form_of_operation(operation: Operation) -> Form | None:
    """None if it changes nothing."""
    kind = operation.kind
    if kind in _OPERATORS:
        return _operator(operation)
    if kind == "Sqrt" and operation.inputs[0].is_number:
        return Form(function="math.sqrt({0})")
    if kind in _ELEMENTWISE:
        return Form(function=_ELEMENTWISE[kind].replace("{0}.", f"{operation.tensor(0)}."), takes=Channels.EITHER)
    if kind in _IN_KERAS_LAYOUT:
        return Form(function=_IN_KERAS_LAYOUT[kind])
    if kind not in _OTHERS:
        raise Untranslatable(f"the operation {kind}")
    found = _OTHERS[kind](operation)
    return Form(function=found) if isinstance(found, str) else found


def _operator(operation: Operation) -> Form | None:
    sign = _OPERATORS[operation.kind]
    neutral = {"+": 0, "-": 0, "*": 1, "/": 1}.get(sign)
    second = operation.inputs[1]
    if neutral is not None and second.is_number and second.tensor.constant == neutral:
        return None
    return Form(function=f"{{0}} {sign} {{1}}", takes=Channels.EITHER)


def _bound(operation: Operation) -> Form:
    name = operation.kind.lower()
    side = "min" if name == "maximum" else "max"
    first, second = operation.inputs
    function = f"torch.{name}({{0}}, {{1}})"
    if first.is_number and second.is_number:
        function = f"{name[:3]}({{0}}, {{1}})"
    elif first.is_number:
        function = f"{{1}}.clamp({side}={{0}})"
    elif second.is_number:
        function = f"{{0}}.clamp({side}={{1}})"
    return Form(function=function, takes=Channels.EITHER)


def _cast(operation: Operation) -> Form:
    kind = operation.outputs[0].dtype
    function = f"{kind}({{0}})" if operation.inputs[0].is_number else f"{{0}}.{_TYPES[kind]}()"
    return Form(function=function, takes=Channels.EITHER)


def _reduction(operation: Operation) -> str | None:
    given, rank = operation.constant(1), operation.inputs[0].rank
    axes = tuple(given) if isinstance(given, list) else (given,)
    keeps_axes = operation.settings.get("keep_dims", False)
    if not axes:
        return None
    method = f"{{0}}.{_REDUCTIONS[operation.kind]}"
    if len(axes) == rank and not keeps_axes:
        return f"{method}()"
    return call(method, literal(axes if len(axes) > 1 else axes[0]), named={"keepdim": "True"} if keeps_axes else {})


def _matrix_product(operation: Operation) -> str:
    settings = operation.settings
    left = "{0}.mT" if settings.get("transpose_a") or settings.get("adj_x") else "{0}"
    right = "{1}.mT" if settings.get("transpose_b") or settings.get("adj_y") else "{1}"
    return f"{left} @ {right}"


def _dot(operation: Operation) -> str:
    rank = operation.inputs[1].rank
    return "{0} @ {1}" if rank <= 2 else f"torch.tensordot({{0}}, {{1}}, ([-1], [{rank - 2}]))"


def _tensordot(operation: Operation) -> str:
    axes = operation.settings.get("axes")
    if axes is None:
        raise Untranslatable("the operation tensordot with axes that it computes")
    if not isinstance(axes, int):
        axes = tuple([part] if isinstance(part, int) else part for part in axes)
    return f"torch.tensordot({{0}}, {{1}}, {literal(axes)})"


def _all_inputs(operation: Operation, count: int) -> str:
    return f"[{', '.join(operation.tensor(place) for place in range(count))}]"


def _concatenation(operation: Operation) -> Form:
    parts = operation.inputs[:-1]
    axis = operation.constant(-1)
    tensors = _all_inputs(operation, len(parts))
    if any(part.has_channels_first for part in parts) and axis % parts[0].rank == parts[0].rank - 1:
        return Form(function=f"torch.cat({tensors}, dim=1)", takes=Channels.FIRST)
    return Form(function=f"torch.cat({tensors}, dim={axis})")


def _reshape(operation: Operation) -> str:
    sizes = [str(size or -1) for size in operation.shape]
    if operation.outputs[0].shape is None or sizes.count("-1") > 1:
        sizes = list(operation.sizes(1))
    return f"{operation.tensor(0)}.reshape({', '.join(sizes) or '()'})"


def _squeeze(operation: Operation) -> str:
    axes = operation.settings.get("squeeze_dims")
    return call("{0}.squeeze", *map(str, axes)) if axes else _reshape(operation)


def _strided_slice(operation: Operation) -> str:
    def has(mask: str, place: int) -> bool:
        return bool(operation.settings.get(f"{mask}_mask", 0) >> place & 1)

    parts, flipped = [], []
    for place, (start, stop, step) in enumerate(zip(*(operation.sizes(index) for index in (1, 2, 3)), strict=True)):
        start = "" if has("begin", place) else start
        stop = "" if has("end", place) else stop
        if has("ellipsis", place):
            parts.append("...")
        elif has("new_axis", place):
            parts.append("None")
        elif has("shrink_axis", place):
            parts.append(operation.sizes(1)[place])
        elif step == "-1" and not start and not stop and "..." not in parts:
            flipped.append(str(sum(part == "None" or ":" in part for part in parts)))
            parts.append(":")
        elif step.startswith("-"):
            raise Untranslatable("a slice that runs backwards")
        else:
            parts.append(f"{start}:{stop}" if step == "1" else f"{start}:{stop}:{step}")
    sliced = f"{{0}}[{', '.join(parts)}]"
    return call(f"{sliced}.flip", *flipped) if flipped else sliced


def _slice(operation: Operation) -> str:
    parts = []
    for start, size in zip(operation.constant(1), operation.constant(2), strict=True):
        parts.append(f"{start or ''}:{'' if size == -1 else start + size}")
    return f"{{0}}[{', '.join(parts)}]"


def _pad(operation: Operation) -> str:
    sides = tuple(side for pair in reversed(operation.constant(1)) for side in pair)
    return f"F.pad({{0}}, {sides}, value={{2}})" if len(operation.inputs) > 2 else f"F.pad({{0}}, {sides})"


def _gather(operation: Operation) -> str:
    if operation.settings.get("batch_dims"):
        raise Untranslatable("the operation gather with batch_dims")
    axis = operation.constant(2) % operation.inputs[0].rank if len(operation.inputs) > 2 else 0
    return f"{{0}}[{':, ' * axis}{{1}}]"


def _one_hot(operation: Operation) -> str:
    if (operation.constant(2), operation.constant(3), operation.settings.get("axis", -1)) != (1, 0, -1):
        raise Untranslatable("the operation one_hot with these settings")
    return f"F.one_hot({{0}}, {{1}}).{_TYPES[operation.outputs[0].dtype]}()"


def _made(function: str, *more: str) -> Callable[[Operation], str]:
    def made(operation: Operation) -> str:
        sizes = "".join(f"{size}, " for size in operation.sizes(0))
        return call(function, f"({sizes})", *more, named={"device": operation.device})

    return made


def _dropout(operation: Operation) -> Form:
    if operation.settings.get("noise_shape") or not isinstance(operation.settings.get("rate"), float):
        raise Untranslatable("a dropout with a noise_shape or with a rate that it computes")
    return Form(function=f"F.dropout({{0}}, {operation.settings['rate']})", takes=Channels.EITHER)


def _moments(operation: Operation) -> str:
    settings = operation.settings
    if not isinstance(settings.get("axes"), list | int):
        raise Untranslatable("the operation moments with axes that it computes")
    kept = ", keepdim=True" if settings.get("keepdims") or settings.get("keep_dims") else ""
    return f"torch.var_mean({{0}}, {literal(settings['axes'])}, correction=0{kept})[::-1]"


def _cross_entropy(operation: Operation) -> str:
    settings = operation.settings
    if settings.get("axis", -1) != -1 or settings.get("ignore_class") is not None:
        raise Untranslatable(f"the function {operation.kind} with these settings")
    named = {"activation": literal(settings.get("activation"))}
    if settings.get("from_logits"):
        named["from_logits"] = "True"
    return f'{call("keras.loss", literal(operation.kind), named=named)}({{0}}, {{1}}, reduction="none")'


def _select(operation: Operation) -> str:
    missing = len(operation.shape) - operation.inputs[0].rank  # its condition may have one entry for each row
    if missing and operation.inputs[0].rank:
        return f"torch.where({{0}}[:{', None' * missing}], {{1}}, {{2}})"
    return "torch.where({0}, {1}, {2})"


_OTHERS: dict[str, Callable[[Operation], Form | str | None]] = {
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), _matrix_product),
    **dict.fromkeys(("Maximum", "Minimum"), _bound),
    **dict.fromkeys(("Pad", "PadV2"), _pad),
    **dict.fromkeys(("GatherV2", "ResourceGather"), _gather),
    **dict.fromkeys(("dropout", "stateless_dropout"), _dropout),
    **dict.fromkeys(("RandomStandardNormal", "RandomNormal", "RandomNormalV2"), _made("torch.randn")),
    "Fill": _made("torch.full", "{1}"),
    "Cast": _cast,
    "dot": _dot,
    **{f"{kind}_crossentropy": _cross_entropy for kind in ("binary", "categorical", "sparse_categorical")},
    "moments": _moments,
    "tensordot": _tensordot,
    "ConcatV2": _concatenation,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "StridedSlice": _strided_slice,
    "Slice": _slice,
    "OneHot": _one_hot,
    "Select": _select,
    "AddN": lambda op: Form(function=" + ".join(map(op.tensor, range(len(op.inputs)))), takes=Channels.EITHER),
    "LeakyRelu": lambda op: Form(function=f"F.leaky_relu({{0}}, {op.settings['alpha']})", takes=Channels.EITHER),
    "ExpandDims": lambda op: f"{op.tensor(0)}.unsqueeze({{1}})",
    "Transpose": lambda op: call("{0}.permute", *op.sizes(1)),
    "Tile": lambda op: call("{0}.repeat", *op.sizes(1)),
    "BroadcastTo": lambda op: call(f"{op.tensor(0)}.expand", *op.sizes(1)),
    "ReverseV2": lambda op: call("{0}.flip", *op.sizes(1)),
    "Pack": lambda op: f"torch.stack({_all_inputs(op, len(op.inputs))}, dim={op.settings.get('axis', 0)})",
    "Unpack": lambda op: f"{{0}}.unbind({op.settings.get('axis', 0)})",
    "Split": lambda op: f"{{1}}.chunk({len(op.outputs)}, {{0}})",
    "SplitV": lambda op: f"{{0}}.split({[(part.shape or ())[op.constant(2)] for part in op.outputs]}, {{2}})",
    "ArgMax": lambda op: "{0}.argmax({1})",
    "ArgMin": lambda op: "{0}.argmin({1})",
    "Prod": lambda op: f"{{0}}.prod({op.sizes(1)[0]}, keepdim={op.settings.get('keep_dims', False)})",
    "Range": lambda op: f"torch.arange({{0}}, {{1}}, {{2}}, device={op.device})",
    "Einsum": lambda op: f"torch.einsum({op.settings['equation']!r}, {_all_inputs(op, len(op.inputs))})",
    "AssignVariableOp": lambda op: "{0}.copy_({1}.detach())",
    "AssignAddVariableOp": lambda op: "{0}.add_({1}.detach())",
    "AssignSubVariableOp": lambda op: "{0}.sub_({1}.detach())",
}


def computed_sizes(operation: Operation) -> list[tuple[str, ...] | str] | None:
    """TensorFlow computes with shapes as tensors, and torch as plain numbers. None unless this is such a step."""
    kind, inputs = operation.kind, operation.inputs
    if kind in ("Shape", "Size"):
        sizes = _sizes_of(inputs[0])
        return [sizes if kind == "Shape" else f"{inputs[0].code}.numel()"]
    if not inputs or not operation.outputs or operation.outputs[0].dtype != "int":
        return None
    if kind == "Pack" and all(value.is_number for value in inputs):
        return [tuple(value.code for value in inputs)]
    first = inputs[0].sizes
    if first is None:
        return None
    if kind == "Unpack":
        return list(first)
    if kind == "ConcatV2":
        return [tuple(size for place in range(len(inputs) - 1) for size in operation.sizes(place))]
    if kind == "Prod":
        product = " * ".join(f"({size})" for size in first)
        return [str(math.prod(map(int, first))) if "".join(first).isdigit() else product]
    if kind == "GatherV2":
        places = operation.constant(1)
        return [tuple(first[place] for place in places) if isinstance(places, list) else first[places]]
    if kind == "StridedSlice":
        (start,), (stop,), (step,) = (operation.constant(place) for place in (1, 2, 3))
        masks = operation.settings
        if masks.get("shrink_axis_mask"):
            return [first[start]]
        return [first[None if masks.get("begin_mask") else start : None if masks.get("end_mask") else stop : step]]
    return None


def _sizes_of(value: Value) -> tuple[str, ...]:
    sizes = []
    for axis, size in enumerate(value.shape):
        place = axis + 1 if value.has_channels_first and axis else axis
        sizes.append(f"{value.code}.shape[{place}]" if size is None else str(size))
    return tuple(sizes)
