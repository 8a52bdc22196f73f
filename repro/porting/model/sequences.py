"""Embeddings, recurrent layers and attention."""

from dataclasses import replace

from repro.keras.layouts import cells_of
from repro.keras.releases import Quirk, quirks_of
from repro.porting.model.forms import Form, Untranslatable
from repro.porting.model.layer_call import LayerCall, built
from repro.sources.recording.network import Mode

_RECURRENT = {"LSTM": "keras.lstm", "GRU": "keras.gru", "SimpleRNN": "keras.simple_rnn"}
_ACTIVATIONS = ("tanh", "sigmoid", "hard_sigmoid", "relu", "elu", "selu", "softsign", "linear")


def embedding(layer: LayerCall) -> list[Form]:
    module = built("nn.Embedding", layer.config["input_dim"], layer.config["output_dim"])
    return [Form(module, call="" if layer.inputs[0].tensor.dtype == "int" else "{layer}({0}.long())")]


def recurrent(layer: LayerCall) -> list[Form]:
    if layer.config.get("zero_output_for_mask") and "mask" in layer.keywords:
        raise Untranslatable(f"the layer {layer.kind} with zero_output_for_mask")
    return [Form(_recurrent_module(layer), call=_recurrent_call(layer))]


def bidirectional(layer: LayerCall) -> list[Form]:
    forwards = layer.config["layer"]
    reversed_config = forwards["config"] | {"go_backwards": not forwards["config"]["go_backwards"]}
    backwards = layer.config.get("backward_layer") or forwards | {"config": reversed_config}
    modules = ", ".join(_recurrent_module(layer.of_inner(inner)) for inner in (forwards, backwards))
    merging = built("", merge_mode=(layer.config["merge_mode"], "concat"))[1:-1]
    return [Form(f"keras.layers.Bidirectional({modules}, {merging})", call=_recurrent_call(layer))]


def _recurrent_module(layer: LayerCall) -> str:
    kind, config = layer.kind, layer.config
    if kind == "RNN" and len(cells_of(config)) > 1:
        return _stacked_cells(layer)
    if kind == "RNN":
        (cell,) = cells_of(config)
        kind, config = cell["class_name"].removesuffix("Cell"), cell["config"] | config
    if kind not in _RECURRENT:
        raise Untranslatable(f"the recurrent layer {kind}")
    for setting in ("stateful", "time_major"):
        if config.get(setting):
            raise Untranslatable(f"the layer {kind} with {setting}=True")
    quirks = quirks_of(layer.release)
    gate = "hard_sigmoid" if Quirk.GATES_ARE_HARD_SIGMOIDS in quirks else "sigmoid"
    resets_after = Quirk.GRU_RESETS_FIRST not in quirks
    if config["activation"] not in _ACTIVATIONS or config.get("recurrent_activation", gate) not in _ACTIVATIONS:
        raise Untranslatable(f"the layer {kind} with an activation of its own")
    drops = layer.mode is not Mode.NEVER
    if layer.mode is Mode.ALWAYS and (config["dropout"] or config["recurrent_dropout"]):
        raise Untranslatable(f"the layer {kind} with dropout in evaluation")
    return built(
        _RECURRENT[kind],
        config.get("input_size", layer.shape[-1]),
        config["units"],
        activation=(config["activation"], "tanh"),
        recurrent_activation=(config.get("recurrent_activation", gate), gate),
        reset_after=(config.get("reset_after", resets_after), resets_after),
        use_bias=(config["use_bias"], True),
        dropout=(config["dropout"] if drops else 0, 0),
        recurrent_dropout=(config["recurrent_dropout"] if drops else 0, 0),
        return_sequences=(config["return_sequences"], False),
        return_state=(config["return_state"], False),
        go_backwards=(config["go_backwards"], False),
    )


def _stacked_cells(layer: LayerCall) -> str:
    """A stack of cells computes what a stack of layers does."""
    cells = cells_of(layer.config)
    settings = [{key: value for key, value in cell["config"].items() if key not in ("name", "units")} for cell in cells]
    has_state = layer.config["return_state"] or len(layer.inputs) > 1 or "initial_state" in layer.keywords
    if has_state or layer.config["go_backwards"] or any(other != settings[0] for other in settings):
        raise Untranslatable("the layer RNN with stacked cells that are unlike, run backwards or pass their state")
    modules = []
    size = layer.shape[-1]
    for cell in cells:
        returns_sequences = layer.config["return_sequences"] or cell is not cells[-1]
        config = layer.config | {"cell": cell, "input_size": size, "return_sequences": returns_sequences}
        modules.append(_recurrent_module(replace(layer, config=config)))
        size = cell["config"]["units"]
    return f"keras.layers.StackedRNN({', '.join(modules)})"


def _recurrent_call(layer: LayerCall) -> str:
    """Keras 2 passes the initial state among the inputs."""
    states = [f"{{{place}}}" for place in range(1, len(layer.inputs))]
    arguments = ["{0}"]
    if states:
        arguments.append(f"({', '.join(states)},)")
    elif "initial_state" in layer.keywords:
        arguments.append("{initial_state}")
    if "mask" in layer.keywords:
        arguments.append("mask={mask}")
    return f"{{layer}}({', '.join(arguments)})" if len(arguments) > 1 else ""


def multi_head_attention(layer: LayerCall) -> list[Form]:
    config, keywords = layer.config, layer.keywords
    if len(layer.shape) != 3 or len(layer.output) != 3 or layer.settings.get("return_attention_scores"):
        raise Untranslatable("the layer MultiHeadAttention with several axes or with its scores")
    if config.get("use_gate") or config.get("sliding_window"):
        raise Untranslatable("the layer MultiHeadAttention with a gate or a window")
    size, value_size = layer.shape[-1], keywords["value"][0].shape[-1]
    key_size = keywords.get("key", keywords["value"])[0].shape[-1]
    heads, key_dim = config["num_heads"], config["key_dim"]
    value_dim = config["value_dim"] or key_dim
    dropout = 0 if layer.mode is Mode.NEVER else config["dropout"]
    key = "{key}" if "key" in keywords else "{value}"
    masks = [template for name, template in _MASKS.items() if name in keywords]
    is_causal = layer.settings.get("use_causal_mask", False)
    has_torchs_sizes = size == value_size == key_size == layer.output[-1] == heads * key_dim == heads * value_dim
    if has_torchs_sizes and not masks and not is_causal:
        settings = {"dropout": (dropout, 0), "bias": (config["use_bias"], True), "batch_first": (True, False)}
        module = built("nn.MultiheadAttention", size, heads, **settings)
        return [Form(module, call=f"{{layer}}({{0}}, {key}, {{value}}, need_weights=False)[0]")]
    module = built(
        "keras.layers.MultiHeadAttention",
        size,
        heads,
        key_dim,
        value_dim=(value_dim, key_dim),
        value_size=(value_size, size),
        key_size=(key_size, value_size),
        output_size=(layer.output[-1], size),
        dropout=(dropout, 0),
        use_bias=(config["use_bias"], True),
    )
    arguments = ["{0}", "{value}", *(["{key}"] if "key" in keywords else [])]
    if masks:
        arguments.append(f"mask={' & '.join(masks)}")
    if is_causal:
        arguments.append("use_causal_mask=True")
    return [Form(module, call=f"{{layer}}({', '.join(arguments)})")]


_MASKS = {
    "query_mask": "{query_mask}[:, :, None]",
    "value_mask": "{value_mask}[:, None]",
    "key_mask": "{key_mask}[:, None]",
    "attention_mask": "{attention_mask}.bool()",
}
