"""The last statements of a port, which make its fits and its experiment. Each fit says only what is new about it."""

from itertools import groupby

from repro.porting.draft import Arguments, call, comment, literal
from repro.sources.recording.format import RecordedFit

# The arguments of `Fit` in the order in which they are written, each with the code of its default.
_ARGUMENTS = {
    **dict.fromkeys(("model", "data", "loss", "loss_weights", "optimizer"), "None"),
    **dict.fromkeys(("metrics", "weighted_metrics"), "[]"),
    "epochs": "1",
    "initial_epoch": "0",
    "batch_size": "32",
    "shuffle": "None",
    "validation_split": "0.0",
    **dict.fromkeys(("steps_per_epoch", "validation_steps", "class_weight", "sample_weight"), "None"),
    **dict.fromkeys(("callbacks", "frozen"), "[]"),
    "penalty": "None",
}
MOST_CHANGES = 3  # for a fit to be written as a variation of an earlier one
FEWEST_IN_A_LOOP = 4


def fit_name(index: int) -> str:
    return f"fit_{index + 1}"


def experiment_code(fits: list[RecordedFit], arguments: list[Arguments], without: list[str]) -> str:
    """`without` has the printed metrics that the port does not measure."""
    named = {"references": "References.beside(__file__)"}
    if without:
        named["references"] += call(".without", *map(literal, without))
    if not arguments[0]["optimizer"].startswith("keras."):  # which it would take the release from
        named["keras"] = "keras"
    if len(fits) == 1:
        return f"experiment = {_spread_out(call('Experiment', _new_fit(arguments[0]), named=named))}"
    writer = _Fits(fits, arguments)
    return "\n".join([*writer.lines, "", f"experiment = {call('Experiment', *writer.listed, named=named)}"])


class _Fits:
    def __init__(self, fits: list[RecordedFit], arguments: list[Arguments]) -> None:
        self.lines: list[str] = []
        self.listed: list[str] = []  # the arguments of the experiment
        self._fits = fits
        self._arguments = arguments
        self._names: list[str] = []  # how a later statement refers to each fit
        for title, indices in groupby(range(len(fits)), self._title):
            self.lines += ["", f"# {comment(title)}"]
            for _, group in groupby(indices, self._step):
                alike = list(group)
                if len(alike) >= FEWEST_IN_A_LOOP:
                    self._add_loop(alike)
                else:
                    for index in alike:
                        self._add(index)

    def _title(self, index: int) -> str:
        fit = self._fits[index]
        if any(other.call == fit.call for other in self._fits[:index]):
            return f"{fit.place.capitalize()} again, since the source goes on from its weights more than once"
        return fit.place.capitalize()

    def _step(self, index: int) -> object:
        """What is the same for fits that one loop can make."""
        continues = self._fits[index].continues
        if continues is None:
            return self._arguments[index]
        return [self._continuation(index, continues)] if continues == index - 1 else index

    def _add(self, index: int) -> None:
        self.lines.append(f"{fit_name(index)} = {self._code(index)}")
        self._names.append(fit_name(index))
        self.listed.append(fit_name(index))

    def _add_loop(self, indices: list[int]) -> None:
        first, *others = indices
        name = f"fits_{first + 1}_to_{indices[-1] + 1}"
        following = call("replace", f"{name}[0]")
        if self._fits[first].continues is not None:
            following = call(f"{name}[-1].continued", named=self._continuation(others[0], first))
        self.lines += [
            f"{name} = [{self._code(first)}]",
            f"for _ in range({len(others)}):",
            f"    {name}.append({following})",
        ]
        self._names += [f"{name}[{place}]" for place in range(len(indices))]
        self.listed.append(f"*{name}")

    def _code(self, index: int) -> str:
        own, continues = self._arguments[index], self._fits[index].continues
        if continues is not None:
            return call(f"{self._names[continues]}.continued", named=self._continuation(index, continues))
        fresh = [place for place in range(index) if self._fits[place].continues is None]
        variations = {place: _changes(self._arguments[place], own) for place in fresh}
        nearest = min(variations, key=lambda place: len(variations[place]), default=None)
        if nearest is None or len(variations[nearest]) > MOST_CHANGES:
            return _new_fit(own)
        return call("replace", self._names[nearest], named=_in_order(variations[nearest]))

    def _continuation(self, index: int, earlier: int) -> Arguments:
        """`continued` takes over most arguments. To give it a model or an optimiser is in itself a change."""
        own = self._arguments[index]
        always = ("model", "optimizer", "initial_epoch", "epochs")
        changes = {name: code for name, code in _changes(self._arguments[earlier], own).items() if name not in always}
        return _in_order(changes | {name: own[name] for name in always if name in own})


def _changes(before: Arguments, now: Arguments) -> Arguments:
    before, now = _ARGUMENTS | before, _ARGUMENTS | now
    return {name: code for name, code in now.items() if code != before.get(name)}


def _new_fit(arguments: Arguments) -> str:
    return _spread_out(call("Fit", named=_in_order(arguments)))


def _in_order(arguments: Arguments) -> Arguments:
    return {name: arguments[name] for name in _ARGUMENTS if name in arguments} | arguments


def _spread_out(code: str) -> str:
    """A last comma makes the formatter give each argument of the call a line."""
    return f"{code[:-1]},)"
