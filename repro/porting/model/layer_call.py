"""One call of a Keras layer, as the functions that translate it see it."""

from dataclasses import dataclass, replace
from typing import Any, Self

from repro.porting.draft import call, literal
from repro.porting.model.forms import Channels, Value
from repro.sources.recording.network import Mode, Shape


@dataclass(frozen=True)
class LayerCall:
    kind: str
    config: dict[str, Any]
    inputs: list[Value]
    output: Shape
    release: str
    settings: dict[str, Any]  # the plain arguments of the call
    keywords: dict[str, list[Value]]  # the other tensors, which a template has under these names
    mode: Mode
    order_is_free: bool  # no result depends on the order in which it lays out the features

    @property
    def shape(self) -> Shape:
        return self.inputs[0].shape

    @property
    def axes(self) -> int:
        """How many the window of a convolution or a pooling has."""
        return len(self.shape) - 2

    @property
    def moves_channels(self) -> bool:
        return bool(self.config.get("data_format") != "channels_first")

    @property
    def as_image(self) -> Channels:
        """What torch's convolutions need. A source that has its channels first can keep its layout."""
        return Channels.FIRST if self.moves_channels else Channels.LAST

    def channels(self, shape: Shape) -> Any:
        return shape[-1] if self.moves_channels else shape[1]

    def extent(self, shape: Shape) -> Any:
        return shape[1:-1] if self.moves_channels else shape[2:]

    def per_axis(self, name: str, default: int = 1) -> list[int]:
        value = self.config.get(name) or default
        return [value] * self.axes if isinstance(value, int) else list(value)

    def of_inner(self, inner: dict[str, Any]) -> Self:
        return replace(self, kind=inner["class_name"], config=inner["config"])


def built(name: str, *positional: Any, **settings: tuple[Any, Any]) -> str:
    """A constructor's call. Each setting comes with its default, and is written only if it is another."""
    named = {key: _code(value) for key, (value, default) in settings.items() if _one(value) != default}
    return call(name, *map(_code, positional), named=named)


def _one(value: Any) -> Any:
    """torch takes one size for all axes."""
    if not isinstance(value, list):
        return value
    return value[0] if len(set(value)) == 1 else tuple(value)


def _code(value: Any) -> str:
    return literal(_one(value))
