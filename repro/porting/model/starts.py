"""How a layer's weights start, and the regularisers and constraints that act on them."""

import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from repro.keras.layouts import ZERO, layout_of, own_config
from repro.keras.releases import Quirk, quirks_of
from repro.porting.draft import Arguments, Draft, call, identifier, literal
from repro.porting.model.forms import Untranslatable, attribute_name
from repro.porting.model.layer_call import built
from repro.sources.recording.format import RecordedFit, Weight
from repro.sources.recording.network import Layer, Network, Start

CUT_NORMAL_STD = 0.87962566103423978  # of a unit normal that is cut at ±2
_DEFAULTS = {
    "kernel": "glorot_uniform",
    "depthwise": "glorot_uniform",
    "pointwise": "glorot_uniform",
    "bias": "zeros",
    "recurrent": "orthogonal",
    "embeddings": "random_uniform",
    "gamma": "ones",
    "beta": "zeros",
}
_ROLES = {"kernel": "kernel", "recurrent_kernel": "recurrent", "depthwise_kernel": "depthwise"}
_ROLES |= {"pointwise_kernel": "pointwise", **{name: name for name in ("bias", "embeddings", "gamma", "beta")}}
_FIXED = {"moving_mean": "zeros", "moving_variance": "ones", "alpha": "zeros"}
_SCHEMES = {("glorot", 1.0, "fan_avg"), ("he", 2.0, "fan_in"), ("lecun", 1.0, "fan_in")}
_FILLERS = {"zeros": "nn.init.zeros_", "ones": "nn.init.ones_", "orthogonal": "nn.init.orthogonal_"}


