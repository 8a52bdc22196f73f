"""Which Keras release a printout points to."""

import re

from repro.errors import ReproError
from repro.importing.document import Cell
from repro.importing.printout import Printout
from repro.keras_releases import family_of

# The first sign that is present decides. 2.4 stands for the releases from 2.2 to 2.10, which print alike.
_SIGNS = [
    ("3", r"━━━|s - \d+[mu]?s/step - \w"),
    ("tf-2.0", r"s/sample|Train for \d+ steps"),
    ("2.1", r"Using (?:TensorFlow|Theano) backend|Train on \d+ samples| - acc: "),
    ("2.15", r"keras\.src\.|params: \d+ \([\d.]+ [KMG]?B|s/epoch - "),
]


def likely_release(printout: Printout, cells: list[Cell]) -> str | None:
    fits = [fit for fit in printout.fits if fit.style == "keras"]
    if not fits:
        return None
    if stated := next(filter(None, map(_printed_version, cells)), None):
        return stated
    if any(fit.bar == "3" for fit in fits):
        return "3"
    # The ends of each output hold every sign, and keep this quick on a huge log.
    text = "\n".join(cell.output[:50_000] + cell.output[-50_000:] for cell in cells)
    if re.search(r"(?m)(?:\] - |^)\d+s - loss", text):
        printout.warn("This is Keras 2.0 or older, whose behaviour is not known. 2.1 is the nearest that is.")
        return "2.1"
    return next((release for release, sign in _SIGNS[bool(fits[0].bar) :] if re.search(sign, text)), "2.4")


def _printed_version(cell: Cell) -> str | None:
    versions = re.findall(r"(?<![\d.])\d{1,2}\.\d{1,2}\.\d{1,2}\b", cell.output) if len(cell.output) < 200 else []
    owners = re.findall(r"(\w{1,40})\.__version__", cell.code[:20_000])
    releases = dict(zip(owners, versions, strict=True)) if len(owners) == len(versions) else {}
    tensorflow = releases.get("tf") or releases.get("tensorflow")
    release = releases.get("keras") if "-tf" not in cell.output[:200] else None
    release = release or (tensorflow and f"tf-{tensorflow}")
    try:
        return release if release and family_of(release) else None
    except ReproError:
        return None
