"""The frozen description of what to train, and of what to hold it against."""

from collections.abc import Iterable
from dataclasses import dataclass

from repro.errors import ReproError
from repro.experiment.fit import Fit
from repro.experiment.references import Figure, References, Threshold
from repro.keras.interface import Keras


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Experiment:
    """One or more fits, with the references and thresholds that decide the verdict.

        experiment = Experiment(Fit(...), references=References.beside(__file__))

    Args:
        fits: They are trained in this order, and references and thresholds count them from 1.
        references: The numbers that the source printed.
        thresholds: Bounds on metrics, which hold besides the references or in their place.
        deterministic: Nothing is random, so each number has to match to its printed digits.
        keras: The source's release. The default is that of the first fit's optimiser or loss, or of the references.
        name: For an experiment that has no file, as in Jupyter.
    """

    fits: tuple[Fit, ...]
    references: References
    thresholds: tuple[Threshold, ...]
    deterministic: bool
    keras: Keras | None
    name: str | None

    def __init__(
        self,
        *fits: Fit,
        references: References | None = None,
        thresholds: Iterable[Threshold] = (),
        deterministic: bool = False,
        keras: Keras | None = None,
        name: str | None = None,
    ) -> None:
        if not fits or not all(isinstance(fit, Fit) for fit in fits):
            raise ReproError("An Experiment starts with one or more Fit values: Experiment(Fit(...), references=...).")
        if references is None:
            references = References()
        if not isinstance(references, References):
            raise ReproError("references must be like References.beside(__file__).")
        _check_continuations(fits)
        vars(self).update(
            fits=fits,
            references=references,
            thresholds=tuple(thresholds),
            deterministic=deterministic,
            keras=keras or _stated_release(fits[0], references),
            name=name,
        )

    def figures_of(self, number: int) -> list[Figure]:
        """The printed numbers of one fit, counted from 1."""
        return [figure for figure in self.references.figures if figure.fit == number]

    def metrics_of(self, number: int) -> set[str]:
        """The metrics that references and thresholds ask of one fit, without `val_` or `test_`."""
        keys = [figure.key for figure in self.references.figures] + [threshold.key for threshold in self.thresholds]
        return {key.quantity for key in keys if key.fit == number}

    def __repr__(self) -> str:
        return f"<Experiment: {len(self.fits)} fits, {len(self.references.figures)} printed numbers>"


def _stated_release(fit: Fit, references: References) -> Keras | None:
    for part in (fit.optimizer, *fit.losses):
        keras = getattr(part, "keras", None)
        if isinstance(keras, Keras):
            return keras
    return Keras(references.keras) if references.keras else None


def _check_continuations(fits: tuple[Fit, ...]) -> None:
    open_ends: list[Fit] = []
    for number, fit in enumerate(fits, 1):
        if fit.continues:
            earlier = fit.continues.fit
            if earlier not in fits[: number - 1]:
                raise ReproError(
                    f"Fit {number} continues one that does not come before it. Put both in the Experiment."
                )
            if earlier not in open_ends:
                raise ReproError(f"Fit {number} continues one that was continued already. Continue the later one.")
            open_ends.remove(earlier)
        open_ends.append(fit)
