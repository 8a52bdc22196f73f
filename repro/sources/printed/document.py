"""A notebook, a Markdown page or a log, as cells of plain lines."""

import html
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from repro.errors import ReproError

MAX_BYTES = 256 * 2**20

_NOTEBOOK = re.compile(r'^[ \t]*(\{)\s*"(?:cells|metadata|nbformat|nbformat_minor|worksheets)"', re.MULTILINE)
_TERMINAL_CODE = re.compile(r"[\x1b\ufffd␛]\[[0-9;?]{0,40}[A-Za-z]|\[[0-9;]{1,12}m(?!s)")  # pasting can lose the escape
_TAG = re.compile(r"</?(?:span|pre|div|code|b|p)\b[^<>]{0,400}>")
_Text = str | list[str]


@dataclass(frozen=True)
class Cell:
    code: str
    output: str
    count: int | None = None  # its place in the order in which the cells ran
    failed: bool = False  # it ended in an error, or was interrupted
    skipped: bool = False  # the notebook shows no sign that it ran

    def lines(self) -> Iterator[tuple[str, bool]]:
        """Each line as it was drawn, and whether the next one was drawn over it."""
        whole_line = r"[^\n]+" if "\n" in self.output else r"[^\r]+"
        for match in re.finditer(whole_line, self.output):
            line = match[0]
            if "[" in line:
                line = _TERMINAL_CODE.sub("", line)
            if "<" in line:
                line = html.unescape(_TAG.sub("", line))
            if "\r" not in line and "\b" not in line:
                yield line.replace("\xa0", " "), False
                continue
            drawn = [part for part in re.split(r"[\r\x08]+", line) if part.strip()]
            for index, part in enumerate(drawn, 1):
                yield part, index < len(drawn)


class _Output(msgspec.Struct):
    output_type: str = ""
    name: str = ""
    text: _Text | None = None
    data: dict[str, object] = {}


class _NotebookCell(msgspec.Struct):
    cell_type: str = ""
    source: _Text = ""
    input: _Text = ""  # notebook format 3
    execution_count: object = None
    prompt_number: object = None  # notebook format 3
    outputs: list[_Output] = []

    @property
    def count(self) -> int | None:
        count = self.execution_count or self.prompt_number
        return count if isinstance(count, int) else None


class _Notebook(msgspec.Struct):
    cells: list[_NotebookCell] = []
    worksheets: list["_Notebook"] = []


def read_cells(path: Path) -> list[Cell]:
    text = _read(path)
    start = _NOTEBOOK.search(text, 0, 10_000)  # a saved page may have a title on top
    if start:
        return _notebook_cells(path, text, start.start(1))
    if path.suffix.lower() == ".ipynb" and text.lstrip().startswith("{"):
        return _notebook_cells(path, text, text.index("{"))
    return [Cell("", text)]


def _notebook_cells(path: Path, text: str, start: int) -> list[Cell]:
    try:
        document, _ = json.JSONDecoder(strict=False).raw_decode(text, start)
        notebook = msgspec.convert(document, _Notebook)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ReproError(f"{path} is a damaged notebook ({error}). Save it again, or paste its output.") from None
    cells = [cell for sheet in (notebook, *notebook.worksheets) for cell in sheet.cells if cell.cell_type == "code"]
    counted = any(cell.count for cell in cells)
    return [
        Cell(
            code="".join(cell.source or cell.input),
            output=_printed(cell.outputs),
            count=cell.count,
            failed=any(output.output_type in ("error", "pyerr") for output in cell.outputs),
            skipped=counted and cell.count is None and not cell.outputs,
        )
        for cell in cells
    ]


def _read(path: Path) -> str:
    too_large = ReproError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Cut out the fit that you want.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise too_large
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise ReproError(f"Cannot read {path}: {error.strerror}. Name a notebook, a Markdown page or a log.") from None
    if len(content) > MAX_BYTES:
        raise too_large
    return content.decode(json.detect_encoding(content), errors="replace")


def _printed(outputs: list[_Output]) -> str:
    """Standard error goes last, so that a warning cannot break a line of standard output."""
    parts = []
    for output in sorted(outputs, key=lambda output: output.name == "stderr"):
        shown = output.data.get("text/plain") or output.data.get("text/html")
        if output.text is not None:
            if output.name == "stderr":
                parts.append("\n")
            parts.append("".join(output.text))
        elif isinstance(shown, str | list):
            parts.append(f"\n{''.join(map(str, shown))}\n")
    return "".join(parts) + "\n"
