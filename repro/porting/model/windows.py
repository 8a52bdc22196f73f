"""Convolutions, pooling, and the other layers that work on images or on sequences as torch's convolutions do."""

import math
from dataclasses import replace

from repro.porting.model.forms import Channels, Form, Untranslatable
from repro.porting.model.layer_call import LayerCall, built


def convolution(layer: LayerCall) -> list[Form]:
    groups = layer.config.get("groups", 1)
    return _convolved(layer, layer.config["filters"], groups, layer.config["use_bias"])


def depthwise(layer: LayerCall) -> list[Form]:
    channels = layer.channels(layer.shape)
    return _convolved(layer, channels * layer.config["depth_multiplier"], channels, layer.config["use_bias"])


def separable(layer: LayerCall) -> list[Form]:
    channels = layer.channels(layer.shape)
    middle = channels * layer.config["depth_multiplier"]
    *padding, first = _convolved(layer, middle, channels, has_bias=False)
    name = f"nn.Conv{layer.axes}d"
    second = built(name, middle, layer.config["filters"], 1, bias=(layer.config["use_bias"], True))
    return [*padding, replace(first, module=f"nn.Sequential({first.module}, {second})")]


def _convolved(layer: LayerCall, filters: int, groups: int, has_bias: bool) -> list[Form]:
    kernel, strides, dilation = (layer.per_axis(name) for name in ("kernel_size", "strides", "dilation_rate"))
    reach = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
    totals = _total_padding(layer, reach, strides)
    is_even = layer.config["padding"] != "causal" and all(total % 2 == 0 for total in totals)
    module = built(
        f"nn.Conv{layer.axes}d",
        layer.channels(layer.shape),
        filters,
        kernel,
        stride=(strides, 1),
        padding=([total // 2 for total in totals] if is_even else 0, 0),
        dilation=(dilation, 1),
        groups=(groups, 1),
        bias=(has_bias, True),
    )
    if layer.config["padding"] == "causal":
        sides = reach[0] - 1, 0
        padding = Form(f"nn.ZeroPad1d({sides})", f"F.pad({{0}}, {sides})", takes=layer.as_image)
        return [padding, Form(module, takes=layer.as_image)]
    return [Form(module if is_even else f"keras.same({module})", takes=layer.as_image)]


def _total_padding(layer: LayerCall, reach: list[int], strides: list[int]) -> list[int]:
    sizes = zip(layer.extent(layer.shape), layer.extent(layer.output), reach, strides, strict=True)
    return [max((after - 1) * stride + window - before, 0) for before, after, window, stride in sizes]


def transposed(layer: LayerCall) -> list[Form]:
    kernel, strides, dilation = (layer.per_axis(name) for name in ("kernel_size", "strides", "dilation_rate"))
    before, after = layer.extent(layer.shape), layer.extent(layer.output)
    full = [(before[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilation[axis] + 1 for axis in range(layer.axes)]
    padding = [max(whole - size, 0) // 2 for whole, size in zip(full, after, strict=True)]
    extra = [after[axis] - full[axis] + 2 * padding[axis] for axis in range(layer.axes)]
    is_stock = min(extra) >= 0
    is_multiple = all(after[axis] == before[axis] * strides[axis] <= full[axis] for axis in range(layer.axes))
    if not is_stock and not is_multiple:
        raise Untranslatable(f"the layer {layer.kind} with this padding")
    module = built(
        f"nn.ConvTranspose{layer.axes}d",
        layer.channels(layer.shape),
        layer.config["filters"],
        kernel,
        stride=(strides, 1),
        padding=(padding if is_stock else 0, 0),
        output_padding=(extra if is_stock else 0, 0),
        dilation=(dilation, 1),
        bias=(layer.config["use_bias"], True),
    )
    return [Form(module if is_stock else f"keras.same({module})", takes=layer.as_image)]


def pooling(layer: LayerCall) -> list[Form]:
    window = layer.per_axis("pool_size")
    strides = layer.per_axis("strides") if layer.config.get("strides") else window
    kind = "Max" if layer.kind.startswith("Max") else "Avg"
    stride = None if strides == window else strides
    module = built(f"nn.{kind}Pool{layer.axes}d", window, stride=(stride, None))
    if any(_total_padding(layer, window, strides)):
        if layer.axes > 2:
            raise Untranslatable(f'the layer {layer.kind} with padding="same"')
        return [Form(f"keras.same({module})", takes=layer.as_image)]
    function = built(f"F.{kind.lower()}_pool{layer.axes}d", window, stride=(stride, None)).replace("(", "({0}, ", 1)
    return [Form(module, function, takes=layer.as_image)]


def global_pooling(layer: LayerCall) -> list[Form]:
    keeps_axes = layer.config.get("keepdims", False)
    if "mask" in layer.keywords:
        mean = "({0} * {mask}[..., None]).sum(1) / {mask}.sum(1, keepdim=True)"
        return [Form(function=f"({mean})[:, None]" if keeps_axes else mean)]
    is_first = layer.inputs[0].has_channels_first or not layer.moves_channels
    axes = tuple(range(2, layer.axes + 2) if is_first else range(1, layer.axes + 1))
    # Unlike torch's adaptive pooling, these share the gradient among equal maxima, as Keras does.
    method = "amax" if "Max" in layer.kind else "mean"
    function = built(f"{{0}}.{method}", axes if len(axes) > 1 else axes[0], keepdim=(keeps_axes, False))
    return [Form(function=function, takes=Channels.EITHER if layer.moves_channels else Channels.LAST)]


def upsampling(layer: LayerCall) -> list[Form]:
    mode = layer.config.get("interpolation", "nearest")
    if mode not in ("nearest", "bilinear"):
        raise Untranslatable(f"the layer {layer.kind} with {mode} interpolation")
    settings = built("", scale_factor=(layer.per_axis("size"), None), mode=(mode, "nearest"))[1:-1]
    return [Form(f"nn.Upsample({settings})", f"F.interpolate({{0}}, {settings})", takes=layer.as_image)]


def zero_padding(layer: LayerCall) -> list[Form]:
    given = layer.config["padding"]
    pairs = [given] if layer.axes == 1 else given
    sides = [side for pair in reversed(pairs) for side in pair]
    return [Form(built(f"nn.ZeroPad{layer.axes}d", sides), f"F.pad({{0}}, {tuple(sides)})", takes=layer.as_image)]


def flatten(layer: LayerCall) -> list[Form]:
    if not layer.moves_channels and len(layer.shape) > 2:  # Keras then moves them last
        return [Form(function="{0}.movedim(1, -1).flatten(1)")]
    if len(layer.shape) == 1:
        return [Form(function="{0}[:, None]")]
    is_alike = layer.order_is_free or _has_one_order(layer.shape)
    return [Form("nn.Flatten()", "{0}.flatten(1)", takes=Channels.EITHER if is_alike else Channels.LAST)]


def reshape(layer: LayerCall) -> list[Form]:
    if layer.output == layer.shape:
        return []
    if len(layer.output) == 2:
        return flatten(layer)
    *extent, channels = sizes = layer.output[1:]
    is_image = len(extent) > 1 and (layer.order_is_free or _has_one_order(layer.output))
    if is_image:
        sizes = (channels, *extent)
    takes = Channels.EITHER if _has_one_order(layer.shape) else Channels.LAST
    gives = Channels.FIRST if is_image else Channels.LAST
    function = f"{{0}}.reshape(-1, {', '.join(map(str, sizes))})"
    module = f"nn.Unflatten(1, {tuple(sizes)})"
    if len(layer.shape) > 2:
        module = f"nn.Sequential(nn.Flatten(), {module})"
    return [Form(module, function, takes=takes, gives=gives)]


def _has_one_order(shape: tuple[int | None, ...]) -> bool:
    """Whether its values lie alike with the channels first and last."""
    return len(shape) <= 2 or shape[-1] == 1 or math.prod(filter(None, shape[1:-1])) == 1
