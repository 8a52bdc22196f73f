"""The table of Keras's layers, each with the function that gives its form in torch."""

from collections.abc import Callable

from repro.keras.releases import Family, family_of
from repro.porting.draft import literal
from repro.porting.model import sequences, windows
from repro.porting.model.activations import activation_form
from repro.porting.model.forms import Channels, Form, Untranslatable
from repro.porting.model.layer_call import LayerCall, built
from repro.sources.recording.network import Mode


def forms_of_layer(layer: LayerCall) -> list[Form]:
    """One after the other. There are none for a layer that does nothing."""
    if layer.kind not in LAYERS:
        raise Untranslatable(f"the layer {layer.kind}")
    return LAYERS[layer.kind](layer)


def _dense(layer: LayerCall) -> list[Form]:
    return [Form(built("nn.Linear", layer.shape[-1], layer.config["units"], bias=(layer.config["use_bias"], True)))]


def _activation(layer: LayerCall) -> list[Form]:
    name = layer.settings.get("activation", "linear")
    return [] if name == "linear" else [activation_form(name, layer.release)]


def _relu(layer: LayerCall) -> list[Form]:
    most, slope, threshold = (layer.config.get(name) for name in ("max_value", "negative_slope", "threshold"))
    if threshold:
        raise Untranslatable("the layer ReLU with a threshold")
    forms = [_leaky(slope) if slope else activation_form("relu", layer.release)]
    if most is not None:
        forms.append(Form(function=f"{{0}}.clamp(max={literal(most)})", takes=Channels.EITHER))
    return forms


def _leaky_relu(layer: LayerCall) -> list[Form]:
    return [_leaky(layer.config.get("negative_slope", layer.config.get("alpha")))]


def _leaky(slope: object) -> Form:
    return Form(built("nn.LeakyReLU", slope), f"F.leaky_relu({{0}}, {literal(slope)})", takes=Channels.EITHER)


def _elu(layer: LayerCall) -> list[Form]:
    if layer.config["alpha"] == 1:
        return [activation_form("elu", layer.release)]
    alpha = literal(layer.config["alpha"])
    return [Form(f"nn.ELU({alpha})", f"F.elu({{0}}, {alpha})", takes=Channels.EITHER)]


def _prelu(layer: LayerCall) -> list[Form]:
    shared = layer.config.get("shared_axes") or []
    sizes = [1 if axis in shared else size for axis, size in enumerate(layer.shape[1:], 1)]
    return [Form(built("keras.layers.PReLU", *sizes))]


def _softmax(layer: LayerCall) -> list[Form]:
    axis = layer.config["axis"]
    if not isinstance(axis, int) or "mask" in layer.keywords:
        raise Untranslatable("the layer Softmax with a mask or with several axes")
    return [Form(f"nn.Softmax(dim={axis})", f"{{0}}.softmax({axis})")]


def _dropout(layer: LayerCall) -> list[Form]:
    rate = layer.config["rate"]
    if layer.mode is Mode.NEVER or not rate:
        return []
    name, function, takes = "Dropout", "dropout", Channels.EITHER
    if layer.kind.startswith("Spatial"):
        name, function, takes = f"Dropout{layer.axes}d", f"dropout{layer.axes}d", layer.as_image
    elif layer.config.get("noise_shape"):
        raise Untranslatable(f"the layer {layer.kind} with a noise_shape")
    elif layer.kind == "AlphaDropout":
        name, function = "AlphaDropout", "alpha_dropout"
    if layer.mode is Mode.ALWAYS:
        return [Form(function=f"F.{function}({{0}}, {literal(rate)}, training=True)", takes=takes)]
    return [Form(built(f"nn.{name}", rate), takes=takes)]


def _noise(layer: LayerCall) -> list[Form]:
    if layer.mode is Mode.ALWAYS:
        raise Untranslatable(f"the layer {layer.kind} with training=True")
    amount = layer.config["stddev" if layer.kind == "GaussianNoise" else "rate"]
    return (
        [] if layer.mode is Mode.NEVER else [Form(built(f"keras.layers.{layer.kind}", amount), takes=Channels.EITHER)]
    )


def _axes(layer: LayerCall) -> list[int]:
    given = layer.config["axis"]
    return sorted(axis % len(layer.shape) for axis in ([given] if isinstance(given, int) else given))


