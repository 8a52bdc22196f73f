"""What the code reader knows about the values in a notebook."""

import ast
import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias

ANY_ITEM = "[]"  # the operation of a slice, or of an item whose key is not known
_HOLDS_WEIGHTS = re.compile(
    r"Dense|Conv(?:\dD|olution|LSTM)|LSTM|GRU|RNN|Embedding|(?:Batch|Layer|Group)Normalization|Attention|PReLU"
    r"|^(?:Sequential|Model|Bidirectional|TimeDistributed|KerasLayer|load_model)$"
)


@dataclass(frozen=True)
class Constant:
    value: object


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef
    defaults: "dict[str, Value]"
    scopes: "list[Scope]"  # those that enclose it, innermost first


@dataclass(eq=False)
class Class:
    name: str
    methods: dict[str, Function]
    holds_weights: bool  # it derives from a Keras model or layer
    sets_weights: bool = False  # as a callback may


@dataclass(eq=False)
class Event:
    """Something that a cell did."""


@dataclass(eq=False)
class Load(Event):
    """Weights were read from a file."""

    fit: Event | None = None  # the fit that wrote the file, if that is sure
    checkpoint: "Thing | None" = None  # its callback


@dataclass(eq=False)
class Thing:
    """Any object whose value is not known. Two names hold the same object if they hold the same Thing."""

    path: str = ""  # its dotted name, if it was imported or never assigned
    maker: str = ""  # the dotted name of the call that returned it
    arguments: "list[Value]" = field(default_factory=list)  # of that call
    keywords: "dict[str, Value]" = field(default_factory=dict)
    sources: "list[Value]" = field(default_factory=list)  # all that it may contain
    operation: str = ""  # what made it, if that was no call
    edits: "list[Thing]" = field(default_factory=list)  # each change of its contents in place
    owner: "Thing | None" = None  # the object whose attribute or item it is
    bounds: "tuple[Value, Value] | None" = None  # if it is a slice of its owner
    items: "list[Value] | None" = None  # of a list or tuple, while they are known
    entries: "dict[Any, Value] | None" = None  # of a dict, while they are known
    attributes: "Scope" = field(default_factory=dict)
    label: str = ""  # the first variable that held it
    kind: Class | None = None  # its class, if the notebook defines that
    altered: bool = False  # something was assigned to a part of it
    given_weights: bool = False  # by `set_weights`
    trained_by: Event | None = None  # where its weights come from, unless they are new
    changed_by: Event | None = None  # the last thing that could change what it evaluates to
    compiled_by: Event | None = None

    @property
    def made_by(self) -> str:
        return self.maker.rpartition(".")[2]

    def edit(self, operation: str, given: "list[Value]") -> None:
        """Note a change in place. A part that is taken out on the way, or a column, changes its owner too."""
        current: Thing | None = self
        while current:
            current.edits.append(Thing(operation=operation, sources=given))
            is_view = current.operation == ANY_ITEM and current.bounds in (None, ALL_ROWS)
            current = current.owner if is_view or not current.label else None

    @property
    def holds_weights(self) -> bool:
        if self.compiled_by or self.changed_by:
            return True
        if self.kind:
            return self.kind.holds_weights
        return bool(_HOLDS_WEIGHTS.search(self.made_by)) or ".applications." in self.maker


@dataclass(frozen=True)
class Score:
    """What `evaluate` returned, or one item of it."""

    call: Event
    index: int | None = None
    percent: bool = False
    rounded: bool = False  # as a percentage, it would show more digits than it has


Value: TypeAlias = Constant | Thing | Function | Class | Score
NONE = Constant(None)
ALL_ROWS = (NONE, NONE)


@dataclass(eq=False)
class Branch:
    """Statements that may not have run. What they assign is sure only until the branch ends."""

    ended: bool = False


@dataclass
class Binding:
    value: Value
    branch: Branch | None = None
    replaced: Value | None = None  # what the name still holds if the branch did not run

    def read(self) -> Value:
        if self.branch and self.branch.ended and self.replaced is not None:
            if self.value != self.replaced:
                self.value = Thing(sources=[self.value, self.replaced])
            self.replaced = None
        return self.value


Scope: TypeAlias = dict[str, Binding]


def contents(value: Value) -> list[Thing]:
    """The value and all that went into it: for a model, its layers and their arguments."""
    found: dict[Thing, None] = {}
    waiting = [value]
    while waiting:
        current = waiting.pop()
        if isinstance(current, Thing) and current not in found:
            found[current] = None
            waiting += reversed(current.sources)
    return list(found)


def number(value: Value | None) -> float | None:
    """The value, if it is a known number of an ordinary size."""
    if isinstance(value, Constant) and isinstance(value.value, int | float) and abs(value.value) < 1e18:
        return value.value
    return None


def text_of(value: Value) -> str | None:
    return value.value if isinstance(value, Constant) and isinstance(value.value, str) else None


def whole_number(value: Value | None) -> int | None:
    found = number(value)
    return int(found) if isinstance(found, int) else None


def is_off(value: Value | None) -> bool:
    """Whether an argument is absent, or surely None, False, 0 or empty."""
    if isinstance(value, Thing):
        return value.items == []
    return value is None or (isinstance(value, Constant) and not value.value)
