"""Each command on a usual input and on one ten times as large.

python benchmarks/scale.py
"""

import sys
import tempfile
from pathlib import Path

from speed import ROOT, measure

SMALL_EXPERIMENT = """
import torch
from repro import Experiment, Fit, Keras, Threshold
keras = Keras("2.15")
def data():
    x = torch.randn({rows}, 20)
    return x, x.sum(1) > 0
fit = Fit(model=lambda: keras.initialised(torch.nn.Linear(20, 1)), data=data, epochs=10, batch_size=256,
          loss=keras.loss("binary_crossentropy"), optimizer=keras.optimizer("adam"), validation_split=0.2)
experiment = Experiment(fit, thresholds=[Threshold("loss", at_most=10)])
"""


def write_log(path: Path, megabytes: int, progress_lines: int) -> None:
    figures = " - loss: 0.4321 - accuracy: 0.8765"
    progress = f" 17/469 [=>............................] - ETA: 3s{figures}" + "\b" * 80 + "\r"
    body = progress * progress_lines + f"469/469 [==============================] - 3s 6ms/step{figures}\n"
    epochs = megabytes * 10**6 // (len(body) + 20)
    with path.open("w") as log:
        log.writelines(f"Epoch {epoch}/{epochs}\n{body}" for epoch in range(1, epochs + 1))


def timings(folder: Path, size: int) -> dict[str, tuple[float, float]]:
    def repro(*arguments: object) -> tuple[float, float]:
        return measure([sys.executable, "-m", "repro", *map(str, arguments)], folder, folder.parent / "cache")

    folder.mkdir()
    write_log(folder / "bars.log", 10 * size, progress_lines=100)
    write_log(folder / "epochs.log", 10 * size, progress_lines=0)
    (folder / "small.py").write_text(SMALL_EXPERIMENT.format(rows=300))
    (folder / "rows.py").write_text(SMALL_EXPERIMENT.format(rows=60_000 * size))
    found = {
        "`import`, 10 MB of progress bars": repro("import", "bars.log"),
        "`import`, 10 MB of finished epochs": repro("import", "epochs.log"),
        "`run`, 60,000 rows": repro("run", "rows.py"),
        "`explain`, 60,000 rows": repro("explain", "rows.py"),
        "`run`, 100 small seeds": repro("run", "small.py", "--seeds", 100 * size),
    }
    latest = max((folder / "results").iterdir())
    return found | {
        "`show`, 100 seeds": repro("show"),
        "`show --csv`, 100 seeds": repro("show", "--csv", "all.csv"),
        "`compare`, 100 seeds": repro("compare", latest, latest),
        "`report`, 100 seeds": repro("report"),
        "`report`, the suite (one size)": repro("report", ROOT / "results" / "reference", "-o", "suite.html"),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        usual, larger = (timings(Path(scratch) / str(size), size) for size in (1, 10))
    print("| command | usual | ten times that |\n|---|---|---|")
    for work in usual:
        cells = [f"{seconds:.2f} s, {peak:.0f} MB" for seconds, peak in (usual[work], larger[work])]
        print(f"| {work} | {' | '.join(cells)} |")
