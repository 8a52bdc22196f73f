"""Which Keras release a printout points to."""

import re
from dataclasses import dataclass

from repro.errors import ReproError
from repro.keras.releases import Family, family_of
from repro.sources.printed.arguments import OldRateName
from repro.sources.printed.document import Cell
from repro.sources.printed.printout import Bar, PrintedFit, Printout, Span

ENDS = 50_000  # characters. The two ends of an output hold every sign, which keeps this quick on a huge log.

_VERSION = r"v?(\d{1,2}\.\d{1,2}\.\d{1,2})([-+.\w]{0,30})"
_LABELLED_VERSION = re.compile(
    r"(?i)(?:^\W{0,4}(?:using |running |the |my )?|[,;|] )(tensorflow|tf|keras)"
    rf"(?:[ ._]{{1,3}}version_{{0,2}})?(?: is)? {{0,30}}[:=]?[ \t]{{1,30}}{_VERSION}"
)
_BARE_VERSIONS = re.compile(rf"(?:[\s'\"(),]{{0,12}}{_VERSION})++[\s'\"(),]*+")
_ASKS_VERSION = re.compile(r"(\w{1,40})\.(?:__version__|version\.VERSION)")

_STAND_ALONE = r"Using (?:TensorFlow|Theano|CNTK) backend"  # Keras up to 2.3
_IGNORES_LR = r"`lr` is deprecated[^\n]{0,100}legacy optimizer"
_USES_LR = r"The `lr` argument is deprecated"
_KERAS_2_0 = r"(?m)(?:\] - |^)\d+s - loss"

_NEEDS_TENSORFLOW_2 = r"(?m)^[\w.]*\brandom\.set_seed\("  # on which no stand-alone Keras but 2.3 runs

# The likeliest release, its sign, and the first and last release that print it. The first sign that is present decides.
_SIGNS = [
    ("tf-2.0", r"s/sample|Train for \d+ steps", ("tf-1.14", "tf-2.1")),
    ("2.1", _STAND_ALONE, ("2.0", "2.3")),
    ("2.1", r"Train on \d+ samples", ("2.0", "tf-2.1")),
    ("2.1", r" - acc: ", ("2.0", "tf-2.15")),
    ("2.15", rf"keras\.src\.|params: \d+ \([\d.]+ [KMG]?B|{_IGNORES_LR}", ("tf-2.11", "tf-2.15")),
]
_WITHOUT_SIGNS = "2.4"  # the releases from 2.2 to 2.12 print alike


@dataclass(frozen=True)
class Release:
    name: str | None = None
    old_rate_name: OldRateName = OldRateName.UNKNOWN
    counts_steps: bool = False  # its bars never count samples, which holds from TensorFlow 2.2 on
    stand_alone: bool = False  # up to Keras 2.3, a bar counts samples if `fit` is given arrays
    spans: tuple[Span, ...] = ()  # the true release lies within each of them

    @property
    def family(self) -> Family | None:
        return family_of(self.name) if self.name else None


def likely_release(printout: Printout, cells: list[Cell]) -> Release:
    fits = [fit for fit in printout.fits if fit.style == "keras"]
    if not fits:
        return Release()
    text = "\n".join(_ends(cell.output) for cell in cells)
    stand_alone = bool(re.search(_STAND_ALONE, text))
    stated = _stated_release(printout, cells, stand_alone)
    if stated and not _contradicts(stated, fits):
        name, sure = stated, True
        spans = [(stated, stated)]
    else:
        name = _release_by_signs(printout, fits, text)
        spans = _spans_by_signs(name, text)
        if stand_alone and name == "2.1" and _ran_on_tensorflow_2(cells):
            name, spans = "2.3", [("2.3", "2.3")]
        sure = name != _WITHOUT_SIGNS
        asks = any("__version__" in cell.code for cell in cells)
        unnamed = None if asks or stand_alone else _unnamed_release(text)
        if unnamed and not _contradicts(unnamed, fits) and (not sure or family_of(unnamed) is family_of(name)):
            name = unnamed
    family = family_of(name)
    before_2_2 = family is Family.KERAS_2_1 or bool(re.match(r"tf-2\.[01]\b", name))
    return Release(
        name,
        old_rate_name=_old_rate_name(family if sure else None, text),
        counts_steps=(sure and not before_2_2) or "s/epoch" in text,
        stand_alone=stand_alone,
        spans=tuple(spans),
    )


