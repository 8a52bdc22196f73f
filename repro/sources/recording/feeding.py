"""Where a fit's data came from: its arrays, how they were batched, and the statements that ran before."""

from typing import Literal

from msgspec import Struct

Node = tuple[int, int]  # a cell, and the place of a statement in `tracepoints.statements_in` its tree
Variable = tuple[int, str]  # with its scope


class Column(Struct, frozen=True):
    """One array of a split."""

    argument: str  # of `fit` or `evaluate`
    path: tuple[int | str, ...]  # where it is in that argument, or in the argument's batches
    shape: tuple[int, ...]
    file: str | None  # a .npy file that is named after its contents; None if it is too large to keep
    divisor: int | None = None  # the file has bytes, and the array is their float32 quotient by this
    classes: int | None = None  # the file has class numbers, and the array is their one-hot rows of this length
    is_list: bool = False


class Operation(Struct, frozen=True):
    """A call of one of the methods of `datasets.Pipeline`."""

    name: Literal["shuffle", "batch", "repeat", "take", "skip"]
    number: int | None = None
    drop_remainder: bool = False


class Rows(Struct, frozen=True):
    """One split. The arrays of a stream are one whole pass, in the order that it has before `operations`.

    Those of a generator are only its first batches.
    """

    kind: Literal["arrays", "dataset", "sequence", "generator"]
    cell: int
    mark: int  # the index of the call's step in the trace
    variables: dict[str, str | None]  # a name that the value of each argument had
    inputs: tuple[Column, ...] = ()
    targets: tuple[Column, ...] = ()
    weights: tuple[Column, ...] = ()
    operations: tuple[Operation, ...] = ()
    steps: int | None = None  # the batches that the call asked for
    obstacle: str | None = None  # what it does that no array can hold, as it would follow "data that"

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*self.inputs, *self.targets, *self.weights)


class Step(Struct, frozen=True):
    """Something that the source did, by its kind:

    - "statement": it ran one to its end. An `if` or a `try` appears as the statements that ran in it.
    - "unusable": one failed, or it trained or evaluated a model.
    - "pass": it began a pass of a `for` loop that trains or evaluates.
    - "call": the statement called one of the source's functions that does.
    - "keras": the statement called `fit` or `evaluate`.
    """

    kind: Literal["statement", "unusable", "pass", "call", "keras"]
    node: Node
    scope: int  # 0 for the globals, and another number for each call
    folder: str  # the working directory
    drew: list[str]  # the random generators that it drew from
    states: str | None  # a JSON file with those that they had before
    seeded: list[str] = []
    bound: list[Variable] = []
    changed: list[Variable] = []  # in place
    seconds: float = 0
    modules: dict[str, str] = {}  # after an import, the files of all that are the source's own
    literals: dict[str, str] = {}  # the code for the plain values among a loop's variables or a call's arguments
    number: int = 0  # of a pass, from 0

    # Of a call
    function: Node | None = None
    inner_scope: int = 0
    local_names: list[str] = []
    variables: dict[str, str | None] = {}  # a name that the caller has for each argument


class Feeding(Struct, frozen=True):
    train: Rows
    validation: Rows | None
    evaluations: list[Rows]  # what `evaluate` was given with the weights of this fit
    validation_split: float
    has_tensorflow_seed: bool
    trace: list[Step]
