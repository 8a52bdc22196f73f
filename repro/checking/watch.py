"""Run a port with its randomness switched off, as the source's was, and note all that it computes."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from repro.sources.recording.in_keras.probes import NORMAL_DRAW, order_statistics
from repro.training.paths import path_of

_LIBRARIES = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/")
_DROPOUTS = {
    "dropout": "Dropout",
    "dropout1d": "SpatialDropout",
    "dropout2d": "SpatialDropout",
    "dropout3d": "SpatialDropout",
    "feature_dropout": "SpatialDropout",
    "alpha_dropout": "AlphaDropout",
}
_RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


@dataclass(frozen=True)
class Computed:
    """The result of one torch function."""

    function: str
    place: str
    shape: tuple[int, ...]
    size: int
    fingerprint: NDArray[Any] | None  # its order statistics, if a tensor of its size is looked for


@dataclass(frozen=True, eq=False)
class Dropped:
    """A dropout that would have acted."""

    kind: str
    rate: float
    place: str
    fingerprint: NDArray[Any] | None  # of its input; None inside a recurrent or an attention layer
    shape: tuple[int, ...] = ()
    last_steps: tuple[NDArray[Any], ...] = ()  # of a sequence's last step, with the batch axis first or second


@dataclass(frozen=True)
class Draw:
    """Values from a normal distribution."""

    size: int
    place: str


@dataclass(frozen=True)
class Use:
    """The first time that a weight was applied to a tensor."""

    time: int  # the place of the result in `Watch.computed`
    applied_to: Computed | None  # None for token numbers and constants


class Quiet(TorchFunctionMode):
    """Skips every dropout, and puts a constant in place of each draw from a normal distribution."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if name.rstrip("_") in _DROPOUTS:
            return self._skip_dropout(_DROPOUTS[name.rstrip("_")], *args, **kwargs)
        if func in _RECURRENT:
            args = self._without_recurrent_dropout(list(args))
        elif func is F.multi_head_attention_forward:
            args, kwargs = self._without_attention_dropout(func, args, kwargs)
        elif func is F.scaled_dot_product_attention:
            self.note_dropout("Dropout", kwargs.pop("dropout_p", 0.0), None)
        elif name in ("randn", "randn_like", "normal", "normal_"):
            drawn = _constant_draw(func, args, kwargs)
            self.note_draw(drawn)
            return drawn
        return func(*args, **kwargs)

    def note_draw(self, drawn: Tensor) -> None:
        """Called for each draw from a normal distribution."""

    def note_dropout(self, kind: str, rate: float, inputs: Tensor | None) -> None:
        """Called for each dropout that would have acted."""

    def _skip_dropout(self, kind: str, input: Tensor, p: float = 0.5, *more: Any, **named: Any) -> Tensor:
        is_training = more[0] if more else named.get("training", named.get("train", True))
        if is_training:
            self.note_dropout(kind, p, input)
        return input

    def _without_recurrent_dropout(self, args: list[Any]) -> list[Any]:
        """torch drops between stacked layers. The rate is the only float among the arguments."""
        place = next(index for index, value in enumerate(args) if isinstance(value, float))
        layers, rate, is_training = args[place - 1 : place + 2]
        for _ in range(layers - 1 if is_training else 0):
            self.note_dropout("Dropout", rate, None)
        args[place] = 0.0
        return args

    def _without_attention_dropout(self, func: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Any]:
        call = inspect.signature(func).bind(*args, **kwargs)
        if call.arguments.get("training", True):
            self.note_dropout("Dropout", call.arguments["dropout_p"], None)
        call.arguments["dropout_p"] = 0.0
        return call.args, call.kwargs


