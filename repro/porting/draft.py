"""A module while it is being written: its imports, its definitions, its gaps, and the files that go beside it."""

import builtins
import keyword
import math
import re
import unicodedata
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any

Arguments = dict[str, str]  # of a call: each name with its code

LONGEST_NAME = 40
LONGEST_COMMENT = 300

# A module may use these without asking. Those that it does not use are removed when it is formatted.
IMPORTS = (
    "import math",
    "from dataclasses import replace",
    "from functools import partial",
    "from pathlib import Path",
    "from typing import Any",
    "import torch",
    "import torch.nn.functional as F",
    "from torch import Tensor, nn",
    "from repro import Data, Experiment, Fit, Keras, References, datasets",
)
RESERVED = frozenset(
    {"keras", "experiment", "self", *keyword.kwlist, *vars(builtins), *re.findall(r"\w+", " ".join(IMPORTS))}
)


class Section(Enum):
    """The parts of a module, in their order."""

    MODELS = auto()
    DATA = auto()
    TRAINING = auto()  # losses, metrics, schedules and callbacks


@dataclass(frozen=True)
class Gap:
    """Something that the user has to write."""

    what: str  # such as "the layer ConvLSTM2D"
    place: str  # such as "cell 12"


@dataclass
class Draft:
    module: Path  # where it will be written
    release: str  # as `Keras(...)` takes it
    imports: list[str] = field(default_factory=lambda: list(IMPORTS))
    definitions: dict[Section, list[str]] = field(default_factory=lambda: {section: [] for section in Section})
    gaps: list[Gap] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # sentences for the user
    files: dict[str, Path] = field(default_factory=dict)  # by their names beside the module; the paths are scratch
    names: set[str] = field(default_factory=lambda: set(RESERVED))
    # The numbers of the source's unseeded draws by their steps, once it is known that its fits have different ones.
    draws: dict[int, int] | None = None
    _defined: dict[str, str] = field(default_factory=dict)

    def define(self, section: Section, wanted: str, code: Callable[[str], str]) -> str:
        """Add a function or a class, unless the same one is there already. `code` is given its name."""
        nameless = code("\0")
        if nameless not in self._defined:
            name = self._defined[nameless] = identifier(wanted, self.names)
            self.names.add(name)
            self.definitions[section].append(code(name))
        return self._defined[nameless]

    def gap(self, what: str, place: str) -> str:
        """The statement that stands for what is missing. It belongs in a function, so that the module still loads."""
        if Gap(what, place) not in self.gaps:
            self.gaps.append(Gap(what, place))
        return f"raise NotImplementedError({literal(f'GAP: write {what}, from {place} of the source')})"


def identifier(text: str, taken: Container[str] = ()) -> str:
    """A free name that is as close to the text as Python allows."""
    letters = (letter if f"_{letter}".isidentifier() else "_" for letter in unicodedata.normalize("NFKC", text))
    stem = re.sub("_+", "_", "".join(letters)[:LONGEST_NAME]).strip("_")
    if not stem.isidentifier() or keyword.iskeyword(stem):
        stem = f"the_{stem}".rstrip("_")
    name, count = stem, 1
    while name in taken:
        count += 1
        name = f"{stem}{count}" if stem[0].isupper() else f"{stem}_{count}"
    return name


def literal(value: Any) -> str:
    """The code for a number, a text or None, or for a list, a tuple or a dict of such."""
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "math.inf").replace("nan", "math.nan")
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({literal(value[0])},)" if len(value) == 1 else f"({', '.join(map(literal, value))})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(key)}: {literal(item)}' for key, item in value.items())}}}"
    return repr(value)


def comment(text: str) -> str:
    """Text for a comment or a docstring, which it cannot end."""
    letters = (letter if letter.isprintable() and letter not in '"\\' else " " for letter in text)
    return " ".join("".join(letters).split())[:LONGEST_COMMENT]


def call(function: str, *positional: str, named: Mapping[str, str] | None = None) -> str:
    return f"{function}({', '.join([*positional, *(f'{name}={code}' for name, code in (named or {}).items())])})"