def _batch_normalization(layer: LayerCall) -> list[Form]:
    config, axes = layer.config, _axes(layer)
    is_frozen = not config["trainable"] and family_of(layer.release) is not Family.KERAS_2_1
    if layer.mode is Mode.ALWAYS and not is_frozen:
        raise Untranslatable("the layer BatchNormalization with training=True")
    if axes not in ([1], [len(layer.shape) - 1]) or config.get("renorm") or "mask" in layer.keywords:
        raise Untranslatable("the layer BatchNormalization over an inner axis, with a mask or with renorm")
    module = built(
        "keras.batch_norm",
        layer.shape[axes[0]],
        momentum=(config["momentum"], 0.99),
        epsilon=(config["epsilon"], 1e-3),
        center=(config["center"], True),
        scale=(config["scale"], True),
    )
    if layer.mode is Mode.NEVER and not is_frozen:
        module = f"keras.layers.NeverTraining({module})"
    return [Form(module, takes=Channels.LAST if axes == [1] else Channels.FIRST)]


def _layer_normalization(layer: LayerCall) -> list[Form]:
    config, axes = layer.config, _axes(layer)
    is_trailing = axes == list(range(axes[0], len(layer.shape)))
    if not is_trailing or (config["center"] and not config["scale"]) or config.get("rms_scaling"):
        raise Untranslatable("the layer LayerNormalization with these settings")
    sizes = layer.shape[axes[0] :]
    module = built(
        "nn.LayerNorm",
        sizes if len(sizes) > 1 else sizes[0],
        eps=(config["epsilon"], 1e-5),
        elementwise_affine=(config["scale"], True),
        bias=(config["center"] or not config["scale"], True),
    )
    return [Form(module)]


def _group_normalization(layer: LayerCall) -> list[Form]:
    config, channels = layer.config, layer.shape[-1]
    if _axes(layer) != [len(layer.shape) - 1] or config["center"] != config["scale"]:
        raise Untranslatable("the layer GroupNormalization with these settings")
    groups = channels if config["groups"] == -1 else config["groups"]
    module = built("nn.GroupNorm", groups, channels, eps=(config["epsilon"], 1e-5), affine=(config["scale"], True))
    return [Form(module, takes=Channels.FIRST)]


def _normalization(layer: LayerCall) -> list[Form]:
    if layer.config.get("invert"):
        raise Untranslatable("the layer Normalization with invert=True")
    mean, variance = (literal(layer.config[name]) for name in ("mean", "variance"))
    return [Form(f"keras.layers.Normalization({mean}, {variance})")]


def _repeat_vector(layer: LayerCall) -> list[Form]:
    count = layer.config["n"]
    return [Form(f"keras.layers.RepeatVector({count})", f"{{0}}[:, None].repeat(1, {count}, 1)")]


LAYERS: dict[str, Callable[[LayerCall], list[Form]]] = {
    "Dense": _dense,
    "Activation": _activation,
    "ReLU": _relu,
    "LeakyReLU": _leaky_relu,
    "ELU": _elu,
    "PReLU": _prelu,
    "Softmax": _softmax,
    "Dropout": _dropout,
    "AlphaDropout": _dropout,
    "GaussianNoise": _noise,
    "GaussianDropout": _noise,
    "BatchNormalization": _batch_normalization,
    "LayerNormalization": _layer_normalization,
    "GroupNormalization": _group_normalization,
    "Normalization": _normalization,
    **dict.fromkeys(("DepthwiseConv1D", "DepthwiseConv2D"), windows.depthwise),
    **dict.fromkeys(("SeparableConv1D", "SeparableConv2D"), windows.separable),
    "Flatten": windows.flatten,
    "Reshape": windows.reshape,
    "RepeatVector": _repeat_vector,
    "Embedding": sequences.embedding,
    "LSTM": sequences.recurrent,
    "GRU": sequences.recurrent,
    "SimpleRNN": sequences.recurrent,
    "RNN": sequences.recurrent,
    "Bidirectional": sequences.bidirectional,
    "MultiHeadAttention": sequences.multi_head_attention,
}
for _rank in ("1D", "2D", "3D"):
    LAYERS |= {
        f"Conv{_rank}": windows.convolution,
        f"Conv{_rank}Transpose": windows.transposed,
        f"MaxPooling{_rank}": windows.pooling,
        f"AveragePooling{_rank}": windows.pooling,
        f"GlobalMaxPooling{_rank}": windows.global_pooling,
        f"GlobalAveragePooling{_rank}": windows.global_pooling,
        f"UpSampling{_rank}": windows.upsampling,
        f"ZeroPadding{_rank}": windows.zero_padding,
        f"SpatialDropout{_rank}": _dropout,
    }