def _ends(output: str) -> str:
    if len(output) <= 2 * ENDS:
        return output
    return f"{output[:ENDS]}\n{output[-ENDS:]}"


def _unnamed_release(text: str) -> str | None:
    """A version alone on its line, with no code to say whose it is, is most likely TensorFlow's."""
    versions = set(re.findall(r"(?m)^[ \t']{0,8}(2\.\d{1,2}\.\d)[ '\r]{0,8}$", text))
    return f"tf-{versions.pop()}" if len(versions) == 1 else None


def _contradicts(release: str, fits: list[PrintedFit]) -> bool:
    """A notebook can print TensorFlow's version, and train with a Keras that was installed beside it."""
    is_keras_3 = family_of(release) is Family.KERAS_3
    return any(fit.bar and (fit.bar is Bar.KERAS_3) != is_keras_3 for fit in fits)


def _release_by_signs(printout: Printout, fits: list[PrintedFit], text: str) -> str:
    if any(fit.bar is Bar.KERAS_3 for fit in fits):
        return "3"
    if re.search(_KERAS_2_0, text):
        printout.warn("This is Keras 2.0 or older, whose behaviour is not known. 2.1 is the nearest that is.")
        return "2.1"
    if fits[0].bar is None and re.search(r"s - \d+[mu]?s/step - \w", text):  # at verbose=2
        return "3"
    return next((release for release, sign, _ in _SIGNS if re.search(sign, text)), _WITHOUT_SIGNS)


def _spans_by_signs(likeliest: str, text: str) -> list[Span]:
    if likeliest == "3":
        return [("3.0", "3")]
    spans = [("2.0", "tf-2.15"), *(span for _, sign, span in _SIGNS if re.search(sign, text))]
    if re.search(_KERAS_2_0, text):
        spans.append(("2.0", "2.0"))
    if "s/epoch" in text:
        spans.append(("tf-2.2", "tf-2.15"))
    return spans


def _ran_on_tensorflow_2(cells: list[Cell]) -> bool:
    return any(re.search(_NEEDS_TENSORFLOW_2, cell.code[:ENDS]) for cell in cells if cell.count and not cell.failed)


def _old_rate_name(family: Family | None, text: str) -> OldRateName:
    if re.search(_IGNORES_LR, text):
        return OldRateName.IGNORED
    if family in (Family.KERAS_2_1, Family.TF_2_0) or _USES_LR in text:
        return OldRateName.USED
    if family is Family.KERAS_2_15:
        return OldRateName.IGNORED
    return OldRateName.UNKNOWN


def _stated_release(printout: Printout, cells: list[Cell], stand_alone: bool) -> str | None:
    keras, tensorflow = set(), set()
    for cell in cells:
        for package, version, suffix in _printed_versions(cell):
            if package == "keras" and suffix != "-tf":  # "2.2.4-tf" names no release of its own
                keras.add(version)
            elif package in ("tf", "tensorflow") and not stand_alone:
                tensorflow.add(f"tf-{version}")
    releases = keras or tensorflow
    if len(releases) != 1:
        return None
    release = releases.pop()
    try:
        family_of(release)
    except ReproError:
        printout.warn(f"The source printed the release {release}, whose behaviour is not known.")
        return None
    return release


def _printed_versions(cell: Cell) -> list[tuple[str, str, str]]:
    """Each package, with its version and that version's suffix."""
    found = []
    asked = _ASKS_VERSION.findall(cell.code[:ENDS])
    bare = []
    for line in _ends(cell.output).splitlines():
        if len(line) > 200:
            continue
        found += [(package.lower(), version, suffix) for package, version, suffix in _LABELLED_VERSION.findall(line)]
        if not cell.code:  # a page holds its code among its output
            asked += _ASKS_VERSION.findall(line)
        if _BARE_VERSIONS.fullmatch(line):
            bare += re.findall(_VERSION, line)
    if cell.code and len(cell.output) < 200 and len(bare) < len(asked):  # under labels of any wording
        bare = re.findall(rf"(?<![\d.]){_VERSION}", cell.output)
    if len(asked) == len(bare):
        found += [(package, version, suffix) for package, (version, suffix) in zip(asked, bare, strict=True)]
    return found
