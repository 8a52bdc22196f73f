"""The error rates of the built-in image experiments, which have the spreads of their original frameworks."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from stored_runs import trained

from repro.experiment import catalogue
from repro.verdict.judge import judge
from repro.verdict.stages import SEEDS_AGAINST_A_SPREAD

MLP, CNN = "fashion_mlp", "mnist_cnn"


@dataclass(frozen=True)
class Case:
    title: str
    name: str
    edits: dict[str, str]  # of the module's text; none for a right port
    seeds: int
    targets: dict[int, int]  # seeds in a verdict: the most wrong verdicts allowed


def data(change: str) -> dict[str, str]:
    return {"datasets.fashion_mnist": f"lambda: datasets.fashion_mnist().map(lambda x: {change})"}


CASES = [
    Case("right MLP", MLP, {}, 300, {1: 3, 10: 0}),
    Case("right CNN", CNN, {}, 40, {1: 1}),
    Case("MLP, softmax applied twice", MLP, {"(256, 10)": "(256, 10), nn.Softmax(1)"}, 20, {1: 1}),
    Case("MLP, rate 0.1", MLP, {"lr=0.5": "lr=0.1"}, 20, {1: 1}),
    Case("MLP, standardised pixels", MLP, data("(x - 0.286) / 0.353"), 20, {1: 1}),
    Case("MLP, unscaled pixels", MLP, data("x * 255"), 20, {1: 1}),
    Case("MLP, tanh for ReLU", MLP, {"ReLU": "Tanh"}, 20, {1: 1}),
    Case("MLP, batch size 128", MLP, {"batch_size=256": "batch_size=128"}, 100, {10: 1}),
    Case("MLP, 128 hidden units", MLP, {"(784, 256)": "(784, 128)", "(256, 10)": "(128, 10)"}, 100, {10: 1}),
    Case("CNN, Adadelta at rate 0.001", CNN, {'"adadelta"': '"adadelta", lr=0.001'}, 3, {1: 0}),
    Case("CNN, dropout rate 0", CNN, {"Dropout(0.5)": "Dropout(0.0)"}, 3, {1: 0}),
    Case("MLP, torch's initialiser", MLP, {"keras.initialised(": "("}, 20, {1: 20, 10: 2}),  # known to pass unseen
]


def port(case: Case, folder: Path) -> Path:
    source = catalogue.built_in()[case.name]
    text = source.read_text()
    for old, new in case.edits.items():
        assert old in text, old
        text = text.replace(old, new)
    folder.mkdir(parents=True, exist_ok=True)
    # Without the recording, whose step check would stop a wrong port before the statistics saw it.
    for kind in ("references", "spread"):
        shutil.copy(source.with_suffix(f".{kind}.json"), folder)
    (folder / source.name).write_text(text)
    return folder / source.name


def measure(case: Case, folder: Path) -> bool:
    file = port(case, folder)
    seeds = trained(file, folder, seeds=case.seeds)
    experiment = catalogue.load(file).experiment
    met = True
    for size, allowed in case.targets.items():
        groups = [seeds[start : start + size] for start in range(0, case.seeds, size)]
        outcomes = [judge(case.name, group, experiment.references, experiment.thresholds) for group in groups]
        if size == 1 and not case.edits:  # as `repro run` goes on if its first seed is not reproduced
            for start in [start for start, outcome in enumerate(outcomes) if outcome.lacks]:
                further = (seeds + seeds)[start : start + SEEDS_AGAINST_A_SPREAD]
                outcomes[start] = judge(case.name, further, experiment.references, experiment.thresholds)
        if case.edits:  # a threshold or a layer table does not count as catching it
            misses = [{check.kind for check in outcome.checks if check.status == "miss"} for outcome in outcomes]
            wrong = sum(not kinds & {"figure", "trend", "curve"} for kinds in misses)
            target = f"{len(groups) - allowed} or more" if allowed < len(groups) else "none"
            result = f"{len(groups) - wrong} of {len(groups)} caught | {target}"
        else:
            wrong = sum(outcome.verdict != "reproduced" for outcome in outcomes)
            second_looks = sum(outcome.seeds > size for outcome in outcomes)
            result = f"{wrong} of {len(groups)} not reproduced, {second_looks} took more seeds | at most {allowed}"
        print(f"| {case.title} | {size} | {result}{'' if wrong <= allowed else ' (missed)'} |", flush=True)
        met &= wrong <= allowed
    return met


def measure_all(folder: Path) -> bool:
    print("| case | seeds in a verdict | measured | target |\n|---|---|---|---|")
    met = [measure(case, folder / f"case-{number}") for number, case in enumerate(CASES)]
    return all(met)