class Starts:
    def __init__(self, draft: Draft, fit: RecordedFit, network: Network) -> None:
        self._draft = draft
        self._weights = fit.weights
        self._starts = network.starts
        self._attributes: dict[int, str] = {}
        for layer in network.layers:
            for index in layer.weights:
                wanted = network.starts[index].attribute or fit.weights[index].name
                taken = [self._attributes[other] for other in layer.weights if other in self._attributes]
                self._attributes[index] = attribute_name(wanted, taken)

    def attribute(self, index: int) -> str:
        return self._attributes[index]

    def shape(self, index: int) -> tuple[int, ...]:
        return self._weights[index].shape

    def parameter(self, index: int) -> str:
        """The code for a weight of the source's own layer, in Keras's layout."""
        weight = self._weights[index]
        rules = self._starts[index].rules
        if rules:
            raise Untranslatable(f"a weight with a {rules[0]}")
        is_state = weight.probe is None or weight.name.startswith("moving_")
        return call("nn.Parameter", self._first_values(index), named={"requires_grad": "False"} if is_state else {})

    def is_set_by_hand(self, layer: Layer) -> bool:
        """Weights that an earlier fit has trained come from there."""
        return layer.kind != "Normalization" and any(
            self._starts[index].file and self._weights[index].initial for index in layer.weights
        )

    def annotated(self, module: str, layer: Layer) -> str:
        """The code for one of Keras's layers, with all that it says of its weights."""
        if not layer.weights or layer.kind == "Normalization":
            return module
        config = own_config(layer.config)
        settings = {} if self.is_set_by_hand(layer) else self._initializers(layer, config)
        roles = {_ROLES.get(self._weights[index].name, self._weights[index].name) for index in layer.weights}
        if "kernel" in roles and layer.kind.startswith("Depthwise"):
            roles.add("depthwise")
        for role in sorted(roles):
            for kind, written in (("regularizer", regularizer), ("constraint", _constraint)):
                if config.get(f"{role}_{kind}"):
                    settings[f"{role}_{kind}"] = written(config[f"{role}_{kind}"])
        is_separable = layer.kind.startswith("Separable")
        if any(name.startswith("alpha") or (is_separable and not name.startswith("bias")) for name in settings):
            raise Untranslatable(f"the layer {layer.kind} with {next(iter(settings))}")
        if settings:
            module = call("keras.layer", module, named=settings)
        return call("keras.loaded", module, self._stored(layer)) if self.is_set_by_hand(layer) else module

    def _initializers(self, layer: Layer, config: dict[str, Any]) -> Arguments:
        if config.get("unit_forget_bias") is False:
            raise Untranslatable("the layer LSTM with unit_forget_bias=False")
        settings = {}
        for index in layer.weights:
            weight, given = self._weights[index], self._starts[index].initializer
            if given is None or weight.initial is None:
                continue
            if given["class_name"] == "bias_initializer":  # the function in which an LSTM opens its forget gate
                given = config["bias_initializer"]
            name = self._name_of(given)
            role = _ROLES.get(weight.name)
            if role is None and name != _FIXED.get(weight.name):
                raise Untranslatable(f"the layer {layer.kind} with another start for its {weight.name}")
            if role and name != _DEFAULTS[role]:
                settings[f"{role}_initializer"] = literal(name) if name else self._filler(given, weight)
        return settings

    def _first_values(self, index: int) -> str:
        weight, start = self._weights[index], self._starts[index]
        if start.initializer is None:
            return self._values(start)
        name, empty = self._name_of(start.initializer), f"torch.empty({literal(weight.shape)})"
        if name in ("zeros", "ones"):
            return f"torch.{name}({literal(weight.shape)})"
        if name == "glorot_uniform" and len(weight.shape) == 2:
            return f"nn.init.xavier_uniform_({empty})"
        filler = self._filler(start.initializer, weight)
        if filler.startswith("partial("):
            function, settings = filler.removeprefix("partial(").split(", ", 1)
            return f"{function}({empty}, {settings}"
        return f"{filler}({empty})"

    def _values(self, start: Start) -> str:
        assert start.file
        values = np.load(start.file)
        if np.ptp(values) == 0:
            return f"torch.full({literal(values.shape)}, {literal(float(str(values.flat[0])))})"
        self._note("The source sets some weights itself")
        return stored_array(self._draft, Path(start.file))

    def _stored(self, layer: Layer) -> str:
        files = [self._starts[index].file for index in layer.weights]
        if not all(files):
            raise Untranslatable(f"the layer {layer.kind}, some of whose weights are set by hand")
        arrays = [np.load(str(file)) for file in files]
        ends = np.cumsum([array.size for array in arrays])
        places = [
            np.arange(end - array.size, end).reshape(array.shape) for array, end in zip(arrays, ends, strict=True)
        ]
        joined = np.concatenate([array.ravel() for array in arrays])
        arranged = layout_of(layer.kind, layer.config).arrangements(places)[0]
        with tempfile.NamedTemporaryFile(dir=Path(str(files[0])).parent, delete=False) as file:
            np.savez_compressed(file, *(np.where(part == ZERO, 0, joined[part]) for part in arranged))
        name = f"{self._draft.module.stem}.{identifier(layer.keras_name)}-{Path(str(files[0])).stem}.npz"
        self._draft.files[name] = Path(file.name)
        self._note("The source sets some weights itself")
        return f"Path(__file__).with_name({literal(name)})"

    def _note(self, cause: str) -> None:
        note = f"{cause}. They are stored beside the port, and every seed starts from them."
        if note not in self._draft.notes:
            self._draft.notes.append(note)

    def _name_of(self, given: dict[str, Any]) -> str | None:
        """The name that `keras.layer` knows it by, if it has the default settings."""
        kind, config = str(given["class_name"]), given["config"]
        if given.get("is_custom"):
            return None
        if kind == "VarianceScaling" and config["distribution"] != "untruncated_normal":
            for scheme, scale, mode in _SCHEMES:
                if (config["scale"], config["mode"]) == (scale, mode):
                    return f"{scheme}_{'uniform' if config['distribution'] == 'uniform' else 'normal'}"
        for scheme, _, _ in _SCHEMES:
            if kind.lower().startswith(scheme):
                return f"{scheme}_{kind.lower().removeprefix(scheme)}"
        if kind == "RandomUniform" and (config["minval"], config["maxval"]) == (-0.05, 0.05):
            return "random_uniform"
        if kind in ("RandomNormal", "TruncatedNormal") and (config["mean"], config["stddev"]) == (0, 0.05):
            return kind.lower().replace("normal", "_normal")
        if kind == "Orthogonal" and config["gain"] == 1:
            return "orthogonal"
        if kind == "Constant" and config["value"] in (0, 1):
            return "ones" if config["value"] else "zeros"
        return kind.lower() if kind in ("Zeros", "Ones") else None

    def _filler(self, given: dict[str, Any], weight: Weight) -> str:
        """A function of `torch.nn.init`."""
        kind, config, name = given["class_name"], given["config"], self._name_of(given)
        if given.get("is_custom"):
            raise Untranslatable(f"a layer with the initialiser {kind}")
        if name in _FILLERS:
            return _FILLERS[name]
        for scheme, scale, mode in _SCHEMES:
            if name and name.startswith(scheme):
                return self._scaled({"scale": scale, "mode": mode, "distribution": name.split("_")[1]}, weight)
        match kind:
            case "VarianceScaling":
                return self._scaled(config, weight)
            case "RandomUniform":
                return _partial("uniform_", a=config["minval"], b=config["maxval"])
            case "RandomNormal":
                return _partial("normal_", mean=config["mean"], std=config["stddev"])
            case "TruncatedNormal":
                return _cut_normal(config["mean"], config["stddev"])
            case "Orthogonal":
                return _partial("orthogonal_", gain=config["gain"])
            case "Constant" if isinstance(config["value"], int | float):
                return _partial("constant_", val=config["value"])
            case "Identity" if config["gain"] == 1:
                return "nn.init.eye_"
        raise Untranslatable(f"a layer with the initialiser {kind}")

    def _scaled(self, config: dict[str, Any], weight: Weight) -> str:
        *window, inputs, outputs = weight.shape if len(weight.shape) > 1 else (math.prod(weight.shape),) * 2
        fan = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[config["mode"]]
        std = math.sqrt(config["scale"] / (fan * math.prod(window)))
        if config["distribution"] == "uniform":
            return _partial("uniform_", a=-math.sqrt(3) * std, b=math.sqrt(3) * std)
        if config["distribution"] == "untruncated_normal":
            return _partial("normal_", std=std)
        ignores_cut = Quirk.NORMALS_IGNORE_THE_CUT in quirks_of(self._draft.release)
        return _cut_normal(0, std if ignores_cut else std / CUT_NORMAL_STD)


