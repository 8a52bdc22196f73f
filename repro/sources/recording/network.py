"""How a model and its losses compute: Keras's layers, and TensorFlow's operations between them."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

Shape = tuple[int | None, ...]


class Mode(StrEnum):
    """When a layer is told that it is training."""

    USUAL = "usual"
    ALWAYS = "always"
    NEVER = "never"


class Tensor(Struct, frozen=True):
    shape: Shape | None  # with None for the batch axis
    dtype: Literal["float", "int", "bool"]
    constant: Any = None  # a number or nested lists, if it is constant and small
    file: str | None = None  # of NumPy's, if it is constant and large
    weight: int | None = None  # which of the fit's weights it is


class Step(Struct, frozen=True):
    """One of TensorFlow's operations, a function that is known by its name, or a call of one of Keras's layers."""

    kind: str
    inputs: list[int]
    outputs: list[int]
    scope: int
    settings: dict[str, Any] = {}  # an operation's attributes, or the plain arguments of a call
    layer: int | None = None
    keywords: dict[str, list[int]] = {}  # the tensors that a layer gets besides its inputs, such as `mask`
    mode: Mode = Mode.USUAL


class Scope(Struct, frozen=True):
    """A call of a model, of a layer of the source's own, or of one that only does arithmetic."""

    layer: int
    parent: int | None
    arguments: list[tuple[int, str]]  # each tensor, with the name of the parameter that took it
    outputs: list[int]


class Graph(Struct, frozen=True):
    tensors: list[Tensor]
    steps: list[Step]
    scopes: list[Scope]  # the first is the whole
    inputs: list[int]
    outputs: list[int]
    penalties: list[int] = []  # from `add_loss`
    masks_output: bool = False


class Layer(Struct, frozen=True):
    """A layer, a model, or a function of the source's."""

    identity: int  # the same in every fit
    kind: str
    keras_name: str
    name: str  # what the source calls it, if anything
    result: str  # what the source calls its output, if anything
    place: str
    is_custom: bool
    config: dict[str, Any]
    weights: list[int]  # its own
    is_model: bool = False
    sizes: dict[str, int] = {}  # the whole numbers among the arguments of a class of the source's own


class Start(Struct, frozen=True):
    """Where a weight starts: from an initialiser's class and config, or else from the values in a file."""

    attribute: str
    initializer: dict[str, Any] | None = None
    file: str | None = None
    rules: tuple[str, ...] = ()  # of "regularizer" and "constraint", those that it has


class Network(Struct, frozen=True):
    layers: list[Layer]  # the model comes first
    starts: list[Start]
    training: Graph | None  # None if it could not be traced
    evaluation: Graph | None = None  # if the source's own code then takes another path
    gives_loss: bool = False  # the graph is that of its own `train_step`, and ends in the loss
    output_names: list[str] = []
    losses: list[Graph | None] = []  # from the outputs and the targets, for each of the recorded ones
    metrics: list[Graph | None] = []