class Watch(Quiet):
    """`sizes` are those of the tensors that are looked for."""

    def __init__(self, model: nn.Module, sizes: Collection[int]) -> None:
        super().__init__()
        self.computed: list[Computed] = []
        self.dropped: list[Dropped] = []
        self.draws: list[Draw] = []
        self.used: list[int] = []  # the identities of the tensors that functions were given, in order
        self.first_uses: dict[int, Use] = {}  # by the weight's identity
        self._by_identity: dict[int, Computed] = {}
        self._model = model
        self._sizes = sizes
        self._open_layers: list[str] = []
        self._has_left_a_layer = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for name, layer in self._model.named_modules():
                if not isinstance(layer, torch.jit.ScriptModule):
                    hooks.enter_context(
                        layer.register_forward_pre_hook(self._entering(path_of(self._model, name), layer))
                    )
                    hooks.enter_context(layer.register_forward_hook(self._leave))
            with self:
                yield

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        results = [tensor for tensor in _flattened([result]) if tensor.is_floating_point()]
        if results:
            self._note_arguments(list(_flattened([*args, *(kwargs or {}).values()])))
        for tensor in results:
            self.note(getattr(func, "__name__", ""), tensor)
        return result

    def _note_arguments(self, tensors: list[Tensor]) -> None:
        self.used += [id(tensor) for tensor in tensors]
        for tensor in tensors[1:]:
            if isinstance(tensor, nn.Parameter) and id(tensor) not in self.first_uses:
                self.first_uses[id(tensor)] = Use(len(self.computed), self._by_identity.get(id(tensors[0])))

    def note(self, function: str, tensor: Tensor) -> None:
        fingerprint = _fingerprint(tensor) if tensor.numel() in self._sizes else None
        computed = Computed(function.strip("_"), self._place(), tuple(tensor.shape), tensor.numel(), fingerprint)
        self.computed.append(computed)
        self._by_identity[id(tensor)] = computed

    def note_dropout(self, kind: str, rate: float, inputs: Tensor | None) -> None:
        if rate == 0:
            return
        fingerprint = None if inputs is None else _fingerprint(inputs)
        last_steps: tuple[NDArray[Any], ...] = ()
        if inputs is not None and inputs.dim() == 3:
            last_steps = _fingerprint(inputs[:, -1]), _fingerprint(inputs[-1])
        shape = () if inputs is None else tuple(inputs.shape)
        self.dropped.append(Dropped(kind, rate, self._place(), fingerprint, shape, last_steps))

    def note_draw(self, drawn: Tensor) -> None:
        self.draws.append(Draw(drawn.numel(), self._place()))

    def _entering(self, path: str, layer: nn.Module) -> Callable[..., None]:
        return lambda *_: self._open_layers.append(f"{path} ({type(layer).__name__})")

    def _leave(self, *_: object) -> None:
        self._open_layers.pop()
        self._has_left_a_layer = True

    def _place(self) -> str:
        """The innermost layer, and the line of the port if its own code is running."""
        if not self._open_layers:
            return "the model's output" if self._has_left_a_layer else "the model's input"
        layer = self._open_layers[-1]
        frame: FrameType | None = sys._getframe()
        while frame and not frame.f_code.co_filename.endswith("/checking/bench.py"):
            if not frame.f_code.co_filename.startswith(_LIBRARIES):
                return f"{layer} in {Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
            frame = frame.f_back
        return layer


def _constant_draw(func: Callable[..., Any], args: Any, kwargs: Any) -> Tensor:
    with torch.random.fork_rng(devices=[]):
        drawn: Tensor = func(*args, **kwargs)
    settings = {"normal": args, "normal_": args[1:]}.get(func.__name__, ())
    by_position = dict(zip(("mean", "std"), settings, strict=False))
    given = {"mean": 0.0, "std": 1.0, **by_position, **kwargs}
    with torch.no_grad():
        return drawn.copy_(torch.as_tensor(given["mean"] + given["std"] * NORMAL_DRAW))


def _flattened(values: list[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _flattened(list(value))


def _fingerprint(tensor: Tensor) -> NDArray[Any]:
    statistics: NDArray[Any] = order_statistics(tensor.detach().float().numpy())
    return statistics