def stored_array(draft: Draft, file: Path) -> str:
    name = f"{draft.module.stem}.{file.name}"
    draft.files[name] = file
    if "import numpy as np" not in draft.imports:
        draft.imports.append("import numpy as np")
    return f"torch.from_numpy(np.load(Path(__file__).with_name({literal(name)})))"


def regularizer(given: Any) -> str:
    if not isinstance(given, dict) or given["class_name"] not in ("L1", "L2", "L1L2"):
        raise Untranslatable("a layer with a regulariser of the source's own")
    factors = {name.upper(): factor for name, factor in given["config"].items() if factor}
    return built(
        f"keras.regularizers.{''.join(sorted(factors)) or 'L1L2'}", *(factors[name] for name in sorted(factors))
    )


def _constraint(given: Any) -> str:
    if not isinstance(given, dict) or given["class_name"] not in ("MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm"):
        raise Untranslatable("a layer with a constraint of the source's own")
    settings = {name: literal(value) for name, value in given["config"].items() if (name, value) != ("axis", 0)}
    return call(f"keras.constraints.{given['class_name']}", named=settings)


def _cut_normal(mean: float, std: float) -> str:
    return _partial("trunc_normal_", mean=mean, std=std, a=mean - 2 * std, b=mean + 2 * std)


def _partial(function: str, **settings: float) -> str:
    rounded = {name: literal(float(f"{value:.7g}")) for name, value in settings.items()}
    return call("partial", f"nn.init.{function}", named=rounded)
