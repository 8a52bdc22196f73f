"""What one step of a model is in torch: a layer, an expression, or either."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from repro.porting.draft import identifier
from repro.sources.recording.network import Shape, Tensor


class Untranslatable(Exception):
    """Its text says what, as in "the operation Cumsum"."""


class Channels(Enum):
    """Where a step needs the axis that Keras has last."""

    LAST = auto()
    FIRST = auto()  # after the batch axis
    EITHER = auto()


@dataclass(frozen=True)
class Form:
    """In the templates, `{0}` is the first input and `{layer}` the module."""

    module: str = ""  # the code that builds it
    function: str = ""  # what a `forward` says in place of having the module
    call: str = ""  # how the module is called, if not on its inputs alone
    takes: Channels = Channels.LAST
    gives: Channels | None = None  # as it takes them, unless it says otherwise


@dataclass(frozen=True)
class Value:
    """A tensor of Keras's, as the port has it."""

    code: str
    tensor: Tensor
    has_channels_first: bool = False
    is_number: bool = False  # a plain one of Python's
    sizes: tuple[str, ...] | None = None  # the code of each entry, if it is a shape
    name: str = "x"  # in the block that hands it over

    @property
    def shape(self) -> Shape:
        if self.tensor.shape is None:
            raise Untranslatable("a tensor of unknown shape")
        return self.tensor.shape

    @property
    def rank(self) -> int:
        return len(self.shape)


TO_FIRST = Form("keras.layers.ChannelsFirst()", "{0}.movedim(-1, 1)")
TO_LAST = Form("keras.layers.ChannelsLast()", "{0}.movedim(1, -1)")

# What every `nn.Module` has, as far as a source might use the name too.
_OF_MODULES = (
    *("forward", "training", "train", "eval", "apply", "compile", "children", "modules", "parameters", "buffers"),
    *("to", "type", "float", "double", "half", "bfloat16", "cpu", "cuda", "xpu", "ipu", "mtia", "state_dict"),
    *("zero_grad", "add_module", "extra_repr", "share_memory", "load_state_dict", "stop_training", "dump_patches"),
)


def attribute_name(wanted: str, taken: Collection[str]) -> str:
    return identifier(wanted, {*_OF_MODULES, *taken})


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
